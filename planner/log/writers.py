"""What journals and ledgers ask of whoever writes them: to be alone, to finish an entry, and to make no slip."""

import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from pathlib import Path
from types import FrameType
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from planner import tables
from planner.support.errors import PlannerError
from planner.support.files import PathLike, writable

SLIP_LIKENESS = 0.75  # of two names; one wrong letter in four reaches it
# Names that differ only in a number or a last letter on its own, such as wave-1 and wave-2, are meant to differ.
_DIGITS = re.compile(r"\d+")
_LAST_LETTER = re.compile(r"(?<=[-_. ])[^-_. ]$")


@contextmanager
def sole_writer(path: PathLike, what: str, *, patience: float) -> Iterator[None]:
    """Wait up to `patience` seconds to be the only writer. The system drops the lock if its holder dies."""
    target = writable(path)
    if target.exists() and not target.is_file():
        raise PlannerError(f"The {what} {path} must be an ordinary file.")
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise PlannerError(
            f"The {what} {path} is in use by another writer, so nothing was ordered. Try again when that has ended."
        ) from None
    except OSError as error:
        raise PlannerError(f"Cannot open the {what} {path}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


class Uninterrupted:
    """A block at whose end Ctrl-C takes effect. In the middle, it could leave a log and its accounts at odds."""

    def __init__(self) -> None:
        self._inside = False
        self._put_off = False
        self._usual: Any = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take over the signal once for many blocks, as that costs more than an entry does."""
        self._usual = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(self._usual):
            yield  # no interrupt is raised here
            return
        signal.signal(signal.SIGINT, self._on_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, self._usual)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._inside:
            self._put_off = True
        else:
            self._usual(number, frame)

    def __enter__(self) -> None:
        self._inside = True

    def __exit__(self, *_: object) -> None:
        self._inside = False
        if self._put_off:
            self._put_off = False
            self._usual(signal.SIGINT, None)


def refuse_slip(path: PathLike, items: pl.Series, ordered_in: Callable[[Path], pl.Series], cure: str) -> None:
    """Stop before starting a log beside one of nearly the same name that has orders for the same items.

    `ordered_in` gives the items of another file, and raises if that is no log.
    """
    new = writable(path)
    for other in sorted(new.parent.iterdir()):
        if other == new or not _is_slip(new, other) or not other.is_file():
            continue
        try:
            theirs = ordered_in(other)
        except PlannerError:
            continue
        if (tables.locate(theirs, items) >= 0).any():
            raise PlannerError(
                f"There is no {path}, but {other.name} beside it has orders for the same items, and starting again "
                f"would buy them twice. Did you mean {other.name}? {cure}"
            )


def _is_slip(new: Path, other: Path) -> bool:
    ours = new.stem.casefold()
    theirs = other.stem.casefold()
    if ours == theirs:
        return True
    if any(pattern.sub("#", ours) == pattern.sub("#", theirs) for pattern in (_DIGITS, _LAST_LETTER)):
        return False
    return not other.name.startswith(".") and SequenceMatcher(None, ours, theirs).ratio() >= SLIP_LIKENESS
