"""The whole loop in one call, for labels that a function can fetch."""

import asyncio
import heapq
import inspect
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from planner.batch.item_columns import read_particulars
from planner.campaign.journal import Entry, Journal
from planner.deciding.item import Decision, Label, as_label
from planner.model import checks
from planner.model.names import Name, id_key, is_missing
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.support.files import PathLike
from planner.tables import Layout

MAX_REPEATS = 3


@dataclass(frozen=True)
class Request:
    """One label to fetch. `worker` is set where the policy picks who; `answered` must not be asked again."""

    item: Any
    source: Name
    worker: Name | None
    answered: tuple[Any, ...]


@dataclass(frozen=True)
class Run:
    """`decisions` has a row per item, and `labels` one per label. Items stay open only if the budget ran out."""

    decisions: pl.DataFrame
    labels: pl.DataFrame
    spend: float
    finished: bool


def run(
    policy: Policy,
    items: Any,
    *,
    fetch: Callable[[Request], Any],
    journal: PathLike,
    budget: float | None = None,
    concurrency: int = 1,
    layout: Layout | None = None,
) -> Run:
    """Fetch labels until the policy has stopped every item.

    Parameters
    ----------
    items
        A list of ids, or a table with their priors, scores or stakes as in `Policy.decide_table`.
    fetch : callable
        Takes a `Request` and returns an answer, (worker, answer) or a `Label`. It may be async.
    journal : path
        A .jsonl file that gets each label as it arrives. If `fetch` raises or you interrupt, calls under way
        finish and are kept, and the exception goes on to you. Call again with the same journal to resume.
    budget : float, optional
        The most to spend, counting what the journal already holds. Items with the most gain per cost go first.
    concurrency : int
        Calls at a time, on threads. With 1, `fetch` runs in the calling thread, as a prompt needs.
    """
    checks.instance(policy, Policy, "policy")
    if not callable(fetch):
        raise PlannerError(f"fetch is {fetch!r}; give a function that takes a planner.Request.")
    limit = math.inf if budget is None else checks.number(budget, "budget", low=0)
    slots = checks.count(concurrency, "concurrency", low=1)
    runner = _Runner(policy, _options(policy, items, layout), fetch, Journal(journal), limit)
    if slots == 1:
        while call := runner.next_call():
            runner.done(call())
    else:
        # Leaving the pool waits for the calls under way, and each writes its own label to the journal.
        with ThreadPoolExecutor(slots) as pool:
            running: set[Future[Any]] = set()
            while True:
                while len(running) < slots and (call := runner.next_call()):
                    running.add(pool.submit(call))
                if not running:
                    break
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                for future in finished:
                    runner.done(future.result())
    return runner.result()


def _options(policy: Policy, items: Any, layout: Layout | None) -> dict[Any, dict[str, Any]]:
    """Each item's own arguments to `decide`."""
    if isinstance(items, Iterable) and not isinstance(items, str | dict) and not hasattr(items, "columns"):
        ids = [checks.plain_name(item, "item") for item in items]
        return {item: {} for item in {id_key(item): item for item in ids}.values()}
    own, classes = read_particulars(items, policy.problem, policy.calibration, layout), policy.problem.classes
    columns = {
        name: rows for name, rows in (("prior", own.priors), ("stakes", own.stakes)) if rows is not None
    }
    return {
        item: {name: dict(zip(classes, rows[row].tolist(), strict=True)) for name, rows in columns.items()}
        for row, item in enumerate(own.items)
    }


