"""Whole campaigns, where nothing is free and nothing is known at the start.

    python benchmarks/campaigns.py FOLDER [--only PART ...] [--seeds 10] [--processes 1] [--cache SCRATCH]

FOLDER has the folders data and judges, as replay.py and judges.py read them. The parts:

    sets      nine public crowds, beside four other ways to run a campaign
    waves     the same, in at most eight waves
    spam      the same, with a fifth of the pool turning into spammers halfway
    judges    six tasks with model judges, beside a pilot and the best rival together
    search    a simulated search for 20 items in 200,000, beside the threshold rule
    scale     a million simulated items: speed, memory and growth
"""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import campaign_scale
import campaign_search
import judges
import numpy as np
import polars as pl
from replay import LABEL_COST, YES_NO, show
from timing import machine

from planner.adaptive.market import Market
from planner.adaptive.replaying import play_campaign
from planner.analysis.campaign_rivals import Deal, rival_results
from planner.analysis.recorded import NO_LABEL
from planner.analysis.source_rivals import EXPERT_ONLY
from planner.analysis.terms import read_terms
from planner.tables import read_labels

PARTS = ["sets", "waves", "spam", "judges", "search", "scale"]
MISSES = (1, 5)  # what one costs, where a false alarm costs 1
LARGE_SET = 250  # items; on a smaller set, learning has little to repay it
FEW_WAVES = 8
SPAMMERS = 0.2  # of the pool
JUDGE_SPLITS = 20  # of the rivals' replay


class Case(NamedTuple):
    folder: Path
    name: str
    miss: int
    seed: int

    @property
    def cell(self) -> tuple[str, str]:
        return self.name, f"miss {self.miss}"

    def dealt(self) -> Deal:
        return Deal.shuffled(*read_set(self.folder, self.name, self.miss), self.seed)


class Run(NamedTuple):
    """Means for an item, but for the waves."""

    cost: float
    labels: float
    expert: float
    wrong: float
    waves: int


@cache
def read_set(folder: Path, name: str, miss: int) -> tuple:
    """The rarer class is the positive one."""
    truth = pl.read_csv(folder / name / "truth.csv")
    positive, negative = truth["label"].value_counts().sort("count", "label")["label"]
    payoffs = {negative: {negative: 0, positive: -1}, positive: {negative: -miss, positive: 0}}
    labels = read_labels(folder / name / "labels.csv", repeats="first")
    return read_terms(labels, truth, payoffs=payoffs, cost=LABEL_COST, expert_cost=judges.EXPERT_COST)


def run_on(market: Market, **settings) -> Run:
    results = play_campaign(market, **settings)
    means = results.cost.mean(), results.labels.mean(), results.expert.mean(), 1 - results.accuracy.mean()
    return Run(*map(float, means), market.waves)


def ours(case: Case, **settings) -> Run:
    return run_on(Market(case.dealt()), **settings)


def rivals(case: Case, scratch: Path | None) -> dict[str, float]:
    stored = scratch and scratch / f"campaign-{case.name}-{case.miss}-{case.seed}.json"
    if stored and stored.exists():
        return json.loads(stored.read_text())
    costs = {
        rule: results.cost.mean() for rule, results in rival_results(case.dealt(), ordered=False).items()
    }
    if stored:
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_text(json.dumps(costs))
    return costs


class TurningMarket(Market):
    """Once `honest` labels are sold, the `turning` annotators give their `spam` [label] in place of an answer."""

    def __init__(self, dealt: Deal, turning: np.ndarray, spam: np.ndarray, honest: float) -> None:
        super().__init__(dealt)
        self.turning = turning
        self.spam = spam
        self.honest = honest

    def answers(self, labels: np.ndarray) -> np.ndarray:
        late = self.sold.sum() + np.arange(len(labels)) >= self.honest
        turned = late & self.turning[self.dealt.data.annotator[labels]]
        return np.where(turned, self.spam[labels], super().answers(labels))


