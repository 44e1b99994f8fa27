"""Adding up rows and drawing counts, for arrays of (rows, draws)."""

import numpy as np
from scipy import sparse

from calldensity.arrays import Array, Floats, Ints, Singles


def adder(index: Array, size: int, weight: Array | float = 1.0) -> "sparse.csr_array[np.float32]":
    """The matrix that adds up the rows that share an index. Sums keep the precision of their rows.

    >>> adder(np.array([1, 0, 1]), 2) @ np.array([1.0, 2.0, 4.0])
    array([2., 5.])
    """
    weights = np.broadcast_to(weight, len(index)).astype(np.float32)
    return sparse.csc_array((weights, index, np.arange(len(index) + 1)), shape=(size, len(index))).tocsr()


def binomial(windows: Ints, chance: Floats | Singles, rng: np.random.Generator) -> Ints:
    """Binomial draws, quick where most are zero."""
    counts = np.zeros(chance.shape, np.int64)
    one, many = np.flatnonzero(windows == 1), np.flatnonzero(windows > 1)
    counts[one] = rng.random((len(one), chance.shape[1])) < chance[one]
    counts[many] = _counts(windows[many, None], chance[many], rng)
    return counts


def matched_binomial(mean: Singles, square: Singles, windows: Singles, rng: np.random.Generator) -> Ints:
    """(sums, draws) counts of calls, from the sum of their windows' chances and that of the squares.

    One binomial with the same mean and variance stands for all those windows (Soon 1996), which is exact
    where they have one chance. Its number of trials need not be whole.
    """
    typical = (square / mean.clip(min=1e-30)).clip(1e-15, 1)
    trials = np.minimum(mean / typical * (1 + 1e-6), windows)
    whole = np.floor(trials)
    extra = rng.random(mean.shape, np.float32) < (trials - whole) * typical
    return np.asarray(_counts(whole, typical, rng) + extra)


def _counts(windows: Ints | Singles, chance: Floats | Singles, rng: np.random.Generator) -> Ints:
    """Find the first call, where there can be one, and only then count the rest."""
    luck, counts = rng.random(chance.shape), np.zeros(chance.shape, np.int64)
    some = np.flatnonzero(luck < windows * chance)
    trials, chance = np.broadcast_to(windows * 1.0, chance.shape).flat[some], chance.take(some)
    with np.errstate(divide="ignore"):
        after_first = (trials - 1 - np.floor(np.log1p(-luck.take(some)) / np.log1p(-chance))).astype(np.int64)
    counts.put(some, (after_first >= 0) + rng.binomial(after_first.clip(min=0), chance))
    return counts
