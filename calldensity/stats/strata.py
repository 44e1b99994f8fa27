"""A stratified random sample: the clips due to each group and score cell, and drawing them from counts."""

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


def equal_shares(room: Ints, total: int) -> Ints:
    """Split a total as equally as each stratum's room allows. Later strata take the remainder.

    >>> equal_shares(np.array([100, 100, 100, 2]), 21)
    array([6, 6, 7, 2])
    """
    if total >= room.sum():
        return room.copy()
    ascending = np.sort(room)
    # What each stratum would get if all smaller ones were exhausted; the first that fits sets the level.
    levels = (total - (np.cumsum(ascending) - ascending)) // np.arange(len(room), 0, -1)
    take = np.minimum(room, levels[np.argmax(levels < ascending)])
    open_strata = np.flatnonzero(take < room)
    take[open_strata[len(open_strata) - (total - take.sum()) :]] += 1
    return np.asarray(take, dtype=np.int64)


def sample_strata(sizes: Ints, stratum: Ints, take: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Draw `take[s]` windows from each stratum s, uniformly and without replacement.

    Strata are unions of parts: part i has `sizes[i]` windows and belongs to `stratum[i]`. Returns each
    drawn window's part and its rank there, stratum by stratum, in random order within a stratum.
    """
    order = np.argsort(stratum, kind="stable")
    totals = np.bincount(stratum, sizes, len(take)).astype(np.int64)
    starts = np.cumsum(totals) - totals
    positions = [starts[s] + rng.choice(totals[s], take[s], replace=False) for s in np.flatnonzero(take)]
    part, rank = unrank(sizes[order], np.concatenate([np.empty(0, np.int64), *positions]))
    return order[part], rank


def unrank(sizes: Ints, positions: Ints) -> tuple[Ints, Ints]:
    """The part that each position falls in, and its rank there, when the parts are laid end to end.

    >>> unrank(np.array([2, 0, 3]), np.array([1, 2]))
    (array([0, 2]), array([1, 0]))
    """
    ends = np.cumsum(sizes, dtype=np.int64)
    part = np.searchsorted(ends, positions, side="right")
    return part, positions - (ends[part] - sizes[part])


def clustered(flags: Bools, z_limit: float = 3.0) -> bool:
    """Whether a sequence has far fewer runs than chance would give (Wald and Wolfowitz's test).

    >>> clustered(np.arange(40) < 20), clustered(np.arange(40) % 2 == 0)
    (True, False)
    """
    size, true = len(flags), int(flags.sum())
    if min(true, size - true) < 2:
        return False
    expected = 1 + 2 * true * (size - true) / size
    variance = (expected - 1) * (expected - 2) / (size - 1)
    runs = 1 + np.count_nonzero(flags[1:] != flags[:-1])
    # The half is a continuity correction: with few unanswered clips, one chance pair must not count.
    return bool(expected - runs - 0.5 > z_limit * max(variance, 1) ** 0.5)


def spread_evenly(expected: Floats, rng: np.random.Generator) -> Ints:
    """Round each entry up or down at random, keeping its expectation, and every running total within one.

    This is Deville's systematic sampling: one pick from each unit stretch of the running total, which unlike
    a fixed step cannot fall in with a rhythm in the list. The total must be a whole number.

    >>> spread_evenly(np.full(6, 0.5), np.random.default_rng(0)).reshape(3, 2).sum(axis=1).tolist()
    [1, 1, 1]
    """
    counts = np.floor(expected + 1e-9).astype(np.int64)
    ends = (expected - counts).clip(min=0).cumsum()
    picks, last = round(ends[-1]) if len(ends) else 0, -1
    ends *= picks / ends[-1] if picks else 1
    for stretch, (luck, where) in enumerate(rng.random((picks, 2)).tolist()):
        # One entry straddles the start of the stretch, and must not be picked from both sides.
        shared = int(ends.searchsorted(stretch, side="right"))
        before, inside = stretch - (ends[shared - 1] if shared else 0), ends[shared] - stretch
        if last != shared and luck * (1 - before) < inside:
            last = shared
        else:
            last = min(int(ends.searchsorted(stretch + inside + where * (1 - inside))), len(ends) - 1)
        counts[last] += 1
    return counts
