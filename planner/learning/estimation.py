"""Variational EM for a hierarchical Dawid-Skene model with item difficulty.

An item seems to be of some class, at some level of ease (`items`). A worker names that class with a chance
that depends on both (`population`), and otherwise picks another answer by habits of their own, which are
shrunk toward their source's.

Labels alone do not say where a hard item of one class ends and a hard item of the next begins, and with
little gold that boundary drifts. So the model is first fitted with errors independent, and those class
probabilities anchor the full fit, less firmly as gold grows.
"""

from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from planner.deciding.beliefs import logarithm
from planner.learning.expectation import Anchor, Tally, expect, first_guess
from planner.learning.items import Items
from planner.learning.label_data import LabelData
from planner.learning.population import Population
from planner.model import checks
from planner.model.checks import Floats
from planner.model.crowd import Crowd, Pilot
from planner.support.errors import PlannerError
from planner.support.progress import progress

FIRMEST_HOLD = 0.5  # the anchor's, with no gold
HALVING_GOLD = 20  # gold items that halve its hold
PRIOR_MISTAKES = 20.0  # how many of a worker's wrong answers the source's habits count as

RARE, SWOLLEN = 0.1, 1.5  # a plain prevalence, and a multiple of it
SCEPTICISM = 0.6  # the log-likelihood that each unit of swelling, in logs, has to earn
MISFIT = 0.003  # log-likelihood an item: a lead so large needs no closer look

MOST_STEPS = 500
# A fit has converged when a step moves the likelihood of the labels, as a root mean square, and every class's
# prevalence by less than this share.
SETTLED = 1e-3
ROUGHLY_SETTLED = 2e-2  # enough for a starting point


def estimate(data: LabelData, *, difficulty: bool) -> "Model":
    """Fit the model, and keep a rare class from swelling on weak evidence.

    A class that is common and often missed explains nearly the same labels as one that is rare among hard
    items. Where the free fit is of the first kind, it has to beat one that stays within the plain prevalence.
    """
    free = Model(data, difficulty=difficulty)
    swelling = free.prevalence / free.plain
    free.doubt = abs(np.log(swelling))
    swollen = (swelling >= SWOLLEN) & (free.plain < RARE)
    if not swollen.any():
        return free
    held, likelihood = Model(data, difficulty=difficulty, prevalence=free.plain), free.log_likelihood()
    needed = SCEPTICISM * np.log(swelling[swollen].max())
    if likelihood - held.log_likelihood() > needed + MISFIT * len(data.truth):
        return free
    if difficulty:
        held.let_shrink(swollen)
    if likelihood - held.log_likelihood() > needed:
        return free
    held.doubt, held.rival = abs(np.log(free.prevalence / held.prevalence)), free.prevalence
    return held


