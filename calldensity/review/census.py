"""What a review keeps of one species' scores: windows counted by block and score cell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from calldensity.arrays import Floats, Ints
from calldensity.scores import Groups, Scores
from calldensity.stats.cells import cell_edges, cells_under, edges_at
from calldensity.stats.counting import adder
from calldensity.stats.strata import unrank

_CHUNK = 1_000_000


@dataclass(frozen=True, eq=False)
class Census:
    """Counts in cells fine enough that every binning the review needs is a union of them.

    Attributes
    ----------
    windows
        (blocks,): all analysed windows. Species usually share one array.
    listed
        (blocks, cells). Cell 0 stands for the unlisted windows, and is empty here.
    lowest
        The lowest listed score, or -inf if that is not known.
    curve_edges, study_edges
        The cells of the default model, and the paper's bins for the whole study.
    own_edges
        Each group's own bins, where the first round used one of the paper's designs.
    """

    edges: Floats
    windows: Ints
    listed: "sparse.csc_array[np.int64]"
    lowest: float
    curve_edges: Floats
    study_edges: Floats
    own_edges: tuple[Floats, ...]
    fingerprint: str

    @classmethod
    def take(
        cls,
        scores: Scores,
        species: str,
        shares: Floats,
        binned: Groups | None,
        like: "Census | None" = None,
        kept: Sequence[Floats] = (),
    ) -> "Census":
        """Count a species, with bins at `shares` for the study and for each group of `binned`.

        `kept` are further edges, such as those of cells that earlier rounds were drawn from.
        """
        values, counts = scores.tally(species)
        study_edges = edges_at(values, counts, shares)
        unlisted = int(scores.count(species, np.empty(0))[:, [0]].sum())
        curve_edges = cell_edges(values, counts, unlisted)
        own_edges: tuple[Floats, ...] = ()
        if binned is not None:
            members = (binned.codes == group for group in range(len(binned.keys)))
            own_edges = tuple(edges_at(*scores.tally(species, blocks), shares) for blocks in members)
        edges = np.unique(np.concatenate([curve_edges, study_edges, *own_edges, *kept]))
        windows, listed = split_counts(scores.count(species, edges))
        windows = like.windows if like is not None and np.array_equal(windows, like.windows) else windows
        lowest = float(values[0]) if len(values) else -np.inf
        return cls(
            edges, windows, listed, lowest, curve_edges, study_edges, own_edges, scores.fingerprint(species)
        )

    @property
    def cells(self) -> int:
        return len(self.edges) + 2

    @property
    def unlisted(self) -> Ints:
        return np.asarray(self.windows - self.listed.sum(axis=1))

    @property
    def counts(self) -> "sparse.coo_array[np.int64]":
        """(blocks, cells): all the windows, cell by cell."""
        return sparse.hstack([sparse.csc_array(self.unlisted[:, None]), self.listed[:, 1:]]).tocoo()

    def by_group(self, groups: Groups) -> Ints:
        """Windows in each group and cell."""
        totals = (adder(groups.codes, len(groups.keys)) @ self.listed).toarray()
        totals[:, 0] = np.bincount(groups.codes, self.unlisted, len(groups.keys))
        return totals.astype(np.int64)

    def bin_of_cell(self, edges: Floats) -> Ints:
        """The bin that each cell lies in, for coarser edges."""
        return cells_under(self.edges, edges)

    def on_curve(self, by_cell: Ints) -> Ints:
        """Counts by cell, in the cells of the default model."""
        return self.merge(by_cell, self.curve_edges).astype(np.int64)

    def merge(self, by_cell: Floats | Ints, edges: Floats) -> Floats:
        """Add up the last axis, from cells to the bins of coarser edges."""
        merged: Floats = by_cell @ np.eye(len(edges) + 2)[self.bin_of_cell(edges)]
        return merged


def split_counts(
    counts: "sparse.csr_array[np.int64] | sparse.csc_array[np.int64]",
) -> tuple[Ints, "sparse.csc_array[np.int64]"]:
    """A census' `windows` and `listed`, from counts by block and cell."""
    listed = sparse.csc_array(counts, copy=True)
    listed.data[: listed.indptr[1]] = 0
    listed.eliminate_zeros()
    return counts.sum(axis=1).astype(np.int64), listed.copy()


def windows_of(scores: Scores, species: str) -> Iterator[pd.DataFrame]:
    """Every analysed window in chunks, as in `Scores.rows`: the listed ones, and then the rest."""
    yield from scores.rows(species)
    unlisted = scores.count(species, [])[:, [0]].toarray()[:, 0].astype(np.int64)
    for first in range(0, total := int(unlisted.sum()), _CHUNK):
        block, rank = unrank(unlisted, np.arange(first, min(first + _CHUNK, total)))
        yield scores.locate(species, [], block, np.zeros_like(block), rank).assign(block=block)
