"""The beliefs at which the solver for many types makes its backups."""

from typing import NamedTuple

import numpy as np

from planner.engine.outcomes import Outcomes, pick
from planner.engine.stages import Stages
from planner.model.checks import Floats, Ints
from planner.model.problem import Problem

PATHS_A_BELIEF = 4  # paths repeat each other, and most end early
# One path in so many starts elsewhere, for items with priors of their own. Its log-odds are moved at random.
OTHER_PRIOR_EVERY = 5
OTHER_PRIOR_SPREAD = 3
LEAST_PREVALENCE = 1e-6  # so that a class that the prior rules out can be likely for such an item
TINY = 1e-300  # keeps a logarithm or a share finite
SAME_BELIEF_DIGITS = 7  # the same labels in another order give a belief that differs only beyond these
# The paths never stop, and a policy does. A belief this many labels deep counts a quarter.
FADING_DEPTH = 4
# Under a near cap, a stage is mostly met with the beliefs of its own depth. The others count a little.
NEAR_CAP = 12
OTHER_DEPTHS = 20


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
    singles += [stages.single(source) for source, team in enumerate(stages.teams) if not team]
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
    first, same = _distinct(found)
    visits = np.zeros((len(first), len(by_depth)))
    np.add.at(visits, (same, depths), 1 / (1 + depths / FADING_DEPTH) ** 2)
    # A draw without replacement, in proportion to the visits.
    kept = (random.exponential(size=len(first)) / visits.sum(axis=1)).argsort()[:size]
    return Sample(found[first[kept]], visits[kept])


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


def _distinct(beliefs: Floats) -> tuple[Ints, Ints]:
    """The first row of each distinct belief, and which of those each row is."""
    irrationals = np.sqrt(2 + np.arange(beliefs.shape[1]))
    signature = np.round(np.log(beliefs + TINY) @ irrationals, SAME_BELIEF_DIGITS)
    _, first, same = np.unique(signature, return_index=True, return_inverse=True)
    return first, same
