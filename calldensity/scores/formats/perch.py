"""Perch's inference tables: chirp, and perch-hoplite before and after 1.0."""

import pandas as pd

from calldensity.scores.formats.base import Format, pick
from calldensity.scores.inputs.chunks import Chunk


def _convert(chunk: Chunk) -> pd.DataFrame:
    table = pick(
        chunk,
        file=("filename", "source_id"),
        start=("timestamp_s", "offset", "window_start"),
        end="window_end",
        species="label",
        score=("logit", "logits"),
    )
    for name in ("dataset_name", "project"):
        if name in chunk.table:
            table[name] = chunk.table[name]
    return table


CHIRP = Format("perch-chirp", (("filename", "timestamp_s", "label", "logit"),), _convert, window=5.0)
HOPLITE = Format(
    "perch-hoplite",
    (
        ("dataset_name", "source_id", "offset", "label", "logits"),
        ("project", "filename", "window_start", "window_end", "label", "logits"),
    ),
    _convert,
    listing="cut",
    window=5.0,
)
