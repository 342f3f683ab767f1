"""Whether the labels still look like the plan's crowd.

The test is on the likelihood's slope in each class's prevalence and skill. Under the plan's model every
slope has mean zero however the labels were stopped, so an adaptive campaign does not fool it.
"""

from collections.abc import Iterator

import numpy as np

from planner.batch.labelled import Sheet
from planner.deciding.observations import ObservationModel
from planner.model.checks import Floats
from planner.model.names import find

FALSE_ALARM = 1e-3
# Smaller changes of log-odds hardly move a plan, however surely they are shown.
MATERIAL = 0.25
MORE_NEWCOMERS = 0.3
FEWEST_ITEMS = 30


def drift(sheet: Sheet) -> list[str]:
    """A sentence for each way in which the campaign has left the plan."""
    if np.count_nonzero(np.diff(sheet.bounds)) < FEWEST_ITEMS:
        return []
    return [*_changes(sheet), *_newcomers(sheet)]


def _changes(sheet: Sheet) -> Iterator[str]:
    from scipy.special import chdtri

    problem, slopes = sheet.policy.problem, _slopes(sheet)
    total, spread = slopes.sum(axis=0), slopes.T @ slopes
    # What the pilot left unknown moves every item's slope together, and is no drift.
    allowed = spread + spread @ np.diag(_pilot_errors(sheet) ** 2) @ spread + np.eye(len(total))
    shifts = np.linalg.solve(spread + np.eye(len(total)), total)
    if total @ np.linalg.solve(allowed, total) < chdtri(len(total) - 1, FALSE_ALARM):
        return
    classes = len(problem.classes)
    shifts[:classes] -= shifts[problem.prevalence.argmax()]
    clarity = abs(shifts) * np.sqrt(spread.diagonal()) * (abs(shifts) > MATERIAL)
    for found in np.flatnonzero(clarity > clarity.max() / 2):
        name, up = problem.classes[found % classes], shifts[found] > 0
        if found < classes:
            yield f"{name!r} items are {'commoner' if up else 'rarer'} than planned."
        else:
            yield f"The crowd is {'more' if up else 'less'} accurate on {name!r} items than planned."


def _slopes(sheet: Sheet) -> Floats:
    """[item, 2 * class]: the slope of each item's log-likelihood in log prevalence, then in log-odds of being right."""
    problem, everything = sheet.policy.problem, slice(0, len(sheet.items))
    beliefs = sheet.cases(everything).beliefs
    surprise = _surprise(sheet.policy.observations).T
    by_type = np.array(
        [np.bincount(sheet.labels.item, row[sheet.outcomes], len(beliefs)) for row in surprise]
    ).T
    shape = len(beliefs), *problem.difficulty.shape
    priors = sheet.own(everything, "priors", problem.prevalence)
    moved = beliefs.reshape(shape).sum(axis=2) - (problem.prevalence if priors is None else priors)
    # Gold is often chosen, so it says nothing of the prevalence.
    return np.hstack([moved * (sheet.truth < 0)[:, None], (beliefs * by_type).reshape(shape).sum(axis=2)])


def _surprise(observations: ObservationModel) -> Floats:
    """[outcome, type]: whether the answer is right for the type, less the chance that it would be."""
    problem, parts = observations.problem, []
    for source, crowd in enumerate(observations.crowds):
        right = np.repeat([find(name, crowd.answers, "class") for name in problem.classes], problem.levels)
        block = observations.weights[observations.starts[source] : observations.starts[source + 1]]
        chance = np.exp(
            block.reshape(-1, len(crowd.answers), problem.types)[:, right, np.arange(problem.types)]
        )
        is_right = np.arange(len(crowd.answers))[:, None] == right
        parts.append((is_right - chance[:, None]).reshape(-1, problem.types))
    return np.concatenate(parts)


def _pilot_errors(sheet: Sheet) -> Floats:
    problem = sheet.policy.problem
    for number, source in enumerate(problem.sources):
        if pilot := source.crowd.pilot:
            errors = np.log(pilot.type_draws.sum(axis=2) + 1e-12).std(axis=0), pilot.skill_error
            return problem.in_class_order(number, np.array(errors), axis=1).ravel()
    return np.zeros(2 * len(problem.classes))


def _newcomers(sheet: Sheet) -> Iterator[str]:
    observations = sheet.policy.observations
    counts = np.bincount(sheet.outcomes, minlength=observations.starts[-1])
    for number, source in enumerate(observations.problem.sources):
        crowd = source.crowd
        by_worker = (
            counts[observations.starts[number] : observations.starts[number + 1]]
            .reshape(-1, len(crowd.answers))
            .sum(axis=1)
        )
        share = by_worker[len(crowd.workers)] / max(by_worker.sum(), 1)
        if (
            source.identified
            and by_worker.sum() >= FEWEST_ITEMS
            and share > crowd.shares[-1] + MORE_NEWCOMERS
        ):
            yield (
                f"{share:.0%} of the labels from {source.name!r} come from workers that the plan does not know; "
                f"it expected {crowd.shares[-1]:.0%}."
            )