def with_spammers(pair: tuple[Case, Run], kind: str) -> Run:
    """Halfway is half of the labels that the same campaign bought undisturbed."""
    case, undisturbed = pair
    dealt = case.dealt()
    data = dealt.data
    random = np.random.default_rng([case.seed, 1])  # apart from the deal's own stream
    pool = len(data.annotator_source)
    turning = random.permutation(pool) < round(SPAMMERS * pool)
    if kind == "absent":
        theirs = turning[data.annotator[dealt.queues]]
        return run_on(Market(replace(dealt, queues=np.where(theirs, NO_LABEL, dealt.queues))))
    spam = random.integers(len(data.classes), size=len(data.answer))
    if kind == "ring":
        spam[:] = np.bincount(data.truth).argmax()
    return run_on(TurningMarket(dealt, turning, spam, undisturbed.labels * len(data.truth) / 2))


@cache
def read_task(folder: Path, task: str) -> tuple:
    arguments = judges.task_arguments(folder, task)
    labels = read_labels(arguments.pop("labels"), repeats="first")
    pilot = arguments.pop("pilot")
    return *read_terms(labels, **arguments), pilot


def ours_on_task(pair: tuple[str, int], folder: Path) -> Run:
    task, seed = pair
    data, terms, _ = read_task(folder, task)
    return run_on(Market(Deal.shuffled(data, terms, seed)), ordered=task in judges.GRADED)


def pilot_and_best_rival(task: str, folder: Path, scratch: Path | None) -> float:
    """The mean cost of an item. The pilot buys every judge and the expert, and so makes no mistake."""
    data, terms, pilot = read_task(folder, task)
    stored = scratch and scratch / f"{task}-{JUDGE_SPLITS}.json"  # as judges.py keeps them
    if stored and stored.exists():
        costs = json.loads(stored.read_text())
    else:
        costs = judges.measure(folder, task, JUDGE_SPLITS, rivals=True, cache=scratch).rivals
    prices = np.array([terms.costs[name] for name in data.sources])
    every_judge = prices[data.annotator_source[data.annotator]].sum() / len(data.truth)
    share = pilot / len(data.truth)
    return share * (every_judge + terms.expert_cost) + (1 - share) * min(costs.values())


