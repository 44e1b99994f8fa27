"""Sunrise and sunset at the recorders' places, and blocks that are cut at each half hour from them."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from calldensity.arrays import Array, Floats, Ints, places, run_heads
from calldensity.scores.blocks import Layout, Slots, numbered
from calldensity.scores.covariates import spelled
from calldensity.scores.deployments import load_fields, site_key
from calldensity.scores.groups import SUN_COLUMNS, SUN_HOURS
from calldensity.scores.options import MAX_BLOCKS, Place
from calldensity.scores.recordings import Spans
from calldensity.scores.store import Table
from calldensity.scores.times import DAY, HOUR, from_seconds, to_seconds
from calldensity.scores.windows import window_keys

_STEP = HOUR // 2
_BEFORE, _AFTER = (abs(hours) * HOUR for hours in SUN_HOURS)
# Near a polar day, one sunrise follows another by up to 25 hours.
_LATEST = _AFTER + HOUR
_UNIX_DAY = 25567.5  # 1970-01-01 among PyEphem's dates
_MOST_HOURS_FROM_ZONE = 4.5


@lru_cache(2**16)
def _day(latitude: float, longitude: float, day: int) -> tuple[float, float, float, bool]:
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
        return cls(*np.array([_day(latitude, longitude, day) for day in days.tolist()], np.float64).T)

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


def coordinates_of(blocks: pd.DataFrame, place: Place | None) -> Floats:
    """Each block's latitude and longitude. Without `place`, they are among its covariates."""
    if isinstance(place, tuple):
        return np.tile(place, (len(blocks), 1))
    if place is None:
        return blocks[["latitude", "longitude"]].to_numpy(np.float64)
    chunk = load_fields(place, ("site", "latitude", "longitude"), "The table of places")
    table, title = chunk.table.filter(["site", "latitude", "longitude"]), chunk.origins.titles[0]
    if table.shape[1] < 3:
        raise ValueError(f"{title} needs the columns site, latitude and longitude.")
    if "site" not in blocks:
        raise ValueError("The places are by site, so say where the sites come from, as in site='folder'.")
    table = table.assign(site=spelled(table["site"]).map(site_key)).drop_duplicates()
    problem = "a site has more than one place. Keep one for each."
    chunk.holding(table).refuse(table["site"].duplicated(keep=False).to_numpy(), problem)
    codes, sites = pd.factorize(spelled(blocks["site"]))
    if ((rows := pd.Index(table["site"]).get_indexer(sites.map(site_key))) < 0).any():
        raise ValueError(f"{title} has no row for the site {sites[rows.argmin()]!r}. Add one.")
    return np.asarray(table[["latitude", "longitude"]].to_numpy(np.float64)[rows[codes]])


def with_sun(layout: Layout, hop: float, resumed: Spans, place: Place | None) -> Layout:
    """The blocks, cut so that each has one value of the `SUN_COLUMNS`.

    `resumed` has the time at which a recording went on after each gap.
    """
    blocks, slots, hop = layout.blocks, layout.slots, hop if hop > 0 else 1
    if "time" not in blocks:
        raise ValueError("place= needs the recordings' times. Pass timezone= to read them from the names.")
    if taken := [name for name in SUN_COLUMNS if name in blocks]:
        raise ValueError(
            f"{taken[0]!r} could mean your own column or the one that place= adds. Rename yours."
        )
    coordinates = coordinates_of(blocks, place)
    known = ~np.isnan(coordinates).any(axis=1) & blocks["time"].notna().to_numpy()
    if not known.any():
        raise ValueError("No recording has a latitude, a longitude and a time.")
    check_longitude(coordinates[known, 1], blocks["time"])
    spans, length = _unbroken(layout, resumed)
    spans, labels = _cut(spans, length, np.where(known[:, None], coordinates, np.nan))
    if slots:
        stop = (slots.first + slots.size)[spans.owner]
        first = np.clip(slots.grid.first_from(spans.offset), slots.first[spans.owner], stop)
        size = np.where(np.append(np.diff(spans.owner) == 0, False), np.roll(first, -1), stop) - first
        slots = Slots(slots.grid, first, size, slots.duration[spans.owner])
        begin, occupied, edge = slots.grid.start(first), size > 0, (first - 0.5) * slots.grid.hop
    else:
        edge = spans.offset
    keys = window_keys(spans.owner, edge.clip(min=0))

    def span(batch: Table) -> Ints:
        own = window_keys(batch.spread(batch.block), batch.read("start"))
        return np.searchsorted(keys, own, side="right") - 1

    table = layout.table.split(span, None if slots else lambda batch: numbered(hop, batch))
    if not slots:
        begin = _each_block(table, np.fmin, len(keys))
        occupied = ~np.isnan(begin)
    blocks = blocks.iloc[spans.owner].reset_index(drop=True)
    blocks["time"] = from_seconds(spans.time + begin - spans.offset, blocks["time"].dt.tz)
    up = pd.Categorical.from_codes(np.nan_to_num(labels[:, 2], nan=-1).astype(int), pd.Index(["down", "up"]))
    blocks = blocks.assign(from_sunrise=labels[:, 0], from_sunset=labels[:, 1], sun=up)
    rows = np.flatnonzero(occupied)
    cut = Layout(blocks, table, slots)
    return cut.take(rows[np.lexsort((begin[rows], cut.recording[rows]))])


