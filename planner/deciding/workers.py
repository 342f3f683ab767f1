"""Choosing who labels next: what one particular worker's label is worth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.deciding.decide import Choices, follow_plan
from planner.deciding.groups import groups
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import Situation
from planner.engine.stages import Move
from planner.model.checks import Floats, Ints
from planner.model.names import Name

CLEAR_GAIN = 1e-4  # the share of the loss by which a worker has to beat the plan: the solver's own accuracy


class Appraisal(NamedTuple):
    """For each pair of an item and an annotator. Both are infinite where the annotator cannot be asked."""

    loss: Floats  # expected, if the next label is theirs and the plan goes on from there; its price included
    rank: Floats  # what to sort one source's annotators by, lowest first


def appraise(
    observations: ObservationModel, situation: Situation, items: Ints, annotators: Ints
) -> Appraisal:
    """Appraise pairs of `items` [pair], as positions in the situation, and `annotators` [pair, Annotator]."""
    sources, rows, people = annotators.T
    appraisal = Appraisal(np.full(len(items), np.inf), np.full(len(items), np.inf))
    stage = situation.stage
    for (source, person), pairs in groups(sources, people):
        if not stage.by_source[source] or stage.people & person != person:
            continue
        tilt = None if situation.tilt is None else situation.tilt[items[pairs]]
        each = situation._replace(beliefs=situation.beliefs[items[pairs]], tilt=tilt)
        replies = observations.replies[source]
        outcomes = replies.first(rows[pairs]) + np.arange(replies.width)[:, None]
        joint = np.exp(observations.weights[outcomes]) * each.beliefs  # [reply, pair, type]
        appraisal.loss[pairs] = _loss_after(each, situation.stages.single(source, person), joint)
        # That loss is exact for a team and for stated skills. In a fitted pool it favours workers whose rarer
        # answer only seems decisive, so those are ranked by how far their answers tell the item's classes apart.
        own = observations.problem.sources[source]
        exact = own.team or not own.crowd.pilot
        appraisal.rank[pairs] = appraisal.loss[pairs] if exact else -_dependence(observations, joint)
    return appraisal


def _loss_after(situation: Situation, move: Move, joint: Floats) -> Floats:
    then = situation.stages.after(situation.stage, move)
    if then.labels and then not in situation.plan.vectors:  # a stranger's label uses up none of the team
        then = situation.stage
    # Losses are linear in the belief, so an unnormalised one weighs each reply by its chance.
    losses = [situation._replace(beliefs=beliefs).going_on(then)[1] for beliefs in joint]
    return situation.stages.price(move) + np.sum(losses, axis=0)


def _dependence(observations: ObservationModel, joint: Floats) -> Floats:
    """[pair]: how far P(reply, class) is from P(reply) P(class), in total variation."""
    by_class = joint.reshape(*joint.shape[:2], *observations.problem.difficulty.shape).sum(axis=3)
    independent = by_class.sum(axis=2, keepdims=True) * by_class.sum(axis=0)
    return abs(by_class - independent).sum(axis=(0, 2))


class Available:
    """The choice for one item when only some workers are free. Afterwards, `workers` says whom to ask.

    Someone from the source that the plan wants takes its order; anyone else has to beat the plan.
    """

    def __init__(self, observations: ObservationModel, free: Sequence[Name]) -> None:
        self.observations = observations
        self.free = free
        self.annotators = [observations.annotator(name) for name in free]
        self.workers: tuple[Name, ...] = ()

    def __call__(self, situation: Situation) -> Choices:
        problem = self.observations.problem
        actions = len(problem.actions)
        planned = follow_plan(situation)
        move = planned.moves[planned.choices[0] - actions] if planned.choices[0] >= actions else None
        annotators = np.array(self.annotators, dtype=np.int64).reshape(-1, 3)
        losses, rank = appraise(self.observations, situation, np.zeros(len(self.free), dtype=int), annotators)
        ranked = [i for i in np.argsort(rank, kind="stable").tolist() if losses[i] < np.inf]
        if problem.in_rounds or situation.plan.thresholds:
            self.workers = () if move is None else self._to_fill(move, ranked)
            return planned
        best_of_source = {self.annotators[i].source: i for i in reversed(ranked)}
        for source, i in sorted(best_of_source.items(), key=lambda pair: losses[pair[1]]):
            if losses[i] < planned.loss[0] * (1 - CLEAR_GAIN) or (move and move.counts[source]):
                self.workers = (self.free[i],)
                return Choices(np.array([actions]), losses[[i]], [situation.stages.single(source)])
        return planned

    def _to_fill(self, move: Move, ranked: list[int]) -> tuple[Name, ...]:
        """The best workers for a move, those that it names first."""
        ranked = sorted(ranked, key=lambda i: not move.people & self.annotators[i].person)
        workers = []
        for source, count in enumerate(move.counts):
            workers += [self.free[i] for i in ranked if self.annotators[i].source == source][:count]
        return tuple(workers)
