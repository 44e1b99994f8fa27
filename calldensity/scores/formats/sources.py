"""A source of scores: which files hold them, what they show of their runs, and their rows as plain chunks."""

import csv
import glob
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from tqdm import tqdm

from calldensity.advice import ask, option
from calldensity.scores.formats.format import CODE, LONG, PLAIN, ROW_NUMBERS, SCIENTIFIC, WIDE, Format, melt
from calldensity.scores.formats.known import is_combined
from calldensity.scores.formats.rows import Recogniser, Shape, from_array, read_files
from calldensity.scores.groups import CLOCK_PERIODS
from calldensity.scores.options import PLAIN_COLUMNS, TABLES, Options
from calldensity.scores.times import with_date
from calldensity.tables import Chunk, Headings, Origins, raven
from calldensity.tables.cells import named
from calldensity.tables.headings import key, words_and_unit
from calldensity.workers import one_ahead

OLD_PARAMETERS = "birdnet_analysis_params.csv"  # from 2.0.0 to 2.4.0
NEW_PARAMETERS = "birdnet.analyze-params.csv"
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
_STATED = {
    "model": "model",
    "model_name": "model",
    "model_version": "version",
    "version": "version",
    "classifier": "custom classifier",
    "sensitivity": "sensitivity",
    "overlap": "overlap",
    "min_conf": "minimum confidence",
}


class RunSettings:
    """Scores under the user's `cutoff` are dropped, so the runs' own lower ones need not agree."""

    def __init__(self, cutoff: float | None) -> None:
        self._values, self._cutoff = dict[str, tuple[str | float, str]](), cutoff

    def number(self, name: str) -> float | None:
        value = self._values.get(name, [None])[0]
        return value if isinstance(value, float) else None

    def described(self) -> list[str]:
        """Those that a methods section states, such as "sensitivity 1"."""
        values = {name.removesuffix(" column"): value for name, (value, _) in self._values.items()}
        words = {name: f"{v:g}" if isinstance(v, float) else v for name, v in values.items() if v != ""}
        return [f"{title} {words[name]}" for name, title in _STATED.items() if name in words]

    def read(self, path: Path) -> None:
        """The older file is in the system's code page, which only the name of a custom classifier shows."""
        lines = [line for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip(",; \t")]
        rows = list(csv.reader(lines, delimiter=max(",;\t", key="".join(lines[:1]).count)))
        pairs = rows if all(len(row) == 2 for row in rows) else zip(*rows[:2], strict=False)
        found = {_PARAMETERS[pair[0].lower()]: pair[-1] for pair in pairs if pair[0].lower() in _PARAMETERS}
        for name, value in (
            {"version": "2.4"} | found if path.name.lower() == OLD_PARAMETERS else found
        ).items():
            self.add(name, value, str(path))

    def add(self, name: str, text: str, place: str) -> None:
        value: str | float = text.strip().replace("\\", "/").rpartition("/")[2]
        if value in ("None", "NA"):
            value = ""
        elif re.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", str(value)):
            value = round(float(str(value).replace(",", ".")), 6)
        cut = name in ("min_conf", "min_confidence")
        if cut and isinstance(value, float):
            value = max(value, float(self._cutoff or 0))
        first, where = self._values.setdefault(name, (value, place))
        if value == first:
            return
        problem = (
            f"These scores come from runs with different settings: {name.split()[0]} is {first!r} in "
            f"{where}, but {value!r} in {place}. Their scores cannot be compared."
        )
        if cut and isinstance(value, float) and isinstance(first, float):
            raise ask(problem, {"use the higher cut-off throughout": option(cutoff=max(first, value))})
        raise ValueError(
            f"{problem} Run the classifier again with one set of settings, or read each run on its own. If "
            f"this is a column of yours and no setting, name it in {option('covariates')}."
        )


Item = TypeVar("Item")
_SUFFIXES = (*TABLES, ".npy")
_RUN_FILE = "calldensity-run.json"
_ANALYSED = ".list.txt"
_FILE_COLUMNS = {"file", "filepath", "in file", "input"}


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


