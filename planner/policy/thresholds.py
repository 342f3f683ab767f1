"""A policy for two types seen on the odds: its thresholds and its table."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from planner.deciding.decider import Decider
from planner.engine import solvers
from planner.engine.plan import log_odds, two_type_beliefs
from planner.engine.stages import Stage
from planner.model import checks
from planner.model.names import Name, find
from planner.support.errors import PlannerError
from planner.support.forks import require_polars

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


def thresholds(decider: Decider, of: Any = None, bought: int = 0) -> list[Thresholds]:
    problem = decider.problem
    stage, first = _view(decider, of, bought)
    edges, choices = decider.plans[0].vectors[stage].regions
    prior = float(log_odds(problem.prevalence))
    if first:
        edges = -edges[::-1]
        choices = choices[::-1]
        prior = -prior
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


def odds_table(decider: Decider, of: Any, bought: int) -> "pl.DataFrame":
    require_polars()
    import polars as pl

    problem = decider.problem
    (plan,) = decider.plans
    stage, first = _view(decider, of, bought)
    assert plan.grid is not None
    beliefs = two_type_beliefs(plan.grid.points())[:: -1 if first else 1]
    vectors = plan.vectors[stage]
    best = vectors.best(beliefs)
    stop = vectors.choices[best] < len(problem.actions)
    actions = np.where(stop, vectors.choices[best], plan.stopping.choices[plan.stopping.best(beliefs)])
    labels = solvers.totals(decider.stages, plan, lambda move: sum(move.counts))
    own, other = beliefs.T if first else beliefs.T[::-1]
    perfect = beliefs @ plan.payoffs.max(axis=1)
    return pl.DataFrame(
        {
            "odds": own / other,
            "stop": stop,
            "action": pl.Series(problem.actions, strict=False).gather(actions),
            "value": perfect - vectors.expected_loss(beliefs),
            "labels_left": (beliefs * labels[stage][best]).sum(axis=1),
            "probability": own,
            "value_of_stopping": perfect - plan.stopping.expected_loss(beliefs),
        }
    )


def _view(decider: Decider, of: Any, bought: int) -> tuple[Stage, bool]:
    """The stage after `bought` labels from the first source, and whether the odds are of the first class."""
    problem = decider.problem
    if problem.types > 2:
        raise PlannerError(
            "With hard items or more than two classes the odds alone do not decide, so there are no thresholds. "
            "For two classes, see policy.vote_map()."
        )
    used = [checks.count(bought, "bought")] + [0] * (len(problem.sources) - 1)
    stage = decider.stages.at(used, 0, decider.stages.rounds_after(0))
    return stage, of is None or find(of, problem.classes, "class") == 0
