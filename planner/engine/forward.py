"""Policy evaluation for two types, by carrying probability mass forward through the labels.

Mass sits on atoms at exact odds, so a crowd with few outcomes is followed exactly. Atoms are joined only
when they fall within a small fraction of one label's effect.
"""

import heapq
import math

import numpy as np

from planner.engine.odds_kernels import spread
from planner.engine.odds_setting import BATCH_OUTCOMES
from planner.engine.outcomes import Outcomes, merge
from planner.engine.plan import Plan, PlanEvaluation, log_odds
from planner.engine.stages import UNLIMITED, Move, Stage, Stages
from planner.model.checks import Floats, Ints

# Outcomes and bins are counted for a rough pass, which is good to a few parts in a thousand.
# A full pass has this many times more of each, and is good to a few parts in 10,000.
FULL_DETAIL = 5
ROUGH_OUTCOMES = 64
ROUGH_BINS = 100
ROUGH_BINS_AN_UPDATE = 10
BATCH_DETAIL = 4  # a batch spreads wider, so it gets more outcomes for each label, up to this many
SMALLEST_UPDATE = 0.01  # in log-odds; weaker labels get no more bins, which bounds the work
# Few outcomes fill few bins, so they can afford this many, over their number to this power.
SPARSE_BINS = 2**16
SPARSE_POWER = 1.5

# Once so little mass is left in a long run, it is followed less finely, and then not at all.
SLIGHT_MASS = 3e-3
SLIGHT_FINENESS = 0.25
NEGLIGIBLE_MASS = 1e-8
# From a few atoms, nothing smooths over the merged outcomes that straddle a threshold, so more are kept.
FEW_ATOMS = 32
FEW_ATOMS_FINENESS = 64

CERTAIN_LABEL = 1e4  # a log ratio that stands for infinity
CERTAIN_PRIOR = CERTAIN_LABEL**2  # which no label can undo
STAY = np.array([[0.0, 1.0, 1.0]])  # the step that moves nothing

# Atoms [atom, (log-odds, mass under each type)], and their whole mass under each type.
Atoms = tuple[Floats, float, float]


