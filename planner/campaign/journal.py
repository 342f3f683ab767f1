"""The labels that a run has paid for, one JSON line each, on disk before they are used."""

import json
import os
from collections import defaultdict
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from planner.model.names import id_key
from planner.support.errors import PlannerError
from planner.support.files import PathLike


class Entry(NamedTuple):
    item: Any
    worker: Any
    label: Any  # None where the reply could not be used
    source: Any
    round: int
    paid: float
    unusable: str | None = None


class Journal:
    def __init__(self, path: PathLike) -> None:
        self.path, self._lock = Path(path), Lock()
        if self.path.suffix != ".jsonl":
            raise PlannerError(f"journal is {str(path)!r}; end its name in .jsonl.")
        self.entries: list[Entry] = []
        self.by_item: dict[str, list[Entry]] = defaultdict(list)
        try:
            with self.path.open("a+b") as file:  # fails now, and not after the first label is paid for
                file.seek(0)
                *lines, tail = file.read().split(b"\n")
                for line in filter(bytes.strip, lines):
                    self._keep(Entry(**json.loads(line)))
                if tail.strip().endswith(b"}"):
                    self._keep(Entry(**json.loads(tail)))
                    file.write(b"\n")
                elif b'{"item": '.startswith(tail[:9]):  # a line cut short by a crash
                    file.truncate(file.tell() - len(tail))
                else:
                    raise ValueError(tail)
        except OSError as error:
            raise PlannerError(f"Cannot open the journal {path}: {error.strerror}.") from None
        except (ValueError, TypeError):
            raise PlannerError(
                f"Line {len(self.entries) + 1} of {path} is not one that planner.run wrote. Name another journal."
            ) from None

    def add(self, entry: Entry) -> None:
        with self._lock, self.path.open("ab") as file:
            file.write(json.dumps(entry._asdict(), default=str).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            self._keep(entry)

    def _keep(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.by_item[id_key(entry.item)].append(entry)
