"""How likely each of a source's workers is to be right.

    logit P(right | worker, class, level) = skill[worker, class] + slope[worker] * ease[level]

A worker's skills and slope are their traits. Traits are drawn from one of three normal distributions, for
cooperators, spammers and contrarians, whose shares, means and covariances are learned. Under each kind a
worker has a normal variational posterior. Expectations use E sigmoid(x) = sigmoid(shrink * mean), with
shrink = (1 + pi variance / 8) ** -0.5, the probit approximation.

Workers lie along the last axis of every array, so that small matrices are handled many at a time.
"""

from typing import NamedTuple

import numpy as np

from planner.model.checks import Floats
from planner.support.parallel import in_chunks

# The prior, for cooperators, spammers and contrarians. Spreads are standard deviations in log-odds.
USUAL_MEMBERS = np.array([6.0, 1.5, 0.5])
PRIOR_WORKERS = np.array([8.0, 8.0, 50.0])  # how many workers the usual spread counts as
USUAL_SKILL, USUAL_SLOPE = 1.5, 1.0  # a cooperator's, above chance
MEAN_SKILL_SPREAD, MEAN_SLOPE_SPREAD, FIRM_SPREAD = 1.0, 0.6, 0.1
ABILITY_SPREAD = 0.45  # a share of the kind's distance from chance
LEANING_SPREAD = np.array([0.75, 1.5, 0.75])  # toward one answer, whatever the truth
OWN_SPREAD = 0.25  # of each trait alone

LONGEST_STEP = 1.0  # in log-odds


class Moments(NamedTuple):
    """Sums over workers, each weighted by their chance of being of the kind."""

    members: Floats  # [kind]
    offset: Floats  # [kind, trait]: from the kind's mean
    scatter: Floats  # [kind, trait, trait]: of the offsets
    doubt: Floats  # [kind, trait, trait]: posterior covariances


