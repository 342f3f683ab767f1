"""Labels and gold together, as codes in an order that the table's own does not affect."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from planner.model import checks
from planner.model.checks import Floats, Ints
from planner.model.crowd import Crowd, Pilot
from planner.model.names import Name, listing, name_key, unknown
from planner.model.problem import MAX_TEAM
from planner.model.skills import MAX_ANSWERS
from planner.support.errors import PlannerError
from planner.tables import Labels, Layout, locate, read_gold, read_labels
from planner.tables.codes import encode_names, id_keys
from planner.tables.items import one_truth_each

UNNAMED_SOURCE = "crowd"
REGULAR = 3  # labels
RARER = 10  # times, for an answer to look like a slip for another
# Counts cannot tell a rare class from a way of declining to answer, so the name has to.
_ABSTENTION = re.compile(
    r"\?+|n/a|idk|dunno|maybe|ignore|unknown|un(sure|certain|clear|decided)|not sure|skip(ped)?|abstain(ed)?"
    r"|(i )?(do ?n.?t|do not) know|(i )?(can.?t|can ?not) (tell|say|decide|judge)"
)


@dataclass(frozen=True, eq=False)
class LabelData:
    """What a crowd is learned from.

    An annotator is one worker within one source; a source's labels with no worker share one annotator.
    Annotators are sorted by source, and a source's nameless annotator comes first.
    """

    classes: tuple[Name, ...]
    answers: tuple[Name, ...]  # the classes, then any others
    sources: tuple[Name, ...]
    workers: Sequence[Name]
    items: pl.Series  # ids, sorted
    truth: Ints  # [item]: a class, or -1
    starts: Ints  # [item + 1]: where each item's labels begin
    annotator: Ints  # [label]
    answer: Ints  # [label]
    annotator_source: Ints  # [annotator]
    annotator_worker: Ints  # [annotator]: a worker, or -1
    notes: tuple[str, ...] = ()

    @cached_property
    def sizes(self) -> Ints:
        """[item]: how many labels each has."""
        return np.diff(self.starts)

    @cached_property
    def item(self) -> Ints:
        """[label]"""
        return np.repeat(np.arange(len(self.truth), dtype=np.int32), self.sizes)

    @cached_property
    def workloads(self) -> Ints:
        """[annotator]: how many labels each gave."""
        return np.bincount(self.annotator, minlength=len(self.annotator_source))

    @cached_property
    def cells(self) -> Ints:
        """[label]: its annotator and answer as one number. Unsigned, so that kernels skip the test for -1."""
        return (self.annotator * len(self.answers) + self.answer).astype(np.uint32)

    @cached_property
    def is_right(self) -> NDArray[np.bool_]:
        """[answer, class]"""
        return np.eye(len(self.answers), len(self.classes), dtype=bool)

    def annotators_of(self, source: int) -> slice:
        return slice(*np.searchsorted(self.annotator_source, [source, source + 1]).tolist())

    def of(self, items: Ints) -> "LabelData":
        """These items alone, and the annotators heard on them."""
        starts, labels = _gather(self.starts, items)
        heard, annotator = np.unique(self.annotator[labels], return_inverse=True)
        return replace(
            self,
            items=self.items.gather(items),
            truth=self.truth[items],
            starts=starts,
            annotator=annotator,
            answer=self.answer[labels],
            annotator_source=self.annotator_source[heard],
            annotator_worker=self.annotator_worker[heard],
        )

    def shuffled(self, random: np.random.Generator, width: int, merit: Floats | None = None) -> Ints:
        """[item, width]: each item's labels in a random order, or by falling `merit` [label]; then -1."""
        keys = [random.random(len(self.annotator)), *([] if merit is None else [-merit]), self.item]
        order, places = np.lexsort(keys), np.arange(width)
        return np.where(
            places < self.sizes[:, None], order.take(self.starts[:-1, None] + places, mode="clip"), -1
        )

    def crowd(self, source: int, confusion: Floats, difficulty: Floats, pilot: Pilot | None = None) -> Crowd:
        """A source's crowd, from `confusion` [annotator, class, level, answer] with a last row for a newcomer."""
        workers, loads = (
            self.annotator_worker[self.annotators_of(source)],
            self.workloads[self.annotators_of(source)],
        )
        if self._is_lone_model(source):
            name = (self.sources[source],)
            return Crowd(self.classes, self.answers, name, confusion, np.eye(2)[0], difficulty, pilot=pilot)
        named, unseen = workers >= 0, _unseen(loads[workers >= 0])
        shares = np.append(loads[named], unseen + loads[~named].sum())
        if not named[0]:  # nameless labels come from people whom we cannot tell from newcomers
            stranger = (loads[0] * confusion[0] + unseen * confusion[-1]) / shares[-1]
            confusion = np.concatenate([confusion[1:-1], [stranger]])
        names = tuple(self.workers[worker] for worker in workers[named].tolist())
        return Crowd(
            self.classes, self.answers, names, confusion, shares / shares.sum(), difficulty, pilot=pilot
        )

    def _is_lone_model(self, source: int) -> bool:
        """Whether this is one of several sources, has no names, and never labels an item twice."""
        annotators = self.annotators_of(source)
        if len(self.sources) == 1 or (self.annotator_worker[annotators] >= 0).any():
            return False
        return bool(np.diff(self.item[self.annotator == annotators.start]).all())


