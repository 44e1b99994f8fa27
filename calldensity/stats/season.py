"""A season's extent, from the weeks in which occurrence reaches a level."""

from dataclasses import dataclass

import numpy as np

from calldensity.arrays import Bools, Floats, Ints

DEFAULT_FIRST_MONTH = 8


@dataclass(frozen=True, eq=False)
class Crossings:
    """One value for each series. Weeks are indices, and mean nothing where no season is `found`."""

    found: Bools
    first: Ints
    last: Ints
    peak_week: Ints
    peak: Floats
    start_cut: Bools
    end_cut: Bools


def crossings(weekly: Floats, level: float) -> Crossings:
    """Where each row first and last reaches the level. Columns are consecutive weeks, NaN if unrecorded.

    An end is cut if the week beyond it was not recorded, so that the season may have gone on unheard.

    Examples
    --------
    >>> season = crossings(np.array([[0.0, 0.2, np.nan, 0.005, 0.6]]), 0.01)
    >>> season.first, season.last, season.start_cut, season.end_cut
    (array([1]), array([4]), array([False]), array([ True]))
    """
    reached = weekly >= level
    found = np.asarray(reached.any(axis=1))
    first = reached.argmax(axis=1)
    last = weekly.shape[1] - 1 - reached[:, ::-1].argmax(axis=1)
    rows = np.arange(len(weekly))
    unrecorded = np.pad(np.isnan(weekly), ((0, 0), (1, 1)), constant_values=True)
    peak_week = np.where(np.isnan(weekly), -np.inf, weekly).argmax(axis=1)
    start_cut, end_cut = found & unrecorded[rows, first], found & unrecorded[rows, last + 2]
    return Crossings(found, first, last, peak_week, weekly[rows, peak_week], start_cut, end_cut)


def quiet_month(day_of_year: Ints, weekly: Floats, level: float) -> int:
    """The month that starts half a year from the middle of the calling, where years are best divided.

    Examples
    --------
    >>> quiet_month(np.array([350, 30, 75]), np.array([0.1, 0.9, 0.1]), 0.01)
    8
    """
    middle = np.sum(np.where(weekly >= level, weekly, 0) * np.exp(2j * np.pi * day_of_year / 365.25))
    return round(float(np.angle(-middle)) * 6 / np.pi) % 12 + 1 if middle else DEFAULT_FIRST_MONTH
