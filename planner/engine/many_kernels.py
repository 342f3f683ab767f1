"""The compiled loop for many types."""

import numpy as np

from planner.engine.jit import kernel
from planner.model.checks import Floats


@kernel
def back_up(out: Floats, beliefs: Floats, outcomes: Floats, ranking: Floats, parts: Floats) -> None:
    """Add to `out` [belief, part, type] what the best course after each outcome costs.

    `outcomes` is [outcome, type], `ranking` [type, course] and `parts` [course, part, type].
    """
    weighted = np.empty_like(outcomes)
    scores = np.empty((len(outcomes), ranking.shape[1]))
    for b in range(len(beliefs)):
        for o in range(len(outcomes)):
            for t in range(outcomes.shape[1]):
                weighted[o, t] = beliefs[b, t] * outcomes[o, t]
        np.dot(weighted, ranking, scores)
        for o in range(len(outcomes)):
            best, least = 0, scores[o, 0]
            for course in range(scores.shape[1]):
                if scores[o, course] < least:
                    best, least = course, scores[o, course]
            for part in range(parts.shape[1]):
                for t in range(outcomes.shape[1]):
                    out[b, part, t] += outcomes[o, t] * parts[best, part, t]
