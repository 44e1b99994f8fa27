"""Pool windows into longer segments."""

from dataclasses import replace
from typing import Literal

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.scores.contents import Contents
from calldensity.scores.effort.grid import EPSILON, Grid
from calldensity.scores.effort.layout import Layout, Locator, Slots, Spans
from calldensity.scores.options import check_seconds
from calldensity.scores.rows.page import Page
from calldensity.scores.rows.store import Rows, paginate
from calldensity.scores.runs import run_heads, run_lengths


def pool(contents: Contents, seconds: float, how: Literal["mean", "max"]) -> Contents:
    """A window belongs to the segment that it starts in, and a segment to the block of its first window."""
    check_seconds("seconds", seconds)
    if how not in ("mean", "max"):
        raise ValueError(f"how={how!r}: choose 'mean' or 'max'.")
    if not (seconds >= contents.window and not seconds < contents.hop):
        raise ValueError(
            f"Cannot pool windows of {contents.window:g} s into segments of {seconds:g} s. The window must "
            "be known (window=), and a segment at least as long as the window and the hop."
        )
    layout = contents.layout
    if how == "mean" and (layout.slots or contents.no_effort):
        raise ValueError("A mean needs every window's score, and some are not listed. Use how='max'.")
    pages = paginate(_segments(page, contents, seconds, how) for page in contents.pages)
    # A pooled row's part is its block.
    blocks = np.arange(len(layout.blocks))
    locator = Locator.of(Spans(blocks, *np.zeros((2, len(blocks)))), blocks)
    slots = layout.slots and _regrid(layout.slots, seconds)
    occupied = slots.size > 0 if slots else np.zeros(len(blocks), bool)
    for page in pages:
        occupied[page.read("part")] = True
    if not occupied.any():
        raise ValueError(f"No recording fills half a segment of {seconds:g} s. Choose shorter segments.")
    note = (
        f"Windows of {contents.window:g} s are pooled by their {how}; segments under half full are left out."
    )
    return replace(
        contents,
        pages=pages,
        layout=Layout(layout.blocks, locator, slots).take(np.flatnonzero(occupied)),
        window=float(seconds),
        hop=float(seconds),
        notes=(*contents.notes, note),
    )


def _segment(start: Floats, seconds: float) -> Ints:
    return np.floor(start / seconds + EPSILON).astype(np.int64)


def _half_full(duration: Floats, seconds: float) -> Ints:
    """How many segments of a recording are at least half full."""
    return _segment(duration + seconds / 2, seconds)


def _regrid(slots: Slots, seconds: float) -> Slots:
    def after(window: Ints) -> Ints:
        """The first segment that holds no window before this one."""
        segment = np.where(window > 0, _segment(slots.grid.start(window - 1), seconds) + 1, 0)
        return np.minimum(segment, _half_full(slots.duration, seconds))

    first = after(slots.first)
    grid = Grid(seconds, seconds, seconds / 2)
    return Slots(grid, first, after(slots.first + slots.size) - first, slots.duration)


def _segments(page: Page, contents: Contents, seconds: float, how: str) -> Rows:
    scored = ~np.isnan(page.read("score"))
    rows = {name: page.read(name)[scored] for name in page.columns}
    locator, slots = contents.layout.locator, contents.layout.slots
    start = slots.grid.start(slots.grid.index(rows["start"])) if slots else rows["start"]
    segment = _segment(start, seconds)
    heads = run_heads(rows["species"], rows["file"], segment)
    count = run_lengths(heads, len(segment))
    pooled = {name: values[heads] for name, values in rows.items()}
    begin = np.asarray(segment[heads] * seconds, np.float64).round(6)
    if slots:
        block = locator(pooled["part"], slots.grid.start(slots.grid.first_from(begin)))
        length = np.minimum(slots.duration[block] - begin, seconds)
        kept = segment[heads] < _half_full(slots.duration[block], seconds)
    else:
        block = locator(pooled["part"], start[heads])
        length = np.minimum(np.maximum.reduceat(start + rows["length"], heads) - begin, seconds)
        heard = (count - 1) * np.fmin(contents.hop, contents.window) + contents.window
        kept = (np.minimum(length, heard) >= seconds / 2 - 1e-4) | bool(contents.no_effort)
    total = (np.add if how == "mean" else np.maximum).reduceat(rows["score"], heads)
    pooled |= {"part": block, "start": begin, "length": length.astype(np.float32)}
    pooled["score"] = total / count if how == "mean" else total
    return {name: values[kept & (block >= 0)] for name, values in pooled.items()}
