"""The ways that people run a whole campaign with no crowd known at the start, played on recorded labels.

Each pays for whatever it learns from: its control items, its pilot and its gold.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from planner.analysis.recorded import (
    NO_LABEL,
    ClosingPlayer,
    RecordedWorld,
    ReplanningPlayer,
    deal,
    queues_of,
)
from planner.analysis.rivals import TIED, TOLOKA_CONFIDENCE, TOLOKA_LEAST, USUAL_OVERLAP
from planner.analysis.scores import Results
from planner.analysis.source_rivals import EXPERT_ONLY
from planner.analysis.splits import pilot_of
from planner.analysis.terms import Terms
from planner.deciding.beliefs import beliefs_from, logarithm
from planner.deciding.groups import groups
from planner.deciding.states import ItemStates
from planner.engine.stages import Move
from planner.evaluate.episodes import play
from planner.learning.estimation import estimate
from planner.learning.label_data import LabelData
from planner.model.checks import Flags, Floats, Ints
from planner.policy.policy import Policy
from planner.policy.solving import solve

MAJORITY = "Majority of 3"
TOLOKA = "Toloka and expert"
PILOT = "Pilot, then plan"

CONTROL_ITEMS = 50  # on which Toloka's rule scores its workers
POOL_WEIGHT = 2  # labels, by which a worker's score is shrunk toward the pool's
SUREST = 1 - 1e-9  # a skill of 1 would make a contradiction impossible
PILOT_SHARE = 1 / 3  # of the items
LARGEST_PILOT = 300  # items
PILOT_LABELS = 6  # on each, from each source


@dataclass(frozen=True, eq=False)
class Deal:
    """Items and their labels in one random order, so that every rule meets the same campaign."""

    terms: Terms
    items: Ints  # [item]: its place before the shuffle
    data: LabelData
    queues: Ints  # [item, source, place]: every label of the item, then NO_LABEL

    @classmethod
    def shuffled(cls, data: LabelData, terms: Terms, seed: int) -> "Deal":
        random = np.random.default_rng(seed)
        items = random.permutation(len(data.truth))
        data = data.of(items)
        return cls(terms, items, data, deal(data, data.sources, random, 1, int(data.sizes.max())))

    @cached_property
    def costs(self) -> Floats:
        """[source]"""
        return np.array([self.terms.costs[name] for name in self.data.sources])

    @cached_property
    def losses(self) -> Floats:
        """[action, class], for the final actions."""
        return self.terms.losses[: len(self.terms.final_payoffs.actions)]

    def results(self, labels: Ints, sent: Flags, action: Ints, rounds: Ints) -> Results:
        """From the `labels` [item, source] bought, the items `sent` to the expert, and each final `action`."""
        loss = self.losses[action, self.data.truth]
        cost = loss + labels @ self.costs + sent * (self.terms.expert_cost or 0)
        return Results(cost, labels.sum(axis=1), rounds.astype(float), loss == 0, sent.astype(float))

    def corrected(self, action: Ints, sent: Flags) -> Ints:
        """`action`, with the best one for the truth wherever the expert was asked."""
        return np.where(sent, self.losses.argmin(axis=0)[self.data.truth], action)


def rival_results(dealt: Deal, *, ordered: bool) -> dict[str, Results]:
    """By rule, for each rival that these sources allow."""
    one_crowd = not dealt.terms.source_caps
    results = {}
    if one_crowd:
        results[MAJORITY] = majority(dealt)
    if one_crowd and dealt.terms.has_expert:
        results[TOLOKA] = toloka_and_expert(dealt)
    results[PILOT] = pilot_then_plan(dealt, ordered=ordered)
    if dealt.terms.has_expert:
        results[EXPERT_ONLY] = expert_only(dealt)
    return results


def majority(dealt: Deal, source: int = 0) -> Results:
    """The best action for the class with most of three votes. The payoffs break a tie."""
    data = dealt.data
    labels = dealt.queues[:, source, : min(USUAL_OVERLAP, dealt.terms.cap_on(data.sources[source]))]
    present = labels != NO_LABEL
    votes = (data.is_right[data.answer[labels]] * present[..., None]).sum(axis=1)
    leaders = votes == votes.max(axis=1, keepdims=True)
    bought = np.zeros(dealt.queues.shape[:2], dtype=np.int64)
    bought[:, source] = present.sum(axis=1)
    action = (leaders @ dealt.losses.T).argmin(axis=1)
    return dealt.results(bought, np.zeros(len(action), dtype=bool), action, np.ones_like(action))


def expert_only(dealt: Deal) -> Results:
    everything = np.ones(len(dealt.items), dtype=bool)
    action = dealt.corrected(np.zeros_like(dealt.items), everything)
    labels = np.zeros(dealt.queues.shape[:2], dtype=np.int64)
    return dealt.results(labels, everything, action, np.ones_like(action))


def toloka_and_expert(dealt: Deal) -> Results:
    """Control items score the workers. The others stop once a class is sure enough, or go to the expert."""
    data = dealt.data
    cap = dealt.terms.cap
    classes = len(data.classes)
    labels = dealt.queues[:, 0, :cap]
    control = np.arange(len(labels)) < CONTROL_ITEMS
    skill = _control_skills(data, labels[control], data.truth[control])[data.annotator[labels]][..., None]
    likelihood = np.where(data.is_right[data.answer[labels]], skill, (1 - skill) / (classes - 1))
    # Toloka's prior is uniform. On public crowds that also costs less than the control items' prevalence does.
    evidence = np.log(likelihood).cumsum(axis=1)  # [item, labels - 1, class]
    beliefs = beliefs_from(evidence.reshape(-1, classes)).reshape(evidence.shape)
    sure = beliefs.max(axis=2) >= TOLOKA_CONFIDENCE * (1 - TIED)
    sure[:, : min(TOLOKA_LEAST, cap) - 1] = False
    sent = control | ~sure.any(axis=1)
    bought = np.where(sent, cap, sure.argmax(axis=1) + 1)
    action = (beliefs[np.arange(len(labels)), bought - 1] @ dealt.losses.T).argmin(axis=1)
    rounds = np.where(control, 1, np.maximum(bought - TOLOKA_LEAST, 0) + 1 + sent)
    return dealt.results(bought[:, None], sent, dealt.corrected(action, sent), rounds)


def _control_skills(data: LabelData, labels: Ints, truth: Ints) -> Floats:
    """[annotator]: their accuracy on these `labels` [item, place], shrunk toward the pool's."""
    right = (data.answer[labels] == truth[:, None]).ravel()
    annotator = data.annotator[labels].ravel()
    everyone = len(data.annotator_source)
    scored = np.bincount(annotator, right, everyone) + POOL_WEIGHT * right.mean()
    return (scored / (np.bincount(annotator, minlength=everyone) + POOL_WEIGHT)).clip(1 - SUREST, SUREST)


