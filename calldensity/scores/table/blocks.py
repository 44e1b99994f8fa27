"""Blocks: the analysed windows of one recording that share a local hour and every covariate."""

import datetime
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints, places, run_heads, run_lengths
from calldensity.scores.covariates import add_columns, compact, twin_spellings, with_site
from calldensity.scores.effort.recordings import Recordings, Spans
from calldensity.scores.effort.windows import Grid, RowCensus, window_keys
from calldensity.scores.options import MAX_BLOCKS
from calldensity.scores.store import Table
from calldensity.scores.times import HOUR, either_clock, from_seconds, name_times, past_the_hour, zone


@dataclass(frozen=True)
class Slots:
    """On a grid, each block is `size` windows from window `first` of a recording of `duration` seconds."""

    grid: Grid
    first: Ints
    size: Ints
    duration: Floats


@dataclass(frozen=True)
class Layout:
    """The blocks, their listed rows and, if unlisted windows are counted, the grid."""

    blocks: pd.DataFrame
    table: Table
    slots: Slots | None

    @property
    def recording(self) -> Ints:
        """Each block's file, as its place in sorted order."""
        return np.asarray(self.blocks["file"].cat.codes, np.int64)

    def take(self, rows: Ints) -> "Layout":
        """These blocks, in this order."""
        blocks, slots = self.blocks.iloc[rows].reset_index(drop=True), self.slots
        blocks["file"] = blocks["file"].cat.remove_unused_categories()
        mapping = np.full(len(self.blocks), -1)
        mapping[rows] = np.arange(len(rows))
        table = self.table.moved(mapping, np.asarray(blocks["file"].cat.codes))
        slots = slots and Slots(slots.grid, slots.first[rows], slots.size[rows], slots.duration[rows])
        return Layout(blocks, table, slots)


def numbered(hop: float, batch: Table) -> Ints:
    """Number the windows where there is no grid, so that only neighbours differ by 1."""
    start, heads = batch.read("start") / hop, batch.heads[run_heads(batch.species, batch.recording)]
    index = np.cumsum(np.rint(np.diff(start, prepend=0)).astype(np.int64).clip(min=1))
    first = np.rint(start[heads]).astype(np.int64) - index[heads]
    return np.asarray(index + np.repeat(first, run_lengths(heads, len(start))))


