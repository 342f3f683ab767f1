"""A table of labels, with its gold and its items' particulars, as cases for a policy to judge."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from planner import tables
from planner.batch.item_columns import Particulars, gold_classes, read_particulars
from planner.deciding.beliefs import beliefs_from, impossible, logarithm
from planner.deciding.observations import ObservationModel
from planner.deciding.plans import Cases, plan_draws
from planner.model.checks import Floats, Ints
from planner.model.names import find, id_key
from planner.model.problem import Source
from planner.support.errors import PlannerError
from planner.tables.codes import as_ids, common_type, refuse_respelt, same_number
from planner.tables.layout import IGNORE_SOURCE
from planner.tables.merging import Votes, one_vote_each

if TYPE_CHECKING:
    from planner.policy.policy import Policy


@dataclass(frozen=True, eq=False)
class Sheet:
    """One row for each item: those of the labels, then those named only by `particulars` or by gold."""

    policy: "Policy"
    labels: tables.Labels
    items: pl.Series
    outcomes: Ints  # [label], sorted by item
    truth: Ints  # [item]: the gold class, or -1
    particulars: Particulars | None
    entry: Ints  # [item]: its row of `particulars`, or -1
    rounds_left: int | None

    @cached_property
    def bounds(self) -> Ints:
        """[item + 1]: where each item's labels start."""
        return np.append(0, np.bincount(self.labels.item, minlength=len(self.items)).cumsum())

    def own(self, rows: slice, column: str, default: Any) -> Any:
        """A column of the particulars for these rows; None if there is no such column."""
        values = getattr(self.particulars, column, None)
        if values is None or not len(values):
            return None
        return np.where(self.entry[rows, None] >= 0, values[self.entry[rows]], default)

    def pending(self, rows: slice) -> Ints:
        pending = self.own(rows, "pending", 0)
        shape = rows.stop - rows.start, len(self.policy.problem.sources)
        return np.zeros(shape, dtype=np.int64) if pending is None else pending.astype(np.int64)

    def cases(self, rows: slice) -> Cases:
        policy, problem = self.policy, self.policy.problem
        bounds = self.bounds[rows.start : rows.stop + 1]
        priors = self.own(rows, "priors", problem.prevalence)
        evidence = _sums(policy.observations.weights, self.outcomes, bounds)
        evidence += logarithm(problem.belief(priors))
        if (known := np.flatnonzero(self.truth[rows] >= 0)).size:
            evidence[known] = logarithm(problem.belief(np.eye(len(problem.classes))[self.truth[rows][known]]))
        beliefs = beliefs_from(evidence)
        if (ruled_out := np.isnan(beliefs[:, 0])).any():
            raise impossible(f"The labels of item {self.items[rows.start + int(ruled_out.argmax())]!r}")
        used, answered = self._usage(rows, bounds)
        draws: Ints = np.zeros(len(beliefs), dtype=np.int64)
        if len(policy.plans) > 1:
            draws = plan_draws(self.items[rows].to_list(), policy.shares)
        return Cases(beliefs, used, answered, self._rounds(rows, used), draws, self.own(rows, "stakes", 1))

    def _usage(self, rows: slice, bounds: Ints) -> tuple[Ints, Ints]:
        outcomes, sources = self.policy.observations, len(self.policy.problem.sources)
        used, answered = np.diff(bounds)[:, None], np.zeros(len(bounds) - 1, dtype=np.int64)
        own, item = self.outcomes[bounds[0] : bounds[-1]], self.labels.item[bounds[0] : bounds[-1]]
        if sources > 1:
            source = np.searchsorted(outcomes.starts, own, side="right") - 1
            used = np.bincount((item - rows.start) * sources + source, minlength=used.size * sources)
            used = used.reshape(-1, sources)
        if outcomes.stages.members:
            np.add.at(answered, item - rows.start, outcomes.people[own])
        for row, source_number, person in self._silent:
            at = row - rows.start
            if rows.start <= row < rows.stop and not (
                answered[at] & person if person else used[at, source_number]
            ):
                answered[at] |= person
                used[at, source_number] += 1
        return used, answered

    @cached_property
    def _silent(self) -> list[tuple[int, int, int]]:
        """The item, source and bit of each team member or model that gave no label but has had its turn."""
        outcomes = self.policy.observations
        if not outcomes.stages.members and len(outcomes.names) == 1:
            return []
        voices = ((item, outcomes.annotator(*who)) for item, *who in self.labels.silent_turns())
        return [(item, voice.source, voice.person) for item, voice in voices if outcomes.has_one_turn(voice)]

    def _rounds(self, rows: slice, used: Ints) -> Ints:
        stated = self.own(rows, "rounds_left", np.nan)
        rounds = (
            np.full(len(used), np.nan)
            if stated is None or not self.policy.problem.max_rounds
            else stated[:, 0]
        )
        started = used.any(axis=1) & (self.truth[rows] < 0)
        for case in (False, True):
            if (unstated := np.isnan(rounds) & (started == case)).any():
                rounds[unstated] = self.policy.decider.rounds(self.rounds_left, case)
        return rounds.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Extras:
    """What is known about the items besides their labels."""

    gold: pl.DataFrame | None
    particulars: Particulars | None
    rounds_left: int | None

    @classmethod
    def read(cls, policy: "Policy", gold: Any, items: Any, rounds_left: int | None, layout: Any) -> "Extras":
        return cls(
            None if gold is None else tables.read_gold(gold, layout),
            None if items is None else read_particulars(items, policy.problem, policy.calibration, layout),
            rounds_left,
        )

    @property
    def ids(self) -> list[pl.Series]:
        """The items that each of the tables names."""
        return ([self.particulars.items] if self.particulars else []) + (
            [] if self.gold is None else [self.gold["item"]]
        )