def _unseen(loads: Ints) -> float:
    """The labels that newcomers would give beside these workers' `loads`: Good and Turing's estimate."""
    closed_team = len(loads) <= MAX_TEAM and (loads >= REGULAR).all()
    return 0.0 if closed_team else float((loads == 1).sum() + 0.5)


def read_label_data(
    table: Any, gold: Any, classes: Sequence[Name] | None, layout: Layout | None
) -> LabelData:
    """Read and check a table of labels and its gold, which may be None."""
    labels = read_labels(table, layout)
    if not len(labels.item):
        raise PlannerError(f"The table has no labels to learn from ({labels.summary()})")
    known = _all_gold(labels, gold, layout)
    truths, known_class = encode_names(known["label"])
    named, notes = _classes(classes, labels.answers, truths)
    if classes is None:
        notes += _slips(labels, named, truths)
    keys = {name_key(name) for name in named}
    extra = [answer for answer in labels.answers if name_key(answer) not in keys]
    answers = checks.distinct_names([*named, *extra], "answer", most=MAX_ANSWERS)

    order = _id_order(labels.items)
    starts, rows = _gather(np.append(0, np.bincount(labels.item, minlength=len(order)).cumsum()), order)
    items, truth = labels.items.gather(order), np.full(len(order), -1)
    if known.height:
        found = locate(known["item"], items)
        truth[found[found >= 0]] = _positions(truths, named, "class in gold:")[known_class[found >= 0]]
        if (found < 0).all():
            raise PlannerError(
                f"No gold item is among the labelled ones: gold has {listing(known['item'][:3])} and the "
                f"labels have {listing(items[:3])}. Use the same ids in both."
            )
        if (found < 0).any():
            notes.append(
                f"{(found < 0).sum():,} of {len(found):,} gold items have no labels and were not used."
            )
    sources, annotator, annotator_source, annotator_worker = _annotators(labels)
    return LabelData(
        classes=named,
        answers=answers,
        sources=sources,
        workers=[w if isinstance(w, str | int) else checks.plain_name(w, "worker") for w in labels.workers],
        items=items,
        truth=truth,
        starts=starts,
        annotator=annotator[rows],
        answer=_positions(labels.answers, answers, "answer")[labels.answer[rows]],
        annotator_source=annotator_source,
        annotator_worker=annotator_worker,
        notes=tuple(notes),
    )


def _all_gold(labels: Labels, gold: Any, layout: Layout | None) -> pl.DataFrame:
    given = None if gold is None else read_gold(gold, layout)
    if given is None or labels.gold is None:
        either = labels.gold if given is None else given
        return pl.DataFrame(schema={"item": pl.String, "label": pl.String}) if either is None else either
    if not given.height:
        return labels.gold
    item, label = (
        pl.concat([id_keys(given[name]), id_keys(labels.gold[name])]) for name in ("item", "label")
    )
    return one_truth_each(item, label)


