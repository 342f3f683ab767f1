"""Tables larger than memory, in parts that each hold all the rows of their items."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from planner.tables.answers import long_columns
from planner.tables.codes import as_numbers, id_keys
from planner.tables.columns import item_column
from planner.tables.journals import is_journal, may_be_journal
from planner.tables.layout import Layout
from planner.tables.loading import is_path, reading, scan_folder
from planner.tables.numerals import confidences
from planner.tables.platforms import recognise

ROWS = 5_000_000  # in a part; it bounds the memory that deciding takes
_FEWEST_PARTS = 2  # a file of fewer is read whole, which spares the trip through the disk
_BATCHES = 4  # to a part's worth of rows, so that splitting takes less memory than deciding
PART = " part"  # names are stripped when read, so no table has this one


def is_large(table: Any) -> bool:
    """Whether `table` should be read in parts: a lazy frame, a folder, or a long Parquet file."""
    if not is_path(table) or table == "-":
        return isinstance(table, pl.LazyFrame)
    path = Path(table)
    if path.suffix.lower() == ".parquet" and path.is_file():
        with reading(table):
            return _height(scan(path)) > _FEWEST_PARTS * ROWS
    return path.is_dir()


def scan(table: Any) -> pl.LazyFrame:
    """A Polars frame, a Parquet file or a folder of them, not yet read."""
    if not is_path(table):
        return table.lazy()
    path = Path(table)
    return scan_folder(path) if path.is_dir() else pl.scan_parquet(path.absolute(), glob=False)


def count_parts(lazy: pl.LazyFrame, layout: Layout, rows: int) -> int:
    """How many parts of `rows` rows there are.

    An export is one part, as its question is chosen on the whole. So is a journal, whose order matters.
    """
    columns = lazy.collect_schema().names()
    if recognise(columns, layout):
        return 1
    if may_be_journal(columns, layout) and is_journal(lazy.head(rows).collect(), layout):
        return 1
    return max(math.ceil(_height(lazy) / rows), 1)


def part_of(ids: pl.Series, count: int) -> pl.Series:
    """Each id's part. Ids that agree, such as 7 and " 7", share one, as do those mistaken for them, like 7.0."""
    numbers = as_numbers(ids)
    hashes = numbers.hash()
    if numbers.has_nulls():
        hashes = hashes.zip_with(numbers.is_not_null(), id_keys(ids).hash())
    return (hashes % count).cast(pl.Int32).alias(PART)


def split(lazy: pl.LazyFrame, layout: Layout, count: int) -> Iterator[pl.DataFrame]:
    """The parts from 0 to `count` - 1. The table is scanned once and spilled to a temporary folder."""
    from tempfile import TemporaryDirectory

    if count == 1:
        yield lazy.collect()
        return
    columns = lazy.collect_schema().names()
    item = item_column(columns, layout)
    roles = {} if layout.wide else long_columns(columns, layout)
    if roles:
        lazy = lazy.select(pl.selectors.by_name(roles.values()))
    rows_above = 0
    with TemporaryDirectory(prefix="planner-") as folder:
        spilled: list[list[Path]] = [[] for _ in range(count)]
        for number, batch in enumerate(lazy.collect_batches(chunk_size=ROWS // _BATCHES)):
            if "confidence" in roles:  # checked here, where a bad cell's row is still known
                confidences(batch[roles["confidence"]], batch[item], rows_above)
            rows_above += batch.height
            keyed = batch.with_columns(part_of(batch[item], count))
            for (part,), piece in keyed.partition_by(PART, as_dict=True, include_key=False).items():
                spilled[part].append(Path(folder, f"{part}-{number}.arrow"))
                piece.write_ipc(spilled[part][-1], compression="lz4")
        empty = pl.DataFrame(schema=lazy.collect_schema())
        for paths in spilled:
            yield pl.concat([empty, *(pl.read_ipc(path.read_bytes()) for path in paths)], rechunk=True)


def _height(lazy: pl.LazyFrame) -> int:
    return lazy.select(pl.len()).collect(engine="streaming").item()
