"""Deciding one item. This is called in users' inner loops, so labels and stages are looked up once and kept."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from math import exp, inf
from typing import Any, NamedTuple

import numpy as np

from planner.deciding.beliefs import beliefs_from, impossible, logarithm
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import Cases, why_stop
from planner.engine.plan import AlphaVectors, Plan
from planner.engine.stages import UNLIMITED, Move, bits
from planner.model import checks
from planner.model.checks import Floats
from planner.model.names import Name, id_key, is_missing, name_key
from planner.support.errors import PlannerError

# An item's usage is one integer, so that it adds up label by label: the number of named labels, the number
# from each source, then a bit for each team member.
FIELD = 24
COUNT = (1 << FIELD) - 1
MOST_KEPT = 1_000_000


@dataclass(frozen=True)
class Label:
    """One answer, with who gave it and through which source, where those are known."""

    answer: Any
    worker: Any = None
    source: Any = None


@dataclass(slots=True)
class Decision:
    """What to do with an item now.

    Attributes
    ----------
    stop : bool
    reason : str or None
        Why it stops: "would not pay", "cap reached", "nobody left", "no rounds left" or "threshold passed".
    action
        The best action if you stopped now.
    probabilities : dict
        True class -> probability.
    order : dict
        Source -> labels to buy now. Empty on stopping, or while pending labels cover the order.
    workers : tuple
        Whom to ask, where the policy picks; `worker` is the first of them.
    value : float
        The expected payoff from here on, net of labels still to buy.
    gain : float
        `value` minus the payoff of stopping now.
    """

    stop: bool
    reason: str | None
    action: Name
    probabilities: dict[Name, float]
    order: dict[Name, int]
    workers: tuple[Name, ...]
    value: float
    gain: float

    @property
    def worker(self) -> Name | None:
        return self.workers[0] if self.workers else None


class Read(NamedTuple):
    weight: Any  # the change in log-odds with two types; otherwise log-likelihoods [type]
    usage: int
    worker: str | None  # the source's number and the id


class Memo(dict[Any, Any]):
    """A dict that fills itself, since a hit then costs no Python call."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __missing__(self, key: Any) -> Any:
        if len(self) > MOST_KEPT:
            self.clear()
        self[key] = value = self.compute(key)
        return value


