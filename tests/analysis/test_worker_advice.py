"""Advice before a campaign: whom to bar, and picking who is next."""

from dataclasses import replace

import numpy as np
import pytest
from problems import crowd, moderation, pool, skill, three_sources

import planner
from planner import PlannerError
from planner.policy.barring import pilot_labels


def with_spammers(good=150, spammers=50):
    skills = {f"w{i}": skill(0.9, 0.8) for i in range(good)} | {
        f"s{i}": skill(0.5, 0.5) for i in range(spammers)
    }
    return planner.Crowd.from_workers(skills, shares=dict.fromkeys(skills, 1))


def test_the_saving_is_the_difference_of_two_known_values():
    problem = moderation(with_spammers())
    advice = planner.worker_advice(problem)
    assert advice.barred == {"crowd": tuple(f"s{i}" for i in range(50))}
    assert advice.shares == {"crowd": pytest.approx(0.25)}
    # With a quarter of the labels wasted, a useful one costs a third more.
    wasteful = planner.solve(moderation(cost=0.05 / 0.75)).value
    assert advice.saving == pytest.approx(0.6978765 - wasteful, abs=1e-3)
    assert planner.solve(advice.problem).value == pytest.approx(0.6978765, abs=1e-4)
    assert planner.worker_advice(planner.solve(problem)).saving == pytest.approx(advice.saving)


def test_the_share_that_is_barred_can_be_limited():
    problem = moderation(with_spammers())
    assert len(planner.worker_advice(problem, max_barred=0.1).barred["crowd"]) == 20
    assert planner.worker_advice(problem, max_barred=0).saving == 0
    with pytest.raises(PlannerError, match="max_barred"):
        planner.worker_advice(problem, max_barred=30)


def test_nobody_is_barred_where_that_saves_nothing_or_cannot_be_done():
    hidden = [planner.Source(with_spammers(), cost=0.05, identified=False)]
    for problem in moderation(with_spammers(), cost=50), moderation(hidden), moderation():
        advice = planner.worker_advice(problem)
        assert (advice.barred, advice.saving, advice.problem) == ({}, 0, problem)


def test_without_payoffs_a_target_bounds_the_saving():
    problem = moderation(with_spammers(), payoffs=None)
    assert planner.worker_advice(problem).saving is None
    advice = planner.worker_advice(planner.solve(problem, min_accuracy=0.99))
    spends = [planner.solve(p, min_accuracy=0.99).forecast().spend for p in (problem, advice.problem)]
    assert advice.at_most and advice.saving / 2 < spends[0] - spends[1] <= advice.saving


def test_a_fitted_crowd_knows_about_how_many_labels_each_gave():
    random = np.random.default_rng(0)
    activity = np.arange(1, 31) ** 2 / (np.arange(1, 31) ** 2).sum()
    labels = [
        (item, f"w{worker}", ("clean", "porn")[(item % 3 == 0) ^ (random.random() < 0.15)])
        for item in range(400)
        for worker in random.choice(30, 4, replace=False, p=activity)
    ]
    fitted = planner.fit(labels)
    counts = dict(fitted.workers.select("worker", "labels").rows())
    assert pilot_labels(fitted.crowd) == pytest.approx([counts[w] for w in fitted.crowd.workers], rel=0.15)


def test_picking_plans_and_forecasts_for_the_best_workers():
    problem = moderation(pool(200))
    policy = planner.solve(planner.pick_workers(problem))
    source = policy.problem.sources[0]
    team = {
        source.crowd.workers[row]: source.crowd.accuracy(source.crowd.workers[row]) for row in source.team
    }
    assert len(team) == 7 and policy.decide([]).worker in team
    assert policy.value == pytest.approx(
        planner.solve(moderation(planner.Crowd.from_workers(team))).value, abs=1e-4
    )
    assert policy.value > planner.solve(problem).value + 0.05


def test_picking_keeps_teams_whole_and_refuses_what_it_cannot_do():
    assert [len(s.team) for s in planner.pick_workers(three_sources()).sources] == [1, 3, 2]
    with pytest.raises(PlannerError, match="named workers"):
        planner.pick_workers(moderation(crowd()))
    with pytest.raises(PlannerError, match="size"):
        planner.pick_workers(moderation(pool(20)), size=11)


def test_the_order_of_the_classes_does_not_matter():
    problem = moderation(pool(200))
    turned = replace(problem, payoffs=None, prior={"porn": 1, "clean": 20})
    assert planner.pick_workers(turned).sources[0].team == planner.pick_workers(problem).sources[0].team
