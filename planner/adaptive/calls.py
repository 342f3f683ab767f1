"""A campaign's open orders as calls to `fetch`, for the loop that `planner.run` uses too."""

from collections import deque
from typing import Any

import numpy as np

from planner.adaptive.history import new_events
from planner.adaptive.keeper import Keeper
from planner.adaptive.learning import barred_workers
from planner.adaptive.recording import add_names, as_answer
from planner.campaign.dispatching import FAILURES_WHEN_DOWN, MAX_REPEATS, Call
from planner.campaign.fetching import Request
from planner.deciding.budget import money_left
from planner.deciding.item import Label, as_label
from planner.deciding.tally import stated_confidence
from planner.log.campaign_file import NOBODY
from planner.log.events import ANSWERED, ARRIVED, DECLINED, RELEASED
from planner.model import checks
from planner.model.names import Name, find, id_key, is_missing
from planner.support.errors import PlannerError


class Calls:
    """Works through one wave at a time. Each reply is in the file before the next call is made."""

    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper
        self.errors: dict[int, BaseException] = {}
        self._queue: deque[tuple[int, int, Name | None]] = deque()  # row, source, and the worker to ask
        self._answered: dict[tuple[int, int], list[Name]] = {}
        self._barred: list[tuple[Name, ...]] = []
        self._failed: set[tuple[int, int]] = set()
        self._failures: dict[int, int] = {}  # by source, in a row
        self._repeats: dict[int, int] = {}
        self._under_way = 0
        self._dearest: dict[int, float] = {}  # by source, the most that a label has cost
        self._left = np.inf  # of the budget, after what is paid and the calls under way

    def next_call(self) -> Call | None:
        while self._queue or (not self._under_way and self._next_wave()):
            row, source, worker = self._queue.popleft()
            price = self._price(source)
            if self._is_failing(row, source) or price > self._left:
                self._give_up(RELEASED, row, source)
                self._failed.add((row, source))
                continue
            self._left -= price
            self._under_way += 1
            history = self.keeper.history
            answered = tuple(self._answered.get((row, source), ()))
            name = history.terms.names[source]
            request = Request(history.items[row], name, worker, answered, self._barred[source])
            return Call(row, source, request, 0)
        return None

    def _price(self, source: int) -> float:
        return max(self.keeper.history.terms.costs[source], self._dearest.get(source, 0))

    def _is_failing(self, row: int, source: int) -> bool:
        return (row, source) in self._failed or self._failures.get(source, 0) >= FAILURES_WHEN_DOWN

    def _next_wave(self) -> bool:
        with self.keeper.session(write=True) as session:
            history = self.keeper.history
            failing = np.zeros_like(history.accounts.closed)
            down = [source for source, count in self._failures.items() if count >= FAILURES_WHEN_DOWN]
            failing[:, down] = True
            for cell in self._failed:
                failing[cell] = True
            self.keeper.order(session, failing, may_finish=not self.errors)
            for order in history.open_orders():
                worker = None if order["worker"] == NOBODY else history.workers.names[order["worker"]]
                self._queue += [(int(order["item"]), int(order["source"]), worker)] * int(order["count"])
            on_open_items = history.accounts.waiting()[history.labels["item"]]
            labels = history.labels[on_open_items & (history.labels["worker"] != NOBODY)]
            self._answered = {}
            for row, source, code in labels[["item", "source", "worker"]].tolist():
                self._answered.setdefault((row, source), []).append(history.workers.names[code])
            self._barred = [
                barred_workers(history, self.keeper.standing.knowledge, n)
                for n in range(len(history.terms.names))
            ]
            budget = history.terms.budget
            self._left = np.inf if budget is None else money_left(budget, history.accounts.spend)
        return bool(self._queue)

    def receive(self, call: Call, reply: Any) -> None:
        row, source, request, _ = call
        self._end(source)
        self._failures[source] = 0
        price = self.keeper.history.terms.costs[source]
        try:
            label = self._read(call, reply)
        except PlannerError as error:
            self._write(row, source, Label(None, cost=price), count=0)
            raise PlannerError(f"fetch returned {reply!r} for item {request.item!r}. {error}") from None
        if label.answer is None:
            self._give_up(DECLINED, row, source, label.cost or 0)
            return
        answered = self._answered.setdefault((row, source), [])
        repeat = label.worker is not None and id_key(label.worker) in map(id_key, answered)
        self._write(row, source, label, count=int(not repeat))
        if label.worker is not None and not repeat:
            answered.append(label.worker)
        self._repeats[row] = self._repeats.get(row, 0) + repeat
        if self._repeats[row] >= MAX_REPEATS:
            raise PlannerError(
                f"Worker {label.worker!r} keeps answering item {request.item!r}, and repeats add nothing. Ask someone "
                "who is not in request.answered, or return None if nobody is left."
            )

    def _read(self, call: Call, reply: Any) -> Label:
        history = self.keeper.history
        given = as_label(tuple(reply) if isinstance(reply, list) else reply)
        cost = None if given.cost is None else checks.number(given.cost, "cost", low=0)
        if given.answer is None:
            return Label(None, cost=cost)
        is_grade = isinstance(given.answer, float) and np.isfinite(given.answer)
        answer = as_answer(history, given.answer if is_grade else checks.plain_name(given.answer, "answer"))
        if call.source == history.terms.gold_source:
            find(answer, history.terms.classes, "class from the gold source:")
        worker = (
            call.request.worker if is_missing(given.worker) else checks.plain_name(given.worker, "worker")
        )
        price = history.terms.costs[call.source]
        return Label(
            answer, worker, confidence=stated_confidence(given), cost=price if cost is None else cost
        )

    def _write(self, row: int, source: int, label: Label, *, count: int) -> None:
        assert label.cost is not None
        with self.keeper.session(write=True) as session:
            history = self.keeper.history
            # Another process may have filled or released the order meanwhile.
            on_order = history.accounts.pending[row, source] >= count
            event = new_events(ANSWERED if on_order else ARRIVED, row, source, count, label.cost)
            workers = [] if label.worker is None else [label.worker]
            answers = [] if label.answer is None else [label.answer]
            add_names(history, session, workers, answers)
            event["worker"] = history.workers.codes(workers)[0]
            event["answer"] = history.answers.codes(answers)[0]
            event["confidence"] = np.nan if label.confidence is None else label.confidence
            history.add(session, "events", event)
        self._left -= label.cost
        self._dearest[source] = max(self._dearest.get(source, 0), label.cost)

    def fail(self, call: Call, error: BaseException) -> None:
        row, source, _, _ = call
        self._end(source)
        self.errors[source] = error
        self._failures[source] = self._failures.get(source, 0) + ((row, source) not in self._failed)
        self._failed.add((row, source))
        self._give_up(RELEASED, row, source)

    def _end(self, source: int) -> None:
        self._under_way -= 1
        self._left += self._price(source)

    def _give_up(self, kind: str, row: int, source: int, paid: float = 0) -> None:
        """Give up one label or, if the source has nothing more, every one that has not been asked for."""
        count = 1
        while kind == DECLINED and self._queue and self._queue[0][:2] == (row, source):
            self._queue.popleft()
            count += 1
        with self.keeper.session(write=True) as session:
            history = self.keeper.history
            count = min(count, history.accounts.pending[row, source])
            history.add(session, "events", new_events(kind, row, source, count, paid))
        self._left -= paid

    def sync(self) -> None:
        """Nothing waits to be written."""

    def release_untouched_orders(self) -> None:
        """A wave that is broken off stays on order, and the next run finishes it."""
