"""Sorting labels, and making one worker's repeats on an item one label."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner.support.parallel import in_chunks
from planner.tables.codes import Codes

CHUNK = 2**17


class Votes(NamedTuple):
    """Parallel codes, one per label. A worker or source of -1 is unknown."""

    item: Codes
    worker: Codes
    answer: Codes
    source: Codes

    def at(self, rows: NDArray | slice) -> "Votes":
        return Votes(*(codes[rows] for codes in self))


def one_vote_each(votes: Votes, *, first: bool = False) -> tuple[Votes, Votes]:
    """Sorted votes with one for each worker on an item, and one vote of each pair that tied.

    Two platforms may use the same ids, so a worker counts once in each source.
    """
    sources = int(votes.source.max(initial=0)) + 2
    if sources == 2:
        return merge_repeats(sort_votes(first_votes(votes) if first else votes))
    voices = votes._replace(worker=np.where(votes.worker < 0, -1, votes.worker * sources + votes.source + 1))
    kept, tied = merge_repeats(sort_votes(first_votes(voices) if first else voices))
    return kept._replace(worker=kept.worker // sources), tied._replace(worker=tied.worker // sources)


def sort_votes(votes: Votes) -> Votes:
    """Sort by item, worker, answer and source."""
    item = votes.item
    if len(item) <= CHUNK or (item[1:] < item[:-1]).any():
        return _sorted(votes)
    # With the items already in order, a few at a time can be sorted in the cache, on every core.
    result = Votes(item, *map(np.empty_like, votes[1:]))

    def sort_part(rows: slice) -> None:
        ends = (item.searchsorted(item[at]) if at < len(item) else at for at in (rows.start, rows.stop))
        whole_items = slice(*ends)
        for column, codes in zip(result[1:], _sorted(votes.at(whole_items))[1:], strict=True):
            column[whole_items] = codes

    in_chunks(sort_part, len(item), CHUNK)
    return result


def _sorted(votes: Votes) -> Votes:
    if not len(votes.item):
        return votes
    lows = [int(codes.min()) for codes in votes]
    widths = [(int(codes.max()) - low).bit_length() for low, codes in zip(lows, votes, strict=True)]
    if sum(widths) > 63:
        return votes.at(np.lexsort(votes[::-1]))
    # Sorting plain integers is several times faster than finding the order and gathering by it.
    varying = [field for field, width in enumerate(widths) if width]
    key: NDArray = np.zeros(len(votes.item), np.int32 if sum(widths) < 32 else np.int64)
    for field in varying:
        key <<= widths[field]
        key += votes[field]
        if lows[field]:
            key -= lows[field]
    key.sort()
    fields = list(votes)
    for field in reversed(varying):
        fields[field] = codes = key.astype(np.int32)
        codes &= (1 << widths[field]) - 1
        if lows[field]:
            codes += lows[field]
        key >>= widths[field]
    return Votes(*fields)


def first_votes(votes: Votes) -> Votes:
    """Each worker's first label on each item, in the order given."""
    pairs = votes.item.astype(np.int64) << 32 | votes.worker.view(np.uint32)
    keep = votes.worker < 0
    keep[np.unique(pairs, return_index=True)[1]] = True
    return votes.at(keep)


def merge_repeats(votes: Votes) -> tuple[Votes, Votes]:
    """Sorted votes with each worker's commonest answer on an item; and one vote of each pair that tied."""
    again = np.flatnonzero(votes.worker[1:] == votes.worker[:-1]) + 1
    again = again[(votes.item[again] == votes.item[again - 1]) & (votes.worker[again] >= 0)]
    if not len(again):
        return votes, votes.at(again)
    repeated = np.zeros(len(votes.item), bool)
    repeated[again] = repeated[again - 1] = True
    rows = np.flatnonzero(repeated)
    new_pair = _changes(votes.item[rows]) | _changes(votes.worker[rows])
    runs = np.flatnonzero(new_pair | _changes(votes.answer[rows]))  # a run is one pair's equal answers
    length = np.diff(runs, append=len(rows))
    pair, pair_starts = np.cumsum(new_pair[runs]) - 1, np.flatnonzero(new_pair[runs])
    longest = length == np.maximum.reduceat(length, pair_starts)[pair]
    tie = np.bincount(pair[longest]) > 1
    keep = ~repeated
    keep[rows[runs[longest & ~tie[pair]]]] = True
    return votes.at(keep), votes.at(rows[runs[pair_starts[tie]]])


def _changes(codes: Codes) -> NDArray[np.bool_]:
    return np.concatenate(([True], codes[1:] != codes[:-1]))
