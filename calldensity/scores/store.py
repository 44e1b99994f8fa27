"""The one long table of scores: sorted once, then read by segments. Past two million rows it is on disk.

DuckDB would do this in fewer lines, but takes longer to order 100 million rows by recording than the whole
job from file to estimate may take. See docs/development.md.
"""

import itertools
import mmap
import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from calldensity.arrays import Array, Floats, Ints, places, run_heads, run_lengths

BATCH_ROWS = 2**20
MEMORY_ROWS = 2**21
THREADS = min(os.cpu_count() or 1, 8)
_BUCKETS = 128
_VALUES = ("start", "length", "score")
# Starts that are closer than a tick are refused later, as one window listed twice.
_TICKS_A_SECOND = 3000

Item = TypeVar("Item")
Result = TypeVar("Result")
Rows = dict[str, Array]
"""Equal-length arrays: the codes of species, file and part, and start, length and score."""


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on a few threads, never more than those few items ahead of the caller."""
    if isinstance(items, Sequence) and len(items) < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(THREADS) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Spool:
    """An unnamed temporary file, which the system removes however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="calldensity-")  # noqa: SIM115
        self._lock, self._end = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    def reserve(self, size: int) -> int:
        with self._lock:
            offset, self._end = self._end, self._end + size + -size % 8
            self._file.truncate(self._end + 8)
        return offset

    def write(self, offset: int, values: Array) -> None:
        with self._lock:
            self._file.seek(offset)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()

    def view(self) -> mmap.mmap:
        """A fresh one for each use, so that what was read does not stay in memory."""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) if self._end else mmap.mmap(-1, 1)


@dataclass(frozen=True)
class _Columns:
    """Each column is an array, a single value for all the rows, or its type and place in a spool."""

    size: int
    columns: dict[str, Array | tuple[np.dtype[Any], int]]
    spool: _Spool | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Columns, (self.size, {name: _narrow(np.array(self.get(name))) for name in self.columns})

    def get(self, name: str, view: mmap.mmap | None = None) -> Array:
        column = self.columns[name]
        if isinstance(column, np.ndarray):
            return column if len(column) == self.size else np.broadcast_to(column, self.size)
        assert self.spool
        return np.frombuffer(view or self.spool.view(), column[0], self.size, column[1])


def _narrow(values: Array) -> Array:
    """The same values in fewer bytes: just one if all are equal."""
    bits = values.view(f"u{values.itemsize}")
    if len(bits) and bits[0] == bits[-1] and (bits == bits[0]).all():
        values = values[:1].copy()
    if values.dtype.kind != "f":
        return values.astype(np.min_scalar_type(values.max(initial=0)), copy=False)
    with np.errstate(over="ignore"):
        single = values.astype(np.float32, copy=False)
    return single if single is values or (single == values).all() else values


