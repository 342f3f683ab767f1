"""The solver for more than two types: point-based value iteration, the usual method for a POMDP.

Each stage keeps the alpha vectors that are best at some sampled belief. A vector's loss under every type is
exact, so the plan's regret is one that a real policy reaches; where the sample holds every belief that
labels can lead to, it is the least there is. `duality.py` says how much lower it could be.

The sizes below trade time for regret. They were set by trial, against enumeration of small problems.

Reference: Pineau, Gordon and Thrun (2003), Point-based value iteration.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.engine.backups import Backup
from planner.engine.menu import Menu, Offer
from planner.engine.outcomes import Outcomes
from planner.engine.patience import FREE_ONLY, best_patience, with_patience
from planner.engine.plan import AlphaVectors, Plan, stopping_vectors
from planner.engine.sampling import sample, stage_samples
from planner.engine.stages import UNLIMITED, Stages
from planner.model.checks import Floats
from planner.support.progress import progress

LARGEST_BATCH = 25  # from a source with no cap; each size of batch is one more backup

# A pool's outcomes are merged into a few kinds of worker for each reply. A batch keeps more.
LEAST_OUTCOMES = 32
OUTCOMES_A_REPLY = 3
BATCH_OUTCOMES_A_REPLY = 24

# Each type needs a few vectors, and each ordered pair of actions has its own doubts to settle.
VECTORS_A_TYPE = 8
VECTORS_A_PAIR = 30
MOST_VECTORS = 1_200

# The sample grows with the classes, unless that would pass `WORK`.
FEWEST_BELIEFS = 250
BASE_BELIEFS = 600
BELIEFS_A_CLASS = 200
WORK = 4e9  # multiplications for each class after the first
USUAL_SWEEPS = 15  # of a stage with no cap

# With many judges or people, each stage has a small sample of its own, and half as many vectors.
WIDE = 4  # of those who answer once; fewer make few enough stages to share a sample
WIDE_WORK = 2e10  # multiplications
FEWEST_STAGE_BELIEFS = 64
MOST_STAGE_BELIEFS = 600
BELIEFS_A_VECTOR = 2

# Long runs of labels need more beliefs and vectors, which few outcomes make affordable.
LONG_RUN = 8  # labels on average
LONG_CAP = 3 * LONG_RUN
FEW_OUTCOMES = 8

CELLS_A_UNIT = 1_000  # an order takes one unit of work, and another for so many outcomes times types


class Effort(NamedTuple):
    deepest: int  # labels along a sampled path
    sweeps: int
    settled: float  # the share of the loss, for each rival action, by which a converged sweep still lowers it
    breadth: int  # a factor on the beliefs and the vectors


USUAL = Effort(deepest=60, sweeps=150, settled=1e-4, breadth=1)
THOROUGH = Effort(deepest=300, sweeps=600, settled=1e-5, breadth=4)


def solve(stages: Stages, payoffs: Floats, prevalence: Floats) -> Plan:
    """The best plan found for `payoffs` [class, action], sampling beliefs from `prevalence`."""
    solver = _Solver(stages, payoffs, prevalence)
    plan = solver.wide_plan() if solver.is_wide else solver.plan(USUAL)
    patience = FREE_ONLY
    if stages.start.labels > LONG_RUN and solver.has_long_runs(plan):
        few_outcomes = sum(map(len, solver.fills)) <= FEW_OUTCOMES
        if stages.start.labels > LONG_CAP and few_outcomes and not solver.is_wide:
            plan = solver.plan(THOROUGH)
        if any(LONG_RUN < left < UNLIMITED for left in stages.start.by_source):
            patience = best_patience(stages, plan, solver.menu, solver.belief)
    return with_patience(plan, solver.menu, patience)


def menu_for(stages: Stages) -> Menu:
    return Menu(stages, [left if left < UNLIMITED else LARGEST_BATCH for left in stages.start.by_source])


def work(stages: Stages) -> float:
    """About what either solver would take, in units of a third of a millisecond."""
    menu = menu_for(stages)
    replies = max(source.crowd.replies[..., 0, 0, :].size for source in stages.problem.sources)
    return orders_in(menu) * order_work(
        stages, replies, labels=max((sum(move.counts) for move in menu.moves), default=1)
    )


def orders_in(menu: Menu) -> int:
    """The branches that are backed up, counting each sweep."""
    return sum(
        len(offer.branches) * (USUAL_SWEEPS if offer.may_lead_to(stage) else 1)
        for stage, offers in enumerate(menu.offers)
        for offer in offers
    )


def order_work(stages: Stages, outcomes: int, labels: float) -> float:
    """The work for an order of so many labels, each with so many outcomes before merging."""
    merged = outcomes_for(stages)
    size = (
        min(outcomes, merged.single)
        if labels <= 1
        else min(outcomes ** min(labels, LARGEST_BATCH), merged.batch)
    )
    return 1 + size * stages.problem.types / CELLS_A_UNIT


def outcomes_for(stages: Stages) -> Outcomes:
    replies = max(source.crowd.replies.shape[-1] for source in stages.problem.sources)
    single = max(LEAST_OUTCOMES, OUTCOMES_A_REPLY * replies)
    return Outcomes(stages, single=single, batch=max(2 * single, BATCH_OUTCOMES_A_REPLY * replies))


class _Solver:
    def __init__(self, stages: Stages, payoffs: Floats, prevalence: Floats) -> None:
        self.stages = stages
        self.payoffs = payoffs
        self.prevalence = prevalence
        self.belief = stages.problem.belief(prevalence)
        self.menu = menu_for(stages)
        self.outcomes = outcomes_for(stages)
        self.fills = [self.outcomes[fill] for fill in self.menu.fills]
        self.stopping = stopping_vectors(stages.problem.losses(payoffs))
        actions, types = self.stopping.losses.shape
        self.most_vectors = min(
            VECTORS_A_TYPE * types + VECTORS_A_PAIR * actions * (actions - 1), MOST_VECTORS
        )

        once = stages.start.people.bit_count()
        once += sum(
            left == 1 for left, team in zip(stages.start.by_source, stages.teams, strict=True) if not team
        )
        self.is_wide = once >= WIDE

    def wide_plan(self) -> Plan:
        """The plan from a sample for each stage."""
        affordable = math.sqrt(WIDE_WORK * BELIEFS_A_VECTOR / self._cells())
        size = int(np.clip(affordable, FEWEST_STAGE_BELIEFS, MOST_STAGE_BELIEFS))
        problem = self.stages.problem
        samples = stage_samples(problem, self.menu, self.fills, self.stopping.losses, self.prevalence, size)
        solved: list[AlphaVectors] = []
        for beliefs, need in progress(samples, "Solving"):
            backup = Backup(beliefs, self.stopping)
            solved.append(self._next_stage(solved, backup, need, size // BELIEFS_A_VECTOR, USUAL))
        return self._plan_of(solved)

    def plan(self, effort: Effort) -> Plan:
        """The plan from one sample that all the stages share."""
        menu = self.menu
        most = effort.breadth * self.most_vectors
        size = effort.breadth * self._sample_size()
        shared = sample(
            self.stages, self.outcomes, self.stopping.losses, self.prevalence, size, effort.deepest
        )
        solved: list[AlphaVectors] = []
        least = np.full(len(shared.beliefs), np.inf)
        cap_is_far = False  # so far off that one more label left changes nothing
        for stage, offers in enumerate(progress(menu.offers, "Solving")):
            further = stage > 0 and _one_further(offers, menu.offers[stage - 1])
            if not offers or not len(shared.beliefs):
                solved.append(self.stopping)
            elif cap_is_far and further:
                solved.append(solved[-1])
            else:
                need = shared.need(self.stages.start.labels - menu.stages[stage].labels)
                backup = Backup(shared.beliefs, self.stopping)
                solved.append(self._next_stage(solved, backup, need, most, effort))
                cap_is_far = further and self._settled(least, backup.least, need, effort)
                least = backup.least
        return self._plan_of(solved)

    def _plan_of(self, solved: list[AlphaVectors]) -> Plan:
        vectors = dict(zip(self.menu.stages, solved, strict=True))
        return Plan(self.payoffs, self.menu.moves, vectors, self.stopping)

    def has_long_runs(self, plan: Plan) -> bool:
        vectors = plan.vectors[self.stages.start]
        assert vectors.spend is not None
        spend = self.belief @ vectors.spend[vectors.best(self.belief[None])[0]]
        return bool(spend > LONG_RUN * self.menu.prices.min(initial=np.inf))

    def _next_stage(
        self, solved: list[AlphaVectors], backup: Backup, need: Floats, most: int, effort: Effort
    ) -> AlphaVectors:
        """The vectors of the first stage that is not `solved`. Moves that may return to it are iterated."""
        stage = len(solved)
        offers = self.menu.offers[stage]
        loops = [offer for offer in offers if offer.may_lead_to(stage)]
        exits = [offer for offer in offers if not offer.may_lead_to(stage)]

        def improve(offers: Sequence[Offer], known: Sequence[AlphaVectors]) -> AlphaVectors:
            for move, branches in offers:
                following = [(chance * self.fills[fill], known[then]) for chance, fill, then in branches]
                backup.consider(move, self.menu.prices[move], following)
            return backup.vectors(need, most)

        vectors = improve(exits, solved)
        for _ in progress(range(effort.sweeps if loops else 0), "Solving"):
            before = backup.least.copy()
            vectors = improve(loops, [*solved, vectors])
            if self._settled(before, backup.least, need, effort):
                break
        return vectors

    def _settled(self, before: Floats, after: Floats, need: Floats, effort: Effort) -> bool:
        rivals = len(self.stopping.choices) - 1
        return bool(need @ after > need @ before * (1 - effort.settled * rivals))

    def _cells(self) -> int:
        """The multiplications for each belief and vector, over all the backups."""
        offers = self.menu.offers
        cells = sum(
            self.fills[fill].size * (USUAL_SWEEPS if then == stage else 1)
            for stage in range(len(offers))
            for offer in offers[stage]
            for _, fill, then in offer.branches
            if offers[then]  # a last stage has only the vectors of stopping
        )
        return max(cells, 1)

    def _sample_size(self) -> int:
        """As many beliefs as the classes call for, or as `WORK` allows."""
        classes = len(self.prevalence)
        affordable = WORK * (classes - 1) / self._cells() / self.most_vectors
        return int(np.clip(affordable, FEWEST_BELIEFS, BASE_BELIEFS + BELIEFS_A_CLASS * classes))


def _one_further(offers: Sequence[Offer], before: Sequence[Offer]) -> bool:
    """Whether a stage is the one before it with one more label left."""
    shifted = [
        (move, [(chance, fill, then + 1) for chance, fill, then in branches]) for move, branches in before
    ]
    following = {then for _, branches in offers for _, _, then in branches}
    return offers == shifted and len(following) == 1
