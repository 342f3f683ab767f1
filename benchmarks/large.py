"""Peak memory of `decide_table` on a folder of Parquet files, written to one Parquet file.

python benchmarks/large.py     # 100 million labels; needs about 6 GB free in the temporary folder
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from reading import make_labels

import planner

FILES, WORKERS = 50, 10_000


def write_labels(folder: Path, rows: int) -> None:
    """Five labels an item on average, with each item's scattered over the files."""
    folder.mkdir()
    for number in range(FILES):
        make_labels(rows // FILES, rows // 5, WORKERS, seed=number).write_parquet(
            folder / f"{number}.parquet"
        )


def make_policy() -> planner.Policy:
    skills = {
        f"worker-{n}": {"clean": 0.7 + n % 25 / 100, "porn": 0.7 + n % 23 / 100} for n in range(WORKERS)
    }
    payoffs = planner.Payoffs({"clean": {"accept": 1, "reject": -1}, "porn": {"accept": -100, "reject": 0}})
    source = planner.Source(planner.Crowd.from_workers(skills), cost=0.05)
    return planner.solve(planner.Problem(payoffs, prior={"clean": 20, "porn": 1}, sources=[source]))


def measure(rows: int) -> None:
    with TemporaryDirectory() as scratch:
        labels, output = Path(scratch, "labels"), Path(scratch, "decisions.parquet")
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # so that making the files is not counted
            pool.submit(write_labels, labels, rows).result()
        policy, start = make_policy(), time.perf_counter()
        policy.decide_table(labels, output=output)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        items, counted = pl.scan_parquet(output).select(pl.len(), pl.sum("labels")).collect().row(0)
    print(f"{rows:,} labels ({counted:,} after merging repeats) on {items:,} items")
    print(f"decided in {seconds:.1f} s, at a peak of {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000_000, help="number of labels")
    measure(parser.parse_args().rows)
