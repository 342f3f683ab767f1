"""A campaign played out on a modelled crowd."""

from typing import TYPE_CHECKING

import numpy as np

from planner.deciding.beliefs import logarithm
from planner.deciding.groups import groups
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import plan_draws
from planner.engine.stages import Stages
from planner.evaluate.episodes import ModelledWorld, PlanPlayer, play
from planner.evaluate.forecast import alike
from planner.model import checks
from planner.model.problem import Problem
from planner.policy.policy import Policy

if TYPE_CHECKING:
    import polars as pl

MAX_ITEMS = 10_000_000


def simulate(
    policy: Policy, *, items: int = 10_000, seed: int = 0, actual: Problem | None = None
) -> "pl.DataFrame":
    """Draw items and their labels from the model, and let the policy decide each.

    Parameters
    ----------
    actual : Problem, optional
        How things really are, as in `Policy.forecast`.

    Returns
    -------
    polars.DataFrame
        A row per item: item, truth, action, labels, rounds, spend, and value (the payoff less the spend).
    """
    import polars as pl

    checks.instance(policy, Policy, "policy")
    size, random = (
        checks.count(items, "items", low=1, high=MAX_ITEMS),
        np.random.default_rng(checks.count(seed, "seed", high=2**64)),
    )
    problem = actual or policy.problem
    world = policy.observations if actual is None else ObservationModel(Stages(alike(actual, policy.problem)))
    types = random.choice(problem.types, size, p=problem.belief())
    action, rounds = np.zeros((2, size), dtype=np.int64)
    used = np.zeros((size, len(problem.sources)), dtype=np.int64)
    for (draw,), rows in groups(plan_draws(range(size), policy.shares)):
        start = np.tile(logarithm(policy.problem.belief()), (len(rows), 1))
        player = PlanPlayer(policy.observations, policy.plans[draw])
        played = play(player, ModelledWorld(world, types[rows], random), start, policy.observations)
        action[rows], rounds[rows], used[rows] = played.action, played.rounds, played.used
    truth, spend = types // problem.levels, problem.spend(used, rounds)
    return pl.DataFrame(
        {
            "item": np.arange(size),
            "truth": pl.Series(problem.classes, strict=False).gather(truth),
            "action": pl.Series(problem.actions, strict=False).gather(action),
            "labels": used.sum(axis=1),
            "rounds": rounds,
            "spend": spend,
            "value": problem.scoring.matrix[truth, action] - spend,
        }
    )
