"""Real labels as the world of the episode loop."""

import numpy as np

from planner.deciding.groups import groups
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import Group
from planner.deciding.workers import CLEAR_GAIN, loss_with, preference
from planner.engine.plan import Plan
from planner.evaluate.episodes import Episodes, PlanPlayer
from planner.learning.label_data import LabelData
from planner.model.checks import Floats, Ints
from planner.model.names import id_key


class RecordedWorld:
    """Each episode's labels wait in a queue of outcomes [episode, place], padded with -1."""

    def __init__(self, queues: Ints, merit: Floats | None = None) -> None:
        """With `merit` [outcome], the highest goes first."""
        self.queues = queues.copy()
        if merit is not None:
            self.reorder(np.arange(len(queues)), np.where(queues < 0, np.inf, -merit[queues]))

    def reorder(self, rows: Ints, keys: Floats) -> None:
        """Sort these queues by `keys` [row, place]. Ties keep their order."""
        order = keys.argsort(axis=1, kind="stable")
        self.queues[rows] = np.take_along_axis(self.queues[rows], order, axis=1)

    def answer(self, episodes: Episodes, rows: Ints, source: int, person: int) -> Ints:
        return self.queues[rows, episodes.used[rows, source]]


def outcomes_of(data: LabelData, observations: ObservationModel) -> Ints:
    """[label]: a pilot's labels as a problem with one source and the same answers would receive them."""
    names = [
        None if worker < 0 else id_key(data.workers[worker]) for worker in data.annotator_worker.tolist()
    ]
    return np.array([observations.annotator(name).first for name in names])[data.annotator] + data.answer


class ChoosingPlayer(PlanPlayer):
    """A plan that picks among each item's real labellers, as `decide(available=)` would. It sees no answers."""

    def __init__(self, observations: ObservationModel, plan: Plan, world: RecordedWorld) -> None:
        super().__init__(observations, plan)
        self.observations, self.world = observations, world

    def choose(self, episodes: Episodes, rows: Ints) -> Ints:
        choices = np.empty(len(rows), dtype=np.int64)
        for stage, members, beliefs in self.situations(episodes, rows):
            group = Group(rows[members], self.plan, stage, None, beliefs, None)
            choices[members], planned = group.losses(stage)
            if stage.labels:
                best = self._put_best_first(group, episodes.used[group.rows, 0])
                if not self.stages.problem.in_rounds:  # the only move is to buy one label
                    choices[members[best < planned * (1 - CLEAR_GAIN)]] = self.actions
                    # Nobody else is coming, so a label with no gain is not worth waiting for either.
                    actions, stopped = group.losses()
                    choices[members[best >= stopped]] = actions[best >= stopped]
        return choices

    def _put_best_first(self, group: Group, used: Ints) -> Floats:
        """Put each queue's best worker first, and give what they would leave to lose."""
        queues = self.world.queues[group.rows]
        bought = np.arange(queues.shape[1]) < used[:, None]
        item, place = np.nonzero((queues >= 0) & ~bought)
        firsts = queues[item, place] - queues[item, place] % len(self.observations.crowds[0].answers)
        losses, keys = np.full((2, *queues.shape), np.inf)
        for (person,), pairs in groups(self.observations.people[firsts]):
            each, at = group._replace(beliefs=group.beliefs[item[pairs]]), (item[pairs], place[pairs])
            losses[at] = loss_with(self.observations, each, 0, person, firsts[pairs])
            keys[at] = preference(self.observations, each, 0, firsts[pairs], losses[at])
        self.world.reorder(group.rows, np.where(bought, -np.inf, keys))
        return losses[np.arange(len(losses)), keys.argmin(axis=1)]
