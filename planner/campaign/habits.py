"""How well each of a few states of an annotator explains their labels.

In a *state* an annotator is as the crowd describes them, or partly taken over by a *habit*, such as being right,
guessing or always giving one answer. A label's likelihood in a state is taken under the item's belief without
that label, so ratios of likelihoods hold however the labels were stopped.
"""

from collections.abc import Iterator
from copy import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner.deciding.beliefs import beliefs_from
from planner.deciding.observations import ObservationModel
from planner.model.checks import Floats, Ints

AS_DESCRIBED = 0.3  # the prior chance that an annotator is as the crowd describes them
SHORTEST = 3  # labels on either side of a change
SLIPS = 0.01  # the share of answers that are random in any state, so that no one label proves a change

# How much of an annotator's work each habit may take over.
RIGHT = (0.4, 0.7, 0.9)
WRONG = (0.85,)
GUESSING = (0.3, 0.6, 0.97)
ONE_ANSWER = (0.5, 0.98)
SOUND = (0.97,)  # the habit of a usual good worker, who is right this often and otherwise guesses:
USUAL_SKILL = 0.75
ANSWER_HABITS = slice(3, None)  # they follow the three others: as described, right and wrong

SPACING = 1.4  # the first look tries changes at distances from either end that grow by this factor
SLACK = 1.5  # nats of evidence that so coarse a look may miss
CHUNK = 2**15  # labels whose arrays fit in the processor's cache
PEERS = 1500  # labels of others that show how the pool moved, on each side of a change
NEARBY = 150  # they arrived within this many labels of one of the annotator's, or within
NEARBY_SHARE = 0.01  # this share of all labels
PEER_STEPS = 40  # of EM, for the habits that the others took up
PEER_PRIOR = 10  # labels' worth of belief that they took up none
PEER_START = 0.1  # the habits' first share; small, since being right and guessing can also mimic no change


class Cuts(NamedTuple):
    """Some annotators' labels, each cut in a few places. An annotator's first cut is before all their labels."""

    firsts: Ints  # [annotator]: their first cut
    before: Floats  # [state, cut]: the log-likelihood of the annotator's labels before the cut
    after: Floats  # [state, cut]


