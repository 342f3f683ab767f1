"""Nobody answers twice, so the one expert of a small pool is sure to turn up."""

from dataclasses import replace

import naive
import numpy as np
import pytest
from problems import CLASSES, MODERATION, hard_crowd, moderation, outcomes, skill

import planner
from planner.deciding.observations import ObservationModel
from planner.deciding.states import ItemStates
from planner.engine.stages import Stages
from planner.evaluate.episodes import ModelledWorld

ERRORS = planner.Payoffs.for_errors(CLASSES)


def named(accuracies, shares=None):
    workers = {f"w{row}": skill(accuracy, accuracy) for row, accuracy in enumerate(accuracies)}
    return planner.Crowd.from_workers(workers, shares=shares and dict(zip(workers, shares, strict=True)))


def even_problem(crowd, cost=0.002, **limits):
    return moderation(crowd, cost=cost, payoffs=ERRORS, prior=skill(1, 1), **limits)


def played_by_hand(policy, items=4000):
    """[item, (labels, wrong)]: each item meets the workers in an order of its own."""
    crowd = policy.problem.sources[0].crowd
    random = np.random.default_rng(0)
    shares = crowd.shares[:-1]
    results = []
    for _ in range(items):
        truth = random.integers(2)
        level = random.choice(policy.problem.levels, p=crowd.difficulty[truth])
        queue = list((random.exponential(size=len(shares)) / shares).argsort())
        labels = []
        while not (decision := policy.decide(labels)).stop:
            row = queue.pop(0)
            says_second = random.random() < crowd.confusion[row, truth, level, 1]
            labels.append((crowd.workers[row], crowd.answers[int(says_second)]))
        results.append((len(labels), decision.action != crowd.classes[truth]))
    return np.array(results, dtype=float)


def test_the_one_expert_among_eleven_is_waited_for():
    policy = planner.solve(even_problem(named([0.99] + [0.6] * 10)))
    forecast = policy.forecast()
    assert (1 - forecast.accuracy, forecast.labels) == pytest.approx((0.01, 6), rel=0.01)
    assert policy.quality.certified
    assert "keeps track of 'w0' by name" in str(policy)
    assert not policy.decide([(f"w{row}", "clean") for row in range(1, 6)]).stop
    assert policy.decide([("w0", "clean")]).stop


@pytest.mark.parametrize(("rounds", "round_cost"), [(None, 0), (2, 0), (None, 0.02)])
def test_the_plan_is_the_best_there_is_without_replacement(rounds, round_cost):
    accuracies = [0.99, 0.95] + [0.62] * 9
    shares = [1, 2] + [1.5] * 9
    team = {"cost": 0.03, "team": [outcomes(p, p) for p in accuracies], "shares": shares}
    exact = naive.enumerate_value(MODERATION, np.array([20, 1]) / 21, [team], 3, rounds, round_cost)
    limits = {"max_labels": 3, "max_rounds": rounds, "round_cost": round_cost}
    policy = planner.solve(moderation(named(accuracies, shares), cost=0.03, **limits))
    assert policy.value == pytest.approx(exact, abs=2e-4)
    assert policy.forecast().value == pytest.approx(exact, abs=2e-4)


def test_a_standout_of_a_pool_with_newcomers_is_waited_for_too():
    crowd = named([0.99] + [0.6] * 11)
    shares = np.append(np.full(12, 0.999 / 12), 0.001)
    policy = planner.solve(even_problem(replace(crowd, shares=shares)))
    assert policy.decide().value == pytest.approx(policy.forecast().value, rel=0.05)
    assert policy.forecast().accuracy > 0.985


def closed_hard_pool():
    crowd = hard_crowd(14)
    confusion = crowd.confusion.copy()
    confusion[0] = 0.01 + 0.98 * np.eye(2)[:, None]
    return replace(crowd, confusion=confusion, shares=np.append(np.full(14, 1 / 14), 0))


def fitted_pool():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=300)
    labels = {"item": [], "worker": [], "label": []}
    for item, own in enumerate(truth.tolist()):
        for worker in random.permutation(11)[:7].tolist():
            right = random.random() < (0.62 if worker else 0.99)
            labels["item"].append(item)
            labels["worker"].append(f"w{worker}")
            labels["label"].append(CLASSES[own if right else 1 - own])
    gold = {"item": list(range(300)), "label": [CLASSES[own] for own in truth]}
    return planner.fit(labels, gold).problem(payoffs=ERRORS, cost=0.002).sources[0].crowd


@pytest.mark.parametrize(
    "crowd",
    [
        lambda: named([0.99, 0.98, *np.linspace(0.55, 0.68, 22)]),
        lambda: named([0.99, 0.97, 0.95, *np.linspace(0.55, 0.68, 33)], list(np.geomspace(1, 20, 36))),
        lambda: named([0.9] * 6 + [0.6] * 24),
        closed_hard_pool,
        fitted_pool,
    ],
)
def test_the_forecast_comes_true_when_nobody_answers_twice(crowd):
    policy = planner.solve(even_problem(crowd()))
    results = played_by_hand(policy)
    forecast = policy.forecast()
    margins = 4 * results.std(axis=0) / np.sqrt(len(results))
    assert (abs(results.mean(axis=0) - [forecast.labels, 1 - forecast.accuracy]) <= margins).all()
    assert planner.simulate(policy, items=20_000)["labels"].mean() == pytest.approx(forecast.labels, rel=0.03)


def test_the_modelled_world_draws_by_shares_without_replacement():
    shares = np.array([8.0, 4, 0, 2, *[1] * 9])
    observations = ObservationModel(Stages(even_problem(named([0.7] * 13, list(shares)))))
    items = np.arange(40_000)
    world = ModelledWorld(observations, items % 2, np.random.default_rng(0))
    states = ItemStates.start(np.zeros((len(items), 2)), 1)
    turns = []
    for _ in range(12):
        turns.append(world.answer(states, items, 0, 0) // len(CLASSES))
        states.used += 1
    assert (np.flatnonzero(shares) == np.sort(turns, axis=0).T).all()
    with np.errstate(divide="ignore"):
        by_hand = (np.random.default_rng(1).exponential(size=(len(items), 13)) / shares).argsort(axis=1)
    for turn in 1, 3, 11:
        counts = np.bincount(turns[turn], minlength=13) - np.bincount(by_hand[:, turn], minlength=13)
        assert abs(counts).max() < 0.012 * len(items)


def test_standouts_survive_saving_and_serve_budgets_and_other_worlds(tmp_path):
    problem = even_problem(named([0.99] + [0.6] * 10))
    planner.solve(problem).save(tmp_path / "policy.json")
    loaded = planner.load(tmp_path / "policy.json")
    labels = [(f"w{row}", "clean") for row in range(1, 8)]
    assert loaded.decide(labels) == planner.solve(problem).decide(labels)
    assert loaded.forecast(actual=problem).value == pytest.approx(loaded.value, rel=1e-3)
    assert planner.solve(problem, min_accuracy=0.985).forecast().accuracy >= 0.985 - 1e-6
    assert planner.value_of_labels(problem, up_to=11).payoff[11] == pytest.approx(-0.01, abs=2e-4)
