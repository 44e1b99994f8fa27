"""An estimate as community ecology takes it: richness, detection histories and completed data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Ints
from calldensity.estimates.display import Printed, Printout, by_words, percent
from calldensity.estimates.fits import keyed
from calldensity.estimates.presence import LIKELY, SETTLED, probability_of
from calldensity.scores.groups import PERIODS
from calldensity.stats.intervals import check_level

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate
    from calldensity.views.plots.canvas import Drawn, Target


@dataclass(frozen=True, eq=False, repr=False)
class Richness(Printed):
    """How many of the review's species call in each group's recordings. `draws` is (draws, groups)."""

    estimate: "Estimate"
    draws: Ints

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """One row a group. The estimate is the expected number; `heard` counts the species with a yes."""
        estimate = self.estimate
        level = estimate.level if level is None else level
        check_level(level)
        mean, tallies = self.draws.mean(axis=0), list(estimate.tallies.values())
        low, high = np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
        columns = {
            "term": "richness",
            "method": estimate.question.method,
            "estimate": mean,
            "std_error": self.draws.std(axis=0),
            "conf_low": np.minimum(low, mean),
            "conf_high": np.maximum(high, mean),
            "conf_level": level,
            "heard": np.sum([tally.heard > 0 for tally in tallies], axis=0),
            "windows": tallies[0].windows,
        }
        table = keyed("", estimate.keys, columns).drop(columns="species")
        table.loc[table["windows"] == 0, ["estimate", "std_error", "conf_low", "conf_high"]] = np.nan
        return table

    def species(self, least: float = SETTLED) -> pd.DataFrame:
        """Each group's species list: those heard, then those with a probability over `least`."""
        estimate = self.estimate
        table = estimate.per_group(
            lambda name: {
                "heard": estimate.tallies[name].heard,
                "probability": probability_of(estimate, name),
            }
        )
        table = table[(table["heard"] > 0) | (table["probability"] > least)]
        table = table.sort_values(
            [*estimate.by, "probability"], ascending=[*[True] * len(estimate.by), False], kind="stable"
        )
        return table[[*estimate.by, "species", "heard", "probability"]].reset_index(drop=True)

    def plot(self, *, ax: "Target" = None) -> "Drawn":
        """Draw each group's richness, and what was heard. `ax` and the result are as in `Estimate.plot`."""
        from calldensity.views.plots.estimates import plot_richness

        return plot_richness(self, ax)

    def printout(self) -> Printout:
        tidy, estimate = self.tidy(), self.estimate
        tidy = tidy[tidy["windows"] > 0]
        table = tidy[[*estimate.by, "heard"]].assign(richness=[f"{mean:.1f}" for mean in tidy["estimate"]])
        ends = zip(np.floor(tidy["conf_low"]), np.ceil(tidy["conf_high"]), strict=True)
        table[f"{percent(estimate.level)} interval"] = [f"{low:.0f} to {high:.0f}" for low, high in ends]
        table["windows"] = [f"{windows:,}" for windows in tidy["windows"]]
        notes = [
            f"Richness counts those of the {len(estimate.fits)} reviewed species that call in the "
            "recordings, heard or not. More audio holds more species, so compare groups of like effort."
        ]
        return Printout("Species richness" + by_words(estimate.by), table, notes)


def richness(estimate: "Estimate") -> Richness:
    """The number of species in each group of an estimate, with intervals, and each group's list.

    Parameters
    ----------
    estimate
        From `estimate(review, by="site")`, or by habitat, say. It counts that estimate's species.

    Returns
    -------
    Richness
        Print it, or take `tidy()`, `species()` or `plot()`.
    """
    _check(estimate, "richness")
    draws = np.zeros(next(iter(estimate.fits.values())).draws.shape, np.int64)
    for species, fit in estimate.fits.items():
        estimate.calibration(species, "Richness")
        draws += fit.draws > 0
    return Richness(estimate, draws)


def detection_history(estimate: "Estimate") -> pd.DataFrame:
    """Verified detections and effort by site and period, for an occupancy model.

    Parameters
    ----------
    estimate
        By a place and a period, as in `estimate(review, by=["site", "week"])`. Draw the clips by the same
        columns, or the listening stops at each site's first yes and leaves its other periods unsearched.

    Returns
    -------
    DataFrame
        A row for each species and recorded group: `windows`, the `clips` answered, how many were `heard`
        as yes, and the `probability` of any call. `detected` is 1 after a yes and otherwise 0, but missing
        where a call is more likely than not and nobody has heard it, or where a yes is probably false. Do
        not take `clips` for effort in a model of detection: the listening stops at a yes.
    """
    _check(estimate, "detection_history")
    if len(estimate.by) < 2:
        raise ValueError(
            f"A detection history needs an estimate by a place and a period ({', '.join(PERIODS)} or a "
            f"column of your own), as in by=['site', 'week']; this one is by {list(estimate.by)}."
        )

    def columns(species: str) -> dict[str, Any]:
        tally, probability = estimate.tallies[species], probability_of(estimate, species)
        detected = np.where((tally.heard > 0) == (probability > LIKELY), tally.heard > 0, np.nan)
        detected[np.isnan(probability)] = np.nan
        counts = {"windows": tally.windows, "clips": tally.reviewed + tally.picked, "heard": tally.heard}
        return {**counts, "probability": probability, "detected": detected}

    return estimate.per_group(columns)


def completed_table(estimate: "Estimate", m: int) -> pd.DataFrame:
    for species in estimate.fits:
        estimate.calibration(species, "Completing the data")
    if estimate.question.average_over:
        raise ValueError(f"An average has no counts. Move {option('average_over')} into {option('by')}.")
    draws = len(next(iter(estimate.fits.values())).draws)
    if not (isinstance(m, int | np.integer) and 1 <= m <= draws):
        raise ValueError(f"m must be a whole number from 1 to this estimate's {draws:,} draws; got {m!r}.")
    table = estimate.per_group(lambda name: {"windows": estimate.tallies[name].windows, "calls": 0})
    taken = np.arange(m) * draws // m
    density = np.hstack([fit.draws[taken] for fit in estimate.fits.values()])
    table = table.take(np.tile(table.index, m))
    table["calls"] = np.rint(np.nan_to_num(density).ravel() * table["windows"].to_numpy()).astype(np.int64)
    table.insert(0, ".imp", np.repeat(np.arange(1, m + 1), density.shape[1]))
    return table[table["windows"] > 0].reset_index(drop=True)


def _check(estimate: object, verb: str) -> None:
    if not hasattr(estimate, "tallies"):
        raise TypeError(f"{verb} takes an Estimate, not a {type(estimate).__name__}: call estimate first.")
