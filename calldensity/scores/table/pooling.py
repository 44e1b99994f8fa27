"""Pool windows into longer segments."""

from dataclasses import replace
from functools import partial

import numpy as np

from calldensity.arrays import Floats, Ints, run_heads, run_lengths
from calldensity.choices import Pooling
from calldensity.scores.effort.windows import EPSILON, Grid
from calldensity.scores.store import Pile, RowArrays, Table
from calldensity.scores.table import queries
from calldensity.scores.table.blocks import Layout, Slots, numbered
from calldensity.scores.times import Spans


def pool(
    layout: Layout, gaps: Spans, window: float, hop: float, seconds: float, pooling: Pooling, *, whole: bool
) -> Layout:
    """A window goes to the segment that holds its centre, and a segment to its first window's block.

    Segments start afresh where audio goes on after the `gaps`. `whole` is whether every window is listed, so
    that their number shows how full a segment is.
    """
    slots, effort = layout.slots, queries.effort(layout, layout.table)

    def segments(batch: Table) -> RowArrays:
        rows = queries.rows_of(batch)
        species, file = batch.spread(batch.species), batch.spread(batch.recording)
        if slots:
            start = slots.grid.start(slots.grid.index(rows["start"]))
            origin, centre = np.zeros(len(start)), start + window / 2
        else:
            start = rows["start"]
            origin, centre = np.nan_to_num(gaps.holding(file, start)[0]), start + rows["length"] / 2
        segment = _segment(centre - origin, seconds)
        heads = run_heads(species, file, origin, segment)
        count = run_lengths(heads, len(segment))
        begin = (origin[heads] + segment[heads] * seconds).round(6)
        if slots:
            block = effort.block_of(
                file[heads].astype(np.int64), slots.grid.first_from(begin - window / 2).clip(min=0)
            )
            length = np.minimum(slots.duration[block] - begin, seconds)
            kept = (segment[heads] < _half_full(slots.duration[block], seconds)) & (block >= 0)
        else:
            block, stretches = rows["block"][heads], run_heads(species, file, origin)
            ends = np.maximum.reduceat(start + rows["length"], stretches)
            length = np.minimum(ends[np.searchsorted(stretches, heads, side="right") - 1] - begin, seconds)
            heard = (count - 1) * np.fmin(hop, window) + window
            kept = (np.minimum(length, heard) >= seconds / 2 - 1e-4) | (not whole)
        total = (np.add if pooling == "mean" else np.maximum).reduceat(rows["score"], heads)
        pooled = {"species": species[heads], "file": file[heads], "part": block, "start": begin}
        pooled |= {
            "length": length.astype(np.float32),
            "score": total / count if pooling == "mean" else total,
        }
        return {name: values[kept] for name, values in pooled.items()}

    same = np.arange(layout.table.species.max(initial=0) + 1)
    table, _ = Pile(layout.table.map(segments)).sort(layout.recording, same, len)
    if slots:
        slots = _regrid(slots, seconds)
    else:
        table = table.split(lambda batch: batch.spread(batch.block), partial(numbered, seconds))
    occupied = slots.size > 0 if slots else np.zeros(len(layout.blocks), bool)
    occupied[table.block] = True
    if not occupied.any():
        raise ValueError(f"No recording fills half a segment of {seconds:g} s. Choose shorter segments.")
    return replace(layout, table=table, slots=slots).take(np.flatnonzero(occupied))


def _segment(start: Floats, seconds: float) -> Ints:
    return np.floor(start / seconds + EPSILON).astype(np.int64)


def _half_full(duration: Floats, seconds: float) -> Ints:
    """How many segments of a recording are at least half full."""
    return _segment(duration + seconds / 2, seconds)


def _regrid(slots: Slots, seconds: float) -> Slots:
    def after(window: Ints) -> Ints:
        """The first segment that holds no window before this one."""
        centre = slots.grid.start(window - 1) + slots.grid.window / 2
        segment = np.where(window > 0, _segment(centre, seconds) + 1, 0)
        return np.minimum(segment, _half_full(slots.duration, seconds))

    first = after(slots.first)
    grid = Grid(seconds, seconds, seconds / 2)
    return Slots(grid, first, after(slots.first + slots.size) - first, slots.duration)
