"""Tables of any size: the in-memory code, run on parts that each hold all the labels of their items.

Gold and particulars are dealt out by the same hash as the labels, so an item with no label is in one part.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from planner import tables
from planner.batch.labelled import (
    Extras,
    Sheet,
    counts_on_names,
    make_sheet,
    read_sheet,
    warn_of_respelt_workers,
)
from planner.batch.table import decisions
from planner.model.checks import Ints
from planner.model.names import name_key
from planner.support.errors import PlannerError
from planner.support.files import PathLike
from planner.support.progress import progress
from planner.tables import Layout, large
from planner.tables.answers import long_columns
from planner.tables.codes import common_type, encode_names, plain
from planner.tables.frames import is_dask, kind_of, series
from planner.tables.loading import load, reading
from planner.tables.platforms import recognise

if TYPE_CHECKING:
    from planner.policy.policy import Policy


def decide_table(
    policy: "Policy",
    table: Any,
    gold: Any,
    items: Any,
    rounds_left: int | None,
    layout: Layout | None,
    output: PathLike | None,
) -> Any:
    tables.refuse_overwrite(output, (table, gold, items))
    if output is not None:
        tables.table_suffix(output)
    if is_dask(table):
        extras = Extras.read(policy, gold, items, rounds_left, layout)
        tasks, empty = _dask_tasks(policy, table, extras, layout or Layout())
        if output is None:
            return _dask_frame(tasks, empty)
        frames = _computed(tasks)
    else:
        frames = map(decisions, sheets(policy, table, gold, items, rounds_left, layout))
        if output is None:
            whole = pl.concat(frames, rechunk=False)
            kind = table.kind if isinstance(table, tables.Labels) else kind_of(table)
            return whole.lazy() if isinstance(table, pl.LazyFrame) else tables.as_kind(whole, kind)
    if escaped := tables.write_table(frames, output):
        logging.getLogger("planner").warning(
            "Cells escaped so that a spreadsheet will not run them: %d. Parquet and JSON Lines are verbatim.",
            escaped,
        )
    return None


def sheets(
    policy: "Policy", table: Any, gold: Any, items: Any, rounds_left: int | None, layout: Layout | None
) -> Iterator[Sheet]:
    """A sheet for each part of a large table, or one for the whole of any other."""
    layout = layout or Layout()
    count = 1
    if tables.is_large(table):
        with reading(table):
            lazy = large.scan(table)
            count = large.count_parts(lazy, layout, large.ROWS)
    if count == 1:
        yield read_sheet(policy, table, gold, items, rounds_left, layout)
        return
    extras = Extras.read(policy, gold, items, rounds_left, layout)
    with reading(table):
        whole, everyone = _Whole.of(policy, lazy.clear().collect(), extras, layout), []
        if whole.roll:
            roll = lazy.select(pl.selectors.by_name(whole.roll)).unique()
            everyone = whole.workers(roll.collect(engine="streaming"))
        parts = zip(large.split(lazy, layout, count), _dealt(extras, count), strict=True)
        for _, (part, share) in zip(progress(range(count), "Deciding"), parts, strict=True):
            yield whole.sheet(part, share, everyone)


@dataclass(frozen=True, eq=False)
class _Whole:
    """What every part has to know of the whole table."""

    policy: "Policy"
    layout: Layout
    columns: dict[str, str]  # by role
    id_type: pl.DataType

    @classmethod
    def of(cls, policy: "Policy", header: pl.DataFrame, extras: Extras, layout: Layout) -> "_Whole":
        item = tables.item_column(header.columns, layout)
        columns = {"item": item} if layout.wide else long_columns(header.columns, layout)
        return cls(policy, layout, columns, common_type(plain(header[item]).dtype, extras.ids))

    @property
    def roll(self) -> list[str]:
        """Columns to survey first, if one part cannot tell that the workers or the question are missing."""
        names = "worker" in self.columns and any(map(counts_on_names, self.policy.problem.sources))
        surveyed = [
            name for role, name in self.columns.items() if role not in ("item", "truth", "confidence")
        ]
        return surveyed if names or self._chooses else []

    @property
    def _chooses(self) -> bool:
        return "question" in self.columns and self.layout.question is not None

    def workers(self, roll: Any) -> list[Any]:
        """Everyone who has given a label, from the distinct rows of the `roll` columns."""
        frame = load(roll, self.layout).frame().with_row_index(self.columns["item"])
        workers = tables.read_labels(frame, replace(self.layout, confidence="")).workers
        warn_of_respelt_workers(self.policy, workers)
        return workers

    def sheet(self, part: Any, extras: Extras, everyone: Sequence[Any]) -> Sheet:
        frame = load(part, self.layout).frame()
        if self._chooses:
            asked, _ = encode_names(frame[self.columns["question"].strip()])
            frame = frame if name_key(self.layout.question) in map(name_key, asked) else frame.clear()
        labels = tables.read_labels(frame, self.layout)
        return make_sheet(self.policy, labels, extras, id_type=self.id_type, everyone=everyone)


def _dealt(extras: Extras, count: int) -> Iterator[Extras]:
    """Each part's share of the gold and the particulars."""
    gold, particulars = extras.gold, extras.particulars
    rows = [_rows_by_part(ids, count) for ids in extras.ids]
    for part in range(count):
        yield Extras(
            None if gold is None else gold[rows[-1][part]],
            None if particulars is None else particulars.at(rows[0][part]),
            extras.rounds_left,
        )


