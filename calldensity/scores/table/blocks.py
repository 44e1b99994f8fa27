"""Blocks: the analysed windows of one recording that share a local hour and every covariate.

They are made from the rows or from a grid, and then cut by the hour and by the sun.
"""

import datetime
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from calldensity.advice import ask, option
from calldensity.arrays import Array, Bools, Floats, Ints, places, run_heads, run_lengths
from calldensity.scores.covariates import add_columns, compact, twin_spellings, with_site
from calldensity.scores.effort.recordings import Recordings
from calldensity.scores.effort.sun import Almanac, check_longitude, places_of
from calldensity.scores.effort.windows import Grid, RowCensus
from calldensity.scores.groups import SUN_COLUMNS
from calldensity.scores.options import MAX_BLOCKS, Options
from calldensity.scores.store import Table
from calldensity.scores.times import (
    DAY,
    HOUR,
    Spans,
    assumed_clock,
    from_seconds,
    name_times,
    past_the_hour,
    to_seconds,
    window_keys,
)

Turns = Callable[[Spans, Floats], tuple[Ints, Floats, Array]]
"""For some stretches and their lengths: each one's start and the moments at which its labels may change.

Those come in order, as the stretch, the seconds into it, and a row of labels.
"""


class Slots(NamedTuple):
    """On a grid, each block is `size` windows from window `first` of a recording of `duration` seconds."""

    grid: Grid
    first: Ints
    size: Ints
    duration: Floats

    def window(self, block: Ints, index: Ints) -> tuple[Floats, Floats]:
        """The start and length of windows that have no row to give them."""
        start = self.grid.start(index)
        return start, np.minimum(self.grid.window, self.duration[block] - start)


