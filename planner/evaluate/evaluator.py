"""How items end under a plan: computed for two types, and simulated for more."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from planner.deciding.beliefs import beliefs_from, logarithm
from planner.deciding.observations import ObservationModel
from planner.engine.plan import Plan, PlanEvaluation
from planner.engine.stages import Stages
from planner.evaluate.episodes import ModelledWorld, PlanPlayer, play
from planner.model.checks import Floats, Ints
from planner.support.parallel import in_chunks

if TYPE_CHECKING:
    from planner.engine.forward import Forward

EPISODES = 40_000
REPEATS = 8  # independent parts, whose spread gives the error


class Follower:
    """Follows plans made for one problem in the world of another, which is usually the same one."""

    def __init__(
        self, observations: ObservationModel, actual: Stages | None = None, *, rough: bool = False
    ) -> None:
        self.observations, self.rough = observations, rough
        self.world = observations if actual is None else ObservationModel(actual)

    def evaluate(self, plan: Plan, beliefs: Floats, masses: Floats) -> PlanEvaluation:
        """For items that start at `beliefs` [item, type], with `masses` [item, type] that sum to 1 by type."""
        if plan.grid is None:
            return self._simulated(plan, beliefs, masses)
        return self._forward.evaluate(plan, beliefs, masses)

    @cached_property
    def _forward(self) -> "Forward":
        from planner.engine.forward import Forward

        return Forward(self.observations.stages, self.world.stages, rough=self.rough)

    def _simulated(self, plan: Plan, beliefs: Floats, masses: Floats) -> PlanEvaluation:
        """Every episode counts toward every type by its likelihood, so rare mistakes are measured well."""
        problem, types = self.world.problem, beliefs.shape[1]
        # Episodes go to the types that are common, to those whose mistakes are dear, and a few to every class.
        common = beliefs.mean(axis=0) / beliefs.mean(axis=0).sum()
        dear = common * problem.losses(plan.payoffs).max(axis=0)
        importance = (
            common + dear / (dear.sum() or 1) + 0.2 * problem.difficulty.ravel() / len(problem.classes)
        )
        proposal = masses * importance / (masses * importance).sum()
        cells = proposal.cumsum().searchsorted((np.arange(EPISODES) + 0.5) / EPISODES)
        items, truths = np.divmod(cells.reshape(-1, REPEATS).T.ravel(), types)
        believed = self.observations.weights
        same = (
            self.world is self.observations and beliefs.all()
        )  # else the true likelihood is added up alongside
        player = PlanPlayer(
            self.observations, plan, believed if same else np.hstack([believed, self.world.weights])
        )
        start = logarithm(beliefs[items] if same else np.hstack([beliefs[items], proposal[items]]))

        def run(rows: slice) -> tuple[Floats, Ints, Ints, Ints]:
            world = ModelledWorld(self.world, truths[rows], np.random.default_rng(rows.start), evenly=True)
            played = play(player, world, start[rows], self.observations)
            evidence = played.evidence[:, -types:]
            if same:  # swap the prior that was believed for the one that was sampled
                held = beliefs[items[rows]]
                evidence = evidence + logarithm(proposal[items[rows]] / held)
            return beliefs_from(evidence), played.used, played.rounds, played.action

        weights, used, rounds, action = map(
            np.concatenate, zip(*in_chunks(run, EPISODES, EPISODES // REPEATS), strict=True)
        )
        weights /= weights.sum(axis=0) + 1e-300
        labels, actions = used.sum(axis=1), plan.payoffs.shape[1]
        size = (labels.max() + 1) * actions
        stops = np.array(
            [np.bincount(labels * actions + action, column, size) for column in weights.T], float
        )
        spend = problem.spend(used, rounds)
        costs = problem.losses(plan.payoffs)[action] + spend[:, None]
        deviations = weights * (costs - (weights * costs).sum(axis=0)) @ problem.belief()
        error = deviations.reshape(REPEATS, -1).sum(axis=1).std(ddof=1) * REPEATS**0.5
        return PlanEvaluation(
            stops.reshape(types, -1, actions), weights.T @ used, rounds @ weights, float(error)
        )
