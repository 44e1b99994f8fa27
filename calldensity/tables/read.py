"""Read a table as people save it, into text: CSV, TSV, gzipped, xlsx or Parquet."""

import codecs
import csv
import datetime
import gzip
import io
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from calldensity.tables.cells import refuse_repeats
from calldensity.tables.headings import Headings
from calldensity.tables.write import unguard

SEPARATORS = "\t;,|"
SEARCHED_ROWS = 100
MAX_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000

CellsByRow = dict[int, list[str]]


@dataclass(frozen=True)
class HeaderRow:
    """The column names of a text table, and the line (from 1) that holds them."""

    names: tuple[str, ...]
    separator: str
    line: int


class NotUtf8Error(ValueError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.")


def in_code_page(encoding: str | None) -> str:
    """The `errors` with which text that is not UTF-8 is read in this code page."""

    def decoded(bad: Any) -> tuple[str, int]:
        return bad.object[bad.start : bad.end].decode(encoding), bad.end

    if encoding:
        codecs.register_error(encoding, decoded)
    return encoding or "strict"


def find_header(lines: Iterable[str], expect: Headings | Collection[str]) -> HeaderRow | None:
    """The first line that holds an expected name, split by the separator that finds the most.

    >>> find_header(["Spring survey", "FILE;Site"], ["file"])
    HeaderRow(names=('FILE', 'Site'), separator=';', line=2)
    """
    expect = Headings.of(expect)
    for number, line in enumerate(islice(lines, SEARCHED_ROWS), 1):
        splits = {separator: _split(line, separator) for separator in SEPARATORS}
        known, _, separator = max(
            ((expect.count(cells), len(cells), one) for one, cells in splits.items()), key=lambda one: one[:2]
        )
        if known:
            return HeaderRow(tuple(cell.strip() for cell in splits[separator]), separator, number)
    return None


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def read_table(
    path: str | PathLike[str],
    *,
    expect: Headings | Collection[str],
    errors: str = "strict",
    respell: bool = True,
) -> pd.DataFrame:
    """Read a CSV, TSV, gzipped, xlsx or Parquet table as stripped text, with "" for blank cells.

    Parameters
    ----------
    path
        The file, of at most 512 MB once unpacked and five million rows.
    expect
        The header is the first row that holds two of these names, or else one, as `Headings` finds them.
    errors
        "replace" lets bytes that are not UTF-8 through, for callers that use ASCII columns only.
    respell
        Whether those columns come back under the expected names.

    Returns
    -------
    DataFrame
        Indexed by row number as an editor or spreadsheet shows it. Empty rows are left out.
    """
    path, expect = Path(path), Headings.of(expect)
    suffix = path.suffix.lower()
    if suffix in {".xls", ".ods", ".numbers"}:
        raise ValueError(f"{path}: {suffix} files cannot be read. Save the table as .xlsx or CSV.")
    if suffix == ".parquet":
        table = _parquet(path, expect)
    else:
        names, rows = _workbook(path, expect) if suffix == ".xlsx" else _text(path, expect, errors)
        table = _frame(path, names, rows)
    names = expect.respell(table.columns) if respell else tuple(table.columns)
    refuse_repeats(names, path)
    table = table.set_axis(list(names), axis="columns").loc[:, [bool(name) for name in names]]
    columns = {name: unguard(column.str.strip()) for name, column in table.items()}
    filled = np.logical_or.reduce([(column != "").to_numpy() for column in columns.values()])
    return pd.DataFrame(columns) if filled.all() else pd.DataFrame(columns)[filled]


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a plain or gzipped file, turning damage met while it is open into a message."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged ({error}). Copy or write it again.") from None
    except UnicodeDecodeError:
        raise NotUtf8Error(path) from None


def _no_header(path: Path, expect: Headings) -> ValueError:
    return ValueError(
        f"{path} has no header row with any of the columns {', '.join(list(expect.wanted)[:8])}."
    )


def _refuse_size(path: Path, size: int, rows: int = 0) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{path} has more than {MAX_ROWS:,} rows, the limit for this kind of table.")
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds more than {MAX_BYTES >> 20} MB, the limit for this kind of table.")


