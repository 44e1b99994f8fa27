"""The one long table of scores: sorted once, then read by segments. Past two million rows it is on disk.

It is ours because DuckDB is several times slower at ordering rows by recording: see docs/appendix/reading.md.
"""

import itertools
import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from calldensity.arrays import Array, Floats, Ints, run_heads, run_lengths
from calldensity.workers import in_lots, side_by_side

BATCH_ROWS = 2**20
MEMORY_ROWS = 2**21
_BUCKETS = 128
_GLANCE = 2**12  # rows that mostly suffice to show disorder
_VALUES = ("start", "length", "score")
_STORED = ("species", "part", *_VALUES)
# Starts that are closer than a tick are refused later, as one window listed twice.
_TICKS_A_SECOND = 3000

Made = TypeVar("Made")
RowArrays = dict[str, Array]
"""Equal-length arrays: the codes of species, file and part, and start, length and score."""


class _Spool:
    """An unnamed temporary file, which the system removes however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="calldensity-")  # noqa: SIM115
        self.lock, self.end = threading.Lock(), 0
        weakref.finalize(self, self.file.close)


class _OnDisk:
    """A column in a spool, whose slices are read and written as an array's are."""

    def __init__(self, spool: _Spool, dtype: np.dtype[Any], size: int) -> None:
        with spool.lock:
            self._spool, self._offset, self.dtype, self._size = spool, spool.end, dtype, size
            spool.end += -(-size * dtype.itemsize // 8) * 8
            spool.file.truncate(spool.end)

    def __setitem__(self, rows: slice, values: Array) -> None:
        with self._spool.lock:
            self._spool.file.seek(self._offset + rows.start * self.dtype.itemsize)
            self._spool.file.write(np.ascontiguousarray(values, self.dtype).data)
            self._spool.file.flush()

    def __getitem__(self, rows: slice) -> Array:
        values = np.empty(rows.stop - rows.start, self.dtype)
        with self._spool.lock:
            self._spool.file.seek(self._offset + rows.start * self.dtype.itemsize)
            self._spool.file.readinto(values.data)
        return values

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        """Mapped afresh for each use, so that what was read does not stay in memory."""
        mapped = mmap.mmap(self._spool.file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, self.dtype, self._size, self._offset)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (np.asarray(self),)


Columns = dict[str, Array | _OnDisk]


def _narrow(values: Array) -> Array:
    """The same values in fewer bytes: just one if all are equal."""
    bits = values.view(f"u{values.itemsize}")
    if bits[0] == bits[-1] and (bits == bits[0]).all():
        values = values[:1].copy()
    if values.dtype.kind != "f":
        return values.astype(np.min_scalar_type(values.max()), copy=False)
    with np.errstate(over="ignore"):
        single = values.astype(np.float32, copy=False)
    return single if single is values or (single == values).all() else values


def _count(rows: RowArrays) -> int:
    return len(rows["file"])


class Pile:
    """Rows as they arrive. Many are dealt into buckets on disk, which each hold some whole recordings."""

    def __init__(self, pieces: Iterable[RowArrays]) -> None:
        # Each piece is read back in as many slices as there are buckets, so small ones are joined.
        coming = (
            {name: np.concatenate([one[name] for one in lot]) for name in lot[0]} if lot[1:] else lot[0]
            for lot in in_lots(filter(_count, pieces), _count, BATCH_ROWS // 8)
        )
        held = next(in_lots(coming, _count, MEMORY_ROWS + 1), [])
        self._spool = _Spool() if sum(map(_count, held)) > MEMORY_ROWS else None
        self._pieces = list((side_by_side if self._spool else map)(self._deal, itertools.chain(held, coming)))
        self._bounds = np.atleast_1d(np.sum([bounds for _, bounds in self._pieces], axis=0, dtype=np.int64))
        self.buckets: list[int] = np.flatnonzero(np.diff(self._bounds)).tolist()
        self._constant: Columns = {}
        for name in _STORED if self._spool else ():
            ones = [piece[name][:1] for piece, _ in self._pieces if not isinstance(piece[name], _OnDisk)]
            if len(ones) == len(self._pieces) and len(np.unique(ones)) == 1:
                self._constant[name] = np.broadcast_to(ones[0], self._bounds[-1])

    def _deal(self, rows: RowArrays) -> tuple[Columns, list[int]]:
        if not self._spool:
            return {**rows}, [0, _count(rows)]
        bucket = rows["file"].astype(np.uint8) % _BUCKETS
        heads, columns = run_heads(bucket), Columns()
        sizes = run_lengths(heads, len(bucket)) if 128 * len(heads) < len(bucket) else None
        bucket = bucket if sizes is None else bucket[heads]
        order = np.argsort(bucket, kind="stable")
        for name in _STORED:
            if len(values := _narrow(rows[name])) == 1:
                columns[name] = np.broadcast_to(values, _count(rows))
            else:
                columns[name] = _OnDisk(self._spool, values.dtype, len(values))
                columns[name][0:] = (
                    values.take(order) if sizes is None else _runs(values, heads[order], sizes[order])
                )
        return columns, [0, *np.cumsum(np.bincount(bucket, sizes, _BUCKETS), dtype=np.int64).tolist()]

    def read(self, bucket: int, names: Iterable[str]) -> RowArrays:
        return {
            name: self._constant[name][self._bounds[bucket] : self._bounds[bucket + 1]]
            if name in self._constant
            else np.concatenate([piece[name][at[bucket] : at[bucket + 1]] for piece, at in self._pieces])
            for name in names
        }

    def sort(
        self,
        file_of: Array,
        species_of: Array,
        look: Callable[[RowArrays], Made],
        *,
        drop_copies: bool = False,
    ) -> tuple["Table", list[Made]]:
        """The table, with parts for blocks, and what `look` found in each bucket of sorted rows.

        `file_of` is each part's file, and `species_of` the code that replaces each species code.
        """
        columns = dict(self._constant)
        if spool := self._spool and _Spool():
            for name in {*_VALUES} - {*columns}:
                kind = np.result_type(*(piece[name].dtype for piece, _ in self._pieces))
                columns[name] = _OnDisk(spool, kind, int(self._bounds[-1]))

        def one(bucket: int) -> tuple[list[Array], Made]:
            rows, first = self.read(bucket, _STORED), self._bounds[bucket]
            rows["species"] = species_of.take(rows["species"])
            if (order := _order(rows["species"], file_of.take(rows["part"]), rows["start"])) is not None:
                rows = {name: values.take(order) for name, values in rows.items()}
            rows["file"] = file_of.take(rows["part"])
            if drop_copies:
                order = run_heads(rows["species"], rows["file"], rows["start"], rows["score"])
                rows = {name: values.take(order) for name, values in rows.items()}
            for name in _VALUES:
                if not spool:
                    columns[name] = rows[name]
                elif name not in self._constant:
                    columns[name][first:] = rows[name]
            heads = run_heads(rows["species"], rows["part"])
            codes = (rows[name][heads] for name in ("species", "file", "part"))
            segments = [one.astype(np.int32) for one in (*codes, run_lengths(heads, len(rows["file"])))]
            return [*segments, first + heads], look(
                rows | {"start": rows["start"].astype(np.float64, copy=False)}
            )

        done = list(side_by_side(one, self.buckets))
        segments = [
            np.concatenate([np.empty(0, np.int32), *(found[at] for found, _ in done)]) for at in range(5)
        ]
        return Table(columns, *segments), [seen for _, seen in done]


def _order(species: Array, file: Array, start: Array) -> Ints | None:
    """The order that brings each species' rows in each file together, by start. None if they are so."""
    pair = species * np.int64(file.max() + 1) + file

    def in_order(pair: Array, start: Array) -> bool:
        backwards = (pair[1:] == pair[:-1]) & (start[1:] < start[:-1])
        return not backwards.any() and bool(np.diff(np.sort(pair[run_heads(pair)])).all())

    if in_order(pair[:_GLANCE], start[:_GLANCE]) and in_order(pair, start):
        return None
    # As one integer they sort several times faster, and faster again with the row's place in it too.
    key = np.multiply(start, _TICKS_A_SECOND, dtype=np.float64).astype(np.int64)
    ticks, bits = int(key.max()) + 1, len(key).bit_length()
    fits = not (int(pair.max()) + 1) * ticks >> (63 - bits)
    key += (pair if fits else pd.factorize(pair, sort=True)[0]) * ticks
    if not fits:
        return np.argsort(key)
    key <<= bits
    key |= np.arange(len(key))
    key.sort()
    key &= 2**bits - 1
    return np.asarray(key)


def _runs(column: Array | _OnDisk, firsts: Ints, sizes: Ints) -> Array:
    """Some runs of rows, end to end."""
    if len(sizes) == 1:
        return column[firsts[0] : firsts[0] + sizes[0]]
    values = np.asarray(column)
    if sizes.mean() >= 128:
        return np.concatenate([values[run] for run in map(slice, firsts.tolist(), (firsts + sizes).tolist())])
    return np.asarray(values[np.repeat(firsts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())])


@dataclass(frozen=True)
class Table:
    """Segments of the stored rows. A query takes some segments, and reads them batch by batch.

    A segment is `size` rows of one species and block, by start, from the stored row `offset`. Where there is
    no grid they are consecutive windows, numbered from `first`.
    """

    stored: Columns
    species: Array
    recording: Array
    block: Array
    size: Array
    offset: Ints
    first: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return int(self.size.sum())

    @property
    def heads(self) -> Ints:
        """The first row of each segment, among those that `read` gives."""
        heads: Ints = np.cumsum(self.size) - self.size
        return heads

    def take(self, which: Array | slice) -> "Table":
        segments = (self.species, self.recording, self.block, self.size, self.offset, self.first)
        return Table(self.stored, *(values[which] for values in segments[: 5 + bool(len(self.first))]))

    def spread(self, by_segment: Array) -> Array:
        return np.repeat(by_segment, self.size)

    def read(self, name: str) -> Floats:
        if not len(self.size):
            return np.empty(0)
        runs = run_heads(self.offset - self.heads)
        sizes = np.add.reduceat(self.size, runs, dtype=np.int64)
        return _runs(self.stored[name], self.offset[runs], sizes).astype(np.float64)

    def batches(self, pieces: int = 1) -> list["Table"]:
        """About a million rows each, or such pieces of a million, cut only where the recording changes."""
        if len(self) <= BATCH_ROWS:
            return [self] if len(self.size) else []
        changes = run_heads(self.recording)
        cuts = changes[run_heads(self.heads[changes] * pieces // BATCH_ROWS)].tolist()
        return [self.take(slice(*ends)) for ends in itertools.pairwise([*cuts, len(self.size)])]

    def map(self, work: Callable[["Table"], Made]) -> Iterator[Made]:
        """In batches that stay in the processor's cache from one step of the work to the next."""
        return side_by_side(work, self.batches(4))

    def by_recording(self) -> "Table":
        """With all the species of a recording together."""
        return self.take(np.argsort(self.recording, kind="stable"))

    def as_stored(self) -> "Table":
        """In the order that is quickest to read."""
        return self.take(np.argsort(self.offset))

    def moved(self, block: Ints, recording: Ints) -> "Table":
        """With each block sent to another, or dropped by -1, and sorted by species, recording and start.

        `recording` is that of each new block.
        """
        new = block.astype(np.int32)[self.block]
        table = replace(self, block=new, recording=recording.astype(np.int32)[new])
        key = np.where(new < 0, -1, table.species.astype(np.int64) << 32 | table.recording)
        return table.take(np.argsort(key, kind="stable")[np.count_nonzero(new < 0) :])

    def split(
        self, block: Callable[["Table"], Ints], number: Callable[["Table"], Ints] | None = None
    ) -> "Table":
        """Cut the segments by each row's block (-1 for none) and, if given, where its number jumps."""

        def cut(batch: Table) -> list[Array]:
            own, segment = block(batch), batch.spread(np.arange(len(batch.size)))
            numbers = [number(batch)] if number else []
            heads = run_heads(segment, own, *(one - np.arange(len(own)) for one in numbers))
            size, heads = run_lengths(heads, len(own))[own[heads] >= 0], heads[own[heads] >= 0]
            old = segment[heads]
            codes = (
                one.astype(np.int32) for one in (batch.species[old], batch.recording[old], own[heads], size)
            )
            return [*codes, batch.offset[old] + heads - batch.heads[old], *(one[heads] for one in numbers)]

        pieces = list(self.map(cut))
        return Table(self.stored, *map(np.concatenate, zip(*pieces, strict=True))) if pieces else self

    def each(self, name: str, reduce: np.ufunc) -> Floats:
        """A column reduced over each segment."""
        return np.concatenate(
            [np.empty(0), *self.map(lambda batch: reduce.reduceat(batch.read(name), batch.heads))]
        )

    def by_block(self, name: str, reduce: np.ufunc, blocks: int) -> Floats:
        """A column reduced over each block, with NaN for one that has no row."""
        reduce.at(values := np.full(blocks, np.nan), self.block, self.each(name, reduce))
        return values

    def numbers(self) -> Ints:
        """Each row's window number, where there is no grid."""
        numbers: Ints = self.spread(self.first - self.heads)
        numbers += np.arange(len(numbers))
        return numbers
