"""The beliefs at which the solver for many types makes its backups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.engine.menu import Menu
from planner.engine.outcomes import Outcomes, pick
from planner.engine.stages import Stages
from planner.model.checks import TINY, Floats, Ints
from planner.model.problem import Problem

PATHS_A_BELIEF = 4  # paths repeat each other, and most end early
# One path in so many starts elsewhere, for items with priors of their own. Its log-odds are moved at random.
OTHER_PRIOR_EVERY = 5
OTHER_PRIOR_SPREAD = 3
LEAST_PREVALENCE = 1e-6  # so that a class that the prior rules out can be likely for such an item
SAME_BELIEF_DIGITS = 7  # the same labels in another order give a belief that differs only beyond these
# The paths never stop, and a policy does. A belief this many labels deep counts a quarter.
FADING_DEPTH = 4
# Under a near cap, a stage is mostly met with the beliefs of its own depth. The others count a little.
NEAR_CAP = 12
OTHER_DEPTHS = 20
# For a sample of each stage's own.
ITEMS_A_BELIEF = 2  # some repeat each other, and some stop
ANCHOR_SHARE = 0.1
LOOP_DEPTH = 4  # labels from a source with no cap; the vectors found there serve deeper beliefs too


class Sample(NamedTuple):
    """Beliefs that labels lead to, and that leave more than a label's cost to lose."""

    beliefs: Floats  # [belief, type]
    visits: Floats  # [belief, labels bought]

    def need(self, bought: int) -> Floats:
        """How much each belief matters at a stage. The root keeps rare beliefs from being passed over."""
        own = self.visits[:, bought] if 0 < bought < min(self.visits.shape[1], NEAR_CAP) else 0
        return np.sqrt(own + self.visits.sum(axis=1) / OTHER_DEPTHS)


def sample(
    stages: Stages, outcomes: Outcomes, losses: Floats, prevalence: Floats, size: int, deepest: int
) -> Sample:
    """Up to `size` beliefs, from paths that buy at most `deepest` labels from sources taken at random."""
    random = np.random.default_rng(0)
    beliefs, types = path_starts(stages.problem, losses, prevalence, PATHS_A_BELIEF * size, random)
    singles = [stages.single(source, 1 << bit) for bit, (source, _) in enumerate(stages.members)]
    singles += [
        stages.single(source)
        for source, team in enumerate(stages.teams)
        if not team or source in stages.others
    ]
    caps = [1 if move.people else stages.start.by_source[move.counts.index(1)] for move in singles]
    left = np.tile(caps, (len(beliefs), 1))
    cheapest = min(source.cost for source in stages.problem.sources)
    by_depth = []
    for _ in range(min(stages.start.labels, deepest)):
        live = ((beliefs @ losses.T).min(axis=1) > cheapest) & left.any(axis=1)
        beliefs = beliefs[live]
        types = types[live]
        left = left[live]
        by_depth.append(beliefs.copy())
        asked = pick(left.T > 0, random.random(len(left)))
        for number, move in enumerate(singles):
            rows = asked == number
            beliefs[rows] *= drawn_likelihoods(outcomes[move], types[rows], random)
            left[rows, number] -= 1
        beliefs /= beliefs.sum(axis=1, keepdims=True)
    found = np.concatenate([beliefs[:0], *by_depth])
    depths = np.repeat(np.arange(len(by_depth)), [len(part) for part in by_depth])
    first, same = distinct(found)
    visits = np.zeros((len(first), len(by_depth)))
    np.add.at(visits, (same, depths), 1 / (1 + depths / FADING_DEPTH) ** 2)
    kept = _most_visited(visits.sum(axis=1), size, random)
    return Sample(found[first[kept]], visits[kept])


