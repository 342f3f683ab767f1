"""Campaigns drawn from what a pilot left unknown, and from chance. Their spread is a forecast's interval."""

from dataclasses import replace

import numpy as np

from planner.deciding.decider import Decider
from planner.evaluate.evaluation import Endings, ItemMix, evaluate
from planner.evaluate.evaluator import Evaluator
from planner.model.checks import TINY, Floats
from planner.model.problem import Problem

DRAWS = 1_000  # campaigns; enough to place the ends of a 90% interval within a twentieth of its width
# With more than two classes, real crowds miss their forecast by about this much skill, in log-odds, on top of
# what the pilot left unknown. docs/figures.md says how it was set.
UNEXPLAINED_SKILL = 0.3
REACH = 2  # standard errors of skill at which the policy is evaluated; draws are mixed from those
NEVER = 1e-7  # expected items in a campaign, below which an ending is left out


def campaigns(
    decider: Decider, world: Problem, endings: Endings, mix: ItemMix, items: int
) -> tuple[Endings, Floats]:
    """Endings, and the share [draw, ending] of `items` that end each way, given those at the best estimate."""
    random = np.random.default_rng(0)
    belief = world.belief(mix.prevalence(world))
    chances = np.tile(endings.chance, (DRAWS, 1))
    beliefs = np.tile(belief, (DRAWS, 1))
    fitted = [number for number, source in enumerate(world.sources) if source.crowd.pilot]
    if fitted:
        beliefs = _type_draws(world, fitted[0], belief, own_prior=mix.priors is not None)
        # With more than two classes most of the error in skill is the model's own, which they all share.
        apart = 2 if len(world.classes) == 2 else 1
        errors = random.standard_normal((DRAWS, apart)).repeat(world.types // apart, axis=1)
        tilt = errors.clip(-REACH, REACH) / REACH
        worse, better = (
            evaluate(decider, Evaluator(decider.observations, _shifted(world, shift)), mix).endings
            for shift in (-REACH, REACH)
        )
        mixes = [(endings, 1 - abs(tilt)), (worse, (-tilt).clip(0)), (better, tilt.clip(0))]
        chances = np.hstack([part.chance * weight[:, part.type] for part, weight in mixes])
        endings = Endings.joined([endings, worse, better])
    shares = chances * beliefs[:, endings.type]
    kept = shares.max(axis=0) * items > NEVER
    shares = shares[:, kept] / shares[:, kept].sum(axis=1, keepdims=True)
    return Endings(*(column[kept] for column in endings)), random.multinomial(items, shares) / items


def _type_draws(problem: Problem, source: int, belief: Floats, *, own_prior: bool) -> Floats:
    """[draw, type]. The prevalence varies only where it is the pilot's estimate, and not one that was stated."""
    pilot = problem.sources[source].crowd.pilot
    assert pilot is not None
    draws = problem.in_class_order(source, pilot.type_draws, axis=1)[np.arange(DRAWS) % len(pilot.type_draws)]
    if draws.shape[2] < problem.levels:
        draws = draws * problem.difficulty
    estimate = problem.in_class_order(source, pilot.prevalence, axis=0)
    if own_prior or not np.allclose(estimate, problem.prevalence, rtol=1e-9, atol=0):
        prevalence = belief.reshape(problem.difficulty.shape).sum(axis=1, keepdims=True)
        draws = prevalence * draws / np.maximum(draws.sum(axis=2, keepdims=True), TINY)
    return draws.reshape(DRAWS, -1)


def _shifted(problem: Problem, errors: float) -> Problem:
    unexplained = UNEXPLAINED_SKILL if len(problem.classes) > 2 else 0.0
    sources = [
        replace(source, crowd=source.crowd.shifted(errors * np.hypot(pilot.skill_error, unexplained)))
        if (pilot := source.crowd.pilot)
        else source
        for source in problem.sources
    ]
    return replace(problem, sources=sources)
