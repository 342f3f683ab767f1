"""Prodigy: the output of db-out, a line per annotation."""

from collections.abc import Iterator
from typing import Any

from planner.support.errors import PlannerError
from planner.tables.frames import Record
from planner.tables.layout import Layout, option
from planner.tables.loading import Loaded
from planner.tables.platforms.responses import (
    REJECTED,
    SKIPPED,
    UNSEEN,
    Response,
    identity,
    names_fields,
    wanted_question,
)

NAME = "Prodigy"


def read(export: Loaded, layout: Layout) -> Iterator[Response]:
    lines = list(export.records())
    # Leaving every choice unticked can drop the list, so one line that has it speaks for its interface.
    choosing = {line.get("_view_id") for line in lines if line.get("accept") is not None}
    questions = [_question(line, choosing) for line in lines]
    wanted = (wanted_question(layout) or "").casefold()
    exists = wanted in map(str.casefold, questions)
    tasks: dict[tuple[Any, str], Any] = {}
    for line, question in zip(lines, questions, strict=True):
        if exists and question.casefold() != wanted:
            continue
        item = line["_input_hash"]
        task = line.get("_task_hash")
        verdict = line.get("answer")
        worker = line.get("_annotator_id") or line.get("_session_id")
        answers = {question: line.get("accept") if question == "accept" else verdict}
        reason = {"ignore": SKIPPED, None: UNSEEN}.get(verdict)
        if line.get("versions"):
            reason = "reviewed"  # a verdict merged from votes that may also be here
        elif question == "accept" and verdict == "reject":
            reason = REJECTED
        if not reason and not layout.item and tasks.setdefault((item, question), task) != task:
            raise PlannerError(
                f"Input {item} was shown as several tasks. Set {option('item')} to _task_hash "
                "if they are different items, or to _input_hash if they are the same."
            )
        yield Response(
            item,
            worker,
            answers,
            left_out=reason,
            fields={**(line.get("meta") or {}), **line} if names_fields(layout) else line,
            ids={"_input_hash": item} if layout.item else {},
            submission=identity(task, worker, line.get("_timestamp"), answers, reason),
        )


def _question(line: Record, choosing: set[Any]) -> str:
    """The list of choices if there were options, and otherwise the label that was accepted or rejected."""
    if line.get("accept") is not None or (line.get("options") and line.get("_view_id") in choosing):
        return "accept"
    return str(line.get("label") or "answer")
