"""Annotators who no longer answer as they did: a Bayesian change point in each one's own labels.

An annotator is in one of a few *states*: as the crowd describes them, or partly taken over by a *habit*, such as
being right, guessing or always giving one answer. A label's likelihood in a state is taken under the item's belief
without that label, so ratios of likelihoods hold however the labels were stopped. The evidence for a change is the
Bayes factor of two states in turn against any one state throughout. So a steady annotator whom the crowd
describes badly is no change.

Harder items, or a new mix of classes, move everybody's labels at once. So a change has to stand a second time,
with the annotator expected to move as the others did.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner.deciding.beliefs import beliefs_from
from planner.deciding.observations import ObservationModel
from planner.model.checks import Floats, Ints

LEAST_ODDS = 6.0  # the Bayes factor that a change needs,
ODDS_EACH = 0.25  # and how much more for each annotator who is checked, shared among the changes found
MATERIAL = 0.005  # nats a label; a smaller change hardly moves a decision, however surely it is shown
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

SPACING = 1.4  # the first look tries changes at distances from either end that grow by this factor
SLACK = 1.5  # nats of evidence that so coarse a look may miss
CHUNK = 2**15  # labels whose arrays fit in the processor's cache
PEERS = 1500  # labels of others that show how the pool moved, on each side of a change
NEARBY = 150  # they arrived within this many labels of one of the annotator's, or within
NEARBY_SHARE = 0.01  # this share of all labels
PEER_STEPS = 40  # of EM, for the habits that the others took up
PEER_PRIOR = 10  # labels' worth of belief that they took up none
PEER_START = 0.1  # the habits' first share; small, since being right and guessing can also mimic no change


class Change(NamedTuple):
    """From the label at `position` on, the annotator answers differently, and is right more often if `better`."""

    annotator: int
    position: int
    better: bool


def changes(
    observations: ObservationModel, outcomes: Ints, items: Ints, annotators: Ints, log_weights: Floats
) -> list[Change]:
    """The clearest change of each annotator who has one, in order of position.

    Parameters
    ----------
    outcomes, items, annotators : array [label]
        In order of arrival. An annotator is a small integer, or -1 for none.
    log_weights : array [item, type]
        With all those labels, and any gold.
    """
    counts = np.bincount(annotators + 1, minlength=1)[1:]
    checked = np.flatnonzero(counts >= 2 * SHORTEST)
    if not len(checked):
        return []
    labels = _Labels(observations, outcomes, items, log_weights)
    states = _States.of(labels.classes, labels.readings)
    codes = np.full(len(counts) + 1, len(checked), dtype=np.min_scalar_type(len(checked)))
    codes[checked] = np.arange(len(checked))
    order = np.argsort(codes[annotators], kind="stable")
    bounds = np.append(0, counts[checked].cumsum())

    rough = _first_look(labels, states, order, bounds) + SLACK
    needed = _needed(rough, len(checked))
    suspects = (order[bounds[row] : bounds[row + 1]] for row in np.flatnonzero(rough >= needed))
    weighed = [_weighed(labels, states, annotators, own, needed) for own in suspects]
    needed = _needed(np.array([evidence for evidence, _ in weighed]), len(checked))
    found = [change for evidence, change in weighed if evidence >= needed]
    return sorted(found, key=lambda change: change.position)


def _needed(evidence: Floats, checked: int) -> float:
    """The log Bayes factor that counts as a change. Where many have changed, as in a ring, each needs less."""
    ranked = np.sort(evidence)[::-1]
    bars = np.log(LEAST_ODDS + ODDS_EACH * checked / np.arange(1, len(ranked) + 1))
    return float(bars[ranked >= bars].min(initial=np.inf))


class _Labels:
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
        chances = np.empty((3 + self.readings, len(positions)), dtype=np.float32)
        chances[0] = described / total
        chances[1] = right / total
        chances[2] = (reading < self.classes) * (1 - chances[1]) / (self.classes - 1)
        chances[3:] = reading == np.arange(self.readings)[:, None]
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


class _States(NamedTuple):
    mixes: NDArray[np.float32]  # [state, habit]
    prior: Floats  # [state]

    @classmethod
    def of(cls, classes: int, readings: int) -> "_States":
        described, right, wrong, *one_answer = np.eye(3 + readings)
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


def _first_look(labels: _Labels, states: _States, order: Ints, bounds: Ints) -> Floats:
    """[annotator]: roughly the log Bayes factor of a change. `bounds` says where each one's labels are in `order`."""
    longest = int(np.diff(bounds).max())
    is_tried = np.zeros(longest + 1, dtype=bool)
    steps = np.arange(np.log(longest / SHORTEST) / np.log(SPACING))
    is_tried[np.rint(SHORTEST * SPACING**steps).astype(int)] = True
    is_tried[0] = True  # where an annotator's labels start
    edges = np.unique(np.append(bounds.searchsorted(np.arange(0, bounds[-1], CHUNK)), len(bounds) - 1))
    factors = []
    for first, last in pairwise(edges.tolist()):
        own = bounds[first : last + 1] - bounds[first]
        sizes = np.diff(own)
        done = np.arange(own[-1]) - own[:-1].repeat(sizes)
        cuts = np.flatnonzero(is_tried[np.minimum(done, sizes.repeat(sizes) - done)])
        each = states.log_likelihoods(labels.chances(order[bounds[first] : bounds[last]]))
        running = np.zeros((len(each), len(cuts) + 1))
        np.cumsum(np.add.reduceat(each, cuts, axis=1), axis=1, dtype=float, out=running[:, 1:])
        starts = cuts.searchsorted(own)
        tried = np.diff(starts)
        before = running[:, :-1] - running[:, starts[:-1]].repeat(tried, axis=1)
        after = running[:, starts[1:]].repeat(tried, axis=1) - running[:, :-1]
        split = states.evidence(before) + states.evidence(after)
        steady = split[starts[:-1]]
        factors.append(np.logaddexp.reduceat(split, starts[:-1]) - steady - np.log(tried - 1))
    return np.concatenate(factors)


