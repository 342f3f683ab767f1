"""Writing a table, safely for spreadsheets and for the files that it was made from."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from planner.model.names import visible
from planner.support.errors import PlannerError
from planner.support.files import PathLike, replacing
from planner.tables.formulas import escape

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ",", "": ","}
_VERBATIM = (".parquet", ".jsonl", ".ndjson")


def write_table(table: pl.DataFrame | Iterable[pl.DataFrame], path: PathLike) -> int:
    """Write CSV, TSV, Parquet or JSON Lines by the suffix, or CSV to standard output for "-".

    `table` is a frame, or frames with the same columns, each written as it arrives.
    Returns how many cells were escaped so that a spreadsheet will not run them.
    """
    frames = [table] if isinstance(table, pl.DataFrame) else table
    suffix = table_suffix(path)
    if path == "-":
        return _write_delimited(frames, _StandardOutput(), ",")
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            if suffix in _SEPARATORS:
                return _write_delimited(frames, file, _SEPARATORS[suffix])
            if suffix != ".parquet":
                for frame in frames:
                    frame.write_ndjson(file)
            elif isinstance(table, pl.DataFrame):
                table.write_parquet(file)
            else:
                _write_parquet_parts(frames, file)
            return 0
    except OSError as error:
        raise PlannerError(f"Cannot write {path}: {error.strerror or error}.") from None


def table_suffix(path: PathLike, hint: str = "") -> str:
    """The suffix that chooses a table's format. Call it before any work, to refuse one that names none."""
    suffix = Path(path).suffix.lower()
    if suffix not in _SEPARATORS and suffix not in _VERBATIM:
        raise PlannerError(f"Cannot write {path}: end the name in .csv, .tsv, .parquet or .jsonl{hint}.")
    return suffix


def refuse_overwrite(output: PathLike | None, inputs: Iterable[Any]) -> None:
    """Stop if `output` is one of the inputs, or lies in a folder that is."""
    if output is None or output == "-":
        return
    target = Path(os.path.realpath(output))
    for given in inputs:
        if not isinstance(given, str | os.PathLike):
            continue
        if given == "-" and _is_standard_input(target):
            raise PlannerError(
                f"The output {output} is also the input, on standard input. Write to another file."
            )
        if given == "-" or not os.path.exists(given):
            continue
        if os.path.isfile(target) and target.samefile(given):
            raise PlannerError(f"The output {output} is also the input {given}. Write to another file.")
        if any(os.path.exists(folder) and folder.samefile(given) for folder in target.parents):
            raise PlannerError(f"The output {output} is inside the input folder {given}. Write it elsewhere.")


def _is_standard_input(path: Path) -> bool:
    try:
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    except (AttributeError, OSError, ValueError):  # closed, or replaced by something that is no file
        return False


class _StandardOutput:
    """Takes bytes, so that the output is UTF-8 whatever the locale."""

    def write(self, data: bytes) -> None:
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        else:
            sys.stdout.write(data.decode())


def _write_delimited(frames: Iterable[pl.DataFrame], file: Any, separator: str) -> int:
    escaped = 0
    for number, frame in enumerate(frames):
        columns = []
        for column in frame:
            if column.dtype.is_nested():
                raise PlannerError(
                    f"Column {column.name!r} holds lists. Write Parquet or JSON Lines instead."
                )
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column, count = escape(column.cast(pl.String))
                escaped += count
            columns.append(column)
        names, count = escape(pl.Series(frame.columns, dtype=pl.String))
        escaped += 0 if number else count
        safe = pl.DataFrame(dict(zip(names, columns, strict=True)))
        if isinstance(file, _StandardOutput):
            safe = _spelt_out(safe) if sys.stdout.isatty() else safe
            file.write(safe.write_csv(separator=separator, include_header=not number).encode())
        else:
            safe.write_csv(file, separator=separator, include_header=not number)
    return escaped


def _spelt_out(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame whose control characters a terminal will show, and not obey."""
    cells = pl.col(pl.String).map_elements(visible, pl.String)
    return frame.with_columns(cells).rename(visible)


def _write_parquet_parts(frames: Iterable[pl.DataFrame], file: Any) -> None:
    """Parquet cannot be appended to, so the parts wait on disk and are then streamed into one file."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="planner-") as folder:
        parts = []
        for number, frame in enumerate(frames):
            parts.append(Path(folder, f"{number}.parquet"))
            frame.write_parquet(parts[-1], compression="lz4")
        (pl.scan_parquet(parts, glob=False) if parts else pl.LazyFrame()).sink_parquet(file)
