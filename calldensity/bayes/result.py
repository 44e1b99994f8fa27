"""The Regression: its draws, which can be saved whole, and the tables and predictions made from them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from calldensity.arrays import Floats, Ints, Seed
from calldensity.bayes.formula import INTERCEPT, DesignMatrix, Formula, level_names
from calldensity.bayes.sampling import Diagnostics, convergence
from calldensity.estimates.display import Printed, Printout, figure, percent, spans
from calldensity.estimates.fits import add_up
from calldensity.estimates.result import TIDY_COLUMNS
from calldensity.files import replacing
from calldensity.review.options import Names, as_names, check_choice
from calldensity.stats.intervals import check_level, equal_tailed

Datasets: TypeAlias = dict[str, xr.Dataset]
_FORMAT = 1
_ATTRIBUTE = "calldensity"


@dataclass(frozen=True)
class About:
    """`model` describes what was fitted, for the methods paragraph, and `notes` are cautions."""

    species: str
    formula: str
    method: str
    level: float
    window: float
    model: str
    notes: list[str]


@dataclass(frozen=True, eq=False)
class FitRecord:
    """`datasets` has the posterior and the data. `make_checks` makes the predictive groups on demand."""

    about: About
    diagnostics: Diagnostics
    datasets: Datasets
    groups: pd.DataFrame
    make_checks: Callable[[], Datasets]
    make_model: Callable[[], Any] | None

    @cached_property
    def every_dataset(self) -> Datasets:
        return self.datasets | self.make_checks()

    def inference_data(self) -> Any:
        """InferenceData under ArviZ 0, and the DataTree that replaced it under ArviZ 1."""
        import arviz

        if arviz.__version__.startswith("0."):
            return arviz.InferenceData(**self.every_dataset)
        return xr.DataTree.from_dict(self.every_dataset)

    def save(self, path: Path) -> None:
        check_destination(path)
        tree = xr.DataTree.from_dict(self.every_dataset)
        header = {
            "format": _FORMAT,
            "about": asdict(self.about),
            "diagnostics": asdict(self.diagnostics),
            "columns": list(self.groups),
        }
        tree.attrs[_ATTRIBUTE] = json.dumps(header)
        with replacing(path) as partial:
            tree.to_netcdf(partial, engine="h5netcdf")

    @classmethod
    def load(cls, path: Path) -> "FitRecord":
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {str(path)!r}.")
        try:
            with xr.open_datatree(path, engine="h5netcdf") as tree:
                header = json.loads(tree.attrs[_ATTRIBUTE])
                datasets = {name: node.to_dataset().load() for name, node in tree.children.items()}
        except (OSError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is not a fit that save() wrote, or it is damaged ({error}).") from error
        if header["format"] != _FORMAT:
            raise ValueError(
                f"{path} was saved in format {header['format']}. Upgrade calldensity to read it."
            )
        constant = datasets["constant_data"]
        columns = {name: constant[_stored(name)].to_numpy() for name in header["columns"]}
        groups = pd.DataFrame(columns, index=pd.RangeIndex(constant.sizes["group"]))
        return cls(
            About(**header["about"]), Diagnostics(**header["diagnostics"]), datasets, groups, dict, None
        )


def check_destination(path: Path) -> None:
    if path.suffix.lower() != ".nc":
        raise ValueError(f"A fit is saved as netCDF: end the name with .nc, not as in {str(path)!r}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to save the fit in.")


def group_columns(groups: pd.DataFrame) -> dict[str, Any]:
    """The groups' columns, as variables of `constant_data`."""
    return {
        _stored(str(name)): ("group", column.to_numpy(None if column.dtype.kind in "biufM" else str))
        for name, column in groups.items()
    }


def labelled(
    variables: Mapping[str, tuple[str | tuple[str, ...], Any]], coords: Mapping[str, Any]
) -> xr.Dataset:
    """A dataset with those of the coordinates that its variables use, and numbered chains and draws."""
    dataset = xr.Dataset(variables)
    return dataset.assign_coords(
        {dim: coords.get(str(dim), range(size)) for dim, size in dataset.sizes.items()}
    )


