"""The fit's fast paths, each beside a slow and obvious version."""

import numpy as np
import polars as pl
import pytest
from learning.pilots import pilot, pool
from scipy import optimize, special, stats

import planner
from planner.learning import expectation, population
from planner.learning.label_data import read_label_data
from planner.learning.textbook import Textbook, pool_prior


@pytest.mark.parametrize("per_item", [3, 16, 17, 40])
@pytest.mark.parametrize("hold", [0.0, 0.4])
def test_the_tally_matches_a_loop_in_logarithms(per_item, hold, monkeypatch):
    monkeypatch.setattr(expectation, "SMALLEST_CHUNK", 5)
    random = np.random.default_rng(0)
    labels, truth = pilot(pool(40, classes=3), 21, per_item, (0.5, 0.3, 0.2))
    data = read_label_data(labels, truth[:8], None, None)
    likelihood = random.uniform(0.3, 1, (len(data.workloads), 3, 3, 2))
    priors, anchors = random.dirichlet(np.ones(6), 4), random.dirichlet(np.ones(3), 21)
    beliefs, counts, totals = np.empty((21, 6)), np.zeros_like(likelihood), np.zeros_like(priors)
    tally = expectation.expect(
        data, likelihood, priors, anchor=expectation.Anchor(anchors, hold), beliefs=beliefs
    )
    for item in range(21):
        own = [(data.annotator[n], data.answer[n]) for n in np.flatnonzero(data.item == item)]
        logs = np.log(priors[data.truth[item]]).reshape(3, 2) + sum(np.log(likelihood[cell]) for cell in own)
        belief = special.softmax(logs)
        belief = (1 - hold) * belief + hold * anchors[item][:, None] * special.softmax(logs, axis=1)
        assert beliefs[item] == pytest.approx(belief.ravel())
        totals[data.truth[item]] += belief.ravel()
        for cell in own:
            counts[cell] += belief
    assert tally.labels == pytest.approx(counts) and tally.items == pytest.approx(totals)


def test_inverting_many_matrices_matches_numpy():
    roots = np.random.default_rng(0).standard_normal((3, 7, 5, 9))
    matrices = roots @ roots.swapaxes(2, 3)
    inverses, log_determinants = population._invert(np.moveaxis(matrices, 1, 3).copy())
    assert np.moveaxis(inverses, 3, 1) == pytest.approx(np.linalg.inv(matrices))
    assert log_determinants == pytest.approx(np.linalg.slogdet(matrices)[1])


def test_a_workers_posterior_matches_sampling_from_the_population():
    random, ease = np.random.default_rng(0), np.array([-1.0, 1.0])
    asked = random.poisson(3, (4, 200)).astype(float)
    right = random.binomial(asked.astype(int), random.beta(5, 1.5, 200)).astype(float)
    fitted = population.Population(200, 2, ease)
    for _ in range(100):
        fitted.update(right, asked)
    sizes = np.rint(40_000 * fitted._shares).astype(int)
    kinds = zip(fitted._mean, fitted._spread, sizes, strict=True)
    traits = np.vstack([random.multivariate_normal(*kind) for kind in kinds])
    chance = special.expit(traits[:, [0, 0, 1, 1]] + traits[:, 2:] * np.tile(ease, 2))
    weights = special.softmax(np.log(chance) @ right + np.log1p(-chance) @ (asked - right), axis=0)
    assert np.abs(fitted.accuracy - chance.T @ weights).mean() < 0.01
    assert fitted.newcomer() == pytest.approx(chance.mean(axis=0), abs=0.015)


def test_item_probabilities_are_the_policys_own():
    labels, _ = pilot(pool(15, classes=3), 200, 4, (0.5, 0.3, 0.2), spread=1)
    fitted = planner.fit(labels)
    decided = (
        planner.solve(fitted.problem(planner.Payoffs.for_errors(range(3)), cost=1, max_labels=1))
        .decide_table(labels)
        .sort("item")
    )
    assert fitted.items["p_2"].to_numpy() == pytest.approx(decided["p_2"].to_numpy())


def test_the_pools_prior_is_the_beta_binomial_of_greatest_likelihood():
    random = np.random.default_rng(0)
    asked = random.integers(0, 30, 2_000)
    right = random.binomial(asked, random.beta(8, 2, 2_000))
    slow = optimize.minimize(
        lambda logs: -stats.betabinom.logpmf(right, asked, *np.exp(logs)).sum(), [1, 1], method="Nelder-Mead"
    )
    assert pool_prior(right[:, None], asked[:, None])[0] == pytest.approx(np.exp(slow.x), rel=0.02)


def test_the_stardust_table_counts_gold_and_shares_count_labels():
    labels = [(i, "ann", "track" if i < 4 else "blank") for i in range(8)] + [
        (7, "bob", "unsure"),
        (9, "bob", "blank"),
    ]
    gold, uniform = {i: "track" if i < 5 else "blank" for i in range(7)}, {"track": (1, 1), "blank": (1, 1)}
    crowd = planner.crowd_from_gold([row for row in labels if row[2] != "unsure"], gold, skill_prior=uniform)
    assert crowd.accuracy("ann") == pytest.approx({"track": 5 / 7, "blank": 3 / 4})
    assert crowd.accuracy("bob") == pytest.approx({"track": 0.5, "blank": 0.5})
    assert crowd.shares == pytest.approx([8 / 9, 1 / 9, 0])
    assert planner.crowd_from_gold(labels, gold).answers == ("blank", "track", "unsure")
    with pytest.raises(planner.PlannerError, match="no gold"):
        planner.crowd_from_gold(labels, None)


def test_by_default_an_untested_worker_has_the_pools_skill():
    labels, truth = pilot(pool(30, 0.88, 0.92), 500, 5)
    late = pl.DataFrame({"item": [999], "worker": [99], "label": [0]})
    assert planner.crowd_from_gold(pl.concat([labels, late]), truth).accuracy(99)[0] == pytest.approx(
        0.9, abs=0.02
    )
    assert planner.crowd_from_gold(labels.drop("worker"), truth).accuracy()[0] == pytest.approx(0.9, abs=0.02)


def test_cross_fitted_skills_match_a_count_without_the_item():
    labels, truth = pilot(pool(4), 30, 4)
    data = read_label_data(labels, truth, None, None)
    textbook = Textbook(data)
    prior = dict(enumerate(textbook.prior.tolist()))
    without = planner.crowd_from_gold(labels, truth[1:], skill_prior=prior)
    assert textbook.cross_fitted()[:4] == pytest.approx(without.confusion[data.annotator[:4], :, 0])


def test_with_little_gold_textbook_skills_come_from_all_the_labels():
    accuracy = pool(10, 0.6, 0.95)
    labels, truth = pilot(accuracy, 3_000, 6)
    crowd = Textbook(read_label_data(labels, truth[:5], None, None)).crowd()
    assert np.array([list(crowd.accuracy(w).values()) for w in range(10)]) == pytest.approx(
        accuracy, abs=0.06
    )
