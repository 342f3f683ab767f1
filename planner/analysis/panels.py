"""What the rivals across sources share: the labels as they see them, the pilot that tunes them, and their player.

Such a rule has a fixed list of steps, each of which buys one label, and a verdict on the labels bought so far.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from planner.analysis.recorded import NO_LABEL, Moves
from planner.deciding.groups import groups
from planner.deciding.observations import ObservationModel
from planner.deciding.states import ItemStates
from planner.engine.stages import Move
from planner.learning.label_data import LabelData
from planner.model.checks import Flags, Floats, Ints

NO_VOTE = -1


class Step(NamedTuple):
    source: int
    place: int  # 0 for its first label on the item


class Panel(NamedTuple):
    """Labels as arrays [episode, source, place] or, for a rule's steps, [episode, step]."""

    answer: Ints  # or `NO_LABEL`
    confidence: Floats  # -inf where none was stated
    worker: Ints  # -1 where none was named

    @classmethod
    def of(cls, data: LabelData, dealt: Ints) -> "Panel":
        stated = np.full(len(data.answer), np.nan) if data.confidence is None else data.confidence
        confidence = np.where(np.isnan(stated), -np.inf, stated)
        workers = data.annotator_worker[data.annotator]
        return cls(data.answer[dealt], confidence[dealt], workers[dealt]).only(dealt != NO_LABEL)

    @property
    def present(self) -> Flags:
        return self.answer != NO_LABEL

    def take(self, index: Any) -> "Panel":
        return Panel(self.answer[index], self.confidence[index], self.worker[index])

    def at(self, steps: Sequence[Step]) -> "Panel":
        sources, places = columns(steps)
        return self.take(np.s_[:, sources, places])

    def only(self, shown: Flags) -> "Panel":
        return Panel(
            np.where(shown, self.answer, NO_LABEL),
            np.where(shown, self.confidence, -np.inf),
            np.where(shown, self.worker, -1),
        )

    def votes(self, steps: Sequence[Step], readings: Ints) -> Ints:
        """[episode, step]: the action that each label stands for by `readings` [source, answer], or `NO_VOTE`."""
        sources, _ = columns(steps)
        return np.where(self.present, readings[sources, self.answer], NO_VOTE)


def columns(steps: Sequence[Step]) -> Ints:
    """[(source, place), step]"""
    return np.array(steps, dtype=np.int64).reshape(-1, 2).T


class Rule(Protocol):
    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def at_once(self) -> bool:
        """Whether all the steps are one order."""

    def verdict(self, seen: Panel) -> tuple[Flags, Ints]:
        """For each episode, whether to stop before the last step, and the action if it ends here."""


@dataclass(frozen=True, eq=False)
class Tuning:
    """A pilot's gold items, each played as one or more episodes, and the terms to tune for."""

    panel: Panel
    item: Ints  # [episode]
    truth: Ints  # [episode]
    weights: Floats  # [episode], which sum to 1
    losses: Floats  # [action, class]
    answers: int  # how many there are; the classes come first
    costs: Floats  # [source]
    source_caps: Ints  # [source]
    cap: int

    @cached_property
    def action_losses(self) -> Floats:
        """[episode, action]: each action's part in the mean loss."""
        return self.losses.T[self.truth] * self.weights[:, None]

    @cached_property
    def expert(self) -> int | None:
        """The cheapest action that loses the same whatever the class, if there is one."""
        fixed = np.flatnonzero(np.isclose(self.losses, self.losses[:, :1], atol=0).all(axis=1))
        return int(fixed[self.losses[fixed, 0].argmin()]) if len(fixed) else None

    @cached_property
    def fallback(self) -> int:
        """Where a rule sends an item that its labels do not settle: the expert, or else the best blind action."""
        return int(self.action_losses.sum(axis=0).argmin()) if self.expert is None else self.expert

    @cached_property
    def steps(self) -> list[Step]:
        """Every label that may be bought, cheapest first."""
        sources = np.argsort(self.costs, kind="stable").tolist()
        places = self.panel.answer.shape[2]
        caps = self.source_caps.clip(max=min(self.cap, places))
        return [Step(source, place) for source in sources for place in range(caps[source])]

    def spends(self, steps: Sequence[Step]) -> Floats:
        """[episode, step]: each step's part in the mean spend. A label that is missing is not paid for."""
        sources, _ = columns(steps)
        return self.panel.at(steps).present * self.costs[sources] * self.weights[:, None]

    def vocabularies(self) -> Iterator[Ints]:
        """The ways to read answers as actions [source, answer]: at face value, and as did best on the pilot."""
        classes = self.losses.shape[1]
        face_value = np.full((len(self.costs), self.answers), NO_VOTE)
        face_value[:, :classes] = self.losses.argmin(axis=0)
        yield face_value
        episode, source, _ = np.nonzero(self.panel.present)
        answer = self.panel.answer[self.panel.present]
        totals = np.zeros((*face_value.shape, len(self.losses)))
        np.add.at(totals, (source, answer), self.action_losses[episode])
        given = totals.any(axis=2)
        if self.expert is not None:
            totals[..., self.expert] = np.inf
        learned = np.where(given, totals.argmin(axis=2), face_value)
        if (learned != face_value).any():
            yield learned


class RulePlayer:
    """A rule as a player of the episode loop. It is shown only the labels that it has bought."""

    def __init__(self, rule: Rule, panel: Panel, actions: int, observations: ObservationModel) -> None:
        self.rule = rule
        self.labels = panel.at(rule.steps)
        self.weights = np.zeros((len(observations.weights), 0))
        self.actions = actions
        self.moves = Moves()

    def choose(self, states: ItemStates, rows: Ints) -> Ints:
        sources, places = columns(self.rule.steps)
        bought = states.used[rows][:, sources] > places
        left = ~bought if states.closed is None else ~bought & ~states.closed[rows][:, sources]
        seen = self.labels.take(rows).only(bought)
        stop, choices = self.rule.verdict(seen)
        going_on = np.flatnonzero(~stop & left.any(axis=1))
        if not len(going_on):
            return choices
        for (step,), members in groups(left[going_on].argmax(axis=1)):
            ordered = sources[step:] if self.rule.at_once else sources[step : step + 1]
            counts = np.bincount(ordered, minlength=states.used.shape[1])
            choices[going_on[members]] = self.actions + self.moves.number(Move(tuple(counts.tolist())))
        return choices
