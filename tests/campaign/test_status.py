"""What `status` finds: workers by name, gold, the budget, and nothing in a steady campaign."""

import numpy as np
import pytest
from problems import hard_crowd
from shifting import CLASSES, simulate, skills, stated

import planner
from planner.reports.measured import of_status

SOUND = skills(20, 0)
PRIOR = {"clean": 0.7, "porn": 0.3}


def policy_for(crowd=None, **targets):
    sources = [planner.Source(crowd or stated(SOUND), cost=0.01)]
    payoffs = planner.Payoffs.for_errors(CLASSES)
    return planner.solve(planner.Problem(payoffs, prior=PRIOR, sources=sources, max_labels=5), **targets)


def changed(habit, workers):
    return np.vstack([np.tile(habit, (workers, 1)), SOUND[workers:]])


def names(workers):
    return {f"w{worker}" for worker in range(workers)}


def gold_of(labelled, items):
    return {int(item): CLASSES[labelled.truth[item]] for item in items}


def said(status):
    return " ".join(
        block for section in of_status(status) for block in section.blocks if isinstance(block, str)
    )


def followed(policy, accuracy, items, seed=0, prevalence=0.3):
    """The labels that the policy buys, and the truth."""
    random = np.random.default_rng(seed)
    truths = (random.random(items) < prevalence).astype(int)
    rows = []
    for item, truth in enumerate(truths):
        labels = []
        for worker in random.permutation(len(accuracy)):
            if policy.decide(labels, item=item).stop:
                break
            right = random.random() < accuracy[worker, truth]
            labels.append((f"w{worker}", CLASSES[truth if right else 1 - truth]))
        rows += [(item, *label) for label in labels]
    return rows, truths


def test_a_steady_campaign_raises_no_alarm():
    policy = policy_for(max_spend=0.02)
    for seed in range(10):
        rows, truths = followed(policy, SOUND, 1000, seed)
        now = planner.status(policy, rows, gold={item: CLASSES[truths[item]] for item in range(200)})
        assert (now.findings, now.changed_workers, now.drifted) == ((), (), False)
    assert "no sign of drift" in said(now)


def test_a_fitted_pool_is_not_blamed_for_what_its_pilot_missed():
    policy = policy_for(planner.fit(simulate(SOUND, SOUND, 150, 0, 1, lead=4).rows()).crowd)
    assert planner.status(policy, simulate(SOUND, SOUND, 3000, 0, 2).rows()).changed_workers == ()


@pytest.mark.parametrize("start", [0, 750])
@pytest.mark.parametrize("workers", [5, 12])
@pytest.mark.parametrize("crowd", [stated(SOUND), planner.Crowd.from_accuracy({"clean": 0.9, "porn": 0.84})])
def test_workers_who_stop_flagging_are_named_and_the_prevalence_is_not_blamed(crowd, workers, start):
    labelled = simulate(SOUND, changed((1, 0), workers), 1500, start, 0)
    now = planner.status(policy_for(crowd), labelled.rows())
    assert set(now.changed_workers) == names(workers)
    assert now.findings[0].startswith("Workers who now answer 'clean' to nearly everything: 'w0', ")
    assert now.drifted and "rarer" not in said(now)


def test_a_whole_pool_that_stops_flagging_is_named():
    now = planner.status(policy_for(), simulate(SOUND, changed((1, 0), 20), 2000, 0, 0).rows())
    assert len(now.changed_workers) >= 10


@pytest.mark.parametrize(("prevalence", "finding"), [(0.05, "'porn' items are rarer"), (0.6, "are commoner")])
def test_a_new_prevalence_is_not_blamed_on_workers(prevalence, finding):
    labelled = simulate(SOUND, SOUND, 3000, 0, 0, prevalence=(prevalence, prevalence))
    now = planner.status(policy_for(), labelled.rows())
    assert finding in said(now) and now.changed_workers == ()


def test_harder_items_are_not_blamed_on_workers():
    now = planner.status(policy_for(), simulate(SOUND, SOUND, 3000, 1000, 0, ease=(0, -0.9)).rows())
    assert "less accurate on" in said(now) and now.changed_workers == ()


@pytest.mark.parametrize("improves", [False, True])
def test_one_worker_who_tires_or_improves_is_named(improves):
    before, after = (changed((0.5, 0.5), 1), SOUND)[:: 1 if improves else -1]
    now = planner.status(policy_for(stated(before)), simulate(before, after, 2000, 500, 0).rows())
    assert now.findings == (
        f"Workers who are now {'more' if improves else 'less'} accurate than planned: 'w0'.",
    )


def test_gold_on_items_of_uneven_difficulty_blames_nobody():
    crowd = hard_crowd(8, ease=(-1, 1, 4), weights=(0.2, 0.3, 0.5))
    random = np.random.default_rng(0)
    truths = (random.random(3000) < 0.3).astype(int)
    levels = random.choice(3, 3000, p=crowd.difficulty[0])
    flags = random.random((8, 3000)) < crowd.confusion[:8, truths, levels, 1]
    rows = [(item, f"w{worker}", CLASSES[int(flag)]) for (worker, item), flag in np.ndenumerate(flags)]
    gold = {item: CLASSES[truth] for item, truth in enumerate(truths)}
    assert planner.status(policy_for(crowd), rows, gold=gold).findings == ()


def test_gold_that_contradicts_every_decision():
    policy = policy_for()
    rows, _ = followed(policy, SOUND, 1000)
    decided = policy.decide_table(rows).head(100)
    gold = {item: CLASSES[action == "clean"] for item, action in decided.select("item", "action").rows()}
    now = planner.status(policy, rows, gold=gold)
    assert now.drifted and "would have decided on 100 of 100 items" in said(now)
    few = planner.status(policy, [row for row in rows if row[0] < 10], gold=dict(list(gold.items())[:10]))
    assert few.drifted and "10 of 10 items" in said(few)


def test_gold_chosen_by_class_or_by_dispute_contradicts_nothing():
    labelled = simulate(SOUND, SOUND, 3000, 0, 0, prevalence=(0.3, 0.3), lead=1)
    policy = policy_for()
    for chosen in labelled.truth == 1, labelled.answers == 1:
        now = planner.status(policy, labelled.rows(), gold=gold_of(labelled, np.flatnonzero(chosen)))
        assert "Gold contradicts" not in said(now)


@pytest.mark.parametrize("limit", [{"max_spend": 0.018}, {"budget": 36, "items": 2000}])
def test_a_budget_that_will_not_last(limit):
    policy = policy_for(**limit)
    rows, _ = followed(policy, SOUND, 2000, prevalence=0.7)
    now = planner.status(policy, [row for row in rows if row[0] < 700], items=2000)
    assert now.budget == pytest.approx(36) and now.spend < 18
    heading = float(now.findings[-1].removeprefix("The spend is heading for ").split(",")[0])
    assert heading == pytest.approx(0.01 * len(rows), rel=0.03) and heading > 38
    assert now.projected_spend == pytest.approx(36 if "budget" in limit else heading, abs=0.01)


def test_expected_mistakes_are_the_mistakes_made():
    policy = policy_for(max_spend=0.015)
    rows, truths = followed(policy, SOUND, 5000)
    decided = policy.decide_table(rows)
    mistakes = sum(
        action != CLASSES[truths[item]] for item, action in decided.select("item", "action").rows()
    )
    assert planner.status(policy, rows).expected_mistakes == pytest.approx(mistakes, rel=0.15)
