"""Covariates and sites: typing them, and joining them on from a table or a path."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.scores.options import Table
from calldensity.scores.paths import match_files
from calldensity.scores.species import folded
from calldensity.tables import Chunk, Origins, as_text, name_rows, parse_numbers, read_table, refuse_repeats

_DAY, _MOMENT = "( (day|night|date|on|at))?", "( (date time|time stamp))"
_FIRST = "(first|start(ed)?|begin|from|deploy(ed|ment)?|set( (out|up))?|install(ed|ation)?)"
_LAST = "(last|end(ed)?|stop(ped)?|until|to|retriev(ed|al)|collect(ed|ion)|pick(ed)? up|removed|recovered)"
_DEGREES = "( (dd|deg(rees)?|decimal|wgs 84|[ne]))*"
FIELDS = {
    "file": "file( name| path)?",
    "site": "(site|location|station|plot|point)( (name|id|code))?",
    "recorder": "(recorder|device|aru|unit|logger|serial)( (name|id|serial|number|no))*|folder|prefix",
    "first": f"(deploy(ment)? |recording )?{_FIRST}({_DAY}|{_MOMENT})|(date|day) {_FIRST}",
    "last": f"(deploy(ment)? |recording )?{_LAST}({_DAY}|{_MOMENT})|(date|day) {_LAST}",
    "first time": f"(deployment )?{_FIRST} time|time {_FIRST}",
    "last time": f"(deployment )?{_LAST} time|time {_LAST}",
    "schedule": "(recording )?(schedule|program(me)?|regime)",
    "cycle": "duty( cycle)?",
    "hours": "(recording |daily )?(hours|periods?|times)",
    "daily start": "(daily|schedule|period) (start|from)( time)?",
    "daily end": "(daily|schedule|period) (end|stop|to)( time)?",
    "on": "((record(ing)?|file) )?(duration|length)|record(ing)?|on( time)?",
    "off": "(sleep|off|pause)( (duration|time))?",
    "every": "(recording )?(interval|every)|cycle",
    "latitude": f"(decimal )?lat(itude)?{_DEGREES}",
    "longitude": f"(decimal )?(lon(g(itude)?)?|lng){_DEGREES}",
}
"""The columns of field sheets, by patterns for their names in lower case. A space is optional."""
_UNIT = r" (?:in )?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)$"
_HEADINGS = (
    *(
        f"{word}{end}"
        for word in ("site", "location", "station", "plot", "point")
        for end in ("", " id", " name")
    ),
    *("file", "schedule", "duty cycle", "first day", "last day", "start", "end", "start date", "end date"),
    *("deployed", "retrieved", "lat", "latitude", "lon", "long", "longitude"),
)
_COORDINATE = re.compile(
    r"(?i)([NSEW]?) *([+-]?)(\d+(?:\.\d+)?)[°º d]*(?:(\d+(?:\.\d+)?)['\u2032\u2019 m]*)?"
    r"(?:(\d+(?:\.\d+)?)['\"\u2033\u201d ]*)?([NSEW]?)"
)


def typed(text: "pd.Series[Any]", names: bool = False) -> "pd.Series[Any]":
    """Numbers if that loses nothing, with blanks missing. `007`, or `1.1` beside `1.10`, stay text.

    So do `names`, such as those of sites, unless all are whole numbers.
    """
    text = as_text(text).str.strip()
    numbers, bad = parse_numbers(text)
    present = ~np.isnan(numbers)
    codes = text.str.contains(r"^[+-]?0\d|^\d+[eE]\d+$|^\d{16}").any()
    if bad.any() or codes or not present.any():
        return text.mask(text == "")
    spellings = text[present].drop_duplicates().str.replace(r"[.,]0+$", "", regex=True).drop_duplicates()
    plain = not spellings.str.contains("[.,]").any() and (present | (text == "")).all()
    if len(spellings) > len(np.unique(numbers[present])) or (names and not plain):
        return text.mask(text == "")
    whole = present.all() and text.str.fullmatch(r"[+-]?\d+").all()
    return pd.Series(numbers.astype(np.int64) if whole else numbers, text.index, name=text.name)


def compact(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Text, tidied, as a categorical with sorted levels, unless the user has ordered them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered:
            return column
        column = pd.Series(np.asarray(column), column.index, name=column.name)
    column = column.infer_objects()
    if column.dtype == object and pd.api.types.infer_dtype(column).startswith("mixed"):
        column = column.astype(str).mask(column.isna())
    if not pd.api.types.is_string_dtype(column.dtype):
        return column
    codes, values = pd.factorize(column)
    levels = pd.Categorical(values.map(lambda value: tidy(value) if isinstance(value, str) else value))
    return pd.Series(levels.take(codes, allow_fill=True), column.index, name=column.name)


def tidy(text: str) -> str:
    """Spaces and accents are typed in several ways, which must not split a name in two."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def twin_spellings(column: "pd.Series[Any]") -> tuple[str, str] | None:
    """Two values that differ only in letter case or the like, and so are probably one."""
    seen: dict[str, str] = {}
    for value in map(str, column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else ()):
        if (first := seen.setdefault(folded(value), value)) != value:
            return first, value
    return None


