"""Trials of the paper's design without a sheet.

A perfect listener's yes count in a bin is hypergeometric, so no window need be drawn. The bins, their shares
of the clips, the Beta draws and the intervals come from the functions that `draw` and `estimate` call.
"""

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.simulations.outcomes import Intervals, Outcome, group_names
from calldensity.simulations.settings import PERFECT, Settings
from calldensity.simulations.world import World
from calldensity.stats import beta
from calldensity.stats.bins import cell_of, edges_at, log_shares, uniform_shares
from calldensity.stats.intervals import equal_tailed
from calldensity.stats.mixture import STRATEGIES
from calldensity.stats.strata import equal_shares

DRAWS = 2000


def has_shortcut(settings: Settings) -> bool:
    s = settings
    plain = s.listener == PERFECT and s.answered == 1 and s.rounds == 1 and not s.compare
    as_published = s.draw_by == (s.by if s.method == "beta" else ())
    return plain and as_published and s.design != "auto" and s.method != "curve"


class PaperTrials:
    """Trials of the paper's methods on its own designs. Arrays are (groups drawn by, bins)."""

    def __init__(self, world: World, settings: Settings) -> None:
        assert settings.bins is not None and settings.prior is not None
        self.method, self.prior, self.level = settings.method, settings.prior, settings.level
        groups, drawn_by = world.groups(settings.groups), world.groups(settings.draw_by or ()).codes
        self.names = np.array(group_names(groups.keys))
        self.truth = np.bincount(groups.codes, world.label) / np.bincount(groups.codes)
        self.auc = np.nan if settings.groups else world.auc

        shares = (uniform_shares if settings.design == "uniform" else log_shares)(settings.bins)
        bin_of, width = _bins(world.score, drawn_by, shares), settings.bins + 1
        windows = _count(drawn_by, bin_of, width)
        used = windows.any(axis=0)
        self.windows, self.calls = windows[:, used], _count(drawn_by, bin_of, width, world.label)[:, used]
        self.weights = self.windows / self.windows.sum(axis=1, keepdims=True)
        by_group = _count(groups.codes, bin_of, width)[:, used]
        self.shares = by_group / by_group.sum(axis=1, keepdims=True)
        budgets = equal_shares(self.windows.sum(axis=1), settings.clips)
        self.take = np.array([equal_shares(row, n) for row, n in zip(self.windows, budgets, strict=True)])

    @property
    def valid(self) -> bool:
        """False where the public calls would refuse, so that they get to say why."""
        told_apart = self.method in ("beta", "bin_rate") or self.windows.shape[1] > 1
        return told_apart and bool((self.take[self.windows > 0] > 0).all())

    def run(self, trial: int, rng: np.random.Generator) -> Outcome:
        return self.from_answers(
            trial, rng.hypergeometric(self.calls, self.windows - self.calls, self.take), rng
        )

    def from_answers(self, trial: int, yes: Ints, rng: np.random.Generator) -> Outcome:
        rates = beta.mean_rates(yes, self.take - yes, self.prior)
        # With draws contiguous in memory, sums over the few bins are several times as quick.
        draws = np.asfortranarray(beta.draw_rates(yes, self.take - yes, self.prior, draws=DRAWS, rng=rng))
        density = self._density(rates)
        ends = equal_tailed(self._density(draws), density, self.level)
        intervals = [Intervals("density", self.names, self.truth, density, *ends)]
        if np.isfinite(self.auc):
            auc = beta.roc_auc(rates[0], self.weights[0])
            ends = equal_tailed(beta.roc_auc(draws[:, 0], self.weights[0]), auc, self.level)
            intervals.append(Intervals("roc_auc", "", self.auc, auc, *ends))
        return Outcome(trial, int(self.take.sum()), intervals)

    def _density(self, rates: Floats) -> Floats:
        if self.method == "beta":
            return beta.density(rates, self.weights)
        return STRATEGIES[self.method](rates[..., 0, :], self.weights[0], self.shares)


def _bins(score: Floats, group: Ints, shares: Floats) -> Ints:
    """Each window's bin among its group's own."""
    bins = np.empty(len(score), np.int64)
    for rows in np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1]):
        scores = score[rows]
        bins[rows] = cell_of(
            scores, edges_at(*np.unique(scores[~np.isnan(scores)], return_counts=True), shares)
        )
    return bins


def _count(group: Ints, bin_of: Ints, width: int, weights: "np.ndarray | None" = None) -> Ints:
    counts = np.bincount(group * width + bin_of, weights, (group.max() + 1) * width)
    return counts.reshape(-1, width).astype(np.int64)
