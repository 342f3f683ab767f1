"""Adding up one item's labels. This runs in users' inner loops, so each distinct label is read once and kept.

What the labels have used up is one integer, their usage, so that a label adds to it in a single step and it
can key a cache. From the lowest bits up it holds the number of labels with a named annotator, the number from
each source, and a bit for each team member.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from planner.deciding.beliefs import Impossible, beliefs_from, logarithm
from planner.deciding.item import Label, as_label, as_labels
from planner.deciding.observations import ObservationModel
from planner.deciding.states import ItemStates
from planner.model import checks
from planner.model.checks import Floats
from planner.model.names import Name, id_key, is_missing, name_key

COUNT_BITS = 24  # room for 16 million labels on an item
COUNT_MASK = (1 << COUNT_BITS) - 1
MOST_KEPT = 200_000  # entries in a cache; labels with a confidence are nearly all distinct


class Memo(dict[Any, Any]):
    """A dict that fills itself, since a hit then costs no Python call."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __missing__(self, key: Any) -> Any:
        if len(self) > MOST_KEPT:
            self.clear()
        value = self.compute(key)
        self[key] = value
        return value


class Reading(NamedTuple):
    weight: Any  # the change in log-odds with two types; otherwise log-likelihoods [type]
    usage: int
    annotator: str | None  # the source's number and the worker's id, as two platforms may use the same ids


class Tally:
    """Adds up labels into a weight and a usage. With two types the weight is a plain float, the log-odds."""

    def __init__(self, observations: ObservationModel) -> None:
        self.observations = observations
        self.problem = observations.problem
        self.start = self.start_at(self.problem.prevalence)
        self.readings = Memo(self._read)

    def start_at(self, prevalence: Floats) -> Any:
        return _weight(logarithm(self.problem.belief(prevalence)))

    def add_up(self, labels: Any, start: Any) -> tuple[Any, int]:
        """An item's weight and usage after its labels."""
        if labels.__class__ is not list:
            labels = as_labels(labels)
        readings = self.readings
        weight = start
        usage = 0
        annotators = {None}
        try:
            for label in labels:
                step, used, annotator = readings[label]
                weight = weight + step
                usage += used
                annotators.add(annotator)
        except TypeError:  # a label that is a list cannot be a key
            return self.add_up(as_labels(labels), start)
        named_labels = usage & COUNT_MASK
        if named_labels == len(annotators) - 1:  # nobody answered twice
            return weight, usage
        merged, tied_usage = self._without_repeats(labels)
        weight, usage = self.add_up(merged, start)
        return weight, usage + tied_usage

    def _read(self, given: Any) -> Reading:
        observations = self.observations
        label = as_label(given)
        source, row, person = observations.annotator(label.worker, label.source)
        answer = observations.answer(source, label.answer)
        confidence = np.array([stated_confidence(label)], dtype=float)
        (outcome,) = observations.outcome(source, np.array([row]), np.array([answer]), confidence)
        name: Name | None
        if person:
            name = observations.member_name(person)
        else:
            name = observations.sole_annotator(source) if is_missing(label.worker) else label.worker
        usage = int(name is not None)
        usage += 1 << COUNT_BITS * (1 + source)
        usage += person << COUNT_BITS * (1 + len(observations.names))
        annotator = None if name is None else f"{source} {id_key(name)}"
        return Reading(_weight(observations.weights[outcome]), usage, annotator)

    def _without_repeats(self, labels: list[Any]) -> tuple[list[Any], int]:
        """Each annotator's commonest answer, and the usage of those whose answers tie and who had one turn."""
        by_annotator: dict[str | None, list[Label]] = {}
        for label in labels:
            by_annotator.setdefault(self.readings[label].annotator, []).append(as_label(label))
        merged = by_annotator.pop(None, [])
        tied_usage = 0
        for repeats in by_annotator.values():
            first = repeats[0]
            if commonest := _commonest(repeats):
                merged.append(commonest)
            elif self.observations.has_one_turn(self.observations.annotator(first.worker, first.source)):
                tied_usage += self.readings[first].usage
        return merged, tied_usage

    def workers(self, labels: list[Any]) -> set[str]:
        """The ids of those who gave these labels."""
        annotators = (self.readings[label].annotator for label in labels)
        return {annotator.partition(" ")[2] for annotator in annotators if annotator}

    def unpack(self, usage: int) -> tuple[list[int], int]:
        """Labels by source, and the team members who have answered."""
        sources = len(self.observations.names)
        used = [usage >> COUNT_BITS * (1 + source) & COUNT_MASK for source in range(sources)]
        return used, usage >> COUNT_BITS * (1 + sources)

    def beliefs(self, labels: Any, prevalence: Floats) -> Floats:
        """[type], after these labels."""
        state = self.state(*self.add_up(labels, self.start_at(prevalence)))
        (beliefs,) = beliefs_from(state.log_weights)
        if np.isnan(beliefs[0]):
            raise Impossible
        return beliefs

    def state(self, weight: Any, usage: int, rounds: int = 0) -> ItemStates:
        """One item in the form that many take."""
        used, answered = self.unpack(usage)
        log_weights = weight if self.problem.types > 2 else [min(-weight, 0), min(weight, 0)]
        return ItemStates(
            np.array([log_weights], dtype=float), np.array([used]), np.array([answered]), np.array([rounds])
        )


def stated_confidence(label: Label) -> float | None:
    return None if is_missing(label.confidence) else checks.number(label.confidence, "confidence")


def _weight(logs: Floats) -> Any:
    return logs if len(logs) > 2 else float(logs[1]) - float(logs[0])


def _commonest(repeats: list[Label]) -> Label | None:
    """One annotator's commonest answer with its mean confidence, or None on a tie."""
    (answer, most), *others = Counter(name_key(label.answer) for label in repeats).most_common(2)
    if others and others[0][1] == most:
        return None
    agreeing = [label for label in repeats if name_key(label.answer) == answer]
    confidences = [value for value in map(stated_confidence, agreeing) if value is not None]
    return replace(agreeing[0], confidence=fmean(confidences) if confidences else None)
