"""Cells as numbers, with a decimal point or a decimal comma."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from planner.support.errors import PlannerError
from planner.tables.codes import plain, tidied
from planner.tables.layout import ignoring

_DECIMAL_COMMA = r"^\s*([+-]?[0-9]*),([0-9]+(?:[eE][+-]?[0-9]+)?)\s*$"
_DECIMAL_POINT = r"^\s*[+-]?[0-9]*\.[0-9]+\s*$"
_THOUSANDS_COMMA = r"^[+-]?[1-9][0-9]{0,2},[0-9]{3}$"
_THOUSANDS_POINT = r"^\s*[+-]?[1-9][0-9]{0,2}\.[0-9]{3}\s*$"


def parse_numbers(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The cells as floats, null where blank; and which of the cells cannot be read as one number."""
    cells = tidied(plain(cells))
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64), pl.repeat(False, len(cells), eager=True)
    text = cells.cast(pl.String).str.replace("\N{MINUS SIGN}", "-", literal=True)
    values = _with_point(text).cast(pl.Float64, strict=False).fill_nan(None)
    unreadable = text.is_not_null() & (values.is_null() | text.str.contains(_THOUSANDS_COMMA))
    return values, unreadable


def confidences(cells: pl.Series, items: pl.Series, rows_above: int = 0) -> NDArray[np.float64]:
    """A column of confidences, with NaN for a blank. `rows_above` counts the table's rows before these."""
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        cells = pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells.to_list()])
    values, unreadable = parse_numbers(cells)
    if len(bad := (unreadable | values.is_infinite()).arg_true()):
        row = bad[0]
        raise PlannerError(
            f"Column {cells.name!r}, row {rows_above + row + 1} (item {items[row]!r}): cannot read "
            f"{cells[row]!r} as a confidence. Write a finite number such as 0.93, or leave the cell empty. "
            + ignoring("confidence")
        )
    return values.to_numpy()


def with_decimal_points(cells: pl.Series) -> pl.Series:
    """A semicolon file's column, where 1,234 is a decimal. 1.234 is one only beside the likes of 0.5."""
    doubtful = cells.str.contains(_THOUSANDS_POINT)
    if doubtful.any():
        points = (cells.str.contains(_DECIMAL_POINT) & ~doubtful).any()
        if not points or cells.str.contains(_DECIMAL_COMMA).any():
            raise PlannerError(
                f"Column {cells.name!r} has {cells.filter(doubtful)[0]!r}, which could be thousands in a "
                "semicolon file. Write it without the point, or with a decimal comma."
            )
    return _with_point(cells)


def _with_point(text: pl.Series) -> pl.Series:
    return text.str.replace(_DECIMAL_COMMA, "${1}.${2}")
