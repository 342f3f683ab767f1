"""Deciding one item that has stakes, pending labels or a choice of workers."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from planner.deciding.groups import groups
from planner.deciding.item import Decider, Decision
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import HIGHEST_STAKES, Group, still_to_order, why_stop
from planner.deciding.workers import CLEAR_GAIN, loss_with, preference
from planner.engine.stages import Move
from planner.model import checks
from planner.model.checks import Floats, Ints
from planner.model.names import Name, id_key
from planner.model.problem import Problem
from planner.support.errors import PlannerError


def decision(decider: Decider, group: Group, labels: Any, available: Any, pending: Any) -> Decision:
    problem, plan = decider.problem, group.plan
    (choice,), (loss,) = group.losses(group.stage)
    (action,), (stopped,) = group.losses()
    actions = len(problem.actions)
    move = plan.moves[choice - actions] if choice >= actions else None
    workers = decider.order(move)[1] if move else ()
    if available is not None:
        if isinstance(available, str) or not isinstance(available, Iterable):
            raise PlannerError(f"available is {available!r}; give a list of workers.")
        answered = decider.workers_of(labels)
        free = list({id_key(name): name for name in available if id_key(name) not in answered}.values())
        move, workers, loss = _with_the_best(decider.observations, group, free, move, loss)
    order: dict[Name, int] = {}
    if move:
        counts = still_to_order(move, pending_counts(pending, decider.observations)[None])[0].tolist()
        order, _ = decider.order(Move(tuple(counts)))
        if available is None and tuple(counts) != move.counts:
            workers = ()  # there is no telling which of them has been asked
    by_class = group.beliefs[0].reshape(len(problem.classes), -1).sum(axis=1)
    return Decision(
        stop=move is None,
        reason=None if move else why_stop(plan, group.reason),
        action=problem.actions[action if move else choice],
        probabilities=dict(zip(problem.classes, by_class.tolist(), strict=True)),
        order=order,
        workers=workers[: sum(order.values())],
        value=float(by_class @ plan.payoffs.max(axis=1) - loss),
        gain=float(stopped - loss),
    )


def _with_the_best(
    outcomes: ObservationModel, group: Group, free: list[Name], move: Move | None, loss: float
) -> tuple[Move | None, tuple[Name, ...], float]:
    """The move, its workers and its loss when only `free` can be asked.

    Someone from the source that the plan wants takes its order; anyone else has to beat the plan.
    """
    voices = np.array([outcomes.annotator(name) for name in free], dtype=np.int64).reshape(-1, 3)
    sources, (losses, keys) = voices[:, 0], np.full((2, len(free)), np.inf)
    for (source, person), rows in groups(sources, voices[:, 2]):
        if group.stage.by_source[source] and group.stage.people & person == person:
            each = group._replace(beliefs=group.beliefs.repeat(len(rows), axis=0))
            losses[rows] = loss_with(outcomes, each, source, person, voices[rows, 1])
            keys[rows] = preference(outcomes, each, source, voices[rows, 1], losses[rows])
    ranked = [i for i in np.argsort(keys, kind="stable").tolist() if losses[i] < np.inf]
    if outcomes.problem.in_rounds or group.plan.thresholds:
        if move is None:
            return move, (), loss
        planned = sorted(ranked, key=lambda i: not move.people & voices[i, 2])
        picks = [[i for i in planned if sources[i] == s][:n] for s, n in enumerate(move.counts)]
        return move, tuple(free[i] for pick in picks for i in pick), loss
    leaders = {sources[i]: i for i in reversed(ranked)}
    for i in sorted(leaders.values(), key=losses.__getitem__):
        if losses[i] < loss * (1 - CLEAR_GAIN) or (move and move.counts[sources[i]]):
            return outcomes.stages.single(sources[i]), (free[i],), losses[i]
    return move, (), loss


def pending_counts(pending: Any, outcomes: ObservationModel) -> Ints:
    """[source], from source -> labels on their way or, with one source, a number."""
    if pending is None or (hasattr(pending, "keys") and not len(pending)):
        return np.zeros(len(outcomes.names), dtype=np.int64)
    if len(outcomes.names) == 1 and not hasattr(pending, "keys"):
        pending = {outcomes.names[0]: pending}
    by_source = checks.mapping(pending, "pending", f"{{{outcomes.names[0]!r}: 1}}")
    counts = checks.in_order(by_source, outcomes.names, "source", "pending", default=0)
    return np.array([checks.count(n, "pending", high=10**6) for n in counts])


def class_stakes(stakes: Any, problem: Problem) -> Floats:
    """[class], from one factor or class -> factor."""
    factors = [stakes] * len(problem.classes)
    if hasattr(stakes, "keys"):
        factors = checks.in_order(dict(stakes), problem.classes, "class", "stakes", default=1)
    return np.array([checks.number(factor, "stakes", low=0, high=HIGHEST_STAKES) for factor in factors])
