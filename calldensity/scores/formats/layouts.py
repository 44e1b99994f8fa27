"""One score file: its format and columns, from its header, and its rows, in chunks."""

import csv
import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from calldensity.advice import option
from calldensity.arrays import Array, Ints, places
from calldensity.scores import store
from calldensity.scores.formats import known
from calldensity.scores.formats.known import WIDE, Format
from calldensity.scores.options import PLAIN_COLUMNS, Options
from calldensity.scores.store import in_lots
from calldensity.tables import Chunk, Headings, Origins, find_header, open_bytes, read_table, refuse_repeats
from calldensity.tables.cells import ROW_BITS
from calldensity.tables.headings import key
from calldensity.tables.read import in_code_page
from calldensity.workers import one_ahead

BATCH_BYTES = 8 * 2**20
HEAD_LINES = 100
_VALUE = re.compile(r"-?\d*[.,]\d+|\d+[-/:]\d+[-/:]\d+")
_STARTS_WITH_NUMBER = re.compile(r'\s*"?\d[\d.,eE+-]*"?(?:[\t;,]|\s*$)')


@dataclass(frozen=True)
class Shape:
    """A table's format (None if unknown) and our names for its columns; for text, how it is laid out."""

    format: Format | None
    names: tuple[str, ...]
    separator: str = ""
    header_line: int = 0
    theirs: tuple[str, ...] = field(default=(), compare=False)

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        """With our names, and without the columns that have none."""
        return table.set_axis(list(self.names), axis="columns").loc[:, [bool(name) for name in self.names]]

    @property
    def rows_at_once(self) -> int:
        """Fewer of a wide table, whose every cell becomes a row."""
        return max(store.BATCH_ROWS // max(len(self.names) // 4, 1), 1)


def chosen(names: Iterable[str], options: Options) -> dict[str, str]:
    """The table's column for each of ours that the user has named."""
    spelled = {key(name): name for name in names}
    told = {
        ours: key(theirs) for ours, theirs in options.columns.items() if isinstance(theirs, str) and theirs
    }
    return {
        ours: spelled[theirs] for ours, theirs in told.items() if theirs in spelled and ours in PLAIN_COLUMNS
    }


class Recogniser:
    """Recognises headers, with the user's columns and format."""

    def __init__(self, options: Options) -> None:
        self._forced, self.errors = (
            known.named(options.format) if options.format else None,
            in_code_page(options.encoding),
        )
        wide = options.columns.get("score", "")
        self.species_columns = [] if isinstance(wide, str) else list(wide)
        self._told = {
            ours: one
            for ours, one in options.columns.items()
            if ours in PLAIN_COLUMNS and isinstance(one, str)
        }
        formats = [
            format
            for format in known.registry().values()
            if format not in known.PLAIN and not format.first_line
        ]
        formats.sort(key=lambda format: format is not self._forced)
        self._tools = [(format, {key(name): name for name in sorted(format.columns)}) for format in formats]
        self._usual = {
            name
            for format in known.registry().values()
            if format not in known.EXPORTS
            for name in format.columns
        }
        refused = [name for format in known.REFUSED for header in format.headers for name in header]
        self.expected = Headings(
            [*PLAIN_COLUMNS, *sorted(self._usual), "utcmilliseconds", *refused, *self.species_columns],
            self._told,
        )
        self._headers: dict[str, Shape] = {}

    def of_names(self, names: Iterable[object]) -> Shape:
        """A tool's table keeps its columns, from which the user's are taken later. Others get ours."""
        theirs = tuple(str(name).strip() for name in names)
        told = Headings((), self._told).respell(theirs)
        for headings in (
            (theirs, told) if not self.species_columns and self._forced not in known.PLAIN else ()
        ):
            keys = [key(name) for name in headings]
            for format, spelling in self._tools:
                if format.recognises(set(map(spelling.get, keys)) - {None}):  # type: ignore[arg-type]
                    own = (
                        spelling.get(one) or self._lowered(name)
                        for one, name in zip(keys, headings, strict=True)
                    )
                    return Shape(format, tuple(own), theirs=theirs)
        plain = [name for name in PLAIN_COLUMNS if not (name == "score" and self.species_columns)]
        lowered = [name if name in self.species_columns else self._lowered(name) for name in theirs]
        ours = Headings([*plain, *self.species_columns], self._told).respell(lowered)
        whole = known.OPENSOUNDSCAPE.recognises(lowered) and self._forced is not WIDE
        if self.species_columns or self._forced in (WIDE, known.OPENSOUNDSCAPE) or "score" not in ours:
            wide = WIDE if self.species_columns or self._forced is WIDE else None
            return Shape(known.OPENSOUNDSCAPE if whole else wide, ours, theirs=theirs)
        return Shape(known.LONG, ours, theirs=theirs)

    def _lowered(self, name: str) -> str:
        return name.casefold() if name.casefold() in self._usual else name

    def of_file(self, path: Path, relative: Path) -> Shape:
        suffix = path.suffix.lower()
        if suffix == ".npy":
            return self.of_names(["score"])
        if suffix == ".parquet":
            with _parquet(path) as file:
                return self.of_names(dict.fromkeys([*file.schema_arrow.names, *_partitions(relative)]))
        if suffix == ".xlsx":
            return self.of_names(read_table(path, expect=self.expected, respell=False).columns)
        with closing(_head(path, self.errors)) as lines:  # type: ignore[type-var]
            first = next(lines, "")
            if first in self._headers:
                return self._headers[first]
            shape = self._of_lines([first, *lines])
        if shape is None or not shape.names:
            by_name = (f for f in known.registry().values() if f.first_line and f.recording_of(path.name))
            format = next(by_name, None)
            return Shape(format, format.headers[0], "\t") if format else Shape(None, ())
        if shape.header_line == 1 and shape.format:
            self._headers[first] = shape
        return shape

    def _of_lines(self, lines: Sequence[str]) -> Shape | None:
        """The first header that some format recognises, else the likeliest line; None if all are blank."""
        first = next((number for number, line in enumerate(lines) if line.strip()), None)
        if first is None:
            return None
        data = next((number for number, line in enumerate(lines) if _STARTS_WITH_NUMBER.match(line)), None)
        candidates, skipped = [], 0
        while header := find_header(lines[skipped:], self.expected):
            skipped += header.line
            shape = self.of_names(header.names)
            candidates.append(replace(shape, separator=header.separator, header_line=skipped))
            if shape.format:
                return candidates[-1]
        if data is not None and (headerless := _headerless(lines[: data + 1])):
            return headerless
        if candidates:
            return max(candidates, key=lambda shape: sum(map(bool, shape.names)))
        if data == first:
            return Shape(None, ())
        header = find_header(
            lines, {word.strip('" \r\n') for word in re.split("[\t;,|]", lines[first])} - {""}
        )
        if header is None:
            return None
        if any(map(_VALUE.fullmatch, header.names)):
            return Shape(None, ())
        return replace(self.of_names(header.names), separator=header.separator, header_line=header.line)

    def check(self, shape: Shape, title: str) -> Format:
        """The format to read a table in."""
        refuse_repeats(shape.names, title)
        for ours, theirs in [*self._told.items(), *(("score", name) for name in self.species_columns)]:
            if theirs and key(theirs) not in map(key, (*shape.theirs, *shape.names)):
                raise ValueError(
                    f"{title} has no column {theirs!r}, which {option('columns')} names for {ours}. "
                    f"Its columns are: {', '.join(shape.names[:20])}."
                )
        if self._forced and shape.format is not self._forced and not self.species_columns:
            needed = ", ".join(self._forced.headers[0])
            raise ValueError(
                f"{title} is not in the format {self._forced.name}, whose columns are: {needed}."
            )
        return shape.format or WIDE


def _headerless(lines: Sequence[str]) -> Shape | None:
    """The format of the last line. Lines above it as wide as it are faulty rows, not titles."""
    for separator in "\t;,":
        with suppress(csv.Error):
            cells = "\t".join(next(csv.reader(lines[-1:], delimiter=separator)))
            for format in known.registry().values():
                if format.first_line and format.first_line.fullmatch(cells):
                    wide = (line.count(separator) >= len(format.headers[0]) - 1 for line in lines)
                    return Shape(format, format.headers[0], separator, list(wide).index(True))
    return None


@dataclass(frozen=True)
class _Piece:
    """Whole lines of one file, and the line of the first."""

    content: bytes
    line: int
    lines: int


def _head(path: Path, errors: str) -> Iterator[str]:
    """A file's first lines."""
    with open_bytes(path) as stream, io.TextIOWrapper(stream, "utf-8-sig", errors) as text:  # type: ignore[type-var]
        for _ in range(HEAD_LINES):
            if not (line := text.readline(BATCH_BYTES)):
                return
            yield line


def _pieces(path: Path, shape: Shape, line: int, errors: str) -> Iterator[_Piece]:
    """The lines below the header. `line` is the file's line 0."""
    # The header's line holds any byte-order mark, and plain UTF-8 is decoded much faster.
    encoding = "utf-8" if shape.header_line else "utf-8-sig"
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding, errors) as text:  # type: ignore[type-var]
        for _ in range(shape.header_line):
            text.readline()
        line += shape.header_line + 1
        while content := text.read(BATCH_BYTES):
            content += text.readline(BATCH_BYTES)
            content += "" if content.endswith("\n") else "\n"
            encoded = content.encode()
            piece = _Piece(
                encoded, line, int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
            )
            line += piece.lines
            yield piece


