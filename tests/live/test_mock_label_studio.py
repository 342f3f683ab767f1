"""Driving Label Studio, against a stand-in on loopback that keeps the rules seen in the real one."""

import json
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import polars as pl
import pytest

import planner
from planner.campaign import label_studio_api
from planner.cli import main

LEGACY, PERSONAL = "0123456789abcdef", "head.body.signature"
SKILL = {"fine": 0.8, "spam": 0.8}
PROBLEM = planner.Problem(
    {"fine": {"keep": 0, "drop": -5}, "spam": {"keep": -5, "drop": 0}},
    prior={"fine": 1, "spam": 1},
    sources=[planner.Source(planner.Crowd.from_accuracy(SKILL), cost=0.05)],
    max_labels=5,
)


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, reply = self.server.answer(
            self.command, urlsplit(self.path), self.headers["Authorization"], body
        )
        self.send_response(status)
        if 300 <= status < 400:
            self.send_header("Location", reply)
        self.end_headers()
        self.wfile.write(reply.encode() if isinstance(reply, str) else json.dumps(reply).encode())

    do_GET = do_POST = do_PATCH = respond

    def log_message(self, *_):
        pass


class Mock(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.tasks, self.requests = f"http://127.0.0.1:{self.server_port}", {}, []
        self.settings = {
            "parsed_label_config": {"verdict": {"type": "Choices"}, "note": {"type": "TextArea"}}
        }
        self.faults = {}  # the number of a request -> what it gets instead
        self.access = None

    def add(self, *annotations, overlap=1):
        number = len(self.tasks) + 1
        labelled = len({a["completed_by"] for a in annotations if not a["was_cancelled"]}) >= overlap
        self.tasks[number] = {
            "id": number,
            "overlap": overlap,
            "is_labeled": labelled,
            "annotations": annotations,
        }

    def answer(self, method, address, authorization, body):
        self.requests.append(method)
        if len(self.requests) in self.faults:
            return self.faults[len(self.requests)]
        if address.path == "/api/token/refresh/" and body == {"refresh": PERSONAL}:
            self.access = f"access.{len(self.requests)}.signature"
            return 200, {"access": self.access}
        if authorization not in (f"Token {LEGACY}", f"Bearer {self.access}"):
            return 401, {"detail": f"{authorization} {body} is not valid"}
        if method == "PATCH":
            self.tasks[int(address.path.split("/")[3])].update(body)
            return 200, {}
        if address.path == "/api/tasks/":
            start = 2 * (int(parse_qs(address.query)["page"][0]) - 1)  # a server may cap the page size
            return 200, {"total": len(self.tasks), "tasks": list(self.tasks.values())[start : start + 2]}
        return (200, self.settings) if address.path == "/api/projects/1/" else (404, {})

    def overlaps(self):
        return [task["overlap"] for task in self.tasks.values()]


@contextmanager
def serving():
    with Mock() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv(label_studio_api.TOKEN_VARIABLE, LEGACY)
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def policy():
    return planner.solve(PROBLEM)


@pytest.fixture
def drive(server, policy):
    return lambda **options: planner.drive_label_studio(policy, **{"url": server.url, "project": 1} | options)


@pytest.fixture
def run(server, policy, tmp_path):
    policy.save(tmp_path / "policy.json")
    common = "label-studio", tmp_path / "policy.json", "--url", server.url, "--project", 1
    return lambda *options: main([str(word) for word in (*common, *options)])


def said(worker, choice=None, *, skip=False, gold=False):
    result = [{"from_name": "verdict", "value": {"choices": [choice]}}] if choice else []
    return {"completed_by": worker, "result": result, "was_cancelled": skip, "ground_truth": gold}


SURE = [said(worker, "spam") for worker in (1, 2, 3)]


def test_only_apply_changes_anything_and_only_once(server, drive):
    server.add()
    server.add(said(1, "spam"))
    server.add(*SURE, overlap=3)
    server.add(said(1, "fine", gold=True))
    server.add(said(1, "spam"), overlap=2)
    preview = drive()
    assert set(server.requests) == {"GET"}
    assert preview.decisions.select("stop", "pending", "add").rows() == [
        (False, 1, 0),
        (False, 0, 1),
        (True, 0, 0),
        (True, 0, 0),
        (False, 1, 0),
    ]
    assert drive(apply=True).orders.equals(preview.orders) and drive(apply=True).orders.is_empty()
    assert server.overlaps() == [1, 2, 3, 1, 2] and not server.tasks[2]["is_labeled"]


@pytest.mark.parametrize("failing", range(1, 7))
def test_a_pass_cut_short_is_finished_by_the_next(server, drive, failing):
    for _ in range(3):
        server.add(said(1, "spam"))
    server.faults[failing] = 503, {}
    with pytest.raises(planner.Unavailable):
        drive(apply=True)
    drive(apply=True)
    assert server.overlaps() == [2, 2, 2]


@pytest.mark.parametrize(("skip_queue", "after_skip"), [("REQUEUE_FOR_OTHERS", 1), ("IGNORE_SKIPPED", 2)])
def test_wasted_places_are_ordered_again(server, drive, skip_queue, after_skip):
    server.settings["skip_queue"] = skip_queue
    server.add(said(1, skip=True))
    server.add(said(1))
    server.add(said(1, "spam"), said(1, "spam"), overlap=2)
    assert drive(apply=True).orders.height and drive(apply=True).orders.is_empty()
    assert server.overlaps() == [after_skip, 2, 3]


def test_a_finished_task_has_nothing_pending(server, drive):
    server.add(said(1, "spam"))
    server.tasks[1]["overlap"] = 2  # raised by hand, which does not reopen it
    drive(apply=True)
    assert (server.overlaps(), server.tasks[1]["is_labeled"]) == ([2], False)


def test_a_task_deleted_meanwhile_is_passed_over(server, drive):
    server.add(said(1, "spam"))
    server.add(said(1, "spam"))
    server.faults[3] = 404, {}
    drive(apply=True)
    assert server.overlaps() == [1, 2]


def test_gold_and_items_go_by_task_id(server, drive):
    for _ in range(3):
        server.add(said(1, "spam"))
    result = drive(
        gold={"1": "fine", "elsewhere": "spam"}, items={"id": ["2", "9"], "prior_spam": [0.99, 0.5]}
    )
    assert result.decisions.select("item", "reason").rows() == [(1, "gold"), (2, "would not pay"), (3, None)]


def test_an_empty_project_is_not_finished(drive):
    assert not drive(apply=True).finished


def test_a_personal_token_is_exchanged_again_when_access_expires(server, drive, monkeypatch):
    monkeypatch.setenv(label_studio_api.TOKEN_VARIABLE, PERSONAL)
    server.add(said(1, "spam"))
    server.faults[4] = 401, {}
    drive(apply=True)
    assert server.requests == ["POST", "GET", "GET", "PATCH", "POST", "PATCH"] and server.overlaps() == [2]


@pytest.mark.parametrize("token", ["", "secret", "secret.is.wrong", "secret\nline", "secrété"])
def test_a_bad_token_is_never_shown(drive, monkeypatch, token):
    monkeypatch.setenv(label_studio_api.TOKEN_VARIABLE, token)
    with pytest.raises(planner.PlannerError, match=label_studio_api.TOKEN_VARIABLE) as caught:
        drive()
    assert "secr" not in str(caught.value)


@pytest.mark.parametrize("token", [LEGACY, PERSONAL])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirects_are_not_followed(server, drive, monkeypatch, token, status):
    monkeypatch.setenv(label_studio_api.TOKEN_VARIABLE, token)
    with serving() as other:
        server.faults[1] = status, f"{other.url}/api/projects/1/"
        with pytest.raises(planner.PlannerError, match="Redirects are not followed"):
            drive()
    assert not other.requests


def test_bad_addresses_and_replies(server, drive):
    for url in (
        server.url.removeprefix("http://"),
        server.url.replace("//", "//me:secret@"),
        f"{server.url}?a",
    ):
        with pytest.raises(planner.PlannerError, match="no password or query"):
            drive(url=url)
    server.faults[1] = 200, "<html>Sign in</html>"
    with pytest.raises(planner.PlannerError, match="does not answer as Label Studio"):
        drive()
    with pytest.raises(planner.PlannerError, match="project's number"):
        drive(project=2)


def test_annotations_without_answers_are_not_taken_for_blanks(server, drive):
    server.add(said(1, "spam"))
    server.tasks[1]["annotations"] = [{"id": 1}]
    with pytest.raises(planner.PlannerError, match="does not answer as Label Studio"):
        drive(apply=True)


@pytest.mark.parametrize(
    ("controls", "question", "message"),
    [
        ({"box": "RectangleLabels"}, None, "classifies nothing"),
        ({"verdict": "Choices", "stars": "Rating"}, None, "several questions"),
        ({"verdict": "Choices"}, "verdikt", "Did you mean 'verdict'"),
    ],
)
def test_the_question_must_be_one_of_the_project(server, drive, controls, question, message):
    server.settings["parsed_label_config"] = {name: {"type": kind} for name, kind in controls.items()}
    with pytest.raises(planner.PlannerError, match=message):
        drive(question=question)


TEAM = planner.Crowd.from_workers({"a": SKILL, "b": SKILL})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_rounds": 2}, "without max_rounds"),
        ({"sources": [*PROBLEM.sources, replace(PROBLEM.sources[0], name="other")]}, "one queue"),
        ({"sources": [planner.Source(TEAM, cost=0.05)]}, "whoever asks first"),
    ],
)
def test_plans_that_one_queue_cannot_follow(server, change, message):
    with pytest.raises(planner.PlannerError, match=message):
        planner.drive_label_studio(planner.solve(replace(PROBLEM, **change)), url=server.url, project=1)


