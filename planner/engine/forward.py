"""Where a plan for two types leads, computed by carrying probability mass forward through the labels.

Mass sits on atoms at exact odds, so a crowd with few outcomes is followed exactly. Atoms are joined only
when they fall within a small fraction of one label's effect.
"""

import heapq
import math

import numpy as np

from planner.engine.odds_kernels import spread
from planner.engine.outcomes import Outcomes, merge
from planner.engine.plan import Plan, PlanEvaluation, log_odds
from planner.engine.stages import UNLIMITED, Move, Stage, Stages
from planner.model.checks import Floats, Ints

MOST_OUTCOMES = 64
# Once so little mass is left in a long run, it is followed a quarter as finely, and then not at all.
SLIGHT, NEGLIGIBLE = 3e-3, 1e-8
CERTAIN = 1e4  # log-odds that stand for infinity


class Forward:
    """Follows plans for one problem, with labels drawn from the crowds of `actual`.

    On a pool, a `rough` pass is good to a few parts in a thousand, and many times faster.
    """

    def __init__(self, stages: Stages, actual: Stages, *, rough: bool) -> None:
        self.stages, self.detail = stages, 1 if rough else 5
        self._outcomes = Outcomes(
            stages, single=UNLIMITED, batch=2048, actual=None if actual is stages else actual
        )
        self._merged: dict[tuple[Move, float], Floats] = {}
        self._branches: dict[tuple[Stage, Move, float], list[tuple[Floats, Stage]]] = {}

    def _steps(self, filled: Move, fineness: float) -> Floats:
        """[outcome, (log ratio believed, chance under each type)]"""
        if (filled, fineness) not in self._merged:
            most = int(MOST_OUTCOMES * max(self.detail, min(sum(filled.counts), 4)) * fineness)
            outcomes = merge(self._outcomes[filled], 2, most)
            ratios = log_odds(outcomes).clip(-CERTAIN, CERTAIN)
            self._merged[filled, fineness] = np.column_stack([ratios, outcomes[:, -2:]])
        return self._merged[filled, fineness]

    def _ways(self, stage: Stage, move: Move, fineness: float) -> list[tuple[Floats, Stage]]:
        if (ways := self._branches.get((stage, move, fineness))) is None:
            branches = self.stages.branches(stage, move)
            ways = [
                (self._steps(filled, fineness) * [1, chance, chance], then)
                for chance, filled, then in branches
            ]
            self._branches[stage, move, fineness] = ways
        return ways

    def _bins(self, span: float) -> int:
        """Enough that joining atoms hardly blurs the weakest label, and more where outcomes are few."""
        stages, needed, outcomes = self.stages, 100.0 * self.detail, 1
        for source in range(len(stages.teams)):
            steps = self._steps(stages.single(source), 1)
            outcomes = max(outcomes, len(steps))
            typical_update = math.sqrt(np.sqrt(steps[:, 1] * steps[:, 2]) @ steps[:, 0] ** 2)
            needed = (
                max(needed, 10 * self.detail * span / max(typical_update, 0.01)) if typical_update else needed
            )
        return int(max(needed, 2**16 / outcomes**1.5))

    def evaluate(self, plan: Plan, beliefs: Floats, masses: Floats) -> PlanEvaluation:
        """Follow items that start at `beliefs` [item, 2], with `masses` [item, 2] under each true type."""
        assert plan.grid is not None
        actions, low, span = plan.payoffs.shape[1], plan.grid.first, plan.grid.step * plan.grid.size
        bins = np.zeros((self._bins(span), 3))
        scratch = {False: bins, True: bins[: len(bins) // 4]}
        stops: dict[int, Floats] = {}
        bought: list[tuple[float, ...]] = []
        waiting: dict[tuple[int, Stage], list[tuple[Floats, float, float]]] = {}
        queue: list[tuple[int, Stage]] = []

        def arrive(atoms: Floats, steps: Floats, labels: int, stage: Stage, slight: bool) -> None:
            if labels not in stops:
                stops[labels] = np.zeros((actions, 2))
            edges, choices = plan.vectors[stage].regions
            moved = spread(atoms, steps, edges, choices, stops[labels], scratch[slight], low, span)
            if len(moved[0]):
                if (labels, stage) not in waiting:
                    heapq.heappush(queue, (labels, stage))
                waiting.setdefault((labels, stage), []).append(moved)

        start = np.column_stack([log_odds(beliefs).clip(-(CERTAIN**2), CERTAIN**2), masses])
        arrive(start, np.array([[0.0, 1.0, 1.0]]), 0, self.stages.start, False)
        while queue:
            labels, stage = heapq.heappop(queue)
            for choice, atoms, first, second in _by_choice(
                waiting.pop((labels, stage)), *plan.vectors[stage].regions, actions
            ):
                if choice < actions:  # joined atoms can straddle a narrow stopping region
                    stops[labels][choice] += first, second
                elif first + second > NEGLIGIBLE or stage.labels < UNLIMITED:
                    move, slight = plan.moves[choice - actions], first + second < SLIGHT and not queue
                    bought.append((first, second, *move.counts))
                    # From a few atoms, nothing smooths over the merged outcomes that straddle a threshold.
                    for steps, then in self._ways(
                        stage, move, 0.25 if slight else 1 if len(atoms) > 32 else 64
                    ):
                        arrive(atoms, steps, labels + sum(move.counts), then, slight)

        table = np.zeros((2, max(stops) + 1, actions))
        table[:, list(stops)] = np.array(list(stops.values())).transpose(2, 0, 1)
        table /= table.sum(axis=(1, 2), keepdims=True).clip(1e-300)
        orders = np.array(bought).reshape(-1, 2 + len(self.stages.teams))
        return PlanEvaluation(table, orders[:, :2].T @ orders[:, 2:], orders[:, :2].sum(axis=0))


def _by_choice(
    parts: list[tuple[Floats, float, float]], edges: Floats, choices: Ints, actions: int
) -> list[tuple[int, Floats, float, float]]:
    """Atoms that have not stopped, with their mass under each type, for each choice that they make."""
    if len(parts) == 1 and len(choices) == 3 and max(choices[0], choices[2]) < actions:
        return [(choices[1], *parts[0])]  # the usual case: one stretch of buying
    atoms = np.concatenate([part[0] for part in parts])
    chosen = choices[edges.searchsorted(atoms[:, 0])]
    taking = {choice: atoms[chosen == choice] for choice in sorted(set(chosen.tolist()))}
    return [(choice, own, *own[:, 1:].sum(axis=0).tolist()) for choice, own in taking.items()]
