"""Seeded tables of simulated judges, perhaps with a crowd beside them. Nothing here comes from the package."""

import numpy as np
import polars as pl

JUDGES = {"small": 0.8, "twin": 1.0, "large": 2.0}  # how far each one's score leans toward the truth
COSTS = {"small": 0.002, "twin": 0.002, "large": 0.03, "people": 0.02}
SCHEMA = {"item": int, "source": str, "worker": str, "label": str, "confidence": float}


def judged(items, *, crowd=0, missing=0.0, judges=JUDGES, seed=0):
    """Labels and truth. "twin" states no confidence, and says "tie" when unsure. `crowd` people label each item."""
    random = np.random.default_rng(seed)
    truth = random.random(items) < 0.4
    rows = []
    for item, yes in enumerate(truth):
        shared_error = random.normal(0, 0.5)
        for judge, lean in judges.items():
            score = lean * (1 if yes else -1) + shared_error + random.normal()
            answer = "yes" if score > 0 else "no"
            if judge == "twin":
                rows.append((item, judge, None, "tie" if abs(score) < 0.2 else answer, None))
            else:
                rows.append((item, judge, None, answer, round(abs(score), 1)))
        for worker in random.permutation(15)[:crowd]:
            right = random.random() < 0.7 + worker / 60
            rows.append((item, "people", f"w{worker}", "yes" if yes == right else "no", None))
    labels = pl.DataFrame(rows, schema=SCHEMA, orient="row")
    gold = pl.DataFrame({"item": np.arange(items), "label": np.where(truth, "yes", "no")})
    return labels.filter(random.random(len(rows)) >= missing), gold


def costs_of(labels):
    return {source: COSTS[source] for source in labels["source"].unique().sort()}
