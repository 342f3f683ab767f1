"""Whole campaigns on recorded labels."""

import numpy as np
import polars as pl
import pytest

import planner
from planner.adaptive.demo import CROWD, simulated_deal
from planner.adaptive.market import Market
from planner.cli import main


def crowd(items=120, workers=8):
    """Every worker labels every item."""
    random = np.random.default_rng(0)
    truth = random.random(items) < 0.3
    item = np.arange(items).repeat(workers)
    said = truth[item] == (random.random(len(item)) < 0.85)
    labels = {"item": item, "worker": np.tile(range(workers), items), "label": np.where(said, "yes", "no")}
    return pl.DataFrame(labels), pl.DataFrame({"item": range(items), "label": np.where(truth, "yes", "no")})


def test_the_market_and_the_campaign_keep_the_same_accounts(tmp_path):
    dealt = simulated_deal(150, 0)
    market = Market(dealt)
    campaign = market.start(tmp_path / "campaign.db", max_waves=4)
    waves = list(market.serve(campaign))
    results = market.results(campaign)
    status = campaign.status()
    truth = [dealt.data.classes[k] for k in dealt.data.truth]
    payoffs = dealt.terms.payoffs.table
    lost = -sum(
        payoffs[truth[item]][action] for item, action in campaign.decisions()["item", "action"].rows()
    )
    assert results.cost.sum() == pytest.approx(status.spend + lost)
    assert (results.expert.sum(), waves[-1]) == (status.labels["expert"], status.waves)
    assert results.labels.sum() + results.expert.sum() == sum(status.labels.values())


def test_each_label_is_from_the_next_labeller_who_is_not_barred(tmp_path):
    dealt = simulated_deal(100, 1)
    data = dealt.data
    market = Market(dealt)
    campaign = market.start(tmp_path / "campaign.db", max_barred=0, max_waves=4)
    kept = [f"worker-{number}" for number in range(1, 7)]
    for worker in set(data.workers) - set(kept):
        campaign.bar(worker, CROWD)
    list(market.serve(campaign))
    sold = 0
    for queue in dealt.queues[:, data.sources.index(CROWD)]:
        willing = [
            k for k in queue if k >= 0 and data.workers[data.annotator_worker[data.annotator[k]]] in kept
        ]
        bought = [k for k in queue if k >= 0 and market.sold[k]]
        assert bought == willing[: len(bought)]
        sold += len(bought)
    # Some items have no willing labeller, and the campaign must go on without them.
    assert sold and campaign.finished


def test_a_replay_sets_the_campaign_beside_its_rivals():
    replayed = planner.replay_campaign(*crowd(), cost=0.01, expert_cost=0.25, seeds=2, max_waves=5)
    rules = ["Label planner", "Majority of 3", "Toloka and expert", "Pilot, then plan", "Expert only"]
    assert list(replayed.scores) == replayed.table["rule"].to_list() == rules
    assert replayed.ours.cost == pytest.approx(replayed.runs["cost"].mean())
    assert replayed.scores["Expert only"].ratio == pytest.approx(0.25 / replayed.ours.cost)
    assert replayed.ours.cost < 0.25 and replayed.runs["waves"].max() <= 5


def test_a_replay_keeps_to_a_budget():
    replayed = planner.replay_campaign(*crowd(), cost=0.01, budget=2, seeds=1, rivals=False)
    assert 0 < replayed.ours.labels * 120 * 0.01 <= 2 + 1e-9


def test_sources_that_a_campaign_cannot_replay_are_refused():
    labels, gold = crowd()
    labels = labels.with_columns(
        source=pl.when(pl.col("worker") < 4).then(pl.lit("expert")).otherwise(pl.lit("lay"))
    )
    costs = {"expert": 0.1, "lay": 0.01}
    with pytest.raises(planner.PlannerError, match="already have a source 'expert'"):
        planner.replay_campaign(labels, gold, cost=costs, expert_cost=0.25)
    with pytest.raises(planner.PlannerError, match="caps each source"):
        planner.replay_campaign(labels, gold, cost=costs, max_labels=3)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, frame in zip(("labels.csv", "gold.csv"), crowd(), strict=True):
        frame.write_csv(name)
    (tmp_path / "p.toml").write_text(
        '[[sources]]\ncost = 0.01\n[[sources]]\nname = "me"\ncost = 0.2\ngold = true'
    )
    line = ["replay", "labels.csv", "--gold", "gold.csv", "--problem", "p.toml"]
    more = "--campaign --seeds 1 --max-waves 4 -o out.csv --report out.html"
    assert main([*line, *more.split()]) == 0
    assert "a whole campaign would have cost" in capsys.readouterr().out
    assert pl.read_csv("out.csv").filter(rule="Expert only")["cost"].item() == pytest.approx(0.2)
    assert "Toloka and expert" in (tmp_path / "out.html").read_text(encoding="utf-8")
    assert main([*line, "--campaign", "--pilot", "50"]) == main([*line, "--seeds", "2"]) == 1
    assert capsys.readouterr().err.splitlines() == [
        "Error: --pilot does not go with --campaign.",
        "Error: --seeds goes only with --campaign.",
    ]
