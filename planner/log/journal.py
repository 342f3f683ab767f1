"""The journal: an order log as JSON Lines, which holds the labels too.

Room for a reply is taken on the disk, as blanks at the end of the file, before its label is fetched. The blanks
are removed on closing, so any that are found show that a run was killed.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

import polars as pl

from planner import tables
from planner.log import writers
from planner.log.events import refuse_newer
from planner.support.archive import VERSION
from planner.support.errors import PlannerError
from planner.support.files import PathLike

Line = dict[str, Any]

_SPARE = 4096  # bytes taken beyond need, so that the file grows once for many calls
_PADDING = b" \0"  # a power cut can leave zeros in place of bytes that never reached the disk
_KEYS = {"item", "source", "round"}
_OPENINGS = b'{"version": ', b'{"item": '  # of a line, now and in version 1


class Journal:
    """Open one with `writing`.

    Attributes
    ----------
    lines : list of dict
    killed : bool
        Whether the last run ended with no chance to record its calls.
    uninterrupted : context manager
        Keeps Ctrl-C out of a block.
    """

    def __init__(self, path: Path, file: FileIO) -> None:
        self.path = path
        self.uninterrupted = writers.Uninterrupted()
        self._file = file
        content = file.readall()
        self.lines, self._end = _parsed(content, path)
        self.killed = content.endswith((b" ", b"\0"))
        self._size = len(content)
        self._held = 0  # bytes kept for the replies to calls under way
        self._unsynced = False
        # Blank out a line cut short, and end one that lacks only its line break.
        self._write_at(self._end, b" " * (self._size - self._end))
        if self._end and content[self._end - 1 : self._end] != b"\n":
            self._append(b"\n")

    def hold(self, room: int) -> None:
        """Take room for a reply, or give it back if `room` is negative."""
        needed = self._end + self._held + room
        if needed > self._size:
            self._grow(needed + _SPARE)
        self._held += room

    def add(self, line: Line) -> None:
        line = {"version": VERSION, **line}
        self._append(json.dumps(line).encode() + b"\n")
        self.lines.append(line)

    def sync(self) -> None:
        if self._unsynced:
            with self._failing():
                os.fsync(self._file.fileno())
            self._unsynced = False

    def close(self) -> None:
        with self._failing():
            self._refuse_other_writer()
            self._file.truncate(self._end)
        self.sync()

    def _append(self, data: bytes) -> None:
        self._grow(self._end + len(data) + self._held)
        self._write_at(self._end, data)
        self._end += len(data)

    def _grow(self, size: int) -> None:
        if size > self._size:
            self._write_at(self._size, b" " * (size - self._size))

    def _write_at(self, position: int, data: bytes) -> None:
        with self._failing():
            self._refuse_other_writer()
            self._file.seek(position)
            while data:
                self._unsynced = True
                written = self._file.write(data)
                data = data[written:]
                position += written
                self._size = max(self._size, position)

    def _refuse_other_writer(self) -> None:
        if os.fstat(self._file.fileno()).st_size != self._size:
            raise PlannerError(f"Something else has written to the journal {self.path} during this run.")

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PlannerError(
                f"Cannot write the journal {self.path}: {error.strerror or error}. Nothing more was fetched. "
                "Put that right, and call run again to resume."
            ) from error


@contextmanager
def writing(path: PathLike, items: pl.Series, *, new: bool) -> Iterator[Journal]:
    """The journal at `path`, for one writer. It is started if need be; `new` says that this is no slip."""
    path = Path(path)
    if path.suffix != ".jsonl":
        raise PlannerError(f"journal is {str(path)!r}; end its name in .jsonl.")
    with writers.sole_writer(path, "journal", patience=0):
        if not path.exists() and not new:
            writers.refuse_slip(path, items, _items_in, "To start another, give new_journal=True.")
        try:
            path.touch()
            file = FileIO(path, "r+")
        except OSError as error:
            raise PlannerError(f"Cannot open the journal {path}: {error.strerror}.") from None
        with file:
            journal = Journal(path, file)
            try:
                with journal.uninterrupted.listening():
                    yield journal
            finally:
                journal.close()


def _items_in(path: Path) -> pl.Series:
    labels = tables.read_labels(path) if path.suffix == ".jsonl" else None
    if labels is None or labels.events is None:
        raise PlannerError(f"{path} is not a journal.")
    return labels.items


def _parsed(content: bytes, path: Path) -> tuple[list[Line], int]:
    """The whole lines, and where they end."""
    content = content.rstrip(_PADDING)
    *texts, last = content.split(b"\n")
    end = len(content)
    cut_short = _line(last) is None and any(last[: len(start)] == start[: len(last)] for start in _OPENINGS)
    if cut_short:
        end -= len(last)
    else:
        texts.append(last)
    lines = []
    for number, text in enumerate(texts, 1):
        if not text.strip():
            continue
        line = _line(text)
        if line is None:
            raise PlannerError(
                f"Line {number} of {path} is not one that planner.run wrote. Name another journal."
            )
        lines.append(line)
    return lines, end


def _line(text: bytes) -> Line | None:
    try:
        line = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(line, dict):
        return None
    if isinstance(line.get("version"), int):
        refuse_newer(line["version"], "The journal")
    return line if line.keys() >= _KEYS and ("version" in line or "unusable" in line) else None
