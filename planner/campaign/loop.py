"""The loop of a run: keep the slots full of calls, and hand each reply in."""

import logging
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from contextlib import nullcontext, suppress
from typing import Any, Protocol

from planner.campaign.dispatching import Call
from planner.campaign.fetching import Fetcher, may_pass
from planner.log.writers import Uninterrupted
from planner.model.names import Name
from planner.support.errors import PlannerError


class Orders(Protocol):
    """Where the calls come from: a journal's dispatcher, or a campaign."""

    errors: dict[int, BaseException]  # by source, the last that retries did not cure

    def next_call(self) -> Call | None: ...

    def receive(self, call: Call, reply: Any) -> None: ...

    def fail(self, call: Call, error: BaseException) -> None: ...

    def sync(self) -> None:
        """Put on disk what has been recorded."""

    def release_untouched_orders(self) -> None:
        """Tidy up, when the run ends early."""


def fetch_all(orders: Orders, fetcher: Fetcher, names: Sequence[Name]) -> dict[Name, str]:
    """Fetch until nothing is wanted. Gives the last error of each source that was down, or raises it if all were."""
    uninterrupted = Uninterrupted()
    with uninterrupted.listening():
        _loop(orders, fetcher, uninterrupted)
    errors = {names[source]: error for source, error in orders.errors.items()}
    if len(errors) == len(names):
        raise [*errors.values()][-1]
    for source, error in errors.items():
        logging.getLogger("planner").warning(
            f"The source {source!r} kept failing with {error!r:.200}. The other sources went on, and items that "
            "still need it are open. Call run again to resume."
        )
    return {source: repr(error) for source, error in errors.items()}


def _loop(orders: Orders, fetcher: Fetcher, uninterrupted: Uninterrupted) -> None:
    running: dict[Future[Any], Call] = {}
    try:
        while True:
            while len(running) < fetcher.slots and (call := orders.next_call()):
                orders.sync()
                # With one slot the call itself runs here, and Ctrl-C has to reach it.
                with uninterrupted if fetcher.slots > 1 else nullcontext():
                    running[fetcher.submit(call.request)] = call
            orders.sync()
            if not running:
                return
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                with uninterrupted:
                    _hand_in(orders, running.pop(finished), finished)
            if fetcher.interrupted:
                raise KeyboardInterrupt
    except BaseException:
        fetcher.stopping.set()
        for unfinished in as_completed(running):  # so that a call that hangs holds up no other
            if unfinished.exception() is None:
                with suppress(PlannerError):  # the first error is the one to raise
                    orders.receive(running[unfinished], unfinished.result())
        with suppress(PlannerError):
            orders.release_untouched_orders()
        raise
    finally:
        fetcher.close()


def _hand_in(orders: Orders, call: Call, finished: Future[Any]) -> None:
    error = finished.exception()
    if error is None:
        orders.receive(call, finished.result())
    elif may_pass(error):
        orders.fail(call, error)
    else:
        raise error
