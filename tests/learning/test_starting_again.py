"""Fitting again from an earlier fit, as a campaign does in every wave."""

import numpy as np
import polars as pl
import pytest
from learning.pilots import judges, pilot, pool

import planner
from planner.cli import main
from planner.learning.estimation import estimate
from planner.learning.reading import read_label_data


def first(table, items):
    return table.filter(pl.col("item") < items)


def test_a_start_reaches_the_same_fit_in_far_fewer_steps():
    labels, truth = pilot(pool(60), 3_300, 4, spread=1)
    earlier = estimate(read_label_data(first(labels, 3_000), truth[:50], None, None))
    data = read_label_data(labels, truth[:50], None, None)
    cold = estimate(data)
    warm = estimate(data, start=earlier.parameters)
    assert warm.converged and warm.steps < cold.steps / 2
    assert warm.objective == pytest.approx(cold.objective, abs=2)
    assert np.abs(warm.class_beliefs - cold.class_beliefs).mean() < 0.01


def test_a_loaded_fit_starts_as_the_one_that_was_saved_whoever_has_come_or_gone(tmp_path):
    labels, truth = judges([0.5, 1, 1.5], 600, confident=True)
    earlier = planner.fit(first(labels, 400).filter(pl.col("source") != "judge 0"), first(truth, 400))
    earlier.save(tmp_path / "crowd.json")
    warm, loaded = (
        planner.fit(labels, truth, start=start)
        for start in (earlier, planner.load_fit(tmp_path / "crowd.json"))
    )
    assert np.array_equal(warm.crowds["judge 0"].replies, loaded.crowds["judge 0"].replies)
    cold = planner.fit(labels, truth)
    assert warm.crowds["judge 0"].accuracy() == pytest.approx(cold.crowds["judge 0"].accuracy(), abs=0.01)


def test_a_start_takes_in_a_new_answer_and_newly_injected_gold():
    labels, _ = pilot(pool(20, 0.7, 0.8), 600, 5, (0.9, 0.1))
    tests, gold = pilot(pool(20, 0.98, 0.99), 120, 5, (0.5, 0.5), seed=1)
    after = pl.col("item") + 600
    skipped = pl.DataFrame({"item": [0], "worker": [99], "label": [-1]})
    later = pl.concat([labels, tests.with_columns(after), skipped]), gold.with_columns(after)
    warm = planner.fit(*later, start=planner.fit(labels))
    assert warm.prior == pytest.approx(planner.fit(*later, classes=[0, 1]).prior, abs=0.01)
    assert warm.parameters.grid.gold_apart and warm.prior == pytest.approx(
        planner.fit(labels).prior, abs=0.03
    )


def test_a_start_of_other_classes_is_refused():
    labels, _ = pilot(pool(10), 100, 3)
    with pytest.raises(planner.PlannerError, match="start has the classes 0, 1, not 1, 0"):
        planner.fit(labels, classes=[1, 0], start=planner.fit(labels))
    with pytest.raises(planner.PlannerError, match="start"):
        planner.fit(labels, start="crowd.json")


def test_the_command_starts_from_a_file_and_takes_an_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pilot(pool(10, classes=3), 100, 3, (0.5, 0.3, 0.2))[0].write_csv("labels.csv")
    assert main(["fit", "labels.csv", "--ordered", "-o", "first.json"]) == 0
    assert main(["fit", "labels.csv", "--start", "first.json", "-o", "second.json"]) == 0
    assert planner.load_fit("second.json").parameters.grid.ordered


@pytest.mark.parametrize("seed", range(4))
def test_waves_of_labels_that_stop_early_with_gold_on_the_doubtful_items_stay_near_the_truth(seed):
    accuracy = pool(25, 0.75, 0.95)
    labels, truth = pilot(accuracy, 1_000, 6, (0.8, 0.2), spread=0.7, seed=seed)
    turn = pl.int_range(pl.len()).over("item")
    lead = (2 * pl.col("label") - 1).cum_sum().over("item")
    # Stop at one "no" or at a lead of two for "yes", apart from the first 60 items, which get three labels.
    done = ((lead == -1) | (lead == 2)).cum_max().shift(fill_value=False).over("item")
    bought = labels.filter(pl.when(pl.col("item") < 60).then(turn < 3).otherwise(~done))
    doubtful = bought.group_by("item").len().filter(pl.col("len") >= 5)["item"].to_list()
    gold = truth.filter((pl.col("item") < 10) | pl.col("item").is_in(doubtful))
    found = None
    for items in (60, 100, 170, 300, 500, 1_000):
        data = read_label_data(first(bought, items), first(gold, items), [0, 1], None)
        found = estimate(data, gold_apart=False, start=found and found.parameters)
        assert found.converged and found.prevalence[1] == pytest.approx(
            first(truth, items)["label"].mean(), abs=0.1
        )
    right = (labels["label"] == truth["label"].gather(labels["item"])).mean()
    assert found.prevalence @ list(found.crowds()[0].accuracy().values()) == pytest.approx(right, abs=0.04)
    assert found.prevalence[1] == pytest.approx(truth["label"].mean(), abs=0.05)
