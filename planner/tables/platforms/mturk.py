"""Mechanical Turk: a batch's results, a row per assignment."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from planner.model.names import id_key, name_key
from planner.tables.columns import missing
from planner.tables.frames import Record
from planner.tables.jsontext import parse_cell
from planner.tables.layout import Layout
from planner.tables.loading import Loaded
from planner.tables.platforms.responses import (
    REJECTED,
    Response,
    identity,
    is_blank,
    is_true,
    prefixed,
    wanted_question,
)

NAME = "Mechanical Turk"

_NUMBERED = re.compile(r"(.+?)[_\-]?(\d+)")


def read(export: Loaded, layout: Layout) -> Iterator[Response]:
    if "HITId" not in export.columns() and layout.item is None:
        raise missing(export.columns(), "item")
    wanted = wanted_question(layout)
    for row in export.records():
        if not all(map(is_blank, row.values())):
            yield from _for_each_item(_assignment(row, layout), wanted)


def _assignment(row: Record, layout: Layout) -> Response:
    hit = row.get("HITId")
    worker = row.get("WorkerId")
    assignment = row.get("AssignmentId")
    answers = _answers(row, wanted_question(layout))
    status = name_key(row.get("AssignmentStatus"))
    rejected = status == "rejected" or not is_blank(row.get("Reject"))
    anonymous = is_blank(assignment) and is_blank(worker)
    return Response(
        hit,
        worker,
        answers,
        left_out=REJECTED if rejected else None,
        fields={**prefixed(row, "Input."), **row},
        ids={"HITId": hit} if layout.item and hit is not None else {},
        submission=None if anonymous else identity(hit, assignment, worker, answers),
        approved=status == "approved",
    )


def _for_each_item(whole: Response, wanted: str | None) -> Iterator[Response]:
    """A HIT is one item, unless its answers are numbered: then Answer.y2 is about Input.x2."""
    slots = {} if wanted in whole.answers else _numbered(whole.answers)
    if wanted not in slots:
        yield whole
        return
    inputs = _numbered(whole.fields)
    for number, answer in sorted(slots[wanted].items()):
        yield replace(
            whole,
            item=f"{id_key(whole.item)}#{number}",
            answers={wanted: answer},
            fields={**whole.fields, **{name: cells.get(number) for name, cells in inputs.items()}},
            ids={"HITId": whole.item},
            submission=whole.submission and (whole.submission, number),
        )


def _answers(row: Record, wanted: str | None) -> dict[str, Any]:
    cells = prefixed(row, "Answer.")
    for form in parse_cell(cells.pop("taskAnswers", None)) or ():
        for name, value in form.items():
            parts = value if isinstance(value, dict) else {"": value}
            cells |= {f"{name}.{part}".removesuffix("."): cell for part, cell in parts.items()}
    answers: dict[str, Any] = {}
    for name, cell in cells.items():
        group, _, part = name.rpartition(".")
        if name != wanted and group and part != "label" and name_key(cell) in ("true", "false"):
            # Radio buttons have a column each: group.option, or option.on.
            question = part if part == "on" else group
            choice = group if part == "on" else part
            answers[question] = [*(answers.get(question) or ()), *([choice] if is_true(cell) else ())]
        elif not is_blank(cell) and cell != "{}":
            question = name if name == wanted else name.removesuffix(".label")
            answers[question] = cell.split("|") if isinstance(cell, str) else cell
        else:
            answers.setdefault(name if name == wanted else name.removesuffix(".label"), None)
    return answers


def _numbered(cells: Record) -> dict[str, dict[int, Any]]:
    """The cells whose names end in a number, by stem and number."""
    stems: dict[str, dict[int, Any]] = {}
    for name, cell in cells.items():
        if match := _NUMBERED.fullmatch(name):
            stems.setdefault(match[1], {})[int(match[2])] = cell
    return stems
