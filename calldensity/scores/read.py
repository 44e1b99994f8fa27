"""`read_scores`, and reading the same scores again later."""

import base64
import io
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from calldensity.advice import Question, QuestionsError, Remedy, ask, call, option
from calldensity.arrays import Array, Bools, Floats, Ints, run_heads
from calldensity.scores.effort.exports import DATABASES, open_database, open_detections, wildtrax_recordings
from calldensity.scores.effort.recordings import (
    Matching,
    Recordings,
    Spans,
    from_table,
    open_recordings,
)
from calldensity.scores.effort.silence import unexplained
from calldensity.scores.effort.timetable import Timetable
from calldensity.scores.effort.windows import EPSILON, Grid, RowCensus
from calldensity.scores.features import Features
from calldensity.scores.formats.ingest import Ingest
from calldensity.scores.formats.known import PAMGUARD, PROJECTS
from calldensity.scores.formats.layouts import from_array
from calldensity.scores.formats.sources import TABLES, Source, open_frame, open_path
from calldensity.scores.groups import UNSURE_HOURS, unsure_hours
from calldensity.scores.notes import Note
from calldensity.scores.options import (
    EFFORT_COLUMNS,
    PLAIN_COLUMNS,
    Columns,
    Options,
    Place,
    SharedNameError,
    UnknownFileError,
)
from calldensity.scores.paths import folders_of, short_name
from calldensity.scores.table.blocks import Arranger, Layout
from calldensity.scores.table.daylight import with_sun
from calldensity.scores.table.footing import unlike_footing
from calldensity.scores.table.scores import Contents, Scores
from calldensity.scores.times import TRIGGERED
from calldensity.tables import Chunk
from calldensity.tables.headings import candidates, which_column
from calldensity.tables.read import NotUtf8Error

if TYPE_CHECKING:
    import xarray as xr


