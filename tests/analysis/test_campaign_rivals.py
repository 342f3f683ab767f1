"""The rivals of a whole campaign, each against its definition written out an item at a time."""

import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from judged import costs_of, judged

import planner
from planner.analysis import campaign_rivals
from planner.analysis.campaign_rivals import Deal, rival_results
from planner.analysis.terms import read_terms
from planner.tables import read_labels

PAYOFFS = {"no": {"no": 0, "yes": -1}, "yes": {"no": -5, "yes": 0}}
COST = 0.01
EXPERT = 0.25
CAP = 7


def crowd_deal(items=150, cap=CAP, expert_cost=EXPERT, seed=0):
    labels, gold = judged(items, crowd=9, judges={})
    table = read_labels(labels.drop("source", "confidence"))
    terms = {"payoffs": PAYOFFS, "cost": COST, "expert_cost": expert_cost, "max_labels": cap}
    return Deal.shuffled(*read_terms(table, gold, **terms), seed)


def written_out(dealt):
    """Each item's truth, and its (worker, answer) pairs in the order dealt."""
    data = dealt.data
    return [
        (data.classes[truth], [(data.annotator[label], data.answers[data.answer[label]]) for label in queue])
        for truth, (queue,) in zip(data.truth, dealt.queues, strict=True)
    ]


def test_a_deal_shuffles_the_items_and_their_labels():
    first, second = crowd_deal(seed=0), crowd_deal(seed=1)
    assert sorted(first.items) == list(range(150)) and (first.items != second.items).any()
    assert sorted(first.queues.ravel()) == list(range(150 * 9))
    assert (first.data.item[first.queues[:, 0]] == np.arange(150)[:, None]).all()
    assert (np.diff(first.queues[:, 0]) < 0).any()


@pytest.mark.parametrize("cap", [2, CAP])
def test_majority_of_three(cap):
    dealt = crowd_deal(cap=cap)
    expected = []
    for truth, labels in written_out(dealt):
        votes = Counter(answer for _, answer in labels[: min(3, cap)])
        action = "yes" if votes["yes"] >= votes["no"] else "no"  # a miss costs more, which breaks a tie
        expected.append(COST * votes.total() - PAYOFFS[truth][action])
    assert campaign_rivals.majority(dealt).cost == pytest.approx(expected)


@pytest.mark.parametrize("cap", [2, 3, CAP])
def test_toloka_and_expert(cap):
    dealt = crowd_deal(cap=cap)
    items = written_out(dealt)
    marks = [(worker, answer == truth) for truth, labels in items[:50] for worker, answer in labels[:cap]]
    pool = np.mean([right for _, right in marks])
    expected = [cap * COST + EXPERT] * 50
    for truth, labels in items[50:]:
        log_odds = 0
        for bought, (worker, answer) in enumerate(labels[:cap], 1):
            own = [right for who, right in marks if who == worker]
            skill = (sum(own) + 2 * pool) / (len(own) + 2)
            log_odds += math.log(skill / (1 - skill)) * (1 if answer == "yes" else -1)
            if bought >= 2 and abs(log_odds) >= math.log(9):
                expected.append(bought * COST - PAYOFFS[truth]["yes" if log_odds > 0 else "no"])
                break
        else:
            expected.append(cap * COST + EXPERT)
    assert campaign_rivals.toloka_and_expert(dealt).cost == pytest.approx(expected)


def test_pilot_then_plan_is_what_a_user_would_do_with_fit_and_solve():
    dealt = crowd_deal()
    items = written_out(dealt)
    pilot = [(item, *label) for item, (_, labels) in enumerate(items[:50]) for label in labels[:6]]
    gold = {item: truth for item, (truth, _) in enumerate(items[:25])}
    fitted = planner.fit(pl.DataFrame(pilot, ["item", "worker", "label"], orient="row"), gold)
    payoffs = {truth: row | {"expert": -EXPERT} for truth, row in PAYOFFS.items()}
    policy = planner.solve(fitted.problem(payoffs, cost=COST, max_labels=CAP))
    expected = [6 * COST + EXPERT] * 25
    for item, (truth, labels) in enumerate(items[25:], 25):
        bought = 6 * (item < 50)
        while not (decision := policy.decide(labels[:bought])).stop:
            bought += 1
        expected.append(bought * COST - payoffs[truth][decision.action])
    assert campaign_rivals.pilot_then_plan(dealt, ordered=False).cost == pytest.approx(expected)


def test_the_pilot_has_at_most_300_items():
    results = campaign_rivals.pilot_then_plan(crowd_deal(items=1000), ordered=False)
    assert results.expert[:150].all() and (results.labels[:300] >= 6).all()
    assert not results.expert[150:300].all() and results.labels[300:333].mean() < 6


def test_each_rival_plays_only_where_it_can():
    assert list(rival_results(crowd_deal(expert_cost=None), ordered=False)) == [
        "Majority of 3",
        "Pilot, then plan",
    ]
    labels, gold = judged(90, crowd=3, missing=0.1)
    terms = read_terms(read_labels(labels), gold, payoffs=None, cost=costs_of(labels), expert_cost=EXPERT)
    results = rival_results(Deal.shuffled(*terms, 0), ordered=False)
    assert list(results) == ["Pilot, then plan", "Expert only"]
    assert results["Expert only"].cost == pytest.approx(np.full(90, EXPERT))
