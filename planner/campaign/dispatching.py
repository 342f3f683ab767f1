"""Which label a run fetches next. Every change goes into the journal first, and then into the accounts."""

import heapq
import json
import math
from collections import Counter, deque
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from planner.batch.item_columns import ItemColumns
from planner.batch.labelled import LabelledItems, SideTables, read_labelled
from planner.batch.outcomes import ALL_UNSEEN
from planner.campaign.fetching import Request
from planner.campaign.replies import read_reply
from planner.deciding.budget import money_left
from planner.deciding.item import Label
from planner.deciding.observations import UNSEEN
from planner.deciding.states import ItemStates
from planner.engine.stages import Move, bits
from planner.log.accounts import Accounts
from planner.log.events import ANSWERED, DECLINED, LOST, ORDERED, RELEASED, Event
from planner.log.journal import Journal, Line
from planner.model.checks import Ints
from planner.model.names import Name, find, id_key, listing
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.tables import locate

MAX_REPEATS = 3  # on one item; after so many, fetch is plainly ignoring who has answered
FAILURES_WHEN_DOWN = 3  # items in a row. One or two may fail for something in the items themselves
REPLY_ROOM = 1024  # bytes for a reply's line, beyond its item's id
LONGEST_NOTE = 200  # characters


class Call(NamedTuple):
    row: int
    source: int
    request: Request
    room: int  # held in the journal for its reply


class _Wish(NamedTuple):
    """An order that an item would place. They sort from the best down."""

    merit: float  # the gain per cost, negated; 0 with no budget, so that items go in the order given
    place: int
    row: int
    move: Move