@dataclass(frozen=True)
class Layout:
    """The blocks, their listed rows and, if unlisted windows are counted, the grid."""

    blocks: pd.DataFrame
    table: Table
    slots: Slots | None
    begin: Floats
    """The second in its recording at which each block has its `time`."""
    resumed: Spans
    """Where a recording's clock jumps, as a HARP's does."""

    @cached_property
    def recording(self) -> Ints:
        """Each block's file, as its place in sorted order."""
        return np.asarray(self.blocks["file"].array.codes, np.int64)

    @cached_property
    def files(self) -> "pd.Index[str]":
        return self.blocks["file"].array.categories  # type: ignore[no-any-return]

    def in_order(self, kept: Bools) -> Ints:
        return np.flatnonzero(kept)[np.lexsort((self.begin[kept], self.recording[kept]))]

    def take(self, rows: Ints) -> "Layout":
        """These blocks, in this order."""
        blocks, slots = self.blocks.take(rows).reset_index(drop=True), self.slots
        used = np.bincount(self.recording[rows], minlength=len(self.files)) > 0
        file, block = np.where(used, np.cumsum(used) - 1, -1), np.full(len(self.blocks), -1)
        block[rows], recording = np.arange(len(rows)), file[self.recording[rows]]
        if not used.all():
            blocks["file"] = pd.Categorical.from_codes(recording, self.files[used])
        slots = slots and Slots(slots.grid, slots.first[rows], slots.size[rows], slots.duration[rows])
        return Layout(
            blocks, self.table.moved(block, recording), slots, self.begin[rows], self.resumed.moved(file)
        )

    def time_of(self, block: Ints, start: Floats) -> "pd.Series[pd.Timestamp]":
        if "time" not in self.blocks:
            return pd.Series(pd.NaT, range(len(block)), "datetime64[us, UTC]")
        seconds = to_seconds(self.blocks["time"])[block] + np.nan_to_num(start - self.begin[block])
        # Within its hour, a block may run over the gaps of a duty cycle.
        offset, time = self.resumed.holding(self.recording[block], np.nan_to_num(start))
        later = np.where(offset > self.begin[block], time + start - offset, np.nan)
        return from_seconds(np.fmax(seconds, later), self.blocks["time"].dt.tz)

    def cut(self, last: Floats, turns: Turns) -> tuple["Layout", Array]:
        """The blocks cut wherever their labels change, up to their `last` starts; and those labels."""
        spans, slots = self._unbroken(last), self.slots
        goes_on = np.append(np.diff(spans.owner) == 0, False)
        end = np.where(goes_on, np.roll(spans.offset, -1) - 1e-3, last[spans.owner])
        row, into, labels = turns(spans, end - spans.offset)
        heads = run_heads(spans.owner[row], *np.nan_to_num(labels, nan=np.inf).T)
        if len(heads) > MAX_BLOCKS:
            raise ValueError(f"These scores make {len(heads):,} blocks; the limit is {MAX_BLOCKS:,}.")
        if len(heads) == len(self.blocks):
            return self, labels[heads]
        owner, offset, time = spans.take(row[heads])
        edge = offset + into[heads]
        if slots:
            stop = (slots.first + slots.size)[owner]
            first = np.clip(slots.grid.first_from(edge), slots.first[owner], stop)
            size = np.where(np.append(np.diff(owner) == 0, False), np.roll(first, -1), stop) - first
            slots = Slots(slots.grid, first, size, slots.duration[owner])
            # Halfway between windows, so that a rounded start cannot fall on the wrong side.
            edge = (first - 0.5) * slots.grid.hop
        keys = window_keys(owner, edge.clip(min=0))

        def span(batch: Table) -> Ints:
            return (
                np.searchsorted(keys, window_keys(batch.spread(batch.block), batch.read("start")), "right")
                - 1
            )

        table = self.table.split(span, None if slots else Table.numbers)
        begin = slots.grid.start(slots.first) if slots else table.by_block("start", np.fmin, len(keys))
        blocks = self.blocks.take(owner).reset_index(drop=True)
        blocks["time"] = from_seconds(time + begin - offset, blocks["time"].dt.tz)
        pieces = replace(self, blocks=blocks, table=table, slots=slots, begin=begin)
        rows = pieces.in_order(slots.size > 0 if slots else ~np.isnan(begin))
        return pieces.take(rows), labels[heads[rows]]

    def _unbroken(self, last: Floats) -> Spans:
        """Each block's stretches between the jumps of its recording's clock."""
        keys = window_keys(self.resumed.owner, self.resumed.offset)
        first, stop = (
            np.searchsorted(keys, window_keys(self.recording, one), "right") for one in (self.begin, last)
        )
        block, count = np.arange(len(last)), (stop - first).clip(min=0)
        later = self.resumed.take(first.repeat(count) + places(count))._replace(owner=block.repeat(count))
        return Spans(block, self.begin, to_seconds(self.blocks["time"])).joined(later)


def numbered(hop: float, batch: Table) -> Ints:
    """Number the windows where there is no grid, so that only neighbours differ by 1."""
    start, heads = batch.read("start") / hop, batch.heads[run_heads(batch.species, batch.recording)]
    index = np.cumsum(np.rint(np.diff(start, prepend=0)).astype(np.int64).clip(min=1))
    first = np.rint(start[heads]).astype(np.int64) - index[heads]
    return np.asarray(index + np.repeat(first, run_lengths(heads, len(start))))


