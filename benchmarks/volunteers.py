"""A simulated crowd that answers on demand, for campaigns too large to record."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

NOBODY = -1


@dataclass
class Volunteers:
    """They turn up by their activity, and never twice for one item. Ids are positions."""

    classes: tuple[str, str]
    truth: np.ndarray  # [item]: 0 or 1
    ease: np.ndarray  # [item]: added to everyone's log-odds of a right answer
    skill: np.ndarray  # [worker, class]: log-odds of a right answer, or NaN for a coin toss
    activity: np.ndarray  # [worker]
    cap: int  # labels on an item
    random: np.random.Generator

    def __post_init__(self) -> None:
        self.came = np.full((len(self.truth), self.cap), NOBODY, dtype=np.int16)  # [item, turn]
        self.given = np.zeros(len(self.truth), dtype=np.int16)  # [item]

    def answer(self, items: np.ndarray, workers: np.ndarray) -> np.ndarray:
        truth = self.truth[items]
        log_odds = np.nan_to_num(self.skill[workers, truth] + self.ease[items])
        right = self.random.random(len(items)) < expit(log_odds)
        return np.where(right, truth, 1 - truth)

    def next_workers(self, items: np.ndarray, barred: list[int]) -> np.ndarray:
        """One more for each of these distinct items."""
        shares = self.activity.copy()
        shares[barred] = 0
        workers = np.empty(len(items), dtype=np.int16)
        again = np.arange(len(items))
        while len(again):
            workers[again] = self.random.choice(len(shares), len(again), p=shares / shares.sum())
            again = again[(self.came[items[again]] == workers[again, None]).any(axis=1)]
        self.came[items, self.given[items]] = workers
        self.given[items] += 1
        return workers

    def fill(self, orders: pl.DataFrame, barred: dict) -> pl.DataFrame:
        """The labels for a campaign's orders."""
        wanted = np.bincount(orders["item"].cast(pl.Int64), orders["add"])
        unwelcome = [int(worker) for workers in barred.values() for worker in workers]
        turns = [np.flatnonzero(wanted > turn) for turn in range(int(wanted.max()))]
        workers = np.concatenate([self.next_workers(items, unwelcome) for items in turns])
        items = np.concatenate(turns)
        labels = pl.Series(self.classes).gather(self.answer(items, workers))
        return pl.DataFrame({"item": items, "worker": workers, "label": labels})
