"""Values worked out by exact enumeration, for the moderation and Stardust problems."""

import pytest
from problems import crowd, moderation, skill

import planner


def test_accepting_beats_rejecting_above_odds_of_50_and_pays_from_100():
    policy = planner.solve(moderation(max_labels=0))
    actions = [policy.decide(prior={"clean": odds, "porn": 1}).action for odds in (49.99, 50.01)]
    assert actions == ["reject", "accept"]
    assert policy.decide(prior={"clean": 100, "porn": 1}).value == pytest.approx(0, abs=1e-12)


def test_one_clean_label_makes_the_odds_90():
    probabilities = planner.solve(moderation()).decide(["clean"]).probabilities
    assert probabilities["clean"] / probabilities["porn"] == pytest.approx(90)


def test_one_label_cannot_make_the_payoff_positive_and_two_can():
    values = planner.value_of_labels(moderation(), up_to=4)
    assert values.payoff == pytest.approx([-0.952381, -0.190476, 0.4, 0.403810, 0.723238], abs=1e-6)
    assert values.net == pytest.approx([p - 0.05 * k for k, p in enumerate(values.payoff)])
    assert (values.fewest_positive, values.fewest_profitable, values.best) == (2, 2, 4)


def test_from_odds_of_5_one_label_is_worthless_and_two_are_not():
    prior = {"clean": 5, "porn": 1}
    values = planner.value_of_labels(moderation(), up_to=4, prior=prior)
    assert values.payoff == pytest.approx([-0.833333, -0.833333, -0.15, 0.248333, 0.292833], abs=1e-6)
    stops = [planner.solve(moderation(max_labels=cap)).decide(prior=prior).stop for cap in (1, 2, None)]
    assert stops == [True, False, False]


@pytest.mark.parametrize(("cap", "value"), [(1, -0.2404762), (2, 0.3066667), (5, 0.5844638)])
def test_capped_values(cap, value):
    assert planner.solve(moderation(max_labels=cap)).value == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize(
    ("cost", "value", "labels", "odds"),
    [(0.05, 0.6978765, 4.12190, (0.05520, 1199.2)), (0.01, 0.8872686, 5.49048, (0.008879, 6014.7))],
)
def test_uncapped_values(cost, value, labels, odds):
    policy = planner.solve(moderation(cost=cost))
    (thresholds,) = policy.thresholds()
    assert policy.value == pytest.approx(value, abs=5e-6)
    assert policy.forecast().value == pytest.approx(value, abs=1e-7)
    assert policy.forecast().labels == pytest.approx(labels, abs=1e-5)
    assert thresholds.odds == pytest.approx(odds, rel=3e-4)
    assert thresholds.certainty_ratio == pytest.approx([o / 20 for o in odds], rel=3e-4)
    assert thresholds.probability == pytest.approx([o / (1 + o) for o in odds], rel=3e-4)
    assert (thresholds.of, thresholds.below, thresholds.above) == ("clean", "reject", "accept")
    assert policy.thresholds("porn")[0].odds == pytest.approx([1 / o for o in reversed(odds)], rel=3e-4)


def test_an_unnamed_mixture_is_its_mean():
    kinds = [(0.7, skill(0.9, 0.8)), (0.3, skill(0.5, 0.5))]
    hidden = planner.solve(moderation(planner.Crowd.from_mixture(kinds)))
    assert (round(hidden.value, 3), round(hidden.forecast().labels, 1)) == (0.465, 7.6)
    named = planner.Crowd.from_workers({w: kinds[w >= 700][1] for w in range(1000)})
    assert round(planner.solve(moderation(named)).value, 3) == 0.613
    unnamed = planner.solve(moderation([planner.Source(named, cost=0.05, identified=False)]))
    assert unnamed.value == pytest.approx(hidden.value)


def test_stardust():
    policy = planner.solve(planner.example("stardust"))
    assert policy.forecast().value == pytest.approx(-3.770605, abs=1e-6)
    assert policy.value == pytest.approx(-3.770605, rel=1e-5)
    assert policy.forecast().labels == pytest.approx(3.36154, abs=1e-5)
    assert planner.certainty_ratio(0.99, prior=50 / 1.5e6) == pytest.approx(2_969_901)
    tested = planner.Crowd.from_tests({"ann": {"track": (4, 5), "blank": (5, 5)}})
    assert tested.accuracy("ann")["track"] == pytest.approx(5 / 7)


def test_a_worker_worse_than_chance_is_as_useful_as_their_mirror():
    assert planner.solve(moderation(crowd(0.1, 0.2))).value == pytest.approx(0.6978765, abs=5e-6)
