"""Textbook skills: each worker's accuracy on each class, shrunk to the pool's, with errors independent."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln, digamma, expit

from planner.learning.expectation import expect, first_guess
from planner.learning.study import Study, read_study
from planner.model.checks import Floats
from planner.model.crowd import Crowd
from planner.model.names import listing
from planner.model.skills import SkillPrior, tested_accuracy
from planner.support.errors import PlannerError
from planner.tables import Layout
from planner.tables.layout import IGNORE_SOURCE

# A weak log-normal prior on alpha + beta, which few or perfect results would send to 0 or infinity.
USUAL_STRENGTH, STRENGTH_SPREAD = 5.0, 1.5
STEPS, STEPS_PER_POOL_FIT = 50, 10


def crowd_from_gold(
    labels: Any, gold: Any, *, skill_prior: SkillPrior | None = None, layout: Layout | None = None
) -> Crowd:
    """Score every worker on the gold items, as the Stardust project did. Errors are taken as independent.

    Parameters
    ----------
    labels
        A table of item, worker and label.
    gold
        A table of item and label, or a mapping. None uses the gold marked in an export.
    skill_prior
        As in `Crowd.from_tests`. By default, a beta-binomial fitted to the pool for each class.
    layout
        How to read the tables.

    Examples
    --------
    >>> labels = [(item, "ann", "track" if item < 4 else "blank") for item in range(6)]
    >>> gold = {item: "track" if item < 5 else "blank" for item in range(6)}
    >>> crowd = crowd_from_gold(labels, gold, skill_prior={"track": (1, 1), "blank": (1, 1)})
    >>> round(crowd.accuracy("ann")["track"] * 7, 9)
    5.0
    """
    study = read_study(labels, gold, None, layout)
    require_one_source(study, "crowd_from_gold")
    if (study.truth < 0).all():
        raise PlannerError("crowd_from_gold has no gold. Give a table of item and label, or use planner.fit.")
    right, asked = scores(study, (study.truth[:, None] == np.arange(len(study.classes))).astype(float))
    skill_prior = skill_prior or dict(zip(study.classes, pool_prior(right, asked).tolist(), strict=True))
    named = study.voice_worker >= 0
    if named.any():
        names = [study.workers[worker] for worker in study.voice_worker[named]]
        tests = [
            dict(zip(study.classes, row, strict=True)) for row in np.dstack([right, asked])[named].tolist()
        ]
        shares = dict(zip(names, study.workloads[named].tolist(), strict=True))
        crowd = Crowd.from_tests(dict(zip(names, tests, strict=True)), skill_prior=skill_prior, shares=shares)
    else:
        accuracy = tested_accuracy(right, asked, study.classes, skill_prior)[0]
        crowd = Crowd.from_accuracy(dict(zip(study.classes, accuracy.tolist(), strict=True)))
    return replace(crowd, answers=study.answers, confusion=_with_other_answers(crowd.confusion, study))


def require_one_source(study: Study, task: str) -> None:
    if len(study.sources) > 1:
        raise PlannerError(
            f"{task} takes one source, but the table has {listing(study.sources)}. Keep one's rows. {IGNORE_SOURCE}"
        )


class Textbook:
    """Skills from a study's gold and, where items have none, from Dawid and Skene's EM on all its labels.

    Attributes
    ----------
    truths : array [item, class]
    right, asked : array [voice, class]
    prior : array [class, (alpha, beta)]
    """

    def __init__(self, study: Study) -> None:
        self.study, classes = study, len(study.classes)
        self.truths = np.empty((len(study.truth), classes))
        self.prevalence = np.full(classes, 1 / classes)
        likelihood = first_guess(study, np.zeros(1))
        for step in range(STEPS if (study.truth < 0).any() else 1):
            expect(study, likelihood, np.vstack([np.eye(classes), self.prevalence]), beliefs=self.truths)
            self.prevalence = (self.truths.sum(axis=0) + 0.5) / (len(self.truths) + classes / 2)
            self.right, self.asked = scores(study, self.truths)
            if step % STEPS_PER_POOL_FIT == 0:
                self.prior = pool_prior(self.right, self.asked)
            likelihood = self._confusion(self.right, self.asked).transpose(0, 3, 1, 2)

    def crowd(self) -> Crowd:
        untested = ((0, 1), (0, 0))
        confusion = self._confusion(np.pad(self.right, untested), np.pad(self.asked, untested))
        return self.study.crowd(0, confusion, np.ones((len(self.prior), 1)))

    def cross_fitted(self) -> Floats:
        """[label, class, answer]: the confusion of each label's worker, learned without that label's item."""
        study = self.study
        own_right, own_asked = _label_scores(study, self.truths)
        right, asked = self.right[study.voice] - own_right, self.asked[study.voice] - own_asked
        return self._confusion(right, asked)[:, :, 0]

    def _confusion(self, right: Floats, asked: Floats) -> Floats:
        classes = self.study.classes
        accuracy = tested_accuracy(
            right, asked, classes, dict(zip(classes, self.prior.tolist(), strict=True))
        )
        accuracy = accuracy[..., None, None]
        confusion = np.where(np.eye(len(classes))[:, None], accuracy, (1 - accuracy) / (len(classes) - 1))
        return _with_other_answers(confusion, self.study)


def scores(study: Study, truths: Floats) -> tuple[Floats, Floats]:
    """Right answers and questions asked [voice, class], from each item's class probabilities."""
    right, asked = (
        np.column_stack([np.bincount(study.voice, column).astype(float) for column in counts.T])
        for counts in _label_scores(study, truths)
    )
    return right, asked


