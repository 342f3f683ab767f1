"""Whether the labels still look like the plan's crowd.

The test is on the likelihood's slope in each class's prevalence and skill. Under the plan's model every
slope has mean zero however the labels were stopped, so an adaptive campaign does not fool it.
"""

from collections.abc import Iterator

import numpy as np

from planner.batch.labelled import NO_GOLD, LabelledItems
from planner.deciding.beliefs import beliefs_from, by_class
from planner.deciding.observations import ObservationModel
from planner.model.checks import Flags, Floats
from planner.model.names import find
from planner.model.problem import Problem

FALSE_ALARM = 1e-3  # a check; users run it after every batch
MATERIAL = 0.25  # smaller changes of log-odds hardly move a plan, however surely they are shown
MORE_NEWCOMERS = 0.3  # of the labels, above the plan's share
FEWEST_ITEMS = 30  # below this the test's chi-squared law is too rough
MORE_MISTAKES = 1.5  # times those expected; every model is somewhat too sure
SUREST = 0.999  # no decision is taken to be surer, so that one slip in the gold is no finding
RAREST = 1e-12  # stands in for a class's share of 0, which has no logarithm


def can_check(labelled: LabelledItems) -> bool:
    return bool(np.count_nonzero(np.diff(labelled.bounds)) >= FEWEST_ITEMS)


def drift(labelled: LabelledItems) -> list[str]:
    """A sentence for each way in which the campaign has left the plan."""
    return [*_changes(labelled), *_newcomers(labelled)] if can_check(labelled) else []


def gold_finding(expected_right: Floats, right: Flags) -> str | None:
    """A sentence, if gold contradicts the labels clearly more often than it should.

    For each gold item, `expected_right` is the chance that what its labels alone would have decided is right,
    and `right` is whether it was. That holds for gold chosen at random or by its labels.
    """
    from scipy.special import bdtrc

    wrong = len(right) - int(np.count_nonzero(right))
    if not wrong:
        return None
    expected = float((1 - np.minimum(expected_right, SUREST)).sum())
    # A binomial has a longer tail than any other sum of trials with its mean (Hoeffding, 1956).
    chance = bdtrc(wrong - 1, len(right), expected / len(right))
    if chance > FALSE_ALARM or wrong < MORE_MISTAKES * expected:
        return None
    return (
        f"Gold contradicts what the labels alone would have decided on {wrong:,} of {len(right):,} items; "
        f"the plan expected about {expected:,.1f}."
    )


def _changes(labelled: LabelledItems) -> Iterator[str]:
    from scipy.special import chdtri

    problem = labelled.decider.problem
    slopes = _slopes(labelled)
    total = slopes.sum(axis=0)
    information = slopes.T @ slopes
    ridge = np.eye(len(total))
    # What the pilot left unknown moves every item's slope together, and is no drift.
    covariance = information + information @ np.diag(_pilot_errors(problem) ** 2) @ information + ridge
    if total @ np.linalg.solve(covariance, total) < chdtri(len(total) - 1, FALSE_ALARM):
        return
    classes = len(problem.classes)
    shifts = np.linalg.solve(information + ridge, total)
    shifts[:classes] -= shifts[problem.prevalence.argmax()]
    clarity = abs(shifts) * np.sqrt(information.diagonal()) * (abs(shifts) > MATERIAL)
    for found in np.flatnonzero(clarity > clarity.max() / 2):
        name = problem.classes[found % classes]
        up = shifts[found] > 0
        if found < classes:
            yield f"{name!r} items are {'commoner' if up else 'rarer'} than planned."
        else:
            yield f"The crowd is {'more' if up else 'less'} accurate on {name!r} items than planned."


def _slopes(labelled: LabelledItems) -> Floats:
    """[item, 2 * class]: the slope of each item's log-likelihood in log prevalence, then in log-odds of being right."""
    classes = len(labelled.decider.problem.classes)
    everything = slice(0, len(labelled))
    beliefs = beliefs_from(labelled.states(everything).log_weights)
    residuals = _residuals(labelled.decider.observations).T
    by_type = np.array(
        [np.bincount(labelled.labels.item, row[labelled.outcomes], len(labelled)) for row in residuals]
    )
    in_prevalence = by_class(beliefs, classes).T - labelled.priors(everything)
    in_prevalence[labelled.truth != NO_GOLD] = 0  # gold is often chosen, so it says nothing of the prevalence
    return np.hstack([in_prevalence, by_class(beliefs * by_type.T, classes).T])


def _residuals(observations: ObservationModel) -> Floats:
    """[outcome, type]: whether the answer is right for the type, less the chance that it would be."""
    problem = observations.problem
    residuals = np.zeros_like(observations.weights)
    for source, crowd in enumerate(observations.crowds):
        answers = observations.answers[source]
        right = np.repeat([find(name, crowd.answers, "class") for name in problem.classes], problem.levels)
        weights = observations.weights[answers.start : answers.stop].reshape(answers.rows, answers.width, -1)
        chance = np.exp(weights[:, right, np.arange(problem.types)])
        by_answer = (np.arange(answers.width)[:, None] == right) - chance[:, None]
        for block in answers, observations.replies[source]:
            bands = block.width // answers.width
            residuals[block.start : block.stop] = by_answer.repeat(bands, axis=1).reshape(-1, problem.types)
    return residuals


def _pilot_errors(problem: Problem) -> Floats:
    """The standard error of each of the quantities that `_slopes` is in."""
    for number, source in enumerate(problem.sources):
        if pilot := source.crowd.pilot:
            in_prevalence = np.log(pilot.type_draws.sum(axis=2) + RAREST).std(axis=0)
            return problem.in_class_order(
                number, np.array([in_prevalence, pilot.skill_error]), axis=1
            ).ravel()
    return np.zeros(2 * len(problem.classes))


def _newcomers(labelled: LabelledItems) -> Iterator[str]:
    observations = labelled.decider.observations
    counts = np.bincount(labelled.outcomes, minlength=observations.starts[-1])
    sources, rows, _ = observations.annotators_of(np.arange(len(counts))).T
    for number, source in enumerate(observations.problem.sources):
        labels = counts[sources == number].sum()
        share = counts[(sources == number) & (rows == len(source.crowd.workers))].sum() / max(labels, 1)
        expected = source.crowd.shares[-1]
        if source.identified and labels >= FEWEST_ITEMS and share > expected + MORE_NEWCOMERS:
            yield (
                f"{share:.0%} of the labels from {source.name!r} come from workers that the plan does not know; "
                f"it expected {expected:.0%}."
            )
