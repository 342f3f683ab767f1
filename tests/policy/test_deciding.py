import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from problems import crowd, hard_crowd, moderation, payoffs, pool, regret, skill, three_sources

import planner
from planner import Label, PlannerError

TEAM = planner.Crowd.from_workers({"ann": skill(0.95, 0.9), "bob": skill(0.7, 0.6)})
PROBLEMS = {
    "one skill": moderation(),
    "capped pool": moderation(pool(30), max_labels=4),
    "team": moderation(pool(4)),
    "hard items": moderation(hard_crowd(20), cost=0.02, max_labels=6),
    "rounds": moderation(pool(200), max_rounds=3),
    "sources": three_sources(max_labels=5),
}


def odds(decision):
    return decision.probabilities["clean"] / decision.probabilities["porn"]


def test_known_workers_count_by_their_own_skill_and_others_by_the_pool():
    policy = planner.solve(moderation(TEAM))
    assert odds(policy.decide([("ann", "clean"), ("bob", "porn")])) == pytest.approx(20 * 9.5 * 0.5)
    for label in "clean", ("zed", "clean"), ["zed", "Clean"], Label("clean", source="crowd"):
        assert odds(policy.decide([label])) == pytest.approx(20 * 0.825 / 0.25)
    assert policy.decide({"ann": "clean"}) == policy.decide(iter([Label("clean", worker="ann")]))
    assert policy.certainty_ratio([("ann", "porn")], of="porn") == pytest.approx(18)


def test_repeats_are_one_label_and_a_tie_is_none():
    policy = planner.solve(moderation())
    assert policy.decide([(7, "porn"), ("7", "clean"), (7, "clean")]) == policy.decide(["clean"])
    assert policy.decide([(7, "porn"), (7, "clean")]) == policy.decide()


def test_stopping_has_reasons():
    assert planner.solve(moderation()).decide(["clean"] * 4).reason == "would not pay"
    assert planner.solve(moderation(max_labels=2)).decide(["clean", "porn"]).reason == "cap reached"
    assert planner.solve(moderation(max_rounds=2)).decide(["clean"], rounds_left=0).reason == "no rounds left"
    team = planner.solve(moderation(TEAM))
    assert team.decide([("ann", "clean"), ("bob", "porn")]).reason == "nobody left"
    assert team.decide([("ann", "clean"), ("bob", "porn"), ("bob", "clean")]).reason == "nobody left"
    nobody_free = team.decide([("bob", "clean")], available=["bob"])
    assert (nobody_free.stop, nobody_free.worker, nobody_free.order) == (False, None, {"crowd": 1})
    for size in 12, 102:
        everyone = [(f"w{i}", "clean") for i in range(size)]
        assert planner.solve(moderation(pool(size))).decide(everyone).reason == "nobody left"


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["pron"], {}, "Unknown label 'pron'. Did you mean 'porn'"),
        ("clean", {}, "give a list"),
        ([("a", "b", "c")], {}, r"\(worker, answer\)"),
        ([{"label": "clean"}], {}, "each must be an answer"),
        ([Label("clean", source="crod")], {}, "Did you mean 'crowd'"),
        ([], {"stakes": -1}, "stakes is -1"),
        ([], {"score": 0.3}, "A raw score is not a prior"),
        ([], {"rounds_left": -1}, "rounds_left is -1"),
        ([], {"available": "ann"}, "list of workers"),
        ([], {"pending": {"model": 1}}, "Unknown source 'model'"),
    ],
)
def test_bad_arguments(labels, options, message):
    with pytest.raises(PlannerError, match=message):
        planner.solve(moderation()).decide(labels, **options)


def test_perfect_workers_who_disagree_are_an_error():
    policy = planner.solve(moderation(crowd(1, 1)))
    assert policy.decide(["porn"]).probabilities == skill(0, 1)
    for options in {}, {"stakes": 2}:
        with pytest.raises(PlannerError, match="perfect"):
            policy.decide(["clean", "porn"], **options)
    with pytest.raises(PlannerError, match="item 'b'"):
        policy.decide_table([("a", 1, "porn"), ("b", 1, "porn"), ("b", 2, "clean")])


def test_a_long_run_of_labels_does_not_overflow():
    for problem in PROBLEMS["one skill"], PROBLEMS["hard items"]:
        assert planner.solve(problem).decide(["porn"] * 5000).action == "reject"


