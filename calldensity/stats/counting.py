"""Adding up rows and drawing counts, for arrays of (rows, draws)."""

import numpy as np
from scipy import sparse

from calldensity.arrays import Floats, Ints, Singles


def adder(index: Ints, size: int) -> "sparse.csr_array[np.float32]":
    """The matrix that adds up the rows that share an index. Sums keep the precision of their rows.

    >>> adder(np.array([1, 0, 1]), 2) @ np.array([1.0, 2.0, 4.0])
    array([2., 5.])
    """
    rows = len(index)
    return sparse.csr_array((np.ones(rows, np.float32), (index, np.arange(rows))), shape=(size, rows))


def binomial(windows: Ints, chance: Floats | Singles, rng: np.random.Generator) -> Ints:
    """Binomial draws, quick where most are zero: find the first call, and only then count the rest."""
    counts = np.zeros(chance.shape, np.int64)
    one, many = np.flatnonzero(windows == 1), np.flatnonzero(windows > 1)
    counts[one] = rng.random((len(one), chance.shape[1])) < chance[one]
    chance = chance[many]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        before_first = rng.standard_exponential(chance.shape) / np.abs(np.log1p(-chance))
    after_first = (windows[many, None] - 1 - np.floor(before_first)).ravel()
    found, more = (after_first >= 0).astype(np.int64), np.flatnonzero(after_first > 0)
    found[more] += rng.binomial(after_first[more].astype(np.int64), chance.take(more))
    counts[many] = found.reshape(chance.shape)
    return counts
