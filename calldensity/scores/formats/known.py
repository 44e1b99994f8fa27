"""The known layouts of score files. A plug-in adds a `Format` through an entry point or `register`."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

import numpy as np
import pandas as pd

from calldensity.advice import ask, option
from calldensity.arrays import Floats
from calldensity.scores.options import MIN_SECONDS, PLAIN_COLUMNS
from calldensity.scores.times import parse_times, zone
from calldensity.tables import Chunk, as_text, parse_numbers, raven
from calldensity.tables.headings import candidates, which_column

SILENT = "_silent"
DROPPED = "_dropped"
UNREADABLE = "_unreadable"
SCIENTIFIC = "_scientific"
CODE = "_code"
SETTINGS = (
    "model",
    "model_name",
    "model_version",
    "version",
    "classifier",
    "sensitivity",
    "overlap",
    "min_conf",
    "min_confidence",
    "species_list",
)
PROJECTS = ("project", "dataset_name")
LOCATION = ("lat", "lon", "week")


@dataclass(frozen=True)
class Format:
    """One layout of score file.

    Attributes
    ----------
    name
        What ``format=`` calls it.
    headers
        Sets of lower-case column names. A table that has all the names of one set is in this format.
    convert
        Turns a chunk into a plain table with the same index: ``score`` and any of ``file``, ``start``,
        ``end``, ``species``, ``time``, settings and covariates. It may add ``_scientific`` and ``_code``
        (other names of the species), ``_silent`` (rows that only show that a recording was analysed)
        and ``_unreadable`` (windows that could not be scored).
    optional
        Further columns that the tool writes, in lower case. Any others were added by the user.
    first_line
        For tab-separated files with no header: a pattern for a row. Its columns are ``headers[0]``.
    listing
        "cut" if the tool leaves low scores out, "all" if it never does, "either" to judge by the rows.
    endings
        How the names of files that each hold one recording's results end.
    side_folder
        A subfolder in which the tool puts further results of the same recordings.
    writes_silent
        Given the columns: does a recording with no detection still get its own file? None if unknown.
    window
        The usual window in seconds, for rows that do not show it.
    shortest_last
        If the tool pads a last partial window, the least audio that it needs, in seconds. With 0, it scores
        a window at every hop until the audio ends.
    rerun
        How to run the tool so that it writes one row for each window.
    """

    name: str
    headers: tuple[tuple[str, ...], ...]
    convert: Callable[[Chunk], pd.DataFrame]
    optional: tuple[str, ...] = ()
    first_line: re.Pattern[str] | None = None
    listing: Literal["cut", "all", "either"] = "either"
    endings: tuple[str, ...] = ()
    side_folder: str | None = None
    writes_silent: Callable[[Collection[str]], bool | None] = lambda _: None
    window: float | None = None
    shortest_last: float | None = None
    rerun: str = "Score the audio again with windows of one length, and without merging neighbours."

    @property
    def columns(self) -> set[str]:
        return {name for header in (*self.headers, self.optional) for name in header} | {*SETTINGS, *LOCATION}

    def recognises(self, names: Collection[str]) -> bool:
        return any(all(name in names for name in header) for header in self.headers)

    def recording_of(self, result: str) -> str | None:
        """The recording, without its extension, that a result file is named after."""
        name = "/".join(part for part in result.removesuffix(".gz").split("/") if part != self.side_folder)
        for ending in self.endings:
            if name.lower().endswith(ending):
                return name[: -len(ending)]
        return None


def pick(chunk: Chunk, **ours: Sequence[str]) -> pd.DataFrame:
    """Our columns, each from the first of its candidates that the table has, and any settings."""
    return chunk.pick({name: name for name in SETTINGS} | ours)


def is_combined(result: Path) -> bool:
    """Whether BirdNET gave a file the name of a table that combines recordings."""
    return result.name.lower().startswith("birdnet_")


def split_names(names: "pd.Series[str]") -> dict[str, "pd.Series[str]"]:
    """Species and scientific name from `Scientific_Common` or `Scientific, Common`."""
    names = names.str.replace("\N{NO-BREAK SPACE}", " ")
    return {
        "species": names.str.replace(r"^[^_,]*(?:_|, )", "", regex=True),
        SCIENTIFIC: names.str.replace(r"(?:_|, ).*$", "", regex=True),
    }


_FREQUENCY = re.compile(r"(?i)(?<![a-z])(freq(uency)?|k?hz|fm(in|ax|ean))(?![a-z])")
ROW_NUMBERS = ("Unnamed: ", "__index_level_", "...1")  # as pandas and readr name them
OTHER_NAMES = {"scientific name": SCIENTIFIC, "species code": CODE}


def standardise(table: pd.DataFrame) -> pd.DataFrame:
    """Without row numbers or a location that is only a setting."""
    if "species" in table:
        table = table.rename(columns=lambda name: OTHER_NAMES.get(str(name).replace("_", " "), name))
        table = table.loc[:, ~table.columns.duplicated()]
    unused = {"", *(LOCATION if {"sensitivity", "min_conf"} & set(table) else ())}
    return table[[name for name in table if name not in unused and not str(name).startswith(ROW_NUMBERS)]]


def melt(chunk: Chunk, species: Sequence[str], *, blank_is_unreadable: bool = False) -> pd.DataFrame:
    """One row for each window and species column."""
    scores = np.array([chunk.numbers(name) for name in species])
    others = chunk.table.drop(columns=list(species))
    long = others.iloc[np.tile(np.arange(len(others)), len(species))].assign(
        species=pd.Categorical.from_codes(np.arange(len(species)).repeat(len(others)), pd.Index(species)),
        score=scores.ravel(),
    )
    blank = np.isnan(scores)
    unreadable = blank.all(axis=0) & blank_is_unreadable
    for name, missing in zip(species, blank & ~unreadable, strict=True):
        chunk.refuse(
            missing,
            f"{name} has no score. If blanks stand for low scores, leave them out of a long table and pass "
            f"{option('recordings')}. If it is no species, name those: {option(columns={'score': [...]})}.",
        )
    return long.assign(**{UNREADABLE: np.tile(unreadable, len(species))}) if unreadable.any() else long


def score_columns(chunk: Chunk) -> list[str]:
    """The columns of decimal numbers. Text and whole numbers are covariates."""

    def decimal(column: "pd.Series[Any]") -> bool:
        if not chunk.text:
            return pd.api.types.is_float_dtype(column)
        numbers, bad = parse_numbers(column)
        mostly_numbers = bad.sum() <= np.isfinite(numbers).sum()
        return bool(mostly_numbers and (np.isnan(numbers).all() or column.str.contains("[.,eE]").any()))

    reserved = (*PLAIN_COLUMNS, *SETTINGS, "label")
    return [str(name) for name, column in chunk.table.items() if name not in reserved and decimal(column)]


def convert_wide(chunk: Chunk, *, least: int = 2, blank_is_unreadable: bool = False) -> pd.DataFrame:
    chunk = chunk.holding(standardise(chunk.table))
    species, names = score_columns(chunk), [name for name in chunk.table.columns if name != "label"]
    # A table with the class or the frequency of each row is one of events, whose numbers are no species'.
    classes = [name for name in candidates("species", names) if name not in species and name != "name"]
    if len(species) < least or classes or any(map(_FREQUENCY.search, species)):
        asked = which_column("score", [name for name in names if name not in PLAIN_COLUMNS], chunk.title)
        wide = {"each species has a column": option(columns={"score": species or [...]})}
        raise ask(f"{asked.text} It is in no known format.", {**asked.answers, **wide})
    return melt(chunk, species, blank_is_unreadable=blank_is_unreadable)


LONG = Format(
    "long",
    (("score",),),
    lambda chunk: standardise(chunk.table),
    optional=(*PLAIN_COLUMNS, "label", *OTHER_NAMES, "scientific_name", "species_code"),
)
WIDE = Format("wide", (), convert_wide)


BIRDNET: dict[str, Any] = {
    "listing": "cut",
    "window": 3.0,
    "shortest_last": 1.0,
    "rerun": "Run BirdNET again with --merge_consecutive 1 and one model and audio speed throughout.",
}


def _birdnet_csv(chunk: Chunk) -> pd.DataFrame:
    return pick(
        chunk,
        file=("file", "filepath"),
        start=("start (s)", "start"),
        end=("end (s)", "end"),
        species=("common name", "common_name"),
        score="confidence",
        **{SCIENTIFIC: ("scientific name", "scientific_name")},
    )


def _r_table(chunk: Chunk) -> pd.DataFrame:
    """birdnetR keeps a row with no species for each window where nothing passed the cut-off."""
    return _birdnet_csv(chunk).assign(**{SILENT: chunk.words("common_name").isin(["", "NA"])})


def _kaleidoscope(chunk: Chunk) -> pd.DataFrame:
    names = {"species": ("common_name", "top1match"), SCIENTIFIC: "scientific_name"}
    table = pick(chunk, score=("confidence", "top1dist"), **names)
    file = chunk.words("in file")
    for name in ("folder", "indir"):
        folder = chunk.words(name)
        file = file.mask(folder != "", folder + "/" + file)
    start = chunk.numbers("offset")
    return table.assign(file=file, start=start, end=start + chunk.numbers("duration"))


def _audacity(chunk: Chunk) -> pd.DataFrame:
    return pick(chunk, start="start", end="end", score="score").assign(**split_names(chunk.words("names")))


BIRDNET_CSV = Format(
    "birdnet-csv",
    (("start (s)", "end (s)", "common name", "confidence"),),
    _birdnet_csv,
    optional=("file", "scientific name"),
    endings=(".birdnet.results.csv", ".birdnet.results.parquet"),
    **BIRDNET,
)
R_TABLE = Format(
    "birdnet-r",
    (("start", "end", "scientific_name", "common_name", "confidence"),),
    _r_table,
    optional=("filepath", "file"),
    endings=(".birdnet.results.r.csv", ".birdnet.results.csv"),
    **BIRDNET,
)
KALEIDOSCOPE = Format(
    "birdnet-kaleidoscope",
    tuple(
        ("indir", "folder", "in file", "offset", "duration", *names)
        for names in (("confidence", "common_name"), ("confidence", "top1match"), ("top1dist", "top1match"))
    ),
    _kaleidoscope,
    optional=("scientific_name",),
    writes_silent=lambda names: False if "top1match" in names else None,  # the layout after 2.4.0
    endings=(".birdnet.results.kaleidoscope.csv", ".birdnet.results.csv"),
    **BIRDNET,
)
AUDACITY = Format(
    "birdnet-audacity",
    (("start", "end", "names", "score"),),
    _audacity,
    first_line=re.compile(r"([\d.,eE+-]+\t){2}[^\t]*[^\t\d.,eE+-][^\t]*\t[\d.,eE+-]+\s*"),
    endings=(".birdnet.results.txt",),
    **BIRDNET,
)


_RAVEN_COLUMNS = (
    *raven.NAMES,
    *("ebird code", "score", "channel", "low freq (hz)", "high freq (hz)", "file duration (s)"),
)


def _raven(chunk: Chunk) -> pd.DataFrame:
    names = {SCIENTIFIC: "scientific name", CODE: ("species code", "species", "ebird code")}
    table = pick(chunk, score=("confidence", "score"), **raven.COLUMNS, **names)
    chunk = raven.selections(chunk.holding(table))
    if "file" in table and "file offset" not in table:
        for number, file in chunk.words("file").groupby(chunk.tables).first().items():
            name = chunk.origins.paths[number]  # type: ignore[call-overload]
            own = PureWindowsPath(file).stem.casefold() in name.name.casefold()
            if is_combined(name) or (name.suffix and not own):
                raise ValueError(
                    f"{name} has no File Offset column, so its times may run on from earlier recordings. "
                    "Read the tables of the single recordings. If this is one, name it after its recording."
                )
    table = chunk.table.drop(columns=["file offset", "selection", "view", "origin"], errors="ignore")
    return table.assign(
        end=table["start"] + (table["end"] - table["start"]).round(4),
        **{SILENT: table["species"] == "nocall" if "species" in table else False},
    )


def _writes_silent(names: Collection[str]) -> bool | None:
    if "scientific name" in names:  # the layout after 2.4.0
        return False
    return True if "begin path" in names else None


RAVEN = Format(
    "birdnet-raven",
    tuple((raven.BEGIN, raven.END, "confidence", name) for name in ("common name", "species code")),
    _raven,
    optional=_RAVEN_COLUMNS,
    endings=(".birdnet.selection.table.txt",),
    writes_silent=_writes_silent,
    **BIRDNET,
)
ANY_RAVEN = Format(
    "raven",
    tuple((raven.BEGIN, raven.END, name) for name in ("confidence", "score")),
    _raven,
    optional=_RAVEN_COLUMNS,
)


def _library_seconds(chunk: Chunk, name: str) -> Floats:
    """The library's CSV files spell times as HH:MM:SS.cc, and its other outputs as seconds."""
    text = chunk.words(name)
    if not text.str.contains(":").any():
        return chunk.numbers(name)
    parts = text.str.replace(",", ".").str.extract(r"^(\d+):(\d\d):(\d\d(?:\.\d*)?)$").astype(float)
    seconds: Floats = (parts.to_numpy() @ np.array([3600.0, 60.0, 1.0])).round(6)
    chunk.refuse(np.isnan(seconds), f"{name} is {{}}, not HH:MM:SS.cc. Did a spreadsheet shorten it?", name)
    return seconds


