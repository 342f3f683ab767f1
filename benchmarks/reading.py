"""Time reading labels beside Polars' own work on the same table.

python benchmarks/reading.py     # 100, 1 million and 10 million labels
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np
import polars as pl

from planner.tables import Layout, read_labels
from planner.tables.codes import encode_items, encode_names, encode_workers
from planner.tables.labels import read_answers

LABELS_AN_ITEM = 5  # a usual overlap
FEW_WORKERS = 1_000  # a platform's regulars
MANY_WORKERS = 100_000  # volunteers, most of whom give a few labels


def make_labels(rows: int, items: int, workers: int, *, grouped: bool = False, seed: int = 0) -> pl.DataFrame:
    """Random labels with text ids."""
    random = np.random.default_rng(seed)
    item = random.integers(items, size=rows)
    return pl.DataFrame(
        {
            "item": "item-" + pl.Series(np.sort(item) if grouped else item).cast(pl.String),
            "worker": "worker-" + pl.Series(random.integers(workers, size=rows)).cast(pl.String),
            "label": pl.Series(["clean", "porn"]).gather(random.integers(2, size=rows)),
        }
    ).rechunk()


def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object], runs: int) -> None:
    """The best of each, taken in turns so that a busy spell falls on both."""
    times = [[timeit(work, number=1) for work in (ours, theirs)] for _ in range(runs)]
    mine, polars = np.min(times, axis=0)
    print(f"  {name:62}{mine * 1e3:10.1f}{polars * 1e3:10.1f}{mine / polars:8.2f}", flush=True)


def count_by_item(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.group_by("item").len()


def unmerged_codes(path: Path) -> object:
    given = read_answers(path, Layout())
    return encode_items(given.item), encode_workers(given.worker), encode_names(given.label)


def from_csv(rows: int, runs: int) -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder, "labels.csv")
        make_labels(rows, rows // LABELS_AN_ITEM, FEW_WORKERS).write_csv(path)
        theirs = partial(pl.read_csv, path)
        whole = partial(read_labels, path)
        compare("CSV to text columns / read_csv", partial(read_answers, path, Layout()), theirs, runs)
        compare("CSV to codes, before merging / read_csv", partial(unmerged_codes, path), theirs, runs)
        compare("CSV to sorted, merged codes / read_csv", whole, theirs, runs)
        compare(
            "CSV to sorted, merged codes / read_csv and group_by",
            whole,
            lambda: count_by_item(theirs()),
            runs,
        )


def from_frames(rows: int, runs: int) -> None:
    for order, workers in product(("shuffled", "grouped"), (FEW_WORKERS, MANY_WORKERS)):
        frame = make_labels(rows, rows // LABELS_AN_ITEM, workers, grouped=order == "grouped")
        name = f"Frame, {order}, {workers:,} workers / group_by"
        compare(name, partial(read_labels, frame), partial(count_by_item, frame), runs)


def with_confidences(rows: int, runs: int) -> None:
    frame = make_labels(rows, rows // LABELS_AN_ITEM, FEW_WORKERS)
    frame = frame.with_columns(confidence=np.random.default_rng(0).random(rows))
    name = "Frame, shuffled, with confidences / group_by"
    compare(name, partial(read_labels, frame), partial(count_by_item, frame), runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10**6, 10**7], help="numbers of labels")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the best of")
    arguments = parser.parse_args()
    for rows in arguments.rows:
        print(f"{f'{rows:,} labels':64}{'ours, ms':>10}{'Polars':>10}{'ratio':>8}")
        from_csv(rows, arguments.runs)
        from_frames(rows, arguments.runs)
        with_confidences(rows, arguments.runs)
