"""Budgets and targets, by column generation.

Putting a price on each limit turns it into payoffs, for which the ordinary solver gives a plan. A small
linear program finds the best mixture of the plans so far, and its dual prices give the next payoffs. That
ends when no plan at those prices would improve the mixture by `GAP`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planner.engine import solvers
from planner.engine.plan import Plan
from planner.engine.stages import Stages
from planner.model.checks import Floats
from planner.model.effort import progress
from planner.model.errors import PlannerError
from planner.model.problem import Problem
from planner.model.targets import Limit, Targets
from planner.policy.endings import Follower
from planner.policy.evidence import Evidence
from planner.policy.policy import Policy

GAP = 2e-3
MOST_PLANS = 80
# Passing a limit by 1% counts as this many percent on the objective. A budget outranks the targets, so that
# an impossible target is reported with the best that the budget can buy.
TARGET_PENALTY, BUDGET_PENALTY = 1e5, 1e8
GROWTH = 30  # the most by which the price of a mistake rises in one step


class Column(NamedTuple):
    """A plan, and what it comes to for one item."""

    plan: Plan
    spend: float
    labels: float
    rates: Floats  # [class, action]


class Pricer:
    """Solves one problem at one set of prices after another."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.stages = problem, Stages(problem)
        self.follower = Follower(Evidence(self.stages), rough=True)
        self.best = problem.scoring.matrix.max(axis=1, keepdims=True)
        self.losses = self.best - problem.scoring.matrix  # [class, action]
        costs = [source.cost for source in problem.sources if source.cost]
        self.label_cost = min(costs, default=0) + problem.round_cost or 1.0
        # Dearer mistakes than this buy nothing more that can be measured.
        self.dearest = (
            self.label_cost
            * (1e13 if problem.types == 2 else 1e6)
            / problem.prevalence.min(initial=1, where=problem.prevalence > 0)
        )

    def column(self, losses: Floats, *, rough: bool = True) -> Column:
        problem = self.problem
        plan = solvers.solve(self.stages, self.best - losses, problem.prevalence, rough=rough)
        ends = self.follower.endings(plan, problem.belief()[None], np.ones((1, problem.types)))
        by_type = ends.stops.sum(axis=1).reshape(*problem.difficulty.shape, -1)
        bought, rounds = problem.belief() @ ends.labels, problem.belief() @ ends.rounds
        spend = float(problem.spend(bought, rounds))
        return Column(plan, spend, float(bought.sum()), np.einsum("kl,kla->ka", problem.difficulty, by_type))


def solve_within(problem: Problem, targets: Targets) -> Policy:
    limits, pricer = targets.limits(problem), Pricer(problem)
    prevalence = problem.prevalence[:, None]
    # With payoffs, minimise spend and mistakes; without, errors if there is a budget and otherwise spend.
    on_errors = problem.payoffs is not None or targets.max_spend is not None
    on_spend = problem.payoffs is not None or not on_errors
    goal = Limit("goal", float(on_spend), on_errors * prevalence * pricer.losses, 0)
    _refuse_hollow(problem, limits, blind_is_best=not on_errors)

    at_risk = float((prevalence * pricer.losses).sum(axis=0).min()) or 1.0
    opening = 1 if problem.payoffs else 10 * max(targets.max_spend or 0, pricer.label_cost) / at_risk
    columns = [pricer.column(min(opening, pricer.dearest) * pricer.losses, rough=not problem.payoffs)]
    highest = opening * pricer.losses.max() or pricer.label_cost
    for _ in progress(range(MOST_PLANS), "Meeting the targets"):
        shares, prices, reached = _best_mixture(
            columns, goal, limits, pricer.label_cost if on_spend else 1e-15
        )
        if problem.payoffs and not prices.any() and len(columns) == 1:
            break
        priced = Limit(
            "priced",
            goal.spend + float(prices @ [limit.spend for limit in limits]),
            goal.rates + np.tensordot(prices, [limit.rates for limit in limits], 1),
            0,
        )
        # A mistake that nothing prices keeps a sliver of its weight, so that actions still follow the labels.
        wanted = priced.rates / np.maximum(prevalence, 1e-300)
        wanted += 1e-9 * (wanted.max() or pricer.label_cost) * (pricer.losses > 0)
        ceiling = min(GROWTH * highest, max(pricer.dearest, highest))
        held_back = wanted.max() > ceiling * priced.spend and ceiling > highest
        losses = wanted / max(priced.spend, wanted.max() / ceiling, 1e-300)
        highest = max(highest, losses.max() * (1 + 1e-12))
        column = pricer.column(losses)
        gain = min(_level(priced, known) for known in columns) - _level(priced, column)
        columns.append(column)
        if gain <= GAP * reached and not held_back:
            break
    shares, _, _ = _best_mixture(columns, goal, limits, pricer.label_cost if on_spend else 1e-15)
    _refuse_unmet(limits, shares @ [[_level(limit, column) for limit in limits] for column in columns])

    def rank(number: int) -> tuple[int, float]:  # the first plan decides items that have no id
        return sum(_level(limit, columns[number]) > limit.most for limit in limits), -shares[number]

    used = sorted(np.flatnonzero(shares > 0).tolist(), key=rank)
    rates = targets.max_rates and dict(targets.max_rates)
    mixture = tuple((shares[used] / shares[used].sum()).tolist())
    return Policy(problem, tuple(columns[n].plan for n in used), mixture, replace(targets, max_rates=rates))


