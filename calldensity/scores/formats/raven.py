"""Raven selection tables, as every period of BirdNET and HawkEars 2 write them."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from calldensity.scores.formats.base import CODE, SCIENTIFIC, SILENT, Format, pick
from calldensity.scores.formats.birdnet import BIRDNET
from calldensity.scores.inputs.chunks import ROW_BITS, Chunk

BEGIN, END = "begin time (s)", "end time (s)"
OFFSETS = ("file offset (s)", "file offset")
FILES = ("begin path", "begin file")
NAMES = ("common name", "species", "species code")
OPTIONAL = (*OFFSETS, *FILES, *NAMES, "scientific name", "ebird code", "selection", "view", "score")


def convert(chunk: Chunk) -> pd.DataFrame:
    chunk = _one_view(chunk)
    table = pick(
        chunk,
        file=FILES,
        species=NAMES,
        score=("confidence", "score"),
        **{SCIENTIFIC: "scientific name", CODE: ("species code", "species", "ebird code")},
    )
    begin = chunk.numbers(BEGIN)
    chunk.refuse(~np.isfinite(begin), "Begin Time is {}, which is not a number of seconds.", BEGIN)
    # Begin Time runs on from file to file in a combined table.
    start = next((chunk.numbers(name) for name in OFFSETS if name in chunk.table), begin)
    table = table.assign(start=start, end=start + (chunk.numbers(END) - begin).round(4))
    if start is begin and "file" in table:
        files = table["file"].groupby(table.index.to_numpy() >> ROW_BITS).transform("nunique")
        chunk.refuse(
            files.to_numpy() > 1,
            "this table covers several recordings but has no File Offset column, so its windows cannot be "
            "placed. Read the tables of the single recordings.",
        )
    return table.assign(**{SILENT: table["species"] == "nocall"})


def _one_view(chunk: Chunk) -> Chunk:
    """Raven saves a selection once for each open view, and leaves some measurements off the waveform's."""
    table = chunk.table
    if "view" not in table or "selection" not in table or table["view"].nunique() < 2:
        return chunk
    table = table.iloc[chunk.words("view").str.lower().str.startswith("wave").argsort(kind="stable")]
    keys = table[["selection", BEGIN]].assign(table=table.index.to_numpy() >> ROW_BITS)
    return chunk.holding(table[~keys.duplicated()].sort_index())


def _writes_silent(names: Collection[str]) -> bool | None:
    if "scientific name" in names:  # the layout after 2.4.0
        return False
    return True if "begin path" in names else None


RAVEN = Format(
    "birdnet-raven",
    tuple((BEGIN, END, "confidence", name) for name in ("common name", "species code")),
    convert,
    optional=OPTIONAL,
    endings=(".birdnet.selection.table.txt",),
    writes_silent=_writes_silent,
    **BIRDNET,
)
