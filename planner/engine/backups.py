"""Point-based Bellman backups: new alpha vectors, each the best there is at one sampled belief.

A vector is carried as two parts, [(loss, spend), type], so that a plan can tell its mistakes from its spend.
"""

import math
from collections.abc import Sequence

import numpy as np

from planner.engine.many_kernels import back_up, cover
from planner.engine.plan import SMALL_PRODUCT, TIE, AlphaVectors
from planner.model.checks import Floats
from planner.support.parallel import in_chunks

PRODUCT_ROWS = 32  # with fewer, calling BLAS takes longer than the product
NARROWEST_TILE = 8  # vectors; BLAS works on about this many columns at once
THREAD_WORK = 4_000_000  # multiplications that repay handing a chunk to a thread
NEVER_BEST = 1e300  # the loss of the vectors that pad a tile; infinity times a chance of 0 would be NaN

# For each way that an order can be filled: its outcomes [outcome, type], and the vectors that follow.
Branches = Sequence[tuple[Floats, AlphaVectors]]


class Backup:
    """The best vector found so far at each of some `beliefs`, starting from stopping."""

    def __init__(self, beliefs: Floats, stopping: AlphaVectors) -> None:
        self.beliefs = beliefs
        self.stopping = stopping
        self.choices = stopping.best(beliefs)
        self.parts = _parts(stopping)[self.choices]
        self.stopped = _expected(beliefs, self.parts)
        self.least = self.stopped.copy()

    def consider(self, move: int, price: float, branches: Branches) -> None:
        """Take this move at the beliefs where it beats the best so far."""
        buying = _buying(self.beliefs, branches)
        buying += price
        loss = _expected(self.beliefs, buying)
        better = loss < self.least * (1 - TIE)
        self.parts[better] = buying[better]
        self.choices[better] = len(self.stopping.choices) + move
        self.least[better] = loss[better]

    def vectors(self, need: Floats, most: int) -> AlphaVectors:
        """Those of stopping, then up to `most` that serve the beliefs best, each weighed by its `need`."""
        losses = self.parts[:, 0].copy()
        needed = cover(self.beliefs.T.copy(), losses, need, self.least, self.stopped.copy(), most)
        choices = np.concatenate([self.stopping.choices, self.choices[needed]])
        kept = np.concatenate([_parts(self.stopping), self.parts[needed]])
        return AlphaVectors(choices, kept[:, 0].copy(), spend=kept[:, 1])


def loss_after(beliefs: Floats, branches: Branches) -> Floats:
    """Each belief's expected loss after a purchase, its price aside."""
    return _expected(beliefs, _buying(beliefs, branches))


def _parts(vectors: AlphaVectors) -> Floats:
    """[vector, (loss, spend), type]"""
    assert vectors.spend is not None
    return np.stack([vectors.losses, vectors.spend], axis=1)


def _expected(beliefs: Floats, parts: Floats) -> Floats:
    return np.einsum("bt,bt->b", beliefs, parts[:, 0])


def _buying(beliefs: Floats, branches: Branches) -> Floats:
    """[belief, (loss, spend), type]: each belief's best vector for a purchase, its price aside."""
    out = np.zeros((len(beliefs), 2, beliefs.shape[1]))
    work = []
    for outcomes, following in branches:
        block = max(PRODUCT_ROWS // len(outcomes), 1)
        tiles = _tiles(following.ranking, block * len(outcomes))
        work.append((outcomes, tiles, _parts(following), block))

    def fill(rows: slice) -> None:
        for arrays in work:
            back_up(out[rows], beliefs[rows], *arrays)

    per_belief = sum(outcomes.size * len(following.choices) for outcomes, following in branches)
    in_chunks(fill, len(beliefs), max(THREAD_WORK // per_belief, PRODUCT_ROWS))
    return out


def _tiles(ranking: Floats, rows: int) -> Floats:
    """[tile, type, vector], narrow enough for a `SMALL_PRODUCT` with that many rows."""
    types, vectors = ranking.shape
    widest = max(SMALL_PRODUCT // (rows * types), NARROWEST_TILE)
    count = math.ceil(vectors / widest)
    padded = np.full((types, count * math.ceil(vectors / count)), NEVER_BEST)
    padded[:, :vectors] = ranking
    return padded.reshape(types, count, -1).swapaxes(0, 1).copy()
