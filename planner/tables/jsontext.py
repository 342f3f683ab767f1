"""JSON and JSON Lines, with a limit on nesting."""

import json
import re
from typing import Any

import numpy as np

from planner.support.errors import PlannerError

MAX_NESTING = 100
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


def parse_values(text: str) -> list[Any]:
    """Every JSON value in `text`: one for a JSON file, one a line for JSON Lines."""
    if text.count("[") + text.count("{") > MAX_NESTING and _depth(text) > MAX_NESTING:
        raise PlannerError(f"The JSON is nested more than {MAX_NESTING} levels deep, which is the limit.")
    values, position = [], 0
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


def _depth(text: str) -> int:
    characters = np.frombuffer(_STRING.sub("", text).encode(errors="replace"), np.uint8)
    step = np.zeros(256, np.int8)
    step[list(b"[{")], step[list(b"]}")] = 1, -1
    steps = step[characters]
    return int(steps[steps != 0].cumsum().max(initial=0))
