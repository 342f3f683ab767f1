"""Replay: what our policy and each rival rule would have cost on labels that were really bought.

Each split draws some of the items as a pilot, and everything is fitted and tuned on those alone. Every other
item is then played in several random orders of its labels.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from planner.analysis.recorded import ChoosingPlayer, RecordedWorld, outcomes_of
from planner.analysis.rivals import Rivals, item_weights
from planner.deciding.beliefs import logarithm
from planner.evaluate.episodes import PlanPlayer, Player, play
from planner.evaluate.forecast import Forecast
from planner.learning.estimation import estimate
from planner.learning.label_data import LabelData
from planner.learning.reading import read_label_data
from planner.learning.textbook import Textbook, require_one_source
from planner.model import checks
from planner.model.checks import Floats, Ints
from planner.model.crowd import Crowd
from planner.model.names import listing
from planner.model.payoffs import Payoffs
from planner.model.problem import Problem, Source
from planner.policy.solving import solve
from planner.support.errors import PlannerError
from planner.support.progress import progress
from planner.tables import Layout, as_kind, read_labels

OURS = "Label planner"
PILOT_SHARE = 0.4
USUAL_CAP = 10
FEWEST_ITEMS = 10
REACH = 1.645  # standard errors, for a 90% interval


@dataclass(frozen=True)
class Score:
    """How one rule did, as means for an item. Intervals are at 90%, for the luck of having these items.

    Attributes
    ----------
    cost, cost_low, cost_high : float
        Spend on labels plus what mistakes cost.
    ratio, ratio_low, ratio_high : float
        That cost over our policy's.
    labels, rounds, accuracy : float
    forecast : float or None
        The cost that the rule itself expected, if it is one that can say.
    """

    cost: float
    cost_low: float
    cost_high: float
    ratio: float
    ratio_low: float
    ratio_high: float
    labels: float
    rounds: float
    accuracy: float
    forecast: float | None


@dataclass(frozen=True, eq=False)
class Replay:
    """What each rule would have cost.

    Attributes
    ----------
    scores : dict
        AlphaVectors -> `Score`. Ours, "Label planner", comes first.
    table : frame
        The same, with a row for each rule.
    splits : frame
        For our policy on each split: split, cost, forecast, and the forecast's interval from low to high.
    coverage : float
        The share of splits whose cost fell within that interval.
    items, pilot, max_labels : int
        How many items were used, how many of them each pilot took, and the cap.
    max_rounds : int or None
        The limit on our policy's orders. Rivals have none.
    """

    scores: dict[str, Score]
    table: Any = field(repr=False)
    splits: Any = field(repr=False)
    coverage: float
    items: int
    pilot: int
    max_labels: int
    max_rounds: int | None = None

    @property
    def ours(self) -> Score:
        return self.scores[OURS]


@dataclass(frozen=True)
class _Terms:
    """What every split is played under."""

    payoffs: Payoffs
    cost: float
    prior: Floats | None
    cap: int
    max_rounds: int | None
    pilot_gold: int | None
    orders: int
    choose_workers: bool
    rivals: bool

    def problem(self, crowd: Crowd, prevalence: Floats) -> Problem:
        prior = dict(zip(crowd.classes, prevalence if self.prior is None else self.prior, strict=True))
        return Problem(
            self.payoffs, prior=prior, sources=[Source(crowd, cost=self.cost)], max_labels=self.cap
        )


class _Split(NamedTuple):
    items: Ints  # those replayed
    results: dict[str, Floats]  # rule -> [(cost, labels, rounds, accuracy), item]
    forecast: Forecast
    promises: dict[str, float | None]  # rule -> the cost that it expected


def replay(
    labels: Any,
    gold: Any,
    *,
    payoffs: Payoffs | Mapping[Any, Any] | None = None,
    cost: float,
    prior: Mapping[Any, float] | None = None,
    max_labels: int | None = None,
    max_rounds: int | None = None,
    pilot_gold: int | None = None,
    choose_workers: bool = False,
    rivals: bool = True,
    splits: int = 20,
    orders: int = 8,
    layout: Layout | None = None,
) -> Replay:
    """Show what our policy and each rival rule would have cost on your own redundant labels.

    Parameters
    ----------
    labels
        A table of item, worker and label, from one source. Each worker's first label on an item is kept.
    gold
        The truth, as a table of item and label or a mapping. Items without it are left out.
    payoffs : Payoffs or mapping, optional
        By default any mistake costs 1.
    cost : float
        The price of one label.
    prior : mapping, optional
        The prevalence to judge at. Every rule is given it, and items are weighted by class to match.
    max_labels : int, optional
        The cap; items with fewer labels are left out. By default the median item's labels, up to 10.
    max_rounds : int, optional
        The most orders that our policy may place for an item. Rivals still buy one label at a time.
    pilot_gold : int, optional
        Reveal the truth of only this many of a pilot's items.
    choose_workers : bool
        Let each rule pick among an item's real labellers: ours by their gain, rivals by their skill.
    rivals : bool
        False replays our policy alone.
    splits, orders : int
        How many pilots to draw, with seeds from 0, and in how many orders to play each other item's labels.
    layout : Layout, optional
        Column names and other reading options.
    """
    stated = payoffs if isinstance(payoffs, Payoffs | None) else Payoffs(payoffs)
    table = read_labels(labels, layout, repeats="first")
    data, cap = _replayable(
        read_label_data(table, gold, stated.classes if stated else None, layout), max_labels
    )
    terms = _Terms(
        payoffs=stated or Payoffs.for_errors(data.classes),
        cost=checks.number(cost, "cost", low=0),
        prior=None if prior is None else _checked_prior(prior, data),
        cap=cap,
        max_rounds=max_rounds,
        pilot_gold=None if pilot_gold is None else checks.count(pilot_gold, "pilot_gold", low=1, high=10**15),
        orders=checks.count(orders, "orders", low=1),
        choose_workers=choose_workers,
        rivals=rivals,
    )
    seeds = range(checks.count(splits, "splits", low=1))
    played = [_play_split(data, terms, seed) for seed in progress(seeds, "Replaying")]
    scores, by_split = _scores(data, terms.prior, played), _by_split(data, terms.prior, played)
    rows = [{"rule": rule, **asdict(score)} for rule, score in scores.items()]
    return Replay(
        scores=scores,
        table=as_kind(pl.DataFrame(rows), table.kind),
        splits=as_kind(by_split, table.kind),
        coverage=by_split.select(pl.col("cost").is_between("low", "high").mean()).item(),
        items=len(data.truth),
        pilot=len(data.truth) - len(played[0].items),
        max_labels=cap,
        max_rounds=max_rounds,
    )


def median_labels(data: LabelData) -> int:
    """How many labels the median item to replay has."""
    sizes = data.sizes[(data.truth >= 0) & (data.sizes > 0)]
    if not len(sizes):
        raise PlannerError("replay has no gold to judge by. Give a table of item and true label.")
    return int(np.median(sizes))


def _replayable(data: LabelData, max_labels: int | None) -> tuple[LabelData, int]:
    """The items with a truth and enough labels, and the cap."""
    require_one_source(data, "replay")
    usual = min(USUAL_CAP, median_labels(data))
    cap = usual if max_labels is None else checks.count(max_labels, "max_labels", low=1)
    kept = np.flatnonzero((data.truth >= 0) & (data.sizes >= cap))
    if len(kept) < FEWEST_ITEMS:
        raise PlannerError(
            f"Only {len(kept)} items have gold and {cap} or more labels; replay needs {FEWEST_ITEMS}, and 100 "
            "would be better. Give more gold, or lower max_labels."
        )
    return data.of(kept), cap


def _checked_prior(prior: Mapping[Any, float], data: LabelData) -> Floats:
    prevalence = checks.weights(prior, data.classes, "class", "prior")
    if absent := [name for k, name in enumerate(data.classes) if prevalence[k] and k not in data.truth]:
        raise PlannerError(
            f"prior gives weight to {listing(absent)}, but no item to replay has that truth. Add some."
        )
    return prevalence


def _play_split(data: LabelData, terms: _Terms, seed: int) -> _Split:
    random = np.random.default_rng(seed)
    drawn, others = np.split(random.permutation(len(data.truth)), [round(PILOT_SHARE * len(data.truth))])
    pilot, held_out = data.of(drawn), data.of(others)
    if terms.pilot_gold is not None:
        pilot = replace(pilot, truth=np.where(np.arange(len(drawn)) < terms.pilot_gold, pilot.truth, -1))
    model = estimate(pilot, difficulty=True)
    problem = terms.problem(model.crowds()[0], model.prevalence)
    policy = solve(replace(problem, max_rounds=terms.max_rounds))
    forecast = policy.forecast(items=len(others))

    width = int(held_out.sizes.max()) if terms.choose_workers else terms.cap
    order = np.concatenate([held_out.shuffled(random, width) for _ in range(terms.orders)])
    queues = np.where(order < 0, -1, outcomes_of(held_out, policy.observations)[order])
    truth, payoffs = np.tile(held_out.truth, terms.orders), terms.payoffs.matrix
    losses = payoffs.max(axis=1) - payoffs.T

    def run(player: Player, world: RecordedWorld, start: Floats) -> Floats:
        ended = play(player, world, np.tile(start, (len(queues), 1)), policy.observations)
        mistakes, bought = losses[ended.action, truth], ended.states.used[:, 0]
        each = np.array([mistakes + terms.cost * bought, bought, ended.states.rounds, mistakes == 0])
        return each.reshape(len(each), terms.orders, -1).mean(axis=1)

    world, plan = RecordedWorld(queues), policy.plans[0]
    player = PlanPlayer(policy.observations, plan)
    if terms.choose_workers:
        player = ChoosingPlayer(policy.observations, plan, world)
    results = {OURS: run(player, world, logarithm(problem.belief()))}
    promises: dict[str, float | None] = {OURS: forecast.cost}
    if terms.rivals:
        # The textbook's crowd has the same rows and answers as ours, so the queues serve both.
        textbook = Textbook(pilot)
        simpler = terms.problem(textbook.crowd(), textbook.prevalence)
        rivals = Rivals(simpler, textbook, matched=terms.prior is not None)
        for rule, rival in rivals.all(random, terms.orders, choosing=terms.choose_workers).items():
            world = RecordedWorld(queues, rival.merit if terms.choose_workers else None)
            results[rule], promises[rule] = run(rival.player, world, rival.start), rival.forecast
    return _Split(others, results, forecast, promises)


def _scores(data: LabelData, prior: Floats | None, played: list[_Split]) -> dict[str, Score]:
    weights = [item_weights(data.truth[split.items], prior) for split in played]
    items = np.concatenate([split.items for split in played])
    scores, weight = {}, np.concatenate(weights) / len(played)
    for rule in played[0].results:
        results = np.hstack([split.results[rule] for split in played])
        cost, labels, rounds, accuracy = (results @ weight).tolist()
        # Splits reuse the same items, so their agreement says little. The error comes from the items.
        strata = 0 * items if prior is None else data.truth[items]
        means = np.bincount(strata, weight * results[0]) / (np.bincount(strata, weight) + 1e-300)
        influence = np.bincount(items, weight * (results[0] - means[strata])) / (cost or 1)
        if rule == OURS:
            our_cost, our_influence = cost, influence
        ratio = cost / our_cost if our_cost else np.inf if cost else 1.0
        promises = [promise for split in played if (promise := split.promises[rule]) is not None]
        forecast = sum(promises) / len(promises) if promises else None
        ranges = *_with_interval(cost, influence), *_with_interval(ratio, influence - our_influence)
        scores[rule] = Score(*ranges, labels, rounds, accuracy, forecast)
    return scores


def _with_interval(value: float, influence: Floats) -> tuple[float, float, float]:
    """`influence` [item] is each item's part in the error of the value's logarithm."""
    factor = float(np.exp(REACH * np.linalg.norm(influence)))
    return value, value / factor, value * factor


def _by_split(data: LabelData, prior: Floats | None, played: list[_Split]) -> pl.DataFrame:
    rows = []
    for seed, split in enumerate(played):
        assert split.forecast.interval is not None
        cost = float(split.results[OURS][0] @ item_weights(data.truth[split.items], prior))
        rows.append((seed, cost, split.forecast.cost, *split.forecast.interval.cost))
    return pl.DataFrame(rows, schema=["split", "cost", "forecast", "low", "high"], orient="row")
