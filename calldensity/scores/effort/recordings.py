"""Recording effort: the recordings, from their headers or a table, and which of them were analysed."""

import datetime
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.advice import ask, option
from calldensity.arrays import Bools, Floats, Ints
from calldensity.choices import UNREAD_AUDIO
from calldensity.scores.covariates import load_table, spelled, with_types
from calldensity.scores.effort.deployments import DAYS, FIELDS, as_sheet
from calldensity.scores.formats.ingest import Ingest
from calldensity.scores.formats.sources import progress
from calldensity.scores.options import (
    EFFORT_COLUMNS,
    MAX_BLOCKS,
    MAX_SECONDS,
    TABLES,
    GivenTable,
    Options,
    SharedNameError,
    UnknownFileError,
)
from calldensity.scores.paths import folders_of, match_files
from calldensity.scores.times import (
    ZONED,
    Spans,
    from_seconds,
    name_walls,
    one_offset,
    parse_times,
    to_seconds,
    with_date,
    zone,
)
from calldensity.tables import Chunk, Headings, Origins, to_numbers
from calldensity.tables.cells import THOUSANDS
from calldensity.tables.headings import key, words_and_unit
from calldensity.workers import side_by_side

_COLUMNS = ("file", "duration", "site", "time")


@dataclass
class Recordings:
    """One entry for each recording. A duration of 0 marks one that is empty or unreadable."""

    files: list[str]
    duration: Floats | None
    covariates: pd.DataFrame
    spans: Spans
    """Of those whose times are known without their names."""
    root: Path | None = None
    sited: bool = False
    """Whether `site=` has been used to give them their sites already."""
    shared_names: bool = False
    faults: dict[int, str] = field(default_factory=dict)
    """Why some could not be read."""

    def of(self, files: list[str], detours: frozenset[str] = frozenset()) -> Ints:
        """The recording of each name. `detours` are folders that hold results but no audio."""
        if not files:
            return np.empty(0, np.int64)
        found = match_files(files, self.files, root=str(self.root or ""))
        if (found < 0).any() and detours:
            lost = np.flatnonzero(found < 0)
            direct = ["/".join(part for part in files[at].split("/") if part not in detours) for at in lost]
            found[lost] = match_files(direct, self.files, root=str(self.root or ""), skip_shared=True)
        if absent := [files[at] for at in np.flatnonzero(found < 0)]:
            raise UnknownFileError(
                f"{len(absent):,} of the files that the results name are not among the recordings, such as "
                f"{min(absent)!r}. The recordings have names like {self.files[0]!r}. Pass the folder or "
                "table that holds them all. If they have moved, start the table's paths below the move."
            )
        return found


def open_recordings(source: GivenTable, options: Options) -> Recordings | Chunk:
    """The audio's recordings; or else the table that was given, which may be of several kinds."""
    if isinstance(source, Path) and (source.is_dir() or source.suffix.lower() not in (*TABLES, ".xls")):
        return _from_audio(source, options)
    if isinstance(source, pd.DataFrame) and len(source) > MAX_BLOCKS:
        raise ValueError(
            f"The recordings table lists {len(source):,} recordings; the limit is {MAX_BLOCKS:,}."
        )
    headings = Headings((*_COLUMNS, *DAYS[:2], "schedule"), _told(options), ["site"])
    return load_table(source, headings, options.encoding, "The recordings table")


def _told(options: Options) -> dict[str, str]:
    return {
        ours: str(options.columns[name]) for name, ours in EFFORT_COLUMNS.items() if name in options.columns
    }


