"""The one way in: check each plain chunk, and turn its names and covariates into codes."""

import datetime
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from calldensity.advice import QuestionsError, ask, option
from calldensity.arrays import Array, Bools, Floats, Ints, places, run_heads, run_lengths
from calldensity.scores.covariates import compact, typed
from calldensity.scores.formats.format import (
    CODE,
    DROPPED,
    PROJECTS,
    SCIENTIFIC,
    SETTINGS,
    SILENT,
    UNREADABLE,
)
from calldensity.scores.formats.sources import Source
from calldensity.scores.options import MAX_BLOCKS, MAX_RECORDING_ROWS, MAX_SECONDS, PLAIN_COLUMNS
from calldensity.scores.species import SpeciesNames, identify
from calldensity.scores.store import Pile, RowArrays
from calldensity.scores.times import (
    SHORTEST_GAP_S,
    Spans,
    name_walls,
    parse_times,
    past_the_hour,
    to_seconds,
    zone,
)
from calldensity.tables import Chunk, as_text, parse_numbers
from calldensity.tables.cells import ROW_BITS, tidy
from calldensity.tables.headings import candidates, which_column

TARGET = "target"
_HIDDEN = (SILENT, DROPPED, UNREADABLE, SCIENTIFIC, CODE, "label")
_LIKE_START = re.compile(r"(?i)start|begin|offset|onset")
_LIKE_SECONDS = re.compile(r"(?i)time|stamp|position|(^|[_ (.])(t|s|secs?|seconds?|ms)\)?$")
_CLASSIFIER = re.compile(r"(?i)(birdnet|hawkears|perch|opensoundscape)(-analyzer)?[ _-]?v?[\d.]*")
_VERDICT = re.compile(
    r"(?i)|-?[012](\.0)?|y(es)?|no?|t(rue)?|f(alse)?|u(nsure|ncertain)?|na|\?|(posi|nega)tive"
)


def _codes(column: "pd.Series[Any]") -> Array:
    """Small integers that are equal where the values are, with -1 for a blank."""
    if isinstance(column.array, pd.Categorical):
        return column.array.codes
    try:
        return pd.factorize(column)[0]
    except (TypeError, NotImplementedError):
        raise ValueError(
            f"The column {column.name!r} holds lists or the like, which are no covariate. Drop it, or name "
            f"the ones to keep with {option('covariates')}."
        ) from None


def _kinds(first: Array, *others: Array) -> tuple[Array, Ints]:
    """Number the combinations of some `_codes`: the kind of each row, and the first row of each kind.

    >>> _kinds(np.array([3, 1, 3, 3]), np.array([0, 0, 0, 1]))
    (array([0, 1, 0, 2], dtype=int32), array([0, 1, 3]))
    """
    kind, row, repeats = _kinds_of_runs(first, *others)
    return kind if repeats is None else kind.repeat(repeats), row


def _kinds_of_runs(first: Array, *others: Array) -> tuple[Array, Ints, Ints | None]:
    """As `_kinds`. But if equal rows come in runs: the kind of each run and, last, the runs' lengths."""
    sample = slice(2**12)
    if 4 * len(run_heads(first[sample], *(codes[sample] for codes in others))) < len(first[sample]):
        heads = run_heads(first, *others)
        kind, row = _kinds(first[heads], *(codes[heads] for codes in others))
        return kind, heads[row], run_lengths(heads, len(first))
    row = np.full(int(first.max(initial=0)) + 2, -1)
    row[first[::-1]] = np.arange(len(first) - 1, -1, -1)
    kind, row = (np.cumsum(row >= 0, dtype=np.int32) - 1)[first], row[row >= 0]
    for codes in others:
        if (codes[row][kind] != codes).any():
            kind, row = _kinds(pd.factorize((kind.astype(np.int64) << 32) + codes)[0])
    return kind, row, None


class _Numbers(defaultdict[Any, int]):
    """Codes from 0, in the order in which the keys stream past."""

    def __init__(self) -> None:
        super().__init__(count().__next__)

    def of(self, keys: Iterable[Hashable]) -> Array:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