class Arranger:
    """Arranges the windows into blocks: from the rows where they are all there, else from a grid.

    `recording` is that of each file that the scores name. `kept` marks the recordings that are effort.
    """

    def __init__(self, survey: RowCensus, recordings: Recordings, recording: Ints, notes: list[str]) -> None:
        self.survey, self.ingest, self.recordings, self.notes = survey, survey.ingest, recordings, notes
        self.recording = recording[survey.ingest.part_file]
        self.local = survey.ingest.zone or (zone("UTC") if len(recordings.spans.owner) else None)
        self.either_clock = False

    def from_rows(self, hop: float, kept: Bools) -> Layout:
        survey, began, table = self.survey, self.ingest.began, self.survey.table
        own = ~np.isnan(began)
        whole = self._spans(np.unique(self.recording[~own]), np.full(len(kept), np.nan))
        first, stop = (np.searchsorted(whole.owner, self.recording, side=side) for side in ("left", "right"))
        count = np.where(own, 1, stop - first)
        part = np.repeat(np.arange(len(count)), count)
        row = np.where(own[part], -1, first[part] + places(count))
        offset = np.where(own[part], survey.first_start[part], np.append(whole.offset, 0)[row])
        time = np.where(own[part], began[part], np.append(whole.time, 0)[row])
        # A part with times of its own is within one hour already.
        end = np.where(own, survey.first_start, survey.last_start)
        spans, hop = _by_hour(Spans(part, offset, time), end, self.local), hop if hop > 0 else 1
        unbroken = all(abs(step - hop) < hop / 4 for step in survey.steps)
        unbroken &= not (self.ingest.unreadable_rows or self.ingest.remainders)
        if unbroken and len(spans.owner) == len(began) == len(self.ingest.files):
            earliest = survey.first_start
            table = replace(table, first=np.rint(earliest / hop).astype(np.int64)[table.block])
        else:
            keys = _keys(spans)

            def span(batch: Table) -> Ints:
                return np.where(np.isnan(batch.read("score")), -1, _span_of(keys, batch))

            table, earliest = table.split(span, partial(numbered, hop)), np.full(len(spans.owner), np.inf)
            np.minimum.at(earliest, table.block, table.each("start", np.minimum))
        recording = self.recording[spans.owner]
        occupied = np.isfinite(earliest) & kept[recording]
        unfinished = Layout(self.ingest.covariates.iloc[spans.owner], table, None)
        return self._finish(unfinished, recording, spans, np.where(occupied, earliest, 0), occupied)

    def from_grid(self, grid: Grid, duration: Floats, kept: Bools) -> Layout:
        # When each recording began, where its rows' times agree on that.
        anchors = np.full(len(kept), np.nan)
        if "time" in self.ingest.columns:
            by_part = pd.Series(self.ingest.began - self.survey.first_start)
            began = by_part.groupby(self.recording).agg(["min", "max"])
            anchors[began.index] = began["min"].where(began["max"] - began["min"] < 1)
        spans = _by_hour(self._spans(np.flatnonzero(kept), anchors), duration, self.local)
        total = grid.count(duration)[spans.owner]
        first = np.minimum(grid.first_from(spans.offset), total)
        goes_on = np.append(spans.owner[1:] == spans.owner[:-1], False)
        size = np.where(goes_on, np.roll(first, -1), total) - first
        table = self.survey.table
        table = replace(table, block=self.recording.astype(np.int32)[table.block])
        table = table if kept[self.recording].all() else table.take(kept[table.block])
        if len(spans.owner) == kept.sum():
            table = replace(table, block=np.searchsorted(spans.owner, table.block))
        else:
            # Halfway between windows, so that a rounded start cannot fall into the wrong hour.
            keys = _keys(replace(spans, offset=(first - 0.5) * grid.hop))
            table = table.split(partial(_span_of, keys))
        slots = Slots(grid, first, size, duration[spans.owner])
        unfinished = Layout(self._by_recording().reindex(spans.owner), table, slots)
        return self._finish(unfinished, spans.owner, spans, grid.start(first), size > 0)

    def _by_recording(self) -> pd.DataFrame:
        """The scores' own covariates. An unlisted window has no value for one that varies in its file."""
        covariates = self.ingest.covariates
        grouped = covariates.groupby(self.recording)
        varying = [name for name in covariates.columns if grouped[name].nunique(dropna=False).max() > 1]
        self.ingest.varying.update(varying)
        known = covariates.drop(columns=varying).set_axis(self.recording)
        return known[~known.index.duplicated()]

    def _spans(self, owners: Ints, anchors: Floats) -> Spans:
        """Times from headers or the recordings table, else from the rows, else from names."""
        known, options = self.recordings.spans, self.ingest.options
        used, others = np.isin(known.owner, owners), np.setdiff1d(owners, known.owner, assume_unique=True)
        time = anchors[others]
        if options.timezone and (unknown := np.isnan(time)).any():
            names = pd.Series([self.recordings.files[at] for at in others[unknown].tolist()], dtype=str)
            time[unknown] = name_times(names, options.timezone, options.clock, self.notes)
            self.either_clock = either_clock(names, options)
        order = np.argsort(owner := np.concatenate([others, known.owner[used]]), kind="stable")
        offset = np.concatenate([np.zeros(len(others)), known.offset[used]])
        return Spans(owner[order], offset[order], np.concatenate([time, known.time[used]])[order])

    def _finish(
        self, layout: Layout, recording: Ints, spans: Spans, offset: Floats, occupied: Bools
    ) -> Layout:
        """Give each span its file, time and site. Keep the occupied, by file and first window's `offset`."""
        rows = np.flatnonzero(occupied)
        if not len(rows):
            raise ValueError("No analysed window is left: the recordings are unreadable or shorter than one.")
        if len(rows) > MAX_BLOCKS:
            raise ValueError(f"These scores make {len(rows):,} blocks; the limit is {MAX_BLOCKS:,}.")
        blocks = layout.blocks.reset_index(drop=True)
        if self.local and not np.isnan(spans.time).all():
            blocks.insert(0, "time", from_seconds(spans.time + offset - spans.offset, self.local))
        files = pd.Series(self.recordings.files, dtype=str).astype("category")
        blocks.insert(0, "file", files.take(recording).reset_index(drop=True))
        blocks = add_columns(blocks, self.recordings.covariates, recording, "the recordings")
        layout = replace(layout, blocks=blocks)
        layout = layout.take(rows[np.lexsort((offset[rows], layout.recording[rows]))])
        site = self.ingest.options.site
        blocks = with_site(
            layout.blocks,
            None if self.recordings.sited and isinstance(site, str | int) else site,
            self.ingest.options.encoding,
        )
        for name in blocks.columns[1:]:
            # Letter case must not split a site or a habitat in two.
            if twins := twin_spellings(blocks[name]):
                blocks[name] = compact(blocks[name].astype(object).replace(twins))
                self.notes.append("In {}, {} was taken for {}.".format(name, *min(twins.items())))
        if varying := sorted(self.ingest.varying):
            self.notes.append(
                f"These columns vary within a recording, and were not used: {', '.join(varying)}."
            )
        return replace(layout, blocks=blocks)


def _by_hour(spans: Spans, end: Floats, local: datetime.tzinfo | None) -> Spans:
    """Cut unbroken stretches at each hour, and join those that follow within one. `end` is each owner's."""
    owner, offset, time = spans.owner, spans.offset, spans.time
    if local is None or np.isnan(time).all():
        heads = run_heads(owner)
        return Spans(owner[heads], offset[heads], np.full(len(heads), np.nan))
    goes_on = np.append(owner[1:] == owner[:-1], False)
    length = np.minimum(np.where(goes_on, np.roll(offset, -1), np.inf), end[owner]) - offset
    past = past_the_hour(time, local)
    count = np.nan_to_num((past + length.clip(min=0)) // HOUR).astype(np.int64) + 1
    if count.sum() > 4 * MAX_BLOCKS:
        raise ValueError(f"The recordings span {count.sum():,} hours; the limit is {MAX_BLOCKS:,} blocks.")
    row, nth = np.repeat(np.arange(len(owner)), count), places(count)
    into = np.where(nth > 0, nth * HOUR - past[row], 0)
    heads = run_heads(owner[row], np.rint(np.nan_to_num(time - past))[row] + nth * HOUR)
    return Spans(owner[row][heads], (offset[row] + into)[heads], (time[row] + into)[heads])


def _keys(spans: Spans) -> Ints:
    offset = spans.offset.clip(min=0)
    offset[run_heads(spans.owner)] = 0
    return window_keys(spans.owner, offset)


def _span_of(keys: Ints, batch: Table) -> Ints:
    return (
        np.searchsorted(keys, window_keys(batch.spread(batch.block), batch.read("start")), side="right") - 1
    )
