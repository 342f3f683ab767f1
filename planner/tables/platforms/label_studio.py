"""Label Studio: tasks as JSON, or an annotation per row in CSV and JSON_MIN."""

from collections.abc import Iterator
from typing import Any

from planner.tables.frames import Record
from planner.tables.jsontext import parse_cell
from planner.tables.layout import Layout
from planner.tables.loading import Loaded
from planner.tables.platforms.responses import (
    DRAFT,
    SKIPPED,
    UNSEEN,
    Response,
    identity,
    is_blank,
    is_true,
    names_fields,
)

NAME = "Label Studio"

_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", ""}
_FLAT_NOTE = "This form of export counts gold answers as votes; the JSON export does not."


def read(export: Loaded, layout: Layout) -> Iterator[Response]:
    if "annotator" in export.columns():
        yield from _rows(list(export.records()), layout)
    else:
        for task in export.records():
            yield from _task(task, layout)


def _task(task: Record, layout: Layout) -> Iterator[Response]:
    item = task["id"]
    ids = _ids(task, layout)
    fields = {"id": item, **(parse_cell(task["data"]) or {})} if names_fields(layout) else {}
    yield Response(item, left_out=UNSEEN, fields=fields, ids=ids)
    for place, _ in enumerate(parse_cell(task.get("drafts")) or ()):
        yield Response(item, left_out=DRAFT, fields=fields, ids=ids, submission=identity(item, DRAFT, place))
    for place, annotation in enumerate(parse_cell(task.get("annotations") or task.get("completions")) or ()):
        person = annotation.get("completed_by")
        person = person if isinstance(person, dict) else {"id": person}
        answers: dict[str, list[Any]] = {}
        for entry in annotation.get("result") or ():
            if choices := _choices(entry.get("value") or {}):
                answers.setdefault(entry["from_name"], []).extend(choices)
        skipped = is_true(annotation.get("was_cancelled") or annotation.get("skipped"))
        yield Response(
            item,
            person["id"],
            answers,
            left_out=SKIPPED if skipped else None,
            is_gold=is_true(annotation.get("ground_truth")),
            fields={"completed_by": person["id"], "email": person.get("email"), **fields},
            ids=ids,
            own_place=True,  # the queue counts annotations, though is_labeled counts people
            submission=identity(item, annotation.get("id") or (person["id"], place)),
            updated=str(annotation.get("updated_at") or ""),
        )


def _rows(rows: list[Record], layout: Layout) -> Iterator[Response]:
    """Data fields and questions are columns alike here. Only data is filled in where nobody has answered."""
    rows = [row for row in rows if not all(map(is_blank, row.values()))]
    unseen = [is_blank(row.get("annotator")) and is_blank(row.get("annotation_id")) for row in rows]
    data = {
        name for row, new in zip(rows, unseen, strict=True) if new for name in row if not is_blank(row[name])
    }
    ignored = data | _BOOKKEEPING | {layout.item, layout.worker, layout.source, layout.confidence}
    for row, new in zip(rows, unseen, strict=True):
        yield Response(
            row["id"],
            row.get("annotator"),
            {name: _cell(cell) for name, cell in row.items() if name.strip() not in ignored},
            left_out=UNSEEN if new else None,
            fields=row,
            ids=_ids(row, layout),
            note=_FLAT_NOTE,
            own_place=True,
            submission=None
            if is_blank(row.get("annotation_id"))
            else identity(row["id"], row["annotation_id"]),
            updated=str(row.get("updated_at") or ""),
        )


def _ids(task: Record, layout: Layout) -> Record:
    return {"task_id": task["id"]} if layout.item else {}


def _choices(value: Record) -> list[Any]:
    """What a classifying control recorded. Boxes, spans and free text give nothing."""
    if value.get("taxonomy"):
        return ["/".join(path) for path in value["taxonomy"]]
    if value.get("choices"):
        choices = [value["choices"]] if isinstance(value["choices"], str) else value["choices"]
        return ["/".join(choice) if isinstance(choice, list) else choice for choice in choices]
    return [value[kind] for kind in ("rating", "selected") if value.get(kind) is not None]


def _cell(cell: Any) -> Any:
    if isinstance(cell, str) and cell.startswith(('{"choices"', '[{"rating"', '[{"taxonomy"')):
        cell = parse_cell(cell)
    if isinstance(cell, dict | list):
        values = cell if isinstance(cell, list) else [cell]
        return [choice for value in values if isinstance(value, dict) for choice in _choices(value)]
    return cell
