"""Hold a source's rows in sorted pages of whole recordings: in memory if few, else in a temporary file."""

import itertools
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from calldensity.arrays import Ints
from calldensity.scores.runs import THREADS, Array, run_heads, run_lengths, side_by_side

PAGE_ROWS = 2**19
MEMORY_ROWS = 2**21
MAX_RECORDING_ROWS = 50_000_000
SORT_MEMORY = "900MB"

Rows = dict[str, Array]
"""Equal-length arrays: species, file and part codes, start, length, score and line."""


class Spool:
    """An unnamed temporary file of arrays, which the system removes however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="calldensity-")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, values: Array) -> int:
        with self._lock:
            offset = self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(values).data)
        return offset

    def read(self, offset: int, into: Array) -> Array:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(into.data)
        return into


class Packed:
    """A column put away without loss: as runs if it has few, else on disk in its narrowest type."""

    def __init__(self, values: Array, spool: Spool, *, counting: bool) -> None:
        self._dtype, self._spool, self._counting = values.dtype, spool, counting
        if counting:  # consecutive numbers become one run
            values = values - np.arange(len(values))
        self._heads: Ints | None = None
        if np.count_nonzero(values[1:] != values[:-1]) < len(values) // 32:
            self._heads = run_heads(values)
            self._values = values[self._heads]
            return
        if values.dtype == np.float64:
            with np.errstate(over="ignore"):
                narrow = values.astype(np.float32)
            values = narrow if np.array_equal(narrow, values) else values
        self._stored, self._offset = values.dtype, spool.write(values)

    def __getitem__(self, rows: slice) -> Array:
        if self._heads is None:
            into = np.empty(rows.stop - rows.start, self._stored)
            values = self._spool.read(self._offset + rows.start * into.itemsize, into)
        else:
            lengths = run_lengths(self._heads.clip(rows.start, rows.stop), rows.stop)
            values = np.repeat(self._values, lengths)
        values = values.astype(self._dtype, copy=False)
        return values + np.arange(rows.start, rows.stop) if self._counting else values


@dataclass
class Page:
    """Every row of some recordings, sorted by species, file and start."""

    columns: dict[str, Array | Packed]
    species: dict[int, slice]
    files: Array
    size: int

    def read(self, name: str, rows: slice | None = None) -> Array:
        return self.columns[name][rows or slice(0, self.size)]


def paginate(pieces: Iterable[Rows]) -> list[Page]:
    """Sort rows into pages. DuckDB brings each recording's rows together where the source does not."""
    pages = _pages(pieces)
    files = np.concatenate([page.files for page in pages]) if pages else np.empty(0)
    return pages if len(np.unique(files)) == len(files) else _pages(_by_recording(pages))


def _pages(pieces: Iterable[Rows]) -> list[Page]:
    spool: Spool | None = None

    def placed() -> Iterator[tuple[list[Rows], Spool | None]]:
        nonlocal spool
        total = 0
        for batch in _whole_recordings(pieces):
            total += sum(len(rows["file"]) for rows in batch)
            if total > MEMORY_ROWS and spool is None:
                spool = Spool()
            yield batch, spool

    return list(side_by_side(lambda job: _page(*job), placed()))


def _whole_recordings(pieces: Iterable[Rows]) -> Iterator[list[Rows]]:
    """Batches of about a page. The latest recording may go on in the next piece, so it is held back."""
    held: list[Rows] = []
    size = 0
    for rows in pieces:
        file = rows["file"]
        if not len(file):
            continue
        if size >= PAGE_ROWS // 2 and file[-1] != held[-1]["file"][-1]:
            goes_on = file == held[-1]["file"][-1]
            count = np.count_nonzero(goes_on)
            leads = goes_on[:count].all()
            yield [*held, _take(rows, slice(count) if leads else goes_on)]
            rows, held, size = _take(rows, slice(count, None) if leads else ~goes_on), [], 0
        held.append(rows)
        size += len(rows["file"])
        if size > MAX_RECORDING_ROWS:
            raise ValueError(
                f"One recording has more than {MAX_RECORDING_ROWS:,} scores, which is the limit. "
                "Add a file column that splits it, by day for instance."
            )
    if held:
        yield held


def _take(rows: Rows, which: slice | Array) -> Rows:
    return {name: values[which] for name, values in rows.items()}


def _page(batch: list[Rows], spool: Spool | None) -> Page:
    rows = {name: np.concatenate([piece[name] for piece in batch]) for name in batch[0]}
    key = rows["species"].astype(np.int64) << 32 | rows["file"]
    if (key[1:] < key[:-1]).any():
        order = np.argsort(key, kind="stable")
        rows, key = _take(rows, order), key[order]
    if ((rows["start"][1:] < rows["start"][:-1]) & (key[1:] == key[:-1])).any():
        rows = _take(rows, np.lexsort((rows["start"], key)))
    bounds = [*run_heads(rows["species"]).tolist(), len(key)]
    species = {int(rows["species"][first]): slice(first, stop) for first, stop in itertools.pairwise(bounds)}
    columns: dict[str, Array | Packed] = {
        name: values if spool is None else Packed(values, spool, counting=name == "line")
        for name, values in rows.items()
    }
    return Page(columns, species, np.unique(rows["file"][run_heads(key)]), len(key))


def _by_recording(pages: list[Page]) -> Iterator[Rows]:
    import duckdb

    names = list(pages[0].columns)
    batches = (pa.record_batch({name: page.read(name) for name in names}) for page in pages)
    first = next(batches)
    reader = pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], batches))
    with tempfile.TemporaryDirectory(prefix="calldensity-") as folder:
        config = {"memory_limit": SORT_MEMORY, "temp_directory": folder, "threads": min(THREADS, 4)}
        with duckdb.connect(config=config) as engine:  # type: ignore[arg-type]
            ordered = engine.from_arrow(reader).order("file, species, start")
            for batch in ordered.to_arrow_reader(PAGE_ROWS):
                yield {name: np.array(batch[name]) for name in names}