def from_table(chunk: Chunk, options: Options) -> Recordings | Chunk:
    """The recordings of a table that lists them; or a deployment sheet, which gives them with the scores."""
    told = _told(options)
    # Both tables may have the user's one name for the file.
    shared = [name for name in chunk.table.columns if key(name) == key(options.columns.get("file"))]
    headings = Headings(
        _COLUMNS,
        dict(zip(["file"], shared, strict=False)) | {name: told[name] for name in _COLUMNS if name in told},
    )
    names = headings.respell(chunk.table.columns)
    days = Headings((*DAYS[:2], "schedule"), told).respell(chunk.table.columns)
    marks = len({*DAYS[:2], "schedule"} & set(days)) + bool(options.schedule)
    if marks and ("file" not in names or (marks > 2 and "duration" not in names)):
        sheet = chunk if chunk.text else replace(chunk, origins=Origins(["The deployment sheet"], [Path()]))
        return as_sheet(sheet, {name: one for name, one in told.items() if name in FIELDS}, options.schedule)
    headings.require(
        names,
        chunk.title,
        {"file": "recording"} | {name: name for name in ["duration"] * ("duration" in told)},
    )
    unit = words_and_unit(chunk.table.columns[names.index("duration")])[1] if "duration" in names else None
    chunk = with_date(chunk.under(headings))
    table = with_types(chunk, ("file", "duration", "time"), ("site", options.site_column))
    if table.empty:
        raise ValueError(f"{chunk.title} needs a row for each recording.")
    files = chunk.holding(table.assign(file=spelled(table["file"]))).files()
    site = options.site_column if options.site_column in table else "site"
    if shared_names := bool(site in table and files.duplicated().any()):
        files = spelled(table[site]) + "/" + files
    chunk.refuse(
        files.str.replace("\\", "/").duplicated(keep=False).to_numpy(),
        "a file is listed more than once. Give each recording one row, with its folder or a site column.",
    )
    duration = _durations(chunk, unit or 1) if "duration" in table else None
    began = _beginnings(chunk, files, duration, options) if "time" in table else np.empty(0)
    covariates = table.drop(columns=["file", "duration", "time"], errors="ignore").reset_index(drop=True)
    return Recordings(files.tolist(), duration, covariates, Spans.whole(began), shared_names=shared_names)


def _durations(chunk: Chunk, unit: float) -> Floats:
    column = chunk.table["duration"]
    if pd.api.types.is_timedelta64_dtype(column):
        column, unit = column.dt.total_seconds(), 1
    elif (
        not pd.api.types.is_numeric_dtype(column)
        and (clock := chunk.words("duration").str.fullmatch(r"\d+:\d\d:[\d.]+")).any()
    ):
        column = column.mask(
            clock, pd.to_timedelta(column[clock], errors="coerce").dt.total_seconds().astype(str)
        )
        unit = 1
    seconds = to_numbers(column, source=chunk.title) * unit
    problem = f"the duration is {{}}. Give seconds, from 0 (unreadable) to {MAX_SECONDS:,}."
    chunk.refuse(~((seconds >= 0) & (seconds <= MAX_SECONDS)), problem, "duration")
    if not pd.api.types.is_numeric_dtype(column):
        pointed, marked = (
            chunk.words("duration").str.fullmatch(form).to_numpy(bool) for form in (r".*\..*", THOUSANDS)
        )
        if (whole := seconds[~pointed & (seconds > 0)]).size and (pointed == marked).all():
            # Nearer to the others as thousands than as it stands.
            problem = "the duration is {}, whose point may mark thousands. Write 1200, or else 1.2000."
            chunk.refuse(marked & (seconds * 1000**0.5 < np.median(whole)), problem, "duration")
    return seconds


