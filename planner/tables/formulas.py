"""Keeping spreadsheets from running a CSV cell as a formula, in a way that can be undone.

Text that a spreadsheet would run gains a leading apostrophe. So does such text that already has some,
which is what lets a reader remove exactly one.
"""

import polars as pl

_FORMULA = r"^'*(?:[\t\r]|\s*[=+\-@])"
_NEGATIVE_NUMBER = r"^'*-(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def escape(text: pl.Series) -> tuple[pl.Series, int]:
    """The cells made harmless, and how many needed it."""
    risky = _risky(text)
    count = int(risky.sum())
    return (("'" + text).zip_with(risky, text).alias(text.name) if count else text), count


def restore(text: pl.Series) -> pl.Series:
    """The cells as they were before `escape`."""
    marked = text.str.starts_with("'")
    return text.str.slice(1).zip_with(marked & _risky(text), text) if marked.any() else text


def _risky(text: pl.Series) -> pl.Series:
    risky = text.str.contains(_FORMULA).fill_null(False)
    return risky & ~text.str.contains(_NEGATIVE_NUMBER) if risky.any() else risky