class Decider:
    def __init__(self, outcomes: ObservationModel, plans: tuple[Plan, ...]) -> None:
        self.observations, self.plans = outcomes, plans
        self.stages, self.problem = outcomes.stages, outcomes.problem
        self.start = self.start_at(self.problem.prevalence)
        self._reads = Memo(self._read)
        self.verdicts = Memo(self._verdict)  # by usage, or by (usage, rounds left, plan)
        self._by_rule = Memo(self._build)

    def start_at(self, prevalence: Floats) -> Any:
        return self._weight(logarithm(self.problem.belief(prevalence)))

    def _weight(self, logs: Floats) -> Any:
        return logs if len(logs) > 2 else float(logs[1]) - float(logs[0])

    def tally(self, labels: Any, evidence: Any) -> tuple[Any, int]:
        """An item's evidence and usage after its labels."""
        if labels.__class__ is not list:
            labels = as_labels(labels)
        reads, start, usage, workers = self._reads, evidence, 0, {None}
        try:
            for label in labels:
                weight, used, worker = reads[label]
                evidence = evidence + weight
                usage += used
                workers.add(worker)
        except TypeError:  # a label that is a list cannot be a key
            return self.tally(as_labels(labels), start)
        if (usage & COUNT) + 1 == len(workers):
            return evidence, usage
        merged, tied = self._without_repeats(labels)
        evidence, usage = self.tally(merged, start)
        return evidence, usage + tied

    def _read(self, given: Any) -> Read:
        label = as_label(given)
        source, first, person = self.observations.annotator(label.worker, label.source)
        weight = self._weight(
            self.observations.weights[first + self.observations.answer(source, label.answer)]
        )
        name = self.observations.soloist(source) if is_missing(label.worker) else label.worker
        name = self.observations.member_name(person) if person else name
        worker = None if name is None else f"{source} {id_key(name)}"  # two platforms may use the same ids
        usage = (
            (worker is not None)
            + (1 << FIELD * (1 + source))
            + (person << FIELD * (1 + len(self.stages.teams)))
        )
        return Read(weight, usage, worker)

    def _without_repeats(self, labels: list[Any]) -> tuple[list[Any], int]:
        """Each worker's commonest answer, and the usage of those whose answers tie and who had one turn."""
        by_worker: dict[str | None, list[Any]] = {}
        for label in labels:
            by_worker.setdefault(self._reads[label].worker, []).append(label)
        merged, tied = by_worker.pop(None, []), 0
        for repeats in by_worker.values():
            first, answers = as_label(repeats[0]), [name_key(as_label(label).answer) for label in repeats]
            (commonest, most), *others = Counter(answers).most_common(2)
            if not others or others[0][1] < most:
                merged.append(repeats[answers.index(commonest)])
            elif self.observations.has_one_turn(self.observations.annotator(first.worker, first.source)):
                tied += self._reads[repeats[0]].usage
        return merged, tied

    def workers_of(self, labels: Any) -> set[str]:
        return {worker.partition(" ")[2] for label in labels if (worker := self._reads[label].worker)}

    def cases(self, labels: Any, start: Any, rounds_left: Any, draw: int, stakes: Floats | None) -> Cases:
        """One item in the form that many take."""
        evidence, usage = self.tally(labels, start)
        used, answered = self.unpack(usage)
        people, rounds, draws = np.array([[answered], [self.rounds(rounds_left, usage > 0)], [draw]])
        return Cases(self.beliefs(evidence)[None], np.array([used]), people, rounds, draws, stakes)

    def unpack(self, usage: int) -> tuple[list[int], int]:
        """Labels by source, and the team members who have answered."""
        sources = len(self.stages.teams)
        return [usage >> FIELD * (1 + s) & COUNT for s in range(sources)], usage >> FIELD * (1 + sources)

    def beliefs(self, evidence: Any) -> Floats:
        logs = evidence if self.problem.types > 2 else [min(-evidence, 0), min(evidence, 0)]
        beliefs = beliefs_from(np.array([logs], dtype=float))[0]
        if np.isnan(beliefs[0]):
            raise impossible("These labels")
        return beliefs

    def rounds(self, rounds_left: Any, started: bool) -> int:
        most = self.problem.max_rounds
        if most is None:
            return UNLIMITED
        if rounds_left is not None:
            return checks.count(rounds_left, "rounds_left", high=most)
        if started and most > 1:
            raise PlannerError(
                f"This plan has {most} rounds, and labels do not show how many were used. Give rounds_left for every "
                "item that has a label; on the command line, --rounds-left or an --orders file, which counts them."
            )
        return 0 if started else most

    def order(self, move: Move) -> tuple[dict[Name, int], tuple[Name, ...]]:
        by_source = {name: n for name, n in zip(self.observations.names, move.counts, strict=True) if n}
        return by_source, tuple(self.observations.member_name(bit) for bit in bits(move.people))

    def _verdict(self, key: int | tuple[int, Any, int]) -> Callable[[Any], Decision]:
        usage, rounds_left, draw = (key, None, 0) if isinstance(key, int) else key
        state = *self.unpack(usage), self.rounds(rounds_left, usage > 0)
        plan = self.plans[draw]
        return self._by_rule[
            plan, plan.vectors[self.stages.at(*state)], why_stop(plan, self.stages.reason(*state))
        ]

    def _build(self, key: tuple[Plan, AlphaVectors, str]) -> Callable[[Any], Decision]:
        plan, rule, reason = key
        stops: list[Any] = [(True, reason, {}, ())] * len(self.problem.actions)
        fields = stops + [(False, None, *self.order(move)) for move in plan.moves]
        build = _on_many_types if rule.edges is None else _on_odds
        return build(self.problem.classes, self.problem.actions, plan, rule, fields)


