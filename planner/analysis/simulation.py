"""A campaign played out on a modelled crowd."""

from typing import TYPE_CHECKING

import numpy as np

from planner.deciding.beliefs import logarithm
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import plan_draws
from planner.deciding.states import ItemStates
from planner.engine.stages import Stages
from planner.evaluate.episodes import ModelledWorld, resume
from planner.evaluate.evaluation import alike
from planner.evaluate.projection import PolicyPlayer
from planner.model import checks
from planner.model.problem import Problem
from planner.policy.policy import Policy
from planner.support.forks import require_polars

if TYPE_CHECKING:
    import polars as pl

USUAL_ITEMS = 10_000
MAX_ITEMS = 10_000_000  # their states must fit in memory


def simulate(
    policy: Policy, *, items: int | None = None, seed: int = 0, actual: Problem | None = None
) -> "pl.DataFrame":
    """Draw items and their labels from the model, and let the policy decide each.

    Parameters
    ----------
    items : int, optional
        By default 10,000 or, under a total budget, the number that it is for. The budget is kept as orders keep it.
    actual : Problem, optional
        How things really are, as in `Policy.forecast`.

    Returns
    -------
    polars.DataFrame
        A row per item: item, truth, action, labels, rounds, spend, and value (the payoff less the spend).
    """
    import polars as pl

    checks.instance(policy, Policy, "policy")
    require_polars()
    budget = policy.targets.budget
    if items is None:
        items = USUAL_ITEMS if budget is None else policy.targets.items
    size = checks.count(items, "items", low=1, high=MAX_ITEMS)
    random = np.random.default_rng(checks.count(seed, "seed", high=2**64))
    problem = policy.problem if actual is None else alike(actual, policy.problem)
    observations = policy.observations if actual is None else ObservationModel(Stages(problem))
    types = random.choice(problem.types, size, p=problem.belief())
    start = ItemStates.start(np.tile(logarithm(policy.problem.belief()), (size, 1)), len(problem.sources))
    start.plan = plan_draws(range(size), policy.shares) if len(policy.plans) > 1 else None
    world = ModelledWorld(observations, types, random)
    states, action = resume(PolicyPlayer(policy.decider, budget), world, start, policy.observations)
    truth = types // problem.levels
    spend = problem.spend(states.used, states.rounds)
    return pl.DataFrame(
        {
            "item": np.arange(size),
            "truth": pl.Series(problem.classes, strict=False).gather(truth),
            "action": pl.Series(problem.actions, strict=False).gather(action),
            "labels": states.used.sum(axis=1),
            "rounds": states.rounds,
            "spend": spend,
            "value": problem.scoring.matrix[truth, action] - spend,
        }
    )
