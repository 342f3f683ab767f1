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
