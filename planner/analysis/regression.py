"""A multinomial logistic regression on every label, with a ridge penalty chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from planner.analysis.panels import Panel, Step, Tuning, columns
from planner.model.checks import Flags, Floats, Ints

# On half the squared coefficients, beside the log loss summed over items. Each fit starts from the one before.
PENALTIES = np.logspace(2, -1.5, 8)
INTERCEPT_PENALTY = 1e-3  # only keeps the odds of a class that the pilot lacks finite
FOLDS = 5


class Features:
    """A constant; each source's answers; the same times their confidence's rank; and each named worker's answers.

    Only those that the pilot has get a column.
    """

    def __init__(self, tuning: Tuning, steps: Sequence[Step]) -> None:
        self.sources, _ = columns(steps)
        self.shape = len(tuning.costs), tuning.answers
        by_source = tuning.panel.confidence.swapaxes(0, 1)
        self.confidences = [np.sort(own[np.isfinite(own)]) for own in by_source]
        self.known = np.unique(self._entries(tuning.panel.at(steps))[1])

    def __call__(self, seen: Panel) -> csr_array:
        """[episode, feature]"""
        episodes, keys, values = self._entries(seen)
        kept = np.isin(keys, self.known)
        cells = episodes[kept], self.known.searchsorted(keys[kept])
        return csr_array((values[kept], cells), shape=(len(seen.answer), len(self.known)))

    def _entries(self, seen: Panel) -> tuple[Ints, Ints, Floats]:
        """The episode, key and value of each feature that is not 0. The constant has the lowest key."""
        episode, step = np.nonzero(seen.present)
        plain = np.ravel_multi_index((self.sources[step], seen.answer[episode, step]), self.shape)
        block = (
            self.shape[0] * self.shape[1]
        )  # of keys: one block is plain, one ranked, and one each worker's
        rank = self._ranks(seen)[episode, step]
        ranked = rank != 0
        worker = seen.worker[episode, step].astype(np.int64)
        named = worker >= 0
        everyone = np.arange(len(seen.answer))
        parts = [
            (everyone, np.full(len(everyone), -1), np.ones(len(everyone))),
            (episode, plain, np.ones(len(plain))),
            (episode[ranked], block + plain[ranked], rank[ranked]),
            (episode[named], (2 + worker[named]) * block + plain[named], np.ones(named.sum())),
        ]
        episodes, keys, values = map(np.concatenate, zip(*parts, strict=True))
        return episodes, keys, values

    def _ranks(self, seen: Panel) -> Floats:
        """[episode, step]: the share of the source's confidences in the pilot that lie below, with half of the ties."""
        ranks = np.zeros(seen.confidence.shape)
        for step, source in enumerate(self.sources):
            pilot = self.confidences[source]
            own = seen.confidence[:, step]
            below = (pilot.searchsorted(own, "left") + pilot.searchsorted(own, "right")) / 2
            ranks[:, step] = below / max(len(pilot), 1)
        return ranks


@dataclass(frozen=True, eq=False)
class Regression:
    """Buys every label, and takes the action with the least expected loss."""

    steps: Sequence[Step]
    features: Features
    penalty: float
    coefficients: Floats  # [feature, class]
    losses: Floats  # [action, class]
    at_once = True

    def verdict(self, seen: Panel) -> tuple[Flags, Ints]:
        beliefs = np.exp(log_softmax(self.features(seen) @ self.coefficients, axis=1))
        return np.zeros(len(beliefs), dtype=bool), (beliefs @ self.losses.T).argmin(axis=1)


def regression(tuning: Tuning) -> Regression:
    """With the penalty that has the least log loss on pilot items held out in turn."""
    steps = tuning.steps[: tuning.cap]
    features = Features(tuning, steps)
    design = features(tuning.panel.at(steps))
    items = tuning.item.max() + 1
    targets = np.eye(tuning.losses.shape[1])[tuning.truth] * (items * tuning.weights)[:, None]
    start = np.zeros((design.shape[1], targets.shape[1]))
    log_losses = np.zeros(len(PENALTIES))
    for fold in range(FOLDS):
        held_out = (tuning.item % FOLDS == fold)[:, None]
        coefficients = start
        for n, penalty in enumerate(PENALTIES):
            coefficients = fit_ridge(design, targets * ~held_out, penalty, coefficients)
            log_losses[n] -= np.vdot(targets * held_out, log_softmax(design @ coefficients, axis=1))
    penalty = PENALTIES[log_losses.argmin()]
    return Regression(steps, features, penalty, fit_ridge(design, targets, penalty, start), tuning.losses)


def fit_ridge(design: csr_array, targets: Floats, penalty: float, start: Floats) -> Floats:
    """[feature, class], for `targets` [episode, class] that hold each episode's weight at its truth."""
    ridge = np.full((len(start), 1), penalty)
    ridge[0] = INTERCEPT_PENALTY
    weights = targets.sum(axis=1, keepdims=True)
    transposed = design.T
    # Common features curve the objective far more than rare ones. In these units the search is short.
    units = (design.power(2).T @ weights / 4 + ridge) ** -0.5

    def objective(point: Floats) -> tuple[float, Floats]:
        coefficients = units * point.reshape(start.shape)
        log_beliefs = log_softmax(design @ coefficients, axis=1)
        value = np.vdot(ridge * coefficients, coefficients) / 2 - np.vdot(targets, log_beliefs)
        gradient = ridge * coefficients + transposed @ (weights * np.exp(log_beliefs) - targets)
        return float(value), (units * gradient).ravel()

    found = minimize(objective, (start / units).ravel(), jac=True, method="L-BFGS-B")
    return units * found.x.reshape(start.shape)
