"""Covariates and sites: typing them, and joining them on from a table or a path."""

import re
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Ints
from calldensity.display import some_of
from calldensity.scores.options import GivenTable
from calldensity.scores.paths import match_files, site_key
from calldensity.scores.species import folded
from calldensity.tables import Chunk, Headings, Origins, as_text, name_rows, parse_numbers, read_table
from calldensity.tables.cells import THOUSANDS, tidy
from calldensity.tables.text import in_code_page

_SPACES = " '\u2019\xa0\u202f"
_MARKED = rf"[+-]?[1-9]\d{{0,2}}((,\d{{3}})+(\.\d+)?|(\.\d{{3}})+(,\d+)?|([{_SPACES}]\d{{3}})+([.,]\d+)?)"


def typed(text: "pd.Series[Any]", names: bool = False) -> "pd.Series[Any]":
    """Numbers if that loses nothing, with blanks missing. `007`, or `1.1` beside `1.10`, stay text.

    So do `names`, such as those of sites, unless all are whole numbers.
    """
    text = as_text(text).str.strip()
    if not names and text.str.fullmatch("[\uff0c-\uff19]+").any():  # full-width digits
        text = text.str.normalize("NFKC")
    text = text if names else _without_thousands(text)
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


def _without_thousands(text: "pd.Series[str]") -> "pd.Series[str]":
    """A column of numbers without its thousands marks, which would make it text or a thousandth."""
    marked = text.str.fullmatch(_MARKED)
    if not marked.any():
        return text
    rest, bad = parse_numbers(text[~marked])
    if bad.any():
        return text
    doubtful = text.str.fullmatch(THOUSANDS)
    if len(sure := text[marked & ~doubtful]):
        mark, *others = sure.str.extract(r"\d(\D)")[0].unique()
        return text if others else text.mask(marked, text.str.replace(mark, "", regex=False))
    if text[~marked].str.contains("[.,]").any():  # 0.5 or 0,5 shows what the decimal mark is
        mark = "," if text[~marked].str.contains(",", regex=False).any() else "."
        return text.mask(marked, text.str.replace("." if mark == "," else ",", "", regex=False))
    # 54.650 is an everyday decimal, but hardly 1.020 among the likes of 850.
    first, whole = text[marked].iloc[0], np.nanmax(np.abs(rest), initial=0)
    if "," in first or (100 <= whole < 1000 and whole > 10 * np.abs(parse_numbers(text[marked])[0]).max()):
        raise ValueError(
            f"The column {text.name!r} has {first!r}, which could be {re.sub('[.,]', '', first)} or a "
            "decimal. Write it without a thousands mark or, if it is a decimal, add a zero at its end."
        )
    return text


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


def twin_spellings(column: "pd.Series[Any]") -> dict[str, str]:
    """Each value that differs from an earlier one only in letter case or the like, with that one."""
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else ()
    seen: dict[str, str] = {}
    # A single letter is a code, whose case may be meant.
    firsts = {one: seen.setdefault(folded(one), one) for one in values if isinstance(one, str) and one[1:]}
    return {value: first for value, first in firsts.items() if value != first}


def load_table(
    table: pd.DataFrame | str | PathLike[str],
    expect: Headings,
    encoding: str | None = None,
    title: str = "The table",
) -> Chunk:
    """A user's table, under its own headings. One in memory goes by the `title`."""
    if isinstance(table, pd.DataFrame):
        keyed = [name for name in table.index.names if name and name not in table and expect.count([name])]
        frame = (table.reset_index(keyed) if keyed else table).reset_index(drop=True).rename(columns=str)
        return Chunk(frame.dropna(how="all"), Origins([title], [Path()]), False)
    frame = read_table(Path(table).expanduser(), expect=expect, errors=in_code_page(encoding), respell=False)
    return Chunk(frame, Origins([str(table)], [Path(table)]), True)


def with_types(chunk: Chunk, text: Collection[str], sites: Collection[str] = ("site",)) -> pd.DataFrame:
    """A table whose columns from a file are typed, except those in `text`."""
    own = [name for name in chunk.table.columns if chunk.text and name not in text]
    return chunk.table.assign(**{name: typed(chunk.table[name], name in sites) for name in own})


