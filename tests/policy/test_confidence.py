"""A judge's confidence is evidence at every door, and an answer that the pilot never saw stops nothing."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from problems import moderation, skill

import planner
from planner import Label, PlannerError
from planner.model.crowd import Confidence

# [class, answer, band]: a right answer is usually sure, and a wrong one is not.
BANDS = np.array([[[0.2, 0.8], [0.9, 0.1]], [[0.9, 0.1], [0.3, 0.7]]])
PLAIN = planner.Crowd.from_workers({"judge": skill(0.9, 0.8)})
JUDGE = replace(
    PLAIN,
    confidence=Confidence(
        np.array([[0.7], [0.6]]), np.array([0.0, 1.0]), np.tile(BANDS[:, None], (2, 1, 1, 1, 1))
    ),
)


def odds(probability):
    return (1 - probability) / probability


@pytest.mark.parametrize(
    ("answer", "confidence", "ratio"),
    [("clean", 0.9, 4.5 * 8), ("clean", 0.7, 4.5 * 2 / 9), ("clean", None, 4.5), ("porn", 0.65, 1 / 8 / 7)],
)
def test_every_door_weighs_a_confidence_by_bayes_rule(answer, confidence, ratio, tmp_path):
    planner.solve(moderation(JUDGE, cost=0.01)).save(tmp_path / "policy.json")
    policy = planner.load(tmp_path / "policy.json")
    label = Label(answer, confidence=confidence)
    table = pl.DataFrame(
        {"item": ["a"], "label": [answer], "confidence": pl.Series([confidence], dtype=pl.Float64)}
    )
    done = planner.run(policy, ["a"], fetch=lambda _: label, journal=tmp_path / "run.jsonl")
    frames = (
        policy.decide_table(table),
        done.decisions,
        policy.decide_table(done.labels),
        policy.decide_table(tmp_path / "run.jsonl"),
    )
    found = [policy.decide([label], **more).probabilities["porn"] for more in ({}, {"stakes": 1})]
    found += [frame["p_porn"].item() for frame in frames]
    assert [odds(p) for p in found] == pytest.approx([20 * ratio] * 6)


def test_the_plan_values_a_judge_for_its_confidence():
    joint = np.array([[0.9, 0.1], [0.2, 0.8]])[..., None] * BANDS * (np.array([20, 1]) / 21)[:, None, None]
    exact = np.einsum("kab,kc->abc", joint, [[1, -1], [-100, 0]]).max(axis=2).sum() - 0.01
    policy = planner.solve(moderation(JUDGE, cost=0.01))
    assert (policy.value, policy.forecast().value) == pytest.approx((exact, exact))
    assert planner.simulate(policy, items=200_000)["value"].mean() == pytest.approx(exact, abs=0.03)
    assert exact > planner.solve(moderation(PLAIN, cost=0.01)).value + 0.3


def test_repeats_keep_the_mean_confidence_of_the_commonest_answer():
    policy = planner.solve(moderation(JUDGE))
    said = [("clean", 0.6), ("clean", 0.9), ("porn", 0.1)]
    once = policy.decide([Label("clean", confidence=0.75)])
    assert policy.decide([Label(answer, confidence=confidence) for answer, confidence in said]) == once
    table = policy.decide_table([("a", "judge", answer, "crowd", confidence) for answer, confidence in said])
    assert table["p_porn"].item() == pytest.approx(once.probabilities["porn"])


@pytest.mark.parametrize(
    ("confidence", "message"), [(93, "pilot's scale runs from 0 to 1"), ("high", "number")]
)
def test_a_confidence_that_cannot_be_used_is_an_error(confidence, message, tmp_path):
    policy = planner.solve(moderation(JUDGE, cost=0.01))
    label = Label("clean", confidence=confidence)
    with pytest.raises(PlannerError, match=message):
        policy.decide([label])
    with pytest.raises(PlannerError, match=message):
        policy.decide_table({"item": ["a"], "label": ["clean"], "confidence": [confidence]})
    with pytest.raises(PlannerError, match=message):
        planner.run(policy, ["a"], fetch=lambda _: label, journal=tmp_path / "run.jsonl")


@pytest.fixture(scope="module")
def fitted_policy():
    random = np.random.default_rng(0)
    truth = random.random(200) < 0.3
    rows = [
        (item, f"w{worker}", "porn" if porn != (random.random() < 0.15) else "clean")
        for item, porn in enumerate(truth)
        for worker in random.permutation(40)[:4]
    ]
    return planner.solve(planner.fit(rows).problem(moderation().payoffs, cost=0.05, max_labels=4))


def test_an_answer_first_seen_after_the_pilot_uses_a_label_and_says_nothing(fitted_policy, tmp_path, caplog):
    policy = fitted_policy
    alone = policy.decide([("w1", "porn")])
    assert policy.decide([("w1", "porn"), ("w2", "refused")]).probabilities == alone.probabilities
    assert "'refused', which its pilot never did" in caplog.text
    row = policy.decide_table([("a", "w1", "porn"), ("a", "w2", "refused")]).row(0, named=True)
    assert (row["labels"], row["p_porn"]) == (2, pytest.approx(alone.probabilities["porn"]))
    assert policy.decide(["refused"] * 4).reason == "cap reached"
    replies = iter(["refused"])
    done = planner.run(
        policy, range(3), fetch=lambda _: next(replies, "clean"), journal=tmp_path / "run.jsonl"
    )
    assert done.finished and done.labels["label"][0] == "refused"


def test_answers_that_are_all_new_are_of_another_question(fitted_policy, tmp_path):
    with pytest.raises(PlannerError, match="Use the same names"):
        fitted_policy.decide_table([(item, "w1", "yes") for item in range(30)])
    endless = planner.solve(replace(fitted_policy.problem, max_labels=None))
    for _ in range(2):
        with pytest.raises(PlannerError, match="in a row"):
            planner.run(endless, range(30), fetch=lambda _: "yes", journal=tmp_path / "run.jsonl")
    assert planner.run(endless, range(30), fetch=lambda _: "clean", journal=tmp_path / "run.jsonl").finished
