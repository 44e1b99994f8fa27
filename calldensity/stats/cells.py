"""Score bins, the model's cells, and where each lies on the rank scale.

Edges are upper bounds, and never split a tie: bin k holds the scores in (edges[k - 1], edges[k]], and the
last bin the rest.

The rank scale is the normal score of a window's rank: 0 at the median, 2.3 at the top 1%, 3.7 at the top
0.01%. It is the same for logits and probabilities, and it stretches the top, where rare calls are.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from calldensity.arrays import Array, Bools, Floats, Ints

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


STEP = 0.2
_SMALL = 50_000
BOTTOM = -1.8
_FEWEST_ON_TOP = 4
_WIDE = 4 * STEP
_TOWARDS_KISH = 1 / 3
_NEARBY = 0.5  # on the rank scale


def cell_edges(values: Floats, counts: Ints, unlisted: int) -> Floats:
    """The upper edges of cells that are evenly spaced on the rank scale and never split a tie.

    Parameters
    ----------
    values, counts
        The distinct listed scores, ascending, and the windows that have each.
    unlisted
        The windows without a score. They rank lowest and form cell 0, which needs no edge.

    Examples
    --------
    >>> len(cell_edges(np.arange(100_000.0), np.ones(100_000, dtype=int), 0))
    29
    """
    listed = counts.sum()
    if not listed:
        return np.empty(0)
    above = (listed + unlisted) * special.ndtr(-np.arange(BOTTOM + STEP / 2, 7, STEP))
    above = above[(above >= _FEWEST_ON_TOP) & (above < listed)]
    return edges_at(values, counts, 1 - above / listed)


def bounds(windows: Ints) -> tuple[Floats, Floats]:
    """Where each cell starts and ends on the rank scale, from the windows in each cell."""
    total = max(windows.sum(), 1)
    under = np.concatenate([[0], np.cumsum(windows)]).clip(0.25, total - 0.25)
    edges = special.ndtri(under / total)
    return edges[:-1], edges[1:]


def positions(windows: Ints) -> Floats:
    """The position of each cell's middle window on the rank scale."""
    low, high = bounds(windows)
    return np.maximum(special.ndtri((special.ndtr(low) + special.ndtr(high)) / 2), BOTTOM)


def are_wide(windows: Ints) -> Bools:
    """The cells that lump many ranks together: the unlisted windows and large ties."""
    low, high = bounds(windows)
    wide = np.maximum(high, BOTTOM) - np.maximum(low, BOTTOM) > _WIDE
    wide[0] = True
    return wide


def carried_worth(chance: Floats, cell: Ints, windows: Ints) -> Floats:
    """How many answers each clip counts for, when it was drawn with a chance that followed other scores.

    A clip stands for (1 - chance) / chance unheard windows. Those weights are scaled so that the clips of
    like score add up to a number between their own and Kish's effective one. Kish's alone is too cautious,
    since the heavy clips are those with low old scores, which seldom hold a call. The scale is smooth over
    the cells: one from each cell's own few clips would favour the cells that happened to miss the heavy ones.

    >>> carried_worth(np.array([0.1, 0.1, 0.5]), np.array([1, 1, 1]), np.array([0, 100])).round(2)
    array([1.28, 1.28, 0.14])
    """
    weight, place = (1 - chance) / chance, positions(windows)
    near = np.exp(-0.5 * ((place[:, None] - place) / _NEARBY) ** 2)
    near[0, 1:] = near[1:, 0] = 0
    clips, total, squares = (
        (near @ np.bincount(cell, weight**k, len(windows)))[cell] + 1e-30 for k in range(3)
    )
    return np.asarray(weight * (total / squares) ** _TOWARDS_KISH * (clips / total) ** (1 - _TOWARDS_KISH))


def largeness(windows: float, small: int = _SMALL) -> float:
    """0 for a study of up to `small` windows, and towards 1 for a far larger one."""
    return max(1 - small / max(windows, 1), 0)
