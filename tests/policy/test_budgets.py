import naive
import numpy as np
import pytest
from problems import crowd, hard_crowd, moderation, outcomes, pool, rates, skill

import planner
from planner import PlannerError

MISS, ALARM = np.array([[0, 0], [1, 0]]), np.array([[0, 1], [0, 0]])


@pytest.mark.parametrize("seed", range(36))
def test_limits_match_the_linear_program(seed):
    random = np.random.default_rng(seed)
    accuracy, rare, cap = random.uniform(0.7, 0.95, 2), random.uniform(0.15, 0.5), int(random.integers(5, 10))
    prior, priced = np.array([1 - rare, rare]), seed % 2
    errors = prior[:, None] * (MISS + ALARM)
    spend, error, miss, alarm = random.uniform([0.03, 0.02, 0.01, 0.03], [0.2, 0.1, 0.1, 0.15])
    accept, reject = ("accept", "reject") if priced else ("clean", "porn")
    known = {
        "max_spend": (spend, [(1, 0 * MISS, spend)]),
        "min_accuracy": (1 - error, [(0, errors, error)]),
        "max_rates": (
            {("porn", accept): miss, ("clean", reject): alarm},
            [(0, MISS, miss), (0, ALARM, alarm)],
        ),
    }
    used = [
        ["max_spend"],
        ["min_accuracy"],
        ["max_rates"],
        ["max_spend", "max_rates"],
        ["min_accuracy", "max_rates"],
        list(known),
    ][seed // 2 % 6]
    objective = (
        (1, prior[:, None] * (100 * MISS + 2 * ALARM))
        if priced
        else (0, errors)
        if "max_spend" in used
        else (1, 0 * MISS)
    )
    limits = [limit for name in used for limit in known[name][1]]
    exact = naive.constrained_optimum(outcomes(*accuracy), prior, 0.05, cap, objective, limits)
    problem = moderation(
        crowd(*accuracy), prior=skill(*prior), max_labels=cap, **({} if priced else {"payoffs": None})
    )
    if exact is None:
        with pytest.raises(PlannerError, match="The best that can be reached"):
            planner.solve(problem, **{name: known[name][0] for name in used})
        return
    forecast = planner.solve(problem, **{name: known[name][0] for name in used}).forecast()

    def level(on_spend, on_rates):
        return on_spend * forecast.spend + np.vdot(on_rates, rates(forecast))

    assert level(*objective) == pytest.approx(exact, rel=0.01)
    assert all(level(*limit[:2]) <= limit[2] * (1 + 1e-6) for limit in limits)


@pytest.mark.parametrize("stated", [crowd(), pool(1000), hard_crowd(20)])
def test_budgets_and_targets_hold_in_a_simulation(stated):
    problem = moderation(stated, payoffs=None, prior=skill(2, 1), max_labels=12)
    on_budget = planner.solve(problem, max_spend=0.11)
    assert on_budget.forecast().spend == pytest.approx(0.11, rel=1e-6)
    assert planner.simulate(on_budget, items=50_000)["spend"].mean() == pytest.approx(0.11, rel=0.015)
    played = planner.simulate(planner.solve(problem, min_accuracy=0.87), items=50_000)
    assert (played["truth"] == played["action"]).mean() == pytest.approx(0.87, abs=0.006)


def test_a_mixed_policy_draws_by_item_id():
    policy = planner.solve(moderation(), max_spend=0.03)
    buys = [not policy.decide(item=f"item-{i}").stop for i in range(4000)]
    assert len(policy.plans) == 2 and np.mean(buys) == pytest.approx(policy.shares[1], abs=0.025)
    assert [policy.decide(item=i).stop for i in range(50)] == [
        policy.decide(item=str(i)).stop for i in range(50)
    ]


def test_a_budget_that_does_not_bind_changes_nothing():
    assert planner.solve(moderation(), max_spend=5).decide() == planner.solve(moderation()).decide()
    assert planner.solve(
        moderation(payoffs=None, max_labels=3), max_spend=5
    ).forecast().accuracy == pytest.approx(1 - (20 * 0.1**3 + 1 - 0.8**3) / 21)
    assert planner.solve(moderation(payoffs=None), max_spend=0).forecast().labels == 0


def test_a_budget_with_perfect_workers_labels_a_share_of_the_items():
    forecast = planner.solve(moderation(crowd(1, 1), payoffs=None), max_spend=0.03).forecast()
    assert (forecast.labels, forecast.accuracy) == pytest.approx((0.6, 1 - 0.4 / 21))


def test_a_budget_holds_for_items_with_their_own_priors_and_stakes():
    random = np.random.default_rng(0)
    items = {
        "item": range(300),
        "stakes": 10 ** random.uniform(0, 2, 300),
        "prior_porn": random.beta(1, 4, 300),
    }
    assert planner.solve(moderation(), max_spend=0.15).forecast(items=items).spend > 0.2
    assert planner.solve(moderation(), max_spend=0.15, items=items).forecast(
        items=items
    ).spend == pytest.approx(0.15)


def test_implied_payoffs_give_back_the_policy():
    policy = planner.solve(moderation(pool(1000), payoffs=None), max_spend=0.2)
    again = planner.solve(moderation(pool(1000), payoffs=policy.implied_payoffs))
    assert again.forecast().spend == pytest.approx(0.2, rel=0.03)


def test_the_chance_of_meeting_a_target():
    assert planner.solve(moderation(), max_spend=0.15).forecast(items=5000).target_chance == pytest.approx(
        0.5, abs=0.06
    )
    assert planner.solve(moderation(), max_spend=0.25).forecast(items=5000).target_chance == 1


def test_impossible_and_hollow_targets_are_refused():
    even = moderation(crowd(0.8, 0.8), payoffs=None, prior=skill(1, 1), max_labels=3)
    with pytest.raises(PlannerError, match=r"best that can be reached is min_accuracy = 0\.896\."):
        planner.solve(even, min_accuracy=0.99)
    with pytest.raises(PlannerError, match=r"reached is max_spend = 0\.05 with min_accuracy = 0\.8\."):
        planner.solve(even, min_accuracy=0.85, max_spend=0.05)
    with pytest.raises(PlannerError, match=r"every item 'porn'.*\('clean', 'porn'\) is left open"):
        planner.solve(even, max_rates={("porn", "clean"): 0.01})
    with pytest.raises(PlannerError, match=r"reached is min_accuracy = 1 - \d"):
        planner.solve(moderation(), min_accuracy=1)
    assert planner.solve(moderation(crowd(1, 1), cost=5), min_accuracy=1).forecast().labels == 1
    with pytest.raises(PlannerError, match="min_accuracy is 97"):
        planner.solve(even, min_accuracy=97)


def test_the_frontier_is_what_budgets_reach():
    problem = moderation(pool(300), payoffs=None, prior=skill(3, 1))
    table = planner.frontier(problem, points=20)
    assert 15 < table.height <= 20 and table.row(0)[:3] == (0, 0, 0.25)
    assert table["spend"].is_sorted() and table["error_rate"].is_sorted(descending=True)
    for spend, _, error, *_ in table[4::5].rows():
        assert 1 - planner.solve(problem, max_spend=spend).forecast().accuracy == pytest.approx(
            error, rel=0.01
        )
