"""What a policy will buy, spend and get wrong."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from planner.deciding.groups import groups
from planner.deciding.plans import LOWEST_STAKES, nearest_rungs, rung_stakes
from planner.engine.stages import Stages
from planner.evaluate.evaluator import Follower
from planner.model import checks
from planner.model.checks import Floats, Ints
from planner.model.crowd import Pilot
from planner.model.names import Name
from planner.model.problem import Problem
from planner.support.errors import PlannerError

if TYPE_CHECKING:
    from planner.policy.policy import Policy

LEVEL = 0.9
# With more than two classes, real crowds miss their forecast by about this much skill, in log-odds, on top of
# what the pilot left unknown. docs/figures.md says how it was set.
UNEXPLAINED_SKILL = 0.3
DRAWS = 1_000
ENDLESS = 10**12  # items: enough that only the pilot's uncertainty is left


@dataclass(frozen=True)
class Interval:
    """Where the mean over `items` items falls 90% of the time, given chance and what the pilot left unknown."""

    items: int
    value: tuple[float, float]
    cost: tuple[float, float]
    spend: tuple[float, float]
    labels: tuple[float, float]
    accuracy: tuple[float, float]


@dataclass(frozen=True)
class Forecast:
    """Means for one item.

    Attributes
    ----------
    value : float
        The payoff, net of spend.
    cost : float
        Spend plus what mistakes cost: the payoff with the truth known, minus the value.
    spend, labels, rounds : float
    accuracy : float
        The share of items that get a best action for their true class.
    rates : dict
        True class -> action -> probability.
    labels_by_source : dict
    label_distribution : tuple
        The probability of buying 0, 1, 2, ... labels.
    error : float
        The standard error of the value, where the forecast is a simulation; otherwise 0.
    interval : Interval or None
        Given when `items` is.
    target_chance : float or None
        For a policy with a budget or targets: how likely they are all to be met on `items` or, for a fitted
        crowd, in the long run.
    """

    value: float
    cost: float
    spend: float
    labels: float
    rounds: float
    accuracy: float
    rates: dict[Name, dict[Name, float]]
    labels_by_source: dict[Name, float]
    label_distribution: tuple[float, ...] = field(repr=False)
    error: float = 0.0
    interval: Interval | None = None
    target_chance: float | None = None

    def _repr_html_(self) -> str:
        from planner.policy.display import forecast_html

        return forecast_html(self)


class Cells(NamedTuple):
    """Every way that an item can end. Each field has one entry for each way."""

    chance: Floats  # given the type
    type: Ints
    action: Ints
    labels: Ints
    spend: Floats
    mistake: Floats  # payoff short of the best action's


class Outlook(NamedTuple):
    cells: Cells
    labels: Floats  # [type, source]
    rounds: Floats  # [type]
    error: float


def forecast(
    policy: "Policy", priors: Floats | None, stakes: Floats | None, items: int | None, actual: Problem | None
) -> Forecast:
    """`priors` and `stakes` are [item, class], or None for the problem's own."""
    world = actual or policy.problem
    follower = (
        policy.follower
        if actual is None
        else Follower(policy.observations, Stages(alike(actual, policy.problem)))
    )
    seen = outlook(policy, follower, priors, stakes)
    belief = world.belief(None if priors is None else priors.mean(axis=0))
    result = summary(world, seen, belief)
    if items is None and not (policy.targets and any(source.crowd.pilot for source in world.sources)):
        return result
    shares, cells = _campaigns(policy, world, seen.cells, belief, priors, stakes, items or ENDLESS)
    means = _means(world, cells, shares)
    ranges = {
        name: np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist() for name, draws in means.items()
    }
    chance = None
    if policy.targets:
        chance = float(policy.targets.met(world, means["spend"], _joint(world, cells, shares)).mean())
    ends = {name: (low, high) for name, (low, high) in ranges.items()}
    interval = None if items is None else Interval(items, **ends)
    return replace(result, interval=interval, target_chance=chance)