class DetectorRun:
    """The record of one of our detectors, which lists every window, short remainders too.

    If it had a cut-off, it left windows unlisted, and `scored` has each recording's file and duration.
    """

    def __init__(self, record: Mapping[Any, Any], recordings: pd.DataFrame, failed: Sequence[str]) -> None:
        settings = record.get("settings", {})
        names = zip(settings.get("species", ()), settings.get("scientific") or (), strict=False)
        self.scientific: dict[str, str] = {name: other for name, other in names if other}
        self.detector, self.failed = str(record.get("detector", "")), list(failed)
        self.window, self.hop = record.get("window"), record.get("hop")
        self.audio = Path(record["audio"]) if record.get("audio") else None
        self.scored = None if settings.get("cutoff") is None else recordings[recordings["status"] == "scored"]


@dataclass
class Source:
    """Plain chunks on demand, and what is known of them beforehand."""

    format: Format
    origins: Origins
    results: list[Result]
    tables: Callable[[], Iterator[Chunk]]
    options: Options
    settings: RunSettings
    run: DetectorRun | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        options, tool = self.options, self.format.columns
        headers = [set(names) - {""} for names in {result.shape.names for result in self.results}]
        self.columns: set[str] = set().union(*headers)
        self.folders = {path.parent for path in self.origins.paths}
        self.chosen, self.added = dict[str, str](), set[str]()
        """In a tool's tables: the columns that the user put in place of the tool's, and the user's others."""
        if self.format in PLAIN:
            return
        others, spelled = sorted(self.columns - tool), {key(name): name for name in self.columns}
        told = {ours: spelled.get(key(one), ours) for ours, one in options.told.items() if one}
        if not {*_FILE_COLUMNS, *raven.COLUMNS["file"]} & self.columns and "file" in (
            names := Headings(["file"]).respell(others)
        ):
            told.setdefault("file", others[names.index("file")])
        # What the user chose comes before what the tool wrote, but for the times that only it can place.
        self.chosen = {
            ours: one for ours, one in told.items() if ours not in ("start", "end") or one not in tool
        }
        own = (
            {*others}
            - {one for ours, one in told.items() if ours != "site"}
            - ({*options.columns} - {"site"})
        )
        own = {name for name in own if not name.startswith(ROW_NUMBERS)}
        # A column named like a period would stand in the way of the recordings' own times.
        taken = {*PLAIN_COLUMNS, "label", *(CLOCK_PERIODS if options.timezone else ())} - {"site"}
        self.added = (own - taken | {*(options.covariates or ())}).intersection(*headers)
        if unused := sorted(own - self.added):
            self.notes.append(f"These columns of the results were not used: {', '.join(unused)}.")

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.tables():
            if self.run and self.run.scored is not None and self.run.window:
                chunk = chunk.where(chunk.numbers("end") - chunk.numbers("start") >= self.run.window / 2)
            if len(chunk.table):
                chunk = with_date(chunk.holding(self._plain(chunk)))
                for name in ("start", "end"):
                    if (unit := words_and_unit(self.options.told.get(name, ""))[1] or 1) != 1:
                        chunk = chunk.holding(chunk.table.assign(**{name: chunk.numbers(name) * unit}))
                yield chunk

    def _plain(self, chunk: Chunk) -> pd.DataFrame:
        if species := self.options.species_columns:
            return melt(chunk, species, whole=self.format.listing == "all")
        table = self.format.convert(chunk)
        names = {name: name for name in self.added if name not in table}
        names |= {ours: one for ours, one in self.chosen.items() if one in chunk.table}
        stale = [SCIENTIFIC, CODE] * ("species" in names) + ["end"] * ("start" in names)
        own = {ours: chunk.table[name] for ours, name in names.items()}
        return table.drop(columns=stale, errors="ignore").assign(**own) if own else table

    def files(self, chunk: Chunk) -> "pd.Series[str]":
        """Each row's recording. One that it does not name is that of its result file."""
        if "file" not in chunk.table:
            codes, numbers = pd.factorize(chunk.tables)
            names = [self.results[at].recording or self._stem(self.origins.paths[at]) for at in numbers]
            return pd.Series(names, dtype=str).take(codes).set_axis(chunk.table.index)
        file = chunk.words("file")
        if len(self.folders) < 2 or not (bare := file.str.fullmatch(r"[^/\\]+").to_numpy(bool)).any():
            return file
        # Bare names are told apart by their results' folder, unless that is a partition such as species=owl.
        codes, numbers = pd.factorize(chunk.tables)
        folders = pd.Series([f"{self.origins.paths[at].parent.as_posix()}/" for at in numbers], dtype=str)
        folders = folders.mask(folders.str.contains(r"^\./$|="), "").take(codes).set_axis(file.index)
        return file.mask(bare, folders + file)

    def _stem(self, result: Path) -> str:
        if self.format.endings and is_combined(result):
            raise ValueError(
                f"{result} combines several recordings without naming them. "
                "Read the result files of the single recordings, or write CSV output."
            )
        return Path(result.as_posix().removesuffix(".gz")).with_suffix("").as_posix()