def pilot_then_plan(dealt: Deal, *, ordered: bool) -> Results:
    """One fit and one plan. The pilot's own items go on under the plan from the labels that they have."""
    data = dealt.data
    terms = dealt.terms
    size = min(round(PILOT_SHARE * len(dealt.items)), LARGEST_PILOT)
    gold = np.arange(len(dealt.items)) < size // 2 * terms.has_expert
    depths = np.array([min(PILOT_LABELS, terms.cap_on(name)) for name in data.sources])
    in_pilot = (dealt.queues != NO_LABEL) & (np.arange(dealt.queues.shape[2]) < depths[:, None])
    in_pilot[size:] = False
    pilot = _pilot(data, dealt.queues[in_pilot], gold, size)
    model = estimate(pilot, ordered=ordered or None)
    policy = solve(terms.problem(dict(zip(pilot.sources, model.crowds(), strict=True)), model.prevalence))

    heard = [data.sources.index(name) for name in pilot.sources]
    observations = policy.observations
    world = RecordedWorld(queues_of(data, dealt.queues[:, heard], observations))
    player = ClosingPlayer(_AfterPilot(policy, in_pilot.sum(axis=2)[:, heard], gold), world)
    start = np.tile(logarithm(policy.problem.belief()), (len(gold), 1))
    states, action = play(player, world, start, observations)
    labels = np.zeros(dealt.queues.shape[:2], dtype=np.int64)
    labels[:, heard] = states.used
    sent = gold | (action == len(dealt.losses))
    return dealt.results(labels, sent, dealt.corrected(action, sent), states.rounds + (sent & ~gold))


def _pilot(data: LabelData, labels: Ints, gold: Flags, size: int) -> LabelData:
    """The first `size` items, with only these `labels` and the truth of the `gold` ones."""
    labels = np.sort(labels)
    pilot = replace(
        data,
        truth=np.where(gold, data.truth, -1),
        starts=np.append(0, np.bincount(data.item[labels], minlength=len(gold)).cumsum()),
        annotator=data.annotator[labels],
        answer=data.answer[labels],
        confidence=None if data.confidence is None else data.confidence[labels],
    )
    return pilot_of(pilot, np.arange(size), None)


class _AfterPilot(ReplanningPlayer):
    """Buys the pilot's labels [item, source] first, and then follows the plan wherever there is no gold."""

    def __init__(self, policy: Policy, pilot_labels: Ints, gold: Flags) -> None:
        super().__init__(policy.observations, policy.plans[0])
        self.pilot_labels = pilot_labels
        self.gold = gold

    def choose(self, states: ItemStates, rows: Ints) -> Ints:
        choices = np.where(self.gold[rows], 0, super().choose(states, rows))
        owed = np.maximum(self.pilot_labels[rows] - states.used[rows], 0)
        for counts, members in groups(*owed.T):
            if any(counts):
                choices[members] = self.actions + self.moves.number(Move(tuple(counts)))
        return choices
