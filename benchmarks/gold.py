"""What a plan costs when the pilot's gold was chosen, over what it costs with no gold.

    python benchmarks/gold.py FOLDER [--splits 20]

FOLDER is as for replay.py. Half of a set's items are a pilot, and fifty of those get their true class as gold.
The fit is not told how they were chosen. The other half are replayed.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import polars as pl

import planner

SETS = ["possent", "temp", "med_cause", "med_treat", "mammo_ffdm", "trec2011_others"]
GOLD = 50
USUAL_CAP = 10
ORDERS = 8
LABEL_COST = 0.01
PAYOFFS = {"no": {"no": 0, "yes": -1}, "yes": {"no": -5, "yes": 0}}

RIGHT = pl.when(pl.col("truth") == "yes").then("flagged").otherwise(1 - pl.col("flagged"))
# Each way takes a table of item, truth and the share of labels that flagged it, in a random order.
WAYS = {
    "none": lambda items: items.head(0),
    "random": lambda items: items.head(GOLD),
    "by class": lambda items: items.group_by("truth").head(GOLD // 2),
    "flagged": lambda items: items.sort(-pl.col("flagged"), maintain_order=True).head(GOLD),
    "disputed": lambda items: items.sort((pl.col("flagged") - 0.5).abs(), maintain_order=True).head(GOLD),
    "easy": lambda items: items.sort(-RIGHT, maintain_order=True).group_by("truth").head(GOLD // 2),
}


def read_set(folder: Path) -> tuple[pl.DataFrame, int]:
    """Each worker's first label on the items with a truth and enough labels, and the cap. "yes" is the rarer class."""
    truth = pl.read_csv(folder / "truth.csv", infer_schema=False).rename({"label": "truth"})
    labels = pl.read_csv(folder / "labels.csv", infer_schema=False).unique(
        ["item", "worker"], keep="first", maintain_order=True
    )
    labels = labels.join(truth, on="item", maintain_order="left")
    cap = min(USUAL_CAP, int(labels["item"].value_counts()["count"].median()))
    rarer = truth["truth"].value_counts().sort("count", "truth")["truth"][0]
    yes_or_no = pl.col("label", "truth").replace_strict({rarer: "yes"}, default="no")
    return labels.filter(pl.len().over("item") >= cap).with_columns(yes_or_no), cap


def dealt(labels: pl.DataFrame, cap: int, random: np.random.Generator) -> pl.DataFrame:
    """Up to `cap` of each item's labels, numbered by `turn` in a random order."""
    shuffled = labels[random.permutation(labels.height)]
    return shuffled.with_columns(turn=pl.int_range(pl.len()).over("item")).filter(pl.col("turn") < cap)


def replayed_cost(policy: planner.Policy, queues: pl.DataFrame, cap: int) -> float:
    """The mean cost of an item, buying its labels in turn until the policy stops."""
    truth = queues.select("item", "truth").unique()
    loss = pl.struct("truth", "action").map_elements(
        lambda end: -PAYOFFS[end["truth"]][end["action"]], pl.Int64
    )
    if (first := policy.decide([])).stop:
        return truth.with_columns(action=pl.lit(first.action)).select(loss.mean()).item()
    total = 0.0
    for bought in range(1, cap + 1):
        if queues.is_empty():
            break
        decided = policy.decide_table(
            queues.filter(pl.col("turn") < bought).select("item", "worker", "label")
        )
        stopped = decided.filter("stop").join(truth, on="item")
        total += stopped.select(loss.sum()).item() + stopped.height * bought * LABEL_COST
        queues = queues.join(stopped, on="item", how="anti")
    return total / truth.height


def split_costs(labels: pl.DataFrame, cap: int, seed: int) -> dict[str, float]:
    random = np.random.default_rng(seed)
    ids = random.permutation(labels["item"].unique().sort())
    drawn = pl.DataFrame({"item": ids[: len(ids) // 2]})
    pilot = dealt(labels.join(drawn, on="item", how="semi", maintain_order="left"), cap, random)
    others = labels.join(drawn, on="item", how="anti", maintain_order="left")
    queues = pl.concat(
        dealt(others, cap, random).with_columns(item=pl.format("{} {}", "item", pl.lit(order)))
        for order in range(ORDERS)
    )
    votes = pilot.group_by("item", "truth").agg(flagged=(pl.col("label") == "yes").mean())
    items = drawn.join(votes, on="item", maintain_order="left")
    costs = {}
    for way, choose in WAYS.items():
        gold = dict(choose(items).select("item", "truth").rows())
        fitted = planner.fit(pilot.select("item", "worker", "label"), gold or None)
        policy = planner.solve(fitted.problem(PAYOFFS, cost=LABEL_COST, max_labels=cap))
        costs[way] = replayed_cost(policy, queues, cap)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--sets", nargs="+", default=SETS, metavar="SET")
    given = parser.parse_args()
    folder = given.folder / "data" if (given.folder / "data").is_dir() else given.folder
    logging.disable(logging.WARNING)

    def show(name: str, figures: np.ndarray) -> None:
        print(f"{name:18}" + "".join(f"{figure:10.3f}" for figure in figures), flush=True)

    print(f"The cost with no gold, then each way's over it\n{'':18}" + "".join(f"{way:>10}" for way in WAYS))
    rows = []
    for name in given.sets:
        labels, cap = read_set(folder / name)
        costs = pl.DataFrame(split_costs(labels, cap, seed) for seed in range(given.splits)).mean().row(0)
        rows.append([costs[0], *np.divide(costs[1:], costs[0])])
        show(name, rows[-1])
    show("Geometric mean", np.exp(np.log(rows).mean(axis=0)))


if __name__ == "__main__":
    main()
