"""The rules that people use with one crowd in place of a plan, each as a player of the one episode loop.

Each gets its best shot: skills shrunk to the pool's, tuning on cross-fitted skills, ties broken by the payoffs
and the prior, and the most skilled worker first where there is a choice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from planner.analysis.terms import item_weights
from planner.deciding.beliefs import beliefs_from, logarithm
from planner.deciding.observations import ObservationModel
from planner.deciding.states import ItemStates
from planner.engine import solvers
from planner.engine.outcomes import merge
from planner.engine.plan import log_odds
from planner.engine.stages import Move, Stages
from planner.evaluate.episodes import PlanPlayer, Player
from planner.learning.textbook import Textbook
from planner.model.checks import TINY, Flags, Floats, Ints
from planner.model.problem import Problem

USUAL_OVERLAP = 3  # labels, as most platforms buy by default
# These four are as their rules were published.
CONSISTENT = 0.95  # Adaptive-Consistency's confidence
TOLOKA_CONFIDENCE = 0.9
TOLOKA_LEAST = 2  # labels
LEAN_RISK = 0.005
THRESHOLDS = np.arange(0, 12.5, 0.5)  # tried on either side of the decision point, in log-odds
MOST_OUTCOMES = 1_000  # of one label, for the lookahead; like ones are merged past it, to save time
LOOKAHEAD_BLOCK = 128  # items at a time, so that their outcomes stay in the processor's cache
TIED = 1e-12  # scores within this share differ only by rounding

TEXTBOOK_PLAN = "Textbook plan"

# From evidence [item, column] and labels bought [item]: whether each item stops, and its best action.
Verdict = Callable[[Floats, Ints], tuple[Flags, Ints]]
Stop = Callable[[Floats, Ints], Flags]  # the first half of a verdict


class Entrant(NamedTuple):
    """A rule, ready to play."""

    player: Player
    start: Floats  # [column]
    merit: Floats  # [outcome]: whom to ask first, given a choice
    forecast: float | None = None  # its own estimate of its cost


class Trial(NamedTuple):
    """The pilot's gold items after each number of labels, under cross-fitted skills."""

    beliefs: Floats  # [episode, labels, class]
    costs: Floats  # [episode, labels]: of stopping there, times the episode's weight


@dataclass
class OneAtATime:
    """A rule that buys single labels until its verdict, or the cap, says stop."""

    weights: Floats
    actions: int
    cap: int
    verdict: Verdict
    moves: Sequence[Move] = (Move((1,)),)

    def choose(self, states: ItemStates, rows: Ints) -> Ints:
        bought = states.used[rows, 0]
        stop, action = self.verdict(states.log_weights[rows], bought)
        return np.where(stop | (bought >= self.cap), action, self.actions)


