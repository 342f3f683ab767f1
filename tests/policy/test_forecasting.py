from dataclasses import replace

import naive
import numpy as np
import pytest
from problems import (
    MODERATION,
    crowd,
    hard_crowd,
    moderation,
    multiplied,
    outcomes,
    pool,
    skill,
    three_sources,
)

import planner
from planner.model.crowd import Pilot

ITEMS = 60_000


def assert_close(simulated, forecast):
    for name in "value", "labels", "spend", "rounds":
        error = simulated[name].std() / len(simulated) ** 0.5
        assert getattr(forecast, name) == pytest.approx(
            simulated[name].mean(), abs=4 * (error + forecast.error) + 1e-9
        )
    for truth, row in forecast.rates.items():
        actions = simulated.filter(truth=truth)["action"]
        for action, rate in row.items():
            assert (actions == action).mean() == pytest.approx(
                rate, abs=4.5 * (rate * (1 - rate) / len(actions)) ** 0.5 + 1e-3
            )
    seen = np.bincount(simulated["labels"], minlength=len(forecast.label_distribution)) / len(simulated)
    assert seen[: len(forecast.label_distribution)] == pytest.approx(forecast.label_distribution, abs=0.01)


@pytest.mark.parametrize(
    "problem",
    [
        moderation(),
        moderation(pool(500)),
        moderation(pool(5), cost=0.02),
        moderation(
            planner.Crowd.from_workers(
                {w: skill(0.7 + w / 20, 0.8) for w in range(4)}, shares={0: 5, 1: 1, 2: 2, 3: 1}
            )
        ),
        moderation(pool(300), max_rounds=2, round_cost=0.02),
        three_sources(),
        moderation(hard_crowd(30), cost=0.02, max_labels=8),
        moderation(hard_crowd(), cost=0.02, max_labels=8, max_rounds=2),
    ],
)
def test_the_forecast_matches_a_simulation(problem):
    policy = planner.solve(problem)
    assert_close(planner.simulate(policy, items=ITEMS), policy.forecast())


@pytest.mark.parametrize("stated", [pool(300), hard_crowd(20)])
def test_the_forecast_for_a_wrong_plan_matches_a_simulation(stated):
    policy = planner.solve(moderation(stated, max_labels=10))
    actual = moderation(stated.shifted(-0.5), prior=skill(5, 1), cost=0.07, max_labels=10)
    assert_close(planner.simulate(policy, items=ITEMS, actual=actual), policy.forecast(actual=actual))
    with pytest.raises(planner.PlannerError, match="policy's own"):
        policy.forecast(actual=moderation())


def test_the_interval_of_a_stated_crowd_is_chance_alone():
    policy = planner.solve(moderation())
    interval = policy.forecast(items=500).interval
    means = planner.simulate(policy, items=200_000)["value"].to_numpy().reshape(-1, 500).mean(axis=1)
    assert np.mean((means >= interval.value[0]) & (means <= interval.value[1])) == pytest.approx(
        0.9, abs=0.05
    )
    assert policy.forecast(items=10**10).interval.value == pytest.approx([policy.value] * 2, abs=1e-4)


def test_a_pilot_keeps_the_interval_wide_however_many_items():
    prevalence, weights = np.array([20, 1]) / 21, np.array([0.08, 0.27, 0.65])

    def width(items, skill_doubt):
        draws = np.random.default_rng(0).dirichlet(items * np.outer(prevalence, weights).ravel(), 200)
        pilot = Pilot(
            prevalence, draws.reshape(-1, 2, 3), np.zeros(2), items * prevalence, np.full(2, skill_doubt)
        )
        policy = planner.solve(moderation(hard_crowd(pilot=pilot), max_labels=5))
        low, high = policy.forecast(items=10**9).interval.cost
        assert low < policy.forecast().cost < high
        return high - low

    assert width(1_000, 0) > 5 * width(100_000, 0)
    assert width(100_000, 0.3) > 2 * width(100_000, 0)


