"""What a layout of score file is, and the columns of the plain table that each is turned into."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from calldensity.tables import Chunk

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
