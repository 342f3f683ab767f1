"""What an order may bring back, as P(outcome | type).

Outcomes that move a belief alike are merged. Merging only forgets, so a plan for merged outcomes can be
carried out on the real ones and earns at least what it promises.
"""

import heapq

import numpy as np

from planner.engine.stages import Move, Stages, bits
from planner.model.checks import Floats, Ints

SAME_RATIO = 1e-9  # log likelihood ratios this close differ only by rounding


def one_label(stages: Stages, move: Move) -> Floats:
    """[outcome, type] for one label. An outcome holds only what `decide` will know."""
    problem, s = stages.problem, move.counts.index(1)
    crowd = problem.sources[s].crowd
    if move.people or not problem.sources[s].identified:
        row = stages.members[move.people.bit_length() - 1][1] if move.people else None
        confusion = crowd.mean_replies if row is None else crowd.replies[row]
        return np.ascontiguousarray(problem.likelihood(s, confusion))
    # The same as the likelihood of every worker's confusion, in one pass over a large pool.
    cells = problem.likelihood(s, np.arange(crowd.replies[0].size).reshape(crowd.replies[0].shape)).ravel()
    outcomes = crowd.replies.reshape(len(crowd.shares), -1).take(cells.astype(int), axis=1)
    outcomes *= crowd.shares.repeat(len(cells)).reshape(outcomes.shape)
    return outcomes.reshape(-1, problem.types)


class Outcomes:
    """The outcomes of each filled move, merged to at most `single` for one label and `batch` for several.

    With `actual`, further columns give each outcome's chance under that other problem's crowds.
    """

    def __init__(self, stages: Stages, *, single: int, batch: int, actual: Stages | None = None) -> None:
        self.stages, self.single, self.batch, self.actual = stages, single, batch, actual
        self.exact = stages.problem.types == 2  # until outcomes that differ are merged; tracked for two types
        self._known: dict[Move, Floats] = {}
        self._factors: dict[Move, Floats] = {}

    def __getitem__(self, move: Move) -> Floats:
        missing = []
        while move not in self._known and sum(move.counts) > 1:
            rest, last = self._split(move)
            missing.append((move, rest, last))
            move = rest
        if move not in self._known:
            outcomes = one_label(self.stages, move)
            if self.actual:
                outcomes = np.hstack([outcomes, one_label(self.actual, move)])
            self._known[move] = (
                outcomes if len(outcomes) <= self.single else self._merge(outcomes, self.single)
            )
        for move, rest, last in reversed(missing):
            before = self._factor(rest) if sum(rest.counts) == 1 else self._known[rest]
            both = (before[:, None] * self._factor(last)).reshape(-1, before.shape[1])
            distinct = last.people and len(both) <= self.batch
            self._known[move] = both if distinct else self._merge(both, self.batch)
        return self._known[move]

    def _factor(self, label: Move) -> Floats:
        """One label, coarse enough to multiply a whole batch by."""
        if label not in self._factors:
            self._factors[label] = self._merge(self[label], max(self.batch // 16, 48))
        return self._factors[label]

    def _split(self, move: Move) -> tuple[Move, Move]:
        source = next(s for s, n in enumerate(move.counts) if n)
        person = max(bits(move.people & self.stages.teams[source]), default=0)
        last = self.stages.single(source, person)
        rest = tuple(n - one for n, one in zip(move.counts, last.counts, strict=True))
        return Move(rest, move.people & ~person), last

    def _merge(self, outcomes: Floats, most: int) -> Floats:
        if self.exact and len(outcomes) > most:
            _, gaps = _ratio_gaps(_possible(outcomes, 2))
            self.exact = bool(np.count_nonzero(gaps > SAME_RATIO) < most)
        return merge(outcomes, self.stages.problem.types, most)


def pick(weights: np.ndarray, luck: Floats) -> Ints:
    """An option for each item, in proportion to weights [option, item], given uniform numbers."""
    totals = weights.cumsum(axis=0)
    return (totals <= luck * totals[-1]).sum(axis=0)


def merge(outcomes: Floats, types: int, most: int) -> Floats:
    """At most `most` outcomes, or a few more, each the sum of some whose first `types` columns say nearly the same."""
    outcomes = _possible(outcomes, types)
    groups = (_by_ratio if types == 2 else _by_halving)(outcomes[:, :types], most)
    return np.stack([np.bincount(groups, column) for column in outcomes.T], axis=1)


def _possible(outcomes: Floats, types: int) -> Floats:
    return outcomes[outcomes[:, :types] @ np.ones(types) > 1e-250]


def _ratio_gaps(outcomes: Floats) -> tuple[Ints, Floats]:
    with np.errstate(divide="ignore"):
        evidence = np.log(outcomes[:, 1]) - np.log(outcomes[:, 0])
    order = np.argsort(evidence)
    evidence = evidence[order].clip(-1e3, 1e3)
    return order, np.diff(evidence)


def _by_ratio(outcomes: Floats, most: int) -> Ints:
    order, gaps = _ratio_gaps(outcomes)
    cuts = gaps > SAME_RATIO
    if cuts.sum() >= most:
        # The least information is lost where bins are as dense as the cube root of the outcomes' own density.
        overlap = np.sqrt(outcomes[order, 0] * outcomes[order, 1])
        reach = np.cumsum(np.cbrt(np.minimum(gaps, 10) ** 2 * (overlap[1:] + overlap[:-1])))
        cuts &= (np.diff(np.floor(reach * most / reach[-1]), prepend=0) > 0) | (gaps > 10)
    groups = np.zeros(len(order), dtype=np.intp)
    groups[order[1:]] = np.cumsum(cuts)
    return groups


def _by_halving(outcomes: Floats, most: int) -> Ints:
    """Split the most spread-out group across its main axis, again and again, in Hellinger distance."""
    mass = outcomes.sum(axis=1)
    points = np.sqrt(outcomes / mass[:, None])

    def entry(members: Ints) -> tuple[float, int, Ints, Floats]:
        offsets = points[members] - mass[members] @ points[members] / mass[members].sum()
        return (
            -float(mass[members] @ np.einsum("ij,ij->i", offsets, offsets)),
            int(members[0]),
            members,
            offsets,
        )

    heap = [entry(np.arange(len(points)))]
    while len(heap) < most and heap[0][0] < -1e-20:
        _, _, members, offsets = heapq.heappop(heap)
        axis = offsets[(np.einsum("ij,ij->i", offsets, offsets) * mass[members]).argmax()]
        for _ in range(3):  # power iteration
            axis = (mass[members] * (offsets @ axis)) @ offsets
            axis /= np.linalg.norm(axis)
        side = offsets @ axis
        upper = side > np.clip(0, side.min(), np.nextafter(side.max(), -np.inf))
        heapq.heappush(heap, entry(members[upper]))
        heapq.heappush(heap, entry(members[~upper]))
    groups = np.empty(len(points), dtype=np.intp)
    for group, (_, _, members, _) in enumerate(heap):
        groups[members] = group
    return groups