def load_table(
    table: pd.DataFrame | str | PathLike[str],
    expect: Collection[str],
    *,
    text: Collection[str] = (),
    site: object = None,
) -> tuple[pd.DataFrame, str]:
    """A user's table with its `expect` columns in our spelling, and its name for messages.

    Columns read from a file are typed, except those in `text`. `site` may name the column of sites.
    """
    if not isinstance(table, pd.DataFrame):
        frame = read_table(Path(table).expanduser(), expect=expect)
        columns = {
            name: frame[name] if name in text else typed(frame[name], name in ("site", site))
            for name in frame
        }
        return pd.DataFrame(columns), str(table)
    spelling = {name.casefold(): name for name in expect}
    keyed = [name for name in table.index.names if str(name).casefold() in spelling and name not in table]
    frame = table.reset_index(keyed) if keyed else table
    frame = frame.rename(columns=lambda name: spelling.get(str(name).strip().casefold(), str(name)))
    refuse_repeats(list(frame.columns), "The table")
    return frame.reset_index(drop=True), "the table"


def load_fields(table: Table, wanted: Collection[str], title: str) -> Chunk:
    """A field sheet, with our names for the `wanted` of the `FIELDS`, and coordinates in degrees.

    A unit in a heading, as in `Sleep (s)`, goes behind each of its numbers. `title` is for a DataFrame.
    """
    if isinstance(table, Path):
        expect = {name.replace(" ", mark) for name in _HEADINGS for mark in (" ", "_", ".", "")}
        table, title = read_table(table, expect=expect), str(table)
    else:
        table = table.reset_index(drop=not any(table.index.names)).dropna(how="all").rename(columns=str)
    found: dict[str, list[str]] = {}
    for name in table.columns:
        words = " ".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
        bare, *unit = re.split(_UNIT, words)
        for field in wanted:
            if re.fullmatch(
                FIELDS[field].replace(" ", " ?"), bare if field in ("on", "off", "every") else words
            ):
                found.setdefault(field, []).append(name)
                if unit and field in ("on", "off", "every"):
                    table = table.assign(
                        **{name: spelled(table[name]).replace(r"(\d)$", rf"\1 {unit[0]}", regex=True)}
                    )
                break
    ours = {}
    for field, names in found.items():
        exact = [name for name in names if name.strip().casefold() == field] or names
        if len(exact) > 1 and field != "recorder":
            raise ValueError(
                f"{title} has both {exact[0]!r} and {exact[1]!r}, and either could be the {field}. Keep one."
            )
        ours[exact[0]] = field
    chunk = Chunk(table.rename(columns=ours), Origins([title], [Path(title)]), True)
    degrees = {name: _degrees(chunk, name) for name in ("latitude", "longitude") if name in found}
    return chunk.holding(chunk.table.assign(**degrees))


