"""Find a table in an xlsx workbook."""

import datetime
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from calldensity.tables.header import SEARCHED_ROWS, count_known, respell, spellings

Rows = dict[int, list[str]]


def unpacked_size(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> ValueError:
    return ValueError(f"{path} is not a readable .xlsx workbook ({error}). Save it again.")


def read_workbook(path: Path, expect: Collection[str]) -> tuple[tuple[str, ...], Rows] | None:
    """The worksheet whose header has the most of the expected names."""
    import openpyxl

    try:
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles that it drops
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            found = {sheet.title: start for sheet in book.worksheets if (start := _start(sheet, expect))}
            if found:
                names, rows = found[_only_table(path, {t: start[0] for t, start in found.items()}, expect)]
                return names, dict(rows)
    except (zipfile.BadZipFile, KeyError, SyntaxError, zlib.error) as error:
        raise _unreadable(path, error) from None
    return None


def _start(
    sheet: Any, expect: Collection[str]
) -> tuple[tuple[str, ...], Iterator[tuple[int, list[str]]]] | None:
    """A worksheet's header and the rows under it."""
    sheet.reset_dimensions()
    rows = enumerate(([_cell(value) for value in row] for row in sheet.values), 1)
    top, spelling = list(islice(rows, SEARCHED_ROWS)), spellings(expect)
    known = [min(count_known(respell(cells, spelling), expect), 2) for _, cells in top]
    if not any(known):
        return None
    header = known.index(max(known))
    return respell(top[header][1], spelling), chain(top[header + 1 :], rows)


def _only_table(path: Path, headers: dict[str, tuple[str, ...]], expect: Collection[str]) -> str:
    """The worksheet to read. To read one of two like tables would drop the other's rows in silence."""
    best = max(headers, key=lambda title: count_known(headers[title], expect))
    for title, names in headers.items():
        alike = count_known(names, expect) > 1 and set(headers[best]).intersection(expect) <= set(names)
        if title != best and (alike or names == headers[best]):
            raise ValueError(
                f"{path} has this table on more than one worksheet ({best!r} and {title!r}). "
                "Put all its rows on one, or save each worksheet as a file of its own."
            )
    return best


def _cell(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