class Arranger:
    """Makes blocks from the rows where they are all there, else from a grid.

    `recording` is that of each file that the scores name. `kept` marks the recordings that are effort.
    """

    def __init__(self, survey: RowCensus, recordings: Recordings, recording: Ints, notes: list[str]) -> None:
        self.survey, self.ingest, self.recordings, self.notes = survey, survey.ingest, recordings, notes
        self.of_file, self.of_part = recording, recording[survey.ingest.part_file]
        names = pd.Index(recordings.files, dtype=str)
        self.by_name = names.argsort()
        self.files = pd.Categorical.from_codes(np.argsort(self.by_name), names.take(self.by_name))
        self.assumed_clock = ""

    def from_rows(self, hop: float, kept: Bools) -> Layout:
        survey, ingest, recording, hop = self.survey, self.ingest, self.of_part, hop if hop > 0 else 1
        table, begin, own = survey.table, survey.first_start, ~np.isnan(self.ingest.began)
        unbroken = not ingest.unusable and all(abs(step - hop) < hop / 4 for step in survey.steps)
        if unbroken and len(begin) == len(ingest.files):
            table = replace(table, first=np.rint(begin / hop).astype(np.int64)[table.block])
        else:

            def usable(batch: Table) -> Ints:
                return np.where(np.isnan(batch.read("score")), -1, batch.spread(batch.block))

            table = table.split(usable, partial(numbered, hop))
            begin = table.by_block("start", np.fmin, len(begin)) if ingest.unusable else begin
        clock = self._clock(np.bincount(recording, ~own, len(kept)) > 0, np.full(len(kept), np.nan))
        offset, time = clock.holding(recording, np.nan_to_num(begin))
        time = np.where(own, ingest.began - survey.first_start, time - offset) + begin
        resumed = ingest.clock.moved(self.of_file).joined(clock.take(clock.offset > 0))
        # A part with times of its own is within one hour already.
        last, occupied = np.where(own, begin, survey.last_start), kept[recording] & ~np.isnan(begin)
        return self._finish(
            Layout(ingest.covariates, table, None, begin, resumed), recording, time, last, occupied
        )

    def from_grid(self, grid: Grid, duration: Floats, kept: Bools) -> Layout:
        # When each recording began, where its rows' times agree on that.
        earliest, latest, time = np.full((3, len(kept)), np.nan)
        for bound, reduce in ((earliest, np.fmin), (latest, np.fmax)):
            reduce.at(bound, self.of_part, self.ingest.began - self.survey.first_start)
        clock = self._clock(kept, np.where(latest - earliest < 1, earliest, np.nan))
        time[clock.owner[clock.offset == 0]] = clock.time[clock.offset == 0]
        size, table = grid.count(duration), self.survey.table
        table = replace(table, block=self.of_part.astype(np.int32)[table.block])
        slots = Slots(grid, np.zeros_like(size), size, duration)
        layout = Layout(self._by_recording(), table, slots, np.zeros(len(size)), clock.take(clock.offset > 0))
        return self._finish(layout, np.arange(len(size)), time, grid.start(size - 1), kept & (size > 0))

    def _by_recording(self) -> pd.DataFrame:
        """The scores' own covariates. An unlisted window has no value for one that varies in its file."""
        covariates, (heard, first) = self.ingest.covariates, np.unique(self.of_part, return_index=True)
        if len(heard) < len(covariates):
            counts = covariates.groupby(self.of_part).nunique(dropna=False)
            self.ingest.varying.update(counts.columns[counts.max() > 1])
        steady = covariates.drop(columns=list(self.ingest.varying), errors="ignore")
        return steady.take(first).set_axis(heard).reindex(range(len(self.files)))

    def _clock(self, wanted: Bools, anchors: Floats) -> Spans:
        """Times from headers or the recordings table, else from the rows, else from names."""
        known, options = self.recordings.spans, self.ingest.options
        others = np.flatnonzero(wanted & (np.bincount(known.owner, minlength=len(wanted)) == 0))
        time = anchors[others]
        if options.timezone and (unknown := np.isnan(time)).any():
            names = pd.Series(self.files.categories.take(self.files.codes[others[unknown]]))
            time[unknown] = name_times(names, options.timezone, options.clock, self.notes)
            self.assumed_clock = assumed_clock(names, options)
        found = Spans(others, np.zeros(len(others)), time).take(~np.isnan(time))
        return known.take(wanted[known.owner]).joined(found)

    def _finish(self, layout: Layout, recording: Ints, time: Floats, last: Floats, occupied: Bools) -> Layout:
        """Give each block its file, time and site. Keep the occupied, and cut them by the hour."""
        if not occupied.any():
            raise ValueError("No analysed window is left: the recordings are unreadable or shorter than one.")
        options, local = self.ingest.options, self.ingest.zone or datetime.UTC
        times = {} if np.isnan(time).all() else {"time": from_seconds(time, local)}
        blocks = pd.DataFrame(
            {
                "file": self.files.take(recording),
                **times,
                **{name: layout.blocks[name] for name in layout.blocks.columns},
            }
        )
        blocks = add_columns(blocks, self.recordings.covariates, recording, "the recordings")
        layout = replace(layout, blocks=blocks, resumed=layout.resumed.moved(self.files.codes))
        layout = layout.take(rows := layout.in_order(occupied))
        sited = self.recordings.sited and isinstance(options.site, str | int)
        blocks = with_site(layout.blocks, None if sited else options.site, options.encoding)
        for name in blocks.columns[1:]:
            # Letter case must not split a site or a habitat in two.
            if twins := twin_spellings(blocks[name]):
                blocks[name] = compact(blocks[name].astype(object).replace(twins))
                self.notes.append("In {}, {} was taken for {}.".format(name, *min(twins.items())))
        if varying := sorted(self.ingest.varying):
            self.notes.append(
                f"These columns vary within a recording, and were not used: {', '.join(varying)}."
            )
        layout = replace(layout, blocks=blocks)
        return layout.cut(last[rows], partial(_hours, local))[0] if times else layout


