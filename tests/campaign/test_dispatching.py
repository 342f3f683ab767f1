"""Calls that overlap, fail or are interrupted, and what each is charged."""

import math
import signal
import sys
from dataclasses import replace
from itertools import count

import polars as pl
import pytest
from problems import moderation, three_sources

import planner
from planner import Label, PlannerError
from planner.batch.item_columns import ItemColumns
from planner.campaign.bookkeeping import Books
from planner.campaign.dispatching import Dispatcher
from planner.log.accounts import Accounts
from planner.log.journal import writing


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell starts a background job with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "run.jsonl"


def test_a_fetch_that_heeds_who_has_answered_is_not_blamed_for_calls_that_overlap(journal):
    policy = planner.solve(moderation(max_rounds=1))
    batch = policy.decide().order["crowd"]
    assert batch > 3

    def fetch(request):
        return f"w{len(request.answered)}", "clean"

    done = planner.run(policy, range(10), fetch=fetch, journal=journal, concurrency=batch)
    assert done.finished
    assert done.decisions["labels"].to_list() == [batch] * 10
    assert done.labels.height < 10 * batch + 2 * batch  # only the calls before the first repeat are wasted


def test_a_source_that_has_nothing_more_is_not_asked_to_make_up_for_a_repeat(journal):
    policy = planner.solve(moderation(max_rounds=1))
    columns = ItemColumns(pl.Series("item", ["a"]))
    with writing(journal, columns.items, new=True) as log:
        dispatcher = Dispatcher(policy, ["a"], columns, log, math.inf)
        calls = [dispatcher.next_call() for _ in range(3)]
        for call, reply in zip(calls, [("ann", "clean"), None, ("ann", "clean")], strict=True):
            dispatcher.receive(call, reply)
        assert dispatcher.next_call() is None
    now = planner.status(policy, journal)
    assert (now.pending, now.spend) == (0, 0.1)


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C is sent another way there")
@pytest.mark.parametrize("entry", range(1, 5))
def test_ctrl_c_between_the_journal_and_the_accounts_loses_nothing(entry, journal, monkeypatch):
    policy = planner.solve(moderation())
    post = Accounts.post
    entries = count(1)
    calls = []
    usual = signal.getsignal(signal.SIGINT)

    def interrupted(accounts, event):
        if isinstance(event.row, int) and next(entries) == entry:
            signal.raise_signal(signal.SIGINT)
        post(accounts, event)

    def fetch(request):
        calls.append(request)
        return "clean"

    monkeypatch.setattr(Accounts, "post", interrupted)
    with pytest.raises(KeyboardInterrupt):
        planner.run(policy, range(2), fetch=fetch, journal=journal)
    assert signal.getsignal(signal.SIGINT) is usual
    assert planner.status(policy, journal).pending == 0
    assert planner.run(policy, range(2), fetch=fetch, journal=journal).labels.height == len(calls) == 6


def test_items_that_always_fail_do_not_stop_the_next_run_too(journal):
    policy = planner.solve(moderation())

    def fetch(request):
        if request.item < 3:
            raise TimeoutError("at a private address")
        return "clean"

    for _ in range(2):
        with pytest.raises(TimeoutError):
            planner.run(policy, range(10), fetch=fetch, journal=journal, retries=0)
    assert planner.status(policy, journal).finished == 7
    assert "private" not in journal.read_text()


def test_a_reply_that_cannot_be_read_is_paid_what_it_says(journal):
    policy = planner.solve(moderation())
    with pytest.raises(PlannerError, match="junk"):
        planner.run(policy, ["a"], fetch=lambda _: Label("junk", cost=0.7), journal=journal)
    assert planner.status(policy, journal).spend == 0.7


def test_refusals_that_cost_money_keep_to_the_budget(journal):
    policy = planner.solve(moderation())
    done = planner.run(policy, range(9), fetch=lambda _: Label(None, cost=0.3), journal=journal, budget=1)
    assert done.spend == 0.9


def test_the_last_of_a_budget_is_spent_without_going_over_all_the_items_for_each_label(journal, monkeypatch):
    price = Books.price
    priced = []
    monkeypatch.setattr(Books, "price", lambda books, move: priced.append(move) or price(books, move))
    policy = planner.solve(moderation())
    done = planner.run(
        policy,
        range(100),
        fetch=lambda _: Label("clean", cost=0),
        journal=journal,
        budget=0.05,
        concurrency=4,
    )
    assert done.finished
    assert len(priced) <= 3 * done.labels.height


def test_a_run_follows_each_items_own_prior_and_stakes(journal):
    policy = planner.solve(three_sources())
    items = {"item": range(12), "prior_porn": [0.02, 0.3, 0.6] * 4, "stakes": [0.3, 0.3, 1, 10] * 3}
    given = {item: [] for item in items["item"]}

    def fetch(request):
        item = request.item
        prior = {"porn": items["prior_porn"][item], "clean": 1 - items["prior_porn"][item]}
        wanted = policy.decide(given[item], prior=prior, stakes=items["stakes"][item])
        assert (wanted.order, wanted.worker) == ({request.source: 1}, request.worker)
        answer = "porn" if len(given[item]) % 3 == item % 3 else "clean"
        given[item].append(Label(answer, request.worker, request.source))
        return answer

    assert planner.run(policy, items, fetch=fetch, journal=journal).finished


def test_a_batch_in_a_version_1_ledger_is_filled_by_whichever_sources_it_went_to(tmp_path):
    policy = planner.solve(replace(three_sources(), max_rounds=3))
    ledger = tmp_path / "ledger.csv"
    for home in policy.problem.sources:
        if len(home.crowd.workers) == 1 or home.max_labels == 1:
            continue
        ledger.write_text("item,total,add,rounds\na,2,2,1\n")
        workers = [*home.crowd.workers, "x", "y"][:2]
        rows = {"item": ["a", "a"], "worker": workers, "label": ["clean", "porn"], "source": [home.name] * 2}
        labels = pl.DataFrame(rows)
        assert planner.place_orders(policy, labels[:1], ledger=ledger)["pending"].item() == 1
        placed = planner.place_orders(policy, labels, ledger=ledger)
        assert placed["pending"].item() == 0
        assert placed["add"].item() == policy.decide_table(labels, rounds_left=2)["add"].item() > 0
        now = planner.status(policy, labels, ledger=ledger)
        assert (now.pending, now.spend) == (placed["add"].item(), pytest.approx(2 * home.cost))


def test_items_stop_when_a_total_budget_cannot_pay_what_labels_really_cost(journal):
    policy = planner.solve(moderation(), budget=2, items=10)
    done = planner.run(policy, range(10), fetch=lambda _: Label("clean", cost=0.7), journal=journal)
    assert done.spend == 1.4
    assert done.finished
    assert planner.status(policy, journal, items={"item": range(10)}).finished == 10
    assert (
        policy.decide_table(journal, items={"item": range(10)})["reason"].to_list() == ["budget spent"] * 10
    )