class Rivals:
    """Every rival for one problem, whose only source is the crowd of `textbook`, with classes in its order.

    With `matched`, tuning weighs the pilot's items by class to match the problem's prior.
    """

    def __init__(self, problem: Problem, textbook: Textbook, *, matched: bool) -> None:
        assert problem.max_labels is not None
        self.problem = problem
        self.textbook = textbook
        self.matched = matched
        self.cap = problem.max_labels
        self.observations = ObservationModel(Stages(problem))
        self.losses = problem.losses(problem.scoring.matrix)
        self.cost = problem.sources[0].cost
        self.start = logarithm(problem.prevalence)
        self.classes = len(problem.classes)
        crowd = problem.sources[0].crowd
        rows = np.concatenate([crowd.confusion, [crowd.mean_confusion]])[:, :, 0]
        self.answers = len(crowd.answers)
        self.votes = np.tile(np.eye(self.answers, self.classes), (len(rows), 1))  # [outcome, class]
        self.merit = _merit(rows).repeat(self.answers)

    def all(self, random: np.random.Generator, orders: int, *, choosing: bool) -> dict[str, Entrant]:
        """By name. Those that need tuning are tuned on `orders` orders of each gold item's labels."""
        trial = self._trial(random, orders, choosing)
        count = int(trial.costs.sum(axis=0).argmin())
        entrants = {
            "No labels": self._on_beliefs(_after(0)),
            "Majority of 3": self._on_votes(_after(USUAL_OVERLAP)),
            "Adaptive-Consistency": self._on_votes(_consistent),
            "Toloka dynamic overlap": self._toloka(best_action=False),
            "Toloka, best action": self._toloka(best_action=True),
            "Lean Crowdsourcing": self._lean(),
            "Lean Crowdsourcing, best action": self._on_beliefs(_low_risk),
            "Three labels, best action": self._on_beliefs(_after(USUAL_OVERLAP)),
            "Best fixed count": self._on_beliefs(_after(count)),
            TEXTBOOK_PLAN: self._plan(),
        }
        if self.classes == 2:
            entrants["Tuned thresholds"] = self._on_beliefs(_outside(*self._thresholds(trial)))
        return entrants | {"One-step lookahead": self._lookahead()}

    def _act(self, beliefs: Floats) -> Ints:
        return (beliefs @ self.losses.T).argmin(axis=-1)

    def _act_on_leader(self, scores: Floats) -> Ints:
        leaders = scores >= scores.max(axis=1, keepdims=True) * (1 - TIED)
        return self._act(leaders * (self.problem.prevalence + TINY))

    def _entrant(
        self, weights: Floats, start: Floats, verdict: Verdict, merit: Floats | None = None
    ) -> Entrant:
        player = OneAtATime(weights, len(self.losses), self.cap, verdict)
        return Entrant(player, start, self.merit if merit is None else merit)

    def _on_beliefs(self, stops: Stop) -> Entrant:
        def verdict(evidence: Floats, bought: Ints) -> tuple[Flags, Ints]:
            beliefs = beliefs_from(evidence)
            return stops(beliefs, bought), self._act(beliefs)

        return self._entrant(self.observations.weights, self.start, verdict)

    def _on_votes(self, stops: Stop) -> Entrant:
        def verdict(votes: Floats, bought: Ints) -> tuple[Flags, Ints]:
            return stops(votes, bought), self._act_on_leader(votes)

        return self._entrant(self.votes, np.zeros(self.classes), verdict)

    def _lean(self) -> Entrant:
        def verdict(evidence: Floats, bought: Ints) -> tuple[Flags, Ints]:
            beliefs = beliefs_from(evidence)
            return _low_risk(beliefs, bought), self._act_on_leader(beliefs)

        return self._entrant(self.observations.weights, self.start, verdict)

    def _toloka(self, *, best_action: bool) -> Entrant:
        """It stops by one skill a worker and a uniform prior. The best action is that on textbook skills."""
        right = self._by_row(self.textbook.right.sum(axis=1))
        asked = self._by_row(self.textbook.asked.sum(axis=1))
        skill = ((right + 0.5) / (asked + 1)).repeat(self.answers)[:, None]
        likelihood = np.where(self.votes, skill, (1 - skill) / (self.classes - 1))

        def verdict(evidence: Floats, bought: Ints) -> tuple[Flags, Ints]:
            own, summed_skill, textbook = np.hsplit(evidence, 3)
            confidence = beliefs_from(own)[np.arange(len(own)), summed_skill.argmax(axis=1)]
            stop = (bought >= TOLOKA_LEAST) & (confidence >= TOLOKA_CONFIDENCE)
            return stop, self._act(beliefs_from(textbook)) if best_action else self._act_on_leader(
                summed_skill
            )

        weights = np.hstack([np.log(likelihood), skill * self.votes, self.observations.weights[: len(skill)]])
        start = np.concatenate([np.zeros(2 * self.classes), self.start])
        return self._entrant(weights, start, verdict, skill[:, 0])

    def _by_row(self, counts: Floats) -> Floats:
        """From [annotator] to the named workers, a newcomer with none, and an unrecorded worker with the pool's."""
        named = self.textbook.data.annotator_worker >= 0
        return np.append(counts[named], [0, counts.sum()])

    def _plan(self) -> Entrant:
        stages = self.observations.stages
        plan = solvers.solve(stages, self.problem.scoring.matrix, self.problem.prevalence)
        forecast = plan.vectors[stages.start].expected_loss(self.problem.belief()[None])[0]
        return Entrant(PlanPlayer(self.observations, plan), self.start, self.merit, float(forecast))

    def _lookahead(self) -> Entrant:
        crowd = self.problem.sources[0].crowd
        by_worker = self.problem.likelihood(0, crowd.confusion) * crowd.shares[:, None, None]
        chances = by_worker.reshape(-1, self.classes)  # [outcome, class]
        if len(chances) > MOST_OUTCOMES:
            chances = merge(chances, self.classes, MOST_OUTCOMES)

        def loss_after_a_label(beliefs: Floats) -> Floats:
            by_action = (beliefs @ (chances * loss).T for loss in self.losses)
            return reduce(np.minimum, by_action).sum(axis=1)

        def would_not_pay(beliefs: Floats, _: Ints) -> Flags:
            blocks = np.array_split(beliefs, len(beliefs) // LOOKAHEAD_BLOCK + 1)
            after = np.concatenate([loss_after_a_label(block) for block in blocks])
            return (beliefs @ self.losses.T).min(axis=1) <= after + self.cost

        return self._on_beliefs(would_not_pay)

    def _trial(self, random: np.random.Generator, orders: int, choosing: bool) -> Trial:
        data = self.textbook.data
        confusion = self.textbook.cross_fitted()
        likelihood = confusion[np.arange(len(confusion)), :, data.answer]
        gold = data.truth >= 0
        merit = _merit(confusion) if choosing else None
        labels = np.concatenate([data.shuffled(random, self.cap, merit)[gold] for _ in range(orders)])
        added = np.log(likelihood)[labels].cumsum(axis=1)
        evidence = self.start + np.pad(added, ((0, 0), (1, 0), (0, 0)))  # the first place is before any label
        beliefs = beliefs_from(evidence.reshape(-1, self.classes)).reshape(evidence.shape)
        truth = np.tile(data.truth[gold], orders)
        costs = self.losses[self._act(beliefs), truth[:, None]] + self.cost * np.arange(self.cap + 1)
        weights = item_weights(truth, self.problem.prevalence if self.matched else None)
        return Trial(beliefs, costs * weights[:, None])

    def _thresholds(self, trial: Trial) -> tuple[float, float]:
        """The pair of log-odds that did best on the pilot."""
        stakes = self.losses.max(axis=0) + TINY
        decision_point = np.log(stakes[0] / stakes[1])
        lows = decision_point - THRESHOLDS
        highs = decision_point + THRESHOLDS
        odds = log_odds(trial.beliefs)
        # How many labels each episode takes to cross each threshold: [threshold, episode].
        falls = (np.minimum.accumulate(odds, axis=1)[:, :-1] > lows[:, None, None]).sum(axis=2)
        rises = (np.maximum.accumulate(odds, axis=1)[:, :-1] < highs[:, None, None]).sum(axis=2)
        episodes = np.arange(len(odds))
        totals = np.array([trial.costs[episodes, np.minimum(fall, rises)].sum(axis=1) for fall in falls])
        low, high = np.unravel_index(totals.argmin(), totals.shape)
        return lows[low], highs[high]


def _merit(confusion: Floats) -> Floats:
    """[worker]: accuracy summed over the classes, from [worker, class, answer]."""
    return np.einsum("wkk->w", confusion[..., : confusion.shape[1]])


def _after(labels: int) -> Stop:
    return lambda _, bought: bought >= labels


def _consistent(votes: Floats, _: Ints) -> Flags:
    second, first = np.sort(votes, axis=1)[:, -2:].T
    return betainc(second + 1, first + 1, 0.5) >= CONSISTENT


def _low_risk(beliefs: Floats, _: Ints) -> Flags:
    return 1 - beliefs.max(axis=1) <= LEAN_RISK


def _outside(low: float, high: float) -> Stop:
    def stops(beliefs: Floats, _: Ints) -> Flags:
        odds = log_odds(beliefs)
        return (odds <= low) | (odds >= high)

    return stops
