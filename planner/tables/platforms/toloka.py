"""Toloka: a pool's assignments, a row per task."""

from collections.abc import Iterator

from planner.model.names import id_key, name_key, unknown
from planner.tables.layout import Layout
from planner.tables.loading import Loaded
from planner.tables.platforms.responses import (
    DRAFT,
    REJECTED,
    SKIPPED,
    Response,
    identity,
    is_blank,
    names_fields,
    prefixed,
)

NAME = "Toloka"

_STATUSES = {
    "submitted": None,
    "approved": None,
    "accepted": None,
    "rejected": REJECTED,
    "skipped": SKIPPED,
    "expired": SKIPPED,
    "active": DRAFT,
}


def read(export: Loaded, layout: Layout) -> Iterator[Response]:
    for row in export.records():
        if all(map(is_blank, row.values())):
            continue
        inputs = prefixed(row, "INPUT:")
        outputs = prefixed(row, "OUTPUT:")
        assignment = prefixed(row, "ASSIGNMENT:")
        worker = assignment.get("worker_id")
        page = assignment.get("assignment_id")
        task = assignment.get("task_id")
        content = " | ".join("" if cell is None else id_key(cell) for cell in inputs.values())
        status = name_key(assignment.get("status") or "submitted")
        if status not in _STATUSES:
            raise unknown(assignment["status"], _STATUSES, "status")
        yield Response(
            task if "task_id" in assignment else content,
            worker,
            outputs,
            left_out=_STATUSES[status],
            approved=status in ("approved", "accepted"),
            truths=prefixed(row, "GOLDEN:"),
            fields={**assignment, **inputs, **row} if names_fields(layout) else row,
            ids={"task_id": task} if layout.item and "task_id" in assignment else {},
            submission=None if is_blank(page) and is_blank(worker) else identity(task, page, worker, outputs),
        )