def _rows_by_part(ids: pl.Series, count: int) -> list[Ints]:
    parts = large.part_of(ids, count).to_numpy()
    return np.split(parts.argsort(kind="stable"), np.bincount(parts, minlength=count).cumsum()[:-1])


def _dask_tasks(
    policy: "Policy", frame: Any, extras: Extras, layout: Layout
) -> tuple[list[Any], pl.DataFrame]:
    """A delayed frame of decisions for each partition, and an empty one like them."""
    from dask import delayed

    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    frame, count = frame.rename(columns=lambda name: str(name).strip()), frame.npartitions
    if recognise(list(frame.columns), layout):
        raise PlannerError(
            "A platform's export is read whole. Give frame.compute() in place of the Dask frame."
        )
    whole = _Whole.of(policy, load(frame._meta, Layout()).frame(), extras, layout)
    shared, *shares = (delayed(record, traverse=False) for record in (whole, *_dealt(extras, count)))
    everyone = shared.workers(frame[whole.roll].drop_duplicates(split_out=1)) if whole.roll else []
    frame, item = frame if layout.wide else frame[list(whole.columns.values())], whole.columns["item"]
    keyed = frame.map_partitions(_with_parts, item, count, meta=_with_parts(frame._meta, item, count))
    parts = keyed.set_index(large.PART, divisions=list(range(count + 1))).reset_index(drop=True).to_delayed()
    tasks = [delayed(_decide)(shared, *own, everyone) for own in zip(parts, shares, strict=True)]
    return tasks, _decide(whole, frame._meta, Extras(None, None, extras.rounds_left), [])


def _with_parts(partition: Any, item: str, count: int) -> Any:
    return partition.assign(**{large.PART: large.part_of(series(partition[item]), count).to_numpy()})


def _decide(whole: _Whole, part: Any, extras: Extras, everyone: Sequence[Any]) -> pl.DataFrame:
    return decisions(whole.sheet(part, extras, everyone))


def _dask_frame(tasks: list[Any], empty: pl.DataFrame) -> Any:
    from dask.dataframe import from_delayed

    return from_delayed([task.to_pandas() for task in tasks], meta=empty.to_pandas())


def _computed(tasks: list[Any]) -> Iterator[pl.DataFrame]:
    from dask import persist

    # Computing the tasks one by one would shuffle the table anew for each.
    for task in persist(*tasks):
        yield task.compute()
