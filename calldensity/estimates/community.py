"""An estimate as community ecology takes it: richness, detection histories and completed data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from calldensity.advice import call, option
from calldensity.arrays import Floats, Ints
from calldensity.choices import Names, as_names, check_level
from calldensity.display import Plotted, Printout, by_words, percent
from calldensity.estimates.fits import add_up, keyed
from calldensity.estimates.presence import LIKELY, SETTLED, probability_of
from calldensity.scores.groups import PERIODS
from calldensity.stats.completed import pooled

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate


@dataclass(frozen=True, eq=False, repr=False)
class Richness(Plotted):
    """How many of the review's species call in each group's recordings.

    `draws` is (draws, groups of `by`): the mean over those of the estimate's groups that lie in each.
    """

    estimate: "Estimate"
    by: tuple[str, ...]
    keys: pd.DataFrame
    draws: Floats
    _heard: Floats | Ints
    _windows: Ints

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """One row a group.

        Parameters
        ----------
        level
            Another probability for the intervals.

        Returns
        -------
        DataFrame
            The estimate is the expected number; `heard` counts the species with a yes.
        """
        estimate, draws = self.estimate, self.draws
        level = estimate.level if level is None else level
        check_level(level)
        mean = draws.mean(axis=0)
        low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
        columns = {
            "term": "richness",
            "method": estimate.question.method,
            "estimate": mean,
            "std_error": draws.std(axis=0),
            "conf_low": np.minimum(low, mean),
            "conf_high": np.maximum(high, mean),
            "conf_level": level,
            "heard": self._heard,
            "windows": self._windows,
        }
        return keyed("", self.keys, columns).drop(columns="species")

    def species(self, least: float = SETTLED) -> pd.DataFrame:
        """Each of the estimate's groups' species: those heard, then those more probable than `least`.

        Parameters
        ----------
        least
            The probability that a species must exceed to be listed unheard.

        Returns
        -------
        DataFrame
            A row for each group and species, with `heard` and `probability`.
        """
        estimate = self.estimate
        table = estimate.per_group(lambda name: _findings(estimate, name))
        table = table[(table["heard"] > 0) | (table["probability"] > least)]
        table = table.sort_values("probability", ascending=False, kind="stable")
        table = table.sort_values(list(estimate.by), kind="stable", ignore_index=True)
        return table[[*estimate.by, "species", "heard", "probability"]]

    def printout(self) -> Printout:
        tidy, estimate = self.tidy().query("windows > 0"), self.estimate
        averaged = [name for name in estimate.by if name not in self.by]
        table = tidy[[*self.by, "heard"]].round({"heard": 1})
        table["richness"] = tidy["estimate"].map("{:.1f}".format)
        table[f"{percent(estimate.level)} interval"] = [
            f"{low:.1f} to {high:.1f}" if averaged else f"{np.floor(low):.0f} to {np.ceil(high):.0f}"
            for low, high in tidy[["conf_low", "conf_high"]].to_numpy()
        ]
        table["windows"] = [f"{windows:,}" for windows in tidy["windows"]]
        notes = [
            f"Richness counts those of the {len(estimate.fits)} reviewed species that call in the "
            "recordings, heard or not. More audio holds more species, so compare groups of like effort."
        ]
        title = f"Mean species richness of a {' and '.join(averaged)}" if averaged else "Species richness"
        return Printout(title + by_words(self.by), table, notes)


def richness(estimate: "Estimate", by: Names = None) -> Richness:
    """The number of species in each group of an estimate, with intervals, and each group's list.

    Parameters
    ----------
    estimate
        From `estimate(review, by="site")`, or by habitat and site, say. It counts that estimate's species.
    by
        Some of the estimate's `by` columns. "habitat" gives the mean richness of each habitat's sites.

    Returns
    -------
    Richness
        Print it, `compare` it, or take `tidy()`, `species()` or `plot()`.
    """
    check_modelled(estimate, "richness")
    by = estimate.by if by is None else as_names(by)
    if missing := [name for name in by if name not in estimate.by]:
        raise ValueError(
            f"This estimate is not by {' or '.join(missing)}, and so flattens such differences. First "
            f"{call('estimate', 'review', by=[*missing, *estimate.by])}."
        )
    review, tallies = estimate.its_review, estimate.tallies.values()
    groups, windows = review.groups(by), next(iter(tallies)).windows
    part_of = review.groups(estimate.by).within(groups)
    recorded = add_up(windows.clip(max=1), part_of)
    recorded[recorded == 0] = np.nan
    draws = add_up(np.sum([fit.draws > 0 for fit in estimate.fits.values()], axis=0), part_of) / recorded
    heard = np.sum([tally.heard > 0 for tally in tallies], axis=0)
    heard = heard if by == estimate.by else add_up(heard, part_of) / recorded
    return Richness(estimate, by, groups.keys, draws, heard, add_up(windows, part_of).astype(np.int64))


def detection_history(estimate: "Estimate") -> pd.DataFrame:
    """The most probable detections, with the effort, by site and period.

    An occupancy model takes them for certain. To carry their doubt into it, use `Estimate.completed`.

    Parameters
    ----------
    estimate
        By a place and a period, as in `estimate(review, by=["site", "week"])`. Draw the clips by the same
        columns, or the listening stops at each site's first yes and leaves its other periods unsearched.

    Returns
    -------
    DataFrame
        A row for each species and recorded group: `windows`, the `clips` answered, how many were `heard`
        as yes, and the `probability` of any call. `detected` is 1 where a call is more likely than not, heard
        or not, and is missing only where nothing was recorded. Do not take `clips` for effort in a model of
        detection: the listening stops at a yes.
    """
    check_modelled(estimate, "detection_history")
    if len(estimate.by) < 2:
        raise ValueError(
            f"A detection history needs an estimate by a place and a period ({', '.join(PERIODS)} or a "
            f"column of your own), as in {option(by=['site', 'week'])}; this one is by {list(estimate.by)}."
        )
    return estimate.per_group(lambda name: _findings(estimate, name))


def _findings(estimate: "Estimate", species: str) -> dict[str, Any]:
    tally, probability = estimate.tallies[species], probability_of(estimate, species)
    detected = np.where(np.isnan(probability), np.nan, probability > LIKELY)
    counts = {"windows": tally.windows, "clips": tally.reviewed + tally.picked, "heard": tally.heard}
    return {**counts, "probability": probability, "detected": detected}


def completed_table(estimate: "Estimate", m: int) -> pd.DataFrame:
    check_modelled(estimate, "completed")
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


def pool_fits(
    data: pd.DataFrame, model: Callable[[pd.DataFrame], pd.DataFrame] | None = None, *, level: float = 0.9
) -> pd.DataFrame:
    """Fit any model to each completed data set, and pool the results by Rubin's rules.

    Parameters
    ----------
    data
        From `Estimate.completed`. Without `model`, the fits' tables one under another, with `.imp`.
    model
        Takes one data set, and returns a table of `term`, `estimate` and `std_error`, with `df` if the model
        has degrees of freedom. Without `std_error`, the interval is of these recordings alone.
    level
        The probability that each interval holds.

    Returns
    -------
    DataFrame
        Each `term`'s `estimate`, `std_error`, interval and `p_value`. `removable` is the share of the
        interval's width that more listening could remove.
    """
    check_level(level)
    if ".imp" not in data or data[".imp"].nunique() < 2:
        raise ValueError(f"Pooling needs two completed data sets or more, as from {call('completed', m=20)}.")
    if model is not None:
        data = pd.concat([pd.DataFrame(model(own)).assign(**{".imp": n}) for n, own in data.groupby(".imp")])
    if not {"term", "estimate"} <= set(data) or data.duplicated([".imp", "term"]).any():
        raise ValueError("Each fit must give a table with one row for each `term`, and its `estimate`.")
    terms, errors = data["term"].unique(), "std_error" in data
    table = pd.DataFrame({"std_error": 0.0, "df": np.inf} | dict(data.reset_index().items()))
    values = [
        table.pivot(index=".imp", columns="term", values=c)[terms] for c in ("estimate", "std_error", "df")
    ]
    if len(failed := terms[(values[0] + values[1]).isna().any()]):
        # The fits that fail are the extreme ones, so the others alone would give too narrow an interval.
        raise ValueError(f"Some fits give no figure for {', '.join(map(str, failed))}. Try a simpler model.")
    estimates, std_errors, df = (own.to_numpy(np.float64) for own in values)
    fit = pooled(estimates, std_errors**2, df.min(axis=0))
    tails = [(1 - level) / 2, (1 + level) / 2]
    low, high = fit.interval(level) if errors else np.quantile(estimates, tails, axis=0)
    score = np.abs(fit.estimate) / fit.std_error.clip(min=1e-300)
    p_value = 2 * special.stdtr(fit.df, -score) if errors else np.nan
    table = pd.DataFrame({"term": terms, "estimate": fit.estimate, "std_error": fit.std_error})
    return table.assign(
        conf_low=low, conf_high=high, conf_level=level, p_value=p_value, removable=fit.removable
    )


def check_modelled(estimate: "Estimate", verb: str) -> None:
    """Refuse anything but an estimate by the default model."""
    if not hasattr(estimate, "tallies"):
        raise TypeError(f"{verb} takes an Estimate, not a {type(estimate).__name__}: call estimate first.")
    estimate.calibration(next(iter(estimate.fits)), verb.capitalize())