class Histories:
    """The labels of each annotator who has enough to check. The arguments are those of `changes`."""

    def __init__(
        self,
        observations: ObservationModel,
        outcomes: Ints,
        items: Ints,
        annotators: Ints,
        log_weights: Floats,
    ) -> None:
        self.annotators = annotators
        self.labels = Readings(observations, outcomes, items, log_weights)
        self.states = States.of(self.labels.classes, self.labels.readings)
        counts = np.bincount(annotators + 1, minlength=1)[1:]
        checked = np.flatnonzero(counts >= 2 * SHORTEST)
        codes = np.full(len(counts) + 1, len(checked), dtype=np.min_scalar_type(len(checked)))
        codes[checked] = np.arange(len(checked))
        self._order = np.argsort(codes[annotators], kind="stable")
        self._bounds = np.append(0, counts[checked].cumsum())

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def under(self, log_weights: Floats) -> "Histories":
        """The same labels, with other beliefs about their items."""
        other = copy(self)
        other.labels = Readings(
            self.labels.observations, self.labels.outcomes, self.labels.items, log_weights
        )
        return other

    def positions(self, row: int) -> Ints:
        """Where one annotator's labels are, in order."""
        return self._order[self._bounds[row] : self._bounds[row + 1]]

    def cuts(self) -> Iterator[Cuts]:
        """For a first look at everybody, a few annotators at a time."""
        bounds = self._bounds
        longest = int(np.diff(bounds).max(initial=SHORTEST))
        is_tried = np.zeros(longest + 1, dtype=bool)
        steps = np.arange(np.log(longest / SHORTEST) / np.log(SPACING))
        is_tried[np.rint(SHORTEST * SPACING**steps).astype(int)] = True
        is_tried[0] = True
        edges = np.unique(np.append(bounds.searchsorted(np.arange(0, bounds[-1], CHUNK)), len(self)))
        for first, last in pairwise(edges.tolist()):
            own = bounds[first : last + 1] - bounds[first]
            sizes = np.diff(own)
            done = np.arange(own[-1]) - own[:-1].repeat(sizes)
            cuts = np.flatnonzero(is_tried[np.minimum(done, sizes.repeat(sizes) - done)])
            each = self.states.log_likelihoods(self.labels.chances(self._order[bounds[first] : bounds[last]]))
            running = np.zeros((len(each), len(cuts) + 1))
            np.cumsum(np.add.reduceat(each, cuts, axis=1), axis=1, dtype=float, out=running[:, 1:])
            firsts = cuts.searchsorted(own)
            tried = np.diff(firsts)
            before = running[:, :-1] - running[:, firsts[:-1]].repeat(tried, axis=1)
            after = running[:, firsts[1:]].repeat(tried, axis=1) - running[:, :-1]
            yield Cuts(firsts[:-1], before, after)

    def is_better(self, own: Ints, shift: Floats) -> bool:
        """Whether the annotator of the labels at `own` gains skill by a `shift` [habit] in the habits' shares."""
        skill, _ = self.labels.skills(own[0])
        return bool(shift @ [skill, 1, -1 / (self.labels.classes - 1), *np.zeros(self.labels.readings)] > 0)

    def beside_peers(self, own: Ints) -> Floats:
        """`Readings.chances`, if the annotator of the labels at `own` had moved as the others then did."""
        chances = self.labels.chances(own)
        like_peers = _habits_of(self.labels.chances(_peers(self.annotators, own))) @ chances
        # Harder or easier items do little to someone who hardly looks at them.
        skill, usual_skill = np.abs(self.labels.skills(own[0]))
        moved = 1 if skill >= usual_skill else skill / usual_skill
        chances[0] += moved * (like_peers - chances[0])
        return chances


class Readings:
    """Labels, each read as the class on which it is right. Any other answer has one more reading, the last."""

    def __init__(
        self, observations: ObservationModel, outcomes: Ints, items: Ints, log_weights: Floats
    ) -> None:
        problem = observations.problem
        self.observations = observations
        self.outcomes = outcomes
        self.items = items
        self.classes = len(problem.classes)
        self.beliefs = np.nan_to_num(beliefs_from(log_weights).astype(np.float32, order="C"), copy=False)
        self.reading, chances = _readings(observations)
        self.readings = self.classes + any(-1 in crowd.readings for crowd in observations.crowds)
        # Dividing an item's belief by a label's likelihood takes that label out.
        removal = np.exp(-observations.weights.clip(np.log(np.finfo(np.float32).eps)))
        right = self.reading[:, None] == np.arange(self.classes).repeat(problem.levels)
        self.sums = np.stack([removal, removal * chances, removal * right], axis=1).astype(np.float32)

    def chances(self, positions: Ints) -> Floats:
        """[habit, label]: the chance of each label's reading, given the item's other labels.

        The habits are: as described, right, wrong, and then always giving each reading.
        """
        outcomes = self.outcomes[positions]
        beliefs = self.beliefs.take(self.items[positions], axis=0)
        total, described, right = np.einsum("nst,nt->sn", self.sums.take(outcomes, axis=0), beliefs)
        total = total.clip(np.finfo(np.float32).tiny)
        reading = self.reading[outcomes]
        chances = np.empty((ANSWER_HABITS.start + self.readings, len(positions)), dtype=np.float32)
        chances[0] = described / total
        chances[1] = right / total
        chances[2] = (reading < self.classes) * (1 - chances[1]) / (self.classes - 1)
        chances[ANSWER_HABITS] = reading == np.arange(self.readings)[:, None]
        chances[:, reading < 0] = 1
        return chances * (1 - SLIPS) + SLIPS / self.readings

    def skills(self, position: int) -> tuple[float, float]:
        """Youden's J of that label's annotator, as the crowd describes them, and of their whole source."""
        source, row, _ = self.observations.annotators_of(self.outcomes[[position]])[0]
        crowd = self.observations.crowds[source]
        own = crowd.confusion[row] if row < len(crowd.confusion) else crowd.mean_confusion
        credit = (crowd.is_right - crowd.is_right.mean(axis=0)) / (self.classes - 1)
        return tuple(np.einsum("kl,wkla,ka->w", crowd.difficulty, [own, crowd.mean_confusion], credit))


