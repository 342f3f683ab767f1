import threading
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from problems import crowd, hard_crowd, moderation, pool, three_sources

import planner
from planner import PlannerError


class Annotators:
    """Answers that depend only on the item and on how often it has been asked."""

    def __init__(self, fail_at=None, error=RuntimeError, accuracy=(0.9, 0.8), rare=1 / 21):
        self.fail_at, self.error, self.accuracy, self.rare = fail_at, error, accuracy, rare
        self.asked, self.calls, self.lock = {}, 0, threading.Lock()

    def __call__(self, request):
        with self.lock:
            self.calls += 1
            if self.calls == self.fail_at:
                raise self.error
            self.asked[request.item] = turn = self.asked.get(request.item, 0) + 1
        truth = int(np.random.default_rng(request.item).random() < self.rare)
        right = np.random.default_rng([request.item, turn]).random() < self.accuracy[truth]
        return request.worker or f"p{turn}", ["clean", "porn"][truth if right else 1 - truth]


@pytest.mark.parametrize("limits", [{}, {"max_rounds": 2, "round_cost": 0.01}])
@pytest.mark.parametrize(("concurrency", "error"), [(1, KeyboardInterrupt), (6, RuntimeError)])
def test_a_broken_run_keeps_its_labels_and_resumes(tmp_path, limits, concurrency, error):
    policy = planner.solve(moderation(**limits))
    whole = planner.run(policy, range(30), fetch=Annotators(), journal=tmp_path / "whole.jsonl")
    fetch, options = (
        Annotators(fail_at=41, error=error),
        {"journal": tmp_path / "j.jsonl", "concurrency": concurrency},
    )
    with pytest.raises(error):
        planner.run(policy, range(30), fetch=fetch, **options)
    assert options["journal"].read_text().count('"label"') == sum(fetch.asked.values()) >= 40
    with options["journal"].open("a") as file:
        file.write('{"item": 3, "wor')
    resumed = planner.run(policy, range(30), fetch=fetch, **options)
    assert resumed.finished and resumed.labels.height == sum(fetch.asked.values())
    columns = "item", "stop", "action", "labels"
    assert resumed.decisions.select(columns).equals(whole.decisions.select(columns))
    assert resumed.spend == whole.spend
    for labels in options["journal"], resumed.labels:
        assert (
            policy.decide_table(labels).sort("item").select(columns).equals(whole.decisions.select(columns))
        )
        now = planner.status(policy, labels)
        assert (now.spend, now.finished, now.labels) == (whole.spend, 30, whole.labels.height)


def test_a_run_never_passes_its_budget_and_calls_overlap(tmp_path):
    policy, inner, meeting = planner.solve(moderation()), Annotators(), threading.Barrier(4)

    def fetch(request):
        if request.item < 4 and not request.answered:
            meeting.wait(20)
        return inner(request)

    for budget, labels in (1.52, 30), (1.52, 30), (3, 60):
        done = planner.run(
            policy, range(40), fetch=fetch, journal=tmp_path / "j.jsonl", budget=budget, concurrency=4
        )
        assert (done.finished, inner.calls, done.spend) == (False, labels, pytest.approx(labels * 0.05))
        assert done.spend <= budget


def test_a_run_names_sources_and_workers_and_takes_async_functions(tmp_path):
    inner = Annotators(accuracy=(0.6, 0.6))

    async def fetch(request):
        assert (request.worker is None) == (
            request.source == "crowd"
        ) and request.worker not in request.answered
        return inner(request)

    items = pl.DataFrame({"item": range(25), "stakes": [30.0] * 25})
    done = planner.run(planner.solve(three_sources()), items, fetch=fetch, journal=tmp_path / "j.jsonl")
    assert done.finished and set(done.labels["source"]) == {"model", "crowd", "expert"}
    assert done.labels.filter(source="model").height == 25


def test_useless_replies_stop_the_run_and_count_as_paid(tmp_path):
    policy, journal = planner.solve(moderation()), tmp_path / "j.jsonl"
    with pytest.raises(PlannerError, match="fetch returned 'pron' for item 'a'"):
        planner.run(policy, ["a"], fetch=lambda _: "pron", journal=journal)
    with pytest.raises(PlannerError, match="keeps answering"):
        planner.run(policy, ["a"], fetch=lambda _: ("bot", "clean"), journal=journal)
    assert planner.run(policy, ["a"], fetch=lambda _: "clean", journal=journal).spend == pytest.approx(
        7 * 0.05
    )
    (other := tmp_path / "notes.jsonl").write_text("my notes")
    with pytest.raises(PlannerError, match="Name another journal"):
        planner.run(policy, ["a"], fetch=lambda _: "clean", journal=other)
    assert other.read_text() == "my notes"


