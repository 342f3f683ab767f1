"""The events of an order log. A journal, a ledger and a Label Studio project all come down to these.

| Event | What happened | Fields |
|---|---|---|
| ordered | Labels were ordered, at a price | count, round, price, round_cost |
| answered | Replies to an order came back; `count` of them were new labels | count, round, paid |
| arrived | Labels came that no open order had asked for | count, round, paid |
| released | Labels of an order were given up | count |
| declined | The same, because the source has nothing more for the item | count, price, paid |
| lost | A crash cut off calls that may have been paid for | count, price |
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from planner.model.checks import Flags
from planner.support.archive import VERSION
from planner.support.errors import PlannerError

ORDERED = "ordered"
ANSWERED = "answered"
ARRIVED = "arrived"
RELEASED = "released"
DECLINED = "declined"
LOST = "lost"
KINDS = ORDERED, ANSWERED, ARRIVED, RELEASED, DECLINED, LOST
PENDING_CHANGE: dict[Any, int] = {
    ORDERED: 1,
    ANSWERED: -1,
    RELEASED: -1,
    DECLINED: -1,
}  # for each label counted

COUNTS = "count", "round"
AMOUNTS = "price", "round_cost", "paid"
MONEY_DIGITS = 12  # amounts are rounded to these, so that thirty labels at 0.05 come to 1.5


class Event(NamedTuple):
    """One event or, with arrays for its fields, many of one kind."""

    kind: str
    row: Any  # the item's, in the accounts
    source: Any  # its number in the problem
    count: Any
    round: Any = 0
    price: Any = 0.0  # of one label
    round_cost: Any = 0.0
    paid: Any = 0.0

    def where(self, kept: Flags) -> "Event":
        """Some of many events."""
        return Event(self.kind, *(field[kept] if np.ndim(field) else field for field in self[1:]))

    def figures(self) -> dict[str, int | float]:
        """One event's counts and amounts as plain numbers. An amount of 0 is left out."""
        figures: dict[str, int | float] = {"count": int(self.count), "round": int(self.round)}
        for name in AMOUNTS:
            if amount := getattr(self, name):
                figures[name] = rounded(amount)
        return figures


def rounded(amount: float) -> float:
    return float(f"{amount:.{MONEY_DIGITS}g}")


def refuse_newer(version: Any, what: str) -> None:
    if version is not None and version > VERSION:
        raise PlannerError(
            f"{what} has format version {version:g}, and this release reads up to version {VERSION}. "
            "Upgrade label-planner to open a newer file."
        )


def from_journal(lines: pl.DataFrame) -> pl.DataFrame:
    """A journal's lines with every field of an event. Version 1 wrote only replies, and no orders."""
    absent = [name for name in ("version", "event", "label", *COUNTS, *AMOUNTS) if name not in lines.columns]
    lines = lines.with_columns(**dict.fromkeys(absent, pl.lit(None)))
    refuse_newer(lines["version"].cast(pl.Float64, strict=False).max(), "The journal")
    return lines.select(
        "item",
        "source",
        pl.col("event").cast(pl.String).fill_null(ARRIVED),
        pl.col("count").cast(pl.Int64, strict=False).fill_null(pl.col("label").is_not_null().cast(pl.Int64)),
        pl.col("round").cast(pl.Int64, strict=False).fill_null(0),
        pl.col(AMOUNTS).cast(pl.Float64, strict=False).fill_null(0.0),
    )
