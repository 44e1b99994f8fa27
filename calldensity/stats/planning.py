"""What listening would show, before it is done: for one species by assumption, for a survey by its model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints, Mapper
from calldensity.stats.allocation import fill, first_round, round_randomly
from calldensity.stats.context import KINDS
from calldensity.stats.counting import adder
from calldensity.stats.design import DRAWS, Aim, spend
from calldensity.stats.model.predicting import Posterior, states, window_chances
from calldensity.stats.model.priors import Priors
from calldensity.stats.model.sampling import BRIEF, THOROUGH, Thoroughness, approximate
from calldensity.stats.model.survey import Survey
from calldensity.stats.model.terms import CERTAIN, Answers, Counted, with_context, without_context

_STANDING_DRAWS = 600  # fewer cannot tell a probability of 0.03 from one of 0.07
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


def _answers(block: Ints, kind: Ints, yes: Bools, versions: int = 1) -> Answers:
    odds = np.repeat(np.where(yes, CERTAIN, -CERTAIN)[:, None], versions, axis=1)
    return Answers(block, kind, odds, np.ones(len(yes)))


def reviewed_calls(
    survey: Survey, windows: Ints, rates: Floats, part_of: Ints, n: int, draws: int, rng: np.random.Generator
) -> Ints:
    """(draws, groups): the calls, as estimated from n clips drawn by the coarser groups of `part_of`.

    `windows` and their call `rates` are (groups, cells). Of `survey`, only the sites and factors are used.
    """
    coarse = (adder(part_of, part_of.max() + 1) @ windows).astype(np.int64)
    heard = round_randomly((first_round(coarse, n) / coarse.clip(min=1))[part_of] * windows, rng)
    group, cell = np.divmod(np.arange(heard.size).repeat(heard.ravel()), heard.shape[1])
    species = without_context(windows, _answers(group, cell, rng.random(len(cell)) < rates[group, cell]))
    fitted = approximate(replace(survey, species=[species]), Priors(), BRIEF, rng)
    return Posterior(fitted, draws, int(rng.integers(2**63))).calls(0).totals


def simulated_width(
    survey: Survey, part_of: Ints, n: int, density: float, auc: float, level: float, rng: np.random.Generator
) -> float:
    """The mean interval width of the groups of `part_of`, after one simulated review of n clips."""
    windows, in_group = survey.species[0].windows, adder(part_of, part_of.max() + 1)
    rates = cell_rates(windows.sum(axis=0), density, auc) + 0 * windows
    if part_of.any():
        rates = special.expit(special.logit(rates) + rng.normal(0, _GROUP_SPREAD, (len(rates), 1))[part_of])
        rates = (rates * density * windows.sum() / (rates * windows).sum()).clip(0, 1)
    calls, size = (
        in_group @ reviewed_calls(survey, windows, rates, part_of, n, DRAWS, rng).T,
        in_group @ windows,
    )
    low, high = np.quantile(calls, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return float(((high - low) / size.sum(axis=1).clip(min=1))[size.any(axis=1)].mean())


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


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """Rounds on one budget, with the real design and model, and answers from draws of the model's fit.

    `waiting` is as in `spend`, and `aim` its `Aim.group`. A pair is `settled` at or under that probability.
    """

    survey: Survey
    counted: Sequence[Counted]
    waiting: dict[int, tuple[Ints, Ints]]
    aim: Ints
    priors: Priors
    level: float
    settled: float
    rng: np.random.Generator
    each: Mapper

    def standings(
        self, trials: int, budgets: Sequence[int], tick: Callable[[], object]
    ) -> Iterator[tuple[int, Standing]]:
        """The standing now, and each trial's after each round, with the answers spent by then."""
        fit, rng = self._fit(self.counted, THOROUGH), self.rng
        yield 0, self._standing(fit)
        heard = dict.fromkeys(self.waiting, (np.empty(0, np.int64),) * 2)
        for trial in range(trials):
            state = fit.states[trial * len(fit.states) // trials][1]
            draw = Posterior([(state, state)], 1, int(rng.integers(2**63)))
            worlds = [_Pretence(draw, number, own, rng) for number, own in enumerate(self.counted)]
            for number, clips in self.waiting.items():
                worlds[number].hear(*clips, np.empty(0, np.int64))
            guide, counted = fit, [world.counted for world in worlds]
            if any(len(block) for block, _ in self.waiting.values()):
                guide = self._fit(counted, BRIEF)
            for spent, budget in zip(np.cumsum(budgets).tolist(), budgets, strict=True):
                guide = replace(guide, asked=DRAWS)
                spending = spend(guide, counted, heard, Aim(group=self.aim), budget, rng, self.each)
                lists = np.append(spending.checklists, self._random_blocks(spending.random))
                for number in self.waiting:
                    worlds[number].hear(*spending.singles[number], lists)
                guide = self._fit(counted := [world.counted for world in worlds], BRIEF)
                yield spent, self._standing(guide)
                tick()

    @property
    def _group(self) -> Ints:
        return np.asarray(self.survey.species[0].units.group[self.survey.species[0].unit])

    def _fit(self, counted: Sequence[Counted], effort: Thoroughness) -> Posterior:
        terms = self.survey.species[0].pieces[0].terms
        assert terms is not None
        survey = replace(self.survey, species=with_context(counted, self._group, terms.strength))
        fitted = approximate(survey, self.priors, effort, self.rng, self.each)
        return Posterior(fitted, _STANDING_DRAWS, int(self.rng.integers(2**63)))

    def _standing(self, fit: Posterior) -> Standing:
        by_group = adder(self.aim, self.aim.max() + 1)

        def figures(number: int) -> Floats:
            species, calls = fit.survey.species[number], by_group @ fit.calls(number).totals.T
            ends = np.quantile(calls, [(1 - self.level) / 2, 0.5, (1 + self.level) / 2], axis=1)
            counts = (by_group @ own for own in (species.yeses, species.windows.sum(axis=1)))
            return np.array([*counts, (calls > 0).mean(axis=1), *ends])

        heard, windows, probability, low, middle, high = np.hstack([*self.each(figures, list(self.waiting))])
        yes, middle = heard > 0, middle.clip(min=1)
        widths = [np.median((high - low)[yes] / of[yes]) if yes.any() else np.nan for of in (windows, middle)]
        return Standing(yes.sum(), (~yes & (probability > self.settled)).sum(), *map(float, widths))

    def _random_blocks(self, clips: int) -> Ints:
        windows, group = self.counted[0].windows, self.aim[self._group]
        sizes = np.bincount(group, windows).astype(np.int64)
        weight = windows * (fill(np.sqrt(sizes), sizes, max(clips, 1)) / sizes.clip(min=1))[group]
        return self.rng.choice(len(windows), clips, p=weight / weight.sum())


class _Pretence:
    """One species in one draw of the model, and its clips as they are answered from that."""

    def __init__(self, draw: Posterior, number: int, counted: Counted, rng: np.random.Generator) -> None:
        self.species, self.counted, self.rng = draw.survey.species[number], counted, rng
        by_unit, by_row = [], []
        for piece, (batch,) in draw.batches(number):
            by_unit.append(
                (states(batch.density) * batch.present[piece.units.group]).reshape(-1, len(piece.units.group))
            )
            chance = window_chances(batch.density, piece.design(piece.open))[..., 0]
            by_row.append(np.vstack([chance, chance * ~piece.detected(piece.open), 0 * chance[:1]]))
        # A block is found or missed, each at a few rates of calling, or else silent.
        limits, self.chance = np.hstack(by_unit).cumsum(axis=0), np.hstack(by_row)
        luck = rng.random(len(counted.windows))
        self.state = (luck > limits[:, self.species.unit]).sum(axis=0, dtype=np.int8)

    def hear(self, block: Ints, kind: Ints, checklists: Ints) -> None:
        """Answer windows of these blocks and kinds, and one of any kind in each checklist's block."""
        counted, earlier, rng = self.counted, self.counted.answers, self.rng
        own_block, own_kind, count = counted.entries()
        keys, place = np.unique(own_block * np.int64(KINDS) + own_kind, return_inverse=True)
        windows = np.bincount(place, count).astype(np.int64)
        used, asked = (
            np.bincount(np.searchsorted(keys, b * np.int64(KINDS) + k), minlength=len(keys))
            for b, k in (earlier[:2], (block, kind))
        )
        listed = counted.windows.cumsum()[checklists] - rng.integers(counted.windows[checklists])
        asked += np.bincount(np.searchsorted(windows.cumsum(), listed), minlength=len(keys))
        block, kind = np.divmod(keys.repeat(np.minimum(asked, windows - used)), KINDS)
        yes = rng.random(len(block)) < self.chance[self.state[block], self.species.row_of(block, kind)]
        more: Any = zip(earlier, _answers(block, kind, yes, earlier.odds.shape[1]), strict=True)
        self.counted = counted._replace(answers=Answers(*map(np.concatenate, more)))
