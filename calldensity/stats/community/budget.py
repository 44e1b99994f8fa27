"""How one round's answers are shared among all species and groups."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.stats.community.fit import CommunityFit
from calldensity.stats.community.units import Counted, Outcome, Species
from calldensity.stats.context import HINTED

CHECKLIST = 3  # the most that one window costs, however many species it is asked about
_CHECKLIST_ROWS = 40_000  # in one round; each checklist has a row for every species
_RANDOM_SHARE = 0.1
_CONFIRMING_SHARE = 0.7
_WORTHWHILE = 0.002  # the least chance of a first yes for which a clip is picked
_FUTILE = 0.02  # a chance of a call well under this is too small for a few answers to measure
_TRIES = 12  # the most clips that a round picks for a first yes from one species in one group
_SAME_BLOCK = 0.4  # what is left of a block's promise after a no in it
_LATER_TRY = 0.85
_SECOND_CHECKLIST = 0.6


class Spending(NamedTuple):
    """A round's clips.

    `singles` has each species' blocks and kinds of window, `checklists` the blocks in which one window is
    asked about all species, and `random` the number of further checklists, to be drawn at random.
    """

    singles: Mapping[int, tuple[Ints, Ints]]
    checklists: Ints
    random: int


class _Prospects(NamedTuple):
    """What hearing one species could bring."""

    tries: Ints  # rows that may give a first yes
    value: Floats  # the chance that each does
    by_block: Floats  # the same chance for any one window of each block
    room: Ints
    doubt: Floats  # of each row: how much its windows leave open about the densities


def spend(
    fit: CommunityFit,
    counted: Sequence[Counted],
    wanted: Sequence[int],
    aim: Ints,
    budget: int,
    rng: np.random.Generator,
    *,
    dark: bool = True,
) -> Spending:
    """Share a budget of answers: first to confirm species where they are in doubt, then to measure them.

    Parameters
    ----------
    wanted
        The species to ask about.
    aim
        For each of the model's groups, the group of the user's that it lies in, or -1 if it is not wanted.
    dark
        False leaves the windows of dark blocks, but for those with a hint, to a random sample.
    """
    cost = min(len(wanted), CHECKLIST)
    most_lists = _CHECKLIST_ROWS // len(wanted) if len(wanted) > cost else budget
    random = min(int(np.ceil(_RANDOM_SHARE * budget / cost)), most_lists // 2) if budget >= 2 * cost else 0
    prospects, by_block = [], np.zeros(len(counted[0].windows))
    for number in wanted:
        species = fit.community[number]
        reached = dark | species.detected[species.unit] | (species.kind >= HINTED)
        own = _prospects(species, fit.probability(number) * reached, aim)
        by_block += own.by_block
        prospects.append(own._replace(by_block=np.empty(0)))

    # Checklists compete with single clips for the first yeses.
    lists, worth = _checklists(by_block * (len(wanted) > cost), aim[fit.community[0].layout.group])
    value = np.concatenate([*(own.value for own in prospects), worth / cost])
    owner = np.repeat(np.arange(len(wanted) + 1), [*(len(own.tries) for own in prospects), len(lists)])
    what = np.concatenate([*(own.tries for own in prospects), lists])
    price = np.where(owner == len(wanted), cost, 1)
    order = np.argsort(-value * rng.uniform(0.95, 1.05, len(value)))
    listed = owner[order] == len(wanted)
    order = order[~listed | (listed.cumsum() <= most_lists - random)]
    allowed = min(_CONFIRMING_SHARE * budget, budget - random * cost)
    order = order[(price[order].cumsum() <= allowed) & (value[order] >= _WORTHWHILE)]
    taken = [what[order[owner[order] == place]] for place in range(len(wanted) + 1)]

    left = budget - random * cost - int(price[order].sum())
    rows = _measuring(prospects, taken[:-1], left, rng)
    singles = {
        number: (
            _blocks_of(fit.community[number], counted[number], own, rng),
            fit.community[number].kind[own],
        )
        for number, own in zip(wanted, rows, strict=True)
    }
    return Spending(singles, taken[-1], random)


def _prospects(species: Species, chance: Floats, aim: Ints) -> _Prospects:
    group = aim[species.group[species.unit]] + 1
    room = (species.windows - species.clips(*Outcome)) * (group > 0)

    def in_group(values: Floats | Ints) -> Floats:
        return np.asarray(np.bincount(group, values)[group])

    heard = in_group(species.clips(Outcome.YES, Outcome.KNOWN_YES)) > 0
    still_open = np.exp(in_group(species.clips(Outcome.WAITING) * np.log1p(-chance.clip(max=0.9))))
    gain = chance * ~heard * still_open
    units = len(species.copies)
    by_unit = np.bincount(species.unit, gain * room, units) / np.bincount(species.unit, room, units).clip(
        min=1
    )
    # Neyman's allocation for the square root of each density, so that scarce species count too.
    doubt = (
        np.sqrt(chance * (1 - chance) / (in_group(chance * species.windows) + 5))
        * chance
        / (chance + _FUTILE)
    )
    return _Prospects(
        *_tries(species, gain, room, group), by_unit[species.unit_of_block], room, doubt + 1e-15
    )


def _checklists(by_block: Floats, group: Ints) -> tuple[Ints, Floats]:
    """Blocks for checklists, each twice, and the first yeses that each adds to its group's better ones."""
    blocks = np.tile(np.flatnonzero(by_block), 2)
    value = by_block[blocks] * np.repeat([1, _SECOND_CHECKLIST], len(blocks) // 2)
    order = np.lexsort((-value, group[blocks]))
    return blocks[order], value[order] * _LATER_TRY ** _turns(group[blocks[order]])


def _tries(species: Species, gain: Floats, room: Ints, group: Ints) -> tuple[Ints, Floats]:
    """Rows to try for a first yes, with the chance that each gives it if the better ones are heard too."""
    rows = np.flatnonzero(gain >= _WORTHWHILE)
    rows = np.repeat(rows, np.minimum(room[rows], _TRIES))
    rows = rows[np.lexsort((-gain[rows], species.unit[rows]))]
    value = gain[rows] * _SAME_BLOCK ** (_turns(species.unit[rows]) // species.copies[species.unit[rows]])
    order = np.lexsort((-value, group[rows]))
    rows, value = rows[order], value[order]
    turn, miss = _turns(group[rows]), np.log1p(-value.clip(max=0.97))
    before = miss.cumsum() - miss
    value = value * np.exp(before - before[np.arange(len(rows)) - turn]) * _LATER_TRY**turn
    return rows[turn < _TRIES], value[turn < _TRIES]


def _turns(keys: Ints) -> Ints:
    """How many equal keys come before each of the sorted keys."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)


def _measuring(
    prospects: Sequence[_Prospects], taken: Sequence[Ints], clips: int, rng: np.random.Generator
) -> list[Ints]:
    """Each species' rows, with more drawn in proportion to their doubt until the clips are spent."""
    counts = [np.bincount(rows, minlength=len(own.room)) for own, rows in zip(prospects, taken, strict=True)]
    while clips:
        totals = np.array(
            [own.doubt @ (own.room - count) for own, count in zip(prospects, counts, strict=True)]
        )
        if not totals.any():
            break
        for own, count, share in zip(
            prospects, counts, rng.multinomial(clips, totals / totals.sum()), strict=True
        ):
            if share:
                weight = own.doubt * (own.room - count)
                more = np.bincount(
                    rng.choice(len(count), share, p=weight / weight.sum()), minlength=len(count)
                )
                more = np.minimum(more, own.room - count)
                count += more
                clips -= int(more.sum())
    return [np.repeat(np.arange(len(count)), count) for count in counts]


def _blocks_of(species: Species, counted: Counted, rows: Ints, rng: np.random.Generator) -> Ints:
    """The block of a different random window for each of the sorted rows."""
    plain = counted.plain
    block = np.concatenate([np.flatnonzero(plain), counted.block])
    kind = np.concatenate([np.zeros(np.count_nonzero(plain), np.int64), counted.kind])
    order = np.argsort(species.row_of(block, kind), kind="stable")
    ends = np.concatenate([plain[plain > 0], counted.count])[order].cumsum()
    first = species.windows.cumsum() - species.windows
    picks = (
        first[row] + rng.choice(species.windows[row], count, replace=False)
        for row, count in zip(*np.unique(rows, return_counts=True), strict=True)
    )
    position = np.concatenate([np.empty(0, np.int64), *picks])
    return np.asarray(block[order][np.searchsorted(ends, position, side="right")])
