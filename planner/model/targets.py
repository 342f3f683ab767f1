"""A budget and quality targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from planner.model import checks
from planner.model.checks import Floats
from planner.model.errors import PlannerError
from planner.model.names import find
from planner.model.problem import Problem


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

    def __bool__(self) -> bool:
        return self.max_spend is not None or self.min_accuracy is not None or bool(self.max_rates)

    def limits(self, problem: Problem, prevalence: Floats) -> list[Limit]:
        scoring, limits = problem.scoring, []
        nothing = np.zeros(scoring.matrix.shape)
        if self.max_spend is not None:
            limits.append(Limit("max_spend", 1, nothing, checks.number(self.max_spend, "max_spend", low=0)))
        if self.min_accuracy is not None:
            accuracy = checks.number(self.min_accuracy, "min_accuracy", low=0, high=1)
            limits.append(Limit("min_accuracy", 0, prevalence[:, None] * ~scoring.right, 1 - accuracy))
        example = f"{{{(problem.classes[-1], problem.actions[0])}: 0.01}}"
        for key, rate in (
            checks.mapping(self.max_rates, "max_rates", example).items() if self.max_rates else ()
        ):
            if not isinstance(key, tuple) or len(key) != 2:
                raise PlannerError(
                    f"max_rates has the key {key!r}; each is (true class, action), as in {example}."
                )
            truth, action = find(key[0], problem.classes, "class"), find(key[1], problem.actions, "action")
            rates, name = (
                nothing.copy(),
                f"max_rates[{problem.classes[truth]!r}, {problem.actions[action]!r}]",
            )
            rates[truth, action] = 1
            limits.append(Limit(name, 0, rates, checks.number(rate, name, low=0, high=1)))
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
