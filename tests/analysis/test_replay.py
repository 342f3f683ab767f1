"""Replay on simulated labels, where the right figures are known."""

import numpy as np
import polars as pl
import pytest
from learning.pilots import pilot, pool

import planner
from planner import PlannerError
from planner.analysis.recorded import ChoosingPlayer, RecordedWorld, deal, queues_of
from planner.deciding.beliefs import logarithm
from planner.evaluate.episodes import PlanPlayer, play
from planner.learning.reading import read_label_data

QUICK = {"cost": 0.01, "splits": 1, "orders": 2, "max_labels": 5}
MISSES = {0: {"accept": 0, "reject": -1}, 1: {"accept": -10, "reject": 0}}


@pytest.fixture(scope="module")
def hard():
    return pilot(pool(30, 0.6, 0.98), 3_000, 8, spread=1.5)


@pytest.fixture(scope="module")
def replayed(hard):
    return planner.replay(*hard, **QUICK)


def test_on_hard_items_our_forecast_holds_and_the_textbooks_does_not(hard):
    replayed = planner.replay(*hard, **QUICK | {"splits": 4})
    ours = replayed.ours
    textbook = replayed.scores["Textbook plan"]
    assert ours.forecast == pytest.approx(ours.cost, rel=0.1) and textbook.cost > 1.2 * textbook.forecast
    assert ours.cost_low < ours.cost < ours.cost_high < replayed.scores["Majority of 3"].cost
    assert ours.cost == pytest.approx(0.01 * ours.labels + 1 - ours.accuracy)
    assert replayed.table["rule"].to_list() == list(replayed.scores)
    assert (replayed.items, replayed.pilot, replayed.max_labels) == (3_000, 1_200, 5)


def test_costs_match_closed_forms_at_a_stated_prior():
    labels, truth = pilot(np.tile([0.9, 0.8], (20, 1)), 5_000, 3)
    scores = planner.replay(labels, truth, payoffs=MISSES, prior={0: 19, 1: 1}, cost=0.01, splits=1).scores
    majority = scores["Majority of 3"]
    assert scores["No labels"].cost == pytest.approx(0.05 * 10)
    assert majority.cost == pytest.approx(0.03 + 0.95 * 0.028 + 0.05 * 10 * 0.104, rel=0.1)
    error = np.sqrt(0.95**2 * 0.028 * 0.972 / 2_100 + 0.5**2 * 0.104 * 0.896 / 900)
    assert majority.cost_high - majority.cost_low == pytest.approx(2 * 1.645 * error, rel=0.15)


def test_the_truth_of_replayed_items_never_reaches_the_fit(hard, replayed):
    labels, truth = hard
    held_out = np.random.default_rng(0).permutation(3_000)[1_200:]
    flipped = truth.with_columns(label=pl.col("label") ^ pl.col("item").is_in(held_out).cast(pl.Int64))
    misled = planner.replay(labels.reverse(), flipped, **QUICK)
    for rule, score in replayed.scores.items():
        assert (misled.scores[rule].labels, misled.scores[rule].forecast) == (score.labels, score.forecast)
        assert misled.scores[rule].accuracy == pytest.approx(1 - score.accuracy)


def test_choice_saves_and_rounds_and_little_gold_have_their_effects(hard, replayed):
    chosen, batched, blind = (
        planner.replay(*hard, **QUICK, **options, rivals=False)
        for options in ({"choose_workers": True}, {"max_rounds": 1}, {"pilot_gold": 10})
    )
    assert chosen.ours.cost < 0.9 * replayed.ours.cost
    assert batched.ours.rounds == pytest.approx(1) and batched.ours.cost > replayed.ours.cost
    width, usual = ((r.splits["high"] - r.splits["low"]).item() for r in (blind, replayed))
    assert width > 1.5 * usual and list(blind.scores) == ["Label planner"]


@pytest.mark.parametrize("choosing", [False, True])
@pytest.mark.parametrize("workers", [4, 30])
def test_replayed_episodes_are_what_decide_would_do(choosing, workers):
    labels, truth = pilot(pool(workers, 0.6, 0.98), 240, 4, spread=1)
    fitted = planner.fit(labels.filter(pl.col("item") >= 40), truth[40:])
    policy = planner.solve(fitted.problem(MISSES, cost=0.02, max_labels=4))
    data = read_label_data(labels.filter(pl.col("item") < 40), None, None, None)
    dealt = deal(data, data.sources, np.random.default_rng(0), orders=1, places=4)
    world = RecordedWorld(queues_of(data, dealt, policy.observations))
    plan = policy.plans[0]
    player = (
        ChoosingPlayer(policy.observations, plan, world)
        if choosing
        else PlanPlayer(policy.observations, plan)
    )
    ended = play(player, world, np.tile(logarithm(policy.problem.belief()), (40, 1)), policy.observations)
    for item, queue in enumerate(dealt[:, 0]):
        waiting = {data.workers[data.annotator_worker[data.annotator[n]]]: int(data.answer[n]) for n in queue}
        bought = []
        while not (decision := policy.decide(bought, available=list(waiting) if choosing else None)).stop:
            if choosing and decision.gain <= 0:
                break
            worker = decision.worker if choosing else next(iter(waiting))
            bought.append((worker, waiting.pop(worker)))
        assert (len(bought), decision.action) == (
            ended.states.used[item, 0],
            policy.problem.actions[ended.action[item]],
        )


def test_the_cap_is_the_median_and_thinner_items_and_repeats_are_left_out():
    labels, truth = pilot(pool(15, classes=3), 60, 4, (0.4, 0.3, 0.3))
    labels = labels.filter((pl.col("item") >= 10) | (pl.int_range(pl.len()) % 4 > 0))
    repeats = labels.with_columns(label=(pl.col("label") + 1) % 3)
    once, twice = (
        planner.replay(t, truth[:55], cost=0.01, splits=1) for t in (labels, pl.concat([labels, repeats]))
    )
    assert (once.items, once.max_labels) == (45, 4) and once.scores == twice.scores


def test_nameless_labels_can_be_replayed():
    labels, truth = pilot(pool(15, 0.85, 0.9), 200, 5)
    scores = planner.replay(labels.drop("worker"), truth, **QUICK).scores
    assert min(score.accuracy for rule, score in scores.items() if rule != "No labels") > 0.85


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gold": None}, "no gold"),
        ({"max_labels": 9}, "lower max_labels"),
        ({"splits": 0}, "splits is 0"),
        ({"cost": -1}, "cost is -1"),
        ({"gold": dict.fromkeys(range(30), 0), "prior": {0: 1, 1: 1}}, "no item to replay has that truth"),
    ],
)
def test_bad_input_says_what_would_work(change, message):
    labels, truth = pilot(pool(5), 30, 5)
    with pytest.raises(PlannerError, match=message):
        planner.replay(labels, **{"gold": truth, **QUICK, **change})
