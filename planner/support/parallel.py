"""Spreading work over the cores."""

import operator
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

Result = TypeVar("Result")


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
