"""Rows that share their values in some integer columns."""

from collections.abc import Iterator

import numpy as np

from planner.model.checks import Ints


def groups(*columns: Ints) -> Iterator[tuple[list[int], Ints]]:
    """Each distinct combination of values, with its rows in order."""
    if not len(columns[0]):
        return
    key, size = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column in columns:
        low, high = int(column.min()), int(column.max())
        if low < high:
            if size * (high - low + 1) >= 2**62:
                key, size = np.unique(key, return_inverse=True)[1], len(key)
            key, size = key * (high - low + 1) + (column - low), size * (high - low + 1)
    order = np.argsort(key.astype(np.min_scalar_type(size)), kind="stable")  # a radix sort for small keys
    for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        yield [int(column[rows[0]]) for column in columns], rows