class Pile:
    """Rows as they arrive. Many are dealt into buckets on disk, which each hold some whole recordings."""

    def __init__(self, pieces: Iterable[Rows]) -> None:
        coming, held, size = (rows for rows in pieces if len(rows["file"])), [], 0
        for rows in coming:
            held.append(rows)
            if (size := size + len(rows["file"])) > MEMORY_ROWS:
                break
        self._spool = _Spool() if size > MEMORY_ROWS else None
        if self._spool:
            self._pieces = list(side_by_side(self._deal, itertools.chain(held, coming)))
        else:
            self._pieces = [
                (_Columns(len(rows["file"]), {**rows}), np.array([0, len(rows["file"])])) for rows in held
            ]
        self._bounds = np.atleast_1d(sum(bounds for _, bounds in self._pieces))
        self.buckets: list[int] = np.flatnonzero(np.diff(self._bounds)).tolist()

    def _deal(self, rows: Rows) -> tuple[_Columns, Ints]:
        assert self._spool
        bucket = rows["file"].astype(np.uint8) % _BUCKETS
        order, columns = np.argsort(bucket, kind="stable"), dict[str, Any]()
        for name in ("species", "part", *_VALUES):
            values = columns[name] = _narrow(rows[name])
            if len(values) > 1:
                columns[name] = values.dtype, self._spool.reserve(values.nbytes)
                self._spool.write(columns[name][1], values.take(order))
        bounds = np.searchsorted(bucket, np.arange(_BUCKETS + 1, dtype=np.uint8), sorter=order)
        return _Columns(len(order), columns, self._spool), bounds

    def read(self, bucket: int, names: Iterable[str]) -> Rows:
        view = self._spool.view() if self._spool else None
        return {
            name: np.concatenate(
                [piece.get(name, view)[at[bucket] : at[bucket + 1]] for piece, at in self._pieces]
            )
            for name in names
        }

    def sort(
        self, file_of: Array, species_of: Array, look: Callable[[Rows], Result], *, drop_copies: bool = False
    ) -> tuple["Table", list[Result]]:
        """The table, with parts for blocks, and what `look` found in each bucket of sorted rows.

        `file_of` is each part's file, and `species_of` the code that replaces each species code.
        """
        size, spool, columns = int(self._bounds[-1]), _Spool() if self._spool else None, dict[str, Any]()
        for name in _VALUES if spool else ():
            kept: list[Any] = [piece.columns[name] for piece, _ in self._pieces]
            kind = np.result_type(*(one[0] if isinstance(one, tuple) else one.dtype for one in kept))
            single = not any(isinstance(one, tuple) for one in kept) and len(np.unique(np.hstack(kept))) == 1
            columns[name] = kept[0] if single or not spool else (kind, spool.reserve(size * kind.itemsize))

        def one(bucket: int) -> tuple[Ints, Result]:
            rows, first = self.read(bucket, ("species", "part", *_VALUES)), self._bounds[bucket]
            rows["species"], rows["file"] = species_of.take(rows["species"]), file_of.take(rows["part"])
            rows = _sorted(rows)
            if drop_copies:
                rows = _take(rows, run_heads(rows["species"], rows["file"], rows["start"], rows["score"]))
            for name in _VALUES:
                if not spool:
                    columns[name] = rows[name]
                elif isinstance(columns[name], tuple):
                    kind, offset = columns[name]
                    spool.write(offset + first * kind.itemsize, rows[name].astype(kind, copy=False))
            heads = run_heads(rows["species"], rows["part"])
            codes = (rows[name][heads] for name in ("species", "file", "part"))
            segments = np.array([*codes, run_lengths(heads, len(rows["file"])), first + heads])
            return segments, look(rows | {"start": rows["start"].astype(np.float64, copy=False)})

        done = list(side_by_side(one, self.buckets))
        segments = np.concatenate([np.empty((5, 0), np.int64), *(found for found, _ in done)], axis=1)
        stored = _Columns(size if spool else int(segments[3].sum()), columns, spool)
        species, file, part, sizes = (row.astype(np.int32) for row in segments[:4])
        table = Table(stored, species, file, part, sizes, segments[4].copy(), np.broadcast_to(0, len(part)))
        return table, [seen for _, seen in done]


def _take(rows: Rows, which: Array) -> Rows:
    return {name: values.take(which) for name, values in rows.items()}


def _sorted(rows: Rows) -> Rows:
    """Each species' rows in each file together, and by start."""
    heads = run_heads(rows["species"], rows["file"])
    rank, pairs = pd.factorize(rows["species"][heads].astype(np.int64) << 32 | rows["file"][heads], sort=True)
    backward = rows["start"][1:] < rows["start"][:-1]
    backward[heads[1:] - 1] = False
    if len(pairs) == len(heads) and not backward.any():
        return rows
    # As one integer they sort several times faster, and faster again with the row's place in it too.
    key = np.multiply(rows["start"], _TICKS_A_SECOND, dtype=np.float64).astype(np.int64)
    key += np.repeat(rank * (key.max() + 1), run_lengths(heads, len(key)))
    bits = len(key).bit_length()
    if key.max() >> (63 - bits):
        return _take(rows, np.argsort(key))
    return _take(rows, np.sort(key << bits | np.arange(len(key))) & (2**bits - 1))


