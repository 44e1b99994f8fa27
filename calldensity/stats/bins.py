"""Cut ranked scores into bins that never split a tie.

Edges are upper bounds: bin k holds the scores in (edges[k - 1], edges[k]], and the last bin the rest.
"""

from collections.abc import Callable

import numpy as np

from calldensity.arrays import Array, Floats, Ints

_TABLE_SHIFT = 14


def log_shares(bins: int) -> Floats:
    """The share of scores under each edge when bins hold 1/2, 1/4, ... and the rest.

    >>> log_shares(4)
    array([0.5  , 0.75 , 0.875])
    """
    return 1 - 0.5 ** np.arange(1, bins, dtype=np.float64)


def uniform_shares(bins: int) -> Floats:
    """The share of scores under each edge when bins hold equal shares."""
    return np.arange(1, bins, dtype=np.float64) / bins


def edges_at(values: Floats, counts: Ints, shares: Floats) -> Floats:
    """The edges nearest to the wanted cumulative shares.

    `values` are the distinct scores, ascending, and `counts` their windows. Shares that fall inside one
    tie give one edge, so no bin is empty and there may be fewer edges than shares.

    >>> edges_at(np.array([0.1, 0.5, 0.9]), np.array([95, 3, 2]), log_shares(4))
    array([0.1])
    """
    if len(values) < 2:
        return np.empty(0)
    reachable = np.cumsum(counts)[:-1] / counts.sum()
    above = np.searchsorted(reachable, shares).clip(max=len(reachable) - 1)
    below = (above - 1).clip(min=0)
    nearest = np.where(shares - reachable[below] < reachable[above] - shares, below, above)
    return np.asarray(values[np.unique(nearest)])


def cell_of(scores: Floats, edges: Floats) -> Ints:
    """Each score's cell. Cell 0 is for unlisted windows, whose score is NaN.

    >>> cell_of(np.array([np.nan, 0.1, 0.2]), np.array([0.1]))
    array([0, 1, 2])
    """
    return np.where(np.isnan(scores), 0, 1 + np.searchsorted(edges, scores))


def edge_counter(edges: Floats, rows: int) -> Callable[[Floats], Array]:
    """`np.searchsorted` in these edges, for so many scores in all.

    For many it is quicker: a score's leading bits settle it, unless an edge shares them.
    """
    if rows <= 2 ** (33 - _TABLE_SHIFT):
        return lambda scores: np.searchsorted(edges, scores)

    def bucket(values: Floats) -> Array:
        with np.errstate(over="ignore"):
            return values.astype(np.float32).view(np.uint32) >> _TABLE_SHIFT

    with np.errstate(invalid="ignore"):
        members = (np.arange(2 ** (32 - _TABLE_SHIFT), dtype=np.uint32) << _TABLE_SHIFT).view(np.float32)
        table = np.searchsorted(edges, members.astype(np.float64)).astype(np.int32)
    table[bucket(np.append(edges, [0.0, -0.0]))] = -1

    def search(scores: Floats) -> Array:
        below = table.take(bucket(scores))
        unsettled = np.flatnonzero(below < 0)
        below[unsettled] = np.searchsorted(edges, scores[unsettled])
        return below

    return search


def cells_under(edges: Floats, other: Floats) -> Ints:
    """For each cell of `edges`, the cell of the `other` edges that holds its highest scores.

    >>> cells_under(np.array([0.1, 0.5]), np.array([0.5]))
    array([0, 1, 1, 2])
    """
    return cell_of(np.concatenate([[np.nan], edges, [np.inf]]), other)