def _label_scores(study: Study, truths: Floats) -> tuple[Floats, Floats]:
    answer, classes = study.answer[:, None], len(study.classes)
    asked = truths[study.item] * (answer < classes)
    return asked * (answer == np.arange(classes)), asked


def _with_other_answers(confusion: Floats, study: Study) -> Floats:
    """Add answers such as "unsure", at the pool's rate and saying nothing about the class."""
    rates = (np.bincount(study.answer, minlength=len(study.answers))[len(study.classes) :] + 0.5) / (
        len(study.answer) + len(study.answers) / 2
    )
    others = np.broadcast_to(rates, (*confusion.shape[:-1], len(rates)))
    return np.concatenate([confusion * (1 - rates.sum()), others], axis=-1)


def pool_prior(right: Floats, asked: Floats) -> Floats:
    """[class, (alpha, beta)]: the beta-binomial that best explains the pool's results [worker, class]."""
    return np.array([_beta_binomial(r[n > 0], n[n > 0]) for r, n in zip(right.T, asked.T, strict=True)])


def _beta_binomial(right: Floats, asked: Floats) -> Floats:
    def parameters(point: Floats) -> Floats:
        return np.exp(point[1]) * expit([point[0], -point[0]])

    def surprise(point: Floats) -> tuple[float, Floats]:
        alpha, beta = both = parameters(point)
        seen = np.stack([right + alpha, asked - right + beta])
        # One more right answer and one more wrong keep the mean off 0 and 1.
        value = (betaln(*seen) - betaln(alpha, beta)).sum() + np.log(both / both.sum()).sum()
        by_log = both * (
            (digamma(seen) - digamma(seen.sum(axis=0))).sum(axis=1)
            - len(asked) * (digamma(both) - digamma(both.sum()))
        )
        stray = (point[1] - np.log(USUAL_STRENGTH)) / STRENGTH_SPREAD
        slope = [(by_log + 1) @ [beta, -alpha] / both.sum(), by_log.sum() - stray / STRENGTH_SPREAD]
        return stray**2 / 2 - value, -np.array(slope)

    start = [1.0, np.log(USUAL_STRENGTH)]
    return parameters(minimize(surprise, start, jac=True, method="L-BFGS-B", bounds=[(-15, 15), (-3, 12)]).x)