def read_sheet(
    policy: "Policy", table: Any, gold: Any, items: Any, rounds_left: int | None, layout: Any
) -> Sheet:
    labels = tables.read_labels(table, layout)
    warn_of_respelt_workers(policy, labels.workers)
    return make_sheet(policy, labels, Extras.read(policy, gold, items, rounds_left, layout))


def make_sheet(
    policy: "Policy",
    labels: tables.Labels,
    extras: Extras,
    *,
    id_type: pl.DataType | None = None,
    everyone: Sequence[Any] | None = None,
) -> Sheet:
    """For one part of a table, `id_type` and `everyone` are the type of ids and the workers in the whole."""
    labels, particulars = _one_label_each(policy.observations, labels), extras.particulars
    if id_type is None:
        first = next((ids for ids in (labels.items, *extras.ids) if len(ids)), labels.items)
        id_type = common_type(first.dtype, extras.ids)
    ids = as_ids(labels.items, id_type)
    for others in extras.ids:
        found = tables.locate(others, ids)
        listed = particulars is not None and others is particulars.items
        refuse_respelt(others, labels.items, found, "table of items" if listed else "gold")
        ids = pl.concat([ids, as_ids(others.filter(found < 0), id_type)])
    truth = np.full(len(ids), -1)
    for gold in (labels.gold, extras.gold):  # the gold that is passed overrules an export's own
        if gold is not None:
            truth[tables.locate(gold["item"], ids)] = gold_classes(gold, policy.problem)
    entry = tables.locate(ids, particulars.items) if particulars else np.zeros(0, dtype=int)
    outcomes = _outcomes(policy.observations, labels, labels.workers if everyone is None else everyone)
    return Sheet(policy, labels, ids, outcomes, truth, particulars, entry, extras.rounds_left)


def warn_of_respelt_workers(policy: "Policy", workers: Sequence[Any]) -> None:
    """Say so if a worker misses a name in the plan only by its spelling, as 11.0 misses 11."""
    named = {key for crowd in policy.observations.crowds for key in crowd.positions}
    seen = set(map(id_key, workers)) if named else set()
    if (strangers := seen - named) and (
        pair := same_number(
            *(pl.Series(list(keys), dtype=pl.String).sort() for keys in (strangers, named - seen))
        )
    ):
        logging.getLogger("planner").warning(
            "The labels have worker %r where the plan has %r. Ids are compared as typed, so such workers "
            "count as newcomers. Spell them as the plan does.",
            *pair,
        )


