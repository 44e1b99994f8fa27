"""The Regression, and the tables that it makes from its draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.arrays import Floats, Ints, Seed
from calldensity.bayes.formula import INTERCEPT, DesignMatrix
from calldensity.bayes.predicting import (
    Unnamed,
    from_all_labels,
    joint_test,
    predicted_draws,
    removable,
    yearly,
)
from calldensity.bayes.record import COMMUNITY, SIZES, FitRecord, flat
from calldensity.bayes.sampling import Diagnostics, convergence
from calldensity.choices import Names, as_names, check_choice, check_level
from calldensity.display import Printed, Printout, figure, percent, spans
from calldensity.estimates.fits import add_up
from calldensity.estimates.result import TIDY_COLUMNS
from calldensity.stats.draws import equal_tailed, most_if_any

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Printed):
    """Effects on call density, with their draws. Print it for a summary, or take `tidy()`."""

    record: FitRecord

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
    def species(self) -> tuple[str, ...]:
        several = "species" in self._posterior.coords
        return tuple(
            self._posterior["species"].to_numpy().tolist() if several else [self.record.about.species]
        )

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

    def tidy(
        self, level: float | None = None, *, odds_ratios: bool = False, presence: bool = False
    ) -> pd.DataFrame:
        """A row for each coefficient, in log odds per unit of its column, then each random term's `sd`.

        Parameters
        ----------
        level
            The probability that each interval holds, if not the fit's own.
        odds_ratios
            Give the effects alone, as factors on the odds.
        presence
            Give the coefficients of a species' being present, and not of its calling.

        Returns
        -------
        pandas.DataFrame
            `removable` is the share of an interval's width that hearing every window would remove. A formula
            with no covariate also gives the `density` of these recordings. With several species, the
            community's rows come first, with the `sd` of each coefficient among species.
        """
        variable, terms = self._coefficients(presence)
        if odds_ratios and terms == [INTERCEPT]:
            raise ValueError(f"{self.record.about.formula!r} has no covariate, and so no odds ratio.")

        def rows(name: str) -> pd.DataFrame:
            posterior, whole, if_present = self._parts[name][0], name not in self.species, None
            draws = dict(zip(terms, flat(posterior["community_" * whole + variable]).T, strict=True))
            known = np.concatenate(
                [self._from_all_labels[of] for of in dict.fromkeys([name, self._names[0]])]
            )
            at = [self._matrix.terms.index(term) if term in self._matrix.terms else 0 for term in terms]
            shares = dict(
                zip(terms, removable(np.array(list(draws.values())).T, known[..., at]), strict=True)
            )
            if odds_ratios:
                draws = {term: np.exp(draws[term].clip(max=300)) for term in terms if term != INTERCEPT}
            elif whole and not presence:
                draws |= {
                    f"sd({t} | species)": sd
                    for t, sd in zip(terms, flat(posterior["species_spread"]).T, strict=True)
                }
            elif not presence:
                if "spread" in posterior:
                    spreads = zip(
                        posterior["random_term"].to_numpy(),
                        flat(posterior["spread"].sel(aspect="density")).T,
                        strict=True,
                    )
                    draws |= {f"sd({term})": sd for term, sd in spreads}
                if not self.effects:
                    draws["density"], if_present = self._density(name, np.zeros(len(self.groups), np.int64))
            values = np.column_stack(list(draws.values()))
            table = self._table(name, list(draws), values, level, if_present=if_present)
            r_hat, ess = convergence(
                values.reshape(posterior.sizes["chain"], -1, len(draws)), self.diagnostics.sampler
            )
            return table.assign(r_hat=r_hat, ess=ess, removable=table["term"].map(shares | {"density": 1.0}))

        return pd.concat(map(rows, self._names), ignore_index=True)

    def anova(self) -> pd.DataFrame:
        """One test for each term as a whole, such as a factor with all its levels, or a spline.

        Returns
        -------
        pandas.DataFrame
            A row for each species, term and what it acts `on`. `statistic` is the squared Mahalanobis
            distance of "no effect", and `p_value` the share of the posterior that lies further out.
        """
        if not self.effects:
            raise ValueError(f"{self.record.about.formula!r} has no covariate, and so nothing to test.")
        rows, matrix = [], self._matrix
        for name, on in product(self._names, ["calling", "presence"][: 1 + ("present" in self._posterior)]):
            variable, terms = self._coefficients(on == "presence")
            draws = flat(self._parts[name][0]["community_" * (name not in self.species) + variable])
            for term, span in matrix.columns_of.items():
                if set(matrix.terms[span]) <= set(terms):
                    own = draws[:, [terms.index(column) for column in matrix.terms[span]]]
                    # Without an intercept, a factor's coefficients are means, which should differ.
                    own = np.diff(own) if np.allclose(matrix.constant[span], 1) else own
                    rows.append((name, on, term, own.shape[1], *joint_test(own), self.converged))
        return pd.DataFrame(
            rows, columns=["species", "on", "term", "df", "statistic", "p_value", "converged"]
        )

    def trend(self, level: float | None = None) -> pd.DataFrame:
        """The change in call density, in percent a year, for a formula with `year`.

        Parameters
        ----------
        level
            The probability that each interval holds, if not the fit's own.

        Returns
        -------
        pandas.DataFrame
            A row for each species, which counts its losses and gains of sites as well as its calling. The
            community's is their geometric mean.
        """
        tables = []
        for name, (years, line, _) in self._yearly.items():
            away = years - years.mean()
            change = 100 * np.expm1(line @ away / (away @ away))
            tables.append(self._table(name, "percent_a_year", change[:, None], level))
        return pd.concat(tables, ignore_index=True)

    def index(self, level: float | None = None) -> pd.DataFrame:
        """Each year's call density, allowing for which sites were recorded and for the other covariates.

        Parameters
        ----------
        level
            The probability that each interval holds, if not the fit's own.

        Returns
        -------
        pandas.DataFrame
            A row for each species and `year`. `trend` is the formula's own line, 1 in the first year.
        """
        tables = []
        for name, (years, line, index) in self._yearly.items():
            table = self._table(name, "index", np.exp(index), level, keys=pd.DataFrame({"year": years}))
            tables.append(table.assign(trend=np.exp(np.median(line, axis=0))))
        return pd.concat(tables, ignore_index=True)

    def checks(self) -> pd.DataFrame:
        """The model's checks on itself.

        Returns
        -------
        pandas.DataFrame
            A row for each species, as from `Estimate.checks`.
        """
        if not self.record.about.checks:
            raise ValueError(f"This fit holds no checks. Fit it again, without {option(method='beta')}.")
        return pd.DataFrame(self.record.about.checks)

    def sensitivity(self, **options: Any) -> pd.DataFrame:
        """Fit again under other reasonable priors, which takes three times as long as the fit, once.

        Parameters
        ----------
        **options
            Those of `tidy`.

        Returns
        -------
        pandas.DataFrame
            The rows of `tidy` under each set of priors, which the column `prior` names.
        """
        tables = {name: fit.tidy(**options) for name, fit in ({"default": self} | self._rivals).items()}
        return pd.concat(tables, names=["prior"]).reset_index("prior").reset_index(drop=True)

    def densities(self, by: Names = None, level: float | None = None) -> pd.DataFrame:
        """The density in these recordings, weighted by effort: by some of the model's columns, or by all.

        Parameters
        ----------
        by
            The columns.
        level
            The probability that each interval holds, if not the fit's own.

        Returns
        -------
        pandas.DataFrame
            Where a species may be absent, an interval that starts at zero holds also if it is there.
        """
        groups = self.record.groups
        names = list(groups if by is None else as_names(by))
        if unknown := [name for name in names if name not in groups]:
            raise ValueError(f"The model is not divided by {unknown[0]!r}. Its columns are {list(groups)}.")
        numbers = groups.groupby(names, observed=True).ngroup() if names else np.zeros(len(groups))
        part = np.asarray(numbers, dtype=np.int64)
        keys = groups[names].take(np.unique(part, return_index=True)[1])
        tables = []
        for name in self.species:
            sizes = {
                what: add_up(counts, part).astype(np.int64) for what, counts in self._parts[name][1].items()
            }
            draws, if_present = self._density(name, part)
            tables.append(self._table(name, "density", draws, level, sizes, keys, if_present=if_present))
        return pd.concat(tables, ignore_index=True)

    def predict(
        self,
        new: pd.DataFrame | Mapping[str, Any],
        *,
        unnamed: Unnamed = "typical",
        level: float | None = None,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """Each species' density expected at other values of the covariates.

        Parameters
        ----------
        new
            A row for each prediction, with the formula's covariates. Add a random intercept's column, such
            as `site`, to predict for that site.
        unnamed
            What to take for the random terms that `new` does not name: a "typical" (median) site that has
            the species, the "average" over all sites, or one "new" site, whose interval includes how much
            sites differ.
        level, rng
            The probability that each interval holds, if not the fit's own; and a seed.

        Returns
        -------
        pandas.DataFrame
            A row for each species and prediction.
        """
        check_choice("unnamed", unnamed, get_args(Unnamed))
        single = not isinstance(new, pd.DataFrame) and not any(map(np.ndim, new.values()))
        rows = pd.DataFrame(new, index=[0] if single else None)
        formula, generator = self.record.formula, np.random.default_rng(rng)
        tables = []
        for name in self.species:
            draws = predicted_draws(
                self._parts[name][0], formula, self.record.groups, rows, unnamed, generator
            )
            tables.append(self._table(name, "density", draws, level, keys=rows))
        return pd.concat(tables, ignore_index=True)

    def plot(self, covariate: str | None = None, *, species: Names = None, ax: "Target" = None) -> "Drawn":
        """Draw the odds ratios, or the density expected along one covariate, the others at usual values.

        Parameters
        ----------
        covariate
            One of the formula's columns. "year" gives the yearly index and the trend.
        species, ax
            Some of a community's species, and the Matplotlib axes or figure to draw on.

        Returns
        -------
        matplotlib.axes.Axes
            Or an array of them, if there are several panels.
        """
        from calldensity.views.plots.effects import plot_effects

        return plot_effects(self, covariate, species, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a netCDF file that `bayes.load` and ArviZ both read.

        Parameters
        ----------
        path
            It ends in ".nc".
        """
        self.record.save(Path(path))

    def methods(self) -> str:
        """A paragraph for a methods section, describing what was run.

        Returns
        -------
        str
            Plain text.
        """
        about = self.record.about
        intervals = f"Estimates are posterior medians, with equal-tailed {percent(about.level)} intervals."
        return f"{about.model} {intervals} {self.diagnostics.verdict()}"

    def printout(self) -> Printout:
        about, several = self.record.about, len(self.species) > 1
        table, notes = self._printed(presence=False), [self.diagnostics.verdict()] * (not self.converged)
        if "present" in self._posterior:
            table = pd.concat([table, self._printed(presence=True)], ignore_index=True).fillna("")
        if self.effects:
            notes += self._findings()
        notes += about.notes
        if self.effects:
            against = " and ".join(self._matrix.references().values())
            against = against and f" or against {against}"
            notes.append(
                f"Estimates are in log odds, per unit of each column{against}."
                + f" Years count from {about.first_year}." * bool(about.first_year)
                + ' Those without "presence" are of calling, where the species is.'
                * ("present" in self._posterior)
                + ' "Removable" is how much of an interval more listening could take away; the rest needs '
                "more sites or recordings."
            )
        if several:
            main = table["term"].isin(self.effects or ["density"])
            whole = table["species"] == COMMUNITY
            table = pd.concat([table[whole], table[main & ~whole]])
            notes.append(f"{call('tidy')} has each species' other coefficients.")
        title = (
            f"Call density of {f'{len(self.species)} species' if several else about.species} {about.formula}"
        )
        table = table.iloc[:, 1 - several :]
        return Printout(title if self.converged else f"NOT CONVERGED, do not report: {title}", table, notes)

    def _findings(self) -> list[str]:
        """The trend, and the tests of terms with several coefficients: of the community, if there is one."""
        tests, year, notes = self.anova(), self.record.formula.year, []
        if year and self.record.groups[year].dtype.kind in "iuf":
            middle, low, high = self.trend().loc[0, ["estimate", "conf_low", "conf_high"]]
            interval = f"{percent(self.record.about.level)} interval {low:+.1f}% to {high:+.1f}%"
            notes.append(f"Call density changed by {middle:+.1f}% a year ({interval}).")
        for term, rows in tests[(tests["species"] == self._names[0]) & (tests["df"] > 1)].groupby(
            "term", sort=False
        ):
            tails = (
                f"p {'< 0.001' if p < 0.001 else f'= {p:.2g}'} on {on}"
                for on, p in rows[["on", "p_value"]].to_numpy()
            )
            notes.append(f"{term} as a whole: {', and '.join(tails)}.")
        return notes

    def _printed(self, *, presence: bool) -> pd.DataFrame:
        tidy = self.tidy(presence=presence)
        table = tidy[["species"]].assign(
            term="presence: " * presence + tidy["term"], estimate=tidy["estimate"].map(figure)
        )
        table[f"{percent(self.record.about.level)} interval"] = spans(tidy["conf_low"], tidy["conf_high"])
        if (rows := tidy["term"].isin(self.effects)).any():
            ratios = self.tidy(odds_ratios=True, presence=presence)
            table["odds ratio"] = table["its interval"] = ""
            table.loc[rows, "odds ratio"] = [_ratio(value) for value in ratios["estimate"]]
            ends = zip(ratios["conf_low"], ratios["conf_high"], strict=True)
            table.loc[rows, "its interval"] = [f"{_ratio(low)} to {_ratio(high)}" for low, high in ends]
            table["removable"] = tidy["removable"].map("{:.0%}".format).where(rows, "")
        return table

    @property
    def _posterior(self) -> Any:
        return self.record.datasets["posterior"]

    @property
    def _names(self) -> list[str]:
        return [COMMUNITY] * (len(self.species) > 1) + list(self.species)

    @cached_property
    def _matrix(self) -> DesignMatrix:
        return DesignMatrix(self.record.formula, self.record.groups)

    def _coefficients(self, presence: bool) -> tuple[str, list[str]]:
        """Their name in the posterior, and their terms."""
        variable, dim = ("presence_coefficient", "presence_term") if presence else ("coefficient", "term")
        if variable not in self._posterior:
            raise ValueError(
                f"This fit takes the species to be at every site. Fit it with {option(absence=True)}."
            )
        return variable, self._posterior[dim].to_numpy().tolist()

    @cached_property
    def _from_all_labels(self) -> dict[str, Floats]:
        windows = np.array([self._parts[name][1]["windows"] for name in self.species])
        density = flat(self._posterior["density"]).reshape(-1, *windows.shape)
        parts = {COMMUNITY: slice(None)} | {name: slice(at, at + 1) for at, name in enumerate(self.species)}
        return {
            name: from_all_labels(density[:, at], windows[at], self._matrix.matrix)
            for name, at in parts.items()
        }

    @cached_property
    def _yearly(self) -> dict[str, tuple[Any, ...]]:
        own = {
            name: yearly(posterior, sizes["windows"], self.record.formula, self.record.groups)
            for name, (posterior, sizes) in self._parts.items()
            if name in self.species
        }
        years, *logs = zip(*own.values(), strict=True)
        return {self._names[0]: (years[0], *np.mean(logs, axis=1))} | own

    @cached_property
    def _rivals(self) -> dict[str, "Regression"]:
        if not self.record.rivals:
            raise ValueError(f"This needs the review: fit it again, without {option(method='beta')}.")
        return {name: Regression(refit()) for name, refit in self.record.rivals.items()}

    @cached_property
    def _parts(self) -> dict[str, tuple[Any, dict[str, Ints]]]:
        """The posterior of each species and of the community, and its windows and clips in each group."""
        constant, parts = self.record.datasets["constant_data"], {}
        sizes = {name: np.atleast_2d(constant[name]) for name in SIZES}
        whole = {name: own.sum(axis=0) for name, own in sizes.items()} | {
            "windows": sizes["windows"].max(axis=0)
        }
        for at, species in enumerate(self.species):
            posterior = self._posterior.isel(species=at, missing_dims="ignore")
            parts[species] = posterior, {name: own[at] for name, own in sizes.items()}
        return {COMMUNITY: (self._posterior, whole)} | parts

    def _density(self, species: str, part: Ints) -> tuple[Floats, Floats | None]:
        """(draws, parts), and if the species may be absent the same with it present where it has no call."""
        posterior, sizes = self._parts[species]
        windows = add_up(sizes["windows"], part)

        def mean(name: str) -> Floats:
            calls = np.nan_to_num(flat(posterior[name])) * sizes["windows"]
            return add_up(calls, part) / np.where(windows > 0, windows, np.nan)

        draws, forced = mean("density"), "density_if_present"
        return draws, np.where(draws > 0, draws, mean(forced)) if forced in posterior else None

    def _table(
        self,
        species: str,
        terms: str | list[str],
        draws: Floats,
        level: float | None,
        sizes: Mapping[str, Any] | None = None,
        keys: pd.DataFrame | None = None,
        *,
        if_present: Floats | None = None,
    ) -> pd.DataFrame:
        about = self.record.about
        level = about.level if level is None else level
        check_level(level)
        sizes = sizes or {name: counts.sum() for name, counts in self._parts[species][1].items()}
        middle = np.median(draws, axis=0)
        low, high = equal_tailed(draws, middle, level)
        if if_present is not None:
            high = np.where(low == 0, np.fmax(high, most_if_any(if_present, (1 + level) / 2)), high)
        values = [species, terms, f"bayes_{about.method}", middle, draws.std(axis=0), low, high]
        values += [level, sizes["windows"], about.window, sizes["reviewed"], sizes["unsure"]]
        columns = dict(zip(TIDY_COLUMNS, values, strict=True)) | {"converged": self.converged}
        own = {} if keys is None else {str(name): column.array for name, column in keys.items()}
        if clash := set(own) & set(columns):
            raise ValueError(
                f"{clash.pop()!r} is a column of the result. Rename that covariate, or leave it out."
            )
        return pd.DataFrame({"species": species, **own, **columns})


def _ratio(value: float) -> str:
    """With digits enough to show how far it is from 1, as an effect per metre is not far."""
    return (
        f"{value:.3g}"
        if not 0.5 < value < 2
        else f"{value:.{max(2, 1 - int(np.floor(np.log10(abs(value - 1) or 1))))}f}"
    )
