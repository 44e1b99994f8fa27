"""Count each species' calls in the community model's draws."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.community import prior
from calldensity.stats.community.fit import Chances, CommunityFit
from calldensity.stats.community.units import Outcome, Species
from calldensity.stats.context import level_of
from calldensity.stats.counting import adder, binomial, summed_binomials
from calldensity.stats.intervals import ENOUGH_WITH_A_CALL, topped_up

Ahead = Callable[[Generator[Chances, None, None]], Iterator[Chances]]
_PICKS, _MOST_OVERLOOKED = 4, 60_000  # for each draw, and in all
_MANY_TOTALS = 2000  # which get one pick, to spare memory
_HEAVIEST = 6  # times the mean weight


@dataclass(frozen=True)
class Cells:
    """Sets of a species' rows whose calls are counted together. All but `of_row` are (cells,)."""

    of_row: Ints
    part: Ints
    group: Ints
    level: Ints

    @classmethod
    def of(cls, species: Species, *, by_row: bool = False) -> "Cells":
        """The rows gathered by part, group and level, or each alone."""
        unit, level = species.unit, level_of(species.kind)
        keys = (species.group * 2 + species.detected)[unit] * len(species.layout.strength) + level
        keys = np.arange(len(keys)) if by_row else keys
        _, first, of_row = np.unique(keys, return_index=True, return_inverse=True)
        return cls(of_row, species.part[unit[first]], species.group[unit[first]], level[first])

    def total(self, counts: Ints) -> Ints:
        return np.bincount(self.of_row, counts).astype(np.int64)


class Calls(NamedTuple):
    """(cells, draws): the calls if the species is at the cell's place, and whether it is."""

    if_present: Ints
    present: Bools
    chances: Chances


def draw_calls(
    fit: CommunityFit, number: int, cells: Cells, repeats: int = 1, ahead: Ahead = iter
) -> Iterator[Calls]:
    """One species' calls, some draws at a time. Heard windows count as their answers say.

    `ahead` may work out the next chances on another thread.
    """
    species, rng = fit.community[number], np.random.default_rng([fit.seed, number, 1])
    answered, places = fit.posterior.answered[number], species.places
    yes = cells.total(species.certain(Outcome.YES, Outcome.KNOWN_YES))
    unheard = sparse.csr_array(adder(cells.of_row, len(yes)) * species.unheard.astype(np.float32))
    doubts = answered.answers.doubts
    doubted = answered.index[2][doubts.row]
    by_part, copies = adder(cells.part, 2 * places), species.copies[:, None].clip(min=1)
    for chances in ahead(fit.chances(number, repeats)):
        share = (binomial(species.copies, chances.active, rng) / copies).astype(np.float32)[species.unit]
        calls = summed_binomials(unheard, chances.call * share, rng)
        calls += yes[:, None]
        heard = binomial(doubts.clips, chances.doubted_call * share[doubted], rng)
        np.add.at(calls, cells.of_row[doubted], heard)
        luck = rng.random(chances.present.shape)
        found = ((by_part @ calls > 0) & (luck < chances.present))[:places]
        present = np.vstack([found, found | (luck[places:] < chances.overlooked)])
        if species.layout.sampled:
            _add_strays(species, cells, chances, calls, present, rng)
        yield Calls(calls, present[cells.part], chances)


def total_calls(fit: CommunityFit, total_of: Ints, repeats: int, number: int) -> Ints:
    """(totals, draws): one species' calls. `total_of` says which total each group belongs to."""
    cells = Cells.of(fit.community[number])
    by_total, drawn = (
        adder(total_of[cells.group], total_of.max() + 1),
        draw_calls(fit, number, cells, repeats),
    )
    calls = np.hstack([by_total @ (some.if_present * some.present) for some in drawn])
    return np.asarray(calls * _in_survey(fit.community, number, calls.sum(axis=0)))


class Counts(NamedTuple):
    """One species' calls.

    Attributes
    ----------
    totals, if_any
        (draws, totals). The draws over zero in `if_any` are those given that the total has any call.
    by_level
        (draws, levels)
    mean
        (groups, levels)
    share
        Of the model's draws with a call, those that stand; see `_in_survey`.
    by_cell
        Called with a group, it gives its (draws, levels) calls.
    """

    totals: Ints
    if_any: Floats
    by_level: Ints
    mean: Floats
    share: float
    by_cell: Callable[[int], Ints] | None


