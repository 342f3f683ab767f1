"""A row of totals is dropped, and an item called Total is not."""

import pandas as pd
import polars as pl
import pytest

from planner.tables import read_items, read_labels

TABLE = {"item": ["a", "b", "Total"], "stakes": [1, 2, 3], "label": ["x", "y", None]}


@pytest.mark.parametrize(
    "reader", [lambda table: read_items(table)["item"], lambda table: read_labels(table).items]
)
def test_only_a_spreadsheet_has_a_footer(reader, tmp_path, caplog):
    frame = pl.DataFrame(TABLE)
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_ndjson(tmp_path / "t.jsonl")
    for table in (TABLE, frame, frame.to_dicts(), pd.DataFrame(TABLE), *tmp_path.iterdir()):
        assert reader(table).to_list() == ["a", "b", "Total"]
    assert not caplog.text
    frame.write_csv(tmp_path / "t.csv")
    frame.write_excel(tmp_path / "t.xlsx")
    for name in ("t.csv", "t.xlsx"):
        caplog.clear()
        assert reader(tmp_path / name).to_list() == ["a", "b"]
        assert "'Total', is ignored as a footer" in caplog.text


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("item,stakes\na,1\nb,2\nTotal,\n", 2),
        ("item;stakes\na;0,333\nb;0,333\nGrand total;0,67\n", 2),
        ("item\na\nb\n```\n", 2),
        ("item,stakes\na,1\nb,2\nTotal,5\n", 3),
        ("item,text\na,x\nb,y\nTotal,an oil company\n", 3),
        ("item\nsum\nwhole\ntotal\n", 3),
        ("item,stakes\nTotal,0\n", 1),
    ],
)
def test_the_other_cells_tell_a_total_from_an_item(text, items, tmp_path, caplog):
    (tmp_path / "items.csv").write_text(text)
    assert read_items(tmp_path / "items.csv").height == items
    assert "The last row" in caplog.text
    assert read_items(tmp_path / "items.csv", footer=False).height == text.count("\n") - 1


def test_a_labelled_item_called_total_is_kept(tmp_path):
    (tmp_path / "labels.csv").write_text("item,label\na,x\nTotal,0\n")
    assert read_labels(tmp_path / "labels.csv").summary() == "2 labels on 2 items."


@pytest.mark.parametrize(("last", "items"), [("Total,,0.10,", ["h"]), ("Total,bob,0.05,x", ["h", "Total"])])
def test_an_export_may_have_gained_a_total(last, items, tmp_path):
    (tmp_path / "batch.csv").write_text(f"HITId,WorkerId,Reward,Answer.kind\nh,ann,0.10,x\n{last}\n")
    assert read_labels(tmp_path / "batch.csv").items.to_list() == items
