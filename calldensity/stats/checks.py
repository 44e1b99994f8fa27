"""A fit's checks on itself."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from calldensity.arrays import Bools, Floats, Ints

TOLERATED_ERRORS = 3.0
_SEED_ERROR = 0.016  # ten seeds then lie within 10% of each other, even if the draws are half alike


@dataclass(frozen=True)
class Checks:
    """Whether the fit can be trusted.

    Attributes
    ----------
    effective_draws
        How many independent draws the study total's draws are worth.
    weighted_mean, weighted_mean_error
        The mean of the random labels, each weighted by the inverse of its chance of being drawn, and its
        standard error. It needs no model. Unsure answers count as in the fit; both are NaN without labels.
    agrees
        Whether the model's weighted mean for the same clips lies within three standard errors of it.
    action
        What was done about a failed check; empty if none failed.
    """

    effective_draws: float
    weighted_mean: float
    weighted_mean_error: float
    agrees: bool
    action: str = ""


def effective_draws(values: Floats, chains: int) -> float:
    """From the disagreement between paired chains. Draw i is from chain ``i % chains``."""
    length = len(values) // chains
    if length < 2:
        return float(len(values))
    ranks = stats.rankdata(values[: length * chains])
    means = ranks.reshape(length, -1, 2).mean(axis=0)
    noise = np.mean(np.diff(means) ** 2) / 2 / chains
    return float(min(len(values), ranks.var() / noise)) if noise else float(len(values))


def draws_to_repeat(calls: Ints | Floats) -> float:
    """The independent draws that make every interval repeat between seeds. `calls` is (draws, groups).

    The 5% and 95% points of a log-normal have a relative error of 2.1 times its spread, over the root of the
    draws. Only the draws that hold a call count.
    """
    some = calls > 0
    logs, some = np.log1p(calls[:, some.any(axis=0)]), some[:, some.any(axis=0)]
    spread = np.maximum(logs.var(axis=0, where=some), 1 / some.sum(axis=0))
    return float(((2.1 / _SEED_ERROR) ** 2 * spread / some.mean(axis=0)).max(initial=0))


def check_against_density(yes: Bools, weight: Floats, density: Floats, draws: float) -> Checks:
    """Compare draws of the study's density with the labels of its random clips, which have these weights."""
    if not len(yes):
        return Checks(draws, np.nan, np.nan, agrees=True)
    mean, size = float(np.average(yes, weights=weight)), weight.sum() ** 2 / (weight**2).sum()
    # Calls are few, so the tails are a binomial's and not a normal's.
    calls, others = mean * size, (1 - mean) * size
    as_many = special.betainc(calls + 1e-9, others + 1, density).mean() if calls else 1
    as_few = special.betainc(others + 1e-9, calls + 1, 1 - density).mean() if others else 1
    agrees = bool(min(as_many, as_few) >= special.ndtr(-TOLERATED_ERRORS))
    expected = max(mean * (1 - mean), float(np.mean(density * (1 - density))))
    warning = (
        "The clips drawn at random hold far more or fewer calls than the model expects. Do not rely on this "
        "species' densities yet: draw clips for it alone, with draw_more(review, 200, species=...)."
    )
    return Checks(draws, mean, float(np.sqrt(expected / size)), agrees, "" if agrees else warning)