def open_memory(scores: object, options: Options) -> Source:
    frame, recogniser, run = _as_frame(scores, options), Recogniser(options), None
    # Attributes outlive a filter on rows, so the claim holds only while every row is there.
    if frame.attrs.get("complete") is True and frame.attrs.get("rows") == len(frame):
        record = {**frame.attrs, **json.loads(frame.attrs.get("run", "{}"))}
        run = DetectorRun(record, pd.DataFrame(record.get("recordings")), record.get("left_out", ()))
    keys = [
        name for name in frame.index.names if name and name not in frame and recogniser.expected.count([name])
    ]
    table = pd.DataFrame(frame.reset_index(keys) if keys else frame)
    shape = recogniser.of_names(table.columns)
    format, table = recogniser.check(shape, "The table"), named(table, shape.names).reset_index(drop=True)
    origins, size = Origins(["The table (rows count from 0)"], [Path("scores")]), shape.rows_at_once

    def tables() -> Iterator[Chunk]:
        return (Chunk(table.iloc[at : at + size], origins, False) for at in range(0, len(table), size))

    result = Result(shape, newer=format.writes_silent(shape.names) is False)
    return Source(format, origins, [result], tables, options, RunSettings(options.cutoff), run)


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


def open_path(path: Path, options: Options) -> Source:
    if (path / _RUN_FILE).is_file():
        return _open_run(path, options)
    (root, places), recogniser, settings = _list_files(path), Recogniser(options), RunSettings(options.cutoff)
    ours = (root / one.parent for one, place in places.items() if place.endswith("recordings.parquet"))
    runs = [folder for folder in ours if (folder / _RUN_FILE).is_file()]
    if len(runs) > 1:
        raise ValueError(
            f"{root} holds {len(runs)} detector runs, each with its own audio and settings. Read each run on "
            "its own, or put the audio folders (or links to them) in one, and run the detector on that."
        )
    if runs and path.is_dir():
        return _open_run(runs[0], options)
    own = [str(one) for one in (options.recordings, options.site, options.place) if isinstance(one, Path)]
    places = {path: place for path, place in places.items() if place not in own} or places
    found = {path: recogniser.of_file(places[path], path) for path in progress(list(places), "Opening")}
    format, kept = _choose_files(root, found, recogniser)
    passed = sorted(found.keys() - kept)
    # Results in another format may be those of the recordings that seem to have none.
    twins = {format.recording_of(path.as_posix()) for path in kept} - {None} if passed else set()
    rivals = ((path, one) for path in passed if (one := found[path].format) and one is not format)
    doubt = any(
        one.recording_of(path.as_posix()) not in twins
        for path, one in rivals
        if one not in PLAIN or (one is LONG and format.endings)
    )

    @cache
    def writes_silent(folder: Path) -> bool | None:
        """By the nearest file of BirdNET's settings, from this folder up to the source."""
        above = writes_silent(folder.parent) if folder.parts else None
        for one in (root / folder).glob("[Bb]ird*[Pp]arams.[Cc][Ss][Vv]"):
            if one.name.lower() in (OLD_PARAMETERS, NEW_PARAMETERS):
                settings.read(one)
                above = one.name.lower() == OLD_PARAMETERS
        return above

    def result(path: Path) -> Result:
        shape, writes = found[path], writes_silent(path.parent) if format.maker == "BirdNET" else None
        writes = format.writes_silent(shape.names) if writes is None else writes
        one = Result(
            shape, format.recording_of(path.as_posix()), None if doubt else "silent", newer=writes is False
        )
        if one.recording and writes is not False:
            one.without = "skipped" if writes else None
        elif (
            not one.recording
            and is_combined(path)
            and (listed := (root / path).with_suffix(_ANALYSED)).is_file()
        ):
            lines = listed.read_text("utf-8-sig", "replace").splitlines()
            one.without, one.analysed = "skipped", [line.strip() for line in lines if line.strip()]
        return one

    # Single recordings' files come first, since they say most about their recordings.
    order = {shape: at for at, shape in enumerate(dict.fromkeys(found.values()))}
    pairs = sorted(
        ((path, result(path)) for path in kept), key=lambda one: (not one[1].recording, order[one[1].shape])
    )
    origins, results = (
        Origins([places[path] for path, _ in pairs], [path for path, _ in pairs]),
        [one for _, one in pairs],
    )

    def tables() -> Iterator[Chunk]:
        return one_ahead(read_files(origins, [one.shape for one in results], recogniser.errors))

    notes = [f"{len(passed):,} other files were passed over, such as {passed[0].name}."] if passed else []
    return Source(format, origins, results, tables, options, settings, notes=notes)


