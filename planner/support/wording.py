"""Numbers, lists and small tables as the terminal, notebooks and the report show them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

MOST_LISTED = 6  # columns or names; more than this would not fit on a line
LARGEST_WHOLE = 1e15  # past this, a float's last digits mean nothing
SHARE_DIGITS = 12  # beyond these, a share holds only rounding


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    best: int | None = None  # a row to stand out
    tones: Mapping[str, str] | None = None  # a colour for the cells with each text


Block = str | Table


def number(value: float, digits: int = 4) -> str:
    """A number to `digits` significant digits, with an exponent only when it is tiny or huge.

    >>> number(2969901.2), number(0.055203), number(-0.0)
    ('2,969,901', '0.0552', '0')
    """
    if 999.5 <= abs(value) < LARGEST_WHOLE:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def percent(share: float) -> str:
    """A share, with enough digits to tell it from none and from all.

    >>> percent(0.25), percent(0.999167), percent(1), percent(0.0000333)
    ('25%', '99.917%', '100%', '0.00333%')
    """
    nines = int(-math.log10(1 - share)) if 0.99 < share < 1 - 1e-9 else 0
    return f"{number(100 * round(share, SHARE_DIGITS), max(3, nines + 2))}%"


def counted(count: float, noun: str) -> str:
    return f"{number(count, 3)} {noun}{'' if number(count, 3) == '1' else 's'}"


def quoted(name: object) -> str:
    return repr(str(name))


def joined(parts: Iterable[str], word: str = "and") -> str:
    *first, last = parts
    return f"{', '.join(first)} {word} {last}" if first else last


def as_html(blocks: Iterable[Block]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = (
        f"<p>{escape(block)}</p>"
        if isinstance(block, str)
        else f"<table>{row(block.header, 'th')}{''.join(row(cells, 'td') for cells in block.rows)}</table>"
        for block in blocks
    )
    # The classes keep a notebook from reading "$" in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
