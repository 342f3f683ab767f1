"""From pairs of a class and a look to the fewer types that a plan works with."""

import numpy as np

from planner.learning.looks import TINY, Grid
from planner.model.checks import MAX_TYPES, Floats, Ints

TWO_CLASS_LEVELS = 9
MORE_CLASS_LEVELS = 12
USUAL_TYPES = 120  # more classes get fewer levels each, since the solver slows with every type
FEWEST_LEVELS = 6
TYPES_PER_TRAIT = 20


def merged_looks(grid: Grid, joint: Floats, profiles: Floats) -> Ints:
    """[class, look]: a level for each. Looks whose `profiles` [look, reply] of chances are alike share one."""
    if not grid.difficulty:
        return np.zeros(joint.shape, dtype=np.int64)
    usual = (
        TWO_CLASS_LEVELS
        if grid.classes == 2
        else min(MORE_CLASS_LEVELS, max(USUAL_TYPES // grid.classes, FEWEST_LEVELS))
    )
    levels = min(usual + TYPES_PER_TRAIT * grid.traits // grid.classes, grid.size, MAX_TYPES // grid.classes)
    points = np.sqrt(profiles)
    products = points @ points.T
    distances = np.diag(products) + np.diag(products)[:, None] - 2 * products
    # A look matters to a class by its share, and more where it could be taken for another class.
    weights = np.sqrt(joint / joint.sum(axis=1, keepdims=True)) + TINY
    return np.array([_ward(distances, own, levels) for own in weights])


def _ward(distances: Floats, weights: Floats, clusters: int) -> Ints:
    """Ward's clustering of weighted points, from their squared distances."""
    weights = weights.copy()
    costs = distances / (1 / weights + 1 / weights[:, None])
    np.fill_diagonal(costs, np.inf)
    cluster = np.arange(len(weights))
    for _ in range(len(weights) - clusters):
        kept, gone = divmod(int(costs.argmin()), len(weights))
        # Lance and Williams's update.
        sums = (weights + weights[kept]) * costs[kept] + (weights + weights[gone]) * costs[gone]
        weights[kept] += weights[gone]
        costs[kept] = costs[:, kept] = (sums - weights * costs[kept, gone]) / (weights + weights[kept])
        costs[gone] = costs[:, gone] = np.inf
        cluster[cluster == gone] = kept
    return np.unique(cluster, return_inverse=True)[1]