def random_labels(problem, items=150):
    random, workers = np.random.default_rng(0), [w for s in problem.sources for w in s.crowd.workers[:6]]
    workers += ["stranger", "another", None]
    answer = lambda: str(random.choice(["clean", "porn"], p=[0.7, 0.3]))  # noqa: E731
    return {
        f"i{i}": [(random.choice(workers), answer()) for _ in range(random.integers(1, 8))]
        for i in range(items)
    }


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("budget", [None, 0.06])
def test_the_table_the_fast_path_and_the_general_path_agree(name, budget, tmp_path):
    policy = planner.solve(PROBLEMS[name], max_spend=budget)
    policy.save(tmp_path / "policy.json")
    loaded, by_item = planner.load(tmp_path / "policy.json"), random_labels(policy.problem)
    rounds = 2 if policy.problem.max_rounds else None
    rows = [(item, *label) for item, labels in by_item.items() for label in labels]
    table = policy.decide_table(
        [rows[i] for i in np.random.default_rng(1).permutation(len(rows))], rounds_left=rounds
    )
    assert table.columns[:3] == ["item", "stop", "action"]
    assert table.height == len(by_item)
    for row in table.rows(named=True):
        options = {"item": row["item"], "rounds_left": rounds}
        fast = policy.decide(by_item[row["item"]], **options)
        assert loaded.decide(by_item[row["item"]], **options) == fast
        for one in fast, policy.decide(by_item[row["item"]], pending={}, **options):
            assert (one.stop, one.action, one.reason) == (row["stop"], row["action"], row["reason"])
            assert (sum(one.order.values()), one.worker) == (row["add"], row.get("worker"))
            expected = pytest.approx((row["p_porn"], row["value"], row["gain"]), rel=1e-7, abs=1e-7)
            assert (one.probabilities["porn"], one.value, one.gain) == expected
    assert loaded.forecast() == policy.forecast()


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_and_names_come_back_as_they_went_in(kind):
    stated = planner.Crowd.from_accuracy({0: 0.9, 1: 0.9})
    problem = planner.Problem(
        planner.Payoffs.for_errors([0, 1]), prior={0: 1, 1: 1}, sources=[planner.Source(stated, cost=0.01)]
    )
    frame = kind({"item": [5, 5, 6], "worker": [1, 2, 1], "label": [1.0, 1.0, 0.0]})
    decided = planner.solve(problem).decide_table(frame, gold={"6": "1"})
    assert type(decided) is type(frame)
    assert pl.DataFrame(decided).select("item", "action", "reason").rows() == [
        (5, 1, "would not pay"),
        (6, 1, "gold"),
    ]


def test_a_plan_that_counts_on_names_says_so_when_there_are_none():
    unnamed = pl.DataFrame({"item": ["a"], "label": ["clean"]})
    with pytest.raises(PlannerError, match="identified=False"):
        planner.solve(moderation(pool(30))).decide_table(unnamed)
    hidden = planner.solve(moderation([planner.Source(pool(30), cost=0.05, identified=False)]))
    assert hidden.decide_table(unnamed)["labels"].to_list() == [1]


def test_sources_follow_from_workers_and_a_model_is_asked_once():
    policy = planner.solve(three_sources())
    assert 0.5 < policy.forecast().labels_by_source["model"] <= 1
    once = policy.decide([("net", "clean")])
    assert "model" not in once.order
    assert policy.decide([Label("clean", source="model")] * 2) == once == policy.decide([("model", "clean")])
    table = pl.DataFrame({"item": ["a", "a"], "label": ["clean", "clean"], "source": ["model", "Model"]})
    assert policy.decide_table(table)["p_porn"][0] == pytest.approx(once.probabilities["porn"])
    two_pools = moderation([planner.Source(crowd(), cost=c, name=n) for n, c in [("a", 0.1), ("b", 0.2)]])
    with pytest.raises(PlannerError, match="could come from any of the sources 'a', 'b'"):
        planner.solve(two_pools).decide(["clean"])


def test_pending_labels_are_not_ordered_again_and_late_ones_count():
    policy = planner.solve(moderation(max_rounds=2))
    size = policy.decide().order["crowd"]
    assert size > 1
    assert policy.decide(pending={"crowd": 1}).order == {"crowd": size - 1}
    covered = policy.decide(pending=size)
    assert (covered.stop, covered.order) == (False, {})
    late = policy.decide(["clean"] * 4 + ["porn"] * 5, rounds_left=0)
    assert (late.stop, late.action) == (True, "reject")
    with pytest.raises(PlannerError, match="rounds_left"):
        policy.decide(["clean"])


