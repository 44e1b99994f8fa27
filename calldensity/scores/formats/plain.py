"""Plain tables: long ones with a score column, and wide ones with a column for each species."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from calldensity.advice import ask, option
from calldensity.scores.formats.format import CODE, LOCATION, SCIENTIFIC, SETTINGS, UNREADABLE, Format
from calldensity.scores.options import PLAIN_COLUMNS
from calldensity.tables import Chunk, parse_numbers
from calldensity.tables.cells import named
from calldensity.tables.headings import candidates, which_column

ROW_NUMBERS = ("Unnamed: ", "__index_level_", "...1")  # as pandas and readr name them
_OTHER_NAMES = {
    "scientific name": SCIENTIFIC,
    "scientific_name": SCIENTIFIC,
    "species code": CODE,
    "species_code": CODE,
}
_FREQUENCY = re.compile(r"(?i)(?<![a-z])(freq(uency)?|k?hz|fm(in|ax|ean))(?![a-z])")


def _long(chunk: Chunk) -> pd.DataFrame:
    """Without row numbers or a location that is only a setting."""
    theirs, names = chunk.table.columns.tolist(), list[str]()
    unused = LOCATION if {"sensitivity", "min_conf"} & set(theirs) else ()
    for name in theirs:
        name = _OTHER_NAMES.get(name, name) if "species" in theirs else name
        names.append("" if name in (*unused, *names) or name.startswith(ROW_NUMBERS) else name)
    return chunk.table if names == theirs else named(chunk.table, names)


def _holds_scores(column: "pd.Series[Any]", text: bool) -> bool:
    """Decimal numbers do. Text and whole numbers are covariates."""
    if not text:
        return pd.api.types.is_float_dtype(column)
    numbers, bad = parse_numbers(column)
    # A spreadsheet's (1.5) or 1.5- is a number, and is then refused as badly written.
    words = bad & ~column.str.fullmatch(r"\(\d+[.,]\d+\)|\d+[.,]\d+-").to_numpy(bool) if bad.any() else bad
    mostly_numbers = words.sum() <= np.isfinite(numbers).sum()
    return bool(mostly_numbers and (np.isnan(numbers).all() or column.str.contains("[.,eE]").any()))


def melt(chunk: Chunk, species: Sequence[str] = (), *, whole: bool = False) -> pd.DataFrame:
    """One row for each window and species column. In a `whole` listing, a blank row is unreadable audio."""
    chunk = chunk.holding(_long(chunk))
    if not species:
        names = [name for name in chunk.table.columns if name not in (*PLAIN_COLUMNS, "label")]
        species = [
            one for one in names if one not in SETTINGS and _holds_scores(chunk.table[one], chunk.text)
        ]
        # A table with the class or the frequency of each row is one of events, whose numbers are no species'.
        events = {*candidates("species", chunk.table.columns)} - {*species, "name", "label"}
        if len(species) < 2 - whole or events or any(map(_FREQUENCY.search, species)):
            asked = which_column("score", names, chunk.title)
            wide = {"each species has a column": option(columns={"score": species or [...]})}
            raise ask(f"{asked.text} It is in no known format.", {**asked.answers, **wide})
    scores, others = (
        np.array([chunk.numbers(name) for name in species]),
        chunk.table.drop(columns=list(species)),
    )
    others = others.astype(dict.fromkeys({"file"} & set(others), "category"))  # names are slow to repeat
    long = others.iloc[np.tile(np.arange(len(others)), len(species))].assign(
        species=pd.Categorical.from_codes(np.arange(len(species)).repeat(len(others)), pd.Index(species)),
        score=scores.ravel(),
    )
    unreadable = np.isnan(scores).all(axis=0) & whole
    for name, missing in zip(species, np.isnan(scores) & ~unreadable, strict=True):
        chunk.refuse(
            missing,
            f"{name} has no score. If blanks stand for low scores, leave them out of a long table and pass "
            f"{option('recordings')}. If it is no species, name those: {option(columns={'score': [...]})}.",
        )
    return long.assign(**{UNREADABLE: np.tile(unreadable, len(species))}) if unreadable.any() else long


LONG = Format("long", (("score",),), _long, optional=(*PLAIN_COLUMNS, "label", *_OTHER_NAMES))
WIDE = Format("wide", (), melt)
OPENSOUNDSCAPE = Format(
    "opensoundscape", (("file", "start_time", "end_time"),), partial(melt, whole=True), listing="all"
)
PLAIN = (LONG, OPENSOUNDSCAPE, WIDE)
