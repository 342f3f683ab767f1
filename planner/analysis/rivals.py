"""The rules that people use in place of a plan, each as a player of the one episode loop.

Each gets its best shot: skills shrunk to the pool's, tuning on cross-fitted skills, ties broken by the payoffs
and the prior, and the most skilled worker first where there is a choice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from planner.deciding.beliefs import beliefs_from, logarithm
from planner.deciding.observations import ObservationModel
from planner.deciding.states import ItemStates
from planner.engine import solvers
from planner.engine.outcomes import merge
from planner.engine.plan import log_odds
from planner.engine.stages import Move, Stages
from planner.evaluate.episodes import PlanPlayer, Player
from planner.learning.textbook import Textbook
from planner.model.checks import Floats, Ints
from planner.model.problem import Problem

CONSISTENT = 0.95  # Adaptive-Consistency's confidence
TOLOKA_CONFIDENCE, TOLOKA_LEAST = 0.9, 2
LEAN_RISK = 0.005
THRESHOLDS = np.arange(0, 12.5, 0.5)  # tried on either side of the decision point, in log-odds
MOST_OUTCOMES = 1_000  # of one label, for the lookahead

TEXTBOOK_PLAN = "Textbook plan"

# From evidence [item, column] and labels bought [item]: whether each item stops, and its best action.
Verdict = Callable[[Floats, Ints], tuple[np.ndarray, Ints]]


class Entrant(NamedTuple):
    """A rule, ready to play."""

    player: Player
    start: Floats  # [column]
    merit: Floats  # [outcome]: whom to ask first, given a choice
    forecast: float | None = None  # its own estimate of its cost


class Trial(NamedTuple):
    """The pilot's gold items after each number of labels, under cross-fitted skills."""

    beliefs: Floats  # [path, labels, class]
    costs: Floats  # [path, labels]: of stopping there, times the path's weight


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
        self.problem, self.textbook, self.matched, self.cap = problem, textbook, matched, problem.max_labels
        self.observations = ObservationModel(Stages(problem))
        self.losses, self.cost = problem.losses(problem.scoring.matrix), problem.sources[0].cost
        self.start, self.classes = logarithm(problem.prevalence), len(problem.classes)
        crowd = problem.sources[0].crowd
        rows = np.concatenate([crowd.confusion, [crowd.mean_confusion]])[:, :, 0]
        self.answers = len(crowd.answers)
        self.votes = np.tile(textbook.data.is_right, (len(rows), 1)).astype(float)  # [outcome, class]
        self.merit = _merit(rows).repeat(self.answers)

    def all(self, random: np.random.Generator, orders: int, *, choosing: bool) -> dict[str, Entrant]:
        """By name. Those that need tuning are tuned on `orders` orders of each gold item's labels."""
        trial = self._trial(random, orders, choosing)
        count = int(trial.costs.sum(axis=0).argmin())
        entrants = {
            "No labels": self._on_beliefs(lambda _, bought: bought >= 0),
            "Majority of 3": self._on_votes(lambda _, bought: bought >= 3),
            "Adaptive-Consistency": self._on_votes(_consistent),
            "Toloka dynamic overlap": self._toloka(),
            "Lean Crowdsourcing": self._lean(),
            "Three labels, best action": self._on_beliefs(lambda _, bought: bought >= 3),
            "Best fixed count": self._on_beliefs(lambda _, bought: bought >= count),
            TEXTBOOK_PLAN: self._plan(),
        }
        if self.classes == 2:
            low, high = self._thresholds(trial)
            entrants["Tuned thresholds"] = self._on_beliefs(lambda b, _: ~_between(log_odds(b), low, high))
        return entrants | {"One-step lookahead": self._lookahead()}

    def _act(self, beliefs: Floats) -> Ints:
        return (beliefs @ self.losses.T).argmin(axis=-1)

    def _act_on_leader(self, scores: Floats) -> Ints:
        leaders = scores >= scores.max(axis=1, keepdims=True) * (1 - 1e-12)
        return self._act(leaders * (self.problem.prevalence + 1e-300))

    def _entrant(
        self, weights: Floats, start: Floats, verdict: Verdict, merit: Floats | None = None
    ) -> Entrant:
        player = OneAtATime(weights, len(self.losses), self.cap, verdict)
        return Entrant(player, start, self.merit if merit is None else merit)

    def _on_beliefs(self, stops: Callable[[Floats, Ints], np.ndarray]) -> Entrant:
        def verdict(evidence: Floats, bought: Ints) -> tuple[np.ndarray, Ints]:
            beliefs = beliefs_from(evidence)
            return stops(beliefs, bought), self._act(beliefs)

        return self._entrant(self.observations.weights, self.start, verdict)

    def _on_votes(self, stops: Callable[[Floats, Ints], np.ndarray]) -> Entrant:
        return self._entrant(
            self.votes,
            np.zeros(self.classes),
            lambda votes, bought: (stops(votes, bought), self._act_on_leader(votes)),
        )

    def _lean(self) -> Entrant:
        def verdict(evidence: Floats, _: Ints) -> tuple[np.ndarray, Ints]:
            beliefs = beliefs_from(evidence)
            return 1 - beliefs.max(axis=1) <= LEAN_RISK, self._act_on_leader(beliefs)

        return self._entrant(self.observations.weights, self.start, verdict)

    def _toloka(self) -> Entrant:
        """One skill a worker, and a uniform prior. The evidence is log-likelihoods, then summed skills."""
        right, asked = self.textbook.right.sum(axis=1), self.textbook.asked.sum(axis=1)
        named = self.textbook.data.annotator_worker >= 0
        right, asked = (np.append(counts[named], [0, counts.sum()]) for counts in (right, asked))
        skill = ((right + 0.5) / (asked + 1)).repeat(self.answers)[:, None]
        likelihood = np.where(self.votes, skill, (1 - skill) / (self.classes - 1))

        def verdict(evidence: Floats, bought: Ints) -> tuple[np.ndarray, Ints]:
            beliefs, summed = beliefs_from(evidence[:, : self.classes]), evidence[:, self.classes :]
            confidence = beliefs[np.arange(len(summed)), summed.argmax(axis=1)]
            return (bought >= TOLOKA_LEAST) & (confidence >= TOLOKA_CONFIDENCE), self._act_on_leader(summed)

        weights = np.hstack([np.log(likelihood), skill * self.votes])
        return self._entrant(weights, np.zeros(2 * self.classes), verdict, skill[:, 0])

    def _plan(self) -> Entrant:
        stages = self.observations.stages
        plan = solvers.solve(stages, self.problem.scoring.matrix, self.problem.prevalence)
        forecast = plan.vectors[stages.start].expected_loss(self.problem.belief()[None])[0]
        return Entrant(PlanPlayer(self.observations, plan), self.start, self.merit, float(forecast))

    def _lookahead(self) -> Entrant:
        crowd = self.problem.sources[0].crowd
        label = (self.problem.likelihood(0, crowd.confusion) * crowd.shares[:, None, None]).reshape(
            -1, self.classes
        )
        if len(label) > MOST_OUTCOMES:
            label = merge(label, self.classes, MOST_OUTCOMES)

        def would_not_pay(beliefs: Floats, _: Ints) -> np.ndarray:
            after = [
                reduce(np.minimum, (block @ (label * loss).T for loss in self.losses)).sum(axis=1)
                for block in np.array_split(beliefs, len(beliefs) // 128 + 1)
            ]
            return (beliefs @ self.losses.T).min(axis=1) <= np.concatenate(after) + self.cost

        return self._on_beliefs(would_not_pay)

    def _trial(self, random: np.random.Generator, orders: int, choosing: bool) -> Trial:
        data, confusion = self.textbook.data, self.textbook.cross_fitted()
        likelihood, gold = confusion[np.arange(len(confusion)), :, data.answer], data.truth >= 0
        merit = _merit(confusion) if choosing else None
        labels = np.concatenate([data.shuffled(random, self.cap, merit)[gold] for _ in range(orders)])
        evidence = self.start + np.pad(np.log(likelihood)[labels].cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
        beliefs = beliefs_from(evidence.reshape(-1, self.classes)).reshape(evidence.shape)
        truth = np.tile(data.truth[gold], orders)
        costs = self.losses[self._act(beliefs), truth[:, None]] + self.cost * np.arange(self.cap + 1)
        return Trial(
            beliefs, costs * item_weights(truth, self.problem.prevalence if self.matched else None)[:, None]
        )

    def _thresholds(self, trial: Trial) -> tuple[float, float]:
        """The pair of log-odds that did best on the pilot."""
        stakes = self.losses.max(axis=0) + 1e-300
        lows, highs = (np.log(stakes[0] / stakes[1]) + side * THRESHOLDS for side in (-1, 1))
        odds = log_odds(trial.beliefs)
        # How many labels each path takes to cross each threshold: [threshold, path].
        falls = (np.minimum.accumulate(odds, axis=1)[:, :-1] > lows[:, None, None]).sum(axis=2)
        rises = (np.maximum.accumulate(odds, axis=1)[:, :-1] < highs[:, None, None]).sum(axis=2)
        paths = np.arange(len(odds))
        totals = np.array([trial.costs[paths, np.minimum(fall, rises)].sum(axis=1) for fall in falls])
        low, high = np.unravel_index(totals.argmin(), totals.shape)
        return lows[low], highs[high]


def item_weights(truth: Ints, prevalence: Floats | None) -> Floats:
    """Weights that sum to 1: equal, or such that the classes present match `prevalence`."""
    weights = np.ones(len(truth)) if prevalence is None else prevalence[truth] / np.bincount(truth)[truth]
    return weights / (weights.sum() or 1)


def _merit(confusion: Floats) -> Floats:
    """[worker]: accuracy summed over the classes, from [worker, class, answer]."""
    return np.einsum("wkk->w", confusion[..., : confusion.shape[1]])


def _consistent(votes: Floats, _: Ints) -> np.ndarray:
    second, first = np.sort(votes, axis=1)[:, -2:].T
    return betainc(second + 1, first + 1, 0.5) >= CONSISTENT


def _between(values: Floats, low: float, high: float) -> np.ndarray:
    return (low < values) & (values < high)
