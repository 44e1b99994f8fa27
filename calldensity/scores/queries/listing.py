"""One species' listed windows, page by page."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.scores.effort.layout import Layout, window_keys
from calldensity.scores.rows.store import MEMORY_ROWS, Page
from calldensity.scores.runs import Array, side_by_side

Result = TypeVar("Result")


class Listed:
    """The listed windows of some whole recordings, in order of start within each. Columns load on use."""

    def __init__(self, page: Page, rows: slice, layout: Layout) -> None:
        self._page, self._rows = page, rows
        start = page.read("start", rows) if layout.locator.split else np.empty(0)
        block, score = layout.locator(page.read("part", rows), start), page.read("score", rows)
        whole = block.min() >= 0 and not np.isnan(score.min())
        self._kept = slice(None) if whole else np.flatnonzero((block >= 0) & ~np.isnan(score))
        self.block: Ints = block[self._kept]
        self.score: Floats = score[self._kept]

    @cached_property
    def start(self) -> Floats:
        return self._page.read("start", self._rows)[self._kept]

    @cached_property
    def length(self) -> Array:
        return self._page.read("length", self._rows)[self._kept]

    def columns(self, which: Array | slice) -> dict[str, Array]:
        return {name: getattr(self, name)[which] for name in ("block", "start", "length", "score")}


class Listing:
    """A species' pages. Those of a species with few rows stay loaded."""

    def __init__(self, pages: list[Page], code: int, layout: Layout) -> None:
        self.layout = layout
        self.file_codes = layout.file_codes
        self._slices = [(page, page.species[code]) for page in pages if code in page.species]
        size = sum(rows.stop - rows.start for _, rows in self._slices)
        self._loaded = [Listed(*one, layout) for one in self._slices] if size <= MEMORY_ROWS else None
        self.weight = len(self.file_codes) + (4 * size if self._loaded else 0)

    def map(self, work: Callable[[Listed], Result]) -> Iterator[Result]:
        if self._loaded is not None:
            return map(work, self._loaded)
        return side_by_side(lambda one: work(Listed(*one, self.layout)), self._slices)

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
        return self.gather(lambda listed: np.flatnonzero(wanted[listed.block]))

    def frame(self, block: Ints, start: Floats, length: Array, score: Floats) -> pd.DataFrame:
        files = self.layout.blocks["file"].cat.categories.take(self.file_codes[block])
        end = (start + length.astype(np.float64).round(4)).round(6)
        return pd.DataFrame({"block": block, "file": files, "start": start, "end": end, "score": score})

    def window_hash(self, block: Ints, start: Floats) -> Array:
        """A well-mixed number for each window, which depends only on its file's rank and its start."""
        return mix(window_keys(self.file_codes[block], start).view(np.uint64))


def mix(bits: Array) -> Array:
    """Scramble 64-bit integers in place, by the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
