"""Blocks that are cut at each half hour from sunrise and sunset."""

from dataclasses import replace

import numpy as np
import pandas as pd

from calldensity.advice import ask, option
from calldensity.arrays import Array, Floats, Ints, places, run_heads
from calldensity.scores.effort.recordings import Spans
from calldensity.scores.effort.sun import Almanac, check_longitude, coordinates_of
from calldensity.scores.effort.windows import window_keys
from calldensity.scores.groups import SUN_COLUMNS
from calldensity.scores.options import MAX_BLOCKS, Options
from calldensity.scores.store import Table
from calldensity.scores.table.blocks import Layout, Slots, numbered
from calldensity.scores.times import DAY, from_seconds, to_seconds


def with_sun(layout: Layout, hop: float, resumed: Spans, options: Options) -> Layout:
    """The blocks, cut so that each has one value of the `SUN_COLUMNS`.

    `resumed` has the time at which a recording went on after each gap.
    """
    blocks, slots, hop = layout.blocks, layout.slots, hop if hop > 0 else 1
    if "time" not in blocks:
        raise ask("A place needs the recordings' times.", {"they are in the names": option("timezone")})
    if taken := [name for name in SUN_COLUMNS if name in blocks]:
        raise ValueError(
            f"{taken[0]!r} could mean your own column or the one that a place adds. Rename yours."
        )
    coordinates = coordinates_of(blocks, options)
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
    blocks["latitude"], blocks["longitude"] = coordinates[spans.owner].T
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