def _library(chunk: Chunk) -> pd.DataFrame:
    start, end = _library_seconds(chunk, "start_time"), _library_seconds(chunk, "end_time")
    # A last window ends at the recording's duration in float16, which can be rounded down past its start.
    end = np.where((end <= start) & (start - end <= start / 2048), start + MIN_SECONDS, end)
    table = pick(chunk, file=("input", "file_path"), score="confidence")
    return table.assign(start=start, end=end, **split_names(chunk.words("species_name")))


LIBRARY = Format(
    "birdnet-library",
    tuple((name, "start_time", "end_time", "species_name", "confidence") for name in ("input", "file_path")),
    _library,
    listing="cut",
    window=3.0,
    shortest_last=0.0,
)


def _refused(name: str, why: str, *headers: tuple[str, ...]) -> Format:
    """A layout that is recognised only to say why no density can come from it."""

    def convert(chunk: Chunk) -> pd.DataFrame:
        raise ValueError(f"{chunk.origins.titles[-1]} {why}")

    return Format(name, headers, convert)


_EVENTS = (
    "Its rows are events or triggered files, not scores of windows, and do not show how much audio was "
    "searched. Score whole recordings in windows of one length."
)
REFUSED = (
    _refused(
        "birdnet-station",
        "is a BirdNET-Pi or BirdNET-Go log. It lists detections only, does not say when the station was "
        "listening, and the audio between detections is gone, so missed calls cannot be measured and no call "
        "density can come from it. Keep whole recordings and run BirdNET-Analyzer on them.",
        *(("sci_name", "com_name", "confidence"), ("source_node", "confidence")),
    ),
    _refused(
        "kaleidoscope",
        f"was written by Kaleidoscope itself, and any TOP1DIST is a distance. {_EVENTS}",
        *(("in file", "auto id"), ("in file", "fmin"), ("in file", "fmean"), ("in file", "top2match")),
    ),
    _refused("batdetect2", f"was written by BatDetect2. {_EVENTS}", ("det_prob", "class_prob")),
    _refused("sonobat", f"was written by SonoBat. {_EVENTS}", ("sppaccp",)),
    _refused("tadarida", f"was written by Tadarida. {_EVENTS}", ("tadarida_taxon",)),
    _refused("bto", f"is from the BTO Acoustic Pipeline. {_EVENTS}", ("original file part", "probability")),
    _refused(
        "pamguard-marks",
        "holds marks that a person drew in PAMGuard, not scores.",
        ("utc", "uid", "f1", "f2"),
    ),
)


