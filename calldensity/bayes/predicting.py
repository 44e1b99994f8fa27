"""What a fit's draws give: predictions, yearly indices, joint tests, and what listening could add."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from calldensity.advice import option
from calldensity.arrays import Floats, Ints
from calldensity.bayes.formula import DesignMatrix, Formula, slope_columns
from calldensity.bayes.record import flat
from calldensity.display import group_names
from calldensity.estimates.fits import add_up
from calldensity.stats.model.survey import STEEPNESS

Unnamed: TypeAlias = Literal["typical", "average", "new"]
MOST_ROWS = 5000
_NODES = 20


def predicted_draws(
    posterior: xr.Dataset,
    formula: Formula,
    groups: pd.DataFrame,
    new: pd.DataFrame,
    unnamed: Unnamed,
    rng: np.random.Generator,
    without: str | None = None,
) -> Floats:
    """(draws, rows). A random term whose columns are all in `new` takes those levels' own effects.

    One that varies by the column `without` does not.
    """
    if not 0 < len(new) <= MOST_ROWS:
        raise ValueError(f"predict takes 1 to {MOST_ROWS:,} rows of covariate values; got {len(new):,}.")
    design = DesignMatrix(formula, groups)
    matrix = design.at(new)
    log_odds = flat(posterior["coefficient"]) @ matrix.T
    variance = np.zeros_like(log_odds)
    slopes = {name: (list(names), values) for name, names, values, _ in slope_columns(formula, groups, new)}
    for term in posterior["random_term"].to_numpy().tolist() if "random_term" in posterior.coords else ():
        columns, values = slopes.get(term, ([term] if term in groups else term.split(":"), 1.0))
        if all(name in new and name in groups and name != without for name in columns):
            levels = [f"{term}[{name}]" for name in group_names(new[columns], ":")]
            levels = _recorded(levels, posterior["level"], columns[-1])
            log_odds += flat(posterior["random_effect"].sel(level=levels)) * values
        else:
            variance += (flat(posterior["spread"].sel(random_term=[term], aspect="density")) * values) ** 2
    if "present" in posterior and "site" in new:
        sites = _recorded(group_names(new[["site"]], ":"), posterior["site"], "site")
        if "scarcity" in posterior:  # as fits were saved in format 2
            log_odds += flat(posterior["scarcity"].sel(site=sites))
    density = _chance(log_odds, variance, unnamed, rng)
    if "present" not in posterior or (unnamed == "typical" and "site" not in new):
        return density
    terms = posterior["presence_term"].to_numpy()
    columns = [matrix[:, design.terms.index(t)] if t in design.terms else np.ones(len(new)) for t in terms]
    log_odds = flat(posterior["presence_coefficient"]) @ np.array(columns)
    if "site" not in new:
        variance = flat(posterior["richness_spread"]) ** 2 if "richness_spread" in posterior else 0 * log_odds
        present = _chance(log_odds, variance, unnamed, rng)
    elif "presence_site_effect" in posterior:
        present = special.expit(
            STEEPNESS * (log_odds + flat(posterior["presence_site_effect"].sel(site=sites)))
        )
    else:
        present = flat(posterior["present"].sel(site=sites))
    return density * (present if unnamed == "average" else rng.random(present.shape) < present)


def _recorded(levels: list[str], known: xr.DataArray, column: str) -> list[str]:
    if unseen := set(levels) - set(known.to_numpy()):
        raise ValueError(
            f"No recording has {min(unseen)}. For one that was not recorded, leave {column} out and pass "
            f"{option(unnamed='new')}."
        )
    return levels


def _chance(log_odds: Floats, variance: Floats, unnamed: Unnamed, rng: np.random.Generator) -> Floats:
    if unnamed == "typical":
        return special.expit(log_odds)
    if unnamed == "new":
        return special.expit(log_odds + np.sqrt(variance) * rng.standard_normal(log_odds.shape))
    nodes, weights = special.roots_hermitenorm(_NODES)
    average = np.zeros_like(log_odds)
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        average += weight * special.expit(log_odds + np.sqrt(variance) * node)
    return average


def yearly(
    posterior: xr.Dataset, windows: Ints, formula: Formula, groups: pd.DataFrame
) -> tuple[Ints, Floats, Floats]:
    """The years, and (draws, years) logarithms of the formula's density and of the yearly index.

    The first is the mean over all sites, with the species or not, and over the other covariates as recorded.
    The index multiplies it by the calls of that year's recordings, over those that the formula expects there.
    """
    if formula.year is None or pd.to_numeric(groups[formula.year], errors="coerce").isna().any():
        raise ValueError(
            f"A trend needs a numeric `year` in the formula, as in '~ year'; got {formula.text!r}."
        )
    years, year_of = np.unique(groups[formula.year], return_inverse=True)
    others = groups[[name for name in formula.covariates if name != formula.year]].assign(_weight=1)
    others = others.groupby(list(others), observed=True, as_index=False).size()

    def expected(rows: pd.DataFrame) -> Floats:
        return predicted_draws(
            posterior, formula, groups, rows, "average", np.random.default_rng(0), formula.year
        )

    line = np.log(
        1e-300
        + np.array(
            [expected(others.assign(**{formula.year: year})) @ others["size"].to_numpy() for year in years]
        )
    ).T
    found, foreseen = (
        add_up(np.nan_to_num(density) * windows, year_of) + 0.5
        for density in (flat(posterior["density"]), expected(groups))
    )
    line -= line[:, :1]
    return years.astype(np.int64), line, line + np.log(found / foreseen)


_AMONG_GROUPS = 0.3  # a usual variance of groups' log-odds, which only sets their weights


def joint_test(draws: Floats) -> tuple[float, float]:
    """The squared Mahalanobis distance of zero from (draws, terms), and the posterior's share beyond it.

    That share is a normal posterior's, or the draws' own where their tails are heavier.

    >>> draws = np.random.default_rng(0).normal([2, 0], 1, (100_000, 2))
    >>> np.round(joint_test(draws), 1).tolist()
    [4.0, 0.1]
    """
    away = np.vstack([draws, 0 * draws[:1]]) - draws.mean(axis=0)
    distance = (away * np.linalg.solve(np.atleast_2d(np.cov(draws.T)), away.T).T).sum(axis=1)
    share = max(special.chdtrc(draws.shape[1], distance[-1]), (distance[:-1] >= distance[-1]).mean())
    return float(distance[-1]), float(share)


def from_all_labels(density: Floats, windows: Ints, matrix: Floats) -> Floats:
    """(2, draws, terms): least-squares effects on calling and on presence, were each draw the truth.

    `density` is (draws, species, groups), and the species share their effects.
    """
    calls = np.nan_to_num(density) * windows
    some, log_odds = calls > 0, np.log((calls + 0.5) / (windows - calls + 0.5).clip(min=0.5))
    usual = (log_odds * some).sum(axis=0) / some.sum(axis=0).clip(min=1)
    weight = (some / (1 / (calls + 0.5) + _AMONG_GROUPS)).mean(axis=0)
    pulls = (weight, weight * some * (log_odds - usual)), (windows > 0, some)
    return np.array(
        [pull.sum(axis=1) @ matrix @ np.linalg.pinv(matrix.T * w.sum(axis=0) @ matrix) for w, pull in pulls]
    )


def removable(coefficients: Floats, known: Floats) -> Floats:
    """(terms,): the share of each interval that would go if the (figures, draws, terms) were known.

    What they explain of a coefficient's draws, by least squares, is the variance that they would remove.
    """
    shares = []
    for own, figures in zip(coefficients.T, known.T, strict=True):
        figures = np.column_stack([np.ones(len(own)), figures])
        fitted, _, rank, _ = np.linalg.lstsq(figures, own)
        shares.append(1 - (own - figures @ fitted).std(ddof=rank) / own.std(ddof=1))
    return np.array(shares, np.float64).clip(0, 1)
