"""Plain tables: long, with a score column, or wide, with a column for each species."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from calldensity.scores.formats.base import LOCATION, SETTINGS, UNREADABLE, Format
from calldensity.scores.inputs.chunks import Chunk
from calldensity.scores.options import PLAIN_COLUMNS
from calldensity.tables import parse_numbers

SYNONYMS = {
    "score": ("confidence", "probability", "logit", "logits"),
    "file": ("filename", "filepath", "file_path"),
    "start": ("start_time",),
    "end": ("end_time",),
    "species": ("common_name",),
}
ROW_NUMBERS = ("Unnamed: ", "__index_level_", "...1")  # as pandas and readr name them
KNOWN = (*PLAIN_COLUMNS, "label", *(name for names in SYNONYMS.values() for name in names))


def standardise(table: pd.DataFrame) -> pd.DataFrame:
    """Our names for synonyms, without `label`, row numbers, or a location that is only a setting."""
    for ours, synonyms in SYNONYMS.items():
        present = [name for name in synonyms if name in table]
        if ours not in table and len(present) == 1:
            table = table.rename(columns={present[0]: ours})
    unused = {"label", "", *(LOCATION if {"sensitivity", "min_conf"} & set(table) else ())}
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
            "recordings=. If this column is no species, name the species: columns={'score': [...]}.",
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

    reserved = (*PLAIN_COLUMNS, *SETTINGS)
    return [str(name) for name, column in chunk.table.items() if name not in reserved and decimal(column)]


def no_score_column(title: str, names: Sequence[str]) -> ValueError:
    shown = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return ValueError(
        f"{title} has no score column and is in no known format. Its columns are: {shown}. Say which holds "
        "the scores with columns={'score': 'its_name'}, or a list of names if each species has a column."
    )


def convert_wide(chunk: Chunk, *, least: int = 2, blank_is_unreadable: bool = False) -> pd.DataFrame:
    chunk = chunk.holding(standardise(chunk.table))
    species = score_columns(chunk)
    if len(species) < least or "species" in chunk.table:
        raise no_score_column(chunk.origins.name(chunk.table.index[:1].to_numpy()), list(chunk.table.columns))
    return melt(chunk, species, blank_is_unreadable=blank_is_unreadable)


LONG = Format(
    "long",
    tuple((name,) for name in ("score", *SYNONYMS["score"])),
    lambda chunk: standardise(chunk.table),
    optional=KNOWN,
)
WIDE = Format("wide", (), convert_wide)