def _readings(observations: ObservationModel) -> tuple[Ints, Floats]:
    """Each outcome's reading, or -1 for an unseen answer, and [outcome, type] its worker's chance of that reading."""
    problem = observations.problem
    classes = len(problem.classes)
    readings = np.full(len(observations.weights), -1, dtype=np.int16)
    chances = np.ones_like(observations.weights)
    for source, crowd in enumerate(observations.crowds):
        is_right = problem.in_class_order(source, crowd.is_right, axis=0)
        by_answer = np.where(is_right.any(axis=0), is_right.argmax(axis=0), classes)
        answers = observations.answers[source]
        weights = observations.weights[answers.start : answers.stop].reshape(answers.rows, answers.width, -1)
        alike = (by_answer[:, None] == by_answer).astype(float) @ np.exp(weights)
        for block in {answers, observations.replies[source]}:
            bands = block.width // answers.width
            readings[block.start : block.stop] = np.tile(by_answer.repeat(bands), block.rows)
            chances[block.start : block.stop] = alike.repeat(bands, axis=1).reshape(-1, problem.types)
    return readings, chances


class States(NamedTuple):
    mixes: NDArray[np.float32]  # [state, habit]
    prior: Floats  # [state]

    @classmethod
    def of(cls, classes: int, readings: int) -> "States":
        described, right, wrong, *one_answer = np.eye(ANSWER_HABITS.start + readings)
        guessing = np.mean(one_answer[:classes], axis=0)
        sound = USUAL_SKILL * right + (1 - USUAL_SKILL) * guessing
        habits = [(right, RIGHT), (sound, SOUND), (wrong, WRONG), (guessing, GUESSING)]
        habits += [(habit, ONE_ANSWER) for habit in one_answer]
        others = [(1 - share) * described + share * habit for habit, shares in habits for share in shares]
        mixes = np.array([described, *others], dtype=np.float32)
        prior = np.append(AS_DESCRIBED, np.full(len(others), (1 - AS_DESCRIBED) / len(others)))
        return cls(mixes, prior)

    def log_likelihoods(self, chances: Floats) -> Floats:
        """[state, label]"""
        return np.log(self.mixes @ chances)

    def evidence(self, sums: Floats) -> Floats:
        """The log-likelihood of runs of labels in any one state, from their `sums` [state, run] in each."""
        best = sums.max(axis=0)
        return best + np.log(self.prior.astype(np.float32) @ np.exp(sums - best, dtype=np.float32))

    def mean_mix(self, sums: Floats) -> Floats:
        """[habit]: the posterior mean, for one run of labels with these `sums` [state]."""
        return np.average(self.mixes, axis=0, weights=self.prior * np.exp(sums - sums.max()))


def _peers(annotators: Ints, own: Ints) -> Ints:
    """Positions of other annotators' labels that arrived at about the same times as `own`, and no earlier or later."""
    reach = max(NEARBY, int(NEARBY_SHARE * len(annotators)))
    random = np.random.default_rng(0)
    near = random.choice(own, PEERS) + random.integers(-reach, reach + 1, PEERS)
    near = np.unique(near[(near >= own[0]) & (near <= own[-1])])
    return near[annotators[near] != annotators[own[0]]]


def _habits_of(chances: Floats) -> Floats:
    """[habit]: the mix that explains labels with these `chances`, with as little habit as will do."""
    described = np.eye(len(chances))[0]
    mix = (1 - PEER_START) * described + PEER_START / len(chances)
    for _ in range(PEER_STEPS):
        counts = mix * (chances @ (1 / (mix @ chances))) + PEER_PRIOR * described
        mix = counts / counts.sum()
    return mix
