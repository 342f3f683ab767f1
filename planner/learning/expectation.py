"""The expectation step: what the labels say about each item, summed by who said it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from planner.engine.jit import kernel
from planner.learning.study import Study
from planner.model.checks import Floats, Ints
from planner.model.effort import in_chunks

SMALLEST_CHUNK = 10_000  # items


class Tally(NamedTuple):
    """Expected counts."""

    labels: Floats  # [voice, answer, seeming class, level]
    items: Floats  # [truth, look], of items that have labels


class Anchor(NamedTuple):
    """Class probabilities from elsewhere, and the share of each item's belief that they decide."""

    classes: Floats  # [item, class]
    hold: float


def expect(
    study: Study,
    likelihood: Floats,
    priors: Floats,
    *,
    anchor: Anchor | None = None,
    beliefs: Floats | None = None,
) -> Tally:
    """Tally a study under `likelihood` [voice, answer, seeming class, level], filling any `beliefs` [item, look].

    `priors` [truth, look] has a row for gold of each class, and a last row for items without.
    """
    size, types = len(study.truth), priors.shape[1]
    table, nothing = np.ascontiguousarray(likelihood).reshape(-1, types), np.empty((0, 0))
    out, cells = nothing if beliefs is None else beliefs, study.cells
    anchors, hold = anchor or (nothing, 0.0)

    def tally(items: slice) -> tuple[Floats, Floats]:
        counts, totals = np.zeros_like(table), np.zeros_like(priors)
        starts, truth = study.starts[items.start : items.stop + 1], study.truth[items]
        _tally(out[items], counts, totals, starts, cells, truth, priors, table, anchors[items], hold)
        return counts, totals

    # Each chunk needs counts of its own, so there are at most two.
    (counts, totals), *rest = in_chunks(tally, size, max(-(-size // 2), SMALLEST_CHUNK))
    for more_counts, more_totals in rest:
        counts += more_counts
        totals += more_totals
    return Tally(counts.reshape(likelihood.shape), totals)


def first_guess(study: Study, ease: Floats) -> Floats:
    """A likelihood [voice, answer, class, level] under which the tally is a softened majority vote."""
    mistakes = len(study.answers) - 1
    right = expit(ease + np.log(3 / np.sqrt(mistakes)))
    vote = np.where(study.is_right[..., None], right, (1 - right) / mistakes)
    return np.tile(vote, (len(study.voice_source), 1, 1, 1))


@kernel
def _tally(
    beliefs: Floats,
    counts: Floats,
    totals: Floats,
    starts: Ints,
    cells: Ints,
    truth: Ints,
    priors: Floats,
    likelihood: Floats,
    anchors: Floats,
    hold: float,
) -> None:
    """Add each item's belief to `counts` [cell, type] for each of its labels, and to `totals` [truth, type].

    `beliefs` and `anchors` may be empty.
    """
    types = priors.shape[1]
    belief, logs = np.empty(types), np.empty(types)
    for item in range(len(truth)):
        first, end, row = starts[item], starts[item + 1], truth[item]
        for t in range(types):
            belief[t] = priors[row, t]
        for label in range(first, end):
            cell = cells[label]
            for t in range(types):
                belief[t] *= likelihood[cell, t]
            # A product of 16 cannot underflow, so most items need no logarithm.
            if end - first > 16 and ((label - first) % 16 == 15 or label == end - 1):
                _set_aside(belief, logs, label - first < 16, label == end - 1)
        total = 0.0
        for t in range(types):
            total += belief[t]
        scale = 1 / total
        for t in range(types):
            belief[t] *= scale
        if len(anchors):
            levels = types // anchors.shape[1]
            for k in range(anchors.shape[1]):
                total = 1e-300
                for t in range(k * levels, (k + 1) * levels):
                    total += belief[t]
                scale = 1 - hold + hold * anchors[item, k] / total
                for t in range(k * levels, (k + 1) * levels):
                    belief[t] *= scale
        for label in range(first, end):
            cell = cells[label]
            for t in range(types):
                counts[cell, t] += belief[t]
        for t in range(types if end > first else 0):
            totals[row, t] += belief[t]
        for t in range(types if len(beliefs) else 0):
            beliefs[item, t] = belief[t]


@kernel
def _set_aside(belief: Floats, logs: Floats, first: bool, last: bool) -> None:
    """Move part of a long product into `logs`, and after the last part bring the whole back, rescaled."""
    top = -np.inf
    for t in range(len(belief)):
        logs[t] = (0.0 if first else logs[t]) + (np.log(belief[t]) if belief[t] > 0 else -np.inf)
        top = logs[t] if logs[t] > top else top
    for t in range(len(belief)):
        belief[t] = np.exp(logs[t] - top) if last else 1.0
