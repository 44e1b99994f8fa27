"""The per-bin Beta posteriors of Navine et al. (2024). The last axis is always the bin."""

import numpy as np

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
