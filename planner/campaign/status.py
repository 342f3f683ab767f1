"""A campaign so far, beside its forecast."""

from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from planner import tables
from planner.batch.labelled import read_sheet
from planner.batch.table import decisions
from planner.campaign.drift import drift
from planner.campaign.orders import Ledger
from planner.model import checks
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.support.files import PathLike


@dataclass(frozen=True)
class Status:
    """Totals for the whole campaign.

    Attributes
    ----------
    items, started, finished : int
        In all; with at least one label; stopped.
    labels : int
        Bought so far, repeats included.
    spend, cost_to_finish : float
        So far; expected from here on, labels on their way included.
    forecast_spend : float
        What the plan forecast for all the items, with its 90% interval in `forecast_spend_interval`.
    labels_per_item, forecast_labels_per_item : float
        So far on the started items; forecast for a finished one.
    findings : tuple of str
        Each way in which the crowd has drifted from the plan.
    """

    items: int
    started: int
    finished: int
    labels: int
    spend: float
    cost_to_finish: float
    forecast_spend: float
    forecast_spend_interval: tuple[float, float]
    labels_per_item: float
    forecast_labels_per_item: float
    findings: tuple[str, ...]

    @property
    def projected_spend(self) -> float:
        return self.spend + self.cost_to_finish

    @property
    def drifted(self) -> bool:
        """Whether a new fit is due."""
        return bool(self.findings)


def status(
    policy: Policy,
    labels: Any,
    *,
    gold: Any = None,
    items: Any = None,
    rounds_left: int | None = None,
    ledger: PathLike | None = None,
    layout: tables.Layout | None = None,
) -> Status:
    """Compare the labels so far with what the policy forecast.

    `items` is the number of items in the whole campaign, or their table as in `Policy.decide_table`. By
    default they are those in `labels`. `ledger` is the file of `place_orders`, which counts the rounds.
    """
    checks.instance(policy, Policy, "policy")
    problem, read = policy.problem, tables.read_labels(labels, layout)
    listed = None if isinstance(items, Real) else items
    if listed is not None:
        listed = tables.read_items(listed, layout)
    known, orders = listed, None
    if ledger is not None:
        if not Path(ledger).exists():
            raise PlannerError(
                f"There is no ledger {ledger}. Give the file that planner decide --orders or place_orders wrote."
            )
        book = Ledger.read(ledger, read)
        known, rounds_left = book.with_items(policy, listed, layout), problem.max_rounds
        orders = int(book.rounds.sum() - np.count_nonzero(book.waiting))
    sheet = read_sheet(policy, read, gold, known, rounds_left, layout)
    decided, seen = decisions(sheet, spend=True), len(sheet.items)
    total = checks.count(items, "items", low=1, high=10**15) if isinstance(items, Real) else seen
    if not total:
        raise PlannerError(
            "There are no labels yet, and so no items to report on. For the forecast alone, give the "
            "campaign's size with --items (items= in Python)."
        )
    if total < seen:
        raise PlannerError(f"The tables hold {seen:,} items; items must be at least that, not {total:,}.")
    forecast = policy.forecast(items=total if listed is None else listed)
    assert forecast.interval

    started, bought = int(np.count_nonzero(read.bought)), int(read.bought.sum())
    by_source = np.diff(np.searchsorted(np.sort(sheet.outcomes), policy.observations.starts))
    # Repeats were paid for too, at the mean price of the rest.
    spend = problem.spend(by_source * bought / max(by_source.sum(), 1), started if orders is None else orders)
    low, high = forecast.interval.spend
    return Status(
        items=total,
        started=started,
        finished=int(decided["stop"].sum()),
        labels=bought,
        spend=float(spend),
        cost_to_finish=float(decided["spend_left"].sum()) + (total - seen) * forecast.spend,
        forecast_spend=total * forecast.spend,
        forecast_spend_interval=(total * low, total * high),
        labels_per_item=bought / max(started, 1),
        forecast_labels_per_item=forecast.labels,
        findings=tuple(drift(sheet)),
    )
