"""What a policy says of itself has to be true."""

import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
from problems import crowd, hard_crowd, moderation, pool, regret, skill

import planner
from planner import PlannerError
from planner.engine import solvers
from planner.policy import saved
from planner.reports import sections
from planner.support import archive


def value_at_implied_payoffs(policy):
    forecast = policy.forecast()
    payoff = (forecast.rate_matrix() * policy.implied_payoffs.matrix).sum(axis=1)
    return policy.problem.prevalence @ payoff - forecast.spend


def test_a_tight_budget_implies_the_payoffs_at_which_labels_just_pay():
    policy = planner.solve(moderation(), max_spend=0.03)
    free = planner.solve(replace(policy.problem, payoffs=policy.implied_payoffs))
    nothing = (policy.problem.prevalence @ policy.implied_payoffs.matrix).max()
    assert free.value == pytest.approx(nothing, abs=1e-3 * regret(free.problem, free.value))
    assert nothing - value_at_implied_payoffs(policy) <= policy.error < 1e-3
    (stretch,) = policy.thresholds()
    assert stretch.odds[0] < 20 < stretch.odds[1]


def test_the_plan_that_buys_nothing_for_a_new_item_still_buys_for_a_dear_one():
    policy = planner.solve(moderation(), max_spend=0.03)
    item = next(item for item in range(99) if policy.decide(item=item).stop)
    assert not policy.decide(item=item, stakes=10).stop


