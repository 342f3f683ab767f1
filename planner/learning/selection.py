"""How the gold was chosen.

Gold that was drawn at random, or picked by its labels, is a part of the items whose class happens to be known.
Gold that was injected or picked by class stands apart: it says nothing of how common a class is, and it may be
easier than the rest. The two stories are weighed by how well each predicts which items are gold.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, logsumexp

from planner.model.checks import TINY, Floats, Ints

SCORE_STEPS = 50  # a score from 0 to 1 is cut into so many
SAMPLED_ODDS = 4.0  # before looking
MIX_COST = 1.0  # in nats: what the evidence loses by having learned one class's mix of boosts

Flags = NDArray[np.bool_]


def seems_chosen(is_gold: Flags, votes: Floats) -> bool:
    """Whether gold differs from the other items in its `votes` [item, class], which are shares."""
    evidence = [
        _log_mean(_by_chance(*_split(is_gold, score).swapaxes(0, 1)).sum(axis=0)) for score in _scores(votes)
    ]
    return bool(_log_mean(evidence) > _by_chance(is_gold.sum(), len(is_gold)))


def evidence_sampled(truth: Ints, votes: Floats, classes: Floats) -> float:
    """The log odds, with the prior's, for gold having been drawn at random or picked by its labels.

    `votes` and `classes` [item, class] are each item's shares of the votes, and its probabilities without gold.
    """
    is_gold = truth >= 0
    members = np.where(is_gold[:, None], truth[:, None] == np.arange(votes.shape[1]), classes)
    # The items most like one class, or the most doubtful.
    by_labels = _log_mean([_by_threshold(is_gold, score) for score in (*_scores(votes), *_scores(classes))])
    stories = [_by_chance(is_gold.sum(), len(truth)), by_labels, _as_clearest(is_gold, members, votes)]
    # Beside a mere handful of other items, gold is all there is to go on.
    prior_odds = SAMPLED_ODDS * max(is_gold.sum() / (~is_gold).sum(), 1) ** 2
    return float(_log_mean(stories) + np.log(prior_odds))


def evidence_apart(truth: Ints, beliefs: Floats, weights: Floats) -> float:
    """The same for gold standing apart, from `beliefs` [item, look] without gold under `weights` [truth, look]."""
    is_gold = truth >= 0
    gold = np.bincount(truth[is_gold], minlength=len(weights) - 1)
    odds = beliefs @ (gold @ weights[:-1] / weights[-1]) / np.count_nonzero(~is_gold)
    rates = np.log1p(np.pi / 2 * len(truth) / len(gold)) / 2 + MIX_COST
    return float(np.log(odds[is_gold] + TINY).sum() - np.log1p(odds).sum() - np.count_nonzero(gold) * rates)


def _scores(shares: Floats) -> list[Floats]:
    return [*shares.T, 1 - shares.max(axis=1)]


def _log_mean(logs: Floats | list) -> float:
    return float(logsumexp(logs) - np.log(len(logs)))


def _by_chance(gold: Floats | int, items: Floats | int) -> Floats:
    """The log evidence that so many `items` were gold at one rate, under Jeffreys' prior."""
    return betaln(gold + 0.5, items - gold + 0.5) - betaln(0.5, 0.5)


def _split(is_gold: Flags, score: Floats) -> Floats:
    """[(below, at, above), (gold, items), threshold]: counts around each score that some item has."""
    step = np.rint(score * SCORE_STEPS).astype(int)
    at = np.array([np.bincount(step, is_gold), np.bincount(step)])
    at = at[:, at[1] > 0]
    reached = at.cumsum(axis=1)
    return np.array([reached - at, at, reached[:, -1:] - reached])


def _by_threshold(is_gold: Flags, score: Floats) -> float:
    """The log evidence that gold is a share of the items from some score up, or all above it and some ties.

    Below that score there may be a thinner sample.
    """
    below, at, above = _split(is_gold, score)
    share = _by_chance(*(at + above))
    top = np.where(above[0] == above[1], _by_chance(*at), -np.inf)
    thinner = below[0] * (at + above)[1] <= (at + above)[0] * below[1]
    rest = np.logaddexp(_by_chance(*below), np.where(below[0], -np.inf, 0))
    return _log_mean(np.where(thinner, np.logaddexp(share, top) + rest - np.log(4), -np.inf))


def _as_clearest(is_gold: Flags, members: Floats, votes: Floats) -> float:
    """The log evidence that gold is each class's items with the most votes, given its `members` [item, class].

    Injected items are clear too, but they leave no gap among the others. So some class has to show one.
    """
    evidence = 0.0
    gap = False
    for member, score in zip(members.T, votes.T, strict=True):
        gold = is_gold & (member > 0)
        if gold.any():
            lowest = score[gold].min()
            tied = score == lowest
            evidence += _by_chance(gold[tied].sum(), member[tied].sum()) - np.log(len(np.unique(score)))
            evidence += np.log(1 - member[~is_gold & (score > lowest)] + TINY).sum()
            gap |= bool((score[gold] > lowest).any())
    return evidence if gap else -np.inf
