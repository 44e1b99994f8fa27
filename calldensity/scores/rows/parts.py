"""Parts: the rows of one recording that share every covariate and, where rows carry times, an hour."""

import datetime
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Floats
from calldensity.scores.covariates import compact, typed
from calldensity.scores.inputs.chunks import Chunk
from calldensity.scores.options import MAX_BLOCKS, Options
from calldensity.scores.rows.codes import Codebook
from calldensity.scores.runs import Array, run_heads, run_lengths
from calldensity.scores.times import parse_times, past_the_hour, to_seconds, zone


class Parts:
    """Numbers the parts as chunks arrive."""

    def __init__(self, options: Options) -> None:
        self.zone: datetime.tzinfo | None = zone(options.timezone) if options.timezone else None
        self._clock = zone(options.clock or options.timezone or "UTC")
        self._values: dict[str, Codebook] = {}
        self._types: dict[str, Any] = {}
        self._hours = Codebook()
        # Each book pairs the code so far with one more column's, so that the last one numbers the parts.
        self._pairs: list[Codebook] = []
        self._began = np.empty(0)
        self._columns: list[str] | None = None

    def encode(self, chunk: Chunk, file: Array, covariates: list[str]) -> Array:
        timed = "time" in chunk.table
        columns = [*sorted(covariates), *["time"] * timed]
        if self._columns is None:
            self._columns, self._pairs = columns, [Codebook() for _ in columns]
            self._values = {name: Codebook() for name in covariates}
            self._types = {name: None if chunk.text else chunk.table[name].dtype for name in covariates}
        if columns != self._columns:
            raise ValueError(
                f"{chunk.origins.name(chunk.table.index[:1].to_numpy())}: the covariates here are {columns}, "
                f"but {self._columns} before. Give every file the same, or choose some with covariates=."
            )
        codes = [self._encode(chunk, name) for name in sorted(covariates)]
        if timed:
            times, hours = self._times(chunk)
            codes.append(self._hours.encode(np.rint(np.nan_to_num(hours, nan=-1)).astype(np.int64)))
        if not codes:
            return file
        heads = run_heads(file, *codes)
        part = file[heads]
        for book, code in zip(self._pairs, codes, strict=True):
            part = book.encode(part.astype(np.int64) << 32 | code[heads])
        if len(self._pairs[-1]) > MAX_BLOCKS:
            raise ValueError(
                f"The columns {columns} split the windows into more than {MAX_BLOCKS:,} blocks, which is the "
                "limit. Keep only those that you will group by, with covariates=[...]."
            )
        if timed:
            new = len(self._pairs[-1]) - len(self._began)
            self._began = np.pad(self._began, (0, new), constant_values=np.nan)
            np.fmin.at(self._began, part, np.fmin.reduceat(times, heads))
        return np.repeat(part, run_lengths(heads, len(file)))

    def _encode(self, chunk: Chunk, name: str) -> Array:
        try:
            return self._values[name].encode(chunk.table[name], _strip)
        except (TypeError, NotImplementedError):
            raise ValueError(
                f"The column {name!r} holds lists or the like, which are no covariate. Drop it, or name the "
                "ones to keep with covariates=[...]."
            ) from None

    def _times(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Each row's Unix time, and that of the start of its local hour."""
        times = parse_times(chunk.table["time"], self._clock)
        if (times.isna() & chunk.table["time"].notna()).any():
            chunk.refuse(
                (times.isna() & ~chunk.words("time").isin(["", "NA"])).to_numpy(),
                "time is {}. Write it as 2023-05-18 06:30:00. If it holds seconds into the recording, "
                "pass columns={'start': 'time'}; if something else, rename it.",
                "time",
            )
        local = self.zone = self.zone or times.dt.tz or self._clock
        seconds = to_seconds(times)
        return seconds, seconds - past_the_hour(seconds, local)

    def finish(self, files: int) -> tuple[Array, pd.DataFrame, Floats]:
        """For each part: its file, its covariates, and the Unix time of its first window or NaN."""
        part = np.arange(len(self._pairs[-1]) if self._pairs else files)
        began = self._began if len(self._began) else np.full(len(part), np.nan)
        codes = {}
        for name, book in zip(reversed(self._columns or []), reversed(self._pairs), strict=True):
            pair = np.array(book.values, np.int64)[part]
            part, codes[name] = pair >> 32, pair & 0xFFFFFFFF
        columns = {name: self._levels(name).iloc[codes[name]].array for name in self._values}
        return part, pd.DataFrame(columns, index=range(len(part))), began

    def _levels(self, name: str) -> "pd.Series[Any]":
        values, dtype = pd.Series(self._values[name].values, dtype=object, name=name), self._types[name]
        if dtype is None:
            return compact(typed(values))
        return compact(values.astype(dtype) if getattr(dtype, "ordered", False) else values)


def _strip(value: Any) -> Any:
    return unicodedata.normalize("NFC", value.strip()) if isinstance(value, str) else value
