"""The options for reading a table. `planner --help` imports this, so it imports nothing heavy."""

from dataclasses import dataclass, field
from typing import Any

from planner.support.errors import PlannerError

FORMATS = ("table", "label-studio", "zooniverse", "toloka", "argilla", "prodigy", "mturk")


def _option(help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read a table, where that cannot be told from the table itself.

    >>> Layout(item="photo", label="verdict").label
    'verdict'
    """

    item: str | None = _option("column of item ids")
    worker: str | None = _option("column of worker ids; with --wide, the annotators' columns: a,b or rater*")
    label: str | None = _option("column of answers")
    source: str | None = _option("column that names each label's source; '' to ignore one called source")
    confidence: str | None = _option("column of each label's confidence; '' to ignore one called confidence")
    question: str | None = _option("the question to read, in a file that has several")
    wide: bool = _option("the table has a row per item and a column per annotator", False)
    format: str | None = _option(f"whose export this is, if not recognised: {', '.join(FORMATS)}")
    encoding: str | None = _option("text encoding if not UTF-8, such as cp1252 or utf-16")
    side_encoding: str | None = _option("text encoding of the gold and items files, if it is in doubt")
    separator: str | None = _option("character between cells, if not recognised; 'tab' for a tab")
    sheet: str | None = _option("sheet to read, in a workbook that has several")

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise PlannerError(
                f"Unknown format {self.format!r}. Set {option('format')} to one of: {', '.join(FORMATS)}. "
                "The file type (CSV, JSON, Parquet, Excel) needs no option."
            )
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise PlannerError(f"{option('separator')} takes one character such as ';', not {mark!r}.")


def option(name: str) -> str:
    """An option as messages name it, for the command line and for Python."""
    return f"--{name.replace('_', '-')} ({name}= in planner.Layout)"


def ignoring(role: str) -> str:
    """How to ignore a column that only happens to have a role's usual name."""
    return (
        f'If that column is about something else, ignore it with --{role} "" ({role}="" in planner.Layout).'
    )


IGNORE_SOURCE = ignoring("source")
