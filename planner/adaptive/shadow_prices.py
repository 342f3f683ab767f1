"""Planning within a campaign's limits, for its items as they stand.

Each limit has a shadow price. A budget's makes mistakes cheaper beside labels, a capacity's makes its source
dearer, and a target's makes some mistakes dearer. The prices are moved until the policy, followed from where
the items are, just keeps to the limits. Orders are held to the hard limits in any case, so this can be rough.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planner.adaptive.history import History
from planner.adaptive.knowledge import Knowledge
from planner.adaptive.standing import Standing
from planner.deciding.beliefs import beliefs_from, by_class
from planner.evaluate.projection import play_out
from planner.model.checks import TINY, Floats, Ints
from planner.model.crowd import Crowd
from planner.policy.solving import solve

EPISODES = 4_000  # for a projection, which is then good to a few percent
MOST_SOLVES = 7  # in one search. The next wave's search goes on from where it ends
NEAR = 0.04  # in logarithms: a limit is met when it is used to within this
STEP = 2.0  # the change in a price's logarithm for each unit of excess, until the limit has been bracketed
LONGEST_STEP = 1.5
HIGHEST = 20.0  # the logarithm of a price that buys everything, or nothing
UNPRICED_LABELS = 30  # with no payoffs, the search starts with a mistake worth so many labels
SLIVER = 1e-3  # of that, for a mistake that no target prices, so that actions still follow the labels
# What a miss of each kind counts for. A hard limit that is passed only holds some orders back.
WORSE = {"hard": (1, 2), "target": (10, 1)}  # when passed, when not used up


class Projection(NamedTuple):
    """Expected totals over some items, from where they stand to their end."""

    labels: Floats  # [source], those pending included
    outcomes: Floats  # [class, action]: items


def project(standing: Standing, rows: Ints) -> Projection:
    problem = standing.problem
    if not len(rows):
        return Projection(np.zeros(len(problem.sources)), np.zeros(problem.scoring.matrix.shape))
    random = np.random.default_rng(0)
    sample = rows if len(rows) <= EPISODES else np.sort(random.choice(rows, EPISODES, replace=False))
    start = standing.states(standing.select(sample))[np.arange(len(sample)).repeat(EPISODES // len(sample))]
    end, action = play_out(standing.decider, start, random)
    probabilities = by_class(beliefs_from(end.log_weights), len(problem.classes))
    outcomes = np.array([np.bincount(action, own, len(problem.actions)) for own in probabilities])
    scale = len(rows) / len(start)
    return Projection(scale * (end.used - start.used).sum(axis=0), scale * outcomes)


def planned(history: History, knowledge: Knowledge, crowds: list[Crowd], prevalence: Floats) -> Knowledge:
    """The knowledge with a policy for these crowds, and the prices that it took."""
    limits = _Limits(history, crowds, prevalence)
    prices = knowledge.prices if len(knowledge.prices) else np.zeros(len(limits.kinds))
    passed = np.full(
        (2, len(prices)), np.nan
    )  # the last price at which each limit was passed, and by how much
    kept = np.full((2, len(prices)), np.nan)
    tried = []
    for _ in range(MOST_SOLVES):
        problem = history.terms.problem(
            crowds, prevalence, limits.losses(prices) + knowledge.action_prices, limits.costs(prices)
        )
        candidate = replace(knowledge, policy=solve(problem), prices=prices)
        if not len(prices) or not knowledge.learned:
            return candidate
        excess = limits.excess(project(Standing(history, candidate), np.flatnonzero(history.member)))
        misses = np.where((excess < 0) & (prices <= limits.lowest), 0, excess)
        weights = [WORSE[kind][int(miss < 0)] for kind, miss in zip(limits.kinds, misses, strict=True)]
        tried.append((float(abs(misses) @ weights), candidate))
        passed = np.where(excess > 0, [prices, excess], passed)
        kept = np.where(excess <= 0, [prices, excess], kept)
        stepped = prices + (STEP * excess).clip(-LONGEST_STEP, LONGEST_STEP)
        # Halving is safe where use jumps with the price, as when the first label stops being worth it.
        moved = np.where(np.isnan(passed[0] + kept[0]), stepped, (passed[0] + kept[0]) / 2).clip(
            limits.lowest, HIGHEST
        )
        moved = np.where(abs(misses) > NEAR, moved, prices)
        if np.array_equal(moved, prices):
            break
        prices = moved
    return min(tried, key=lambda pair: pair[0])[1]


def prices_on(source: int, history: History, knowledge: Knowledge) -> Floats:
    """The prices of the limits on one source's labels: the budget and its capacity, where there are such."""
    limited = np.flatnonzero(np.isfinite(history.reach()))
    bears = np.append(np.ones(int(history.terms.budget is not None), dtype=bool), limited == source)
    return knowledge.prices[: len(bears)][bears]


