"""Workers whose latest labels do not fit the plan.

The evidence is the Bayes factor of some other state, from any label on, against the one that the plan describes.
It has to stand beside the other workers' labels, and under the prevalence that fits the labels best.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planner.batch.labelled import NO_GOLD, LabelledItems
from planner.campaign.changes import changes_in
from planner.campaign.habits import ANSWER_HABITS, SHORTEST, SLACK, Histories, States
from planner.deciding.beliefs import beliefs_from, by_class
from planner.deciding.states import ItemStates
from planner.model.checks import Floats, Ints
from planner.model.names import Name
from planner.policy.barring import pilot_labels

ODDS_EACH = 200  # the Bayes factor needed, for each worker who is checked; users check after every batch
CAUTION = 30  # times the odds that a change needs where it only splits a worker in a fit
MATERIAL = 0.02  # nats a label, about what accuracy 0.83 shows against 0.9
PRIOR_LABELS = 10  # what the pool says of a worker is worth about so many of their own labels
ONE_ANSWER = 0.9  # the share of their work from which someone gives one answer to nearly everything
PREVALENCE_STEPS = 30  # of EM
PREVALENCE_ITEMS = 20_000  # are plenty to estimate it from


class Departure(NamedTuple):
    annotator: int  # a code for the worker and their source
    worker: Name
    how: str  # follows "workers who"
    positions: Ints  # of their labels since
    one_answer: bool = False


class _Tail(NamedTuple):
    evidence: float  # the log Bayes factor
    start: int  # how many labels came before the likeliest departure
    mix: Floats  # [habit]: its share of the work since

    @property
    def one_answer(self) -> bool:
        return bool(self.mix[ANSWER_HABITS].max() >= ONE_ANSWER)

    @property
    def shift(self) -> Floats:
        """[habit]: from being as described, which is the first."""
        return self.mix - np.eye(len(self.mix))[0]


def departures(labelled: LabelledItems, log_weights: Floats, *, drifted: bool) -> list[Departure]:
    """Labels are taken in the order of their items.

    Someone whom the plan hardly knew may well differ from it. They are named only if they changed during the
    campaign, or if the crowd as a whole has `drifted`.
    """
    labels = labelled.labels
    observations = labelled.decider.observations
    annotators = labels.worker
    if len(observations.names) > 1:
        pairs = labels.worker * len(observations.names) + observations.sources_of(labelled.outcomes)
        annotators = np.where(labels.worker < 0, -1, pairs)
    found: list[Departure] = []
    others = labelled
    # Those who give one answer make honest workers look wrong, so the rest are judged again without them.
    while True:
        histories = Histories(observations, others.outcomes, labels.item, annotators, log_weights)
        fresh = list(_departed(others, histories, log_weights, drifted=drifted))
        ring = [departure for departure in fresh if departure.one_answer]
        if not ring:
            break
        found += ring
        others = muted(others, ring)
        log_weights = full_log_weights(others)
        annotators = np.where(
            np.isin(annotators, [departure.annotator for departure in ring]), -1, annotators
        )
    found += fresh
    named = {departure.annotator for departure in found}
    for annotator, position, better in changes_in(histories, caution=CAUTION):
        if annotator not in named:
            since = position + np.flatnonzero(annotators[position:] == annotator)
            how = f"have become {'more' if better else 'less'} accurate"
            found.append(Departure(annotator, labels.workers[labels.worker[position]], how, since))
    return sorted(found, key=lambda departure: departure.annotator)


def full_log_weights(labelled: LabelledItems) -> Floats:
    """[item, type]. Deciding ignores a gold item's labels; here they count, as they show how hard it is."""
    log_weights = labelled.evidence(slice(0, len(labelled))).log_weights
    gold = np.flatnonzero(labelled.truth != NO_GOLD)
    full = with_labels(labelled, gold, log_weights[gold])
    possible = np.isfinite(full).any(axis=1)  # gold may contradict a worker stated to be perfect
    log_weights[gold[possible]] = full[possible]
    return log_weights


def with_labels(labelled: LabelledItems, rows: Ints, log_weights: Floats) -> Floats:
    """`log_weights` [row, type], updated in place by the labels of the items in these rising `rows`."""
    counts = np.diff(labelled.bounds)
    chosen = np.full(len(labelled), False)
    chosen[rows] = True
    states = ItemStates.start(log_weights, len(labelled.decider.problem.sources))
    bounds = np.append(0, counts[rows].cumsum())
    states.add(labelled.decider.observations, labelled.outcomes[chosen.repeat(counts)], bounds)
    return states.log_weights


