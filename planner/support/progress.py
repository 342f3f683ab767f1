"""Telling the user about long work."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

Step = TypeVar("Step")

QUIET_SECONDS = 2.0  # shorter work is over before a message could help

_log = logging.getLogger("planner")


def notify(message: str) -> None:
    """Log at INFO or, in a program that has not set logging up, at the level that it still prints."""
    _log.log(logging.INFO if _log.hasHandlers() else logging.WARNING, message)


def progress(steps: Collection[Step], doing: str) -> Iterator[Step]:
    """Go through `steps`, logging how far along it is once the work has proved slow."""
    due = time.monotonic() + QUIET_SECONDS
    for done, step in enumerate(steps):
        if time.monotonic() > due:
            notify(f"{doing}: step {done + 1} of at most {len(steps)}")
            due = time.monotonic() + QUIET_SECONDS
        yield step
