"""Setting a ledger beside the labels so far, to see which orders have come back."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from planner import tables
from planner.batch.item_columns import refuse_order_columns
from planner.batch.labelled import LabelledItems, SideTables, read_labelled
from planner.batch.table import decide_all
from planner.log.accounts import Accounts
from planner.log.events import ARRIVED, ORDERED, RELEASED, Event
from planner.log.ledger import SCHEMA, TOTALS, Ledger, as_rows
from planner.model.checks import Flags, Ints
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.tables.columns import named


class Reconciled(NamedTuple):
    ledger: Ledger
    labelled: LabelledItems
    accounts: Accounts  # those of `labelled`, with the arrivals posted
    arrivals: list[Event]  # what the labels show that the ledger does not have yet


def reconcile(policy: Policy, labels: tables.Labels, side: SideTables, ledger: Ledger) -> Reconciled:
    refuse_order_columns(side.columns, "The ledger")
    labelled = read_labelled(
        policy.decider, labels, replace(side, ordered=ledger.items, rounds_left=None), None
    )
    if ledger.totals is not None:
        ledger = replace(ledger, events=_from_totals(ledger, ledger.totals, labelled), totals=None)
    accounts = Accounts.of(ledger.events, labelled.items, policy.problem, f"the ledger {ledger.path}")
    received = labelled.received()
    _refuse_fewer(ledger, labelled.items, (received - accounts.received).min(axis=1) < 0)
    corrections = _corrected_sources(ledger, labelled, accounts, received)
    for event in corrections:
        accounts.post(event)
    arrivals = accounts.arrivals(received, policy.problem)
    for event in arrivals:
        accounts.post(event)
    return Reconciled(ledger, replace(labelled, accounts=accounts), accounts, corrections + arrivals)


def _refuse_fewer(ledger: Ledger, items: pl.Series, fewer: Flags) -> None:
    if fewer.any():
        raise PlannerError(
            f"Item {items[int(fewer.argmax())]!r} has fewer labels than when it was last ordered. "
            f"Give all the labels so far, not just the newest, or start a new ledger in place of {ledger.path}."
        )


def _corrected_sources(
    ledger: Ledger, labelled: LabelledItems, accounts: Accounts, received: Ints
) -> list[Event]:
    """Move the open orders of version 1 to the sources that have answered. In a batch, theirs was only a guess."""
    problem = labelled.decider.problem
    if not problem.in_rounds or len(problem.sources) == 1:
        return []
    orders = ledger.events.filter(pl.col("event") == ORDERED)
    guesses = orders.group_by("item").agg(pl.col("policy").is_null().all()).filter("policy")
    guessed = tables.locate(labelled.items, guesses["item"]) >= 0
    surplus = (received - accounts.received - accounts.pending) * guessed[:, None]
    unordered = surplus.clip(0)
    unanswered = (-surplus).clip(0)
    moved = np.minimum(unordered.sum(axis=1), unanswered.sum(axis=1))

    taken = _first(unanswered, moved)
    rows, sources = np.nonzero(taken)
    released = Event(RELEASED, rows, sources, taken[rows, sources])
    given = _first(unordered, moved)
    rows, sources = np.nonzero(given)
    number = accounts.last_order[rows]
    prices = problem.costs[sources]
    return [released, Event(ORDERED, rows, sources, given[rows, sources], number, prices, problem.round_cost)]


def _first(counts: Ints, most: Ints) -> Ints:
    """[item, source]: the first `most` [item] of the labels counted."""
    return np.diff(np.minimum(counts.cumsum(axis=1), most[:, None]), prepend=0)


def _from_totals(ledger: Ledger, totals: pl.DataFrame, labelled: LabelledItems) -> pl.DataFrame:
    """The events of a version 1 ledger, which held each item's last order, its rounds, and its labels to be."""
    problem = labelled.decider.problem
    labels = labelled.labels
    rows = tables.locate(totals["item"], labelled.items)
    total, add, rounds = (totals[name].to_numpy() for name in TOTALS)
    counted = labels.filled if labels.platform else labels.bought  # repeats filled its orders
    counted = np.pad(counted, (0, len(labelled) - len(counted)))[rows]
    _refuse_fewer(ledger, totals["item"], counted < total - add)
    waiting = (total - counted).clip(0)
    rounds_back = rounds - ((waiting > 0) & (waiting == add))

    received = labelled.received()[rows]
    main_source = np.eye(len(problem.sources), dtype=bool)[received.argmax(axis=1)]
    own, sources = np.nonzero(main_source | (received > 0))  # a row for every item, to keep its notes on
    paid = received * problem.costs + main_source * rounds_back[:, None] * problem.round_cost
    arrived = Event(
        ARRIVED, rows[own], sources, received[own, sources], rounds_back[own], paid=paid[own, sources]
    )

    pending = _awaited(labelled, rows, waiting, rounds - 1)
    own, sources = np.nonzero(pending)
    prices = problem.costs[sources]
    ordered = Event(
        ORDERED, rows[own], sources, pending[own, sources], rounds[own], prices, problem.round_cost
    )

    notes = totals.drop(TOTALS).rename(lambda name: f"{name} (note)" if _is_ours(name) else name)
    events = as_rows([arrived, ordered], labelled.items, problem, None)
    return events.join(notes, "item", how="left", maintain_order="left")


def _is_ours(column: str) -> bool:
    return column != "item" and named(SCHEMA.names(), column) is not None


def _awaited(labelled: LabelledItems, rows: Ints, waiting: Ints, rounds_before: Ints) -> Ints:
    """[row, source]. Version 1 did not say which source an order went to, so it is the one that the plan asks."""
    accounts = Accounts.empty(len(labelled), len(labelled.decider.problem.sources))
    accounts.rounds[rows] = rounds_before.clip(0)
    wanted = decide_all(replace(labelled, accounts=accounts)).order[rows]
    from_one_source = np.eye(wanted.shape[1], dtype=int)[wanted.argmax(axis=1)] * waiting[:, None]
    return np.where((wanted.sum(axis=1) == waiting)[:, None], wanted, from_one_source)