class Population:
    """The posterior over one source's workers, and over the population that they come from.

    Attributes
    ----------
    accuracy : array [type, worker]
        The posterior mean of P(right).
    """

    def __init__(self, workers: int, classes: int, ease: Floats) -> None:
        self._design = np.column_stack([np.eye(classes).repeat(len(ease), axis=0), np.tile(ease, classes)])
        self._squares = np.einsum("ti,tj->tij", self._design, self._design).reshape(len(self._design), -1)
        skills, slope = np.append(np.ones(classes), 0), np.append(np.zeros(classes), 1)
        self._chance = -np.log(classes - 1) * skills
        self._leaning = 2 * (np.diag(skills) - np.outer(skills, skills) / classes)
        lift = USUAL_SKILL * skills + USUAL_SLOPE * slope - self._chance / 2
        self._usual_mean = self._chance + np.outer([1, 0, -1], lift)
        firm = FIRM_SPREAD**2 * np.eye(classes + 1)
        free = MEAN_SKILL_SPREAD**2 * (np.diag(skills) + np.outer(skills, skills))
        self._mean_doubt = np.array(
            [free + MEAN_SLOPE_SPREAD**2 * np.diag(slope), firm + self._leaning, firm]
        )
        self._mean_precision = np.linalg.inv(self._mean_doubt)

        self._shares = USUAL_MEMBERS / USUAL_MEMBERS.sum()
        self._mean = self._usual_mean.copy()  # [kind, trait]
        self._spread = self._usual_spread()  # [kind, trait, trait]
        self._traits = self._mean[..., None].repeat(workers, axis=2)  # [kind, trait, worker]
        self._variance = np.empty_like(self._traits)
        self._shrink = np.ones((len(self._mean), len(self._design), workers))  # [kind, type, worker]
        self._kinds = np.empty((len(self._mean), workers))
        self.accuracy = np.empty((len(self._design), workers))

    def _usual_spread(self) -> Floats:
        """An able worker is further from chance on every class, and feels an item's difficulty more."""
        lift = self._mean - self._chance
        lift[:, :-1] = lift[:, :-1].mean(axis=1, keepdims=True)
        ability = ABILITY_SPREAD**2 * lift[:, :, None] * lift[:, None]
        return (
            ability
            + LEANING_SPREAD[:, None, None] ** 2 * self._leaning
            + OWN_SPREAD**2 * np.eye(lift.shape[1])
        )

    def update(self, right: Floats, asked: Floats) -> None:
        """One step toward the posterior, given expected counts [type, worker]."""
        precision = np.asarray(np.linalg.inv(self._spread), dtype=np.float64)
        parts = in_chunks(
            lambda workers: self._update_workers(workers, right[:, workers], asked[:, workers], precision),
            right.shape[1],
            max(2**15 // self._squares.shape[1], 16),
        )
        members, offset, scatter, doubt = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        self._shares = (members + USUAL_MEMBERS) / (members + USUAL_MEMBERS).sum()
        members, usual = members[:, None, None], PRIOR_WORKERS[:, None, None]
        self._spread = (usual * self._usual_spread() + scatter + doubt) / (usual + members)
        # Half of Newton's step with the workers integrated out. Averaging them would crawl when most are thin.
        information = members * precision - precision @ doubt @ precision
        self._mean_doubt = np.linalg.inv(information + self._mean_precision)
        pull = (
            precision @ offset[..., None] + self._mean_precision @ (self._usual_mean - self._mean)[..., None]
        )
        self._mean += _bounded(self._mean_doubt @ pull)[..., 0] / 2

    def _update_workers(self, workers: slice, right: Floats, asked: Floats, precision: Floats) -> Moments:
        traits, shrink, mean = self._traits[..., workers], self._shrink[..., workers], self._mean[..., None]
        chance = _sigmoid(shrink * (self._design @ traits))
        curvature = self._squares.T @ (asked * shrink * chance * (1 - chance))
        doubt, log_determinant = _invert(curvature.reshape(*precision.shape, -1) + precision[..., None])
        gradient = self._design.T @ (right - asked * chance) - precision @ (traits - mean)
        step = np.einsum("kijw,kjw->kiw", doubt, gradient)
        aim = traits + step - mean
        traits += _bounded(step)
        # Half way, since a full step swings to and fro for a worker who never errs.
        shrink += (_shrink(self._squares @ doubt.reshape(len(doubt), -1, doubt.shape[-1])) - shrink) / 2

        # Each kind is weighed by its lower bound on the evidence.
        log_odds, offset = self._design @ traits, traits - mean
        chance = _sigmoid(shrink * log_odds)
        evidence = (asked * np.log(chance) / shrink - (asked - right) * log_odds).sum(axis=1)
        strangeness = (offset * (precision @ offset)).sum(axis=1) + np.einsum(
            "kij,kijw->kw", precision, doubt
        )
        evidence -= (strangeness + log_determinant - np.linalg.slogdet(precision)[1][:, None]) / 2
        kinds = self._shares[:, None] * np.exp(evidence - evidence.max(axis=0))
        kinds /= kinds.sum(axis=0)

        self._kinds[:, workers], self._variance[..., workers] = kinds, np.einsum("kiiw->kiw", doubt)
        self.accuracy[:, workers] = np.einsum("kw,ktw->tw", kinds, chance)
        weighted = aim * kinds[:, None]
        scatter = weighted @ aim.swapaxes(1, 2)
        return Moments(
            kinds.sum(axis=1), weighted.sum(axis=2), scatter, np.einsum("kijw,kw->kij", doubt, kinds)
        )

    def newcomer(self) -> Floats:
        """[type]: P(right) for somebody not yet seen, averaged over what the population may be."""
        variance = (self._spread + self._mean_doubt).reshape(len(self._mean), -1) @ self._squares.T
        return self._shares @ _sigmoid(_shrink(variance) * (self._mean @ self._design.T))

    def accuracy_error(self, difficulty: Floats) -> Floats:
        """[class, worker]: the posterior standard deviation of P(right) over each class's items."""
        spread, mean_doubt = (
            np.einsum("kii->ki", part)[..., None] for part in (self._spread, self._mean_doubt)
        )
        # The less a worker's own labels say, the more of the doubt about the population is theirs too.
        variance = (self._variance + mean_doubt * (self._variance / spread) ** 2)[:, :-1]
        chance = _sigmoid(self._shrink * (self._design @ self._traits))
        accuracy, steepness = (
            np.einsum("kclw,cl->kcw", part.reshape(len(part), *difficulty.shape, -1), difficulty)
            for part in (chance, self._shrink * chance * (1 - chance))
        )
        between = accuracy - np.einsum("kw,kcw->cw", self._kinds, accuracy)
        return np.sqrt(np.einsum("kw,kcw->cw", self._kinds, steepness**2 * variance + between**2))


def _sigmoid(log_odds: Floats) -> Floats:
    """Never quite 0 or 1."""
    return 1 / (1 + np.exp(-log_odds.clip(-20, 20)))


def _shrink(variance: Floats) -> Floats:
    return 1 / np.sqrt(1 + np.pi / 8 * variance)


def _bounded(steps: Floats) -> Floats:
    """Newton's steps [kind, trait, any], shortened where they might overshoot."""
    return steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True) / LONGEST_STEP, 1)


def _invert(matrices: Floats) -> tuple[Floats, Floats]:
    """Inverses and log-determinants of positive definite [kind, i, j, worker], by Gauss-Jordan in place."""
    log_determinant = np.zeros(matrices[:, 0, 0].shape)
    for i in range(matrices.shape[1]):
        pivot, column = matrices[:, i, i].copy(), matrices[:, :, i].copy()
        log_determinant += np.log(pivot)
        column[:, i], matrices[:, :, i], matrices[:, i, i] = 0, 0, 1
        matrices[:, i] /= pivot[:, None]
        matrices -= column[:, :, None] * matrices[:, None, i]
    return matrices, log_determinant
