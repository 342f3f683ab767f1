"""Holding the fit to gold that it has not seen.

A model is always somewhat wrong, and it flatters the pilot that it was fitted to. So folds of the gold are left
out in turn, and P(class | look) is softened by the power that predicts them best. It is never sharpened, since
that would deny the rare mistakes that gold has not yet met.
"""

from typing import NamedTuple

import numpy as np

from planner.learning.expectation import Observed, expect
from planner.learning.label_data import gather
from planner.learning.looks import softened
from planner.learning.model import Model
from planner.learning.parameters import Check
from planner.model.checks import Floats, Ints

FOLDS = 4
STEPS = 8  # of EM, in which a fit forgets most of a fold
FEWEST_GOLD = 30
MOST_GOLD = 5_000  # more would say no more
MOST_LABELS = 50_000  # a larger pilot flatters itself too little to pay for the folds
MOST_CLASSES = 20  # with more, the folds take many seconds
MISTAKES_PER_SKILL = (
    2  # after a few labels, log mistakes fall about this fast with the log-odds of a right answer
)
POWERS = np.linspace(1, 0.4, 13)  # those that are tried


class _Fold(NamedTuple):
    beliefs: Floats  # [item, look], from the labels alone
    joint: Floats  # [class, look]
    truth: Ints  # [item]

    def classes(self, power: float) -> Floats:
        """[item, class]"""
        joint = softened(self.joint, power)
        return self.beliefs @ (joint / joint.sum(axis=0)).T


def checked(model: Model) -> Check:
    data = model.data
    gold = np.flatnonzero((data.truth >= 0) & (data.sizes > 0))
    if len(gold) < FEWEST_GOLD or model.grid.gold_apart or not model.grid.difficulty:
        return Check()
    gold = gold[:: -(-len(gold) // MOST_GOLD)]
    if len(data.annotator) > MOST_LABELS or model.grid.classes > MOST_CLASSES:
        folds = [_predicted(model, _only(model.observed, gold))]
    else:
        parts = [gold[fold::FOLDS] for fold in range(FOLDS)]
        folds = [_predicted(_without(model, part), _only(model.observed, part)) for part in parts]

    def loss(power: float) -> float:
        """The negative log posterior."""
        own = np.concatenate([fold.classes(power)[np.arange(len(fold.truth)), fold.truth] for fold in folds])
        return -np.log(own).sum() + (np.log(power) / model.priors.power_spread) ** 2 / 2

    power = float(min(POWERS, key=loss))
    return Check(
        power,
        _misfit(
            np.vstack([fold.classes(power) for fold in folds]), np.hstack([fold.truth for fold in folds])
        ),
    )


def _misfit(classes: Floats, truth: Ints) -> float:
    """From how far the mistakes that `classes` [item, class] make are from those that they expect, chance aside."""
    expected = (1 - classes.max(axis=1)).sum() + 1
    made = np.count_nonzero(classes.argmax(axis=1) != truth) + 1
    excess = np.log(made / expected) ** 2 - 1 / expected
    return float(np.sqrt(max(excess, 0))) / MISTAKES_PER_SKILL


def _predicted(model: Model, held_out: Observed) -> _Fold:
    beliefs = np.empty((len(held_out.truth), model.grid.size))
    blind = held_out._replace(truth=np.full_like(held_out.truth, -1))
    expect(blind, model.likelihood, model.weights(), beliefs)
    return _Fold(beliefs, model.joint(), held_out.truth)


def _without(model: Model, items: Ints) -> Model:
    other = model.copy()
    other.observed = _only(model.observed, np.delete(np.arange(len(model.data.truth)), items))
    other.climb(most_steps=STEPS)
    return other


def _only(observed: Observed, items: Ints) -> Observed:
    starts, labels = gather(observed.starts, items)
    return observed._replace(starts=starts, cells=observed.cells[labels], truth=observed.truth[items])
