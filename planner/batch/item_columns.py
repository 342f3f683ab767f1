"""Item columns: what a table of items says about each one: its prior or score, its stakes and its orders so far."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from planner import tables
from planner.deciding.calibration import Calibration, calibrate, uncalibrated
from planner.deciding.plans import HIGHEST_STAKES
from planner.model import checks
from planner.model.checks import Flags, Floats, Ints
from planner.model.names import Name, find, id_key, listing, name_key
from planner.model.problem import Problem
from planner.support.errors import PlannerError
from planner.tables.codes import encode_names
from planner.tables.frames import series

ROUNDING = 1e-9  # by which probabilities that sum to 1 may seem to pass it

_USED = re.compile(r"(prior|score|stakes|pending)(_|$)|rounds_left$")


@dataclass(frozen=True)
class ItemColumns:
    """Columns by item, each None where the table does not have it. Blank cells hold the default."""

    items: pl.Series
    priors: Floats | None = None  # [item, class]
    stakes: Floats | None = None  # [item, class]
    pending: Floats | None = None  # [item, source]
    rounds_left: Floats | None = None  # [item, 1], NaN where blank
    blank_priors: Flags | None = None  # [item, 1]: no prior was stated

    def at(self, rows: Ints) -> "ItemColumns":
        return ItemColumns(*(None if column is None else column[rows] for column in vars(self).values()))  # type: ignore[arg-type]


def read_item_columns(
    table: Any, problem: Problem, calibration: Calibration | None, layout: Any
) -> ItemColumns:
    frame = _usable_columns(_distinct_items(table, layout), problem)
    classes = problem.classes
    sources = [source.name for source in problem.sources]
    stakes = _by_name(frame, "stakes", classes, "class", high=HIGHEST_STAKES)
    if stakes is not None:
        stakes = np.nan_to_num(stakes, nan=1)
    if (common := _column(frame, "stakes", high=HIGHEST_STAKES)) is not None:
        stakes = np.nan_to_num(common, nan=1) * (np.ones(len(classes)) if stakes is None else stakes)
    pending = _by_name(frame, "pending", sources, "source", whole=True)
    if (common := _column(frame, "pending", whole=True)) is not None:
        if len(sources) > 1:
            raise PlannerError(f"With several sources, name the column pending_{sources[0]}, and so on.")
        pending = common
    rounds_left = _column(frame, "rounds_left", high=problem.max_rounds or 0, whole=True)
    pending = None if pending is None else np.nan_to_num(pending)
    stated = _by_name(frame, "prior", classes, "class")
    blank = None if stated is None else np.isnan(stated).min(axis=1, keepdims=True)
    priors = _priors(frame, stated, problem, calibration)
    return ItemColumns(frame["item"], priors, stakes, pending, rounds_left, blank)


def item_list(
    items: Any, problem: Problem, calibration: Calibration | None, layout: Any
) -> tuple[list[Any], ItemColumns]:
    """From a list of ids or a table of items: the ids as they were given, once each, and their columns."""
    if isinstance(items, Iterable) and not isinstance(items, str | dict) and not hasattr(items, "columns"):
        names = [checks.plain_name(item, "item") for item in items]
        ids = list({id_key(name): name for name in names}.values())
        return ids, ItemColumns(series(ids).alias("item"))
    columns = read_item_columns(items, problem, calibration, layout)
    return columns.items.to_list(), columns


def refuse_order_columns(columns: ItemColumns | None, keeper: str) -> None:
    """Refuse columns that would compete with an order log."""
    for name in "pending", "rounds_left":
        if getattr(columns, name, None) is not None:
            raise PlannerError(f"{keeper} keeps count of orders and rounds, so drop the column {name!r}.")


def calibration_from(items: Any, gold: Any, problem: Problem, layout: Any) -> Calibration:
    frame = _respelt(_distinct_items(items, layout), problem)
    known = tables.read_gold(gold, layout)
    columns, scores = _scores(frame, problem.classes)
    if scores is None or not columns:
        raise PlannerError(
            f"The table has the columns {frame.columns[1:]}; calibration needs score or score_<class>."
        )
    rows = tables.locate(known["item"], frame["item"])
    usable = (rows >= 0) & ~np.isnan(scores[rows]).any(axis=1)
    return calibrate(scores[rows[usable]], gold_classes(known, problem)[usable], columns, problem.classes)


def gold_classes(gold: pl.DataFrame, problem: Problem) -> Ints:
    names, codes = encode_names(gold["label"])
    return np.array([find(name, problem.classes, "gold class") for name in names], dtype=int)[codes]


def _usable_columns(frame: pl.DataFrame, problem: Problem) -> pl.DataFrame:
    """A table of items with its columns in their usual spelling, and a warning if none is of use."""
    frame = _respelt(frame, problem)
    others = frame.columns[1:]
    if others and not any(_USED.match(name_key(column)) for column in others):
        logging.getLogger("planner").warning(
            "Only the ids in the table of items are used, and not %s. The columns that count are "
            "prior_<class>, score, stakes, pending and rounds_left.",
            listing(others),
        )
    return frame


def _respelt(frame: pl.DataFrame, problem: Problem) -> pl.DataFrame:
    """`Prior Porn` as prior_porn, and `stake` as stakes."""
    usual = ["prior", "score", "stakes", "pending", "rounds_left"]
    usual += [f"{stem}_{name}" for stem in ("prior", "score", "stakes") for name in problem.classes]
    usual += [f"pending_{source.name}" for source in problem.sources]
    spellings = [
        (_letters(spelt), name) for name in usual for spelt in {name, re.sub("^stakes", "stake", name)}
    ]
    given: dict[str, str] = {}
    for column in frame.columns:
        matches = [name for letters, name in spellings if letters == _letters(column)]
        if len(matches) > 1:  # classes such as 1 and -1 differ only in punctuation
            ending = name_key(re.sub(r"^[a-z]+[\s_]*", "", name_key(column)))
            matches = [name for name in matches if name_key(name.partition("_")[2]) == ending]
        name = matches[0] if matches else column
        if given.setdefault(name, column) != column:
            raise PlannerError(f"Columns {given[name]!r} and {column!r} are both {name}. Remove one.")
    return frame.rename({column: name for name, column in given.items()})


def _letters(name: str) -> str:
    return re.sub(r"\.0*$|[\W_]", "", name_key(name))  # prior_1.0 is of the class 1, not 10


def _distinct_items(table: Any, layout: Any) -> pl.DataFrame:
    frame = tables.read_items(table, layout).unique(maintain_order=True)
    if (twice := frame["item"].is_duplicated()).any():
        raise PlannerError(
            f"The table of items has different rows for {frame['item'].filter(twice)[0]!r}; keep one."
        )
    return frame


def _scores(frame: pl.DataFrame, classes: Sequence[Name]) -> tuple[tuple[str, ...], Floats | None]:
    """The score columns' names, and the scores [item, column]."""
    if (single := _column(frame, "score", low=-np.inf)) is not None:
        return ("score",), single
    if (scores := _by_name(frame, "score", classes, "class", low=-np.inf)) is None:
        return (), None
    given = np.flatnonzero(~np.isnan(scores).all(axis=0)).tolist()
    return tuple(f"score_{classes[position]}" for position in given), scores[:, given]


