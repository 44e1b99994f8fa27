"""Read a table as people save it, into text."""

import csv
import gzip
import io
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa

from calldensity.tables.formulas import unguard
from calldensity.tables.header import (
    SEARCHED_ROWS,
    Header,
    count_known,
    find_header,
    matches,
    refuse_repeats,
    respell,
    spellings,
)
from calldensity.tables.workbook import Rows, read_workbook, unpacked_size

MAX_BYTES = 512 * 2**20


def read_table(
    path: str | PathLike[str], *, expect: Collection[str], errors: Literal["strict", "replace"] = "strict"
) -> pd.DataFrame:
    """Read a CSV, TSV, gzipped, xlsx or Parquet table as stripped text, with "" for blank cells.

    Parameters
    ----------
    path
        The file, of at most 512 MB once unpacked.
    expect
        The header is the first row that holds two of these names, or else one, in any letter case.
        Such columns come back spelled as here.
    errors
        "replace" lets bytes that are not UTF-8 through, for callers that use ASCII columns only.

    Returns
    -------
    DataFrame
        Indexed by row number as an editor or spreadsheet shows it. Empty rows are left out.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in {".xls", ".ods", ".numbers"}:
        raise ValueError(f"{path}: {suffix} files cannot be read. Save the table as .xlsx or CSV.")
    if suffix == ".parquet":
        table = _parquet(path, expect)
    else:
        names, rows = _workbook(path, expect) if suffix == ".xlsx" else _text(path, expect, errors)
        table = _frame(path, names, rows)
    refuse_repeats(list(table.columns), path)
    table = pd.DataFrame({name: unguard(table[name].str.strip()) for name in table})
    return table[(table != "").any(axis="columns")]


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a plain or gzipped file, turning damage met while it is open into a message."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged ({error}). Copy or write it again.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from None


def _no_header(path: Path, expect: Collection[str]) -> ValueError:
    return ValueError(f"{path} has no header row with any of the columns {', '.join(sorted(expect))}.")


def _refuse_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds more than {MAX_BYTES >> 20} MB, the limit for this kind of table.")


def _header(lines: io.StringIO, expect: Collection[str]) -> Header | None:
    """Leaves `lines` just past the header. A title such as "Species, Barred Owl" holds one name too."""
    header = find_header(lines, expect)
    if header is None or count_known(header.names, expect) > 1:
        return header
    position = lines.tell()
    for number, line in enumerate(islice(lines, SEARCHED_ROWS), header.line + 1):
        if (later := find_header([line], expect)) and count_known(later.names, expect) > 1:
            return replace(later, line=number)
    lines.seek(position)
    return header


def _text(path: Path, expect: Collection[str], errors: str) -> tuple[tuple[str, ...], Rows]:
    with open_bytes(path) as stream:
        content = stream.read(MAX_BYTES + 1)
        _refuse_size(path, len(content))
        lines = io.StringIO(content.decode("utf-8-sig", errors), newline="")
    header = _header(lines, expect)
    if header is None:
        if b"\0" in content[:1000]:
            raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.")
        raise _no_header(path, expect)
    rows: Rows = {}
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, header.line + 1):
            rows[number] = cells
    except csv.Error as error:
        raise ValueError(
            f"{path}, row {header.line + len(rows) + 1}: {error}. Is a quotation mark out of place?"
        ) from None
    return header.names, rows


def _workbook(path: Path, expect: Collection[str]) -> tuple[tuple[str, ...], Rows]:
    _refuse_size(path, unpacked_size(path))
    if (table := read_workbook(path, expect)) is None:
        raise _no_header(path, expect)
    return table


def _parquet(path: Path, expect: Collection[str]) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a readable Parquet file ({error}).") from None
    table = table.reset_index(drop=table.index.names == [None])
    names, spelling = [str(name) for name in table], spellings(expect)
    if not matches(names, spelling):
        raise _no_header(path, expect)
    table = table.astype(str).mask(table.isna(), "")
    return table.set_axis(list(respell(names, spelling)), axis="columns").set_axis(range(1, len(table) + 1))


def _frame(path: Path, names: tuple[str, ...], rows: Rows) -> pd.DataFrame:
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
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=list(names[:width]), dtype=str)
    return table.loc[:, table.columns != ""]
