"""Time reading labels beside Polars' own work on the same table.

python benchmarks/reading.py            # 1 and 10 million labels
python benchmarks/reading.py --peak     # peak memory on 100 million labels in Parquet
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from planner.tables import Layout, partitions, read_labels
from planner.tables.labels import read_answers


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


def best_time(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object], runs: int) -> None:
    mine, polars = best_time(ours, runs), best_time(theirs, runs)
    print(f"{name:58}{mine * 1e3:10.1f}{polars * 1e3:10.1f}{mine / polars:8.2f}", flush=True)


def count_by_item(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.group_by("item").len()


def speed(sizes: list[int], runs: int) -> None:
    print(f"{'':58}{'ours, ms':>10}{'Polars':>10}{'ratio':>8}")
    for rows in sizes:
        for grouped in (False, True):
            for workers in (1_000, 100_000):
                frame = make_labels(rows, rows // 5, workers, grouped=grouped)
                name = f"{rows:,} {'grouped' if grouped else 'shuffled'}, {workers:,} workers"
                compare(f"{name}: group_by", partial(read_labels, frame), partial(count_by_item, frame), runs)
        with TemporaryDirectory() as folder:
            path = Path(folder, "labels.csv")
            make_labels(rows, rows // 5, 1_000).write_csv(path)
            theirs = partial(pl.read_csv, path)
            compare(
                f"{rows:,} in CSV, to columns: read_csv", partial(read_answers, path, Layout()), theirs, runs
            )
            compare(f"{rows:,} in CSV, to merged codes: read_csv", partial(read_labels, path), theirs, runs)


def write_folder(folder: str, rows: int, files: int = 50) -> None:
    for number in range(files):
        make_labels(rows // files, rows // 5, 10_000, seed=number).write_parquet(
            Path(folder, f"{number}.parquet")
        )


def peak(rows: int) -> None:
    with TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # so that making the files is not counted
            pool.submit(write_folder, folder, rows).result()
        start = time.perf_counter()
        read = sum(int(read_labels(part).bought.sum()) for part in partitions(folder))
        seconds = time.perf_counter() - start
    used = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{read:,} labels from Parquet in {seconds:.1f} s, at a peak of {used / 1e9:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", help="numbers of labels")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the best of")
    parser.add_argument("--peak", action="store_true", help="measure peak memory instead")
    arguments = parser.parse_args()
    if arguments.peak:
        peak(arguments.rows[0] if arguments.rows else 100_000_000)
    else:
        speed(arguments.rows or [100, 1_000_000, 10_000_000], arguments.runs)
