"""With labels that cost little or nothing, a plan is no worse than buying up to the cap."""

import naive
import numpy as np
import pytest
from problems import MODERATION, hard_crowd, moderation, pool

import planner


def assert_no_worse_than_a_fixed_count(problem):
    forecast = planner.solve(problem).forecast()
    fixed = planner.value_of_labels(problem, up_to=problem.max_labels)
    assert forecast.value >= max(fixed.net) - 3 * np.hypot(forecast.error, fixed.error)


def test_free_labels_on_hard_items_reach_the_optimum():
    problem = moderation(hard_crowd(), cost=0, max_labels=100)
    says_porn = problem.sources[0].crowd.confusion[0, ..., 1].ravel()
    exact = naive.yes_no_regret(problem.belief(), says_porn, problem.losses(np.array(MODERATION)), 0, 100)
    assert planner.solve(problem).forecast().cost == pytest.approx(exact, rel=5e-3)


@pytest.mark.parametrize(("cost", "rounds"), [(0, None), (1e-4, None), (0, 1), (0, 2)])
def test_a_pool_on_hard_items_does_not_stop_too_soon(cost, rounds):
    cap = 30 if rounds else 60
    assert_no_worse_than_a_fixed_count(
        moderation(hard_crowd(200), cost=cost, max_labels=cap, max_rounds=rounds)
    )


def test_a_free_label_is_bought_until_nothing_is_left_to_lose():
    policy = planner.solve(moderation(hard_crowd(), cost=0, max_labels=1000))
    assert not policy.decide(["clean"] * 15).stop
    assert policy.decide(["clean"] * 500).reason == "would not pay"


def test_a_cap_far_above_a_teams_size_changes_nothing():
    capped = planner.solve(moderation(pool(8), cost=0, max_labels=1000))
    assert capped.value == pytest.approx(planner.solve(moderation(pool(8), cost=0)).value)