def _beginnings(chunk: Chunk, files: "pd.Series[str]", duration: Floats | None, options: Options) -> Floats:
    column, words = chunk.table["time"], chunk.words("time")
    times = parse_times(column, zone(options.clock or options.timezone or "UTC"), options)
    chunk.refuse(
        (times.isna() & (words != "")).to_numpy(),
        "write the time at which the recording began as 2023-05-18 06:30:00. If it is something else, "
        f"pass {option(columns={'recording time': ''})}.",
    )
    if not words.str.contains(r":|T\d").any():
        # Dates alone would put every recording at midnight.
        times = times.mask(~np.isnan(name_walls(files)) & bool(options.timezone))
        if not pd.api.types.is_datetime64_any_dtype(column):
            chunk.refuse(
                times.notna().to_numpy() & (True if duration is None else duration < 23 * 3600),
                f"time is {{}}, a date with no time of day. Add that, or pass {option('timezone')} to read "
                "it from the file names, or rename the column to date.",
                "time",
            )
    elif options.timezone and not options.clock:
        one_offset(to_seconds(times[~words.str.contains(ZONED)]), options.timezone)
    return to_seconds(times)


def _from_audio(folder: Path, options: Options) -> Recordings:
    from calldensity import audio

    faults: dict[Path, str] = {}

    def inspect(path: Path) -> tuple[float, list[tuple[float, float]], dict[str, str]]:
        try:
            header = audio.read_header(path)
        except ValueError as error:
            faults[path] = str(error).replace(str(path), path.name)
            return 0.0, [], {}
        records = [(part.offset, part.time.timestamp()) for part in header.stretches if part.time]
        return header.duration, records, {} if records else audio.stated_starts(path)

    if not (paths := audio.find_audio(folder)):
        raise ValueError(f"{folder} holds no audio. Pass the audio folder, or a table of file and duration.")
    root = folder if folder.is_dir() else folder.parent
    files = pd.Series([path.relative_to(root).as_posix() for path in paths], dtype=str)
    durations, records, stated = zip(
        *side_by_side(inspect, progress(paths, "Reading audio headers")), strict=True
    )
    said = pd.DataFrame(stated, columns=["guano", "log", "comment"], dtype=object)
    # A program that splits a file copies its comment to each piece, so the name's time is used with its zone.
    named = (
        from_seconds(name_walls(files), datetime.UTC).dt.strftime("%Y-%m-%d %H:%M:%S")
        + said["comment"].fillna("").astype(str).str[19:]
    )
    text = named.where(said["comment"].notna())
    if options.timezone:
        text = said["guano"].combine_first(said["log"]).combine_first(text).combine_first(said["comment"])
    owner, offset, time = np.reshape([(at, *one) for at, own in enumerate(records) for one in own], (-1, 3)).T
    spans = Spans.whole(to_seconds(parse_times(text, datetime.UTC))).joined(
        Spans(owner.astype(np.int64), offset, time)
    )
    why = {at: faults[path] for at, path in enumerate(paths) if path in faults}
    return Recordings(
        files.tolist(), np.array(durations), pd.DataFrame(index=files.index), spans, root, faults=why
    )


