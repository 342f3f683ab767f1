"""A simulated campaign to try: comments to moderate, two model judges, a crowd with spammers, and an expert."""

import numpy as np
import polars as pl
from scipy.special import expit

from planner.analysis.campaign_rivals import Deal
from planner.analysis.terms import read_terms
from planner.support.wording import joined, number
from planner.tables import read_labels

CLASSES = "fine", "abusive"
MISS = 3  # what keeping an abusive comment costs
PAYOFFS = {"fine": {"keep": 0, "remove": -1}, "abusive": {"keep": -MISS, "remove": 0}}
PREVALENCE = 0.2  # of abuse
CROWD = "crowd"
COSTS = {"small-judge": 0.001, "large-judge": 0.015, CROWD: 0.02}
EXPERT_COST = 0.3
LEANS = {"small-judge": 0.9, "large-judge": 1.5}  # of each one's score toward the truth, in its own noise
SHARED_ERROR = 0.6  # of the judges' scores, as models are fooled by the same items
WORKERS = 30
SPAMMERS = 5  # of them, who toss a coin
SKILLS = 1.2, 2.8  # the range of the others' log-odds of a right answer
EASE_SPREAD = 0.7  # of what an item adds to those
LABELLERS = 10  # who would take each item


def describe(items: int) -> str:
    prices = joined(f"{name} at {number(cost)}" for name, cost in (COSTS | {"expert": EXPERT_COST}).items())
    return (
        f"A simulation: {items:,} comments to keep or remove, with labels from {prices}. "
        f"Of the crowd's {WORKERS} workers, {SPAMMERS} toss a coin. "
        f"Keeping an abusive comment costs {MISS}, and removing a fine one 1. "
        "The campaign is told only the prices and those two costs."
    )


def simulated_deal(items: int, seed: int) -> Deal:
    """Every label that a campaign could buy, and the truth."""
    random = np.random.default_rng(seed)
    truth = random.random(items) < PREVALENCE
    ease = random.normal(0, EASE_SPREAD, items)
    labels = pl.concat([*_judged(truth, random), _voted(truth, ease, random)], how="diagonal")
    gold = pl.DataFrame({"item": np.arange(items), "label": _named(truth)})
    data, terms = read_terms(read_labels(labels), gold, payoffs=PAYOFFS, cost=COSTS, expert_cost=EXPERT_COST)
    return Deal.shuffled(data, terms, seed)


def _judged(truth: np.ndarray, random: np.random.Generator) -> list[pl.DataFrame]:
    shared = random.normal(0, SHARED_ERROR, len(truth))
    frames = []
    for judge, lean in LEANS.items():
        score = np.where(truth, lean, -lean) + shared + random.normal(size=len(truth))
        said = {"label": _named(score > 0), "confidence": expit(abs(score)).round(3)}
        frames.append(pl.DataFrame({"item": np.arange(len(truth)), "source": judge, **said}))
    return frames


def _voted(truth: np.ndarray, ease: np.ndarray, random: np.random.Generator) -> pl.DataFrame:
    item = np.arange(len(truth)).repeat(LABELLERS)
    worker = random.random((len(truth), WORKERS)).argsort()[:, :LABELLERS].ravel()
    spams = random.permutation(WORKERS) < SPAMMERS
    skill = random.uniform(*SKILLS, WORKERS)
    right = random.random(len(item)) < np.where(spams[worker], 0.5, expit(skill[worker] + ease[item]))
    names = pl.Series([f"worker-{number + 1}" for number in range(WORKERS)])
    said = _named(truth[item] == right)
    return pl.DataFrame({"item": item, "source": CROWD, "worker": names.gather(worker), "label": said})


def _named(abusive: np.ndarray) -> pl.Series:
    return pl.Series(CLASSES).gather(abusive.astype(np.int64))
