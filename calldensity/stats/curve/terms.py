"""The ways in which a group's curve can depart from the study's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.stats import cells
from calldensity.stats.curve.prior import Prior

TAILS = 4  # degrees of freedom of every departure: an odd group is allowed to be very odd
_BAND = 1.0


@dataclass(frozen=True)
class Term:
    """One effect for each level of a grouping and band of cells.

    A group's log-odds in a cell change by ``effect[level[group], band[cell]] * shape[cell]``.
    """

    level: Ints
    band: Ints
    shape: Floats
    spread: float

    @cached_property
    def bands(self) -> int:
        return int(self.band.max()) + 1

    @cached_property
    def patterns(self) -> Floats:
        """(cells, bands): what each effect of a level adds to the log-odds."""
        return np.eye(self.bands)[self.band] * self.shape[:, None]


def groupings(factors: Ints) -> list[Ints]:
    """Each distinct way to divide the groups, coarsest first: by every factor, and one by one."""
    found: list[Ints] = []
    for column in (*factors.T, np.arange(len(factors))):
        level = np.unique(column, return_inverse=True)[1]
        if level.any() and not any(_same_division(level, other) for other in found):
            found.append(level)
    return sorted(found, key=np.max)


def _same_division(one: Ints, other: Ints) -> bool:
    return bool(one.max() == other.max() == len(np.unique(one * len(one) + other)) - 1)


def tilt_shape(windows: Ints, information: Floats) -> Floats:
    """The rank scale, centred where the labels say most, so that a tilt leaves the level alone."""
    position = cells.positions(windows)
    return np.asarray(position - np.average(position, weights=information + 1e-9 * (windows + 1))).clip(
        -2.5, 2.5
    )


def departures(levels: list[Ints], windows: Ints, tilt: Floats, prior: Prior) -> list[Term]:
    """A level, a tilt and a set of bands for each grouping. Together they vary as much as one would alone."""
    whole = np.zeros(len(windows), dtype=np.int64)
    flat = np.ones(len(windows))
    wide = cells.are_wide(windows)
    band = np.where(
        wide, -2 - np.arange(len(windows)), np.floor(cells.positions(windows) / _BAND).clip(min=-1)
    )
    band = np.unique(band, return_inverse=True)[1]
    part = len(levels) ** -0.5
    terms = []
    for level in levels:
        terms.append(Term(level, whole, flat, part * prior.level_spread))
        terms.append(Term(level, whole, tilt, part * prior.tilt_spread))
        terms.append(Term(level, band, np.where(wide, 2.0, 1.0), part * prior.band_spread))
    return terms
