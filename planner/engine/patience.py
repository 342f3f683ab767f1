"""Keeps a plan for many types from stopping too soon when labels cost little or nothing.

An alpha vector of stopping is exact. One of buying overstates the loss, since each backup forgets a little,
and over a long run that adds up. So such a plan stops on items that more labels would settle.

The remedy is a *patience*: where the plan would stop and could still lose more than that many times the
price of the cheapest order, it places that order. A free label never hurts, so it is always bought. Otherwise
the patience is chosen on simulated items, beside the plan as it was. It applies only under a cap, since an
item that nobody can label would never stop.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from planner.engine.menu import Menu, Offer
from planner.engine.outcomes import Outcomes, pick
from planner.engine.plan import SMALLEST_LOSS, AlphaVectors, Plan
from planner.engine.sampling import drawn_likelihoods, type_importance
from planner.engine.stages import UNLIMITED, Stages
from planner.model.checks import MAX_CAP, Floats, Ints

FREE_ONLY = 1e100  # the patience that passes no price but 0
PATIENCES = np.array([FREE_ONLY, 3000, 1000, 300, 100, 30, 10, 3])  # the regret is flat between neighbours
PATHS = 2_000  # all the patiences share them, so their differences are measured well
LONGEST = MAX_CAP  # orders on a path, where a source has no cap of its own
MOST_OUTCOMES = 128  # merging further would make the labels seem weaker than they are
# The share of stopping's loss that buying on is taken to save: well above a tie, and too small to show.
NUDGE = 1e-5


def with_patience(plan: Plan, menu: Menu, patience: float) -> Plan:
    """The plan with, at each stage, a vector for each action that beats stopping just when the patience says so."""
    stopping = plan.stopping.losses
    extended: dict[tuple[AlphaVectors, int], AlphaVectors] = {}  # stages that shared their vectors still do

    def extend(vectors: AlphaVectors, move: int) -> AlphaVectors:
        assert vectors.spend is not None
        price = menu.prices[move]
        threshold = max(patience * price, SMALLEST_LOSS * stopping.max())
        return AlphaVectors(
            np.append(vectors.choices, np.full(len(stopping), len(stopping) + move)),
            np.vstack([vectors.losses, stopping + NUDGE * (threshold - stopping)]),
            spend=np.vstack([vectors.spend, np.full_like(stopping, price)]),
        )

    patient = dict(plan.vectors)
    for number, stage in enumerate(menu.stages):
        offer = _cheapest_capped(menu, number)
        if offer and menu.prices[offer.move] < stopping.max() / patience:
            key = plan.vectors[stage], offer.move
            if key not in extended:
                extended[key] = extend(*key)
            patient[stage] = extended[key]
    return replace(plan, vectors=patient)


def best_patience(stages: Stages, plan: Plan, menu: Menu, belief: Floats) -> float:
    """The one of `PATIENCES` with the least regret for items that start at `belief`."""
    paths = _Paths(stages, plan, menu, belief)
    waiting: dict[int, list[Ints]] = {menu.start: [np.arange(PATHS)]}
    while waiting:
        stage = max(waiting)  # each stage comes after those that follow it
        for then, rows in paths.advance(stage, np.concatenate(waiting.pop(stage))):
            waiting.setdefault(then, []).append(rows)
    return float(PATIENCES[paths.regrets.argmin()])


def _cheapest_capped(menu: Menu, stage: int) -> Offer | None:
    """The cheapest order from sources that will run out; of those that cost the same, the largest."""
    left = menu.stages[stage].by_source

    def capped(offer: Offer) -> bool:
        return all(
            own < UNLIMITED for own, count in zip(left, menu.moves[offer.move].counts, strict=True) if count
        )

    def rank(offer: Offer) -> tuple[float, int]:
        return menu.prices[offer.move], -sum(menu.moves[offer.move].counts)

    return min(filter(capped, menu.offers[stage]), key=rank, default=None)


class _Paths:
    """Items that follow the most patient plan. Every other plan takes the same path, and stops sooner."""

    def __init__(self, stages: Stages, plan: Plan, menu: Menu, belief: Floats) -> None:
        self.plan = plan
        self.menu = menu
        self.outcomes = Outcomes(stages, single=MOST_OUTCOMES, batch=MOST_OUTCOMES)
        self.random = np.random.default_rng(0)
        proposal = type_importance(belief, plan.stopping.losses)
        self.oversampling = np.divide(proposal, belief, out=np.zeros_like(belief), where=belief > 0)
        self.types = pick(proposal[:, None], (np.arange(PATHS) + 0.5) / PATHS)
        self.beliefs = np.tile(belief, (PATHS, 1))
        self.orders = np.zeros(PATHS, dtype=np.int64)
        self.going = np.ones((PATHS, len(PATIENCES)), dtype=bool)
        self.regrets = np.zeros(len(PATIENCES))

    def advance(self, stage: int, rows: Ints) -> Iterator[tuple[int, Ints]]:
        """Take the paths at one stage one order further, and give those that arrive at each next stage."""
        beliefs = self.beliefs[rows]
        weights = 1 / (beliefs @ self.oversampling)  # undoes the drawing of types by their importance
        vectors = self.plan.vectors[self.menu.stages[stage]]
        moves = vectors.choices[vectors.best(beliefs)] - len(self.plan.stopping.choices)
        stopped = self.plan.stopping.expected_loss(beliefs)
        fallback = _cheapest_capped(self.menu, stage)
        price = self.menu.prices[fallback.move] if fallback else math.inf
        buys = (moves >= 0)[:, None] | (stopped[:, None] / PATIENCES > price)
        buys &= (self.orders[rows] < LONGEST)[:, None]
        self.orders[rows] += 1
        self.regrets += (weights * stopped) @ (self.going[rows] & ~buys)
        self.going[rows] &= buys
        if fallback:
            moves[moves < 0] = fallback.move
        live = self.going[rows].any(axis=1)
        for offer in self.menu.offers[stage]:
            taking = live & (moves == offer.move)
            if taking.any():
                self.regrets += self.menu.prices[offer.move] * weights[taking] @ self.going[rows[taking]]
                yield from self._buy(offer, rows[taking])

    def _buy(self, offer: Offer, rows: Ints) -> Iterator[tuple[int, Ints]]:
        chances = np.array([chance for chance, _, _ in offer.branches])
        branches = pick(chances[:, None], self.random.random(len(rows)))
        for branch in np.unique(branches):
            _, fill, then = offer.branches[branch]
            own = rows[branches == branch]
            likelihoods = drawn_likelihoods(
                self.outcomes[self.menu.fills[fill]], self.types[own], self.random
            )
            weighted = self.beliefs[own] * likelihoods
            self.beliefs[own] = weighted / weighted.sum(axis=1, keepdims=True)
            yield then, own
