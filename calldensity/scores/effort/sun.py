"""Sunrise and sunset at the recorders' places."""

import math
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Floats, Ints
from calldensity.scores.covariates import load_table, spelled
from calldensity.scores.effort.deployments import with_degrees
from calldensity.scores.groups import SUN_HOURS
from calldensity.scores.options import Options
from calldensity.scores.paths import site_key
from calldensity.scores.times import DAY, HOUR
from calldensity.tables import Headings

_STEP = HOUR // 2
_BEFORE, _AFTER = (abs(hours) * HOUR for hours in SUN_HOURS)
# Near a polar day, one sunrise follows another by up to 25 hours.
_LATEST = _AFTER + HOUR
_UNIX_DAY = 25567.5  # 1970-01-01 among PyEphem's dates
_J2000 = 10957.5  # 2000-01-01 12:00, in days from 1970
_MOST_HOURS_FROM_ZONE = 4.5


def _by_ephem(latitude: float, longitude: float, day: int) -> tuple[float, float, float, bool]:
    import ephem

    sun, observer = ephem.Sun(), ephem.Observer()
    observer.lat, observer.lon = math.radians(latitude), math.radians(longitude)
    # The almanacs' rule: the sun's upper edge is 34 minutes of arc under the horizon.
    observer.pressure, observer.horizon = 0, "-0:34"
    noon = observer.date = observer.next_transit(sun, start=_UNIX_DAY + day - longitude / 360)
    sun.compute(observer)
    up, found = bool(sun.alt + sun.radius > observer.horizon), []
    for find in (observer.previous_rising, observer.next_setting):
        try:
            found.append(float(find(sun)) if up else math.nan)
        except ephem.CircumpolarError:
            found.append(math.nan)
    rise, noon, set_ = ((np.array([found[0], noon, found[1]]) - _UNIX_DAY) * DAY).round().tolist()
    return rise, noon, set_, up


def _by_formulas(latitude: float, longitude: float, days: Ints) -> Floats:
    """The same for many days, by the Astronomical Almanac's short formulas for the sun's place."""

    def sun(time: Floats) -> tuple[Floats, Floats]:
        """Its hour angle in days, and the cosine of the hour angle at which it is on the horizon."""
        since = time - _J2000
        mean, anomaly = np.radians(280.460 + 0.9856474 * since), np.radians(357.528 + 0.9856003 * since)
        along = mean + np.radians(1.915 * np.sin(anomaly) + 0.020 * np.sin(2 * anomaly))
        tilt, north = np.radians(23.439 - 4e-7 * since), np.radians(latitude)
        ascension = np.arctan2(np.cos(tilt) * np.sin(along), np.cos(along))
        height = np.arcsin(np.sin(tilt) * np.sin(along))
        angle = (since + longitude / 360 + (mean - ascension) / math.tau + 0.5) % 1 - 0.5
        return angle, (np.sin(np.radians(-50 / 60)) - np.sin(north) * np.sin(height)) / (
            np.cos(north) * np.cos(height)
        )

    noon = days + 0.5 - longitude / 360
    noon = noon - sun(noon)[0]
    up, times = sun(noon)[1] < 1, []
    for side in (-1, 1):
        time = noon
        for _ in range(4):
            time = noon + side * np.arccos((cosine := sun(time)[1]).clip(-1, 1)) / math.tau
        times.append(np.where(up & (cosine > -1), time, np.nan))
    return np.array([*(np.array([times[0], noon, times[1]]) * DAY).round(), up])


