"""The Regression: a fitted formula, and the tables made from its draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints, Seed
from calldensity.bayes.diagnostics import Diagnostics, convergence
from calldensity.bayes.formula import INTERCEPT, Formula
from calldensity.bayes.prediction import Unnamed, flat, predicted_draws
from calldensity.bayes.record import Record
from calldensity.estimates.display import Printed, Printout, percent
from calldensity.estimates.fits import add_up
from calldensity.estimates.result import TIDY_COLUMNS
from calldensity.review.options import Names, as_names, check_choice
from calldensity.stats.intervals import check_level, equal_tailed

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Printed):
    """Effects on call density, with their draws. Print it for a summary, or take `tidy()`."""

    record: Record

    @property
    def diagnostics(self) -> Diagnostics:
        return self.record.diagnostics

    @property
    def converged(self) -> bool:
        return not self.diagnostics.faults

    @property
    def effects(self) -> tuple[str, ...]:
        """The coefficients other than the intercept."""
        return tuple(term for term in self._posterior["term"].to_numpy().tolist() if term != INTERCEPT)

    @property
    def groups(self) -> pd.DataFrame:
        """The model's groups of recordings, one a row."""
        return self.record.groups.copy()

    @cached_property
    def idata(self) -> Any:
        """For ArviZ: the posterior, the prior, both predictive checks, the log likelihood and the data."""
        return self.record.inference_data()

    @cached_property
    def model(self) -> Any:
        """The PyMC model."""
        if self.record.make_model is None:
            raise ValueError(
                "A saved fit does not hold its PyMC model. Build it with bayes.pymc_model(review, formula)."
            )
        return self.record.make_model()

    def tidy(self, level: float | None = None, *, odds_ratios: bool = False) -> pd.DataFrame:
        """A row for each coefficient, in log odds per unit of its column, then each random intercept's `sd`.

        A formula with no covariate also gives the `density` of these recordings. With `odds_ratios`, the
        rows are the effects alone, as factors on the odds of a call.
        """
        posterior = self._posterior
        draws = dict(
            zip(posterior["term"].to_numpy().tolist(), flat(posterior["coefficient"]).T, strict=True)
        )
        if odds_ratios:
            if not self.effects:
                raise ValueError(f"{self.record.about.formula!r} has no covariate, and so no odds ratio.")
            draws = {term: np.exp(draws[term].clip(max=300)) for term in self.effects}
        else:
            if "spread" in posterior:
                spreads = flat(posterior["spread"].sel(aspect="density")).T
                draws |= {
                    f"sd({term})": sd
                    for term, sd in zip(posterior["random_term"].to_numpy(), spreads, strict=True)
                }
            if not self.effects:
                draws["density"] = self._density(np.zeros(len(self.record.groups), dtype=np.int64))[:, 0]
        values = np.column_stack(list(draws.values()))
        table = self._table(
            list(draws), values, level, {name: counts.sum() for name, counts in self._sizes.items()}
        )
        r_hat, ess = convergence(values.reshape(posterior.sizes["chain"], -1, len(draws)))
        return table.assign(r_hat=r_hat, ess=ess)

    def densities(self, by: Names = None, level: float | None = None) -> pd.DataFrame:
        """The density in these recordings, weighted by effort: by some of the model's columns, or by all."""
        groups = self.record.groups
        names = list(groups if by is None else as_names(by))
        if unknown := [name for name in names if name not in groups]:
            raise ValueError(f"The model is not divided by {unknown[0]!r}. Its columns are {list(groups)}.")
        numbers = groups.groupby(names, observed=True).ngroup() if names else np.zeros(len(groups))
        part = np.asarray(numbers, dtype=np.int64)
        keys = groups[names].take(np.unique(part, return_index=True)[1])
        sizes = {name: add_up(counts, part).astype(np.int64) for name, counts in self._sizes.items()}
        return self._table("density", self._density(part), level, sizes, keys)

    def predict(
        self,
        new: pd.DataFrame | Mapping[str, Any],
        *,
        unnamed: Unnamed = "typical",
        level: float | None = None,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """The density expected at other values of the covariates.

        Parameters
        ----------
        new
            A row for each prediction, with the formula's covariates. Add a random intercept's column, such
            as `site`, to predict for that site.
        unnamed
            What to take for the random intercepts that `new` does not name: a "typical" (median) site, the
            "average" over sites, or one "new" site, whose interval includes how much sites differ.
        """
        check_choice("unnamed", unnamed, get_args(Unnamed))
        single = not isinstance(new, pd.DataFrame) and not any(map(np.ndim, new.values()))
        rows = pd.DataFrame(new, index=[0] if single else None)
        formula, generator = Formula.parse(self.record.about.formula), np.random.default_rng(rng)
        draws = predicted_draws(self._posterior, formula, self.record.groups, rows, unnamed, generator)
        return self._table(
            "density", draws, level, {name: counts.sum() for name, counts in self._sizes.items()}, rows
        )

    def plot(self, covariate: str | None = None, *, ax: "Target" = None) -> "Drawn":
        """Draw the odds ratios, or the density expected along one covariate, the others at usual values."""
        from calldensity.views.plots.effects import plot_effects

        return plot_effects(self, covariate, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a netCDF file that `bayes.load` and ArviZ both read."""
        self.record.save(Path(path))

    def methods(self) -> str:
        """A paragraph for a methods section, describing what was run."""
        about = self.record.about
        intervals = f"Estimates are posterior medians, with equal-tailed {percent(about.level)} intervals."
        return f"{about.model} {intervals} {self.diagnostics.verdict()}"

    def printout(self) -> Printout:
        from calldensity.bayes.printing import regression_printout

        return regression_printout(self)

    @property
    def _posterior(self) -> Any:
        return self.record.datasets["posterior"]

    @property
    def _sizes(self) -> dict[str, Ints]:
        return {
            name: self.record.datasets["constant_data"][name].to_numpy()
            for name in ("windows", "reviewed", "unsure")
        }

    def _density(self, part: Ints) -> Floats:
        windows = add_up(self._sizes["windows"], part)
        calls = np.nan_to_num(flat(self._posterior["density"])) * self._sizes["windows"]
        return add_up(calls, part) / np.where(windows > 0, windows, np.nan)

    def _table(
        self,
        terms: str | list[str],
        draws: Floats,
        level: float | None,
        sizes: Mapping[str, Any],
        keys: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        about = self.record.about
        level = about.level if level is None else level
        check_level(level)
        middle = np.median(draws, axis=0)
        values = [
            about.species,
            terms,
            f"bayes_{about.method}",
            middle,
            draws.std(axis=0),
            *equal_tailed(draws, middle, level),
        ]
        values += [level, sizes["windows"], about.window, sizes["reviewed"], sizes["unsure"]]
        columns = dict(zip(TIDY_COLUMNS, values, strict=True)) | {"converged": self.converged}
        own = {} if keys is None else {str(name): column.array for name, column in keys.items()}
        if clash := set(own) & set(columns):
            raise ValueError(
                f"{clash.pop()!r} is a column of the result. Rename that covariate, or leave it out."
            )
        return pd.DataFrame({"species": about.species, **own, **columns})
