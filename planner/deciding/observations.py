"""The observation model: every label that a problem can receive, numbered as an outcome, with its likelihood."""

import logging
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from planner.deciding.beliefs import logarithm
from planner.engine.stages import Stages
from planner.model.checks import Floats, Ints
from planner.model.names import Name, find, id_key, is_missing, listing, name_key
from planner.support.errors import PlannerError

UNSEEN = -1  # an answer that a fitted crowd never gave in its pilot


class Annotator(NamedTuple):
    """Whose label this is, as far as the problem knows."""

    source: int
    row: int  # of the source's crowd: its named workers, then a newcomer, then an unrecorded worker
    person: int  # their bit, if they are in a team


class Block(NamedTuple):
    """A run of outcomes: `width` of them for each row of a crowd in turn."""

    start: int
    rows: int
    width: int

    @property
    def stop(self) -> int:
        return self.start + self.rows * self.width

    def first(self, row: Any) -> Any:
        """The first outcome of a row, or of an array of rows."""
        return self.start + row * self.width


class ObservationModel:
    """Each source has three blocks of outcomes: answers, answers with a band of confidence, and unseen answers.

    Attributes
    ----------
    answers, replies, unseen : list of Block
        By source. Replies are what a plan expects to get back; with no confidence they are the answers.
    starts : list
        Where each source's outcomes start, and where the last one's end.
    weights : array [outcome, type]
        log P(what was said | who said it, type). An unseen answer says nothing, so its weights are 0.
    """

    def __init__(self, stages: Stages) -> None:
        self.stages = stages
        self.problem = stages.problem
        self.crowds = [source.crowd for source in self.problem.sources]
        self.names = [source.name for source in self.problem.sources]
        self.answers: list[Block] = []
        self.replies: list[Block] = []
        self.unseen: list[Block] = []
        self.starts = [0]
        for crowd in self.crowds:
            rows = len(crowd.workers) + 2
            answers = Block(self.starts[-1], rows, len(crowd.answers))
            replies = Block(answers.stop, rows, crowd.replies.shape[-1]) if crowd.confidence else answers
            self.answers.append(answers)
            self.replies.append(replies)
            self.unseen.append(Block(replies.stop, rows, 1))
            self.starts.append(self.unseen[-1].stop)
        self.weights = self._log_likelihoods()
        self._bits = {member: 1 << place for place, member in enumerate(stages.members)}
        self._warned: set[tuple[int, str]] = set()

    def _log_likelihoods(self) -> Floats:
        likelihoods = np.ones((self.starts[-1], self.problem.types))

        def fill(source: int, block: Block, by_worker: Floats, mean: Floats) -> None:
            part = likelihoods[block.start : block.stop].reshape(block.rows, block.width, -1)
            part[:-1] = self.problem.likelihood(source, by_worker)
            part[-1] = self.problem.likelihood(source, mean)

        for source, crowd in enumerate(self.crowds):
            fill(source, self.answers[source], crowd.confusion, crowd.mean_confusion)
            if crowd.confidence:
                fill(source, self.replies[source], crowd.replies, crowd.mean_replies)
        return logarithm(likelihoods, out=likelihoods)

    @cached_property
    def _rows(self) -> Ints:
        """[outcome]: the row of whoever gave it."""
        rows = np.empty(self.starts[-1], dtype=np.int32)
        for block in (*self.answers, *self.replies, *self.unseen):
            rows[block.start : block.stop] = np.arange(block.rows).repeat(block.width)
        return rows

    @cached_property
    def people(self) -> Ints:
        """[outcome]: the bit of the team member who gave it, or 0."""
        people = np.zeros(self.starts[-1], dtype=np.int64)
        for (source, row), bit in self._bits.items():
            for block in self.answers[source], self.replies[source], self.unseen[source]:
                people[block.first(row) : block.first(row + 1)] = bit
        return people

    def sources_of(self, outcomes: Ints) -> Ints:
        return np.searchsorted(self.starts, outcomes, side="right") - 1

    def annotators_of(self, outcomes: Ints) -> Ints:
        """[outcome, Annotator]"""
        return np.column_stack([self.sources_of(outcomes), self._rows[outcomes], self.people[outcomes]])

    def annotator(self, worker: Any, source: Any = None) -> Annotator:
        """Known workers count by their own skill, and anyone else by the pool's."""
        key = None if is_missing(worker) else id_key(worker)
        number = self._source_of(key) if source is None else find(source, self.names, "source")
        return self.annotator_in(number, key)

    def annotator_in(self, number: int, key: str | None) -> Annotator:
        """The worker with that `id_key`, in the source of that number."""
        crowd = self.crowds[number]
        team = self.problem.sources[number].team
        if len(team) == 1 and (key is None or name_key(key) == name_key(self.names[number])):
            row = team[0]
        elif key is None:
            row = len(crowd.workers) + 1
        else:
            row = crowd.positions.get(key, len(crowd.workers))
        return Annotator(number, row, self._bits.get((number, row), 0))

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

    def sole_annotator(self, source: int) -> Name | None:
        """Who gave any label of a source that is one annotator: a team of one, or a model among other sources."""
        own = self.problem.sources[source]
        if len(own.team) == 1:
            return own.crowd.workers[own.team[0]]
        return own.name if own.max_labels == 1 and len(self.names) > 1 and not own.crowd.workers else None

    def has_one_turn(self, annotator: Annotator) -> bool:
        """Whether even a reply that gives no label uses up something that the plan counts."""
        return bool(annotator.person) or self.sole_annotator(annotator.source) is not None

    def member_name(self, bit: int) -> Name:
        source, row = self.stages.members[bit.bit_length() - 1]
        return self.crowds[source].workers[row]

    def answer(self, source: int, answer: Any) -> int:
        """An answer's position. A stated crowd lists all its answers, but a pilot may have missed some."""
        crowd = self.crowds[source]
        try:
            return find(answer, crowd.answers, "label")
        except PlannerError:
            if crowd.pilot is None or is_missing(answer):
                raise
        if (source, name_key(answer)) not in self._warned:
            self._warned.add((source, name_key(answer)))
            logging.getLogger("planner").warning(
                f"{self.names[source]!r} answered {answer!r:.60}, which its pilot never did, so that counts as a "
                f"label with no evidence. Its known answers are {listing(crowd.answers)}. Fit again to learn it."
            )
        return UNSEEN

    def outcome(self, source: int, rows: Ints, answers: Ints, confidences: Floats | None = None) -> Ints:
        """[label]: the outcomes of one source's labels. A confidence of NaN was not stated."""
        outcomes = self.answers[source].first(rows) + answers
        if answers.min(initial=0) == UNSEEN:
            outcomes = np.where(answers == UNSEEN, self.unseen[source].first(rows), outcomes)
        confidence = self.crowds[source].confidence
        if confidence is not None and confidences is not None:
            stated = np.flatnonzero(~np.isnan(confidences) & (answers != UNSEEN))
            self._check_scale(source, confidence.scale, confidences[stated])
            replies = answers[stated] * confidence.bands + confidence.band(
                answers[stated], confidences[stated]
            )
            outcomes[stated] = self.replies[source].first(rows[stated]) + replies
        return outcomes

    def _check_scale(self, source: int, scale: Floats, confidences: Floats) -> None:
        lowest, highest = scale
        outside = confidences[(confidences < lowest) | (confidences > highest)]
        if len(outside):
            raise PlannerError(
                f"A label from {self.names[source]!r} has the confidence {outside[0]:g}, but the pilot's scale runs "
                f"from {lowest:g} to {highest:g}. Give confidences as the pilot did, or fit again on the new scale."
            )
