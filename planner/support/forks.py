"""Refusing to use Polars in a forked process, where it would wait for ever on threads that were left behind."""

import os
import sys

from planner.support.errors import PlannerError

_THREADS = "/proc/self/task"  # Linux lists a process's threads here
_POOL_THREAD = "polars-"  # and then its number; merely importing Polars starts no such thread

_started_before_fork = False
_stranded = False


def require_polars() -> None:
    """Stop if this process was forked from one in which Polars had started its threads."""
    if _stranded:
        raise PlannerError(
            "Tables cannot be used here: this process was forked after Polars had started its threads, and they "
            "were left behind. Start it with multiprocessing's 'spawn' or 'forkserver', or use policy.decide."
        )


def _polars_has_started() -> bool:
    """Polars cannot be asked without starting it. Where threads are not listed, an import counts as a start."""
    if "polars" not in sys.modules:
        return False
    if not os.path.isdir(_THREADS):
        return True
    return any(_thread_name(thread).removeprefix(_POOL_THREAD).isdigit() for thread in os.listdir(_THREADS))


def _thread_name(thread: str) -> str:
    try:
        with open(f"{_THREADS}/{thread}/comm", errors="replace") as file:
            return file.read().strip()
    except OSError:  # it has just ended
        return ""


def _before_fork() -> None:
    global _started_before_fork
    _started_before_fork = _stranded or _polars_has_started()


def _in_child() -> None:
    global _stranded
    _stranded = _started_before_fork


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