def muted(labelled: LabelledItems, departed: list[Departure]) -> LabelledItems:
    """With the departed workers' labels as unseen answers, which say nothing."""
    observations = labelled.decider.observations
    positions = np.concatenate([departure.positions for departure in departed])
    sources, rows, _ = observations.annotators_of(labelled.outcomes[positions]).T
    outcomes = labelled.outcomes.copy()
    outcomes[positions] = np.array([block.start for block in observations.unseen])[sources] + rows
    return replace(labelled, outcomes=outcomes)


def _departed(
    labelled: LabelledItems, histories: Histories, log_weights: Floats, *, drifted: bool
) -> Iterator[Departure]:
    observations = labelled.decider.observations
    needed = np.log(ODDS_EACH * max(len(histories), 1))
    suspects = np.flatnonzero(_first_look(histories) + SLACK >= needed).tolist()
    if not suspects:
        return
    refitted = histories.under(_at_best_prevalence(labelled, log_weights))
    known = [pilot_labels(crowd) for crowd in observations.crowds]
    for own in map(histories.positions, suspects):
        source, row, _ = observations.annotators_of(labelled.outcomes[own[:1]])[0]
        trust = PRIOR_LABELS + (known[source][row] if row < len(known[source]) else 0)
        if tail := _confirmed(histories, refitted, own, np.inf if drifted else trust, needed):
            worker = labelled.labels.workers[labelled.labels.worker[own[0]]]
            how = _how(labelled, histories, own, tail)
            yield Departure(
                int(histories.annotators[own[0]]), worker, how, own[tail.start :], tail.one_answer
            )


def _first_look(histories: Histories) -> Floats:
    """[annotator]: roughly the most evidence that there can be."""
    factors = [np.zeros(0)]
    for firsts, _, after in histories.cuts():
        factors.append(np.maximum.reduceat(histories.states.evidence(after) - after[0], firsts))
    return np.concatenate(factors)


def _confirmed(
    histories: Histories, refitted: Histories, own: Ints, trust: float, needed: float
) -> _Tail | None:
    tail = _best_tail(histories.states, histories.labels.chances(own), trust)
    if tail.evidence < needed:
        return None
    since = own[tail.start :]
    # Harder items make nobody give one answer, so it is no excuse that the others do so too.
    chances = refitted.labels.chances(since) if tail.one_answer else refitted.beside_peers(since)
    again = _best_tail(histories.states, chances, trust)
    agrees = histories.is_better(own, again.shift) == histories.is_better(own, tail.shift)
    return tail if again.evidence >= needed and agrees else None


def _best_tail(states: States, chances: Floats, trust: float) -> _Tail:
    """`trust` is how many labels the plan's description of the worker rests on."""
    sums = states.log_likelihoods(chances)[:, ::-1].cumsum(axis=1, dtype=float)[:, SHORTEST - 1 :]
    lengths = np.arange(SHORTEST, chances.shape[1] + 1)
    # As in a test of two samples, the smaller one limits what can be shown.
    factors = (states.evidence(sums) - sums[0] - MATERIAL * lengths) / (1 + lengths / trust)
    # Half of the prior is on all their labels, and most of the rest on the latest.
    prior = 1 / lengths / (1 / lengths).sum() / 2
    prior[-1] += 1 / 2
    factors += np.log(prior)
    best = int(factors.argmax())
    start = int(lengths[-1] - lengths[best])
    return _Tail(float(np.logaddexp.reduce(factors)), start, states.mean_mix(sums[:, best]))


def _at_best_prevalence(labelled: LabelledItems, log_weights: Floats) -> Floats:
    """The log weights, with every item's prior moved toward the mix of classes that the labels show."""
    problem = labelled.decider.problem
    rows = np.flatnonzero((labelled.truth == NO_GOLD) & (np.diff(labelled.bounds) > 0))
    if not len(rows):
        return log_weights
    rows = rows[:: 1 + len(rows) // PREVALENCE_ITEMS]
    beliefs = by_class(beliefs_from(log_weights[rows]), len(problem.classes))
    priors = labelled.priors(slice(0, len(labelled)))[rows].T
    factors = np.ones(len(problem.classes))
    for _ in range(PREVALENCE_STEPS):
        # One more item on each side keeps a class that nothing shows from vanishing.
        shown = factors * (beliefs @ (1 / (factors @ beliefs))) + 1
        factors = shown / (priors @ (1 / (factors @ priors)) + 1)
    return log_weights + np.log(factors).repeat(problem.levels)


def _how(labelled: LabelledItems, histories: Histories, own: Ints, tail: _Tail) -> str:
    if tail.one_answer:
        doings = [*(f"answer {name!r} to" for name in labelled.decider.problem.classes), "decline"]
        return f"now {doings[tail.mix[ANSWER_HABITS].argmax()]} nearly everything"
    return f"are now {'more' if histories.is_better(own, tail.shift) else 'less'} accurate than planned"