def read_scores(
    source: "str | PathLike[str] | pd.DataFrame | xr.DataArray | Array",
    *,
    recordings: str | PathLike[str] | pd.DataFrame | None = None,
    window: float | None = None,
    hop: float | None = None,
    site: str | int | PathLike[str] | pd.DataFrame | None = None,
    timezone: str | None = None,
    place: Sequence[float] | str | PathLike[str] | pd.DataFrame | None = None,
    columns: Columns | None = None,
    format: str | None = None,
    clock: str | None = None,
    species: str | Sequence[str] = (),
    covariates: Sequence[str] | None = None,
    complete: bool | None = None,
    without_results: Literal["silent", "skipped", "stopped"] | None = None,
    cutoff: float | None = None,
    schedule: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    features: str | PathLike[str] | pd.DataFrame | Scores | None = None,
) -> Scores:
    """Read a classifier's scores, with the recording effort behind them.

    Parameters
    ----------
    source
        A file, folder or glob of BirdNET, Perch, OpenSoundscape, HawkEars, WildTrax, Chirpity or PAMGuard
        output or of plain tables, or a DataFrame, DataArray or array. A plain table has ``score`` and usually
        ``file``, ``start``, ``end`` (seconds) and ``species``; its other columns are covariates.
    recordings
        The audio folder, or a table of ``file``, ``duration`` (seconds) and covariates; or a deployment
        sheet of ``site``, ``first day``, ``last day`` and ``schedule``. Windows with no row are then counted
        as *unlisted*. Scores that were cut at a threshold give no density without it.
    window, hop
        Seconds, where the rows do not show them.
    site
        ``"folder"``; a folder level (2 is the folder above); a regular expression with the site in
        brackets; a column's name; or a table keyed by ``file`` or ``site``, whose columns become covariates.
    timezone
        The local zone, such as ``"America/Vancouver"`` or ``"UTC-7"``. With it, times are read from file
        names, and ``by`` accepts date, night, week, month, year and hour.
    place
        A latitude and longitude, or a table of ``site``, ``latitude`` and ``longitude``. With it, ``by`` and
        `Scores.filter` accept ``from_sunrise``, ``from_sunset`` and ``sun``.
    columns
        Your names for ours, as ``{"score": "p", "file": "path"}``. A list for ``score`` names the species
        columns of a wide table. Those of `recordings` are ``recording``, ``duration``, ``recording time``,
        ``recording site``, ``first day``, ``last day``, ``schedule`` and ``recorder``.
    format
        A format's name, if a folder holds several or the header is taken for the wrong one.
    clock
        The zone that the recorders' clocks were set to. By default UTC for AudioMoth names, else `timezone`
        if its offset is the same for all the recordings.
    species
        Species that the classifier looked for, which may have no row at all.
    covariates
        The columns to keep as covariates. By default, all but a classifier's own.
    complete
        True if every analysed window has a row although there are gaps; False if not although there are
        none. By default the rows decide.
    without_results
        Whether recordings with no result were ``"silent"``, or ``"skipped"`` and so are no effort.
        By default this follows from what the tool writes. ``"stopped"`` leaves out only the stretches
        that are too long for silence, as when a battery died or a run was cut short.
    cutoff
        The one cut-off of all the scores. Rows under it are dropped, so that runs with a lower one compare.
    schedule
        For the rows of a deployment sheet that have none, as in ``"1 minute in 5, 04:00 to 09:00"``.
    day_first
        Whether 01/05/2023 is in May, where a table's dates do not show it.
    encoding
        The code page of files that are not UTF-8, such as ``"cp1252"``.
    features
        More that is known of each window, which helps to find missed calls: a second classifier's results; a
        detector run that kept embeddings; or a table of ``file``, ``start`` and any columns of numbers.

    Returns
    -------
    Scores
        Print them to check the species, the effort, and the notes on what was left out or assumed.

    Raises
    ------
    ValueError
        With all the questions that are open, and the call that answers them.

    Examples
    --------
    >>> listed = pd.DataFrame({"file": ["a.wav"], "start": [6], "end": [9], "score": [0.8]})
    >>> audio = pd.DataFrame({"file": ["a.wav", "b.wav"], "duration": [60, 30]})
    >>> read_scores(listed, recordings=audio).summary()
      species  windows  listed  lowest  highest
    0  target       30       1     0.8      0.8
    """
    given = {name: value for name, value in locals().items() if value is not None and name != "source"}
    return _read(source, {name: one for name, one in given.items() if not _is_empty(one)}, asking=True)


def _is_empty(value: object) -> bool:
    return isinstance(value, tuple | dict) and not value


def _read(source: Any, given: dict[str, Any], *, asking: bool) -> Scores:
    """A refusal goes on with each question's likeliest answer, to find all that is open.

    Unless `asking`, doubts are let pass, and only what the first release assumed is assumed.
    """
    questions, trial = list[Question](), dict(given)
    while True:
        scores, found = _try(source, trial, asking=asking, strict=not questions)
        if scores and not (asking and (questions or found)):
            return scores
        if "recordings" in given.keys() - trial.keys():
            found = [
                one for one in found if any("recordings" not in it.options for it in one.answers.values())
            ]
        questions += (new := [one for one in found if one not in questions])
        answers = [next(iter(one.answers.values())) for one in new if one.answers]
        if not asking:
            assumed = ({"clock": given.get("timezone")}, {"without_results": "silent"})
            answers = [it for one in new for it in one.answers.values() if it.options in assumed]
        known = [one for one in answers if not one.has_blanks]
        given, trial = _with(given, answers), _with(trial, known)
        # What is wrong with the effort must not hide what is wrong with the scores.
        if scores or not (known or (asking and trial.pop("recordings", None) is not None)):
            shown = {
                name: ... if isinstance(one, pd.DataFrame | Scores) else one for name, one in given.items()
            }
            paste = call(
                "read_scores", Path(source) if isinstance(source, str | PathLike) else "table", **shown
            )
            raise QuestionsError(questions, paste if any(one.answers for one in questions) else None)


def _with(given: dict[str, Any], answers: list[Remedy]) -> dict[str, Any]:
    for answer in (one.options for one in answers):
        columns = {**_ours_first(given.get("columns", {})), **answer.get("columns", {})}
        given = {**given, **answer, **({"columns": columns} if columns else {})}
    return given


