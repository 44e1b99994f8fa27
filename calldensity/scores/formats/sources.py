"""A source of scores: which files hold them, what they show of their runs, and their rows as plain chunks."""

import csv
import glob
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas as pd
from tqdm import tqdm

from calldensity.advice import ask, option
from calldensity.arrays import Floats
from calldensity.scores.formats import known
from calldensity.scores.formats.known import CODE, PLAIN, SCIENTIFIC, WIDE, Format
from calldensity.scores.formats.layouts import Recogniser, Shape, chosen, read_files
from calldensity.scores.groups import CLOCK_PERIODS
from calldensity.scores.options import PLAIN_COLUMNS, Options
from calldensity.scores.times import with_date
from calldensity.tables import Chunk, Headings, Origins, raven
from calldensity.tables.headings import words_and_unit

Item = TypeVar("Item")
TABLES = (".csv", ".tsv", ".txt", ".tab", ".gz", ".parquet", ".xlsx")
SUFFIXES = (*TABLES, ".npy")
RUN_FILE = "calldensity-run.json"
UNNAMED = "scores"
_OLD_PARAMETERS = "birdnet_analysis_params.csv"  # from 2.0.0 to 2.4.0
_NEW_PARAMETERS = "birdnet.analyze-params.csv"
_ANALYSED = ".list.txt"
_PARAMETERS = {
    "model": "model",
    "birdnet version": "version",
    "segment length": "length",
    "segment overlap": "overlap",
    "minimum confidence": "min_conf",
    "sensitivity": "sensitivity",
    "top n": "top_n",
    "merge consecutive detections": "merge_consecutive",
    "audio speed": "audio_speed",
    "bandpass filter minimum": "fmin",
    "bandpass filter maximum": "fmax",
    "custom classifier path": "classifier",
    "species list file": "species_list",
}


@dataclass
class Result:
    """What one table shows of the run that wrote it.

    Attributes
    ----------
    recording
        The recording that it is named after, if it holds only one.
    without
        What the run did with a recording that has no result: "silent", "skipped", or None if unknown.
    analysed
        The recordings that a list beside it names.
    newer
        Whether BirdNET wrote it after 2.4.0.
    """

    shape: Shape
    recording: str | None = None
    without: Literal["silent", "skipped"] | None = "silent"
    analysed: Sequence[str] = ()
    newer: bool = False


