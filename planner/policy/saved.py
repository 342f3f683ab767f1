"""The policy file."""

from typing import Any

import numpy as np

from planner.deciding.calibration import Calibration
from planner.engine.plan import AlphaVectors, Grid, Plan
from planner.engine.stages import Move, Stage
from planner.model import saved_crowd
from planner.model.payoffs import Payoffs
from planner.model.problem import Problem, Source
from planner.model.targets import Targets
from planner.policy.policy import Policy
from planner.support import archive
from planner.support.errors import PlannerError
from planner.support.files import PathLike


def save(policy: Policy, path: PathLike) -> None:
    problem, targets = policy.problem, policy.targets
    # Names go in lists, since a JSON key could not stay an integer.
    content = {
        "classes": problem.classes,
        "actions": problem.actions,
        "payoffs": problem.payoffs and problem.payoffs.matrix.tolist(),
        "prior": list(problem.prior.values()),
        "limits": {name: getattr(problem, name) for name in ("max_labels", "max_rounds", "round_cost")},
        "targets": archive.record(targets) | {"max_rates": list(dict(targets.max_rates or {}).items())},
        "shares": policy.shares,
        "calibration": policy.calibration and archive.record(policy.calibration),
        "sources": [
            archive.record(s) | {"crowd": saved_crowd.crowd_content(s.crowd)} for s in problem.sources
        ],
        "plans": [_plan_content(plan) for plan in policy.plans],
    }
    archive.write(path, "policy", content)


def load(path: PathLike) -> Policy:
    """Read a policy that `Policy.save` wrote. It decides as the original does, without importing Numba."""
    return archive.read(path, "policy", _policy_from)


def _plan_content(plan: Plan) -> dict[str, Any]:
    numbers = {
        rule: number for number, rule in enumerate(dict.fromkeys([plan.stopping, *plan.vectors.values()]))
    }
    return {k: v for k, v in archive.record(plan).items() if k != "vectors"} | {
        "stopping": 0,
        "rules": [archive.record(rule) for rule in numbers],
        "stages": [(*stage, numbers[rule]) for stage, rule in plan.vectors.items()],
    }


def _policy_from(content: dict[str, Any]) -> Policy:
    classes, matrix = content["classes"], content["payoffs"]
    problem = Problem(
        matrix and Payoffs.from_matrix(matrix, classes=classes, actions=content["actions"]),
        prior=dict(zip(classes, content["prior"], strict=True)),
        sources=[Source(**s | {"crowd": saved_crowd.crowd_from(s["crowd"])}) for s in content["sources"]],
        **content["limits"],
    )
    rates = {tuple(key): rate for key, rate in content["targets"]["max_rates"]}
    calibration = content["calibration"]
    return Policy(
        problem,
        tuple(_plan_from(plan, problem) for plan in content["plans"]),
        tuple(content["shares"]),
        Targets(**content["targets"] | {"max_rates": rates or None}),
        calibration and Calibration(**calibration | {"columns": tuple(calibration["columns"])}),
    )


def _plan_from(content: dict[str, Any], problem: Problem) -> Plan:
    rules = [AlphaVectors(**rule) for rule in content["rules"]]
    moves = tuple(Move(tuple(counts), people) for counts, people in content["moves"])
    for rule in rules:  # kernels do not check bounds
        size, known = len(rule.choices), np.isin(rule.choices, range(len(problem.actions) + len(moves))).all()
        if (
            not known
            or rule.losses.shape != (size, problem.types)
            or (rule.edges is not None and len(rule.edges) != size - 1)
        ):
            raise PlannerError("Its rules do not fit its problem. Save the policy again.")
    return Plan(
        payoffs=content["payoffs"],
        moves=moves,
        vectors={
            Stage(n, tuple(left), people, rounds): rules[rule]
            for n, left, people, rounds, rule in content["stages"]
        },
        stopping=rules[content["stopping"]],
        grid=content["grid"] and Grid(*content["grid"]),
        least_regret=content["least_regret"],
        thresholds=content["thresholds"] and tuple(content["thresholds"]),
    )
