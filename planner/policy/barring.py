"""Whom to bar from a pool, and whom to pick for a team, by what their replies say about the class."""

from dataclasses import replace

import numpy as np

from planner.model.checks import Floats, Ints
from planner.model.crowd import Crowd
from planner.support.errors import PlannerError

POOR = 0.5  # a worker is poor whose reply carries less than this share of the information in the others'
DOUBT = 1.25  # standard errors by which a poor worker has to fall short of the others
FAIR_TRIAL = 6  # labels, before which nobody is barred
TEAM_SIZE = 7  # each member doubles a plan's stages; this many take under a second
MOST_LABELS = 1e12  # stands in for a pilot that left no error
ROUNDING = 1e-9  # of shares that add up to the limit


def information(crowd: Crowd, prevalence: Floats) -> Floats:
    """[worker]: the mutual information of a reply and the class, in nats. The last is a newcomer's."""
    given_class = np.einsum("kl,wklr->wkr", crowd.difficulty, crowd.replies)
    overall = np.einsum("k,wkr->wr", prevalence, given_class)
    return (_entropy(overall) - _entropy(given_class) @ prevalence).clip(0)


def _entropy(chances: Floats) -> Floats:
    return -np.einsum("...r,...r->...", chances, np.log(np.where(chances > 0, chances, 1)))


def pilot_labels(crowd: Crowd) -> Floats:
    """[worker]: about how many labels each was fitted on. A stated skill is taken as known, as if from endless ones.

    A crowd does not keep the counts. It keeps their shares, and an error in skill that shrinks with their total.
    """
    if crowd.pilot is None:
        return np.full(len(crowd.workers), np.inf)
    right = np.einsum("kla,ka->kl", crowd.mean_confusion, crowd.is_right)
    per_label = (crowd.difficulty * right * (1 - right)).sum(axis=1)  # Fisher information in the log-odds
    with np.errstate(divide="ignore"):
        in_all = crowd.pilot.skill_error**-2.0 - 1
    total = (in_all / per_label.clip(ROUNDING)).sum()
    return np.rint(crowd.shares[:-1] * np.clip(total, 0, MOST_LABELS))


def whom_to_bar(crowd: Crowd, prevalence: Floats, labels: Ints | Floats, *, most: float) -> Ints:
    """Rows of `crowd.workers` whose labels are worth much less than the others', the worst first.

    Parameters
    ----------
    prevalence : array [class]
        In the crowd's order.
    labels : array [worker]
        How many each has given.
    most : float
        The largest share of the pool's work that may be barred.
    """
    worth = information(crowd, prevalence)
    # The root of twice the information is about a correlation, whose standard error is 1 / sqrt(labels).
    at_best = (np.sqrt(2 * worth[:-1]) + DOUBT / np.sqrt(np.maximum(labels, 1))) ** 2 / 2
    # The others have to be this good for a worker to be barred.
    bar = np.where(labels >= FAIR_TRIAL, np.maximum(worth[:-1] / POOR, at_best), np.inf)
    worst_first = np.argsort(worth[:-1], kind="stable")
    shares = crowd.shares.copy()
    room = most + ROUNDING
    while True:  # barring some raises the standard for the rest
        others = (shares @ worth - shares * worth) / (shares.sum() - shares).clip(ROUNDING)
        poor = (bar < others[:-1]) & (shares[:-1] > 0) & (shares[:-1] <= room)
        if not poor.any():
            return worst_first[(shares != crowd.shares)[worst_first]]
        for row in worst_first[poor[worst_first]].tolist():
            if shares[row] <= room:
                room -= shares[row]
                shares[row] = 0


def without(crowd: Crowd, rows: Ints) -> Crowd:
    """The pool that is left when these workers get no more work. Their labels still count as evidence."""
    if not len(rows):
        return crowd
    shares = crowd.shares.copy()
    shares[np.asarray(rows)] = 0
    if not shares.any():
        raise PlannerError("That bars every worker in the pool; at least one has to be left.")
    return replace(crowd, shares=shares / shares.sum())


def best_team(crowd: Crowd, prevalence: Floats, size: int = TEAM_SIZE) -> Crowd:
    """The best `size` of the workers who have a share, as a team in which the plan picks who is next."""
    working = np.flatnonzero(crowd.shares[:-1])
    if not len(working):
        raise PlannerError("The crowd names no workers, so there is nobody to pick.")
    best = working[np.argsort(-information(crowd, prevalence)[working], kind="stable")[:size]]
    shares = np.zeros_like(crowd.shares)
    shares[best] = crowd.shares[best]
    return replace(crowd, shares=shares / shares.sum(), assignable=True)