@dataclass
class Source:
    """Plain chunks on demand, and what is known of them beforehand."""

    format: Format
    origins: Origins
    results: list[Result]
    tables: Callable[[], Iterator[Chunk]]
    options: Options
    species_columns: list[str]
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each run's, by the file that holds them."""
    notes: list[str] = field(default_factory=list)
    detector: str = ""
    run: bool = False
    """Whether one of our detectors wrote it: every window is listed, short remainders too."""
    window: float | None = None
    hop: float | None = None
    audio_root: Path | None = None
    unreadable: list[str] = field(default_factory=list)
    scored: pd.DataFrame | None = None
    """Each recording's file and duration, if that detector had a cut-off and so left windows unlisted."""
    scientific: dict[str, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        headers = [set(names) - {""} for names in {result.shape.names for result in self.results}]
        self.columns: set[str] = set().union(*headers)
        self.added: set[str] = set()
        """The user's own columns in a tool's tables."""
        self._chosen: dict[str, str] = {}
        if self.format in PLAIN or self.species_columns:
            return
        # What the user chose comes before what the tool wrote, but for the times that only it can place.
        told = chosen(self.columns, self.options)
        if not {"file", "filepath", "in file", "input", *raven.COLUMNS["file"]} & self.columns:
            others = sorted(self.columns - self.format.columns)
            told = {
                ours: one
                for one, ours in zip(others, Headings(["file"]).respell(others), strict=True)
                if ours == "file"
            } | told
        self._chosen = {
            ours: one
            for ours, one in told.items()
            if ours not in ("start", "end") or one not in self.format.columns
        }
        own = self.columns - self.format.columns - {one for ours, one in told.items() if ours != "site"}
        own -= {*self.options.columns} - {"site"}
        own = {name for name in own if not name.startswith(known.ROW_NUMBERS)}
        # A column named like a period would stand in the way of the recordings' own times.
        taken = {*PLAIN_COLUMNS, "label", *(CLOCK_PERIODS if self.options.timezone else ())} - {"site"}
        self.added = (own - taken | {*(self.options.covariates or ())}).intersection(*headers)
        if unused := sorted(own - self.added):
            self.notes.append(f"These columns of the results were not used: {', '.join(unused)}.")

    def chunks(self) -> Iterator[Chunk]:
        spread = len({path.parent for path in self.origins.paths}) > 1
        for chunk in self.tables():
            if self.scored is not None and self.window:
                chunk = chunk.holding(
                    chunk.table[chunk.numbers("end") - chunk.numbers("start") >= self.window / 2]
                )
            if len(chunk.table):
                chunk = with_date(chunk.holding(self._plain(chunk)))
                yield self._with_files(chunk.holding(chunk.table.assign(**self._in_seconds(chunk))), spread)

    def _in_seconds(self, chunk: Chunk) -> dict[str, Floats]:
        """The times whose headings state another unit."""
        units = {
            name: words_and_unit(str(self.options.columns.get(name, "")))[1] for name in ("start", "end")
        }
        return {name: chunk.numbers(name) * unit for name, unit in units.items() if unit and unit != 1}

    def _plain(self, chunk: Chunk) -> pd.DataFrame:
        if self.species_columns:
            chunk = chunk.holding(known.standardise(chunk.table))
            return known.melt(chunk, self.species_columns, blank_is_unreadable=self.format.listing == "all")
        table = self.format.convert(chunk)
        if self.format in PLAIN:
            return table
        told = {ours: ours for ours in self.options.columns if ours in chunk.table} | self._chosen
        told = {
            ours: one
            for ours, one in told.items()
            if one in chunk.table and (ours in self._chosen or ours not in table)
        }
        if "species" in told:
            table = table.drop(columns=[SCIENTIFIC, CODE], errors="ignore")
        if "start" in told and "end" not in told:
            table = table.drop(columns="end", errors="ignore")
        names = {name: name for name in self.added.difference(table.columns)} | told
        return table.assign(**{ours: chunk.table[name] for ours, name in names.items()}) if names else table

    def _with_files(self, chunk: Chunk, spread: bool) -> Chunk:
        """Name recordings after their result file, and tell bare names apart by the result's folder."""
        table = chunk.table
        if "file" in table and not spread:
            return chunk
        if "file" in table:
            coded = table["file"].astype("category")
            if coded.cat.categories.astype(str).str.contains(r"[/\\]").all():
                return chunk.holding(table.assign(file=coded))
        codes, numbers = pd.factorize(chunk.tables)
        if "file" in table:
            names = [self.origins.paths[at].parent.as_posix() + "/" for at in numbers]
            folders, file = pd.Series(names, dtype=str).take(codes).set_axis(table.index), chunk.words("file")
            # A folder such as species=owl is a partition of one table, not a place.
            bare = (file != "") & ~file.str.contains(r"[/\\]") & ~folders.str.contains(r"^\./$|=")
            return chunk.holding(table.assign(file=file.mask(bare, folders + file))) if bare.any() else chunk
        own = [self.results[at].recording for at in numbers]
        if (
            None in own
            and self.format.endings
            and known.is_combined(path := self.origins.paths[numbers[own.index(None)]])
        ):
            raise ValueError(
                f"{path} combines several recordings without naming them. "
                "Read the result files of the single recordings, or write CSV output."
            )
        names = [
            name or _without_suffix(self.origins.paths[at]) for name, at in zip(own, numbers, strict=True)
        ]
        return chunk.holding(table.assign(file=pd.Categorical(names).take(codes)))

    def mark_run(self, run: Mapping[Any, Any], recordings: pd.DataFrame) -> None:
        settings = run.get("settings", {})
        names = zip(settings.get("species", ()), settings.get("scientific") or (), strict=False)
        self.scientific = {name: {other} for name, other in names if other}
        if settings.get("cutoff") is not None:
            self.scored = recordings.loc[recordings["status"] == "scored", ["file", "duration"]]
        self.run, self.window, self.hop = True, run.get("window"), run.get("hop")
        self.audio_root = Path(run["audio"]) if run.get("audio") else None
        if self.window and self.options.window and abs(self.window - self.options.window) > 1e-3:
            raise ValueError(
                f"{option(window=self.options.window)}, but the detector scored windows of {self.window:g} s."
            )


def open_frame(frame: pd.DataFrame, options: Options) -> Source:
    recogniser = Recogniser(options)
    named = [name for name in frame.index.names if name and recogniser.expected.count([name])]
    table = frame.reset_index([name for name in named if name not in frame.columns]) if named else frame
    shape = recogniser.of_names(table.columns)
    format, table = recogniser.check(shape, "The table"), shape.named(table).reset_index(drop=True)
    origins = Origins(["The table (rows count from 0)"], [Path(UNNAMED)])

    def tables() -> Iterator[Chunk]:
        for first in range(0, len(table), shape.rows_at_once):
            yield Chunk(table.iloc[first : first + shape.rows_at_once], origins, False)

    result = Result(shape, newer=format.writes_silent(shape.names) is False)
    source = Source(format, origins, [result], tables, options, recogniser.species_columns)
    # Attributes outlive a filter on rows, so the claim holds only while every row is there.
    if frame.attrs.get("complete") is True and frame.attrs.get("rows") == len(frame):
        run = {**frame.attrs, **json.loads(frame.attrs.get("run", "{}"))}
        source.mark_run(run, pd.DataFrame(run.get("recordings")))
        source.unreadable = list(frame.attrs.get("left_out", ()))
    return source


def open_path(path: Path, options: Options) -> Source:
    if (path / RUN_FILE).is_file():
        return _open_run(path, options)
    recogniser = Recogniser(options)
    root, paths = _list_files(path)
    if (
        len(
            runs := {
                root / one.parent
                for one in paths
                if one.name == "recordings.parquet" and (root / one.parent / RUN_FILE).is_file()
            }
        )
        == 1
        and path.is_dir()
    ):
        return _open_run(runs.pop(), options)
    if len(runs) > 1:
        raise ValueError(
            f"{root} holds {len(runs)} detector runs, each with its own audio and settings. Read each run on "
            "its own, or put the audio folders (or links to them) in one, and run the detector on that."
        )
    own = [table for table in (options.recordings, options.site, options.place) if isinstance(table, Path)]
    places = {path: root / path for path in paths}
    places = {path: place for path, place in places.items() if place not in own} or places
    found = {path: recogniser.of_file(places[path], path) for path in progress(list(places), "Opening")}
    format, kept = _choose_files(root, found, options, recogniser)
    settings: dict[str, dict[str, str]] = {}

    @cache
    def parameters(folder: Path) -> str | None:
        """The name of the nearest file of BirdNET's settings, from this folder up to the source."""
        beside = [
            one
            for one in (root / folder).glob("[Bb]ird*")
            if one.name.lower() in (_OLD_PARAMETERS, _NEW_PARAMETERS)
        ]
        settings.update({str(one): _read_parameters(one) for one in beside})
        above = parameters(folder.parent) if folder.parts else None
        return beside[0].name.lower() if beside else above

    def result(path: Path) -> Result:
        shape, name = found[path], parameters(path.parent) if format.name.startswith("birdnet") else None
        writes_silent = {_OLD_PARAMETERS: True, _NEW_PARAMETERS: False}.get(
            name or "", format.writes_silent(shape.names)
        )
        one = Result(shape, format.recording_of(path.as_posix()), newer=writes_silent is False)
        if one.recording:
            one.without = None if writes_silent is None else "skipped" if writes_silent else "silent"
        elif known.is_combined(path) and (listed := places[path].with_suffix(_ANALYSED)).is_file():
            lines = listed.read_text("utf-8-sig", "replace").splitlines()
            one.without, one.analysed = "skipped", [line.strip() for line in lines if line.strip()]
        return one

    # Single recordings' files come first, since they say most about their recordings.
    order = {shape: at for at, shape in enumerate(dict.fromkeys(found.values()))}
    results = sorted(
        ((path, result(path)) for path in kept), key=lambda one: (not one[1].recording, order[one[1].shape])
    )
    kept, shapes = [path for path, _ in results], [one.shape for _, one in results]
    origins = Origins([str(places[path]) for path in kept], kept)
    source = Source(
        format,
        origins,
        [one for _, one in results],
        lambda: read_files([places[path] for path in kept], shapes, origins, recogniser.errors),
        options,
        recogniser.species_columns,
        settings,
    )
    if passed := sorted(set(found) - set(kept)):
        source.notes.append(f"{len(passed):,} other files were passed over, such as {passed[0].name}.")
        twins = {(path.parent, format.recording_of(path.name)) for path in kept}
        others = ((path, other) for path in passed if (other := found[path].format) and other not in PLAIN)
        # Results in another format may be those of the recordings that seem to have none.
        if any(
            (path.parent, other.recording_of(path.name)) not in twins
            for path, other in others
            if other is not format
        ):
            for one in source.results:
                one.without = None if one.without == "silent" else one.without
    return source


def progress(items: list[Item], verb: str) -> Iterator[Item]:
    yield from tqdm(items, desc=verb, unit=" files", delay=2, leave=False, disable=None)


def _list_files(source: Path) -> tuple[Path, list[Path]]:
    """The folder that a source's files share, and their paths below it."""
    if source.is_file():
        return source.parent, [Path(source.name)]
    if source.is_dir():
        root, names = source, glob.glob("**", root_dir=source, recursive=True)  # noqa: PTH207
    else:
        parts = source.parts
        fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part)), None)
        if fixed is None:
            raise FileNotFoundError(f"There is no file or folder at {source}.")
        root = Path(*parts[:fixed])
        names = glob.glob(os.sep.join(parts[fixed:]), root_dir=root, recursive=True)  # noqa: PTH118, PTH207
    beside = (_OLD_PARAMETERS, _NEW_PARAMETERS, _ANALYSED)
    paths = [
        Path(name)
        for name in sorted(names)
        if name.lower().endswith(SUFFIXES) and not name.lower().endswith(beside)
    ]
    paths = [path for path in paths if not path.name.startswith("~$")]
    if not paths:
        raise FileNotFoundError(f"{source} holds no score files ({', '.join(SUFFIXES)}).")
    return root, paths


