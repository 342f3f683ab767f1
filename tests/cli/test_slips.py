"""Slips that a new user makes must lose no data, and must not be misread in silence."""

import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

import planner

LABELS = "item,worker,label\n7,x,clean\n8,x,porn\n"


@pytest.fixture
def policy(run):
    Path("small.csv").write_text(LABELS)
    policy = planner.solve(planner.example("moderation"))
    policy.save("policy.json")
    return policy


def test_fit_takes_no_items_to_overwrite(run, policy):
    assert "unrecognized arguments: --items" in run("fit small.csv --items items.csv", status=2).err


def test_a_starting_file_can_be_written_twice(run):
    for _ in range(2):
        assert run("plan --example moderation --write-toml p.toml").err == "Wrote p.toml\n"


def test_no_order_is_delivered_that_cannot_be_recorded(policy):
    delivered = []
    with pytest.raises(planner.PlannerError, match=r"Cannot write led\.json"):
        planner.place_orders(policy, "small.csv", ledger="led.json", deliver=delivered.append)
    assert delivered == []


def test_the_file_behind_standard_input_is_an_input(run, policy, monkeypatch):
    with open("small.csv") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "also the input" in run("fit - --write-items small.csv", status=1).err
        run("decide policy.json - -o policy.csv")
    assert Path("small.csv").read_text() == LABELS and pl.read_csv("policy.csv").height == 2


def test_a_terminal_shows_control_characters_in_ids(run, policy, monkeypatch):
    Path("odd.csv").write_text('item,label\n"a\x1b[2J\nb",clean\n')
    assert '"a\x1b[2J\nb"' in run("decide policy.json odd.csv").raw
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("decide policy.json odd.csv").raw.splitlines()[1].startswith(r"a\x1b[2J\nb,false,")


def test_the_version(run):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert run("--version").out == f"planner {project['version']}"