def _each_block(table: Table, reduce: np.ufunc, blocks: int) -> Floats:
    reduce.at(starts := np.full(blocks, np.nan), table.block, table.each("start", reduce))
    return starts


def _unbroken(layout: Layout, resumed: Spans) -> tuple[Spans, Floats]:
    """Each block's unbroken stretches, and the seconds from their first start to their last."""
    count = len(layout.blocks)
    if slots := layout.slots:
        begin, last = slots.grid.start(slots.first), slots.grid.start(slots.first + slots.size - 1)
    else:
        begin, last = (_each_block(layout.table, reduce, count) for reduce in (np.fmin, np.fmax))
    keys = window_keys(layout.recording, begin)
    block = np.searchsorted(keys, window_keys(resumed.owner, resumed.offset), side="right") - 1
    inside = (layout.recording[block] == resumed.owner) & (resumed.offset > begin[block])
    inside &= resumed.offset <= last[block]
    owner, offset = np.append(np.arange(count), block[inside]), np.append(begin, resumed.offset[inside])
    time, order = (
        np.append(to_seconds(layout.blocks["time"]), resumed.time[inside]),
        np.lexsort((offset, owner)),
    )
    owner, offset = owner[order], offset[order]
    end = np.where(np.append(np.diff(owner) == 0, False), np.roll(offset, -1) - 1e-3, last[owner])
    return Spans(owner, offset, time[order]), end - offset


def _cut(spans: Spans, length: Floats, coordinates: Floats) -> tuple[Spans, Floats]:
    """The stretches cut wherever their labels change, with those. `coordinates` are each owner's, or NaN."""
    unknown = np.flatnonzero(np.isnan(coordinates[spans.owner, 0]))
    parts: list[tuple[Array, ...]] = [(unknown, np.zeros(len(unknown)), np.full((len(unknown), 3), np.nan))]
    by_place = pd.DataFrame(coordinates[spans.owner]).groupby([0, 1]).indices
    for own in map(np.asarray, by_place.values()):
        (latitude, longitude), time = coordinates[spans.owner[own[0]]].tolist(), spans.time[own]
        days = np.unique((time + longitude / 360 * DAY) // DAY).astype(np.int64)
        almanac = Almanac.of(latitude, longitude, np.unique(days[:, None] + np.arange(-2, 2)))
        marks = almanac.marks()
        first, stop = np.searchsorted(marks, [time, time + length[own]], side="right")
        row, nth = np.repeat(np.arange(len(own)), stop - first + 1), places(stop - first + 1)
        at = np.where(nth > 0, marks[first[row] + nth - 1], time[row])
        parts.append((own[row], at - time[row], almanac.labels(at)))
    row, into, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(row, kind="stable")
    kept = order[run_heads(spans.owner[row[order]], *np.nan_to_num(labels[order], nan=np.inf).T)]
    if len(kept) > MAX_BLOCKS:
        raise ValueError(f"Times from the sun make {len(kept):,} blocks; the limit is {MAX_BLOCKS:,}.")
    row, into = row[kept], into[kept]
    cut = replace(spans, owner=spans.owner[row], offset=spans.offset[row] + into, time=spans.time[row] + into)
    return cut, labels[kept]
