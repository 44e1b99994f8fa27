"""The one way in: check each plain chunk, and turn its names and covariates into codes."""

import datetime
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from tqdm import tqdm

from calldensity.advice import QuestionsError, ask, option
from calldensity.arrays import Array, Bools, Floats, Ints, places, run_heads, run_lengths
from calldensity.scores.covariates import compact, typed
from calldensity.scores.formats.known import CODE, DROPPED, PROJECTS, SCIENTIFIC, SETTINGS, SILENT, UNREADABLE
from calldensity.scores.formats.sources import UNNAMED, Source
from calldensity.scores.options import MAX_BLOCKS, MAX_RECORDING_ROWS, MAX_SECONDS, PLAIN_COLUMNS, Options
from calldensity.scores.species import SpeciesNames, Spelling, identify
from calldensity.scores.store import Pile, RowArrays
from calldensity.scores.times import name_walls, parse_times, past_the_hour, to_seconds, zone
from calldensity.tables import Chunk, as_text, parse_numbers
from calldensity.tables.cells import tidy
from calldensity.tables.headings import candidates, which_column

TARGET = "target"
_HIDDEN = (SILENT, DROPPED, UNREADABLE, SCIENTIFIC, CODE, "label")
_LIKE_START = re.compile(r"(?i)start|begin|offset|onset")
_LIKE_SECONDS = re.compile(r"(?i)time|stamp|position|(^|[_ (.])(t|s|secs?|seconds?|ms)\)?$")
_CLASSIFIER = re.compile(r"(?i)(birdnet|hawkears|perch|opensoundscape)(-analyzer)?[ _-]?v?[\d.]*")
_VERDICT = re.compile(
    r"(?i)|-?[012](\.0)?|y(es)?|no?|t(rue)?|f(alse)?|u(nsure|ncertain)?|na|\?|(posi|nega)tive"
)
# A HARP's clock jumps a little from record to record even when it runs on.
_SHORTEST_GAP_S = 0.5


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


class _Codebook:
    """Codes from 0 for 64-bit keys, as they stream past."""

    def __init__(self) -> None:
        self._keys, self._codes = np.empty(0, np.int64), np.empty(0, np.int32)

    def __len__(self) -> int:
        return len(self._keys)

    def keys(self) -> Ints:
        return self._keys[np.argsort(self._codes)]

    def encode(self, keys: Ints) -> tuple[Array, Ints]:
        """The code of each key, and where each new code first occurs."""
        distinct, row, local = np.unique(keys, return_index=True, return_inverse=True)
        at = np.searchsorted(self._keys, distinct)
        known = at < len(self._keys)
        known[known] = self._keys[at[known]] == distinct[known]
        codes, new = np.empty(len(distinct), np.int32), np.flatnonzero(~known)
        codes[known] = self._codes[at[known]]
        arriving = new[np.argsort(row[new])]
        codes[arriving] = np.arange(len(self), len(self) + len(new))
        self._keys = np.insert(self._keys, at[new], distinct[new])
        self._codes = np.insert(self._codes, at[new], codes[new])
        return codes[local], row[arriving]


_STATED = {
    "model": "model",
    "model_name": "model",
    "model_version": "version",
    "version": "version",
    "classifier": "custom classifier",
    "sensitivity": "sensitivity",
    "overlap": "overlap",
    "min_conf": "minimum confidence",
}