def outlook(policy: "Policy", follower: Follower, priors: Floats | None, stakes: Floats | None) -> Outlook:
    problem, world = policy.problem, follower.world.problem
    believed, factors = np.broadcast_arrays(
        problem.prevalence[None] if priors is None else priors,
        1.0 if stakes is None else stakes.clip(LOWEST_STAKES),
    )
    # A class that cannot occur still has rates, so it keeps a sliver of mass.
    masses = (believed + 1e-200).repeat(problem.levels, axis=1)
    masses /= masses.sum(axis=0)
    losses = world.losses(world.scoring.matrix)
    belief = world.belief(None if priors is None else priors.mean(axis=0))
    parts, labels, rounds, variance = (
        [],
        np.zeros((problem.types, len(world.sources))),
        np.zeros(problem.types),
        0.0,
    )
    for rungs, rows in groups(*nearest_rungs(factors, problem.types).T):
        mass = masses[rows].sum(axis=0)
        starts = problem.belief(believed[rows] * factors[rows] / rung_stakes(np.array(rungs)))
        mean_stakes = (masses[rows] * factors[rows].repeat(problem.levels, axis=1)).sum(axis=0) / mass
        for draw, share in enumerate(policy.shares):
            plan = policy.ladder.plan(draw, rungs) if any(rungs) else policy.plans[draw]
            ends = follower.evaluate(plan, starts, masses[rows] / mass)
            spend = world.spend(ends.labels, ends.rounds)
            price = spend / np.maximum(ends.labels.sum(axis=1), 1e-300)
            kind, bought, action = np.nonzero(ends.stops)
            chance = share * mass[kind] * ends.stops[kind, bought, action]
            mistake = losses[action, kind] * mean_stakes[kind]
            parts.append(Cells(chance, kind, action, bought, bought * price[kind], mistake))
            labels += share * mass[:, None] * ends.labels
            rounds += share * mass * ends.rounds
            variance += (share * (mass @ belief) * ends.error) ** 2
    return Outlook(_joined(parts), labels, rounds, variance**0.5)


def _joined(parts: list[Cells]) -> Cells:
    return Cells._make(map(np.concatenate, zip(*parts, strict=True)))


def summary(problem: Problem, seen: Outlook, belief: Floats) -> Forecast:
    cells = seen.cells
    shares = belief[cells.type] * cells.chance
    rates = rates_of(problem, cells).tolist()
    names = [source.name for source in problem.sources]
    return Forecast(
        **{name: float(mean) for name, mean in _means(problem, cells, shares).items()},  # type: ignore[arg-type]
        rounds=float(belief @ seen.rounds),
        rates={
            c: dict(zip(problem.actions, r, strict=True)) for c, r in zip(problem.classes, rates, strict=True)
        },
        labels_by_source=dict(zip(names, (belief @ seen.labels).tolist(), strict=True)),
        label_distribution=tuple(np.bincount(cells.labels, shares).tolist()),
        error=float(seen.error),
    )


def rates_of(problem: Problem, cells: Cells) -> Floats:
    """P(action | true class), as [class, action]."""
    return _joint(problem, cells, problem.difficulty.ravel()[cells.type] * cells.chance)


