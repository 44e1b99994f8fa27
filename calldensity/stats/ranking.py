"""How well scores rank calls above the rest: from counts in score bins, and from labelled windows."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.cells import are_wide

_DRAWS, _RUNS = 1000, 60
_UNSEEN = 0.5  # windows of each class, as in Jeffreys' prior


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

    def intervals(self, squares: "Ranking", level: float, rng: np.random.Generator) -> Floats:
        """The (low, high) ends of average precision, ROC-AUC and prevalence, by a Bayesian bootstrap.

        `squares` holds the sums of the squared weights. A sample that happens to hold no low-scoring call
        or high-scoring non-call looks surer than it is, so the ends also allow for some of each, at the
        scores and weights of the labelled windows.
        """
        estimates = np.array([self.average_precision, self.roc_auc, self.precision[-1]])
        starts = self._runs()
        total, square = (np.add.reduceat([r.calls, r.others], starts, axis=1) for r in (self, squares))
        size = total**2 / square.clip(min=1e-300)  # Kish's effective number of windows
        drawn = rng.gamma(size, total / size.clip(min=1e-300), (_DRAWS, *total.shape))
        both = total.sum(axis=0) ** 2 / square.sum(axis=0)
        unseen = rng.gamma(_UNSEEN * both / both.sum(), total.sum(axis=0) / both, drawn.shape)
        # Merging scores changes the figures a little, by as much in every draw.
        shift = np.nan_to_num(estimates - _figures(total))
        plain, cautious = (
            np.quantile(_figures(weights) + shift, [(1 - level) / 2, (1 + level) / 2], axis=0)
            for weights in (drawn, drawn + unseen)
        )
        low = np.minimum(np.fmin(plain[0], cautious[0]), estimates)
        return np.array([low, np.maximum(np.fmax(plain[1], cautious[1]), estimates)]).clip(0, 1)

    def _runs(self) -> Ints:
        """Where runs of scores start that can be merged. The highest scores and scarce calls stay apart."""
        called = np.cumsum(self.calls > 0)
        called = np.ceil(called * min(_RUNS / max(called[-1], 1), 1))
        depth = np.floor(4 * np.log2(np.arange(len(called)) + 1))
        steps = np.diff(called, prepend=-1) > 0
        return np.flatnonzero(steps | np.roll(steps, 1) | (np.diff(depth, prepend=-1) > 0))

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


def _figures(weights: Floats) -> Floats:
    """Average precision, ROC-AUC and prevalence, from (..., calls or others, descending scores) weights."""
    calls, others = np.moveaxis(weights, -2, 0)
    found, every = calls.sum(axis=-1), (calls + others).cumsum(axis=-1).clip(min=1e-300)
    precision = (calls * calls.cumsum(axis=-1) / every).sum(axis=-1) / np.where(found > 0, found, np.nan)
    return np.stack([precision, binned_auc(calls[..., ::-1], others[..., ::-1]), found / every[..., -1]], -1)
