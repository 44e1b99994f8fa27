"""What listening would show, before it is done: for one species by assumption, for a survey by its model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints, Mapper, places
from calldensity.stats.context import KINDS
from calldensity.stats.counting import adder
from calldensity.stats.design import DRAWS, Aim, spend
from calldensity.stats.model.predicting import Posterior
from calldensity.stats.model.priors import Priors
from calldensity.stats.model.sampling import BRIEF, approximate
from calldensity.stats.model.survey import Survey
from calldensity.stats.model.terms import CERTAIN, Answers, Counted, with_context, without_context
from calldensity.stats.strata import fill, first_round, round_randomly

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
    survey: Survey, windows: Ints, rates: Floats, part_of: Ints, n: int, rng: np.random.Generator
) -> Ints:
    """(draws, groups): the calls, as estimated from n clips drawn by the coarser groups of `part_of`.

    `windows` and their call `rates` are (groups, cells). Of `survey`, only the sites and factors are used.
    """
    coarse = (adder(part_of, part_of.max() + 1) @ windows).astype(np.int64)
    heard = round_randomly((first_round(coarse, n) / coarse.clip(min=1))[part_of] * windows, rng)
    group, cell = np.divmod(np.arange(heard.size).repeat(heard.ravel()), heard.shape[1])
    species = without_context(windows, _answers(group, cell, rng.random(len(cell)) < rates[group, cell]))
    fitted = approximate(replace(survey, species=[species]), Priors(), BRIEF, rng)
    return Posterior(fitted, DRAWS, int(rng.integers(2**63))).calls(0).totals


def simulated_width(
    survey: Survey, part_of: Ints, n: int, density: float, auc: float, level: float, rng: np.random.Generator
) -> float:
    """The mean interval width of the groups of `part_of`, after one simulated review of n clips."""
    windows, in_group = survey.species[0].windows, adder(part_of, part_of.max() + 1)
    rates = cell_rates(windows.sum(axis=0), density, auc) + 0 * windows
    if part_of.any():
        rates = special.expit(special.logit(rates) + rng.normal(0, _GROUP_SPREAD, (len(rates), 1))[part_of])
        rates = (rates * density * windows.sum() / (rates * windows).sum()).clip(0, 1)
    calls, size = in_group @ reviewed_calls(survey, windows, rates, part_of, n, rng).T, in_group @ windows
    low, high = np.quantile(calls, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return float(((high - low) / size.sum(axis=1).clip(min=1))[size.any(axis=1)].mean())


def smallest_heard(windows: Ints, clips: Floats, auc: float, power: float) -> float:
    """The least density at which one group's clips hold a call with probability `power`; NaN if none does."""
    rates = np.array([cell_rates(windows, density, auc) for density in _DENSITIES])
    whole, part = np.divmod(clips, 1)
    missed = ((1 - rates) ** whole * (1 - part * rates)).prod(axis=1)
    enough = _DENSITIES[missed <= 1 - power]
    return float(enough[0]) if len(enough) else np.nan


