"""Item states: all that a decision depends on, as arrays with a row for each item."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from planner.deciding.beliefs import logarithm
from planner.deciding.observations import ObservationModel
from planner.model.checks import Flags, Floats, Ints
from planner.model.problem import Problem


@dataclass
class ItemStates:
    """A column that is None applies to no item."""

    log_weights: Floats  # [item, type]: the log prior plus the log-likelihoods of the labels
    used: Ints  # [item, source]: labels so far
    answered: Ints  # [item]: a bit for each team member who has had their turn
    rounds: Ints  # [item]: orders so far, not counting one that is still pending
    plan: Ints | None = None  # [item]: which plan of a mixed policy it follows
    stakes: Floats | None = None  # [item, class]: a factor on the cost of mistakes
    pending: Ints | None = None  # [item, source]: labels ordered and not yet back
    waiting: Flags | None = None  # [item]: it gets no new order until those are back
    closed: Flags | None = None  # [item, source]: the source has nothing more for it
    gold: Flags | None = None  # [item]: its class is known, and its log weights say so

    @classmethod
    def start(cls, log_weights: Floats, sources: int) -> Self:
        """Items with no label yet."""
        size = len(log_weights)
        used = np.zeros((size, sources), dtype=np.int64)
        return cls(log_weights, used, np.zeros(size, dtype=np.int64), np.zeros(size, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.log_weights)

    def __getitem__(self, rows: Ints) -> Self:
        return replace(
            self, **{name: column[rows] for name, column in vars(self).items() if column is not None}
        )

    def settle(self, problem: Problem, truth: Ints) -> None:
        """Make items certain of their gold class. `truth` [item] is negative where there is none."""
        self.gold = truth >= 0
        self.log_weights[self.gold] = logarithm(
            problem.belief(np.eye(len(problem.classes))[truth[self.gold]])
        )

    def add(self, observations: ObservationModel, outcomes: Ints, bounds: Ints) -> None:
        """The belief update. `outcomes` are sorted by item, and `bounds` [item + 1] says where each item's start."""
        counts = np.diff(bounds)
        self.log_weights += _sums(observations.weights, outcomes, bounds)
        own = outcomes[bounds[0] : bounds[-1]]
        sources = self.used.shape[1]
        if sources == 1:
            self.used[:, 0] += counts
        else:
            cells = np.arange(len(self)).repeat(counts) * sources + observations.sources_of(own)
            self.used += np.bincount(cells, minlength=self.used.size).reshape(self.used.shape)
        if observations.stages.members:
            np.bitwise_or.at(self.answered, np.arange(len(self)).repeat(counts), observations.people[own])


def _sums(weights: Floats, outcomes: Ints, bounds: Ints) -> Floats:
    """[item, type]: each item's weights, added up a label at a time across all the items."""
    counts = np.diff(bounds)
    most = int(counts.max(initial=0))
    # With the longest items first, those that have an nth label are always the leading rows.
    order = np.argsort((most - counts).astype(np.min_scalar_type(most)), kind="stable")
    longer_than = len(counts) - np.bincount(counts).cumsum()
    starts = bounds[order]
    sums = np.zeros((len(counts), weights.shape[1]))
    for position, items in enumerate(longer_than[:most].tolist()):
        sums[:items] += weights.take(outcomes[starts[:items] + position], axis=0)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return sums.take(places, axis=0)
