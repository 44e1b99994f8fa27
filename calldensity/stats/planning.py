"""What listening would show, before it is done: for one species by assumption, for a survey by its model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.stats.allocation import fill, first_round, round_randomly
from calldensity.stats.cells import CellCounts
from calldensity.stats.community import CommunityFit, Counted, Outcome, SurveyLayout, fit_community
from calldensity.stats.community.budget import spend
from calldensity.stats.community.calls import Cells, draw_calls, total_calls
from calldensity.stats.community.fit import BRIEF
from calldensity.stats.counting import adder
from calldensity.stats.curve import fit_curve

_REPEATS = 4  # a brief fit has too few draws to tell a probability of 0.03 from one of 0.07
_KINDS = 2**16
_GROUP_SPREAD = 0.7  # of the log odds of a call, between groups at the same score
_DENSITIES = np.geomspace(1e-8, 0.99, 240)


def cell_rates(windows: Ints, density: float, auc: float) -> Floats:
    """Each cell's call rate if calls and non-calls score as two normals with this ROC-AUC.

    >>> rates = cell_rates(np.array([0, 900, 100]), 0.05, 0.9)
    >>> rates.round(3), round(float(rates @ [0, 0.9, 0.1]), 6)
    (array([0.   , 0.02 , 0.318]), 0.05)
    """
    gap = np.sqrt(2) * special.ndtri(auc)
    score = np.linspace(-7, gap + 7, 1000)
    calls_below = special.ndtr(score - gap)
    all_below = density * calls_below + (1 - density) * special.ndtr(score)
    ends = np.interp(np.append(0, windows.cumsum()) / windows.sum(), all_below, calls_below)
    return np.asarray((np.diff(ends) * density * windows.sum() / windows.clip(min=1)).clip(0, 1))


def simulated_width(
    windows: Ints, factors: Ints, n: int, density: float, auc: float, level: float, rng: np.random.Generator
) -> float:
    """The groups' mean interval width after one simulated review of n clips."""
    rates = cell_rates(windows.sum(axis=0), density, auc)
    if len(windows) > 1:
        rates = special.expit(special.logit(rates) + rng.normal(0, _GROUP_SPREAD, (len(windows), 1)))
        rates = (rates * density * windows.sum() / (rates * windows).sum()).clip(0, 1)
    expected = first_round(windows, n)
    heard = round_randomly(expected, rng)
    yes, none = rng.binomial(heard, rates), np.zeros_like(heard)
    evidence = CellCounts(
        windows, yes, heard - yes, none, none, none, expected / windows.clip(min=1), factors
    )
    calls = fit_curve(evidence, draws=400, rng=rng).calls
    low, high = np.quantile(calls / windows.sum(axis=1), [(1 - level) / 2, (1 + level) / 2], axis=0)
    return float((high - low).mean())


def smallest_heard(windows: Ints, clips: Floats, auc: float, power: float) -> float:
    """The least density at which one group's clips hold a call with probability `power`; NaN if none does."""
    rates = np.array([cell_rates(windows, density, auc) for density in _DENSITIES])
    whole, part = np.divmod(clips, 1)
    missed = ((1 - rates) ** whole * (1 - part * rates)).prod(axis=1)
    enough = _DENSITIES[missed <= 1 - power]
    return float(enough[0]) if len(enough) else np.nan


class Standing(NamedTuple):
    """Where a survey stands. A pair is a species in a group."""

    confirmed: float  # pairs with a yes
    unsettled: float  # pairs without one that may still be present
    width: float  # of the interval on a confirmed pair's density: the median
    relative_width: float  # the same, as a multiple of the estimate


