"""Window arithmetic: window k of a recording starts at k * hop."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from calldensity.arrays import Bools, Floats, Ints

START_SLACK = 0.06
EPSILON = 1e-6
MOST_OVERLAP = 60


def slack(seconds: float) -> float:
    """How far a time that a tool has rounded may lie from the true one."""
    return min(START_SLACK, seconds / 4)


@dataclass(frozen=True)
class Grid:
    """Windows that exist wherever at least `shortest` seconds of audio are left.

    >>> Grid(window=3, hop=3, shortest=1).count(np.array([60, 60.9, 61]))
    array([20, 20, 21])
    """

    window: float
    hop: float
    shortest: float
    pads_short: bool = False
    """Whether a recording too short for any window still gets one."""

    def count(self, duration: Floats) -> Ints:
        count = np.floor((duration - self.shortest + EPSILON) / self.hop).astype(np.int64) + 1
        return np.maximum(count, (duration > 0) & self.pads_short)

    def index(self, start: Floats) -> Ints:
        return np.rint(start / self.hop).astype(np.int64)

    def start(self, index: Ints) -> Floats:
        return np.asarray(index * self.hop, np.float64).round(6)

    def first_from(self, seconds: Floats) -> Ints:
        """The first window that starts at or after this time."""
        return np.ceil(seconds / self.hop - EPSILON).astype(np.int64)


def on_grid(start: Floats, hop: float) -> Bools:
    return np.abs(start - np.rint(start / hop) * hop) <= slack(hop)


def infer_hop(offsets: Counter[float], window: float) -> float | None:
    """The longest hop, up to the window, of which all these starts and steps are multiples."""
    seconds = np.array([offset for offset in offsets if offset > 0])
    if _exact(seconds, window):
        return window
    least = float(seconds.min())
    fewest = max(1, int(np.ceil(least / window - EPSILON)))
    for parts in range(fewest, fewest * MOST_OVERLAP):
        if _exact(seconds, least / parts):
            return round(least / parts, 6)
    return None


def _exact(seconds: Floats, hop: float) -> bool:
    """Tighter than `on_grid`, which nearly any short hop would pass."""
    return bool((np.abs(seconds - np.rint(seconds / hop) * hop) <= min(0.011, hop / 20)).all())


def nth_missing(taken_group: Ints, taken: Ints, group: Ints, rank: Ints) -> Ints:
    """The rank-th whole number from 0 that its group has not taken. `taken` is sorted within sorted groups.

    >>> nth_missing(np.array([0, 0]), np.array([0, 2]), np.array([0, 0, 1]), np.array([0, 1, 0]))
    array([1, 3, 0])
    """
    begins = np.searchsorted(taken_group, taken_group)
    free_before = taken - (np.arange(len(taken)) - begins)
    span = max(int(free_before.max(initial=0)), int(rank.max(initial=0))) + 1
    passed = np.searchsorted(taken_group * span + free_before, group * span + rank, side="right")
    return rank + passed - np.searchsorted(taken_group, group)