class RunSettings:
    """The one value of each setting of a classifier, from columns and from the files beside its results."""

    def __init__(self, runs: dict[str, dict[str, str]], cutoff: float | None) -> None:
        self._values, self._cutoff = dict[str, tuple[str | float, str]](), cutoff
        for place, settings in runs.items():
            for name, value in settings.items():
                self._add(name, value, place)

    def number(self, name: str) -> float | None:
        value = self._values.get(name, [None])[0]
        return value if isinstance(value, float) else None

    def described(self) -> list[str]:
        """Those that a methods section states, such as "sensitivity 1"."""
        values = {name.removesuffix(" column"): value for name, (value, _) in self._values.items()}
        words = {name: f"{v:g}" if isinstance(v, float) else v for name, v in values.items() if v != ""}
        return [f"{title} {words[name]}" for name, title in _STATED.items() if name in words]

    def take(self, chunk: Chunk, name: str) -> None:
        few = chunk.holding(chunk.table[[name]].iloc[_kinds(_codes(chunk.table[name]))[1][:100]])
        # A file of settings and a column spell the model differently.
        key = f"{name} column" if name in ("model", "version", "classifier") else name
        for line, value in few.words(name).items():
            self._add(key, value, chunk.origins.name(np.array([line])))

    def _add(self, name: str, text: str, place: str) -> None:
        value: str | float = text.strip().replace("\\", "/").rpartition("/")[2]
        if value in ("None", "NA"):
            value = ""
        elif re.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", str(value)):
            value = round(float(str(value).replace(",", ".")), 6)
        cut = name in ("min_conf", "min_confidence")
        if cut and isinstance(value, float):
            value = max(value, float(self._cutoff or 0))
        first, where = self._values.setdefault(name, (value, place))
        if value == first:
            return
        problem = (
            f"These scores come from runs with different settings: {name.split()[0]} is {first!r} in "
            f"{where}, but {value!r} in {place}. Their scores cannot be compared."
        )
        if cut and isinstance(value, float) and isinstance(first, float):
            raise ask(problem, {"use the higher cut-off throughout": option(cutoff=max(first, value))})
        raise ValueError(
            f"{problem} Run the classifier again with one set of settings, or read each run on its own. If "
            f"this is a column of yours and no setting, name it in {option('covariates')}."
        )


