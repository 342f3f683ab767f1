"""Budgets and targets, by column generation.

Putting a price on each limit turns it into payoffs, for which the ordinary solver gives a plan. A small
linear program finds the best mixture of the plans so far, and its dual prices give the next payoffs. That
ends when no plan at those prices would improve the mixture by `GAP`.
"""

from typing import NamedTuple

import numpy as np

from planner.deciding.observations import ObservationModel
from planner.engine import solvers
from planner.engine.plan import Plan
from planner.engine.stages import Stages
from planner.evaluate.evaluator import Follower
from planner.evaluate.forecast import outlook, rates_of
from planner.model.checks import Floats
from planner.model.problem import Problem
from planner.model.targets import Limit, Targets
from planner.policy.policy import Policy
from planner.support.errors import PlannerError
from planner.support.progress import progress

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
    mistakes: float
    rates: Floats  # [class, action]


class Pricer:
    """Solves one problem at one set of prices after another, for items with `priors` and `stakes` [item, class]."""

    def __init__(self, problem: Problem, priors: Floats | None = None, stakes: Floats | None = None) -> None:
        self.problem, self.stages, self.priors, self.stakes = problem, Stages(problem), priors, stakes
        self.prevalence = problem.prevalence if priors is None else priors.mean(axis=0)
        self.follower = Follower(ObservationModel(self.stages), rough=True)
        self.best = problem.scoring.matrix.max(axis=1, keepdims=True)
        self.losses = self.best - problem.scoring.matrix  # [class, action]
        costs = [source.cost for source in problem.sources if source.cost]
        self.label_cost = min(costs, default=0) + problem.round_cost or 1.0
        # Dearer mistakes than this buy nothing more that can be measured.
        rarest = self.prevalence.min(initial=1, where=self.prevalence > 0)
        self.dearest = self.label_cost * (1e13 if problem.types == 2 else 1e6) / rarest

    def column(self, losses: Floats, *, rough: bool = True) -> Column:
        problem = self.problem
        plan = solvers.solve(self.stages, self.best - losses, problem.prevalence, rough=rough)
        cells = outlook(Policy(problem, (plan,)), self.follower, self.priors, self.stakes).cells
        shares = problem.belief(self.prevalence)[cells.type] * cells.chance
        spend, labels, mistakes = (
            float(shares @ each) for each in (cells.spend, cells.labels, cells.mistake)
        )
        return Column(plan, spend, labels, mistakes, rates_of(problem, cells))


def solve_within(problem: Problem, targets: Targets, priors: Floats | None, stakes: Floats | None) -> Policy:
    pricer = Pricer(problem, priors, stakes)
    limits = targets.limits(problem, pricer.prevalence)
    # With payoffs, minimise spend and mistakes; without, errors if there is a budget and otherwise spend.
    on_errors = problem.payoffs is not None or targets.max_spend is not None
    _refuse_hollow(problem, pricer.prevalence, limits, blind_is_best=not on_errors)
    search = _Search(
        pricer, limits, on_spend=problem.payoffs is not None or not on_errors, on_errors=on_errors
    )
    shares, levels = search.run(targets.max_spend or 0), np.array(search.levels)
    _refuse_unmet(limits, shares @ levels)

    def rank(number: int) -> tuple[int, float]:  # the first plan decides items that have no id
        return int(np.sum(levels[number] > [limit.most for limit in limits])), -shares[number]

    used = sorted(np.flatnonzero(shares > 0).tolist(), key=rank)
    mixture = tuple((shares[used] / shares[used].sum()).tolist())
    return Policy(problem, tuple(search.plans[n] for n in used), mixture, targets)


