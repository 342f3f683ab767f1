import math

import numpy as np
import pandas as pd
import pytest
from problems import PAYOFFS, crowd, hard_crowd, moderation, skill

import planner
from planner import Crowd, Payoffs, PlannerError, Source


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: moderation(prior={"clean": 20, "pron": 1}), r"prior.*'pron'. Did you mean 'porn'"),
        (lambda: moderation(prior={"clean": 20}), "prior has nothing for the class 'porn'"),
        (lambda: moderation(prior=[20, 1]), r"prior is \[20, 1\]; give it by name"),
        (lambda: moderation(prior=skill(math.nan, 1)), r"prior\['clean'\] is nan"),
        (lambda: moderation(prior=skill(-1, 1)), r"prior\['clean'\] is -1; it must be 0 or more"),
        (lambda: moderation(prior=skill(0, 0)), "all zeros"),
        (lambda: moderation(cost=-0.05), "cost is -0.05; it must be 0 or more"),
        (lambda: moderation(cost="0.05"), "cost is '0.05'; it must be a finite number"),
        (lambda: moderation(max_labels=2.5), "max_labels is 2.5; it must be a whole number"),
        (lambda: moderation(max_labels=10**6), "from 0 to 1,000"),
        (lambda: moderation([Source(crowd(), cost=1)] * 2), "a name of its own"),
        (lambda: moderation(Crowd.from_accuracy({"clean": 0.9, "prn": 0.8})), "crowd.*Did you mean 'porn'"),
        (lambda: Source(skill(0.9, 0.8), cost=1), "Crowd.from_accuracy"),
        (
            lambda: Payoffs({"a": {"x": 1, "y": math.inf}, "b": {"x": 0, "y": 1}}),
            r"payoffs\['a'\]\['y'\] is inf",
        ),
        (
            lambda: Payoffs({"a": {"x": 1}, "b": {"x": 0, "y": 1}}),
            r"payoffs\['a'\] has nothing for the action 'y'",
        ),
        (lambda: Payoffs({"a": {"x": 1}, "A": {"x": 0}}), "the same class"),
        (lambda: Payoffs(pd.DataFrame([[0, -1], [-100, 0]])), "by row or by column"),
        (lambda: Payoffs.from_matrix([[0, -1]], classes="ab", actions="xy"), "shape"),
        (lambda: planner.value_of_labels(planner.solve(moderation())), "give a planner.Problem"),
        (lambda: Payoffs.for_errors(range(101)), "the limit is 100"),
        (lambda: crowd(90, 80), r"accuracy\['clean'\] is 90; it must be from 0 to 1"),
        (lambda: crowd({"clean": 0.8, "porn": 0.1}, 0.8), "sums to 0.9; it must sum to 1"),
        (lambda: crowd({"clean": 0.9, "pron": 0.1}, 0.8), "Did you mean 'porn'"),
        (lambda: Crowd.from_beta(skill((9, 0), (1, 1))), "above 0"),
        (lambda: Crowd.from_mixture([0.7, skill(0.9, 0.8)]), "give pairs"),
        (lambda: Crowd.from_workers({7: skill(1, 1), "7": skill(1, 1)}), "twice"),
        (lambda: Crowd.from_workers({"ann": skill(1, 1)}, shares={"anne": 1}), "Did you mean 'ann'"),
        (lambda: Crowd.from_tests({"ann": skill((6, 5), (1, 1))}), "right cannot exceed asked"),
        (lambda: planner.solve(moderation(payoffs=None)), "no payoffs"),
        (
            lambda: moderation(
                [Source(hard_crowd(), cost=1, name="a"), Source(hard_crowd(weights=(0.1, 0.1, 0.8)), cost=1)]
            ),
            "different fits",
        ),
    ],
)
def test_bad_input_names_the_field_and_the_cure(state, message):
    with pytest.raises(PlannerError, match=message):
        state()


def test_every_way_to_state_unnamed_workers_comes_to_their_mean():
    crowds = [
        Crowd.from_beta(skill((9, 1), (4, 1))),
        Crowd.from_draws(skill([0.85, 0.95], np.array([0.7, 0.9]))),
        Crowd.from_draws([skill(0.85, 0.9), {"Porn": 0.7, "clean": 0.95}]),
        Crowd.from_mixture([(3, skill(1, 0.9)), (1, crowd(0.6, 0.5))]),
        Crowd.from_workers({"a": skill(1, 0.9), "b": skill(0.6, 0.5)}, shares={"b": 1, "a": 3}),
    ]
    for stated in crowds:
        assert stated.accuracy() == pytest.approx(skill(0.9, 0.8))


def test_numpy_numbers_and_booleans():
    assert sum(moderation(prior=skill(np.uint8(200), np.uint8(57))).prior.values()) == pytest.approx(1)
    sources = [Source(Crowd.from_accuracy({0: np.float32(0.9), 1: 0.8}), cost=0.01)]
    policy = planner.solve(planner.Problem(Payoffs.for_errors([0, 1]), prior={0: 1, 1: 1}, sources=sources))
    assert policy.decide([True]).action == 1


def test_the_order_and_case_of_names_do_not_matter():
    stated = Crowd.from_accuracy({"PORN": 0.8, " Clean": 0.9})
    problem = planner.Problem(PAYOFFS, prior={"porn": 1, "Clean": 20}, sources=[Source(stated, cost=0.05)])
    assert planner.solve(problem).decide(["clean"]) == planner.solve(moderation()).decide(["CLEAN"])


def test_a_joint_skill_prior_matches_a_mixture_of_betas():
    def beta(p, a, b):
        return p ** (a - 1) * (1 - p) ** (b - 1) * math.gamma(a + b) / math.gamma(a) / math.gamma(b)

    def chance(right, wrong, a, b):
        return math.exp(
            math.lgamma(a + right) + math.lgamma(b + wrong) - math.lgamma(a + b + right + wrong)
            + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
        )  # fmt: skip

    kinds = [(0.7, 9, 1.5), (0.3, 0.5, 0.5)]  # careful on both classes, or on neither

    def density(p):
        return sum(share * beta(p["track"], a, b) * beta(p["blank"], a, b) for share, a, b in kinds)

    def exact(track, blank):
        weights = [
            s * chance(track[0], track[1] - track[0], a, b) * chance(blank[0], blank[1] - blank[0], a, b)
            for s, a, b in kinds
        ]
        return np.average([(track[0] + a) / (track[1] + a + b) for _, a, b in kinds], weights=weights)

    table = planner.skill_table(5, classes=["track", "blank"], skill_prior=density)
    assert table.height == 36
    for track, blank, accuracy, _ in table.rows():
        assert accuracy == pytest.approx(exact((track, 5), (blank, 5)), rel=1e-6)
    results = {"ann": {"track": (0, 0), "blank": (3, 20)}, "bob": {"track": (480, 500), "blank": (9, 9)}}
    tested = Crowd.from_tests(results, skill_prior=density)
    for worker, own in results.items():
        assert tested.accuracy(worker)["track"] == pytest.approx(exact(*own.values()), rel=1e-6)
