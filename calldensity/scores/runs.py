"""Array helpers for rows that come in runs, and a way to work on pages side by side."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from calldensity.arrays import Ints

Array = NDArray[Any]
Item = TypeVar("Item")
Result = TypeVar("Result")
THREADS = min(os.cpu_count() or 1, 8)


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


def places(lengths: Ints) -> Ints:
    """Each row's place within its run.

    >>> places(np.array([2, 0, 3]))
    array([0, 1, 0, 1, 2])
    """
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def places_among(codes: Array) -> Ints:
    """Each row's place among the earlier rows with its code."""
    order = np.argsort(codes, kind="stable")
    place = np.empty(len(codes), np.int64)
    place[order] = places(run_lengths(run_heads(codes[order]), len(codes)))
    return place


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on a few threads, never more than those few items ahead of the caller."""
    if isinstance(items, Sequence) and len(items) < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(THREADS) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Fetch the next item on another thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
