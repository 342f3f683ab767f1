"""Rows that share their values in some integer columns."""

from collections.abc import Iterator

import numpy as np

from planner.model.checks import Ints

LARGEST_KEY = 2**62  # the columns are packed into one signed 64-bit key


def groups(*columns: Ints) -> Iterator[tuple[list[int], Ints]]:
    """Each distinct combination of values, with its rows in order."""
    size = len(columns[0])
    if size == 1:
        yield [int(column[0]) for column in columns], np.arange(1)
    if size < 2:
        return
    key = np.zeros(size, dtype=np.int64)
    keys = 1
    for column in columns:
        low = int(column.min())
        values = int(column.max()) - low + 1
        if values == 1:
            continue
        if keys * values >= LARGEST_KEY:
            key = np.unique(key, return_inverse=True)[1]
            keys = size
        key = key * values + (column - low)
        keys *= values
    order = np.argsort(key.astype(np.min_scalar_type(keys)), kind="stable")  # a radix sort for small keys
    for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        yield [int(column[rows[0]]) for column in columns], rows