def _parse(batch: list[_Piece], shape: Shape, origins: Origins) -> pd.DataFrame:
    """A table of text, indexed by line, without empty rows or unnamed columns."""
    counts = np.array([piece.lines for piece in batch])
    lines = np.repeat([piece.line for piece in batch], counts) + places(counts)
    content = b"".join(piece.content for piece in batch)
    numbered = [str(position) for position in range(len(shape.names))]
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=numbered, block_size=2**21),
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
    table = shape.named(table)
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


def read_files(paths: list[Path], shapes: list[Shape], origins: Origins, errors: str) -> Iterator[Chunk]:
    return one_ahead(_chunks(paths, shapes, origins, errors))


def _chunks(
    paths: list[Path], shapes: list[Shape], origins: Origins, errors: str
) -> Generator[Chunk, None, None]:
    """One huge file in pieces, or thousands of small ones parsed together. `origins` lists the same files."""
    for shape, numbers in groupby(range(len(paths)), shapes.__getitem__):
        if shape.separator:
            pieces = (piece for at in numbers for piece in _pieces(paths[at], shape, at << ROW_BITS, errors))
            lots = in_lots(pieces, lambda piece: len(piece.content), BATCH_BYTES)
            yield from (Chunk(_parse(lot, shape, origins), origins, True) for lot in lots)
            continue
        for at in numbers:
            for table in _binary(paths[at], origins.paths[at], shape):
                table = shape.named(table).set_axis(table.index + (at << ROW_BITS))
                yield Chunk(table, origins, paths[at].suffix.lower() == ".xlsx")


