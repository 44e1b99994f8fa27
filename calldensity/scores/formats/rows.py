"""Score files: recognising each by its header, among the built-in formats and those of plug-ins, and reading
its rows in chunks. One huge file comes in pieces, and thousands of small ones together.
"""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cache
from importlib.metadata import entry_points
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from calldensity.advice import option
from calldensity.arrays import Array
from calldensity.scores import store
from calldensity.scores.formats.format import LONG, OPENSOUNDSCAPE, PLAIN, WIDE, Format
from calldensity.scores.formats.known import EXPORTS, REFUSED, TOOLS
from calldensity.scores.options import PLAIN_COLUMNS, Options
from calldensity.tables import Chunk, Headings, Origins, read_table, refuse_repeats, text
from calldensity.tables.cells import ROW_BITS, named
from calldensity.tables.headings import key
from calldensity.tables.read import open_parquet
from calldensity.tables.text import Preamble
from calldensity.workers import in_lots

_VALUE = re.compile(r"-?\d*[.,]\d+|\d+[-/:]\d+[-/:]\d+")
_STARTS_WITH_NUMBER = re.compile(r'\s*"?\d[\d.,eE+-]*"?(?:[\t;,]|\s*$)')


@cache
def registry() -> dict[str, Format]:
    found = [entry.load() for entry in entry_points(group="calldensity.formats")]
    return {format.name: format for format in (*found, *TOOLS, *EXPORTS, *PLAIN)}


def register_format(format: Format) -> None:
    """Add a format for this session. It is tried before all the others."""
    formats = {format.name: format} | registry() | {format.name: format}
    registry().clear()
    registry().update(formats)


@cache
def _spellings(format: Format) -> dict[str, str]:
    return {key(name): name for name in sorted(format.columns)}


