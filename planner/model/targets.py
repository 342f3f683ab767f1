"""Limits on spend, and quality targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from planner.model import checks
from planner.model.checks import Flags, Floats
from planner.model.names import find
from planner.model.problem import Problem
from planner.support.errors import PlannerError

ROUNDING = 1e-12  # by which a limit that is just met may seem to be passed


class Limit(NamedTuple):
    """One constraint: `spend` times the mean spend, plus `rates` [class, action] times the rates, is at most `most`."""

    name: str
    spend: float
    rates: Floats
    most: float


@dataclass(frozen=True)
class Targets:
    """The arguments of `solve` that a policy is held to.

    Attributes
    ----------
    budget : float or None
        The most to spend on all the `items` together. Unlike the other limits, it is not a mean.
    items_differ : bool
        Whether the limits were met for a table of items with priors or stakes of their own.
    """

    max_spend: float | None = None
    min_accuracy: float | None = None
    max_rates: Mapping[tuple[Any, Any], float] | None = None
    budget: float | None = None
    items: int | None = None
    items_differ: bool = False

    def __post_init__(self) -> None:
        highest = {"max_spend": checks.MAX_AMOUNT, "budget": checks.MAX_AMOUNT, "min_accuracy": 1}
        for name, high in highest.items():
            if (value := getattr(self, name)) is not None:
                checks.settle(self, **{name: checks.number(value, name, low=0, high=high)})
        if self.budget is not None and self.items is None:
            raise PlannerError("A budget is for a whole campaign, so give items: how many, or their table.")
        checks.settle(self, max_rates=_checked_rates(self.max_rates))

    def __bool__(self) -> bool:
        return self.mean_spend is not None or self.min_accuracy is not None or bool(self.max_rates)

    @property
    def mean_spend(self) -> float | None:
        """The most that the plan may expect to spend on an item."""
        share = None if self.budget is None or self.items is None else self.budget / self.items
        return min((limit for limit in (self.max_spend, share) if limit is not None), default=None)

    def limits(self, problem: Problem, prevalence: Floats) -> list[Limit]:
        """Any limit on spend comes first."""
        limits = []
        nothing = np.zeros(problem.scoring.matrix.shape)
        if self.mean_spend is not None:
            name = "max_spend" if self.mean_spend == self.max_spend else "budget / items"
            limits.append(Limit(name, 1, nothing, self.mean_spend))
        if self.min_accuracy is not None:
            errors = prevalence[:, None] * ~problem.scoring.right
            limits.append(Limit("min_accuracy", 0, errors, 1 - self.min_accuracy))
        for key, rate in (self.max_rates or {}).items():
            truth = find(key[0], problem.classes, "class")
            action = find(key[1], problem.actions, "action")
            rates = nothing.copy()
            rates[truth, action] = 1
            name = f"max_rates[{problem.classes[truth]!r}, {problem.actions[action]!r}]"
            limits.append(Limit(name, 0, rates, rate))
        return limits

    def met(self, problem: Problem, spend: Floats, joint: Floats) -> Flags:
        """For each campaign, whether its mean spend and its shares [campaign, class, action] meet every target."""
        rates = joint / np.maximum(joint.sum(axis=2, keepdims=True), checks.TINY)
        met = np.ones(len(spend), dtype=bool)
        for limit in self.limits(problem, problem.prevalence):
            # Accuracy follows the campaign's own mix of classes.
            errors = joint * ~problem.scoring.right if limit.name == "min_accuracy" else rates * limit.rates
            met &= limit.spend * spend + errors.sum(axis=(1, 2)) <= limit.most + ROUNDING
        return met


def _checked_rates(given: Any) -> dict[tuple[Any, Any], float] | None:
    if given is None or (hasattr(given, "keys") and not len(given)):
        return None
    example = "{('porn', 'accept'): 0.01}"
    rates = {}
    for key, rate in checks.mapping(given, "max_rates", example).items():
        if not isinstance(key, tuple) or len(key) != 2:
            raise PlannerError(
                f"max_rates has the key {key!r}; each is (true class, action), as in {example}."
            )
        rates[key] = checks.number(rate, f"max_rates[{key!r}]", low=0, high=1)
    return rates
