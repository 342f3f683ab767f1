"""The compiled loops for many types."""

import numpy as np

from planner.engine.jit import kernel
from planner.model.checks import Floats, Ints

SERVED = 1e-9  # a belief whose loss is this close to its least, relatively, needs no vector of its own


@kernel
def back_up(out: Floats, beliefs: Floats, outcomes: Floats, tiles: Floats, parts: Floats, block: int) -> None:
    """Add to `out` [belief, part, type] what the best alpha vector after each outcome costs.

    `outcomes` is [outcome, type] and `parts` [vector, part, type]. `tiles` [tile, type, vector] ranks the vectors,
    for `block` beliefs in one product.
    """
    size, types = outcomes.shape
    weighted = np.zeros((block * size, types))  # a row for each belief and outcome
    scores = np.empty((block * size, tiles.shape[2]))
    best = np.zeros(block * size, np.int64)
    least = np.empty(block * size)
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
                for vector in range(scores.shape[1]):
                    if scores[row, vector] < lowest:
                        best[row] = tile * scores.shape[1] + vector
                        lowest = scores[row, vector]
                least[row] = lowest
        for b in range(count):
            for o in range(size):
                for part in range(parts.shape[1]):
                    total = out[first + b, part]
                    own = parts[best[b * size + o], part]
                    for t in range(types):
                        total[t] += outcomes[o, t] * own[t]


@kernel
def cover(beliefs: Floats, losses: Floats, need: Floats, least: Floats, reached: Floats, most: int) -> Ints:
    """Up to `most` beliefs whose vectors serve all the others nearly as well as their own.

    `beliefs` is [type, belief], `losses` [belief, type] holds each one's vector and `least` its loss there.
    `reached` starts as the loss without any of them. The worst-served, weighed by `need`, is taken each time.
    """
    taken = np.empty(most, np.int64)
    loss = np.empty(len(least))
    for n in range(most):
        worst = -1
        excess = 0.0
        for b in range(len(least)):
            own = need[b] * (reached[b] - least[b] * (1 + SERVED))
            if own > excess:
                worst = b
                excess = own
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