HAWKEARS: dict[str, Any] = {
    "listing": "cut",
    "window": 3.0,
    "side_folder": "rarities",
    "rerun": "HawkEars writes labels of any length unless told otherwise: run it again with --seg 3 "
    "(version 2) or --merge 0 (version 1).",
}


def _hawkears_labels(chunk: Chunk) -> pd.DataFrame:
    label = chunk.words("code;score")
    return pick(chunk, start="start", end="end").assign(
        species=label.str.replace(r";[^;]*$", "", regex=True),
        score=label.str.replace(r"^.*;", "", regex=True),
    )


def _hawkears_csv(chunk: Chunk) -> pd.DataFrame:
    return pick(
        chunk,
        file=("filename", "recording"),
        start="start_time",
        end="end_time",
        species=("class_name", "name"),
        score="score",
        **{CODE: "class_code"},
    )


HAWKEARS_LABELS = Format(
    "hawkears-audacity",
    (("start", "end", "code;score"),),
    _hawkears_labels,
    first_line=re.compile(r"([\d.,eE+-]+\t){2}[^\t]+;[\d.,]+\s*"),
    endings=("_hawkears.txt", "_scores.txt"),
    **HAWKEARS,
)
HAWKEARS_CSV = Format(
    "hawkears-csv",
    (
        ("filename", "start_time", "end_time", "class_name", "class_code", "score"),
        ("recording", "name", "start_time", "end_time", "score"),
    ),
    _hawkears_csv,
    **HAWKEARS,
)
HAWKEARS_RAVEN = Format(
    "hawkears-raven",
    tuple((raven.BEGIN, raven.END, "ebird code", "species", name) for name in ("confidence", "score")),
    _raven,
    optional=_RAVEN_COLUMNS,
    endings=(".hawkears.selection.table.txt",),
    **HAWKEARS,
)