def test_any_policy_can_be_told_how_many_rounds_are_left():
    policy, in_rounds = planner.solve(moderation()), planner.solve(moderation(max_rounds=2))
    assert policy.decide(["porn"], rounds_left=2) == in_rounds.decide(["porn"], rounds_left=2)
    assert policy.decide(["porn"], rounds_left=0).reason == "no rounds left"
    table = [("a", "ann", "porn")]
    assert policy.decide_table(table, rounds_left=2).equals(in_rounds.decide_table(table, rounds_left=2))


def test_the_best_available_worker_is_named():
    skills = {
        "lazy": skill(0.55, 0.5),
        "strict": skill(0.6, 0.99),
        "lenient": skill(0.99, 0.6),
        "star": skill(0.99, 0.99),
    }
    policy = planner.solve(
        moderation(planner.Crowd.from_workers(skills | {i: skill(0.8, 0.8) for i in range(200)}))
    )
    assert policy.decide(available=skills).worker == "star"
    assert policy.decide(available=["lazy", "strict", "lenient"]).worker == "strict"
    assert (
        policy.decide([("strict", "porn"), (1, "porn")], available=["lazy", "strict", "lenient"]).worker
        == "lenient"
    )
    settled = ["clean"] * 3
    assert policy.decide(settled).stop == policy.decide(settled, available=["lazy"]).stop is True


def test_a_choice_within_a_team_matches_a_team_of_those_people():
    policy = planner.solve(moderation(TEAM))
    assert policy.decide(available=["bob", "ann"]).worker == policy.decide().worker
    assert policy.decide(available=["bob", "ann"]).value == pytest.approx(policy.value, abs=1e-4)


def test_ranking_open_items():
    policy = planner.solve(moderation(pool(200)))
    rows = [("settled", w, "clean") for w in "abcde"] + [("theirs", "w1", "porn"), ("half", "a", "clean")]
    ranked = policy.rank(rows, items={"item": ["new", "dear"], "stakes": [1, 50]})
    assert ranked["item"][0] == "dear" and set(ranked["item"]) == {"dear", "new", "theirs", "half"}
    assert ranked["gain_per_cost"].is_sorted(descending=True)
    assert policy.rank(rows, limit=1).height == 1
    assert policy.rank(rows, worker="w1")["item"].to_list() == ["half"]


@pytest.mark.parametrize("name", ["one skill", "capped pool", "hard items"])
@pytest.mark.parametrize("factor", [0.013, 0.75, 1.33, 42, 7500])
def test_stakes_come_close_to_a_solve_at_those_stakes(name, factor):
    problem = PROBLEMS[name]
    scaled = replace(problem, payoffs=payoffs([[1, -1], [-100 * factor, 0]]))
    policy, exact = planner.solve(problem), planner.solve(scaled)
    within = 0.02 * regret(scaled, exact.value)
    assert policy.decide(stakes={"porn": factor}).value == pytest.approx(exact.decide().value, abs=within)
    assert policy.forecast(stakes={"porn": factor}).value == pytest.approx(exact.forecast().value, abs=within)


def test_items_have_their_own_priors_and_stakes_with_or_without_labels():
    policy = planner.solve(moderation())
    items = pl.DataFrame(
        {"item": ["a", "b", "c"], "prior_porn": [0.5, 1e-5, None], "stakes": [None, 1.0, 1000.0]}
    )
    table = policy.decide_table([("a", "x", "clean")], items=items)
    each = [
        policy.decide(["clean"], prior=skill(1, 1)),
        policy.decide(prior=skill(1 - 1e-5, 1e-5)),
        policy.decide(stakes=1000),
    ]
    assert table["value"].to_list() == pytest.approx([d.value for d in each])
    assert table["stop"].to_list() == [False, True, False]
    apart = [
        policy.forecast(prior=skill(1, 1)),
        policy.forecast(prior=skill(1 - 1e-5, 1e-5)),
        policy.forecast(stakes=1000),
    ]
    together = policy.forecast(items=items)
    assert (together.value, together.labels) == pytest.approx(
        np.mean([(f.value, f.labels) for f in apart], axis=0)
    )


