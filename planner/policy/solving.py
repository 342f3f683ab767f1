"""The way from a problem to its policy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from planner.deciding.calibration import Calibration
from planner.engine import solvers
from planner.engine.stages import Stages
from planner.model import checks
from planner.model.problem import Problem
from planner.model.targets import Targets
from planner.policy.policy import Policy
from planner.support.errors import PlannerError


def solve(
    problem: Problem,
    *,
    max_spend: float | None = None,
    min_accuracy: float | None = None,
    max_rates: Mapping[tuple[Any, Any], float] | None = None,
    items: Any = None,
    calibration: Calibration | None = None,
) -> Policy:
    """The best policy: when to stop, what to buy, and which action to take.

    With payoffs it has the best value within the limits below. Without, it makes the fewest errors within
    `max_spend` or, if there is no budget, spends the least that meets the targets.

    Parameters
    ----------
    max_spend : float, optional
        The most to spend on an item, on average.
    min_accuracy : float, optional
        The least share of items that get a best action for their true class.
    max_rates : mapping, optional
        (true class, action) -> the highest P(action | true class).
    items : table, optional
        The items that the limits are for, where their priors, scores or stakes differ. See `Policy.decide_table`.
    calibration : optional
        The `calibration` of a `Policy.calibrated`, to read their scores by. The new policy keeps it.

    Examples
    --------
    >>> import planner
    >>> round(planner.solve(planner.example("moderation")).value, 4)
    0.6979
    """
    checks.instance(problem, Problem, "problem")
    if targets := Targets(max_spend, min_accuracy, max_rates):
        from planner.policy.budgets import solve_within

        priors = stakes = None
        if items is not None:
            from planner.batch.item_columns import read_particulars

            own = read_particulars(items, problem, calibration, None)
            checks.count(len(own.items), "items", low=1, high=10**15)
            priors, stakes = own.priors, own.stakes
        return replace(solve_within(problem, targets, priors, stakes), calibration=calibration)
    if problem.payoffs is None:
        raise PlannerError("This problem has no payoffs; give them, or max_spend, min_accuracy or max_rates.")
    plan = solvers.solve(Stages(problem), problem.payoffs.matrix, problem.prevalence)
    return Policy(problem, (plan,), calibration=calibration)
