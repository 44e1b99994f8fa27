"""Read a table as people save it, into text: CSV, TSV, gzipped, xlsx or Parquet."""

import datetime
import warnings
import zipfile
import zlib
from collections.abc import Collection
from contextlib import closing
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from calldensity.tables import text
from calldensity.tables.cells import Chunk, Origins, as_text
from calldensity.tables.headings import Headings
from calldensity.tables.text import Preamble
from calldensity.tables.write import unguard

MAX_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000


def read_table(
    path: str | PathLike[str],
    *,
    expect: Headings | Collection[str],
    errors: str = "strict",
    respell: bool = True,
) -> pd.DataFrame:
    """Read a CSV, TSV, gzipped, xlsx or Parquet table as stripped text, with "" for blank cells.

    The header is the first row that holds two of the `expect`ed names, or else one. With `respell`, those
    columns come back under our names. The index is the row number as an editor or spreadsheet shows it,
    and empty rows are left out. `errors="replace"` is for callers that use ASCII columns only.
    """
    path, expect = Path(path), expect if isinstance(expect, Headings) else Headings(expect)
    suffix, origins = path.suffix.lower(), Origins([str(path)], [path])
    if suffix in {".xls", ".ods", ".numbers"}:
        raise ValueError(f"{path}: {suffix} files cannot be read. Save the table as .xlsx or CSV.")
    if suffix == ".parquet":
        table = _parquet(path, expect)
    else:
        table = _workbook(origins, expect) if suffix == ".xlsx" else _text(origins, expect, errors)
    if table is None:
        wanted = ", ".join(list(expect.wanted)[:8])
        raise ValueError(f"{path} has no header row with any of the columns {wanted}.")
    table = Chunk(table, origins, True).under(expect if respell else Headings(())).table
    columns = {name: unguard(as_text(column).str.strip()) for name, column in table.items()}
    return text.without_blank_rows(pd.DataFrame(columns))


def open_parquet(path: Path, coded: list[str] | None = None) -> pq.ParquetFile:
    """The `coded` columns come as categories."""
    try:
        return pq.ParquetFile(path, read_dictionary=coded, pre_buffer=False, buffer_size=2**20)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is cut off, or is not a readable Parquet file ({error}).") from None


def _refuse_size(path: Path, size: int, rows: int = 0) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{path} has more than {MAX_ROWS:,} rows, the limit for this kind of table.")
    if size > MAX_BYTES:
        raise ValueError(f"{path} holds more than {MAX_BYTES >> 20} MB, the limit for this kind of table.")


def _text(origins: Origins, expect: Headings, errors: str) -> pd.DataFrame | None:
    path, lot = origins.paths[0], []
    lines = text.first_lines(path, errors)
    if (header := text.likeliest(text.headers(lines, expect))) is None:
        if "\0" in "".join(lines[:1]):
            raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.")
        return None
    for piece in text.pieces(path, header, errors):
        lot.append(piece)
        _refuse_size(path, sum(len(one.content) for one in lot), sum(one.lines for one in lot))
    return text.parse(lot, header, origins, typed=True).set_axis(list(header.names), axis="columns")


def _parquet(path: Path, expect: Headings) -> pd.DataFrame | None:
    with open_parquet(path) as file:
        _refuse_size(path, 0, file.metadata.num_rows)
        table: pd.DataFrame = file.read().to_pandas()
    table = table.reset_index(drop=table.index.names == [None]).set_axis(range(1, len(table) + 1))
    return table if expect.count(table.columns) else None


def _workbook(origins: Origins, expect: Headings) -> pd.DataFrame | None:
    """The worksheet whose header has the most of the expected names."""
    import openpyxl

    path = origins.paths[0]
    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_size(path, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles that it drops
            path.open("rb") as file,  # which openpyxl leaves open while a worksheet is partly read
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            if not (found := {one.title: header for one in book.worksheets if (header := _top(one, expect))}):
                return None
            header = found[title := _only_table(path, found, expect)]
            cells = (list(map(_cell, row)) for row in islice(book[title].values, header.line, None))
            table = text.table_of(dict(enumerate(cells, header.line + 1)), header, origins, typed=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError, zlib.error) as error:
        raise ValueError(f"{path} is not a readable .xlsx workbook ({error}). Save it again.") from None
    return table.set_axis(list(header.names), axis="columns")


def _top(sheet: Any, expect: Headings) -> Preamble | None:
    sheet.reset_dimensions()
    rows = (tuple(map(_cell, row)) for row in islice(sheet.values, text.SEARCHED_ROWS))
    return text.likeliest(Preamble(row, "", line, expect.count(row)) for line, row in enumerate(rows, 1))


def _only_table(path: Path, headers: dict[str, Preamble], expect: Headings) -> str:
    """The worksheet to read. To read one of two like tables would drop the other's rows in silence."""
    best = max(headers, key=lambda title: headers[title].known)
    ours = expect.respell(headers[best].names)
    for title, header in headers.items():
        names = expect.respell(header.names)
        alike = header.known > 1 and set(ours).intersection(expect.wanted) <= set(names)
        if title != best and (alike or names == ours):
            raise ValueError(
                f"{path} has this table on more than one worksheet ({best!r} and {title!r}). "
                "Put all its rows on one, or save each worksheet as a file of its own."
            )
    return best


def _cell(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
