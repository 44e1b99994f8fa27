"""Delimited text as people and tools save it: where its header is, and its rows, a piece at a time."""

import codecs
import csv
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from calldensity.arrays import Ints, places
from calldensity.tables.cells import Origins
from calldensity.tables.headings import Headings

SEARCHED_ROWS = 100
PIECE_BYTES = 8 * 2**20
TEXT = pd.StringDtype("pyarrow")


class Preamble(NamedTuple):
    """A line (from 1) that may hold the column names, of which `known` are expected."""

    names: tuple[str, ...]
    separator: str
    line: int
    known: int = 0


class TextPart(NamedTuple):
    """Whole lines of one file, and the line of the first."""

    content: bytes
    line: int
    lines: int


class NotUtf8Error(ValueError):
    """A file that needs its code page."""


def in_code_page(encoding: str | None) -> str:
    """The `errors` with which text that is not UTF-8 is read in this code page."""

    def decoded(bad: Any) -> tuple[str, int]:
        return bad.object[bad.start : bad.end].decode(encoding), bad.end

    if encoding:
        codecs.register_error(encoding, decoded)
    return encoding or "strict"


@contextmanager
def open_text(path: str | Path, errors: str) -> Iterator[TextIO]:
    """Open a plain or gzipped file, turning damage met while it is open into a message."""
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8", errors=errors) as text:
            yield text
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged ({error}). Copy or write it again.") from None
    except UnicodeDecodeError:
        raise NotUtf8Error(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or .xlsx.") from None


def first_lines(path: str | Path, errors: str, most: int = SEARCHED_ROWS) -> list[str]:
    with open_text(path, errors) as text:
        lines = islice(iter(lambda: text.readline(PIECE_BYTES), ""), most)
        return [line.removeprefix("\ufeff") for line in lines]


def split(line: str, separator: str) -> tuple[str, ...]:
    try:
        return tuple(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
    except csv.Error:
        return ()


def headers(lines: Iterable[str], expect: Headings) -> Iterator[Preamble]:
    """Each line, split by the separator that finds the most expected names, or else the most cells.

    >>> list(headers(["Spring survey", "FILE;Site"], Headings(["file"])))[1]
    Preamble(names=('FILE', 'Site'), separator=';', line=2, known=1)
    """
    for number, line in enumerate(lines, 1):
        splits = {mark: split(line, mark) for mark in "\t;,|" if mark in line or mark == "\t"}
        found = (Preamble(names, mark, number, expect.count(names)) for mark, names in splits.items())
        yield max(found, key=lambda header: (header.known, len(header.names)))


def likeliest(candidates: Iterable[Preamble]) -> Preamble | None:
    """The first with two expected names, or else one, as a title such as "Species, Barred Owl" has too."""
    single = None
    for header in candidates:
        if header.known > 1:
            return header
        single = single or (header if header.known else None)
    return single


def pieces(path: str | Path, header: Preamble, errors: str, line: int = 0) -> Iterator[TextPart]:
    """The lines below the header. `line` is the file's line 0."""
    with open_text(path, errors) as text:
        for _ in range(header.line):
            text.readline()
        line += header.line + 1
        while content := text.read(PIECE_BYTES):
            content += text.readline(PIECE_BYTES)
            encoded = (content.removeprefix("\ufeff") + "\n" * (not content.endswith("\n"))).encode()
            count = int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
            yield TextPart(encoded, line, count)
            line += count


def parse(
    lot: Sequence[TextPart], header: Preamble, origins: Origins, *, typed: bool = False
) -> pd.DataFrame:
    """A table of text, indexed by line, with a numbered column for each name.

    If it was `typed` by hand, rows may leave out their last cells, and count as a spreadsheet shows them.
    """
    counts = np.array([piece.lines for piece in lot], np.int64)
    lines = np.repeat(np.array([piece.line for piece in lot], np.int64), counts) + places(counts)
    content, numbered = b"".join(piece.content for piece in lot), list(map(str, range(len(header.names))))
    # Arrow lets a lone quotation mark pass, and takes one after a separator and a space for text.
    cells = np.frombuffer(content, np.uint8)
    quotes = np.flatnonzero(cells == ord('"')) if b'"' in content else np.empty(0, np.int64)
    spaced = quotes[cells.take(quotes - 1) == ord(" ")]
    odd_quotes = len(quotes) % 2 or ord(header.separator) in cells[spaced - 2]
    with suppress(pa.ArrowInvalid):
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=numbered, block_size=2**21),
            pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.large_string())),
        )
        if parsed.num_rows == len(lines) and not odd_quotes:
            return pd.DataFrame(parsed.to_pandas(types_mapper=lambda _: TEXT).set_axis(lines))
    return table_of(_rows(content.decode(), lines, header, origins, typed), header, origins, typed=typed)


def _rows(text: str, lines: Ints, header: Preamble, origins: Origins, typed: bool) -> dict[int, list[str]]:
    """Row by row: for padded rows and cells of several lines, and to name the row of a fault."""
    reader = csv.reader(io.StringIO(text), delimiter=header.separator, skipinitialspace=True, strict=True)
    rows, done = {}, 0
    try:
        for cells in reader:
            rows[lines[done]], done = cells, done + 1 if typed else reader.line_num
    except csv.Error as error:
        raise ValueError(f"{origins.name(lines[done])}: {error}. Is a quotation mark out of place?") from None
    return rows


def table_of(rows: dict[int, list[str]], header: Preamble, origins: Origins, *, typed: bool) -> pd.DataFrame:
    """Rows of cells, made as wide as their header."""
    width, named = len(header.names), max(at for at, name in enumerate(header.names, 1) if name)
    for line, cells in rows.items():
        if len(cells) == width:
            continue
        if "".join(cells[width:]).strip():
            raise ValueError(
                f"{origins.name(line)}: {len(cells)} cells under a header of {width}. Name every column, and "
                "put quotation marks around a name or path that holds the separator."
            )
        if len(cells) < named and not typed and "".join(cells).strip():
            raise ValueError(
                f"{origins.name(line)}: {len(cells)} cells under a header of {named}. If the file is cut "
                "off, copy or write it again; if this row is a note, remove it."
            )
        rows[line] = (cells + [""] * width)[:width]
    return pd.DataFrame(list(rows.values()), np.array(list(rows), np.int64), range(width), TEXT)


def without_blank_rows(table: pd.DataFrame) -> pd.DataFrame:
    blank = np.arange(len(table))
    for at in range(table.shape[1]):
        column = table.iloc[:, at] if at == 0 else table.iloc[blank, at]
        if not len(blank := blank[(column.str.strip() == "").to_numpy(bool)]):
            return table
    return table.drop(table.index[blank])
