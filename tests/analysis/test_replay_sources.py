"""Replay of simulated judges and crowds together."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from analysis.judged import COSTS, costs_of, judged

import planner
from planner import PlannerError
from planner.analysis.recorded import ClosingPlayer, RecordedWorld, ReplanningPlayer, deal, queues_of
from planner.cli import main
from planner.deciding.beliefs import logarithm
from planner.evaluate.episodes import play
from planner.learning.reading import read_label_data

QUICK = {"expert_cost": 0.25, "splits": 1, "orders": 2}
RIVALS = [
    "Agreement cascade",
    "Confidence cascade",
    "Logistic regression",
    "Jury of all",
    "Best single source",
]
ERRORS = {"no": {"no": 0, "yes": -1}, "yes": {"no": -1, "yes": 0}}


@pytest.fixture(scope="module")
def judges():
    return judged(600)


@pytest.fixture(scope="module")
def replayed(judges):
    return planner.replay(*judges, payoffs=ERRORS, cost=costs_of(judges[0]), pilot=250, **QUICK)


def test_costs_add_up_and_the_expert_is_always_right(replayed):
    assert list(replayed.scores) == ["Label planner", *RIVALS, "Expert only"]
    assert (replayed.items, replayed.pilot, replayed.max_labels) == (600, 250, 3)
    expert = replayed.scores["Expert only"]
    assert (expert.cost, expert.labels, expert.accuracy, expert.expert) == pytest.approx((0.25, 0, 1, 1))
    for rule in "Jury of all", "Logistic regression":
        score = replayed.scores[rule]
        assert (score.labels, score.rounds) == pytest.approx((3, 1))
        assert score.cost == pytest.approx(0.034 + 0.25 * score.expert + 1 - score.accuracy)
    assert replayed.ours.cost < replayed.scores["Jury of all"].cost


def test_the_truth_of_replayed_items_reaches_no_rule(judges, replayed):
    labels, gold = judges
    held_out = np.random.default_rng(0).permutation(600)[250:]
    opposite = pl.col("label").replace({"yes": "no", "no": "yes"})
    flipped = gold.with_columns(pl.when(pl.col("item").is_in(held_out)).then(opposite).otherwise("label"))
    misled = planner.replay(labels, flipped, payoffs=ERRORS, cost=costs_of(labels), pilot=250, **QUICK)
    for rule, score in replayed.scores.items():
        other = misled.scores[rule]
        assert (other.labels, other.expert, other.forecast) == (score.labels, score.expert, score.forecast)
        assert other.accuracy == pytest.approx(1 - score.accuracy + score.expert)


def test_a_source_with_no_price_is_not_used(judges, replayed):
    labels, gold = judges
    noise = labels.filter(source="small").with_columns(source=pl.lit("another"), label=pl.lit("odd"))
    again = planner.replay(
        pl.concat([noise, labels]), gold, cost=costs_of(labels), classes=["no", "yes"], pilot=250, **QUICK
    )
    assert again.scores == replayed.scores


def test_a_lone_judge_is_asked_once_and_its_confidence_counts():
    labels, gold = judged(1_500, judges={"small": 0.8})
    sure = planner.replay(labels, gold, cost=0.002, **QUICK)
    bare = planner.replay(labels.drop("confidence"), gold, cost=0.002, **QUICK)
    assert list(sure.scores)[1:-1] == RIVALS and sure.ours.labels == pytest.approx(1)
    for rule in "Label planner", "Confidence cascade", "Logistic regression":
        assert sure.scores[rule].cost < 0.95 * bare.scores[rule].cost


@pytest.mark.parametrize("sources", [["small", "large"], ["people"]])
def test_answers_need_not_be_classes(sources):
    labels, gold = judged(400, crowd=5)
    graded = labels.with_columns(pl.col("label").replace({"no": "1", "yes": "4"}))
    cost = {source: COSTS[source] for source in sources}
    scores = planner.replay(graded, gold, cost=cost, classes=["no", "yes"], splits=1, orders=2).scores
    assert list(scores)[1:] == RIVALS and min(score.accuracy for score in scores.values()) > 0.75


def test_ordered_reaches_the_fit(monkeypatch):
    from planner.analysis import splits

    random = np.random.default_rng(0)
    truth = random.integers(0, 3, 100)
    said = (truth.repeat(2) + random.normal(0, 0.5, 200)).round().clip(0, 2).astype(int)
    labels = {"item": np.arange(100).repeat(2), "source": ["a", "b"] * 100, "label": said}
    estimate = splits.estimate
    asked = []
    monkeypatch.setattr(splits, "estimate", lambda data, **how: asked.append(how) or estimate(data, **how))
    planner.replay(labels, dict(enumerate(truth)), cost={"a": 0.01}, ordered=True, splits=1, rivals=False)
    assert asked[0]["ordered"] is True


@pytest.mark.parametrize("max_rounds", [None, 2])
def test_replayed_episodes_are_what_run_would_do_where_labels_are_missing(max_rounds, tmp_path):
    labels, gold = judged(340, crowd=3, missing=0.3, judges={"small": 0.8, "large": 2.0})
    fitted = planner.fit(labels.filter(pl.col("item") >= 40), gold[40:])
    caps = {"people": 3}
    policy = planner.solve(
        fitted.problem(ERRORS, cost=costs_of(labels), max_labels=caps, max_rounds=max_rounds)
    )
    observations = policy.observations
    data = read_label_data(labels.filter(pl.col("item") < 40), None, ["no", "yes"], None)
    dealt = deal(data, observations.names, np.random.default_rng(0), orders=1, places=3)
    world = RecordedWorld(queues_of(data, dealt, observations))
    player = ClosingPlayer(ReplanningPlayer(observations, policy.plans[0]), world)
    ended = play(player, world, np.tile(logarithm(policy.problem.belief()), (len(dealt), 1)), observations)

    bought = np.zeros_like(ended.states.used)

    def fetch(request):
        item = int(request.item)
        source = observations.names.index(request.source)
        place = bought[item, source]
        if place == world.supply[item, source]:
            return None
        bought[item, source] += 1
        label = dealt[item, source, place]
        worker = [*data.workers, None][data.annotator_worker[data.annotator[label]]]
        confidence = None if np.isnan(data.confidence[label]) else data.confidence[label]
        return planner.Label(data.answers[data.answer[label]], worker=worker, confidence=confidence)

    decisions = planner.run(policy, range(len(dealt)), fetch=fetch, journal=tmp_path / "run.jsonl").decisions
    assert bought.tolist() == ended.states.used.tolist() and ended.states.closed.any()
    assert decisions["action"].to_list() == [policy.problem.actions[action] for action in ended.action]


def test_caps_hold_by_source_and_in_all():
    labels, gold = judged(200, crowd=4, missing=0.1)
    cost = {"people": 0.002, "small": 0.002}
    by_source, in_all = (
        planner.replay(labels, gold, cost=cost, max_labels=cap, **QUICK) for cap in ({"people": 2}, 2)
    )
    assert by_source.scores["Jury of all"].labels == pytest.approx(2.9, abs=0.1) and by_source.max_labels == 3
    assert max(score.labels for score in in_all.scores.values()) <= 2 + 1e-9


def test_a_source_that_a_pilot_misses_is_not_used(judges):
    labels, gold = judges
    held_out = np.random.default_rng(0).permutation(600)[-1]
    rare = labels.filter((pl.col("source") != "large") | (pl.col("item") == held_out))
    with_it, without = (
        planner.replay(rare, gold, payoffs=ERRORS, cost=dict.fromkeys(sources, 0.002), **QUICK)
        for sources in (["large", "small", "twin"], ["small", "twin"])
    )
    assert with_it.scores == without.scores


def test_one_crowd_can_have_an_expert_too():
    labels, gold = judged(300, crowd=3)
    scores = planner.replay(labels, gold, cost={"people": 0.02}, **QUICK).scores
    assert scores["Expert only"].cost == pytest.approx(0.25) and scores["Majority of 3"].expert == 0
    assert 0 < scores["Three labels, best action"].expert < 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cost": 0.01}, "a cost for each source"),
        ({"cost": {"smal": 0.01}}, "Did you mean 'small'"),
        ({"cost": {"small": -1}}, r"cost\['small'\] is -1"),
        ({"max_labels": {"twin": 1}}, "Unknown source 'twin'"),
        ({"max_labels": {"small": 0}}, r"max_labels\['small'\] is 0"),
        ({"pilot": 600}, "pilot is 600"),
        ({"expert_cost": -1}, "expert_cost is -1"),
        ({"payoffs": {"no": {"expert": 0}, "yes": {"expert": 0}}}, "already have the action"),
        ({"payoffs": ERRORS, "classes": ["no", "yes", "tie"]}, "the payoffs are for"),
        ({"ordered": True}, "needs the order"),
        ({"ordered": "no"}, "true or false"),
        ({"choose_workers": True}, "is for one crowd"),
    ],
)
def test_bad_input_says_what_would_work(judges, change, message):
    with pytest.raises(PlannerError, match=message):
        planner.replay(*judges, **{"cost": {"small": 0.01, "large": 0.1}, **QUICK, **change})


def test_the_command_takes_prices_by_source_or_from_a_file(judges, replayed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    judges[0].write_csv("labels.csv")
    judges[1].write_csv("gold.csv")
    prices = costs_of(judges[0])
    stated = prices | {"large": 9}
    Path("p.toml").write_text("".join(f'[[sources]]\nname = "{s}"\ncost = {c}\n' for s, c in stated.items()))
    line = "replay labels.csv --gold gold.csv --classes no,yes --expert-cost 0.25 --pilot 250 --splits 1 -o rules.csv"
    by_source = " ".join(f"--cost {source}={cost}" for source, cost in prices.items())
    for terms in by_source, "--problem p.toml --cost large=0.03 --report r.html":
        assert main(f"{line} {terms}".split()) == 0
        assert pl.read_csv("rules.csv")["cost"].to_list() == pytest.approx(replayed.table["cost"].to_list())
        assert "the best rival" in " ".join(capsys.readouterr().out.split())
    assert "Confidence cascade" in Path("r.html").read_text(encoding="utf-8")
    assert main(f"{line} --problem p.toml --max-labels 1".split()) == 0
    assert pl.read_csv("rules.csv")["labels"].max() == pytest.approx(1)
    assert main(f"{line} --cost 0.01 --cost large=0.03".split()) == 1
    assert "name the source of each --cost" in capsys.readouterr().err
