"""A wave: the orders to place now, within a budget, a limit on labels, or what one worker can do."""

import logging
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import polars as pl

from planner.batch.labelled import LabelledItems
from planner.batch.table import CHUNK, as_frame, decide_all
from planner.deciding import budget as budgets
from planner.deciding.decide import Decisions
from planner.deciding.observations import Annotator, ObservationModel
from planner.deciding.workers import appraise
from planner.log.accounts import Accounts
from planner.model import checks
from planner.model.checks import Floats, Ints
from planner.model.names import id_key, listing, name_key
from planner.support.errors import PlannerError
from planner.support.parallel import in_chunks


@dataclass(frozen=True, eq=False)
class Wave:
    """The decisions for all the items, of which only those in the wave have an order.

    Attributes
    ----------
    queue : array or None
        In a ranked wave, its rows from the best down.
    merits : dict
        The columns that it was ranked by.
    committed : float or None
        Under a total budget, what has been spent or is on order, this wave included.
    """

    labelled: LabelledItems
    decisions: Decisions
    queue: Ints | None
    merits: dict[str, Floats]
    committed: float | None

    def frame(self, **more: Any) -> pl.DataFrame:
        """All the items or, if ranked, the queue. `more` are further columns, with an entry for every item."""
        frame = as_frame(self.labelled, self.decisions)
        frame = frame.with_columns(pl.Series(name, values) for name, values in (self.merits | more).items())
        if "worth" in self.merits:
            frame = frame.drop("worker", strict=False)
        return frame if self.queue is None else frame[self.queue]


def next_wave(
    labelled: LabelledItems,
    *,
    budget: float | None = None,
    ranked: bool = False,
    limit: int | None = None,
    worker: Any = None,
) -> Wave:
    """A `limit` or a `worker` makes the wave `ranked`. A `budget` counts only where there is an order log."""
    problem = labelled.decider.problem
    accounts = labelled.accounts
    limit = None if limit is None else checks.count(limit, "limit", high=checks.MAX_ITEMS)
    annotator = None if worker is None else _known_annotator(labelled.decider.observations, worker)
    ranked = ranked or limit is not None or worker is not None
    budgeted = budget is not None and accounts is not None
    decisions = decide_all(labelled, spend=budgeted or (ranked and worker is None))
    if budget is not None and accounts is not None:
        committed = float(accounts.committed().sum())
        left = budgets.money_left(budget, committed)
        wanted = accounts.allowance(decisions.order, problem)
        decisions.hold(wanted > max(left, 0))
        budgets.keep_within(problem, decisions, left=left, promised=accounts.promised().sum())
    queue = None
    merits: dict[str, Floats] = {}
    if annotator is not None:
        merits = {"worth": _worth(labelled, decisions, worker, annotator)}
        queue = _queue(labelled, decisions, merits["worth"], limit, count_items=True)
    elif ranked:
        merits = _gains(decisions)
        queue = _queue(labelled, decisions, merits["gain_per_cost"], limit, count_items=False)
    if not budgeted:
        return Wave(labelled, decisions, queue, merits, None)
    price = float(budgets.prices(problem, decisions).sum())
    budgets.stop_unaffordable(decisions, wanted, left - price)
    return Wave(labelled, decisions, queue, merits, committed + price)


def standing(
    labelled: LabelledItems, accounts: Accounts, budget: float | None, *, spend: bool = False
) -> Decisions:
    """The decisions when nothing is being ordered. An item stops if a total budget cannot pay for its next order."""
    decisions = decide_all(labelled, spend=spend)
    if budget is not None:
        wanted = accounts.allowance(decisions.order, labelled.decider.problem)
        decisions.hold(wanted > 0)
        budgets.stop_unaffordable(decisions, wanted, budgets.money_left(budget, accounts.committed().sum()))
    return decisions


def _gains(decisions: Decisions) -> dict[str, Floats]:
    assert decisions.spend_left is not None
    return {"spend_left": decisions.spend_left, "gain_per_cost": decisions.gain_per_cost}


def _queue(
    labelled: LabelledItems, decisions: Decisions, merit: Floats, limit: int | None, *, count_items: bool
) -> Ints:
    """The rows with an order and a merit, best first, as far as the limit reaches. Other orders are held."""
    add = decisions.order.sum(axis=1)
    rows = np.flatnonzero((add > 0) & ~np.isnan(merit))
    candidates = pl.DataFrame({"row": rows, "merit": merit[rows], "item": labelled.items.gather(rows)})
    queue = candidates.sort("merit", "item", descending=[True, False])["row"].to_numpy()
    if limit is not None:
        queue = queue[:limit] if count_items else queue[add[queue].cumsum() <= limit]
    others = np.full(len(add), True)
    others[queue] = False
    decisions.hold(others)
    return queue


def _worth(labelled: LabelledItems, decisions: Decisions, worker: Any, annotator: Annotator) -> Floats:
    """[item]: how much this worker's label lowers the loss to come; NaN where the order is not theirs to take."""
    decider = labelled.decider
    price = decider.stages.price(decider.stages.single(annotator.source))
    worth = np.full(len(labelled), np.nan)

    def fill(rows: slice) -> None:
        wanted = np.flatnonzero(decisions.order[rows, annotator.source])
        for situation in decider.cache.situations(labelled.states(rows)[wanted]):
            size = len(situation.rows)
            loss, _ = appraise(
                decider.observations, situation, np.arange(size), np.tile(annotator, (size, 1))
            )
            _, planned = situation.going_on()
            worth[rows.start + wanted[situation.rows]] = np.where(
                loss < np.inf, planned - (loss - price), np.nan
            )

    in_chunks(fill, len(labelled), CHUNK)
    labels = labelled.labels
    codes = [code for code, name in enumerate(labels.workers) if id_key(name) == id_key(worker)]
    worth[labels.item[np.isin(labels.worker, codes)]] = np.nan
    worth[[item for item, who, _ in labels.silent_turns() if id_key(who) == id_key(worker)]] = np.nan
    return worth


def _known_annotator(observations: ObservationModel, worker: Any) -> Annotator:
    """A name that a team does not have is a slip if it is close to one that it has, and otherwise a stranger's."""
    members = [observations.member_name(1 << place) for place in range(len(observations.stages.members))]
    known = any(id_key(worker) in crowd.positions for crowd in observations.crowds)
    if known or not members or name_key(worker) in map(name_key, observations.names):
        return observations.annotator(worker)
    by_key = {name_key(name): name for name in members}
    near = get_close_matches(name_key(worker), by_key, n=1)
    hint = f" Did you mean {by_key[near[0]]!r}?" if near else ""
    others = [number for number, source in enumerate(observations.problem.sources) if not source.team]
    has_pool = any(observations.sole_annotator(number) is None for number in others)
    # In a pool, a name like a member's may well be someone else's. Beside a model, a stranger would be taken for it.
    if name_key(worker) in by_key or (not has_pool and (near or others)):
        raise PlannerError(
            f"Unknown worker {worker!r}.{hint} The team is {listing(members)}. "
            "For a new member, add them to the crowd and plan again."
        )
    logging.getLogger("planner").warning(
        f"{worker!r} is not in the plan's team ({listing(members)}), and so counts as a newcomer.{hint}"
    )
    return observations.annotator(worker)