class Forward:
    """Follows plans for one problem, with labels drawn from the crowds of `actual`.

    On a pool, a `rough` pass is good to a few parts in a thousand, and many times faster.
    """

    def __init__(self, stages: Stages, actual: Stages, *, rough: bool) -> None:
        self.stages = stages
        self.detail = 1 if rough else FULL_DETAIL
        other = None if actual is stages else actual
        self._outcomes = Outcomes(stages, single=UNLIMITED, batch=BATCH_OUTCOMES, actual=other)
        self._merged: dict[tuple[Move, float], Floats] = {}
        self._branches: dict[tuple[Stage, Move, float], list[tuple[Floats, Stage]]] = {}

    def evaluate(self, plan: Plan, beliefs: Floats, masses: Floats) -> PlanEvaluation:
        """Follow items that start at `beliefs` [item, 2], with `masses` [item, 2] under each true type."""
        assert plan.grid is not None
        actions = plan.payoffs.shape[1]
        low = plan.grid.first
        span = plan.grid.step * plan.grid.size
        all_bins = np.zeros((self._bins(span), 3))
        fewer_bins = all_bins[: int(len(all_bins) * SLIGHT_FINENESS)]
        stops: dict[int, Floats] = {}  # labels bought -> mass [action, type]
        orders: list[tuple[float, ...]] = []  # the mass under each type, then the labels by source
        waiting: dict[tuple[int, Stage], list[Atoms]] = {}
        queue: list[
            tuple[int, Stage]
        ] = []  # fewest labels first, so that all the ways to a stage have come in

        def arrive(atoms: Floats, steps: Floats, labels: int, stage: Stage, bins: Floats) -> None:
            if labels not in stops:
                stops[labels] = np.zeros((actions, 2))
            edges, choices = plan.vectors[stage].regions
            moved = spread(atoms, steps, edges, choices, stops[labels], bins, low, span)
            if len(moved[0]):
                if (labels, stage) not in waiting:
                    heapq.heappush(queue, (labels, stage))
                waiting.setdefault((labels, stage), []).append(moved)

        start = np.column_stack([log_odds(beliefs).clip(-CERTAIN_PRIOR, CERTAIN_PRIOR), masses])
        arrive(start, STAY, 0, self.stages.start, all_bins)
        while queue:
            labels, stage = heapq.heappop(queue)
            parts = waiting.pop((labels, stage))
            for choice, (atoms, first, second) in _by_choice(parts, *plan.vectors[stage].regions, actions):
                if choice < actions:  # joined atoms can straddle a narrow stopping region
                    stops[labels][choice] += first, second
                    continue
                if first + second <= NEGLIGIBLE_MASS and stage.labels == UNLIMITED:
                    continue
                move = plan.moves[choice - actions]
                orders.append((first, second, *move.counts))
                slight = first + second < SLIGHT_MASS and not queue
                bins = fewer_bins if slight else all_bins
                for steps, then in self._ways(stage, move, _fineness(len(atoms), slight)):
                    arrive(atoms, steps, labels + sum(move.counts), then, bins)

        table = np.zeros((2, max(stops) + 1, actions))
        table[:, list(stops)] = np.array(list(stops.values())).transpose(2, 0, 1)
        table /= table.sum(axis=(1, 2), keepdims=True).clip(np.finfo(float).tiny)
        placed = np.array(orders).reshape(-1, 2 + len(self.stages.teams))
        order_masses = placed[:, :2]
        return PlanEvaluation(table, order_masses.T @ placed[:, 2:], order_masses.sum(axis=0))

    def _steps(self, filled: Move, fineness: float) -> Floats:
        """[outcome, (log ratio believed, chance under each type)]"""
        if (filled, fineness) not in self._merged:
            detail = max(self.detail, min(sum(filled.counts), BATCH_DETAIL))
            outcomes = merge(self._outcomes[filled], 2, int(ROUGH_OUTCOMES * detail * fineness))
            ratios = log_odds(outcomes).clip(-CERTAIN_LABEL, CERTAIN_LABEL)
            self._merged[filled, fineness] = np.column_stack([ratios, outcomes[:, -2:]])
        return self._merged[filled, fineness]

    def _ways(self, stage: Stage, move: Move, fineness: float) -> list[tuple[Floats, Stage]]:
        """The steps of each branch of a move, weighed by its chance, and the stage that it leads to."""
        key = stage, move, fineness
        if key not in self._branches:
            self._branches[key] = [
                (self._steps(filled, fineness) * [1, chance, chance], then)
                for chance, filled, then in self.stages.branches(stage, move)
            ]
        return self._branches[key]

    def _bins(self, span: float) -> int:
        """Enough that joining atoms hardly blurs the weakest label, and more where outcomes are few."""
        needed = float(ROUGH_BINS * self.detail)
        outcomes = 1
        for source in range(len(self.stages.teams)):
            ratios, first, second = self._steps(self.stages.single(source), 1).T
            outcomes = max(outcomes, len(ratios))
            if typical_update := math.sqrt(np.sqrt(first * second) @ ratios**2):
                updates = span / max(typical_update, SMALLEST_UPDATE)
                needed = max(needed, ROUGH_BINS_AN_UPDATE * self.detail * updates)
        return int(max(needed, SPARSE_BINS / outcomes**SPARSE_POWER))


def _fineness(atoms: int, slight: bool) -> float:
    """A factor on the number of outcomes kept."""
    if slight:
        return SLIGHT_FINENESS
    return FEW_ATOMS_FINENESS if atoms <= FEW_ATOMS else 1


def _by_choice(parts: list[Atoms], edges: Floats, choices: Ints, actions: int) -> list[tuple[int, Atoms]]:
    """The atoms that have not stopped, split by the choice that they make."""
    one_stretch_of_buying = len(choices) == 3 and max(choices[0], choices[2]) < actions
    if one_stretch_of_buying and len(parts) == 1:  # the usual case
        return [(choices[1], parts[0])]
    atoms = np.concatenate([part[0] for part in parts])
    chosen = choices[edges.searchsorted(atoms[:, 0])]
    split = []
    for choice in sorted(set(chosen.tolist())):
        own = atoms[chosen == choice]
        first, second = own[:, 1:].sum(axis=0).tolist()
        split.append((choice, (own, first, second)))
    return split
