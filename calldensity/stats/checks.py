"""A fit's checks on itself."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats

TOLERATED_ERRORS = 3.0
MOST_R_HAT = 1.05
_AT_ODDS = (
    "The clips drawn at random hold far more or fewer calls than the model expects. Do not rely on this "
    "species' densities yet: draw 200 more clips for it alone."
)
_RESTLESS = (
    "NOT CONVERGED: the fit had not come to rest, so do not report it. More answers usually steady it."
)


@dataclass(frozen=True)
class Checks:
    """Whether the fit can be trusted.

    Attributes
    ----------
    r_hat
        The largest of any density, between the draws from two turns of the approximation. Near 1, it is at
        rest.
    ess
        How many independent draws the draws are worth.
    weighted_mean, weighted_mean_error
        The mean of the random labels, each weighted by the inverse of its chance of being drawn, and its
        standard error. It needs no model. Both are NaN without labels.
    agrees
        Whether the model's density could well have given that mean.
    action
        What to do about a failed check; empty if none failed.
    """

    r_hat: float
    ess: float
    weighted_mean: float
    weighted_mean_error: float
    agrees: bool
    action: str = ""

    @property
    def converged(self) -> bool:
        return _at_rest(self.r_hat, self.ess)


def _at_rest(r_hat: float, draws: float) -> bool:
    """Few draws give a high R-hat by chance alone."""
    return not r_hat > MOST_R_HAT + 10 / draws


def r_hat(draws: Floats) -> float:
    """The largest of the columns', between the first half of the draws and the second, on their roots' scale.

    >>> draws = np.random.default_rng(0).gamma(9, size=(2000, 1))
    >>> round(r_hat(draws), 2), round(r_hat(np.sort(draws, axis=0)), 1)
    (1.0, 2.1)
    """
    if len(draws) < 4:
        return np.nan
    halves = np.sqrt(draws[: len(draws) // 2 * 2]).reshape(2, -1, draws.shape[1])
    within, between = halves.var(axis=1, ddof=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    return float(np.sqrt(1 + (between / (within + 1e-12) - 1 / halves.shape[1]).max(initial=0)))


def check_against_density(yes: Bools, weight: Floats, density: Floats, r_hat: float) -> Checks:
    """Compare draws of the study's density with the labels of its random clips, which have these weights."""
    restless = _RESTLESS * (not _at_rest(r_hat, len(density)))
    if not len(yes):
        return Checks(r_hat, len(density), np.nan, np.nan, True, restless)
    mean, size = float(np.average(yes, weights=weight)), weight.sum() ** 2 / (weight**2).sum()
    # Calls are few, so the tails are a binomial's and not a normal's.
    calls, others = mean * size, (1 - mean) * size
    as_many = special.betainc(calls + 1e-9, others + 1, density).mean() if calls else 1
    as_few = special.betainc(others + 1e-9, calls + 1, 1 - density).mean() if others else 1
    agrees = bool(min(as_many, as_few) >= special.ndtr(-TOLERATED_ERRORS))
    expected = max(mean * (1 - mean), float(np.mean(density * (1 - density))))
    action = f"{restless} {_AT_ODDS * (not agrees)}".strip()
    return Checks(r_hat, len(density), mean, float(np.sqrt(expected / size)), agrees, action)
