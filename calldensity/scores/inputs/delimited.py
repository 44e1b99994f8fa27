"""Stream delimited text: one huge file in pieces, or thousands of small ones parsed together."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from calldensity.arrays import Ints
from calldensity.scores.inputs.chunks import Origins
from calldensity.scores.inputs.shapes import Shape
from calldensity.scores.runs import places
from calldensity.tables import open_bytes

BATCH_BYTES = 16 * 2**20
HEAD_LINES = 100


@dataclass(frozen=True)
class Piece:
    """Whole lines of one file, and the line of the first."""

    content: bytes
    line: int
    lines: int


def head(path: Path) -> Iterator[str]:
    """A file's first lines."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, "utf-8-sig") as text:  # type: ignore[type-var]
        for _ in range(HEAD_LINES):
            if not (line := text.readline(BATCH_BYTES)):
                return
            yield line


def pieces(path: Path, shape: Shape, line: int) -> Iterator[Piece]:
    """The lines below the header. `line` is the file's line 0."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, "utf-8-sig") as text:  # type: ignore[type-var]
        for _ in range(shape.header_line):
            text.readline()
        line += shape.header_line + 1
        while content := text.read(BATCH_BYTES):
            content += text.readline(BATCH_BYTES)
            content += "" if content.endswith("\n") else "\n"
            piece = Piece(content.encode(), line, content.count("\n"))
            line += piece.lines
            yield piece


def tables(source: Iterable[Piece], shape: Shape, origins: Origins) -> Iterator[pd.DataFrame]:
    """Tables of text, indexed by line, without empty rows or unnamed columns."""
    batch: list[Piece] = []
    size = 0
    for piece in source:
        batch.append(piece)
        size += len(piece.content)
        if size >= BATCH_BYTES:
            yield _parse(batch, shape, origins)
            batch, size = [], 0
    if batch:
        yield _parse(batch, shape, origins)


def _parse(batch: list[Piece], shape: Shape, origins: Origins) -> pd.DataFrame:
    counts = np.array([piece.lines for piece in batch])
    lines = np.repeat([piece.line for piece in batch], counts) + places(counts)
    content = b"".join(piece.content for piece in batch)
    numbered = [str(position) for position in range(len(shape.names))]
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=numbered, block_size=4 * 2**20),
            pyarrow.csv.ParseOptions(delimiter=shape.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.large_string())),
        )
        regular = parsed.num_rows == len(lines) and shape.separator.encode() + b' "' not in content
    except pa.ArrowInvalid:
        regular = False
    table: pd.DataFrame
    if regular:
        table = parsed.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow")).set_axis(lines)
    else:
        table = _parse_irregular(content.decode(), lines, shape, lambda line: origins.name(np.array([line])))
    table = table.set_axis(list(shape.names), axis="columns").loc[:, [bool(name) for name in shape.names]]
    blank = table.iloc[:, 0].str.strip() == ""
    if blank.any():
        blank[blank] = table[blank].apply(lambda column: column.str.strip() == "").all(axis="columns")
        table = table[~blank]
    return table


def _parse_irregular(content: str, lines: Ints, shape: Shape, name: Callable[[int], str]) -> pd.DataFrame:
    """Row by row: for padded rows and cells of several lines, and to name the row of a fault."""
    width = len(shape.names)
    named = max(position for position, column in enumerate(shape.names, 1) if column)
    reader = csv.reader(io.StringIO(content), delimiter=shape.separator, skipinitialspace=True, strict=True)
    rows, done = {}, 0
    try:
        for cells in reader:
            line, done = lines[done], reader.line_num
            if any(cell.strip() for cell in cells[width:]):
                raise ValueError(
                    f"{name(line)}: {len(cells)} cells under a header of {width}. A name or path that holds "
                    f"{shape.separator!r} needs quotation marks around it, which BirdNET leaves out."
                )
            if any(cell.strip() for cell in cells):
                if len(cells) < named:
                    raise ValueError(
                        f"{name(line)}: {len(cells)} cells under a header of {named}. If the file is cut "
                        "off, copy or write it again; if this row is a note, remove it."
                    )
                rows[line] = (cells + [""] * width)[:width]
    except csv.Error as error:
        raise ValueError(f"{name(lines[done])}: {error}. Is a quotation mark out of place?") from None
    index = np.array(list(rows), np.int64)
    return pd.DataFrame(list(rows.values()), index, range(width), pd.StringDtype("pyarrow"))
