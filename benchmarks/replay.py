"""Replay our policy and every rival rule on public crowds, and print each figure by set and overall.

    python benchmarks/replay.py FOLDER [--splits 20] [--only rivals classes gold choice rounds]

FOLDER, or FOLDER/data, has a folder for each set with labels.csv (item, worker, label) and truth.csv (item, label).
"""

import argparse
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import planner
from planner.analysis.rivals import TEXTBOOK_PLAN
from planner.analysis.scores import OURS

YES_NO = "adult_binary possent temp bluebird med_cause med_treat trec2011_others trec2011_vuurens mammo_ffdm"
MORE_CLASSES = "adult face web music"
# The cost of a miss, and the prevalence if it is not the set's own. A false alarm costs 1.
SETTINGS = {"even": (1, None), "moderation": (50, 1 / 21), "needle": (20, 1 / 100)}
LABEL_COST = 0.01
LITTLE_GOLD = 50

Replays = dict[tuple[str, str], planner.Replay]  # by set and setting


def stakes(truth: Path, setting: str) -> dict:
    """The payoffs and prior of a setting. The rarer class is the positive one."""
    counts = pl.read_csv(truth)["label"].value_counts().sort("count", "label")
    (positive, negative) = counts["label"]
    (miss, share) = SETTINGS[setting]
    payoffs = {negative: {negative: 0, positive: -1}, positive: {negative: -miss, positive: 0}}
    return {"payoffs": payoffs, "prior": share and {negative: 1 - share, positive: share}}


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def show(
    title: str, rows: dict[str, dict[tuple[str, str], list[float]]], average: Callable = geometric_mean
) -> None:
    """A row for each figure: overall, by set and by setting."""
    cases = list(next(iter(rows.values())))
    columns = dict.fromkeys([case[0] for case in cases] + [case[1] for case in cases])
    print(
        f"\n{title}\n{'':34}{'overall':>8}"
        + "".join(f"{name.removeprefix('trec2011_')[:9]:>10}" for name in columns)
    )
    for label, figures in rows.items():
        overall = average([x for values in figures.values() for x in values])
        parts = (
            average([x for case, values in figures.items() if name in case for x in values])
            for name in columns
        )
        print(f"{label:34}{overall:8.3f}" + "".join(f"{part:10.3f}" for part in parts), flush=True)


def each(replays: Replays, figure: Callable) -> dict[tuple[str, str], list[float]]:
    return {case: np.ravel(figure(replayed)).tolist() for case, replayed in replays.items()}


def over(replays: Replays, base: Replays) -> dict[tuple[str, str], list[float]]:
    return {case: [replayed.ours.cost / base[case].ours.cost] for case, replayed in replays.items()}


def show_rivals(title: str, replays: Replays) -> None:
    rules = list(next(iter(replays.values())).scores)[1:]
    rows = {rule: each(replays, lambda r, rule=rule: r.scores[rule].ratio) for rule in rules}
    show(f"{title}: each rule's cost over ours", rows)
    ours = {"Cost": each(replays, lambda r: r.ours.cost), "Labels": each(replays, lambda r: r.ours.labels)}
    show("Our mean for an item", ours, np.mean)


def show_forecasts(replays: Replays) -> None:
    def error(score) -> float:
        return max(score.cost / score.forecast, score.forecast / score.cost)

    rows = {rule: each(replays, lambda r, rule=rule: error(r.scores[rule])) for rule in (OURS, TEXTBOOK_PLAN)}
    show("Forecast error: the larger of actual over forecast and its inverse", rows)
    show("Our 90% interval", {"Share of splits covered": each(replays, lambda r: r.coverage)}, np.mean)
    width = each(replays, lambda r: (r.splits["high"] - r.splits["low"]) / r.splits["forecast"])
    show("Its width", {"Median, over the forecast": width}, np.median)


def main() -> None:
    parts = ["rivals", "classes", "gold", "choice", "rounds"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--yes-no", nargs="+", default=YES_NO.split(), metavar="SET")
    parser.add_argument("--more-classes", nargs="+", default=MORE_CLASSES.split(), metavar="SET")
    given = parser.parse_args()
    folder = given.folder / "data" if (given.folder / "data").is_dir() else given.folder

    def run(name: str, **options) -> planner.Replay:
        tables = folder / name / "labels.csv", folder / name / "truth.csv"
        return planner.replay(*tables, cost=LABEL_COST, splits=given.splits, **options)

    @cache
    def yes_no(**options) -> Replays:
        cases = [(name, setting) for name in given.yes_no for setting in SETTINGS]
        return {(n, s): run(n, **stakes(folder / n / "truth.csv", s), **options) for n, s in cases}

    for part in given.only:
        started = time.perf_counter()
        if part == "rivals":
            show_rivals("Yes/no sets", yes_no())
            show_forecasts(yes_no())
            print(
                "\nMuch of the gain over majority of 3 comes from weighing workers and payoffs: see the best fixed "
                "count.\nThe last three rules are close to ours. Against them the gain is a forecast that holds, "
                "and no tuning."
            )
        elif part == "classes":
            replays = {(name, "even"): run(name) for name in given.more_classes}
            show_rivals("More classes", replays)
            show_forecasts(replays)
        elif part == "gold":
            show_rivals(f"Only {LITTLE_GOLD} gold items", yes_no(pilot_gold=LITTLE_GOLD))
            show_forecasts(yes_no(pilot_gold=LITTLE_GOLD))
        elif part == "choice":
            chosen = yes_no(choose_workers=True)
            show_rivals("Choosing workers, rivals asking the most skilled first", chosen)
            show("Our cost", {"With choice over without": over(chosen, yes_no())})
        else:
            rows = {f"{n} rounds": over(yes_no(max_rounds=n, rivals=False), yes_no()) for n in (2, 3)}
            show("Our cost in rounds, over one label at a time", rows)
        print(f"\n[{part}: {given.splits} splits, {time.perf_counter() - started:.0f} s]", flush=True)


if __name__ == "__main__":
    main()