def _perch(chunk: Chunk) -> pd.DataFrame:
    table = pick(
        chunk,
        file=("filename", "source_id"),
        start=("timestamp_s", "offset", "window_start"),
        end="window_end",
        species="label",
        score=("logit", "logits"),
    )
    return table.assign(**{name: chunk.table[name] for name in PROJECTS if name in chunk.table})


CHIRP = Format("perch-chirp", (("filename", "timestamp_s", "label", "logit"),), _perch, window=5.0)
HOPLITE = Format(
    "perch-hoplite",
    (
        ("dataset_name", "source_id", "offset", "label", "logits"),
        ("project", "filename", "window_start", "window_end", "label", "logits"),
    ),
    _perch,
    optional=("idx",),
    listing="cut",
    window=5.0,
)


OPENSOUNDSCAPE = Format(
    "opensoundscape",
    (("file", "start_time", "end_time"),),
    partial(convert_wide, least=1, blank_is_unreadable=True),
    listing="all",
)


def _chirpity(chunk: Chunk) -> pd.DataFrame:
    """Its clock times are in the zone of the exporting computer, so only their difference is used."""
    chunk.refuse(
        (chunk.words("confidence").str.lower() == "confirmed").to_numpy(),
        "a record that was added or edited by hand has no score. Analyse the files again, and export the "
        "results before editing them.",
    )
    names = {"species": "common name", SCIENTIFIC: "latin name"}
    table = pick(chunk, file="file", score="confidence", **names).assign(start=chunk.numbers("start (s)"))
    ends = [
        chunk.words(f"detection {end}").str.extract(r":(\d\d):(\d\d(?:\.\d+)?)").astype(float)
        for end in ("start", "end")
    ]
    length = ((ends[1] - ends[0]) @ np.array([60, 1]) % 3600).round(3)
    # A spreadsheet drops the seconds.
    return table if length.isna().any() else table.assign(end=table["start"] + length)


