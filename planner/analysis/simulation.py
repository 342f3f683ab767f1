"""A campaign played out on a modelled crowd."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from planner.deciding import budget as budgets
from planner.deciding.beliefs import logarithm
from planner.deciding.decider import Decider
from planner.deciding.groups import groups
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import plan_draws
from planner.deciding.states import ItemStates
from planner.engine.stages import Move, Stages
from planner.evaluate.episodes import WAIT, ModelledWorld, play
from planner.evaluate.evaluation import alike
from planner.model import checks
from planner.model.checks import Ints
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
    start = np.tile(logarithm(policy.problem.belief()), (size, 1))
    player = _PolicyPlayer(policy.decider, size, budget)
    states, action = play(player, ModelledWorld(observations, types, random), start, policy.observations)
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


class _PolicyPlayer:
    """A whole policy as a player, ordering in waves as a campaign does."""

    def __init__(self, decider: Decider, items: int, budget: float | None) -> None:
        self.decider = decider
        self.weights = decider.observations.weights
        self.actions = len(decider.problem.actions)
        self.moves: Sequence[Move] = list(
            dict.fromkeys(move for plan in decider.plans for move in plan.moves)
        )
        self._numbers = {move: number for number, move in enumerate(self.moves)}
        self._plan = plan_draws(range(items), decider.shares) if len(decider.plans) > 1 else None
        self._left = None if budget is None else budgets.money_left(budget, 0)

    def choose(self, states: ItemStates, rows: Ints) -> Ints:
        problem = self.decider.problem
        own = states[rows]
        own.plan = None if self._plan is None else self._plan[rows]
        decisions = self.decider.decide_states(own, spend=self._left is not None)
        if self._left is not None:
            wanted = budgets.prices(problem, decisions)
            budgets.keep_within(problem, decisions, left=self._left)
            self._left -= budgets.prices(problem, decisions).sum()
            budgets.stop_unaffordable(decisions, wanted, self._left)
        choices = np.where(decisions.stop, decisions.action.astype(np.int64), WAIT)
        for (people, *counts), members in groups(decisions.people, *decisions.order.T):
            if any(counts):
                choices[members] = self.actions + self._numbers[Move(tuple(counts), people)]
        return choices
