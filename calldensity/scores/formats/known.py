"""The layouts that classifiers and other tools write."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from calldensity.advice import ask, option
from calldensity.arrays import Floats
from calldensity.scores.formats.format import CODE, DROPPED, SCIENTIFIC, SETTINGS, SILENT, Format
from calldensity.scores.options import MIN_SECONDS
from calldensity.scores.times import parse_times, zone
from calldensity.tables import Chunk, raven

Named = dict[str, Any]


def _tool(
    name: str, *layouts: Mapping[str, str], derive: Callable[[Chunk], Named] = lambda _: {}, **traits: Any
) -> Format:
    """A format from the tool's heading for each of our columns, in each of its layouts.

    "a|b" is either heading, and one that ends in "|" may be absent. Those under "" are only needed to
    recognise the tool, or to `derive` the columns that are more than renamed.
    """
    headers, theirs = list[tuple[str, ...]](), {setting: [setting] for setting in SETTINGS}
    for layout in layouts:
        needed = (one.split("|") for cell in layout.values() for one in cell.split(", ") if one[-1] != "|")
        headers += product(*needed)
        for ours, cell in layout.items():
            theirs[ours] = theirs.get(ours, []) + re.findall(r"\w[^|,]*", cell)
    own = (*(one for names in theirs.values() for one in names), *traits.pop("optional", ()))
    theirs.pop("", None)
    return Format(name, tuple(headers), lambda one: one.pick(theirs).assign(**derive(one)), own, **traits)


def is_combined(result: Path) -> bool:
    """Whether BirdNET gave a file the name of a table that combines recordings."""
    return result.name.lower().startswith("birdnet_")


def _two_names(names: "pd.Series[str]") -> Named:
    """Species and scientific name from `Scientific_Common` or `Scientific, Common`."""
    names = names.str.replace("\N{NO-BREAK SPACE}", " ")
    return {
        "species": names.str.replace(r"^[^_,]*(?:_|, )", "", regex=True),
        SCIENTIFIC: names.str.replace(r"(?:_|, ).*$", "", regex=True),
    }


def _kaleidoscope(chunk: Chunk) -> Named:
    file, start = chunk.words("in file"), chunk.numbers("offset")
    for folder in map(chunk.words, ("folder", "indir")):
        file = file.mask(folder != "", folder + "/" + file)
    return {"file": file, "start": start, "end": start + chunk.numbers("duration")}


def _raven(chunk: Chunk) -> pd.DataFrame:
    names = {
        "score": ("confidence", "score"),
        SCIENTIFIC: "scientific name",
        CODE: ("species code", "species", "ebird code"),
    }
    table = chunk.pick({name: name for name in SETTINGS} | raven.COLUMNS | names)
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
    start, silent = chunk.numbers("start"), "species" in table and table["species"] == "nocall"
    return table.assign(end=start + (chunk.numbers("end") - start).round(4), **{SILENT: silent})


def _selections(name: str, *further: tuple[str, ...], **traits: Any) -> Format:
    """A Raven table that also has one of these sets of columns."""
    headers = tuple((raven.BEGIN, raven.END, *names) for names in further)
    others = ("ebird code", "score", "channel", "low freq (hz)", "high freq (hz)", "file duration (s)")
    return Format(name, headers, _raven, (*raven.NAMES, *others), **traits)


def _library_seconds(chunk: Chunk, name: str) -> Floats:
    """The library's CSV files spell times as HH:MM:SS.cc, and its other outputs as seconds."""
    text = chunk.words(name)
    if not text.str.contains(":").any():
        return chunk.numbers(name)
    parts = text.str.replace(",", ".").str.extract(r"^(\d+):(\d\d):(\d\d(?:\.\d*)?)$").astype(float)
    seconds: Floats = (parts.to_numpy() @ np.array([3600.0, 60.0, 1.0])).round(6)
    chunk.refuse(np.isnan(seconds), f"{name} is {{}}, not HH:MM:SS.cc. Did a spreadsheet shorten it?", name)
    return seconds


def _library(chunk: Chunk) -> Named:
    start, end = _library_seconds(chunk, "start_time"), _library_seconds(chunk, "end_time")
    # A last window ends at the recording's duration in float16, which can be rounded down past its start.
    end = np.where((end <= start) & (start - end <= start / 2048), start + MIN_SECONDS, end)
    return {"start": start, "end": end, **_two_names(chunk.words("species_name"))}