CHIRPITY = Format(
    "chirpity",
    (("file", "detection start", "detection end", "common name", "confidence", "start (s)"),),
    _chirpity,
    optional=(
        "latin name",
        "label",
        "comment",
        "call count",
        "file offset",
        "latitude",
        "longitude",
        "place",
    ),
    listing="cut",
    window=3.0,
    rerun="Export the results of one model from Chirpity, without merging overlapping detections.",
)


def wildtrax_files(chunk: Chunk) -> "pd.Series[str]":
    """Recordings by location and local time, as the wildrtrax package names their audio."""
    codes, values = pd.factorize(chunk.table["recording_date_time"], use_na_sentinel=False)
    times = parse_times(pd.Series(values), zone("UTC")).dt.strftime("_%Y%m%d_%H%M%S").take(codes)
    problem = "recording_date_time is {}. Write it as 2023-05-18 06:30:00, as WildTrax does."
    chunk.refuse(times.isna().to_numpy(), problem, "recording_date_time")
    chunk.refuse((chunk.words("location") == "").to_numpy(), "the location is blank.")
    return pd.Series(chunk.words("location") + times.set_axis(chunk.table.index), dtype=str)


_WILDTRAX_CLASSIFIERS = {
    "birdnet": "birdnet(?!.*lite)",
    "birdnet-lite": "birdnet.*lite",
    "hawkears": "hawkears",
}