def _means(problem: Problem, cells: Cells, shares: Floats) -> dict[str, Floats]:
    """Means over items whose `shares` [..., cell] end in each way."""
    cost = cells.spend + cells.mistake
    perfect = problem.scoring.matrix.max(axis=1)[cells.type // problem.levels]
    right = problem.scoring.right[cells.type // problem.levels, cells.action]
    each = {
        "value": perfect - cost,
        "cost": cost,
        "spend": cells.spend,
        "labels": cells.labels,
        "accuracy": right,
    }
    return {name: shares @ values for name, values in each.items()}


def _joint(problem: Problem, cells: Cells, shares: Floats) -> Floats:
    """[..., class, action] from `shares` [..., cell]."""
    shape = problem.scoring.matrix.shape
    pairs = cells.type // problem.levels * shape[1] + cells.action
    sums = [np.bincount(pairs, row, shape[0] * shape[1]) for row in shares.reshape(-1, len(pairs))]
    return np.reshape(sums, (*shares.shape[:-1], *shape))


def _campaigns(
    policy: "Policy",
    world: Problem,
    cells: Cells,
    belief: Floats,
    priors: Floats | None,
    stakes: Floats | None,
    items: int,
) -> tuple[Floats, Cells]:
    """[draw, cell]: the share of `items` that end each way, in campaigns drawn from the pilot's posterior."""
    random = np.random.default_rng(0)
    fitted = [s for s, source in enumerate(world.sources) if source.crowd.pilot]
    chances, beliefs = np.tile(cells.chance, (DRAWS, 1)), np.tile(belief, (DRAWS, 1))
    if fitted:
        beliefs = _type_draws(world, fitted[0], belief, own_prior=priors is not None)
        # Skill: mix toward a crowd that is worse, or better, by two standard errors. With more than two classes
        # most of that error is the model's own, which they all share.
        apart = 2 if len(world.classes) == 2 else 1
        tilt = random.standard_normal((DRAWS, apart)).repeat(world.types // apart, axis=1).clip(-2, 2) / 2
        worse, better = (
            outlook(
                policy, Follower(policy.observations, Stages(_shifted(world, sign))), priors, stakes
            ).cells
            for sign in (-2, 2)
        )
        mixes = [(cells, 1 - abs(tilt)), (worse, (-tilt).clip(0)), (better, tilt.clip(0))]
        chances = np.hstack([part.chance * weight[:, part.type] for part, weight in mixes])
        cells = _joined([cells, worse, better])
    shares = chances * beliefs[:, cells.type]
    kept = shares.max(axis=0) * items > 1e-7
    shares = shares[:, kept] / shares[:, kept].sum(axis=1, keepdims=True)
    return random.multinomial(items, shares) / items, Cells(*(column[kept] for column in cells))


def _type_draws(problem: Problem, source: int, belief: Floats, *, own_prior: bool) -> Floats:
    """[draw, type]. The prevalence varies only where it is the pilot's estimate, and not one that was stated."""
    pilot = problem.sources[source].crowd.pilot
    assert isinstance(pilot, Pilot)
    draws = problem.in_class_order(source, pilot.type_draws, axis=1)[np.arange(DRAWS) % len(pilot.type_draws)]
    if draws.shape[2] < problem.levels:
        draws = draws * problem.difficulty
    estimate = problem.in_class_order(source, pilot.prevalence, axis=0)
    if own_prior or not np.allclose(estimate, problem.prevalence, rtol=1e-9, atol=0):
        prevalence = belief.reshape(problem.difficulty.shape).sum(axis=1, keepdims=True)
        draws = prevalence * draws / np.maximum(draws.sum(axis=2, keepdims=True), 1e-300)
    return draws.reshape(DRAWS, -1)


def _shifted(problem: Problem, errors: float) -> Problem:
    unexplained = UNEXPLAINED_SKILL if len(problem.classes) > 2 else 0.0
    sources = [
        replace(source, crowd=source.crowd.shifted(errors * np.hypot(pilot.skill_error, unexplained)))
        if (pilot := source.crowd.pilot)
        else source
        for source in problem.sources
    ]
    return replace(problem, sources=sources)


def alike(actual: Problem, planned: Problem) -> Problem:
    """`actual`, if its labels and actions are numbered as the planned problem's are."""

    def shape(problem: Problem) -> tuple[object, ...]:
        crowds = [(s.crowd.workers, s.crowd.answers, s.team, s.identified) for s in problem.sources]
        return problem.classes, problem.actions, problem.levels, crowds

    checks.instance(actual, Problem, "actual")
    if shape(actual) != shape(planned):
        raise PlannerError(
            "actual must have the policy's own classes, actions, sources, workers and answers, in the same order. "
            "Build it with dataclasses.replace(policy.problem, ...), changing the prior, payoffs, costs or skills."
        )
    return actual
