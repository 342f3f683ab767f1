"""A table of labels as new events: nothing is recorded twice, and nothing is lost."""

import hashlib
from dataclasses import dataclass

import numpy as np
import polars as pl

from planner import tables
from planner.adaptive.history import GIVEN, Events, History, new_events
from planner.log.campaign_file import NOBODY, Session
from planner.log.events import ANSWERED, ARRIVED, KINDS
from planner.model import checks
from planner.model.checks import Flags, Ints
from planner.model.names import Name, find, listing, name_key
from planner.model.skills import MAX_ANSWERS
from planner.support.errors import PlannerError
from planner.support.wording import counted
from planner.tables.codes import encode_names, id_keys, refuse_respelt

FEW_ROWS = 5  # with no worker ids, a table this small may well come again as new labels


@dataclass(frozen=True)
class Recorded:
    """What a table came to.

    Attributes
    ----------
    new : int
        Labels and gold answers that the campaign did not have.
    repeated : int
        Those that it had, or that their annotator had already answered otherwise.
    unasked : int
        New labels that no open order was waiting for, such as late ones.
    unknown : int
        New labels on items that are not the campaign's. They are kept, and count if those items are added.
    """

    new: int = 0
    repeated: int = 0
    unasked: int = 0
    unknown: int = 0

    def __str__(self) -> str:
        parts = [f"Recorded {counted(self.new, 'new label')}."]
        if self.repeated:
            parts.append(f"Already recorded, or a second answer by the same annotator: {self.repeated:,}.")
        if self.unasked:
            parts.append(f"Late or not ordered, and counted all the same: {self.unasked:,}.")
        if self.unknown:
            parts.append(
                f"On items that are not in the campaign: {self.unknown:,}. "
                "They are kept, and count if those items are added."
            )
        return " ".join(parts)


def record(history: History, session: Session, labels: tables.Labels, source: Name | None) -> Recorded:
    events = _as_events(history, session, labels, source)
    if labels.gold is not None:
        events = np.concatenate([events, gold_events(history, session, labels.gold)])
    if not len(events):
        return Recorded()
    new, second_answers = _what_is_new(history, session, events)
    events["count"] = new
    kept = settle(history, events[new | second_answers])
    if len(kept):
        history.add(session, "events", kept)
    labelled = kept[kept["count"] > 0]
    unasked = (labelled["kind"] == KINDS.index(ARRIVED)) & (labelled["source"] != GIVEN) & bool(history.waves)
    own = history.member[labelled["item"]] | (history.truth[labelled["item"]] >= 0)
    return Recorded(len(labelled), len(events) - len(labelled), int((unasked & own).sum()), int((~own).sum()))


def settle(history: History, events: Events) -> Events:
    """Say which labels fill an order, and what each is paid. Those from before the first wave were not bought here."""
    accounts = history.accounts
    bought = np.flatnonzero((events["count"] > 0) & (events["source"] != GIVEN))
    cells = events["item"][bought].astype(np.intp), events["source"][bought].astype(np.intp)
    fills = _earlier_alike(np.ravel_multi_index(cells, accounts.pending.shape)) < accounts.pending[cells]
    ours = history.member[cells[0]] | (history.truth[cells[0]] >= 0)
    events["kind"][bought[fills]] = KINDS.index(ANSWERED)
    events["amount"][bought] = np.where(
        fills, accounts.price[cells], history.terms.costs[cells[1]] * (ours & bool(history.waves))
    )
    return events


def gold_events(history: History, session: Session, gold: pl.DataFrame) -> Events:
    """Gold that comes beside the labels is free, unless it was on order."""
    names, codes = encode_names(gold["label"])
    rows = rows_for(history, session, gold["item"])
    events = new_events(ARRIVED, rows, GIVEN)
    events["answer"] = np.array(
        [find(name, history.terms.classes, "gold class") for name in names], dtype=int
    )[codes]
    if (source := history.terms.gold_source) is not None:
        events["source"][history.accounts.pending[rows, source] > 0] = source
    return events


def rows_for(history: History, session: Session, ids: pl.Series) -> Ints:
    """The rows of these distinct ids. Any that the campaign has not met get one, without becoming its own."""
    rows = tables.locate(ids, history.items)
    unknown = np.flatnonzero(rows < 0)
    if len(unknown):
        refuse_respelt(ids, history.items, rows, "table")
        rows[unknown] = len(history.items) + np.arange(len(unknown))
        history.add(
            session,
            "items",
            {"ids": plain_ids(ids.gather(unknown)), "member": False, "priors": None, "stakes": None},
        )
    return rows


def plain_ids(ids: pl.Series) -> list[Name]:
    return (ids if ids.dtype.is_integer() else id_keys(ids)).to_list()


def add_names(history: History, session: Session, workers: list[Name], answers: list[Name]) -> None:
    names = {"workers": history.workers.unknown(workers), "answers": history.answers.unknown(answers)}
    if len(history.answers.names) + len(names["answers"]) > MAX_ANSWERS:
        raise PlannerError(
            f"That would make more than {MAX_ANSWERS} different answers, such as {listing(names['answers'], 3)}. "
            "Give each answer as a class, a grade or a short word, and not as free text."
        )
    if any(names.values()):
        history.add(session, "names", names)