def test_a_fitted_crowd_says_how_likely_a_target_is():
    draws = np.random.default_rng(0).dirichlet(
        300 * np.outer([20 / 21, 1 / 21], [0.08, 0.27, 0.65]).ravel(), 200
    )
    pilot = Pilot(
        np.array([20, 1]) / 21, draws.reshape(-1, 2, 3), np.zeros(2), np.array([286, 14]), np.full(2, 0.1)
    )
    problem = moderation(hard_crowd(pilot=pilot), max_labels=5)
    assert 0.3 < planner.solve(problem, max_spend=0.1).forecast().target_chance < 0.7
    assert planner.solve(problem, max_spend=0.25).forecast().target_chance == 1


def test_the_odds_table_agrees_with_decide_and_the_forecast():
    policy = planner.solve(moderation())
    table = policy.odds_table()
    assert (
        table.columns[:5] == ["odds", "stop", "action", "value", "labels_left"] and table["odds"].is_sorted()
    )
    for odds, stop, action, value, labels, *_ in table.gather_every(37).rows():
        decision = policy.decide(prior=skill(odds, 1))
        assert (stop, action, value) == (decision.stop, decision.action, pytest.approx(decision.value))
        assert labels == pytest.approx(policy.forecast(prior=skill(odds, 1)).labels, rel=0.03)


def test_the_vote_map_shows_hard_items_being_given_up():
    policy = planner.solve(moderation(hard_crowd(), cost=0.02, max_labels=12))
    votes = {(row[0], row[1]): row for row in policy.vote_map(up_to=12).rows()}
    assert all(row[2] == policy.decide(["clean"] * a + ["porn"] * b).stop for (a, b), row in votes.items())
    assert votes[0, 0][-1] and not votes[0, 12][-1]
    with pytest.raises(planner.PlannerError, match="vote_map"):
        policy.thresholds()


def test_the_threshold_rule_is_a_policy_like_any_other(tmp_path):
    problem = moderation(crowd(0.8, 0.8), prior=skill(1, 1))
    rule = planner.threshold_policy(problem, ratios={"clean": 16, "porn": 10})
    # A ratio has to be passed, so this is a gambler's ruin: three net votes for clean, or two for porn.
    assert [rule.decide(["clean"] * n).reason for n in (2, 3)] == [None, "threshold passed"]
    assert rule.forecast().rates["porn"]["accept"] == pytest.approx((4**2 - 1) / (4**5 - 1))
    assert rule.decide(["clean"] * 3).action == "accept"
    assert rule.value < planner.solve(problem).value == pytest.approx(rule.bounds[1], abs=1e-4)
    assert_close(planner.simulate(rule, items=ITEMS), rule.forecast())
    by_posterior = planner.threshold_policy(replace(problem, max_labels=9), posteriors=skill(0.999, 0.9))
    assert by_posterior.thresholds()[0].probability == pytest.approx((0.1, 0.999))
    by_posterior.save(tmp_path / "rule.json")
    assert planner.load(tmp_path / "rule.json").forecast() == by_posterior.forecast()


def test_value_of_labels_from_earlier_labels_and_from_a_team():
    assert planner.value_of_labels(moderation(), labels=["clean"]).payoff == pytest.approx(
        planner.value_of_labels(moderation(), prior=skill(90, 1)).payoff
    )
    skills = [(0.95, 0.9), (0.7, 0.6), (0.6, 0.99)]
    problem = moderation(planner.Crowd.from_workers({w: skill(*s) for w, s in enumerate(skills)}))
    free = [{"cost": 0, "team": [outcomes(*s) for s in skills]}]
    exact = [naive.enumerate_value(MODERATION, problem.prevalence, free, k, rounds=1) for k in range(4)]
    assert planner.value_of_labels(problem).payoff == pytest.approx(exact)


def test_value_of_labels_on_many_types_is_simulated_within_its_error():
    stated = hard_crowd(3)
    table = (stated.confusion * stated.shares[:, None, None, None]).transpose(0, 3, 1, 2).reshape(-1, 6)
    values = planner.value_of_labels(problem := moderation(multiplied(stated)), up_to=4)
    matrix, free = np.repeat(MODERATION, 3, axis=0), [{"cost": 0, "outcomes": table}]
    exact = [naive.enumerate_value(matrix, problem.belief(), free, k) for k in range(5)]
    assert 0 < values.error < 0.01
    assert values.payoff == pytest.approx(exact, abs=4 * values.error)
