"""Any table a user can give, as a frame or as records, before its columns have a meaning."""

import os
import re
import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from planner.support.errors import PlannerError
from planner.support.forks import require_polars
from planner.tables.columns import HEADER_FOUND, header_scorer
from planner.tables.delimited import read_delimited
from planner.tables.frames import Record, from_columns, from_pandas, from_records, is_dask, keys_of, kind_of
from planner.tables.journals import without_cut_line
from planner.tables.jsontext import parse_values
from planner.tables.layout import Layout, option

# The bytes that each kind of file begins with.
_GZIP_MARK = b"\x1f\x8b"
_PARQUET_MARK = b"PAR1"
_ARROW_MARK = b"ARROW1"
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zipped (.xlsx, .ods), and the older .xls
_JSON_START = re.compile(rb"\s*[\[{]")
_WIDEST_CHARACTER = 4  # bytes; UTF-16 and UTF-32 have a zero within the first
_ESCAPE = b"\x1b"  # ISO 2022 writes other scripts as ASCII after this byte
_TUPLES = {  # the columns of rows with no header, by their number
    2: ("item", "label"),
    3: ("item", "worker", "label"),
    4: ("item", "worker", "label", "source"),
    5: ("item", "worker", "label", "source", "confidence"),
}


@dataclass(frozen=True)
class Loaded:
    """A table in the form that it was cheapest to read in. `separator` is set for delimited text."""

    content: pl.DataFrame | list[Record]
    separator: str | None = None
    from_spreadsheet: bool = False  # delimited text or a workbook, which may end in a row of totals

    def columns(self) -> list[str]:
        return keys_of(self.content) if isinstance(self.content, list) else self.content.columns

    def frame(self) -> pl.DataFrame:
        return from_records(self.content) if isinstance(self.content, list) else self.content

    def records(self) -> Iterable[Record]:
        return self.content if isinstance(self.content, list) else self.content.iter_rows(named=True)


def is_path(table: Any) -> bool:
    """Whether `table` names a file, a folder or standard input."""
    return isinstance(table, str | os.PathLike)


@contextmanager
def reading(table: Any) -> Iterator[None]:
    """Turn a failure to read into a PlannerError, and put the file's name in front of it."""
    require_polars()
    try:
        yield
    except (PlannerError, OSError, EOFError, RecursionError, zlib.error, pl.exceptions.PolarsError) as error:
        message = str(error)
        if isinstance(error, RecursionError):
            message = "Its values are nested too deeply to read."
        elif not isinstance(error, PlannerError):
            reason = getattr(error, "strerror", None) or message.partition("\n")[0]
            message = f"Cannot read the table: {reason}."
        if is_path(table):
            message = f"{'standard input' if table == '-' else os.fspath(table)}: {message}"
        raise PlannerError(message) from None


def load(table: Any, layout: Layout, *, side: bool = False) -> Loaded:
    """Read a path or convert a table in memory.

    A `side` table comes with the labels, and need not share their encoding, separator or sheet.
    """
    if is_path(table):
        if table != "-" and Path(table).is_dir():
            return load(scan_folder(Path(table)), layout)
        data = sys.stdin.buffer.read() if table == "-" else Path(table).read_bytes()
        return _from_bytes(data, Path(table).suffix.lower(), layout, side)
    if isinstance(table, pl.LazyFrame):
        table = table.collect()
    if isinstance(table, pl.DataFrame):
        return Loaded(from_columns(table.columns, table.get_columns()))
    if kind_of(table) == "pandas" and hasattr(table, "columns"):
        return Loaded(from_pandas(table, keep_index=layout.wide))
    if kind_of(table) == "arrow" and hasattr(table, "column_names"):
        return Loaded(from_columns(table.column_names, table.columns))
    if isinstance(table, Mapping):
        return Loaded(from_columns(table, table.values()))
    if isinstance(table, list | tuple | Iterator):
        return _from_rows(list(table), layout)
    if is_dask(table):
        raise PlannerError("Only the labels of decide_table can be a Dask frame. Give frame.compute() here.")
    raise PlannerError(
        f"Cannot read a table from {type(table).__name__}. Give a path, a pandas, Polars or Arrow frame, "
        "a dict of columns, or a list of dicts or of (item, worker, label)."
    )


