"""HawkEars' Audacity labels, CSV files and Raven tables, written with fixed windows."""

import re
from typing import Any

import pandas as pd

from calldensity.scores.formats import raven
from calldensity.scores.formats.base import CODE, Format, pick
from calldensity.scores.inputs.chunks import Chunk

HAWKEARS: dict[str, Any] = {
    "listing": "cut",
    "window": 3.0,
    "side_folder": "rarities",
    "rerun": "HawkEars writes labels of any length unless told otherwise: run it again with --seg 3 "
    "(version 2) or --merge 0 (version 1).",
}


def _labels(chunk: Chunk) -> pd.DataFrame:
    label = chunk.words("code;score")
    return pick(chunk, start="start", end="end").assign(
        species=label.str.replace(r";[^;]*$", "", regex=True),
        score=label.str.replace(r"^.*;", "", regex=True),
    )


def _csv(chunk: Chunk) -> pd.DataFrame:
    return pick(
        chunk,
        file=("filename", "recording"),
        start="start_time",
        end="end_time",
        species=("class_name", "name"),
        score="score",
        **{CODE: "class_code"},
    )


LABELS = Format(
    "hawkears-audacity",
    (("start", "end", "code;score"),),
    _labels,
    first_line=re.compile(r"([\d.,eE+-]+\t){2}[^\t]+;[\d.,]+\s*"),
    endings=("_hawkears.txt", "_scores.txt"),
    **HAWKEARS,
)
CSV = Format(
    "hawkears-csv",
    (
        ("filename", "start_time", "end_time", "class_name", "class_code", "score"),
        ("recording", "name", "start_time", "end_time", "score"),
    ),
    _csv,
    **HAWKEARS,
)
RAVEN = Format(
    "hawkears-raven",
    tuple((raven.BEGIN, raven.END, "ebird code", "species", name) for name in ("confidence", "score")),
    raven.convert,
    optional=raven.OPTIONAL,
    endings=(".hawkears.selection.table.txt",),
    **HAWKEARS,
)
