"""How many clips to draw from each group and score cell."""

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats import cells

# A first round has three parts: even over all windows, leaning to high scores, and kept for the very top.
_EVEN_SHARE = 0.42
_TOP_SHARE = 0.06
_LEAN = 0.9  # the rank scale at the median clip of the leaning part
_TOP = 1.9  # the rank scale where the top 3% of scores start
# In a large study those few leave the top unmeasured, where a rare species has most of its calls.
_SUMMIT, _SUMMIT_CLIPS, _SUMMIT_SHARE = 2.8, 28, 0.14
_PLANNED_SHARE = 0.3  # of a further round, spread like a first one


def first_round(windows: Ints, n: int) -> Floats:
    """The expected clips in each group and cell, before anything is heard.

    Every window can be drawn, and higher scores more often. Some clips are kept for the very top, where
    a rare species shows. Groups get clips by the square root of their size.

    Parameters
    ----------
    windows
        (groups, cells)
    n
        The clips to draw. With fewer windows than that, all are drawn.

    Examples
    --------
    >>> first_round(np.array([[0, 9000, 900, 100]]), 200).round()
    array([[  0., 143.,  38.,  18.]])
    """
    return fill(_planned(windows, n), windows, n)


def _planned(windows: Ints, n: int) -> Floats:
    """Each group and cell's share of a first round."""
    total = windows.sum(axis=0)
    low, high = cells.bounds(total)
    leaning = special.ndtr(high - _LEAN) - special.ndtr(low - _LEAN)
    top = np.maximum(high, _TOP) - np.maximum(low, _TOP)
    share = (
        (1 - _TOP_SHARE - _EVEN_SHARE) * leaning + _TOP_SHARE * _shares(top) + _EVEN_SHARE * _shares(total)
    )
    summit = np.maximum(high, _SUMMIT) - np.maximum(low, _SUMMIT)
    extra = min(_SUMMIT_CLIPS / max(n, 1), _SUMMIT_SHARE) * cells.largeness(total.sum() / len(windows))
    share = (1 - extra) * share + extra * _shares(summit)
    planned = windows * (share / np.maximum(total, 1))
    size = planned.sum(axis=1, keepdims=True)
    return _shares(planned / np.sqrt(np.where(size > 0, size, 1)))


def next_round(
    windows: Ints, heard: Ints, picked: Ints, chance: Floats, n: int, wanted: Bools | None
) -> Floats:
    """The expected clips in each group and cell for a further round, among the unheard windows.

    Most go where the answers so far leave the most doubt. The rest follow the first round's plan, so that
    a stretch of scores which happened to yield nothing is still sampled.

    Parameters
    ----------
    windows, heard, picked, chance
        (groups, cells): the windows, the answered clips, those of them that were picked, and the model's
        chance of a call.
    n
        The clips to draw. With fewer unheard windows in the wanted groups, all of those are drawn.
    wanted
        (groups,): the groups whose own densities matter; no other gets a clip. None for the study total.
    """
    room, chance = windows - heard, chance.clip(1e-6, 1 - 1e-6)
    doubt: Floats = np.sqrt(chance * (1 - chance)) * windows
    planned = _planned(windows, n + int(heard.sum()))
    if wanted is not None:
        room = room * wanted[:, None]
        doubt *= wanted[:, None] / np.maximum(windows.sum(axis=1, keepdims=True), 1)
    # Picked clips have done the plan's work where they lie, but no window is left without a chance.
    planned = (fill(planned, room, n) + 3 * fill(planned, room, n, picked)) / 4
    n = min(n, int(room.sum()))
    return _PLANNED_SHARE * planned + (1 - _PLANNED_SHARE) * fill(doubt, room, n, heard)


def round_randomly(expected: Floats, rng: np.random.Generator) -> Ints:
    """Round each entry up or down at random, keeping its expectation and the total.

    Each group's total is also rounded only up or down, and the groups take turns over the cells.

    >>> int(round_randomly(np.full((4, 5), 0.35), np.random.default_rng(0)).sum())
    7
    """
    whole = np.floor(expected + 1e-9)
    part = (expected - whole).clip(min=0)
    running = part.cumsum(axis=1)
    spare = running[:, -1] % 1
    extra = _pivotal(spare, rng)
    # Each group steps through its cells from a start in [0, 1), and gets the extra clip if that is under
    # its spare. Spacing the starts evenly keeps like groups from all landing in the same cells.
    start = np.empty(len(spare))
    for members in (extra, ~extra):
        start[members] = (rng.permutation(members.sum()) + rng.random()) / max(members.sum(), 1)
    start = np.where(extra, spare * start, spare + (1 - spare) * start)
    return np.asarray(whole + np.diff(np.ceil(running - start[:, None]), axis=1, prepend=0), dtype=np.int64)


def _pivotal(chances: Floats, rng: np.random.Generator) -> Bools:
    """Pick each item with its chance. Neighbours compete, so picks spread along the list without a rhythm."""
    picked = np.zeros(len(chances), dtype=np.bool_)
    holder, held = 0, 0.0
    for item, (chance, luck) in enumerate(
        zip(chances.tolist(), rng.random(len(chances)).tolist(), strict=True)
    ):
        held += chance
        if held < 1:
            holder = item if luck * held < chance else holder
        else:
            winner, holder = (holder, item) if luck * (2 - held) < 1 - chance else (item, holder)
            picked[winner] = True
            held -= 1
    picked[holder] |= rng.random() < round(held, 6)
    return picked


def _shares(weights: Floats) -> Floats:
    return np.asarray(weights / (weights.sum() or 1))


def fill(weights: Floats, room: Ints, n: int, held: Ints | int = 0) -> Floats:
    """Add n clips, within the room, so that with those held they come nearest to the weights' proportions."""
    if n >= room.sum():
        return room.astype(np.float64)
    low, high = -50.0, 100.0
    for _ in range(60):
        middle = (low + high) / 2
        if (np.exp(middle) * weights - held).clip(0, room).sum() < n:
            low = middle
        else:
            high = middle
    return np.asarray((np.exp(high) * weights - held).clip(0, room))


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
