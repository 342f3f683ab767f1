"""Someone who has had an item is not asked for it again, even if they gave no label."""

import pytest

import planner

SKILLS = {name: {"fine": skill, "spam": skill} for name, skill in (("a", 0.95), ("b", 0.85))}
ANSWERS = {
    "blank": {"result": []},
    "skipped": {"result": [], "was_cancelled": True},
    "several": {"result": [{"from_name": "verdict", "value": {"choices": ["fine", "spam"]}}]},
    "usable": {"result": [{"from_name": "verdict", "value": {"choices": ["fine"]}}]},
}


@pytest.fixture(scope="module")
def policy():
    payoffs = {"fine": {"keep": 0, "drop": -10}, "spam": {"keep": -10, "drop": 0}}
    source = planner.Source(planner.Crowd.from_workers(SKILLS), cost=0.05)
    return planner.solve(planner.Problem(payoffs, prior={"fine": 1, "spam": 1}, sources=[source]))


def task(number, *answers):
    annotations = [{"completed_by": who, **ANSWERS[answer]} for who, answer in answers]
    return {"id": number, "data": {}, "annotations": annotations}


@pytest.mark.parametrize("answer", ["blank", "skipped", "several"])
def test_a_worker_who_passed_is_not_suggested(policy, answer):
    tasks = [task(1), task(2, ("a", answer)), task(3, ("a", answer), ("b", answer))]
    assert policy.decide_table(tasks).select("worker", "reason", "labels").rows() == [
        ("a", None, 0),
        ("b", None, 0),
        (None, "nobody left", 0),
    ]
    assert policy.rank(tasks, worker="a")["item"].to_list() == [1]


def test_a_later_answer_counts_once(policy):
    tasks = [task(1, ("a", "blank"), ("a", "usable")), task(2, ("a", "usable"))]
    first, second = policy.decide_table(tasks).drop("item", "total").rows()
    assert first == second


def test_a_blank_cell_in_a_plain_table_may_still_be_filled_in(policy):
    assert policy.decide_table([(1, "a", ""), (1, "b", "")])["worker"].to_list() == ["a"]
