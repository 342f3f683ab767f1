"""What a solver returns: a rule for each stage."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from planner.engine.stages import Move, Stage
from planner.model.checks import Floats, Ints

# Losses this close, relatively, are a tie: stopping wins over buying, and an earlier action over a later one.
TIE = 1e-10
# BLAS starts threads of its own for larger matrix products, and they fight ours for the cores.
SMALL_PRODUCT = 2**18 - 1


@dataclass(frozen=True, eq=False)
class AlphaVectors:
    """The courses worth taking at one stage. A course is a choice now and a way to go on afterwards.

    A belief takes the course with the least expected loss or, with two types, the one between whose
    edges its log-odds lie.
    """

    choices: Ints  # [course]: an action, or the number of actions plus a move
    losses: Floats  # [course, type]: payoff short of the best action's, plus spend
    edges: Floats | None = None  # [course - 1]: log-odds of the second type
    spend: Floats | None = None  # [course, type]: the part of the loss that is spend

    def best(self, beliefs: Floats) -> Ints:
        """The course for each belief [item, type]."""
        if self.edges is not None:
            return np.searchsorted(self.edges, log_odds(beliefs))
        size = max(min(SMALL_PRODUCT // self.losses.size, len(beliefs)), 1)
        blocks = np.zeros((-(-len(beliefs) // size), size, beliefs.shape[1]))
        blocks.reshape(-1, beliefs.shape[1])[: len(beliefs)] = beliefs
        courses = np.empty(blocks.shape[:2], dtype=np.intp)
        for i in range(0, len(blocks), 4):  # a few at a time stay in cache
            (blocks[i : i + 4] @ self.ranking).argmin(axis=2, out=courses[i : i + 4])
        return courses.ravel()[: len(beliefs)]

    @cached_property
    def ranking(self) -> Floats:
        """[type, course]: the losses with ties broken."""
        return np.ascontiguousarray(self.losses.T * (1 + TIE * self.choices))

    def expected_loss(self, beliefs: Floats) -> Floats:
        return np.einsum("it,it->i", beliefs, self.losses[self.best(beliefs)])

    @cached_property
    def regions(self) -> tuple[Floats, Ints]:
        """With two types: the edges at which the choice changes, and the choices between them."""
        assert self.edges is not None
        changes = np.flatnonzero(self.choices[1:] != self.choices[:-1])
        return self.edges[changes], self.choices[np.concatenate([changes, [-1]])]


class Grid(NamedTuple):
    """Points evenly spaced in log-odds."""

    first: float
    step: float
    size: int

    def points(self) -> Floats:
        return self.first + self.step * np.arange(self.size)


@dataclass(frozen=True, eq=False)
class Plan:
    """The best way to go on from every stage, for one set of payoffs."""

    payoffs: Floats  # [class, action]
    moves: tuple[Move, ...]
    vectors: dict[Stage, AlphaVectors]
    stopping: AlphaVectors  # the best action alone
    grid: Grid | None = None
    least_regret: float | None = None  # at the prior; no policy does better
    thresholds: tuple[float, float] | None = None  # log-odds, where the user fixed them
    # Whether `least_regret` is a bound for the problem as stated, with nothing merged or left out.
    exact_outcomes: bool = False


class PlanEvaluation(NamedTuple):
    """How items end, as mass by true type."""

    stops: Floats  # [type, labels bought, action]
    labels: Floats  # [type, source]
    rounds: Floats  # [type]
    error: float = 0.0  # of a simulation: the standard error of the regret


def stopping_vectors(losses: Floats) -> AlphaVectors:
    """The best action for each belief, from losses [action, type]."""
    if losses.shape[1] > 2:
        return AlphaVectors(np.arange(len(losses)), losses, spend=np.zeros_like(losses))
    # Walk the lower envelope of the lines loss[0] + odds * loss[1], from odds of 0 upward.
    lines = [(a * (1 + TIE * i), b * (1 + TIE * i), i) for i, (a, b) in enumerate(losses.tolist())]
    level, slope, action = min(lines)
    actions, edges = [action], []
    while flatter := [((a - level) / (slope - b), b, i, a) for a, b, i in lines if b < slope]:
        odds, slope, action, level = min(flatter)
        actions.append(action)
        edges.append(odds)
    return AlphaVectors(
        np.array(actions), losses[actions], np.log(np.array(edges)), np.zeros((len(actions), 2))
    )


def log_odds(beliefs: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(beliefs[..., 1]) - np.log(beliefs[..., 0])


def two_type_beliefs(log_odds: Floats) -> Floats:
    """[..., 2] from the log-odds of the second type."""
    return np.exp(-np.logaddexp(0, np.stack([log_odds, -log_odds], axis=-1)))
