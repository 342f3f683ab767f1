"""Beliefs over types, and the log weights in which labels add up."""

import numpy as np

from planner.model.checks import Floats
from planner.support.errors import PlannerError


def logarithm(probabilities: Floats, out: Floats | None = None) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(probabilities, out=out)


def beliefs_from(evidence: Floats) -> Floats:
    """P(type) [item, type] from log weights. A row is NaN where every type is ruled out."""
    # Reducing along a short last axis is slow, so work on the transpose.
    columns = evidence.T.copy()
    with np.errstate(invalid="ignore"):
        columns -= columns.max(axis=0)
    np.exp(columns, out=columns)
    columns /= columns.sum(axis=0)
    return columns.T


def impossible(labels: str) -> PlannerError:
    return PlannerError(
        f"{labels} cannot all be true under this plan: workers stated to be perfect disagree with each other "
        "or with a certain prior, or gave an answer of probability 0. Use accuracies such as 0.999 in place "
        "of 1, or correct the labels."
    )