def scan_folder(folder: Path) -> pl.LazyFrame:
    """The Parquet files in and below a folder, without those that Spark and others hide with `_` or `.`."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in (".parquet", ".pq") and path.is_file()
        if not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise PlannerError("This folder holds no .parquet files. Give a file, or a folder of Parquet files.")
    # Folders such as worker=007 are columns, and stay text as typed.
    keys = [part.partition("=")[0] for part in files[0].relative_to(folder).parts[:-1] if "=" in part]
    stored = pl.scan_parquet(files[0].absolute(), glob=False, hive_partitioning=False).collect_schema()
    hive = {key: stored.get(key, pl.String()) for key in keys}
    paths = [path.absolute() for path in files]
    return pl.scan_parquet(paths, glob=False, hive_partitioning=bool(hive), hive_schema=hive or None)


def _from_bytes(data: bytes, suffix: str, layout: Layout, side: bool) -> Loaded:
    if data.startswith(_GZIP_MARK):
        import gzip

        data = gzip.decompress(data)
    if data.startswith(_PARQUET_MARK) and (suffix == ".parquet" or data.endswith(_PARQUET_MARK)):
        return load(pl.read_parquet(data), layout)
    if data.startswith(_ARROW_MARK):
        return load(pl.read_ipc(data), layout)
    if data.startswith(_WORKBOOK_MARKS):
        from planner.tables.workbooks import read_workbook

        return Loaded(read_workbook(data, layout, side=side), from_spreadsheet=True)
    data = without_cut_line(data, layout)
    encoding = _side_encoding(data, layout) if side else layout.encoding
    data = _utf8(data, encoding, "side_encoding" if side and layout.side_encoding else "encoding")
    if not data or data.isspace():
        if suffix in (".jsonl", ".ndjson"):  # which has no header to show that it is a table
            return _from_rows([], layout)
        raise PlannerError("The file is empty. A table needs at least its header, such as item,worker,label.")
    looks_like_json = suffix not in (".csv", ".tsv") and _JSON_START.match(data)
    if suffix in (".json", ".jsonl", ".ndjson") or looks_like_json:
        return _from_json(parse_values(data.decode()), layout)
    frame, separator = read_delimited(data, layout, side=side)
    return Loaded(frame, separator, from_spreadsheet=True)


def _side_encoding(data: bytes, layout: Layout) -> str | None:
    """A side table may be in the labels' encoding or in UTF-8. Where it reads as both, the user must say."""
    if layout.side_encoding or not layout.encoding:
        return layout.side_encoding
    as_utf8 = _decoded(data, "utf-8")
    if as_utf8 is None or "\0" in as_utf8:
        return layout.encoding
    plain = data.isascii() and _ESCAPE not in data
    if plain or data.startswith(BOM_UTF8) or _decoded(data, layout.encoding) in (None, as_utf8):
        return None
    raise PlannerError(
        f"This file reads one way as UTF-8 and another as {layout.encoding}, the labels' encoding. "
        f"Set {option('side_encoding')} to utf-8 or to {layout.encoding}."
    )


def _decoded(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except (UnicodeError, LookupError):
        return None


def _utf8(data: bytes, encoding: str | None, setting: str) -> bytes:
    """Valid UTF-8 without a byte-order mark."""
    fix = f"Save it as UTF-8, or set {option(setting)}, for example to cp1252 or utf-16."
    try:
        if encoding or not data.isascii():
            data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise PlannerError(f"Line {line} is not {encoding or 'UTF-8'} text. {fix}") from None
    except LookupError:
        raise PlannerError(f"Unknown encoding {encoding!r} in {option(setting)}.") from None
    if b"\0" in data[:_WIDEST_CHARACTER]:
        raise PlannerError(f"This is not {encoding or 'UTF-8'} text. {fix}")
    return data


def _from_json(values: list[Any], layout: Layout) -> Loaded:
    if all(isinstance(value, list) and all(isinstance(row, dict) for row in value) for value in values):
        return _from_rows([row for value in values for row in value], layout)
    if len(values) == 1 and isinstance(only := values[0], dict):
        if only and all(isinstance(column, list) for column in only.values()):
            inner = next(iter(only.values()))
            wrapped = len(only) == 1 and all(isinstance(row, dict) for row in inner)
            return load(inner if wrapped else only, layout)
    elif len(values) == 1 and isinstance(only, list):
        values = only
    return _from_rows(values, layout)


def _from_rows(rows: list[Any], layout: Layout) -> Loaded:
    if not rows:
        given = (layout.item or "item", layout.worker or "worker", layout.label or "label", layout.source)
        return Loaded(pl.DataFrame(schema={name: pl.String for name in given if name}))
    if isinstance(rows[0], Mapping):
        for number, row in enumerate(rows, 1):
            if not isinstance(row, dict | Mapping):
                raise PlannerError(f"Row {number} is {row!r:.60}. Make it a dict, like the first.")
        return Loaded(rows)
    first = rows[0] if isinstance(rows[0], list | tuple) else ()
    if hasattr(first, "_fields"):
        names = first._fields
    elif header_scorer(layout)(first)[0] == HEADER_FOUND:
        names = first
        rows = rows[1:]
    else:
        names = _TUPLES.get(len(first), _TUPLES[3])
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list | tuple) or len(row) != len(names):
            raise PlannerError(f"Row {number} is {row!r:.60}. Make it ({', '.join(map(str, names))}).")
    return Loaded(from_columns(names, ([row[at] for row in rows] for at in range(len(names)))))