def _choose_files(
    root: Path, found: dict[Path, Shape], options: Options, recogniser: Recogniser
) -> tuple[Format, list[Path]]:
    """The source's one format, and its files."""
    present = {shape.format.name: shape.format for shape in found.values() if shape.format}
    tools = {name: format for name, format in present.items() if format.endings} or present
    if options.format is None and len(tools) > 1:
        counts = Counter(
            shape.format.name for shape in found.values() if shape.format and shape.format.name in tools
        )
        answers = {
            f"read the {count:,} in {name}": option(format=name) for name, count in counts.most_common()
        }
        raise ask(f"{root} holds score files in more than one format: {', '.join(sorted(tools))}.", answers)
    format = known.named(options.format) if options.format else next(iter(tools.values()), None)
    if format is None or format.name not in present:
        first = next(iter(found))
        format = recogniser.check(found[first], str(root / first))
    # Where names do not tell, a file of the same type as the score files is meant to be one.
    suffix = next((path.suffix for path, shape in found.items() if shape.format is format), None)
    kept, checked = [], set()
    for path, shape in found.items():
        if (shape.format or WIDE) is format and shape.names:
            if shape not in checked:
                recogniser.check(shape, str(root / path))
                checked.add(shape)
            kept.append(path)
        elif format.name.startswith("wildtrax") and re.search(r"_report\.|abstract|definitions", path.name):
            continue  # the rest of a download
        elif shape.format is None and (
            format.recording_of(path.name) if format.endings else suffix in (None, path.suffix)
        ):
            raise ValueError(
                f"{root / path} is empty, cut off, or lacks the header of a score file. "
                "Write it again, or move it out of the folder."
            )
    if any(format.recording_of(path.name) for path in kept):
        # A combined table that does not say where its rows are from only repeats the single files.
        placed = {"file", "filepath", "in file", "file offset (s)", "file offset"}
        kept = [
            path
            for path in kept
            if format.recording_of(path.name)
            or not known.is_combined(path)
            or placed & set(found[path].names)
        ]
    return format, kept


