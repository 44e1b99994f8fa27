"""Trials of the paper's design without a sheet.

A perfect listener's yes count in a bin is hypergeometric, so no window need be drawn. The bins, their shares
of the clips, the Beta draws and the intervals come from the functions that `draw` and `estimate` call.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from calldensity.arrays import Bools, Floats, Ints
from calldensity.simulations.outcomes import Intervals, Outcome, group_names
from calldensity.simulations.settings import PERFECT, Settings
from calldensity.simulations.world import World
from calldensity.stats import beta
from calldensity.stats.bins import cell_of, edges_at, log_shares, uniform_shares
from calldensity.stats.intervals import equal_tailed
from calldensity.stats.mixture import STRATEGIES
from calldensity.stats.strata import equal_shares

DRAWS = 2000
_INTERVALS_AT_ONCE = 16  # few enough to stay in the processor's cache


def has_shortcut(settings: Settings) -> bool:
    s = settings
    plain = s.listener == PERFECT and s.answered == 1 and s.rounds == 1 and not s.compare
    as_published = s.draw_by == (s.by if s.method == "beta" else ())
    return plain and as_published and s.design != "auto" and s.method != "curve"


class PaperTrials:
    """Trials of the paper's methods on its own designs. Arrays are (groups drawn by, bins)."""

    def __init__(self, world: World, settings: Settings) -> None:
        assert settings.bins is not None
        assert settings.prior is not None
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

    def run(self, trials: Sequence[int], rngs: Sequence[np.random.Generator]) -> Iterator[Outcome]:
        step = max(1, _INTERVALS_AT_ONCE // len(self.truth))
        for at in range(0, len(trials), step):
            some = rngs[at : at + step]
            yes = [rng.hypergeometric(self.calls, self.windows - self.calls, self.take) for rng in some]
            yield from self.from_answers(trials[at : at + step], np.array(yes), some)

    def from_answers(
        self, trials: Sequence[int], yes: Ints, rngs: Sequence[np.random.Generator]
    ) -> Iterator[Outcome]:
        """Outcomes from each trial's yes counts. Each trial draws from its own generator."""
        no = self.take - yes
        rates = beta.mean_rates(yes, no, self.prior)
        # With draws contiguous in memory, sums over the few bins are several times as quick.
        draws = np.empty((DRAWS, *yes.shape), order="F")
        for at, rng in enumerate(rngs):
            draws[:, at] = beta.draw_rates(yes[at], no[at], self.prior, draws=DRAWS, rng=rng)
        terms = [("density", self.truth, self._interval(self._density(rates), self._density(draws)))]
        if np.isfinite(self.auc):
            auc = self._interval(beta.roc_auc(rates, self.weights), beta.roc_auc(draws, self.weights))
            terms.append(("roc_auc", np.array([self.auc]), auc))
        for at, trial in enumerate(trials):
            intervals = [Intervals(term, self.names, truth, *numbers[at]) for term, truth, numbers in terms]
            yield Outcome(trial, int(self.take.sum()), intervals)

    def _interval(self, estimate: Floats, draws: Floats) -> Floats:
        return np.stack([estimate, *equal_tailed(draws, estimate, self.level)], axis=1)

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


def _count(group: Ints, bin_of: Ints, width: int, weights: Bools | None = None) -> Ints:
    counts = np.bincount(group * width + bin_of, weights, (group.max() + 1) * width)
    return counts.reshape(-1, width).astype(np.int64)
