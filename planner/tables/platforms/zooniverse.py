"""Zooniverse: the classification export."""

from collections.abc import Iterator
from typing import Any

from planner.model.names import id_key
from planner.tables.frames import Record
from planner.tables.jsontext import parse_cell
from planner.tables.layout import Layout
from planner.tables.loading import Loaded
from planner.tables.platforms.responses import Response, is_blank, is_true, wanted_question

NAME = "Zooniverse"


def read(export: Loaded, layout: Layout) -> Iterator[Response]:
    rows = [row for row in export.records() if not all(map(is_blank, row.values()))]
    workflows = {id_key(row.get("workflow_id")) for row in rows}
    # Every workflow has a T0, so where a file mixes them a question is named workflow/task.
    chosen, slash, _ = (wanted_question(layout) or "").partition("/")
    for row in rows:
        workflow = id_key(row.get("workflow_id"))
        if slash and chosen in workflows and workflow != chosen:
            continue
        prefix = f"{workflow}/" if slash or len(workflows) > 1 else ""
        answers = _answers(parse_cell(row["annotations"]) or [])
        number = row.get("classification_id")
        yield Response(
            row["subject_ids"],
            _volunteer(row),
            {prefix + task: value for task, value in answers.items()},
            is_gold=is_true(row.get("gold_standard")),
            fields=_fields(row) if layout.item or layout.source or layout.confidence else row,
            ids={"subject_ids": row["subject_ids"]} if layout.item else {},
            submission=None if is_blank(number) else id_key(number),
        )


def _volunteer(row: Record) -> Any:
    """Visitors have only a name, whatever R or an anonymiser has since put in their empty id."""
    name = row.get("user_name")
    user = row.get("user_id")
    return name if is_blank(user) or user == "NA" or str(name).startswith("not-logged-in-") else user


def _answers(annotations: list[Record]) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for annotation in annotations:
        value = annotation.get("value")
        if (
            isinstance(value, list)
            and value
            and all(isinstance(part, dict) and "task" in part for part in value)
        ):
            answers |= _answers(value)  # a combo of tasks
        elif isinstance(value, list):
            choices = [_choice(part) for part in value]
            answers[annotation["task"]] = None if None in choices else choices
        else:
            answers[annotation["task"]] = _choice(value)
    # "Nothing here" is an empty survey, then a shortcut task that ends the classification.
    if len(annotations) >= 2 and annotations[-2].get("value") == []:
        shortcut = annotations[-1].get("value")
        if isinstance(shortcut, list) and len(shortcut) == 1 and isinstance(shortcut[0], str):
            answers[annotations[-2]["task"]] = shortcut
    return answers


def _choice(part: Any) -> Any:
    """The class named by a text, a survey entry or a dropdown. A drawing names none."""
    if isinstance(part, dict):
        return part.get("choice", part.get("label") if "option" in part else None)
    return None if part == "unknown answer label" else part


def _fields(row: Record) -> Record:
    subjects = parse_cell(row.get("subject_data")) or {}
    return {
        **{name: value for subject in subjects.values() for name, value in (subject or {}).items()},
        **row,
    }
