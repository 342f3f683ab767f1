"""What journals and ledgers ask of whoever writes them: to be alone, and not to start one by a slip."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from pathlib import Path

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
