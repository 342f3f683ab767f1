"""Two downloads of one project, joined, say what the later one says."""

import json

import pytest

from planner.tables import read_labels


def label_studio(number, worker, answer, **more):
    result = [{"from_name": "kind", "value": {"choices": [answer]}}]
    return {
        "id": 1,
        "data": {},
        "annotations": [{"id": number, "completed_by": worker, "result": result, **more}],
    }


def label_studio_csv(number, worker, answer, **more):
    return {"id": 1, "annotation_id": number, "annotator": worker, "lead_time": 1, "kind": answer, **more}


def zooniverse(number, worker, answer):
    annotations = json.dumps([{"task": "T0", "value": answer}])
    return {"classification_id": number, "user_name": worker, "annotations": annotations, "subject_ids": 1}


def toloka(number, worker, answer, status="SUBMITTED"):
    assignment = {"task_id": "t", "assignment_id": number, "worker_id": worker, "status": status}
    return {"OUTPUT:kind": answer, **{f"ASSIGNMENT:{name}": cell for name, cell in assignment.items()}}


def mturk(number, worker, answer, status="Submitted"):
    return {
        "HITId": "h",
        "AssignmentId": number,
        "WorkerId": worker,
        "AssignmentStatus": status,
        "Answer.kind": answer,
    }


def prodigy(number, worker, answer):
    return {
        "_input_hash": 1,
        "_timestamp": number,
        "_session_id": worker,
        "answer": "accept",
        "accept": [answer],
    }


def argilla(number, worker, answer, status="submitted"):
    responses = {
        "kind.responses": [answer],
        "kind.responses.users": [worker],
        "kind.responses.status": [status],
    }
    return {"id": "r", "_server_id": number, **responses}


PLATFORMS = [label_studio, label_studio_csv, zooniverse, toloka, mturk, prodigy, argilla]


def reading(rows):
    labels = read_labels(rows)
    said = [labels.answers[answer] for answer in labels.answer]
    return said, labels.worker.tolist(), labels.bought.tolist(), labels.filled.tolist(), labels.silent_turns()


@pytest.mark.parametrize("row", PLATFORMS)
@pytest.mark.parametrize("earlier", [1, 2, 3, 4])
def test_rows_given_twice_count_once(row, earlier):
    rows = [
        row(1, "ann", "x"),
        row(2, "bob", "y"),
        row(3, "ann", "y"),
        row(4, "cy", "x"),
    ]  # Ann's answers tie
    assert reading(rows)[2] == [4]
    assert reading(rows[:earlier] + rows) == reading(rows + rows[:earlier]) == reading(rows)
    assert read_labels(rows[:earlier] + rows).left_out["duplicate"] == earlier


@pytest.mark.parametrize("row", [label_studio, label_studio_csv, zooniverse, toloka, mturk, prodigy])
def test_unnamed_workers_are_told_apart_by_the_submission(row):
    rows = [row(1, None, "x"), row(2, None, "x")]
    assert reading(rows + rows)[:4] == (["x", "x"], [-1, -1], [2], [2])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (mturk(1, "ann", "x"), mturk(1, "ann", "x", "Rejected")),
        (toloka(1, "ann", "x"), toloka(1, "ann", "x", "REJECTED")),
        (mturk(1, "ann", "x", "Rejected"), mturk(1, "ann", "x", "Approved")),
        (toloka(1, "ann", "x", "REJECTED"), toloka(1, "ann", "x", "APPROVED")),
        (argilla(1, "ann", "x", "draft"), argilla(1, "ann", "y")),
        (label_studio(1, 7, "x", updated_at="2026-05-01"), label_studio(1, 7, "y", updated_at="2026-05-02")),
        (
            label_studio_csv(1, 7, "x", updated_at="2026-05-01"),
            label_studio_csv(1, 7, "y", updated_at="2026-05-02"),
        ),
    ],
)
def test_the_newer_copy_counts_wherever_it_stands(old, new):
    assert reading([old]) != reading([new])
    assert reading([old, new]) == reading([new, old]) == reading([new])


def test_a_named_worker_takes_one_place_in_a_plain_table():
    rows = [("a", "ann", "x"), ("a", "bob", "x"), ("a", "bob", "y"), ("b", "ann", None)]
    assert read_labels(rows + rows).filled.tolist() == read_labels(rows).filled.tolist() == [2, 0]
    assert read_labels([("a", None, "x")] * 2).filled.tolist() == [2]