def progress(items: list[Item], verb: str) -> Iterator[Item]:
    yield from tqdm(items, desc=verb, unit=" files", delay=2, leave=False, disable=None)


def _list_files(source: Path) -> tuple[Path, dict[Path, str]]:
    """The folder that a source's files share, and each file's path below it and in full."""
    if source.is_file():
        return source.parent, {Path(source.name): str(source)}
    root, pattern = source, "**"
    if not source.is_dir():
        if not glob.has_magic(str(source)):
            raise FileNotFoundError(f"There is no file or folder at {source}.")
        root = next(folder for folder in source.parents if not glob.has_magic(str(folder)))
        pattern = str(source.relative_to(root))
    names = sorted(glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207 (it follows links)
    beside, top = (OLD_PARAMETERS, NEW_PARAMETERS, _ANALYSED), str(root / "_")[:-1]
    names = [name for name in names if name.lower().endswith(_SUFFIXES) and not name.lower().endswith(beside)]
    if not (places := {path: top + name for name in names if not (path := Path(name)).name.startswith("~$")}):
        raise FileNotFoundError(f"{source} holds no score files ({', '.join(_SUFFIXES)}).")
    return root, places


def _choose_files(root: Path, found: dict[Path, Shape], recogniser: Recogniser) -> tuple[Format, list[Path]]:
    """The source's one format, and its files."""
    present = Counter(shape.format for shape in found.values() if shape.format)
    tools = [format for format, _ in present.most_common() if format.endings] or list(present)
    if not recogniser.forced and len(tools) > 1:
        answers = {f"read the {present[one]:,} in {one.name}": option(format=one.name) for one in tools}
        names = ", ".join(sorted(one.name for one in tools))
        raise ask(f"{root} holds score files in more than one format: {names}.", answers)
    format = recogniser.forced or next(iter(tools), None)
    if format is None or format not in present:
        format = recogniser.check(found[first := next(iter(found))], str(root / first))
    # Where names do not tell, a file of the same type as the score files is meant to be one.
    suffix = next((path.suffix for path, shape in found.items() if shape.format is format), None)
    kept = {}
    for path, shape in found.items():
        if (shape.format or WIDE) is format and shape.names:
            kept[path] = shape
        elif format.maker == "WildTrax" and re.search(r"_report\.|abstract|definitions", path.name):
            continue  # the rest of a download
        elif not shape.format and (
            format.recording_of(path.name) if format.endings else suffix in (None, path.suffix)
        ):
            raise ValueError(
                f"{root / path} is empty, cut off, or lacks the header of a score file. "
                "Write it again, or move it out of the folder."
            )
    for shape, path in {shape: path for path, shape in reversed(kept.items())}.items():
        recogniser.check(shape, str(root / path))
    # A combined table that does not say where its rows are from only repeats the single files.
    placed, singles = (
        {*_FILE_COLUMNS, *raven.COLUMNS["file offset"]},
        any(format.recording_of(path.name) for path in kept),
    )
    copies = [path for path in kept if singles and is_combined(path) and not format.recording_of(path.name)]
    return format, [path for path in kept if path not in copies or placed & {*kept[path].names}]


def _open_run(folder: Path, options: Options) -> Source:
    """A folder written by a detector run, which records all that it analysed."""
    try:
        run = json.loads((folder / _RUN_FILE).read_text("utf-8"))
        version, finished = run["format"], run["complete"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / _RUN_FILE} is damaged ({error}). Run the detector again.") from None
    if version not in (1, 2):
        raise ValueError(f"{folder} was written by a newer calldensity (format {version}). Upgrade it.")
    if not finished:
        raise ValueError(
            f"The detector run in {folder} is not finished. Run the same command again to finish it."
        )
    source = open_path(folder / "scores", options)
    recordings = pd.read_parquet(folder / "recordings.parquet")
    source.run = DetectorRun(run, recordings, recordings["file"][recordings["status"] == "failed"].tolist())
    return source
