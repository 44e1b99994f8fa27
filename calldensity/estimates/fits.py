"""What every method hands to the result: one species' draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints, Singles
from calldensity.choices import Method, check_within
from calldensity.review.evidence import Evidence
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.stats.draws import Checks, equal_tailed, most_if_any, topped_up
from calldensity.stats.model.priors import Priors

HELPED = "By the model's own reckoning"  # opens the one note of a fit that is no caution
_MOST_DRAWS, _DRAWS_IN_ALL = 100_000, 30_000_000


@dataclass(frozen=True)
class Request:
    """What is asked of a review."""

    method: Method
    by: tuple[str, ...]
    average_over: tuple[str, ...]
    prior: float
    draws: int | None = None
    priors: Priors | None = None  # of the default model, unless the estimate was saved by version 0.1

    def __post_init__(self) -> None:
        check_within(0, np.inf, ends=False, prior=self.prior)

    def most_draws(self, review: Review) -> int:
        pairs = len(review.species) * len(review.groups((*self.by, *self.average_over)).keys)
        return min(_MOST_DRAWS, max(_DRAWS_IN_ALL // pairs, 1000))

    @property
    def modelled(self) -> bool:
        """Whether the method is one of ours, which count calls and can find none."""
        return self.method in ("community", "curve")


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
    """A default model's calls by score cell, in groups that may be finer than the estimate's.

    Attributes
    ----------
    part_of
        (groups,): the estimate's group that each lies in.
    thresholds
        (cells - 1,): the score that each listed cell lies above.
    windows, probability
        (groups, cells): the windows, and the mean chance that one holds a call.
    cell_calls, group_cell_calls
        (draws, cells): the calls of the study, and those of one group.
    by_kind
        Where the model knows a window's context: the chance of a call, from blocks and kinds of window.
    classes
        (1 + some draws, classes): the blocks in each class, and then as the model would give them anew.
    """

    groups: Groups
    part_of: Ints
    thresholds: Floats
    windows: Ints
    probability: Floats
    cell_calls: Ints
    group_cell_calls: Callable[[int], Ints]
    checks: Checks
    by_kind: Callable[[Ints, Ints], Floats] | None = None
    classes: Ints | None = None

    @property
    def edges(self) -> Floats:
        return self.thresholds[1:]

    def of_group(self, group: int) -> tuple[Ints, Ints]:
        """The (cells,) windows and (draws, cells) calls of one of the estimate's groups."""
        parts = np.flatnonzero(self.part_of == group)
        whole = len(parts) == len(self.part_of)
        calls = self.cell_calls if whole else reduce(np.add, map(self.group_cell_calls, parts.tolist()))
        return self.windows[parts].sum(axis=0), calls


@dataclass(frozen=True, eq=False)
class Fit:
    """`density` is (groups,) and `draws` (draws, groups). The ROC-AUC is the whole study's.

    The draws over zero in `if_present` are each group's density given that it has any call. Estimates that
    version 0.1 saved end an interval from zero at the `one_sided` bound of that, and keep their figures.
    """

    density: Floats
    draws: Floats
    auc: float
    auc_draws: Floats
    bins: Bins
    calibration: Calibration | None = None
    notes: tuple[str, ...] = ()
    if_present: Singles | None = None
    one_sided: bool = False

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """Equal-tailed. With `if_present`, one that starts at zero holds also if the species is there."""
        low, high = equal_tailed(self.draws, np.where(np.isnan(self.density), 0, self.density), level)
        if self.if_present is None:
            return low, high
        most = self.most_if_present(level if self.one_sided else (1 + level) / 2)
        return low, np.where(low == 0, np.fmax(high, most), high)

    def most_if_present(self, level: float) -> Floats:
        """(groups,): the density that is not exceeded with this probability, given any call; else NaN."""
        return most_if_any(self.draws if self.if_present is None else self.if_present.astype(float), level)

    def combined(self, part_of: Ints, weight: Floats | Ints) -> "Fit":
        """The weighted mean of the groups that are part of each larger one, draw by draw."""
        weight = weight * 1.0 * np.isfinite(self.draws[0])
        total = add_up(weight, part_of)
        weight = weight / np.where(total > 0, total, np.nan)[part_of]
        draws = add_up(np.nan_to_num(self.draws) * weight, part_of)
        if self.calibration is None:
            return replace(self, draws=draws, density=add_up(np.nan_to_num(self.density) * weight, part_of))
        if_present = self.if_present
        if if_present is not None:
            # A species that is so nearly absent is at one place, and the draws take turns over those.
            size, turn = np.bincount(part_of), np.arange(len(draws))[:, None]
            part = np.argsort(part_of, kind="stable")[size.cumsum() - size + turn % size]
            at_one = (if_present[turn, part] * weight[part]).astype(np.float64)
            if (several := size > 1).any():
                at_one[:, several] = topped_up(draws[:, several], at_one[:, several])
            if_present = at_one.astype(np.float32)
        calibration = replace(self.calibration, part_of=part_of[self.calibration.part_of])
        return replace(
            self,
            density=np.median(draws, axis=0),
            draws=draws,
            calibration=calibration,
            if_present=if_present,
        )


@dataclass(frozen=True, eq=False)
class Tally:
    """Each group's analysed windows, and how its clips were answered.

    `yes`, `no` and `unsure` are of the sample that the method rests on. `picked` counts the answered clips
    outside it, such as top scores and adopted labels.
    """

    windows: Floats | Ints
    yes: Ints
    no: Ints
    unsure: Ints
    picked_yes: Ints
    picked: Ints
    waiting: int = 0

    @classmethod
    def of(cls, sample: Evidence, groups: Groups, method: str) -> "Tally":
        inside = sample.random | (sample.borrowed if method == "curve" else sample.carried > 0)
        inside = sample.ignorable if method == "community" else inside

        def count(which: Bools) -> Ints:
            return np.bincount(groups.codes[sample.block[which]], minlength=len(groups.keys))

        yes, no, unsure = (count(inside & (sample.label == label)) for label in ("yes", "no", "unsure"))
        picked = count(~inside & (sample.label == "yes")), count(~inside & (sample.label != ""))
        windows = np.bincount(groups.codes, sample.census.windows, len(groups.keys)).astype(np.int64)
        return cls(windows, yes, no, unsure, *picked, int((sample.label == "").sum()))

    @property
    def reviewed(self) -> Ints:
        return self.yes + self.no + self.unsure

    @property
    def heard(self) -> Ints:
        return self.yes + self.picked_yes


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
    low, high = (np.pad(side, padding, constant_values=np.nan) for side in (ends[:-1], ends[1:]))
    return low, high


def add_up(values: Floats | Ints, part_of: Ints) -> Floats:
    """Sum the last axis, from parts to the groups that they are part of."""
    order = np.argsort(part_of, kind="stable")
    starts = np.flatnonzero(np.diff(part_of[order], prepend=-1))
    return np.add.reduceat(values[..., order], starts, axis=-1).astype(np.float64)