class Rehearsal:
    """Rounds on one budget, with the real design and model, and answers from worlds that the model imagines.

    Parameters
    ----------
    wanted, aim
        As in `spend`.
    settled
        The probability at or under which a pair counts as settled.
    """

    def __init__(
        self,
        counted: Sequence[Counted],
        layout: SurveyLayout,
        wanted: Sequence[int],
        aim: Ints,
        level: float,
        settled: float,
        rng: np.random.Generator,
    ) -> None:
        self.counted, self.layout, self.wanted, self.aim = counted, layout, wanted, aim
        self.level, self.settled, self.rng = level, settled, rng
        self.fit = fit_community(counted, layout, BRIEF, rng)

    def standing(self, fit: CommunityFit) -> Standing:
        parts = []
        for number in self.wanted:
            species = fit.community[number]
            by_group = adder(self.aim[species.group[species.unit]], self.aim.max() + 1)
            calls = total_calls(fit, self.aim, _REPEATS, number)
            ends = np.quantile(calls, [(1 - self.level) / 2, 0.5, (1 + self.level) / 2], axis=1)
            heard = by_group @ species.clips(Outcome.YES, Outcome.KNOWN_YES)
            parts.append([heard, (calls > 0).mean(axis=1), by_group @ species.windows, *ends])
        heard, probability, windows, low, middle, high = np.hstack(parts)
        yes = heard > 0
        widths = [np.median((high - low)[yes] / of[yes]) if yes.any() else np.nan for of in (windows, middle)]
        return Standing(yes.sum(), (~yes & (probability > self.settled)).sum(), *map(float, widths))

    def run(self, trial: int, budgets: Sequence[int], tick: Callable[[], object]) -> list[Standing]:
        """One world's standing after each round. Clips that are waiting are answered before the first."""
        draw = trial * 13 % self.fit.points.shape[1]  # a stride that visits every chain
        one = replace(self.fit, points=self.fit.points[:, [draw]], seed=int(self.rng.integers(2**63)))
        worlds = [_Pretence(one, number, own, self.rng) for number, own in enumerate(self.counted)]
        fit, standings = self.fit, []
        if any((own.outcome == Outcome.WAITING).any() for own in self.counted):
            fit = fit_community([world.counted for world in worlds], self.layout, BRIEF, self.rng)
        for budget in budgets:
            spending = spend(fit, [w.counted for w in worlds], self.wanted, self.aim, budget, self.rng)
            lists = np.append(spending.checklists, self._random_blocks(spending.random))
            for number in self.wanted:
                worlds[number].hear(*spending.singles[number], lists)
            fit = fit_community([world.counted for world in worlds], self.layout, BRIEF, self.rng)
            standings.append(self.standing(fit))
            tick()
        return standings

    def _random_blocks(self, clips: int) -> Ints:
        windows, group = self.counted[0].windows, self.aim[self.layout.group]
        sizes = np.bincount(group, windows).astype(np.int64)
        weight = windows * (fill(np.sqrt(sizes), sizes, max(clips, 1)) / sizes.clip(min=1))[group]
        return self.rng.choice(len(windows), clips, p=weight / weight.sum())


class _Pretence:
    """One species' calls in one draw of the model, and its clips as they are answered from those."""

    def __init__(self, fit: CommunityFit, number: int, counted: Counted, rng: np.random.Generator) -> None:
        self.species, self.counted, self.rng = fit.community[number], counted, rng
        species, calls = self.species, next(draw_calls(fit, number, Cells.of(self.species, by_row=True)))
        decided = Outcome.YES, Outcome.KNOWN_YES, Outcome.NO, Outcome.KNOWN_NO
        self.unheard = species.windows - species.clips(*decided)
        self.calls = (calls.if_present * calls.present)[:, 0] - species.clips(*decided[:2])
        plain = counted.plain
        keys = np.append(
            np.arange(len(plain)) * _KINDS, counted.block.astype(np.int64) * _KINDS + counted.kind
        )
        self.keys, place = np.unique(keys, return_inverse=True)
        self.windows = np.bincount(place, np.append(plain, counted.count)).astype(np.int64)
        used = np.searchsorted(self.keys, counted.clip_block.astype(np.int64) * _KINDS + counted.clip_kind)
        self.room = self.windows - np.bincount(used, minlength=len(self.keys))
        outcome, waiting = counted.outcome.copy(), counted.outcome == Outcome.WAITING
        outcome[waiting] = self._answer(species.clip_row[waiting])
        self.counted = replace(counted, outcome=outcome)

    def hear(self, block: Ints, kind: Ints, checklists: Ints) -> None:
        """Answer windows of these blocks and kinds, and one of any kind in each checklist's block."""
        counted = self.counted
        first = (counted.windows.cumsum() - counted.windows)[checklists]
        any_kind = np.searchsorted(
            self.windows.cumsum(), first + self.rng.integers(counted.windows[checklists]), side="right"
        )
        asked = np.append(any_kind, np.searchsorted(self.keys, block.astype(np.int64) * _KINDS + kind))
        taken = np.minimum(np.bincount(asked, minlength=len(self.keys)), self.room)
        self.room -= taken
        block, kind = np.divmod(self.keys.repeat(taken), _KINDS)
        self.counted = replace(
            counted,
            clip_block=np.append(counted.clip_block, block),
            clip_kind=np.append(counted.clip_kind, kind),
            outcome=np.append(counted.outcome, self._answer(self.species.row_of(block, kind))),
        )

    def _answer(self, rows: Ints) -> Ints:
        outcome = np.full(len(rows), Outcome.NO)
        for place, (row, luck) in enumerate(zip(rows.tolist(), self.rng.random(len(rows)), strict=True)):
            if luck * self.unheard[row] < self.calls[row]:
                outcome[place] = Outcome.YES
                self.calls[row] -= 1
            self.unheard[row] -= 1
        return outcome
