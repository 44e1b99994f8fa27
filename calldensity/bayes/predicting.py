"""The density that a fit expects at other values of the covariates."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from calldensity.advice import option
from calldensity.arrays import Floats
from calldensity.bayes.formula import DesignMatrix, Formula, level_names, slope_columns
from calldensity.bayes.record import flat
from calldensity.stats.model.survey import STEEPNESS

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
    design = DesignMatrix(formula, groups)
    matrix = design.at(new)
    log_odds = flat(posterior["coefficient"]) @ matrix.T
    variance = np.zeros_like(log_odds)
    slopes = {name: (list(names), values) for name, names, values, _ in slope_columns(formula, groups, new)}
    for term in posterior["random_term"].to_numpy().tolist() if "random_term" in posterior.coords else ():
        columns, values = slopes.get(term, ([term] if term in groups else term.split(":"), 1.0))
        if all(name in new and name in groups for name in columns):
            levels = [f"{term}[{name}]" for name in level_names(new[columns])]
            levels = _recorded(levels, posterior["level"], columns[-1])
            log_odds += flat(posterior["random_effect"].sel(level=levels)) * values
        else:
            variance += (flat(posterior["spread"].sel(random_term=[term], aspect="density")) * values) ** 2
    if "present" in posterior and "site" in new:
        sites = _recorded(level_names(new[["site"]]), posterior["site"], "site")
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
