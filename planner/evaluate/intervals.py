"""Campaigns drawn from what a pilot left unknown, and from chance. Their spread is a forecast's interval."""

from dataclasses import replace

import numpy as np

from planner.deciding.decider import Decider
from planner.evaluate.evaluation import Endings, ItemMix, evaluate
from planner.evaluate.evaluator import Evaluator
from planner.model.checks import TINY, Floats, Ints
from planner.model.problem import Problem

DRAWS = 1_000  # campaigns; enough to place the ends of a 90% interval within a twentieth of its width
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
    pilots = {number: source.crowd.pilot for number, source in enumerate(world.sources) if source.crowd.pilot}
    if any(pilot.skill_doubt.any() for pilot in pilots.values()):
        endings, chances = _with_other_skills(decider, world, endings, mix, random)
    if pilots:
        first = min(pilots)  # sources that were fitted together share their items
        beliefs = _type_draws(world, first, belief, own_prior=mix.priors is not None)
        chances = _resampled(chances, endings.type, _pilot_items(world, first), random)
    shares = chances * beliefs[:, endings.type]
    kept = shares.max(axis=0) * items > NEVER
    shares = shares[:, kept] / shares[:, kept].sum(axis=1, keepdims=True)
    return Endings(*(column[kept] for column in endings)), random.multinomial(items, shares) / items


def _with_other_skills(
    decider: Decider, world: Problem, endings: Endings, mix: ItemMix, random: np.random.Generator
) -> tuple[Endings, Floats]:
    """Endings, and their chances [draw, ending] given the type, as the skill on each class varies."""
    # Between two classes the doubt is mostly where one ends. Among more it is the model's own, which they share.
    apart = 2 if len(world.classes) == 2 else 1
    errors = random.standard_normal((DRAWS, apart)).repeat(world.types // apart, axis=1)
    tilt = errors.clip(-REACH, REACH) / REACH
    worse, better = (
        evaluate(decider, Evaluator(decider.observations, _shifted(world, shift)), mix).endings
        for shift in (-REACH, REACH)
    )
    mixes = [(endings, 1 - abs(tilt)), (worse, (-tilt).clip(0)), (better, tilt.clip(0))]
    chances = np.hstack([part.chance * weight[:, part.type] for part, weight in mixes])
    return Endings.joined([endings, worse, better]), chances


def _pilot_items(problem: Problem, source: int) -> Floats:
    """[type]: how many of each the pilot had, with one more for what was known before it."""
    pilot = problem.sources[source].crowd.pilot
    assert pilot is not None
    return (problem.in_class_order(source, pilot.items, axis=0)[:, None] * problem.difficulty).ravel() + 1


def _resampled(chances: Floats, types: Ints, items: Floats, random: np.random.Generator) -> Floats:
    """The Bayesian bootstrap of `chances` [draw, ending] given their `types`.

    Whatever the model, so many `items` [type] show how a type ends no better than a count of them would.
    """
    from scipy.sparse import csr_array

    drawn = random.gamma(chances * items[types])
    members = csr_array((np.ones(len(types)), (np.arange(len(types)), types)))
    return drawn / ((drawn @ members)[:, types] + TINY)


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
    sources = [
        replace(source, crowd=source.crowd.shifted(errors * pilot.skill_doubt))
        if (pilot := source.crowd.pilot)
        else source
        for source in problem.sources
    ]
    return replace(problem, sources=sources)
