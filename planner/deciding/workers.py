"""What one particular worker's label is worth."""

import numpy as np

from planner.deciding.observations import ObservationModel
from planner.deciding.plans import Group
from planner.model.checks import Floats, Ints

CLEAR_GAIN = 1e-4  # the share of the loss by which a worker has to beat the plan


def loss_with(
    observations: ObservationModel, group: Group, source: int, person: int, first: Ints | int
) -> Floats:
    """Each item's expected loss if its next label comes from a given worker and the plan goes on from there.

    `first` is that worker's first outcome, for all the items or for each, and `person` their bit in a team.
    The label's price is included.
    """
    stages = observations.stages
    move = stages.single(source, person)
    then = stages.after(group.stage, move)
    if then not in group.plan.vectors:  # a stranger's label uses up none of the team
        then = group.stage
    loss = np.full(len(group.beliefs), stages.price(move))
    for answer in range(len(observations.crowds[source].answers)):
        # Losses are linear in the belief, so an unnormalised one weighs the answer by its chance.
        loss += group._replace(beliefs=group.beliefs * np.exp(observations.weights[first + answer])).losses(
            then
        )[1]
    return loss


def preference(
    observations: ObservationModel, group: Group, source: int, first: Ints, losses: Floats
) -> Floats:
    """What to rank one source's workers by, lowest first, given each one's `loss_with`.

    That loss is exact for a team and for stated skills. In a fitted pool it favours workers whose rarer
    answer only seems decisive, so those are ranked by how far their answers tell the item's classes apart.
    """
    problem, own = observations.problem, observations.problem.sources[source]
    if own.team or not own.crowd.pilot:
        return losses
    chances = np.exp(observations.weights[first + np.arange(len(own.crowd.answers))[:, None]])
    joint = (chances * group.beliefs).reshape(*chances.shape[:2], *problem.difficulty.shape).sum(axis=3)
    return -abs(joint - joint.sum(axis=2, keepdims=True) * joint.sum(axis=0)).sum(axis=(0, 2))
