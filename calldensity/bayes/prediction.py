"""Density at new covariate values."""

from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from calldensity.arrays import Floats
from calldensity.bayes.formula import Design, Formula
from calldensity.bayes.groups import level_names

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
    log_odds = flat(posterior["coefficient"]) @ Design(formula, groups).at(new).T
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
