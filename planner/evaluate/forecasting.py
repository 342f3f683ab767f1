"""From a policy's evaluation to its forecast."""

from dataclasses import replace

import numpy as np

from planner.deciding.decider import Decider
from planner.evaluate.evaluation import Evaluation, ItemMix, evaluate
from planner.evaluate.evaluator import Evaluator
from planner.evaluate.forecast import LEVEL, Forecast, Interval
from planner.evaluate.intervals import campaigns
from planner.model.checks import TINY, Floats
from planner.model.problem import Problem
from planner.model.targets import Targets

ENDLESS = 10**12  # items: enough that only the pilot's uncertainty is left
# Holding back this share of the planned spend hardly moves the mistakes, so the plan's forecast still holds.
SLIGHT_SHORTFALL = 0.01


def forecast(
    decider: Decider, evaluator: Evaluator, targets: Targets, mix: ItemMix, items: int | None
) -> Forecast:
    world = evaluator.world.problem
    evaluation = evaluate(decider, evaluator, mix)
    result = _means(world, evaluation, world.belief(mix.prevalence(world)))
    fitted = any(source.crowd.pilot for source in world.sources)
    if items is None and not (targets and fitted):
        return result
    size = items or targets.items or ENDLESS
    endings, shares = campaigns(decider, world, evaluation.endings, mix, size)
    draws = endings.means(world, shares)
    budget = targets.budget
    if budget is not None:
        # Orders are held back to keep within a total budget, so it is judged as a total and not as a mean.
        targets = replace(targets, items=size)
        if result.spend * size * (1 - SLIGHT_SHORTFALL) <= budget:
            affordable = np.minimum(budget / size / np.maximum(draws["spend"], TINY), 1)
            draws["spend"] *= affordable
            draws["labels"] *= affordable
    if targets:
        met = targets.met(world, draws["spend"], endings.joint(world, shares))
        result = replace(result, target_chance=float(met.mean()))
    if items is None:
        return result
    return replace(
        result, interval=Interval(items, **{name: _ends(values) for name, values in draws.items()})
    )


def _ends(draws: Floats) -> tuple[float, float]:
    low, high = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    return low, high


def _means(problem: Problem, evaluation: Evaluation, belief: Floats) -> Forecast:
    endings = evaluation.endings
    shares = endings.shares(belief)
    means = endings.means(problem, shares)
    rates = [dict(zip(problem.actions, row, strict=True)) for row in endings.rates(problem).tolist()]
    names = [source.name for source in problem.sources]
    return Forecast(
        value=float(means["value"]),
        cost=float(means["cost"]),
        spend=float(means["spend"]),
        labels=float(means["labels"]),
        rounds=float(belief @ evaluation.rounds),
        accuracy=float(means["accuracy"]),
        rates=dict(zip(problem.classes, rates, strict=True)),
        labels_by_source=dict(zip(names, (belief @ evaluation.labels).tolist(), strict=True)),
        label_distribution=tuple(np.bincount(endings.labels, shares).tolist()),
        error=float(evaluation.error),
    )