def _binary(path: Path, relative: Path, shape: Shape) -> Iterator[pd.DataFrame]:
    if path.suffix.lower() == ".xlsx":
        yield read_table(path, expect=shape.theirs, respell=False)
    elif path.suffix.lower() == ".npy":
        try:
            scores = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError):
            raise ValueError(f"{path} is cut off or is not a NumPy array of numbers.") from None
        yield from_array(np.array(scores), str(path))
    else:
        row = 1
        for table in _row_groups(path, shape.rows_at_once):
            for name, value in _partitions(relative).items():
                if name not in table:
                    table[name] = pd.Categorical([value]).take(np.zeros(len(table), np.intp))
            yield table.set_axis(pd.RangeIndex(row, row + len(table)))
            row += len(table)


def _row_groups(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    """Text comes as categories, unless most of it is different."""
    with _parquet(path) as file:
        text = [field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())]
        large = text and file.metadata.num_rows > rows
        first = next(file.iter_batches(rows, [0], text), None) if large else None
        shares = {name: len(first[name].unique()) / len(first) for name in text} if first else {}
    # Scattered rows bring the same many names again and again, which is cheaper in long pieces.
    scattered, least = [name for name, share in shares.items() if share > 1 / 64], rows // 8
    if max(shares.values(), default=0) * len(first or ()) > rows / 4:
        text, rows = [], rows // 4
    elif scattered:
        text, least = [name for name in text if name not in scattered], 2 * rows
    plain = dict.fromkeys((pa.string(), pa.large_string()), pd.StringDtype("pyarrow"))
    with _parquet(path, text) as file:
        groups = (file.iter_batches(rows, [group]) for group in range(file.num_row_groups))
        for batches in in_lots(chain.from_iterable(groups), len, least):
            table = pa.Table.from_batches(batches).replace_schema_metadata()
            yield table.unify_dictionaries().to_pandas(
                split_blocks=True, use_threads=False, types_mapper=plain.get
            )


def _partitions(relative: Path) -> dict[str, str]:
    """The columns that a partitioned dataset keeps in its folder names, as in site=A."""
    pairs = (folder.partition("=") for folder in relative.parent.parts)
    return {name: unquote(value) for name, equals, value in pairs if equals}


def _parquet(path: Path, text: list[str] | None = None) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path, read_dictionary=text, pre_buffer=False, buffer_size=2**20)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is cut off or is not a Parquet file ({error})") from None


def from_array(scores: Array, title: str) -> pd.DataFrame:
    """One recording's scores in order, such as a model's output of shape (1, windows, 1)."""
    if np.squeeze(scores).ndim > 1 or scores.dtype.kind not in "fiu":
        raise ValueError(
            f"{title}: an array of shape {scores.shape} and type {scores.dtype} is not one run of scores. "
            "For several recordings or species, pass a DataArray with dimensions file, start and species."
        )
    return pd.DataFrame({"score": scores.ravel()})
