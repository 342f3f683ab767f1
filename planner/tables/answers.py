"""The answers in a plain table, long or wide, as one row each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from planner.model.names import find, listing, name_key
from planner.support.errors import PlannerError
from planner.tables.codes import encode_names, id_keys, plain, refuse_blank_ids, tidied
from planner.tables.columns import (
    annotator_columns,
    item_column,
    missing,
    named,
    pick,
    refuse_repeats,
    usual,
)
from planner.tables.layout import Layout, option
from planner.tables.numerals import confidences, with_decimal_points

Turn = tuple[int, Any, Any]  # an item's position, a worker's id, and a source's name or None
_WIDE_NOTE = "A confidence needs a row per label, so that column was not read."
_OWN_OUTPUT = {"decisions": {"stop", "action"}, "orders": {"source", "add"}}  # by their columns
_FLAGS = ({"true", "false", "0", "1"}, {"yes", "no"})
# A column of ids or text differs in nearly every row, and an annotator's does not.
_SAMPLE_ROWS = 1000  # plenty to tell the two apart
_MOSTLY_DISTINCT = 0.9  # of the sample, leaving room for a few repeated texts
_FEW_CLASSES = 20  # in a short table, this many answers can all differ by chance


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
    confidence: NDArray[np.float64] | None = None
    left_out: dict[str, int] | None = None
    gold: pl.DataFrame | None = None
    platform: str | None = None
    platform_ids: pl.DataFrame | None = None
    filled: pl.Series | None = None
    passed: Sequence[Turn] = ()
    note: str = ""
    events: pl.DataFrame | None = None


def long_columns(columns: list[str], layout: Layout) -> dict[str, str]:
    """The column for each role that a long table fills."""
    found = {"item": item_column(columns, layout)}
    for role in ("label", "worker", "source"):
        if (column := pick(columns, layout, role)) is not None:
            found[role] = column
    if question := usual([name for name in columns if name not in found.values()], "question"):
        found["question"] = question
    elif layout.question is not None and layout.label is None and (column := named(columns, layout.question)):
        found["label"] = column  # a column per question
    _refuse_own_output(columns, found.get("label"), layout)
    if "label" not in found:
        raise missing(columns, "label", f", or set {option('wide')} if each annotator has a column")
    confidence = pick(columns, layout, "confidence")
    if confidence is not None and (layout.confidence or confidence != found["label"]):
        found["confidence"] = confidence
    if truth := usual([name for name in columns if name not in found.values()], "truth", "Keep one."):
        found["truth"] = truth
    if len(set(found.values())) < len(found):
        raise PlannerError(f"One column cannot have two roles, but the options give {found}.")
    refuse_repeats(columns, found.values())
    return found


def _refuse_own_output(columns: list[str], label: str | None, layout: Layout) -> None:
    """In a table of decisions, the column `labels` counts labels, and must not pass for their answers."""
    if layout.label is not None or label not in (None, "labels"):
        return
    for kind, own in _OWN_OUTPUT.items():
        if own <= set(columns):
            raise PlannerError(
                f"This is a table of {kind}, not of labels. Give the answers that came back, in a column "
                f"called label, or name their column with {option('label')}."
            )


def from_long(frame: pl.DataFrame, layout: Layout, separator: str | None = None) -> Answers:
    """A table with a row per answer."""
    names = long_columns(frame.columns, layout)
    if "confidence" in names:
        cells = frame[names["confidence"]]
        if separator == ";":
            cells = with_decimal_points(cells)
        frame = frame.with_columns(pl.Series(cells.name, confidences(cells, frame[names["item"]])))
    if "question" in names:
        frame = _one_question(frame, names["item"], names["question"], layout)
    elif layout.question is not None and frame.height and not named([names["label"]], layout.question):
        raise PlannerError(f"This table has no question {layout.question!r}. Leave out {option('question')}.")
    found = {role: frame[column] for role, column in names.items()}
    overlooked = "worker" not in names and any(name.strip() for name in {*frame.columns} - {*names.values()})
    note = f"No worker column was recognised; {option('worker')} names one." if overlooked else ""
    gold = None
    if "truth" in found and _only_flags(found["truth"], found["label"]):
        note = f"{note} Column {names['truth']!r} holds flags and not classes, so it is not gold.".lstrip()
    elif "truth" in found:
        gold = pl.DataFrame({"item": found["item"], "label": found["truth"]}).drop_nulls("label")
    return Answers(
        item=found["item"],
        label=found["label"],
        worker=found.get("worker"),
        source=found.get("source"),
        confidence=found["confidence"].to_numpy() if "confidence" in found else None,
        gold=gold,
        note=note,
    )


def _only_flags(truths: pl.Series, labels: pl.Series) -> bool:
    """Whether a column such as `gold` says which rows are tests, and not what their answers are."""
    said = set(map(name_key, encode_names(truths)[0]))
    if not said or not (kind := next((pair for pair in _FLAGS if said <= pair), None)):
        return False
    answers = set(map(name_key, encode_names(labels)[0]))
    if answers & kind and name_key(truths.name) == "gold" and not tidied(plain(truths)).has_nulls():
        raise PlannerError(
            f"Column {truths.name!r} has {listing(sorted(said))} on every row, so it could hold the true answers or "
            "only mark the gold items. Rename it 'truth' if it holds the answers, and otherwise 'is_gold'."
        )
    return bool(answers) and not answers & kind


def _one_question(frame: pl.DataFrame, item: str, column: str, layout: Layout) -> pl.DataFrame:
    """The rows of the chosen question. Answers to different questions about an item are not repeats."""
    if layout.question is not None and frame.height:
        questions, question = encode_names(frame[column])
        return frame.filter(question == find(layout.question, questions, "question"))
    asked = frame.select(item=plain(frame[item]), question=id_keys(frame[column])).drop_nulls().unique()
    if asked["item"].is_duplicated().any():
        options = listing(asked["question"].unique().sort())
        raise PlannerError(
            f"This table has several questions. Choose one with {option('question')}: {options}."
        )
    return frame


def from_wide(frame: pl.DataFrame, layout: Layout) -> Answers:
    """A table with a row per item and a column per annotator. A column of truths is gold."""
    item = item_column(frame.columns, layout)
    if layout.confidence:
        raise PlannerError(f"A confidence needs a row per label, so it cannot go with {option('wide')}.")
    source = pick(frame.columns, layout, "source")
    truth = usual(frame.columns, "truth")
    confidence = usual(frame.columns, "confidence")
    ignored = usual(frame.columns, "source") if layout.source == "" else None
    taken = (item, source, truth, confidence, ignored)
    others = [name for name in frame.columns if name not in taken and name.strip()]
    if layout.worker is None and (worker := usual(others, "worker")) and usual(others, "label"):
        raise PlannerError(f"This table has a row per label, by {worker!r}. Leave out {option('wide')}.")
    workers = annotator_columns(others, layout)
    if not workers:
        raise PlannerError(f"With {option('wide')}, the table needs a column for each annotator.")
    refuse_repeats(frame.columns, [item, *workers])
    cells = [plain(frame[name]) for name in workers]
    nameless = tidied(plain(frame[item])).is_null()
    for column in cells:
        if nameless.any():
            refuse_blank_ids((nameless & tidied(column).is_not_null()).to_numpy(), column)
        sample = column.drop_nulls().head(_SAMPLE_ROWS)
        if layout.worker is None and sample.n_unique() > max(_FEW_CLASSES, _MOSTLY_DISTINCT * len(sample)):
            raise PlannerError(
                f"Column {column.name!r} differs in nearly every row, so it is not an annotator's. "
                f"List the annotators' columns with {option('worker')}, such as a,b or rater*."
            )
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
        note=_WIDE_NOTE if confidence and layout.confidence is None else "",
    )
