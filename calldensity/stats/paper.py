"""The methods of Navine et al. (2024): per-bin Beta posteriors, and three strategies for sites.

`rates` is (..., bins), with any leading axes of draws; `weights` is the study's share of windows in each
bin, and `shares` is (sites, bins). Sites' densities come back as (..., sites).
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.stats.ranking import binned_auc

PRIOR = 0.1
# A Beta draw with a shape under 1 can round to exactly 0 or 1, which would empty a class.
_RATE_MARGIN = 1e-15


def mean_rates(yes: Floats | Ints, no: Floats | Ints, prior: float = PRIOR) -> Floats:
    """The posterior mean share of each bin's windows that hold a call."""
    return np.asarray((yes + prior) / (yes + no + 2 * prior), dtype=np.float64)


def draw_rates(
    yes: Floats | Ints, no: Floats | Ints, prior: float = PRIOR, *, draws: int, rng: np.random.Generator
) -> Floats:
    """Posterior draws of the bins' call rates, along a new first axis."""
    return rng.beta(yes + prior, no + prior, size=(draws, *yes.shape))


def density(rates: Floats, weights: Floats) -> Floats:
    """The share of all windows that hold a call, where `weights` are the bins' shares of the windows.

    >>> rates = mean_rates(np.array([0, 2, 6, 27]), np.array([49, 43, 41, 22]))
    >>> round(float(density(rates, np.array([0.5, 0.25, 0.125, 0.125]))), 7)
    0.0976376
    """
    return np.asarray(np.einsum("...b,...b->...", rates, weights))


def class_shares(rates: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """P(bin | call) and P(bin | no call)."""
    rates = rates.clip(_RATE_MARGIN, 1 - _RATE_MARGIN)
    calls, others = weights * rates, weights * (1 - rates)
    return calls / calls.sum(axis=-1, keepdims=True), others / others.sum(axis=-1, keepdims=True)


def roc_auc(rates: Floats, weights: Floats) -> Floats:
    """The classifier's ROC-AUC at the resolution of the bins."""
    return binned_auc(*class_shares(rates, weights))


def effective_counts(stratum: Ints, is_yes: Floats, weight: Floats, strata: int) -> tuple[Floats, Floats]:
    """Yes and no counts in each stratum, from clips that stand for unequal numbers of windows.

    The weighted share of yes is kept and the total shrinks to Kish's effective sample size, so equal
    weights give the plain counts.

    >>> effective_counts(np.array([0, 0]), np.array([1.0, 0.0]), np.array([3.0, 1.0]), 1)
    (array([1.2]), array([0.4]))
    """
    total, squares = np.bincount(stratum, weight, strata), np.bincount(stratum, weight**2, strata)
    scale = np.divide(total, squares, out=np.zeros(strata), where=squares > 0)
    yes = np.bincount(stratum, weight * is_yes, strata) * scale
    no = np.bincount(stratum, weight * (1 - is_yes), strata) * scale
    # Rounding makes equal weights give whole numbers exactly, and so the same draws as plain counts.
    return np.asarray(yes.round(9), np.float64), np.asarray(no.round(9), np.float64)


_BISECTIONS = 30  # to within 1e-9


def bin_rate(rates: Floats, weights: Floats, shares: Floats) -> Floats:
    """Strategy 1: a bin's call rate is the same at every site."""
    return rates @ shares.T


def mixture(rates: Floats, weights: Floats, shares: Floats) -> Floats:
    """Strategy 2: the blend of calls and non-calls whose scores are nearest to the site's."""
    calls, others = class_shares(rates, weights)
    return nearest_blend(calls[..., None, :], others[..., None, :], shares)


def ensemble(rates: Floats, weights: Floats, shares: Floats) -> Floats:
    """Strategy 3: the geometric mean of the other two."""
    return np.sqrt(bin_rate(rates, weights, shares) * mixture(rates, weights, shares))


STRATEGIES: dict[str, Callable[[Floats, Floats, Floats], Floats]] = {
    "bin_rate": bin_rate,
    "mixture": mixture,
    "ensemble": ensemble,
}


def nearest_blend(calls: Floats, others: Floats, shares: Floats) -> Floats:
    """The q in [0, 1] that minimises KL(shares, q * calls + (1 - q) * others), broadcast over all but bins.

    >>> calls, others = np.array([0.1, 0.9]), np.array([0.9, 0.1])
    >>> nearest_blend(calls, others, np.array([[0.7, 0.3], [0.95, 0.05]])).round(6)
    array([0.25, 0.  ])
    """
    # Bins go first so that each step works on long contiguous rows.
    calls, others, shares = (np.moveaxis(a, -1, 0) for a in np.broadcast_arrays(calls, others, shares))
    gap = calls - others
    pull = shares * gap
    tiny = np.finfo(np.float64).tiny ** 0.5
    # The divergence is convex, so its slope at each end tells whether the answer is that end exactly.
    above_zero = (pull / (others + tiny)).sum(axis=0) > 0
    below_one = (pull / (calls + tiny)).sum(axis=0) < 0
    inside = above_zero & below_one
    blend = np.array(above_zero, dtype=np.float64)
    blend[inside] = _bisect(pull[:, inside], others[:, inside] + tiny, gap[:, inside])
    return blend


def _bisect(pull: Floats, others: Floats, gap: Floats) -> Floats:
    blend = np.full(pull.shape[1], 0.5)
    work = np.empty_like(pull)
    for step in 0.25 * 0.5 ** np.arange(_BISECTIONS):
        np.multiply(gap, blend, out=work)
        work += others
        np.divide(pull, work, out=work)
        blend += np.copysign(step, work.sum(axis=0))
    return blend


def divergence(shares: Floats, reference: Floats) -> Floats:
    """KL(shares, reference) in nats, over the last axis."""
    return np.asarray(special.rel_entr(shares, reference).sum(axis=-1))
