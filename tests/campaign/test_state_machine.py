"""Random histories through a ledger and through a journal, each held to plain bookkeeping and to the other."""

import os
from collections import Counter
from functools import cache

import numpy as np
import polars as pl
import pytest
from problems import crowd, moderation

import planner
from planner import Label, PlannerError

SEEDS = range(int(os.environ.get("PLANNER_SEEDS", "4")))
ITEMS = list(range(8))
SOURCES = [
    planner.Source(crowd(0.85, 0.85), cost=0.02, name="model", max_labels=1),
    planner.Source(crowd(), cost=0.05, name="crowd", max_labels=6),
    planner.Source(crowd(0.97, 0.95), cost=0.12, name="expert", max_labels=2),
]
PROBLEMS = {
    "one at a time": moderation(SOURCES),
    "a round cost": moderation(SOURCES, round_cost=0.03),
    "two rounds": moderation(SOURCES, max_rounds=2, round_cost=0.01),
}
COSTS = {source.name: source.cost for source in SOURCES}
SCHEMA = {"item": pl.Int64, "worker": pl.String, "label": pl.String, "source": pl.String}


@cache
def policy_for(name):
    return planner.solve(PROBLEMS[name])


def nth_label(seed, item, source, n):
    """Every source uses the same worker ids, and says the same whichever door asks."""
    porn = np.random.default_rng([seed, item, len(source), ord(source[0]), n]).random() < 0.3
    return item, None if source == "model" else f"w{n}", "porn" if porn else "clean", source


class Books:
    """What should be open and spent, counted by hand."""

    def __init__(self, policy, seed):
        self.policy = policy
        self.seed = seed
        self.labels = {item: [] for item in ITEMS}
        self.pending = {item: Counter() for item in ITEMS}
        self.rounds = dict.fromkeys(ITEMS, 0)
        self.untouched = set()  # items whose open order has brought nothing
        self.spend = 0

    def wanted(self, item):
        most = self.policy.problem.max_rounds
        labels = [Label(answer, worker, source) for _, worker, answer, source in self.labels[item]]
        decision = self.policy.decide(labels, rounds_left=most and max(most - self.rounds[item], 0))
        return Counter() if self.pending[item] else Counter(decision.order)

    def order(self, item):
        if wanted := self.wanted(item):
            self.pending[item] = wanted
            self.untouched.add(item)

    def reply(self, item, source):
        row = nth_label(self.seed, item, source, sum(row[3] == source for row in self.labels[item]))
        self.labels[item].append(row)
        self.spend += COSTS[source]
        if self.pending[item][source] and item in self.untouched:
            self.untouched.remove(item)
            self.rounds[item] += 1
            self.spend += self.policy.problem.round_cost
        self.pending[item] -= Counter([source])
        return row

    def release(self, item):
        self.pending[item] = Counter()
        self.untouched.discard(item)

    def check(self, status):
        assert status.spend == pytest.approx(self.spend)
        assert status.labels == sum(map(len, self.labels.values()))
        assert status.pending == sum(pending.total() for pending in self.pending.values())


