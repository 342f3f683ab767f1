"""Long work: spread over the cores, and reported as it goes."""

import logging
import operator
import os
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, TypeVar

Result = TypeVar("Result")

_log = logging.getLogger("planner")
QUIET_SECONDS = 2.0
_IMPORTED_IN = os.getpid()


def in_chunks(work: Callable[[slice], Result], size: int, chunk: int) -> list[Result]:
    """Run `work` on each slice of `size` rows. Chunks are fixed, so the cores never change a result."""
    return together(*(partial(work, slice(at, min(at + chunk, size))) for at in range(0, size, chunk)))


def together(*jobs: Callable[[], Any], threads: bool = True) -> list[Any]:
    """Each job's result, from as many threads as there are cores."""
    if len(jobs) < 2 or not threads:
        return [job() for job in jobs]
    from concurrent.futures import ThreadPoolExecutor

    # A pool kept between calls would have no threads in a forked child.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, len(jobs))) as pool:
        return list(pool.map(operator.call, jobs))


def notify(message: str) -> None:
    """Log at INFO or, in a program that has not set logging up, at the level that it still prints."""
    _log.log(logging.INFO if _log.hasHandlers() else logging.WARNING, message)


def progress(steps: Collection[Result], doing: str) -> Iterator[Result]:
    """Go through `steps`, logging how far along it is once the work has proved slow."""
    due = time.monotonic() + QUIET_SECONDS
    for done, step in enumerate(steps):
        if time.monotonic() > due:
            notify(f"{doing}: step {done + 1} of at most {len(steps)}")
            due = time.monotonic() + QUIET_SECONDS
        yield step


def forked() -> bool:
    """Whether this process is a fork of the one that imported the package."""
    return os.getpid() != _IMPORTED_IN
