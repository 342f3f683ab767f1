"""JSON and JSON Lines."""

import json
import re
from typing import Any

from planner.support.errors import PlannerError

_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


def parse_values(text: str) -> list[Any]:
    """Every JSON value in `text`: one for a JSON file, one a line for JSON Lines."""
    values = []
    position = 0
    try:
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            value, position = _DECODER.raw_decode(text, position)
            values.append(value)
    except ValueError as error:
        raise PlannerError(f"The JSON is damaged or cut short ({error}).") from None
    return values


def parse_cell(cell: Any) -> Any:
    """A cell that holds JSON, whether or not it has been parsed already."""
    if not isinstance(cell, str):
        return cell
    values = parse_values(cell)
    return values[0] if values else None
