"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from planner.support.errors import PlannerError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a scratch path to write to, and move it over `path` once that has succeeded."""
    given = Path(path)
    if given.exists() and not given.is_file() and not given.is_dir():
        yield given  # a pipe or a device must not be swapped for a file
        return
    target = writable(given)
    with scratch_beside(target) as scratch:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A new hidden name in the same folder, from which a file can be moved over `target` in one step."""
    scratch = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def writable(path: PathLike) -> Path:
    """The real path of a file that is to be written, with links followed."""
    given = Path(path)
    if given.is_dir():
        raise PlannerError(f"Cannot write {given}: it is a folder. Give a file name.")
    target = given.resolve()
    if not target.parent.is_dir():
        raise PlannerError(f"Cannot write {given}: the folder {given.parent} does not exist.")
    return target