class Benchmark:
    """A method for each part."""

    def __init__(self, given: argparse.Namespace, spread: Callable) -> None:
        self.given = given
        self.spread = spread
        self.cases = [
            Case(given.folder / "data", name, miss, seed)
            for name in given.sets
            for miss in MISSES
            for seed in range(given.seeds)
        ]
        self._runs: list[Run] = []

    def each(self, work: Callable, cases: Iterable, **options) -> list:
        return list(self.spread(partial(work, **options), cases))

    def undisturbed(self) -> list[Run]:
        self._runs = self._runs or self.each(ours, self.cases)
        return self._runs

    def by_cell(self, figures: Iterable[float]) -> dict[tuple[str, str], list[float]]:
        """The mean over the seeds, for each set and miss."""
        means = np.reshape(list(figures), (-1, self.given.seeds)).mean(axis=1).tolist()
        return {case.cell: [mean] for case, mean in zip(self.cases[:: self.given.seeds], means, strict=True)}

    def over(self, costs: Iterable[float], runs: list[Run]) -> dict[tuple[str, str], list[float]]:
        below = self.by_cell(run.cost for run in runs)
        return {cell: [cost / below[cell][0]] for cell, (cost,) in self.by_cell(costs).items()}

    def show_runs(self, title: str, runs: list[Run]) -> None:
        columns = zip(Run._fields, zip(*runs, strict=True), strict=True)
        show(title, {name.capitalize(): self.by_cell(figures) for name, figures in columns}, np.mean)

    def sets(self) -> None:
        runs = self.undisturbed()
        costs = self.each(rivals, self.cases, scratch=self.given.cache)
        ratios = {rule: self.over((cost[rule] for cost in costs), runs) for rule in costs[0]}
        show("Each rule's cost over ours", ratios)
        self.show_runs("Our campaign, for an item", runs)
        sizes = {case.name: len(read_set(*case[:3])[0].truth) for case in self.cases}
        large = {
            name: [ratio for cell, (ratio,) in ratios[EXPERT_ONLY].items() if cell[0] == name]
            for name, size in sizes.items()
            if size >= LARGE_SET
        }
        if large:
            by_set, worst_set = min((geometric_mean(found), name) for name, found in large.items())
            by_miss, worst_miss = min((min(found), name) for name, found in large.items())
            print(
                f"\n{EXPERT_ONLY} over ours, on the worst set of {LARGE_SET} items or more: {by_set:.3f} "
                f"({worst_set}); taking each miss alone, {by_miss:.3f} ({worst_miss})"
            )

    def waves(self) -> None:
        runs = self.each(ours, self.cases, max_waves=FEW_WAVES)
        ratios = self.over((run.cost for run in runs), self.undisturbed())
        show("Our cost, over that with any number of waves", {f"At most {FEW_WAVES} waves": ratios})
        self.show_runs(f"In at most {FEW_WAVES} waves", runs)

    def spam(self) -> None:
        pairs = list(zip(self.cases, self.undisturbed(), strict=True))
        bases = {
            "they never turn": self.undisturbed(),
            "they were never in the pool": self.each(with_spammers, pairs, kind="absent"),
        }
        kinds = {"They toss a coin": "coin", "They all give the commonest class": "ring"}
        turned = {name: self.each(with_spammers, pairs, kind=kind) for name, kind in kinds.items()}
        for base, below in bases.items():
            rows = {name: self.over((run.cost for run in runs), below) for name, runs in turned.items()}
            show(f"Our cost with {SPAMMERS:.0%} of the pool turning halfway, over that if {base}", rows)

    def judges(self) -> None:
        folder = self.given.folder / "judges"
        tasks = self.given.tasks
        pairs = [(task, seed) for task in tasks for seed in range(self.given.seeds)]
        runs = np.reshape(self.each(ours_on_task, pairs, folder=folder), (len(tasks), self.given.seeds, -1))
        theirs = self.each(pilot_and_best_rival, tasks, folder=folder, scratch=self.given.cache)
        names = "ours", "labels", "expert", "wrong", "waves", "pilot+rival", "over ours"
        print(f"\n{'For an item':20}" + "".join(f"{name:>12}" for name in names))
        ratios = theirs / runs[..., 0].mean(axis=1)
        for task, run, rival, ratio in zip(tasks, runs.mean(axis=1), theirs, ratios, strict=True):
            print(f"{task:20}" + "".join(f"{figure:12.3f}" for figure in (*run, rival, ratio)))
        print(
            f"A pilot and the best rival, over ours: geometric mean {geometric_mean(ratios):.3f}, "
            f"lowest {min(ratios):.3f}"
        )

    def search(self) -> None:
        items = self.given.search_items
        campaign_search.show(self.each(campaign_search.measure, range(self.given.seeds), items=items), items)

    def scale(self) -> None:
        print(f"\n{machine()}")
        campaign_scale.compare(self.given.scale_items)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path)
    add("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART")
    add("--seeds", type=int, default=10)
    add("--processes", type=int, default=1, help="for every part but scale")
    add(
        "--cache",
        type=Path,
        help="keep the rivals' costs in this folder; empty it when a rival or fit changes",
    )
    add("--sets", nargs="+", default=YES_NO.split(), metavar="SET")
    add("--tasks", nargs="+", choices=judges.TASKS, default=judges.TASKS, metavar="TASK")
    add("--search-items", type=int, default=campaign_search.ITEMS, metavar="N")
    add("--scale-items", type=int, default=campaign_scale.ITEMS, metavar="N")
    given = parser.parse_args()
    with ProcessPoolExecutor(given.processes, get_context("spawn")) as pool:  # Polars does not survive a fork
        benchmark = Benchmark(given, pool.map if given.processes > 1 else map)
        # A new process starts with its parent's peak memory, so scale goes first, while that is small.
        for part in sorted(given.only, key=lambda part: part != "scale"):
            started = time.perf_counter()
            getattr(benchmark, part)()
            print(f"\n[{part}: {given.seeds} seeds, {time.perf_counter() - started:.0f} s]", flush=True)


if __name__ == "__main__":
    main()