class _Limits:
    """The budget, if any; then each capacity; then each target. A price of 0 leaves things as the user stated them."""

    def __init__(self, history: History, crowds: list[Crowd], prevalence: Floats) -> None:
        terms = history.terms
        self.history = history
        self.prevalence = prevalence
        still_to_come = history.reach() + history.accounts.pending.sum(axis=0)
        self.capacities = {number: room for number, room in enumerate(still_to_come) if room < np.inf}
        self.targets = terms.targets.limits(
            terms.problem(crowds, prevalence, terms.losses, terms.costs), prevalence
        )
        budgets = int(terms.budget is not None)
        self.first_target = budgets + len(self.capacities)
        self.kinds = ["hard"] * self.first_target + ["target"] * len(self.targets)
        self.lowest = np.zeros(len(self.kinds))
        self.label = float(terms.costs[terms.costs > 0].min(initial=np.inf)) if terms.costs.any() else 1.0
        self.mistake = 1.0 if terms.priced else UNPRICED_LABELS * self.label
        if not terms.priced:  # then no price is the user's own, and the search may go either way
            self.lowest[:budgets] = -HIGHEST
            self.lowest[self.first_target :] = 0 if budgets else -HIGHEST

    def costs(self, prices: Floats) -> Floats:
        costs = self.history.terms.costs.copy()
        own = prices[self.first_target - len(self.capacities) : self.first_target]
        for number, price in zip(self.capacities, own, strict=True):
            costs[number] += (costs[number] or self.label) * np.expm1(price)
        return costs

    def losses(self, prices: Floats) -> Floats:
        """[class, action]"""
        terms = self.history.terms
        only_targets = not terms.priced and terms.budget is None
        losses = terms.losses * self.mistake * (SLIVER if only_targets else 1)
        for limit, price in zip(self.targets, prices[self.first_target :], strict=True):
            per_item = limit.rates / np.maximum(self.prevalence[:, None], TINY)
            weight = np.exp(price) if only_targets else np.expm1(price)
            losses = losses + weight * self.mistake * terms.losses.max() * per_item / per_item.max()
        return losses if terms.budget is None else losses / np.exp(prices[0])

    def excess(self, projection: Projection) -> Floats:
        """[limit]: the logarithm of what the policy would use, over what it may."""
        terms = self.history.terms
        used = [projection.labels[number] for number in self.capacities]
        allowed = list(self.capacities.values())
        if terms.budget is not None:
            used.insert(0, projection.labels @ terms.costs / self.label)
            allowed.insert(0, (terms.budget - self.history.accounts.spend) / self.label)
        hard = np.log(
            (np.array(used) + 1) / (np.clip(allowed, 0, None) + 1)
        )  # one label more keeps both off zero
        by_class = projection.outcomes.sum(axis=1, keepdims=True)
        rates = projection.outcomes / np.maximum(by_class, TINY)
        levels = np.array([np.vdot(limit.rates, rates) for limit in self.targets])
        most = np.array([limit.most for limit in self.targets])
        # Aiming a little inside leaves a target met anywhere within NEAR.
        return np.append(hard, np.log((levels + TINY) / (most + TINY)) + NEAR)
