"""Argilla: records, nested or flattened."""

from collections.abc import Iterator
from typing import Any

from planner.support.errors import PlannerError
from planner.tables.frames import Record
from planner.tables.jsontext import parse_cell
from planner.tables.layout import Layout, option
from planner.tables.loading import Loaded
from planner.tables.platforms.responses import DRAFT, SKIPPED, UNSEEN, Response, identity

NAME = "Argilla"

_STATUSES = {"submitted": None, None: None, "draft": DRAFT, "discarded": SKIPPED}
_NESTED_NOTE = "This form of export counts drafts as answers; to_list(flatten=True) does not."


def read(export: Loaded, layout: Layout) -> Iterator[Response]:
    for record in export.records():
        fields = {
            **(parse_cell(record.get("fields")) or {}),
            **(parse_cell(record.get("metadata")) or {}),
            **record,
        }
        ids = {"record_id": record["id"]} if layout.item else {}
        yield Response(record["id"], left_out=UNSEEN, fields=fields, ids=ids)
        people: dict[tuple[Any, Any], dict[str, list[Any]]] = {}
        for question, value, user, status in _entries(record):
            choices = value if isinstance(value, list) else [value]
            people.setdefault((user, status), {}).setdefault(question, []).extend(choices)
        for (user, status), answers in people.items():
            # A user has one response to a record. Each round's dataset gives the record a new server id.
            submission = identity(record["id"], user, record.get("_server_id") or answers)
            yield Response(
                record["id"],
                user,
                answers,
                left_out=_STATUSES.get(status, DRAFT),
                fields=fields,
                ids=ids,
                note="" if status else _NESTED_NOTE,
                submission=None if user is None else submission,
            )


def _entries(record: Record) -> Iterator[tuple[str, Any, Any, Any]]:
    """Question, value, user and status of each response to a record."""
    for question, responses in (parse_cell(record.get("responses")) or {}).items():
        for response in responses or ():
            yield question, response["value"], response["user_id"], response.get("status")
    for name in record:
        if name.endswith(".responses") and (values := parse_cell(record[name])):
            users = parse_cell(record[f"{name}.users"])
            statuses = parse_cell(record.get(f"{name}.status")) or [None] * len(values)
            if not len(values) == len(users) == len(statuses):
                raise PlannerError(
                    f"Record {record['id']!r} has unequal numbers of values, users and statuses in {name!r}. "
                    f"Export it again, or set {option('format')} to 'table' if this is a plain table."
                )
            for entry in zip(values, users, statuses, strict=True):
                yield name.removesuffix(".responses"), *entry
