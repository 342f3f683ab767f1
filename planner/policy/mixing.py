"""The linear program that mixes plans: the least objective with no limit passed.

Each function takes `objective` [plan], `excess` [limit, plan] by which each plan passes each limit, and
`penalties` [limit] for passing one anyway. It gives the plans' shares and the limits' dual prices.
"""

import numpy as np

from planner.model.checks import Floats
from planner.support.errors import PlannerError

LARGEST_COST = 1e15  # HiGHS takes anything much larger for infinity


def best_mixture(objective: Floats, excess: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    # One limit is the usual case, and SciPy's solver would take longer than the plans themselves.
    return (_chord if len(penalties) == 1 else _simplex)(objective, excess, penalties)


def _chord(objective: Floats, excess: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """With one limit, the best mixture is one plan, or one on each side of the limit."""
    (over,) = excess
    shares = np.zeros(len(objective))
    inside = np.flatnonzero(over <= 0)
    outside = np.flatnonzero(over > 0)
    if not len(inside):
        shares[over.argmin()] = 1
        return shares, penalties
    if objective[outside].min(initial=np.inf) >= objective[inside].min():
        shares[inside[objective[inside].argmin()]] = 1
        return shares, np.zeros(1)
    slopes = (objective[inside, None] - objective[outside]) / (over[outside] - over[inside, None])
    at_the_limit = objective[inside, None] + slopes * over[inside, None]
    best = np.unravel_index(at_the_limit.argmin(), slopes.shape)
    low = inside[best[0]]
    high = outside[best[1]]
    shares[[low, high]] = np.array([over[high], -over[low]]) / (over[high] - over[low])
    return shares, np.array([slopes[best]])


def _simplex(objective: Floats, excess: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    from scipy.optimize import linprog

    # Columns are scaled to order one, since a plan can pass a small limit many times over.
    scales = np.sqrt(np.maximum(excess.max(axis=0), 1))
    result = linprog(
        np.concatenate([objective / scales, penalties]).clip(max=LARGEST_COST),
        A_ub=np.hstack([excess / scales, -np.eye(len(penalties))]),
        b_ub=np.zeros(len(penalties)),
        A_eq=np.concatenate([1 / scales, np.zeros(len(penalties))])[None],
        b_eq=[1],
    )
    if not result.success:
        raise PlannerError(
            f"The targets could not be weighed against each other ({result.message}); loosen one."
        )
    return result.x[: len(objective)].clip(0) / scales, (-result.ineqlin.marginals).clip(0)
