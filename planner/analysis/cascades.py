"""Cascades: ask the cheapest source first, and pass on what it does not settle. Each is tuned by a full search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from planner.analysis.panels import NO_VOTE, Panel, Step, Tuning
from planner.model.checks import Flags, Floats, Ints

MOST_AGREEING = 4  # steps in an agreement cascade
MOST_CONFIDENT = 3  # steps in a confidence cascade
CUT_QUANTILES = np.arange(1, 10) / 10  # of a source's confidence on the pilot; twice as many gained nothing


@dataclass(frozen=True, eq=False)
class AgreementCascade:
    """Falls back at the first disagreement or answer that is no vote. Otherwise it takes what all have said."""

    steps: Sequence[Step]
    readings: Ints
    fallback: int
    at_once = False

    def verdict(self, seen: Panel) -> tuple[Flags, Ints]:
        votes = seen.votes(self.steps, self.readings)
        agreed = votes.max(axis=1)
        disputed = (seen.present & ((votes != agreed[:, None]) | (votes == NO_VOTE))).any(axis=1)
        return disputed, np.where(disputed | (agreed == NO_VOTE), self.fallback, agreed)


@dataclass(frozen=True, eq=False)
class ConfidenceCascade:
    """Takes the first vote whose confidence reaches its step's cut, and falls back if none does."""

    steps: Sequence[Step]
    cuts: Floats  # [step]
    readings: Ints
    fallback: int
    at_once = False

    def verdict(self, seen: Panel) -> tuple[Flags, Ints]:
        votes = seen.votes(self.steps, self.readings)
        passed = (votes != NO_VOTE) & (seen.confidence >= self.cuts)
        first = votes[np.arange(len(votes)), passed.argmax(axis=1)]
        settled = passed.any(axis=1)
        return settled, np.where(settled, first, self.fallback)


def agreement_cascade(tuning: Tuning) -> AgreementCascade:
    """The set of steps that does best on the pilot."""
    tried = (found for readings in tuning.vocabularies() for found in _agreement_cascades(tuning, readings))
    return min(tried, key=lambda found: found[0])[1]


def _agreement_cascades(tuning: Tuning, readings: Ints) -> Iterator[tuple[float, AgreementCascade]]:
    """For each start that a cascade can have, the best one that is a step longer, with its cost."""
    steps = tuning.steps
    labels = tuning.panel.at(steps)
    present = labels.present.T
    votes = labels.votes(steps, readings).T
    spends = tuning.spends(steps).T
    fallback_loss = tuning.action_losses[:, tuning.fallback]
    # [step, episode]: what taking the vote adds to the loss of falling back.
    extra_loss = np.take_along_axis(tuning.action_losses.T, votes, axis=0) - fallback_loss
    extra_loss[votes == NO_VOTE] = 0

    def longer(
        start: list[int], spend: float, undisputed: Flags, agreed: Ints, extra: Floats
    ) -> Iterator[tuple[float, AgreementCascade]]:
        options = [n for n in _next_steps(steps, start) if not start or n > start[-1]]
        if not options or len(start) == min(MOST_AGREEING, tuning.cap):
            return
        unheard = agreed == NO_VOTE
        new = votes[options]
        agrees = (new != NO_VOTE) & (unheard | (new == agreed))
        still = undisputed & (agrees | ~present[options])
        extras = np.where(unheard, extra_loss[options], extra)
        spent = spend + spends[options] @ undisputed
        costs = spent + fallback_loss.sum() + (still * extras).sum(axis=1)
        chosen = [steps[n] for n in (*start, options[costs.argmin()])]
        yield costs.min(), AgreementCascade(chosen, readings, tuning.fallback)
        if len(start) + 1 < MOST_AGREEING:
            for i, n in enumerate(options):
                yield from longer(
                    [*start, n], spent[i], still[i], np.where(unheard, new[i], agreed), extras[i]
                )

    episodes = len(fallback_loss)
    return longer([], 0.0, np.ones(episodes, dtype=bool), np.full(episodes, NO_VOTE), np.zeros(episodes))


def confidence_cascade(tuning: Tuning) -> ConfidenceCascade:
    """The steps and cuts that do best on the pilot. Sources of one price may come in any order."""
    tried = (found for readings in tuning.vocabularies() for found in _confidence_cascades(tuning, readings))
    return min(tried, key=lambda found: found[0])[1]


def cuts_to_try(tuning: Tuning, source: int) -> Floats:
    """The lowest passes every vote, even one with no confidence."""
    confidences = tuning.panel.confidence[:, source]
    stated = confidences[np.isfinite(confidences)]
    quantiles = np.quantile(stated, CUT_QUANTILES, method="higher") if len(stated) else stated
    return np.unique([-np.inf, *quantiles])


def _confidence_cascades(tuning: Tuning, readings: Ints) -> Iterator[tuple[float, ConfidenceCascade]]:
    """For each list of steps, its best cuts, with their cost."""
    steps = tuning.steps
    prices = [tuning.costs[step.source] for step in steps]
    labels = tuning.panel.at(steps)
    votes = labels.votes(steps, readings)
    fallback_loss = tuning.action_losses[:, tuning.fallback]
    extra_loss = np.take_along_axis(tuning.action_losses, votes, axis=1) - fallback_loss[:, None]
    spends = tuning.spends(steps)
    cuts = [cuts_to_try(tuning, step.source) for step in steps]
    # For each step, [cut, episode]: whether it passes, and what reaching it adds to the cost of falling back.
    passes = [
        (votes[:, n] != NO_VOTE) & (labels.confidence[:, n] >= own[:, None]) for n, own in enumerate(cuts)
    ]
    added = [spends[:, n] + own * extra_loss[:, n] for n, own in enumerate(passes)]

    def longer(start: list[int], costs: Floats, reached: Floats) -> Iterator[tuple[float, ConfidenceCascade]]:
        """`costs` and `reached` [..., episode] have an axis for the cut of each step so far."""
        for n in _next_steps(steps, start):
            if start and prices[n] < prices[start[-1]]:
                continue
            chosen = [*start, n]
            totals = costs[..., None] + np.tensordot(reached, added[n], axes=(-1, -1))
            best = np.unravel_index(totals.argmin(), totals.shape)
            best_cuts = np.array([cuts[step][cut] for step, cut in zip(chosen, best, strict=True)])
            yield (
                totals[best],
                ConfidenceCascade([steps[n] for n in chosen], best_cuts, readings, tuning.fallback),
            )
            if len(chosen) < min(MOST_CONFIDENT, tuning.cap):
                yield from longer(chosen, totals, reached[..., None, :] * ~passes[n])

    return longer([], np.array(fallback_loss.sum()), np.ones(len(fallback_loss)))


def _next_steps(steps: Sequence[Step], start: list[int]) -> list[int]:
    """The positions of each source's next label, after the steps at the positions `start`."""
    asked = [steps[n].source for n in start]
    return [n for n, step in enumerate(steps) if step.place == asked.count(step.source)]
