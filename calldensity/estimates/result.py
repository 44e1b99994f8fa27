"""The Estimate: posterior draws, and the tables made from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from calldensity.estimates.display import Printed, Printout
from calldensity.estimates.fits import Calibration, Fit, Tally, keyed
from calldensity.estimates.methods import Question
from calldensity.review.labels import Label
from calldensity.review.options import Names
from calldensity.review.review import Review
from calldensity.stats.intervals import check_level, equal_tailed

if TYPE_CHECKING:
    import xarray as xr

    from calldensity.views.plots.canvas import Drawn, Target

Kind: TypeAlias = Literal["intervals", "posterior", "time", "calibration", "scores", "shift"]
# Every estimator's tidy() has these, with the `by` columns after `species`.
TIDY_COLUMNS = (
    *("species", "term", "method", "estimate", "std_error", "conf_low", "conf_high", "conf_level"),
    *("windows", "window_s", "reviewed", "unsure"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Printed):
    """Call densities with their draws. Print it for a summary, or take `tidy()`."""

    question: Question
    level: float
    keys: pd.DataFrame
    fits: Mapping[str, Fit]
    tallies: Mapping[str, Tally]
    review: Review | None
    refit: Callable[[str, Label], Fit]

    @property
    def by(self) -> tuple[str, ...]:
        return self.question.by

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """One row for each species, group and term, unrounded. Another `level` needs no refit.

        `reviewed` counts the randomly drawn clips that were answered, the `unsure` ones among them.
        """
        level = self.level if level is None else level
        check_level(level)
        terms = ["density"] * len(self.keys) if self.by else ["density", "roc_auc"]
        group = np.arange(len(terms)) if self.by else np.zeros(2, dtype=np.int64)
        parts = []
        for species, fit in self.fits.items():
            numbers = np.array(
                [fit.density, fit.draws.std(axis=0), *equal_tailed(fit.draws, fit.density, level)]
            )
            if not self.by:
                draws, auc = fit.auc_draws[np.isfinite(fit.auc_draws)], np.array(fit.auc)
                known = [auc, draws.std(), *equal_tailed(draws, auc, level)] if len(draws) else [np.nan] * 4
                numbers = np.column_stack([numbers, np.array(known)])
            tally = self.tallies[species]
            window = np.nan if self.review is None else self.review.window
            values = [species, terms, self.question.method, *numbers, level, tally.windows[group], window]
            columns = dict(
                zip(TIDY_COLUMNS, [*values, tally.reviewed[group], tally.unsure[group]], strict=True)
            )
            parts.append(keyed(species, self.keys, columns))
        return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)

    @cached_property
    def draws(self) -> "xr.Dataset":
        """`density` (species, group, draw) with `by`; otherwise `density` and `roc_auc` (species, draw).

        The `by` columns label the groups, so `draws.sel(site="north")` works.
        """
        import xarray as xr

        density = np.array([fit.draws.T for fit in self.fits.values()])
        coords: dict[str, Any] = {"species": list(self.fits)}
        attrs = {"method": self.question.method}
        if not self.by:
            auc = np.array([fit.auc_draws for fit in self.fits.values()])
            dims = ("species", "draw")
            return xr.Dataset({"density": (dims, density[:, 0]), "roc_auc": (dims, auc)}, coords, attrs)
        coords |= {name: ("group", self.keys[name].to_numpy()) for name in self.by}
        dataset = xr.Dataset({"density": (("species", "group", "draw"), density)}, coords, attrs)
        for name in self.by:
            dataset = dataset.set_xindex(name)
        return dataset

    def bins(self) -> pd.DataFrame:
        """Each score bin's weight, answers, call rate with its interval, P(bin | call) and P(bin | no call).

        Bin 0 holds the unlisted windows. Only method="beta" has bins for each group.
        """
        from calldensity.estimates.details import bin_table

        return bin_table(self)

    def shift(self) -> pd.DataFrame:
        """How each group's scores differ from the study's.

        `bin_k` is the group's share of windows in the study's bin k, and `divergence` the KL divergence of
        those shares from the study's, in nats. `unexplained` is what remains after choosing the best blend
        of the study's calls and non-calls: where it is large, something other than calling has changed.
        """
        from calldensity.estimates.details import shift_table

        return shift_table(self)

    def presence(self) -> pd.DataFrame:
        """The probability that a group's recordings hold any call, and the clips that this rests on.

        `upper_bound` is the density that is not exceeded with the estimate's level of probability: the
        figure to report where nothing was heard.
        """
        return self.per_group(
            lambda species: {
                "probability": (self.fits[species].draws > 0).mean(axis=0),
                "upper_bound": np.quantile(self.fits[species].draws, self.level, axis=0),
                "conf_level": self.level,
                "heard": self.tallies[species].yes + self.tallies[species].picked_yes,
                "reviewed": self.tallies[species].reviewed,
            },
            needs_curve="Presence",
        )

    def unsure_range(self) -> pd.DataFrame:
        """The estimate, and what it would be if every unsure clip were no, or were yes."""
        return self._unsure_range.copy()

    @cached_property
    def _unsure_range(self) -> pd.DataFrame:
        def columns(species: str) -> dict[str, Any]:
            fit, unsure = self.fits[species], self.tallies[species].unsure
            no, yes = (self.refit(species, "no"), self.refit(species, "yes")) if unsure.any() else (fit, fit)
            return {"unsure": unsure, "estimate": fit.density, "if_no": no.density, "if_yes": yes.density}

        return self.per_group(columns)

    def checks(self) -> pd.DataFrame:
        """The default model's checks on itself, and what it did about any that failed."""
        rows = [
            {"species": name, **vars(self.calibration(name, "Checking").model.checks)} for name in self.fits
        ]
        return pd.DataFrame(rows)

    def methods(self) -> str:
        """A paragraph for a methods section, describing what was run."""
        from calldensity.estimates.wording import methods_paragraph

        return methods_paragraph(self)

    def plot(self, kind: Kind | None = None, *, species: Names = None, ax: "Target" = None) -> "Drawn":
        """Draw the estimate. Returns Matplotlib axes, or an array of them if there are several panels.

        Parameters
        ----------
        kind
            By default "time" for an estimate by a period, "intervals" for other groups, and otherwise
            "posterior". "calibration", "scores" and "shift" show `bins()` and `shift()`.
        species
            Only some of the species.
        ax
            Your own axes, one for each panel, or an empty figure to fill.
        """
        from calldensity.views.plots.estimates import plot_estimate

        return plot_estimate(self, kind, species, ax)

    def printout(self) -> Printout:
        from calldensity.estimates.wording import estimate_printout

        return estimate_printout(self)

    def calibration(self, species: str, purpose: str) -> Calibration:
        calibration = self.fits[species].calibration
        if calibration is None:
            raise ValueError(f"{purpose} needs method='curve'; this estimate used {self.question.method!r}.")
        return calibration

    def per_group(self, columns: Callable[[str], dict[str, Any]], needs_curve: str = "") -> pd.DataFrame:
        """A table of each species' columns, one row a group."""
        if needs_curve:
            self.calibration(next(iter(self.fits)), needs_curve)
        parts = [keyed(name, self.keys, columns(name)) for name in self.fits]
        return pd.concat(parts, ignore_index=True)
