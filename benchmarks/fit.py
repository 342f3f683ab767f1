"""`planner.fit` beside Crowd-Kit's DawidSkene: accuracy with no gold, then time and memory on a million labels.

    python benchmarks/fit.py [FOLDER]

FOLDER is as for replay.py. Without it, only the timings run.
"""

import argparse
import logging
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from crowdkit.aggregation import DawidSkene

import planner

SETS = ["product", "possent", "adult", "bluebird", "face", "web", "music"]
REPEATS = 3


def ours(labels: pd.DataFrame) -> pd.Series:
    return planner.fit(labels).items.set_index("item")["label"]


def dawid_skene(labels: pd.DataFrame) -> pd.Series:
    return DawidSkene(n_iter=100).fit_predict(labels.rename(columns={"item": "task"}))


METHODS = {"planner.fit": ours, "DawidSkene": dawid_skene}


def accuracy(found: pd.Series, truth: pd.Series) -> float:
    return float((found.reindex(truth.index) == truth).mean())


def simulated(items: int, workers: int, spread: float) -> tuple[pd.DataFrame, pd.Series]:
    """Five yes/no labels on each item, shuffled. `spread` is the items' difficulty in log-odds."""
    random = np.random.default_rng(0)
    truth = (random.random(items) < 0.2).astype(int)
    ease = spread * random.standard_normal(items)
    skill = random.normal(1.8, 0.8, (workers, 2)) * (random.random((workers, 1)) > 0.1)
    item = random.permutation(5 * items) // 5
    worker = random.integers(workers, size=len(item))
    right = random.logistic(size=len(item)) < skill[worker, truth[item]] + ease[item]
    label = np.where(right, truth[item], 1 - truth[item])
    return pd.DataFrame({"item": item, "worker": worker, "label": label}), pd.Series(truth)


def megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure(method: Callable, *size: float) -> tuple[float, float, float]:
    """The best time, the most memory added (Linux only) and the accuracy."""
    method(simulated(500, 20, 1.0)[0])  # compile
    labels, truth = simulated(*size)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    times = []
    added = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        found = method(labels)
        times.append(time.perf_counter() - started)
        added.append(megabytes("VmHWM") - before)
    return min(times), added[0], accuracy(found, truth)


def starting_again() -> tuple[float, float]:
    """Seconds to fit a million labels afresh, and from a fit of nine tenths of their items."""
    labels = simulated(200_000, 1_000, 1.0)[0]
    earlier = planner.fit(labels[labels["item"] < 180_000])

    def seconds(start: planner.Fit | None) -> float:
        return min(timeit.repeat(lambda: planner.fit(labels, start=start), number=1, repeat=REPEATS))

    return seconds(None), seconds(earlier)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    logging.disable(logging.WARNING)
    if folder:
        folder = folder / "data" if (folder / "data").is_dir() else folder
        table = pd.DataFrame()
        for name in SETS:
            labels, truth = (pd.read_csv(folder / name / file) for file in ("labels.csv", "truth.csv"))
            table[name] = {
                m: accuracy(run(labels), truth.set_index("item")["label"]) for m, run in METHODS.items()
            }
        print(f"Accuracy with no gold\n{table.assign(mean=table.mean(axis=1)).round(3).to_string()}\n")
    print(f"{'A million labels':41}{'seconds':>9}{'MB added':>10}{'accuracy':>10}")
    for workers, spread in [(1_000, 0.0), (1_000, 1.0), (10_000, 1.0), (100_000, 1.0)]:
        for name, method in METHODS.items():
            with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as fresh:
                seconds, added, right = fresh.submit(measure, method, 200_000, workers, spread).result()
            case = f"{workers:,} workers, {'hard items' if spread else 'independent'}"
            print(f"{case:29}{name:12}{seconds:9.2f}{added:10.0f}{right:10.4f}", flush=True)
    print("\n1,000 workers afresh: {:.2f} s; from an earlier fit: {:.2f} s".format(*starting_again()))


if __name__ == "__main__":
    main()
