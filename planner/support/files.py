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
    if given.is_dir():
        raise PlannerError(f"Cannot write {given}: it is a folder. Give a file name.")
    if given.exists() and not given.is_file():  # a pipe or a device must not be swapped for a file
        yield given
        return
    target = given.resolve()
    if not target.parent.is_dir():
        raise PlannerError(f"Cannot write {given}: the folder {given.parent} does not exist.")
    scratch = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
    try:
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
