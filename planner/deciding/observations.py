"""The belief update: every label adds its log-likelihood to the item's evidence."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from planner.deciding.beliefs import logarithm
from planner.engine.stages import Stages
from planner.model.checks import Floats, Ints
from planner.model.names import Name, find, id_key, is_missing, listing, name_key
from planner.support.errors import PlannerError


class Annotator(NamedTuple):
    """Whose label this is, as far as the problem knows."""

    source: int
    first: int  # the outcome of their first answer; the other answers follow it
    person: int  # their bit, if they are in a team


class ObservationModel:
    """Every label that a problem can receive, numbered as an outcome.

    Each source's outcomes run through its named workers, then a newcomer, then an unrecorded worker,
    and for each of them through the answers.
    """

    def __init__(self, stages: Stages) -> None:
        self.stages, self.problem = stages, stages.problem
        self.crowds = [source.crowd for source in self.problem.sources]
        self.names = [source.name for source in self.problem.sources]
        sizes = [(len(crowd.workers) + 2) * len(crowd.answers) for crowd in self.crowds]
        self.starts: list[int] = np.cumsum([0, *sizes]).tolist()
        self._people = {member: 1 << bit for bit, member in enumerate(stages.members)}

    @cached_property
    def weights(self) -> Floats:
        """[outcome, type]: log P(answer | who gave it, type)."""
        weights = np.empty((self.starts[-1], self.problem.types))
        for s, crowd in enumerate(self.crowds):
            block = weights[self.starts[s] : self.starts[s + 1]].reshape(
                -1, len(crowd.answers), self.problem.types
            )
            block[:-1] = self.problem.likelihood(s, crowd.confusion)
            block[-1] = self.problem.likelihood(s, crowd.mean_confusion)
        return logarithm(weights, out=weights)

    @cached_property
    def people(self) -> Ints:
        """[outcome]: the bit of the team member who gave it, or 0."""
        people = np.zeros(self.starts[-1], dtype=np.int64)
        for (source, row), bit in self._people.items():
            first = self.first(source, row)
            people[first : first + len(self.crowds[source].answers)] = bit
        return people

    def first(self, source: int, row: Any) -> Any:
        """The first outcome of a row, or of an array of rows, in a source's crowd."""
        return self.starts[source] + row * len(self.crowds[source].answers)

    def annotator(self, worker: Any, source: Any = None) -> Annotator:
        """Known workers count by their own skill, and anyone else by the pool's."""
        key = None if is_missing(worker) else id_key(worker)
        s = self._source_of(key) if source is None else find(source, self.names, "source")
        crowd, team = self.crowds[s], self.problem.sources[s].team
        if len(team) == 1 and (key is None or name_key(key) == name_key(self.names[s])):
            row = team[0]
        else:
            row = len(crowd.workers) + 1 if key is None else crowd.positions.get(key, len(crowd.workers))
        return Annotator(s, self.first(s, row), self._people.get((s, row), 0))

    def _source_of(self, worker: str | None) -> int:
        sources = range(len(self.crowds))
        if len(sources) == 1:
            return 0
        homes = [s for s in sources if worker in self.crowds[s].positions]
        homes = homes or [s for s in sources if worker and name_key(worker) == name_key(self.names[s])]
        homes = homes or [s for s in sources if not self.problem.sources[s].team]
        if len(homes) != 1:
            who = "A label with no worker" if worker is None else f"The label of worker {worker!r}"
            raise PlannerError(
                f"{who} could come from any of the sources {listing(self.names[s] for s in homes or sources)}. "
                "Say which, in a source column or with planner.Label(answer, source=...)."
            )
        return homes[0]

    def soloist(self, source: int) -> Name | None:
        """Who gave any label of a source with one voice: a team of one, or a model among other sources."""
        own = self.problem.sources[source]
        if len(own.team) == 1:
            return own.crowd.workers[own.team[0]]
        return own.name if own.max_labels == 1 and len(self.names) > 1 and not own.crowd.workers else None

    def has_one_turn(self, voice: Annotator) -> bool:
        """Whether even a reply that gives no label uses up something that the plan counts."""
        return bool(voice.person) or self.soloist(voice.source) is not None

    def answer(self, source: int, answer: Any) -> int:
        return find(answer, self.crowds[source].answers, "label")

    def member_name(self, bit: int) -> Name:
        source, row = self.stages.members[bit.bit_length() - 1]
        return self.crowds[source].workers[row]
