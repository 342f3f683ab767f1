"""The compiled loops for many types."""

import numpy as np

from planner.engine.jit import kernel
from planner.model.checks import Floats, Ints


@kernel
def back_up(out: Floats, beliefs: Floats, outcomes: Floats, tiles: Floats, parts: Floats, block: int) -> None:
    """Add to `out` [belief, part, type] what the best course after each outcome costs.

    `outcomes` is [outcome, type] and `parts` [course, part, type]. `tiles` [tile, type, course] ranks the courses,
    for `block` beliefs in one product.
    """
    size, types = outcomes.shape
    weighted, scores = np.zeros((block * size, types)), np.empty((block * size, tiles.shape[2]))
    best, least = np.zeros(block * size, np.int64), np.empty(block * size)
    for first in range(0, len(beliefs), block):
        count = min(block, len(beliefs) - first)
        for b in range(count):
            for o in range(size):
                least[b * size + o] = np.inf
                for t in range(types):
                    weighted[b * size + o, t] = beliefs[first + b, t] * outcomes[o, t]
        for tile in range(len(tiles)):
            np.dot(weighted, tiles[tile], scores)
            for row in range(count * size):
                lowest = least[row]
                for course in range(scores.shape[1]):
                    if scores[row, course] < lowest:
                        best[row], lowest = tile * scores.shape[1] + course, scores[row, course]
                least[row] = lowest
        for b in range(count):
            for o in range(size):
                for part in range(parts.shape[1]):
                    total, own = out[first + b, part], parts[best[b * size + o], part]
                    for t in range(types):
                        total[t] += outcomes[o, t] * own[t]


@kernel
def cover(beliefs: Floats, losses: Floats, need: Floats, least: Floats, reached: Floats, most: int) -> Ints:
    """Up to `most` beliefs whose courses serve all the others nearly as well as their own.

    `beliefs` is [type, belief], `losses` [belief, type] holds each one's course and `least` its loss there.
    `reached` starts as the loss without any of them. The worst-served, weighed by `need`, is taken each time.
    """
    taken, loss = np.empty(most, np.int64), np.empty(len(least))
    for n in range(most):
        worst, excess = -1, 0.0
        for b in range(len(least)):
            own = need[b] * (reached[b] - least[b] * (1 + 1e-9))
            if own > excess:
                worst, excess = b, own
        if worst < 0:
            return taken[:n]
        taken[n] = worst
        loss[:] = 0.0
        for t in range(len(beliefs)):
            for b in range(len(least)):
                loss[b] += losses[worst, t] * beliefs[t, b]
        for b in range(len(least)):
            reached[b] = min(reached[b], loss[b])
    return taken
