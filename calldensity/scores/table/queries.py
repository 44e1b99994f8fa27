"""Counting and finding the windows of one species, whose rows are a `Table` sorted by recording and start."""

import hashlib
import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from calldensity.arrays import Array, Floats, Ints, count_keys, places, run_heads, run_lengths
from calldensity.scores.effort.windows import START_SLACK
from calldensity.scores.store import RowArrays, Table
from calldensity.scores.table.blocks import Layout
from calldensity.scores.times import MILLISECOND_BITS, window_keys
from calldensity.stats.bins import cell_of, edge_counter
from calldensity.workers import side_by_side

EXACT_ROWS = 2**21
SAMPLE_ROWS = 2**19
EXACT_TAIL = 2**17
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

    Attributes
    ----------
    block
        Each row's in `Scores.blocks`.
    ends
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


def _positions(layout: Layout, table: Table) -> Ints:
    if not layout.slots:
        return replace(table, first=position_of(table.recording, table.first)).numbers()
    return position_of(table.spread(table.recording), layout.slots.grid.index(table.read("start")))


def stretch(layout: Layout, place: Ints, batch: Table) -> Stretch:
    """`place` is that of each species code in the list that was asked for."""
    species = place.astype(np.min_scalar_type(len(place)))[batch.species]
    ends = np.append(0, np.bincount(species, batch.size, len(place)).cumsum()).astype(np.int64)
    batch = batch.take(np.argsort(species, kind="stable"))
    return Stretch(batch.spread(batch.block), _positions(layout, batch), batch.read("score"), ends)


def tally(table: Table) -> tuple[Floats, Ints]:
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


