"""The one way in: check each plain chunk and turn it into coded rows."""

import re
import unicodedata
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats
from calldensity.scores.formats.base import CODE, LOCATION, SCIENTIFIC, SETTINGS, SILENT, UNREADABLE
from calldensity.scores.inputs.chunks import Chunk, Origins
from calldensity.scores.inputs.source import UNNAMED, Source
from calldensity.scores.options import MAX_BLOCKS, MAX_SECONDS, PLAIN_COLUMNS, Options
from calldensity.scores.rows.codes import Codebook, distinct
from calldensity.scores.rows.gaps import GapFinder
from calldensity.scores.rows.parts import Parts
from calldensity.scores.rows.settings import Settings
from calldensity.scores.rows.store import Rows
from calldensity.scores.runs import Array, places_among
from calldensity.scores.times import parse_times, to_seconds, zone

TARGET = "target"
_LIKE_START = re.compile(r"(?i)start|begin|offset|onset")
_HIDDEN = (SILENT, UNREADABLE, SCIENTIFIC, CODE)


class Ingest:
    """Everything learned from a source's chunks but the rows themselves.

    A row that is no usable window (unreadable audio, a short remainder) keeps its place, with score NaN.
    """

    def __init__(self, source: Source, options: Options, *, by_site: bool) -> None:
        self._source, self._options, self._by_site = source, options, by_site
        self._files, self._spellings = Codebook(), dict[str, str]()
        self._rows_so_far: dict[int, int] = defaultdict(int)
        self.species = Codebook()
        self.aliases: dict[str, set[str]] = defaultdict(set)
        self.parts = Parts(options)
        self.gaps = GapFinder()
        self.settings = Settings(source.sidecars.settings)
        self.origins = Origins()
        self.silent: set[str] = set()
        self.positional = False
        self.unreadable_rows = self.remainders = 0

    @property
    def files(self) -> list[str]:
        return [self._spellings.get(key, key) for key in self._files.values]

    def rows(self, chunk: Chunk) -> Rows:
        self.origins = chunk.origins
        if SILENT in chunk.table and (silent := chunk.table[SILENT].to_numpy(bool)).any():
            self.silent.update(chunk.words("file")[silent] if "file" in chunk.table else [UNNAMED])
            chunk = chunk.holding(chunk.table[~silent])
        self.settings.take(chunk, [name for name in SETTINGS if name in chunk.table])
        file, species = self._encode_files(chunk), self._encode_species(chunk)
        start, length = self._windows(chunk, file, species)
        if self._source.run and "time" in chunk.table:
            self.gaps.take(file, start, to_seconds(parse_times(chunk.table["time"], zone("UTC"))))
        return {
            "species": species,
            "file": file,
            "part": self.parts.encode(chunk, file, self._covariates(chunk)),
            "start": start,
            "length": length.astype(np.float32),
            "score": self._scores(chunk, length),
            "line": chunk.table.index.to_numpy(np.int64),
        }

    def _covariates(self, chunk: Chunk) -> list[str]:
        location = () if self._source.format.name in ("long", "wide", "opensoundscape") else LOCATION
        reserved = {*PLAIN_COLUMNS, *SETTINGS, *_HIDDEN, *location} - {"site"}
        names = [str(name) for name in chunk.table if name not in reserved]
        wanted = self._options.covariates
        if wanted is None:
            return names
        if unknown := [name for name in wanted if name not in names]:
            raise ValueError(f"covariates= names {unknown[0]!r}, which is not among the table's: {names}.")
        return [name for name in names if name in wanted or name in ("site", self._options.site)]

    def _encode_files(self, chunk: Chunk) -> Array:
        table = chunk.table
        if "file" not in table:
            column = pd.Series(pd.Categorical([UNNAMED]).take(np.zeros(len(table), np.int8)))
        else:
            column = chunk.words("site") + "/" + chunk.words("file") if self._by_site else table["file"]
        file = self._files.encode(column, self._file_key)
        if "" in self._files:
            chunk.refuse(file == self._files.values.index(""), "the file is blank. Is the table cut off?")
        if len(self._files) > MAX_BLOCKS:
            raise ValueError(f"The scores name more than {MAX_BLOCKS:,} recordings, which is the limit.")
        return file

    def _file_key(self, value: Any) -> str:
        """Slashes do not make another file. Of several spellings, the first in sorted order is shown."""
        name = _text(value)
        if "\\" not in name:
            self._spellings.pop(name, None)
            return name
        key = name.replace("\\", "/")
        if key not in self._files or key in self._spellings:
            self._spellings[key] = min(name, self._spellings.get(key, name))
        return key

    def _encode_species(self, chunk: Chunk) -> Array:
        table = chunk.table
        if "species" not in table:
            return np.full(len(table), self.species.encode(pd.Series([TARGET]))[0])
        species = self.species.encode(table["species"], _species_name)
        names = self.species.values
        if "" in self.species:
            chunk.refuse(species == names.index(""), "the species is blank. Name it, or remove the row.")
        for column in (name for name in (SCIENTIFIC, CODE) if name in table):
            codes, others = distinct(table[column])
            for pair in pd.unique(species.astype(np.int64) << 32 | codes).tolist():
                self.aliases[names[pair >> 32]].add(_text(others[pair & 0xFFFFFFFF]))
        return species

    def _windows(self, chunk: Chunk, file: Array, species: Array) -> tuple[Floats, Floats]:
        options = self._options
        if "start" not in chunk.table:
            if "end" in chunk.table:
                raise ValueError("The scores have an end but no start. Name it with columns={'start': ...}.")
            if alike := [name for name in chunk.table.columns if _LIKE_START.search(name)]:
                raise ValueError(
                    f"The scores have no start column. If {alike[0]!r} holds seconds into the recording, "
                    f"pass columns={{'start': {alike[0]!r}}}; if not, rename it."
                )
            self.positional = True
            start = self._positions(file, species) * float(options.hop or options.window or 1)
            return start.round(6), np.full(len(start), options.window or np.nan)
        start = chunk.numbers("start")
        if not _within(start, 0, MAX_SECONDS):
            problem = f"start is {{}}. Give seconds into the recording, from 0 to {MAX_SECONDS:,}."
            chunk.refuse(~((start >= 0) & (start <= MAX_SECONDS)), problem, "start")
        if "end" not in chunk.table:
            return start, np.full(len(start), options.window or self._source.format.window or np.nan)
        length = chunk.numbers("end") - start
        if not _within(length, 1e-6, MAX_SECONDS):
            chunk.refuse(~(length >= 1e-6), "end is {}, which is not after the start.", "end")
            chunk.refuse(length > MAX_SECONDS, f"end is {{}}; the limit is {MAX_SECONDS:,} seconds.", "end")
        return start, length

    def _positions(self, file: Array, species: Array) -> Array:
        codes, runs = distinct(species.astype(np.int64) << 32 | file)
        before = np.array([self._rows_so_far[run] for run in runs], np.int64)
        for run, count in zip(runs, np.bincount(codes).tolist(), strict=True):
            self._rows_so_far[run] += count
        positions: Array = before[codes] + places_among(codes)
        return positions

    def _scores(self, chunk: Chunk, length: Floats) -> Floats:
        score = chunk.numbers("score")
        unusable: Bools = np.zeros(len(score), bool)
        if UNREADABLE in chunk.table:
            unusable = chunk.table[UNREADABLE].to_numpy(bool)
            self.unreadable_rows += int(unusable.sum())
        if not np.isfinite(score).all():
            chunk.refuse(np.isinf(score), "the score is {}. Scores must be finite: clip them first.", "score")
            chunk.refuse(
                np.isnan(score) & ~unusable,
                "the score is missing. If the file is cut off, copy it again. If the score was merely low, "
                "remove the row and pass recordings=.",
            )
        if self._source.run and self._source.window:
            unusable = length < self._source.window / 2
            self.remainders += int(unusable.sum())
        return np.where(unusable, np.nan, score) if unusable.any() else score


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _species_name(value: Any) -> str:
    """Spaces and accents are typed in several ways, which must not split a species in two."""
    return unicodedata.normalize("NFC", " ".join(_text(value).split()))


def _within(values: Floats, low: float, high: float) -> bool:
    return not len(values) or bool(low <= values.min() and values.max() <= high)
