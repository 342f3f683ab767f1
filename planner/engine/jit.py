"""Compiler options, chosen once."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import event

from planner.support.progress import notify


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use.

    Kernels are serial and release the GIL, so threads and forks are safe. No fastmath: certainty is
    infinite log-odds. Division follows NumPy, so no kernel raises.
    """
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # nowhere writable to cache
        return numba.njit(function, nogil=True, error_model="numpy")


class _CompileNotice(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("planner."):
            _announce()

    def on_end(self, ended: event.Event) -> None:
        pass


@cache
def _announce() -> None:
    notify("Compiling for this machine. It takes a few seconds, the first time only.")


event.register("numba:compile", _CompileNotice())
