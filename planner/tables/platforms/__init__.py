"""Recognising a platform's export by its columns. Its reader is imported only then."""

from collections.abc import Sequence
from importlib import import_module

from planner.tables.answers import Answers
from planner.tables.layout import Layout
from planner.tables.loading import Loaded


def recognise(columns: Sequence[str], layout: Layout) -> str | None:
    """The format of the export that has these columns, or None for a plain table."""
    if layout.format is not None or layout.wide:
        return None if layout.format == "table" else layout.format
    names = {str(name) for name in columns}

    def some(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in names)

    if {"annotations", "subject_ids"} <= names:
        return "zooniverse"
    if ("data" in names and names & {"annotations", "completions"}) or {
        "id",
        "annotator",
        "annotation_id",
    } <= names:
        return "label-studio"
    if some("OUTPUT:"):
        return "toloka"
    if some("Answer.") and (names & {"HITId", "WorkerId", "AssignmentId"} or some("Input.")):
        return "mturk"
    if {"_input_hash", "answer"} <= names:
        return "prodigy"
    if (
        "_server_id" in names
        or {"fields", "responses"} <= names
        or any(n.endswith(".responses.users") for n in names)
    ):
        return "argilla"
    return None


def read_export(platform: str, loaded: Loaded, layout: Layout) -> Answers:
    """The answers to one question in an export."""
    from planner.tables.platforms.responses import gather

    return gather(import_module(f"{__name__}.{platform.replace('-', '_')}"), loaded, layout)
