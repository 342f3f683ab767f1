"""The solver for two types, where a belief is one number: the odds o of the second type.

Write W(o) for (1 + o) times the regret, the payoff lost to mistakes and spend. Then

    W(o) = min( min_action loss[action, 0] + o loss[action, 1],
                min_move (1 + o) price + sum_outcome P(outcome | type 0) W(o * ratio) )

On a grid uniform in log-odds the sum is one stencil, whatever the number of workers. W is concave, so
interpolating it in o understates the regret of the best policy. A controller that rounds each update to
the nearest point is a real policy, so its regret overstates it. The grid is refined until the two are
within `ACCURACY` of the regret, and the plan is that controller's.

Reference: Lovejoy (1991), Computationally feasible bounds for partially observed Markov decision processes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from planner.engine import odds_kernels as kernels
from planner.engine.menu import Menu
from planner.engine.outcomes import Outcomes
from planner.engine.plan import TIE, AlphaVectors, Grid, Plan, stopping_vectors, two_type_beliefs
from planner.engine.stages import UNLIMITED, Move, Stage, Stages
from planner.model.checks import MAX_CAP, Floats, Ints
from planner.support.errors import PlannerError

ACCURACY = 1e-4
MAX_POINTS = 2**17
MAX_CELLS = 2**24  # points times stages
MAX_MEAN_LABELS = 20_000
MAX_SWEEPS = 300_000
FEW_OUTCOMES = 20
WIDEST_STEP = 0.02  # with few outcomes, since their thresholds must be sharp
# A sweep has converged when no loss moves by this share of the cheapest label.
SETTLED = 1e-5


def solve(stages: Stages, payoffs: Floats, prevalence: Floats, accuracy: float = ACCURACY) -> Plan:
    """The best plan for `payoffs` [class, action], with its error bounded at `prevalence`."""
    setting = Setting(stages, payoffs)
    most = min(MAX_POINTS, MAX_CELLS // len(setting.menu.stages))
    step = max(
        setting.first_step * (1 if setting.lattice else math.sqrt(accuracy / ACCURACY)),
        setting.span / min(most, MAX_POINTS // 4),
    )
    while True:
        model = OddsModel(setting, setting.grid(step, prevalence))
        least, choices, sweeps = model.optimise()
        losses = model.follow(choices, model.stops, setting.menu.prices, 2 * sweeps + 100)
        rules = {stage: model.rule(choices[s], losses[:, s]) for s, stage in enumerate(setting.menu.stages)}
        regret = float(rules[stages.start].expected_loss(prevalence[None])[0])
        least_regret = min(model.regret_at(least, prevalence), regret)
        excess = (regret - least_regret) / (accuracy * max(regret, setting.cheapest))
        if excess <= 1 or setting.span / step > most / 2:
            plan = Plan(payoffs, setting.menu.moves, rules, setting.stopping, model.grid, least_regret)
            return replace(
                plan, exact_outcomes=setting.outcomes.exact and setting.every_order and stages.exact
            )
        step = max(step / min(1.5 * math.sqrt(excess), 8), setting.span / most)


def totals(stages: Stages, plan: Plan, prices: Callable[[Move], float]) -> dict[Stage, Floats]:
    """[course, 2] for each stage: the sum of `prices` over the moves that a plan has yet to make."""
    assert plan.grid is not None
    model = OddsModel(Setting(stages, plan.payoffs, cover=plan.thresholds), plan.grid)
    menu, points = model.setting.menu, plan.grid.points()
    sums = model.follow(
        model.choices(plan), 0 * model.stops, np.array([prices(move) for move in menu.moves], float)
    )
    found = {}
    for number, stage in enumerate(menu.stages):
        rule = plan.vectors[stage]
        assert rule.edges is not None
        point = points.searchsorted(np.append(-np.inf, rule.edges)).clip(0, len(points) - 1)
        found[stage] = sums[:, number, point].T * (rule.choices >= model.setting.actions)[:, None]
    return found


def between(stages: Stages, payoffs: Floats, prevalence: Floats, low: float, high: float) -> Plan:
    """The plan that buys while the log-odds are from `low` to `high`, and then acts for the side it left by."""
    setting = Setting(stages, payoffs, cover=(low, high))
    step = max(
        setting.first_step / 8, setting.span / min(MAX_POINTS // 4, MAX_CELLS // len(setting.menu.stages))
    )
    model = OddsModel(setting, setting.grid(step, prevalence))
    lines, sides = stages.problem.losses(payoffs), setting.stopping.choices[[0, -1]]
    assert setting.stopping.edges is not None
    low, high = low - TIE, high + TIE  # the thresholds have to be passed, not met

    def rule(edges: Floats, inside: Ints, losses: Floats) -> AlphaVectors:
        """From the courses between the thresholds, and the edges between those."""
        first, last = edges.searchsorted([low, high])
        choices = np.concatenate([sides[:1], inside[first : last + 1], sides[1:]])
        losses = np.concatenate([lines[sides[:1]], losses[first : last + 1], lines[sides[1:]]])
        return AlphaVectors(choices, losses, np.concatenate([[low], edges[first:last], [high]]))

    stopping = rule(setting.stopping.edges, setting.stopping.choices, setting.stopping.losses)
    course = stopping.best(two_type_beliefs(model.points))
    points = model.points[model.inner]
    choices = stopping.choices[course[model.inner]][None].repeat(len(setting.menu.stages), axis=0)
    inside = (points > low) & (points < high)
    for stage in model.open_stages:
        choices[stage, inside] = setting.actions
    losses = model.follow(choices, stopping.losses[course].T, setting.menu.prices)
    buying, middles = np.full(inside.sum(), setting.actions), points[inside][1:] - step / 2
    rules = {
        stage: rule(middles, buying, losses[:, s, inside].T)
        if s in model.open_stages and inside.any()
        else stopping
        for s, stage in enumerate(setting.menu.stages)
    }
    return Plan(payoffs, setting.menu.moves, rules, setting.stopping, model.grid, thresholds=(low, high))


class Setting:
    """What does not depend on the grid: the purchases, their outcomes and the odds worth covering.

    With `cover`, labels are bought between those log-odds whether or not they pay.
    """

    def __init__(self, stages: Stages, payoffs: Floats, cover: tuple[float, float] | None = None) -> None:
        problem = stages.problem
        self.actions = payoffs.shape[1]
        self.stopping = stopping_vectors(problem.losses(payoffs))
        self.outcomes = Outcomes(stages, single=UNLIMITED, batch=2048)
        singles = [self.outcomes[stages.single(s)] for s in range(len(problem.sources))]
        # -log of the Bhattacharyya coefficient: the rate at which labels drive out error.
        rates = [-math.log(max(np.sqrt(o[:, 0] * o[:, 1]).sum(), 1e-9)) for o in singles]
        costs = [source.cost for source in problem.sources]

        assert self.stopping.edges is not None
        kinks = self.stopping.edges.tolist() or [0.0]
        miss, false_alarm = float(self.stopping.losses[0, 1]), float(self.stopping.losses[-1, 0])
        self.cheapest = max(min(costs) + problem.round_cost, 1e-13 * min(miss, false_alarm)) or 1.0
        # Beyond these odds stopping loses less than any label costs.
        self.low = min(kinks[0], math.log(self.cheapest / miss) if miss else 0)
        self.high = max(kinks[-1], math.log(false_alarm / self.cheapest) if miss else 0)

        worst = miss * false_alarm / (miss + false_alarm) if miss else 0.0
        if cover:
            self.low, self.high, worst = min(kinks[0], cover[0]), max(kinks[-1], cover[1]), math.inf
        useful = [rate > 1e-15 and worst > cost for rate, cost in zip(rates, costs, strict=True)]
        batches = [
            _largest_batch(math.sqrt(miss * false_alarm) / 2, worst, rate, cost) if not team else MAX_CAP
            for rate, cost, team in zip(rates, costs, stages.teams, strict=True)
        ]
        self.menu = Menu(stages, [batch * use for batch, use in zip(batches, useful, strict=True)])
        self.every_order = not problem.in_rounds or all(
            batch < MAX_CAP or left <= MAX_CAP or not use
            for batch, left, use in zip(batches, stages.start.by_source, useful, strict=True)
        )
        lengths = [
            min(worst / cost, self.span / (4 * rate))
            for rate, cost, left, use in zip(rates, costs, stages.start.by_source, useful, strict=True)
            if use and left == UNLIMITED
        ]
        if min(lengths, default=0) > MAX_MEAN_LABELS:
            raise _too_weak()
        best = max(range(len(rates)), key=lambda s: rates[s] / (costs[s] + self.cheapest))
        self.lattice = len(singles[best]) < FEW_OUTCOMES
        self.first_step = _first_step(rates[best] if useful[best] else 1, singles[best])

    @property
    def span(self) -> float:
        return self.high - self.low + 0.1

    def grid(self, step: float, prevalence: Floats) -> Grid:
        """A grid over the span, with a point at the prior."""
        anchor = math.log(prevalence[1]) - math.log(prevalence[0]) if prevalence.all() else 0.0
        below = math.ceil((anchor - self.low) / step) + 1
        return Grid(anchor - below * step, step, below + math.ceil((self.high - anchor) / step) + 2)


class OddsModel:
    """A setting on one grid."""

    def __init__(self, setting: Setting, grid: Grid) -> None:
        self.setting, self.grid = setting, grid
        menu = setting.menu
        built = [kernels.stencil(setting.outcomes[fill], grid.step, grid.size) for fill in menu.fills]
        offsets, weights, counts, beyond = zip(*built, strict=True) if built else _NO_STENCILS
        self.stencils = (
            np.concatenate([[0], *counts]).cumsum(),
            np.concatenate(offsets),
            np.concatenate(weights),
        )
        self.pad = int(abs(self.stencils[1]).max(initial=1))
        self.inner = slice(self.pad, self.pad + grid.size)
        self.points = grid.first + grid.step * np.arange(-self.pad, grid.size + self.pad)
        self.odds = np.exp(self.points)

        assert setting.stopping.edges is not None
        course = setting.stopping.edges.searchsorted(self.points)
        self.best_actions = setting.stopping.choices[course[self.inner]]
        self.stops = setting.stopping.losses.T.take(course, axis=1)  # [type, padded point]

        rows = [
            (stage, offer.move, fill, then, b + 1 == len(offer.branches), chance)
            for stage, offers in enumerate(menu.offers)
            for offer in offers
            for b, (chance, fill, then) in enumerate(offer.branches)
        ]
        table = np.array(rows, dtype=float).reshape(-1, 6)
        self.branches, self.chances = table[:, :5].astype(np.int64), table[:, 5:]
        self.beyond = np.array(beyond)[self.branches[:, kernels.FILL]]
        bounds = self.branches[:, kernels.STAGE].searchsorted(np.arange(len(menu.stages) + 1)).tolist()
        self.open_stages = {s: slice(*bounds[s : s + 2]) for s, offers in enumerate(menu.offers) if offers}

    def _terms(self, stops: Floats, prices: Floats) -> Floats:
        """[branch, 3]: its chance, and under each type its price plus what it loses by leaving the grid."""
        leaving = self.beyond[:, 0] * stops[:, 0] + self.beyond[:, 1] * stops[:, -1]
        fixed = prices[self.branches[:, kernels.MOVE], None] + leaving
        return np.concatenate([self.chances, self.chances * fixed], axis=1)

    def optimise(self) -> tuple[Floats, Ints, int]:
        """The interpolated W at the first stage, the choices [stage, point], and the most sweeps needed."""
        menu, actions = self.setting.menu, self.setting.actions
        values = (self.stops[0] + self.odds * self.stops[1])[None].repeat(len(menu.stages), axis=0)
        choices = self.best_actions[None].repeat(len(menu.stages), axis=0)
        terms, odds = self._terms(self.stops, menu.prices), self.odds[self.inner]
        tolerance, sweeps = SETTLED * self.setting.cheapest, 0
        for stage, rows in self.open_stages.items():
            work = self.branches[rows], terms[rows], self.stencils, actions, tolerance, MAX_SWEEPS, TIE
            sweeps = max(sweeps, kernels.solve_stage(values, choices[stage], odds, *work))
            if sweeps == MAX_SWEEPS:
                raise _too_weak()
        return values[menu.start, self.inner], choices, sweeps

    def follow(self, choices: Ints, stops: Floats, prices: Floats, sweeps: int = MAX_SWEEPS) -> Floats:
        """[type, stage, point]: what following `choices` costs, given `stops` [type, padded point] and prices."""
        values = stops[:, None].repeat(len(choices), axis=1)
        terms, odds = self._terms(stops, prices), self.odds[self.inner]
        tolerance = SETTLED * prices.min(initial=math.inf)
        for stage, rows in self.open_stages.items():
            work = self.branches[rows], terms[rows], self.stencils, self.setting.actions, tolerance, sweeps
            kernels.follow_stage(values, choices[stage], odds, *work)
        return values[:, :, self.inner]

    def rule(self, choices: Ints, losses: Floats) -> AlphaVectors:
        if choices.max() < self.setting.actions:
            return self.setting.stopping
        stops, odds = self.stops[:, self.inner], self.odds[self.inner]
        return AlphaVectors(*kernels.courses(choices, losses, self.best_actions, stops, odds, TIE))

    def choices(self, plan: Plan) -> Ints:
        """[stage, point]: a plan's choices on this grid, with its moves numbered as here."""
        numbers = {move: number for number, move in enumerate(self.setting.menu.moves)}
        actions = self.setting.actions
        renumbered = np.array([*range(actions), *(actions + numbers[move] for move in plan.moves)])
        regions = (plan.vectors[stage].regions for stage in self.setting.menu.stages)
        return np.array(
            [renumbered[taken[edges.searchsorted(self.points[self.inner])]] for edges, taken in regions]
        )

    def regret_at(self, values: Floats, prevalence: Floats) -> float:
        """W at the prior's own point, as a regret. Off the grid, stopping is best."""
        if prevalence.all():
            point = round(
                (math.log(prevalence[1]) - math.log(prevalence[0]) - self.grid.first) / self.grid.step
            )
            if 0 <= point < self.grid.size:
                return float(values[point] * prevalence[0])
        return math.inf