class Platform:
    """Drives `place_orders`. With `stray`, labels also come that nobody is waiting for."""

    def __init__(self, policy, seed, ledger, stray):
        self.books = Books(policy, seed)
        self.random = np.random.default_rng(seed)
        self.ledger = ledger
        self.stray = stray
        self.rows = []
        self.ordered = set()

    def place(self, **options):
        table = pl.DataFrame(self.rows, SCHEMA, orient="row")
        return planner.place_orders(
            self.books.policy, table, ledger=self.ledger, items={"item": ITEMS}, **options
        )

    def order(self, **options):
        for row in self.place(**options).rows(named=True):
            item = row["item"]
            assert +Counter({source: row[f"add_{source}"] for source in COSTS}) == self.books.wanted(item)
            assert row["pending"] == self.books.pending[item].total()
            assert row["total"] == len(self.books.labels[item]) + row["pending"] + row["add"]
            self.books.order(item)
            self.ordered |= {item} if row["add"] else set()

    def reply(self):
        waiting = [(item, source) for item, pending in self.books.pending.items() for source in pending]
        for position in self.random.permutation(len(waiting))[:6]:
            self.rows.append(self.books.reply(*waiting[position]))

    def late_reply(self):
        if self.stray:
            item = int(self.random.choice(ITEMS))
            asked_model = any(row[3] == "model" for row in self.books.labels[item])
            self.rows.append(self.books.reply(item, "expert" if asked_model else "model"))

    def repeat(self):
        self.rows += self.rows[-5:]

    def release(self):
        items = sorted(self.ordered if self.stray else self.books.untouched)[::2]
        for item in items:
            self.books.release(item)
        self.order(release=items)

    def crash(self):
        with pytest.raises(ZeroDivisionError):
            self.place(deliver=lambda frame: 1 / 0)

    def second_writer(self):
        def deliver(frame):
            with pytest.raises(PlannerError, match="another writer"):
                self.place()

        self.order(deliver=deliver)

    def play(self, steps):
        self.order()
        moves = [self.order, self.reply, self.reply, self.late_reply, self.repeat, self.release, self.crash]
        for move in self.random.choice([*moves, self.second_writer], steps):
            move()
            self.books.check(self.status())

    def finish(self):
        while any(self.books.pending.values()) or any(map(self.books.wanted, ITEMS)):
            self.order()
            self.reply()

    def status(self):
        table = pl.DataFrame(self.rows, SCHEMA, orient="row")
        return planner.status(self.books.policy, table, items={"item": ITEMS}, ledger=self.ledger)


def run_with_mishaps(policy, seed, journal):
    """Drives `run` to the end, and returns the books and what was paid for repeats."""
    books = Books(policy, seed)
    random = np.random.default_rng(seed)
    repeated = {}

    def fetch(request):
        item, source = request.item, request.source
        luck = random.random()
        if luck < 0.15:
            raise RuntimeError
        if luck < 0.2:
            with pytest.raises(PlannerError, match="another writer"):
                planner.run(policy, ITEMS, fetch=fetch, journal=journal)
        books.order(item)
        assert books.pending[item][source]
        earlier = [row for row in books.labels[item] if row[3] == source]
        assert request.answered == tuple(row[1] for row in earlier if row[1])
        if luck > 0.85 and earlier and item not in repeated:
            repeated[item] = COSTS[source]
            books.spend += COSTS[source]
            return earlier[-1][1:3]
        return books.reply(item, source)[1:3]

    while True:
        try:
            return planner.run(policy, ITEMS, fetch=fetch, journal=journal), books, sum(repeated.values())
        except RuntimeError:
            for item in list(books.untouched):
                books.release(item)
        books.check(planner.status(policy, journal, items={"item": ITEMS}))
        decided = policy.decide_table(journal, items={"item": ITEMS})
        assert dict(decided["item", "add"].rows()) == {item: books.wanted(item).total() for item in ITEMS}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("planner.campaign.orders.PATIENCE", 0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_ledger_keeps_the_books_whatever_arrives(name, seed, tmp_path):
    Platform(
        policy_for(name), seed, tmp_path / f"ledger.{['csv', 'parquet', 'jsonl', 'tsv'][seed % 4]}", True
    ).play(25)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_run_place_orders_and_status_agree(name, seed, tmp_path):
    policy = policy_for(name)
    platform = Platform(policy, seed, tmp_path / "ledger.csv", False)
    platform.play(12)
    platform.finish()
    done, books, for_repeats = run_with_mishaps(policy, seed, tmp_path / "run.jsonl")
    assert done.finished
    assert {item: set(rows) for item, rows in books.labels.items()} == {
        item: set(rows) for item, rows in platform.books.labels.items()
    }
    assert done.spend == planner.status(policy, tmp_path / "run.jsonl").spend == pytest.approx(books.spend)
    assert done.spend - for_repeats == pytest.approx(platform.status().spend)
    columns = "item", "stop", "action", "reason", "labels"
    assert done.decisions.select(columns).equals(platform.place().sort("item").select(columns))