def _wildtrax(chunk: Chunk, classifier: str | None = None) -> pd.DataFrame:
    versions = chunk.words("version") if "version" in chunk.table else pd.Series("birdnet", chunk.table.index)
    held = {
        name: versions.str.contains(pattern, case=False) for name, pattern in _WILDTRAX_CLASSIFIERS.items()
    }
    choices = {
        versions[own].iloc[0]: option(format=f"wildtrax-{name}") for name, own in held.items() if own.any()
    }
    if not classifier and len(choices) > 1:
        raise ask(f"{chunk.origins.titles[-1]} has the scores of several classifiers. Choose one.", choices)
    names = {"species": ("species_common_name", "species_code"), SCIENTIFIC: "scientific_name"}
    table = pick(chunk, start=("detection_time", "start_s"), end="end_s", score="confidence", **names)
    if "species_code" in chunk.table:
        code = chunk.words("species_code").replace("NA", "")
        blank = as_text(table["species"]).str.strip().isin(["", "NA"])
        table = table.assign(species=as_text(table["species"]).mask(blank, code), **{CODE: code})
    other = ~held[classifier] & ~versions.isin(["", "NA"]) if classifier else pd.Series(False, table.index)
    # A recording with no detection has one row, with no species, time or confidence.
    silent = chunk.words("confidence").isin(["", "NA"]) & as_text(table["species"]).str.strip().isin(
        ["", "NA"]
    )
    marks = {SILENT: silent & ~other, DROPPED: other}
    return table.assign(file=wildtrax_files(chunk), site=chunk.words("location"), **marks)


WILDTRAX = Format(
    "wildtrax",
    tuple(
        ("location", "recording_date_time", "confidence", start, species)
        for start in ("detection_time", "start_s")
        for species in ("species_common_name", "species_code")
    ),
    _wildtrax,
    optional=(
        *("organization", "project_id", "location_id", "recording_id", "recording_length", "end_s"),
        *("scientific_name", "is_species_allowed_in_project"),
    ),
    listing="cut",
    window=3.0,
)
WILDTRAX_CHOICES = [
    replace(WILDTRAX, name=f"wildtrax-{name}", convert=partial(_wildtrax, classifier=name))
    for name in _WILDTRAX_CLASSIFIERS
]

# Its rows are events with a time but no file, which `exports` puts into windows.
PAMGUARD = Format(
    "pamguard",
    tuple(
        ("utc", "uid", name) for name in ("startsample", "predicition", "prediction", "duration", "clickno")
    ),
    lambda chunk: chunk.table,
    optional=("utcmilliseconds",),
    listing="cut",
)


ENTRY_POINTS = "calldensity.formats"

EXPORTS = (CHIRPITY, WILDTRAX, *WILDTRAX_CHOICES, PAMGUARD, *REFUSED)
"""Their columns have everyday names, such as Location, which in other tables keep the user's spelling."""

# The first that recognises a header wins, so the more particular come first.
BUILT_IN = (
    *(HAWKEARS_RAVEN, HAWKEARS_CSV, HAWKEARS_LABELS, RAVEN, ANY_RAVEN, BIRDNET_CSV, R_TABLE, *REFUSED),
    *(KALEIDOSCOPE, AUDACITY, LIBRARY, CHIRP, HOPLITE, *EXPORTS),
    *(LONG, OPENSOUNDSCAPE, WIDE),
)
PLAIN = (LONG, OPENSOUNDSCAPE, WIDE)
"""The formats whose further columns all reach the plain table."""


@cache
def registry() -> dict[str, Format]:
    found = [entry.load() for entry in entry_points(group=ENTRY_POINTS)]
    return {format.name: format for format in (*found, *BUILT_IN)}


def register(format: Format) -> None:
    """Add a format for this session. It is tried before all the others."""
    formats = registry()
    others = {name: known for name, known in formats.items() if name != format.name}
    formats.clear()
    formats.update({format.name: format, **others})


def named(name: str) -> Format:
    if name not in registry():
        names = sorted(name for name, format in registry().items() if format not in REFUSED)
        raise ValueError(f"{option(format=name)} is not known. Choose from: {', '.join(names)}.")
    return registry()[name]