def _header(lines: io.StringIO, expect: Headings) -> HeaderRow | None:
    """Leaves `lines` just past the header. A title such as "Species, Barred Owl" holds one name too."""
    header = find_header(lines, expect)
    if header is None or expect.count(header.names) > 1:
        return header
    position = lines.tell()
    for number, line in enumerate(islice(lines, SEARCHED_ROWS), header.line + 1):
        if (later := find_header([line], expect)) and expect.count(later.names) > 1:
            return replace(later, line=number)
    lines.seek(position)
    return header


def _text(path: Path, expect: Headings, errors: str) -> tuple[tuple[str, ...], CellsByRow]:
    with open_bytes(path) as stream:
        content = stream.read(MAX_BYTES + 1)
        _refuse_size(path, len(content), content.count(b"\n") - SEARCHED_ROWS)
        lines = io.StringIO(content.decode("utf-8-sig", errors), newline="")
    header = _header(lines, expect)
    if header is None:
        if b"\0" in content[:1000]:
            raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.")
        raise _no_header(path, expect)
    rows: CellsByRow = {}
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, header.line + 1):
            rows[number] = cells
    except csv.Error as error:
        raise ValueError(
            f"{path}, row {header.line + len(rows) + 1}: {error}. Is a quotation mark out of place?"
        ) from None
    return header.names, rows


def _workbook(path: Path, expect: Headings) -> tuple[tuple[str, ...], CellsByRow]:
    _refuse_size(path, unpacked_size(path))
    if (table := read_workbook(path, expect)) is None:
        raise _no_header(path, expect)
    return table


def _parquet(path: Path, expect: Headings) -> pd.DataFrame:
    try:
        _refuse_size(path, 0, pq.read_metadata(path).num_rows)
        table = pd.read_parquet(path)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a readable Parquet file ({error}).") from None
    table = table.reset_index(drop=table.index.names == [None])
    if not expect.count(names := [str(name).strip() for name in table]):
        raise _no_header(path, expect)
    table = table.astype(str).mask(table.isna(), "")
    return table.set_axis(names, axis="columns").set_axis(range(1, len(table) + 1))


def _frame(path: Path, names: tuple[str, ...], rows: CellsByRow) -> pd.DataFrame:
    """Columns without a name are left out; past the last named one, cells must be empty."""
    width = max(position for position, name in enumerate(names, 1) if name)
    for number, cells in rows.items():
        if len(cells) != width:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise ValueError(
                    f"{path}, row {number}: more cells than the header has columns. "
                    "Name every column, and put quotation marks around a value that holds the separator."
                )
            rows[number] = cells[:width] + [""] * (width - len(cells))
    columns = zip(*rows.values(), strict=True) if rows else [()] * width
    table = pa.table(
        [pa.array(column, pa.large_string()) for column in columns], list(map(str, range(width)))
    )
    frame: pd.DataFrame = table.to_pandas().set_axis(list(names[:width]), axis="columns")
    return frame.set_axis(np.fromiter(rows, np.int64, len(rows)))


def unpacked_size(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> ValueError:
    return ValueError(f"{path} is not a readable .xlsx workbook ({error}). Save it again.")


def read_workbook(path: Path, expect: Headings) -> tuple[tuple[str, ...], CellsByRow] | None:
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


def _start(sheet: Any, expect: Headings) -> tuple[tuple[str, ...], Iterator[tuple[int, list[str]]]] | None:
    """A worksheet's header and the rows under it."""
    sheet.reset_dimensions()
    rows = enumerate(([_cell(value) for value in row] for row in sheet.values), 1)
    top, known = list(islice(rows, SEARCHED_ROWS)), list[int]()
    for _, cells in takewhile(lambda _: 2 not in known, top):
        known.append(min(expect.count(cells), 2))
    if not any(known):
        return None
    header = known.index(max(known))
    return tuple(map(str.strip, top[header][1])), chain(top[header + 1 :], rows)


def _only_table(path: Path, headers: dict[str, tuple[str, ...]], expect: Headings) -> str:
    """The worksheet to read. To read one of two like tables would drop the other's rows in silence."""
    headers = {title: expect.respell(names) for title, names in headers.items()}
    best = max(headers, key=lambda title: expect.count(headers[title]))
    for title, names in headers.items():
        alike = expect.count(names) > 1 and set(headers[best]).intersection(expect.wanted) <= set(names)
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
