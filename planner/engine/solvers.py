"""The way in to the POMDP's solvers. Each is imported when it is called, since that imports Numba."""

from collections.abc import Callable

from planner.engine.plan import Plan
from planner.engine.stages import Move, Stage, Stages
from planner.model.checks import Floats


def solve(stages: Stages, payoffs: Floats, prevalence: Floats, *, rough: bool = False) -> Plan:
    """The best plan for `payoffs` [class, action], most accurate for items that start at `prevalence`.

    A `rough` plan may be off by a thousandth of the regret, which will do for searching among many.
    """
    if stages.problem.types > 2:
        from planner.engine import many

        return many.solve(stages, payoffs, prevalence)
    from planner.engine import odds

    return odds.solve(stages, payoffs, prevalence, odds.ROUGH_ACCURACY if rough else odds.ACCURACY)


def regret_range(stages: Stages, plan: Plan) -> tuple[float, float]:
    """At the prior: a regret that no policy goes below, and one that the plan does not go above."""
    problem = stages.problem
    if plan.grid is None:
        from planner.engine import duality

        return duality.regret_range(stages, plan, problem.belief())
    optimum = solve(stages, plan.payoffs, problem.prevalence) if plan.thresholds else plan
    assert optimum.least_regret is not None
    return optimum.least_regret, plan.vectors[stages.start].loss_at(problem.belief())


def totals(stages: Stages, plan: Plan, prices: Callable[[Move], float]) -> dict[Stage, Floats]:
    """For two types, [vector, type] at each stage: the sum of `prices` over the moves still to come."""
    from planner.engine import odds

    return odds.totals(stages, plan, prices)
