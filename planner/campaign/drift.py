"""Whether the labels still look like the plan's crowd: worker by worker, as a whole, and against gold.

The test of the whole is on the likelihood's slope in each class's prevalence and skill. Under the plan's model every
slope has mean zero however the labels were stopped, so an adaptive campaign does not fool it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from planner.batch.labelled import NO_GOLD, LabelledItems
from planner.campaign.departures import Departure, departures, full_log_weights, muted, with_labels
from planner.deciding.beliefs import beliefs_from, by_class, logarithm
from planner.deciding.observations import ObservationModel
from planner.model.checks import Flags, Floats
from planner.model.names import Name, find, listing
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


class Drift(NamedTuple):
    findings: tuple[str, ...]  # a sentence for each way in which the campaign has left the plan
    workers: tuple[Name, ...]  # those who now differ from it


def drift(labelled: LabelledItems, rates: Floats) -> Drift:
    """`rates` [class, action] are the plan's forecast."""
    of_gold = _against_gold(labelled, rates)
    if not can_check(labelled):
        return Drift(of_gold, ())
    log_weights = full_log_weights(labelled)
    shifts = list(_shifts(labelled, log_weights))
    departed = departures(labelled, log_weights, drifted=bool(shifts))
    if shifts and departed:  # blame the whole crowd, or the prevalence, only for what the others show too
        others = muted(labelled, departed)
        remaining = set(_shifts(others, full_log_weights(others)))
        shifts = [shift for shift in shifts if shift in remaining]
    findings = *_named(departed), *of_gold, *shifts, *_newcomers(labelled)
    return Drift(findings, tuple(dict.fromkeys(departure.worker for departure in departed)))


def _named(departed: list[Departure]) -> Iterator[str]:
    for how in dict.fromkeys(departure.how for departure in departed):
        yield f"Workers who {how}: {listing(d.worker for d in departed if d.how == how)}."


def _against_gold(labelled: LabelledItems, rates: Floats) -> tuple[str, ...]:
    problem = labelled.decider.problem
    checked = np.flatnonzero((labelled.truth != NO_GOLD) & (np.diff(labelled.bounds) > 0))
    if not len(checked):
        return ()
    everything = slice(0, len(labelled))
    blind = with_labels(labelled, checked, logarithm(problem.belief(labelled.priors(everything)[checked])))
    beliefs = np.nan_to_num(by_class(beliefs_from(blind), len(problem.classes)).T)
    stakes = labelled.column("stakes", everything, 1)
    weights = beliefs if stakes is None else beliefs * stakes[checked]
    actions = (weights @ labelled.decider.plans[0].payoffs).argmax(axis=1)
    is_right = problem.scoring.right
    truth = labelled.truth[checked]
    # Gold may have been chosen by its labels or by its class, so allow for whichever expects more mistakes.
    by_labels = (beliefs * is_right.T[actions]).sum(axis=1)
    by_truth = (rates * is_right).sum(axis=1)[truth]
    finding = gold_finding(min(by_labels, by_truth, key=np.sum), is_right[truth, actions])
    return (finding,) if finding else ()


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


def _shifts(labelled: LabelledItems, log_weights: Floats) -> Iterator[str]:
    from scipy.special import chdtri

    problem = labelled.decider.problem
    slopes = _slopes(labelled, log_weights)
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


def _slopes(labelled: LabelledItems, log_weights: Floats) -> Floats:
    """[item, 2 * class]: the slope of each item's log-likelihood in log prevalence, then in log-odds of being right."""
    classes = len(labelled.decider.problem.classes)
    everything = slice(0, len(labelled))
    beliefs = beliefs_from(log_weights)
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
