"""The rules that people use with model judges or several sources, each tuned on a pilot for its least cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from planner.analysis.cascades import agreement_cascade, confidence_cascade
from planner.analysis.panels import Panel, Rule, Step, Tuning
from planner.analysis.regression import regression
from planner.model.checks import Flags, Ints

EXPERT_ONLY = "Expert only"


def tuned_rules(tuning: Tuning) -> dict[str, Rule]:
    """By name."""
    steps = tuning.steps
    one_source = [[Step(source, n) for n in range(place + 1)] for source, place in steps]
    rules: dict[str, Rule] = {
        "Agreement cascade": agreement_cascade(tuning),
        "Confidence cascade": confidence_cascade(tuning),
        "Logistic regression": regression(tuning),
        "Jury of all": best_jury(tuning, [steps[: tuning.cap]]),
        "Best single source": best_jury(tuning, one_source),
    }
    if tuning.expert is not None:
        rules[EXPERT_ONLY] = ExpertOnly(tuning.expert)
    return rules


@dataclass(frozen=True)
class ExpertOnly:
    expert: int
    steps = ()
    at_once = True

    def verdict(self, seen: Panel) -> tuple[Flags, Ints]:
        episodes = len(seen.answer)
        return np.ones(episodes, dtype=bool), np.full(episodes, self.expert)


@dataclass(frozen=True, eq=False)
class Jury:
    """Takes the action with the most votes, and falls back if its lead is too small."""

    steps: Sequence[Step]
    readings: Ints
    ranking: Ints  # the actions, in the order that settles ties
    least_leads: Ints  # [action]
    fallback: int
    at_once = True

    def verdict(self, seen: Panel) -> tuple[Flags, Ints]:
        leader, lead = _count(seen.votes(self.steps, self.readings), self.ranking)
        actions = np.where(lead >= self.least_leads[leader], leader, self.fallback)
        return np.zeros(len(actions), dtype=bool), actions


def best_jury(tuning: Tuning, candidates: Iterable[Sequence[Step]]) -> Jury:
    """Of these lists of steps, the one that does best on the pilot, with the lead that each action needs."""
    vocabularies = list(tuning.vocabularies())
    tried = (_jury(tuning, steps, readings) for steps in candidates for readings in vocabularies)
    return min(tried, key=lambda found: found[0])[1]


def _jury(tuning: Tuning, steps: Sequence[Step], readings: Ints) -> tuple[float, Jury]:
    losses = tuning.action_losses
    ranking = losses.sum(axis=0).argsort(kind="stable")
    leader, lead = _count(tuning.panel.at(steps).votes(steps, readings), ranking)
    fallback_loss = losses[:, tuning.fallback]
    # [action, lead]: what following the vote adds to the loss of falling back. The last lead is out of reach.
    extra = np.zeros((len(ranking), len(steps) + 2))
    np.add.at(extra, (leader, lead), losses[np.arange(len(leader)), leader] - fallback_loss)
    from_lead_up = extra[:, ::-1].cumsum(axis=1)[:, ::-1]
    cost = tuning.spends(steps).sum() + fallback_loss.sum() + from_lead_up.min(axis=1).sum()
    # Of equal leads take the lowest, but follow a tie only where the pilot shows that it pays.
    leads = np.roll(np.arange(extra.shape[1]), -1)
    least_leads = leads[from_lead_up[:, leads].argmin(axis=1)]
    return cost, Jury(steps, readings, ranking, least_leads, tuning.fallback)


def _count(votes: Ints, ranking: Ints) -> tuple[Ints, Ints]:
    """Each episode's leading action and its lead over the next, from `votes` [episode, step]."""
    counts = (votes[:, :, None] == ranking).sum(axis=1)
    ordered = np.sort(np.pad(counts, ((0, 0), (0, 1))), axis=1)  # padded, as a lone action has no runner-up
    return ranking[counts.argmax(axis=1)], ordered[:, -1] - ordered[:, -2]