def count_calls(
    fit: CommunityFit, total_of: Ints, repeats: int, ahead: Ahead, number: int, *, by_cell: bool = True
) -> Counts:
    """`total_calls`, and all else that an estimate needs. The same arguments give the same draws."""
    species, levels = fit.community[number], len(fit.community[number].layout.strength)
    cells, overlooked = Cells.of(species), _Overlooked(species, total_of, [fit.seed, number, 2])
    keys, key = np.unique(cells.group * levels + cells.level, return_inverse=True)
    by_total, by_level = adder(total_of[cells.group], total_of.max() + 1), adder(cells.level, levels)
    parts, kept, by_key, summed = [], [], adder(key, len(keys)), np.zeros(len(keys))
    for if_present, present, chances in draw_calls(fit, number, cells, repeats, ahead):
        overlooked.add(chances)
        calls = if_present * present
        parts.append((by_total @ calls, by_total @ if_present, by_level @ calls))
        summed += by_key @ calls.sum(axis=1)
        if by_cell:
            kept.append((by_key @ calls).astype(np.min_scalar_type(2 * int(calls.max()))))
    totals, forced, in_levels = (np.hstack(part).T.astype(np.int64) for part in zip(*parts, strict=True))
    in_all = totals.sum(axis=1)
    somewhere, stands = in_all[:, None] > 0, _in_survey(fit.community, number, in_all)[:, None]
    share = float(stands[somewhere].mean()) if somewhere.any() else 1.0
    mean = np.bincount(keys, summed * share / len(totals), len(total_of) * levels).astype(np.float64)

    def of_group(group: int) -> Ints:
        span = slice(*np.searchsorted(keys, [group * levels, (group + 1) * levels]))
        own = np.zeros((len(stands), levels), np.int64)
        own[:, keys[span] % levels] = np.hstack([part[span] for part in kept]).T * stands
        return own

    # Forced draws ignore what the noes say of the rates, which then only yeses or a sample hold down.
    held = species.layout.sampled or any(own.heard_at_all for own in fit.community)
    usual = (forced * somewhere if held else totals) * stands
    if_any = topped_up(usual, overlooked.calls(min(ENOUGH_WITH_A_CALL, len(totals))))
    cell_calls = of_group if by_cell else None
    return Counts(totals * stands, if_any, in_levels * stands, mean.reshape(-1, levels), share, cell_calls)


def _add_strays(
    species: Species, cells: Cells, chances: Chances, calls: Ints, present: Bools, rng: np.random.Generator
) -> None:
    """Add calls in dark blocks that nothing in the scores hints at, as many as the sample leaves room for."""
    unheard, in_dark = cells.total(species.unheard), species.part[species.unit] >= species.places
    dark = np.flatnonzero((cells.part >= species.places) & (unheard > 0))
    if not len(dark):
        return
    part, unheard, rows = cells.part[dark], unheard[dark], np.flatnonzero(in_dark)
    yes, heard = (
        species.clips(*outcomes)[rows].sum() for outcomes in ([Outcome.YES], [Outcome.YES, Outcome.NO])
    )
    missed = species.layout.strength[cells.level] <= 0
    by_part, known = adder(part, len(present)), (calls * present[cells.part])[missed].sum(axis=0)
    # They go where the model expects most, in clumps, as one overlooked bird's would.
    unit = species.unit[rows]
    expected = species.unheard[rows, None].astype(np.float32) * chances.call[rows] * chances.active[unit]
    expected = (adder(species.part[unit], len(present)) @ expected * chances.present).astype(np.float64)
    shape = prior.STRAYS / (1 + yes) ** 2 * expected / expected.sum(axis=0).clip(min=1e-30)
    # Until the scores have led to some yeses, they may be of no help, and only the sample bounds the strays.
    sampled = (heard + 1) / unheard.sum()
    helpless = rng.random(len(known)) < (1 + species.clips(Outcome.YES).sum()) ** -2.0
    known = known + helpless * species.large / sampled
    scale = known / (1 + known * sampled)
    if not species.heard_at_all:  # a flat prior: the bound is about 2 / clips, like the curve's
        shape, scale = shape / prior.STRAYS, np.full(len(known), 1 / sampled)
    rate = rng.gamma(shape) * scale / (by_part @ unheard).clip(min=1)[:, None]
    strays = binomial(unheard, rate.clip(max=1)[part], rng)
    woken = (by_part @ strays > 0) & ~present
    others = calls[dark] * ~woken[part]
    calls[dark] = np.maximum(others, np.minimum(others + strays, unheard[:, None]))
    present |= woken


