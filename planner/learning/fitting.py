"""From a table of labels to a `Fit`."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, logit

from planner.learning.estimation import MOST_STEPS, Model, estimate
from planner.learning.fitted import Fit
from planner.learning.label_data import LabelData, read_label_data
from planner.model.checks import Ints
from planner.model.names import Name, listing
from planner.support.errors import PlannerError
from planner.tables import Layout, as_kind, read_labels
from planner.tables.frames import series

_log = logging.getLogger("planner")

REACH = 1.645  # standard deviations, for a 90% interval
ENOUGH_REDUNDANT, ENOUGH_GOLD = 30, 5  # items with three labels; or else gold items of each class
NEAR_CHANCE = 0.15  # an overall skill within this of 0 is a spammer's


def fit(
    labels: Any,
    gold: Any = None,
    *,
    difficulty: bool = True,
    classes: Sequence[Name] | None = None,
    layout: Layout | None = None,
) -> Fit:
    """Learn a crowd from a pilot, with much, little or no gold.

    Parameters
    ----------
    labels
        A path, a frame or a platform's export, with item, label and, where known, worker and source.
    gold : optional
        A table of item and label, or a mapping. Gold marked in an export counts too.
    difficulty : bool
        Whether some items are hard for everybody. False takes errors as independent.
    classes : sequence, optional
        The true classes. Other answers stay as answers that a worker may give. By default every answer
        and every gold label is a class, except answers that decline, such as "unsure" and "skip".
    layout : Layout, optional
        Column names and other reading options.

    Examples
    --------
    >>> truth = ["porn" if item % 4 == 0 else "clean" for item in range(200)]
    >>> labels = [(item, worker, label) for item, label in enumerate(truth) for worker in ("ann", "bob", "cy")]
    >>> fitted = fit(labels + [(item, "dan", "clean") for item in range(200)])
    >>> round(fitted.prior["porn"], 2), fitted.workers["kind"].to_list()
    (0.25, ['cooperator', 'cooperator', 'cooperator', 'spammer'])
    """
    if not isinstance(difficulty, bool):
        raise PlannerError(f"difficulty is {difficulty!r}; it must be true or false.")
    table = read_labels(labels, layout)
    data = read_label_data(table, gold, classes, layout)
    notes = [*data.notes, *_check_identified(data), *_check_gold_agrees(data)]
    model = estimate(data, difficulty=difficulty)
    if model.rival is not None:
        k = (model.rival / model.prevalence).argmax()
        notes.append(
            f"The labels do not settle how common {data.classes[k]!r} is: {model.prevalence[k]:.2%} is used, and "
            f"{model.rival[k]:.2%} with many misses would fit too. State the prior, or draw more gold at random."
        )
    if not model.converged:
        notes.append(f"The fit was still moving after {MOST_STEPS} steps. More gold would help it settle.")
    for note in notes:
        _log.warning(note)
    return Fit(
        crowds=dict(zip(data.sources, model.crowds(), strict=True)),
        prior=dict(zip(data.classes, model.prevalence.tolist(), strict=True)),
        workers=as_kind(_workers(model), table.kind),
        items=as_kind(_items(model), table.kind),
        converged=model.converged,
        notes=tuple(notes),
    )


def _check_identified(data: LabelData) -> list[str]:
    """Refuse a pilot that cannot tell skill from prevalence, and give notes on one that barely can."""
    gold = (data.truth >= 0) & (data.sizes > 0)
    collect = "Collect three labels from different workers on 100 or more items, or gold for each class."
    if not gold.any() and data.sizes.max() < 2:
        raise PlannerError(
            f"Every item has one label and none has gold, so nothing shows how often a label is wrong. {collect}"
        )
    if np.count_nonzero(data.sizes >= 3) >= min(ENOUGH_REDUNDANT, len(data.sizes) / 2):
        return []
    if not gold.any():
        return [
            f"With no gold and few items that have three labels, the data cannot fully identify the crowd. {collect}"
        ]
    counts = np.bincount(data.truth[gold], minlength=len(data.classes))
    unseen = [name for name, count in zip(data.classes, counts, strict=True) if count < ENOUGH_GOLD]
    if unseen:
        return [
            f"With little gold for {listing(unseen)} and few labels an item, skills there are a guess. {collect}"
        ]
    return []


def _check_gold_agrees(data: LabelData) -> list[str]:
    """Items without gold follow the majority, so a majority that gold contradicts needs a word."""
    truth = data.truth.repeat(data.sizes)
    tested = np.count_nonzero((truth >= 0) & (data.answer < len(data.classes)))
    chance, right = tested / len(data.classes), np.count_nonzero(data.answer == truth)
    if (data.truth >= 0).all() or right >= chance - 2 * np.sqrt(chance):
        return []
    return [f"Only {right:,} of {tested:,} labels on gold items are right. Are the classes swapped?"]


def _workers(model: Model) -> pl.DataFrame:
    data, classes = model.data, len(model.data.classes)
    said = model.confusion_matrices()[:, :classes]
    accuracy, error = np.einsum("vkk->vk", said), model.accuracy_errors()
    # Youden's J, averaged over classes: 0 for anyone whose answers ignore the item, whatever the prevalence.
    skill = (accuracy - (said.sum(axis=2) - accuracy) / (classes - 1)).mean(axis=1)
    reach = (REACH * error / (accuracy * (1 - accuracy))).clip(max=10)
    columns = {
        "worker": pl.Series(
            [None if worker < 0 else data.workers[worker] for worker in data.annotator_worker.tolist()]
        ),
        "source": _named(data.sources, data.annotator_source),
        "labels": data.workloads,
        "kind": np.select(
            [skill < -NEAR_CHANCE, skill < NEAR_CHANCE], ["contrarian", "spammer"], "cooperator"
        ),
        "skill": skill,
    }
    for name, middle, spread in zip(data.classes, accuracy.T, reach.T, strict=True):
        low, high = expit(logit(middle) - spread), expit(logit(middle) + spread)
        columns |= {f"accuracy_{name}": middle, f"low_{name}": low, f"high_{name}": high}
    return pl.DataFrame(columns).drop([] if len(data.sources) > 1 else "source")


def _items(model: Model) -> pl.DataFrame:
    data, beliefs = model.data, model.class_beliefs
    columns = {
        "item": data.items,
        "label": _named(data.classes, beliefs.argmax(axis=1)),
        "gold": data.truth >= 0,
        "labels": data.sizes,
        "difficulty": model.item_difficulty(),
    }
    return pl.DataFrame(
        columns | {f"p_{name}": column for name, column in zip(data.classes, beliefs.T, strict=True)}
    )


def _named(names: Sequence[Name], codes: Ints) -> pl.Series:
    return series(names).gather(codes)