def join_covariates(
    blocks: pd.DataFrame,
    table: pd.DataFrame | str | PathLike[str],
    on: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Add a table's columns to blocks of windows.

    The key is by default ``file`` if the table has it, else the columns that the two share.

    >>> blocks = pd.DataFrame({"file": ["a.wav", "b.wav"], "site": ["bog", "hill"]})
    >>> join_covariates(blocks, pd.DataFrame({"site": ["hill", "bog"], "elevation": [900, 20]}))
        file  site  elevation
    0  a.wav   bog         20
    1  b.wav  hill        900
    """
    keys = [on] if isinstance(on, str) else list(on or ())
    textual = [name for name in blocks if name != "time" and not pd.api.types.is_numeric_dtype(blocks[name])]
    headings = Headings(["site", *map(str, blocks)])
    chunk = load_table(table, headings, encoding, "the table")
    # A table with no other key has its sites under whatever name.
    headings = headings if headings.count(chunk.table) else Headings(headings.wanted, needed=["site"])
    frame, title = with_types(chunk.under(headings), list(map(str, textual))), chunk.title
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
        absent = blocks.loc[rows < 0, keys].drop_duplicates().to_dict("records")
        raise ValueError(f"In {title}, there is no row for {some_of(absent, 3)}. Add one for each.")
    return add_columns(blocks, frame.drop(columns=keys), rows, title)


def add_columns(blocks: pd.DataFrame, frame: pd.DataFrame, rows: Ints, title: str) -> pd.DataFrame:
    """Give each block its row of the frame. A column that both have must agree where both have a value."""
    joined = blocks.copy(deep=False)
    for name in frame:
        new = compact(frame[name]).iloc[rows].set_axis(blocks.index)
        if name in blocks:
            old = blocks[name]
            differs = (spelled(old) != spelled(new)) & old.notna() & new.notna()
            if differs.any():
                differs &= spelled(old).map(site_key) != spelled(new).map(site_key)
            if differs.any():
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
    codes, distinct = pd.factorize(ours)
    rows = theirs.get_indexer(distinct)
    if (rows < 0).any() and (alike := theirs.map(lambda key: tuple(map(site_key, key)))).is_unique:
        rows = alike.get_indexer(distinct.map(lambda key: tuple(map(site_key, key))))
    return np.asarray(rows[codes], np.int64)


def with_site(
    blocks: pd.DataFrame, site: str | int | GivenTable | None, encoding: str | None
) -> pd.DataFrame:
    if site is None:
        return blocks
    if not isinstance(site, str | int):
        return join_covariates(blocks, site, encoding=encoding)
    if site in blocks and site != "file":
        if site != "site" and "site" in blocks:
            raise ValueError(f"{option(site=site)} would replace the column called site. Drop one.")
        return blocks.assign(site=compact(blocks[site]))
    codes, files = pd.factorize(blocks["file"])
    sites = sites_in(pd.Series(files, dtype=str), site)
    if (lost := sites.isna() | (sites == "")).any():
        raise ValueError(
            f"{option(site=site)} finds no site in {files[int(lost.argmax())]!r}. Choose a "
            "folder level or a pattern that every path has, or pass a table of file and site."
        )
    return add_columns(blocks, sites.to_frame("site"), np.asarray(codes, np.int64), "its path")


def sites_in(files: "pd.Series[str]", site: str | int) -> "pd.Series[str]":
    """Missing where a path shows none."""
    pattern, paths = _site_pattern(site), files.str.replace("\\", "/")
    if site == "folder" or isinstance(site, int):
        paths = paths.str.replace("[^/]+$", "name", regex=True)  # so that each folder is searched once
    kind, distinct = paths.factorize()
    found = pd.Series(distinct).str.extract(pattern).iloc[:, pattern.groupindex.get("site", 1) - 1]
    return found.take(kind).set_axis(files.index)


def _site_pattern(site: str | int) -> re.Pattern[str]:
    level = 1 if site == "folder" else site
    if isinstance(level, int):
        if not 1 <= level <= 50:
            raise ValueError(
                f"{option(site=level)}: 1 is the recording's folder, 2 the one above, and so on."
            )
        return re.compile(rf"([^/]+)(?:/+[^/]+){{{level}}}$")
    try:
        pattern = re.compile(level)
    except re.error as error:
        raise ValueError(f"{option(site=site)} is not a valid pattern: {error}.") from None
    if not pattern.groups:
        raise ValueError(
            f"{option(site=site)} is no column or table. Use 'folder', a folder level such as 2, a "
            "pattern with the site in brackets such as '([A-Z]+)_', or a table of file and site."
        )
    return pattern
