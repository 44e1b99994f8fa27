"""The Estimate: posterior draws, and the tables made from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Floats
from calldensity.choices import Names, check_choice, check_level
from calldensity.display import Printed, Printout, group_names
from calldensity.estimates.community import completed_table
from calldensity.estimates.fits import Calibration, Fit, Request, Tally, keyed
from calldensity.estimates.fitting import fit_check_table, fitted
from calldensity.estimates.presence import presence_printout, presence_table
from calldensity.estimates.storage import read_estimate, write_estimate
from calldensity.estimates.wording import estimate_printout, listeners_table, methods_paragraph
from calldensity.review.labels import Label
from calldensity.review.review import Review
from calldensity.stats import paper
from calldensity.stats.draws import equal_tailed
from calldensity.stats.model.priors import Priors
from calldensity.stats.paper import divergence, nearest_blend

if TYPE_CHECKING:
    import xarray as xr

    from calldensity.views.plots.canvas import Drawn, Target

Kind: TypeAlias = Literal[
    "presence", "map", "intervals", "posterior", "time", "calibration", "scores", "shift", "fit"
]
# Every estimator's tidy() has these, with the `by` columns after `species`.
TIDY_COLUMNS = (
    *("species", "term", "method", "estimate", "std_error", "conf_low", "conf_high", "conf_level"),
    *("windows", "window_s", "reviewed", "unsure"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Printed):
    """Call densities with their draws. Print it for a summary, or take `tidy()`."""

    question: Request
    level: float
    keys: pd.DataFrame
    fits: Mapping[str, Fit]
    tallies: Mapping[str, Tally]
    review: Review | None
    if_unsure: Callable[[Sequence[str], Label], Mapping[str, Floats]]  # densities, with that label for those
    seed: int
    version: str = field(default_factory=lambda: version("calldensity"))
    whole: "Estimate | None" = None  # that this is some species of, and whose others taught the model

    @property
    def by(self) -> tuple[str, ...]:
        return self.question.by

    @property
    def its_review(self) -> Review:
        """The review, for what a table of counts cannot give."""
        if self.review is None:
            raise ValueError("This needs an estimate from a review, not from a table of counts.")
        return self.review

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """One row for each species, group and term, unrounded. Another `level` needs no refit.

        `reviewed` counts the answered clips, the `unsure` ones among them: all that the model learns from,
        or for the paper's methods those drawn at random. The model's interval that starts at zero reaches as
        high as the density could be if the species is present after all.

        Parameters
        ----------
        level
            Another probability for the intervals.

        Returns
        -------
        DataFrame
            `species`, the `by` columns, `term`, `method`, `estimate`, `std_error`, `conf_low`, `conf_high`,
            `conf_level`, `windows`, `window_s`, `reviewed` and `unsure`.
        """
        level = self.level if level is None else level
        check_level(level)
        terms = ["density"] * len(self.keys) if self.by else ["density", "roc_auc"]
        group = np.arange(len(terms)) if self.by else np.zeros(2, dtype=np.int64)
        parts = []
        for species, fit in self.fits.items():
            numbers = np.array([fit.density, fit.draws.std(axis=0), *fit.interval(level)])
            if not self.by:
                draws, auc = fit.auc_draws[np.isfinite(fit.auc_draws)], np.array(fit.auc)
                known = [auc, draws.std(), *equal_tailed(draws, auc, level)] if len(draws) else [np.nan] * 4
                numbers = np.column_stack([numbers, np.array(known)])
            tally = self.tallies[species]
            window = np.nan if self.review is None else self.review.window
            values = [species, terms, self.question.method, *numbers, level, tally.windows[group], window]
            values += [tally.reviewed[group], tally.unsure[group]]
            parts.append(keyed(species, self.keys, dict(zip(TIDY_COLUMNS, values, strict=True))))
        return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)

    @cached_property
    def draws(self) -> "xr.Dataset":
        """`density` (species, group, chain, draw) with `by`. Otherwise `roc_auc` too, and no group.

        The `by` columns label the groups, so `draws.sel(site="north")` works. All draws form one chain,
        for ArviZ: `summary(draws, kind="stats")`. For the sampler's diagnostics, see `checks`.
        """
        import xarray as xr

        density = np.array([fit.draws.T for fit in self.fits.values()])[:, :, None]
        coords: dict[str, Any] = {"species": list(self.fits), "chain": [0], "draw": range(density.shape[-1])}
        attrs = {"method": self.question.method}
        if not self.by:
            auc = np.array([fit.auc_draws for fit in self.fits.values()])[:, None]
            dims = ("species", "chain", "draw")
            return xr.Dataset({"density": (dims, density[:, 0]), "roc_auc": (dims, auc)}, coords, attrs)
        coords |= {name: ("group", self.keys[name].to_numpy()) for name in self.by}
        coords["group"] = group_names(self.keys)
        # The groups' names are their only index: ArviZ 1 refuses a second.
        return xr.Dataset({"density": (("species", "group", "chain", "draw"), density)}, coords, attrs)

    @property
    def _binned_by(self) -> tuple[str, ...]:
        return (*self.by, *self.question.average_over) if self.question.method == "beta" else ()

    def bins(self) -> pd.DataFrame:
        """Each score bin's weight, answers, call rate with its interval, P(bin | call) and P(bin | no call).

        Returns
        -------
        DataFrame
            Bin 0 holds the unlisted windows. Only method="beta" has bins for each group.
        """
        review = self.review
        keys = self.keys if review is None else review.groups(self._binned_by).keys
        parts = []
        for species, fit in self.fits.items():
            bins = fit.bins
            row, bin = np.nonzero(bins.weight > 0)
            low, high = equal_tailed(bins.rate_draws, bins.rate, self.level)
            given_call, given_no_call = paper.class_shares(bins.rate, bins.weight)
            columns = {
                "score_low": bins.low,
                "score_high": bins.high,
                "windows": bins.windows if review is None else bins.windows.astype(np.int64),
                "weight": bins.weight,
                "yes": bins.yes.astype(np.int64),
                "no": bins.no.astype(np.int64),
                "unsure": bins.unsure.astype(np.int64),
                "rate": bins.rate,
                "conf_low": low,
                "conf_high": high,
                "p_bin_given_call": given_call,
                "p_bin_given_no_call": given_no_call,
            }
            values = {name: column[row, bin] for name, column in columns.items()}
            # A published table has no bin 0 for unlisted windows.
            parts.append(keyed(species, keys.take(row), {"bin": bin + (review is None), **values}))
        return pd.concat(parts, ignore_index=True)

    def shift(self) -> pd.DataFrame:
        """How each group's scores differ from the study's.

        Returns
        -------
        DataFrame
            `bin_k` is the group's share of windows in the study's bin k, and `divergence` the KL divergence
            of those shares from the study's, in nats. `unexplained` is what remains after choosing the best
            blend of the study's calls and non-calls: where it is large, something other than calling has
            changed.
        """
        review = self.review
        if review is None or not self.by:
            raise ValueError(
                f"Shift compares groups with the whole study: estimate with {option(by='site')}, say."
            )

        def columns(species: str) -> dict[str, Any]:
            census, bins = review.censuses[species], self.fits[species].bins
            windows = census.merge(census.by_group(review.groups(self.by)), census.study_edges)
            held = np.flatnonzero(windows.any(axis=0))
            totals = windows.sum(axis=1, keepdims=True)
            shares = windows[:, held] / np.where(totals > 0, totals, np.nan)
            study = windows.sum(axis=0)[held] / totals.sum()
            # Each cell takes the call rate of the fitted bin that it lies in, in whichever row that is.
            by_cell = census.by_group(review.groups(self._binned_by))
            edges = [high[np.isfinite(high)] for high in bins.high]
            rate = np.array([r[census.bin_of_cell(e)] for r, e in zip(bins.rate, edges, strict=True)])
            calls = census.merge((by_cell * rate).sum(axis=0), census.study_edges)[held]
            given_call, given_no_call = paper.class_shares(calls / windows.sum(axis=0)[held], study)
            blend = nearest_blend(given_call, given_no_call, shares)[:, None]
            nearest = blend * given_call + (1 - blend) * given_no_call
            return {
                "windows": totals[:, 0].astype(np.int64),
                "divergence": divergence(shares, study),
                "unexplained": divergence(shares, nearest).clip(min=0),
                **{f"bin_{bin}": share for bin, share in zip(held, shares.T, strict=True)},
            }

        return self.per_group(columns)

    @overload
    def presence(self, *, printed: Literal[False] = False) -> pd.DataFrame: ...
    @overload
    def presence(self, *, printed: Literal[True]) -> Printout: ...
    def presence(self, *, printed: bool = False) -> pd.DataFrame | Printout:
        """For each species and group: heard or not, the probability of any call, and what that rests on.

        Parameters
        ----------
        printed
            Give it in words and rounded figures, group by group, with notes on how to read it.

        Returns
        -------
        DataFrame
            `status` is "heard", "not heard" or "not recorded". Without a yes, `probability` lies between
            0.001 and 0.99, unless every window was heard. `heard` counts the yes answers and `clips` all
            answers, however their clips were chosen; `voucher` is the best-scoring yes. `reviewed` and
            `unsure` are as in `tidy`.

            `windows` and `hours` are the audio that the classifier searched. `upper_bound` is the density
            that is not exceeded, with probability `conf_level`. `finding` puts it all in words.

            Where nothing was heard, `detectable` is the model's bound if the species is there after all, and
            `random_bound` the one from the random clips alone, which trusts no classifier. `clips_to_settle`
            is about how many more top scores (`draw_top`) must be answered no to bring the probability to
            0.05. It is infinite if all of them would not.
        """
        return presence_printout(self) if printed else self._presence.copy()

    @cached_property
    def _presence(self) -> pd.DataFrame:
        return presence_table(self)

    def wide(self, values: str = "estimate") -> pd.DataFrame:
        """A row for each group and a column for each species, as community analyses take them.

        Parameters
        ----------
        values
            A column of `tidy()` or `presence()`, such as "estimate", "probability" or "heard".

        Returns
        -------
        DataFrame
            The `by` columns, then the species.
        """
        table = self.tidy().query("term == 'density'")
        if values not in table:
            check_choice("values", values, list(dict.fromkeys([*table, *self.presence()])))
            table = self.presence()
        cells = table[values].to_numpy().reshape(len(self.fits), -1).T
        return pd.concat([self.keys, pd.DataFrame(cells, columns=list(self.fits))], axis="columns")

    def completed(self, m: int = 20) -> pd.DataFrame:
        """Plausible counts of calls, as if every window had been heard, to fit any model to and pool.

        They are valid for effects of the `by` columns. Other columns' effects are flattened.

        Parameters
        ----------
        m
            The number of data sets.

        Returns
        -------
        DataFrame
            `.imp` from 1 to m, `species`, the `by` columns, `windows`, and the `calls` among them.
        """
        return completed_table(self, m)

    def unsure_range(self) -> pd.DataFrame:
        """The estimate, and what it would be if every unsure clip were no, or were yes.

        Returns
        -------
        DataFrame
            A row for each species and group, with `if_no` and `if_yes`.
        """
        return self._unsure_range.copy()

    @cached_property
    def _unsure_range(self) -> pd.DataFrame:
        doubted = [name for name, tally in self.tallies.items() if tally.unsure.any()]
        labels: tuple[Label, Label] = "no", "yes"
        refits = [self.if_unsure(doubted, label) if doubted else {} for label in labels]

        def columns(species: str) -> dict[str, Any]:
            fit, unsure = self.fits[species], self.tallies[species].unsure
            no, yes = (refit.get(species, fit.density) for refit in refits)
            return {"unsure": unsure, "estimate": fit.density, "if_no": no, "if_yes": yes}

        return self.per_group(columns)

    def listeners(self) -> pd.DataFrame:
        """Each listener's `miss` and `false_yes` rates, with intervals, from the clips that several heard.

        Returns
        -------
        DataFrame
            `answers` counts their yeses and noes, and `shared` those on a clip that another answered too.
        """
        return listeners_table(self.review, self.level)

    def checks(self) -> pd.DataFrame:
        """The default model's checks on itself, a row for each species.

        Returns
        -------
        DataFrame
            `r_hat` is the largest of any density, between draws from two turns of the fit, and `ess` the
            number of draws, which are independent. `weighted_mean` is the density by the random clips alone,
            with its error, and `agrees` whether the model's could have given it. `action` says what to do.
        """
        rows = [{"species": name, **vars(self.calibration(name, "Checking").checks)} for name in self.fits]
        return pd.DataFrame(rows)

    def fit_check(self) -> pd.DataFrame:
        """What was seen, beside what the model would give if the survey were made again. See `plot("fit")`.

        Returns
        -------
        DataFrame
            The `check` "random clips" counts the yeses in each band of scores, and "scores" the recordings
            (or with context off the windows) in each class, from the least support for the species to the
            most. Each `part` has the count `observed` out `of` so many, and that `expected`, with a range
            from `low` to `high` that it lies `inside` about as often as the estimate's level says.
        """
        return fit_check_table(self)

    def sensitivity(self) -> pd.DataFrame:
        """The rows of `tidy()` under the priors that were used and under others. Each takes another fit.

        Returns
        -------
        DataFrame
            With a `prior` column: "default", or "given" if they were not; "wider", with every spread half as
            large again; and "more missed calls" and "fewer missed calls", by one standard deviation.
        """
        return self._sensitivity.copy()

    @cached_property
    def _sensitivity(self) -> pd.DataFrame:
        if self.whole:
            return (rows := self.whole.sensitivity())[rows["species"].isin(self.fits)]
        self.calibration(next(iter(self.fits)), "Varying the priors")
        if (used := self.question.priors) is None or self.review is None:
            raise ValueError(
                f"This estimate was made by calldensity {self.version}. Estimate again from its review."
            )
        rivals = used.rivals() | ({} if used == Priors() else {"learned": Priors()})
        fits = {"given" if "learned" in rivals else "default": self.fits}
        for name, priors in rivals.items():
            question = replace(self.question, priors=priors)
            fits[name] = fitted(self.review, question, list(self.fits), self.seed)[0]
        tables = [replace(self, fits=own).tidy().assign(prior=name) for name, own in fits.items()]
        return pd.concat(tables, ignore_index=True)

    def methods(self) -> str:
        """A paragraph for a methods section, describing what was run.

        Returns
        -------
        str
            Plain text.
        """
        return methods_paragraph(self)

    def plot(
        self,
        kind: Kind | None = None,
        *,
        species: Names = None,
        order: str | None = None,
        ax: "Target" = None,
    ) -> "Drawn":
        """Draw the estimate.

        Parameters
        ----------
        kind
            By default "time" for an estimate by a period; "presence", a heat map, for several species by
            other columns; "intervals" for other groups or several species; and otherwise "posterior".
            "calibration", "scores" and "shift" show `bins()` and `shift()`, "fit" `fit_check()`, and
            "map" the sites.
        species
            Only some of the species.
        order
            A column such as "habitat", by which the heat map sorts its groups.
        ax
            Your own axes, one for each panel, or an empty figure to fill.

        Returns
        -------
        Axes
            Or an array of them.
        """
        from calldensity.views.plots.estimates import plot_estimate

        return plot_estimate(self, kind, species, ax, order)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the estimate, with its review, to one file that `load_estimate` opens.

        Only an earlier estimate of that name is replaced.

        Parameters
        ----------
        path
            The file, such as "2024.estimate".
        """
        write_estimate(self, Path(path).expanduser())

    def printout(self) -> Printout:
        return estimate_printout(self)

    def calibration(self, species: str, purpose: str) -> Calibration:
        calibration = self.fits[species].calibration
        if calibration is None:
            raise ValueError(
                f"{purpose} needs {option(method='curve')} or 'community', not {self.question.method!r}."
            )
        return calibration

    def whole_study(self) -> "Estimate | None":
        """The groups added up, draw by draw. Only the default methods fit them as parts of one whole."""
        if not self.question.modelled or self.question.average_over:
            return None
        if not self.by:
            return self
        fits, tallies, counts = {}, {}, ("windows", "yes", "no", "unsure", "picked_yes", "picked")
        for name, tally in self.tallies.items():
            fits[name] = self.fits[name].combined(np.zeros(len(self.keys), np.int64), tally.windows)
            tallies[name] = replace(tally, **{c: getattr(tally, c).sum(keepdims=True) for c in counts})
        question, keys = replace(self.question, by=()), pd.DataFrame(index=[0])
        return replace(self, question=question, keys=keys, fits=fits, tallies=tallies)

    def per_group(self, columns: Callable[[str], dict[str, Any]]) -> pd.DataFrame:
        """A table of each species' columns, one row a group."""
        parts = [keyed(name, self.keys, columns(name)) for name in self.fits]
        return pd.concat(parts, ignore_index=True)


def load_estimate(path: str | PathLike[str]) -> Estimate:
    """Open a saved estimate: the same tables, plots and methods paragraph, without a refit.

    Parameters
    ----------
    path
        A file that `Estimate.save` wrote.

    Returns
    -------
    Estimate
        As it was saved, with its review.
    """
    return Estimate(**read_estimate(Path(path).expanduser()))
