"""The model's score cells, and where each lies on the rank scale.

The rank scale is the normal score of a window's rank: 0 at the median, 2.3 at the top 1%, 3.7 at the top
0.01%. It is the same for logits and probabilities, and it stretches the top, where rare calls are.
"""

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.bins import edges_at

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
