"""How a round's picked clips are shared among species, groups and kinds of window."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from calldensity.arrays import Floats, Ints, Mapper
from calldensity.stats.context import HINTED
from calldensity.stats.counting import adder
from calldensity.stats.model.predicting import Posterior
from calldensity.stats.model.terms import Counted, Species
from calldensity.stats.strata import fill, spread_evenly

Goal: TypeAlias = Literal["both", "presence", "density", "effects"]
CHECKLIST = 3  # the most that one window costs, however many species it is asked about
DRAWS = 160  # of the posterior that guides a round
_CHECKLIST_ROWS = 40_000  # in one round; each checklist has a row for every species
_RANDOM_SHARE = 0.1
_CONFIRMING_SHARE = {"density": 0.0, "effects": 0.7}  # at most
_WORTHWHILE = 0.002  # the least chance of a first yes for which a clip is picked
_MEASURING = 0.006  # an answer that only measures is worth about this chance of a first yes
_TRIES = 12  # the most clips that a round picks for a first yes from one species in one group
_SAME_BLOCK = 0.4  # what is left of a block's promise after a no in it
_LATER_TRY, _LATER_CHECKLIST = 0.85, 0.92  # the same for a group's promise
_SECOND_CHECKLIST = 0.6
_FUTILE = 0.02  # a chance of a call well under this is too small for a few answers to measure


class Aim(NamedTuple):
    """What a round is for.

    Attributes
    ----------
    group
        For each of the model's groups, the group of the user's that it lies in, or -1 if it is not wanted.
    weight
        How much each of the user's groups matters, if not equally.
    anywhere
        False leaves the blocks without a detection, but for windows with a hint, to a random sample.
    """

    goal: Goal = "both"
    group: Ints = np.empty(0, np.int64)
    weight: Floats | None = None
    anywhere: bool = True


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
    value: Floats  # the chance that each does, times what that is worth
    by_block: Floats  # the same for any one window of each block
    room: Ints
    doubt: Floats  # of each row: how much its windows leave open about the densities


def spend(
    posterior: Posterior,
    counted: Sequence[Counted],
    waiting: Mapping[int, tuple[Ints, Ints]],
    aim: Aim,
    budget: int,
    rng: np.random.Generator,
    each: Mapper = map,
) -> Spending:
    """Share a budget of answers: a random share, then first yeses where they are likely, then measuring.

    `waiting` has, for each species to ask about, the blocks and kinds of its clips that are not yet heard.
    """
    wanted, survey = list(waiting), posterior.survey
    cost = min(len(wanted), CHECKLIST)
    most_lists = _CHECKLIST_ROWS // len(wanted) if len(wanted) > cost else budget
    random = min(int(np.ceil(_RANDOM_SHARE * budget / cost)), most_lists // 2) if budget >= 2 * cost else 0
    prospects, by_block = [], np.zeros(len(counted[0].windows))
    for own in each(lambda number: _prospects(posterior, number, waiting[number], aim), wanted):
        by_block += own.by_block
        prospects.append(own._replace(by_block=np.empty(0)))

    # Checklists compete with single clips for the first yeses.
    first = survey.species[0]
    by_block *= rng.uniform(0.7, 1, len(by_block))  # or ties would all go to the earliest recordings
    lists, worth = _checklists(by_block * (len(wanted) > cost), aim.group[first.units.group[first.unit]])
    value = np.concatenate([*(own.value for own in prospects), worth / cost])
    owner = np.repeat(np.arange(len(wanted) + 1), [*(len(own.tries) for own in prospects), len(lists)])
    what = np.concatenate([*(own.tries for own in prospects), lists])
    price = np.where(owner == len(wanted), cost, 1)
    order = np.argsort(-value * rng.uniform(0.95, 1.05, len(value)))
    listed = owner[order] == len(wanted)
    order = order[~listed | (listed.cumsum() <= most_lists - random)]
    allowed = min(_CONFIRMING_SHARE.get(aim.goal, 1) * budget, budget - random * cost)
    order = order[(price[order].cumsum() <= allowed) & (value[order] >= _MEASURING * (aim.goal == "both"))]
    taken = [what[order[owner[order] == place]] for place in range(len(wanted) + 1)]

    rows = _measuring(prospects, taken[:-1], budget - random * cost - int(price[order].sum()), rng)
    singles = {
        number: (
            _blocks_of(survey.species[number], counted[number], own, rng),
            survey.species[number].open.kind[own],
        )
        for number, own in zip(wanted, rows, strict=True)
    }
    return Spending(singles, taken[-1], random)


def _prospects(posterior: Posterior, number: int, waiting: tuple[Ints, Ints], aim: Aim) -> _Prospects:
    species, calls = posterior.survey.species[number], posterior.calls(number)
    rows, units, chance = species.open, species.units, calls.chance.clip(0, 1)
    group, in_group = aim.group[units.group[rows.unit]] + 1, adder(aim.group + 1, int(aim.group.max()) + 2)
    asked = np.bincount(species.row_of(*waiting), minlength=len(group))
    room = (rows.windows - asked).clip(min=0) * (group > 0) * ~rows.odds.any(axis=1)
    if not aim.anywhere:
        detected = np.concatenate([piece.detected(piece.open) for piece in species.pieces])
        chance *= np.isin(rows.unit, rows.unit[detected]) | (rows.kind >= HINTED)
    total = in_group @ calls.totals.T
    weight = (
        np.ones(len(total))
        if aim.weight is None
        else np.append(0, aim.weight / aim.weight.mean())[: len(total)]
    )
    # A yes where a species is all but sure confirms it, but says nothing new of where it is.
    news = weight * ((total == 0).mean(axis=1) + _WORTHWHILE if aim.goal in ("presence", "effects") else 1)
    still_open = np.exp(np.bincount(group, asked * np.log1p(-chance.clip(max=0.9)), len(total)))
    gain = chance * ((in_group @ species.yeses == 0) * still_open)[group]
    blocks = len(units.group)
    by_unit = np.bincount(rows.unit, gain * news[group] * room, blocks) / np.bincount(
        rows.unit, room, blocks
    ).clip(min=1)
    # Neyman's allocation for the root of each density, so that scarce species count too.
    scale = weight / (total.mean(axis=1) + 5) / (in_group @ species.windows.sum(axis=1)).clip(min=1)
    doubt = np.sqrt(chance * (1 - chance) * scale[group]) * chance / (chance + _FUTILE)
    tries, value = _tries(species, gain, room, group)
    return _Prospects(tries, value * news[group[tries]], by_unit[species.unit], room, doubt + 1e-15)


def _checklists(by_block: Floats, group: Ints) -> tuple[Ints, Floats]:
    """Blocks for checklists, each twice, and the first yeses that each adds to its group's better ones."""
    blocks = np.tile(np.flatnonzero(by_block), 2)
    value = by_block[blocks] * np.repeat([1, _SECOND_CHECKLIST], len(blocks) // 2)
    order = np.lexsort((-value, group[blocks]))
    return blocks[order], value[order] * _LATER_CHECKLIST ** _turns(group[blocks[order]])


def _tries(species: Species, gain: Floats, room: Ints, group: Ints) -> tuple[Ints, Floats]:
    """Rows to try for a first yes, with the chance that each gives it if the better ones are heard too."""
    rows, unit = np.flatnonzero(gain >= _WORTHWHILE), species.open.unit
    rows = np.repeat(rows, np.minimum(room[rows], _TRIES))
    rows = rows[np.lexsort((-gain[rows], unit[rows]))]
    value = gain[rows] * _SAME_BLOCK ** (_turns(unit[rows]) // species.units.blocks[unit[rows]])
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
    """Each species' rows, with so many more clips spread over them in proportion to their doubt."""
    starts = np.cumsum([0, *(len(own.room) for own in prospects)])
    room, doubt = (
        np.concatenate([own.room for own in prospects]),
        np.concatenate([own.doubt for own in prospects]),
    )
    rows = np.concatenate([rows + start for rows, start in zip(taken, starts, strict=False)])
    count = np.bincount(rows, minlength=len(room))
    count += np.minimum(spread_evenly(fill(doubt * (room - count), room - count, clips), rng), room - count)
    return [np.repeat(np.arange(len(own)), own) for own in np.split(count, starts[1:-1])]


def _blocks_of(species: Species, counted: Counted, rows: Ints, rng: np.random.Generator) -> Ints:
    """The block of a different random window for each of the sorted rows."""
    if not len(rows):
        return rows
    block, kind, count = counted.entries()
    row = species.row_of(block, kind)
    kept = np.flatnonzero(
        np.isin(row, rows)
        & (species.open.kind[row] == kind)
        & (species.open.unit[row] == species.unit[block])
    )
    kept = kept[np.argsort(row[kept], kind="stable")]
    wanted, clips = np.unique(rows, return_counts=True)
    sizes = np.bincount(np.searchsorted(wanted, row[kept]), count[kept], len(wanted)).astype(np.int64)
    picks = (
        end - size + rng.choice(size, n, replace=False)
        for end, size, n in zip(sizes.cumsum(), sizes, clips, strict=True)
    )
    position = np.concatenate([np.empty(0, np.int64), *picks])
    return np.asarray(block[kept][np.searchsorted(count[kept].cumsum(), position, side="right")])
