"""A policy for two types seen on the odds: its thresholds and its table."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from planner.engine import solvers
from planner.engine.plan import Plan, log_odds, two_type_beliefs
from planner.engine.stages import Stage, Stages
from planner.model import checks
from planner.model.names import Name, find
from planner.support.errors import PlannerError

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Thresholds:
    """One stretch of belief over which the policy keeps buying, as (low, high) for the class `of`.

    The certainty ratio is the odds over the prior odds: the product of the labels' likelihood ratios.
    `below` and `above` are the actions taken on leaving.
    """

    of: Name
    odds: tuple[float, float]
    probability: tuple[float, float]
    certainty_ratio: tuple[float, float]
    below: Name
    above: Name


def thresholds(stages: Stages, plan: Plan, of: Any, bought: int) -> list[Thresholds]:
    problem, (stage, first) = stages.problem, _view(stages, plan, of, bought)
    edges, choices = plan.vectors[stage].regions
    prior = float(log_odds(problem.prevalence))
    if first:
        edges, choices, prior = -edges[::-1], choices[::-1], -prior
    changes = np.flatnonzero(np.diff(choices >= len(problem.actions))).reshape(-1, 2)
    return [
        Thresholds(
            of=problem.classes[0 if first else 1],
            odds=(math.exp(edges[enter]), math.exp(edges[leave])),
            probability=(1 / (1 + math.exp(-edges[enter])), 1 / (1 + math.exp(-edges[leave]))),
            certainty_ratio=(math.exp(edges[enter] - prior), math.exp(edges[leave] - prior)),
            below=problem.actions[choices[enter]],
            above=problem.actions[choices[leave + 1]],
        )
        for enter, leave in changes
    ]


def odds_table(stages: Stages, plan: Plan, of: Any, bought: int) -> "pl.DataFrame":
    import polars as pl

    problem, (stage, first) = stages.problem, _view(stages, plan, of, bought)
    assert plan.grid is not None
    beliefs = two_type_beliefs(plan.grid.points())[:: -1 if first else 1]
    rule, best = plan.vectors[stage], plan.stopping.choices[plan.stopping.best(beliefs)]
    courses = rule.best(beliefs)
    stop, labels = (
        rule.choices[courses] < len(problem.actions),
        solvers.totals(stages, plan, lambda m: sum(m.counts)),
    )
    own, other = beliefs.T if first else beliefs.T[::-1]
    perfect = beliefs @ plan.payoffs.max(axis=1)
    return pl.DataFrame(
        {
            "odds": own / other,
            "stop": stop,
            "action": pl.Series(problem.actions, strict=False).gather(
                np.where(stop, rule.choices[courses], best)
            ),
            "value": perfect - rule.expected_loss(beliefs),
            "labels_left": (beliefs * labels[stage][courses]).sum(axis=1),
            "probability": own,
            "value_of_stopping": perfect - plan.stopping.expected_loss(beliefs),
        }
    )


def _view(stages: Stages, plan: Plan, of: Any, bought: int) -> tuple[Stage, bool]:
    """The stage after `bought` labels from the first source, and whether the odds are of the first class."""
    problem = stages.problem
    if plan.grid is None:
        raise PlannerError(
            "With hard items or more than two classes the odds alone do not decide, so there are no thresholds. "
            "For two classes, see policy.vote_map()."
        )
    used = [checks.count(bought, "bought")] + [0] * (len(problem.sources) - 1)
    return stages.at(used, 0, stages.rounds_after(0)), of is None or find(of, problem.classes, "class") == 0
