"""What a review would show, under an assumed density and classifier, before anyone listens."""

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.stats.allocation import first_round, round_randomly
from calldensity.stats.cells import CellCounts
from calldensity.stats.curve import fit_curve

_GROUP_SPREAD = 0.7  # of the log odds of a call, between groups at the same score
_DENSITIES = np.geomspace(1e-8, 0.99, 240)


def cell_rates(windows: Ints, density: float, auc: float) -> Floats:
    """Each cell's call rate if calls and non-calls score as two normals with this ROC-AUC.

    >>> rates = cell_rates(np.array([0, 900, 100]), 0.05, 0.9)
    >>> rates.round(3), round(float(rates @ [0, 0.9, 0.1]), 6)
    (array([0.   , 0.02 , 0.318]), 0.05)
    """
    gap = np.sqrt(2) * special.ndtri(auc)
    score = np.linspace(-7, gap + 7, 1000)
    calls_below = special.ndtr(score - gap)
    all_below = density * calls_below + (1 - density) * special.ndtr(score)
    ends = np.interp(np.append(0, windows.cumsum()) / windows.sum(), all_below, calls_below)
    return np.asarray((np.diff(ends) * density * windows.sum() / windows.clip(min=1)).clip(0, 1))


def simulated_width(
    windows: Ints, factors: Ints, n: int, density: float, auc: float, level: float, rng: np.random.Generator
) -> float:
    """The groups' mean interval width after one simulated review of n clips."""
    rates = cell_rates(windows.sum(axis=0), density, auc)
    if len(windows) > 1:
        rates = special.expit(special.logit(rates) + rng.normal(0, _GROUP_SPREAD, (len(windows), 1)))
        rates = (rates * density * windows.sum() / (rates * windows).sum()).clip(0, 1)
    expected = first_round(windows, n)
    heard = round_randomly(expected, rng)
    yes, none = rng.binomial(heard, rates), np.zeros_like(heard)
    evidence = CellCounts(
        windows, yes, heard - yes, none, none, none, expected / windows.clip(min=1), factors
    )
    calls = fit_curve(evidence, draws=400, rng=rng).calls
    low, high = np.quantile(calls / windows.sum(axis=1), [(1 - level) / 2, (1 + level) / 2], axis=0)
    return float((high - low).mean())


def smallest_heard(windows: Ints, clips: Floats, auc: float, power: float) -> float:
    """The least density at which one group's clips hold a call with probability `power`; NaN if none does."""
    rates = np.array([cell_rates(windows, density, auc) for density in _DENSITIES])
    whole, part = np.divmod(clips, 1)
    missed = ((1 - rates) ** whole * (1 - part * rates)).prod(axis=1)
    enough = _DENSITIES[missed <= 1 - power]
    return float(enough[0]) if len(enough) else np.nan
