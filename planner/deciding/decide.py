"""From item states to decisions. Tables, orders, runs and single items all come through `decide`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from planner.deciding.beliefs import by_class
from planner.deciding.groups import groups
from planner.deciding.plans import PlanCache, Situation
from planner.deciding.states import ItemStates
from planner.engine.stages import Move
from planner.model.checks import Flags, Floats, Ints
from planner.model.problem import Problem

# Why an item stops. An open item has the first.
REASONS = (
    None,
    "gold",
    "would not pay",
    "threshold passed",
    "cap reached",
    "nobody left",
    "no rounds left",
    "budget spent",
)


@dataclass
class Decisions:
    """What to do with each item now. `Decision` explains the fields."""

    reason: Ints  # [item]: a position in REASONS
    action: Ints  # [item]
    probabilities: Floats  # [item, class]
    order: Ints  # [item, source]
    people: Ints  # [item]: a bit for each team member to ask
    value: Floats  # [item]
    gain: Floats  # [item]
    spend_left: Floats | None  # [item]: expected from here on, pending labels included

    @classmethod
    def blank(cls, problem: Problem, size: int, *, spend: bool) -> "Decisions":
        return cls(
            reason=np.zeros(size, dtype=np.uint8),
            action=np.zeros(size, dtype=np.uint8),
            probabilities=np.zeros((size, len(problem.classes)), order="F"),  # each class becomes a column
            order=np.zeros((size, len(problem.sources)), dtype=np.int64),
            people=np.zeros(size, dtype=np.int64),
            value=np.zeros(size),
            gain=np.zeros(size),
            spend_left=np.zeros(size) if spend else None,
        )

    def __getitem__(self, rows: slice | Ints) -> "Decisions":
        """A slice gives a view, so that threads can each fill their own rows."""
        return Decisions(*(None if column is None else column[rows] for column in vars(self).values()))  # type: ignore[arg-type]

    def __setitem__(self, rows: Ints, decisions: "Decisions") -> None:
        for name, column in vars(self).items():
            if column is not None:
                column[rows] = getattr(decisions, name)

    @property
    def stop(self) -> Flags:
        return self.reason > 0

    @property
    def gain_per_cost(self) -> Floats:
        """What orders are ranked by when they cannot all be placed. Free labels come first."""
        assert self.spend_left is not None
        return np.divide(
            self.gain, self.spend_left, out=np.full(len(self.gain), np.inf), where=self.spend_left > 0
        )

    def hold(self, rows: Flags | Ints) -> None:
        """Order nothing for these items now."""
        self.order[rows] = 0
        self.people[rows] = 0


class Choices(NamedTuple):
    choices: Ints  # [item]: an action, or the number of actions plus a position in `moves`
    loss: Floats  # [item]
    moves: Sequence[Move]


def follow_plan(situation: Situation) -> Choices:
    return Choices(*situation.going_on(), situation.plan.moves)


def decide(
    plans: PlanCache,
    states: ItemStates,
    out: Decisions,
    choose: Callable[[Situation], Choices] = follow_plan,
) -> Decisions:
    """Fill `out` with the decision for each item, and return it."""
    problem = plans.stages.problem
    actions = len(problem.actions)
    for situation in plans.situations(states, spend=out.spend_left is not None):
        rows = situation.rows
        choices, loss, moves = choose(situation)
        best_action, stopping_loss = situation.stopping()
        stop = choices < actions
        probabilities = by_class(situation.beliefs, len(problem.classes))
        out.reason[rows] = stop * REASONS.index(situation.reason)
        out.action[rows] = np.where(stop, choices, best_action)
        out.probabilities.T[:, rows] = probabilities
        out.value[rows] = situation.plan.payoffs.max(axis=1) @ probabilities - loss
        out.gain[rows] = stopping_loss - loss
        if out.spend_left is not None:
            out.spend_left[rows] = situation.spend_left()
        buying = rows[~stop]
        for (choice,), members in groups(choices[~stop]):
            out.order[buying[members]] = moves[choice - actions].counts
            out.people[buying[members]] = moves[choice - actions].people
    if states.pending is not None:
        _take_off_pending(out, states.pending)
    if states.waiting is not None:
        out.hold(states.waiting)
    if states.gold is not None:
        out.reason[states.gold] = REASONS.index("gold")
    return out


def _take_off_pending(decisions: Decisions, pending: Ints) -> None:
    decisions.order -= pending
    decisions.people[pending.any(axis=1)] = 0  # there is no telling which of them has been asked
    # Labels that the plan did not ask for may change its mind.
    decisions.hold(decisions.order.min(axis=1) < 0)
