"""Whom to bar, and whom to pick."""

import numpy as np
import pytest
from problems import hard_crowd, moderation, skill

import planner
from planner.policy.barring import best_team, information, whom_to_bar, without

EVEN = np.array([0.5, 0.5])


def pool(*odd, good=12, shares=None):
    """The odd workers, and then some good ones."""
    skills = [*odd, *[(0.9, 0.85)] * good]
    weights = shares or [1] * len(skills)
    return planner.Crowd.from_workers(
        {f"w{i}": skill(*pair) for i, pair in enumerate(skills)},
        shares={f"w{i}": weight for i, weight in enumerate(weights)},
    )


def barred(crowd, labels=100, most=1):
    return whom_to_bar(crowd, EVEN, np.broadcast_to(labels, len(crowd.workers)), most=most).tolist()


def test_information_is_the_sum_written_out():
    crowd = hard_crowd(3, classes="abc")
    prevalence = np.array([0.2, 0.3, 0.5])
    for row, worker in enumerate(crowd.workers):
        given = np.array([list(answers.values()) for answers in crowd.confusion_matrix(worker).values()])
        expected = (prevalence[:, None] * given * np.log(given / (prevalence @ given))).sum()
        assert information(crowd, prevalence)[row] == pytest.approx(expected)


def test_the_useless_go_worst_first_and_a_contrarian_stays():
    assert barred(pool((0.6, 0.6), (0.1, 0.1), (1, 0), (0.85, 0.8))) == [2, 0]


def test_newcomers_get_a_fair_trial():
    assert barred(pool((0.5, 0.5)), labels=5) == []
    assert barred(pool((0.7, 0.7)), labels=6) == []
    assert barred(pool((0.7, 0.7)), labels=60) == [0]


def test_the_standard_is_the_pool_that_is_left():
    assert barred(pool(*[(0.5, 0.5)] * 20, (0.7, 0.7))) == list(range(21))


def test_the_limit_is_on_the_share_of_the_work():
    crowd = pool((0.5, 0.5), (0.55, 0.55), (0.6, 0.6), good=2, shares=[4, 1, 1, 2, 2])
    assert [barred(crowd, most=most) for most in (0, 0.2, 0.5, 0.6)] == [[], [1, 2], [0, 1], [0, 1, 2]]


def test_a_pool_of_equals_loses_nobody():
    assert barred(pool((0.5, 0.5), good=0)) == barred(pool(*[(0.5, 0.5)] * 5, good=0)) == barred(pool()) == []


def test_the_barred_get_no_work_and_their_labels_still_count():
    crowd = pool((0.6, 0.6))
    left = without(crowd, np.array([0]))
    assert left.accuracy() == pytest.approx(skill(0.9, 0.85))
    assert left.accuracy("w0") == crowd.accuracy("w0")
    assert barred(left) == []
    with pytest.raises(planner.PlannerError, match="bars every worker"):
        without(crowd, np.arange(13))


def test_the_best_team_is_asked_by_name():
    crowd = pool((0.6, 0.6), (0.99, 0.99), (0.02, 0.02))
    team = best_team(crowd, EVEN, 2)
    assert np.flatnonzero(team.shares).tolist() == [1, 2]
    assert planner.solve(moderation(team)).decide([]).workers == ("w1",)
