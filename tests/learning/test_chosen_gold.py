"""Gold as people really come by it: flagged, disputed, easy, picked by class, or injected."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from learning.pilots import pilot, pool

import planner

PAYOFFS = {0: {0: 0, 1: -1}, 1: {0: -5, 1: 0}}
ACCURACY = pool(30, 0.75, 0.92)
SHARES = (0.81, 0.19)
RIGHT = pl.when(pl.col("label") == 1).then("flagged").otherwise(1 - pl.col("flagged"))
WAYS = {
    "random": lambda items: items.head(50),
    "flagged": lambda items: items.sort(-pl.col("flagged"), maintain_order=True).head(50),
    "all that were flagged": lambda items: items.filter(pl.col("flagged") > 0.5),
    "disputed": lambda items: items.sort((pl.col("flagged") - 0.5).abs(), maintain_order=True).head(50),
    "easy": lambda items: items.sort(-RIGHT, maintain_order=True).group_by("label").head(25),
    "by class": lambda items: items.group_by("label").head(25),
}


def cost_on(fitted, labels, truth):
    """Of the best action after all of an item's labels."""
    policy = planner.solve(fitted.problem(PAYOFFS, cost=1, max_labels=1))
    actions = policy.decide_table(labels).sort("item")["action"].to_numpy()
    classes = truth.sort("item")["label"].to_numpy()
    return np.mean((actions != classes) * np.where(classes, 5, 1))


@cache
def world(seed):
    labels, truth = pilot(ACCURACY, 800, 6, SHARES, spread=1, seed=seed)
    flagged = labels.group_by("item").agg(flagged=pl.col("label").mean())
    later = pilot(ACCURACY, 10_000, 6, SHARES, spread=1, seed=100)
    return labels, truth.join(flagged, on="item", maintain_order="left"), later


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("way", WAYS)
def test_however_gold_was_chosen_it_leaves_the_prevalence_and_the_cost_alone(way, seed):
    labels, items, later = world(seed)
    fitted = planner.fit(labels, WAYS[way](items).select("item", "label"))
    blind = planner.fit(labels)
    assert abs(fitted.prior[1] - 0.19) < abs(blind.prior[1] - 0.19) + 0.03
    assert cost_on(fitted, *later) < 1.1 * cost_on(blind, *later)


def test_gold_on_flagged_items_shows_false_alarms_that_no_number_of_labels_could():
    labels, truth = pilot(pool(20, 0.9, 0.95), 2_000, 5, (0.95, 0.05), seed=3)
    fooling = truth.filter((pl.col("label") == 1) & (pl.col("item") % 2 == 0))["item"].to_list()
    truth = truth.with_columns(label=pl.when(pl.col("item").is_in(fooling)).then(0).otherwise("label"))
    flagged = labels.group_by("item").agg(pl.col("label").mean()).filter(pl.col("label") > 0.5)
    fitted = planner.fit(labels, truth.join(flagged, on="item", how="semi"))
    policy = planner.solve(fitted.problem(PAYOFFS, cost=1, max_labels=1))
    assert policy.decide([(worker, 1) for worker in range(5)]).probabilities[1] == pytest.approx(
        0.5, abs=0.12
    )
    # No gold shows that the unflagged items hide none.
    assert truth["label"].mean() < fitted.prior[1] < 0.7 * flagged.height / truth.height


def search(share, seed):
    """Real items whose rare class is often missed, then plain test items of each class, and their gold."""
    real, truth = pilot(np.tile([0.93, 0.6], (30, 1)), 3_000, 6, (1 - share, share), spread=0.5, seed=seed)
    tests, gold = pilot(np.tile([0.97, 0.96], (30, 1)), 200, 6, (0.5, 0.5), seed=seed + 10)
    after = pl.col("item") + 3_000
    return real, truth, pl.concat([real, tests.with_columns(after)]), gold.with_columns(after)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0.03, 0.12])
def test_injected_easy_items_lose_none_of_the_rare_class(share, seed):
    real, truth, labels, gold = search(share, seed)
    fitted = planner.fit(labels, gold)

    def found(fit):
        return (fit.items["label"][:3_000] * truth["label"]).sum()

    assert fitted.prior[1] == pytest.approx(truth["label"].mean(), rel=0.3)
    assert found(fitted) >= 0.95 * found(planner.fit(real))
    assert fitted.crowd.accuracy()[1] < 0.72


@pytest.mark.parametrize("seed", range(3))
def test_a_search_with_injected_items_is_forecast_to_find_what_it_finds(seed):
    _, _, labels, gold = search(0.03, seed)
    policy = planner.solve(planner.fit(labels, gold).problem(PAYOFFS, cost=1e-4, max_labels=6))
    later, truth = pilot(np.tile([0.93, 0.6], (30, 1)), 20_000, 6, (0.97, 0.03), spread=0.5, seed=100)
    actions = policy.decide_table(later).sort("item")["action"]
    forecast = policy.forecast(items=20_000)
    assert forecast.rates[1][1] == pytest.approx(actions.filter(truth["label"] == 1).mean(), abs=0.15)
    low, high = forecast.interval.accuracy
    assert low < (actions == truth["label"]).mean() < high


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("per_item", "spread"), [(3, 0), (5, 1)])
def test_a_class_of_one_in_a_hundred_is_fitted_near_that_from_a_small_pilot(per_item, spread, seed):
    labels, truth = pilot(pool(30, 0.75, 0.95), 1_000, per_item, (0.99, 0.01), spread=spread, seed=seed)
    assert 0.004 < planner.fit(labels, truth[:100], classes=[0, 1]).prior[1] < 0.03