class Matching:
    """The recording of each file that the scores name, and what became of the other recordings."""

    def __init__(self, ingest: Ingest, recordings: Recordings) -> None:
        self._ingest, self._recordings = ingest, recordings
        self._detours = self._find_detours()
        self.recording = found = recordings.of(ingest.files, self._detours)
        if (claims := np.bincount(found, minlength=1)).max() > 1:
            shared = int(claims.argmax())
            first, second = (ingest.files[at] for at in np.flatnonzero(found == shared)[:2])
            raise SharedNameError(
                f"{first!r} and {second!r} in the scores both match the recording "
                f"{recordings.files[shared]!r}. Spell each file one way, and pass the recordings of every "
                "site."
            )
        unread = [at for at in recordings.faults if recordings.files[at].lower().endswith(UNREAD_AUDIO)]
        if scored := sorted(set(unread).intersection(found.tolist() if unread else ())):
            raise ask(
                f"{len(scored):,} recordings have results but cannot be read. {recordings.faults[scored[0]]}",
                {"give a table of file and duration": option("recordings")},
            )
        self.assumed = np.zeros(len(recordings.files), bool)
        """The recordings that count as silent with no result of their own to show it."""

    def _find_detours(self) -> frozenset[str]:
        """Folders of results that hold no audio: one that all have, or one that their rows' paths lack."""
        ingest, paths = self._ingest, self._ingest.source.origins.paths
        folders = [set(folder.parts) for folder in ingest.source.folders]
        if len(folders) < 2:
            return frozenset()
        tables, first = np.unique(ingest.table_of_file, return_index=True)
        detours = set.intersection(*folders)
        for table, file in zip(tables.tolist(), first.tolist(), strict=True):
            detours.update(part for part in paths[table].parts[:-1] if part not in ingest.files[file])
        audio = {part for folder in folders_of(self._recordings.files).unique() for part in folder.split("/")}
        return frozenset(detours - audio)

    def analysed(self, usable: Bools, whole: bool) -> Bools:
        """Which recordings the classifier heard. `whole` says that those with rows list every window.

        One that has no result is judged by the runs that analysed the nearest folder.
        """
        ingest, results, files = self._ingest, self._ingest.source.results, self._recordings.files
        empty = [
            (one.recording, at)
            for at, one in enumerate(results)
            if one.recording and at not in ingest.listing_tables
        ]
        listed = [(name, at) for at, one in enumerate(results) for name in one.analysed]
        table = np.full(len(files), -1)
        for named in filter(None, (listed, empty, sorted(ingest.silent.items()))):
            table[self._recordings.of([name for name, _ in named], self._detours)] = [at for _, at in named]
        table[self.recording] = ingest.table_of_file
        dropped = np.zeros(len(files), bool)
        dropped[self._recordings.of(sorted(ingest.dropped), self._detours)] = True
        heard, choice = table >= 0, ingest.options.without_results
        choice = None if choice == "stopped" else choice
        without = ~heard & usable
        if not without.any() or choice == "skipped":
            return np.asarray(heard | (dropped & (ingest.options.cutoff is not None)))
        rule = np.full(len(files), choice, object)
        if choice is None:
            # A run that leaves a mark for a silent recording would have left one for these.
            marks = {results[at].shape for _, at in empty}
            rules = [None if whole else one.without for one in results]
            for at, one in enumerate(results):
                if one.recording and not one.without and one.shape in marks:
                    rules[at] = "skipped"
            for at in set(ingest.silent.values()):
                rules[at] = "skipped"
            alike: set[str | None] = set(rules)
            rule[without] = (
                rules[0]
                if len(alike) == 1
                else _nearest_rule(
                    folders_of(files), heard, np.array(rules, object)[table[heard]], without, alike
                )
            )
        rule[dropped] = "silent"
        if (doubtful := without & pd.isna(rule)).any():
            raise ask(
                f"{doubtful.sum():,} of {len(files):,} recordings have no result, such as "
                f"{files[doubtful.argmax()]!r}, and the results do not show why.",
                {
                    "they were never analysed": option(without_results="skipped"),
                    "they were analysed, and nothing passed the cut-off": option(without_results="silent"),
                },
            )
        self.assumed = without & (rule == "silent")
        return np.asarray(heard | self.assumed)


def _nearest_rule(
    folders: "pd.Series[str]", heard: Bools, rules: "np.ndarray", without: Bools, everywhere: set[str | None]
) -> list[str | None]:
    """For each recording `without`, the rule of the `heard` ones in the nearest folder, if they agree."""

    def upward(folder: str) -> list[str]:
        parts = folder.split("/")
        return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]

    own, below = defaultdict(set), defaultdict(set)
    for folder, rule in set(zip(folders[heard].tolist(), rules.tolist(), strict=True)):
        own[folder].add(rule)
        for above in upward(folder):
            below[above].add(rule)
    nearest = {}
    for folder in folders[without].unique():
        found = own.get(folder) or next(
            (below[above] for above in upward(folder) if above in below), everywhere
        )
        nearest[folder] = next(iter(found)) if len(found) == 1 else None
    return [nearest[folder] for folder in folders[without].tolist()]