def _hours(local: datetime.tzinfo, spans: Spans, length: Floats) -> tuple[Ints, Floats, Array]:
    past = past_the_hour(spans.time, local)
    count = np.nan_to_num((past + length.clip(min=0)) // HOUR).astype(np.int64) + 1
    if count.sum() > 4 * MAX_BLOCKS:
        raise ValueError(f"The recordings span {count.sum():,} hours; the limit is {MAX_BLOCKS:,} blocks.")
    row, since = np.repeat(np.arange(len(count)), count), places(count) * HOUR
    return row, np.where(since > 0, since - past[row], 0), (np.rint(spans.time - past)[row] + since)[:, None]


def with_sun(layout: Layout, options: Options) -> Layout:
    """The blocks, cut so that each has one value of the `SUN_COLUMNS`."""
    blocks, slots = layout.blocks, layout.slots
    if "time" not in blocks:
        raise ask("A place needs the recordings' times.", {"they are in the names": option("timezone")})
    if taken := [name for name in SUN_COLUMNS if name in blocks]:
        raise ValueError(
            f"{taken[0]!r} could mean your own column or the one that a place adds. Rename yours."
        )
    coordinates = places_of(blocks, options)
    known = ~np.isnan(coordinates).any(axis=1) & blocks["time"].notna().to_numpy()
    if not known.any():
        raise ValueError("No recording has a latitude, a longitude and a time.")
    check_longitude(coordinates[known, 1], blocks["time"])
    if slots:
        last = slots.grid.start(slots.first + slots.size - 1)
    else:
        last = layout.table.by_block("start", np.fmax, len(blocks))
    placed = replace(layout, blocks=blocks.assign(latitude=coordinates[:, 0], longitude=coordinates[:, 1]))
    layout, labels = placed.cut(last, partial(_half_hours, np.where(known[:, None], coordinates, np.nan)))
    up = pd.Categorical.from_codes(np.nan_to_num(labels[:, 2], nan=-1).astype(int), pd.Index(["down", "up"]))
    return replace(
        layout, blocks=layout.blocks.assign(from_sunrise=labels[:, 0], from_sunset=labels[:, 1], sun=up)
    )


def _half_hours(coordinates: Floats, spans: Spans, length: Floats) -> tuple[Ints, Floats, Array]:
    """`coordinates` are each block's, or NaN."""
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
    return row[order], into[order], labels[order]
