"""A journal is a table of labels, which also keeps its orders."""

import io
import json
import sys

import pandas as pd
import polars as pl
import pytest

from planner import PlannerError
from planner.tables import Layout, large, read_labels

OLD = {"item": 1, "worker": 7, "label": 0, "source": "crowd", "round": 1, "paid": 0, "unusable": None}
NEW = {"version": 2, "event": "ordered", "item": "é", "source": "crowd", "round": 2}
ORDER = {**NEW, "count": 2, "price": 0.05}
LINES = [
    OLD,
    ORDER,
    {**NEW, "event": "answered", "worker": "ann", "label": "né", "paid": 0.05, "confidence": 0.9},
    {**NEW, "event": "answered", "label": None, "paid": 0.05},
    {**ORDER, "item": "Total"},
    {**NEW, "item": "Total", "event": "released", "count": 2},
]


def text_of(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


@pytest.mark.parametrize("form", ["path", "input", "records", "pandas", "csv"])
def test_every_form_gives_the_labels_and_the_events(form, tmp_path, monkeypatch):
    (tmp_path / "log").write_bytes(text_of(LINES) + b" " * 99)
    pd.DataFrame(LINES, dtype=object).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text_of(LINES))))
    forms = {
        "path": tmp_path / "log",
        "input": "-",
        "records": LINES,
        "pandas": pd.DataFrame(LINES),
        "csv": tmp_path / "log.csv",
    }
    labels = read_labels(forms[form])
    assert labels.summary() == "2 labels on 3 items by 2 workers; left out: 1 blank."
    assert labels.items.to_list() == ["1", "é", "Total"]
    assert labels.confidence[1] == 0.9
    assert labels.events["paid"].to_list() == [0, None, 0.05, 0.05, None, None]
    assert labels.events["count"].to_list() == [None, 2, None, None, 2, 2]
    assert labels.events["count"].dtype == pl.Int64


def test_a_journal_with_no_answer_yet():
    labels = read_labels([ORDER])
    assert labels.summary() == "0 labels on 1 item."
    assert labels.events.height == 1


@pytest.mark.parametrize("first", [OLD, ORDER])
def test_a_last_line_cut_at_any_byte_is_ignored(first, tmp_path):
    last = text_of(LINES[2:3])
    for length in range(len(last) - 1):
        (tmp_path / "log.jsonl").write_bytes(text_of([first]) + last[:length] + b"  \n")
        assert read_labels(tmp_path / "log.jsonl").events.height == 1


def test_a_journal_whose_only_line_was_cut_is_empty(tmp_path):
    (tmp_path / "log").write_bytes(text_of([ORDER])[:-9])
    assert read_labels(tmp_path / "log").summary() == "0 labels on 0 items."


@pytest.mark.parametrize(
    "text", [text_of([OLD]) + b'{"it\n' + text_of([OLD]), b'{"item": 1, "label": 0}\n{"it']
)
def test_other_damage_is_refused(text, tmp_path):
    (tmp_path / "log.jsonl").write_bytes(text)
    with pytest.raises(PlannerError, match="damaged or cut short"):
        read_labels(tmp_path / "log.jsonl")


def test_tables_that_only_resemble_a_journal():
    assert read_labels([OLD]).events is not None
    assert read_labels([OLD], Layout(format="table")).events is None
    assert read_labels([{**OLD, "paid": True}]).events is None
    assert read_labels([{**OLD, "round": "pilot"}]).events is None


def test_a_journal_is_never_split():
    lazy = pl.LazyFrame([OLD] * 9)
    assert large.count_parts(lazy, Layout(), 3) == 1
    assert large.count_parts(lazy, Layout(format="table"), 3) == 3
