"""Driving a Label Studio project: read its tasks, decide, and raise their overlap.

Nothing is remembered between passes. An order is a new overlap, not an increment, and open places count as
pending, so a pass can be cut short or repeated without buying twice.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPException
from itertools import count
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

import polars as pl

from planner import tables
from planner.batch.labelled import counts_on_names
from planner.model import checks
from planner.model.names import find, id_key, listing, name_key
from planner.model.problem import Problem
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.support.progress import progress
from planner.tables.codes import id_keys, refuse_respelt

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"
PAGE_SIZE = 500
TIMEOUT_SECONDS = 120

_CLASSIFYING = ("choices", "rating", "taxonomy", "pairwise")
_TASK_FIELDS = {"id", "overlap", "is_labeled", "annotations"}
_ANNOTATION_FIELDS = {"completed_by", "result", "was_cancelled", "ground_truth"}


class Unavailable(PlannerError):
    """The server did not answer, or failed. Trying again later may work."""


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
    server, project = _Server(url), checks.count(project, "project", low=1, high=2**63)
    settings = server.call("GET", f"projects/{project}/")
    layout = tables.Layout(format="label-studio", question=_question(server, settings, question))
    tasks = list({task["id"]: task for task in _tasks(server, project)}.values())
    labels = tables.read_labels(tasks, layout)
    places = _places(tasks, labels, skips_count=settings.get("skip_queue") == "IGNORE_SKIPPED")
    decisions = policy.decide_table(labels, gold=gold, items=_with_pending(items, places))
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


def _question(server: "_Server", settings: dict[str, Any], wanted: str | None) -> str:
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


def _tasks(server: "_Server", project: int) -> Iterator[dict[str, Any]]:
    """Every task, without its data. The export would not do, as it has no overlap."""
    fields = ",".join(sorted(_TASK_FIELDS | _ANNOTATION_FIELDS))  # one list filters both levels
    query, read = f"tasks/?project={project}&fields=all&include={fields}&page_size={PAGE_SIZE}", 0
    for page in count(1):
        reply = server.call("GET", f"{query}&page={page}", may_be_gone=page > 1)
        if not (tasks := reply.get("tasks")):
            return
        for task in tasks:
            if _TASK_FIELDS - task.keys() or any(_ANNOTATION_FIELDS - a.keys() for a in task["annotations"]):
                raise server.stranger()
            yield task
        if (read := read + len(tasks)) >= reply["total"]:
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


def _with_pending(items: Any, places: pl.DataFrame) -> pl.DataFrame:
    pending = places.select("item", "pending")
    if items is None:
        return pending
    given = tables.read_items(items)
    if any(name_key(column).startswith("pending") for column in given.columns):
        raise PlannerError("Pending labels are read from Label Studio. Remove that column from the items.")
    refuse_respelt(
        given["item"], places["item"], tables.locate(given["item"], places["item"]), "table of items"
    )
    return pending.cast({"item": pl.String}).join(
        given.with_columns(id_keys(given["item"])), "item", how="left"
    )


def _strangers(problem: Problem, labels: tables.Labels) -> str:
    """A warning for a plan that spells its workers one way, and a project that spells them another."""
    source = problem.sources[0]
    known = any(id_key(worker) in source.crowd.positions for worker in labels.workers)
    if known or not labels.workers or not counts_on_names(source):
        return ""
    return f" The plan knows none of these user ids ({listing(labels.workers, 3)}), and treats them alike."


class _NoRedirects(HTTPRedirectHandler):
    """urllib would send the token on to wherever a redirect points."""

    def redirect_request(self, *_: Any) -> None:
        return None


class _Server:
    """Label Studio's API. No message quotes a reply, since that could hold the token."""

    def __init__(self, url: str) -> None:
        if not re.fullmatch(r"(?a)https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./~%-]*)?", str(url)):
            raise PlannerError(
                "url must be the server's address, such as https://labels.example.org, "
                "with no password or query in it."
            )
        self.url, self._token, self._access = url.rstrip("/"), os.environ.get(TOKEN_VARIABLE, "").strip(), ""
        if not re.fullmatch(r"[!-~]+", self._token):
            raise PlannerError(f"Set {TOKEN_VARIABLE} to a token from Account & Settings in Label Studio.")
        local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
        self._opener = build_opener(_NoRedirects, ProxyHandler({} if local else None))

    def call(self, method: str, path: str, body: Any = None, *, may_be_gone: bool = False) -> dict[str, Any]:
        status, reply = self._send(method, path, body, self._authorization())
        if status == 401 and self._access:  # it lasts five minutes
            self._access = ""
            status, reply = self._send(method, path, body, self._authorization())
        return {} if status == 404 and may_be_gone else self._parsed(status, reply, path)

    def stranger(self) -> PlannerError:
        return PlannerError(f"{self.url} does not answer as Label Studio 1.23 does. Check the address.")

    def _authorization(self) -> dict[str, str]:
        """A legacy token is sent as it is. A personal access token is a JWT, which buys short-lived ones."""
        if self._token.count(".") != 2:
            return {"Authorization": f"Token {self._token}"}
        if not self._access:
            path = "token/refresh/"
            access = self._parsed(*self._send("POST", path, {"refresh": self._token}, {}), path).get("access")
            if not re.fullmatch(r"[!-~]+", str(access or "")):
                raise self.stranger()
            self._access = str(access)
        return {"Authorization": f"Bearer {self._access}"}

    def _send(self, method: str, path: str, body: Any, headers: dict[str, str]) -> tuple[int, bytes]:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **headers}
        try:
            request = Request(f"{self.url}/api/{path}", data, headers, method=method)
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
                return reply.status, reply.read()
        except HTTPError as refusal:
            refusal.close()
            return refusal.code, b""
        except (OSError, HTTPException, UnicodeError) as error:
            reason = getattr(error, "reason", error) if isinstance(error, OSError) else type(error).__name__
            raise Unavailable(f"Cannot reach {self.url}: {reason}.") from None

    def _parsed(self, status: int, reply: bytes, path: str) -> dict[str, Any]:
        said = f"{self.url} answered {status} to /api/{path.partition('?')[0]}"
        if status == 429 or status >= 500:
            raise Unavailable(f"{said}. Try again later.")
        if status in (401, 403):
            raise PlannerError(
                f"{said}. Set {TOKEN_VARIABLE} to a current token of someone who can edit this project. "
                "A legacy token works only if the organization has enabled them."
            )
        if status >= 400:
            raise PlannerError(f"{said}. Check the project's number, and give the server's address alone.")
        if status >= 300:
            raise PlannerError(
                f"{said}. Redirects are not followed, to keep the token safe: give the final address."
            )
        try:
            parsed = json.loads(reply)
        except (ValueError, RecursionError):
            raise self.stranger() from None
        if not isinstance(parsed, dict):
            raise self.stranger()
        return parsed
