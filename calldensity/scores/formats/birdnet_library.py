"""Tables from the `birdnet` Python library."""

import numpy as np
import pandas as pd

from calldensity.arrays import Floats
from calldensity.scores.formats.base import Format, pick, split_names
from calldensity.scores.inputs.chunks import Chunk


def _seconds(chunk: Chunk, name: str) -> Floats:
    """The library's CSV files spell times as HH:MM:SS.cc, and its other outputs as seconds."""
    text = chunk.words(name)
    if not text.str.contains(":").any():
        return chunk.numbers(name)
    parts = text.str.replace(",", ".").str.extract(r"^(\d+):(\d\d):(\d\d(?:\.\d*)?)$").astype(float)
    seconds: Floats = (parts.to_numpy() @ np.array([3600.0, 60.0, 1.0])).round(6)
    chunk.refuse(np.isnan(seconds), f"{name} is {{}}, not HH:MM:SS.cc. Did a spreadsheet shorten it?", name)
    return seconds


def _convert(chunk: Chunk) -> pd.DataFrame:
    return pick(chunk, file=("input", "file_path"), score="confidence").assign(
        start=_seconds(chunk, "start_time"),
        end=_seconds(chunk, "end_time"),
        **split_names(chunk.words("species_name")),
    )


LIBRARY = Format(
    "birdnet-library",
    tuple((name, "start_time", "end_time", "species_name", "confidence") for name in ("input", "file_path")),
    _convert,
    listing="cut",
    window=3.0,
    shortest_last=0.0,
)
