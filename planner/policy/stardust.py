"""The Stardust method: buy labels until the certainty ratio passes a threshold.

Reference: Von Korff, Westphal and Anderson, A method for combining judgements in distributed decision
making, applied to the Stardust project.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from planner.engine.stages import Stages
from planner.model import checks
from planner.model.problem import Problem
from planner.model.skills import SkillPrior, tested_accuracy
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.support.forks import require_polars

if TYPE_CHECKING:
    import polars as pl

MOST_TESTS = 200  # the table has a row for each pair of results


def certainty_ratio(posterior: float, *, prior: float) -> float:
    """The ratio that takes a class from probability `prior` to `posterior` (the abstract's equation 5).

    >>> round(certainty_ratio(0.99, prior=50 / 1_500_000))
    2969901
    """
    posterior, prior = _uncertain(posterior, "posterior"), _uncertain(prior, "prior")
    return posterior * (1 - prior) / ((1 - posterior) * prior)


def threshold_policy(
    problem: Problem,
    *,
    posteriors: Mapping[Any, float] | None = None,
    ratios: Mapping[Any, float] | None = None,
) -> Policy:
    """The rule that stops for a class once it is certain enough, and takes that class's best action.

    Parameters
    ----------
    posteriors : mapping
        Class -> the probability at which to stop for it.
    ratios : mapping
        Instead, class -> the certainty ratio in its favour. The abstract's r_no is one over the other class's.
    """
    from planner.engine import odds, solvers

    if problem.types != 2 or len(problem.sources) > 1 or problem.in_rounds:
        raise PlannerError("A threshold rule needs two classes, no hard items, one source and no rounds.")
    if (posteriors is None) == (ratios is None):
        raise PlannerError(
            f"Give either posteriors or ratios, such as posteriors={dict.fromkeys(problem.classes, 0.99)}."
        )
    field = "ratios" if posteriors is None else "posteriors"
    given = ratios if posteriors is None else posteriors
    stated = checks.in_order(checks.mapping(given, field, "class -> number"), problem.classes, "class", field)
    if posteriors is None:
        stated = [checks.number(ratio, field, low=1 / checks.MAX_AMOUNT) for ratio in stated]
    else:
        stated = [certainty_ratio(p, prior=q) for p, q in zip(stated, problem.prior.values(), strict=True)]
    first, second = (_uncertain(p, "prior") for p in problem.prior.values())
    low = math.log(second / first / stated[0])
    high = math.log(second / first * stated[1])
    if low >= high:
        raise PlannerError(f"{field} is {given}, so both classes would win at once; ask for more certainty.")
    # The method takes volunteers as they come.
    source = problem.sources[0]
    problem = replace(problem, sources=[replace(source, crowd=replace(source.crowd, assignable=False))])
    problem = solvers.with_standouts(problem)
    return Policy(
        problem, (odds.between(Stages(problem), problem.scoring.matrix, problem.prevalence, low, high),)
    )


def skill_table(
    tests: int, *, classes: Sequence[Any], skill_prior: SkillPrior | None = None
) -> "pl.DataFrame":
    """The skills implied by each of the (N + 1)^2 results of N = `tests` tests on each of two classes.

    `skill_prior` is as in `Crowd.from_tests`.

    >>> table = skill_table(5, classes=["track", "blank"])
    >>> round(table.filter(right_track=4, right_blank=5)["accuracy_track"].item() * 7, 9)
    5.0
    """
    import polars as pl

    require_polars()
    size = checks.count(tests, "tests", high=MOST_TESTS) + 1
    names = checks.distinct_names(classes, "class", most=2)
    if len(names) != 2:
        raise PlannerError(f"classes is {classes!r}; give two.")
    right = np.indices((size, size)).reshape(2, -1).T
    accuracy = tested_accuracy(right.astype(float), np.full(right.shape, size - 1.0), names, skill_prior)
    columns = {"right": right, "accuracy": accuracy}
    return pl.DataFrame(
        {f"{what}_{name}": v[:, k] for what, v in columns.items() for k, name in enumerate(names)}
    )


def _uncertain(value: Any, field: str) -> float:
    if not 0 < checks.number(value, field) < 1:
        raise PlannerError(f"{field} is {value!r}; it must be a probability above 0 and below 1.")
    return float(value)