class Model:
    """A pilot's fitted model. Building one runs the fit, and `converged` says whether it settled.

    A `prevalence` that is given is held. `plain` is the prevalence under one accuracy for everybody, and
    `doubt` [class] how far, in logs, other readings of the labels lie from this one. `rival` is one that fits as well.
    """

    def __init__(self, data: LabelData, *, difficulty: bool, prevalence: Floats | None = None) -> None:
        classes = len(data.classes)
        self.data, self._items = data, Items(classes, difficulty=difficulty, prevalence=prevalence)
        _refuse_too_large(data, self._items.types()[0].shape[1])
        self._annotators = [data.annotators_of(source) for source in range(len(data.sources))]
        self._populations = [
            Population(v.stop - v.start, classes, self._items.ease) for v in self._annotators
        ]
        self._likelihood = first_guess(data, self._items.ease)
        anchor = None
        if not difficulty:
            self._start_with_one_skill()
        self.plain = self.prevalence
        if difficulty and (gold := np.count_nonzero(data.truth >= 0)) < len(data.truth):
            independent = Model(data, difficulty=False, prevalence=prevalence)
            anchor = Anchor(independent.look_beliefs, float(FIRMEST_HOLD / (1 + gold / HALVING_GOLD)))
            self.plain = independent.plain
        self.converged = self._iterate(anchor)
        self.plain = self.plain if (data.truth < 0).any() else self.prevalence
        self.doubt: Floats = np.zeros(classes)
        self.rival: Floats | None = None

    @property
    def prevalence(self) -> Floats:
        return self._items.prevalence

    def let_shrink(self, classes: np.ndarray) -> None:
        """Fit on, unanchored, with the held prevalence of `classes` only a ceiling: it counts hard items too."""
        self._items.ceiling = np.where(classes, self.prevalence, 1)
        self.converged = self._iterate(None)

    def _start_with_one_skill(self) -> None:
        """Find the prevalence under one accuracy for every worker and class.

        From a plain vote, a rare class starts out holding the common class's errors, and EM lets it keep them.
        """
        is_right, mistakes = self.data.is_right[..., None], len(self.data.answers) - 1
        for _ in range(MOST_STEPS):
            tally, prevalence = self._expect(), self.prevalence
            self._items.update(tally.items)
            counts = tally.labels.sum(axis=0)
            accuracy = ((counts * is_right).sum() + 1) / (counts.sum() + 2)
            self._likelihood[:] = np.where(is_right, accuracy, (1 - accuracy) / mistakes)
            if np.abs(self.prevalence / prevalence - 1).max() < ROUGHLY_SETTLED:
                return

    def _iterate(self, anchor: Anchor | None) -> bool:
        self._tally = last = self._expect(anchor and anchor._replace(hold=1.0))
        for _ in range(3):  # let the workers catch up with the first tally before it is redone
            self._maximise()
        streak = 0
        for _ in progress(range(MOST_STEPS), "Fitting"):
            # Nesterov's momentum on the counts, dropped whenever a step turns back.
            new = self._expect(anchor)
            onward = np.vdot(new.labels - self._tally.labels, new.labels - last.labels) > 0
            streak = streak + 1 if onward else 0
            push = streak / (streak + 3)
            ahead = [np.maximum(a + push * (a - b), a / 2) for a, b in zip(new, last, strict=True)]
            self._tally, last = Tally(*ahead), new
            likelihood, prevalence = self._likelihood, self.prevalence
            self._maximise()
            moved = np.vdot(new.labels, (self._likelihood / likelihood - 1) ** 2) / len(self.data.annotator)
            if max(np.sqrt(moved), np.abs(self.prevalence / prevalence - 1).max()) < SETTLED:
                return True
        return False

    def _expect(self, anchor: Anchor | None = None, beliefs: Floats | None = None) -> Tally:
        return expect(self.data, self._likelihood, self._items.priors(), anchor=anchor, beliefs=beliefs)

    def _maximise(self) -> None:
        self._items.update(self._tally.items)
        self._likelihood = np.empty_like(self._likelihood)
        for annotators, population in zip(self._annotators, self._populations, strict=True):
            counts = self._tally.labels[annotators]
            population.update(*self._scores(counts))
            self._likelihood[annotators] = self._answers(population.accuracy.T, self._mistakes(counts)[0])

    def _scores(self, counts: Floats) -> tuple[Floats, Floats]:
        """Right answers and all answers [type, annotator], from `counts` [annotator, answer, class, level]."""
        right, asked = np.einsum("vkkl->klv", counts[:, : counts.shape[2]]), np.einsum("vakl->klv", counts)
        return right.copy().reshape(-1, len(counts)), asked.copy().reshape(-1, len(counts))

    def _mistakes(self, counts: Floats) -> tuple[Floats, Floats]:
        """P(answer | class, wrong) as [annotator, answer, class], and as [answer, class] for their source."""
        is_wrong = ~self.data.is_right
        wrong = np.einsum("vakl->vak", counts) * is_wrong
        seen = np.einsum("vak->vk", wrong)[:, None] + PRIOR_MISTAKES
        # However busy a worker is, they are only one example of the source's habits.
        usual = PRIOR_MISTAKES * (wrong / seen).sum(axis=0) + is_wrong / 2
        usual /= usual.sum(axis=0)
        return (wrong + PRIOR_MISTAKES * usual) / seen, usual

    def _answers(self, accuracy: Floats, mistakes: Floats) -> Floats:
        """[annotator, answer, class, level], from P(right) [annotator, type] and the `mistakes`."""
        right = accuracy.reshape(-1, *self._likelihood.shape[2:])
        answers = mistakes[..., None] * (1 - right[:, None])
        diagonal = np.arange(right.shape[1])
        answers[:, diagonal, diagonal] = right
        return answers

    def log_likelihood(self) -> float:
        """Of the labels, given the gold."""
        data, logs = self.data, logarithm(self._likelihood.reshape(-1, self._items.looks[0].size))
        item = np.arange(len(data.truth)).repeat(data.sizes)
        sums = np.array([np.bincount(item, column[data.cells], len(data.truth)) for column in logs.T])
        return float(logsumexp(sums + logarithm(self._items.priors()[data.truth].T), axis=0).sum())

    @cached_property
    def look_beliefs(self) -> Floats:
        """[item, look]"""
        beliefs = np.empty((len(self.data.truth), self._items.looks[0].size))
        self._expect(beliefs=beliefs)
        return beliefs

    @cached_property
    def class_beliefs(self) -> Floats:
        """[item, class]"""
        beliefs, gold = self.look_beliefs @ self._items.classes_given_look(), self.data.truth >= 0
        beliefs[gold] = np.eye(beliefs.shape[1])[self.data.truth[gold]]
        return beliefs

    def item_difficulty(self) -> Floats:
        """[item]: the share of the pool that would get each one wrong."""
        data = self.data
        pool = np.tensordot(data.workloads / len(data.annotator), self._likelihood, 1)[: len(data.classes)]
        right = pool.reshape(len(pool), -1).T  # [look, class]
        difficulty = 1 - self.look_beliefs @ (right * self._items.classes_given_look()).sum(axis=1)
        gold = data.truth >= 0
        difficulty[gold] = 1 - np.einsum("it,ti->i", self.look_beliefs[gold], right[:, data.truth[gold]])
        return difficulty

    def confusion_matrices(self) -> Floats:
        """[annotator, answer, class], over all of a class's items."""
        return np.tensordot(self._likelihood, self._items.looks, ([2, 3], [1, 2]))

    def accuracy_errors(self) -> Floats:
        """[annotator, class]: the posterior standard deviation of P(right)."""
        own = np.einsum("kkl->kl", self._items.looks)
        return np.hstack([population.accuracy_error(own) for population in self._populations]).T

    def crowds(self) -> list[Crowd]:
        """One for each source."""
        looks, difficulty = self._items.types()
        labelled = self.class_beliefs[self.data.sizes > 0]
        draws = self._items.type_draws(difficulty, np.einsum("ik,ik->k", labelled, 1 - labelled), self.doubt)
        crowds = []
        for source, (annotators, population) in enumerate(
            zip(self._annotators, self._populations, strict=True)
        ):
            counts, chance = self._tally.labels[annotators], population.accuracy
            newcomer = self._answers(population.newcomer()[None], self._mistakes(counts)[1][None])
            rows = np.concatenate([self._likelihood[annotators], newcomer])
            confusion = rows.reshape(*rows.shape[:2], -1).swapaxes(1, 2).take(looks, axis=1)
            by_type = self._scores(counts)[1] * chance * (1 - chance)
            information = by_type.reshape(len(looks), -1).sum(axis=1)
            pilot = Pilot(self.prevalence, draws, 1 / np.sqrt(1 + information))
            crowds.append(self.data.crowd(source, confusion, difficulty, pilot))
        return crowds


def _refuse_too_large(data: LabelData, levels: int) -> None:
    workers, classes, answers = len(data.annotator_source), len(data.classes), len(data.answers)
    if (cells := workers * classes * levels * answers) > checks.MAX_CONFUSION_CELLS:
        raise PlannerError(
            f"{workers:,} workers, {classes} classes and {answers} answers need {cells:,} probabilities; the limit "
            f"is {checks.MAX_CONFUSION_CELLS:,}. Merge classes, blank the ids of workers with few labels, "
            "or set difficulty=False."
        )
