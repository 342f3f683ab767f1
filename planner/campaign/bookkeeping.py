"""A run's books. Every change goes into the journal first, and then into the accounts."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from planner.batch.item_columns import ItemColumns
from planner.batch.labelled import LabelledItems, SideTables, read_labelled
from planner.deciding.budget import money_left
from planner.deciding.item import Label
from planner.engine.stages import Move, bits
from planner.log.accounts import Accounts
from planner.log.events import ORDERED, PENDING_CHANGE, RELEASED, Event
from planner.log.journal import Journal, Line
from planner.model.names import Name, find, id_key
from planner.policy.policy import Policy
from planner.tables import locate


def read_journal(policy: Policy, columns: ItemColumns, journal: Journal) -> LabelledItems:
    """The items as any other command would read them."""
    labelled = read_labelled(policy.decider, journal.lines, SideTables(columns=columns), None)
    accounts = labelled.accounts or Accounts.empty(len(labelled), len(policy.problem.sources))
    return replace(labelled, accounts=accounts)


class Books:
    """What has been ordered, answered and paid. Items are known by their rows in the accounts.

    Attributes
    ----------
    ids : dict
        Row -> id, for this run's items in the order given.
    prices : list
        By source: its price, or the most that a reply has cost.
    labels : dict
        Row -> its labels, repeats included.
    named : dict
        Row -> the source and name of each team member that its open order asks.
    failures : dict
        Row -> how often a source has failed on it since its last label.
    waiting : set
        The rows that have an open order.
    """

    def __init__(
        self, policy: Policy, labelled: LabelledItems, ids: list[Any], journal: Journal, budget: float
    ) -> None:
        assert labelled.accounts is not None
        assert labelled.side.columns is not None
        self.policy = policy
        self.problem = policy.problem
        self.journal = journal
        self.budget = budget
        self.accounts = labelled.accounts
        rows = locate(labelled.side.columns.items, labelled.items)
        self.ids: dict[int, Any] = dict(zip(rows.tolist(), ids, strict=True))
        self.prices: list[float] = self.problem.costs.tolist()
        self.labels: dict[int, list[Label]] = defaultdict(list)
        self.named: dict[int, list[tuple[int, Name]]] = defaultdict(list)
        self.failures: dict[int, int] = defaultdict(int)
        self.waiting: set[int] = set(rows[self.accounts.waiting(rows)].tolist())
        self._committed = self.accounts.committed()
        self._total = float(self._committed.sum())
        self._changed: set[int] = set()  # rows that `_committed` is behind on
        self._read_back()
        for source in range(len(self.prices)):
            self._allow_for_dearest(source)

    def lines_by_row(self) -> dict[int, list[Line]]:
        rows = {id_key(item): row for row, item in self.ids.items()}
        lines = defaultdict(list)
        for line in self.journal.lines:
            if (row := rows.get(id_key(line["item"]))) is not None:
                lines[row].append(line)
        return lines

    def _read_back(self) -> None:
        for row, lines in self.lines_by_row().items():
            pending = 0
            for line in lines:
                self._note(row, self.source_of(line), line)
                pending += PENDING_CHANGE.get(line.get("event"), 0) * line.get("count", 0)
                if not pending:
                    self.named.pop(row, None)

    def source_of(self, line: Line) -> int:
        return find(line["source"], self.policy.observations.names, "source")

    def label_in(self, line: Line, source: int) -> Label:
        """It has the source's name as the policy spells it."""
        return Label(line["label"], line["worker"], self.problem.sources[source].name, line.get("confidence"))

    def left(self) -> float:
        """The money that is neither spent nor promised."""
        if self.budget == math.inf:
            return math.inf
        while self._changed:
            row = self._changed.pop()
            committed = self.accounts.committed(row)
            self._total += float(committed - self._committed[row])
            self._committed[row] = committed
        return money_left(self.budget, self._total)

    def price(self, move: Move) -> float:
        labels = sum(price * count for price, count in zip(self.prices, move.counts, strict=True))
        return labels + self.problem.round_cost

    def order(self, row: int, move: Move, number: int) -> None:
        """Record an order in the round of that number, with a line for each person whom it names."""
        for source in np.flatnonzero(move.counts).tolist():
            count = move.counts[source]
            event = Event(ORDERED, row, source, count, number, self.prices[source], self.problem.round_cost)
            people = bits(move.people & self.policy.stages.teams[source])[:count]
            for person in people:
                self.record(event._replace(count=1), worker=self.policy.observations.member_name(person))
            if count > len(people):
                self.record(event._replace(count=count - len(people)))

    def record(self, event: Event, **more: Any) -> None:
        row = event.row
        source = self.problem.sources[event.source].name
        line = {"event": event.kind, "item": self.ids[row], "source": source, **more, **event.figures()}
        line["policy"] = self.policy.fingerprint
        self.journal.add(line)
        self.accounts.post(event)
        self._changed.add(row)
        self._note(row, event.source, line)
        self._allow_for_dearest(event.source)
        if any(self.accounts.pending[row].tolist()):
            self.waiting.add(row)
        else:
            self.waiting.discard(row)
            self.named.pop(row, None)

    def _note(self, row: int, source: int, line: Line) -> None:
        """Keep what a line says that the accounts do not."""
        kind = line.get("event")
        if line.get("label") is not None:
            self.labels[row].append(self.label_in(line, source))
            self.failures.pop(row, None)
        if kind == RELEASED and "note" in line:
            self.failures[row] += 1
        if kind == ORDERED and "worker" in line:
            self.named[row].append((source, line["worker"]))

    def _allow_for_dearest(self, source: int) -> None:
        """Once a reply has cost more than its source's price, the budget allows as much for each one after it."""
        price = self.accounts.dearest.item(source)
        if price > self.prices[source]:
            self.prices[source] = price
            self.accounts.price[list(self.waiting), source] = price
            self._changed |= self.waiting
