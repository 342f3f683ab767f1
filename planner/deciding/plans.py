"""Decisions for many items at once, with each item's own stakes and its share of a mixed policy."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from planner.deciding.groups import groups
from planner.engine import solvers
from planner.engine.plan import Plan
from planner.engine.stages import Move, Stage, Stages
from planner.model.checks import Floats, Ints
from planner.model.names import id_key
from planner.support.errors import PlannerError

RUNGS_PER_DECADE = 24
LOWEST_STAKES, HIGHEST_STAKES = 1e-9, 1e12
MAX_PLANS = 20_000


@dataclass
class Cases:
    """Items as a policy sees them."""

    beliefs: Floats  # [item, type]
    used: Ints  # [item, source]
    answered: Ints  # [item]: a bit for each team member
    rounds: Ints  # [item]: left
    draws: Ints  # [item]: which plan of a mixed policy
    stakes: Floats | None = None  # [item, class]


class Group(NamedTuple):
    """Items that share a plan and a stage."""

    rows: Ints
    plan: Plan
    stage: Stage
    reason: str | None  # why nothing can be bought
    beliefs: Floats  # [item, type]
    tilt: Floats | None  # [item, type]: the items' stakes over the plan's

    def weighted(self) -> Floats:
        """Beliefs that the plan can rank courses by: higher stakes weigh like a likelier class."""
        return self.beliefs if self.tilt is None else self.beliefs * self.tilt

    def spend_left(self) -> Floats:
        rule = self.plan.vectors[self.stage]
        assert rule.spend is not None
        return np.einsum("it,it->i", self.beliefs, rule.spend[rule.best(self.weighted())])

    def losses(self, stage: Stage | None = None) -> tuple[Ints, Floats]:
        """Each item's choice and expected loss at `stage`, or when it has to stop."""
        rule = self.plan.stopping if stage is None else self.plan.vectors[stage]
        weighted = self.weighted()
        courses = rule.best(weighted)
        loss = np.einsum("it,it->i", weighted, rule.losses.take(courses, axis=0))
        if self.tilt is not None and rule.spend is not None:  # stakes scale mistakes, not spend
            loss += np.einsum("it,it->i", self.beliefs - weighted, rule.spend[courses])
        return rule.choices[courses], loss


class Ladder:
    """A policy's plans, and those for other stakes, solved when they are first needed."""

    def __init__(self, stages: Stages, plans: tuple[Plan, ...]) -> None:
        self.stages, self.plans = stages, plans
        self._solved: dict[tuple[int, ...], Plan] = {}
        self._lock = Lock()

    def plan(self, draw: int, rungs: Sequence[int] = ()) -> Plan:
        """The plan for a rung of stakes on each class, with its spend told apart from its mistakes."""
        key = draw, *(rungs if any(rungs) else ())
        with self._lock:
            if key not in self._solved:
                self._solved[key] = self._solve(self.plans[draw], key[1:])
            return self._solved[key]

    def _solve(self, plan: Plan, rungs: tuple[int, ...]) -> Plan:
        if len(self._solved) >= (most := MAX_PLANS if plan.grid else MAX_PLANS // 20):
            raise PlannerError(
                f"These stakes need more than {most:,} plans, which is the limit. "
                "Give one factor for an item, or round the factors of each class."
            )
        if rungs and plan.thresholds:
            raise PlannerError(
                "A threshold rule ignores stakes; use planner.solve for a policy that weighs them."
            )
        if rungs:
            best = plan.payoffs.max(axis=1, keepdims=True)
            payoffs = best - rung_stakes(np.array(rungs))[:, None] * (best - plan.payoffs)
            plan = solvers.solve(self.stages, payoffs, self.stages.problem.prevalence)
        if plan.grid is None:
            return plan
        spend = solvers.totals(self.stages, plan, self.stages.price)
        return replace(
            plan, vectors={stage: replace(rule, spend=spend[stage]) for stage, rule in plan.vectors.items()}
        )

    def groups(self, cases: Cases, *, spend: bool = False) -> Iterator[Group]:
        sources, levels = cases.used.shape[1], self.stages.problem.levels
        rungs = (
            np.zeros((len(cases.draws), 0), int)
            if cases.stakes is None
            else nearest_rungs(cases.stakes, self.stages.problem.types)
        )
        for key, rows in groups(cases.draws, cases.answered, cases.rounds, *cases.used.T, *rungs.T):
            (draw, answered, rounds), used, rung = key[:3], key[3 : 3 + sources], key[3 + sources :]
            plan = self.plan(draw, rung) if rung or spend else self.plans[draw]
            tilt = None
            if cases.stakes is not None:
                tilt = (cases.stakes[rows].clip(LOWEST_STAKES) / rung_stakes(np.array(rung))).repeat(
                    levels, axis=1
                )
            state = used, answered, rounds
            yield Group(
                rows, plan, self.stages.at(*state), self.stages.reason(*state), cases.beliefs[rows], tilt
            )


def nearest_rungs(stakes: Floats, types: int) -> Ints:
    """Plans for many types take far longer to solve, so they use every third rung."""
    stride = 1 if types == 2 else 3
    return stride * np.rint(RUNGS_PER_DECADE / stride * np.log10(stakes.clip(LOWEST_STAKES))).astype(np.int64)


def rung_stakes(rungs: Ints) -> Floats:
    return 10.0 ** (rungs / RUNGS_PER_DECADE)


def plan_draws(items: Iterable[Any], shares: tuple[float, ...]) -> Ints:
    """Which plan each item follows. It depends on the id alone, so a rerun agrees."""
    digests = np.fromiter((zlib.crc32(id_key(item).encode()) for item in items), dtype=np.uint32)
    # CRC is linear, so ids that count upward need mixing.
    for _ in range(2):
        digests = (digests ^ (digests >> 16)) * np.uint32(0x9E3779B1)
    return np.cumsum(shares[:-1]).searchsorted(digests / 2**32, side="right")


def still_to_order(move: Move, pending: Ints) -> Ints:
    """[item, source]: a move less the labels on their way. If those include any it did not ask for, wait."""
    wanted = np.array(move.counts) - pending
    return wanted * (wanted >= 0).all(axis=1, keepdims=True)


def why_stop(plan: Plan, reason: str | None) -> str:
    return reason or ("threshold passed" if plan.thresholds else "would not pay")
