"""The episode loop: ask the rule, buy what it orders, update, and ask again.

Forecasts, simulations and replays all run this loop, over many items at once. They differ in the player,
who chooses, and in the world, which answers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from planner.deciding.beliefs import beliefs_from
from planner.deciding.groups import groups
from planner.deciding.observations import ObservationModel
from planner.engine.outcomes import pick
from planner.engine.plan import Plan
from planner.engine.stages import Move, Stage, bits
from planner.model.checks import Floats, Ints

IRRATIONALS = np.array([[2**0.5], [(5**0.5 - 1) / 2]])


@dataclass
class Episodes:
    """The state of each item."""

    evidence: Floats  # [item, column]: the start plus the weights of the labels so far
    used: Ints  # [item, source]: labels bought
    answered: Ints  # [item]: a bit for each team member who has
    rounds: Ints  # [item]: orders placed
    action: Ints  # [item]: -1 until it stops


class Player(Protocol):
    """Any rule for stopping and acting."""

    weights: Floats  # [outcome, column]: what each label adds to the evidence
    actions: int
    moves: Sequence[Move]

    def choose(self, episodes: Episodes, rows: Ints) -> Ints:
        """For each of these items an action, or `actions` plus the number of a move."""


class World(Protocol):
    def answer(self, episodes: Episodes, rows: Ints, source: int, person: int) -> Ints:
        """One more outcome for each of these items, from the team member with that bit or, if 0, from anyone."""


def play(player: Player, world: World, start: Floats, observations: ObservationModel) -> Episodes:
    """Run every item from its `start` [item, column] until the player stops it."""
    size, teams = len(start), observations.stages.teams
    used, (answered, rounds) = (
        np.zeros((size, len(teams)), dtype=np.int64),
        np.zeros((2, size), dtype=np.int64),
    )
    episodes = Episodes(start.copy(), used, answered, rounds, action=np.full(size, -1))
    rows: Ints = np.arange(size)
    while len(rows):
        choices = player.choose(episodes, rows)
        stop = choices < player.actions
        episodes.action[rows[stop]] = choices[stop]
        rows, choices = rows[~stop], choices[~stop]
        episodes.rounds[rows] += 1
        for (choice,), buyers in groups(choices):
            buying = rows[buyers]
            for source, person in _each_label(player.moves[choice - player.actions], teams):
                outcome = world.answer(episodes, buying, source, person)
                episodes.evidence[buying] += player.weights[outcome]
                episodes.used[buying, source] += 1
                episodes.answered[buying] |= observations.people[outcome]
    return episodes


def _each_label(move: Move, teams: Sequence[int]) -> Iterator[tuple[int, int]]:
    for source, (wanted, team) in enumerate(zip(move.counts, teams, strict=True)):
        yield from ((source, person) for person in bits(move.people & team) or [0] * wanted)


class PlanPlayer:
    """A plan as a player. Its evidence starts with a log weight for each type; further columns just add up."""

    def __init__(self, observations: ObservationModel, plan: Plan, weights: Floats | None = None) -> None:
        self.stages, self.plan = observations.stages, plan
        self.weights = observations.weights if weights is None else weights
        self.actions = plan.payoffs.shape[1]
        self.moves: Sequence[Move] = plan.moves

    def situations(self, episodes: Episodes, rows: Ints) -> Iterator[tuple[Stage, Ints, Floats]]:
        """For each stage, the positions in `rows` of the items there, and their beliefs."""
        beliefs = beliefs_from(episodes.evidence[rows, : self.stages.problem.types])
        columns = episodes.rounds[rows], episodes.answered[rows], *episodes.used[rows].T
        for (rounds, answered, *used), members in groups(*columns):
            yield self.stages.at(used, answered, self.stages.rounds_after(rounds)), members, beliefs[members]

    def choose(self, episodes: Episodes, rows: Ints) -> Ints:
        choices = np.empty(len(rows), dtype=np.int64)
        for stage, members, beliefs in self.situations(episodes, rows):
            rule = self.plan.vectors[stage]
            choices[members] = rule.choices[rule.best(beliefs)]
        return choices


class ModelledWorld:
    """Items of known types, answered as a problem's crowds would.

    With `evenly`, items in a like state share their luck out between them. Each is still answered fairly,
    and their mean settles far sooner than that of independent items.
    """

    def __init__(
        self,
        observations: ObservationModel,
        types: Ints,
        random: np.random.Generator,
        *,
        evenly: bool = False,
    ) -> None:
        self.observations, self.types, self.random, self.evenly = observations, types, random, evenly

    def answer(self, episodes: Episodes, rows: Ints, source: int, person: int) -> Ints:
        who, what = self._spread_luck(episodes, rows) if self.evenly else self.random.random((2, len(rows)))
        first = self.observations.first(source, self._workers(episodes.answered[rows], source, person, who))
        answers = np.arange(len(self.observations.crowds[source].answers))
        return first + pick(
            np.exp(self.observations.weights[first + answers[:, None], self.types[rows]]), what
        )

    def _spread_luck(self, episodes: Episodes, rows: Ints) -> Floats:
        """Sort the items by state, and deal them a randomly shifted low-discrepancy sequence."""
        problem, types = self.observations.problem, self.types[rows]
        beliefs = beliefs_from(episodes.evidence[rows, : problem.types]).T
        by_class = beliefs.reshape(len(problem.classes), problem.levels, -1).sum(axis=1)
        order = np.argsort(2 * types + by_class[types // problem.levels, np.arange(len(rows))])
        luck = np.empty((2, len(rows)))
        luck[:, order] = (IRRATIONALS * np.arange(len(rows)) + self.random.random((2, 1))) % 1
        return luck

    def _workers(self, answered: Ints, source: int, person: int, luck: Floats) -> Ints:
        stages, crowd = self.observations.stages, self.observations.crowds[source]
        if person:
            return np.full(len(answered), stages.members[person.bit_length() - 1][1])
        if team := list(stages.problem.sources[source].team):
            free = (answered & np.array(bits(stages.teams[source]))[:, None]) == 0
            return np.array(team)[pick(free * crowd.shares[team, None], luck)]
        if not stages.problem.sources[source].identified:
            return np.full(len(answered), len(crowd.workers) + 1)
        totals = crowd.shares.cumsum()
        return totals.searchsorted(luck * totals[-1], side="right")
