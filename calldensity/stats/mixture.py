"""Site densities from study-wide labels: strategies 1 to 3 of Navine et al. (2024).

`rates` is (..., bins), with any leading axes of draws; `weights` is the study's share of windows in each
bin, and `shares` is (sites, bins). Densities come back as (..., sites).
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from calldensity.arrays import Floats
from calldensity.stats.beta import class_shares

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
