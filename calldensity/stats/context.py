"""What surrounds a window: the species' detections nearby, and other species' scores in it.

A *detection* is a score among the highest of all species, which for a cut table is every listed one. Each
window of each species falls in one of `CONTEXTS` classes, so that a review can count them and need no scores.
A user's features add a *hint*. A window's *kind* is ``hint * HINTED + level * CONTEXTS + context``.
"""

import numpy as np

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.cells import edges_at

# How close the species' nearest other detection is, and how the best other species compares.
FAR, SOME_WAY, NEAR, BESIDE, BETWEEN = range(5)
ALONE, LEADING, BEATEN = range(3)
RIVALS = 3
CONTEXTS = 5 * RIVALS
HINTED = 32 * CONTEXTS
# A hint is 0 for none, FORMERLY if only an earlier round gave one, and then rises with each of these shares.
FORMERLY, HINTED_SHARES = 1, np.array([0.04, 0.012, 0.003, 0.0006])
KINDS = (FORMERLY + len(HINTED_SHARES) + 1) * HINTED
REACH = (1, 4, 16)  # in window lengths: beside, near, some way
DETECTED_SHARE = 0.04
# Levels are cut where the logarithm of (detections / windows that score higher) has these values.
_STRENGTHS = np.array(
    [-3.13, -3, -2.8, -2.45, -2.1, -1.6, -1.1, -0.55, 0, 0.12, 0.33, 0.65, 1.05, 1.5, 2, 2.6, 3.3, 4.2]
)
# Where most detections must be noise, a rare species' calls lie far up, and its clips are crowded there.
_HIGHEST, _NOISY_SHARE = np.array([5.1, 6, 7, 8]), 0.01


def level_of(kind: Ints) -> Ints:
    return kind % HINTED // CONTEXTS


def hints(value: Floats, detected: Bools, windows: int) -> Ints:
    """Each window's hint, from the share of all windows that are undetected and have as high a value.

    >>> hints(np.array([9.0, 8, 7, 7, 1]), np.array([True, False, False, False, False]), 90).tolist()
    [5, 3, 2, 2, 0]
    """
    others = np.sort(value[~detected])
    share = (len(others) - np.searchsorted(others, value)) / windows
    grade = np.searchsorted(-HINTED_SHARES, -share, side="right")
    return np.asarray((grade + FORMERLY) * (grade > 0))


def limits(sample: Floats, shares: Floats) -> Floats:
    """For each column, a value that about its share exceed. It lies between two, so rounding moves none."""
    ordered, column = np.sort(np.vstack([sample, np.zeros(len(shares))]), axis=0), np.arange(len(shares))
    place = ((1 - shares) * len(sample)).astype(np.int64)
    middle = (ordered[place, column] + ordered[(place + 1).clip(max=len(sample)), column]) / 2
    return np.asarray(middle + 1e-9 * np.abs(middle))


def level_edges(values: Floats, counts: Ints, windows: int) -> tuple[Floats, float]:
    """The edges of the score levels that all species share, and the score that a detection exceeds.

    `values` are the distinct listed scores of all species, ascending, `counts` their rows, and `windows`
    the analysed windows times the species.
    """
    listed = int(counts.sum())
    detections = min(listed, DETECTED_SHARE * windows)
    noisy = detections > _NOISY_SHARE * windows
    above = detections * np.exp(-(np.append(_STRENGTHS, _HIGHEST) if noisy else _STRENGTHS))
    edges = edges_at(values, counts, 1 - above[(above >= 2) & (above < listed)] / max(listed, 1))
    least = edges_at(values, counts, np.array([1 - detections / listed] if detections < listed else []))
    return np.union1d(edges, least), float(least[0]) if len(least) else -np.inf


def strengths(rows: Ints, first_detected: int) -> Floats:
    """Each level's logarithm of (all detections / rows that score higher), from all species' rows in it.

    It is positive for the levels of detections, and 0 for level 0, which holds the unlisted windows.
    """
    higher = rows[::-1].cumsum()[::-1] - rows / 2
    strength = np.log((rows[first_detected:].sum() + 1) / (higher + 0.5))
    strength[:first_detected] = strength[:first_detected].clip(max=-0.01)
    strength[0] = 0
    return np.asarray(strength)


def come_in_runs(position: Ints, part: Ints, windows: Floats, step: int) -> bool:
    """Whether detections lie beside each other clearly more often than they would in shuffled audio.

    Each detection belongs to a `part`, such as a species at a site, which has so many `windows`.

    >>> runs, part = np.arange(60).reshape(6, 10) + np.arange(0, 6000, 1000)[:, None], np.zeros(60, int)
    >>> [come_in_runs(runs.ravel() * gap, part, np.array([6000.0 * gap]), 1) for gap in (1, 2)]
    [True, False]
    """
    order = np.lexsort((position, part))
    position, part = position[order], part[order]
    beside = sum(
        int(((position[lag:] - position[:-lag] == step) & (part[lag:] == part[:-lag])).sum())
        for lag in range(1, step + 1)
    )
    found = np.bincount(part, minlength=len(windows))
    by_chance = float((found * (found - 1) / windows.clip(min=1)).sum())
    return bool(beside > 1.25 * by_chance + 4 * by_chance**0.5 + 3)


def closeness(detected: Ints, position: Ints, step: int) -> Ints:
    """How close each position is to a detection other than its own.

    `detected` is sorted, and `step` positions make one window's length. Recordings must lie further apart
    than the longest reach.

    >>> closeness(np.array([10, 12]), np.array([10, 11, 13, 20, 40]), 1).tolist()
    [2, 4, 3, 1, 0]
    """
    padded = np.concatenate([[-(2**62)], detected, [2**62]])
    following = np.searchsorted(padded, position)
    before = position - padded[following - 1]
    after = padded[following + (padded[following] == position)] - position
    nearest = np.minimum(before, after)
    close = (np.maximum(before, after) <= step).astype(np.int8)
    for reach in REACH:
        close += nearest <= reach * step
    return np.asarray(close, np.int64)


def zones(detected: Ints, step: int) -> list[Ints]:
    """Where a position that is no detection is at least `SOME_WAY` close, then `NEAR`, and so on.

    Each zone is a sorted list of bounds, at which it begins and ends by turns.

    >>> [zone.tolist() for zone in zones(np.array([20, 22]), 1)]
    [[4, 39], [16, 27], [19, 24], [21, 22]]
    """
    gap, zones = np.diff(detected), []
    for reach in (reach * step for reach in reversed(REACH)):
        apart = np.flatnonzero(gap > 2 * reach + 1)
        inner = np.column_stack([detected[apart] + reach + 1, detected[apart + 1] - reach])
        zones.append(np.concatenate([detected[:1] - reach, inner.ravel(), detected[-1:] + reach + 1]))
    pair = np.flatnonzero((gap > 1) & (gap <= 2 * step))
    left, right = detected[pair], detected[pair + 1]
    between = np.maximum(left + 1, right - step), np.minimum(right, left + step + 1)
    return [*zones, np.column_stack(between).ravel()]


def rivalry(position: Ints, score: Floats) -> Ints:
    """For each detection, whether another species is detected in its window, and if so with a higher score.

    >>> rivalry(np.array([5, 5, 7]), np.array([0.9, 0.2, 0.3])).tolist()
    [1, 2, 0]
    """
    _, window, sharing = np.unique(position, return_inverse=True, return_counts=True)
    best = np.full(len(sharing), -np.inf)
    np.maximum.at(best, window, score)
    return np.where(score < best[window], BEATEN, np.where(sharing[window] > 1, LEADING, ALONE))
