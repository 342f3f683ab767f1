"""A Label Studio project as a queue: what its tasks hold, and raising their overlap.

An order is a new overlap, not an increment, and open places are pending labels. So a pass can be cut short or
repeated without buying twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import polars as pl

from planner import tables
from planner.campaign.label_studio_api import Server
from planner.model import checks
from planner.model.names import find, listing, name_key
from planner.support.errors import PlannerError
from planner.support.progress import progress

PAGE_SIZE = 500  # tasks in a reply, which then takes about a second

_CLASSIFYING = ("choices", "rating", "taxonomy", "pairwise")
_TASK_FIELDS = {"id", "overlap", "is_labeled", "annotations"}
_ANNOTATION_FIELDS = {"completed_by", "result", "was_cancelled", "ground_truth"}


@dataclass(frozen=True, eq=False)
class Project:
    """A project as it stood when it was read."""

    server: Server
    labels: tables.Labels
    # A row for each task: item, overlap, the places that are taken and those of them that skips took, and the
    # pending ones that its queue will still fill.
    places: pl.DataFrame

    @classmethod
    def read(cls, url: str, number: int, question: str | None) -> "Project":
        server = Server(url)
        number = checks.count(number, "project", low=1, high=checks.MAX_ITEMS)
        settings = server.call("GET", f"projects/{number}/")
        layout = tables.Layout(format="label-studio", question=_question(server, settings, question))
        tasks = list({task["id"]: task for task in _tasks(server, number)}.values())
        labels = tables.read_labels(tasks, layout)
        skips_count = settings.get("skip_queue") == "IGNORE_SKIPPED"
        return cls(server, labels, _places(tasks, labels, skips_count=skips_count))

    def raise_overlaps(self, orders: pl.DataFrame) -> None:
        """Set each `item`'s overlap to its `total`."""
        for task, total in progress(orders.select("item", "total").rows(), "Ordering"):
            # Without is_labeled, a finished task would stay finished.
            change = {"overlap": total, "is_labeled": False}
            self.server.call("PATCH", f"tasks/{task}/", change, may_be_gone=True)


def _question(server: Server, settings: dict[str, Any], wanted: str | None) -> str:
    """The control to read. The wrong one would show every answer as blank, and order more for ever."""
    if not isinstance(controls := settings.get("parsed_label_config"), dict):
        raise server.stranger()
    names = [name for name, control in controls.items() if name_key(control.get("type")) in _CLASSIFYING]
    if not names:
        raise PlannerError("This project classifies nothing. It needs a Choices, Rating or Taxonomy control.")
    if wanted is None and len(names) > 1:
        raise PlannerError(
            f"This project has several questions. Choose one with --question: {listing(names)}."
        )
    if wanted is None or wanted in names:
        return wanted or names[0]
    return names[find(wanted, names, "question")]


def _tasks(server: Server, project: int) -> Iterator[dict[str, Any]]:
    """Every task, without its data. The export would not do, as it has no overlap."""
    fields = ",".join(sorted(_TASK_FIELDS | _ANNOTATION_FIELDS))  # one list filters both levels
    query = f"tasks/?project={project}&fields=all&include={fields}&page_size={PAGE_SIZE}"
    read = 0
    for page in count(1):
        reply = server.call("GET", f"{query}&page={page}", may_be_gone=page > 1)
        if not (tasks := reply.get("tasks")):
            return
        for task in tasks:
            if _TASK_FIELDS - task.keys() or any(_ANNOTATION_FIELDS - a.keys() for a in task["annotations"]):
                raise server.stranger()
            yield task
        read += len(tasks)
        if read >= reply["total"]:
            return


def _places(tasks: list[dict[str, Any]], labels: tables.Labels, *, skips_count: bool) -> pl.DataFrame:
    rows = []
    for task, filled in zip(tasks, labels.filled.tolist(), strict=True):
        skipped = skips_count * sum(given["was_cancelled"] for given in task["annotations"])
        pending = 0 if task["is_labeled"] else max(task["overlap"] - filled - skipped, 0)
        rows.append((task["id"], task["overlap"], filled + skipped, skipped, pending))
    return pl.DataFrame(
        rows, dict.fromkeys(("item", "overlap", "taken", "skipped", "pending"), pl.Int64), orient="row"
    )