def _as_events(history: History, session: Session, labels: tables.Labels, source: Name | None) -> Events:
    terms = history.terms
    if not len(labels.item):
        return new_events(ARRIVED, [], 0)
    workers = [checks.plain_name(worker, "worker") for worker in labels.workers]
    answers = [as_answer(history, answer) for answer in labels.answers]
    sources = _sources(history, labels, source)
    for code in np.unique(labels.answer[sources == terms.gold_source]).tolist():
        find(answers[code], terms.classes, "class from the gold source:")
    labelled = np.flatnonzero(np.bincount(labels.item, minlength=len(labels.items)))
    rows = np.zeros(len(labels.items), dtype=np.int64)
    rows[labelled] = rows_for(history, session, labels.items.gather(labelled))
    add_names(history, session, workers, answers)
    events = new_events(ARRIVED, rows[labels.item], sources)
    events["worker"] = history.workers.codes(workers)[labels.worker]
    events["answer"] = history.answers.codes(answers)[labels.answer]
    if labels.confidence is not None:
        events["confidence"] = labels.confidence
    return events


def as_answer(history: History, given: object) -> Name:
    """A class, however it is spelt, or else the answer in a plain form."""
    try:
        return history.terms.classes[find(given, history.terms.classes, "class")]
    except PlannerError:
        return given if isinstance(given, str | int) else str(given)


def _sources(history: History, labels: tables.Labels, given: Name | None) -> Ints:
    """[label]: by the table's column, the argument, a worker named as a source, or the only source that it can be."""
    terms = history.terms
    candidates = terms.annotating or list(range(len(terms.sources)))
    usual = candidates[0] if len(candidates) == 1 else NOBODY
    keys = [name_key(name) for name in terms.names]
    by_worker = [
        keys.index(name_key(worker)) if name_key(worker) in keys else usual for worker in labels.workers
    ]
    sources = np.array([*by_worker, usual])[labels.worker]
    if given is not None:
        sources[:] = find(given, terms.names, "source")
    if labels.source is not None:
        stated = np.array([*(find(name, terms.names, "source") for name in labels.sources), NOBODY])[
            labels.source
        ]
        sources = np.where(stated == NOBODY, sources, stated)
    if (sources == NOBODY).any():
        raise PlannerError(
            f"These labels could come from any of the sources {listing(terms.names)}. "
            "Add a source column, or say which with --from (source= in Python)."
        )
    return sources


def _what_is_new(history: History, session: Session, events: Events) -> tuple[Flags, Flags]:
    """[event]: whether it is a new label; and whether it is instead a new answer from someone who has answered."""
    touched = np.zeros(len(history.items), dtype=bool)
    touched[events["item"]] = True
    earlier = np.concatenate([own[touched[own["item"]]] for own in (history.labels, history.other_answers)])
    both = np.concatenate([earlier, events])
    # A gold source or a lone model has one answer for an item, whoever is named beside it.
    terms = history.terms
    is_gold = (both["source"] == GIVEN) | (both["source"] == terms.gold_source)
    lone = np.isin(
        both["source"], [number for number, source in enumerate(terms.sources) if source.max_labels == 1]
    )
    cells = both["item"].astype(np.int64) * (GIVEN + 1) + both["source"]
    annotators = cells * (len(history.workers.names) + 1) + np.where(is_gold, 0, both["worker"] + 1)
    first = _earlier_alike(annotators)[len(earlier) :] == 0
    replies = np.unique(annotators, return_inverse=True)[1] * len(history.answers.names) + both["answer"]
    earlier_same = _earlier_alike(replies)[len(earlier) :]
    second_answers = ~first & (earlier_same == 0)
    nameless = ((both["worker"] == NOBODY) & ~is_gold & ~lone)[len(earlier) :]
    if nameless.any():
        first[nameless] = _new_among_nameless(
            history, session, events[nameless], earlier[earlier["worker"] == NOBODY]
        )
        second_answers[nameless] = False
    return first, second_answers


def _new_among_nameless(history: History, session: Session, events: Events, earlier: Events) -> Flags:
    """Rows with no worker cannot be told apart, so a table is either all the labels so far, or only the newest.

    It is taken as all of an item's if it has more rows than were waited for, and at least as many as before.
    """
    accounts = history.accounts
    cells = events["item"].astype(np.intp), events["source"].astype(np.intp)
    digest = hashlib.sha256(
        np.sort(events[["item", "source", "answer"]].astype("i8,i8,i8")).tobytes()
    ).digest()
    if digest in history.tables and (len(events) >= FEW_ROWS or not accounts.pending[cells].all()):
        return np.zeros(len(events), dtype=bool)
    history.add(session, "table", digest)
    keys = np.ravel_multi_index(cells, accounts.pending.shape)
    _, same, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    cumulative = (sizes[same] > accounts.pending[cells]) & (sizes[same] >= accounts.received[cells])

    def replies(some: Events) -> Ints:
        return (some["item"].astype(np.int64) * (GIVEN + 1) + some["source"]) * MAX_ANSWERS + some["answer"]

    known = np.sort(replies(earlier))
    times_before = known.searchsorted(replies(events), side="right") - known.searchsorted(replies(events))
    return ~cumulative | (_earlier_alike(replies(events)) >= times_before)


def _earlier_alike(keys: Ints) -> Ints:
    """For each key, how many before it are the same."""
    order = np.argsort(keys, kind="stable")
    ranked = keys[order]
    places = np.arange(len(keys))
    starts = np.maximum.accumulate(np.where(np.diff(ranked, prepend=-1) != 0, places, 0))
    counts = np.empty(len(keys), dtype=np.int64)
    counts[order] = places - starts
    return counts