class _Search:
    """The plans found so far, each with its objective and its level on every limit."""

    def __init__(self, pricer: Pricer, limits: list[Limit], *, on_spend: bool, on_errors: bool) -> None:
        self.pricer, self.limits, self.on_spend, self.on_errors = pricer, limits, on_spend, on_errors
        self.plans: list[Plan] = []
        self.objective: list[float] = []
        self.levels: list[list[float]] = []

    def run(self, budget: float) -> Floats:
        """Add plans until none would help, and give each one's share of the best mixture."""
        pricer, priced = self.pricer, self.on_spend and self.on_errors
        at_risk = float((pricer.prevalence @ pricer.losses).min()) or 1.0
        opening = 1 if priced else min(10 * max(budget, pricer.label_cost) / at_risk, pricer.dearest)
        self._add(pricer.column(opening * pricer.losses, rough=not priced))
        if self.limits[0].spend and self.levels[0][0] > budget:
            self._add(
                pricer.column(pricer.losses * (1e-9 * pricer.label_cost / (pricer.losses.max() or 1)))
            )  # no labels
        highest = opening * pricer.losses.max() or pricer.label_cost
        for _ in progress(range(MOST_PLANS), "Meeting the targets"):
            _, prices, reached = self._best_mixture()
            if priced and not prices.any() and len(self.plans) == 1:
                break
            on_spend, wanted = self._weights(prices)
            ceiling = min(GROWTH * highest, max(pricer.dearest, highest))
            held_back = wanted.max() > ceiling * on_spend and ceiling > highest
            losses = wanted / max(on_spend, wanted.max() / ceiling, 1e-300)
            highest = max(highest, losses.max() * (1 + 1e-12))
            self._add(pricer.column(losses))
            *known, newest = self.objective + np.array(self.levels) @ prices
            if min(known) - newest <= GAP * reached and not held_back:
                break
        return self._best_mixture()[0]

    def _add(self, column: Column) -> None:
        self.plans.append(column.plan)
        self.objective.append(self.on_spend * column.spend + self.on_errors * column.mistakes)
        self.levels.append(
            [limit.spend * column.spend + np.vdot(limit.rates, column.rates) for limit in self.limits]
        )

    def _weights(self, prices: Floats) -> tuple[float, Floats]:
        """At these prices on the limits, the weight of spend and of each mistake [class, action]."""
        pricer = self.pricer
        on_rates = np.tensordot(prices, [limit.rates for limit in self.limits], 1)
        losses = self.on_errors * pricer.losses + on_rates / np.maximum(pricer.prevalence[:, None], 1e-300)
        # A mistake that nothing prices keeps a sliver of weight, so that actions still follow the labels.
        losses += 1e-9 * (losses.max() or pricer.label_cost) * (pricer.losses > 0)
        return self.on_spend + float(prices @ [limit.spend for limit in self.limits]), losses

    def _best_mixture(self) -> tuple[Floats, Floats, float]:
        """The plans' shares, a price for each limit, and the objective."""
        objective, most = np.array(self.objective), np.array([limit.most for limit in self.limits])
        least = self.pricer.label_cost if self.on_spend else 1e-15
        units, scale = most.clip(1e-12), max(objective[-1], 1e-4 * objective.max(), least)
        excess = ((self.levels - most * (1 - 1e-9)) / units).T
        penalties = np.array([BUDGET_PENALTY if limit.spend else TARGET_PENALTY for limit in self.limits])
        shares, prices = (_chord if len(most) == 1 else _simplex)(objective / scale, excess, penalties)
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


def _refuse_hollow(problem: Problem, prevalence: Floats, limits: list[Limit], *, blind_is_best: bool) -> None:
    for limit in limits:
        if limit.name.startswith("max_rates") and not prevalence[limit.rates.any(axis=1)].all():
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
        if limit.name != "min_accuracy":
            return f"{limit.name} = {level:.4g}"
        return f"min_accuracy = 1 - {level:.2g}" if 0 < level < 1e-5 else f"min_accuracy = {1 - level:.6g}"

    unmet = [
        limit for limit, level in zip(limits, levels, strict=True) if level > limit.most * (1 + 1e-6) + 1e-30
    ]
    if unmet:
        raise PlannerError(
            f"No policy meets {' and '.join(stated(limit, limit.most) for limit in unmet)}. The best that can be "
            f"reached is {' with '.join(map(stated, limits, levels))}. Loosen a target, raise the budget or the "
            "cap on labels, or add a better source."
        )
