"""Arrange the windows into blocks: from the rows where they are all there, else from a grid."""

import datetime
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.scores.covariates import add_columns, compact
from calldensity.scores.effort.grid import Grid
from calldensity.scores.effort.layout import Layout, Locator, Slots, Spans, split_by_hour
from calldensity.scores.effort.recordings import Recordings
from calldensity.scores.effort.sites import with_site
from calldensity.scores.options import Options
from calldensity.scores.rows.page import Page
from calldensity.scores.rows.survey import Survey
from calldensity.scores.runs import places, side_by_side
from calldensity.scores.times import from_seconds, name_times, zone


@dataclass
class Arranger:
    """What both arrangements share. The first three fields have an entry for each part."""

    recording: Ints
    covariates: pd.DataFrame
    began: Floats
    recordings: Recordings
    survey: Survey
    options: Options
    local: datetime.tzinfo | None
    notes: list[str]

    def from_rows(self, pages: list[Page]) -> Layout:
        stretches = self._stretches(np.unique(self.recording[np.isnan(self.began)]))
        first, stop = (
            np.searchsorted(stretches.owner, self.recording, side=side) for side in ("left", "right")
        )
        own = ~np.isnan(self.began)
        count = np.where(own, 1, stop - first)
        part = np.repeat(np.arange(len(count)), count)
        row = np.where(own[part], -1, first[part] + places(count))
        offset = np.where(own[part], self.survey.first_start[part], np.append(stretches.offset, 0)[row])
        time = np.where(own[part], self.began[part], np.append(stretches.time, 0)[row])
        # A part with times of its own is within one hour already.
        end = np.where(own, self.survey.first_start, self.survey.last_start)
        spans = split_by_hour(Spans(part, offset, time), end, self.local)
        locator = Locator.of(spans, np.arange(len(count)))

        def starts(page: Page) -> tuple[Ints, Floats]:
            span, lengths = locator.runs(page)
            return span, page.read("start")[np.cumsum(lengths) - lengths]

        earliest = np.full(len(spans.owner) + 1, np.inf)
        for span, start in side_by_side(starts, pages):
            np.minimum.at(earliest, span, start)
        occupied = np.isfinite(earliest[:-1])
        offset = np.where(occupied, earliest[:-1], 0)
        covariates = self.covariates.iloc[spans.owner]
        layout = Layout(self._blocks(self.recording[spans.owner], spans, offset, covariates), locator, None)
        return self._finish(layout, self.recording[spans.owner], occupied, offset)

    def from_grid(self, grid: Grid, duration: Floats, kept: Bools) -> Layout:
        spans = split_by_hour(self._stretches(np.flatnonzero(kept), self._anchors()), duration, self.local)
        total = grid.count(duration)[spans.owner]
        first = np.minimum(grid.first_from(spans.offset), total)
        goes_on = np.append(spans.owner[1:] == spans.owner[:-1], False)
        size = np.where(goes_on, np.roll(first, -1), total) - first
        # Halfway between windows, so that a rounded start cannot fall into the wrong hour.
        borders = replace(spans, offset=(first - 0.5) * grid.hop)
        locator = Locator.of(borders, np.where(kept[self.recording], self.recording, -1))
        covariates = self._by_recording().reindex(spans.owner)
        blocks = self._blocks(spans.owner, spans, grid.start(first), covariates)
        layout = Layout(blocks, locator, Slots(grid, first, size, duration[spans.owner]))
        return self._finish(layout, spans.owner, size > 0, grid.start(first))

    def _by_recording(self) -> pd.DataFrame:
        """The scores' own covariates. An unlisted window has no value for one that varies in its file."""
        grouped = self.covariates.groupby(self.recording)
        varying = [name for name in self.covariates.columns if grouped[name].nunique(dropna=False).max() > 1]
        if varying:
            self.notes.append(f"Left out, as unlisted windows have no value: {', '.join(map(str, varying))}.")
        known = self.covariates.drop(columns=varying).set_axis(self.recording)
        return known[~known.index.duplicated()]

    def _anchors(self) -> dict[int, float]:
        """When each recording began, where its rows' times agree on that."""
        began = pd.Series(self.began - self.survey.first_start).groupby(self.recording).agg(["min", "max"])
        return dict(began["min"][began["max"] - began["min"] < 1].items())  # type: ignore[arg-type]

    def _stretches(self, owners: Ints, anchors: dict[int, float] | None = None) -> Spans:
        """Times from headers or the recordings table, else from the rows, else from names."""
        known = {at: [(0.0, time)] for at, time in (anchors or {}).items()} | self.recordings.stretches
        told = np.isin(owners, list(known))
        time = np.full((~told).sum(), np.nan)
        if self.options.timezone and self.local and len(time):
            names = pd.Series([self.recordings.files[at] for at in owners[~told].tolist()], dtype=str)
            found = name_times(names, self.local, zone(self.options.clock) if self.options.clock else None)
            time = found["time"].to_numpy()
            if found["audiomoth"].any():
                self.notes.append("AudioMoth names are read as UTC. If they were set otherwise, pass clock=.")
            if np.isnan(time).any():
                example = names[np.isnan(time)].min()
                self.notes.append(f"No time was found for {np.isnan(time).sum():,} files, such as {example}.")
        rows = np.array([(at, *one) for at in owners[told].tolist() for one in known[at]]).reshape(-1, 3)
        owner = np.concatenate([owners[~told], rows[:, 0].astype(np.int64)])
        order = np.argsort(owner, kind="stable")
        offset = np.concatenate([np.zeros(len(time)), rows[:, 1]])
        return Spans(owner[order], offset[order], np.concatenate([time, rows[:, 2]])[order])

    def _blocks(
        self, recording: Ints, spans: Spans, offset: Floats, covariates: pd.DataFrame
    ) -> pd.DataFrame:
        blocks = covariates.reset_index(drop=True)
        if self.local and not np.isnan(spans.time).all():
            blocks.insert(0, "time", from_seconds(spans.time + offset - spans.offset, self.local))
        blocks.insert(0, "file", compact(pd.Series(self.recordings.files, dtype=str)).array.take(recording))
        return blocks

    def _finish(self, layout: Layout, recording: Ints, occupied: Bools, offset: Floats) -> Layout:
        if not occupied.any():
            raise ValueError("No analysed window is left: the recordings are unreadable or shorter than one.")
        blocks = add_columns(layout.blocks, self.recordings.covariates, recording, "the recordings")
        layout = replace(layout, blocks=blocks).canonical(occupied, offset)
        return replace(layout, blocks=with_site(layout.blocks, self.options.site))