def count(table: Table, edges: Floats, unlisted: Ints) -> sparse.csr_array:
    cells = len(edges) + 2
    edges_below = edge_counter(edges, len(table))

    def entries(batch: Table) -> tuple[Array, Array, Array]:
        blocks, local = np.unique(batch.block, return_inverse=True)
        key = batch.spread(local * cells + 1)
        key += edges_below(batch.read("score"))
        key, counts = count_keys(key)
        return blocks[key // cells].astype(np.int32), (key % cells).astype(np.int32), counts.astype(np.int32)

    some = np.flatnonzero(unlisted).astype(np.int32)
    pieces = [(some, np.zeros_like(some), unlisted[some]), *table.as_stored().map(entries)]
    block, cell, counts = (np.concatenate(column) for column in zip(*pieces, strict=True))
    del pieces
    return sparse.csr_array((counts, (block, cell)), shape=(len(unlisted), cells))


def _mix(bits: Array) -> Array:
    """Scramble 64-bit integers in place, by the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def fingerprint(layout: Layout, table: Table, windows: Ints, window: float) -> str:
    """SHA-256 over the files, each one's number of windows, and a sum over rows. Saved reviews hold it."""

    def row_sum(batch: Table) -> int:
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

    digest = hashlib.sha256(f"{window:.4f} {sum(table.as_stored().map(row_sum)) % 2**64}".encode())
    files = layout.files.tolist()
    digest.update(unicodedata.normalize("NFC", "\n".join(files).replace("\\", "/")).encode())
    digest.update(np.bincount(layout.recording, windows).astype("<i8").tobytes())
    return digest.hexdigest()


def rows_of(table: Table) -> RowArrays:
    return {
        "block": table.spread(table.block),
        **{name: table.read(name) for name in ("start", "length", "score")},
    }


def frame(layout: Layout, rows: RowArrays) -> pd.DataFrame:
    block, start = rows["block"].astype(np.int64), rows["start"]
    file = layout.files.array.take(layout.recording[block])
    end = (start + rows["length"].round(4)).round(6)
    return pd.DataFrame({"block": block, "file": file, "start": start, "end": end, "score": rows["score"]})


def _pick(rows: RowArrays, row: Ints) -> RowArrays:
    """With block -1 and NaN for row -1."""
    return {
        name: np.append(values, -1 if name in ("block", "index") else np.nan)[row]
        for name, values in rows.items()
    }


def at(layout: Layout, table: Table, recording: Ints, index: Ints) -> RowArrays:
    """The windows with these numbers, listed or not. The block is -1 where there is none."""
    block = (
        effort(layout, table).block_of(recording, index)
        if layout.slots or len(table)
        else np.full_like(index, -1)
    )
    table = table.take(np.isin(table.block, block))
    keys = np.append(_positions(layout, table), 2**62)
    row = np.searchsorted(keys, wanted := position_of(recording, index))
    found = _pick(rows_of(table), np.where(keys[row] == wanted, row, -1))
    if slots := layout.slots:
        unlisted = (found["block"] < 0) & (block >= 0)
        start = found["start"][unlisted] = slots.grid.start(index[unlisted])
        found["length"][unlisted] = np.minimum(slots.grid.window, slots.duration[block[unlisted]] - start)
    return found | {"block": block, "index": index}


def nearest(layout: Layout, table: Table, recording: Ints, start: Floats) -> RowArrays:
    """As `at`, for the windows that begin within `START_SLACK` of these seconds."""
    seconds: Floats = np.nan_to_num(start).clip(0, 2.0**25)
    if layout.slots:
        index = layout.slots.grid.index(seconds)
    else:
        own = table.take(np.isin(table.recording, recording))
        keys = window_keys(own.spread(own.recording), own.read("start"))
        closest = np.searchsorted((keys[1:] + keys[:-1]) // 2, window_keys(recording, seconds))
        index = np.append(own.numbers(), -1)[closest]
    found = at(layout, table, recording, index)
    return _pick(found, np.where(np.abs(found["start"] - start) <= START_SLACK, np.arange(len(start)), -1))


def locate(layout: Layout, table: Table, edges: Floats, block: Ints, cell: Ints, rank: Ints) -> RowArrays:
    cells, slots = len(edges) + 2, layout.slots
    if ((block < 0) | (block >= len(layout.blocks)) | (cell < 0) | (cell >= cells) | (rank < 0)).any():
        raise ValueError("A block, cell or rank is out of range.")
    table = table.take(np.isin(table.block, block))
    rows = rows_of(table)
    key = rows["block"].astype(np.int64) * cells + cell_of(rows["score"], edges)
    order = np.argsort(key, kind="stable")
    first, stop = (np.searchsorted(key[order], block * cells + cell, side=side) for side in ("left", "right"))
    exists = first + rank < stop
    found = _pick(rows, np.append(order, -1)[np.where(exists, first + rank, -1)]) | {"block": block}
    if slots and (unlisted := cell == 0).any():
        own, taken = block[unlisted], slots.grid.index(rows["start"]) - slots.first[rows["block"]]
        nth = _nth_missing(rows["block"].astype(np.int64), taken, own, rank[unlisted])
        exists[unlisted] = nth < slots.size[own]
        start = found["start"][unlisted] = slots.grid.start(slots.first[own] + nth)
        found["length"][unlisted] = np.minimum(slots.grid.window, slots.duration[own] - start)
    if not exists.all():
        bad = exists.argmin()
        raise ValueError(f"Cell {cell[bad]} of block {block[bad]} has no window of rank {rank[bad]}.")
    return found


def _nth_missing(taken_group: Ints, taken: Ints, group: Ints, rank: Ints) -> Ints:
    """The rank-th whole number from 0 that its group has not taken. `taken` is sorted within sorted groups.

    >>> _nth_missing(np.array([0, 0]), np.array([0, 2]), np.array([0, 0, 1]), np.array([0, 1, 0]))
    array([1, 3, 0])
    """
    free_before = taken - (np.arange(len(taken)) - np.searchsorted(taken_group, taken_group))
    span = max(int(free_before.max(initial=0)), int(rank.max(initial=0))) + 1
    passed = np.searchsorted(taken_group * span + free_before, group * span + rank, side="right")
    return rank + passed - np.searchsorted(taken_group, group)


def top(layout: Layout, table: Table, groups: Ints, k: int) -> RowArrays:
    """The k highest of each group, with ties broken by a hash of the window."""
    recording = layout.recording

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
    return best({name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]})
