"""The answers in a plain table, long or wide, as one row each."""

from dataclasses import dataclass, field

import polars as pl

from planner.model.errors import PlannerError
from planner.tables.codes import id_keys, plain
from planner.tables.columns import annotator_columns, item_column, missing, pick, refuse_repeats, usual
from planner.tables.layout import Layout, option


@dataclass(frozen=True)
class Answers:
    """Parallel columns, not yet cleaned. A row without a label still shows that its item exists.

    `left_out` counts such rows by reason; when it is None, they are counted as blank.
    The other fields pass to `Labels`.
    """

    item: pl.Series
    label: pl.Series
    worker: pl.Series | None = None
    source: pl.Series | None = None
    left_out: dict[str, int] | None = None
    gold: pl.DataFrame | None = None
    platform: str | None = None
    platform_ids: pl.DataFrame | None = None
    filled: pl.Series | None = None
    note: str = field(default="")


def long_columns(columns: list[str], layout: Layout) -> dict[str, str]:
    """The column for each role that a long table fills."""
    found = {"item": item_column(columns, layout)}
    for role in ("label", "worker", "source"):
        if (column := pick(columns, layout, role)) is not None:
            found[role] = column
    if "label" not in found:
        raise missing(columns, "label", f", or set {option('wide')} if each annotator has a column")
    if len(set(found.values())) < len(found):
        raise PlannerError(f"One column cannot have two roles, but the options give {found}.")
    refuse_repeats(columns, found.values())
    return found


def from_long(frame: pl.DataFrame, layout: Layout) -> Answers:
    """A table with a row per answer."""
    found = {role: frame[column] for role, column in long_columns(frame.columns, layout).items()}
    return Answers(found["item"], found["label"], found.get("worker"), found.get("source"))


def from_wide(frame: pl.DataFrame, layout: Layout) -> Answers:
    """A table with a row per item and a column per annotator. A column of truths is gold."""
    item = item_column(frame.columns, layout)
    source, truth = pick(frame.columns, layout, "source"), usual(frame.columns, "truth")
    others = [name for name in frame.columns if name not in (item, source, truth) and name.strip()]
    if layout.worker is None and (worker := usual(others, "worker")) and usual(others, "label"):
        raise PlannerError(f"This table has a row per label, by {worker!r}. Leave out {option('wide')}.")
    workers = annotator_columns(others, layout)
    if not workers:
        raise PlannerError(f"With {option('wide')}, the table needs a column for each annotator.")
    refuse_repeats(frame.columns, [item, *workers])
    cells = [plain(frame[name]) for name in workers]
    if len({column.dtype for column in cells}) > 1:
        cells = [id_keys(column) for column in cells]
    position = pl.int_range(frame.height * len(workers), eager=True)
    label = pl.concat(cells)
    position = position.filter((position < frame.height) | label.is_not_null())  # keeps every item, in order
    row = position % max(frame.height, 1)
    return Answers(
        item=frame[item].gather(row),
        label=label.gather(position),
        worker=pl.Series(workers).gather(position // max(frame.height, 1)),
        source=None if source is None else frame[source].gather(row),
        left_out={},
        gold=None if truth is None else pl.DataFrame({"item": frame[item], "label": frame[truth]}),
    )
