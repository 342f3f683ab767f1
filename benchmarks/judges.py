"""Replay our policy and its rivals on six tasks with model judges and an expert.

    python benchmarks/judges.py FOLDER [--splits 20] [--only TASK ...] [--no-rivals | --cache SCRATCH]

FOLDER, or FOLDER/judges, has a folder for each set with labels.csv (item, source, label and perhaps confidence),
truth.csv (item, label) and prices.csv (source, cost).
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

import polars as pl

import planner

YES_NO = "relevance-yes-no"
TASKS = [YES_NO, "relevance", "preference", "judgebench", "stars", "misinfo"]
GRADED = {"relevance", "stars"}
EXPERT_COST = 0.25  # where a mistake costs 1
GRADE_COST = 0.5  # for each grade of distance
LARGEST_PILOT = 500  # items; a smaller set gives half of its own
TOP_GRADE = 3  # of relevance; three answers are above it
RELEVANT = 2  # the lowest true grade that is a yes


class Row(NamedTuple):
    cost: float
    forecast: float
    coverage: float
    rivals: dict[str, float]

    @property
    def ratio(self) -> float:
        return min(self.rivals.values()) / self.cost

    @property
    def forecast_error(self) -> float:
        return max(self.cost / self.forecast, self.forecast / self.cost)


def task_arguments(folder: Path, task: str) -> dict:
    """All that `planner.replay` needs for a task."""
    name = "relevance" if task == YES_NO else task
    labels = pl.read_csv(folder / name / "labels.csv", infer_schema_length=None)
    truth = pl.read_csv(folder / name / "truth.csv")
    if name == "relevance":
        labels = labels.with_columns(pl.col("label").clip(upper_bound=TOP_GRADE))
    if task == YES_NO:
        truth = truth.with_columns(
            label=pl.when(pl.col("label") >= RELEVANT).then(pl.lit("yes")).otherwise(pl.lit("no"))
        )
    classes = truth["label"].unique().sort().to_list()
    payoffs = planner.Payoffs.for_errors(classes)
    if task in GRADED:
        payoffs = {true: {said: -GRADE_COST * abs(true - said) for said in classes} for true in classes}
    return {
        "labels": labels,
        "gold": truth,
        "payoffs": payoffs,
        "cost": dict(pl.read_csv(folder / name / "prices.csv").rows()),
        "expert_cost": EXPERT_COST,
        "ordered": task in GRADED,
        "pilot": min(LARGEST_PILOT, truth.height // 2),
    }


def measure(folder: Path, task: str, splits: int, *, rivals: bool, cache: Path | None) -> Row:
    stored = cache and cache / f"{task}-{splits}.json"
    known = stored and stored.exists()
    replayed = planner.replay(**task_arguments(folder, task), splits=splits, rivals=rivals and not known)
    costs = {rule: score.cost for rule, score in replayed.scores.items() if score is not replayed.ours}
    if known:
        costs = json.loads(stored.read_text())
    elif stored:
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_text(json.dumps(costs))
    return Row(replayed.ours.cost, replayed.ours.forecast, replayed.coverage, costs)


def show(task: str, row: Row, seconds: float) -> None:
    print(f"\n{task} [{seconds:.0f} s of CPU]")
    print(f"  {'Ours':24}{row.cost:.4f}")
    print(
        f"  {'Our forecast':24}{row.forecast:.4f}   error {row.forecast_error:.3f}, covers {row.coverage:.0%}"
    )
    for rule, cost in row.rivals.items():
        print(f"  {rule:24}{cost:.4f}")
    if row.rivals:
        print(f"  {'Best rival over ours':24}{row.ratio:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS)
    saving = parser.add_mutually_exclusive_group()
    saving.add_argument("--no-rivals", dest="rivals", action="store_false", help="replay our policy alone")
    saving.add_argument(
        "--cache", type=Path, help="keep the rivals' costs in this folder; empty it when a rival changes"
    )
    given = parser.parse_args()
    folder = given.folder / "judges" if (given.folder / "judges").is_dir() else given.folder

    rows = []
    for task in given.only:
        started = time.process_time()
        rows.append(measure(folder, task, given.splits, rivals=given.rivals, cache=given.cache))
        show(task, rows[-1], time.process_time() - started)
    print(f"\nOver {len(rows)} tasks, with {given.splits} splits each")
    if given.rivals:
        ratios = [row.ratio for row in rows]
        print(
            f"  Best rival over ours: geometric mean {geometric_mean(ratios):.3f}, lowest {min(ratios):.3f}"
        )
    print(f"  Our cost: geometric mean {geometric_mean(row.cost for row in rows):.4f}")
    print(f"  Forecast error: {geometric_mean(row.forecast_error for row in rows):.3f}")
    print(f"  Splits that the 90% interval covers: {fmean(row.coverage for row in rows):.0%}")


if __name__ == "__main__":
    main()
