"""What a layout of score file is, and the plain tables, long and wide, that each is turned into."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from calldensity.advice import ask, option
from calldensity.scores.options import PLAIN_COLUMNS
from calldensity.tables import Chunk, parse_numbers
from calldensity.tables.cells import named
from calldensity.tables.headings import candidates, which_column

SILENT = "_silent"
DROPPED = "_dropped"
UNREADABLE = "_unreadable"
SCIENTIFIC = "_scientific"
CODE = "_code"
SETTINGS = (
    *("model", "model_name", "model_version", "version", "classifier"),
    *("sensitivity", "overlap", "min_conf", "min_confidence", "species_list"),
)
PROJECTS = ("project", "dataset_name")
LOCATION = ("lat", "lon", "week")


@dataclass(frozen=True, eq=False)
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
    maker
        The tool's name in a methods paragraph.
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
    maker: str = ""

    @cached_property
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