class Ingest:
    """Everything learned from a source's chunks. `pile_up` passes the rows themselves on.

    A *part* is the rows of one file that share every covariate and, where rows carry times, an hour. A row
    that is no usable window (unreadable audio, a short remainder) keeps its place, with score NaN.
    `prefix` is a column to put in front of the file's name, where names repeat.
    """

    def __init__(self, source: Source, options: Options, prefix: str | None) -> None:
        self.source, self.options, self.prefix = source, options, prefix
        self.settings = RunSettings(source.settings, options.cutoff)
        self.zone: datetime.tzinfo | None = zone(options.timezone) if options.timezone else None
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
        self.unreadable_rows = self.remainders = 0
        self._files, self._names, self._tables = _Codebook(), list["pd.Series[str]"](), list[Array]()
        self._backslashed: dict[int, str] = {}
        self._file_rows = np.zeros(0, np.int32)
        self._spellings: dict[Spelling, int] = {}
        self._class_names: dict[str, set[str]] = defaultdict(set)
        self._values: dict[str, dict[Any, int]] = defaultdict(dict)
        self._types: dict[str, Any] = {}
        # Each book pairs the code so far with one more column's, so that the last one numbers the parts.
        self._pairs: list[_Codebook] | None = None
        self._began = np.empty(0)
        self._leads: list[pd.DataFrame] = []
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
        self.files: list[str] = [name for names in self._names for name in names.tolist()]
        for code, name in self._backslashed.items():
            self.files[code] = name
        self.table_of_file = np.concatenate([np.empty(0, np.int64), *self._tables])
        self.part_file, self.covariates, self.began = self._parts()

        def files_of(spellings: list[int]) -> Iterator[Ints]:
            for bucket in pile.buckets:
                rows = pile.read(bucket, ("species", "part"))
                own = np.isin(rows["species"], spellings)
                yield np.unique([rows["species"][own], self.part_file[rows["part"][own]]], axis=1)

        self.species_of, listed, aliases, scientific, self.notes = identify(list(self._spellings), files_of)
        nameless = not listed and self.source.format.name == "long" and "species" not in self.source.columns
        self.names = SpeciesNames(
            listed,
            {**aliases, **self.source.scientific},
            self.options.species or [TARGET] * nameless,
            scientific | {name: min(own) for name, own in self.source.scientific.items()},
        )
        return pile

    def refuse(
        self, bad: RowArrays, problem: Callable[[dict[str, Any]], str], error: type = ValueError
    ) -> NoReturn:
        """Name some rows by their species, file and start, for which the source is read again."""
        wanted = pd.MultiIndex.from_arrays([bad["species"], bad["file"], bad["start"]])
        found = []
        for chunk, rows in Ingest(self.source, self.options, self.prefix)._stream():
            table = pd.DataFrame(rows, chunk.table.index)[np.isin(rows["file"], bad["file"])]
            keys = table[["species", "file", "start"]].assign(species=self.species_of[table["species"]])
            found.append(table[pd.MultiIndex.from_frame(keys).isin(wanted)])
        table = pd.concat(found).sort_index()
        first = {str(name): column.iloc[0] for name, column in table.items()}
        raise error(f"{self.source.origins.name(table.index.to_numpy())}: {problem(first)}")

    def gaps(self) -> tuple[Ints, Floats]:
        """The file and second at which recording resumes after each gap that the rows' times show, sorted."""
        if not (self._leads and (self.source.run or self.positional)):
            return np.empty(0, np.int64), np.empty(0)
        # The clock runs ahead of the file by a constant, until the next gap.
        rows = pd.concat(self._leads).sort_values(["file", "start"])
        file = rows["file"].to_numpy(np.int64)
        resumes = rows["lead"].diff().abs().to_numpy() >= _SHORTEST_GAP_S + self.positional
        resumes[run_heads(file)] = False
        return file[resumes], rows["start"].to_numpy()[resumes]

    def clock_settings(self) -> tuple[Ints, Floats, Floats]:
        """The file, second and Unix time of each row from which the rows' times run on anew."""
        rows = pd.concat(
            self._leads or [pd.DataFrame(columns=["file", "lead", "start"], dtype=float)]
        ).dropna()
        return (
            rows["file"].to_numpy(np.int64),
            rows["start"].to_numpy(),
            (rows["start"] + rows["lead"]).to_numpy(),
        )

    def _stream(self) -> Iterator[tuple[Chunk, RowArrays]]:
        with tqdm(
            desc="Reading scores", unit=" rows", unit_scale=True, delay=2, leave=False, disable=None
        ) as bar:
            for chunk in self.source.chunks():
                if SILENT in chunk.table and (silent := chunk.table[SILENT].to_numpy(bool)).any():
                    marks = chunk.holding(chunk.table[silent])
                    self.silent |= zip(self._file_names(marks), marks.tables.tolist(), strict=True)
                    chunk = chunk.holding(chunk.table[~silent])
                dropped = np.zeros(len(chunk.table), bool) | np.asarray(chunk.table.get(DROPPED, False))
                if self.options.cutoff is not None:
                    dropped |= chunk.numbers("score") < self.options.cutoff
                if dropped.any():
                    if "start" not in chunk.table:
                        raise ValueError(
                            f"{option('cutoff')} needs a start column, to place the rows that stay."
                        )
                    marks = chunk.holding(chunk.table[dropped])
                    self.dropped.update(self._file_names(marks).unique())
                    self.listing_tables.update(np.unique(marks.tables).tolist())
                    chunk = chunk.holding(chunk.table[~dropped])
                if len(chunk.table):
                    yield chunk, self._rows(chunk)
                    bar.update(len(chunk.table))

    def _rows(self, chunk: Chunk) -> RowArrays:
        for name, column in chunk.table.items():
            is_setting = name in SETTINGS or (name not in PLAIN_COLUMNS and _names_classifiers(column))
            if is_setting and name not in (self.options.covariates or ()):
                self.settings.take(chunk, str(name))
        species, (file, part, times) = self._encode_species(chunk), self._encode_parts(chunk)
        start, length = self._windows(chunk, file, species)
        if times is not None:
            leads = pd.DataFrame({"file": file, "lead": (times - start).round(3), "start": start})
            if not (self.source.run or self.positional or self.options.place is not None):
                leads = leads[leads["lead"].diff() > _SHORTEST_GAP_S]  # enough to time the clips
            self._leads.append(leads.groupby(["file", "lead"], as_index=False).min())
        codes = {"species": species, "file": file, "part": part}
        return codes | {
            "start": start,
            "length": length.astype(np.float32),
            "score": self._scores(chunk, length),
        }

    def _encode_species(self, chunk: Chunk) -> Array:
        table = chunk.table
        if "species" not in table:
            told = self.options.covariates is not None or "species" in self.options.columns
            for name in () if told else candidates("species", table.columns):
                self._class_names[name].update(as_text(table[name].drop_duplicates()[:100]).str.strip())
            return np.full(
                len(table), self._spellings.setdefault((TARGET, "", ""), len(self._spellings)), np.int32
            )
        names = ("species", SCIENTIFIC, CODE)
        kind, row = _kinds(*(_codes(table[name]) for name in names if name in table))
        columns = (as_text(table[name].iloc[row]) if name in table else [""] * len(row) for name in names)
        found = [(tidy(name), tidy(latin), tidy(code)) for name, latin, code in zip(*columns, strict=True)]
        if not all(name for name, _, _ in found):
            blank = np.array([not name for name, _, _ in found])[kind]
            chunk.refuse(blank, "the species is blank. Name it, or remove the row.")
        return np.array([self._spellings.setdefault(one, len(self._spellings)) for one in found], np.int32)[
            kind
        ]

    def _covariates(self, chunk: Chunk) -> list[str]:
        wanted = self.options.covariates
        reserved = {*PLAIN_COLUMNS, *SETTINGS, *_HIDDEN} - {"site"}
        reserved -= {*SETTINGS, "label"} & {*(wanted or ())}
        names = sorted(str(name) for name in chunk.table if name not in reserved)
        if wanted is None:
            return names
        if unknown := [name for name in wanted if name not in names]:
            raise ValueError(f"{option('covariates')} names {unknown[0]!r}, which is not among {names}.")
        return [
            name for name in names if name in wanted or name in ("site", self.options.site_column, *PROJECTS)
        ]

    def _encode_parts(self, chunk: Chunk) -> tuple[Array, Array, Floats | None]:
        """The file, part and Unix time of each row. The work on names is done on one row of each kind."""
        table, covariates = chunk.table, self._covariates(chunk)
        columns = [*covariates, *["time"] * ("time" in table)]
        if self._pairs is None:
            self.columns, self._pairs = columns, [_Codebook() for _ in columns]
            self._types = {
                name: None if chunk.text else table[name].dtype for name in table if name in covariates
            }
        if columns != self.columns:
            raise ValueError(
                f"{chunk.origins.name(table.index[:1].to_numpy())}: the covariates here are {columns}, but "
                f"{self.columns} before. Give every file the same, or choose with {option('covariates')}."
            )
        file = _codes(table["file"]) if "file" in table else np.zeros(len(table), np.int8)
        codes = {name: _codes(table[name]) for name in covariates if name not in self.varying}
        for name in self.source.added & set(codes) - {"site", self.options.site_column, *PROJECTS}:
            if len(_kinds(file, codes[name])[1]) > len(_kinds(file)[1]):
                self.varying.add(name)
                del codes[name]
        times, hours = self._times(chunk) if "time" in table else (None, None)
        further = [] if hours is None else [pd.factorize(hours)[0]]
        if len(chunk.origins.titles) > 1:
            further.append(chunk.tables - chunk.tables.min())
        kind, row, repeats = _kinds_of_runs(file, *codes.values(), *further)

        def of_rows(values: Array) -> Array:
            return values.take(kind) if repeats is None else values.take(kind).repeat(repeats)

        few = chunk.holding(table.filter(["file", *covariates]).iloc[row])
        names = self._file_names(few)
        if (blank := (names == "").to_numpy(bool)).any():
            chunk.refuse(of_rows(blank), "the file is blank. Is the table cut off?")
        part = file = self._encode_files(names, few.tables, np.bincount(kind, repeats))
        self.listing_tables.update(np.unique(few.tables).tolist())
        for name, book in zip(columns, self._pairs, strict=True):
            if name == "time" and hours is not None:
                code = self._encode_values(name, pd.Series(hours[row]))
            else:
                code = self._encode_values(name, few.table[name]) if name in codes else np.zeros_like(part)
            part = book.encode(part.astype(np.int64) << 32 | code)[0]
            if len(book) > MAX_BLOCKS:
                raise ValueError(
                    f"The columns {columns} split the windows into more than {MAX_BLOCKS:,} blocks, which is "
                    f"the limit. Keep only those to group by, with {option('covariates')}."
                )
        if times is not None:
            self._began = np.append(self._began, np.full(len(self._pairs[-1]) - len(self._began), np.nan))
            np.fmin.at(self._began, of_rows(part), times)
        file = of_rows(file)
        return file, of_rows(part) if columns else file, times

    def _file_names(self, chunk: Chunk) -> "pd.Series[str]":
        if "file" not in chunk.table:
            return pd.Series(UNNAMED, chunk.table.index, str)
        names = chunk.words("file")
        return names.mask(names != "", chunk.words(self.prefix) + "/" + names) if self.prefix else names

    def _encode_files(self, names: "pd.Series[str]", tables: Ints, rows: Array) -> Array:
        """Slashes do not make another file. Of several spellings, the first in sorted order is shown."""
        slashed = names.str.contains("\\", regex=False).to_numpy(bool)
        keys = names.str.replace("\\", "/", regex=False) if slashed.any() else names
        # By their hashes, since millions of names take too much memory as keys of a dictionary.
        few = (keys.iloc[first : first + 2**14].to_numpy(object) for first in range(0, len(keys), 2**14))
        file, new = self._files.encode(np.fromiter(map(hash, chain.from_iterable(few)), np.int64, len(keys)))
        if len(self._files) > MAX_BLOCKS:
            raise ValueError(f"The scores name more than {MAX_BLOCKS:,} recordings, which is the limit.")
        self._names.append(keys.iloc[new].reset_index(drop=True))
        self._tables.append(tables[new].astype(np.int32))
        if self._backslashed or slashed.any():
            first = len(self._file_rows)
            for code, name in zip(file.tolist(), names.tolist(), strict=True):
                if code >= first or code in self._backslashed:
                    self._backslashed[code] = min(name, self._backslashed.get(code, name))
        self._file_rows = np.append(self._file_rows, np.zeros(len(new), np.int32))
        np.add.at(self._file_rows, file, rows.astype(np.int32))
        if self._file_rows[file].max() > MAX_RECORDING_ROWS:
            raise ValueError(
                f"One recording has more than {MAX_RECORDING_ROWS:,} scores, which is the limit. "
                "Add a file column that splits it, by day for instance."
            )
        return file

    def _encode_values(self, name: str, column: "pd.Series[Any]") -> Ints:
        kind, row = _kinds(_codes(column))
        known, found = self._values[name], column.iloc[row]
        values = found.astype(object).where(found.notna(), None).tolist()
        keys = (tidy(value) if isinstance(value, str) else value for value in values)
        return np.array([known.setdefault(key, len(known)) for key in keys])[kind]

    def _times(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Each row's Unix time, and that of the start of its local hour."""
        column, clock = chunk.table["time"], zone(self.options.clock or self.options.timezone or "UTC")
        times = parse_times(column, clock, self.options)
        if not pd.api.types.is_datetime64_any_dtype(column):
            words = chunk.words("time")
            if (bad := (times.isna() & ~words.isin(["", "NA"])).to_numpy(bool)).any():
                answers = {"it holds seconds into the recording": option(columns={"start": "time"})}
                raise ask(
                    f"{chunk.origins.name(words.index[bad].to_numpy())}: time is "
                    f"{words[bad].iloc[0]!r}, and not a time such as 2023-05-18 06:30:00.",
                    ({} if "start" in chunk.table else answers)
                    | {"leave it out": option(columns={"time": ""})},
                )
            if not words.str.contains(r":|T\d").any():
                # Dates alone would put every window at midnight.
                times = times.mask(name_walls(self._file_names(chunk)).notna() & bool(self.options.timezone))
                self.dates_only |= bool(times.notna().any())
        local = self.zone = self.zone or times.dt.tz or clock
        seconds = to_seconds(times)
        return seconds, np.rint(seconds - past_the_hour(seconds, local))

    def _parts(self) -> tuple[Array, pd.DataFrame, Floats]:
        """For each part: its file, its covariates, and the Unix time of its first window or NaN."""
        part, codes = np.arange(len(self._pairs[-1] if self._pairs else self._files)), {}
        for name, book in zip(reversed(self.columns), reversed(self._pairs or []), strict=True):
            pair = book.keys()[part]
            part, codes[name] = pair >> 32, pair & 0xFFFFFFFF
        columns = {}
        for name, dtype in self._types.items():
            if name not in self.varying:
                values = pd.Series(list(self._values[name]), dtype=object, name=name)
                if dtype is None:
                    values = typed(values, name in ("site", self.options.site_column))
                ordered = getattr(dtype, "ordered", False)
                columns[name] = compact(values.astype(dtype) if ordered else values).array.take(codes[name])
        began = self._began if len(self._began) else np.full(len(part), np.nan)
        return part.astype(np.int32), pd.DataFrame(columns, index=range(len(part))), began

    def _windows(self, chunk: Chunk, file: Array, species: Array) -> tuple[Floats, Floats]:
        options = self.options
        if "start" not in chunk.table:
            self._refuse_other_starts(chunk, file)
            self.positional = True
            start = self._positions(file, species) * float(options.hop or options.window or 1)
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
                f"remove the row and pass {option('recordings')}.",
            )
        if self.source.run and self.source.window:
            unusable = length < self.source.window / 2
            self.remainders += int(unusable.sum())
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
