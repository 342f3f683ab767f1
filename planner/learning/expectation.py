"""The expectation step: what the labels say about each item, summed by who said it."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from planner.engine.jit import kernel
from planner.learning.label_data import LabelData
from planner.model.checks import Floats, Ints
from planner.support.parallel import in_chunks

SMALLEST_CHUNK = 10_000  # items
SAFE_PRODUCT = 16  # so many likelihoods cannot underflow, so most items need no logarithm


class Tally(NamedTuple):
    """Expected counts."""

    labels: Floats  # [annotator, answer, seeming class, level]
    items: Floats  # [truth, look], of items that have labels


class Anchor(NamedTuple):
    """Class probabilities from elsewhere, and the share of each item's belief that they decide."""

    classes: Floats  # [item, class]
    hold: float


def expect(
    data: LabelData,
    likelihood: Floats,
    priors: Floats,
    *,
    anchor: Anchor | None = None,
    beliefs: Floats | None = None,
) -> Tally:
    """Tally a pilot under `likelihood` [annotator, answer, seeming class, level], filling any `beliefs` [item, look].

    `priors` [truth, look] has a row for gold of each class, and a last row for items without.
    """
    size, types = len(data.truth), priors.shape[1]
    table, nothing = np.ascontiguousarray(likelihood).reshape(-1, types), np.empty((0, 0))
    out, cells = nothing if beliefs is None else beliefs, data.cells
    anchors, hold = anchor or (nothing, 0.0)

    def tally(items: slice) -> tuple[Floats, Floats]:
        counts, totals = np.zeros_like(table), np.zeros_like(priors)
        starts, truth = data.starts[items.start : items.stop + 1], data.truth[items]
        _tally(out[items], counts, totals, starts, cells, truth, priors, table, anchors[items], hold)
        return counts, totals

    # Each chunk needs counts of its own, so there are at most two.
    (counts, totals), *rest = in_chunks(tally, size, max(-(-size // 2), SMALLEST_CHUNK))
    for more_counts, more_totals in rest:
        counts += more_counts
        totals += more_totals
    return Tally(counts.reshape(likelihood.shape), totals)


def first_guess(data: LabelData, ease: Floats) -> Floats:
    """A likelihood [annotator, answer, class, level] under which the tally is a softened majority vote."""
    mistakes = len(data.answers) - 1
    right = expit(ease + np.log(3 / np.sqrt(mistakes)))
    vote = np.where(data.is_right[..., None], right, (1 - right) / mistakes)
    return np.tile(vote, (len(data.annotator_source), 1, 1, 1))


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
    types, classes = priors.shape[1], anchors.shape[1]
    levels = types // max(classes, 1)
    belief, logs = np.empty(types), np.empty(types)
    for item in range(len(truth)):
        first, end, row = np.uintp(starts[item]), np.uintp(starts[item + 1]), truth[item]
        for t in range(types):
            belief[t] = priors[row, t]
        if end - first <= SAFE_PRODUCT:
            for label in range(first, end):
                cell = cells[label]
                for t in range(types):
                    belief[t] *= likelihood[cell, t]
        else:
            _multiply_in_logs(belief, logs, cells[first:end], likelihood)
        total = 0.0
        for t in range(types):
            total += belief[t]
        scale = 1 / total
        for t in range(types):
            belief[t] *= scale
        for k in range(classes):
            total = 1e-300
            for level in range(levels):
                total += belief[np.uintp(k * levels + level)]
            scale = 1 - hold + hold * anchors[item, k] / total
            for level in range(levels):
                belief[np.uintp(k * levels + level)] *= scale
        for label in range(first, end):
            cell = cells[label]
            for t in range(types):
                counts[cell, t] += belief[t]
        if end > first:
            for t in range(types):
                totals[row, t] += belief[t]
        if len(beliefs):
            for t in range(types):
                beliefs[item, t] = belief[t]


@kernel
def _multiply_in_logs(belief: Floats, logs: Floats, cells: Ints, likelihood: Floats) -> None:
    """Multiply `belief` by many rows of `likelihood`, and rescale it so that it does not underflow."""
    top = -np.inf
    for t in range(len(belief)):
        logs[t] = np.log(belief[t]) if belief[t] > 0 else -np.inf
        for first in range(0, len(cells), SAFE_PRODUCT):
            product = 1.0
            for cell in cells[first : first + SAFE_PRODUCT]:
                product *= likelihood[cell, t]
            logs[t] += np.log(product)
        top = logs[t] if logs[t] > top else top
    for t in range(len(belief)):
        belief[t] = np.exp(logs[t] - top)
