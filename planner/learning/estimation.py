"""Variational EM for a hierarchical Dawid-Skene model with item difficulty.

An item has a class and a level. A worker is right with a chance that depends on both (`population`), and
otherwise picks a wrong answer by habits of their own, which are shrunk toward their source's.

Labels alone do not say where a hard item of one class ends and a hard item of the next begins, and with
little gold that boundary drifts. So the model is first fitted with errors independent, and those class
probabilities anchor the full fit, less firmly as gold grows.
"""

from functools import cached_property

import numpy as np

from planner.learning import items
from planner.learning.expectation import Anchor, Tally, expect, first_guess
from planner.learning.population import Population
from planner.learning.study import Study
from planner.model import checks
from planner.model.checks import Floats
from planner.model.crowd import Crowd, Pilot
from planner.model.effort import progress
from planner.model.errors import PlannerError

FIRMEST_HOLD = 0.5  # the anchor's, with no gold
HALVING_GOLD = 20  # gold items that halve its hold
PRIOR_MISTAKES = 5.0  # how many of a worker's wrong answers the source's habits count as

MOST_STEPS = 500
# A fit has converged when a step moves the likelihood of the labels, as a root mean square, and every class's
# prevalence by less than this share.
SETTLED = 1e-3


class Model:
    """A study's fitted model.

    Attributes
    ----------
    prevalence : array [class]
    difficulty : array [class, level]
    populations : list of Population
        One for each source.
    converged : bool
    """

    def __init__(self, study: Study, *, difficulty: bool) -> None:
        classes = len(study.classes)
        self.study = study
        self._ease, self._usual = items.usual_levels(classes) if difficulty else (np.zeros(1), np.ones(1))
        _refuse_too_large(study, len(self._ease))
        self._voices = [study.voices_of(source) for source in range(len(study.sources))]
        self.populations = [Population(v.stop - v.start, classes, self._ease) for v in self._voices]
        self.prevalence, self.difficulty = np.full(classes, 1 / classes), np.tile(self._usual, (classes, 1))
        self._likelihood = first_guess(study, self._ease)
        self.converged = self._iterate(_anchor(study) if difficulty else None)

    def _iterate(self, anchor: Anchor | None) -> bool:
        self._tally = last = self._expect(anchor and anchor._replace(hold=1.0))
        for _ in range(3):  # let the workers catch up with the first tally before it is redone
            self._maximise()
        streak = 0
        for _ in progress(range(MOST_STEPS), "Fitting"):
            # Nesterov's momentum on the counts, dropped whenever a step turns back.
            new = self._expect(anchor)
            streak = (
                streak + 1 if np.vdot(new.labels - self._tally.labels, new.labels - last.labels) > 0 else 0
            )
            push = streak / (streak + 3)
            ahead = (
                np.maximum(now + push * (now - then), now / 2) for now, then in zip(new, last, strict=True)
            )
            self._tally, last = Tally(*ahead), new
            likelihood, prevalence = self._likelihood, self.prevalence
            self._maximise()
            moved = np.vdot(new.labels, (self._likelihood / likelihood - 1) ** 2) / len(self.study.voice)
            if max(np.sqrt(moved), np.abs(self.prevalence / prevalence - 1).max()) < SETTLED:
                return True
        return False

    def _expect(self, anchor: Anchor | None = None, beliefs: Floats | None = None) -> Tally:
        return expect(
            self.study, self._likelihood, self.prevalence, self.difficulty, anchor=anchor, beliefs=beliefs
        )

    def _maximise(self) -> None:
        self.prevalence = items.prevalence(self._tally)
        self.difficulty = items.level_shares(self._tally, self._ease, self._usual)
        self._likelihood = np.empty_like(self._likelihood)
        for voices, population in zip(self._voices, self.populations, strict=True):
            counts = self._tally.labels[voices]
            population.update(*self._scores(counts))
            self._likelihood[voices] = self._answers(population.accuracy.T, self._mistakes(counts)[0])

    def _scores(self, counts: Floats) -> tuple[Floats, Floats]:
        """Right answers and all answers [type, voice], from `counts` [voice, answer, class, level]."""
        right, asked = np.einsum("vkkl->klv", counts[:, : counts.shape[2]]), np.einsum("vakl->klv", counts)
        return right.copy().reshape(-1, len(counts)), asked.copy().reshape(-1, len(counts))

    def _mistakes(self, counts: Floats) -> tuple[Floats, Floats]:
        """P(answer | class, wrong) as [voice, answer, class], and as [answer, class] for their source."""
        is_wrong = ~self.study.is_right
        wrong = np.einsum("vakl->vak", counts) * is_wrong
        seen = np.einsum("vak->vk", wrong)[:, None] + PRIOR_MISTAKES
        # However busy a worker is, they are only one example of the source's habits.
        usual = PRIOR_MISTAKES * (wrong / seen).sum(axis=0) + is_wrong / 2
        usual /= usual.sum(axis=0)
        return (wrong + PRIOR_MISTAKES * usual) / seen, usual

    def _answers(self, accuracy: Floats, mistakes: Floats) -> Floats:
        """[voice, answer, class, level], from P(right) [voice, type] and `mistakes` [voice, answer, class]."""
        right = accuracy.reshape(-1, *self.difficulty.shape)
        answers = mistakes[..., None] * (1 - right[:, None])
        diagonal = np.arange(right.shape[1])
        answers[:, diagonal, diagonal] = right
        return answers

    @cached_property
    def beliefs(self) -> Floats:
        """[item, type]"""
        beliefs = np.empty((len(self.study.truth), self.difficulty.size))
        self._expect(beliefs=beliefs)
        return beliefs

    @cached_property
    def class_beliefs(self) -> Floats:
        """[item, class]"""
        return np.einsum("ikl->ik", self.beliefs.reshape(-1, *self.difficulty.shape))

    def confusion(self, source: int) -> Floats:
        """[voice, class, level, answer], with a last row for a newcomer."""
        voices = self._voices[source]
        habits = self._mistakes(self._tally.labels[voices])[1]
        newcomer = self._answers(self.populations[source].newcomer()[None], habits[None])
        return np.concatenate([part.transpose(0, 2, 3, 1) for part in (self._likelihood[voices], newcomer)])

    def crowds(self) -> list[Crowd]:
        """One for each source."""
        labelled = self.class_beliefs[self.study.sizes > 0]
        draws = items.type_draws(self._tally, self.difficulty, np.einsum("ik,ik->k", labelled, 1 - labelled))
        crowds = []
        for source, (voices, population) in enumerate(zip(self._voices, self.populations, strict=True)):
            asked, chance = self._scores(self._tally.labels[voices])[1], population.accuracy
            information = (asked * chance * (1 - chance)).reshape(len(self.prevalence), -1).sum(axis=1)
            pilot = Pilot(self.prevalence, draws, 1 / np.sqrt(1 + information))
            crowds.append(self.study.crowd(source, self.confusion(source), self.difficulty, pilot))
        return crowds


def _anchor(study: Study) -> Anchor | None:
    gold = np.count_nonzero(study.truth >= 0)
    if gold == len(study.truth):
        return None
    return Anchor(Model(study, difficulty=False).beliefs, float(FIRMEST_HOLD / (1 + gold / HALVING_GOLD)))


def _refuse_too_large(study: Study, levels: int) -> None:
    workers, classes, answers = len(study.voice_source), len(study.classes), len(study.answers)
    if (cells := workers * classes * levels * answers) > checks.MAX_CONFUSION_CELLS:
        raise PlannerError(
            f"{workers:,} workers, {classes} classes and {answers} answers need {cells:,} probabilities; the limit "
            f"is {checks.MAX_CONFUSION_CELLS:,}. Merge classes, blank the ids of workers with few labels, "
            "or set difficulty=False."
        )