def stage_samples(
    problem: Problem, menu: Menu, fills: Sequence[Floats], losses: Floats, prevalence: Floats, size: int
) -> list[tuple[Floats, Floats]]:
    """For each stage, up to `size` beliefs [belief, type] that are met there, and how much each matters.

    With many judges or people there are many stages, each with beliefs of its own. Items are carried forward
    from stage to stage, and those with enough left to lose are split to make up for the others.
    """
    random = np.random.default_rng(0)
    items = ITEMS_A_BELIEF * size
    starts, _ = path_starts(problem, losses, prevalence, items, random)
    # Every stage has a few beliefs with no label, since its labels may have said less than any that were drawn.
    anchors = starts[: int(ANCHOR_SHARE * size) * OTHER_PRIOR_EVERY : OTHER_PRIOR_EVERY]
    cheapest = [min((menu.prices[offer.move] for offer in offers), default=np.inf) for offers in menu.offers]
    arrived = [starts[:0]] * len(menu.stages)
    arrived[menu.start] = starts

    def carry(beliefs: Floats, fill: int, then: int) -> None:
        beliefs = beliefs[random.integers(len(beliefs), size=items)]
        types = pick(type_importance(beliefs, losses).T, random.random(items))
        beliefs *= drawn_likelihoods(fills[fill], types, random)
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        live = (beliefs @ losses.T).min(axis=1) > cheapest[then]
        arrived[then] = np.concatenate([arrived[then], beliefs[live]])

    samples = []
    for stage in reversed(range(len(menu.stages))):
        ways = [(fill, then) for offer in menu.offers[stage] for _, fill, then in offer.branches]
        for fill, then in sorted(ways, key=lambda way: way[1] != stage) if len(arrived[stage]) else ():
            if then == stage:
                for _ in range(LOOP_DEPTH):
                    carry(arrived[stage], fill, then)
            elif menu.offers[then] and len(arrived[then]) < size:
                carry(arrived[stage], fill, then)
        found = np.concatenate([arrived[stage], anchors])
        arrived[stage] = starts[:0]
        first, same = distinct(found)
        visits = np.bincount(same)
        kept = _most_visited(visits, size, random)
        samples.append((found[first[kept]], np.sqrt(visits[kept])))
    return samples[::-1]


def _most_visited(visits: np.ndarray, size: int, random: np.random.Generator) -> Ints:
    """A draw without replacement, in proportion to the visits."""
    return (random.exponential(size=len(visits)) / visits).argsort()[:size]


def path_starts(
    problem: Problem, losses: Floats, prevalence: Floats, paths: int, random: np.random.Generator
) -> tuple[Floats, Ints]:
    """Each path's first belief [path, type] and its true type."""
    priors = np.tile(prevalence, (paths, 1))
    others = priors[::OTHER_PRIOR_EVERY]
    others[:] = (prevalence + LEAST_PREVALENCE) * np.exp(
        OTHER_PRIOR_SPREAD * random.standard_normal(others.shape)
    )
    beliefs = problem.belief(priors / priors.sum(axis=1, keepdims=True))
    return beliefs, pick(type_importance(beliefs, losses).T, random.random(paths))


def type_importance(beliefs: Floats, losses: Floats) -> Floats:
    """[..., type]: weights to draw true types by. A rare type matters as much as its mistakes cost."""
    at_risk = beliefs * (losses.max(axis=0) + TINY)
    return beliefs + at_risk / at_risk.sum(axis=-1, keepdims=True).clip(TINY)


def drawn_likelihoods(outcomes: Floats, types: Ints, random: np.random.Generator) -> Floats:
    """[item, type]: the likelihood of one outcome for each item, drawn under its true type."""
    return outcomes[pick(outcomes[:, types], random.random(len(types)))]


def distinct(beliefs: Floats) -> tuple[Ints, Ints]:
    """The first row of each distinct belief, and which of those each row is."""
    irrationals = np.sqrt(2 + np.arange(beliefs.shape[1]))
    signature = np.round(np.log(beliefs + TINY) @ irrationals, SAME_BELIEF_DIGITS)
    _, first, same = np.unique(signature, return_index=True, return_inverse=True)
    return first, same
