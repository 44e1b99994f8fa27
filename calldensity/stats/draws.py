"""What posterior draws show: intervals, and the fit's checks on itself. Draws lie along the first axis."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from calldensity.arrays import Array, Bools, Floats, Ints

ENOUGH_WITH_A_CALL = 700  # draws


def equal_tailed(draws: Floats, estimate: Floats, level: float) -> tuple[Floats, Floats]:
    """The central interval, stretched where a skewed posterior leaves the estimate outside it.

    >>> low, high = equal_tailed(np.arange(101.0), np.array(99.0), 0.9)
    >>> round(float(low)), round(float(high))
    (5, 99)
    """
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return np.minimum(low, estimate), np.maximum(high, estimate)


def most_if_any(draws: Floats, level: float) -> Floats:
    """(groups,): what is not exceeded with this probability by the draws over zero, or NaN if none is."""
    ordered = np.sort(draws, axis=0)
    some = (ordered > 0).sum(axis=0)
    rank = len(ordered) - 1 - np.floor((1 - level) * some).astype(np.int64)
    return np.where(some > 0, ordered[rank, np.arange(len(rank))], np.nan)


def silent_bound(group: Ints, windows: Ints, chance: Floats, noes: Array, level: float) -> Floats:
    """(groups,): the highest density that a random sample with no call in it would miss often enough.

    Each stratum lies in a `group`, and has `windows` that each had a `chance` of being drawn. The calls are
    taken to lie where that was least, so no trust is put in the scores.

    >>> silent_bound(np.array([0]), np.array([100_000]), np.array([0.001]), np.array([100]), 0.9).round(3)
    array([0.023])
    """
    chance = chance * (noes / np.bincount(group, windows * chance, len(noes)).clip(min=1e-12))[group]
    order = np.lexsort((chance, group))
    group, windows, each = group[order], windows[order], -np.log1p(-chance[order].clip(1e-15, 1 - 1e-9))
    risk = (windows * each).clip(max=100)
    before = risk.cumsum() - risk
    hidden = ((-np.log1p(-level) - before + before[np.searchsorted(group, group)]) / each).clip(0, windows)
    return np.asarray(
        np.bincount(group, hidden, len(noes)) / np.bincount(group, windows, len(noes)).clip(min=1)
    )


def topped_up(draws: Floats | Ints, others: Floats | Ints) -> Floats:
    """(draws, groups), with zeros replaced by those of the `others` that are over zero, until enough are.

    >>> topped_up(np.array([[0, 4], [2, 0], [0, 0]]), np.array([[7, 0]])).T
    array([[7., 2., 0.],
           [4., 0., 0.]])
    """
    filled, empty, some = draws.astype(np.float64), draws == 0, others > 0
    lacking = np.minimum(ENOUGH_WITH_A_CALL - (~empty).sum(axis=0), empty.sum(axis=0))
    lacking = np.minimum(lacking, some.sum(axis=0))
    places, values = (where & (where.cumsum(axis=0) <= lacking) for where in (empty, some))
    filled.T[places.T] = others.T[values.T]
    return filled


def ratio_quantiles(top: Floats, bottom: Floats, level: float) -> tuple[Floats, Floats, Floats]:
    """The median, low and high end of top / bottom, where either may be zero.

    A draw of 0 / 0 allows any ratio, so it counts as 0 for the low end and as infinity for the high end.
    The median is NaN when most draws are of that kind.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ordered = np.sort(top / bottom, axis=0)  # NaN last
    defined, last = (~np.isnan(ordered)).sum(axis=0), len(ordered) - 1
    lowest = int(np.floor(last * (1 - level) / 2)) - (len(ordered) - defined)
    low, middle = np.take_along_axis(ordered, np.array([lowest.clip(min=0), defined // 2]), axis=0)
    low, high = np.where(lowest < 0, 0, low), ordered[int(np.ceil(last * (1 + level) / 2))]
    high = np.where(np.isnan(high), np.inf, high)
    return np.where(2 * defined > len(ordered), middle, np.nan), low, high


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


def split_r_hat(draws: Floats) -> float:
    """The largest of the columns', between the first half of the draws and the second, on their roots' scale.

    >>> draws = np.random.default_rng(0).gamma(9, size=(2000, 1))
    >>> round(split_r_hat(draws), 2), round(split_r_hat(np.sort(draws, axis=0)), 1)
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
