"""A classifier's raw scores turned into priors, by a logistic regression on gold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from planner.deciding.beliefs import beliefs_from, logarithm
from planner.model import checks
from planner.model.checks import Floats, Ints
from planner.model.names import Name, find
from planner.support.errors import PlannerError

RIDGE = 0.5  # on standardised scores: enough to keep classes that the scores separate from certainty
LEAST_SPREAD = 1e-12  # for a score that never varies
LOGIT_MARGIN = 1e-4  # so that scores of exactly 0 and 1 have a logit


@dataclass(frozen=True, eq=False)
class Calibration:
    """How much likelier each class makes an item's scores. Scores count only as far out as gold has seen."""

    columns: tuple[str, ...]  # "score", or "score_<class>" for each class
    lowest: Floats  # [column]
    highest: Floats
    coefficients: Floats  # [feature, class]

    def scores(self, score: Any, classes: Sequence[Name]) -> Floats:
        """[1, column] from one score, or from class -> score."""
        given = {"score": score}
        if hasattr(score, "keys"):
            given = {
                f"score_{classes[find(name, classes, 'class')]}": value for name, value in dict(score).items()
            }
        if given.keys() != set(self.columns):
            raise uncalibrated(list(given), self)
        return np.array([[checks.number(given[column], column) for column in self.columns]])

    def priors(self, scores: Floats, prevalence: Floats) -> Floats:
        """P(class) [item, class] from scores [item, column], among items whose classes run to `prevalence`."""
        features = _features(scores, self.lowest, self.highest)
        return beliefs_from(features @ self.coefficients + logarithm(prevalence))


def calibrate(
    scores: Floats, truth: Ints, columns: tuple[str, ...], classes: tuple[Name, ...]
) -> Calibration:
    counts = np.bincount(truth, minlength=len(classes))
    if not counts.all():
        raise PlannerError(
            f"No item with a score has the gold class {classes[counts.argmin()]!r}; calibration needs every class."
        )
    lowest = scores.min(axis=0)
    highest = scores.max(axis=0)
    features = _features(scores, lowest, highest)
    centre = features[:, 1:].mean(axis=0)
    spread = features[:, 1:].std(axis=0) + LEAST_SPREAD
    features[:, 1:] = (features[:, 1:] - centre) / spread
    # Platt's targets: n items of a class can show no more than odds of n + 1 to 1.
    slack = 1 / (counts[truth, None] + 2)
    targets = np.where(np.eye(len(classes), dtype=bool)[truth], 1 - slack, slack / (len(classes) - 1))
    coefficients = _regress(features, targets)
    coefficients[1:] /= spread[:, None]
    # Gold is often chosen, so its own class shares are taken out.
    coefficients[0] -= centre @ coefficients[1:] + np.log(targets.sum(axis=0))
    return Calibration(columns, lowest, highest, coefficients)


def uncalibrated(columns: Sequence[str], calibration: Calibration | None) -> PlannerError:
    if calibration:
        return PlannerError(
            f"The policy was calibrated on {', '.join(calibration.columns)}, not {', '.join(columns)}."
        )
    return PlannerError(
        "A raw score is not a prior. Learn what it means from gold first, with policy.calibrated(items, gold=...) "
        "or planner plan --scores --gold; or, if it is a true probability, give it as a prior."
    )


def _features(scores: Floats, lowest: Floats, highest: Floats) -> Floats:
    """A constant, the scores and, where they are probabilities, their logits."""
    scores = scores.clip(lowest, highest)
    parts = [np.ones((len(scores), 1)), scores]
    if lowest.min() >= 0 and highest.max() <= 1:
        parts.append(np.log(scores + LOGIT_MARGIN) - np.log(1 - scores + LOGIT_MARGIN))
    return np.hstack(parts)


def _regress(features: Floats, targets: Floats) -> Floats:
    from scipy.optimize import minimize

    shape = features.shape[1], targets.shape[1]
    ridge = np.append(0, np.full(shape[0] - 1, RIDGE))[:, None]

    def objective(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(shape)
        fitted = beliefs_from(features @ weights)
        loss = -np.sum(targets * np.log(fitted + checks.TINY)) + np.sum(ridge * weights**2) / 2
        return loss, (features.T @ (fitted - targets) + ridge * weights).ravel()

    return minimize(objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x.reshape(shape)