def _hawkears_label(chunk: Chunk) -> Named:
    replace = partial(chunk.words("code;score").str.replace, repl="", regex=True)
    return {"species": replace(r";[^;]*$"), "score": replace(r"^.*;")}


def _chirpity(chunk: Chunk) -> Named:
    """Its clock times are in the zone of the exporting computer, so only their difference is used."""
    chunk.refuse(
        (chunk.words("confidence").str.lower() == "confirmed").to_numpy(),
        "a record that was added or edited by hand has no score. Analyse the files again, and export the "
        "results before editing them.",
    )
    start, end = (
        chunk.words(f"detection {end}").str.extract(r":(\d\d):(\d\d(?:\.\d+)?)").astype(float)
        for end in ("start", "end")
    )
    length = ((end - start) @ np.array([60, 1]) % 3600).round(3)
    # A spreadsheet drops the seconds.
    return {} if length.isna().any() else {"end": chunk.numbers("start (s)") + length}


def wildtrax_files(chunk: Chunk) -> "pd.Series[str]":
    """Recordings by location and local time, as the wildrtrax package names their audio."""
    codes, values = pd.factorize(chunk.table["recording_date_time"], use_na_sentinel=False)
    times = parse_times(pd.Series(values), zone("UTC")).dt.strftime("_%Y%m%d_%H%M%S").take(codes)
    problem = "recording_date_time is {}. Write it as 2023-05-18 06:30:00, as WildTrax does."
    chunk.refuse(times.isna().to_numpy(), problem, "recording_date_time")
    chunk.refuse((chunk.words("location") == "").to_numpy(), "the location is blank.")
    return pd.Series(chunk.words("location") + times.set_axis(chunk.table.index), dtype=str)


_IN_WILDTRAX = {"birdnet": "birdnet(?!.*lite)", "birdnet-lite": "birdnet.*lite", "hawkears": "hawkears"}


def _wildtrax(classifier: str, chunk: Chunk) -> Named:
    absent = {"version": "birdnet", "species_code": "", "species_common_name": ""}
    filled = chunk.holding(
        chunk.table.assign(**{name: chunk.table.get(name, absent[name]) for name in absent})
    )
    versions, code, name, score = (filled.words(one).replace("NA", "") for one in (*absent, "confidence"))
    held = {own: versions.str.contains(pattern, case=False) for own, pattern in _IN_WILDTRAX.items()}
    choices = {
        versions[held[one]].iloc[0]: option(format=f"wildtrax-{one}") for one in held if held[one].any()
    }
    if not classifier and len(choices) > 1:
        raise ask(f"{chunk.origins.titles[-1]} has the scores of several classifiers. Choose one.", choices)
    other = (versions != "") & (~held[classifier] if classifier else False)
    # A recording with no detection has one row, with no species, time or confidence.
    marks = {SILENT: (score + name + code == "") & ~other, DROPPED: other}
    names = {"species": name.mask(name == "", code), CODE: code}
    return {"file": wildtrax_files(chunk), "site": chunk.words("location"), **names, **marks}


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


_CUT: Named = {"listing": "cut", "window": 3.0}
_BIRDNET: Named = _CUT | {
    "maker": "BirdNET",
    "shortest_last": 1.0,
    "rerun": "Run BirdNET again with --merge_consecutive 1 and one model and audio speed throughout.",
}
_HAWKEARS: Named = _CUT | {
    "maker": "HawkEars",
    "side_folder": "rarities",
    "rerun": "HawkEars writes labels of any length unless told otherwise: run it again with --seg 3 "
    "(version 2) or --merge 0 (version 1).",
}
_ENDS, _TIMES = {"start": "start", "end": "end"}, {"start": "start_time", "end": "end_time"}
_IN_FILE = {"": "indir, folder, in file, offset, duration", SCIENTIFIC: "scientific_name|"}
_LOGITS = {"species": "label", "score": "logits", "": "idx|"}

