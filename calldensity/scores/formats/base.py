"""What a reader says about one layout of score file."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from calldensity.scores.inputs.chunks import Chunk

SILENT = "_silent"
UNREADABLE = "_unreadable"
SCIENTIFIC = "_scientific"
CODE = "_code"
SETTINGS = ("model", "sensitivity", "overlap", "min_conf", "species_list")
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
        Further columns that `convert` uses, in lower case.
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
    table = chunk.table
    picked = {name: table[name] for name in (*SETTINGS, *LOCATION) if name in table}
    for name, theirs in ours.items():
        present = [one for one in ((theirs,) if isinstance(theirs, str) else theirs) if one in table]
        if present:
            picked[name] = table[present[0]]
    return pd.DataFrame(picked, index=table.index, copy=False)


def split_names(names: "pd.Series[str]") -> dict[str, "pd.Series[str]"]:
    """Species and scientific name from `Scientific_Common` or `Scientific, Common`."""
    names = names.str.replace("\N{NO-BREAK SPACE}", " ")
    return {
        "species": names.str.replace(r"^[^_,]*(?:_|, )", "", regex=True),
        SCIENTIFIC: names.str.replace(r"(?:_|, ).*$", "", regex=True),
    }