class _Runner:
    def __init__(
        self,
        policy: Policy,
        options: dict[Any, dict[str, Any]],
        fetch: Callable[[Request], Any],
        journal: Journal,
        budget: float,
    ) -> None:
        self.policy, self.options, self.fetch, self.journal = policy, options, fetch, journal
        self.costs = {source.name: source.cost for source in policy.problem.sources}
        self.left = budget * (1 + 1e-12) - math.fsum(entry.paid for entry in journal.entries)
        self.ranks = {item: rank for rank, item in enumerate(options)}
        self.waiting: list[tuple[float, int, int, list[Request], list[float]]] = []
        self.calls: deque[Callable[[], Any]] = deque()
        self.under_way: Counter[Any] = Counter()
        self.repeats: Counter[Any] = Counter()
        for item in options:
            self._consider(item)

    def _usable(self, item: Any) -> list[Entry]:
        return [entry for entry in self.journal.by_item[id_key(item)] if entry.label is not None]

    def _state(self, entries: list[Entry]) -> tuple[list[Label], int | None]:
        """An item's labels, and its rounds left."""
        most, placed = self.policy.problem.max_rounds, max((entry.round for entry in entries), default=0)
        labels = [Label(entry.label, entry.worker, entry.source) for entry in entries]
        return labels, None if most is None else max(most - placed, 0)

    def _decide(self, item: Any, entries: list[Entry]) -> Decision:
        labels, rounds_left = self._state(entries)
        return self.policy.decide(labels, item=item, rounds_left=rounds_left, **self.options[item])

    def _order(self, item: Any) -> tuple[Decision, int, list[Entry]]:
        """The item's decision, its round, and what has come back of it, which is something only on resuming."""
        entries = self._usable(item)
        last = max((entry.round for entry in entries), default=0)
        if last and self.policy.problem.in_rounds:
            back = [entry for entry in entries if entry.round == last]
            decision = self._decide(item, [entry for entry in entries if entry.round < last])
            if Counter(decision.order) - Counter(entry.source for entry in back):
                return decision, last, back
        return self._decide(item, entries), last + 1, []

    def _consider(self, item: Any) -> None:
        decision, number, back = self._order(item)
        answered = tuple(
            dict.fromkeys(entry.worker for entry in self._usable(item) if entry.worker is not None)
        )
        requests = []
        for source, count in (Counter(decision.order) - Counter(entry.source for entry in back)).items():
            crowd = self.policy.observations.crowds[self.policy.observations.names.index(source)]
            named = [
                name for name in decision.workers if id_key(name) in crowd.positions and name not in answered
            ]
            requests += [Request(item, source, name, answered) for name in [*named, *[None] * count][:count]]
        if requests:
            prices = [self.costs[request.source] for request in requests]
            prices[0] += 0 if back else self.policy.problem.round_cost
            priority = decision.gain / max(self._spend_left(item), 1e-300) if self.left < math.inf else 0
            heapq.heappush(self.waiting, (-priority, self.ranks[item], number, requests, prices))

    def _spend_left(self, item: Any) -> float:
        policy, own, entries = self.policy, self.options[item], self._usable(item)
        prior, stakes = (
            np.array(list(own[name].values())) if name in own else None for name in ("prior", "stakes")
        )
        start = policy.decider.start if prior is None else policy.decider.start_at(prior)
        labels, rounds_left = self._state(entries)
        cases = policy.decider.cases(
            labels, start, rounds_left, policy.plan_of(item), None if stakes is None else stakes[None]
        )
        return float(next(policy.ladder.groups(cases, spend=True)).spend_left()[0])

    def next_call(self) -> Callable[[], Any] | None:
        """The next fetch. An order is paid for in full before any of it starts, or passed over."""
        while not self.calls and self.waiting:
            _, _, number, requests, prices = heapq.heappop(self.waiting)
            if sum(prices) <= self.left:
                self.left -= sum(prices)
                self.under_way[requests[0].item] = len(requests)
                self.calls += (
                    partial(self._call, *pair, number) for pair in zip(requests, prices, strict=True)
                )
        return self.calls.popleft() if self.calls else None

    def _call(self, request: Request, price: float, number: int) -> Any:
        reply = self.fetch(request)
        if inspect.iscoroutine(reply):
            with ThreadPoolExecutor(1) as aside:  # this thread may have a loop already, as a notebook's does
                reply = aside.submit(asyncio.run, reply).result()
        outcomes, worker = self.policy.observations, request.worker
        entry = Entry(request.item, worker, None, request.source, number, price)
        try:
            label = as_label(tuple(reply) if isinstance(reply, list) else reply)
            worker = worker if is_missing(label.worker) else checks.plain_name(label.worker, "worker")
            source = outcomes.names.index(request.source)
            if worker is None and len(self.policy.problem.sources[source].team) > 1:
                raise PlannerError("Nobody in a team is asked twice, so return (worker, answer).")
            answer = outcomes.crowds[source].answers[outcomes.answer(source, label.answer)]
        except PlannerError as error:
            self.journal.add(entry._replace(unusable=repr(reply)))
            raise PlannerError(f"fetch returned {reply!r} for item {request.item!r}. {error}") from None
        self.journal.add(entry._replace(worker=worker, label=answer))
        if worker is not None and sum(e.worker == worker for e in self._usable(request.item)) > 1:
            self.repeats[request.item] += 1
        if self.repeats[request.item] >= MAX_REPEATS:
            raise PlannerError(
                f"Worker {worker!r} keeps answering item {request.item!r}, and repeats add nothing. Ask someone who "
                "is not in request.answered, or give a source that has one voice max_labels=1."
            )
        return request.item

    def done(self, item: Any) -> None:
        self.under_way[item] -= 1
        if not self.under_way[item]:
            self._consider(item)

    def result(self) -> Run:
        rows = []
        for item in self.options:
            decision, _, back = self._order(item)
            now = self._decide(item, self._usable(item)) if back else decision
            row = {"item": item, "stop": decision.stop, "action": now.action, "reason": decision.reason}
            probabilities = {f"p_{name}": p for name, p in now.probabilities.items()}
            rows.append(row | {"labels": len(self._usable(item))} | probabilities)
        entries = self.journal.entries
        usable = [entry[:4] for entry in entries if entry.label is not None]
        labels = {name: [entry[i] for entry in usable] for i, name in enumerate(Entry._fields[:4])}
        return Run(
            decisions=pl.DataFrame(
                {name: [row[name] for row in rows] for name in rows[0]} if rows else None, strict=False
            ),
            labels=pl.DataFrame(labels, strict=False),
            spend=float(f"{math.fsum(entry.paid for entry in entries):.12g}"),
            finished=all(row["stop"] for row in rows),
        )
