"""What an order log adds up to, item by item. Every door reads its open orders, rounds and spend here."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from planner import tables
from planner.deciding.states import ItemStates
from planner.log import events
from planner.log.events import ANSWERED, ARRIVED, DECLINED, KINDS, LOST, ORDERED, PENDING_CHANGE, Event
from planner.model.checks import Flags, Floats, Ints
from planner.model.names import find
from planner.model.problem import Problem
from planner.support.errors import PlannerError
from planner.tables.codes import encode_names

EVERY_ROW = slice(None)


@dataclass
class Accounts:
    received: Ints  # [item, source]: labels
    pending: Ints  # [item, source]: labels ordered and not yet back
    price: Floats  # [item, source]: of each of those
    closed: Flags  # [item, source]: the source has nothing more
    rounds: Ints  # [item]: the last round that brought a label. One that brings none is not used up
    last_order: Ints  # [item]: its round
    round_cost: Floats  # [item]: that order's, which is paid with its first label
    paid: Floats  # [item]
    lost: Floats  # [item]: what calls cut off by a crash may have cost
    dearest: Floats  # [source]: the most that a reply has said it cost

    @classmethod
    def empty(cls, items: int, sources: int) -> "Accounts":
        return cls(
            received=np.zeros((items, sources), dtype=np.int64),
            pending=np.zeros((items, sources), dtype=np.int64),
            price=np.zeros((items, sources)),
            closed=np.zeros((items, sources), dtype=bool),
            rounds=np.zeros(items, dtype=np.int64),
            last_order=np.zeros(items, dtype=np.int64),
            round_cost=np.zeros(items),
            paid=np.zeros(items),
            lost=np.zeros(items),
            dearest=np.zeros(sources),
        )

    @classmethod
    def of(cls, log: pl.DataFrame, items: pl.Series, problem: Problem, name: str) -> "Accounts":
        """Add up a table of events, with a row for each of `items`. `name` is the log's, for messages."""
        names = [source.name for source in problem.sources]
        spelt, codes = encode_names(log["source"])
        sources = np.array([find(source, names, f"source in {name}:") for source in spelt], dtype=np.intp)
        rows = tables.locate(log["item"], items)
        readable = log["event"].is_in(KINDS).fill_null(False).to_numpy() & (rows >= 0) & (codes >= 0)
        for field in (*events.COUNTS, *events.AMOUNTS):
            values = log[field].to_numpy()
            readable &= np.isfinite(values) & (values >= 0)
        if not readable.all():
            raise PlannerError(f"Row {readable.argmin() + 1} of {name} is damaged. Restore it from a copy.")
        accounts = cls.empty(len(items), len(names))
        for kind in KINDS:
            own = np.flatnonzero((log["event"] == kind).to_numpy())
            counts = [log[field].to_numpy()[own].astype(int) for field in events.COUNTS]
            amounts = [log[field].to_numpy()[own] for field in events.AMOUNTS]
            accounts.post(Event(kind, rows[own], sources[codes[own]], *counts, *amounts))
        if (overdrawn := (accounts.pending < 0).any(axis=1)).any():
            raise PlannerError(
                f"An order for item {items[int(overdrawn.argmax())]!r} is missing from {name}. Restore it from a copy."
            )
        return accounts

    def with_more_items(self, more: int) -> "Accounts":
        added = vars(Accounts.empty(more, self.pending.shape[1]))
        return Accounts(
            **{name: np.concatenate([column, added[name]]) for name, column in vars(self).items()}
        )

    def post(self, event: Event) -> None:
        """Add an event. Only the latest price depends on their order, so a whole kind can be posted at once."""
        row = event.row
        cell = event.row, event.source
        np.add.at(self.paid, row, event.paid)
        if event.kind in PENDING_CHANGE:
            np.add.at(self.pending, cell, PENDING_CHANGE[event.kind] * event.count)
        if event.kind == ORDERED:
            np.maximum.at(self.last_order, row, event.round)
            self.price[cell] = event.price
            self.round_cost[row] = event.round_cost
        if event.kind in (ANSWERED, ARRIVED):
            np.add.at(self.received, cell, event.count)
            np.maximum.at(self.rounds, row, event.round * (event.count > 0))
        if event.kind in (ANSWERED, DECLINED):
            np.maximum.at(self.dearest, event.source, event.price)
        if event.kind == DECLINED:
            self.closed[cell] = True
        if event.kind == LOST:
            np.add.at(self.lost, row, event.count * event.price)

    def waiting(self, rows: Any = EVERY_ROW) -> Flags:
        return self.pending[rows].any(axis=-1)

    def round_cost_due(self, rows: Any = EVERY_ROW) -> Floats:
        """What the next label of an open order brings with it."""
        return self.round_cost[rows] * (self.waiting(rows) & (self.last_order[rows] > self.rounds[rows]))

    def promised(self, rows: Any = EVERY_ROW) -> Floats:
        """What the labels on their way will cost."""
        return (self.pending[rows] * self.price[rows]).sum(axis=-1) + self.round_cost_due(rows)

    def committed(self, rows: Any = EVERY_ROW) -> Floats:
        """What counts against a budget."""
        return self.paid[rows] + self.lost[rows] + self.promised(rows)

    def allowance(self, order: Ints, problem: Problem) -> Floats:
        """[item]: what a budget has to allow for `order` [item, source], given what replies have really cost."""
        return order @ np.maximum(problem.costs, self.dearest) + order.any(axis=1) * problem.round_cost

    @property
    def spend(self) -> float:
        return events.rounded(math.fsum(self.paid.tolist()))

    def complete(self, states: ItemStates, rows: Any) -> None:
        """Give the states of these rows their open orders, rounds and closed sources."""
        states.pending = self.pending[rows]
        states.waiting = self.waiting(rows)
        states.rounds = np.where(states.waiting, self.last_order[rows] - 1, self.rounds[rows])
        states.closed = self.closed[rows] if self.closed[rows].any() else None

    def arrivals(self, received: Ints, problem: Problem) -> list[Event]:
        """The events that bring the accounts up to `received` [item, source]. A label fills its own source's order."""
        new = received - self.received
        filling = np.minimum(new, self.pending)
        rows, sources = np.nonzero(filling)
        first_of_item = np.diff(rows, prepend=-1) > 0
        paid = filling[rows, sources] * self.price[rows, sources] + first_of_item * self.round_cost_due(rows)
        answered = Event(ANSWERED, rows, sources, filling[rows, sources], self.last_order[rows], paid=paid)
        unasked = new - filling
        rows, sources = np.nonzero(unasked)
        paid = unasked[rows, sources] * problem.costs[sources]
        return [answered, Event(ARRIVED, rows, sources, unasked[rows, sources], paid=paid)]

    def orders(self, counts: Ints, problem: Problem) -> Event:
        """The event of ordering `counts` [item, source], each item in its next round."""
        rows, sources = np.nonzero(counts)
        number = self.rounds[rows] + 1
        return Event(
            ORDERED, rows, sources, counts[rows, sources], number, problem.costs[sources], problem.round_cost
        )
