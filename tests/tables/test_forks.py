"""A forked process reads tables or is refused at once. Each case needs a parent of its own."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, planner
{parent}
for _ in range({generations}):
    if os.fork():
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
import planner.tables
try:
    print(planner.tables.read_labels([("a", "ann", "x")]).summary())
except planner.PlannerError as error:
    print(error)
"""
STARTED = "import polars; polars.Series([2, 1]).sort()"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists threads, and forks by default")
@pytest.mark.parametrize(
    ("parent", "generations", "expected"),
    [("", 1, "1 label"), ("import polars", 1, "1 label"), (STARTED, 1, "'spawn'"), (STARTED, 2, "'spawn'")],
)
def test_a_child_is_refused_only_if_polars_had_started(parent, generations, expected):
    program = PROGRAM.format(parent=parent, generations=generations)
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert expected in ran.stdout
