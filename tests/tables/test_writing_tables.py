"""Output that is safe to open, and tables in parts."""

import csv
import random
import tempfile

import numpy as np
import polars as pl
import pytest

from planner.support.errors import PlannerError
from planner.tables import (
    Layout,
    is_large,
    read_items,
    read_labels,
    refuse_overwrite,
    write_table,
)
from planner.tables.large import count_parts, scan, split
from planner.tables.loading import load

SUFFIXES = ["csv", "tsv", "parquet", "jsonl"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("seed", range(5))
def test_every_string_comes_back(tmp_path, suffix, seed):
    pick = random.Random(seed)
    cells = ["".join(pick.choices("''=+-@1. \t\r\n\",;é", k=pick.randint(0, 4))) for _ in range(500)]
    frame = pl.DataFrame({"item": cells, "label": cells[::-1], "=header": [None, *cells[1:]]})
    write_table(frame, tmp_path / f"out.{suffix}")
    assert load(tmp_path / f"out.{suffix}", Layout()).frame().equals(frame)


def test_formulas_are_escaped_and_counted(tmp_path):
    risky, harmless = ["=1+1", "@x", "+x", "-1+1", " =1", "\tx", "'=1"], ["-1", "-.5e-3", "'tis", "a=b"]
    frame = pl.DataFrame({"item": risky + harmless, "@n": -1.5}).cast({"item": pl.Categorical})
    assert write_table(frame, tmp_path / "out.csv") == len(risky) + 1
    with open(tmp_path / "out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["item", "'@n"]
    assert rows == [[cell, "-1.5"] for cell in ["'" + cell for cell in risky] + harmless]
    assert write_table(frame, tmp_path / "out.parquet") == 0


def test_standard_output(capsys):
    assert write_table(pl.DataFrame({"item": ["=é"]}), "-") == 1
    assert capsys.readouterr().out == "item\n'=é\n"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_parts_are_written_as_one_table_or_not_at_all(tmp_path, suffix):
    def parts(fail):
        yield from (pl.DataFrame({"item": [name], "action": "keep"}) for name in "ab")
        if fail:
            raise PlannerError("stopped")

    path = tmp_path / f"out.{suffix}"
    write_table(parts(fail=False), path)
    with pytest.raises(PlannerError, match="stopped"):
        write_table(parts(fail=True), path)
    assert read_items(path).rows() == [("a", "keep"), ("b", "keep")]
    assert list(tmp_path.iterdir()) == [path]


def test_an_unknown_suffix(tmp_path):
    with pytest.raises(PlannerError, match=r"\.csv, \.tsv"):
        write_table(pl.DataFrame({"item": [1]}), tmp_path / "out.xlsx")


def test_an_input_is_never_the_output(tmp_path):
    folder, labels = tmp_path / "parts", tmp_path / "labels.csv"
    folder.mkdir()
    labels.touch()
    (tmp_path / "soft").symlink_to(labels)
    (tmp_path / "hard").hardlink_to(labels)
    inputs = [None, "-", pl.DataFrame(), labels, str(folder)]
    for name in ("parts/../labels.csv", "soft", "hard", "parts/new/out.csv"):
        with pytest.raises(PlannerError, match="input"):
            refuse_overwrite(tmp_path / name, inputs)
    for output in (tmp_path / "parts.csv", "-", None):
        refuse_overwrite(output, inputs)


def decoded(labels):
    coded = zip(labels.item.tolist(), labels.worker, labels.answer, strict=True)
    return [(labels.items[item], labels.workers[who], labels.answers[said]) for item, who, said in coded]


@pytest.mark.parametrize("repeats", ["merge", "first"])
def test_partitions_give_the_same_labels(tmp_path, repeats):
    draw = np.random.default_rng(0).integers
    ids = [f"{' ' * draw(2)}{draw(300)}" for _ in range(5000)]
    frame = pl.DataFrame(
        {"Task ": ids, "worker": draw(9, size=5000), "label": draw(2, size=5000), "text": "x"}
    )
    for number, part in enumerate(frame.iter_slices(2000)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    (tmp_path / "_hidden.parquet").touch()
    expected = sorted(decoded(read_labels(frame, repeats=repeats)))
    assert sorted(decoded(read_labels(tmp_path, repeats=repeats))) == expected
    for table in (tmp_path, frame.lazy()):
        parts = [
            read_labels(part, repeats=repeats)
            for part in split(scan(table), Layout(), count_parts(scan(table), Layout(), 1000))
        ]
        assert is_large(table) and len(parts) == 5
        assert sorted(row for part in parts for row in decoded(part)) == expected
    assert not any(map(is_large, (frame, "-", tmp_path / "0.parquet", tmp_path / "absent.csv")))


def test_folder_names_are_columns(tmp_path):
    for worker in ("007", "7"):
        (tmp_path / f"worker={worker}").mkdir()
        pl.DataFrame({"item": [1], "label": ["a"]}).write_parquet(tmp_path / f"worker={worker}" / "0.parquet")
    assert read_labels(tmp_path).workers == ["007", "7"]


def test_partitions_leave_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    parts = split(pl.LazyFrame({"item": range(9), "label": 1}), Layout(), 5)
    next(parts)
    parts.close()
    assert not list(tmp_path.iterdir())
    assert count_parts(pl.LazyFrame({"item": [], "label": []}), Layout(), 2) == 1
