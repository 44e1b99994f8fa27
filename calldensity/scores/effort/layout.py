"""Blocks: the analysed windows of one recording that share a local hour and every covariate."""

import datetime
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.scores.effort.grid import Grid
from calldensity.scores.options import MAX_BLOCKS
from calldensity.scores.rows.page import Page
from calldensity.scores.runs import Array, places, run_heads, run_lengths
from calldensity.scores.times import HOUR, past_the_hour

MILLISECOND_BITS = 36


@dataclass(frozen=True)
class Spans:
    """Stretches of time that each lie within a local hour, sorted by owner and offset.

    An owner is a recording where windows come from a grid, and a part where they come from the rows.
    """

    owner: Ints
    offset: Floats
    time: Floats
    """Unix time at the offset, or NaN."""


def split_by_hour(stretches: Spans, end: Floats, local: datetime.tzinfo | None) -> Spans:
    """Cut unbroken stretches at each hour, and join those that follow within one. `end` is each owner's."""
    owner, offset, time = stretches.owner, stretches.offset, stretches.time
    if local is None or np.isnan(time).all():
        heads = run_heads(owner)
        return Spans(owner[heads], offset[heads], np.full(len(heads), np.nan))
    goes_on = np.append(owner[1:] == owner[:-1], False)
    length = np.minimum(np.where(goes_on, np.roll(offset, -1), np.inf), end[owner]) - offset
    past = past_the_hour(time, local)
    count = np.nan_to_num((past + length.clip(min=0)) // HOUR).astype(np.int64) + 1
    if count.sum() > 4 * MAX_BLOCKS:
        raise ValueError(f"The recordings span {count.sum():,} hours; the limit is {MAX_BLOCKS:,} blocks.")
    row, nth = np.repeat(np.arange(len(owner)), count), places(count)
    into = np.where(nth > 0, nth * HOUR - past[row], 0)
    heads = run_heads(owner[row], np.rint(np.nan_to_num(time - past))[row] + nth * HOUR)
    return Spans(owner[row][heads], (offset[row] + into)[heads], (time[row] + into)[heads])


def window_keys(owner: Array, seconds: Floats) -> Ints:
    """One integer for a file or part and a time in it, which sorts by the first and then the second."""
    keys: Ints = owner.astype(np.int64) << MILLISECOND_BITS | np.rint(seconds * 1000).astype(np.int64)
    return keys


@dataclass(frozen=True)
class Locator:
    """Finds the span, or later the block, of a row."""

    part_owner: Ints
    keys: Ints
    target: Ints
    """Of each span, then -1 for a part with no owner."""
    first_span: Ints
    """Of each part."""
    split: bool

    @classmethod
    def of(cls, spans: Spans, part_owner: Ints) -> "Locator":
        heads = run_heads(spans.owner)
        offset = spans.offset.clip(min=0)
        offset[heads] = 0
        first = np.where(part_owner < 0, -1, np.searchsorted(spans.owner, part_owner))
        target = np.append(np.arange(len(offset)), -1)
        return cls(part_owner, window_keys(spans.owner, offset), target, first, len(heads) < len(offset))

    def __call__(self, part: Array, start: Floats) -> Ints:
        if not self.split:
            return self.target[self.first_span[part]]
        return self.target[
            np.searchsorted(self.keys, window_keys(self.part_owner[part], start), side="right") - 1
        ]

    def runs(self, page: Page, rows: slice | None = None) -> tuple[Ints, Ints]:
        """The target and length of each run of a page's rows. Rows without a score get -1."""
        rows = rows or slice(0, page.size)
        if self.split or page.has_unscored:
            target = self(page.read("part", rows), page.read("start", rows))
            if page.has_unscored:
                target[np.isnan(page.read("score", rows))] = -1
            heads = run_heads(target, page.read("species", rows))
            target = target[heads]
        else:
            heads, (part, _) = page.runs("part", "species", rows=rows)
            target = self.target[self.first_span[part]]
        return target, run_lengths(heads, rows.stop - rows.start)

    def onto(self, mapping: Ints) -> "Locator":
        """Send each present target on to another, or to -1."""
        return replace(self, target=np.append(mapping, -1)[self.target])


@dataclass(frozen=True)
class Slots:
    """On a grid, each block is `size` windows from window `first` of a recording of `duration` seconds."""

    grid: Grid
    first: Ints
    size: Ints
    duration: Floats


@dataclass(frozen=True)
class Layout:
    """The blocks, a way from rows to blocks and, if unlisted windows are counted, the grid."""

    blocks: pd.DataFrame
    locator: Locator
    slots: Slots | None

    def take(self, rows: Ints) -> "Layout":
        """These blocks, in this order."""
        mapping = np.full(len(self.blocks), -1)
        mapping[rows] = np.arange(len(rows))
        slots = self.slots and Slots(
            self.slots.grid, self.slots.first[rows], self.slots.size[rows], self.slots.duration[rows]
        )
        blocks = self.blocks.iloc[rows].reset_index(drop=True)
        blocks["file"] = blocks["file"].cat.remove_unused_categories()
        return Layout(blocks, self.locator.onto(mapping), slots)

    def canonical(self, occupied: Bools, offset: Floats) -> "Layout":
        """The blocks that hold windows, by file and then by their first window's offset."""
        rows = np.flatnonzero(occupied)
        if len(rows) > MAX_BLOCKS:
            raise ValueError(f"These scores make {len(rows):,} blocks; the limit is {MAX_BLOCKS:,}.")
        return self.take(rows[np.lexsort((offset[rows], self.file_codes[rows]))])

    @property
    def file_codes(self) -> Ints:
        """Each block's file, as its place in sorted order."""
        return np.asarray(self.blocks["file"].cat.codes, np.int64)
