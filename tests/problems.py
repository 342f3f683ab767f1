"""Problems that several test files share."""

from dataclasses import replace

import numpy as np

import planner

CLASSES = "clean", "porn"
MODERATION = [[1, -1], [-100, 0]]
PAYOFFS = planner.Payoffs.from_matrix(MODERATION, classes=CLASSES, actions=["accept", "reject"])
PRIOR = {"clean": 20, "porn": 1}


def skill(clean, porn):
    return {"clean": clean, "porn": porn}


def crowd(clean=0.9, porn=0.8):
    return planner.Crowd.from_accuracy(skill(clean, porn))


def moderation(source=None, *, cost=0.05, payoffs=PAYOFFS, prior=PRIOR, **limits):
    sources = source if isinstance(source, list) else [planner.Source(source or crowd(), cost=cost)]
    return planner.Problem(payoffs, prior=prior, sources=sources, **limits)


def payoffs(matrix):
    actions = [f"action {a}" for a in range(np.shape(matrix)[1])]
    classes = CLASSES if len(matrix) == 2 else range(len(matrix))
    return planner.Payoffs.from_matrix(matrix, classes=classes, actions=actions)


def outcomes(clean, porn):
    """[answer, class], for the naive references."""
    return np.array([[clean, 1 - porn], [1 - clean, porn]])


def pool(size, seed=0):
    skills = np.random.default_rng(seed).beta([8, 7], [2, 3], (size, 2))
    return planner.Crowd.from_workers({f"w{i}": skill(*row) for i, row in enumerate(skills)})


def hard_crowd(
    workers=0, classes=CLASSES, seed=0, ease=(-1.5, 0.5, 2.5), weights=(0.08, 0.27, 0.65), pilot=None
):
    """Named workers and newcomers, who are all fooled by the hardest items."""
    random, size = np.random.default_rng(seed), len(classes)
    right = 1 / (1 + np.exp(-random.normal(0.3, 0.5, (workers + 1, size, 1)) - ease))[..., None]
    confusion = np.where(np.eye(size, dtype=bool)[:, None], right, (1 - right) / (size - 1))
    names, shares = tuple(f"w{i}" for i in range(workers)), np.full(workers + 1, 1 / (workers + 1))
    return planner.Crowd(
        tuple(classes), tuple(classes), names, confusion, shares, np.tile(weights, (size, 1)), pilot=pilot
    )


def multiplied(stated, copies=1000):
    """So many copies of each named worker that drawing them with replacement, as the references do, is as good."""
    rows = np.append(np.arange(len(stated.workers)).repeat(copies), -1)
    names = tuple(f"w{i}" for i in range(len(rows) - 1))
    shares = stated.shares[rows] / np.where(rows < 0, 1, copies)
    return replace(stated, workers=names, confusion=stated.confusion[rows], shares=shares)


def three_sources(**limits):
    experts = planner.Crowd.from_workers({"eve": skill(0.99, 0.98), "max": skill(0.97, 0.99)})
    sources = [
        planner.Source(planner.Crowd.from_workers({"net": skill(0.85, 0.85)}), cost=0.002, name="model"),
        planner.Source(pool(200), cost=0.05, name="crowd", max_labels=4),
        planner.Source(experts, cost=0.6, name="expert"),
    ]
    return moderation(sources, **limits)


def regret(problem, value):
    """The unit that errors are measured in."""
    perfect = problem.prevalence @ problem.scoring.matrix.max(axis=1)
    return max(perfect - value, min(source.cost for source in problem.sources))


def rates(forecast):
    return np.array([list(row.values()) for row in forecast.rates.values()])