@pytest.mark.parametrize("seed", range(24))
def test_solving_freely_at_the_implied_payoffs_never_beats_a_policy_by_more_than_its_error(seed):
    random = np.random.default_rng(seed)
    stated = [crowd(*random.uniform(0.75, 0.95, 2)), pool(200, seed)][seed % 2]
    options = {"prior": skill(random.uniform(1, 20), 1), "max_rounds": [None, None, 2][seed % 3]}
    if options["max_rounds"]:
        options["max_labels"] = 10
    if seed % 8 == 7:
        stated = hard_crowd(ease=(0.5, 2, 3.5))
        options["max_labels"] = 6
    priced = seed // 2 % 2
    accept, reject = ("accept", "reject") if priced else ("clean", "porn")
    limits = [
        {"max_spend": random.uniform(0.005, 0.2)},
        {"min_accuracy": random.uniform(0.955, 0.975)},
        {
            "max_rates": {
                ("porn", accept): random.uniform(0.05, 0.3),
                ("clean", reject): random.uniform(0.03, 0.1),
            }
        },
    ][seed // 4 % 3]
    policy = planner.solve(moderation(stated, **options, **({} if priced else {"payoffs": None})), **limits)
    free = planner.solve(replace(policy.problem, payoffs=policy.implied_payoffs))
    assert (
        free.value - value_at_implied_payoffs(policy)
        <= policy.error
        <= 0.05 * regret(free.problem, free.value)
    )


def test_a_mixed_policy_asks_for_an_id_only_where_its_plans_differ_enough():
    tight = planner.solve(moderation(), max_spend=0.03)
    with pytest.raises(PlannerError, match="item="):
        tight.decide()
    assert tight.decide(["clean"] * 6).action == "accept"
    close = planner.solve(moderation(pool(1000)), max_spend=0.1)
    odds = np.geomspace(1e-3, 1e4, 2000)
    by_plan = [
        [close.decider.decide(plan=n, prior=np.array([o, 1]) / (o + 1)).stop for o in odds] for n in (0, 1)
    ]
    assert by_plan[0] != by_plan[1]
    assert [close.decide(prior=skill(o, 1)).stop for o in odds] == by_plan[0]


def test_rounds_left_keeps_to_the_limits_or_says_what_is_needed():
    policy = planner.solve(moderation(), max_spend=0.15)
    orders = policy.decide_table([], items={"item": range(4000)}, rounds_left=1)["add"]
    assert 0.05 * orders.mean() == pytest.approx(0.15, abs=0.004)
    assert [policy.decide(item=item, rounds_left=1).order.get("crowd", 0) for item in range(9)] == list(
        orders[:9]
    )
    assert policy.decide(["clean"] * 4, item=0, rounds_left=0).action == "accept"
    with pytest.raises(PlannerError, match="Plan again with max_rounds"):
        policy.decide(["porn"], item=0, rounds_left=1)
    with pytest.raises(PlannerError, match="Plan again with max_rounds"):
        planner.solve(moderation(), max_spend=0.15, items={"item": [1], "stakes": [9]}).decide(
            item=1, rounds_left=1
        )
    slack = planner.solve(moderation(), max_spend=5)
    assert slack.decide(["porn"], rounds_left=1) == planner.solve(moderation()).decide(
        ["porn"], rounds_left=1
    )


def understated(policy, by):
    """The same policy, whose plan promises less than it earns."""
    (plan,) = policy.plans
    vectors = {stage: replace(own, losses=own.losses * by) for stage, own in plan.vectors.items()}
    return replace(policy, plans=(replace(plan, vectors=vectors),))


def test_the_value_is_the_plans_unless_following_it_clearly_earns_more():
    policy = planner.solve(moderation(hard_crowd(), max_labels=4))
    assert policy.value == pytest.approx(policy.decide().value, rel=1e-8) != policy.forecast().value
    modest = understated(policy, 1.2)
    assert modest.decide().value < modest.value == modest.forecast().value


def test_an_estimated_bound_that_the_policy_beats_gives_way_and_is_never_shifted(monkeypatch):
    problem = moderation(hard_crowd(), max_labels=6, max_rounds=2)
    freely = planner.solve(replace(problem, max_rounds=None)).bounds[1]
    bound = solvers.least_regret

    def too_gloomy_in_rounds(stages, plan):
        return 10 if stages.problem.in_rounds else bound(stages, plan)

    monkeypatch.setattr(solvers, "least_regret", too_gloomy_in_rounds)
    assert planner.solve(problem).bounds[1] == pytest.approx(freely)
    monkeypatch.setattr(solvers, "least_regret", lambda *_: 10)
    quality = planner.solve(problem).quality
    assert quality.certified and quality.upper == pytest.approx(20 / 21 - 0.05)


@pytest.mark.parametrize(
    ("problem", "proven"),
    [
        (moderation(), True),
        (moderation(max_rounds=2), True),
        (moderation(pool(200)), True),
        (moderation(pool(200), max_rounds=2), False),
        (moderation(hard_crowd(20), max_labels=6, max_rounds=2), False),
    ],
)
def test_no_policy_can_beat_is_said_only_of_a_proven_bound(problem, proven):
    policy = planner.solve(problem)
    (words,) = sections.optimality(policy).blocks
    assert policy.quality.certified == ("No policy can beat" in words) == proven
    assert policy.forecast().value - 3 * policy.forecast().error - 1e-3 <= policy.bounds[1]


def test_stakes_between_steps_scale_mistakes_and_not_spend():
    policy = planner.solve(moderation(max_labels=1), max_spend=None)
    prior = skill(50, 1)
    one, more = (policy.decide(prior=prior, stakes=factor) for factor in (1, 1.04))
    assert one.order == more.order == {"crowd": 1}
    assert more.gain + 0.05 == pytest.approx(1.04 * (one.gain + 0.05), rel=1e-9)


@pytest.mark.parametrize(
    "damage",
    [
        lambda plan: plan["vectors"][1].update(choices=plan["vectors"][1]["choices"] + 5),
        lambda plan: plan["vectors"][1].update(losses=plan["vectors"][1]["losses"][1:]),
        lambda plan: plan["vectors"][1].update(edges=plan["vectors"][1]["edges"][1:]),
        lambda plan: plan.update(payoffs=plan["payoffs"][:1]),
        lambda plan: plan.update(moves=[((1, 0), 0)]),
    ],
)
def test_a_plan_that_does_not_fit_its_problem_is_refused_on_loading(damage, tmp_path):
    content = saved.content_of(planner.solve(moderation()).fields())
    damage(content["plans"][0])
    archive.write(tmp_path / "policy.json", "policy", content)
    with pytest.raises(PlannerError, match="do not fit its problem"):
        planner.load(tmp_path / "policy.json")


def frames_in_child(policy, connection):
    makers = (
        planner.compare,
        planner.sensitivity,
        planner.simulate,
        type(policy).odds_table,
        type(policy).vote_map,
    )
    for make in (*makers, lambda policy: planner.frontier(policy.problem, points=3)):
        try:
            connection.send(make(policy).height)
        except PlannerError as error:
            connection.send(str(error))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_nothing_that_makes_a_frame_hangs_after_a_fork():
    policy = planner.solve(moderation())
    ours, theirs = multiprocessing.Pipe()
    planner.compare(policy)
    policy.decide_table([("a", "ann", "clean")])
    multiprocessing.get_context("fork").Process(
        target=frames_in_child, args=(policy, theirs), daemon=True
    ).start()
    for _ in range(6):
        assert ours.poll(60) and "'spawn'" in ours.recv()


def test_a_column_of_rounds_left_is_refused_where_the_argument_is():
    policy = planner.solve(replace(moderation(), payoffs=None, prior={"clean": 3, "porn": 1}), max_spend=0.15)
    with pytest.raises(planner.PlannerError, match="max_rounds"):
        policy.decide_table([(1, "a", "clean")], items={"item": [1], "rounds_left": [1]}, rounds_left=2)


@pytest.mark.parametrize(
    ("max_labels", "worker", "refused"),
    [(1, "robret", True), (1, "zed", True), (5, "Robert", True), (5, "roberta", False)],
)
def test_a_slip_in_a_members_name_beside_another_source(max_labels, worker, refused, caplog):
    skills = {"clean": 0.9, "porn": 0.9}
    team = planner.Source(
        planner.Crowd.from_workers({"ann": skills, "robert": skills}), cost=0.1, name="team"
    )
    other = planner.Source(
        planner.Crowd.from_accuracy(skills), cost=0.01, name="other", max_labels=max_labels
    )
    policy = planner.solve(moderation([team, other]))
    labels = [("a", "ann", "clean")]
    if refused:
        with pytest.raises(planner.PlannerError, match="Unknown worker"):
            policy.rank(labels, worker=worker)
    else:
        assert policy.rank(labels, worker=worker).height == 1
        assert "Did you mean 'robert'" in caplog.text