def _weighed(
    labels: _Labels, states: _States, annotators: Ints, own: Ints, needed: float
) -> tuple[float, Change]:
    """The likeliest change in the labels at `own`, with the lesser of its evidence alone and beside the others'."""
    chances = labels.chances(own)
    alone = _best_split(states, chances)
    skill, usual_skill = labels.skills(own[0])
    by_habit = np.array([skill, 1, -1 / (labels.classes - 1), *np.zeros(labels.readings)])
    change = Change(int(annotators[own[0]]), int(own[alone.cut]), bool(alone.shift @ by_habit > 0))
    if alone.evidence < needed:
        return alone.evidence, change
    # Harder or easier items do little to someone who hardly looks at them.
    moved = 1 if abs(skill) >= abs(usual_skill) else abs(skill / usual_skill)
    for side in slice(alone.cut), slice(alone.cut, None):
        peers = _peers(annotators, own[side])
        like_peers = _habits_of(labels.chances(peers)) @ chances[:, side]
        chances[0, side] += moved * (like_peers - chances[0, side])
    beside = _best_split(states, chances)
    if (beside.shift @ by_habit > 0) != change.better:  # they moved as the others did, only less
        return -np.inf, change
    return min(alone.evidence, beside.evidence), change


class _Split(NamedTuple):
    evidence: float  # the log Bayes factor of a material change anywhere
    cut: int  # how many labels came before the likeliest one
    shift: Floats  # [habit]: how its share of the work changed there


def _best_split(states: _States, chances: Floats) -> _Split:
    running = states.log_likelihoods(chances).cumsum(axis=1, dtype=float)
    size = running.shape[1]
    cuts = np.arange(SHORTEST, size - SHORTEST + 1)
    before = running[:, cuts - 1]
    after = running[:, -1:] - before
    factors = states.evidence(before) + states.evidence(after) - states.evidence(running[:, -1:])
    best = int(factors.argmax())
    # Changes near either end have the least to show for themselves, so they get most of the prior.
    shorter = np.minimum(cuts, size - cuts)
    prior = 1 / shorter / (1 / shorter).sum()
    evidence = np.logaddexp.reduce(factors + np.log(prior)) - MATERIAL * shorter[best]
    shift = states.mean_mix(after[:, best]) - states.mean_mix(before[:, best])
    return _Split(float(evidence), int(cuts[best]), shift)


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
