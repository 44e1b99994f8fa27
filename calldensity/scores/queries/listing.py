"""One species' listed windows, page by page."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.scores.effort.layout import MILLISECOND_BITS, Layout, window_keys
from calldensity.scores.rows.page import Page
from calldensity.scores.rows.store import MEMORY_ROWS
from calldensity.scores.runs import Array, places, side_by_side

Result = TypeVar("Result")


class Listed:
    """The listed windows of some whole recordings, in order of start within each. Columns load on use."""

    def __init__(self, page: Page, rows: slice, layout: Layout) -> None:
        self._page, self._rows = page, rows
        block, size = layout.locator.runs(page, rows)
        kept = block >= 0
        self._kept = slice(None) if kept.all() else np.repeat(kept, size)
        self.run_block: Ints = block[kept]
        self.run_size: Ints = size[kept]
        self.heads: Ints = np.cumsum(self.run_size) - self.run_size

    def spread(self, by_run: Array) -> Array:
        """From a value for each run of one block to a value for each row."""
        return np.repeat(by_run, self.run_size)

    def blocks_at(self, rows: Ints) -> Ints:
        return self.run_block[np.searchsorted(self.heads, rows, side="right") - 1]

    @cached_property
    def score(self) -> Floats:
        return self._page.read("score", self._rows)[self._kept]

    @cached_property
    def start(self) -> Floats:
        return self._page.read("start", self._rows)[self._kept]

    @cached_property
    def length(self) -> Array:
        return self._page.read("length", self._rows)[self._kept]

    def columns(self, rows: Ints | None = None) -> dict[str, Array]:
        block = self.spread(self.run_block) if rows is None else self.blocks_at(rows)
        which = slice(None) if rows is None else rows
        return {"block": block, **{name: getattr(self, name)[which] for name in ("start", "length", "score")}}


class Listing:
    """A species' pages. Those of a species with few rows stay loaded."""

    def __init__(self, pages: list[Page], code: int, layout: Layout) -> None:
        self.layout = layout
        self.file_codes, self.files = layout.file_codes, layout.blocks["file"].cat.categories
        self._slices = [(page, page.species[code]) for page in pages if code in page.species]
        self.size = size = sum(rows.stop - rows.start for _, rows in self._slices)
        self._loaded = [Listed(*one, layout) for one in self._slices] if size <= MEMORY_ROWS else None
        self.weight = len(self.file_codes) + (3 * size if self._loaded else 0)

    def map(self, work: Callable[[Listed], Result], blocks: Bools | None = None) -> Iterator[Result]:
        """Work on each page, or on each that has rows in the marked blocks."""

        def attempt(listed: Listed) -> list[Result]:
            wanted = len(listed.run_block) if blocks is None else blocks[listed.run_block].any()
            return [work(listed)] if wanted else []

        if self._loaded is not None:
            return chain.from_iterable(map(attempt, self._loaded))
        return chain.from_iterable(side_by_side(lambda one: attempt(Listed(*one, self.layout)), self._slices))

    def gather(self, which: Callable[[Listed], Array]) -> dict[str, Array]:
        """The chosen rows of every page."""

        def chosen(listed: Listed) -> dict[str, Array] | None:
            rows = which(listed)
            return listed.columns(rows) if len(rows) else None

        pieces = [piece for piece in self.map(chosen) if piece]
        empty = {"block": np.empty(0, np.int64), **dict.fromkeys(("start", "length", "score"), np.empty(0))}
        return {
            name: np.concatenate([none, *(piece[name] for piece in pieces)]) for name, none in empty.items()
        }

    def in_blocks(self, blocks: Ints) -> dict[str, Array]:
        wanted = np.zeros(len(self.file_codes), bool)
        wanted[blocks] = True

        def rows(listed: Listed) -> Ints:
            runs = wanted[listed.run_block]
            return np.repeat(listed.heads[runs], listed.run_size[runs]) + places(listed.run_size[runs])

        return self.gather(rows)

    def frame(self, block: Ints, start: Floats, length: Array, score: Floats) -> pd.DataFrame:
        end = (start + length.astype(np.float64).round(4)).round(6)
        columns = {"file": self.files.array.take(self.file_codes[block]), "start": start, "end": end}
        return pd.DataFrame({"block": block, **columns, "score": score})

    def keys(self, listed: Listed) -> Array:
        """A number for each window, which depends only on its file's rank and its start."""
        keys = listed.spread(self.file_codes[listed.run_block] << MILLISECOND_BITS)
        milliseconds = listed.start * 1000
        milliseconds += 0.5
        keys += milliseconds.astype(np.int64)
        return keys.view(np.uint64)

    def window_hash(self, block: Ints, start: Floats) -> Array:
        """The keys of some windows, scrambled."""
        return mix(window_keys(self.file_codes[block], start).view(np.uint64))


def mix(bits: Array) -> Array:
    """Scramble 64-bit integers in place, by the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
