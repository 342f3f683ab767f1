"""The votes at face value: one accuracy for every annotator and class, and errors independent.

Labels hardly say where a hard item of one class ends and a hard item of the next begins. So this reading is
where a fit starts, and where its prior on the classes' shares is centred. A plain vote would not do, since it
gives a rare class the common class's errors.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from planner.learning.priors import Priors
from planner.model.checks import Floats, Ints

MOST_STEPS = 300
SETTLED = 2e-3  # the share by which a step still moves a class
FIRST_ODDS = 3.0  # of a right answer against any one wrong answer
LEAST_ODDS = 1.5  # so that a vote always counts for its class
PRIOR_LABELS = 2.0  # at those first odds


class FaceValue(NamedTuple):
    shares: Floats  # [class]
    log_odds: float  # of a right answer against any one wrong answer


def face_value(votes: Ints, truth: Ints, priors: Priors) -> FaceValue:
    """From `votes` [item, class] and each item's gold, or -1."""
    classes = votes.shape[1]
    # Items with the same votes and gold count together. Sums with irrational weights tell them apart.
    signatures = votes @ np.log(np.pi + np.arange(classes)) + np.e * truth
    _, first, items = np.unique(signatures, return_index=True, return_counts=True)
    votes = votes[first]
    ruled_out = np.where((truth[first, None] < 0) | (truth[first, None] == np.arange(classes)), 0, -np.inf)
    shares = np.full(classes, 1 / classes)
    log_odds = np.log(FIRST_ODDS)
    for _ in range(MOST_STEPS):
        counts = items[:, None] * softmax(np.log(shares) + log_odds * votes + ruled_out, axis=1)
        right = np.vdot(counts, votes)
        wrong = (items @ votes.sum(axis=1) - right) / (classes - 1)
        log_odds = np.log(max((right + PRIOR_LABELS * FIRST_ODDS) / (wrong + PRIOR_LABELS), LEAST_ODDS))
        before = shares
        shares = (counts.sum(axis=0) + priors.class_items) / (items.sum() + classes * priors.class_items)
        if np.abs(shares / before - 1).max() < SETTLED:
            break
    return FaceValue(shares, float(log_odds))
