"""A ledger of orders, so that labels on their way are never ordered twice and rounds are counted."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from planner import tables
from planner.batch import table
from planner.batch.item_columns import usable_columns
from planner.batch.labelled import read_sheet
from planner.model import checks
from planner.model.checks import Ints
from planner.model.names import id_key
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.support.files import PathLike
from planner.tables.codes import as_ids
from planner.tables.columns import fold, named

COLUMNS = "total", "add", "rounds"


@dataclass
class Ledger:
    """For each item that has had an order: its labels once all are back, its last order, and its orders so far."""

    items: pl.Series
    total: Ints
    add: Ints
    rounds: Ints
    waiting: Ints  # labels of the last order that are not back
    notes: pl.DataFrame | None = None  # columns that the user has added

    @classmethod
    def start(cls, path: PathLike, labels: tables.Labels) -> "Ledger":
        if labelled := np.count_nonzero(labels.bought):
            logging.getLogger("planner").warning(
                f"Starting the ledger {path}. Items that already have labels: {labelled:,}. They count as having "
                "no order on its way and no round used, so if orders were placed before, give their ledger."
            )
        return cls(pl.Series("item", [], pl.String), *np.zeros((4, 0), dtype=np.int64))

    @classmethod
    def read(cls, path: PathLike, labels: tables.Labels) -> "Ledger":
        frame = tables.read_items(path, footer=False)
        own = [named(frame.columns, column) for column in COLUMNS]
        if None in own:
            raise PlannerError(
                f"{path} is not a ledger of orders: it has no column {COLUMNS[own.index(None)]!r}. If it was one, "
                "restore that column. If nothing has been ordered yet, name a new file."
            )
        numbers = np.array([tables.numbers(frame, column) for column in COLUMNS])
        if not (numbers >= 0).all() or frame["item"].is_duplicated().any():
            raise PlannerError(f"The ledger {path} is damaged: it needs one row an item, of whole numbers.")
        total, add, rounds = numbers.astype(np.int64)
        filled = np.append(labels.filled, 0)[tables.locate(frame["item"], labels.items)]
        if (lost := filled < total - add).any():
            raise PlannerError(
                f"Item {frame['item'][int(lost.argmax())]!r} has fewer labels than when it was last ordered. "
                f"Give all the labels so far, not just the newest, or start a new ledger in place of {path}."
            )
        ids = as_ids(frame["item"], pl.String())
        notes = frame.drop(filter(None, own)).with_columns(ids)
        return cls(ids, total, add, rounds, (total - filled).clip(0), notes if notes.width > 1 else None)

    def release(self, which: Any) -> None:
        """Forget labels that are not back. An order that brought nothing has not used up its round."""
        released = np.full(len(self.items), which is True)
        if not isinstance(which, bool):
            ids = [
                id_key(item)
                for item in ([which] if isinstance(which, str) or not isinstance(which, Iterable) else which)
            ]
            rows = tables.locate(pl.Series(ids, dtype=pl.String), self.items)
            if (rows < 0).any():
                raise PlannerError(
                    f"The ledger has no order for item {ids[int(rows.argmin())]!r} to release."
                )
            released[rows] = True
        self.rounds -= released & (self.waiting > 0) & (self.waiting == self.add)
        for column in self.total, self.add, self.waiting:
            column -= released * self.waiting

    def with_items(self, policy: Policy, items: Any, layout: tables.Layout | None) -> pl.DataFrame:
        """The user's table of items, with a row for each one ordered and the rounds that it has left."""
        frame = pl.DataFrame({"item": self.items}) if items is None else tables.read_items(items, layout)
        if own := [name for name in frame.columns if fold(name).startswith(("pending", "roundsleft"))]:
            raise PlannerError(f"The ledger keeps count of orders and rounds, so drop the column {own[0]!r}.")
        if len(missing := self.items.filter(tables.locate(self.items, frame["item"]) < 0)):
            frame = frame.with_columns(as_ids(frame["item"], pl.String()))
            frame = pl.concat([frame, missing.to_frame("item")], how="diagonal")
        if (most := policy.problem.max_rounds) is None:
            return frame
        finished = np.append(self.rounds - (self.waiting > 0), 0)[tables.locate(frame["item"], self.items)]
        return usable_columns(frame, policy.problem).with_columns(rounds_left=(most - finished).clip(0))

    def save(self, path: PathLike, orders: pl.DataFrame) -> None:
        rows = tables.locate(orders["item"], self.items)
        new = orders.select(
            "total",
            "add",
            item=as_ids(orders["item"], pl.String()),
            rounds=np.append(self.rounds, 0)[rows] + 1,
        )
        old = pl.DataFrame({"item": self.items, **{name: getattr(self, name) for name in COLUMNS}})
        kept = old.filter(~np.isin(np.arange(old.height), rows))
        book = pl.concat([kept, new.select(kept.columns)], how="vertical_relaxed")
        if self.notes is not None:
            book = book.join(self.notes, "item", how="left", maintain_order="left")
        tables.write_table(book, path)


def place_orders(
    policy: Policy,
    labels: Any,
    *,
    ledger: PathLike,
    gold: Any = None,
    items: Any = None,
    limit: int | None = None,
    worker: Any = None,
    release: Any = False,
    deliver: Callable[[Any], object] | None = None,
    layout: tables.Layout | None = None,
) -> Any:
    """`Policy.decide_table`, with the orders written down. An item gets no new order until its last is back.

    Parameters
    ----------
    labels
        All the labels so far.
    ledger : path
        The table of orders, started if it does not exist.
    limit, worker : optional
        Order only the best open items, as `Policy.rank` picks them.
    release : bool or item ids
        Give up on labels that are not back, for all items or for these, so that they can be ordered again.
    deliver : callable, optional
        Called with the decisions before the ledger is saved. If it fails, nothing counts as ordered.

    Returns
    -------
    frame
        The decisions, with a column `pending` of labels ordered earlier and not yet back.
    """
    checks.instance(policy, Policy, "policy")
    if worker is not None and policy.problem.in_rounds:
        raise PlannerError(
            "This plan orders several labels in a round, and one worker would use up the round with one. "
            "Order without a worker, or plan without rounds."
        )
    tables.refuse_overwrite(ledger, [labels, gold, items])
    tables.table_suffix(ledger)
    read = tables.read_labels(labels, layout)
    book = Ledger.read(ledger, read) if Path(ledger).exists() else Ledger.start(ledger, read)
    book.release(release)
    sheet = read_sheet(
        policy, read, gold, book.with_items(policy, items, layout), policy.problem.max_rounds, layout
    )
    ranking = limit is not None or worker is not None
    if worker is not None:
        frame = table.work_for(sheet, worker, None)
    else:
        frame = table.ranked(sheet, None) if ranking else table.decisions(sheet)
    pending = np.append(book.waiting, 0)[tables.locate(frame["item"], book.items)]
    free = pl.lit(pl.Series(pending == 0))
    frame = frame.with_columns(
        pl.selectors.matches("^add(_.+)?$") * free,
        pl.when(free).then(pl.selectors.matches("^worker$")).name.keep(),
        total=pl.col("total") - pl.col("add") * ~free + pending,
        pending=pending,
    )
    if ranking:
        frame = frame.filter(pl.col("add") > 0)
        if limit is not None:
            frame = frame.filter(pl.col("add").cum_sum() <= checks.count(limit, "limit", high=10**15))
    decisions = tables.as_kind(frame, read.kind)
    if deliver:
        deliver(decisions)
    book.save(ledger, frame.filter(pl.col("add") > 0))
    return decisions