_NO_STENCILS: Sequence = [np.zeros(0, np.int64)], [np.zeros(0)], [np.zeros(0, np.int64)], np.zeros((0, 2, 2))


def _first_step(rate: float, outcomes: Floats) -> float:
    """A step that usually meets `ACCURACY`."""
    typical_update = math.sqrt(8 * rate)
    if len(outcomes) >= FEW_OUTCOMES:
        return min(typical_update, 2) / 50
    # Few outcomes put mass on single odds. Look for a step that lands every update close to a point.
    updates = [(math.sqrt(p * q), math.log(q / p)) for p, q in outcomes.tolist() if p and q and p != q]
    if not updates:
        return WIDEST_STEP
    main, safe = abs(max(updates)[1]), min(typical_update / 70, WIDEST_STEP)
    for points in range(math.ceil(main / WIDEST_STEP), math.ceil(main / safe)):
        step = main / points
        blur = step**2 * sum(mass * (shift / step % 1) * (-shift / step % 1) for mass, shift in updates)
        if blur < ACCURACY / 3 * typical_update**2:
            return step
    return safe


def _largest_batch(bound: float, worst: float, rate: float, cost: float) -> int:
    """Past this many labels at once, all that is left to lose is less than another one costs."""
    if not cost or rate <= 0 or bound <= cost:
        return MAX_CAP if not cost else 1
    return math.ceil(min(math.log(bound / cost) / rate, worst / cost, MAX_CAP))


def _too_weak() -> PlannerError:
    return PlannerError(
        f"The labels are so weak and so cheap that an item could take over {MAX_MEAN_LABELS:,} of them. "
        "Check the crowd's skills and the cost, or set max_labels."
    )