def _try(
    source: Any, given: dict[str, Any], *, asking: bool, strict: bool
) -> tuple[Scores | None, list[Question]]:
    """If `strict`, a fault that comes alone is raised as it is."""
    doubts: list[Question] = []
    try:
        return _attempt(source, dict(given), doubts if asking else None), doubts
    except QuestionsError as error:
        return None, [*doubts, *error.questions]
    except NotUtf8Error as error:
        pages = {
            "Windows in western Europe or the Americas": option(encoding="cp1252"),
            "another system": option("encoding"),
        }
        return None, [Question(f"{error} Or say what wrote it.", {} if "encoding" in given else pages)]
    except ValueError as error:
        if strict and not doubts:
            raise
        return None, [*doubts, Question(str(error))]


def _attempt(source: Any, given: dict[str, Any], doubts: list[Question] | None) -> Scores:
    features = given.pop("features", None)
    for name, value in given.items():
        is_table = isinstance(value, PathLike) or (isinstance(value, str) and value.lower().endswith(TABLES))
        if (name == "recordings" and not isinstance(value, pd.DataFrame)) or (name == "site" and is_table):
            given[name] = _path(value)
        elif name in ("species", "covariates"):
            given[name] = [value] if isinstance(value, str) else list(value)
        elif name in ("timezone", "clock"):
            given[name] = str(value)
    given |= {"place": _place(given.get("place")), "columns": _ours_first(given.get("columns", {}))}
    options = Options(**given)
    if isinstance(source, str | PathLike):
        path = _path(source)
        opened = (
            open_database(path, options)
            if path.suffix.lower() in DATABASES
            else _with_effort(open_path(path, options))
        )
        recipe: dict[str, Any] | None = _recipe(path, options)
    else:
        opened, recipe = _with_effort(open_frame(_as_frame(source, options), options)), None
    if isinstance(features, Scores | pd.DataFrame):
        recipe = None
    elif features is not None:
        features = _path(features)
        recipe = recipe and recipe | {"paths": recipe["paths"] | {"features": str(features)}}
    return Scores(replace(_build(*opened, doubts), features=_features(features)), recipe)


def _features(source: Path | pd.DataFrame | Scores | None) -> Features | Scores | None:
    if source is None or isinstance(source, Scores):
        return source
    try:
        return Features.open(source) or _read(source, {}, asking=False)
    except ValueError as error:
        raise ValueError(
            f"{error} This was given as {option('features')}, which takes a table of file, start and "
            "numbers, a detector run with embeddings, or another classifier's results."
        ) from error


def _path(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike) or not str(path):
        raise ValueError(f"{path!r} is neither a path nor a DataFrame.")
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolve would follow links)


def _place(place: Any) -> Place | None:
    if place is None or isinstance(place, pd.DataFrame):
        return place
    if isinstance(place, str | PathLike):
        return _path(place)
    with suppress(TypeError, ValueError):
        if isinstance(place, Mapping):  # R's c(lat = , lon = )
            place = [
                value
                for start in ("la", "lo")
                for name, value in place.items()
                if name.lower().startswith(start)
            ]
        latitude, longitude = map(float, place)
        if abs(latitude) <= 90 and abs(longitude) <= 180:
            return latitude, longitude
    raise ValueError(
        f"{option(place=place)}: give the latitude and then the longitude in degrees, as in "
        f"{option(place=(54.65, -124.4))}, or a table of them by site."
    )


def _ours_first(columns: Columns) -> Columns:
    """Accept the direction of `DataFrame.rename` too, where it cannot be mistaken."""
    if any(name in (*PLAIN_COLUMNS, *EFFORT_COLUMNS) for name in columns) or not all(
        v in PLAIN_COLUMNS for v in columns.values()
    ):
        return {
            ours: theirs if isinstance(theirs, str | EllipsisType) else list(theirs)
            for ours, theirs in columns.items()
        }
    return {str(ours): theirs for theirs, ours in columns.items()}