def _on_odds(
    classes: tuple[Name, ...], actions: tuple[Name, ...], plan: Plan, rule: AlphaVectors, fields: list[Any]
) -> Any:
    assert rule.edges is not None and plan.stopping.edges is not None
    # Cut the courses wherever the best action changes too, so that one search finds both.
    cuts = np.union1d(rule.edges, plan.stopping.edges)
    own, best = (edges.searchsorted(np.append(cuts, inf)) for edges in (rule.edges, plan.stopping.edges))
    choices = rule.choices[own]
    acts = np.where(choices < len(actions), choices, plan.stopping.choices[best])
    values, gains = plan.payoffs.max(axis=1) - rule.losses[own], plan.stopping.losses[best] - rule.losses[own]
    columns = zip(choices.tolist(), acts.tolist(), values.tolist(), gains.tolist(), strict=True)
    courses = [(*fields[choice], actions[act], *value, *gain) for choice, act, value, gain in columns]
    edges, (first, second) = cuts.tolist(), classes

    def verdict(log_odds: float) -> Decision:
        if log_odds <= 0:
            odds = exp(log_odds)
            p = 1 / (1 + odds)
            q = odds * p
        elif log_odds > 0:
            odds = exp(-log_odds)
            q = 1 / (1 + odds)
            p = odds * q
        else:
            raise impossible("These labels")
        stop, reason, order, workers, action, value_p, value_q, gain_p, gain_q = courses[
            bisect_left(edges, log_odds)
        ]
        value, gain = p * value_p + q * value_q, p * gain_p + q * gain_q
        return Decision(stop, reason, action, {first: p, second: q}, order.copy(), workers, value, gain)

    return verdict


def _on_many_types(
    classes: tuple[Name, ...], actions: tuple[Name, ...], plan: Plan, rule: AlphaVectors, fields: list[Any]
) -> Any:
    levels = rule.losses.shape[1] // len(classes)
    # One product gives each class's weight, the payoff with the truth known, and every course's loss.
    head = np.vstack([np.eye(len(classes)), plan.payoffs.max(axis=1)]).repeat(levels, axis=1)
    matrix = np.vstack([head, rule.ranking.T])
    skip, choices = len(head), rule.choices.tolist()

    def verdict(evidence: Floats) -> Decision:
        top = max(evidence.tolist())
        if top == -inf:
            raise impossible("These labels")
        products = matrix.dot(np.exp(evidence - top))
        course = products[skip:].argmin()
        *weights, perfect = products[:skip].tolist()
        stopping = products[skip : skip + len(actions)].tolist()  # a rule starts with the actions
        total, stopped, loss = sum(weights), min(stopping), products.item(skip + course)
        stop, reason, order, workers = fields[choices[course]]
        probabilities = {name: weight / total for name, weight in zip(classes, weights)}  # noqa: B905
        action, value, gain = (
            actions[stopping.index(stopped)],
            (perfect - loss) / total,
            (stopped - loss) / total,
        )
        return Decision(stop, reason, action, probabilities, order.copy(), workers, value, gain)

    return verdict


def as_labels(labels: Any) -> list[Any]:
    if isinstance(labels, Mapping):
        labels = labels.items()
    if isinstance(labels, str) or not isinstance(labels, Iterable) or hasattr(labels, "columns"):
        raise PlannerError(
            f"labels is {labels!r}; give a list of answers, of (worker, answer) pairs or of planner.Label. "
            "For a table, use decide_table."
        )
    checked = [tuple(label) if isinstance(label, list | np.ndarray) else label for label in labels]
    try:
        set(checked)
    except TypeError:
        raise PlannerError(
            f"labels is {checked!r}; each must be an answer, (worker, answer) or a Label."
        ) from None
    return checked


def as_label(given: Any) -> Label:
    if isinstance(given, Label):
        return given
    if not isinstance(given, tuple):
        return Label(given)
    if len(given) != 2:
        raise PlannerError(f"The label {given!r} must be an answer, (worker, answer) or a planner.Label.")
    return Label(given[1], worker=given[0])
