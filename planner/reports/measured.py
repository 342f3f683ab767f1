"""What there is to say about real labels: a fit, a replay, and a campaign under way."""

from typing import TYPE_CHECKING

import polars as pl

from planner.policy.display import Table, counted, joined, number, percent
from planner.reports.sections import Section, classes_table

if TYPE_CHECKING:
    from planner.learning.fitted import Fit

FEW_WORKERS = 5


def of_fit(fitted: "Fit") -> list[Section]:
    hard = (fitted.items["difficulty"] > 0.5).mean()
    words = ["The fit converged." if fitted.converged else "The fit did not converge."]
    if any(crowd.difficulty.shape[1] > 1 for crowd in fitted.crowds.values()):
        words.append(f"Most workers would get {percent(hard)} of these items wrong.")
    sections = [Section("The crowd", [classes_table(fitted.prior, fitted.crowds), *words])]
    named = fitted.workers.drop_nulls("worker").sort("skill", descending=True, maintain_order=True)
    if named.is_empty():
        return sections
    kinds = joined(
        counted(size, kind) for kind, size in named.group_by("kind", maintain_order=True).len().rows()
    )
    words = [f"There {'is' if named.height == 1 else 'are'} {kinds}."]
    words.append("Skill is 1 for a perfect worker, and 0 for one whose answers ignore the item.")
    if named.height > 2 * FEW_WORKERS:
        words.append(f"Here are the best {FEW_WORKERS} and the worst.")
        named = pl.concat([named.head(FEW_WORKERS), named.tail(FEW_WORKERS)])
    rows = [
        [str(worker), number(labels), f"{skill:z.2f}", kind]
        for worker, labels, skill, kind in named.select("worker", "labels", "skill", "kind").rows()
    ]
    return [
        *sections,
        Section("The workers", [" ".join(words), Table(["Worker", "Labels", "Skill", "Kind"], rows)]),
    ]