def _without_suffix(path: Path) -> str:
    return Path(path.as_posix().removesuffix(".gz")).with_suffix("").as_posix()


def _read_parameters(path: Path) -> dict[str, str]:
    """The older file is in the system's code page, which only the name of a custom classifier shows."""
    lines = [line for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip(",; \t")]
    rows = list(csv.reader(lines, delimiter=max(",;\t", key="".join(lines[:1]).count)))
    pairs = rows if all(len(row) == 2 for row in rows) else zip(*rows[:2], strict=False)
    found = {_PARAMETERS[pair[0].lower()]: pair[-1] for pair in pairs if pair[0].lower() in _PARAMETERS}
    return {"version": "2.4"} | found if path.name.lower() == _OLD_PARAMETERS else found


def _open_run(folder: Path, options: Options) -> Source:
    """A folder written by a detector run, which records all that it analysed."""
    try:
        run = json.loads((folder / RUN_FILE).read_text("utf-8"))
        version, finished = run["format"], run["complete"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / RUN_FILE} is damaged ({error}). Run the detector again.") from None
    if version not in (1, 2):
        raise ValueError(f"{folder} was written by a newer calldensity (format {version}). Upgrade it.")
    if not finished:
        raise ValueError(
            f"The detector run in {folder} is not finished. Run the same command again to finish it."
        )
    source = open_path(folder / "scores", options)
    recordings = pd.read_parquet(folder / "recordings.parquet")
    source.mark_run(run, recordings)
    source.detector = str(run.get("detector", ""))
    source.unreadable = recordings["file"][recordings["status"] == "failed"].tolist()
    return source
