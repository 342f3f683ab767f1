"""Signs in the labels that the looks are missing something: an order among the classes, or a shared trait."""

import numpy as np

from planner.learning.label_data import LabelData
from planner.learning.model import Model
from planner.learning.questions import DECLINES
from planner.model.checks import Floats

CLEAR = 2.0  # standard errors
MOST_ANNOTATORS = 64  # the busiest are tested
MOST_ITEMS = 2_000
FEWEST_LABELS = 30
EDGE = 2  # Wigner: the largest eigenvalue of pure noise, over the root of the entries in a row


def seems_ordered(data: LabelData) -> bool:
    """Whether answers that differ on an item, the truth among them, are nearer than chance would have them."""
    classes = len(data.classes)
    named = data.answer < classes
    votes = np.bincount(
        data.item[named] * np.int64(classes) + data.answer[named], minlength=len(data.truth) * classes
    )
    votes = votes.reshape(-1, classes) + (data.truth[:, None] == np.arange(classes))
    shares = votes / votes.sum(axis=1, keepdims=True).clip(1)
    pairs = shares.T @ votes * (1 - np.eye(classes))
    if not pairs.any():
        return not named.all()  # the answers may be grades of their own
    gaps = abs(np.arange(classes) - np.arange(classes)[:, None])
    chance = np.outer(pairs.sum(axis=0), pairs.sum(axis=0)) * (gaps > 0)
    usual = np.average(gaps, weights=chance)
    error = np.sqrt(np.average((gaps - usual) ** 2, weights=chance) / pairs.sum())
    return bool(np.average(gaps, weights=pairs) < usual - CLEAR * error)


def shared_residual(model: Model, beliefs: Floats) -> Floats | None:
    """[annotator]: loadings on the trait that would best explain who errs with whom, or None if nothing shows.

    This is the score test for a new trait. Given the look, two labels' residuals should be uncorrelated.
    """
    data = model.data
    busiest = np.argsort(-data.workloads, kind="stable")[:MOST_ANNOTATORS]
    busiest = busiest[data.workloads[busiest] >= FEWEST_LABELS]
    column = np.full(len(data.workloads), -1)
    column[busiest] = np.arange(len(busiest))
    stride = -(-len(data.truth) // MOST_ITEMS)
    labels = np.flatnonzero((column[data.annotator] >= 0) & (data.item % stride == 0))
    if not len(labels):
        return None
    item = data.item[labels]
    own = column[data.annotator[labels]]
    each = _residuals(model, busiest)[own, data.answer[labels]] * np.sqrt(beliefs[item])  # [label, look]
    sums = np.zeros((len(busiest), item.max() // stride + 1, beliefs.shape[1]), np.float32)
    np.add.at(sums, (own, item // stride), each)
    squares = np.zeros(sums.shape[:2])
    np.add.at(squares, (own, item // stride), (each**2).sum(axis=1))
    flat = sums.reshape(len(busiest), -1)
    products = flat @ flat.T - np.diag(squares.sum(axis=1))
    z_scores = products / np.sqrt(squares @ squares.T + 1e-3)
    values, vectors = np.linalg.eigh(z_scores)
    noise = EDGE * np.sqrt(np.count_nonzero(z_scores) / len(busiest))
    if values[-1] <= noise:
        return None
    loadings = np.zeros(len(data.workloads))
    loadings[busiest] = vectors[:, -1] / vectors[abs(vectors[:, -1]).argmax(), -1]
    return loadings


def _residuals(model: Model, annotators: np.ndarray) -> Floats:
    """[annotator, answer, look]: the answer's grade, or its agreement with the look, less the expected one."""
    grid = model.grid
    residuals = np.zeros((len(annotators), len(model.data.answers), grid.size))
    for pool in model.answer_pools:
        members = np.isin(annotators, pool.annotators)
        grades = pool.words.grades[:, None]
        scores = grades / grades.max() if grid.is_scale else grades == grid.seeming
        chances = model.block(model.likelihood, pool)[pool.annotators.searchsorted(annotators[members])]
        chances = chances * (grades != DECLINES)
        expected = (chances * scores).sum(axis=1, keepdims=True) / chances.sum(axis=1, keepdims=True)
        residuals[members] = (scores - expected) * (grades != DECLINES)
    return residuals
