from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from planner.cli import main


class Ran(NamedTuple):
    status: int
    out: str  # with line wrapping undone
    err: str
    raw: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, and insist on its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        code = main([*line.split(), *more])
        out, err = capsys.readouterr()
        assert code == status, err
        return Ran(code, " ".join(out.split()), err, out)

    return run


@pytest.fixture
def pilot(tmp_path):
    """labels.csv and gold.csv: 150 items, each labelled by five of twelve workers. w0 is a spammer."""
    random = np.random.default_rng(0)
    names, truth = ["clean", "porn"], (random.random(150) < 0.3).astype(int)
    rows = [
        (f"i{item}", f"w{worker}", names[(answer ^ (random.random() < 0.15)) * (worker > 0)])
        for item, answer in enumerate(truth)
        for worker in random.permutation(12)[:5]
    ]
    pl.DataFrame(rows, ["item", "worker", "label"], orient="row").write_csv(tmp_path / "labels.csv")
    gold = {"item": [f"i{item}" for item in range(150)], "label": [names[answer] for answer in truth]}
    pl.DataFrame(gold).write_csv(tmp_path / "gold.csv")
