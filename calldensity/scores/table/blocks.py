"""Blocks: the analysed windows of one recording that share a local hour and every covariate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from calldensity.arrays import Array, Bools, Floats, Ints, places, run_heads, run_lengths
from calldensity.scores.effort.windows import Grid
from calldensity.scores.options import MAX_BLOCKS
from calldensity.scores.store import Table
from calldensity.scores.times import Spans, from_seconds, to_seconds, window_keys

Turns = Callable[[Spans, Floats], tuple[Ints, Floats, Array]]
"""For some stretches and their lengths: each one's start and the moments at which its labels may change.

Those come in order, as the stretch, the seconds into it, and a row of labels.
"""


class Slots(NamedTuple):
    """On a grid, each block is `size` windows from window `first` of a recording of `duration` seconds."""

    grid: Grid
    first: Ints
    size: Ints
    duration: Floats

    def window(self, block: Ints, index: Ints) -> tuple[Floats, Floats]:
        """The start and length of windows that have no row to give them."""
        start = self.grid.start(index)
        return start, np.minimum(self.grid.window, self.duration[block] - start)


@dataclass(frozen=True)
class Layout:
    """The blocks, their listed rows and, if unlisted windows are counted, the grid."""

    blocks: pd.DataFrame
    table: Table
    slots: Slots | None
    begin: Floats
    """The second in its recording at which each block has its `time`."""
    resumed: Spans
    """Where a recording's clock jumps, as a HARP's does."""

    @cached_property
    def recording(self) -> Ints:
        """Each block's file, as its place in sorted order."""
        return np.asarray(self.blocks["file"].array.codes, np.int64)

    @cached_property
    def files(self) -> "pd.Index[str]":
        return self.blocks["file"].array.categories  # type: ignore[no-any-return]

    def in_order(self, kept: Bools) -> Ints:
        return np.flatnonzero(kept)[np.lexsort((self.begin[kept], self.recording[kept]))]

    def take(self, rows: Ints) -> "Layout":
        """These blocks, in this order."""
        blocks, slots = self.blocks.take(rows).reset_index(drop=True), self.slots
        used = np.bincount(self.recording[rows], minlength=len(self.files)) > 0
        file, block = np.where(used, np.cumsum(used) - 1, -1), np.full(len(self.blocks), -1)
        block[rows], recording = np.arange(len(rows)), file[self.recording[rows]]
        if not used.all():
            blocks["file"] = pd.Categorical.from_codes(recording, self.files[used])
        slots = slots and Slots(slots.grid, slots.first[rows], slots.size[rows], slots.duration[rows])
        return Layout(
            blocks, self.table.moved(block, recording), slots, self.begin[rows], self.resumed.moved(file)
        )

    def time_of(self, block: Ints, start: Floats) -> "pd.Series[pd.Timestamp]":
        if "time" not in self.blocks:
            return pd.Series(pd.NaT, range(len(block)), "datetime64[us, UTC]")
        seconds = to_seconds(self.blocks["time"])[block] + np.nan_to_num(start - self.begin[block])
        # Within its hour, a block may run over the gaps of a duty cycle.
        offset, time = self.resumed.holding(self.recording[block], np.nan_to_num(start))
        later = np.where(offset > self.begin[block], time + start - offset, np.nan)
        return from_seconds(np.fmax(seconds, later), self.blocks["time"].dt.tz)

    def cut(self, last: Floats, turns: Turns) -> tuple["Layout", Array]:
        """The blocks cut wherever their labels change, up to their `last` starts; and those labels."""
        spans, slots = self._unbroken(last), self.slots
        goes_on = np.append(np.diff(spans.owner) == 0, False)
        end = np.where(goes_on, np.roll(spans.offset, -1) - 1e-3, last[spans.owner])
        row, into, labels = turns(spans, end - spans.offset)
        heads = run_heads(spans.owner[row], *np.nan_to_num(labels, nan=np.inf).T)
        if len(heads) > MAX_BLOCKS:
            raise ValueError(f"These scores make {len(heads):,} blocks; the limit is {MAX_BLOCKS:,}.")
        if len(heads) == len(self.blocks):
            return self, labels[heads]
        owner, offset, time = spans.take(row[heads])
        edge = offset + into[heads]
        if slots:
            stop = (slots.first + slots.size)[owner]
            first = np.clip(slots.grid.first_from(edge), slots.first[owner], stop)
            size = np.where(np.append(np.diff(owner) == 0, False), np.roll(first, -1), stop) - first
            slots = Slots(slots.grid, first, size, slots.duration[owner])
            # Halfway between windows, so that a rounded start cannot fall on the wrong side.
            edge = (first - 0.5) * slots.grid.hop
        keys = window_keys(owner, edge.clip(min=0))

        def span(batch: Table) -> Ints:
            return (
                np.searchsorted(keys, window_keys(batch.spread(batch.block), batch.read("start")), "right")
                - 1
            )

        table = self.table.split(span, None if slots else Table.numbers)
        begin = slots.grid.start(slots.first) if slots else table.by_block("start", np.fmin, len(keys))
        blocks = self.blocks.take(owner).reset_index(drop=True)
        blocks["time"] = from_seconds(time + begin - offset, blocks["time"].dt.tz)
        pieces = replace(self, blocks=blocks, table=table, slots=slots, begin=begin)
        rows = pieces.in_order(slots.size > 0 if slots else ~np.isnan(begin))
        return pieces.take(rows), labels[heads[rows]]

    def _unbroken(self, last: Floats) -> Spans:
        """Each block's stretches between the jumps of its recording's clock."""
        keys = window_keys(self.resumed.owner, self.resumed.offset)
        first, stop = (
            np.searchsorted(keys, window_keys(self.recording, one), "right") for one in (self.begin, last)
        )
        block, count = np.arange(len(last)), (stop - first).clip(min=0)
        later = self.resumed.take(first.repeat(count) + places(count))._replace(owner=block.repeat(count))
        return Spans(block, self.begin, to_seconds(self.blocks["time"])).joined(later)


def numbered(hop: float, batch: Table) -> Ints:
    """Number the windows where there is no grid, so that only neighbours differ by 1."""
    start, heads = batch.read("start") / hop, batch.heads[run_heads(batch.species, batch.recording)]
    index = np.cumsum(np.rint(np.diff(start, prepend=0)).astype(np.int64).clip(min=1))
    first = np.rint(start[heads]).astype(np.int64) - index[heads]
    return np.asarray(index + np.repeat(first, run_lengths(heads, len(start))))