def test_a_score_is_calibrated_on_gold_and_saved(tmp_path):
    random = np.random.default_rng(0)
    truth = np.arange(4000) % 2  # gold chosen half and half
    evidence = random.normal(2 * truth - 1, 1)  # so the log ratio is twice this
    items = pl.DataFrame({"item": range(4000), "score": (1 / (1 + np.exp(-4 * evidence))).round(5)})
    gold = pl.DataFrame({"item": range(4000), "label": np.array(["clean", "porn"])[truth]})
    planner.solve(moderation()).calibrated(items, gold=gold).save(tmp_path / "policy.json")
    policy = planner.load(tmp_path / "policy.json")
    assert odds(policy.decide(score=1 / (1 + np.exp(-2)))) == pytest.approx(20 / np.e, rel=0.15)
    assert 1e-5 < policy.decide(score=0).probabilities["porn"] < 1e-2
    table = policy.decide_table([(0, "x", "porn")], items=items.head(1))
    assert table["p_porn"][0] == pytest.approx(
        policy.decide(["porn"], score=items["score"][0]).probabilities["porn"]
    )


def decide_in_child(policy, connection):
    connection.send(policy.decide(["clean"], stakes=77))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["one skill", "hard items"])
def test_a_policy_can_be_pickled_forked_and_shared(name):
    policy = planner.solve(PROBLEMS[name])
    cases = list(random_labels(policy.problem).values())
    with ThreadPoolExecutor(4) as threads:
        shared = list(threads.map(lambda labels: policy.decide(labels, stakes=len(labels)), cases))
    copy = pickle.loads(pickle.dumps(policy))
    assert shared == [copy.decide(labels, stakes=len(labels)) for labels in cases]
    if "fork" in multiprocessing.get_all_start_methods():
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(
            target=decide_in_child, args=(policy, theirs), daemon=True
        ).start()
        assert ours.poll(60) and ours.recv() == copy.decide(["clean"], stakes=77)


def test_a_stranger_can_be_offered_to_a_team():
    for limits in {}, {"max_labels": 2}:
        policy = planner.solve(moderation(TEAM, **limits))
        assert policy.decide(available=["zed"]).worker == "zed"
        assert policy.rank([("a", "bob", "clean")], worker="zed").height == 1


def test_nobody_is_named_for_an_order_that_is_partly_out():
    policy = planner.solve(moderation(pool(4), max_rounds=1))
    assert len(policy.decide().workers) > 1 and policy.decide(pending=1).workers == ()


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, " "])
def test_a_missing_worker_is_no_worker(missing):
    policy = planner.solve(moderation())
    assert policy.decide([(missing, "clean")] * 3) == policy.decide(["clean"] * 3)
    assert policy.decide([("NA", "clean")] * 3) == policy.decide(["clean"])


@pytest.mark.parametrize(
    ("labels", "same_as"),
    [
        ([("clean", 1, "crowd"), ("porn", 1, "expert")], [("clean", 1, "crowd"), ("porn", 2, "expert")]),
        ([("clean", None, "model")] * 4, [("clean", None, "model")]),
        ([("clean", "model", "model"), ("porn", None, "model")], None),
    ],
)
def test_ids_belong_to_their_source_and_a_model_has_one_voice(labels, same_as):
    terms = {"crowd": (0.8, 0.05, None), "expert": (0.99, 0.5, None), "model": (0.85, 0.0, 1)}
    sources = [
        planner.Source(crowd(p, p), cost=c, name=n, max_labels=most) for n, (p, c, most) in terms.items()
    ]
    policy = planner.solve(moderation(sources))
    decision = policy.decide([Label(*label) for label in labels])
    row = policy.decide_table([("a", worker, answer, source) for answer, worker, source in labels]).row(
        0, named=True
    )
    assert (row["p_porn"], row["value"]) == pytest.approx((decision.probabilities["porn"], decision.value))
    if same_as:
        assert decision == policy.decide([Label(*label) for label in same_as])
    else:
        assert decision.value == pytest.approx(planner.solve(moderation(sources[:2])).value, abs=1e-4)


def test_stakes_between_rungs_lose_little():
    policy = planner.solve(moderation())
    for factor in np.geomspace(0.05, 20, 61):
        scaled = moderation(payoffs=payoffs([[1, 1 - 2 * factor], [-100 * factor, 0]]))
        exact = planner.solve(scaled).value
        assert policy.forecast(stakes=factor).value == pytest.approx(exact, abs=0.01 * regret(scaled, exact))


def read_in_child(policy, connection):
    try:
        connection.send(policy.decide_table([("a", "ann", "clean")]).height)
    except PlannerError as error:
        connection.send(str(error))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_table_in_a_forked_process_never_hangs():
    policy, (ours, theirs) = planner.solve(moderation()), multiprocessing.Pipe()
    policy.decide_table([("a", "ann", "clean")])
    multiprocessing.get_context("fork").Process(
        target=read_in_child, args=(policy, theirs), daemon=True
    ).start()
    assert ours.poll(60) and ((reply := ours.recv()) == 1 or "'spawn'" in reply)
