"""Sharing what is left of a total budget between the items that want it."""

import numpy as np

from planner.deciding.decide import REASONS, Decisions
from planner.model.checks import Floats
from planner.model.problem import Problem

# A plan made for its budget expects to spend all of it, so a little more work than that is taken on. Otherwise
# chance alone would put some items off to a wave of their own.
OVERBOOKING = 1.1
ROUNDING = 1e-9  # of the budget: sums of prices that should just fit may not, in floating point


def prices(problem: Problem, decisions: Decisions) -> Floats:
    """[item]: what each order would cost."""
    return problem.spend(decisions.order, decisions.order.any(axis=1))


def money_left(budget: float, committed: float) -> float:
    return budget * (1 + ROUNDING) - committed


def keep_within(problem: Problem, decisions: Decisions, *, left: float, promised: float = 0) -> None:
    """Hold back the orders that gain least for their cost, so that the rest fit in what is `left`.

    An item is only taken on while there is money to see it through, since a first label alone may be worth
    nothing. `promised` is the price of the labels on their way, which is not part of `left`.
    """
    assert decisions.spend_left is not None
    candidates = np.flatnonzero(~decisions.stop)
    ranked = candidates[np.argsort(-decisions.gain_per_cost[candidates], kind="stable")]
    unreserved = OVERBOOKING * (left + promised)
    held = []
    each = ranked.tolist(), prices(problem, decisions)[ranked].tolist(), decisions.spend_left[ranked].tolist()
    for row, price, spend_left in zip(*each, strict=True):
        if price and (price > left or unreserved <= 0):
            held.append(row)
        else:
            left -= price
            unreserved -= spend_left
    decisions.hold(np.array(held, dtype=np.intp))


def stop_unaffordable(decisions: Decisions, wanted: Floats, left: float) -> None:
    """Stop the items whose order, at the prices `wanted` [item], was held back and can no longer be paid for."""
    ended = (wanted > max(left, 0)) & ~decisions.order.any(axis=1)
    decisions.reason[ended] = REASONS.index("budget spent")
    decisions.value[ended] -= decisions.gain[ended]
    decisions.gain[ended] = 0
    if decisions.spend_left is not None:
        decisions.spend_left[ended] = 0
