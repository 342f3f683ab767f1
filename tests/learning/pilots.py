"""Seeded pilots from known crowds. Nothing here comes from the package."""

import numpy as np
import polars as pl


def pilot(accuracy, items, per_item, prevalence=(0.7, 0.3), *, spread=0.0, lookalikes=0.0, seed=0):
    """Labels and truth, from `accuracy` [worker, class]. Classes, items and workers count from 0.

    Items differ in difficulty by `spread` in log-odds, and a share of `lookalikes` pass for the next class.
    """
    random, accuracy = np.random.default_rng(seed), np.asarray(accuracy, dtype=float)
    classes = len(prevalence)
    truth = random.choice(classes, items, p=prevalence)
    item = np.arange(items).repeat(per_item)
    seeming = ((truth + (random.random(items) < lookalikes)) % classes)[item]
    worker = random.random((items, len(accuracy))).argsort(axis=1)[:, :per_item].ravel()
    chance = accuracy[worker, seeming].clip(1e-12, 1 - 1e-12)
    log_odds = np.log(chance / (1 - chance)) + spread * random.standard_normal(items)[item]
    right = random.logistic(size=len(item)) < log_odds
    label = np.where(right, seeming, (seeming + random.integers(1, classes, len(item))) % classes)
    labels = pl.DataFrame({"item": item, "worker": worker, "label": label})
    return labels, pl.DataFrame({"item": np.arange(items), "label": truth})


def pool(workers, low=0.7, high=0.95, classes=2, seed=1):
    return np.random.default_rng(seed).uniform(low, high, (workers, classes))


def table(answers, confidences=None, name="judge"):
    """A row for each of `answers` [item, judge], with each judge a source."""
    items, judges = answers.shape
    columns = {
        "item": np.arange(items).repeat(judges),
        "source": [f"{name} {judge}" for judge in range(judges)] * items,
        "label": answers.ravel(),
    }
    return pl.DataFrame(columns if confidences is None else columns | {"confidence": confidences.ravel()})


def gold_of(truth):
    return pl.DataFrame({"item": np.arange(len(truth)), "label": truth})


def judges(noises, items, *, confident=False, shared=1.0, seed=0):
    """Yes-or-no judges who each see the truth, at -1 or 1, through a `shared` noise and their own."""
    random = np.random.default_rng(seed)
    truth = random.integers(2, size=items)
    seen = 2 * truth - 1 + shared * random.standard_normal(items)
    scores = seen[:, None] + noises * random.standard_normal((items, len(noises)))
    return table((scores > 0).astype(int), abs(scores) if confident else None), gold_of(truth)
