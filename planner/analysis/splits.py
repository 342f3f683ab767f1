"""One split of a replay: fit and tune on a pilot, then play every other item."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from planner.analysis.panels import Panel, RulePlayer, Tuning
from planner.analysis.recorded import (
    ChoosingPlayer,
    ClosingPlayer,
    RecordedWorld,
    ReplanningPlayer,
    deal,
    queues_of,
)
from planner.analysis.rivals import Rivals
from planner.analysis.scores import OURS, Results, Split
from planner.analysis.source_rivals import EXPERT_ONLY, ExpertOnly, tuned_rules
from planner.analysis.terms import Terms, item_weights
from planner.deciding.beliefs import logarithm
from planner.deciding.observations import ObservationModel
from planner.evaluate.episodes import Episodes, Player, play
from planner.learning.estimation import estimate
from planner.learning.label_data import LabelData
from planner.learning.textbook import Textbook
from planner.model.checks import Floats, Ints
from planner.policy.policy import Policy
from planner.policy.solving import solve


class Method(NamedTuple):
    """The arguments of `replay` that say how it is done."""

    pilot: int
    pilot_gold: int | None
    orders: int
    ordered: bool
    choose_workers: bool
    rivals: bool


class Played(NamedTuple):
    rule: str
    episodes: Episodes
    expected_cost: float | None = None


def play_split(data: LabelData, terms: Terms, method: Method, seed: int) -> Split:
    random = np.random.default_rng(seed)
    drawn, others = np.split(random.permutation(len(data.truth)), [method.pilot])
    pilot = pilot_of(data, drawn, method.pilot_gold)
    held_out = data.of(others)
    model = estimate(pilot, ordered=method.ordered or None)
    crowds = dict(zip(pilot.sources, model.crowds(), strict=True))
    policy = solve(terms.problem(crowds, model.prevalence))
    forecast = policy.forecast(items=len(others))

    places = max(terms.source_caps.values(), default=terms.cap)
    if method.choose_workers:
        places = int(held_out.sizes.max())
    dealt = deal(held_out, pilot.sources, random, method.orders, places)
    game = Game(terms, method, pilot, held_out, dealt, random)
    played = [Played(OURS, game.follow(policy), forecast.cost)]
    if method.rivals and terms.source_caps:
        played += game.source_rivals(policy.observations)
    elif method.rivals:
        played += game.crowd_rivals()
    results = {rule: game.results(episodes) for rule, episodes, _ in played}
    expected_costs = {rule: cost for rule, _, cost in played if cost is not None}
    return Split(others, forecast, results, expected_costs)


def pilot_of(data: LabelData, items: Ints, gold: int | None) -> LabelData:
    """These items, with the truth of the first `gold`. A source that labelled none of them cannot be used."""
    pilot = data.of(items)
    heard, annotator_source = np.unique(pilot.annotator_source, return_inverse=True)
    revealed = np.arange(len(items)) < (gold or len(items))
    return replace(
        pilot,
        truth=np.where(revealed, pilot.truth, -1),
        sources=tuple(pilot.sources[source] for source in heard),
        annotator_source=annotator_source,
    )


@dataclass(frozen=True)
class Game:
    """A split's items, dealt out once so that every rule meets the same labels in the same order."""

    terms: Terms
    method: Method
    pilot: LabelData
    held_out: LabelData
    dealt: Ints  # [episode, source, place]: labels of the held-out items, for the pilot's sources
    random: np.random.Generator

    @property
    def costs(self) -> Floats:
        """[source]"""
        return np.array([self.terms.costs[name] for name in self.pilot.sources])

    def follow(self, policy: Policy) -> Episodes:
        observations = policy.observations
        world = RecordedWorld(queues_of(self.held_out, self.dealt, observations))
        player: Player
        if self.method.choose_workers:
            player = ChoosingPlayer(observations, policy.plans[0], world)
        else:
            player = ClosingPlayer(ReplanningPlayer(observations, policy.plans[0]), world)
        return self._play(player, world, logarithm(policy.problem.belief()), observations)

    def crowd_rivals(self) -> Iterator[Played]:
        textbook = Textbook(self.pilot)
        one_at_a_time = replace(self.terms, max_rounds=None)
        problem = one_at_a_time.problem({self.pilot.sources[0]: textbook.crowd()}, textbook.prevalence)
        rivals = Rivals(problem, textbook, matched=self.terms.prior is not None)
        queues = queues_of(self.held_out, self.dealt, rivals.observations)
        choosing = self.method.choose_workers
        for rule, rival in rivals.all(self.random, self.method.orders, choosing=choosing).items():
            world = RecordedWorld(queues, rival.merit if choosing else None)
            yield Played(
                rule, self._play(rival.player, world, rival.start, rivals.observations), rival.forecast
            )
        if self.terms.has_expert:
            actions = len(problem.actions)
            panel = Panel.of(self.held_out, self.dealt)
            player = RulePlayer(ExpertOnly(actions - 1), panel, actions, rivals.observations)
            yield Played(
                EXPERT_ONLY, self._play(player, RecordedWorld(queues), np.zeros(0), rivals.observations)
            )

    def source_rivals(self, observations: ObservationModel) -> Iterator[Played]:
        world = RecordedWorld(queues_of(self.held_out, self.dealt, observations))
        panel = Panel.of(self.held_out, self.dealt)
        for name, rule in tuned_rules(self._tuning()).items():
            player = RulePlayer(rule, panel, len(self.terms.payoffs.actions), observations)
            yield Played(name, self._play(ClosingPlayer(player, world), world, np.zeros(0), observations))

    def _tuning(self) -> Tuning:
        gold = self.pilot.of(np.flatnonzero(self.pilot.truth >= 0))
        dealt = deal(gold, gold.sources, self.random, self.method.orders, self.dealt.shape[2])
        truth = np.tile(gold.truth, self.method.orders)
        return Tuning(
            panel=Panel.of(gold, dealt),
            item=np.tile(np.arange(len(gold.truth)), self.method.orders),
            truth=truth,
            weights=item_weights(truth, self.terms.prior),
            losses=self.terms.losses,
            answers=len(gold.answers),
            costs=self.costs,
            source_caps=np.array([self.terms.source_caps[name] for name in gold.sources]),
            cap=self.terms.cap,
        )

    def _play(
        self, player: Player, world: RecordedWorld, start: Floats, observations: ObservationModel
    ) -> Episodes:
        return play(player, world, np.tile(start, (len(self.dealt), 1)), observations)

    def results(self, episodes: Episodes) -> Results:
        orders = self.method.orders
        losses = self.terms.losses
        loss = losses[episodes.action, np.tile(self.held_out.truth, orders)]
        sent = self.terms.has_expert & (episodes.action == len(losses) - 1)
        by_episode = Results(
            cost=loss + episodes.states.used @ self.costs,
            labels=episodes.states.used.sum(axis=1),
            rounds=episodes.states.rounds.astype(float),
            accuracy=sent | (loss == 0),
            expert=sent,
        )
        return Results(*(figure.reshape(orders, -1).mean(axis=0) for figure in by_episode))
