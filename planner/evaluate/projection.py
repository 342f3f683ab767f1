"""Following a whole policy from any item states: for simulations, and to project a campaign under way."""

from dataclasses import replace

import numpy as np

from planner.deciding import budget as budgets
from planner.deciding.beliefs import beliefs_from
from planner.deciding.decider import Decider
from planner.deciding.groups import groups
from planner.deciding.states import ItemStates
from planner.engine.outcomes import pick
from planner.engine.stages import Move
from planner.evaluate.episodes import WAIT, Episodes, ModelledWorld, resume
from planner.model.checks import Ints


class PolicyPlayer:
    """A whole policy as a player. With a total `budget` it orders in waves, as a campaign does."""

    def __init__(self, decider: Decider, budget: float | None = None) -> None:
        self.decider = decider
        self.weights = decider.observations.weights
        self.actions = len(decider.problem.actions)
        self.moves: list[Move] = []  # as they come up, since plans for other stakes have moves of their own
        self._left = None if budget is None else budgets.money_left(budget, 0)

    def choose(self, states: ItemStates, rows: Ints) -> Ints:
        problem = self.decider.problem
        decisions = self.decider.decide_states(states[rows], spend=self._left is not None)
        if self._left is not None:
            wanted = budgets.prices(problem, decisions)
            budgets.keep_within(problem, decisions, left=self._left)
            self._left -= budgets.prices(problem, decisions).sum()
            budgets.stop_unaffordable(decisions, wanted, self._left)
        choices = np.where(decisions.stop, decisions.action.astype(np.int64), WAIT)
        for (people, *counts), members in groups(decisions.people, *decisions.order.T):
            if any(counts):
                choices[members] = self.actions + len(self.moves)
                self.moves.append(Move(tuple(counts), people))
        return choices


def play_out(decider: Decider, states: ItemStates, random: np.random.Generator) -> Episodes:
    """One way that these items may end, each of a type drawn from its belief. Pending labels are bought anew."""
    states = replace(states[np.arange(len(states))], pending=None, waiting=None)
    types = pick(beliefs_from(states.log_weights).T, random.random(len(states)))
    world = ModelledWorld(decider.observations, types, random)
    return resume(PolicyPlayer(decider), world, states, decider.observations)
