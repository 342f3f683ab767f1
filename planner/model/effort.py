"""Long work: spread over the cores, and reported as it goes."""

import logging
import os
import time
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

Result = TypeVar("Result")

_log = logging.getLogger("planner")
QUIET_SECONDS = 2.0
_IMPORTED_IN = os.getpid()


def in_chunks(work: Callable[[slice], Result], size: int, chunk: int) -> list[Result]:
    """Run `work` on each slice of `size` rows. Chunks are fixed, so the cores never change a result."""
    chunks = [slice(start, min(start + chunk, size)) for start in range(0, size, chunk)]
    if len(chunks) < 2:
        return [work(rows) for rows in chunks]
    from concurrent.futures import ThreadPoolExecutor

    # A pool kept between calls would have no threads in a forked child.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, len(chunks))) as pool:
        return list(pool.map(work, chunks))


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