def _degrees(chunk: Chunk, name: str) -> Floats:
    letters, most = ("NS", 90) if name == "latitude" else ("EW", 180)

    def parse(text: str) -> float:
        found = _COORDINATE.fullmatch(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        if not found or (side := (found[1] + found[6]).upper()) not in ("", *letters):
            return np.nan
        whole, minutes, seconds = (float(part or 0) for part in found.groups()[2:5])
        sign = -1 if found[2] == "-" or side == letters[1] else 1
        return sign * (whole + minutes / 60 + seconds / 3600) if max(minutes, seconds) < 60 else np.nan

    words = chunk.words(name)
    degrees: Floats = words.map({text: parse(text) for text in words.unique()}).to_numpy(np.float64)
    chunk.refuse(
        ~(np.abs(degrees) <= most) & ~words.isin(["", "NA"]).to_numpy(),
        f"the {name} is {{}}. Give degrees from -{most} to {most}, such as 54.65, -124.4 or 124°24'W.",
        name,
    )
    return degrees


def join_covariates(
    blocks: pd.DataFrame, table: pd.DataFrame | str | PathLike[str], on: str | Sequence[str] | None = None
) -> pd.DataFrame:
    """Add a table's columns to blocks of windows.

    Parameters
    ----------
    blocks
        `Scores.blocks`, or any table with a ``file`` column.
    table
        One row for each file, or for each value of covariates that the blocks already have.
    on
        The key. By default ``file`` if the table has it, else the columns that the two share.

    Raises
    ------
    ValueError
        If a key is repeated or has no row, or a shared column disagrees.

    Examples
    --------
    >>> blocks = pd.DataFrame({"file": ["a.wav", "b.wav"], "site": ["bog", "hill"]})
    >>> join_covariates(blocks, pd.DataFrame({"site": ["hill", "bog"], "elevation": [900, 20]}))
        file  site  elevation
    0  a.wav   bog         20
    1  b.wav  hill        900
    """
    keys = [on] if isinstance(on, str) else list(on or ())
    textual = [name for name in blocks if name != "time" and not pd.api.types.is_numeric_dtype(blocks[name])]
    frame, title = load_table(table, ["site", *map(str, blocks)], text=list(map(str, textual)))
    frame = frame.drop(columns=["time", "duration"], errors="ignore")
    keys = keys or (["file"] if "file" in frame else [name for name in frame.columns if name in blocks])
    if not keys or any(key not in frame or key not in blocks for key in keys):
        raise ValueError(
            f"Cannot join {title}{f' on {keys}' if keys else ''}: its columns are "
            f"{', '.join(frame.columns)}, and the key must also be among {', '.join(map(str, blocks))}."
        )
    frame = frame.drop_duplicates()
    if (repeated := frame.duplicated(keys, keep=False)).any():
        raise ValueError(
            f"In {title}, {name_rows(frame.index[repeated])} repeat a {keys[0]}. Keep one for each."
        )
    rows = _rows(blocks, frame, keys)
    if (rows < 0).any():
        absent = blocks.loc[rows < 0, keys].drop_duplicates()
        raise ValueError(
            f"In {title}, there is no row for {absent.head(3).to_dict('records')}"
            f"{f' and {len(absent) - 3:,} more' if len(absent) > 3 else ''}. Add one for each."
        )
    return add_columns(blocks, frame.drop(columns=keys), rows, title)


def add_columns(blocks: pd.DataFrame, frame: pd.DataFrame, rows: Ints, title: str) -> pd.DataFrame:
    """Give each block its row of the frame. A column that both have must agree where both have a value."""
    joined = blocks.copy(deep=False)
    for name in frame:
        new = compact(frame[name]).iloc[rows].set_axis(blocks.index)
        if name in blocks:
            old = blocks[name]
            if (differs := (spelled(old) != spelled(new)) & old.notna() & new.notna()).any():
                raise ValueError(
                    f"{name} of {blocks['file'][differs].iloc[0]!r} is {spelled(old)[differs].iloc[0]!r}, "
                    f"but {spelled(new)[differs].iloc[0]!r} in {title}. Correct one, or rename the column."
                )
            new = compact(new.astype(object).fillna(old.astype(object))) if new.isna().any() else new
        joined[name] = new
    return joined


def spelled(column: "pd.Series[Any]") -> "pd.Series[str]":
    """Values as text, so that 7, 7.0 and "7" are one key."""
    text = as_text(column).str.strip()
    return text.str.removesuffix(".0") if pd.api.types.is_float_dtype(column) else text


def _rows(blocks: pd.DataFrame, frame: pd.DataFrame, keys: list[str]) -> Ints:
    if keys == ["file"]:
        codes, files = pd.factorize(blocks["file"])
        return match_files(list(map(str, files)), spelled(frame["file"]).tolist())[codes]
    ours, theirs = (
        pd.MultiIndex.from_arrays([spelled(side[key]) for key in keys]) for side in (blocks, frame)
    )
    return np.asarray(theirs.get_indexer(ours), np.int64)


def with_site(blocks: pd.DataFrame, site: str | int | Table | None) -> pd.DataFrame:
    if site is None:
        return blocks
    if not isinstance(site, str | int):
        return join_covariates(blocks, site)
    if site in blocks and site != "file":
        if site != "site" and "site" in blocks:
            raise ValueError(f"site={site!r} would replace the column that is already called site. Drop one.")
        return blocks.assign(site=compact(blocks[site]))
    codes, files = pd.factorize(blocks["file"])
    pattern = _pattern(site)
    sites = []
    for file in files:
        found = pattern.search(file.replace("\\", "/"))
        name = found and found["site" if "site" in pattern.groupindex else 1]
        if not name:
            raise ValueError(
                f"site={site!r} finds no site in {file!r}. Choose a folder level or a pattern that every "
                "path has, or pass a table of file and site."
            )
        sites.append(name)
    return add_columns(blocks, pd.DataFrame({"site": sites}), np.asarray(codes, np.int64), "its path")


def _pattern(site: str | int) -> re.Pattern[str]:
    level = 1 if site == "folder" else site
    if isinstance(level, int):
        if not 1 <= level <= 50:
            raise ValueError(f"site={level}: 1 is the recording's own folder, 2 the one above it, and so on.")
        return re.compile(rf"([^/]+)(?:/+[^/]+){{{level}}}$")
    try:
        pattern = re.compile(level)
    except re.error as error:
        raise ValueError(f"site={site!r} is not a valid pattern: {error}.") from None
    if not pattern.groups:
        raise ValueError(
            f"site={site!r} is no column or table. Use 'folder', a folder level such as 2, a pattern with "
            "the site in brackets such as '([A-Z]+)_', or a table of file and site."
        )
    return pattern
