"""Where a plan for two types leads, computed by carrying probability mass forward through the labels.

Mass sits on atoms at exact odds, so a crowd with few outcomes is followed exactly. Atoms are joined only
when they fall within a small fraction of one label's effect.
"""

import heapq
import math

import numpy as np

from planner.engine.odds_kernels import spread
from planner.engine.outcomes import Outcomes, merge
from planner.engine.plan import Endings, Plan, log_odds
from planner.engine.stages import UNLIMITED, Move, Stage, Stages
from planner.model.checks import Floats

NEGLIGIBLE = 1e-13
MOST_STEPS = 96  # outcomes of one order
CERTAIN = 1e4  # log-odds that stand for infinity


class Steps:
    """For each filled move, [outcome, (log ratio believed, chance under each type)]."""

    def __init__(self, stages: Stages, actual: Stages) -> None:
        self.stages = stages
        self._outcomes = Outcomes(
            stages, single=UNLIMITED, batch=2048, actual=None if actual is stages else actual
        )
        self._known: dict[Move, Floats] = {}

    def __getitem__(self, move: Move) -> Floats:
        if move not in self._known:
            outcomes = merge(self._outcomes[move], 2, MOST_STEPS)
            self._known[move] = np.column_stack(
                [log_odds(outcomes).clip(-CERTAIN, CERTAIN), outcomes[:, -2:]]
            )
        return self._known[move]


def endings(steps: Steps, plan: Plan, beliefs: Floats, masses: Floats) -> Endings:
    """Follow items that start at `beliefs` [item, 2], with `masses` [item, 2] under each true type."""
    assert plan.grid is not None
    stages, actions = steps.stages, plan.payoffs.shape[1]
    span = np.array([plan.grid.first, plan.grid.first + plan.grid.step * plan.grid.size])
    widest = max(
        (len(steps[b.filled]) for m in plan.moves[:1] for b in stages.branches(stages.start, m)), default=1
    )
    bins = np.zeros((max(plan.grid.size // 4, 2**15 // widest, 2), 3))
    stops: dict[int, Floats] = {}
    bought: dict[Move, Floats] = {}
    waiting: dict[tuple[int, Stage], list[Floats]] = {}
    queue: list[tuple[int, Stage]] = []

    def arrive(atoms: Floats, by: Floats, labels: int, stage: Stage) -> None:
        stopped = stops.setdefault(labels, np.zeros((actions, 2)))
        if len(moved := spread(atoms, by, *plan.rules[stage].regions, stopped, bins, span)):
            if (labels, stage) not in waiting:
                heapq.heappush(queue, (labels, stage))
            waiting.setdefault((labels, stage), []).append(moved)

    start = np.column_stack([log_odds(beliefs).clip(-(CERTAIN**2), CERTAIN**2), masses])
    arrive(start, np.array([[0.0, 1.0, 1.0]]), 0, stages.start)
    branches = {}
    while queue:
        labels, stage = heapq.heappop(queue)
        atoms = np.concatenate(waiting.pop((labels, stage)))
        edges, choices = plan.rules[stage].regions
        chosen = choices[edges.searchsorted(atoms[:, 0])]
        for choice in set(chosen.tolist()):
            taking = atoms[chosen == choice]
            mass = taking[:, 1:].sum(axis=0)
            if choice < actions:  # joined atoms can straddle a narrow stopping region
                stops[labels][choice] += mass
            elif math.fsum(mass) > NEGLIGIBLE:
                move = plan.moves[choice - actions]
                bought[move] = bought.get(move, 0) + mass
                if (stage, move) not in branches:
                    branches[stage, move] = [
                        (steps[filled] * [1, chance, chance], then)
                        for chance, filled, then in stages.branches(stage, move)
                    ]
                for by, then in branches[stage, move]:
                    arrive(taking, by, labels + sum(move.counts), then)

    table = np.zeros((2, max(stops) + 1, actions))
    table[:, list(stops)] = np.array(list(stops.values())).transpose(2, 0, 1)
    orders = np.array(list(bought.values())).reshape(-1, 2)
    counts = np.array([move.counts for move in bought]).reshape(-1, len(stages.teams))
    return Endings(table, orders.T @ counts, orders.sum(axis=0))
