"""Real labels as the world of the episode loop."""

import numpy as np

from planner.deciding.observations import ObservationModel
from planner.deciding.plans import Situation
from planner.deciding.states import ItemStates
from planner.deciding.workers import CLEAR_GAIN, appraise
from planner.engine.plan import Plan
from planner.evaluate.episodes import PlanPlayer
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

    def answer(self, states: ItemStates, rows: Ints, source: int, person: int) -> Ints:
        return self.queues[rows, states.used[rows, source]]


def outcomes_of(data: LabelData, observations: ObservationModel) -> Ints:
    """[label]: a pilot's labels as a problem with one source and the same answers would receive them."""
    names = [
        None if worker < 0 else id_key(data.workers[worker]) for worker in data.annotator_worker.tolist()
    ]
    rows = np.array([observations.annotator(name).row for name in names])
    return observations.outcome(0, rows[data.annotator], data.answer)


class ChoosingPlayer(PlanPlayer):
    """A plan that picks among each item's real labellers, as `decide(available=)` would. It sees no answers."""

    def __init__(self, observations: ObservationModel, plan: Plan, world: RecordedWorld) -> None:
        super().__init__(observations, plan)
        self.observations = observations
        self.world = world

    def choose(self, states: ItemStates, rows: Ints) -> Ints:
        choices = np.empty(len(rows), dtype=np.int64)
        for situation in self.plans.situations(states[rows]):
            members = situation.rows
            choices[members], planned = situation.going_on()
            if not situation.stage.labels:
                continue
            best = self._put_best_first(situation, rows[members], states.used[rows[members], 0])
            if not self.observations.problem.in_rounds:  # the only move is to buy one label
                choices[members[best < planned * (1 - CLEAR_GAIN)]] = self.actions
                # Nobody else is coming, so a label with no gain is not worth waiting for either.
                actions, stopped = situation.stopping()
                choices[members[best >= stopped]] = actions[best >= stopped]
        return choices

    def _put_best_first(self, situation: Situation, rows: Ints, used: Ints) -> Floats:
        """Put each queue's best worker first, and give what they would leave to lose."""
        queues = self.world.queues[rows]
        bought = np.arange(queues.shape[1]) < used[:, None]
        items, places = np.nonzero((queues >= 0) & ~bought)
        appraisal = appraise(
            self.observations, situation, items, self.observations.annotators_of(queues[items, places])
        )
        losses = np.full(queues.shape, np.inf)
        losses[items, places] = appraisal.loss
        ranks = np.full(queues.shape, np.inf)
        ranks[items, places] = appraisal.rank
        self.world.reorder(rows, np.where(bought, -np.inf, ranks))
        return losses[np.arange(len(losses)), ranks.argmin(axis=1)]