def _priors(
    frame: pl.DataFrame, stated: Floats | None, problem: Problem, calibration: Calibration | None
) -> Floats | None:
    if _column(frame, "prior") is not None:
        raise PlannerError(
            f"The column 'prior' does not say of which class; name it prior_{problem.classes[-1]}."
        )
    columns, scores = _scores(frame, problem.classes)
    if stated is None and not columns:
        return None
    priors = np.tile(problem.prevalence, (frame.height, 1))
    if columns and scores is not None:
        if calibration is None or calibration.columns != columns:
            raise uncalibrated(columns, calibration)
        scored = ~np.isnan(scores).any(axis=1)
        priors[scored] = calibration.priors(scores[scored], problem.prevalence)
    if stated is not None:
        blanks = np.isnan(stated).sum(axis=1)
        given = blanks < stated.shape[1]
        rest = 1 - np.nansum(stated, axis=1, keepdims=True)
        stated = np.where(np.isnan(stated), rest, stated)
        if (bad := given & ((blanks > 1) | (stated.min(axis=1) < -ROUNDING) | ~stated.any(axis=1))).any():
            raise PlannerError(
                f"The prior of item {frame['item'][int(bad.argmax())]!r} cannot be used. Give odds for every "
                "class, or probabilities from 0 to 1 for all classes but one."
            )
        priors[given] = stated[given].clip(0) / stated[given].clip(0).sum(axis=1, keepdims=True)
    return priors


def _by_name(
    frame: pl.DataFrame, stem: str, names: Sequence[Name], what: str, **limits: Any
) -> Floats | None:
    """[item, name] from the columns `stem`_name, NaN where one is missing."""
    found = [column for column in frame.columns if name_key(column).startswith(f"{stem}_")]
    values = np.full((frame.height, len(names) if found else 0), np.nan)
    for column in found:
        position = find(column[len(stem) + 1 :], names, f"{what} in the column {column!r}:")
        values[:, position] = _checked(frame, column, **limits)
    return values if found else None


def _column(frame: pl.DataFrame, name: str, **limits: Any) -> Floats | None:
    found = [column for column in frame.columns if name_key(column) == name]
    return _checked(frame, found[0], **limits)[:, None] if found else None


def _checked(
    frame: pl.DataFrame, column: str, low: float = 0, high: float = np.inf, whole: bool = False
) -> Floats:
    values = tables.numbers(frame, column)
    bad = (values < low) | (values > high) | np.isinf(values) | (whole & (np.floor(values) < values))
    if bad.any():
        row = int(bad.argmax())
        kind = "a whole number" if whole else "a finite number"
        raise PlannerError(
            f"{column} is {values[row]:g} for item {frame['item'][row]!r}; "
            f"it must be {kind} from {low:g} to {high:g}."
        )
    return values