def test_the_ledger_never_orders_twice_and_counts_rounds(tmp_path):
    policy, labels = planner.solve(moderation(max_rounds=2)), []
    size = policy.decide().order["crowd"]

    def order(**options):
        table = pl.DataFrame(labels, schema=["item", "worker", "label"], orient="row")
        frame = planner.place_orders(
            policy, table, ledger=tmp_path / "orders.csv", items={"item": ["a", "=b"]}, **options
        )
        return {
            row["item"]: (row["add"], row["pending"], row["total"], row["reason"])
            for row in frame.rows(named=True)
        }

    with pytest.raises(ZeroDivisionError):
        order(deliver=lambda frame: 1 / 0)
    assert order() == dict.fromkeys(["a", "=b"], (size, 0, size, None))
    labels.append(("a", "x", "porn"))
    assert order() == order() == {"a": (0, size - 1, size, None), "=b": (0, size, size, None)}
    assert order(release=["=b"])["=b"] == (size, 0, size, None)
    labels += [("a", str(w), "clean") for w in range(size - 1)]
    more = order()["a"][0]
    assert more == policy.decide([row[1:] for row in labels], rounds_left=1).order["crowd"]
    labels += [("a", f"late{w}", ["clean", "porn"][w % 2]) for w in range(more)]
    assert order()["a"] == (0, 0, size + more, "no rounds left")
    with pytest.raises(PlannerError, match="use up the round"):
        order(worker="ann")
    labels.clear()
    with pytest.raises(PlannerError, match="fewer labels than when it was last ordered"):
        order()


def test_the_ledger_hands_out_the_best_items_once(tmp_path):
    policy, labels = planner.solve(moderation(pool(200))), [(i, "w0", "porn") for i in range(5)]
    batches = [
        planner.place_orders(policy, labels, ledger=tmp_path / "orders.csv", limit=2, worker=w)
        for w in ("w0", "w1", None, "w2", "w3")
    ]
    assert [batch.height for batch in batches] == [0, 2, 2, 1, 0]
    assert sorted(pl.concat(batch["item"] for batch in batches)) == [0, 1, 2, 3, 4]


def campaign(policy, items=1500, **world):
    fetch, rows = Annotators(**world), []
    for item in range(items):
        labels = []
        while not policy.decide(labels).stop and len(labels) < 2 + item % 9:
            labels.append(fetch(planner.Request(item, "crowd", None, ())))
        rows += [(item, *label) for label in labels]
    return rows


def test_status_of_a_campaign_that_goes_to_plan():
    policy = planner.solve(moderation())
    labels = campaign(policy)
    now = planner.status(policy, labels, items=2000)
    assert (now.items, now.started, now.labels, now.drifted) == (2000, 1500, len(labels), False)
    assert now.finished == policy.decide_table(labels)["stop"].sum() < 1500
    assert now.spend == pytest.approx(0.05 * len(labels))
    assert now.projected_spend == pytest.approx(now.forecast_spend, rel=0.03)


@pytest.mark.parametrize(
    ("world", "finding"),
    [({"accuracy": (0.8, 0.8)}, "less accurate on 'clean'"), ({"rare": 0.15}, "'porn' items are commoner")],
)
def test_status_sees_drift(world, finding):
    policy = planner.solve(moderation())
    now = planner.status(policy, campaign(policy, **world))
    assert now.drifted and [finding in sentence for sentence in now.findings] == [True]


def test_status_sees_a_crowd_of_strangers():
    policy = planner.solve(moderation(hard_crowd(20), max_labels=5))
    assert "does not know" in planner.status(policy, campaign(policy, items=60)).findings[-1]


def test_a_run_pays_for_each_round(tmp_path):
    policy = planner.solve(moderation(round_cost=0.02))
    done = planner.run(policy, range(40), fetch=Annotators(), journal=tmp_path / "j.jsonl")
    rounds = done.labels["item", "round"].n_unique()
    assert rounds > 40 and done.spend == pytest.approx(0.05 * done.labels.height + 0.02 * rounds)


def test_drift_allows_for_what_the_pilot_left_unknown():
    random = np.random.default_rng(0)
    fitted = planner.fit(
        [(item, w, "porn" if item % 5 == 0 else "clean") for item in range(40) for w in "abc"]
    ).crowd.pilot
    rare = np.exp(random.normal(np.log(1 / 21), 0.6, 250)).clip(max=0.5)
    unsure = replace(
        fitted, type_draws=np.column_stack([1 - rare, rare])[..., None], skill_error=np.full(2, 0.4)
    )
    sure = replace(unsure, type_draws=np.tile([[20 / 21], [1 / 21]], (250, 1, 1)), skill_error=np.zeros(2))
    labels = campaign(planner.solve(moderation()), accuracy=(0.86, 0.8))
    policies = [planner.solve(moderation(replace(crowd(), pilot=pilot))) for pilot in (sure, unsure)]
    assert [planner.status(policy, labels).drifted for policy in policies] == [True, False]
