"""What the model sees of a review: windows by group and score cell, and the answered clips."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.evidence import Evidence, member_of
from calldensity.scores import Groups

# Where cells meet on the rank scale, the normal score of a window's rank. They fall on edges of the census.
_EDGES = np.array([-0.7, 0.1, 0.7, 1.3, 1.9, 2.5, 3.1])


@dataclass(frozen=True, eq=False)
class Counts:
    """
    Attributes
    ----------
    windows
        (groups, cells). The unlisted windows, if any, are the first cell.
    picked_yes, picked_no
        (groups, cells): answers to clips that were not drawn at random. They bound a density, and no more.
    position
        (cells,): the mean of each cell's windows on the rank scale.
    clip, group, cell, label, weight
        (clips,): the answered random clips. `weight` undoes unequal chances within a group and cell.
    """

    windows: Ints
    picked_yes: Ints
    picked_no: Ints
    position: Floats
    clip: NDArray[np.str_]
    group: Ints
    cell: Ints
    label: NDArray[np.str_]
    weight: Floats

    @classmethod
    def of(cls, sample: Evidence, groups: Groups) -> "Counts":
        census, review = sample.census, sample.review
        fine = census.by_group(groups)
        cell_of = merged_cells(fine.sum(axis=0))
        merge = np.eye(cell_of.max() + 1, dtype=np.int64)[cell_of]
        windows = fine @ merge

        chance = review.inclusion(sample.species, member_of(groups)[:, None], np.arange(census.cells))
        stands_for = np.divide(1, chance, out=np.zeros_like(chance), where=chance > 0)
        typical = (fine * stands_for) @ merge / windows.clip(min=1)
        heard = sample.random & (sample.label != "")
        group, cell = groups.codes[sample.block[heard]], sample.cell[heard]
        # Scaled so that a cell's weights add up, on average, to as many equal clips as they are worth.
        weight = stands_for[group, cell] / typical[group, cell_of[cell]]

        yes, no = (sample.count(groups, ~sample.random & (sample.label == x)) @ merge for x in ("yes", "no"))
        clips = review.drawn.loc[review.drawn["species"] == sample.species, "clip"].to_numpy(str)
        position = positions(windows.sum(axis=0))
        return cls(
            windows, yes, no, position, clips[heard], group, cell_of[cell], sample.label[heard], weight
        )

    def tally(self, which: Bools) -> Ints:
        """Some of the clips, counted by group and cell."""
        return self.add_up(which.astype(np.float64)).astype(np.int64)

    def add_up(self, values: Floats) -> Floats:
        """A value of each clip, summed by group and cell."""
        flat = np.ravel_multi_index((self.group, self.cell), self.windows.shape)
        return np.bincount(flat, values, self.windows.size).reshape(self.windows.shape).astype(np.float64)


def merged_cells(windows: Ints) -> Ints:
    """The model's cell for each census cell. None is empty, and unlisted windows share theirs with no other.

    >>> merged_cells(np.array([900, 0, 30, 30, 30, 9, 1])).tolist()
    [0, 0, 1, 1, 2, 3, 4]
    """
    middle = special.ndtri((windows.cumsum() - windows / 2) / windows.sum())
    band = np.searchsorted(_EDGES, middle)
    band[0] = -1
    held = np.unique(band[windows > 0])
    return (np.searchsorted(held, np.maximum.accumulate(np.where(windows > 0, band, -1)), "right") - 1).clip(
        min=0
    )


def positions(windows: Ints) -> Floats:
    """The mean of a standard normal over each cell's stretch of ranks.

    >>> positions(np.array([50, 50])).round(2).tolist()
    [-0.8, 0.8]
    """
    edges = special.ndtri(np.concatenate([[0], windows.cumsum()]) / windows.sum())
    return np.asarray(-np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) * windows.sum() / windows)
