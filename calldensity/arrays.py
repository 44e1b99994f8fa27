"""Array types shared by every layer, and helpers for values that come in runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]  # half the memory traffic, where that is the cost
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Mapper: TypeAlias = Callable[
    [Callable[[Any], Any], Sequence[Any]], Iterator[Any]
]  # `map`, or that on threads
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None


def run_heads(*columns: Array) -> Ints:
    """Where each run of equal rows begins.

    >>> run_heads(np.array([4, 4, 7, 4]))
    array([0, 2, 3])
    """
    first, *others = columns
    change = np.empty(len(first), bool)
    change[:1] = True
    np.not_equal(first[1:], first[:-1], out=change[1:])
    for column in others:
        change[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(change)


def run_lengths(heads: Ints, total: int) -> Ints:
    return np.diff(heads, append=total)


def count_keys(keys: Array) -> tuple[Ints, Ints]:
    """The distinct keys, none negative, and their counts: without sorting, if they are small.

    >>> count_keys(np.array([2, 0, 2]))
    (array([0, 2]), array([1, 2]))
    """
    if keys.max() > 8 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys)
    return (keys := np.flatnonzero(counts)), counts[keys]


def places(lengths: Ints) -> Ints:
    """Each row's place within its run.

    >>> places(np.array([2, 0, 3]))
    array([0, 1, 0, 1, 2])
    """
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
