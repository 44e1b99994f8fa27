"""Counting and finding the windows of one species, whose rows are sorted by recording and start."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from calldensity.advice import option
from calldensity.arrays import Array, Bools, Floats, Ints, count_keys, places, run_heads, run_lengths
from calldensity.scores.effort.windows import START_SLACK
from calldensity.scores.paths import match_files
from calldensity.scores.species import SpeciesNames
from calldensity.scores.store import RowArrays, Table
from calldensity.scores.table.blocks import Layout
from calldensity.scores.times import MILLISECOND_BITS, window_keys
from calldensity.stats.cells import cell_of, edge_counter
from calldensity.workers import side_by_side

EXACT_ROWS = 2**21
SAMPLE_ROWS = 2**19
EXACT_TAIL = 2**17
_MANY_ROWS = 2**23  # of one species, whose tally is kept, being small beside the pass that it takes
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_INDEX_BITS = 37
_MIDDLE = 2 ** (_INDEX_BITS - 1)


def position_of(recording: Array, index: Ints) -> Ints:
    """One integer for a window. Neighbours differ by 1, and recordings lie far apart.

    `recording` is the file's place in ``Scores.blocks["file"].cat.categories``, and `index` the window's
    number in it.
    """
    return np.asarray((recording.astype(np.int64) << _INDEX_BITS) + _MIDDLE + index)


def window_at(position: Ints) -> tuple[Ints, Ints]:
    return position >> _INDEX_BITS, (position & (2 * _MIDDLE - 1)) - _MIDDLE


@dataclass(frozen=True)
class Stretch:
    """The listed rows of some whole recordings, by species and then by position.

    The k-th of the species that were asked for has the rows from ``ends[k]`` up to ``ends[k + 1]``.
    """

    block: Array
    position: Ints
    score: Floats
    ends: Ints


@dataclass(frozen=True)
class Effort:
    """Every analysed window, as spans of consecutive windows, sorted by recording and first window.

    Span k is the `size[k]` windows numbered from `first[k]` in `recording[k]`, which all lie in `block[k]`.
    A block is one span, unless it has gaps or a covariate comes and goes within its recording. A number that
    is in no span is no effort: a gap, unreadable audio, or a window that a filter removed.
    """

    block: Ints
    recording: Ints
    first: Ints
    size: Ints

    def block_of(self, recording: Ints, index: Ints) -> Ints:
        """The block of each window, or -1 where it is no effort."""
        keys = position_of(self.recording, self.first)
        span = (np.searchsorted(keys, position_of(recording, index), side="right") - 1).clip(min=0)
        nth = index - self.first[span]
        inside = (self.recording[span] == recording) & (nth >= 0) & (nth < self.size[span])
        return np.where(inside, self.block[span], -1)


def effort(layout: Layout, table: Table) -> Effort:
    if slots := layout.slots:
        return Effort(np.arange(len(slots.size)), layout.recording, slots.first, slots.size)
    return Effort(*(one.astype(np.int64) for one in (table.block, table.recording, table.first, table.size)))


@dataclass(eq=False, repr=False)
class Queries:
    """What reviews ask of `Scores`."""

    _layout: Layout
    _names: SpeciesNames
    _no_effort: str | None  # why the number of windows is unknown, if it is
    window: float

    def __post_init__(self) -> None:
        self._tallies, self._fingerprints = dict[int, tuple[Floats, Ints]](), dict[int, str]()

    def require_effort(self, species: str) -> None:
        """Raise ValueError, with the remedy, unless the number of analysed windows is known."""
        rowless = self._code(species) < 0 and not self._layout.slots
        if self._no_effort or rowless:
            raise ValueError(unknown_effort(self._no_effort or f"{species} has no row"))

    def effort(self) -> Effort:
        """The analysed windows, which all species share, numbered as in `position_of`."""
        self.require_effort(self._listed_species)
        return effort(self._layout, self._table(self._listed_species))

    def tally(self, species: str, blocks: Bools | None = None) -> tuple[Floats, Ints]:
        """The distinct listed scores, ascending, and their counts, in all blocks or the marked ones.

        Above two million rows, all but the highest 131,072 or so are estimated from a fixed sample.
        """
        table, code = self._table(species), self._code(species)
        if blocks is not None or len(table) < _MANY_ROWS:
            return _tally(table if blocks is None else table.take(np.asarray(blocks, bool)[table.block]))
        if code not in self._tallies:
            self._tallies[code] = _tally(table)
        return self._tallies[code]

    def count(self, species: str, edges: ArrayLike) -> sparse.csr_array:
        """Windows by block and cell. Cell 1 + k holds the scores in (edges[k - 1], edges[k]]."""
        table, bounds = self._table(species), np.asarray(edges, np.float64)
        listed, windows = self._sizes(table)
        unlisted, cells = windows - listed, len(bounds) + 2
        if not len(bounds):
            return sparse.csr_array(np.column_stack([unlisted, listed]))
        edges_below = edge_counter(bounds, len(table))

        def entries(batch: Table) -> tuple[Array, ...]:
            blocks, local = np.unique(batch.block, return_inverse=True)
            key = batch.spread(local * cells + 1)
            key += edges_below(batch.read("score"))
            key, counts = count_keys(key)
            return tuple(one.astype(np.int32) for one in (blocks[key // cells], key % cells, counts))

        some = np.flatnonzero(unlisted).astype(np.int32)
        pieces = [(some, np.zeros_like(some), unlisted[some]), *table.as_stored().map(entries)]
        block, cell, counts = (np.concatenate(column) for column in zip(*pieces, strict=True))
        del pieces
        return sparse.csr_array((counts, (block, cell)), shape=(len(unlisted), cells))

    def fingerprint(self, species: str) -> str:
        """SHA-256 over the files, each one's number of windows, and a sum over rows. Saved reviews hold it.

        Covariates and the order of the rows do not change it.
        """
        if (code := self._code(species)) not in self._fingerprints:
            layout, table = self._layout, self._table(species)
            total, files = sum(table.as_stored().map(_row_sum)) % 2**64, "\n".join(layout.files.tolist())
            digest = hashlib.sha256(f"{self.window:.4f} {total}".encode())
            digest.update(unicodedata.normalize("NFC", files.replace("\\", "/")).encode())
            digest.update(np.bincount(layout.recording, self._sizes(table)[1]).astype("<i8").tobytes())
            self._fingerprints[code] = digest.hexdigest()
        return self._fingerprints[code]

    def rows(self, species: str) -> Iterator[pd.DataFrame]:
        """The listed windows in chunks of whole recordings: block, file, start, end and score."""
        return side_by_side(lambda batch: self._frame(rows_of(batch)), self._table(species).batches())

    def stretches(self, species: Sequence[str] | None = None) -> list[Callable[[], Stretch]]:
        """The listed rows of these species, or of all, in batches of whole recordings, which ascend.

        A batch has a million rows or so, and is read when called. A window of `effort` that has no row for a
        species is unlisted.
        """
        codes = list(map(self._code, self._names.all if species is None else species))
        place = np.full(len(self._names.all) + 1, -1)
        place[codes] = np.arange(len(codes))

        def read(batch: Table) -> Stretch:
            own = place.astype(np.min_scalar_type(len(place)))[batch.species]
            ends = np.append(0, np.bincount(own, batch.size, len(place)).cumsum()).astype(np.int64)
            batch = batch.take(np.argsort(own, kind="stable"))
            return Stretch(batch.spread(batch.block), self._positions(batch), batch.read("score"), ends)

        table = self._layout.table.take(place[self._layout.table.species] >= 0)
        return [partial(read, batch) for batch in table.by_recording().batches()]

    def top(self, species: str, groups: Ints, k: int) -> pd.DataFrame:
        """The k highest windows of each group of blocks, by group and then from the highest.

        A hash of the window breaks ties.
        """
        table, groups, recording = self._table(species), np.asarray(groups, np.int64), self._layout.recording

        def leading(group: Ints, score: Floats, luck: Array) -> Ints:
            order = np.lexsort((luck, -score, group))
            return order[places(run_lengths(run_heads(group[order]), len(order))) < k]

        def best(rows: RowArrays) -> RowArrays:
            luck = _mix(window_keys(recording[rows["block"]], rows["start"]).view(np.uint64))
            return _pick(rows, leading(groups[rows["block"]], rows["score"], luck))

        def candidates(batch: Table) -> RowArrays:
            # The k-th highest of a group's maxima over short stretches is a floor for its k highest rows.
            rows = rows_of(batch)
            heads = np.union1d(batch.heads, np.arange(0, len(batch), 256))
            group, highest = groups[rows["block"][heads]], np.maximum.reduceat(rows["score"], heads)
            kept, floor = leading(group, highest, heads), np.full(groups.max() + 1, np.inf)
            np.minimum.at(floor, group[kept], highest[kept])
            floor[np.bincount(group, minlength=len(floor)) < k] = -np.inf
            high = np.flatnonzero(rows["score"] >= np.repeat(floor[group], run_lengths(heads, len(batch))))
            return best({name: values[high] for name, values in rows.items()})

        pieces = [rows_of(table.take(slice(0))), *table.as_stored().map(candidates)]
        return self._frame(best({name: np.concatenate([one[name] for one in pieces]) for name in pieces[0]}))

    def locate(self, species: str, edges: ArrayLike, block: Ints, cell: Ints, rank: Ints) -> pd.DataFrame:
        """The file, start, end and score of each rank-th window (from 0, by start) of a block and cell."""
        block, cell, rank = (np.asarray(values, np.int64) for values in (block, cell, rank))
        table, bounds, slots = self._table(species), np.asarray(edges, np.float64), self._layout.slots
        blocks, cells = len(self._layout.blocks), len(bounds) + 2
        if ((block < 0) | (block >= blocks) | (cell < 0) | (cell >= cells) | (rank < 0)).any():
            raise ValueError("A block, cell or rank is out of range.")
        rows = rows_of(table.take(np.isin(table.block, block)))
        key = rows["block"].astype(np.int64) * cells + cell_of(rows["score"], bounds)
        order = np.argsort(key, kind="stable")
        first, stop = (np.searchsorted(key[order], block * cells + cell, side) for side in ("left", "right"))
        exists = first + rank < stop
        found = _pick(rows, np.append(order, -1)[np.where(exists, first + rank, -1)]) | {"block": block}
        if slots and (unlisted := cell == 0).any():
            own, taken = block[unlisted], slots.grid.index(rows["start"]) - slots.first[rows["block"]]
            nth = _nth_missing(rows["block"].astype(np.int64), taken, own, rank[unlisted])
            exists[unlisted] = nth < slots.size[own]
            found["start"][unlisted], found["length"][unlisted] = slots.window(own, slots.first[own] + nth)
        if not exists.all():
            bad = exists.argmin()
            raise ValueError(f"Cell {cell[bad]} of block {block[bad]} has no window of rank {rank[bad]}.")
        return self._frame(found).drop(columns="block")

    def at(self, species: str, recording: Ints, index: Ints) -> pd.DataFrame:
        """The block, file, start, end and score (NaN if unlisted) of windows numbered as in `effort`."""
        self.require_effort(species)
        recording, index = np.asarray(recording, np.int64), np.asarray(index, np.int64)
        found = self._numbered(self._table(species), recording, index)
        if (none := found["block"] < 0).any():
            raise ValueError(f"Window {index[none][0]} of recording {recording[none][0]} was not analysed.")
        return self._frame(found)

    def number(self, file: Iterable[str], start: ArrayLike) -> tuple[Ints, Ints]:
        """The reverse of `at`: the recording and index at these files and starts, or -1 and -1."""
        found = self._nearest(self._listed_species, list(map(str, file)), np.asarray(start, np.float64))
        return np.append(self._layout.recording, -1)[found["block"]], found["index"]

    def find(self, species: str, file: Iterable[str], start: ArrayLike) -> pd.DataFrame:
        """The windows at these files and starts (within 0.06 s), with block -1 where there is none."""
        file, start = list(map(str, file)), np.asarray(start, np.float64)
        found = self._frame(self._nearest(species, file, start))
        none = found["block"] < 0
        return found.assign(file=found["file"].mask(none, file), start=found["start"].mask(none, start))

    @cached_property
    def _listed_species(self) -> str:
        return max(self._names.all, key=self._code)

    def _code(self, species: str) -> int:
        """-1 for one with no row."""
        return self._names.codes[self._names.resolve(species)]

    def _table(self, species: str) -> Table:
        table, code = self._layout.table, self._code(species)
        return table.take(
            slice(*np.searchsorted(table.species, np.array([code, code + 1], table.species.dtype)))
        )

    def _sizes(self, table: Table) -> tuple[Ints, Ints]:
        """Each block's listed rows, and its windows."""
        listed = np.bincount(table.block, table.size, len(self._layout.blocks)).astype(np.int64)
        return listed, self._layout.slots.size if self._layout.slots else listed

    def _positions(self, table: Table) -> Ints:
        if slots := self._layout.slots:
            return position_of(table.spread(table.recording), slots.grid.index(table.read("start")))
        return replace(table, first=position_of(table.recording, table.first)).numbers()

    def _frame(self, rows: RowArrays) -> pd.DataFrame:
        block, start, score = rows["block"].astype(np.int64), rows["start"], rows["score"]
        file = self._layout.files.array.take(self._layout.recording[block])
        end = (start + rows["length"].round(4)).round(6)
        return pd.DataFrame({"block": block, "file": file, "start": start, "end": end, "score": score})

    def _numbered(self, table: Table, recording: Ints, index: Ints) -> RowArrays:
        """The windows with these numbers, listed or not. The block is -1 where there is none."""
        slots, spans = self._layout.slots, effort(self._layout, table)
        block = spans.block_of(recording, index) if len(spans.size) else np.full_like(index, -1)
        table = table.take(np.isin(table.block, block))
        keys = np.append(self._positions(table), 2**62)
        row = np.searchsorted(keys, wanted := position_of(recording, index))
        found = _pick(rows_of(table), np.where(keys[row] == wanted, row, -1))
        if slots:
            own = (found["block"] < 0) & (block >= 0)
            found["start"][own], found["length"][own] = slots.window(block[own], index[own])
        return found | {"block": block, "index": index}

    def _nearest(self, species: str, file: list[str], start: Floats) -> RowArrays:
        """As `_numbered`, for the windows that begin within `START_SLACK` of these seconds."""
        codes, names = pd.factorize(pd.Series(file, dtype=object))
        recording, table = match_files(list(names), self._layout.files.tolist())[codes], self._table(species)
        seconds: Floats = np.nan_to_num(start).clip(0, 2.0**25)
        if slots := self._layout.slots:
            index = slots.grid.index(seconds)
        else:
            own = table.take(np.isin(table.recording, recording))
            keys = window_keys(own.spread(own.recording), own.read("start"))
            closest = np.searchsorted((keys[1:] + keys[:-1]) // 2, window_keys(recording, seconds))
            index = np.append(own.numbers(), -1)[closest]
        found = self._numbered(table, recording, index)
        near = np.abs(found["start"] - start) <= START_SLACK
        return _pick(found, np.where(near, np.arange(len(start)), -1))


def rows_of(table: Table) -> RowArrays:
    return {
        "block": table.spread(table.block),
        **{name: table.read(name) for name in ("start", "length", "score")},
    }


def _pick(rows: RowArrays, row: Ints) -> RowArrays:
    """With block -1 and NaN for row -1."""
    return {
        name: np.append(values, -1 if name in ("block", "index") else np.nan)[row]
        for name, values in rows.items()
    }


def _tally(table: Table) -> tuple[Floats, Ints]:
    """Distinct scores and their counts."""
    if (rows := len(table)) <= EXACT_ROWS:
        return np.unique(table.read("score"), return_counts=True)
    floor = -np.inf

    def sift(batch: Table) -> tuple[Floats, Floats]:
        score = batch.read("score")
        picks = np.random.default_rng(len(score)).integers(len(score), size=len(score) * SAMPLE_ROWS // rows)
        return score[picks], score[np.flatnonzero(score > floor)]

    samples, tail = [], np.empty(0)
    for sample, high in side_by_side(sift, table.batches()):
        samples.append(sample)
        tail = np.concatenate([tail, high[high > floor]])
        if len(tail) > EXACT_TAIL:
            floor = max(floor, np.partition(tail, -EXACT_TAIL - 1)[-EXACT_TAIL - 1])
            tail = tail[tail > floor]
    sample = np.concatenate(samples)
    values, counts = np.unique(np.append(sample[sample <= floor], floor), return_counts=True)
    below = np.rint(np.cumsum(counts) * ((rows - len(tail)) / counts.sum())).astype(np.int64)
    top, top_counts = np.unique(tail, return_counts=True)
    return np.append(values, top), np.append(np.diff(below, prepend=0), top_counts)


def _mix(bits: Array) -> Array:
    """Scramble 64-bit integers in place, by the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def _row_sum(batch: Table) -> int:
    # Plus 1, or a score of 0 in the very first window would add nothing.
    bits = batch.spread((batch.recording.astype(np.int64) << MILLISECOND_BITS) + 1)
    milliseconds, score = batch.read("start"), batch.read("score")
    milliseconds *= 1000
    milliseconds += 0.5
    score += 0.0  # which turns -0 into 0
    bits += milliseconds.astype(np.int64)
    bits = bits.view(np.uint64)
    bits *= _GOLDEN
    bits ^= score.view(np.uint64)
    return int(_mix(bits).sum())


def _nth_missing(taken_group: Ints, taken: Ints, group: Ints, rank: Ints) -> Ints:
    """The rank-th whole number from 0 that its group has not taken. `taken` is sorted within sorted groups.

    >>> _nth_missing(np.array([0, 0]), np.array([0, 2]), np.array([0, 0, 1]), np.array([0, 1, 0]))
    array([1, 3, 0])
    """
    free_before = taken - (np.arange(len(taken)) - np.searchsorted(taken_group, taken_group))
    span = max(int(free_before.max(initial=0)), int(rank.max(initial=0))) + 1
    passed = np.searchsorted(taken_group * span + free_before, group * span + rank, side="right")
    return rank + passed - np.searchsorted(taken_group, group)


def unknown_effort(reason: str) -> str:
    return (
        f"The recording effort is unknown: {reason}. A density needs every analysed window, those of silent "
        f"recordings too. Read the scores with {option('recordings')}: the audio "
        "folder, a table of file and duration, a deployment sheet, or WildTrax's recording report. If every "
        f"analysed window does have a row, pass {option(complete=True)}."
    )
