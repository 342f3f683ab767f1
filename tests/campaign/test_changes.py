"""Finding the annotators who changed, and leaving the others alone."""

import numpy as np
import pytest
from shifting import CLASSES, Labelled, changes_in, simulate, skills, stated

import planner
from planner.campaign import changes as module
from planner.campaign import habits as machinery
from planner.campaign.changes import changes
from planner.campaign.drift import gold_finding
from planner.deciding.observations import ObservationModel
from planner.engine.stages import Stages

NEVER_FLAGS = 0.999, 0.001
ALWAYS_FLAGS = 0.001, 0.999
GUESSES = 0.5, 0.5


def ring(habit, seed, *, items=840, start=420, improving=False):
    """Four of twenty workers take up a habit, or drop it. A worker labels about one item in seven."""
    sound = skills(20, seed)
    unsound = np.vstack([np.tile(habit, (4, 1)), sound[4:]])
    before, after = (unsound, sound) if improving else (sound, unsound)
    return simulate(before, after, items, start, seed), stated(before)


@pytest.mark.parametrize(
    ("habit", "improving", "items", "start"),
    [
        (ALWAYS_FLAGS, False, 240, 70),
        (NEVER_FLAGS, False, 840, 420),
        (NEVER_FLAGS, True, 840, 420),
        (GUESSES, False, 2000, 1000),
        (GUESSES, True, 2000, 1000),
    ],
)
def test_it_names_those_who_changed_and_says_which_way(habit, improving, items, start):
    found = []
    for seed in range(5):
        labelled, crowd = ring(habit, seed, items=items, start=start, improving=improving)
        found += [(change, labelled.items[change.position]) for change in changes_in(labelled, crowd)]
    caught = [(change, item) for change, item in found if change.annotator < 4]
    assert len(caught) >= 15
    assert len(found) - len(caught) <= 2
    assert all(change.better == improving for change, _ in caught)
    assert np.median([abs(item - start) for _, item in caught]) < items / 20


def test_it_holds_for_a_crowd_fitted_on_the_same_labels():
    labelled, _ = ring(ALWAYS_FLAGS, 0)
    fitted = planner.fit(labelled.rows(), classes=CLASSES)
    found = changes_in(labelled, fitted.crowd, fitted.prior)
    assert sorted(change.annotator for change in found) == [0, 1, 2, 3]
    assert all(labelled.workers[change.position] == change.annotator for change in found)


@pytest.mark.parametrize(
    "items", [{}, {"spread": 0.8}, {"ease": (0, -0.9)}, {"prevalence": (0.3, 0.6)}, {"lead": 1}], ids=str
)
def test_a_steady_pool_rarely_raises_an_alarm(items):
    pools = [skills(20, seed) for seed in range(30)]
    alarms = [
        bool(changes_in(simulate(pool, pool, 600, 300, seed, **items), stated(pool)))
        for seed, pool in enumerate(pools)
    ]
    assert sum(alarms) <= 3


def test_a_steady_spammer_whom_the_crowd_calls_good_has_not_changed():
    labelled, crowd = ring(ALWAYS_FLAGS, 0, start=0)
    assert changes_in(labelled, crowd) == []


def test_chunks_do_not_matter(monkeypatch):
    labelled, crowd = ring(ALWAYS_FLAGS, 1)
    whole = changes_in(labelled, crowd)
    monkeypatch.setattr(machinery, "CHUNK", 100)
    assert changes_in(labelled, crowd) == whole != []


def test_the_first_look_is_the_bayes_factor_written_out():
    crowd = stated(skills(3, 0))
    problem = planner.Problem(prior={"clean": 0.7, "porn": 0.3}, sources=[planner.Source(crowd, cost=1)])
    observations = ObservationModel(Stages(problem))
    answers = np.random.default_rng(0).integers(2, size=(9, 3))
    likelihoods = crowd.confusion[np.arange(3), :, 0, answers]  # [item, worker, class]
    outcomes = observations.outcome(0, np.tile(np.arange(3), 9), answers.ravel())
    log_weights = np.log(problem.prevalence * likelihoods.prod(axis=1))
    histories = machinery.Histories(
        observations, outcomes, np.arange(9).repeat(3), np.tile(np.arange(3), 9), log_weights
    )
    states = histories.states

    others = problem.prevalence * likelihoods[:, 1:].prod(axis=1)
    others /= others.sum(axis=1, keepdims=True)
    own = answers[:, 0]
    right = others[np.arange(9), own]
    habits = np.array([(others * likelihoods[:, 0]).sum(axis=1), right, 1 - right, own == 0, own == 1])
    chances = states.mixes @ (habits * (1 - machinery.SLIPS) + machinery.SLIPS / 2)

    def evidence(run):
        return states.prior @ chances[:, run].prod(axis=1)

    splits = sum(evidence(slice(cut)) * evidence(slice(cut, 9)) for cut in (3, 4, 5, 6))
    expected = np.log((splits / evidence(slice(9)) + 1) / 4)
    assert module._first_look(histories)[0] == pytest.approx(expected, abs=1e-4)


def test_few_labels_unnamed_ones_and_perfect_workers_give_nothing():
    crowd = planner.Crowd.from_accuracy({"clean": 1, "porn": 1})
    truth = np.arange(40) % 2
    assert changes_in(Labelled(np.arange(40), np.zeros(40, dtype=int), truth, truth), crowd) == []
    problem = planner.Problem(prior={"clean": 1, "porn": 1}, sources=[planner.Source(crowd, cost=1)])
    observations = ObservationModel(Stages(problem))
    for size in 0, 40:
        zeros = np.zeros(size, dtype=int)
        assert changes(observations, zeros, np.arange(size), zeros - 1, np.zeros((size, 2))) == []


def test_gold_that_contradicts_the_labels_is_a_finding():
    finding = gold_finding(np.full(100, 0.95), np.zeros(100, dtype=bool))
    assert "on 100 of 100 items" in finding
    assert "about 5.0" in finding
    assert gold_finding(np.ones(50), np.arange(50) > 0) is None
    assert gold_finding(np.zeros(0), np.zeros(0, dtype=bool)) is None


def test_gold_that_disagrees_as_often_as_it_should_is_none():
    random = np.random.default_rng(0)
    expected = random.uniform(0.5, 1, (300, 40))
    assert sum(gold_finding(row, random.random(40) < row) is not None for row in expected) <= 1
