"""A sheet of an Excel or OpenDocument workbook."""

import fastexcel
import polars as pl

from planner.model.errors import PlannerError
from planner.model.names import listing, name_key
from planner.tables.columns import header_names
from planner.tables.delimited import HEADER_ROWS, header_score, with_header
from planner.tables.layout import Layout, option


def read_workbook(data: bytes, layout: Layout) -> pl.DataFrame:
    """The chosen sheet, or the only one with a table on it. Every cell is text, as in a CSV file."""
    try:
        book = fastexcel.read_excel(data)
        names = [name for name in book.sheet_names if layout.sheet is None or _same(name, layout.sheet)]
        sheets = {name: book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in names}
    except fastexcel.FastExcelError as error:
        reason = str(error).partition("\n")[0]
        raise PlannerError(f"This is not a workbook that can be read ({reason}).") from None
    known = header_names(layout)
    scores = {
        name: [header_score(row, known) for row in sheet.head(HEADER_ROWS).rows()]
        for name, sheet in sheets.items()
        if sheet.height
    }
    tables = [name for name in scores if max(scores[name])[0]] or list(scores)
    if len(tables) != 1:
        raise PlannerError(f"Choose a sheet with {option('sheet')}: {listing(book.sheet_names)}.")
    sheet, rows = sheets[tables[0]], scores[tables[0]]
    top = rows.index(max(rows))
    return with_header(sheet[top + 1 :], sheet.row(top))


def _same(name: str, wanted: str) -> bool:
    return name_key(name) == name_key(wanted)
