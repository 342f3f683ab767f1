"""Money: one writer, orders filled by the right labels, total budgets, and full disks."""

import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from problems import crowd, hard_crowd, moderation, pool, skill

import planner
from planner import PlannerError

SCHEMA = {"item": pl.Int64, "worker": pl.String, "label": pl.String}


def together(program, tmp_path):
    """Run a program in two processes that start their work at the same moment."""
    planner.solve(moderation()).save(tmp_path / "policy.json")
    start = (
        "import sys, planner; policy = planner.load('policy.json'); planner.run; print(flush=True); input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    children = [
        subprocess.Popen([sys.executable, "-c", start + program], cwd=tmp_path, text=True, **pipes)
        for _ in "ab"
    ]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    return [child.communicate(timeout=120) for child in children]


def test_two_writers_on_one_ledger_order_once(tmp_path):
    program = "print(planner.place_orders(policy, [], ledger='ledger.csv', items={'item': range(2000)})['add'].sum())"
    assert sorted(int(out) for out, _ in together(program, tmp_path)) == [0, 2000]


def test_two_runs_on_one_journal_share_one_budget(tmp_path):
    program = "planner.run(policy, range(500), fetch=lambda _: print('paid') or 'clean', journal='j.jsonl', budget=5)"
    assert sum(out.count("paid") for out, _ in together(program, tmp_path)) == 100


def test_a_ledger_that_someone_saves_meanwhile_is_not_overwritten(tmp_path, monkeypatch):
    policy = planner.solve(moderation())
    ledger = tmp_path / "ledger.csv"
    planner.place_orders(policy, [], ledger=ledger, items={"item": ["a"]})
    edited = pl.read_csv(ledger).with_columns(note=pl.lit("mine")).write_csv()
    wave = planner.campaign.orders.next_wave
    monkeypatch.setattr(
        "planner.campaign.orders.next_wave", lambda *a, **k: ledger.write_text(edited) and wave(*a, **k)
    )
    with pytest.raises(PlannerError, match="changed while it was in use"):
        planner.place_orders(policy, [], ledger=ledger, items={"item": ["a", "b"]})
    assert ledger.read_text() == edited


def test_only_a_new_label_from_its_own_source_fills_an_order(tmp_path):
    model = planner.Source(crowd(0.6, 0.6), cost=1, name="model", max_labels=1)
    policy = planner.solve(moderation([model, planner.Source(crowd(), cost=0.05)], max_rounds=3))
    rows = [("a", "ann", "porn", "crowd")]

    def order():
        return planner.place_orders(policy, rows, ledger=tmp_path / "ledger.csv")["add", "pending"].row(0)

    size, _ = order()
    rows += [*rows * size, ("a", None, "clean", "model")]
    assert order() == (0, size)
    rows.append(("a", "bob", "clean", "crowd"))
    assert order()[1] == size - 1


def test_orders_are_shown_only_once_they_are_written_down(tmp_path, monkeypatch):
    policy = planner.solve(moderation())
    ledger = tmp_path / "ledger.csv"
    options = {"ledger": ledger, "items": {"item": ["a"]}}
    shown = []
    planner.place_orders(policy, [], deliver=lambda _: shown.append(ledger.read_text()), **options)
    assert "a,ordered,crowd,1" in shown.pop()

    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = ledger.read_text()
    with pytest.raises(ZeroDivisionError):
        planner.place_orders(policy, [("a", "ann", "porn")], deliver=lambda _: 1 / 0, **options)
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(PlannerError, match="No space left"):
        planner.place_orders(policy, [("a", "ann", "porn")], deliver=shown.append, **options)
    assert not shown and ledger.read_text() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda frame: frame.with_columns(count=-1), "damaged: count is '-1' in row 1"),
        (lambda frame: frame.with_columns(event=pl.lit("orderd")), "Row 1 of the ledger .* is damaged"),
        (lambda frame: frame.with_columns(source=pl.lit("model")), "Unknown source in the ledger"),
        (lambda frame: frame.with_columns(ledger_version=3), "version 3.*Upgrade"),
        (lambda frame: frame[1:], "An order for item 'a' is missing"),
        (lambda frame: frame.drop("round"), "no column 'round'"),
    ],
)
def test_a_damaged_ledger_is_left_as_it_is(damage, message, tmp_path):
    policy = planner.solve(moderation())
    ledger = tmp_path / "ledger.csv"
    planner.place_orders(policy, [], ledger=ledger, items={"item": ["a"]})
    planner.place_orders(policy, [], ledger=ledger, release=True, limit=0)
    damage(pl.read_csv(ledger)).write_csv(ledger)
    before = ledger.read_text()
    with pytest.raises(PlannerError, match=message):
        planner.place_orders(policy, [], ledger=ledger)
    assert ledger.read_text() == before


def test_an_order_keeps_the_price_and_the_policy_that_it_was_placed_under(tmp_path):
    cheap, dear = (planner.solve(moderation(cost=cost)) for cost in (0.05, 0.08))
    ledger = tmp_path / "ledger.csv"
    planner.place_orders(cheap, [], ledger=ledger, items={"item": ["a"]})
    labels = [("a", "ann", "clean")]
    planner.place_orders(dear, labels, ledger=ledger)
    assert planner.status(dear, [*labels, ("a", "bob", "clean")], ledger=ledger).spend == 0.13
    orders = pl.read_csv(ledger).filter(event="ordered")
    assert (
        orders["policy"].to_list() == [cheap.fingerprint, dear.fingerprint]
        and orders["policy"].n_unique() == 2
    )


