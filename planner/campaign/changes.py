"""Annotators who no longer answer as they did: a Bayesian change point in each one's own labels.

The evidence for a change is the Bayes factor of two states in turn against any one state throughout. So a steady
annotator whom the crowd describes badly is no change.

Harder items, or a new mix of classes, move everybody's labels at once. So a change has to stand a second time,
with the annotator expected to move as the others did.
"""

from typing import NamedTuple

import numpy as np

from planner.campaign.habits import SHORTEST, SLACK, Histories, States
from planner.deciding.observations import ObservationModel
from planner.model.checks import Floats, Ints

LEAST_ODDS = 6.0  # the Bayes factor that a change needs,
ODDS_EACH = 0.25  # and how much more for each annotator who is checked, shared among the changes found
MATERIAL = 0.005  # nats a label; a smaller change hardly moves a decision, however surely it is shown


class Change(NamedTuple):
    """From the label at `position` on, the annotator answers differently, and is right more often if `better`."""

    annotator: int
    position: int
    better: bool


def changes(
    observations: ObservationModel, outcomes: Ints, items: Ints, annotators: Ints, log_weights: Floats
) -> list[Change]:
    """The clearest change of each annotator who has one, in order of position.

    Parameters
    ----------
    outcomes, items, annotators : array [label]
        In order of arrival. An annotator is a small integer, or -1 for none.
    log_weights : array [item, type]
        With all those labels, those of gold items too, and any gold.
    """
    return changes_in(Histories(observations, outcomes, items, annotators, log_weights))


def changes_in(histories: Histories, *, caution: float = 1) -> list[Change]:
    """As `changes`, with each needing `caution` times the usual odds."""

    def needed(evidence: Floats) -> float:
        """The log Bayes factor that counts. Where many have changed, as in a ring, each needs less."""
        ranked = np.sort(evidence)[::-1]
        bars = np.log(caution * (LEAST_ODDS + ODDS_EACH * len(histories) / np.arange(1, len(ranked) + 1)))
        return float(bars[ranked >= bars].min(initial=np.inf))

    rough = _first_look(histories) + SLACK
    least = needed(rough)
    weighed = [
        _weighed(histories, histories.positions(row), least)
        for row in np.flatnonzero(rough >= least).tolist()
    ]
    least = needed(np.array([evidence for evidence, _ in weighed]))
    found = [change for evidence, change in weighed if evidence >= least]
    return sorted(found, key=lambda change: change.position)


def _first_look(histories: Histories) -> Floats:
    """[annotator]: roughly the log Bayes factor of a change."""
    factors = [np.zeros(0)]
    for firsts, before, after in histories.cuts():
        split = histories.states.evidence(before) + histories.states.evidence(after)
        tried = np.diff(firsts, append=len(split)) - 1
        factors.append(np.logaddexp.reduceat(split, firsts) - split[firsts] - np.log(tried))
    return np.concatenate(factors)


def _weighed(histories: Histories, own: Ints, least: float) -> tuple[float, Change]:
    """The likeliest change in the labels at `own`, with the lesser of its evidence alone and beside the others'."""
    alone = _best_split(histories.states, histories.labels.chances(own))
    annotator = int(histories.annotators[own[0]])
    change = Change(annotator, int(own[alone.cut]), histories.is_better(own, alone.shift))
    if alone.evidence < least:
        return alone.evidence, change
    sides = [histories.beside_peers(side) for side in np.split(own, [alone.cut])]
    beside = _best_split(histories.states, np.hstack(sides))
    if histories.is_better(own, beside.shift) != change.better:  # they moved as the others did, only less
        return -np.inf, change
    return min(alone.evidence, beside.evidence), change


class _Split(NamedTuple):
    evidence: float  # the log Bayes factor of a material change anywhere
    cut: int  # how many labels came before the likeliest one
    shift: Floats  # [habit]: how its share of the work changed there


def _best_split(states: States, chances: Floats) -> _Split:
    running = states.log_likelihoods(chances).cumsum(axis=1, dtype=float)
    size = running.shape[1]
    cuts = np.arange(SHORTEST, size - SHORTEST + 1)
    before = running[:, cuts - 1]
    after = running[:, -1:] - before
    factors = states.evidence(before) + states.evidence(after) - states.evidence(running[:, -1:])
    best = int(factors.argmax())
    # Changes near either end have the least to show for themselves, so they get most of the prior.
    shorter = np.minimum(cuts, size - cuts)
    prior = 1 / shorter / (1 / shorter).sum()
    evidence = np.logaddexp.reduce(factors + np.log(prior)) - MATERIAL * shorter[best]
    shift = states.mean_mix(after[:, best]) - states.mean_mix(before[:, best])
    return _Split(float(evidence), int(cuts[best]), shift)
