"""What an order may bring back, as P(outcome | type).

Outcomes that move a belief alike are merged. Merging only forgets, so a plan for merged outcomes can be
carried out on the real ones and earns at least what it promises.
"""

import heapq

import numpy as np

from planner.engine.stages import Move, Stages, bits
from planner.model.checks import Floats, Ints
from planner.model.problem import Problem


def one_label(problem: Problem, source: int) -> Floats:
    """[outcome, type] for a label from whoever turns up. An outcome holds only what `decide` will know."""
    crowd = problem.sources[source].crowd
    if not problem.sources[source].identified:
        return np.ascontiguousarray(problem.likelihood(source, crowd.mean_confusion))
    by_worker = problem.likelihood(source, crowd.confusion)
    return np.multiply(by_worker, crowd.shares[:, None, None], order="C").reshape(-1, problem.types)


class Outcomes:
    """The outcomes of each filled move, merged to at most `single` for one label and `batch` for several."""

    def __init__(self, stages: Stages, *, single: int, batch: int) -> None:
        self.stages, self.single, self.batch = stages, single, batch
        self._known: dict[Move, Floats] = {}

    def __getitem__(self, move: Move) -> Floats:
        missing = []
        while move not in self._known and sum(move.counts) > 1:
            rest, last = self._split(move)
            missing.append((move, rest, last))
            move = rest
        if move not in self._known:
            self._known[move] = self._one(move)
        for move, rest, last in reversed(missing):  # noqa: B020
            # The square root of the batch limit would lose too much; an eighth keeps the product small.
            label = merge(self[last], max(self.batch // 8, 48))
            both = self._known[rest][:, None] * label
            self._known[move] = merge(both.reshape(-1, both.shape[-1]), self.batch)
        return self._known[move]

    def _split(self, move: Move) -> tuple[Move, Move]:
        source = next(s for s, n in enumerate(move.counts) if n)
        person = max(bits(move.people & self.stages.teams[source]), default=0)
        last = self.stages.single(source, person)
        rest = tuple(n - one for n, one in zip(move.counts, last.counts, strict=True))
        return Move(rest, move.people & ~person), last

    def _one(self, move: Move) -> Floats:
        problem = self.stages.problem
        if move.people:
            source, row = self.stages.members[move.people.bit_length() - 1]
            return np.ascontiguousarray(
                problem.likelihood(source, problem.sources[source].crowd.confusion[row])
            )
        outcomes = one_label(problem, move.counts.index(1))
        return outcomes if len(outcomes) <= self.single else merge(outcomes, self.single)


def merge(outcomes: Floats, most: int) -> Floats:
    """At most `most` outcomes, or a few more, each the sum of some that say nearly the same."""
    outcomes = outcomes[outcomes @ np.ones(outcomes.shape[1]) > 0]
    groups = _by_ratio(outcomes, most) if outcomes.shape[1] == 2 else _by_halving(outcomes, most)
    merged = np.stack([np.bincount(groups, column) for column in outcomes.T], axis=1)
    return merged[merged.any(axis=1)]


def _by_ratio(outcomes: Floats, most: int) -> Ints:
    with np.errstate(divide="ignore"):
        evidence = np.log(outcomes[:, 1]) - np.log(outcomes[:, 0])
    order = np.argsort(evidence)
    evidence = evidence[order].clip(-1e3, 1e3)
    gaps = np.diff(evidence)
    cuts = gaps > 1e-9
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
