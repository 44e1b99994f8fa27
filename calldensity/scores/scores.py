"""The `Scores` class."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from calldensity.arrays import Bools, Floats, Ints
from calldensity.scores import display, filters, stretches
from calldensity.scores.contents import Contents
from calldensity.scores.pooling import Pooling, pool
from calldensity.scores.queries import counting, lookup
from calldensity.scores.queries.listing import Listing
from calldensity.scores.queries.memo import Memo
from calldensity.scores.stretches import Effort, Stretch

Result = TypeVar("Result")


class Scores:
    """A classifier's scores, with the recording effort behind them. Made by `read_scores`.

    Windows are grouped into *blocks*: those of one recording that share a local hour and every covariate.
    A *cell* is a range of scores; cell 0 holds the unlisted windows, which were analysed but have no row.

    Attributes
    ----------
    species
        The names, sorted; ``("target",)`` if the table has no species column.
    window, hop
        Seconds, or NaN if unknown.
    blocks
        One row for each block: ``file``, the local ``time`` of its first window if known, and covariates.
    left_out
        The ``file`` and ``status`` of recordings that count as no effort.
    audio_root
        The folder that ``file`` is relative to, if known.
    top_k
        If the classifier kept only the k best species of each window, k. An unlisted window may then
        have scored higher than a listed one.
    source
        A recipe from which `reopen` reads the same scores, or None if any input was in memory.
    """

    def __init__(self, contents: Contents, source: dict[str, Any] | None) -> None:
        self._contents, self.source = contents, source
        self._memory = {
            "listing": Memo(lambda listing: listing.weight),
            "listed": Memo(len),
            "tally": Memo(lambda tally: 2 * len(tally[0])),
            "count": Memo(lambda counts: 2 * counts.nnz),
            "fingerprint": Memo(len),
            "effort": Memo(lambda effort: 4 * len(effort.size)),
        }
        self.species: tuple[str, ...] = contents.names.all
        self.window: float = contents.window
        self.hop: float = contents.hop
        self.blocks: pd.DataFrame = contents.layout.blocks.copy()
        self.left_out: pd.DataFrame = contents.left_out
        self.audio_root: Path | None = contents.audio_root
        self.top_k: int | None = contents.top_k

    def __reduce__(self) -> tuple[Any, ...]:
        return Scores, (self._contents, self.source)

    def __repr__(self) -> str:
        return display.as_text(self._contents, self.summary())

    def _repr_html_(self) -> str:
        return display.as_html(self._contents, self.summary())

    def summary(self) -> pd.DataFrame:
        """One row for each species: `windows` (NA if effort is unknown), `listed`, `lowest`, `highest`."""
        return display.summarise(self._contents)

    def filter(
        self,
        *,
        hours: int | Iterable[int] | None = None,
        dates: object = None,
        matched: str | None = None,
        **covariates: object,
    ) -> "Scores":
        """Keep some of the windows, so that groups are compared over like effort.

        Parameters
        ----------
        hours
            Local hours to keep, such as ``range(4, 9)``.
        dates
            A local date, or the first and last, as ``("2023-05-01", "2023-06-15")``.
        matched
            A column such as ``"site"``: keep the hours of the dates in which all its groups were recorded.
        **covariates
            A value, or a list of values, to keep.
        """
        recipe = filters.as_recipe(hours, dates, matched, covariates)
        layout = self._contents.layout
        kept = layout.take(np.flatnonzero(filters.choose(layout.blocks, recipe)))
        notes = (*self._contents.notes, f"Filtered by {display.describe_filter(recipe)}.")
        return self._then(replace(self._contents, layout=kept, notes=notes), {"filter": recipe})

    def pool(self, seconds: float, pooling: Pooling = "mean") -> "Scores":
        """Pool windows into segments of so many seconds, by the mean or maximum of their scores.

        A window goes to the segment that holds its centre. Segments start afresh with each recording and, in
        the scores of our detectors, after each duty-cycle gap. Those less than half full are left out.
        """
        contents = pool(self._contents, seconds, pooling)
        return self._then(contents, {"pool": {"seconds": float(seconds), "pooling": pooling}})

    def resolve_species(self, name: str) -> str:
        """The species meant by a common name, scientific name or code, in any letter case."""
        return self._contents.names.resolve(name)

    def require_effort(self, species: str) -> None:
        """Raise ValueError, with the remedy, unless the number of analysed windows is known."""
        contents = self._contents
        reason = contents.no_effort
        if contents.names.codes[self.resolve_species(species)] < 0 and not contents.layout.slots:
            reason = reason or f"{species} has no row"
        if reason:
            raise ValueError(display.no_effort(reason))

    def tally(self, species: str, blocks: Bools | None = None) -> tuple[Floats, Ints]:
        """The distinct listed scores, ascending, and their counts, in all blocks or the marked ones.

        Above two million rows, all but the highest 131,072 or so are estimated from a fixed sample.
        """
        mask = None if blocks is None else np.asarray(blocks, bool)

        def work() -> tuple[Floats, Ints]:
            rows = self._listed(species)[slice(None) if mask is None else mask].sum()
            values, counts = counting.tally(self._listing(species), mask, int(rows))
            values.flags.writeable = counts.flags.writeable = False
            return values, counts

        key = None if mask is None else np.packbits(mask).tobytes()
        return self._remember("tally", species, key, work)

    def count(self, species: str, edges: ArrayLike) -> sparse.csr_array:
        """Windows by block and cell. Cell 1 + k holds the scores in (edges[k - 1], edges[k]]."""
        bounds = np.asarray(edges, np.float64)

        def work() -> sparse.csr_array:
            unlisted = self._windows(species) - self._listed(species)
            if not len(bounds):
                return sparse.csr_array(np.column_stack([unlisted, self._listed(species)]))
            return counting.count(self._listing(species), bounds, unlisted)

        return self._remember("count", species, bounds.tobytes(), work)

    def locate(self, species: str, edges: ArrayLike, block: Ints, cell: Ints, rank: Ints) -> pd.DataFrame:
        """The file, start, end and score of each rank-th window (from 0, by start) of a block and cell."""
        wanted = (np.asarray(values, np.int64) for values in (block, cell, rank))
        return lookup.locate(self._listing(species), np.asarray(edges, np.float64), *wanted)

    def top(self, species: str, groups: Ints, k: int) -> pd.DataFrame:
        """The k highest windows of each group of blocks, by group and then from the highest."""
        return lookup.top(self._listing(species), np.asarray(groups, np.int64), k)

    def find(self, species: str, file: Iterable[str], start: ArrayLike) -> pd.DataFrame:
        """The windows at these files and starts (within 0.06 s), with block -1 where there is none."""
        return lookup.find(self._listing(species), list(map(str, file)), np.asarray(start, np.float64))

    def rows(self, species: str) -> Iterator[pd.DataFrame]:
        """The listed windows in chunks of whole recordings: block, file, start, end and score."""
        listing = self._listing(species)
        return listing.map(lambda listed: listing.frame(**listed.columns()))

    def stretches(self, species: Sequence[str] | None = None) -> Iterator[Stretch]:
        """The listed rows of these species, or of all, in batches of whole recordings, which ascend.

        A batch has a million rows or so. A window of `effort` that has no row for a species is unlisted.
        """
        names = self.species if species is None else species
        rows = np.sum([self._listed(name) for name in names], axis=0)
        return stretches.stretches(self._contents, [self._listing(name) for name in names], rows)

    def effort(self) -> Effort:
        """The analysed windows, which all species share, numbered as in `stretches`."""
        species = max(self.species, key=self._contents.names.codes.__getitem__)
        self.require_effort(species)
        return self._remember(
            "effort", species, None, lambda: stretches.effort(self._contents, self._listing(species))
        )

    def at(self, species: str, recording: Ints, index: Ints) -> pd.DataFrame:
        """The block, file, start, end and score (NaN if unlisted) of windows numbered as in `stretches`."""
        recording, index = np.asarray(recording, np.int64), np.asarray(index, np.int64)
        block, listing = self.effort().block_of(recording, index), self._listing(species)
        if (block < 0).any():
            at = block.argmin()
            raise ValueError(f"Window {index[at]} of recording {recording[at]} was not analysed.")
        rows, keys = self._numbered(listing, recording)
        row = keys.get_indexer(pd.MultiIndex.from_arrays([recording, index]))
        found = {name: np.append(rows[name], np.nan)[row] for name in ("start", "length", "score")}
        if slots := self._contents.layout.slots:
            start = slots.grid.start(index[row < 0])
            found["start"][row < 0] = start
            found["length"][row < 0] = np.minimum(slots.grid.window, slots.duration[block[row < 0]] - start)
        return listing.frame(block, **found)

    def number(self, file: Iterable[str], start: ArrayLike) -> tuple[Ints, Ints]:
        """The reverse of `at`: the recording and index at these files and starts, or -1 and -1."""
        species = max(self.species, key=self._contents.names.codes.__getitem__)
        found, listing = self.find(species, file, start), self._listing(species)
        block, begin = found["block"].to_numpy(), found["start"].to_numpy()
        recording, index = np.where(block < 0, -1, listing.file_codes[block]), np.full(len(block), -1)
        if slots := self._contents.layout.slots:
            index[block >= 0] = slots.grid.index(begin[block >= 0])
            return recording, index
        rows, keys = self._numbered(listing, recording)
        starts = pd.MultiIndex.from_arrays([keys.get_level_values(0), rows["start"]])
        row = starts.get_indexer(pd.MultiIndex.from_arrays([recording, begin]))
        return recording, np.append(keys.get_level_values(1), -1)[row]

    def _numbered(self, listing: Listing, recording: Ints) -> tuple[dict[str, Any], pd.MultiIndex]:
        rows = listing.in_blocks(np.flatnonzero(np.isin(listing.file_codes, recording)))
        own = listing.file_codes[rows["block"]]
        return rows, pd.MultiIndex.from_arrays([own, stretches.number(self._contents, own, rows["start"])])

    def fingerprint(self, species: str) -> str:
        """A digest of the windows, scores and effort, which covariates and row order do not change."""

        def work() -> str:
            return counting.fingerprint(self._listing(species), self._windows(species), self.window)

        return self._remember("fingerprint", species, None, work)

    def _then(self, contents: Contents, step: dict[str, Any]) -> "Scores":
        return Scores(contents, self.source and {**self.source, "steps": [*self.source["steps"], step]})

    def _listing(self, species: str) -> Listing:
        contents = self._contents
        code = contents.names.codes[self.resolve_species(species)]
        return self._remember(
            "listing", species, None, lambda: Listing(contents.pages, code, contents.layout)
        )

    def _listed(self, species: str) -> Ints:
        return self._remember(
            "listed", species, None, lambda: counting.listed_by_block(self._listing(species))
        )

    def _windows(self, species: str) -> Ints:
        slots = self._contents.layout.slots
        return slots.size if slots else self._listed(species)

    def _remember(self, kind: str, species: str, key: Hashable, work: Callable[[], Result]) -> Result:
        return self._memory[kind].get((self.resolve_species(species), key), work)
