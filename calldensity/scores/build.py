"""From a source to its contents: pages of rows, blocks, and what was understood on the way."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from tqdm import tqdm

from calldensity.arrays import Floats
from calldensity.scores.contents import Contents
from calldensity.scores.effort import matching, windows
from calldensity.scores.effort.arrange import Arranger
from calldensity.scores.effort.grid import infer_hop
from calldensity.scores.effort.layout import Layout
from calldensity.scores.effort.recordings import Recordings, read_recordings
from calldensity.scores.inputs.source import Source
from calldensity.scores.names import Names
from calldensity.scores.options import MIN_SECONDS, Options, SharedNameError
from calldensity.scores.rows.ingest import TARGET, Ingest
from calldensity.scores.rows.store import Rows, paginate
from calldensity.scores.rows.survey import survey
from calldensity.scores.times import zone


def build(source: Source, options: Options) -> Contents:
    clock = zone(options.clock or options.timezone or "UTC")
    recordings = None if options.recordings is None else read_recordings(options.recordings, clock)
    try:
        return _Builder(source, options, recordings, by_site=False).contents()
    except SharedNameError:
        if not {"file", "site"} <= source.columns:
            raise
    return _Builder(source, options, recordings, by_site=True).contents()


def _stream(source: Source, ingest: Ingest) -> Iterator[Rows]:
    with tqdm(
        desc="Reading scores", unit=" rows", unit_scale=True, delay=2, leave=False, disable=None
    ) as bar:
        for chunk in source.chunks():
            yield ingest.rows(chunk)
            bar.update(len(chunk.table))


class _Builder:
    """Reads the rows, then works out the effort behind them."""

    def __init__(self, source: Source, options: Options, given: Recordings | None, *, by_site: bool) -> None:
        self.source, self.options = source, options
        self.ingest = ingest = Ingest(source, options, by_site=by_site)
        self.pages = paginate(_stream(source, ingest))
        if (ingest.settings.number("merge_consecutive") or 1) > 1:
            raise ValueError(
                f"This run merged neighbouring windows, losing their scores. {source.format.rerun}"
            )
        files = ingest.files
        part_file, covariates, began = ingest.parts.finish(len(files))
        self.survey = survey(self.pages, ingest.origins, len(part_file), len(ingest.species))
        if ingest.positional and self.survey.steps and "file" in source.columns and not options.window:
            raise ValueError(
                "The scores have several rows for a file but no start. Name it with columns={'start': ...}. "
                "If the rows are each file's windows in order, pass window= (and hop=)."
            )
        nameless = not self.pages and source.format.name == "long" and "species" not in source.columns
        self.names = Names(ingest.species.values, ingest.aliases, options.species or [TARGET] * nameless)
        self.window = source.window or windows.settle_window(
            self.survey, self.pages, ingest.origins, options.window, source.format
        )
        self.recordings = given or Recordings(files, None, pd.DataFrame(index=range(len(files))))
        self.recording = matching.recording_of(files, given) if given else np.arange(len(files))
        self.status = np.full(len(self.recordings.files), "never analysed", object)
        """Of each recording, should it turn out to have no block."""
        local = ingest.parts.zone or (zone("UTC") if self.recordings.stretches else None)
        self.notes = [*source.notes, *_left_out_rows(ingest)]
        self.arranger = Arranger(
            self.recording[part_file],
            covariates,
            began,
            self.recordings,
            self.survey,
            options,
            local,
            self.notes,
        )

    def contents(self) -> Contents:
        source, told, duration = self.source, self._told_hop(), self.recordings.duration
        claimed = source.run if self.options.complete is None else self.options.complete
        hop = told or windows.usual_hop(self.survey, self.window)
        no_effort = windows.uneven_species(self.survey) if claimed else self._missing_rows(hop)
        unlisted = no_effort or len(self.recording) < len(self.recordings.files)
        if self.options.recordings is not None and duration is None and unlisted and not claimed:
            raise ValueError("The recordings table has no duration column. Add one, in seconds.")
        if duration is not None and not claimed and (no_effort or source.format.listing != "all"):
            hop = matching.settle_hop(self.survey, self.window, told)
            layout, no_effort = self._on_grid(duration, hop, whole=not no_effort), None
        elif not self.pages:
            raise ValueError("There are no rows of scores. If nothing passed the cut-off, pass recordings=.")
        else:
            self.status[self.recording] = "shorter than a window" if source.run else "unreadable"
            layout = self.arranger.from_rows(self.pages)
            if math.isnan(self.window):
                hop = math.nan if self.ingest.positional and not told else hop
            elif no_effort and not told:
                hop = infer_hop(self.survey.leads + self.survey.steps, self.window) or math.nan
        top_k = self.ingest.settings.number("top_n") or windows.top_k(self.survey, self.pages)
        return Contents(
            pages=self.pages,
            layout=layout,
            gaps=self.ingest.gaps.finish(),
            names=self.names,
            format=source.format.name,
            window=float(self.window),
            hop=float(hop),
            no_effort=no_effort,
            left_out=self._left_out(layout),
            audio_root=self.recordings.root or source.audio_root,
            top_k=int(top_k) if top_k else None,
            notes=tuple(self.notes),
        )

    def _told_hop(self) -> float | None:
        overlap, speed = (self.ingest.settings.number(name) for name in ("overlap", "audio_speed"))
        from_settings = None if overlap is None else round(self.window - overlap * (speed or 1), 6)
        usable = (
            from_settings and from_settings >= MIN_SECONDS and self.source.format.name.startswith("birdnet")
        )
        return self.options.hop or self.source.hop or (from_settings if usable else None)

    def _missing_rows(self, hop: float) -> str | None:
        """Why the rows cannot stand for all the windows, if they cannot."""
        format = self.source.format
        if self.options.complete is False:
            return "the rows were declared incomplete"
        if format.listing == "cut":
            return f"{format.name} files leave out the scores under a cut-off"
        reason = windows.missing_rows(self.survey, hop) or windows.uneven_species(self.survey)
        if reason or format.listing == "all":
            return reason
        return windows.hidden_cut(self.survey, self.pages, positional=self.ingest.positional)

    def _on_grid(self, duration: Floats, hop: float, *, whole: bool) -> Layout:
        pages, ingest, recording = self.pages, self.ingest, self.recording
        last = self.source.format.shortest_last
        grid = matching.settle_grid(pages, ingest, duration[recording], self.window, hop, last)
        kept = matching.analysed(self.source, ingest, self.recordings, recording, self.options) & (
            duration > 0
        )
        self.status[kept] = "shorter than a window"
        # A grid cannot have holes, so a recording with unreadable windows goes as a whole.
        for page in pages if ingest.unreadable_rows else ():
            broken = recording[page.read("file")[np.isnan(page.read("score"))]]
            kept[broken], self.status[broken] = False, "unreadable"
        whole = whole and bool(kept[recording].all()) and len(self.names.all) == len(self.survey.listed)
        if whole and grid.count(duration[kept]).sum() == self.survey.listed[0]:
            return self.arranger.from_rows(pages)  # which keeps covariates that vary within a file
        if ingest.positional and self.survey.steps:
            raise ValueError(
                "The rows do not fill the recordings, and have no start column to place them by."
            )
        return self.arranger.from_grid(grid, duration, kept)

    def _left_out(self, layout: Layout) -> pd.DataFrame:
        if self.recordings.duration is not None:
            self.status[self.recordings.duration == 0] = "unreadable"
        table = pd.DataFrame({"file": self.recordings.files, "status": self.status}, dtype=str)
        table = table[layout.blocks["file"].cat.categories.get_indexer(pd.Index(table["file"])) < 0]
        failed = pd.DataFrame({"file": self.source.unreadable, "status": "unreadable"}, dtype=str)
        return pd.concat([failed, table]).drop_duplicates("file").sort_values("file", ignore_index=True)


def _left_out_rows(ingest: Ingest) -> Iterator[str]:
    if ingest.unreadable_rows:
        yield f"Left out {ingest.unreadable_rows // len(ingest.species):,} windows of unreadable audio."
    if ingest.remainders:
        yield f"Left out {ingest.remainders // len(ingest.species):,} remainders shorter than half a window."