def _classes(
    given: Sequence[Name] | None, answers: Sequence[Name], truths: Sequence[Name]
) -> tuple[tuple[Name, ...], list[str]]:
    """The classes, and a note for each guess that went into them."""
    notes = []
    if given is None:
        in_gold = {name_key(name): name for name in truths}
        doubtful = [answer for answer in answers if name_key(answer) not in in_gold]
        declined = [
            answer for answer in doubtful if _ABSTENTION.fullmatch(name_key(answer).replace("_", " "))
        ]
        spelt = in_gold | {name_key(answer): answer for answer in answers if answer not in declined}
        given = [spelt[key] for key in sorted(spelt)]
        if declined:
            notes.append(
                f"Taken as an answer but not a class: {listing(declined)}. Set classes to change that."
            )
        if truths and (unproven := [answer for answer in doubtful if answer not in declined]):
            notes.append(
                f"Taken as a class, though not in gold: {listing(unproven)}. Set classes to change that."
            )
    elif isinstance(given, str) or not np.iterable(given):
        raise PlannerError(f"classes is {given!r}; give a list, such as ['clean', 'porn'].")
    classes = checks.distinct_names(given, "class", most=checks.MAX_CLASSES)
    if len(classes) < 2:
        raise PlannerError(
            f"The classes are {list(classes)}; name at least two, such as classes=['clean', 'porn']."
        )
    for what, names in (
        ("the classes are", classes),
        ("the true classes are", truths if len(answers) > 1 else ()),
    ):
        if names and set(map(name_key, names)).isdisjoint(map(name_key, answers)):
            raise PlannerError(
                f"The labels say {listing(answers)}, but {what} {listing(names)}. Use the same names for both."
            )
    return classes, notes


def _slips(labels: Labels, classes: Sequence[Name], truths: Sequence[Name]) -> list[str]:
    """A note on the rare classes, not in gold, that nearly match a common answer."""
    sizes = np.bincount(labels.answer, minlength=len(labels.answers)).tolist()
    counts = dict(zip(map(name_key, labels.answers), sizes, strict=True))
    spelt, known, slips = {name_key(name): name for name in classes}, set(map(name_key, truths)), []
    for key in (key for key in spelt if key not in known):
        common = [
            other
            for other in spelt
            if counts.get(other, 0) >= RARER * max(counts[key], 1)
            and re.findall(r"-?\d+", other) == re.findall(r"-?\d+", key)  # type1 is no slip for type2
        ]
        for meant in get_close_matches(key, common, n=1, cutoff=0.75):
            slips.append(f"{spelt[key]!r} ({counts[key]:,}) for {spelt[meant]!r} ({counts[meant]:,})")
    cure = "Each is taken as a class. Correct those cells, or set classes."
    return [f"Rare answers may be mistyped: {'; '.join(slips)}. {cure}"] if slips else []


def _positions(values: Sequence[Name], names: Sequence[Name], what: str) -> Ints:
    positions = {name_key(name): position for position, name in enumerate(names)}
    for value in values:
        if name_key(value) not in positions:
            raise unknown(value, names, what)
    return np.array([positions[name_key(value)] for value in values], dtype=np.int32)


def _id_order(items: pl.Series) -> Ints:
    """Short ids first, so that whole numbers fall in the same order as text or as integers."""
    if items.dtype != pl.String:
        return items.arg_sort().to_numpy()
    ids = pl.DataFrame({"length": items.str.len_bytes(), "id": items})
    return ids.select(pl.arg_sort_by("length", "id")).to_series().to_numpy()


def _gather(starts: Ints, items: Ints) -> tuple[Ints, Ints]:
    """New starts for `items`, and the labels that belong to them."""
    sizes = np.diff(starts)[items]
    moved = np.append(0, sizes.cumsum())
    labels = np.repeat(starts[items] - moved[:-1], sizes)
    labels += np.arange(len(labels))
    return moved, labels


def _annotators(labels: Labels) -> tuple[tuple[Name, ...], Ints, Ints, Ints]:
    """The sources; each label's annotator; and each annotator's source and worker."""
    sources, width = list(labels.sources), len(labels.workers) + 1
    pairs = labels.worker + 1
    if labels.source is not None and sources:
        if (blank := labels.source < 0).any():
            raise PlannerError(
                f"The source is blank on {blank.sum():,} labels, such as one on item "
                f"{labels.items[int(labels.item[blank.argmax()])]!r}. Give every label its source."
            )
        pairs += labels.source * width
    present = np.bincount(pairs) > 0
    annotator_source, annotator_worker = np.divmod(np.flatnonzero(present), width)
    used, annotator_source = np.unique(annotator_source, return_inverse=True)
    names = [sources[source] for source in used] if sources else [UNNAMED_SOURCE]
    annotator = (present.cumsum(dtype=np.int32) - 1)[pairs]
    return (
        checks.distinct_names(names, "source", most=checks.MAX_SOURCES),
        annotator,
        annotator_source,
        annotator_worker - 1,
    )
