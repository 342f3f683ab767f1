"""Simulated campaigns in which workers and items change as the labels arrive."""

from typing import NamedTuple

import numpy as np

import planner
from planner.campaign.changes import changes
from planner.deciding.observations import ObservationModel
from planner.engine.stages import Stages

CLASSES = "clean", "porn"


class Labelled(NamedTuple):
    items: np.ndarray
    workers: np.ndarray
    answers: np.ndarray
    truth: np.ndarray

    def rows(self):
        return [(int(i), f"w{w}", CLASSES[a]) for i, w, a in zip(*self[:3], strict=True)]


def skills(workers, seed):
    """[worker, class]: P(right)."""
    return np.random.default_rng(seed).uniform([0.82, 0.75], [0.97, 0.93], (workers, 2))


def stated(accuracy):
    named = {f"w{w}": dict(zip(CLASSES, row, strict=True)) for w, row in enumerate(accuracy)}
    return planner.Crowd.from_workers(named, shares=dict.fromkeys(named, 1))


def simulate(before, after, items, start, seed, *, ease=(0, 0), spread=0, prevalence=(0.3, 0.3), lead=2):
    """Workers have the skills `after` from item `start` on, and items the second `ease` and `prevalence`.

    An item gets labels until one answer has that `lead`, or five are in.
    """
    random = np.random.default_rng(seed)
    rows = []
    truths = []
    for item in range(items):
        late = int(item >= start)
        truth = int(random.random() < prevalence[late])
        accuracy = (before, after)[late][:, truth]
        plainness = np.exp(ease[late] + spread * random.normal())
        right = accuracy**plainness / (accuracy**plainness + (1 - accuracy) ** plainness)
        margin = 0
        for worker in random.permutation(len(before))[:5]:
            answer = truth if random.random() < right[worker] else 1 - truth
            rows.append((item, worker, answer))
            margin += 2 * answer - 1
            if abs(margin) >= lead:
                break
        truths.append(truth)
    return Labelled(*np.array(rows).T, np.array(truths))


def changes_in(labelled, crowd, prior=None):
    problem = planner.Problem(
        prior=prior or {"clean": 0.7, "porn": 0.3}, sources=[planner.Source(crowd, cost=1)]
    )
    observations = ObservationModel(Stages(problem))
    rows = np.array([observations.annotator(f"w{w}").row for w in range(labelled.workers.max() + 1)])
    outcomes = observations.outcome(0, rows[labelled.workers], labelled.answers)
    log_weights = np.tile(np.log(problem.belief()), (len(labelled.truth), 1))
    np.add.at(log_weights, labelled.items, observations.weights[outcomes])
    return changes(observations, outcomes, labelled.items, labelled.workers, log_weights)
