"""From a source's rows and recordings to `Scores`: which windows were analysed, and what is in doubt."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd

from calldensity.advice import Question, QuestionsError, ask, option
from calldensity.arrays import Bools, Floats, Ints, run_heads
from calldensity.scores.effort.recordings import Matching, Recordings
from calldensity.scores.effort.silence import settle
from calldensity.scores.effort.timetable import Timetable
from calldensity.scores.effort.windows import EPSILON, Grid, RowCensus
from calldensity.scores.formats.format import PROJECTS
from calldensity.scores.formats.ingest import Ingest
from calldensity.scores.formats.sources import Source
from calldensity.scores.groups import UNSURE_HOURS, unsure_hours
from calldensity.scores.notes import Note
from calldensity.scores.options import SharedNameError, UnknownFileError
from calldensity.scores.table.blocks import Arranger, Layout, with_sun
from calldensity.scores.table.footing import unlike_footing
from calldensity.scores.table.scores import Scores
from calldensity.scores.times import SHORTEST_GAP_S, TRIGGERED, Spans
from calldensity.tables import Chunk
from calldensity.tables.headings import candidates, which_column


def build(source: Source, effort: Recordings | Chunk | None, doubts: list[Question] | None) -> Scores:
    """`effort` may be a deployment sheet. What is doubtful but can be read goes into `doubts`, if given.

    Names that sites share get the site in front. If only the rows show that, they are read again.
    """
    places = (source.options.site_column, "site", *PROJECTS)
    place = next((name for name in places if name in source.columns - {"file"}), None)
    try:
        if not (place and isinstance(effort, Recordings) and effort.shared_names):
            return _Builder(Ingest(source, None), effort, doubts).scores(place)
    except (SharedNameError, UnknownFileError) as error:
        if "file" not in source.columns and (
            likely := candidates("file", source.columns - source.format.columns)
        ):
            answers = {f"{one!r} names the recordings": option(columns={"file": one}) for one in likely[:5]}
            raise ask(str(error), answers) from None
        if place is None or isinstance(error, UnknownFileError):
            raise
    return _Builder(Ingest(source, place), effort, doubts).scores(None)


class _Builder:
    """Reads the rows, then works out the effort behind them."""

    def __init__(
        self, ingest: Ingest, given: Recordings | Chunk | None, doubts: list[Question] | None
    ) -> None:
        self.asking, self.doubts = doubts is not None, [] if doubts is None else doubts
        self.ingest, self.source, self.options = ingest, ingest.source, ingest.options
        pile = ingest.pile_up()
        if (self.source.settings.number("merge_consecutive") or 1) > 1:
            raise ValueError(
                f"This run merged neighbouring windows, losing their scores. {self.source.format.rerun}"
            )
        self.survey = RowCensus(pile, ingest)
        # Rows without starts may have times that are rounded to the second.
        self.least_gap = (
            SHORTEST_GAP_S + 1 if ingest.positional else SHORTEST_GAP_S if self.source.run else math.inf
        )
        if ingest.positional and self.survey.steps and "file" in self.source.columns:
            self._check_order()
        self.window, self.notes, self.sheet = self.survey.window(), [*self.source.notes, *ingest.notes], None
        self.counts: list[Note] = []
        if isinstance(given, Chunk):
            self.sheet = Timetable(given, self.survey, self.window, self.notes, self.doubts)
            given = self.sheet.recordings
        self.recordings = given or Recordings(ingest.files, None, pd.DataFrame(), Spans.whole(np.empty(0)))
        self.matching = given and Matching(ingest, given)
        self.recording = self.matching.recording if self.matching else np.arange(len(ingest.files))
        self.arranger = Arranger(self.survey, self.recordings, self.recording, self.notes)
        self.files = files = self.arranger.files
        self.status = np.full(len(files), "never analysed", object)
        """Of each recording, should it turn out to have no block."""
        # A triggered file packs its loud stretches together, so neither its length nor its offsets are time.
        self.triggered: Bools = np.asarray(files.categories.str.contains(TRIGGERED), bool)[files.codes]
        if len(self.triggered) and self.triggered.all():
            raise ValueError(
                "These are triggered AudioMoth recordings (T.WAV), whose lengths are not the time that was "
                "monitored. Expand them with the AudioMoth Configuration App, and score the expanded files."
            )

    def _check_order(self) -> None:
        """Several rows of a file, with no starts, must be its windows in order."""
        if not self.options.window:
            asked = which_column(
                "start", self.ingest.columns, "The scores' table, with several rows for a file,"
            )
            raise ask(
                asked.text, {**asked.answers, "the rows are each file's windows in order": option("window")}
            )
        if len(self.ingest.clock.after_gaps(self.least_gap).owner) and not self.options.complete:
            raise ValueError(
                "The scores have no start, and their time column shows that the rows are not consecutive "
                "windows. Add a start column, of seconds into the recording."
            )

    def scores(self, place: str | None) -> Scores:
        """The column `place` may tell files of one name apart."""
        source, ingest, run = self.source, self.ingest, self.source.run
        layout, hop, no_effort = self._layout(place)
        if self.asking and self.options.cutoff is None and not run:
            table = np.zeros(len(self.files), np.int64)
            table[self.recording] = ingest.table_of_file
            self._doubt(
                unlike_footing(
                    layout, table[self._recordings_of(layout)], cut=bool(layout.slots or no_effort)
                )
            )
        if self.options.place is not None or (self.sheet and self.sheet.has_places):
            layout = with_sun(layout, self.options)
        unsure = "dates" if ingest.dates_only else (self.sheet or self.arranger).assumed_clock
        if self.asking and unsure:
            layout.blocks.attrs = {UNSURE_HOURS: unsure}
            self._doubt(self.options.place is not None and unsure_hours(layout.blocks))
        top_k = int(
            source.settings.number("top_n") or self.survey.top_k(hop if hop > 0 else self.window) or 0
        )
        maker = source.format.maker
        if run and run.detector:
            maker = (
                "BirdNET, run by calldensity"
                if run.detector == "birdnet"
                else f"calldensity's {run.detector} detector"
            )
        return Scores(
            layout,
            ingest.names,
            no_effort,
            float(self.window),
            source.format.name,
            (*self._notes(top_k), *self.notes, *self.counts),
            self.least_gap,
            hop=float(hop),
            left_out=self._left_out(layout),
            classifier=", ".join(filter(None, [maker, *source.settings.described()])),
            audio_root=self.recordings.root or (run.audio if run else None),
            top_k=top_k or None,
        )

    def _layout(self, place: str | None) -> tuple[Layout, float, str | None]:
        """With the hop, and why the number of windows is unknown if it is."""
        survey, ingest, duration, run = self.survey, self.ingest, self.recordings.duration, self.source.run
        scored, listing = run.scored if run else None, self.source.format.listing
        claimed = scored is not None or (run if self.options.complete is None else self.options.complete)
        hop = (told := survey.told_hop(self.window)) or survey.usual_hop(self.window)
        no_effort = survey.uneven_species() if claimed else survey.missing_rows(hop)
        if (
            no_effort
            and place in ingest.covariates
            and len(ingest.part_file) > len(ingest.files)
            and ingest.covariates[place].groupby(ingest.part_file).nunique().max() > 1
        ):
            raise SharedNameError
        if scored is not None:
            return self._on_own_grid(scored, hop), hop, None
        if self.matching and not claimed:
            if duration is None and (no_effort or len(self.recording) < len(self.files)):
                others = list(self.recordings.covariates.columns)
                raise QuestionsError([which_column("duration", others, "The recordings table")])
            if duration is not None and (no_effort or listing != "all"):
                return *self._on_grid(self.matching, duration, told, whole=not no_effort), None
        if not len(survey.table):
            raise ask("There are no rows of scores.", {"nothing passed the cut-off": option("recordings")})
        self.status[self.recording] = "shorter than a window" if run else "unreadable"
        if math.isnan(self.window):
            hop = math.nan if ingest.positional and not told else hop
        elif no_effort and not told:
            hop = survey.inferred_hop(self.window) or math.nan
        if not (no_effort or run or survey.shows_gaps or listing == "all"):
            self.notes.append("The rows were taken to be all the analysed windows.")
        return self.arranger.from_rows(hop, ~self.triggered), hop, no_effort

    def _doubt(self, question: Question | Literal[False] | None) -> None:
        self.doubts += [question] if question else []

    def _recordings_of(self, layout: Layout) -> Ints:
        """The place of each of the layout's files among the recordings."""
        order, every = self.arranger.by_name, self.files.categories
        return order if len(layout.files) == len(every) else order[every.get_indexer(layout.files)]

    def _unusable(self) -> Ints:
        """Each recording's rows that are no window."""
        rows = np.zeros(len(self.files), np.int64)
        for batch in self.survey.table.batches() if self.ingest.unusable else ():
            np.add.at(rows, self.recording[batch.spread(batch.recording)], np.isnan(batch.read("score")))
        return rows

    def _on_own_grid(self, scored: pd.DataFrame, hop: float) -> Layout:
        """Our runner scores one last window for what the others leave, which is effort if half full."""
        duration = np.zeros(len(self.recordings.files))
        duration[self.recordings.of(scored["file"].tolist())] = scored["duration"]
        self.status[duration > 0] = "shorter than a window"
        grid = Grid(self.window, hop, max(self.window / 2, self.window - hop + 2 * EPSILON), pads_short=True)
        return self.arranger.from_grid(grid, duration, (duration >= self.window / 2) & ~self.triggered)

    def _on_grid(
        self, matching: Matching, duration: Floats, told: float | None, *, whole: bool
    ) -> tuple[Layout, float]:
        survey, recording = self.survey, self.recording
        grid = survey.grid(duration[recording], self.window, told, self.notes, self.doubts)
        self._doubt(self.options.complete is None and survey.short_reach(duration[recording], self.window))
        whole = whole and len(self.ingest.names.all) == len(survey.listed)
        whole = whole and grid.count(duration[recording]).sum() == survey.listed[0]
        usable = (duration > 0) & ~self.triggered
        kept = matching.analysed(usable, whole and survey.shows_gaps) & usable
        self.status[kept] = "shorter than a window"
        # A grid cannot have holes, so a recording with unreadable windows goes as a whole.
        broken = (self._unusable() > 0) & (not self.source.run)
        kept[broken], self.status[broken] = False, "unreadable"
        if whole and kept[recording].all() and grid.count(duration[kept]).sum() == survey.listed[0]:
            # The rows' own blocks keep the covariates that vary within a file.
            return self.arranger.from_rows(grid.hop, kept), grid.hop
        if self.ingest.positional and survey.steps:
            raise ValueError(
                "The rows do not fill the recordings, and have no start column to place them by."
            )
        layout = self.arranger.from_grid(grid, duration, kept)
        return self._with_silence(layout, matching.assumed) if matching.assumed.any() else layout, grid.hop

    def _with_silence(self, layout: Layout, assumed: Bools) -> Layout:
        """Check the recordings that are `assumed` to be silent against those with results."""
        assert layout.slots
        own, sheet = self._recordings_of(layout), bool(self.sheet)
        table = (
            layout.blocks.filter(["site", "time"]).take(run_heads(layout.recording)).reset_index(drop=True)
        )
        table = table.assign(
            file=layout.files,
            listed=np.bincount(layout.table.recording, minlength=len(own)) > 0,
            assumed=assumed[own],
            effort=np.bincount(layout.recording, layout.slots.size),
        )
        stopped, self.counts, doubt = settle(
            table, len(self.survey.listed), self.options.without_results, sheet=sheet
        )
        self._doubt(doubt)
        self.status[own[stopped]] = "probably never made" if sheet else "probably never analysed"
        return layout.take(np.flatnonzero(~stopped[layout.recording])) if stopped.any() else layout

    def _left_out(self, layout: Layout) -> pd.DataFrame:
        if self.recordings.duration is not None:
            self.status[self.recordings.duration == 0] = "unreadable"
        self.status[self.triggered] = "triggered"
        if self.sheet:
            self.status = np.where(self.sheet.why_not == "", self.status, self.sheet.why_not)
        lost = np.delete(np.arange(len(self.files)), self._recordings_of(layout)).tolist()
        status = {self.recordings.files[at]: self.status[at] for at in lost}
        status |= dict.fromkeys(self.source.run.failed if self.source.run else (), "unreadable")
        files = sorted(status)
        return pd.DataFrame(
            {"file": pd.array(files, str), "status": pd.array([status[one] for one in files], str)}
        )

    def _notes(self, top_k: int) -> Iterator[str | Note]:
        files = self.recordings.files
        if faults := self.recordings.faults:
            yield Note("{first}", pd.Series({files[at]: fault for at, fault in faults.items()}))
        if self.ingest.unusable:
            what = (
                "remainders shorter than half a window" if self.source.run else "windows of unreadable audio"
            )
            rows = pd.Series(self._unusable() // len(self.survey.listed), files)
            yield Note(f"{{sum}} {what} were left out.", rows[rows > 0])
        if self.ingest.dates_only:
            yield "The time column held only dates, so the hours are not known."
        if top_k:
            yield f"At most {top_k:g} species were listed for a window, so an unlisted score need not be low."
