import itertools
from dataclasses import replace

import numpy as np
import pytest

import planner
from planner import Crowd, Payoffs, Problem, Source
from planner.analysis import comparison

MODERATION = planner.example("moderation")


def compared(problem, **targets):
    return {row["rule"]: row for row in planner.compare(planner.solve(problem, **targets)).rows(named=True)}


def majority_cost(problem, voters):
    """The cost of mistakes when each of these confusion matrices votes once, by listing every ballot."""
    table, cost = problem.payoffs.table, 0.0
    for truth, share in problem.prior.items():
        for ballot in itertools.product(*(voter[truth].items() for voter in voters)):
            votes = {name: [answer for answer, _ in ballot].count(name) for name in table}
            winners = [name for name in table if votes[name] == max(votes.values())]
            earned = np.mean([table[truth][max(table[name], key=table[name].get)] for name in winners])
            cost += share * np.prod([p for _, p in ballot]) * (max(table[truth].values()) - earned)
    return cost


def test_moderation():
    rules = compared(MODERATION)
    values = {
        "this policy": 0.697877,
        "no labels": -0.952381,
        "one label": -0.240476,
        "majority of 3": 0.253810,
    }
    assert {rule: rules[rule]["value"] for rule in values} == pytest.approx(values, abs=1e-5)
    assert rules["best fixed count"]["labels"] == 6
    assert rules["one label"]["saving"] == pytest.approx(1 - 0.254504 / 1.192857, abs=1e-4)
    assert all(row["exact"] for row in rules.values())


def three_classes():
    skill = {"c": {"a": 0.2, "b": 0.1, "c": 0.5, "unsure": 0.2}, "a": 0.8, "b": 0.6}
    payoffs = Payoffs.from_matrix([[0, -1, -2], [-5, 0, -1], [-3, -1, 0]], classes="abc", actions="xyz")
    sources = [Source(Crowd.from_accuracy(skill), cost=0.1)]
    return Problem(payoffs, prior={"a": 5, "b": 2, "c": 1}, sources=sources, max_labels=3)


def test_majority_with_ties_unsure_and_classes_in_another_order():
    problem = three_classes()
    rules, voter = compared(problem), problem.sources[0].crowd.confusion_matrix()
    assert rules["majority of 3"]["mistakes"] == pytest.approx(majority_cost(problem, [voter] * 3))
    assert "majority of 5" not in rules


def test_a_simulated_majority_is_marked_and_close(monkeypatch):
    problem = three_classes()
    exact = compared(problem)["majority of 3"]
    monkeypatch.setattr(comparison, "MOST_BALLOTS", 10)
    simulated = compared(problem)["majority of 3"]
    assert not simulated["exact"]
    assert simulated["mistakes"] == pytest.approx(exact["mistakes"], rel=0.05)


@pytest.mark.parametrize("shares", [None, dict.fromkeys("abcd", 1)])
def test_a_team_never_votes_twice(shares):
    skills = {
        name: {"clean": p, "porn": p - 0.1} for name, p in zip("abcd", (0.6, 0.95, 0.8, 0.9), strict=True)
    }
    crowd = Crowd.from_workers(skills, shares=shares)
    problem = replace(MODERATION, sources=[Source(crowd, cost=0.05)])
    panels = itertools.combinations("abcd", 3) if shares else ["bcd"]
    expected = np.mean([majority_cost(problem, list(map(crowd.confusion_matrix, panel))) for panel in panels])
    assert compared(problem)["majority of 3"]["mistakes"] == pytest.approx(expected)


def test_the_best_fixed_count_is_the_plan_for_one_round():
    weak = Source(Crowd.from_accuracy({"clean": 0.7, "porn": 0.7}), cost=0.01)
    rules = compared(replace(MODERATION, sources=[weak], max_rounds=1, round_cost=0.02))
    assert rules["best fixed count"]["labels"] == pytest.approx(rules["this policy"]["labels"])
    assert rules["best fixed count"]["labels"] > comparison.FIRST_COUNTS
    assert rules["best fixed count"]["saving"] == pytest.approx(0, abs=1e-3)


def test_without_payoffs_there_is_an_error_rate():
    rules = compared(replace(MODERATION, payoffs=None), min_accuracy=0.99)
    assert rules["this policy"]["error_rate"] == pytest.approx(0.01, rel=1e-3)
    assert rules["majority of 3"]["error_rate"] == pytest.approx((20 * 0.028 + 0.104) / 21, rel=1e-6)


def test_sensitivity_follows_the_old_policy_and_plans_anew():
    policy = planner.solve(MODERATION)
    losses = planner.sensitivity(policy, prior=4, skills=1, payoffs=3)
    assert losses["what"].to_list() == ["nothing"] + ["prior"] * 2 + ["payoffs"] * 4
    assert losses["loss"][0] == 0
    commoner = losses.filter(what="prior", factor=4).row(0, named=True)
    replanned = planner.solve(replace(MODERATION, prior={"clean": 5, "porn": 1}))
    assert commoner["replanned"] == pytest.approx(replanned.forecast().cost)
    assert commoner["loss"] > 0.01
    forecast, dearer = policy.forecast(), losses.filter(what="payoffs", of="porn", factor=3)
    assert dearer["cost"].item() == pytest.approx(forecast.cost + 200 * forecast.rates["porn"]["accept"] / 21)


def test_sensitivity_says_when_a_target_is_missed():
    policy = planner.solve(replace(MODERATION, payoffs=None), min_accuracy=0.99)
    assert planner.sensitivity(policy, prior=1)["meets_targets"].to_list() == [True, True, False]
    with pytest.raises(planner.PlannerError, match=r"skills is 0\.5"):
        planner.sensitivity(policy, skills=0.5)
