"""Real labels as the world of the episode loop, and the players that such a world calls for."""

from collections.abc import Sequence

import numpy as np

from planner.deciding.groups import groups
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import Situation
from planner.deciding.states import ItemStates
from planner.deciding.workers import CLEAR_GAIN, appraise
from planner.engine.plan import Plan
from planner.engine.stages import Move
from planner.evaluate.episodes import WAIT, PlanPlayer, Player
from planner.learning.label_data import LabelData
from planner.model.checks import Floats, Ints
from planner.model.names import Name

NO_LABEL = -1  # pads a queue


def deal(
    data: LabelData, sources: Sequence[Name], random: np.random.Generator, orders: int, places: int
) -> Ints:
    """[episode, source, place]: each item's labels from these sources in a random order, `orders` times over."""
    queue = data.item.astype(np.int64) * len(data.sources) + data.annotator_source[data.annotator]
    in_order = np.sort(queue)
    place = np.arange(len(queue)) - in_order.searchsorted(in_order)
    reached = place < places
    dealt = np.full((orders, len(data.truth) * len(data.sources), places), NO_LABEL)
    for hand in dealt:
        shuffled = np.lexsort([random.random(len(queue)), queue])
        hand[in_order[reached], place[reached]] = shuffled[reached]
    wanted = [data.sources.index(name) for name in sources]
    return dealt.reshape(-1, len(data.sources), places)[:, wanted]


def queues_of(data: LabelData, dealt: Ints, observations: ObservationModel) -> Ints:
    """The labels that were `dealt` for a problem's sources, as its outcomes."""
    queues = np.full_like(dealt, NO_LABEL)
    for source in range(dealt.shape[1]):
        labels = dealt[:, source]
        present = labels != NO_LABEL
        queues[:, source][present] = _outcomes(data, labels[present], observations, source)
    return queues


def _outcomes(data: LabelData, labels: Ints, observations: ObservationModel, source: int) -> Ints:
    name = observations.names[source]
    workers = [*data.workers, None]  # an unknown one is -1
    heard, worker = np.unique(data.annotator_worker[data.annotator[labels]], return_inverse=True)
    rows = np.array([observations.annotator(workers[code], name).row for code in heard], dtype=np.int64)
    given, answer = np.unique(data.answer[labels], return_inverse=True)
    answers = np.array([observations.answer(source, data.answers[code]) for code in given], dtype=np.int64)
    bands = observations.crowds[source].confidence
    confidences = None
    if bands is not None and data.confidence is not None:
        # These come from the pilot's own table, so one beyond the pilot's range is not on another scale.
        confidences = data.confidence[labels].clip(*bands.scale)
    return observations.outcome(source, rows[worker], answers[answer], confidences)


class RecordedWorld:
    """Each episode's labels wait in queues of outcomes [episode, source, place]."""

    def __init__(self, queues: Ints, merit: Floats | None = None) -> None:
        """With `merit` [outcome], the highest goes first."""
        self.queues = queues.copy()
        self.supply = (queues != NO_LABEL).sum(axis=2)  # [episode, source]
        if merit is not None:
            self.reorder(np.arange(len(queues)), np.where(queues == NO_LABEL, np.inf, -merit[queues]))

    def reorder(self, rows: Ints, keys: Floats) -> None:
        """Sort these queues by `keys` [row, source, place]. Ties keep their order."""
        order = keys.argsort(axis=2, kind="stable")
        self.queues[rows] = np.take_along_axis(self.queues[rows], order, axis=2)

    def answer(self, states: ItemStates, rows: Ints, source: int, person: int) -> Ints:
        return self.queues[rows, source, states.used[rows, source]]


class Moves(list[Move]):
    """A player's moves, numbered as they first come up."""

    def __init__(self) -> None:
        self._numbers: dict[Move, int] = {}

    def number(self, move: Move) -> int:
        if move not in self._numbers:
            self._numbers[move] = len(self)
            self.append(move)
        return self._numbers[move]


class ReplanningPlayer(PlanPlayer):
    """A plan that goes on without an item's closed sources. The plan for the rest numbers its moves anew."""

    def __init__(self, observations: ObservationModel, plan: Plan) -> None:
        super().__init__(observations, plan)
        self.moves: Moves = Moves()

    def choose(self, states: ItemStates, rows: Ints) -> Ints:
        choices = np.empty(len(rows), dtype=np.int64)
        for situation in self.plans.situations(states[rows]):
            planned = situation.choices()
            choices[situation.rows] = planned
            for choice in np.unique(planned[planned >= self.actions]):
                move = situation.plan.moves[choice - self.actions]
                choices[situation.rows[planned == choice]] = self.actions + self.moves.number(move)
        return choices


class ClosingPlayer:
    """A player whose orders are cut to the labels that exist.

    As in a campaign, it learns that a source has nothing more for an item only by asking. That costs nothing,
    and closes the source for the item.
    """

    def __init__(self, player: Player, world: RecordedWorld) -> None:
        self.player = player
        self.supply = world.supply
        self.weights = player.weights
        self.actions = player.actions
        self.moves = Moves()

    def choose(self, states: ItemStates, rows: Ints) -> Ints:
        if states.closed is None:
            states.closed = np.zeros(self.supply.shape, dtype=bool)
        choices = self.player.choose(states, rows)
        buying = np.flatnonzero(choices >= self.actions)
        if not len(buying):
            return choices
        buyers = rows[buying]
        wanted = np.array([move.counts for move in self.player.moves])[choices[buying] - self.actions]
        filled = np.minimum(wanted, self.supply[buyers] - states.used[buyers])
        states.closed[buyers] |= filled < wanted
        for counts, members in groups(*filled.T):
            move = Move(tuple(counts))
            choices[buying[members]] = self.actions + self.moves.number(move) if any(counts) else WAIT
        return choices


class ChoosingPlayer(PlanPlayer):
    """A plan for one crowd that picks among an item's labellers, as `decide(available=)` would. It sees no answers."""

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
        queues = self.world.queues[rows, 0]
        bought = np.arange(queues.shape[1]) < used[:, None]
        items, places = np.nonzero((queues >= 0) & ~bought)
        appraisal = appraise(
            self.observations, situation, items, self.observations.annotators_of(queues[items, places])
        )
        losses = np.full(queues.shape, np.inf)
        losses[items, places] = appraisal.loss
        ranks = np.full(queues.shape, np.inf)
        ranks[items, places] = appraisal.rank
        self.world.reorder(rows, np.where(bought, -np.inf, ranks)[:, None])
        return losses[np.arange(len(losses)), ranks.argmin(axis=1)]