def counts_on_names(source: Source) -> bool:
    """Whether the plan expects to be told who gave each of this source's labels."""
    return source.identified and bool(np.count_nonzero(source.crowd.shares) > 1)


def _one_label_each(outcomes: ObservationModel, labels: tables.Labels) -> tables.Labels:
    """A source of one, such as a model, is one worker even where the table does not name it."""
    if labels.source is None:
        return labels
    worker, workers = labels.worker, list(labels.workers)
    for code, name in enumerate(labels.sources):
        try:
            member = outcomes.soloist(find(name, outcomes.names, "source"))
        except PlannerError as error:
            raise PlannerError(f"{error} {IGNORE_SOURCE}") from None
        if member is not None and (unnamed := (labels.source == code) & (worker < 0)).any():
            keys = [id_key(known) for known in workers]
            workers += [] if id_key(member) in keys else [member]
            worker = np.where(unnamed, np.int32([*keys, id_key(member)].index(id_key(member))), worker)
    if worker is labels.worker:
        return labels
    votes, tied = one_vote_each(Votes(labels.item, worker, labels.answer, labels.source, labels.confidence))
    ties = tuple(map(np.append, labels.tied, (tied.item, tied.worker, tied.source)))
    return replace(labels, workers=workers, tied=ties, **votes._asdict())  # type: ignore[arg-type]


def _outcomes(outcomes: ObservationModel, labels: tables.Labels, everyone: Sequence[Any]) -> Ints:
    workers, sources = [*labels.workers, None], [*labels.sources, None]
    speaker = (
        labels.worker
        if labels.source is None
        else labels.source * len(workers) + labels.worker % len(workers)
    )
    speakers = len(workers) * len(sources)
    present = np.zeros(speakers, dtype=bool)
    present[speaker] = True
    first, home = np.zeros((2, speakers), dtype=np.int32)
    for code in np.flatnonzero(present).tolist():
        source, worker = divmod(code, len(workers))
        home[code], first[code], _ = outcomes.annotator(workers[worker], sources[source])
        if worker == len(labels.workers):
            _refuse_unnamed(outcomes, home[code], everyone)
    homes = np.unique(home[present]).tolist()
    said = labels.answer if len(homes) == 1 else home[speaker] * len(labels.answers) + labels.answer
    offsets = np.zeros((1 if len(homes) == 1 else len(outcomes.names)) * len(labels.answers), dtype=np.int32)
    for code in range(len(offsets)) if len(homes) == 1 else np.flatnonzero(np.bincount(said)).tolist():
        source, answer = divmod(code, len(labels.answers))
        offsets[code] = outcomes.answer(homes[0] if len(homes) == 1 else source, labels.answers[answer])
    return first[speaker] + offsets[said]


def _refuse_unnamed(outcomes: ObservationModel, number: int, everyone: Sequence[Any]) -> None:
    source = outcomes.problem.sources[number]
    known = (id_key(worker) in source.crowd.positions for worker in everyone)
    alone = len(outcomes.names) == 1 and everyone
    if counts_on_names(source) and not (alone or any(known)):
        raise PlannerError(
            f"The plan counts on knowing who gave each label from {source.name!r}, and the table names "
            "no worker. Add the worker column, or plan again with Source(identified=False) "
            "(identified = false in a problem file)."
        )


def _sums(weights: Floats, outcomes: Ints, bounds: Ints) -> Floats:
    """[item, type]: each item's weights, added up a label at a time across all the items."""
    counts = np.diff(bounds)
    most = int(counts.max(initial=0))
    order = np.argsort((most - counts).astype(np.min_scalar_type(most)), kind="stable")
    starts, sums = bounds[order], np.zeros((len(counts), weights.shape[1]))
    for position, alive in enumerate((len(counts) - np.bincount(counts).cumsum())[:most].tolist()):
        sums[:alive] += weights.take(outcomes[starts[:alive] + position], axis=0)
    unsorted = np.empty_like(order)
    unsorted[order] = np.arange(len(order))
    return sums.take(unsorted, axis=0)