class Shape(NamedTuple):
    """A table's format (None if unknown), our names for its columns and its own; for text, its header."""

    format: Format | None = None
    names: tuple[str, ...] = ()
    theirs: tuple[str, ...] = ()
    header: Preamble | None = None

    @property
    def rows_at_once(self) -> int:
        """Fewer of a wide table, whose every cell becomes a row."""
        return max(store.BATCH_ROWS // max(len(self.names) // 4, 1), 1)


class Recogniser:
    """Recognises headers, with the user's columns and format."""

    def __init__(self, options: Options) -> None:
        formats = registry()
        if options.format and options.format not in formats:
            names = ", ".join(sorted(name for name, format in formats.items() if format not in REFUSED))
            raise ValueError(f"{option(format=options.format)} is not known. Choose from: {names}.")
        self.forced, self.errors = formats.get(options.format or ""), text.in_code_page(options.encoding)
        self._told, self._species = options.told, options.species_columns
        tools = () if self._species or self.forced in PLAIN else formats.values()
        self._tools = [one for one in tools if one not in PLAIN and not one.first_line]
        self._tools.sort(key=lambda format: format is not self.forced)
        self._labels = [one for one in formats.values() if one.first_line]
        self._usual = {
            name for one in formats.values() if one not in EXPORTS + REFUSED for name in one.columns
        }
        telling = ["utcmilliseconds", *(name for one in REFUSED for header in one.headers for name in header)]
        self.expected = Headings([*PLAIN_COLUMNS, *sorted(self._usual), *telling, *self._species], self._told)
        self._by_first_line: dict[str, Shape] = {}

    def of_names(self, names: Iterable[object]) -> Shape:
        """A tool's table keeps its columns, from which the user's are taken later. Others get ours."""
        theirs = tuple(str(name).strip() for name in names)
        for headings in dict.fromkeys([theirs, Headings((), self._told).respell(theirs)]):
            keys = list(map(key, headings))
            for format in self._tools:
                own = list(map(_spellings(format).get, keys))
                if format.recognises(set(filter(None, own))):
                    spelled = (one or self._lowered(name) for one, name in zip(own, headings, strict=True))
                    return Shape(format, tuple(spelled), theirs)
        plain = [name for name in PLAIN_COLUMNS if not (name == "score" and self._species)]
        lowered = [name if name in self._species else self._lowered(name) for name in theirs]
        ours = Headings([*plain, *self._species], self._told).respell(lowered)
        if "score" in ours and not (self._species or self.forced in (WIDE, OPENSOUNDSCAPE)):
            return Shape(LONG, ours, theirs)
        if OPENSOUNDSCAPE.recognises(lowered) and self.forced is not WIDE:
            return Shape(OPENSOUNDSCAPE, ours, theirs)
        return Shape(WIDE if self._species or self.forced is WIDE else None, ours, theirs)

    def _lowered(self, name: str) -> str:
        return name.casefold() if name.casefold() in self._usual else name

    def of_file(self, path: str, relative: Path) -> Shape:
        suffix = relative.suffix.lower()
        if suffix == ".npy":
            return self.of_names(["score"])
        if suffix == ".parquet":
            with open_parquet(Path(path)) as file:
                return self.of_names(dict.fromkeys([*file.schema_arrow.names, *partitions(relative)]))
        if suffix == ".xlsx":
            return self.of_names(read_table(path, expect=self.expected, respell=False).columns)
        first = "".join(text.first_lines(path, self.errors, 1))
        if shape := self._by_first_line.get(first) or self._headerless([first]):
            return shape
        if (shape := self._of_lines(text.first_lines(path, self.errors))) is None:
            # A file of labels may be empty, or begin with a faulty row.
            format = next((one for one in self._labels if one.recording_of(relative.name)), None)
            return _labels(format, "\t", 0) if format else Shape()
        if shape.format and shape.header and shape.header.line == 1:
            self._by_first_line[first] = shape
        return shape

    def _of_lines(self, lines: Sequence[str]) -> Shape | None:
        """The first header that some format recognises, else the widest with a known name, else the first."""
        likely, first = [], None
        for header in text.headers(lines, self.expected):
            first = first or (header if any(header.names) else None)
            if header.known:
                likely.append(self.of_names(header.names)._replace(header=header))
                if likely[-1].format:
                    return likely[-1]
        data = next((number for number, line in enumerate(lines, 1) if _STARTS_WITH_NUMBER.match(line)), 0)
        if data and (labels := self._headerless(lines[:data])):
            return labels
        if likely or not first or first.line == data or any(map(_VALUE.fullmatch, first.names)):
            return max(likely, key=lambda shape: sum(map(bool, shape.names)), default=None)
        return self.of_names(first.names)._replace(header=first)

    def _headerless(self, lines: Sequence[str]) -> Shape | None:
        """The format of the last line. Lines above it as wide as it are faulty rows, not titles."""
        for mark in filter(lines[-1].count, "\t;,"):
            for format in self._labels:
                if format.first_line and format.first_line.fullmatch("\t".join(text.split(lines[-1], mark))):
                    wide = [line.count(mark) >= len(format.headers[0]) - 1 for line in lines]
                    return _labels(format, mark, wide.index(True))
        return None

    def check(self, shape: Shape, title: str) -> Format:
        """The format to read a table in."""
        refuse_repeats(shape.names, title)
        for ours, theirs in [*self._told.items(), *(("score", name) for name in self._species)]:
            if theirs and key(theirs) not in map(key, (*shape.theirs, *shape.names)):
                raise ValueError(
                    f"{title} has no column {theirs!r}, which {option('columns')} names for {ours}. "
                    f"Its columns are: {', '.join(shape.names[:20])}."
                )
        if self.forced and shape.format is not self.forced and not self._species:
            needed = ", ".join(self.forced.headers[0])
            raise ValueError(f"{title} is not in the format {self.forced.name}, whose columns are: {needed}.")
        return shape.format or WIDE


def _labels(format: Format, separator: str, titles: int) -> Shape:
    return Shape(format, format.headers[0], header=Preamble(format.headers[0], separator, titles))


def partitions(relative: Path) -> dict[str, str]:
    """The columns that a partitioned dataset keeps in its folder names, as in site=A."""
    pairs = (folder.partition("=") for folder in relative.parent.parts)
    return {name: unquote(value) for name, equals, value in pairs if equals}


def read_files(origins: Origins, shapes: list[Shape], errors: str) -> Generator[Chunk, None, None]:
    for shape, numbers in groupby(range(len(shapes)), shapes.__getitem__):
        if header := shape.header:
            each = (text.pieces(origins.titles[at], header, errors, at << ROW_BITS) for at in numbers)
            for lot in in_lots(chain.from_iterable(each), lambda piece: len(piece.content), text.PIECE_BYTES):
                table = named(text.parse(lot, header, origins), shape.names)
                yield Chunk(text.without_blank_rows(table), origins, True)
            continue
        for at in numbers:
            path = Path(origins.titles[at])
            for table in _binary(path, origins.paths[at], shape):
                table = named(table, shape.names).set_axis(table.index + (at << ROW_BITS))
                yield Chunk(table, origins, path.suffix.lower() == ".xlsx")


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
            for name, value in partitions(relative).items():
                if name not in table:
                    table[name] = pd.Categorical([value]).take(np.zeros(len(table), np.intp))
            yield table.set_axis(pd.RangeIndex(row, row + len(table)))
            row += len(table)


def _row_groups(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    """Text comes as categories, unless most of it is different."""
    with open_parquet(path) as file:
        coded = [field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())]
        large = coded and file.metadata.num_rows > rows
        first = next(file.iter_batches(rows, [0], coded), None) if large else None
        shares = {name: len(first[name].unique()) / len(first) for name in coded} if first else {}
    # Scattered rows bring the same many names again and again, which is cheaper in long pieces.
    scattered, least = [name for name, share in shares.items() if share > 1 / 64], rows // 8
    if max(shares.values(), default=0) * len(first or ()) > rows / 4:
        coded, rows = [], rows // 4
    elif scattered:
        coded, least = [name for name in coded if name not in scattered], 2 * rows
    plain = dict.fromkeys((pa.string(), pa.large_string()), text.TEXT)
    with open_parquet(path, coded) as file:
        groups = (file.iter_batches(rows, [group]) for group in range(file.num_row_groups))
        for batches in in_lots(chain.from_iterable(groups), len, least):
            table = pa.Table.from_batches(batches).replace_schema_metadata()
            yield table.unify_dictionaries().to_pandas(
                split_blocks=True, use_threads=False, types_mapper=plain.get
            )


def from_array(scores: Array, title: str) -> pd.DataFrame:
    """One recording's scores in order, such as a model's output of shape (1, windows, 1)."""
    if np.squeeze(scores).ndim > 1 or scores.dtype.kind not in "fiu":
        raise ValueError(
            f"{title}: an array of shape {scores.shape} and type {scores.dtype} is not one run of scores. "
            "For several recordings or species, pass a DataArray with dimensions file, start and species."
        )
    return pd.DataFrame({"score": scores.ravel()})
