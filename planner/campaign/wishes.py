"""What each of a run's items would order next, and whose turn it is."""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from planner.batch.labelled import LabelledItems
from planner.campaign.bookkeeping import Books
from planner.deciding.item import Label
from planner.deciding.states import ItemStates
from planner.deciding.tally import Memo
from planner.engine.stages import Move
from planner.model.checks import Ints


class Wish(NamedTuple):
    """An order that an item would place. They sort from the best down."""

    failures: int  # items that keep failing go last, or a few of them would stop every run at its start
    merit: float  # the gain per cost, negated; 0 with no budget, so that items go in the order given
    place: int
    row: int
    move: Move


class _State(NamedTuple):
    """One item's state, in a form that can be a key. Many items pass through the same few."""

    weight: Any  # as a `Tally` gives it, with a tuple for an array
    usage: int
    rounds: int
    plan: int
    stakes: tuple[float, ...] | None
    closed: tuple[bool, ...]


class Wishes:
    """A queue of wishes, with at most one for each item.

    Attributes
    ----------
    failed : array [item, source]
        The sources that an item does without, in this run only.
    """

    def __init__(self, labelled: LabelledItems, books: Books) -> None:
        self.books = books
        self.decider = labelled.decider
        self.failed = np.zeros_like(books.accounts.closed)
        everything = slice(0, len(labelled))
        self._opening = labelled.states(everything)
        self._priors = labelled.column("priors", everything, self.decider.problem.prevalence)
        self._places = {row: place for place, row in enumerate(books.ids)}
        self._ranked = books.budget < math.inf
        self._decided = Memo(self._decide)
        self._heap: list[Wish] = []

    def start(self, rows: Ints) -> None:
        """Queue these items as the run found them."""
        for row, (merit, move) in zip(rows.tolist(), self._moves(self._opening[rows]), strict=True):
            self._push(row, merit, move)

    def consider(self, row: int) -> None:
        """Queue what an item would order now."""
        rounds = int(self.books.accounts.rounds[row])
        self._push(row, *self._decided[self._state(row, self.books.labels[row], rounds)])

    def move_after(self, row: int, labels: list[Label], rounds: int) -> Move:
        """What an item would order after just these labels, in so many rounds."""
        _, move = self._decided[self._state(row, labels, rounds)]
        return move

    def best(self) -> Wish | None:
        """The first in the queue. One for a source that has since failed is made anew."""
        while self._heap:
            wish = self._heap[0]
            failed = self.failed[wish.row].tolist()
            if not any(count and out for count, out in zip(wish.move.counts, failed, strict=True)):
                return wish
            self.drop_best()
            self.consider(wish.row)
        return None

    def drop_best(self) -> None:
        heapq.heappop(self._heap)

    def _push(self, row: int, merit: float, move: Move) -> None:
        if any(move.counts):
            failures = self.books.failures.get(row, 0)
            heapq.heappush(self._heap, Wish(failures, merit, self._places[row], row, move))

    def _state(self, row: int, labels: list[Label], rounds: int) -> _State:
        tally = self.decider.tally
        opening = self._opening
        start = tally.start if self._priors is None else tally.start_at(self._priors[row])
        weight, usage = tally.add_up(labels, start)
        return _State(
            weight=weight if isinstance(weight, float) else tuple(weight.tolist()),
            usage=usage,
            rounds=0 if self.decider.problem.max_rounds is None else rounds,
            plan=0 if opening.plan is None else int(opening.plan[row]),
            stakes=None if opening.stakes is None else tuple(opening.stakes[row].tolist()),
            closed=tuple((self.books.accounts.closed[row] | self.failed[row]).tolist()),
        )

    def _decide(self, state: _State) -> tuple[float, Move]:
        states = self.decider.tally.state(state.weight, state.usage, state.rounds)
        states.plan = np.array([state.plan])
        states.stakes = None if state.stakes is None else np.array([state.stakes])
        states.closed = np.array([state.closed])
        return self._moves(states)[0]

    def _moves(self, states: ItemStates) -> list[tuple[float, Move]]:
        """Each item's merit and order."""
        decisions = self.decider.decide_states(states, spend=self._ranked)
        merits = -decisions.gain_per_cost if self._ranked else np.zeros(len(states))
        moves = map(Move, map(tuple, decisions.order.tolist()), decisions.people.tolist())
        return list(zip(merits.tolist(), moves, strict=True))