def _stored(name: str) -> str:
    """Prefixed, so that no column clashes with a name of ours, and without the slash that netCDF bars."""
    return "group_" + name.replace("%", "%25").replace("/", "%2F")


DRAW = ("chain", "draw")
PRIOR_DRAWS = 300


def answer_likelihood(answer: Floats, chance: Floats, coords: Mapping[str, Any]) -> Any:
    """Of the answers alone, which every formula shares, so that two fits can be compared."""
    log_likelihood = special.xlogy(answer, chance) + special.xlog1py(1 - answer, -chance)
    return labelled({"answer": ((*DRAW, "clip"), log_likelihood)}, coords)


Unnamed: TypeAlias = Literal["typical", "average", "new"]
MOST_ROWS = 5000
_NODES = 30


def predicted_draws(
    posterior: xr.Dataset,
    formula: Formula,
    groups: pd.DataFrame,
    new: pd.DataFrame,
    unnamed: Unnamed,
    rng: np.random.Generator,
) -> Floats:
    """(draws, rows). A random term whose columns are all in `new` takes those levels' own effects."""
    if not 0 < len(new) <= MOST_ROWS:
        raise ValueError(f"predict takes 1 to {MOST_ROWS:,} rows of covariate values; got {len(new):,}.")
    log_odds = flat(posterior["coefficient"]) @ DesignMatrix(formula, groups).at(new).T
    variance = np.zeros((len(log_odds), 1))
    for term in posterior["random_term"].to_numpy().tolist() if "random_term" in posterior.coords else ():
        columns = [term] if term in groups else term.split(":")
        if all(name in new and name in groups for name in columns):
            levels = [f"{term}[{name}]" for name in level_names(new[columns])]
            if unseen := set(levels) - set(posterior["level"].to_numpy()):
                raise ValueError(
                    f"No recording has {min(unseen)}. For one that was not recorded, leave "
                    f"{columns[-1]} out and pass unnamed='new'."
                )
            log_odds += flat(posterior["random_effect"].sel(level=levels))
        else:
            variance += flat(posterior["spread"].sel(random_term=[term], aspect="density")) ** 2
    if unnamed == "typical":
        return special.expit(log_odds)
    if unnamed == "new":
        return special.expit(log_odds + np.sqrt(variance) * rng.standard_normal(log_odds.shape))
    nodes, weights = special.roots_hermitenorm(_NODES)
    average = np.zeros_like(log_odds)
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        average += weight * special.expit(log_odds + np.sqrt(variance) * node)
    return average


def flat(variable: xr.DataArray) -> Floats:
    """(draws, values), the chains end to end."""
    return variable.to_numpy().reshape(variable.sizes["chain"] * variable.sizes["draw"], -1)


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
        about, tidy = self.record.about, self.tidy()
        interval = f"{percent(about.level)} interval"
        table = pd.DataFrame({"term": tidy["term"], "estimate": tidy["estimate"].map(figure)})
        table[interval] = spans(tidy["conf_low"], tidy["conf_high"])
        notes = [self.methods(), *about.notes]
        if self.effects:
            ratios, rows = self.tidy(odds_ratios=True), tidy["term"].isin(self.effects)
            table["odds ratio"] = table["its interval"] = ""
            table.loc[rows, "odds ratio"] = [_ratio(value) for value in ratios["estimate"]]
            ends = zip(ratios["conf_low"], ratios["conf_high"], strict=True)
            table.loc[rows, "its interval"] = [f"{_ratio(low)} to {_ratio(high)}" for low, high in ends]
            notes.append(
                "Estimates are in log odds of a call, per unit of each column. See densities() and predict()."
            )
        title = f"Call density of {about.species} {about.formula}"
        return Printout(title if self.converged else f"NOT CONVERGED, do not report: {title}", table, notes)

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


def _ratio(value: float) -> str:
    """With digits enough to show how far it is from 1, as an effect per metre is not far."""
    return (
        f"{value:.3g}"
        if not 0.5 < value < 2
        else f"{value:.{max(2, 1 - int(np.floor(np.log10(abs(value - 1) or 1))))}f}"
    )
