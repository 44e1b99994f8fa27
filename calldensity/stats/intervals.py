"""Intervals from posterior draws, which lie along the first axis."""

import numpy as np

from calldensity.arrays import Array, Floats, Ints

ENOUGH_WITH_A_CALL = 700  # draws


def equal_tailed(draws: Floats, estimate: Floats, level: float) -> tuple[Floats, Floats]:
    """The central interval, stretched where a skewed posterior leaves the estimate outside it.

    >>> low, high = equal_tailed(np.arange(101.0), np.array(99.0), 0.9)
    >>> round(float(low)), round(float(high))
    (5, 99)
    """
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return np.minimum(low, estimate), np.maximum(high, estimate)


def most_if_any(draws: Floats, level: float) -> Floats:
    """(groups,): what is not exceeded with this probability by the draws over zero, or NaN if none is."""
    ordered = np.sort(draws, axis=0)
    some = (ordered > 0).sum(axis=0)
    rank = len(ordered) - 1 - np.floor((1 - level) * some).astype(np.int64)
    return np.where(some > 0, ordered[rank, np.arange(len(rank))], np.nan)


def silent_bound(group: Ints, windows: Ints, chance: Floats, noes: Array, level: float) -> Floats:
    """(groups,): the highest density that a random sample with no call in it would miss often enough.

    Each stratum lies in a `group`, and has `windows` that each had a `chance` of being drawn. The calls are
    taken to lie where that was least, so no trust is put in the scores.

    >>> silent_bound(np.array([0]), np.array([100_000]), np.array([0.001]), np.array([100]), 0.9).round(3)
    array([0.023])
    """
    chance = chance * (noes / np.bincount(group, windows * chance, len(noes)).clip(min=1e-12))[group]
    order = np.lexsort((chance, group))
    group, windows, each = group[order], windows[order], -np.log1p(-chance[order].clip(1e-15, 1 - 1e-9))
    risk = (windows * each).clip(max=100)
    before = risk.cumsum() - risk
    hidden = ((-np.log1p(-level) - before + before[np.searchsorted(group, group)]) / each).clip(0, windows)
    return np.asarray(
        np.bincount(group, hidden, len(noes)) / np.bincount(group, windows, len(noes)).clip(min=1)
    )


def topped_up(draws: Floats | Ints, others: Floats | Ints) -> Floats:
    """(draws, groups), with zeros replaced by those of the `others` that are over zero, until enough are.

    >>> topped_up(np.array([[0, 4], [2, 0], [0, 0]]), np.array([[7, 0]])).T
    array([[7., 2., 0.],
           [4., 0., 0.]])
    """
    filled, empty, some = draws.astype(np.float64), draws == 0, others > 0
    lacking = np.minimum(ENOUGH_WITH_A_CALL - (~empty).sum(axis=0), empty.sum(axis=0))
    lacking = np.minimum(lacking, some.sum(axis=0))
    places, values = (where & (where.cumsum(axis=0) <= lacking) for where in (empty, some))
    filled.T[places.T] = others.T[values.T]
    return filled


def ratio_quantiles(top: Floats, bottom: Floats, level: float) -> tuple[Floats, Floats, Floats]:
    """The median, low and high end of top / bottom, where either may be zero.

    A draw of 0 / 0 allows any ratio, so it counts as 0 for the low end and as infinity for the high end.
    The median is NaN when most draws are of that kind.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ordered = np.sort(top / bottom, axis=0)  # NaN last
    defined, last = (~np.isnan(ordered)).sum(axis=0), len(ordered) - 1
    lowest = int(np.floor(last * (1 - level) / 2)) - (len(ordered) - defined)
    low, middle = np.take_along_axis(ordered, np.array([lowest.clip(min=0), defined // 2]), axis=0)
    low, high = np.where(lowest < 0, 0, low), ordered[int(np.ceil(last * (1 + level) / 2))]
    high = np.where(np.isnan(high), np.inf, high)
    return np.where(2 * defined > len(ordered), middle, np.nan), low, high
