"""What every method hands to the result: one species' draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.scores import Groups
from calldensity.stats.curve import CurveFit


@dataclass(frozen=True, eq=False)
class Bins:
    """Answers and call rates by score bin, for the study (one row) or for each group.

    Arrays are (rows, bins), and `rate_draws` is (draws, rows, bins). A bin holds the scores above `low`
    and up to `high`; both are NaN for the unlisted windows. Bins of no weight are padding.
    """

    low: Floats
    high: Floats
    weight: Floats
    windows: Floats
    yes: Floats
    no: Floats
    unsure: Floats
    rate: Floats
    rate_draws: Floats


@dataclass(frozen=True, eq=False)
class Calibration:
    """The default model, whose groups may be finer than the estimate's: `part_of` maps them."""

    model: CurveFit
    groups: Groups
    part_of: Ints
    windows: Ints
    edges: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    """`density` is (groups,) and `draws` (draws, groups). The ROC-AUC is the whole study's."""

    density: Floats
    draws: Floats
    auc: float
    auc_draws: Floats
    bins: Bins
    calibration: Calibration | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Tally:
    """Each group's analysed windows, its answered random clips, and how they were answered."""

    windows: Floats | Ints
    yes: Ints
    no: Ints
    unsure: Ints
    picked_yes: Ints
    waiting: int = 0

    @property
    def reviewed(self) -> Ints:
        return self.yes + self.no + self.unsure


def keyed(species: str, keys: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A table that starts with the species and the groups' keys. A single key serves every row."""
    if clash := set(keys.columns) & set(columns):
        raise ValueError(f"{clash.pop()!r} is a column of this table too. Rename the covariate.")
    labels = {str(name): key.iloc[0] if len(keys) == 1 else key.array for name, key in keys.items()}
    return pd.DataFrame({"species": species, **labels, **columns})


def bin_bounds(edges: Floats, bins: int) -> tuple[Floats, Floats]:
    """The low and high end of each bin, unlisted first, padded to a number of bins."""
    ends = np.concatenate([[-np.inf], edges, [np.inf]])
    padding = 1, bins - len(ends)
    return np.pad(ends[:-1], padding, constant_values=np.nan), np.pad(
        ends[1:], padding, constant_values=np.nan
    )


def add_up(values: Floats | Ints, part_of: Ints) -> Floats:
    """Sum the last axis, from parts to the groups that they are part of."""
    order = np.argsort(part_of, kind="stable")
    starts = np.flatnonzero(np.diff(part_of[order], prepend=-1))
    return np.add.reduceat(values[..., order], starts, axis=-1).astype(np.float64)
