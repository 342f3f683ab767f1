"""The model behind `fit`, and the two steps of its variational EM.

    P(an item's replies, its class) = sum_look P(look) P(class | look) prod_label P(reply | annotator, look)

The truth is one more answer, which most items lack. `looks` has the first two factors, and `pools` the last.
Gold that stands apart from the other items (`selection`) is taken given its class, with a mix of looks of its own.
"""

import numpy as np

from planner.learning import looks
from planner.learning.expectation import Observed, Tally, expect
from planner.learning.face_value import face_value
from planner.learning.label_data import LabelData
from planner.learning.looks import Grid
from planner.learning.parameters import Parameters
from planner.learning.pools import Pool, answer_pools, confidence_pools
from planner.learning.priors import Priors
from planner.learning.vocabulary import BANDS, bands_of
from planner.model import checks
from planner.model.checks import Floats, Ints
from planner.support.errors import PlannerError

IDENTIFYING = (
    3  # labels. Fewer cannot tell a hard item from one of another class, so they count at face value
)


class Model:
    """Label data, and the parameters so far.

    Attributes
    ----------
    likelihood : array [cell, look]
        A block for each pool. A cell is an annotator and an answer, or an annotator, a band and an answer.
    """

    def __init__(self, data: LabelData, grid: Grid, priors: Priors) -> None:
        _refuse_too_large(data, grid)
        self.data = data
        self.grid = grid
        self.priors = priors
        self.looks = looks.usual_looks(grid, priors)
        self.bands = [bands_of(data, source) for source in range(len(data.sources))]
        self.answer_pools = list(answer_pools(data, grid, priors))
        self.confidence_pools = list(confidence_pools(data, grid, priors, self.answer_pools, self.bands))
        self.pools: list[Pool] = [*self.answer_pools, *self.confidence_pools]
        ends = np.cumsum([np.prod(pool.shape) // grid.size for pool in self.pools]).tolist()
        self._blocks = dict(zip(self.pools, map(slice, [0, *ends], ends), strict=False))
        self.observed = self._observed()
        self.likelihood = np.empty((ends[-1], grid.size), np.float32)
        self.refresh()
        self.votes = self._votes()
        labelled = data.sizes > 0
        self.face_value = face_value(self.votes[labelled], data.truth[labelled], priors)
        thin = np.count_nonzero(labelled & (data.truth < 0) & (data.sizes < IDENTIFYING))
        self._usual_items = (priors.face_value_items + thin) * self.face_value.shares + priors.class_items

    def _votes(self) -> Ints:
        """[item, class]: how many of its labels count as each class."""
        data = self.data
        readings = np.empty((len(data.annotator_source), len(data.answers)), np.int32)
        for pool in self.answer_pools:
            readings[pool.annotators] = pool.words.readings
        width = self.grid.classes + 1  # the first column is for labels that decline
        cells = data.item * np.int64(width) + readings[data.annotator, data.answer] + 1
        return np.bincount(cells, minlength=len(data.truth) * width).reshape(-1, width)[:, 1:]

    def _observed(self) -> Observed:
        data = self.data
        answers = len(data.answers)
        cells = self._first_cells(self.answer_pools, answers)[data.annotator] + data.answer
        if not self.confidence_pools:
            return Observed(data.starts, cells.astype(np.uint32), data.truth)
        assert data.confidence is not None
        first = self._first_cells(self.confidence_pools, BANDS * answers)[data.annotator]
        banded = np.flatnonzero((first >= 0) & ~np.isnan(data.confidence))
        cuts = np.array([own.cuts if own else np.zeros((answers, BANDS - 1)) for own in self.bands])
        answer = data.answer[banded]
        band = (
            data.confidence[banded, None] > cuts[data.annotator_source[data.annotator[banded]], answer]
        ).sum(axis=1)
        cells = np.insert(cells, banded + 1, first[banded] + band * answers + answer)
        return Observed(data.starts + banded.searchsorted(data.starts), cells.astype(np.uint32), data.truth)

    def _first_cells(self, pools: list, width: int) -> Ints:
        """[annotator], or -1 for one who is in none of these pools."""
        first = np.full(len(self.data.annotator_source), -1, np.int32)
        for pool in pools:
            first[pool.annotators] = self._blocks[pool].start + width * np.arange(len(pool.annotators))
        return first

    def block(self, table: Floats, pool: Pool) -> Floats:
        """A pool's part of a `table` [cell, look], as a view [annotator, reply, look]."""
        return table[self._blocks[pool]].reshape(pool.shape)

    def refresh(self) -> None:
        """Bring the likelihood up to date with the pools."""
        for pool in self.pools:
            self.block(self.likelihood, pool)[:] = pool.likelihood()

    def joint(self) -> Floats:
        """[class, look]"""
        return looks.joint(self.grid, self.priors, self.looks)

    def rightness(self) -> Floats:
        """[class, look]: the share of labels that would count as that class."""
        data = self.data
        total = np.zeros((self.grid.classes, self.grid.size))
        for pool in self.answer_pools:
            said = np.tensordot(data.workloads[pool.annotators], self.block(self.likelihood, pool), 1)
            total += (pool.words.readings == np.arange(self.grid.classes)[:, None]) @ said
        return total / len(data.annotator)

    def weights(self) -> Floats:
        """[truth, look]: for gold of each class, then for an item without."""
        joint = self.joint()
        gold = looks.gold_looks(self.grid, self.looks, joint) if self.grid.gold_apart else joint
        return np.vstack([gold, joint.sum(axis=0)])

    def expect(self, beliefs: Floats | None = None) -> Tally:
        return expect(self.observed, self.likelihood, self.weights(), beliefs)

    def maximise(self, tally: Tally) -> None:
        self.maximise_items(tally)
        for pool in self.pools:
            pool.update(self.block(tally.labels, pool))
        self.refresh()

    def maximise_items(self, tally: Tally) -> None:
        gold = tally.items[:-1]
        items = tally.items[-1] if self.grid.gold_apart else tally.items.sum(axis=0)
        unchecked = tally.items[-1].sum() / items.sum()
        self.looks = looks.with_shares(
            self.grid, self.priors, self.looks, items, unchecked, self._usual_items
        )
        tilt: Floats | float = 1.0
        if self.grid.gold_apart:
            self.looks = looks.with_gold_mix(self.grid, self.priors, self.looks, gold)
            gold = gold * (self.grid.boost == 0)
            # As in a case-control study, each class has been picked at a rate of its own.
            tilt = gold.sum(axis=1) / self.joint().sum(axis=1)
        if gold.any() or (self.looks.pair_factors != 1).any():
            self.looks = looks.with_classes(self.grid, self.priors, self.looks, gold, tilt)

    def objective(self, tally: Tally) -> float:
        """The log evidence, in Laplace's approximation: the log-likelihood, less the cost of what was learned."""
        items = looks.complexity(self.grid, self.priors, self.looks, tally.items[:-1], tally.items.sum())
        items += float(self._usual_items @ np.log(self.face_value.shares / self.looks.seeming))
        return tally.log_likelihood - items - sum(pool.complexity() for pool in self.pools)

    def parameters(self, searched: tuple[int, int]) -> Parameters:
        names = self.data.annotator_keys
        parts = {f"{pool.name}: {part}": (pool, part) for pool in self.pools for part in pool.asked}
        return Parameters(
            grid=self.grid,
            looks=self.looks,
            annotators={
                key: [names[a] for a in pool.annotators.tolist()] for key, (pool, _) in parts.items()
            },
            populations={key: pool.populations[part].state for key, (pool, part) in parts.items()},
            searched=searched,
        )

    def resume(self, start: Parameters) -> None:
        """Take up an earlier fit's parameters. A pool that is new, or has other answers now, starts afresh."""
        self.looks = start.looks
        names = self.data.annotator_keys
        for pool in self.pools:
            for part, asked in pool.asked.items():
                key = f"{pool.name}: {part}"
                state = start.populations.get(key)
                if state and state.mean.shape == asked.prior.mean.shape:
                    known = {name: place for place, name in enumerate(start.annotators[key])}
                    pool.restart(
                        part, state.of(np.array([known.get(names[a], -1) for a in pool.annotators.tolist()]))
                    )
        self.refresh()


def _refuse_too_large(data: LabelData, grid: Grid) -> None:
    workers = len(data.annotator_source)
    answers = len(data.answers)
    replies = answers * (1 if data.confidence is None else BANDS)
    if (cells := workers * grid.size * replies) > checks.MAX_CONFUSION_CELLS:
        raise PlannerError(
            f"{workers:,} workers, {grid.classes} classes and {answers} answers need {cells:,} probabilities; the "
            f"limit is {checks.MAX_CONFUSION_CELLS:,}. Merge classes, blank the ids of workers with few labels, "
            "or set difficulty=False."
        )
