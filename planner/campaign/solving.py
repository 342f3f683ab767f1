"""The way from a problem to its policy."""

from planner.engine import solvers
from planner.engine.stages import Stages
from planner.model.problem import Problem
from planner.policy.policy import Policy


def solve(problem: Problem) -> Policy:
    return Policy(problem, (solvers.solve(Stages(problem), problem.scoring.matrix, problem.prevalence),))
