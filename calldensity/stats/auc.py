"""ROC-AUC from calls and non-calls counted in ascending score bins."""

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.stats.cells import are_wide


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


def cell_auc(cell_calls: Ints, windows: Ints) -> Floats:
    """(draws,) from (draws, cells) calls, with unlisted windows as tied lowest.

    Pairs within one cell are ties if it is wide, and otherwise follow the trend of its neighbours.
    """
    calls = cell_calls.astype(np.float64)
    others = windows - calls
    auc = binned_auc(calls, others)
    ordered = (windows > 0) & ~are_wide(windows)
    if ordered.sum() < 2:
        return auc
    pairs = np.maximum(calls.sum(axis=1) * others.sum(axis=1), 1)
    calls, others = calls[:, ordered], others[:, ordered]
    rise = np.gradient(np.log((calls + 0.5) / (others + 0.5)), axis=1)
    # Where log-odds climb evenly by `rise` across a cell, its own ROC-AUC is close to expit(rise / 3).
    auc += (calls * others * (special.expit(rise / 3) - 0.5)).sum(axis=1) / pairs
    return auc.clip(0, 1)