def _as_frame(source: object, options: Options) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series):
        return source.to_frame("score")
    if isinstance(source, np.ndarray):
        return from_array(source, "The scores")
    if "xarray" in sys.modules and isinstance(source, sys.modules["xarray"].DataArray):
        # Coordinates become columns. A dimension with no coordinate only orders the windows.
        bare = [dim for dim in source.dims if dim not in source.coords and dim not in ("file", "species")]
        table: pd.DataFrame = source.to_dataframe(str(options.columns.get("score", "score")))
        return table.reset_index().drop(columns=bare)
    raise ValueError(
        f"Cannot read scores from a {type(source).__name__}. Pass a file, folder, glob, DataFrame or array."
    )


def _recipe(path: Path, options: Options) -> dict[str, Any]:
    given = {field.name: getattr(options, field.name) for field in fields(options)}
    tables = {name: _packed(value) for name, value in given.items() if isinstance(value, pd.DataFrame)}
    paths = {name: str(value) for name, value in {"source": path, **given}.items() if isinstance(value, Path)}
    given |= {name: float(given[name]) for name in ("window", "hop", "cutoff") if given[name] is not None}
    rest = {name: value for name, value in given.items() if name not in paths | tables and value is not None}
    return {"paths": paths, "options": rest, "steps": []} | ({"tables": tables} if tables else {})


def _packed(table: pd.DataFrame) -> str:
    """A table from memory as text, so that a recipe can hold it: Parquet in Base64."""
    table = table.rename(columns=str)
    table = table.loc[:, ~table.columns.duplicated()]
    table.attrs = {}
    for name in table.columns[table.dtypes == np.dtype(object)]:
        if pd.api.types.infer_dtype(table[name]).startswith(("mixed", "unknown")):
            table[name] = table[name].astype(str).mask(table[name].isna())
    return base64.b64encode(table.to_parquet(compression="zstd")).decode()


def reopen(
    source: Mapping[str, Any], moved: Callable[[Path], Path], *, path: str | PathLike[str] | None = None
) -> Scores:
    """Read scores again from their `Scores.source`.

    `moved` says where each recorded path is now. `path`, if given, is where the scores themselves are.
    No doubt is raised again, since fingerprints show whether they are the same scores.
    """
    paths: dict[str, Any] = {
        name: path if path and name == "source" else moved(Path(old)) for name, old in source["paths"].items()
    }
    for name, packed in source.get("tables", {}).items():
        paths[name] = pd.read_parquet(io.BytesIO(base64.b64decode(packed)))
    scores = _read(paths.pop("source"), paths | source["options"], asking=False)
    for step in source["steps"]:
        scores = scores.filter(**step["filter"]) if "filter" in step else scores.pool(**step["pool"])
    return scores


def _build(source: Source, recordings: Recordings | Chunk | None, doubts: list[Question] | None) -> Contents:
    """Names that sites share get the site in front. If only the rows show that, they are read again."""
    options = source.options
    columns = [options.site_column, "site", *PROJECTS]
    prefix = next((str(name) for name in columns if name in source.columns - {"file"}), None)
    if prefix and isinstance(recordings, Recordings) and recordings.shared_names:
        return _Builder(Ingest(source, options, prefix), recordings, None, doubts).contents()
    try:
        return _Builder(Ingest(source, options, None), recordings, prefix, doubts).contents()
    except (SharedNameError, UnknownFileError) as error:
        if "file" not in source.columns and (
            likely := candidates("file", source.columns - source.format.columns)
        ):
            answers = {
                f"{name!r} names the recordings": option(columns={"file": name}) for name in likely[:5]
            }
            raise ask(str(error), answers) from None
        if prefix is None or isinstance(error, UnknownFileError):
            raise
    return _Builder(Ingest(source, options, prefix), recordings, None, doubts).contents()