def _in_survey(community: Sequence[Species], number: int, calls: Ints) -> Bools:
    """Which of a species' (draws,) total calls stand, once it may be missing from the survey as a whole.

    Where faint scores are listed, any species has detections everywhere, and with a random sample it has
    strays. So the model alone finds it somewhere too easily, and the odds of no call at all are raised: the
    more, the more of the review's species were heard nowhere.
    """
    species, layout = community[number], community[number].layout
    unheard = np.mean([other == number or not own.heard_at_all for other, own in enumerate(community)])
    raised = prior.NOWHERE * unheard * max(layout.listed, layout.sampled)
    share = max(1 / (1 + raised * float(np.mean(calls == 0))), prior.SOMEWHERE)
    if layout.sampled and not species.heard_at_all:  # it then has strays in nearly every draw
        share = prior.SOMEWHERE
    turn = np.argsort(np.argsort(calls, kind="stable"))  # thinned evenly by rank
    return np.asarray(np.floor((turn + 1) * share + 0.5) > np.floor(turn * share + 0.5))


class _Overlooked:
    """A species' calls in each total without a yes, given that there is any.

    Where a call is unlikely, too few of the ordinary draws have one to say how many. So here every draw is
    made to have a block with a call, and is weighted by the chance of that.
    """

    def __init__(self, species: Species, total_of: Ints, seed: Sequence[int]) -> None:
        self.species, self.rng, self.totals = species, np.random.default_rng(seed), total_of.max() + 1
        total = total_of[species.group]
        unheard = np.bincount(species.unit, species.unheard, len(total))
        proven = total[species.unit[species.certain(Outcome.YES, Outcome.KNOWN_YES) > 0]]
        units = np.flatnonzero(~np.isin(total, proven) & (unheard > 0))
        self.units = units[np.argsort(total[units], kind="stable")]
        self.open, self.start = np.unique(total[self.units], return_index=True)
        self.room = np.bincount(total, unheard)[self.open, None]
        a_block = (species.unheard / species.copies[species.unit].clip(min=1)).astype(np.float32)
        self.by_unit = sparse.csr_array(adder(species.unit, len(total)) * a_block)[self.units]
        self.drawn: list[tuple[Ints, Floats]] = []

    def add(self, chances: Chances) -> None:
        if not len(self.open) or sum(len(calls.T) for calls, _ in self.drawn) > _MOST_OVERLOOKED:
            return
        species, units, rng = self.species, self.units, self.rng
        in_block = (self.by_unit @ chances.call).astype(np.float64) + 1e-12
        active = species.copies[units, None] * chances.active[units] + 1e-30
        blocks = active * -np.expm1(-in_block)
        present = np.vstack([chances.present[: species.places], chances.overlooked])
        here, picks = blocks * present[species.part[units]], _PICKS if len(self.open) < _MANY_TOTALS else 1
        all_blocks, all_here, all_calls = (
            np.add.reduceat(a, self.start) for a in (blocks, here, active * in_block)
        )
        # Each total's shares add up to 1, so one running sum serves all totals and draws.
        of_unit = np.searchsorted(self.start, np.arange(len(units)), side="right") - 1
        running = np.cumsum((here / all_here[of_unit]).T)
        at = np.arange(all_here.size).reshape(all_here.T.shape).T + rng.random((picks, *all_here.shape))
        first = in_block.T.take(np.searchsorted(running, at), mode="clip")
        further = _after_the_first(np.broadcast_to(all_blocks, at.shape), rng) * all_calls / all_blocks
        calls = 1 + _after_the_first(first, rng) + rng.poisson(further)
        weight = all_here / all_blocks * -np.expm1(-all_blocks)
        self.drawn.append((np.minimum(np.hstack(list(calls)), self.room), np.tile(weight, picks)))

    def calls(self, wanted: int) -> Ints:
        """(wanted, totals): evenly spaced draws, in a random order. They are zero for the other totals."""
        even = np.zeros((self.totals, wanted), np.int64)
        steps = self.rng.permutation(np.arange(wanted) + 0.5) / wanted
        for at, total in enumerate(self.open):
            calls, weight = (
                np.hstack([part[at] for part in parts]) for parts in zip(*self.drawn, strict=True)
            )
            weight = weight.clip(max=_HEAVIEST * weight.mean())
            even[total] = np.quantile(calls, steps, weights=weight, method="inverted_cdf")
        return even.T


def _after_the_first(mean: Floats, rng: np.random.Generator) -> Ints:
    """Poisson counts less one, given that they are not zero."""
    return rng.poisson((mean + np.log1p(rng.random(mean.shape) * np.expm1(-mean))).clip(min=0))
