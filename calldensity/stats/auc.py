"""ROC-AUC from calls and non-calls counted in ascending score bins."""

import numpy as np

from calldensity.arrays import Floats


def binned_auc(calls: Floats, others: Floats) -> Floats:
    """The chance that a call outscores a non-call, where sharing a bin counts half.

    The last axis is the bin. Counts and shares give the same answer; it is NaN if a class is empty.

    >>> float(binned_auc(np.array([1.0, 3.0]), np.array([3.0, 1.0])))
    0.75
    """
    wins = (calls * (others.cumsum(axis=-1) - others / 2)).sum(axis=-1)
    pairs = calls.sum(axis=-1) * others.sum(axis=-1)
    auc: Floats = np.divide(wins, pairs, out=np.full(np.shape(wins), np.nan), where=pairs > 0)
    return auc
