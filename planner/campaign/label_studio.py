"""Driving a Label Studio project: read its tasks, decide, and raise their overlap.

The project is its own order log, so nothing is remembered between passes. An order is a new overlap, not an
increment, and open places are pending labels. A pass can be cut short or repeated without buying twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from planner import tables
from planner.batch.item_columns import refuse_order_columns
from planner.batch.labelled import LabelledItems, SideTables, read_labelled
from planner.batch.outcomes import counts_on_names
from planner.batch.waves import next_wave
from planner.campaign.label_studio_api import Server
from planner.log.accounts import Accounts
from planner.model import checks
from planner.model.names import find, id_key, listing, name_key
from planner.model.problem import Problem
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.support.progress import progress

PAGE_SIZE = 500  # tasks in a reply, which then takes about a second

_CLASSIFYING = ("choices", "rating", "taxonomy", "pairwise")
_TASK_FIELDS = {"id", "overlap", "is_labeled", "annotations"}
_ANNOTATION_FIELDS = {"completed_by", "result", "was_cancelled", "ground_truth"}


@dataclass(frozen=True, eq=False)
class Pass:
    """One look at a project.

    Attributes
    ----------
    decisions
        A row of `decide_table` for each task, with the `overlap` that it had and its `pending` labels.
    summary
        What was read and what was left out.
    applied
        Whether the orders were sent.
    """

    decisions: pl.DataFrame
    summary: str
    applied: bool

    @property
    def orders(self) -> pl.DataFrame:
        """The tasks that need `add` more labels, and so an overlap of `total`."""
        return self.decisions.filter(pl.col("add") > 0)

    @property
    def finished(self) -> bool:
        """Whether there are tasks, and the policy has stopped them all."""
        return not self.decisions.is_empty() and self.decisions["stop"].all()


def drive_label_studio(
    policy: Policy,
    *,
    url: str,
    project: int,
    apply: bool = False,
    question: str | None = None,
    gold: Any = None,
    items: Any = None,
) -> Pass:
    """Decide every task of a project, once. The token is read from LABEL_STUDIO_API_KEY.

    Parameters
    ----------
    url, project
        The server's address, and the number that follows /projects/ in the project's address.
    apply : bool
        Raise the overlap of the tasks that need more labels. Otherwise nothing is changed.
    question : str, optional
        The name of the control to read, in a project that has several.
    gold, items : optional
        As in `Policy.decide_table`, by task id.
    """
    _check_plan(policy.problem)
    server = Server(url)
    project = checks.count(project, "project", low=1, high=checks.MAX_ITEMS)
    side = SideTables.read(policy.decider, gold, items, None, None)
    refuse_order_columns(side.columns, "Label Studio")
    settings = server.call("GET", f"projects/{project}/")
    layout = tables.Layout(format="label-studio", question=_question(server, settings, question))
    tasks = list({task["id"]: task for task in _tasks(server, project)}.values())
    labels = tables.read_labels(tasks, layout)
    places = _places(tasks, labels, skips_count=settings.get("skip_queue") == "IGNORE_SKIPPED")
    labelled = read_labelled(policy.decider, labels, side, None)
    labelled = replace(labelled, accounts=_accounts(labelled, places))
    decisions = next_wave(labelled, budget=policy.targets.budget).frame()
    decisions = decisions.head(len(tasks)).with_columns(  # later rows are of items that are not tasks here
        places["item"], places["overlap"], places["pending"], total=pl.col("total") + places["skipped"]
    )
    result = Pass(decisions, labels.summary() + _strangers(policy.problem, labels), apply)
    for task, total in progress(result.orders.select("item", "total").rows() if apply else [], "Ordering"):
        # Without is_labeled, a finished task would stay finished.
        server.call("PATCH", f"tasks/{task}/", {"overlap": total, "is_labeled": False}, may_be_gone=True)
    return result


def _check_plan(problem: Problem) -> None:
    if len(problem.sources) > 1:
        names = listing(source.name for source in problem.sources)
        raise PlannerError(f"A project has one queue, but the plan has the sources {names}. Plan with one.")
    if problem.in_rounds:
        raise PlannerError(
            "Label Studio takes orders at any time and does not count them. "
            "Plan without max_rounds and round_cost."
        )
    if problem.sources[0].crowd.assignable and len(problem.sources[0].team) > 1:
        raise PlannerError(
            "The plan picks who labels next, but Label Studio gives a task to whoever asks first. "
            "Plan again with each worker's share of the work, as in Crowd.from_workers(..., shares=...)."
        )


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
    """Each task's overlap, the places that skips have used up, and those that its queue will still fill."""
    rows = []
    for task, filled in zip(tasks, labels.filled.tolist(), strict=True):
        skipped = skips_count * sum(given["was_cancelled"] for given in task["annotations"])
        pending = 0 if task["is_labeled"] else max(task["overlap"] - filled - skipped, 0)
        rows.append((task["id"], task["overlap"], skipped, pending))
    return pl.DataFrame(
        rows, dict.fromkeys(("item", "overlap", "skipped", "pending"), pl.Int64), orient="row"
    )


def _accounts(labelled: LabelledItems, places: pl.DataFrame) -> Accounts:
    problem = labelled.decider.problem
    accounts = Accounts.empty(len(labelled), 1)
    for event in accounts.arrivals(labelled.received(), problem):
        accounts.post(event)
    pending = np.pad(places["pending"].to_numpy(), (0, len(labelled) - places.height))
    accounts.post(accounts.orders(pending[:, None], problem))
    accounts.closed[places.height :] = True  # items that are not tasks here must take none of a budget
    return accounts


def _strangers(problem: Problem, labels: tables.Labels) -> str:
    """A warning for a plan that spells its workers one way, and a project that spells them another."""
    source = problem.sources[0]
    known = any(id_key(worker) in source.crowd.positions for worker in labels.workers)
    if known or not labels.workers or not counts_on_names(source):
        return ""
    return f" The plan knows none of these user ids ({listing(labels.workers, 3)}), and treats them alike."
