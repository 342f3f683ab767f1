"""Beliefs over types, and the log weights in which labels add up."""

import numpy as np

from planner.model.checks import Floats
from planner.support.errors import PlannerError


def logarithm(probabilities: Floats, out: Floats | None = None) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(probabilities, out=out)


def beliefs_from(log_weights: Floats) -> Floats:
    """P(type) [item, type] from log weights. A row is NaN where every type is ruled out."""
    # Reducing along a short last axis is slow, so work on the transpose.
    columns = log_weights.T.copy()
    with np.errstate(invalid="ignore"):
        columns -= columns.max(axis=0)
    np.exp(columns, out=columns)
    columns /= columns.sum(axis=0)
    return columns.T


def by_class(beliefs: Floats, classes: int) -> Floats:
    """P(class) [class, item] from P(type) [item, type]."""
    levels = beliefs.shape[1] // classes
    return beliefs.T.reshape(classes, levels, len(beliefs)).sum(axis=1)


class Impossible(PlannerError):
    """An item's labels rule out every type. `row` says which item, among those being decided."""

    def __init__(self, labels: str = "These labels", row: int = 0) -> None:
        super().__init__(
            f"{labels} cannot all be true under this plan: workers stated to be perfect disagree with each other "
            "or with a certain prior, or gave an answer of probability 0. Use accuracies such as 0.999 in place "
            "of 1, or correct the labels."
        )
        self.labels = labels
        self.row = row

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return Impossible, (self.labels, self.row)
