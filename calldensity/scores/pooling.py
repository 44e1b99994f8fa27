"""Pool windows into longer segments."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.scores.contents import Contents
from calldensity.scores.effort.grid import EPSILON, Grid
from calldensity.scores.effort.layout import Layout, Locator, Slots, Spans, window_keys
from calldensity.scores.options import check_seconds
from calldensity.scores.rows.gaps import Gaps
from calldensity.scores.rows.page import Page
from calldensity.scores.rows.store import Rows, paginate
from calldensity.scores.runs import run_heads, run_lengths

Pooling: TypeAlias = Literal["mean", "max"]


def pool(contents: Contents, seconds: float, pooling: Pooling) -> Contents:
    """A window goes to the segment that holds its centre, and a segment to its first window's block."""
    check_seconds("seconds", seconds)
    if pooling not in ("mean", "max"):
        raise ValueError(f"pooling={pooling!r}: choose 'mean' or 'max'.")
    if not (seconds >= contents.window and not seconds < contents.hop):
        raise ValueError(
            f"Cannot pool windows of {contents.window:g} s into segments of {seconds:g} s. The window must "
            "be known (window=), and a segment at least as long as the window and the hop."
        )
    layout = contents.layout
    if pooling == "mean" and (layout.slots or contents.no_effort):
        raise ValueError("A mean needs every window's score, and some are not listed. Use pooling='max'.")
    pages = paginate(_segments(page, contents, seconds, pooling) for page in contents.pages)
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
        f"Windows of {contents.window:g} s are pooled by their {pooling}; "
        "segments under half full are left out."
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
        centre = slots.grid.start(window - 1) + slots.grid.window / 2
        segment = np.where(window > 0, _segment(centre, seconds) + 1, 0)
        return np.minimum(segment, _half_full(slots.duration, seconds))

    first = after(slots.first)
    grid = Grid(seconds, seconds, seconds / 2)
    return Slots(grid, first, after(slots.first + slots.size) - first, slots.duration)


def _segments(page: Page, contents: Contents, seconds: float, pooling: Pooling) -> Rows:
    scored = ~np.isnan(page.read("score"))
    rows = {name: page.read(name)[scored] for name in page.columns}
    locator, slots = contents.layout.locator, contents.layout.slots
    if slots:
        start = slots.grid.start(slots.grid.index(rows["start"]))
        origin, centre = np.zeros(len(start)), start + contents.window / 2
    else:
        start = rows["start"]
        origin, centre = _resumed(contents.gaps, rows["file"], start), start + rows["length"] / 2
    segment = _segment(centre - origin, seconds)
    heads = run_heads(rows["species"], rows["file"], origin, segment)
    count = run_lengths(heads, len(segment))
    pooled = {name: values[heads] for name, values in rows.items()}
    begin = (origin[heads] + segment[heads] * seconds).round(6)
    if slots:
        first = slots.grid.first_from(begin - contents.window / 2).clip(min=0)
        block = locator(pooled["part"], slots.grid.start(first))
        length = np.minimum(slots.duration[block] - begin, seconds)
        kept = segment[heads] < _half_full(slots.duration[block], seconds)
    else:
        block = locator(pooled["part"], start[heads])
        stretches = run_heads(rows["species"], rows["file"], origin)
        ends = np.maximum.reduceat(start + rows["length"], stretches)
        length = np.minimum(ends[np.searchsorted(stretches, heads, side="right") - 1] - begin, seconds)
        heard = (count - 1) * np.fmin(contents.hop, contents.window) + contents.window
        kept = (np.minimum(length, heard) >= seconds / 2 - 1e-4) | bool(contents.no_effort)
    total = (np.add if pooling == "mean" else np.maximum).reduceat(rows["score"], heads)
    pooled |= {"part": block, "start": begin, "length": length.astype(np.float32)}
    pooled["score"] = total / count if pooling == "mean" else total
    return {name: values[kept & (block >= 0)] for name, values in pooled.items()}


def _resumed(gaps: Gaps, file: Ints, start: Floats) -> Floats:
    """Where each window's unbroken stretch of audio begins."""
    last = np.searchsorted(window_keys(gaps.file, gaps.second), window_keys(file, start), side="right") - 1
    return np.where(np.append(gaps.file, -1)[last] == file, np.append(gaps.second, 0)[last], 0)
