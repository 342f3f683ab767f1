"""Which label a run fetches next, and what becomes of each reply."""

import json
from collections import Counter, deque
from typing import Any, NamedTuple

import numpy as np

from planner.batch.item_columns import ItemColumns
from planner.batch.labelled import LabelledItems
from planner.batch.outcomes import ALL_UNSEEN
from planner.campaign.bookkeeping import Books, read_journal
from planner.campaign.fetching import Request
from planner.campaign.replies import read_reply, stated_cost
from planner.campaign.wishes import Wishes
from planner.deciding.item import Label
from planner.deciding.observations import UNSEEN
from planner.engine.stages import Move
from planner.log.events import ANSWERED, DECLINED, LOST, RELEASED, Event
from planner.log.journal import Journal, Line
from planner.model.names import id_key, listing
from planner.policy.policy import Policy
from planner.support.errors import PlannerError

MAX_REPEATS = 3  # on one item; after so many, fetch is plainly ignoring who has answered
FAILURES_WHEN_DOWN = 3  # items in a row. One or two may fail for something in the items themselves
REPLY_ROOM = 1024  # bytes for a reply's line, beyond its item's id
LONGEST_NOTE = 200  # characters, so that the line fits in that room


class Call(NamedTuple):
    row: int
    source: int
    request: Request
    room: int  # held in the journal for its reply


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
        self.errors: dict[int, BaseException] = {}
        labelled = self.labelled()
        self.books = Books(policy, labelled, ids, journal, budget)
        self.accounts = self.books.accounts
        self.wishes = Wishes(labelled, self.books)
        self._open: deque[int] = deque()  # rows whose order may have labels still to ask for
        self._under_way: dict[int, list[Call]] = {}  # by row
        # Sources that gave one worker to two calls for an item. Each call then has to know the last one's worker.
        self._one_at_a_time: set[int] = set()
        self._failures_in_a_row: Counter[int] = Counter()  # by source
        self._unseen_in_a_row: Counter[int] = Counter()  # by source
        self._repeats: Counter[int] = Counter()  # by row
        with journal.uninterrupted:
            self._resume()
        rows = np.array(list(self.books.ids), dtype=np.intp)
        waiting = self.accounts.waiting(rows)
        self._open.extend(rows[waiting].tolist())
        self.wishes.start(rows[~waiting])

    def labelled(self) -> LabelledItems:
        return read_journal(self.policy, self.columns, self.journal)

    def _resume(self) -> None:
        if self.journal.killed:
            for row in sorted(self.books.waiting):
                for source in np.flatnonzero(self.accounts.pending[row]).tolist():
                    count = self.accounts.pending[row, source]
                    self.books.record(Event(LOST, row, source, count, price=self.accounts.price[row, source]))
        if self.problem.in_rounds:
            for row, lines in self.books.lines_by_row().items():
                if "event" not in lines[-1] and self.books.labels[row]:
                    self._reopen(row, lines)

    def _reopen(self, row: int, lines: list[Line]) -> None:
        """Version 1 wrote no orders, so what is missing from its last round has to be worked out again."""
        number = int(self.accounts.rounds[row])
        answers = [(line, self.books.source_of(line)) for line in lines if line["label"] is not None]
        earlier = [self.books.label_in(line, source) for line, source in answers if line["round"] < number]
        move = self.wishes.move_after(row, earlier, number - 1)
        back = [source for line, source in answers if line["round"] == number]
        missing = (move.counts - np.bincount(back, minlength=len(move.counts))).clip(0)
        tally = self.decider.tally
        _, usage = tally.add_up(self.books.labels[row], tally.start)
        _, answered = tally.unpack(usage)
        self.books.order(row, Move(tuple(missing.tolist()), move.people & ~answered), number)

    def next_call(self) -> Call | None:
        """None if there is nothing to ask until a call under way has ended, or nothing more at all."""
        with self.journal.uninterrupted:
            while self._open or self._place_next_order():
                row = self._open[0]
                source = self._source_to_ask(row)
                if source is None:
                    self._open.popleft()
                    continue
                has_more = not (self.accounts.closed[row, source] or self.wishes.failed[row, source])
                if has_more and self.books.left() >= 0:
                    return self._ask(row, source)
                self._give_up(RELEASED, row, source)
                self._go_on(row)
        return None

    def _unasked(self, row: int) -> list[int]:
        """[source]: labels of the item's order that no call is fetching."""
        counts = self.accounts.pending[row].tolist()
        for call in self._under_way.get(row, ()):
            counts[call.source] -= 1
        return counts

    def _source_to_ask(self, row: int) -> int | None:
        busy = self._one_at_a_time.intersection(call.source for call in self._under_way.get(row, ()))
        wanted = (source for source, count in enumerate(self._unasked(row)) if count and source not in busy)
        return next(wanted, None)

    def _place_next_order(self) -> bool:
        """An order is paid for in full before any of it starts, or passed over."""
        while wish := self.wishes.best():
            shortfall = self.books.price(wish.move) - self.books.left()
            if shortfall <= 0:
                self.wishes.drop_best()
                self.books.order(wish.row, wish.move, int(self.accounts.rounds[wish.row]) + 1)
                self._open.append(wish.row)
                return True
            if self._under_way and shortfall <= self.accounts.promised(list(self._under_way)).sum():
                return False  # the calls under way may cost less than was allowed for them
            self.wishes.drop_best()
        return False

    def _ask(self, row: int, source: int) -> Call:
        item = self.books.ids[row]
        name = self.problem.sources[source].name
        own_labels = (label for label in self.books.labels[row] if label.source == name)
        workers = dict.fromkeys(label.worker for label in own_labels)
        workers.pop(None, None)
        asked = [call.request.worker for call in self._under_way.get(row, ()) if call.source == source]
        named = [worker for own, worker in self.books.named.get(row, ()) if own == source]
        taken = set(map(id_key, [*workers, *asked])) if named else ()
        worker = next((worker for worker in reversed(named) if id_key(worker) not in taken), None)
        room = REPLY_ROOM + len(json.dumps(item))
        self.journal.hold(room)
        call = Call(row, source, Request(item, name, worker, tuple(workers)), room)
        self._under_way.setdefault(row, []).append(call)
        return call

    def _end(self, call: Call) -> None:
        self.journal.hold(-call.room)
        self._under_way[call.row].remove(call)
        if not self._under_way[call.row]:
            del self._under_way[call.row]

    def receive(self, call: Call, reply: Any) -> None:
        """Record a reply. One that cannot be used is recorded as paid, and raises."""
        with self.journal.uninterrupted:
            self._end(call)
            self._failures_in_a_row[call.source] = 0
            label, cost = self._read(call, reply)
            if label.answer is None:
                self._give_up(DECLINED, call.row, call.source, cost=cost or 0.0)
            else:
                self._keep(call, label, cost)
            self._go_on(call.row)

    def _read(self, call: Call, reply: Any) -> tuple[Label, float | None]:
        """The label, and the cost that it states."""
        cost = None
        try:
            cost = stated_cost(reply)
            return read_reply(self.decider, call.request, reply), cost
        except PlannerError as error:
            self.books.record(self._payment(call, cost), label=None, note=repr(reply)[:LONGEST_NOTE])
            raise PlannerError(f"fetch returned {reply!r} for item {call.request.item!r}. {error}") from None

    def _payment(self, call: Call, cost: float | None) -> Event:
        """The event of a reply that brings no new label."""
        price = self.problem.sources[call.source].cost if cost is None else cost
        number = self.accounts.last_order[call.row]
        return Event(ANSWERED, call.row, call.source, 0, number, price=price, paid=price)

    def _keep(self, call: Call, label: Label, cost: float | None) -> None:
        row = call.row
        readings = self.decider.tally.readings
        annotator = readings[label].annotator
        earlier = (readings[old].annotator for old in self.books.labels[row])
        repeat = annotator is not None and annotator in earlier
        event = self._payment(call, cost)
        if not repeat:  # only a new label fills an order
            round_cost = self.accounts.round_cost_due(row) if self.accounts.round_cost[row] else 0
            event = event._replace(count=1, paid=event.paid + round_cost)
        confidence = {} if label.confidence is None else {"confidence": label.confidence}
        self.books.record(event, worker=label.worker, label=label.answer, **confidence)
        if repeat:
            self._note_repeat(call, label)
        self._refuse_unseen_answers(call.source, label)

    def _note_repeat(self, call: Call, label: Label) -> None:
        if label.worker is not None and id_key(label.worker) not in map(id_key, call.request.answered):
            self._one_at_a_time.add(call.source)  # the call could not have known
            return
        self._repeats[call.row] += 1
        if self._repeats[call.row] >= MAX_REPEATS:
            raise PlannerError(
                f"Worker {label.worker!r} keeps answering item {call.request.item!r}, and repeats add nothing. Ask "
                "someone who is not in request.answered, return None if nobody is left, or give a lone model "
                "max_labels=1."
            )

    def _refuse_unseen_answers(self, source: int, label: Label) -> None:
        unseen = self.decider.observations.answer(source, label.answer) == UNSEEN
        self._unseen_in_a_row[source] = self._unseen_in_a_row[source] + 1 if unseen else 0
        if self._unseen_in_a_row[source] >= ALL_UNSEEN:
            known = listing(self.problem.sources[source].crowd.answers)
            raise PlannerError(
                f"{ALL_UNSEEN} answers in a row from {label.source!r}, such as {label.answer!r:.60}, are none of those "
                f"in its pilot: {known}. Have fetch return those."
            )

    def fail(self, call: Call, error: BaseException) -> None:
        """After retries have not helped: do without the source for this item or, if it is down, for all."""
        row, source, _, _ = call
        failed = self.wishes.failed
        with self.journal.uninterrupted:
            self._end(call)
            self.errors[source] = error
            self._failures_in_a_row[source] += not failed[row, source]
            failed[row, source] = True
            if self._failures_in_a_row[source] >= FAILURES_WHEN_DOWN:
                failed[:, source] = True
            # Only its kind is noted, as an error's message may hold an address with a key in it.
            self._give_up(RELEASED, row, source, note=type(error).__name__)
            self._go_on(row)

    def sync(self) -> None:
        self.journal.sync()

    def release_untouched_orders(self) -> None:
        """When a run ends early, an order with nothing back is not on its way. One half filled waits to be resumed."""
        with self.journal.uninterrupted:
            self._under_way.clear()
            for row in sorted(self.books.waiting):
                if self.accounts.last_order[row] > self.accounts.rounds[row]:
                    for source in np.flatnonzero(self.accounts.pending[row]).tolist():
                        self._give_up(RELEASED, row, source)

    def _give_up(self, kind: str, row: int, source: int, cost: float = 0.0, **more: Any) -> None:
        count = self._unasked(row)[source]
        number = self.accounts.last_order[row]
        self.books.record(Event(kind, row, source, count, number, price=cost, paid=cost), **more)

    def _go_on(self, row: int) -> None:
        """After a change to an item's order: ask for the rest of it or, if it is complete, decide again."""
        if row not in self.books.waiting:
            self.wishes.consider(row)
        elif any(self._unasked(row)):
            self._open.appendleft(row)