class Pretence(NamedTuple):
    """One species, with a known truth.

    Each `key`, ``block * KINDS + kind`` in ascending order, has `unheard` windows, with `calls` among them.
    """

    counted: Counted
    key: Ints
    unheard: Ints
    calls: Ints

    @classmethod
    def drawn(
        cls, fit: Posterior, number: int, counted: Counted, rng: np.random.Generator, *, anew: bool = False
    ) -> "Pretence":
        """From one draw of a fit. With `anew`, the answers join the truth, and nothing is heard yet."""
        _, reading = fit.states[int(rng.integers(len(fit.states)))]
        draw = Posterior([(reading, reading)], 1, int(rng.integers(2**63)))
        species, answers, by_unit, by_row = draw.survey.species[number], counted.answers, [], []
        for open, (batch,) in draw.batches(number):
            by_unit.append((batch.states * batch.present[open.piece.units.group])[..., 0])
            chance = batch.chances[:, open.row, 0]
            by_row.append(np.vstack([chance, 0 * chance[:1]]))
        # A block is active, at one of a few rates of calling, or else silent.
        limits = np.hstack(by_unit).cumsum(axis=0)[:, species.unit]
        state = (rng.random(len(counted.windows)) > limits).sum(axis=0)
        block, kind, count = counted.entries()
        key, place = np.unique(block * np.int64(KINDS) + kind, return_inverse=True)
        windows, (block, kind) = np.bincount(place, count).astype(np.int64), np.divmod(key, KINDS)
        heard = np.searchsorted(key, answers.block * np.int64(KINDS) + answers.kind)
        unheard = windows - np.bincount(heard, minlength=len(key))
        calls = rng.binomial(unheard, np.hstack(by_row)[state[block], species.row_of(block, kind)].clip(0, 1))
        if not anew:
            return cls(counted, key, unheard, calls)
        calls += np.bincount(heard[answers.odds.mean(axis=1) > 0], minlength=len(key))
        return cls(counted._replace(answers=_answers(key[:0], key[:0], key[:0] > 0)), key, windows, calls)

    @property
    def by_block(self) -> Ints:
        return np.bincount(self.key // KINDS, self.calls, len(self.counted.windows)).astype(np.int64)

    def resampled(
        self, pools: Sequence[Ints], factors: Floats, size: int, rng: np.random.Generator
    ) -> "Pretence":
        """For each of the (pools, years) factors, `size` copies of that pool's blocks, calling so much more.

        Half of the change is in the share of blocks with any call, and half in the calls that those hold,
        which is the harder to see. A window that loses its call takes the lowest kind in its block.
        """
        own, every, copies = self.by_block, np.concatenate(pools), []
        silent = every[own[every] == own[every].min()]
        kept = np.sqrt(factors / factors.max(axis=1, keepdims=True))
        for pool, wanted in zip(pools, factors / kept, strict=True):
            calling = own[pool] > own[silent[0]]
            shares, others = calling.mean() * wanted, silent if calling.all() else pool[~calling]
            for count in (size * shares / max(shares.max(), 1) + rng.random(len(shares))).astype(np.int64):
                copies += [rng.choice(pool[calling], count), rng.choice(others, size - count)]
        source = np.concatenate(copies)
        start, stop = np.searchsorted(self.key, [source * KINDS, (source + 1) * KINDS])
        block = np.arange(len(source)).repeat(stop - start)
        entry = start[block] + places(stop - start)
        lost = rng.binomial(self.calls[entry], 1 - kept.repeat(size)[block])
        kind, windows = self.key[entry] % KINDS, self.unheard[entry] - lost
        windows[entry == start[block]] += np.bincount(block, lost).astype(np.int64)
        listed, answers = (kind > 0) & (windows > 0), self.counted.answers
        counted = Counted(self.counted.windows[source], block[listed], kind[listed], windows[listed], answers)
        return Pretence(counted, block * KINDS + kind, windows, self.calls[entry] - lost)

    def hearing(self, block: Ints, kind: Ints, checklists: Ints, rng: np.random.Generator) -> "Pretence":
        """With answers for windows of these blocks and kinds, and for any one in each checklist's block."""
        before = np.append(0, self.unheard.cumsum())
        start, stop = before[np.searchsorted(self.key, [checklists * KINDS, (checklists + 1) * KINDS])]
        listed = np.searchsorted(before, rng.integers(start[stop > start], stop[stop > start]), "right") - 1
        entries = np.append(listed, np.searchsorted(self.key, block * np.int64(KINDS) + kind))
        asked = np.minimum(np.bincount(entries, minlength=len(self.key)), self.unheard)
        yes = rng.hypergeometric(self.calls, self.unheard - self.calls, asked)
        earlier, said = self.counted.answers, places(asked) < yes.repeat(asked)
        more = _answers(*np.divmod(self.key.repeat(asked), KINDS), said, earlier.odds.shape[1])
        answers = Answers._make(map(np.concatenate, zip(earlier, more, strict=True)))
        return Pretence(
            self.counted._replace(answers=answers), self.key, self.unheard - asked, self.calls - yes
        )


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """Rounds on one budget, with the real design and model, and answers from a `Pretence` for each species.

    Of `survey`, only the sites and factors are used. `strength` is that of each score level, `group` that of
    each block, and `aim` is `Aim.group`.
    """

    survey: Survey
    strength: Floats
    group: Ints
    aim: Ints
    rng: np.random.Generator
    each: Mapper = map

    def fit(self, worlds: Sequence[Pretence]) -> Posterior:
        species = with_context([world.counted for world in worlds], self.group, self.strength)
        fitted = approximate(replace(self.survey, species=species), Priors(), BRIEF, self.rng, self.each)
        return Posterior(fitted, DRAWS, int(self.rng.integers(2**63)), sketch=True)

    def rounds(
        self,
        worlds: list[Pretence],
        wanted: Sequence[int],
        budgets: Sequence[int],
        guide: Posterior | None = None,
    ) -> Iterator[Posterior]:
        """The fit after each round, which asks about the `wanted` species. A `guide` saves the first fit."""
        waiting = dict.fromkeys(wanted, (np.empty(0, np.int64),) * 2)
        rng, guide = self.rng, guide or self.fit(worlds)
        for budget in budgets:
            counted = [world.counted for world in worlds]
            spending = spend(guide, counted, waiting, Aim(group=self.aim), budget, rng, self.each)
            lists = np.append(spending.checklists, self._random_blocks(counted[0].windows, spending.random))
            for number in wanted:
                worlds[number] = worlds[number].hearing(*spending.singles[number], lists, rng)
            yield (guide := self.fit(worlds))

    def _random_blocks(self, windows: Ints, clips: int) -> Ints:
        group = self.aim[self.group]
        sizes = np.bincount(group, windows).astype(np.int64)
        weight = windows * (fill(np.sqrt(sizes), sizes, max(clips, 1)) / sizes.clip(min=1))[group]
        return self.rng.choice(len(windows), clips, p=weight / weight.sum())