def test_workers_that_the_plan_does_not_know_are_pointed_out(server):
    crowd = planner.Crowd.from_workers({"a": SKILL, "b": SKILL}, shares={"a": 1, "b": 1})
    policy = planner.solve(replace(PROBLEM, sources=[planner.Source(crowd, cost=0.05)]))
    server.add(said(7, "spam"))
    assert "user ids (7)" in planner.drive_label_studio(policy, url=server.url, project=1).summary


def test_the_command_shows_what_it_would_change(server, run, capsys, tmp_path):
    server.add(said(1, "spam"))
    server.add(*SURE, overlap=5)
    assert run("-o", tmp_path / "out.csv") == 0
    shown = capsys.readouterr()
    assert shown.out == "Task 1: overlap 1 -> 2\n" and server.overlaps() == [1, 5]
    assert "--apply" in shown.err and "not needed: 2" in shown.err and LEGACY not in shown.err
    assert pl.read_csv(tmp_path / "out.csv")["stop"].to_list() == [False, True]


def test_the_command_outlasts_an_outage_and_ends_when_all_are_stopped(server, run, capsys, monkeypatch):
    def wait(_):
        assert len(server.requests) < 20
        task = server.tasks[1]
        task.update(annotations=SURE[: task["overlap"]], is_labeled=True)

    monkeypatch.setattr("planner.cli.label_studio.time", SimpleNamespace(sleep=wait))
    server.add(SURE[0])
    server.faults[4] = 502, {}
    assert run("--apply", "--every", 60) == 0
    assert server.overlaps() == [3] and "answered 502" in capsys.readouterr().err
