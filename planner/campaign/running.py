"""The whole loop in one call, for labels that a function can fetch."""

import asyncio
import inspect
import logging
import math
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import polars as pl

from planner import tables
from planner.batch.item_columns import ItemColumns, read_item_columns
from planner.batch.table import as_frame
from planner.batch.waves import standing
from planner.campaign.dispatching import Call, Dispatcher
from planner.campaign.fetching import Fetcher, Request, awaited_on, may_pass
from planner.log import journal as journals
from planner.model import checks
from planner.model.names import Name, id_key
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.support.files import PathLike
from planner.support.forks import require_polars
from planner.tables.frames import series

RETRIES = 4  # about four seconds of waiting in all


@dataclass(frozen=True)
class Run:
    """What a run came to.

    Attributes
    ----------
    decisions : frame
        A row per item: item, stop, action, reason, labels and p_<class>.
    labels : frame
        A row per label: item, worker, label, source, round and paid, and confidence if any has one.
    spend : float
        All that the journal has paid.
    finished : bool
        Whether every item has stopped. Items stay open only if `budget=` ran out or a source was down.
    down : dict
        Source -> the last error, for each source that kept failing.
    """

    decisions: pl.DataFrame
    labels: pl.DataFrame
    spend: float
    finished: bool
    down: dict[Name, str] = field(default_factory=dict)


def run(
    policy: Policy,
    items: Any,
    *,
    fetch: Callable[[Request], Any],
    journal: PathLike,
    budget: float | None = None,
    concurrency: int = 1,
    retries: int = RETRIES,
    new_journal: bool = False,
    layout: tables.Layout | None = None,
) -> Run:
    """Fetch labels until the policy has stopped every item.

    Parameters
    ----------
    items
        A list of ids, or a table with their priors, scores or stakes as in `Policy.decide_table`.
    fetch : callable
        Takes a `Request`, and may be async. It returns an answer, (worker, answer), a `Label`, which can state a
        confidence and what it really cost, or None if that source has nothing more for the item.
    journal : path
        A .jsonl file that gets each order and each label. If `fetch` raises or you interrupt, calls under way
        finish and are kept, and the exception goes on to you. Call again with the same journal to resume.
    budget : float, optional
        The most to spend, counting what the journal already holds. Items with the most gain per cost go first.
        A total budget of the policy's own holds as well.
    concurrency : int
        Calls at a time. With 1, a `fetch` that is not async runs in the calling thread, as a prompt needs.
    retries : int
        How often to try again after a timeout, a lost connection, a rate limit, a server's error or `Unavailable`.
        If that does not help, the other sources go on. If no source is left, the error goes on to you.
    new_journal : bool
        Start the journal even though one of nearly the same name, beside it, has orders for these items.
    """
    require_polars()
    checks.instance(policy, Policy, "policy")
    if not callable(fetch):
        raise PlannerError(f"fetch is {fetch!r}; give a function that takes a planner.Request.")
    own_budget = math.inf if policy.targets.budget is None else policy.targets.budget
    limit = own_budget if budget is None else min(checks.number(budget, "budget", low=0), own_budget)
    slots = checks.count(concurrency, "concurrency", low=1)
    retries = checks.count(retries, "retries")
    ids, columns = _items(policy, items, layout)
    with journals.writing(journal, columns.items, new=new_journal) as log:
        dispatcher = Dispatcher(policy, ids, columns, log, limit)
        _fetch_all(dispatcher, Fetcher(fetch, slots=slots, retries=retries), slots)
    errors = {policy.observations.names[source]: error for source, error in dispatcher.errors.items()}
    if len(errors) == len(policy.problem.sources):
        raise [*errors.values()][-1]
    for source, error in errors.items():
        logging.getLogger("planner").warning(
            f"The source {source!r} kept failing with {error!r:.200}. The other sources went on, and items that "
            "still need it are open. Call run again to resume."
        )
    return _result(policy, dispatcher, {source: repr(error) for source, error in errors.items()})


async def run_async(policy: Policy, items: Any, *, fetch: Callable[[Request], Any], **options: Any) -> Run:
    """`run`, with an async `fetch` awaited on the caller's own event loop, which stays free meanwhile."""
    loop = asyncio.get_running_loop()
    cancelled = Event()

    def on_this_loop(request: Request) -> Any:
        if cancelled.is_set():
            raise InterruptedError("The run was cancelled.")
        reply = fetch(request)
        return awaited_on(loop, reply).result() if inspect.isawaitable(reply) else reply

    running = asyncio.ensure_future(asyncio.to_thread(run, policy, items, fetch=on_this_loop, **options))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        with suppress(InterruptedError):
            await running  # calls under way finish and are kept
        raise


def _items(policy: Policy, items: Any, layout: tables.Layout | None) -> tuple[list[Any], ItemColumns]:
    """The ids as they were given, and their columns. The journal counts orders, so it ignores those of the user."""
    if isinstance(items, Iterable) and not isinstance(items, str | dict) and not hasattr(items, "columns"):
        names = [checks.plain_name(item, "item") for item in items]
        ids = list({id_key(name): name for name in names}.values())
        return ids, ItemColumns(series(ids).alias("item"))
    columns = read_item_columns(items, policy.problem, policy.calibration, layout)
    return columns.items.to_list(), ItemColumns(columns.items, columns.priors, columns.stakes)


def _fetch_all(dispatcher: Dispatcher, fetcher: Fetcher, slots: int) -> None:
    running: dict[Future[Any], Call] = {}
    try:
        while True:
            while len(running) < slots and (call := dispatcher.next_call()):
                dispatcher.journal.sync()
                running[fetcher.submit(call.request)] = call
            dispatcher.journal.sync()
            if not running:
                return
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                _hand_in(dispatcher, running.pop(finished), finished)
            if fetcher.interrupted:
                raise KeyboardInterrupt
    except BaseException:
        fetcher.stopping.set()
        for unfinished, call in running.items():
            if unfinished.exception() is None:
                with suppress(PlannerError):  # the first error is the one to raise
                    dispatcher.receive(call, unfinished.result())
        with suppress(PlannerError):
            dispatcher.release_untouched_orders()
        raise
    finally:
        fetcher.close()


def _hand_in(dispatcher: Dispatcher, call: Call, finished: Future[Any]) -> None:
    error = finished.exception()
    if error is None:
        dispatcher.receive(call, finished.result())
    elif may_pass(error):
        dispatcher.fail(call, error)
    else:
        raise error


def _result(policy: Policy, dispatcher: Dispatcher, down: dict[Name, str]) -> Run:
    """Read back from the journal, as any other command would read it."""
    labelled = dispatcher.labelled()
    assert labelled.accounts is not None
    frame = as_frame(labelled, standing(labelled, labelled.accounts, policy.targets.budget))
    columns = ["stop", "action", "reason", "labels", *(f"p_{name}" for name in policy.problem.classes)]
    items = dispatcher.columns.items
    decisions = frame[tables.locate(items, labelled.items)].select(items, *columns)
    answers = [line for line in dispatcher.journal.lines if line.get("label") is not None]
    keys = ["item", "worker", "label", "source", "round", "paid"]
    keys += ["confidence"] if any("confidence" in line for line in answers) else []
    labels = pl.DataFrame({key: [line.get(key) for line in answers] for key in keys}, strict=False)
    return Run(decisions, labels, labelled.accounts.spend, bool(decisions["stop"].all()), down)