class Dispatcher:
    """Orders are placed one at a time, as a slot comes free, so few are open at once.

    Attributes
    ----------
    errors : dict
        A source's number -> the last error that retries did not cure.
    """

    def __init__(
        self, policy: Policy, ids: list[Any], columns: ItemColumns, journal: Journal, budget: float
    ) -> None:
        self.policy = policy
        self.decider = policy.decider
        self.problem = policy.problem
        self.columns = columns
        self.journal = journal
        self.budget = budget
        self.errors: dict[int, BaseException] = {}

        labelled = self.labelled()
        assert labelled.accounts is not None
        self.accounts = labelled.accounts
        everything = slice(0, len(labelled))
        self.states = labelled.states(everything)
        self.priors = labelled.priors(everything)
        rows = locate(columns.items, labelled.items)
        self.ids = dict(zip(rows.tolist(), ids, strict=True))
        self.places = {row: place for place, row in enumerate(self.ids)}
        self.lines: dict[int, list[Line]] = {row: [] for row in self.ids}
        rows_by_key = {id_key(item): row for row, item in self.ids.items()}
        for line in journal.lines:
            if (row := rows_by_key.get(id_key(line["item"]))) is not None:
                self.lines[row].append(line)

        self.prices = self.problem.costs.copy()  # [source]: its price, or the most that a reply has cost
        self.committed = float(self.accounts.committed().sum())
        self.asking = np.zeros_like(self.accounts.pending)  # calls under way
        self.asked: dict[int, list[Name | None]] = {}  # by row: the team members in those calls
        self.failed = np.zeros_like(self.accounts.closed)  # in this run only
        self.failures_in_a_row = [0] * len(self.prices)
        self.unseen_in_a_row = [0] * len(self.prices)
        self.repeats: Counter[int] = Counter()
        self.wishes: list[_Wish] = []
        self.too_dear: list[_Wish] = []
        self.open: deque[int] = deque()  # rows whose order may have labels still to ask for
        self._resume(rows)

    def labelled(self) -> LabelledItems:
        labelled = read_labelled(self.decider, self.journal.lines, SideTables(columns=self.columns), None)
        return replace(
            labelled, accounts=labelled.accounts or Accounts.empty(len(labelled), len(self.problem.sources))
        )

    def _resume(self, rows: Ints) -> None:
        for row, lines in self.lines.items():
            for line in lines:
                if line.get("event") == ANSWERED:
                    self._note_price(self._source_of(line), line.get("price", 0))
            if self.journal.killed:
                for source in np.flatnonzero(self.accounts.pending[row]).tolist():
                    count = self.accounts.pending[row, source]
                    self._record(Event(LOST, row, source, count, price=self.accounts.price[row, source]))
            if lines and "event" not in lines[-1] and self.problem.in_rounds:
                self._reopen(row)
        waiting = self.accounts.waiting(rows)
        self.open.extend(rows[waiting].tolist())
        self._consider(rows[~waiting])

    def _reopen(self, row: int) -> None:
        """Version 1 wrote no orders, so what is missing from its last round has to be worked out again."""
        number = int(self.accounts.rounds[row])
        answers = [line for line in self.lines[row] if line["label"] is not None]
        if not answers:
            return
        state = self.states[np.array([row])]
        self._add_up(state, 0, row, [line for line in answers if line["round"] < number])
        state.rounds[0] = number - 1
        decisions = self.decider.decide_states(state)
        back = [self._source_of(line) for line in answers if line["round"] == number]
        missing = (decisions.order[0] - np.bincount(back, minlength=len(self.prices))).clip(0)
        people = int(decisions.people[0] & ~self.states.answered[row])
        self._order(row, Move(tuple(missing.tolist()), people), number)

    def next_call(self) -> Call | None:
        while self.open or self._place_next_order():
            row = self.open[0]
            unasked = np.flatnonzero(self.accounts.pending[row] > self.asking[row])
            if not len(unasked):
                self.open.popleft()
                continue
            source = int(unasked[0])
            if not self.failed[row, source] and self._left() >= 0:
                return self._ask(row, source)
            self._give_up(RELEASED, row, source)
            self._go_on(row)
        return None

    def _left(self) -> float:
        return money_left(self.budget, self.committed)

    def _price(self, move: Move) -> float:
        return float(self.prices @ move.counts) + self.problem.round_cost

    def _place_next_order(self) -> bool:
        """An order is paid for in full before any of it starts, or passed over."""
        if not self.wishes and not self.asking.any():  # money may have come back since
            self.wishes = sorted(wish for wish in self.too_dear if self._price(wish.move) <= self._left())
            self.too_dear = [wish for wish in self.too_dear if self._price(wish.move) > self._left()]
        while self.wishes:
            wish = heapq.heappop(self.wishes)
            if self.errors and (self.failed[wish.row] * wish.move.counts).any():
                self._consider(np.array([wish.row]))
            elif self._price(wish.move) > self._left():
                self.too_dear.append(wish)
            else:
                self._order(wish.row, wish.move, int(self.accounts.rounds[wish.row]) + 1)
                self.open.append(wish.row)
                return True
        return False

    def _consider(self, rows: Ints) -> None:
        """Queue what these items would order next."""
        states = self.states[rows]
        self.accounts.complete(states, rows)
        if self.errors:
            states.closed = self.accounts.closed[rows] | self.failed[rows]
        ranked = self.budget < math.inf
        decisions = self.decider.decide_states(states, spend=ranked)
        merits = -decisions.gain_per_cost if ranked else np.zeros(len(rows))
        each = rows.tolist(), merits.tolist(), decisions.order.tolist(), decisions.people.tolist()
        for row, merit, counts, people in zip(*each, strict=True):
            if any(counts):
                heapq.heappush(self.wishes, _Wish(merit, self.places[row], row, Move(tuple(counts), people)))

    def _order(self, row: int, move: Move, number: int) -> None:
        for source, count in enumerate(move.counts):
            event = Event(ORDERED, row, source, count, number, self.prices[source], self.problem.round_cost)
            named = bits(move.people & self.decider.stages.teams[source])[:count]
            for person in named:
                self._record(event._replace(count=1), worker=self.decider.observations.member_name(person))
            if count > len(named):
                self._record(event._replace(count=count - len(named)))

    def _ask(self, row: int, source: int) -> Call:
        lines = [line for line in self.lines[row] if self._source_of(line) == source]
        answered = dict.fromkeys(line.get("worker") for line in lines if line.get("label") is not None)
        answered.pop(None, None)
        taken = {id_key(worker) for worker in (*answered, *self.asked.get(row, ()))}
        number = self.accounts.last_order[row]
        named = (
            line.get("worker")
            for line in reversed(lines)
            if line.get("event") == ORDERED and line["round"] == number
        )
        worker = next((name for name in named if name is not None and id_key(name) not in taken), None)
        room = REPLY_ROOM + len(json.dumps(self.ids[row]))
        self.journal.hold(room)
        self.asking[row, source] += 1
        self.asked.setdefault(row, []).append(worker)
        return Call(
            row,
            source,
            Request(self.ids[row], self.problem.sources[source].name, worker, tuple(answered)),
            room,
        )

    def _end(self, call: Call) -> None:
        self.journal.hold(-call.room)
        self.asking[call.row, call.source] -= 1
        self.asked[call.row].remove(call.request.worker)

    def receive(self, call: Call, reply: Any) -> None:
        """Record a reply. One that cannot be used is recorded as paid, and raises."""
        row, source, request, _ = call
        self._end(call)
        self.failures_in_a_row[source] = 0
        cost = self.problem.sources[source].cost
        event = Event(ANSWERED, row, source, 0, self.accounts.last_order[row], price=cost, paid=cost)
        try:
            label = read_reply(self.decider, request, reply)
        except PlannerError as error:
            self._record(event, label=None, note=repr(reply)[:LONGEST_NOTE])
            raise PlannerError(f"fetch returned {reply!r} for item {request.item!r}. {error}") from None
        if label.answer is None:
            self._give_up(DECLINED, row, source, paid=label.cost or 0.0)
        else:
            cost = cost if label.cost is None else label.cost
            self._keep(event._replace(price=cost, paid=cost), label)
        self._go_on(row)

    def _keep(self, event: Event, label: Label) -> None:
        row = event.row
        tally = self.decider.tally
        annotator = tally.readings[label].annotator
        repeat = annotator is not None and any(
            tally.readings[old].annotator == annotator for old in _labels(self.lines[row])
        )
        if not repeat:  # only a new label fills an order
            event = event._replace(count=1, paid=event.paid + self.accounts.round_cost_due(row))
        confidence = {} if label.confidence is None else {"confidence": label.confidence}
        self._record(event, worker=label.worker, label=label.answer, **confidence)
        self._add_up(self.states, row, row, self.lines[row])
        self._note_price(event.source, event.price)
        self._refuse_endless_waste(row, event.source, label, repeat=repeat)

    def _refuse_endless_waste(self, row: int, source: int, label: Label, *, repeat: bool) -> None:
        unseen = self.decider.observations.answer(source, label.answer) == UNSEEN
        self.unseen_in_a_row[source] = self.unseen_in_a_row[source] + 1 if unseen else 0
        if self.unseen_in_a_row[source] >= ALL_UNSEEN:
            raise PlannerError(
                f"{ALL_UNSEEN} answers in a row from {label.source!r}, such as {label.answer!r:.60}, are none of those "
                f"in its pilot: {listing(self.problem.sources[source].crowd.answers)}. Have fetch return those."
            )
        self.repeats[row] += repeat
        if self.repeats[row] >= MAX_REPEATS:
            raise PlannerError(
                f"Worker {label.worker!r} keeps answering item {self.ids[row]!r}, and repeats add nothing. Ask someone "
                "who is not in request.answered, return None if nobody is left, or give a lone model max_labels=1."
            )

    def fail(self, call: Call, error: BaseException) -> None:
        """After retries have not helped: do without the source for this item or, if it is down, for all."""
        row, source, _, _ = call
        self._end(call)
        self.errors[source] = error
        self.failures_in_a_row[source] += not self.failed[row, source]
        self.failed[slice(None) if self.failures_in_a_row[source] >= FAILURES_WHEN_DOWN else row, source] = (
            True
        )
        self._give_up(RELEASED, row, source)
        self._go_on(row)

    def release_untouched_orders(self) -> None:
        """When a run ends early, an order with nothing back is not on its way. One half filled waits to be resumed."""
        self.asking[:] = 0
        for row in self.ids:
            if self.accounts.last_order[row] > self.accounts.rounds[row]:
                for source in np.flatnonzero(self.accounts.pending[row]).tolist():
                    self._give_up(RELEASED, row, source)

    def _give_up(self, kind: str, row: int, source: int, paid: float = 0.0) -> None:
        unasked = self.accounts.pending[row, source] - self.asking[row, source]
        self._record(Event(kind, row, source, unasked, self.accounts.last_order[row], paid=paid))

    def _go_on(self, row: int) -> None:
        if not self.accounts.waiting(row):
            self._consider(np.array([row]))
        elif (self.accounts.pending[row] > self.asking[row]).any():
            self.open.appendleft(row)

    def _record(self, event: Event, **more: Any) -> None:
        row = event.row
        line = {"event": event.kind, "item": self.ids[row], "source": self.problem.sources[event.source].name}
        self.lines[row].append(
            self.journal.add(line | more | event.figures() | {"policy": self.policy.fingerprint})
        )
        before = self.accounts.committed(row)
        self.accounts.post(event)
        self.committed += float(self.accounts.committed(row) - before)

    def _note_price(self, source: int, price: float) -> None:
        """Once a label has cost more than its source's price, the budget allows as much for each one after it."""
        if price > self.prices[source]:
            self.prices[source] = price
            self.accounts.price[:, source] = price
            self.committed = float(self.accounts.committed().sum())

    def _add_up(self, states: ItemStates, at: int, row: int, lines: list[Line]) -> None:
        """Set one row of `states` by the labels in these lines."""
        tally = self.decider.tally
        own = tally.state(*tally.add_up(_labels(lines), tally.start_at(self.priors[row])))
        states.log_weights[at] = own.log_weights[0]
        states.used[at] = own.used[0]
        states.answered[at] = own.answered[0]

    def _source_of(self, line: Line) -> int:
        return find(line["source"], self.decider.observations.names, "source")


def _labels(lines: list[Line]) -> list[Label]:
    answers = (line for line in lines if line.get("label") is not None)
    return [Label(line["label"], line["worker"], line["source"], line.get("confidence")) for line in answers]
