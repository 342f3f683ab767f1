"""A budget and quality targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from planner.model import checks
from planner.model.checks import Floats
from planner.model.names import find
from planner.model.problem import Problem
from planner.support.errors import PlannerError


class Limit(NamedTuple):
    """One constraint: `spend` times the mean spend, plus `rates` [class, action] times the rates, is at most `most`."""

    name: str
    spend: float
    rates: Floats
    most: float


@dataclass(frozen=True)
class Targets:
    max_spend: float | None = None
    min_accuracy: float | None = None
    max_rates: Mapping[tuple[Any, Any], float] | None = None

    def __post_init__(self) -> None:
        for name, high in ("max_spend", checks.MAX_AMOUNT), ("min_accuracy", 1):
            if (value := getattr(self, name)) is not None:
                checks.settle(self, **{name: checks.number(value, name, low=0, high=high)})
        if self.max_rates is None or (hasattr(self.max_rates, "keys") and not len(self.max_rates)):
            checks.settle(self, max_rates=None)
            return
        example, rates = "{('porn', 'accept'): 0.01}", {}
        for key, rate in checks.mapping(self.max_rates, "max_rates", example).items():
            if not isinstance(key, tuple) or len(key) != 2:
                raise PlannerError(
                    f"max_rates has the key {key!r}; each is (true class, action), as in {example}."
                )
            rates[key] = checks.number(rate, f"max_rates[{key!r}]", low=0, high=1)
        checks.settle(self, max_rates=rates)

    def __bool__(self) -> bool:
        return self.max_spend is not None or self.min_accuracy is not None or bool(self.max_rates)

    def limits(self, problem: Problem, prevalence: Floats) -> list[Limit]:
        scoring, limits = problem.scoring, []
        nothing = np.zeros(scoring.matrix.shape)
        if self.max_spend is not None:
            limits.append(Limit("max_spend", 1, nothing, self.max_spend))
        if self.min_accuracy is not None:
            limits.append(
                Limit("min_accuracy", 0, prevalence[:, None] * ~scoring.right, 1 - self.min_accuracy)
            )
        for key, rate in (self.max_rates or {}).items():
            truth, action = find(key[0], problem.classes, "class"), find(key[1], problem.actions, "action")
            rates = nothing.copy()
            rates[truth, action] = 1
            limits.append(
                Limit(f"max_rates[{problem.classes[truth]!r}, {problem.actions[action]!r}]", 0, rates, rate)
            )
        return limits

    def met(self, problem: Problem, spend: Floats, joint: Floats) -> np.ndarray:
        """For each campaign, whether its mean spend and its shares [campaign, class, action] meet every target."""
        rates = joint / np.maximum(joint.sum(axis=2, keepdims=True), 1e-300)
        met = np.ones(len(spend), dtype=bool)
        for limit in self.limits(problem, problem.prevalence):
            # Accuracy follows the campaign's own mix of classes.
            errors = joint * ~problem.scoring.right if limit.name == "min_accuracy" else rates * limit.rates
            met &= limit.spend * spend + errors.sum(axis=(1, 2)) <= limit.most + 1e-12
        return met
