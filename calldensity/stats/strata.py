"""Stratified random sampling from counts, without listing the windows."""

import numpy as np

from calldensity.arrays import Bools, Floats, Ints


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
