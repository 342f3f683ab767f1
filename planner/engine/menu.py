"""Every purchase open at every stage, laid out for the solvers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.engine.stages import MAX_PURCHASES, UNLIMITED, Move, Stages, too_many
from planner.support.errors import PlannerError


class Menu:
    """Stages, moves and filled moves by number, with the offers at each stage."""

    def __init__(self, stages: Stages, most: Sequence[int]) -> None:
        for source, left in zip(stages.problem.sources, stages.start.by_source, strict=True):
            if left == UNLIMITED and not source.cost:
                raise PlannerError(
                    f"Source {source.name!r} has a cost of 0 and no cap, so buying would never stop. "
                    "Give it a cost above 0, or set max_labels."
                )
        self.stages = stages.all
        self.numbers = {stage: number for number, stage in enumerate(self.stages)}
        moves: dict[Move, int] = {}
        fills: dict[Move, int] = {}
        self.offers: list[list[Offer]] = []
        size = 0
        for stage in self.stages:
            self.offers.append([])
            for move in stages.moves(stage, most):
                branches = [
                    (chance, fills.setdefault(filled, len(fills)), self.numbers[then])
                    for chance, filled, then in stages.branches(stage, move)
                ]
                self.offers[-1].append(Offer(moves.setdefault(move, len(moves)), branches))
                size += len(branches)
            if size > MAX_PURCHASES:
                raise too_many("possible orders", MAX_PURCHASES)
        self.moves, self.fills = tuple(moves), tuple(fills)
        self.prices = np.array([stages.price(move) for move in moves], dtype=float)
        self.start = self.numbers[stages.start]


class Offer(NamedTuple):
    move: int
    branches: list[tuple[float, int, int]]  # chance, fill, next stage
