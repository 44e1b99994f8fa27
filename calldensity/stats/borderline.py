"""The range of scores in which about half of the windows hold a call."""

import numpy as np

from calldensity.arrays import Bools, Floats, Ints

# Of two ranges that are both half calls, the one whose cells each come nearer to a half is more instructive.
_SPREAD_PENALTY = 0.1


def borderline_range(chance: Floats, room: Ints, wanted: int) -> Bools:
    """The run of cells, with room for the wanted clips, whose mean chance of a call is nearest to a half.

    >>> borderline_range(np.array([0.0, 0.1, 0.4, 0.6, 0.9]), np.array([900, 50, 9, 9, 30]), 12)
    array([False, False,  True,  True, False])
    """
    running = np.pad((room * (chance - 0.5) ** np.arange(3)[:, None]).cumsum(axis=1), ((0, 0), (1, 0)))
    size, offset, squares = running[:, None, :] - running[:, :, None]
    mean = offset / size.clip(min=1)
    cost = mean**2 + _SPREAD_PENALTY * (squares / size.clip(min=1) - mean**2)
    first, end = np.unravel_index(np.where(size >= max(wanted, 1), cost, np.inf).argmin(), size.shape)
    cells = np.arange(len(room))
    return (first <= cells) & (cells < end) & (room > 0)
