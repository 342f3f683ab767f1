"""A large simulated campaign through `order` and `record`, at a tenth of its size and in full."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl
from volunteers import Volunteers

import planner
from planner.support.wording import number

ITEMS = 1_000_000
GROWTH = 10  # from the smaller campaign to the larger
WARM_UP = 500  # items, so that compiling and importing are not timed
WORKERS = 3_000
CLASSES = "clean", "porn"
PREVALENCE = 0.3
SKILL = 1.4  # log-odds of a right answer, which is about 80%
SPREAD = 0.6  # of the workers' skill and of the items' ease
CAP = 12
LABEL_COST = 0.0055  # at which an item gets about five labels


class Measured(NamedTuple):
    labels: int
    waves: int
    seconds: float  # in order and record, fitting included
    cpu_seconds: float
    peak_gigabytes: float  # of the whole process, with the simulated crowd
    status_seconds: float
    decide_table_seconds: float


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.cpu_seconds = 0.0

    def timed(self, work, *arguments):
        self.seconds -= time.perf_counter()
        self.cpu_seconds -= time.process_time()
        result = work(*arguments)
        self.seconds += time.perf_counter()
        self.cpu_seconds += time.process_time()
        return result


def run(items: int) -> Measured:
    random = np.random.default_rng(0)
    volunteers = Volunteers(
        classes=CLASSES,
        truth=(random.random(items) < PREVALENCE).astype(np.int8),
        ease=random.normal(0, SPREAD, items),
        skill=random.normal(SKILL, SPREAD, (WORKERS, len(CLASSES))),
        activity=random.lognormal(size=WORKERS),
        cap=CAP,
        random=random,
    )
    with TemporaryDirectory() as folder:
        campaign = planner.Campaign.start(
            Path(folder, "campaign.db"),
            items=range(items),
            sources=[planner.Source(cost=LABEL_COST, max_labels=CAP)],
            payoffs=planner.Payoffs.for_errors(CLASSES),
        )
        running = Stopwatch()
        waves = []  # files, so that the labels take no memory here
        while (orders := running.timed(campaign.order)).height:
            labels = volunteers.fill(orders, campaign.barred)
            running.timed(campaign.record, labels)
            waves.append(Path(folder, f"{len(waves)}.parquet"))
            labels.write_parquet(waves[-1])
        status = Stopwatch()
        status.timed(campaign.status)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        labels = pl.read_parquet(waves)
        deciding = Stopwatch()
        deciding.timed(campaign.policy.decide_table, labels)
    return Measured(
        labels.height,
        len(waves),
        running.seconds,
        running.cpu_seconds,
        peak / 1e9,
        status.seconds,
        deciding.seconds,
    )


def measure(items: int) -> Measured:
    run(WARM_UP)
    return run(items)


def compare(items: int) -> None:
    sizes = items // GROWTH, items
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:  # each has its own peak
        small, large = pool.map(measure, sizes)
    rows = dict(zip(Measured._fields, zip(small, large, strict=True), strict=True))
    rows["labels_a_second"] = small.labels / small.seconds, large.labels / large.seconds
    print(f"{'Items':24}{sizes[0]:16,}{sizes[1]:16,}{'Growth':>10}")
    for name, (before, after) in rows.items():
        figures = f"{number(before, 3):>16}{number(after, 3):>16}{after / before:10.1f}"
        print(f"{name.replace('_', ' ').capitalize():24}{figures}")