def answer(item, turn, rare=0.15):
    """More porn than planned, so that the plan alone would overspend."""
    truth = np.random.default_rng(item).random() < rare
    right = np.random.default_rng([item, turn]).random() < 0.8
    return f"w{turn}", "porn" if truth == right else "clean"


def in_waves(policy, items, ledger):
    rows = []
    while True:
        table = pl.DataFrame(rows, SCHEMA, orient="row")
        wave = planner.place_orders(policy, table, ledger=ledger, items=items)
        if not wave["add"].sum():
            return wave, table
        assert not planner.place_orders(policy, table, ledger=ledger, items=items)["add"].sum()
        for item, add, labels in wave["item", "add", "labels"].rows():
            rows += [(item, *answer(item, labels + turn)) for turn in range(add)]


@pytest.mark.parametrize("limits", [{}, {"max_rounds": 2, "round_cost": 0.01}])
def test_a_total_budget_is_saved_with_the_policy_and_never_passed(limits, tmp_path):
    planner.solve(moderation(**limits), budget=30, items=200).save(tmp_path / "policy.json")
    policy = planner.load(tmp_path / "policy.json")
    items = {"item": range(200)}
    wave, labels = in_waves(policy, items, tmp_path / "ledger.csv")
    now = planner.status(policy, labels, items=items, ledger=tmp_path / "ledger.csv")
    assert 29.7 < now.spend <= 30 and (now.finished, now.cost_to_finish, now.budget) == (200, 0, 30)
    assert wave["stop"].all() and "budget spent" in wave["reason"]

    def fetch(request):
        return answer(request.item, len(request.answered))

    done = planner.run(
        policy, range(200), fetch=fetch, journal=tmp_path / "run.jsonl", budget=1000, concurrency=3
    )
    assert 29.7 < done.spend <= 30 and done.finished and "budget spent" in done.decisions["reason"]
    assert not policy.decide_table(tmp_path / "run.jsonl")["add"].sum()


def test_what_is_left_goes_where_it_gains_most_and_sees_items_through(tmp_path):
    policy = planner.solve(moderation(), budget=3, items=10)
    items = {"item": range(100), "stakes": [1] * 90 + [30] * 10}
    _, labels = in_waves(policy, items, tmp_path / "ledger.csv")
    assert labels.height == 60 and labels["item"].min() >= 90

    def fetch(request):
        return answer(request.item, len(request.answered))

    first = planner.run(
        planner.solve(moderation()), items, fetch=fetch, journal=tmp_path / "run.jsonl", budget=1
    )
    assert first.labels.height == 20 and first.labels["item"].min() >= 90


@pytest.mark.parametrize("stated", [crowd(), pool(200), hard_crowd(20)])
def test_the_forecast_of_a_total_budget_comes_true(stated):
    policy = planner.solve(moderation(stated, prior=skill(4, 1), max_labels=8), budget=300, items=2000)
    forecast = policy.forecast(items=2000)
    assert forecast.target_chance == 1 and forecast.interval.spend[1] == pytest.approx(0.15)
    campaigns = [planner.simulate(policy, seed=seed) for seed in range(12)]
    assert 299.9 < max(campaign["spend"].sum() for campaign in campaigns) <= 300 + 1e-6
    values = pl.concat(campaigns)["value"]
    assert values.mean() == pytest.approx(forecast.value, abs=3 * values.std() / len(values) ** 0.5)
    assert policy.forecast(items=4000).target_chance == 0


def test_a_budget_needs_its_items():
    with pytest.raises(PlannerError, match="give items"):
        planner.solve(moderation(), budget=10)


def test_status_counts_round_costs(tmp_path):
    policy = planner.solve(moderation(round_cost=0.02))
    wave, labels = in_waves(policy, {"item": range(40)}, tmp_path / "ledger.csv")
    orders = pl.read_csv(tmp_path / "ledger.csv").filter(event="ordered").height
    assert orders > 40 and wave["stop"].all()
    with_ledger = planner.status(policy, labels, ledger=tmp_path / "ledger.csv")
    assert with_ledger.spend == pytest.approx(0.05 * labels.height + 0.02 * orders)
    assert planner.status(policy, labels).spend == pytest.approx(0.05 * labels.height + 0.02 * 40)


def test_a_lock_leaves_no_visible_file(tmp_path):
    planner.place_orders(planner.solve(moderation()), [], ledger=tmp_path / "ledger.csv")
    assert [path.name for path in Path(tmp_path).glob("[!.]*")] == ["ledger.csv"]


@pytest.mark.parametrize("cell", ["one", "1,000", ""])
def test_a_ledger_with_a_price_that_is_no_plain_number_is_refused(cell, tmp_path):
    policy = planner.solve(moderation())
    ledger = tmp_path / "ledger.csv"
    planner.place_orders(policy, [], ledger=ledger, items={"item": ["a", "b"]})
    pl.read_csv(ledger).with_columns(price=pl.Series(["0.05", cell])).write_csv(ledger)
    with pytest.raises(PlannerError, match=r"price is .* in row 2"):
        planner.place_orders(policy, [], ledger=ledger)
