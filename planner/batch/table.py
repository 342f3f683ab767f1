"""Deciding a whole table, and ranking its open items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from planner.batch.labelled import Sheet
from planner.deciding.groups import groups
from planner.deciding.plans import Group, still_to_order, why_stop
from planner.deciding.workers import loss_with
from planner.engine.stages import bits
from planner.model.checks import Floats, Ints
from planner.model.names import id_key
from planner.support.parallel import in_chunks

CHUNK = 2**15
REASONS = [None, "gold", "would not pay", "threshold passed", "cap reached", "nobody left", "no rounds left"]


def decisions(sheet: Sheet, *, spend: bool = False, worker: Any = None) -> pl.DataFrame:
    """A row for each item. `spend` adds the expected `spend_left`, and `worker` the `worth` of their label."""
    sheet.bounds, sheet.policy.observations.weights, sheet.policy.ladder  # noqa: B018 - built once, before the threads start
    chunks = in_chunks(lambda rows: _Judged(sheet, rows, spend, worker).frame(), len(sheet.items), CHUNK)
    frame = pl.concat(chunks or [_Judged(sheet, slice(0, 0), spend, worker).frame()], rechunk=False)
    if (ids := sheet.labels.platform_ids) is not None:
        ids = ids.drop("item").rename(lambda name: f"{name}_" if name in frame.columns else name)
        frame = frame.hstack(pl.concat([ids, ids.clear(frame.height - ids.height)]))
    return frame


class _Judged:
    """The decisions for one chunk of items."""

    def __init__(self, sheet: Sheet, rows: slice, spend: bool, worker: Any) -> None:
        self.sheet, self.rows, self.problem = sheet, rows, sheet.policy.problem
        self.cases, self.pending = sheet.cases(rows), sheet.pending(rows)
        self.gold = sheet.truth[rows] >= 0
        size = rows.stop - rows.start
        self.by_class = self.cases.beliefs.T.reshape(
            len(self.problem.classes), self.problem.levels, size
        ).sum(axis=1)
        self.action, self.reason, self.people = np.zeros((3, size), dtype=np.int64)
        self.add = np.zeros((size, len(self.problem.sources)), dtype=np.int64)
        wanted = ["value", "gain"] + ["spend_left"] * spend + ["worth"] * (worker is not None)
        self.numbers = {name: np.zeros(size) for name in wanted}
        for group in sheet.policy.ladder.groups(self.cases, spend=spend):
            self._judge(group)
            if spend:
                self.numbers["spend_left"][group.rows] = group.spend_left()
            if worker is not None:
                self.numbers["worth"][group.rows] = self._worth(group, worker)
        self.reason[self.gold] = REASONS.index("gold")

    def _judge(self, group: Group) -> None:
        rows, actions = group.rows, len(self.problem.actions)
        (choices, loss), (best, stopped) = group.losses(group.stage), group.losses()
        stop = choices < actions
        self.action[rows] = np.where(stop, choices, best)
        self.reason[rows] = stop * REASONS.index(why_stop(group.plan, group.reason))
        perfect = group.plan.payoffs.max(axis=1).repeat(self.problem.levels)
        self.numbers["value"][rows], self.numbers["gain"][rows] = (
            group.beliefs @ perfect - loss,
            stopped - loss,
        )
        for (choice,), members in groups(choices[~stop]):
            buying, move = rows[~stop][members], group.plan.moves[choice - actions]
            self.add[buying] = still_to_order(move, self.pending[buying])
            self.people[buying] = move.people * ~self.pending[buying].any(axis=1)

    def _worth(self, group: Group, worker: Any) -> Floats:
        """How much this worker's label lowers the loss to come; NaN where the order is not theirs."""
        outcomes = self.sheet.policy.observations
        source, first, person = outcomes.annotator(worker)
        theirs = self.add[group.rows, source] > 0
        if not theirs.any() or group.stage.people & person != person:
            return np.full(len(theirs), np.nan)
        after = loss_with(outcomes, group, source, person, first) - outcomes.stages.price(
            outcomes.stages.single(source)
        )
        return np.where(theirs, group.losses(group.stage)[1] - after, np.nan)

    def frame(self) -> pl.DataFrame:
        problem, outcomes = self.problem, self.sheet.policy.observations
        add, filled = self.add.sum(axis=1), self.sheet.labels.filled[self.rows]
        filled = np.pad(filled, (0, len(add) - len(filled)))
        columns: dict[str, Any] = {
            "item": self.sheet.items[self.rows],
            "stop": self.reason > 0,
            "action": _names(problem.actions, self.action),
            "reason": _names(REASONS, self.reason),
            "add": add,
            "total": filled + self.pending.sum(axis=1) + add,
        }
        if len(problem.sources) > 1:
            columns |= {
                f"add_{name}": counts for name, counts in zip(outcomes.names, self.add.T, strict=True)
            }
        if any(source.team and source.crowd.assignable for source in problem.sources):
            masks, codes = np.unique(self.people, return_inverse=True)
            teams = [
                ", ".join(str(outcomes.member_name(bit)) for bit in bits(mask)) for mask in masks.tolist()
            ]
            columns["worker"] = pl.Series([team or None for team in teams], dtype=pl.String).gather(codes)
        columns["labels"] = np.diff(self.sheet.bounds[self.rows.start : self.rows.stop + 1])
        columns |= {f"p_{name}": p for name, p in zip(problem.classes, self.by_class, strict=True)}
        return pl.DataFrame(columns | self.numbers)


def _names(names: Sequence[Any], codes: Ints) -> pl.Series:
    return pl.Series(list(names), strict=False).gather(codes)


def ranked(sheet: Sheet, labels_left: int | None) -> pl.DataFrame:
    """The items with an order to place, by gain per unit of spend, as far as the labels left reach."""
    frame = decisions(sheet, spend=True).filter(pl.col("add") > 0)
    frame = frame.with_columns(gain_per_cost=pl.col("gain") / pl.col("spend_left"))
    frame = frame.sort("gain_per_cost", "item", descending=[True, False])
    return frame if labels_left is None else frame.filter(pl.col("add").cum_sum() <= labels_left)


def work_for(sheet: Sheet, worker: Any, limit: int | None) -> pl.DataFrame:
    """The open items that a worker has not labelled, by what their label would add."""
    labels, theirs = sheet.labels, np.zeros(len(sheet.items), dtype=bool)
    for code in (code for code, name in enumerate(labels.workers) if id_key(name) == id_key(worker)):
        theirs[labels.item[labels.worker == code]] = True
    theirs[[item for item, who, _ in labels.silent_turns() if id_key(who) == id_key(worker)]] = True
    frame = decisions(sheet, worker=worker).filter(~theirs).filter(pl.col("worth").is_not_nan())
    return frame.drop("worker", strict=False).sort("worth", "item", descending=[True, False]).slice(0, limit)