def _level(limit: Limit, column: Column) -> float:
    return limit.spend * column.spend + float(np.vdot(limit.rates, column.rates))


def _best_mixture(
    columns: list[Column], goal: Limit, limits: list[Limit], least: float
) -> tuple[Floats, Floats, float]:
    """The columns' shares, a price for each limit, and the objective (at least `least`)."""
    objective = np.array([_level(goal, column) for column in columns])
    units = np.array([max(limit.most, 1e-12) for limit in limits])
    excess = np.array(
        [[_level(limit, column) - limit.most * (1 - 1e-9) for column in columns] for limit in limits]
    )
    excess /= units[:, None]
    scale = max(objective[-1], least)
    penalties = np.array([BUDGET_PENALTY if limit.spend else TARGET_PENALTY for limit in limits])
    shares, prices = (_chord if len(limits) == 1 else _simplex)(objective / scale, excess, penalties)
    return shares, prices * scale / units, max(float(shares @ objective), least)


def _chord(objective: Floats, excess: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """With one limit, the best mixture is one plan, or one on each side of the limit."""
    over, shares = excess[0], np.zeros(len(objective))
    inside, outside = np.flatnonzero(over <= 0), np.flatnonzero(over > 0)
    if not len(inside):
        shares[over.argmin()] = 1
        return shares, penalties
    shares[inside[objective[inside].argmin()]] = 1
    if objective[outside].min(initial=np.inf) >= objective[inside].min():
        return shares, np.zeros(1)
    slopes = (objective[inside, None] - objective[outside]) / (over[outside] - over[inside, None])
    best = np.unravel_index((objective[inside, None] + slopes * over[inside, None]).argmin(), slopes.shape)
    low, high, shares = inside[best[0]], outside[best[1]], np.zeros(len(objective))
    shares[[low, high]] = np.array([over[high], -over[low]]) / (over[high] - over[low])
    return shares, np.array([slopes[best]])


def _simplex(objective: Floats, excess: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    from scipy.optimize import linprog

    size = len(objective)
    # Columns are scaled to order one, since a plan can pass a small limit many times over.
    scales = np.sqrt(np.maximum(excess.max(axis=0), 1))
    result = linprog(
        np.concatenate([objective / scales, penalties]).clip(max=1e15),
        A_ub=np.hstack([excess / scales, -np.eye(len(penalties))]),
        b_ub=np.zeros(len(penalties)),
        A_eq=np.concatenate([1 / scales, np.zeros(len(penalties))])[None],
        b_eq=[1],
    )
    if not result.success:
        raise PlannerError(
            f"The targets could not be weighed against each other ({result.message}); loosen one."
        )
    return result.x[:size].clip(0) / scales, (-result.ineqlin.marginals).clip(0)


def _refuse_hollow(problem: Problem, limits: list[Limit], *, blind_is_best: bool) -> None:
    for limit in limits:
        if limit.name.startswith("max_rates") and not problem.prevalence[limit.rates.any(axis=1)].all():
            raise PlannerError(f"{limit.name} is about a class whose prior is 0; give it a prior above 0.")
    for action, name in enumerate(problem.actions if blind_is_best else ()):
        if all(limit.rates[:, action].sum() <= limit.most for limit in limits):
            left_open = [(truth, name) for truth in problem.classes if truth != name]
            raise PlannerError(
                f"Calling every item {name!r}, with no labels, already meets these targets, because the rate of "
                f"{' and '.join(map(repr, left_open[:3]))} is left open. Limit it too, as in "
                f"max_rates={{{left_open[0]!r}: 0.05}}, or give max_spend or payoffs."
            )


def _refuse_unmet(limits: list[Limit], levels: Floats) -> None:
    def stated(limit: Limit, level: float) -> str:
        return (
            f"{limit.name} = {1 - level:.6g}"
            if limit.name == "min_accuracy"
            else f"{limit.name} = {level:.4g}"
        )

    unmet = [
        limit for limit, level in zip(limits, levels, strict=True) if level > limit.most * (1 + 1e-6) + 1e-15
    ]
    if unmet:
        raise PlannerError(
            f"No policy meets {' and '.join(stated(limit, limit.most) for limit in unmet)}. The best that can be "
            f"reached is {' with '.join(map(stated, limits, levels))}. Loosen a target, raise the budget or the "
            "cap on labels, or add a better source."
        )