@dataclass(frozen=True)
class Table:
    """Segments of the stored rows. A query takes some segments, and reads them batch by batch.

    A segment is `size` rows of one species and block, by start, from the stored row `offset`. Where there is
    no grid they are consecutive windows, numbered from `first`.
    """

    stored: _Columns
    species: Array
    recording: Array
    block: Array
    size: Array
    offset: Ints
    first: Ints

    def __len__(self) -> int:
        return int(self.size.sum())

    @property
    def heads(self) -> Ints:
        """The first row of each segment, among those that `read` gives."""
        heads: Ints = np.cumsum(self.size) - self.size
        return heads

    def take(self, which: Array | slice) -> "Table":
        segments = (self.species, self.recording, self.block, self.size, self.offset, self.first)
        return Table(self.stored, *(values[which] for values in segments))

    def spread(self, by_segment: Array) -> Array:
        return np.repeat(by_segment, self.size)

    def read(self, name: str) -> Floats:
        if not len(self.size):
            return np.empty(0)
        column = self.stored.get(name)
        if len(self) < 64 * len(self.size):
            return column[self.spread(self.offset - self.heads) + np.arange(len(self))].astype(np.float64)
        bounds = zip(self.offset.tolist(), (self.offset + self.size).tolist(), strict=True)
        return np.concatenate([column[first:stop] for first, stop in bounds], dtype=np.float64)

    def batches(self) -> list["Table"]:
        """About a million rows each, cut only where the recording changes."""
        if len(self) <= BATCH_ROWS:
            return [self] if len(self.size) else []
        changes = run_heads(self.recording)
        cuts = changes[run_heads(self.heads[changes] // BATCH_ROWS)].tolist()
        return [self.take(slice(*ends)) for ends in itertools.pairwise([*cuts, len(self.size)])]

    def map(self, work: Callable[["Table"], Result]) -> Iterator[Result]:
        return side_by_side(work, self.batches())

    def by_recording(self) -> "Table":
        """With all the species of a recording together."""
        return self.take(np.argsort(self.recording, kind="stable"))

    def moved(self, block: Ints, recording: Ints) -> "Table":
        """With each block sent to another, or dropped by -1, and sorted by species, recording and start.

        `recording` is that of each new block.
        """
        table = self.take(block[self.block] >= 0)
        new = block[table.block].astype(np.int32)
        table = replace(table, block=new, recording=recording[new].astype(np.int32))
        return table.take(np.argsort(table.species.astype(np.int64) << 32 | table.recording, kind="stable"))

    def split(self, place: Callable[["Table"], tuple[Ints, Ints]]) -> tuple["Table", Floats]:
        """Cut the segments by each row's block (-1 for none) and window number. Also their first starts."""

        def cut(batch: Table) -> tuple[Ints, Floats]:
            block, number = place(batch)
            segment = batch.spread(np.arange(len(batch.size)))
            heads = run_heads(segment, block, number - np.arange(len(block)))
            old, size = segment[heads], run_lengths(heads, len(block))
            offset = batch.offset[old] + heads - batch.heads[old]
            found = np.array(
                [batch.species[old], batch.recording[old], block[heads], size, offset, number[heads]]
            )
            return found[:, found[2] >= 0], batch.read("start")[heads[found[2] >= 0]]

        if not len(self.size):
            return self, np.empty(0)
        segments, starts = zip(*self.map(cut), strict=True)
        return Table(self.stored, *np.concatenate(segments, axis=1)), np.concatenate(starts)

    def numbers(self) -> Ints:
        """Each row's window number, where there is no grid."""
        return self.spread(self.first) + places(self.size)