def _tidied(column: "pd.Series[Any]") -> list[Any]:
    """With None for blanks."""
    values = zip(column.tolist(), column.isna().tolist(), strict=True)
    return [None if blank else tidy(one) if isinstance(one, str) else one for one, blank in values]


class BadRow(NamedTuple):
    """The first of some rows, and `where` they all are."""

    where: str
    file: int
    start: float
    length: float


class Ingest:
    """Everything learned from a source's chunks. `pile_up` passes the rows themselves on.

    A *part* is the rows of one file that share every covariate and, where rows carry times, an hour. A row
    that is no usable window (unreadable audio, a short remainder) keeps its place, with score NaN.
    `prefix` is a column to put in front of the file's name, where names repeat.
    """

    def __init__(self, source: Source, prefix: str | None) -> None:
        self.source, self.options, self.prefix = source, source.options, prefix
        self.zone: datetime.tzinfo | None = zone(self.options.timezone) if self.options.timezone else None
        self.columns: list[str] = []
        """The covariates, and then time if the rows have it."""
        self.varying: set[str] = set()
        """Columns added to a tool's table that describe the row and not the recording."""
        self.silent: dict[str, int] = {}
        """The recordings that a row marks as silent, with the number of its table."""
        self.dropped: set[str] = set()
        """The recordings with rows of another classifier, or under the user's cut-off."""
        self.listing_tables: set[int] = set()
        self.positional = self.dates_only = False
        self.unusable = 0
        self._files, self._tables, self._file_rows = _Numbers(), list[Array](), np.zeros(0)
        self._backslashed: dict[int, str] = {}
        self._class_names: dict[str, set[str]] = defaultdict(set)
        # A part is a file and a label, which is a set of values of the `columns`.
        self._spellings, self._labels, self._parts = _Numbers(), _Numbers(), _Numbers()
        self._types: dict[str, Any] = {}
        self._began, self._leads = np.empty(0), list[pd.DataFrame]()
        self._rows_so_far: dict[int, int] = defaultdict(int)

    def pile_up(self) -> Pile:
        """Read the source, and settle `files`, `names`, and each part's file, covariates and time."""
        pile = Pile(rows for _, rows in self._stream())
        for name, values in self._class_names.items():
            if len(classes := sorted(value for value in values if not _VERDICT.fullmatch(value))) > 1:
                raise ask(
                    f"There is no species column, but {name!r} holds {classes[0]!r} and {classes[1]!r}.",
                    {
                        "it names what was scored": option(columns={"species": name}),
                        "all are of one species": option(columns={"species": ""}),
                    },
                )
        self.files = list(self._files)
        for code, name in self._backslashed.items():
            self.files[code] = name
        self.table_of_file = np.concatenate([np.empty(0, np.int64), *self._tables])
        parts = np.fromiter(self._parts, np.int64) if self.columns else np.arange(len(self.files)) << 32
        self.part_file, self.covariates = (parts >> 32).astype(np.int32), self._covariates(parts & 0xFFFFFFFF)
        self.began = self._began if len(self._began) else np.full(len(parts), np.nan)
        self.clock = Spans.whole(np.empty(0))
        """Of each file, wherever its rows' times run on anew."""
        if self._leads:
            file, lead, start = pd.concat(self._leads).sort_values(["file", "start"]).to_numpy(float).T
            self.clock = Spans(file.astype(np.int64), start, start + lead)

        def files_of(spellings: list[int]) -> Iterator[Ints]:
            for bucket in pile.buckets:
                rows = pile.read(bucket, ("species", "part"))
                own = np.isin(rows["species"], spellings)
                yield np.unique([rows["species"][own], self.part_file[rows["part"][own]]], axis=1)

        self.species_of, listed, aliases, scientific, self.notes = identify(list(self._spellings), files_of)
        nameless = not listed and self.source.format.name == "long" and "species" not in self.source.columns
        own = self.source.run.scientific if self.source.run else {}
        aliases |= {name: {other} for name, other in own.items()}
        self.names = SpeciesNames(
            listed, aliases, self.options.species or [TARGET] * nameless, scientific | own
        )
        return pile

    def find(self, bad: RowArrays) -> BadRow:
        """Some rows by their species, file and start, for which the source is read again."""
        wanted = pd.MultiIndex.from_arrays([bad["species"], bad["file"], bad["start"]])
        found = []
        for chunk, rows in Ingest(self.source, self.prefix)._stream():
            table = pd.DataFrame(rows, chunk.table.index)[np.isin(rows["file"], bad["file"])]
            keys = table[["species", "file", "start"]].assign(species=self.species_of[table["species"]])
            found.append(table[pd.MultiIndex.from_frame(keys).isin(wanted)])
        table = pd.concat(found).sort_index()
        file, start, length = (table[name].iloc[0] for name in ("file", "start", "length"))
        return BadRow(self.source.origins.name(table.index), file, start, length)

    def _stream(self) -> Iterator[tuple[Chunk, RowArrays]]:
        bar = tqdm(desc="Reading scores", unit=" rows", unit_scale=True, delay=2, leave=False, disable=None)
        with bar:
            for chunk in map(self._scored, self.source.chunks()):
                if len(chunk.table):
                    yield chunk, self._rows(chunk)
                    bar.update(len(chunk.table))

    def _scored(self, chunk: Chunk) -> Chunk:
        """Without the rows that only show that their recording was analysed."""
        if SILENT in chunk.table and (silent := chunk.table[SILENT].to_numpy(bool)).any():
            marks, chunk = chunk.where(silent), chunk.where(~silent)
            self.silent |= zip(self._file_names(marks), marks.tables.tolist(), strict=True)
        dropped = np.asarray(chunk.table.get(DROPPED, False), bool)
        if self.options.cutoff is not None:
            dropped = dropped | (chunk.numbers("score") < self.options.cutoff)
        if dropped.any():
            if "start" not in chunk.table:
                raise ValueError(f"{option('cutoff')} needs a start column, to place the rows that stay.")
            marks, chunk = chunk.where(dropped), chunk.where(~dropped)
            self.dropped.update(self._file_names(marks).unique())
            self.listing_tables.update(np.unique(marks.tables).tolist())
        return chunk

    def _rows(self, chunk: Chunk) -> RowArrays:
        ours = (*PLAIN_COLUMNS, *_HIDDEN, *(self.options.covariates or ()))
        for name in (name for name in chunk.table.columns.tolist() if name not in ours):
            if name in SETTINGS or _names_classifiers(chunk.table[name]):
                # A file of settings and a column spell the model differently.
                key = f"{name} column" if name in ("model", "version", "classifier") else name
                for line, value in as_text(chunk.table[name].drop_duplicates().head(100)).items():
                    self.source.settings.add(key, value, chunk.origins.name(np.array(line)))
        species, (file, part, times) = self._encode_species(chunk), self._encode_parts(chunk)
        start, length = self._windows(chunk, file, species)
        if times is not None:
            # The clock runs ahead of the file by a constant, until the next gap.
            leads = pd.DataFrame({"file": file, "lead": (times - start).round(3), "start": start})
            if not (self.source.run or self.positional or self.options.place is not None):
                leads = leads[leads["lead"].diff() > SHORTEST_GAP_S]  # enough to time the clips
            self._leads.append(leads.groupby(["file", "lead"], as_index=False).min())
        score, codes = self._scores(chunk, length), {"species": species, "file": file, "part": part}
        return codes | {"start": start, "length": length.astype(np.float32), "score": score}

    def _encode_species(self, chunk: Chunk) -> Array:
        table, names = chunk.table, ("species", SCIENTIFIC, CODE)
        if "species" not in table:
            told = self.options.covariates is not None or "species" in self.options.columns
            for name in () if told else candidates("species", table.columns):
                self._class_names[name].update(as_text(table[name].drop_duplicates()[:100]).str.strip())
            return self._spellings.of([(TARGET, "", "")]).repeat(len(table))
        kind, row = _kinds(*(_codes(table[name]) for name in names if name in table))
        columns = (
            as_text(table[name].iloc[row]).tolist() if name in table else [""] * len(row) for name in names
        )
        found = [(tidy(name), tidy(latin), tidy(code)) for name, latin, code in zip(*columns, strict=True)]
        if (blank := np.array([not name for name, _, _ in found])).any():
            chunk.refuse(blank[kind], "the species is blank. Name it, or remove the row.")
        return self._spellings.of(found).take(kind)

    def _settle_columns(self, chunk: Chunk) -> None:
        table, wanted = chunk.table, self.options.covariates
        reserved = (
            {*PLAIN_COLUMNS, *SETTINGS, *_HIDDEN} - {"site"} - ({*SETTINGS, "label"} & {*(wanted or ())})
        )
        names = sorted({*table.columns.tolist()} - reserved)
        if unknown := [name for name in wanted or () if name not in names]:
            raise ValueError(f"{option('covariates')} names {unknown[0]!r}, which is not among {names}.")
        names = [name for name in names if wanted is None or name in (*wanted, *self._places)]
        columns = names + ["time"] * ("time" in table)
        if not self._files:
            self.columns = columns
            self._types = {name: None if chunk.text else table[name].dtype for name in table if name in names}
        if columns != self.columns:
            raise ValueError(
                f"{chunk.origins.name(table.index[:1])}: the covariates here are {columns}, but "
                f"{self.columns} before. Give every file the same, or choose with {option('covariates')}."
            )

    @property
    def _places(self) -> set[str]:
        return {"site", self.options.site_column, *PROJECTS}

    def _encode_parts(self, chunk: Chunk) -> tuple[Array, Array, Floats | None]:
        """The file, part and Unix time of each row. The work on names is done on one row of each kind."""
        self._settle_columns(chunk)
        table, times = chunk.table, None
        files = [_codes(table["file"]) if "file" in table else np.zeros(len(table), np.int8)]
        files += [chunk.tables - chunk.tables.min()] if len(chunk.origins.titles) > 1 else []
        if "time" in table:
            times, hours = self._times(chunk)
            table = table.assign(time=hours)
        codes = {name: _codes(table[name]) for name in self.columns if name not in self.varying}
        for name in self.source.added & set(codes) - self._places:
            if len(_kinds(*files, codes[name])[1]) > len(_kinds(*files)[1]):
                self.varying.add(name)
                del codes[name]
        kind, row, repeats = _kinds_of_runs(*files, *codes.values())

        def of_rows(values: Array) -> Array:
            return values.take(kind) if repeats is None else values.take(kind).repeat(repeats)

        few = chunk.holding(table[[name for name in ("file", *self.columns) if name in table]].take(row))
        names = self._file_names(few).tolist()
        if "" in names:
            chunk.refuse(of_rows(np.array(names) == ""), "the file is blank. Is the table cut off?")
        file = self._encode_files(names, few.tables, np.bincount(kind, repeats))
        if not self.columns:
            return (file := of_rows(file)), file, None
        label, first = _kinds(np.zeros(len(row), np.int8), *(own[row] for own in codes.values()))
        values = (
            _tidied(few.table[name].iloc[first]) if name in codes else [None] * len(first)
            for name in self.columns
        )
        label = self._labels.of(zip(*values, strict=True))[label]
        part = of_rows(self._parts.of((file.astype(np.int64) << 32 | label).tolist()))
        if len(self._parts) > MAX_BLOCKS:
            raise ValueError(
                f"The columns {self.columns} split the windows into more than {MAX_BLOCKS:,} blocks, "
                f"which is the limit. Keep only those to group by, with {option('covariates')}."
            )
        if times is not None:
            self._began = np.append(self._began, np.full(len(self._parts) - len(self._began), np.nan))
            np.fmin.at(self._began, part, times)
        return of_rows(file), part, times

    def _file_names(self, chunk: Chunk) -> "pd.Series[str]":
        names = self.source.files(chunk)
        return names.mask(names != "", chunk.words(self.prefix) + "/" + names) if self.prefix else names

    def _encode_files(self, names: list[str], tables: Ints, rows: Array) -> Array:
        """Slashes do not make another file. Of several spellings, the first in sorted order is shown."""
        known, slashed = len(self._files), bool(self._backslashed) or "\\" in "".join(names)
        file = self._files.of([name.replace("\\", "/") for name in names] if slashed else names)
        for code, name in zip(file.tolist(), names, strict=True) if slashed else ():
            if code >= known or code in self._backslashed:
                self._backslashed[code] = min(name, self._backslashed.get(code, name))
        if len(self._files) > MAX_BLOCKS:
            raise ValueError(f"The scores name more than {MAX_BLOCKS:,} recordings, which is the limit.")
        self._tables.append(tables[file >= known][np.unique(file[file >= known], return_index=True)[1]])
        self.listing_tables.update(pd.unique(tables).tolist())
        self._file_rows = np.append(self._file_rows, np.zeros(len(self._files) - known))
        np.add.at(self._file_rows, file, rows.astype(float))
        if self._file_rows[file].max() > MAX_RECORDING_ROWS:
            raise ValueError(
                f"One recording has more than {MAX_RECORDING_ROWS:,} scores, which is the limit. "
                "Add a file column that splits it, by day for instance."
            )
        return file

    def _times(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Each row's Unix time, and that of the start of its local hour."""
        column, clock = chunk.table["time"], zone(self.options.clock or self.options.timezone or "UTC")
        times = parse_times(column, clock, self.options)
        if not pd.api.types.is_datetime64_any_dtype(column):
            words = chunk.words("time")
            if (bad := (times.isna() & ~words.isin(["", "NA"])).to_numpy(bool)).any():
                answers = {"it holds seconds into the recording": option(columns={"start": "time"})}
                raise ask(
                    f"{chunk.origins.name(words.index[bad])}: time is "
                    f"{words[bad].iloc[0]!r}, and not a time such as 2023-05-18 06:30:00.",
                    ({} if "start" in chunk.table else answers)
                    | {"leave it out": option(columns={"time": ""})},
                )
            if not words.str.contains(r":|T\d").any():
                # Dates alone would put every window at midnight.
                times = times.mask(
                    ~np.isnan(name_walls(self._file_names(chunk))) & bool(self.options.timezone)
                )
                self.dates_only |= bool(times.notna().any())
        local = self.zone = self.zone or times.dt.tz or clock
        seconds = to_seconds(times)
        return seconds, np.rint(seconds - past_the_hour(seconds, local))

    def _covariates(self, label: Ints) -> pd.DataFrame:
        columns = {}
        for name, dtype in self._types.items():
            if name not in self.varying:
                at = self.columns.index(name)
                codes, distinct = pd.factorize(
                    np.array([one[at] for one in self._labels], object), use_na_sentinel=False
                )
                values = pd.Series(distinct, dtype=object, name=name)
                if dtype is None:
                    values = typed(values, name in ("site", self.options.site_column))
                ordered = getattr(dtype, "ordered", False)
                columns[name] = compact(values.astype(dtype) if ordered else values).array.take(codes[label])
        return pd.DataFrame(columns, index=range(len(label)))

    def _windows(self, chunk: Chunk, file: Array, species: Array) -> tuple[Floats, Floats]:
        options = self.options
        if "start" not in chunk.table:
            self._refuse_other_starts(chunk, file)
            self.positional, position = True, self._positions(file, species)
            if chunk.text and len(self.source.columns) == 1:
                self._refuse_blanks(chunk, position == 0)
            start = position * float(options.hop or options.window or 1)
            return np.asarray(start.round(6), np.float64), np.full(len(start), options.window or np.nan)
        start = chunk.numbers("start")
        if not (start.min() >= 0 and start.max() <= MAX_SECONDS):
            problem = f"start is {{}}. Give seconds into the recording, from 0 to {MAX_SECONDS:,}."
            chunk.refuse(~((start >= 0) & (start <= MAX_SECONDS)), problem, "start")
        if "end" not in chunk.table:
            window = options.window or self.source.format.window or np.nan
            if self.source.format.name == "perch-hoplite":
                start = _unrounded(chunk, start, options.hop or window)
            return start, np.full(len(start), window)
        length = chunk.numbers("end") - start
        if not (length.min() >= 1e-6 and length.max() <= MAX_SECONDS):
            chunk.refuse(~(length >= 1e-6), "end is {}, which is not after the start.", "end")
            chunk.refuse(length > MAX_SECONDS, f"end is {{}}; the limit is {MAX_SECONDS:,} seconds.", "end")
        return start, length

    def _refuse_blanks(self, chunk: Chunk, first: Bools) -> None:
        """In a lone column, a blank score is an empty row, and would move every later window."""
        lines = chunk.table.index.to_numpy()
        step = np.diff(lines, prepend=lines[0])
        for at in np.flatnonzero(first).tolist():
            table, row = divmod(int(lines[at]), 1 << ROW_BITS)
            step[at] = row - header.line if (header := self.source.results[table].shape.header) else 0
        # Some programs write an empty row after every row.
        usual = step[step > 0].min(initial=2)
        chunk.refuse(step > usual, "the row above is empty. Give its score, or remove it.")

    def _refuse_other_starts(self, chunk: Chunk, file: Array) -> None:
        """Rows stand for consecutive windows only if no column, by its name or its values, places them."""
        if "end" in chunk.table:
            raise QuestionsError(
                [which_column("start", self.columns, "The scores' table, which has an end,")]
            )
        follows = file[1:] == file[:-1]
        for name in () if "start" in self.options.columns else chunk.table.columns:
            alike = bool(_LIKE_START.search(name))
            if name in self.columns and name != "time" and self.options.covariates is None and follows.any():
                numbers, bad = parse_numbers(chunk.table[name])
                steps = np.diff(numbers)[follows]
                climbs = len(steps) > 2 and (steps > 0).all() and np.ptp(steps) > 0.4 * steps.min()
                named = _LIKE_SECONDS.search(name) and not bad.any() and (steps != 0).any()
                alike = alike or bool(named or (climbs and (self.options.window or self.options.hop)))
            if alike:
                end = dict(zip(["end"], candidates("end", {*self.columns} - {name}), strict=False))
                answers = {
                    "it does": option(columns={"start": name, **end}),
                    "it does not": option(columns={"start": ""}),
                }
                raise ask(
                    f"The scores have no start column. Does {name!r} hold times into the recording?", answers
                )

    def _positions(self, file: Array, species: Array) -> Ints:
        kind, row = _kinds(file, species)
        sizes, keys = np.bincount(kind), (species[row].astype(np.int64) << 32 | file[row]).tolist()
        before = np.array([self._rows_so_far[key] for key in keys], np.int64)
        self._rows_so_far.update(zip(keys, (before + sizes).tolist(), strict=True))
        positions = np.empty(len(kind), np.int64)
        positions[np.argsort(kind, kind="stable")] = np.repeat(before, sizes) + places(sizes)
        return positions

    def _scores(self, chunk: Chunk, length: Floats) -> Floats:
        score, run = chunk.numbers("score"), self.source.run
        unusable = np.asarray(chunk.table.get(UNREADABLE, False), bool)
        if not np.isfinite(score).all():
            chunk.refuse(np.isinf(score), "the score is {}. Scores must be finite: clip them first.", "score")
            chunk.refuse(
                np.isnan(score) & ~unusable,
                "the score is missing. If the file is cut off, copy it again. If the score was merely low, "
                f"remove the row and pass {option('recordings')}.",
            )
        unusable = length < run.window / 2 if run and run.window else unusable
        self.unusable += int(unusable.sum())
        return np.where(unusable, np.nan, score) if unusable.any() else score


def _names_classifiers(column: "pd.Series[Any]") -> bool:
    if not _CLASSIFIER.fullmatch(str(column.iloc[0])):
        return False
    return sum(bool(_CLASSIFIER.fullmatch(str(value))) for value in column.unique()[:100]) > 1


def _unrounded(chunk: Chunk, start: Floats, hop: float) -> Floats:
    """Undo the half-precision numbers in which hoplite kept its offsets before version 1.0."""
    with np.errstate(over="ignore"):
        half, true = start.astype(np.float16), (np.rint(start / hop) * hop).round(6)
        moved = (true.astype(np.float16) == half) & (np.abs(true - start) > 0.05)
        if not (moved.any() and np.allclose(half, start, rtol=2e-4)):
            return start
        chunk.refuse(
            np.spacing(half) > hop,
            "the offset {} was rounded by hoplite (to float16) and could be either of two windows. Embed the "
            "audio again with perch-hoplite 1.0 or later, or in shorter files.",
            "start",
        )
    return np.where(moved, true, start)