@dataclass(frozen=True)
class Almanac:
    """Some days at one place, in Unix seconds. `rise` and `set` are NaN in polar day and night.

    >>> atlanta = Almanac.of(33.8, -84.4, np.array([14493]))
    >>> pd.to_datetime(atlanta.rise, unit="s").round("min")[0]
    Timestamp('2009-09-06 11:15:00')
    """

    rise: Floats
    noon: Floats
    set: Floats
    up_at_noon: Floats

    @classmethod
    def of(cls, latitude: float, longitude: float, days: Ints) -> "Almanac":
        """`days` count from 1970, by the sun at that longitude."""
        # PyEphem is not made for every Python. Where it is, its seconds keep a saved review's blocks as cut.
        if find_spec("ephem") is None:
            return cls(*_by_formulas(latitude, longitude, days))
        return cls(*np.array([_by_ephem(latitude, longitude, day) for day in days.tolist()], np.float64).T)

    def marks(self) -> Floats:
        """The times at which any of `labels` can change."""
        marks = [self.noon[np.isnan(self.rise + self.set)]]
        for events in (self.rise, self.set):
            events = events[~np.isnan(events)]
            last = events[np.diff(events, append=np.inf) > _BEFORE + _LATEST]
            marks += [(events[:, None] + np.arange(-_BEFORE, _AFTER, _STEP)).ravel(), last + _LATEST]
        return np.unique(np.concatenate(marks))

    def labels(self, time: Floats) -> Floats:
        """For each time: the half hours from sunrise and from sunset, in hours, and 1 if the sun is up."""
        columns = []
        for events in (self.rise, self.set):
            events = np.append(-np.inf, events[~np.isnan(events)])
            since = time - events[np.searchsorted(events, time + _BEFORE, side="right") - 1]
            steps = np.minimum(since, _AFTER - 1) // _STEP * _STEP
            columns.append(np.where(since < _LATEST, steps / HOUR, np.nan))
        turns = np.concatenate([self.rise, self.noon, self.set])
        up = np.concatenate([np.ones(len(self.rise)), self.up_at_noon, np.zeros(len(self.set))])
        order = np.argsort(turns)
        return np.column_stack([*columns, up[order][np.searchsorted(turns[order], time, side="right") - 1]])


def check_longitude(longitude: Floats, time: "pd.Series[pd.Timestamp]") -> None:
    """A west longitude without its minus sign would turn night into day."""
    offset = time.dropna().iloc[0].utcoffset()
    hours = offset.total_seconds() / HOUR if offset else 0
    apart = np.abs((longitude / 15 - hours + 12) % 24 - 12)
    if str(time.dt.tz) != "UTC" and apart.max() > _MOST_HOURS_FROM_ZONE:
        raise ValueError(
            f"The longitude {longitude[apart.argmax()]:g} lies {apart.max():.0f} hours from the time zone "
            f"{time.dt.tz}. The latitude comes first, and west and south are negative."
        )


def places_of(blocks: pd.DataFrame, options: Options) -> Floats:
    """Each block's latitude and longitude. Without a place, they are among its covariates."""
    if isinstance(place := options.place, tuple):
        return np.tile(place, (len(blocks), 1))
    if place is None:
        return blocks[["latitude", "longitude"]].to_numpy(np.float64)
    headings = Headings(("site", "latitude", "longitude"), needed=["site"])
    chunk = with_degrees(load_table(place, headings, options.encoding).under(headings))
    table, title = chunk.table.filter(list(headings.wanted)), chunk.title
    if table.shape[1] < 3:
        raise ValueError(f"{title} needs the columns site, latitude and longitude.")
    if "site" not in blocks:
        raise ValueError(f"The places are by site, so say where those come from: {option(site='folder')}.")
    table = table.assign(site=spelled(table["site"]).map(site_key)).drop_duplicates()
    problem = "a site has more than one place. Keep one for each."
    chunk.holding(table).refuse(table["site"].duplicated(keep=False).to_numpy(), problem)
    codes, sites = pd.factorize(spelled(blocks["site"]))
    if ((rows := pd.Index(table["site"]).get_indexer(sites.map(site_key))) < 0).any():
        raise ValueError(f"{title} has no row for the site {sites[rows.argmin()]!r}. Add one.")
    return np.asarray(table[["latitude", "longitude"]].to_numpy(np.float64)[rows[codes]])
