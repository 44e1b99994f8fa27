"""BirdNET-Analyzer's CSV, R table, Kaleidoscope and Audacity files, and birdnetR's table."""

import re
from typing import Any

import pandas as pd

from calldensity.scores.formats.base import SCIENTIFIC, SILENT, Format, pick, split_names
from calldensity.scores.inputs.chunks import Chunk

BIRDNET: dict[str, Any] = {
    "listing": "cut",
    "window": 3.0,
    "shortest_last": 1.0,
    "rerun": "Run BirdNET again with --merge_consecutive 1 and one model and audio speed throughout.",
}
COMMON = ("common name", ";common name")  # the semicolon is a slip in the header of March 2022


def _csv(chunk: Chunk) -> pd.DataFrame:
    return pick(
        chunk,
        file=("file", "filepath"),
        start=("start (s)", "start"),
        end=("end (s)", "end"),
        species=(*COMMON, "common_name"),
        score="confidence",
        **{SCIENTIFIC: ("scientific name", "scientific_name")},
    )


def _r_table(chunk: Chunk) -> pd.DataFrame:
    """birdnetR keeps a row with no species for each window where nothing passed the cut-off."""
    return _csv(chunk).assign(**{SILENT: chunk.words("common_name").isin(["", "NA"])})


def _kaleidoscope(chunk: Chunk) -> pd.DataFrame:
    table = pick(
        chunk, species=("common_name", "top1match"), score="confidence", **{SCIENTIFIC: "scientific_name"}
    )
    file = chunk.words("in file")
    for name in ("folder", "indir"):
        folder = chunk.words(name)
        file = file.mask(folder != "", folder + "/" + file)
    start = chunk.numbers("offset")
    return table.assign(file=file, start=start, end=start + chunk.numbers("duration"))


def _audacity(chunk: Chunk) -> pd.DataFrame:
    return pick(chunk, start="start", end="end", score="score").assign(**split_names(chunk.words("names")))


CSV = Format(
    "birdnet-csv",
    tuple(("start (s)", "end (s)", name, "confidence") for name in COMMON),
    _csv,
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
        ("indir", "folder", "in file", "offset", "duration", "confidence", name)
        for name in ("common_name", "top1match")
    ),
    _kaleidoscope,
    optional=("scientific_name",),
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
