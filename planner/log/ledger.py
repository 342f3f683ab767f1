"""The ledger: an order log as a table that people can open and annotate. The labels are kept elsewhere."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from planner import tables
from planner.log.events import AMOUNTS, COUNTS, MONEY_DIGITS, Event, refuse_newer
from planner.model.checks import Floats
from planner.model.problem import Problem
from planner.support.archive import VERSION
from planner.support.errors import PlannerError
from planner.support.files import PathLike, scratch_beside, writable
from planner.tables.codes import as_ids
from planner.tables.columns import named
from planner.tables.numerals import parse_numbers

SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("item", "event", "source"), pl.String),
        **dict.fromkeys(COUNTS, pl.Int64),
        **dict.fromkeys(AMOUNTS, pl.Float64),
        "policy": pl.String,
        "ledger_version": pl.Int64,
    }
)
TOTALS = "total", "add", "rounds"  # version 1 had a row for each item, with these columns


@dataclass(frozen=True)
class Ledger:
    """A ledger as it was read.

    Attributes
    ----------
    events : frame
        The columns of `SCHEMA`, then any that the user has added.
    totals : frame or None
        In place of events, the rows of a version 1 ledger: item, the `TOTALS`, and any added columns.
    stamp : tuple or None
        The file's size and time, or None if there is no file yet.
    """

    path: PathLike
    events: pl.DataFrame
    totals: pl.DataFrame | None
    stamp: tuple[int, int] | None

    @classmethod
    def read(cls, path: PathLike) -> "Ledger":
        """The ledger at `path`, which is an empty one if there is no such file."""
        stamp = _stamp(path)
        nothing = pl.DataFrame(schema=SCHEMA)
        if stamp is None or (not stamp[0] and Path(path).suffix.lower() in (".jsonl", ".ndjson")):
            return cls(path, nothing, None, stamp)  # JSON Lines has no header
        frame = tables.read_items(path, footer=False)
        version = named(frame.columns, "ledger_version")
        if version is None and any(named(frame.columns, name) for name in TOTALS):
            totals = _typed(frame, pl.Schema({"item": pl.String, **dict.fromkeys(TOTALS, pl.Int64)}), path)
            if totals["item"].is_duplicated().any():
                raise PlannerError(f"The ledger {path} is damaged: it needs one row an item.")
            return cls(path, nothing, totals, stamp)
        if version is not None:
            refuse_newer(np.nanmax(_numbers(frame[version]), initial=0), f"The ledger {path}")
        return cls(path, _typed(frame, SCHEMA, path), None, stamp)

    @property
    def items(self) -> pl.Series:
        """Those that have had an order."""
        return (self.events if self.totals is None else self.totals)["item"].unique(maintain_order=True)

    @contextmanager
    def appending(self, rows: pl.DataFrame) -> Iterator[None]:
        """Write these rows down, and take them back if the block fails. Another writer's change is refused."""
        if rows.is_empty() and self.stamp is not None:
            yield
            return
        if _stamp(self.path) != self.stamp:
            raise PlannerError(
                f"The ledger {self.path} changed while it was in use, so nothing was ordered. Try again."
            )
        target = writable(self.path)
        # The copy is made first, so that going back needs no room on the disk.
        with scratch_beside(target) as before:
            try:
                if self.stamp is not None:
                    shutil.copy2(target, before)
            except OSError as error:
                raise PlannerError(f"Cannot write {self.path}: {error.strerror}.") from None
            tables.write_table(pl.concat([self.events, rows], how="diagonal_relaxed"), self.path)
            try:
                yield
            except BaseException:
                if self.stamp is None:
                    target.unlink()
                else:
                    before.replace(target)
                raise


def as_rows(events: Sequence[Event], items: pl.Series, problem: Problem, policy: str | None) -> pl.DataFrame:
    """Events on the accounts of `items` as a ledger's rows, under the policy with that fingerprint."""
    names = pl.Series([str(source.name) for source in problem.sources])
    frames = [pl.DataFrame(schema=SCHEMA)]
    for event in events:
        fields = {name: np.broadcast_to(getattr(event, name), len(event.row)) for name in (*COUNTS, *AMOUNTS)}
        frame = pl.DataFrame(fields).with_columns(
            item=as_ids(items.gather(event.row), pl.String()),
            event=pl.lit(event.kind),
            source=names.gather(event.source),
            policy=pl.lit(policy),
            ledger_version=VERSION,
        )
        frames.append(frame.select(SCHEMA.names()).cast(SCHEMA))
    return pl.concat(frames).with_columns(pl.col(AMOUNTS).round_sig_figs(MONEY_DIGITS))


def _stamp(path: PathLike) -> tuple[int, int] | None:
    if not Path(path).exists():
        return None
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns


def _typed(frame: pl.DataFrame, schema: pl.Schema, path: PathLike) -> pl.DataFrame:
    """The columns of `schema` in their own types and spelling, then the user's."""
    columns = {}
    found = [named(frame.columns, name) for name in schema]
    for (name, kind), column in zip(schema.items(), found, strict=True):
        if column is None:
            raise PlannerError(
                f"{path} is not a ledger of orders: it has no column {name!r}. If it was one, "
                "restore that column. If nothing has been ordered yet, name a new file."
            )
        if kind == pl.String:
            columns[name] = as_ids(frame[column], kind)
            continue
        values = _numbers(frame[column])
        usable = np.isfinite(values) & (values >= 0) & ((kind == pl.Float64) | (values == np.floor(values)))
        if not usable.all():
            raise PlannerError(
                f"The ledger {path} is damaged: {name} is {frame[column][int(usable.argmin())]!r} in row "
                f"{usable.argmin() + 1}. Restore it from a copy."
            )
        columns[name] = pl.Series(values).cast(kind)
    return pl.DataFrame(columns).hstack(frame.drop(filter(None, found)).get_columns())


def _numbers(cells: pl.Series) -> Floats:
    """NaN where a cell holds no number. A ledger is long and its values are few, so each is read once."""
    distinct = cells.unique()
    values, unreadable = parse_numbers(distinct)
    values = values.set(unreadable, None)
    return cells.replace_strict(distinct, values, return_dtype=pl.Float64).cast(pl.Float64).to_numpy()
