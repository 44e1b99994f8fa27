"""How well scores rank calls above non-calls. Tied scores are always taken together."""

from dataclasses import dataclass

import numpy as np

from calldensity.arrays import Bools, Floats
from calldensity.stats.auc import binned_auc


@dataclass(frozen=True, eq=False)
class Ranking:
    """The weight of calls and of non-calls at each distinct score, highest score first.

    Examples
    --------
    >>> ranking = Ranking.of(np.array([0.1, 0.4, 0.35, 0.8]), np.array([False, False, True, True]))
    >>> round(ranking.average_precision, 3), ranking.roc_auc
    (0.833, 0.75)
    """

    scores: Floats
    calls: Floats
    others: Floats

    @classmethod
    def of(cls, scores: Floats, is_call: Bools, weights: Floats | None = None) -> "Ranking":
        weights = np.ones(len(scores)) if weights is None else weights
        negated, level = np.unique(-scores, return_inverse=True)
        calls, others = (np.bincount(level, weights * kind).astype(float) for kind in (is_call, ~is_call))
        return cls(-negated, calls, others)

    @property
    def precision(self) -> Floats:
        """The share of calls among all that score at least each score."""
        return np.cumsum(self.calls) / np.cumsum(self.calls + self.others)

    @property
    def recall(self) -> Floats:
        """The share of all calls that score at least each score. NaN if there are no calls."""
        return np.cumsum(self.calls) / (float(self.calls.sum()) or np.nan)

    @property
    def average_precision(self) -> float:
        """The mean precision at the calls' scores, not interpolated. NaN if there are no calls."""
        return float(self.precision @ self.calls / (self.calls.sum() or np.nan))

    @property
    def roc_auc(self) -> float:
        return float(binned_auc(self.calls[::-1], self.others[::-1]))

    def cut(self, wanted: float) -> tuple[float, float, float]:
        """The threshold that finds most calls with at least the wanted precision, and both figures there.

        Detections score above it. It lies midway between two scores, and is NaN if none will do.
        """
        reached = np.flatnonzero((self.precision >= wanted - 1e-12) & (self.calls > 0))
        if not len(reached):
            return np.nan, np.nan, np.nan
        last = reached[-1]
        below = self.scores[last + 1] if last + 1 < len(self.scores) else -np.inf
        threshold = min((self.scores[last] + below) / 2, np.nextafter(self.scores[last], -np.inf))
        return float(threshold), float(self.precision[last]), float(self.recall[last])
