"""What the items are like: how common each class is, and how many of its items are hard."""

import numpy as np
from scipy.special import expit, gammaln

from planner.learning.expectation import Tally
from planner.model.checks import Floats

HARDEST, EASIEST = -4.0, 2.0  # the hard side is longer, since mistakes come from there
TAIL = 4  # degrees of freedom of the Student's t that the levels usually follow
PRIOR_ITEMS = 20.0  # how many gold items of a class that usual shape counts as
DRAWS = 250


def usual_levels(classes: int) -> tuple[Floats, Floats]:
    """Each level's ease, and its share of the items until gold says otherwise."""
    ease = np.linspace(HARDEST, EASIEST, 7 if classes == 2 else 5 if classes <= 10 else 4)
    shares = (1 + ease**2 / TAIL) ** (-(TAIL + 1) / 2)
    shares /= shares.sum()
    return ease - shares @ ease, shares


def level_shares(tally: Tally, ease: Floats, usual: Floats) -> Floats:
    """[class, level]. Only gold teaches their shape: without it, an item that fools everyone looks easy.

    Their mean ease is held at 0, since the workers' skills already say how hard a class is as a whole.
    """
    shares = tally.gold + PRIOR_ITEMS * usual
    for _ in range(12 if len(ease) > 1 else 0):  # Newton's method on an exponential tilt
        shares *= np.exp(-np.outer(shares @ ease / (shares @ ease**2), ease))
    return shares / shares.sum(axis=1, keepdims=True)


def prevalence(tally: Tally) -> Floats:
    counts = tally.others.sum(axis=1) + _sampled_gold(tally) + 0.5
    return counts / counts.sum()


def _sampled_gold(tally: Tally) -> Floats:
    """Gold by class, times the chance that it was drawn as the other items were and not chosen."""
    gold, others = tally.gold.sum(axis=1), tally.others.sum(axis=1)

    def evidence(counts: Floats) -> float:
        return gammaln(counts + 0.5).sum() - gammaln((counts + 0.5).sum())

    # Beside a mere handful of other items, gold is all there is to go on.
    prior_log_odds = np.log(gold.sum() + 1) - np.log(others.sum() + 1e-300)
    log_odds = evidence(gold + others) + evidence(0 * gold) - evidence(gold) - evidence(others)
    return gold * expit(log_odds + prior_log_odds)


def type_draws(tally: Tally, difficulty: Floats, unsure: Floats) -> Floats:
    """[draw, class, level]: posterior draws of each type's share of the items.

    `unsure` [class] is the sum of p (1 - p) over the items, which says how far their labels fall short of gold.
    """
    random, shares, others = np.random.default_rng(0), prevalence(tally), tally.others.sum(axis=1)
    clarity = (1 - unsure / (others * (1 - shares) + 1e-300)).clip(0, 1)
    counted = others * clarity + _sampled_gold(tally) + 0.5
    classes = shares * random.gamma(counted, size=(DRAWS, len(counted))) / counted
    seen = tally.gold.sum(axis=1, keepdims=True) + PRIOR_ITEMS
    levels = random.gamma(seen * difficulty, size=(DRAWS, *difficulty.shape))
    return (
        (classes / classes.sum(axis=1, keepdims=True))[..., None] * levels / levels.sum(axis=2, keepdims=True)
    )