def _with_effort(source: Source) -> tuple[Source, Recordings | Chunk | None]:
    """The source and its recordings, or a deployment sheet that will give them once the scores are read."""
    options = source.options
    if source.format is PAMGUARD:
        return open_detections(source)
    given = open_recordings(options) or open_recordings(
        replace(options, recordings=source.scored, columns={})
    )
    if not isinstance(given, Chunk):
        return source, given
    if (report := wildtrax_recordings(source, given)) is not None:
        return source, from_table(report, replace(options, columns={}))
    return source, from_table(given, options)


class _Builder:
    """Reads the rows, then works out the effort behind them. The column `place` may tell files apart."""

    def __init__(
        self,
        ingest: Ingest,
        given: Recordings | Chunk | None,
        place: str | None,
        doubts: list[Question] | None,
    ) -> None:
        self.asking, self.doubts = doubts is not None, [] if doubts is None else doubts
        self.ingest, self.source, self.options = ingest, ingest.source, ingest.options
        pile = ingest.pile_up()
        if (ingest.settings.number("merge_consecutive") or 1) > 1:
            raise ValueError(
                f"This run merged neighbouring windows, losing their scores. {self.source.format.rerun}"
            )
        self.survey = RowCensus(pile, ingest)
        self.shared = (
            place in ingest.covariates
            and len(ingest.part_file) > len(ingest.files)
            and (ingest.covariates[place].groupby(ingest.part_file).nunique().max() > 1)
        )
        if ingest.positional and self.survey.steps and "file" in self.source.columns:
            if not self.options.window:
                asked = which_column(
                    "start", ingest.columns, "The scores' table, with several rows for a file,"
                )
                raise ask(
                    asked.text,
                    {**asked.answers, "the rows are each file's windows in order": option("window")},
                )
            if len(ingest.gaps()[0]) and not self.options.complete:
                raise ValueError(
                    "The scores have no start, and their time column shows that the rows are not consecutive "
                    "windows. Add a start column, of seconds into the recording."
                )
        self.window = self.source.window or self.survey.window()
        files, self.notes, self.timetable = ingest.files, [*self.source.notes, *ingest.notes], None
        if isinstance(given, Chunk):
            self.timetable = Timetable(given, self.survey, self.window, self.notes)
            given = self.timetable.recordings
        self.recordings = given or Recordings(
            files, None, pd.DataFrame(index=range(len(files))), Spans.whole(np.empty(0))
        )
        self.matching = given and Matching(ingest, given)
        self.recording = self.matching.recording if self.matching else np.arange(len(files))
        self.arranger = Arranger(self.survey, self.recordings, self.recording, self.notes)
        self.status = np.full(len(self.recordings.files), "never analysed", object)
        """Of each recording, should it turn out to have no block."""
        # A triggered file packs its loud stretches together, so neither its length nor its offsets are time.
        names = pd.Series(self.recordings.files, dtype=str)
        self.triggered: Bools = names.str.contains(TRIGGERED).to_numpy(bool)
        if len(self.triggered) and self.triggered.all():
            raise ValueError(
                "These are triggered AudioMoth recordings (T.WAV), whose lengths are not the time that was "
                "monitored. Expand them with the AudioMoth Configuration App, and score the expanded files."
            )

    def contents(self) -> Contents:
        source, survey, duration = self.source, self.survey, self.recordings.duration
        claimed = source.run if self.options.complete is None else self.options.complete
        claimed = claimed or source.scored is not None
        told = survey.told_hop(self.window)
        hop = told or survey.usual_hop(self.window)
        no_effort = survey.uneven_species() if claimed else survey.missing_rows(hop)
        if no_effort and self.shared:
            raise SharedNameError
        unlisted = no_effort or len(self.recording) < len(self.recordings.files)
        if self.matching and duration is None and unlisted and not claimed:
            raise QuestionsError(
                [which_column("duration", list(self.recordings.covariates.columns), "The recordings table")]
            )
        gridded = not claimed and (no_effort or source.format.listing != "all")
        if source.scored is not None:
            layout, no_effort = self._on_own_grid(source.scored, hop), None
        elif gridded and self.matching and duration is not None:
            layout, hop = self._on_grid(self.matching, duration, told, whole=not no_effort)
            no_effort = None
        elif not len(survey.table):
            raise ask("There are no rows of scores.", {"nothing passed the cut-off": option("recordings")})
        else:
            self.status[self.recording] = "shorter than a window" if source.run else "unreadable"
            if math.isnan(self.window):
                hop = math.nan if self.ingest.positional and not told else hop
            elif no_effort and not told:
                hop = survey.inferred_hop(self.window) or math.nan
            if not (no_effort or source.run or survey.shows_gaps or source.format.listing == "all"):
                self.notes.append("The rows were taken to be all the analysed windows.")
            layout = self.arranger.from_rows(hop, ~self.triggered)
        if self.asking and self.options.cutoff is None and not source.run:
            run = np.zeros(len(self.recordings.files), np.int64)
            run[self.recording] = self.ingest.table_of_file
            run = run[self._recordings_of(layout)][layout.recording]
            self._doubt(unlike_footing(layout, run, cut=bool(layout.slots or no_effort)))
        if self.options.place is not None or (self.timetable and self.timetable.has_places):
            layout = with_sun(layout, hop, self._resumed(layout), self.options)
        if self.asking and (self.ingest.dates_only or (self.timetable or self.arranger).either_clock):
            layout.blocks.attrs[UNSURE_HOURS] = "dates" if self.ingest.dates_only else "clock"
            self._doubt(self.options.place is not None and unsure_hours(layout.blocks))
        top_k = self.ingest.settings.number("top_n") or survey.top_k(hop if hop > 0 else self.window)
        left_out, known = self._left_out(layout), self._resumed(layout)
        held = (known.owner >= 0) & (known.offset > 0)
        file, second = self.ingest.gaps()
        resuming = [self.recordings.files[at] for at in self.recording[file]]
        return Contents(
            layout=layout,
            gaps=pd.DataFrame({"file": resuming, "second": second}),
            names=self.ingest.names,
            format=source.format.name,
            window=float(self.window),
            hop=float(hop),
            no_effort=no_effort,
            left_out=left_out,
            audio_root=self.recordings.root or source.audio_root,
            top_k=int(top_k) if top_k else None,
            notes=(*self._notes(top_k), *self.notes),
            classifier=self._classifier(),
            clock=pd.DataFrame(
                {
                    "file": layout.blocks["file"].cat.categories[known.owner[held]],
                    "second": known.offset[held],
                    "time": known.time[held],
                }
            ),
        )

    def _doubt(self, question: Question | Literal[False] | None) -> None:
        self.doubts += [question] if question else []

    def _recordings_of(self, layout: Layout) -> Ints:
        """The place of each of the layout's files among the recordings."""
        return np.asarray(pd.Index(self.recordings.files).get_indexer(layout.blocks["file"].cat.categories))

    def _resumed(self, layout: Layout) -> Spans:
        """Where the clock jumps within the layout's recordings, as a HARP's does."""
        file, offset, time = self.ingest.clock_settings()
        spans = (
            Spans(self.recording[file], offset, time)
            if len(file) and not layout.slots
            else self.recordings.spans
        )
        own = layout.blocks["file"].cat.categories.get_indexer(pd.Index(self.recordings.files))
        return replace(spans, owner=own[spans.owner])

    def _classifier(self) -> str:
        makers = {"birdnet": "BirdNET", "hawkears": "HawkEars", "perch": "Perch"}
        makers |= {"chirpity": "Chirpity", "wildtrax": "WildTrax", "pamguard": "PAMGuard"}
        name = makers.get(self.source.format.name.partition("-")[0], "")
        if detector := self.source.detector:
            name = (
                "BirdNET, run by calldensity"
                if detector == "birdnet"
                else f"calldensity's {detector} detector"
            )
        return ", ".join(filter(None, [name, *self.ingest.settings.described()]))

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
        for batch in survey.table.batches() if self.ingest.unreadable_rows else ():
            broken = recording[batch.spread(batch.recording)[np.isnan(batch.read("score"))]]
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
        own, choice, sheet = self._recordings_of(layout), self.options.without_results, bool(self.timetable)
        listed = np.bincount(layout.table.recording, minlength=len(own)) > 0
        table = (
            layout.blocks.iloc[run_heads(layout.recording)]
            .reset_index(drop=True)
            .filter(["file", "site", "time"])
        )
        table = table.assign(listed=listed, effort=np.bincount(layout.recording, layout.slots.size))
        silences = unexplained(table[listed | assumed[own]], len(self.survey.listed), sheet=sheet)
        each = [f"{one.words} ({len(one.recordings):,} recordings)" for one in silences[:8]]
        stretches, files = "; ".join(each) + "; and more" * (len(silences) > 8), pd.Index(table["file"])
        stopped = np.zeros(len(own), bool)
        if silences and choice is None:
            cause = "A dead battery, a full card or a wrong sheet" if sheet else "A run that missed them"
            problem = (
                f"There is no result {stretches}, which the other recordings make unlikely. {cause} would do "
                "that, and would make every density too low."
            )
            answers = {
                "leave these stretches out": option(without_results="stopped"),
                "they were recorded and analysed, and are silent": option(without_results="silent"),
            }
            self._doubt(Question(problem, answers))
        elif silences:
            about = pd.concat([pd.Series(one.words, files[one.recordings]) for one in silences])
            self.notes.append(Note(f"There was no result {{some}}. These were taken for {choice}.", about))
            stopped[np.concatenate([one.recordings for one in silences])] = choice == "stopped"
        self.status[own[stopped]] = "probably never made" if sheet else "probably never analysed"
        silent = assumed[own] & ~stopped
        known = "came from a deployment sheet, are known only from it" if sheet else "had no result"
        words = f"{{count}} of {{all}} recordings {known}, and were taken to be analysed and silent."
        self.notes.append(Note(words, pd.Series(1, files[silent])))
        place = table["site"] if "site" in table.dropna(axis="columns") else folders_of(files.tolist())
        codes, names = pd.factorize(place)
        blank = ((np.bincount(codes, ~silent) == 0) & (names != ""))[codes]
        about = pd.Series([short_name(str(one)) for one in place[blank]], files[blank], str)
        self.notes.append(Note("They include every recording of {some}.", about))
        return layout.take(np.flatnonzero(~stopped[layout.recording])) if stopped.any() else layout

    def _left_out(self, layout: Layout) -> pd.DataFrame:
        if self.recordings.duration is not None:
            self.status[self.recordings.duration == 0] = "unreadable"
        self.status[self.triggered] = "triggered"
        if self.timetable:
            self.status[self.timetable.strays] = "off the schedule"
        files = pd.Index(self.recordings.files, dtype=str)
        lost = layout.blocks["file"].cat.categories.get_indexer(files) < 0
        failed = self.source.unreadable
        status = ["unreadable"] * len(failed) + self.status[lost].tolist()
        table = pd.DataFrame({"file": [*failed, *files[lost]], "status": status}, dtype=str)
        return table.drop_duplicates("file").sort_values("file", ignore_index=True) if len(table) else table

    def _notes(self, top_k: float | None) -> Iterator[str | Note]:
        files, faults = self.recordings.files, self.recordings.faults
        yield Note("{first}", pd.Series(list(faults.values()), [files[at] for at in faults], str))
        if self.ingest.unreadable_rows or self.ingest.remainders:
            table, rows = self.survey.table, np.zeros(len(files), np.int64)
            for batch in table.batches():
                np.add.at(rows, self.recording[batch.spread(batch.recording)], np.isnan(batch.read("score")))
            what = (
                "remainders shorter than half a window" if self.source.run else "windows of unreadable audio"
            )
            yield Note(
                f"{{sum}} {what} were left out.", pd.Series(rows // len(self.survey.listed), files)[rows > 0]
            )
        if self.ingest.dates_only:
            yield "The time column held only dates, so the hours are not known."
        if top_k:
            yield f"At most {top_k:g} species were listed for a window, so an unlisted score need not be low."
