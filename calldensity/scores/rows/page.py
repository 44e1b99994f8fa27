"""A page of rows, and how its columns are put away on disk."""

import tempfile
import threading
import weakref
from dataclasses import dataclass

import numpy as np

from calldensity.arrays import Ints
from calldensity.scores.runs import Array, run_heads, run_lengths


class Spool:
    """An unnamed temporary file of arrays, which the system removes however the process ends."""

    def __init__(self, content: bytes = b"") -> None:
        self._file = tempfile.TemporaryFile(prefix="calldensity-")  # noqa: SIM115
        self._lock = threading.Lock()
        self._file.write(content)
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[type["Spool"], tuple[bytes]]:
        with self._lock:
            self._file.seek(0)
            return Spool, (self._file.read(),)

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
        self._dtype, self._spool = values.dtype, spool
        self.heads: Ints | None = None
        if values.dtype == np.float32:  # NaN does not equal itself, but its bits do
            change = values.view(np.int32)[1:] != values.view(np.int32)[:-1]
        else:
            change = values[1:] != (values[:-1] + 1 if counting else values[:-1])
        if np.count_nonzero(change) < len(values) // 8:
            self.heads = np.append(0, np.flatnonzero(change) + 1).astype(np.int32)
            self._counting = counting
            self.values = values[self.heads] - self.heads if counting else values[self.heads]
            return
        if values.dtype == np.float64:
            with np.errstate(over="ignore"):
                narrow = values.astype(np.float32)
            values = narrow if np.array_equal(narrow, values) else values
        self._stored, self._offset = values.dtype, spool.write(values)

    def __getitem__(self, rows: slice) -> Array:
        if self.heads is None:
            into = np.empty(rows.stop - rows.start, self._stored)
            return self._spool.read(self._offset + rows.start * into.itemsize, into).astype(
                self._dtype, copy=False
            )
        first, stop = self.heads.searchsorted(np.array([rows.start + 1, rows.stop], self.heads.dtype))
        runs = slice(first - 1, stop)
        values = np.repeat(self.values[runs], run_lengths(self.heads[runs].clip(min=rows.start), rows.stop))
        return values + np.arange(rows.start, rows.stop) if self._counting else values


@dataclass
class Page:
    """Every row of some recordings, sorted by species, file and start."""

    columns: dict[str, Array | Packed]
    species: dict[int, slice]
    size: int
    has_unscored: bool

    def read(self, name: str, rows: slice | None = None) -> Array:
        return self.columns[name][rows or slice(0, self.size)]

    def runs(self, *names: str, rows: slice | None = None) -> tuple[Ints, list[Array]]:
        """Where each run of rows with equal codes begins, counted from the first of `rows`, and its codes."""
        rows = rows or slice(0, self.size)
        columns = [self.columns[name] for name in names]
        packed = [
            (one.heads, one.values) for one in columns if isinstance(one, Packed) and one.heads is not None
        ]
        if len(packed) < len(columns):
            codes = [column[rows] for column in columns]
            heads = run_heads(*codes)
            return heads, [code[heads] for code in codes]
        heads = np.unique(np.concatenate([own for own, _ in packed]).clip(min=rows.start)).astype(np.int64)
        heads = heads[heads < rows.stop]
        return heads - rows.start, [
            values[np.searchsorted(own, heads, side="right") - 1] for own, values in packed
        ]