# The first that recognises a header wins, so the more particular come first.
TOOLS = (
    _selections(
        "hawkears-raven",
        *(("ebird code", "species", score) for score in ("confidence", "score")),
        endings=(".hawkears.selection.table.txt",),
        **_HAWKEARS,
    ),
    _tool(
        "hawkears-csv",
        {"file": "filename", **_TIMES, "species": "class_name", CODE: "class_code", "score": "score"},
        {"file": "recording", "species": "name", **_TIMES, "score": "score"},
        **_HAWKEARS,
    ),
    _tool(
        "hawkears-audacity",
        {**_ENDS, "": "code;score"},
        derive=_hawkears_label,
        first_line=re.compile(r"([\d.,eE+-]+\t){2}[^\t]+;[\d.,]+\s*"),
        endings=("_hawkears.txt", "_scores.txt"),
        **_HAWKEARS,
    ),
    _selections(
        "birdnet-raven",
        *(("confidence", species) for species in ("common name", "species code")),
        endings=(".birdnet.selection.table.txt",),
        # The scientific name came after 2.4.0.
        writes_silent=lambda names: False if "scientific name" in names else "begin path" in names or None,
        **_BIRDNET,
    ),
    _selections("raven", ("confidence",), ("score",)),
    _tool(
        "birdnet-csv",
        {"start": "start (s)", "end": "end (s)", "species": "common name", "score": "confidence"}
        | {"file": "file|filepath|", SCIENTIFIC: "scientific name|"},
        endings=(".birdnet.results.csv", ".birdnet.results.parquet"),
        **_BIRDNET,
    ),
    _tool(
        "birdnet-r",
        {
            **_ENDS,
            SCIENTIFIC: "scientific_name",
            "species": "common_name",
            "score": "confidence",
            "file": "file|filepath|",
        },
        # birdnetR keeps a row with no species for each window where nothing passed the cut-off.
        derive=lambda chunk: {SILENT: chunk.words("common_name").isin(["", "NA"])},
        endings=(".birdnet.results.r.csv", ".birdnet.results.csv"),
        **_BIRDNET,
    ),
    *REFUSED,
    _tool(
        "birdnet-kaleidoscope",
        _IN_FILE | {"score": "confidence", "species": "common_name|top1match"},
        _IN_FILE | {"score": "top1dist", "species": "top1match"},
        derive=_kaleidoscope,
        writes_silent=lambda names: False if "top1match" in names else None,  # the layout after 2.4.0
        endings=(".birdnet.results.kaleidoscope.csv", ".birdnet.results.csv"),
        **_BIRDNET,
    ),
    _tool(
        "birdnet-audacity",
        {**_ENDS, "": "names", "score": "score"},
        derive=lambda chunk: _two_names(chunk.words("names")),
        first_line=re.compile(r"([\d.,eE+-]+\t){2}[^\t]*[^\t\d.,eE+-][^\t]*\t[\d.,eE+-]+\s*"),
        endings=(".birdnet.results.txt",),
        **_BIRDNET,
    ),
    _tool(
        "birdnet-library",
        {"file": "input|file_path", "": "start_time, end_time, species_name", "score": "confidence"},
        derive=_library,
        shortest_last=0.0,
        maker="BirdNET",
        **_CUT,
    ),
    _tool(
        "perch-chirp",
        {"file": "filename", "start": "timestamp_s", "species": "label", "score": "logit"},
        window=5.0,
        maker="Perch",
    ),
    _tool(
        "perch-hoplite",
        {"dataset_name": "dataset_name", "file": "source_id", "start": "offset", **_LOGITS},
        {"project": "project", "file": "filename", "start": "window_start", "end": "window_end", **_LOGITS},
        listing="cut",
        window=5.0,
        maker="Perch",
    ),
)

# Its rows are events with a time but no file, which `exports` puts into windows.
PAMGUARD = _tool(
    "pamguard", {"": "utc, uid, startsample|predicition|prediction|duration|clickno, utcmilliseconds|"}
)
EXPORTS = (
    _tool(
        "chirpity",
        {"file": "file", "": "detection start, detection end", "species": "common name"}
        | {"score": "confidence", "start": "start (s)", SCIENTIFIC: "latin name|"},
        derive=_chirpity,
        optional=("label", "comment", "call count", "file offset", "latitude", "longitude", "place"),
        rerun="Export the results of one model from Chirpity, without merging overlapping detections.",
        maker="Chirpity",
        **_CUT,
    ),
    *(
        _tool(
            f"wildtrax-{classifier}".rstrip("-"),
            {"": "location, recording_date_time, species_common_name|species_code", "score": "confidence"}
            | {"start": "detection_time|start_s", "end": "end_s|", SCIENTIFIC: "scientific_name|"},
            derive=partial(_wildtrax, classifier),
            optional=(
                *("organization", "project_id", "location_id", "recording_id", "recording_length"),
                "is_species_allowed_in_project",
            ),
            maker="WildTrax",
            **_CUT,
        )
        for classifier in ("", *_IN_WILDTRAX)
    ),
    PAMGUARD,
)
"""Their columns have everyday names, such as Location, which in other tables keep the user's spelling."""
