"""Skills as users state them, turned into confusion matrices."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from planner.model import checks
from planner.model.checks import Floats
from planner.model.names import Name, find, name_key
from planner.support.errors import PlannerError

# True class -> P(right), or true class -> answer -> probability.
Skill = Mapping[Any, Any]
# True class -> (alpha, beta), or a joint density that takes true class -> array of accuracies.
SkillPrior = Mapping[Any, Sequence[float]] | Callable[[dict[Name, Floats]], Any]

SKILL_EXAMPLE = "{'clean': 0.9, 'porn': 0.8}"
MAX_ANSWERS = 2 * checks.MAX_CLASSES
MAX_QUADRATURE_NODES = 1_500


def confusions(skills: Mapping[str, Any]) -> tuple[tuple[Name, ...], tuple[Name, ...], Floats]:
    """The classes, the answers and an array [skill, class, answer], from skills keyed by their field's name."""
    checked = {field: checks.mapping(skill, field, SKILL_EXAMPLE) for field, skill in skills.items()}
    classes = checks.distinct_names(next(iter(checked.values())), "class", most=checks.MAX_CLASSES)
    if len(classes) < 2:
        raise PlannerError(f"{next(iter(checked))} has only the class {classes[0]!r}; give every true class.")
    answers = {name_key(name): name for name in classes}
    for skill in checked.values():
        for row in skill.values():
            for answer in row.keys() if hasattr(row, "keys") else ():
                answers.setdefault(name_key(answer), answer)
    names = checks.distinct_names(answers.values(), "answer", most=MAX_ANSWERS)
    rows = [
        _row(row, truth, classes, names, f"{field}[{classes[truth]!r}]")
        for field, skill in checked.items()
        for truth, row in enumerate(checks.in_order(skill, classes, "class", field))
    ]
    return classes, names, np.array(rows).reshape(len(checked), len(classes), len(names))


def _row(given: Any, truth: int, classes: Sequence[Name], answers: Sequence[Name], field: str) -> list[float]:
    if not hasattr(given, "keys"):
        accuracy = checks.number(given, field, low=0, high=1)
        row = [(1 - accuracy) / (len(classes) - 1)] * len(classes) + [0.0] * (len(answers) - len(classes))
        row[truth] = accuracy
        return row
    stated = checks.in_order(dict(given), answers, "answer", field, default=0.0)
    row = [checks.number(p, f"{field}[{a!r}]", low=0, high=1) for a, p in zip(answers, stated, strict=True)]
    _refuse_misspelt_class({name_key(answer) for answer in dict(given)}, classes, field)
    if abs(sum(row) - 1) > 1e-6:
        raise PlannerError(f"{field} is {dict(given)}, which sums to {sum(row):g}; it must sum to 1.")
    return [p / sum(row) for p in row]


def _refuse_misspelt_class(stated: set[str], classes: Sequence[Name], field: str) -> None:
    """Any extra answer is allowed, so a slip in a class's name would otherwise pass for one."""
    keys = {name_key(name) for name in classes}
    for extra in sorted(stated - keys):
        if near := get_close_matches(extra, keys - stated, n=1, cutoff=0.75):
            meant = classes[find(near[0], classes, "class")]
            raise PlannerError(
                f"{field} has the answer {extra!r} but not {meant!r}. Did you mean {meant!r}? "
                f"If {extra!r} is an answer of its own, give {meant!r} too."
            )


def pair(given: Any, field: str, meaning: str) -> tuple[float, float]:
    """Two numbers, neither negative."""
    if isinstance(given, str | Mapping) or np.shape(given) != (2,):
        raise PlannerError(f"{field} is {given!r}; it must be a pair, {meaning}.")
    return checks.number(given[0], field, low=0), checks.number(given[1], field, low=0)


def beta_parameters(given: Any, classes: Sequence[Name], field: str) -> Floats:
    """An array [class, (alpha, beta)]."""
    rows = checks.in_order(checks.mapping(given, field, "{'clean': (9, 1), ...}"), classes, "class", field)
    pairs = np.array(
        [pair(p, f"{field}[{c!r}]", "(alpha, beta)") for c, p in zip(classes, rows, strict=True)]
    )
    if not pairs.all():
        raise PlannerError(f"{field} is {given!r}; alpha and beta must be above 0.")
    return pairs


def tested_accuracy(
    right: Floats, asked: Floats, classes: Sequence[Name], prior: SkillPrior | None
) -> Floats:
    """Posterior mean accuracy [worker, class] after tests: the Stardust abstract's equation 7, normalised."""
    if not callable(prior):
        alpha, beta = (1, 1) if prior is None else beta_parameters(prior, classes, "skill_prior").T
        return (right + alpha) / (asked + alpha + beta)
    if len(classes) != 2:
        raise PlannerError(
            f"A skill_prior that is a function needs two classes, not {len(classes)}. "
            "Give (alpha, beta) for each class instead."
        )
    accuracy, mass = _joint_prior(prior, classes, nodes=min(200 + int(asked.max()), MAX_QUADRATURE_NODES))
    results, worker_result = np.unique(np.hstack([right, asked - right]), axis=0, return_inverse=True)
    log_likelihood = results[:, :2, None] * np.log(accuracy) + results[:, 2:, None] * np.log1p(-accuracy)
    first, second = np.exp(log_likelihood - log_likelihood.max(axis=2, keepdims=True)).transpose(1, 0, 2)
    marginals = np.stack([first * (second @ mass.T), second * (first @ mass)], axis=1)
    if not marginals.sum(axis=2).all():
        raise PlannerError("skill_prior gives no weight to the skills that some test results show; widen it.")
    return (marginals @ accuracy / marginals.sum(axis=2))[worker_result.ravel()]


def _joint_prior(density: Callable[..., Any], classes: Sequence[Name], nodes: int) -> tuple[Floats, Floats]:
    # Midpoints in arcsin(sqrt(p)), where a binomial is equally wide everywhere and a Beta's poles vanish.
    angle = (np.arange(nodes) + 0.5) * np.pi / 2 / nodes
    accuracy = np.sin(angle) ** 2
    width = np.sin(2 * angle)
    mesh = np.meshgrid(accuracy, accuracy, indexing="ij")
    mass = np.asarray(density(dict(zip(classes, mesh, strict=True))), dtype=float) * np.outer(width, width)
    if not (np.isfinite(mass).all() and mass.min() >= 0 and mass.any()):
        raise PlannerError("skill_prior must return finite densities of 0 or more, some of them above 0.")
    return accuracy, mass
