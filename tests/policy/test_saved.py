import json
import subprocess
import sys
from pathlib import Path

import pytest
from problems import hard_crowd, moderation

import planner
from planner import PlannerError


@pytest.fixture
def path(tmp_path):
    planner.solve(moderation()).save(tmp_path / "policy.json")
    return tmp_path / "policy.json"


@pytest.mark.parametrize("problem", [moderation(), moderation(hard_crowd(5), max_labels=3)])
def test_a_saved_policy_decides_without_numba(problem, tmp_path):
    planner.solve(problem, max_spend=0.1).save(tmp_path / "policy.json")
    program = (
        "import sys, planner; policy = planner.load(sys.argv[1]);"
        "policy.decide(['clean'], available=['w1'], pending=1, prior={'clean': 1, 'porn': 1});"
        "policy.decide_table([('a', 'w1', 'porn')]); print({'numba', 'scipy'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program, tmp_path / "policy.json"], text=True).strip()
        == "set()"
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_survives_being_reformatted(path, encoding):
    before = planner.load(path).decide(["porn"])
    text = json.dumps(json.loads(path.read_text(), parse_int=float), indent=4, sort_keys=True).replace(
        "-100.0", "-100"
    )
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert planner.load(path).decide(["porn"]) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: "[1, 2]", "not a policy file"),
        (lambda text: text.replace("-100.0", "-50"), "edited or damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3.*Upgrade"),
        (lambda text: text.replace("planner policy", "planner crowd"), "it is a label-planner crowd file"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(path, damage, message):
    path.write_text(damage(path.read_text()))
    with pytest.raises(PlannerError, match=message):
        planner.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before = path.read_bytes()

    def disk_full(scratch, text, **_):
        scratch.write_bytes(text[:10].encode())
        raise OSError("disk full")

    monkeypatch.setattr(Path, "write_text", disk_full)
    with pytest.raises(OSError, match="disk full"):
        planner.solve(moderation(cost=0.01)).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
