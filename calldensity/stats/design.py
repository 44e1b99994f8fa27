"""How a round's picked clips are shared among species, groups and kinds of window."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from calldensity.arrays import Floats, Ints, Mapper, Singles, run_heads
from calldensity.stats.context import HINTED
from calldensity.stats.counting import adder
from calldensity.stats.model.predicting import Posterior
from calldensity.stats.model.terms import Counted, Species

Goal: TypeAlias = Literal["both", "presence", "density", "effects"]
CHECKLIST = 3  # the most that one window costs, however many species it is asked about
DRAWS = 160  # of the posterior that guides a round
_CHECKLIST_ROWS = 40_000  # in one round; each checklist has a row for every species
_RANDOM_SHARE = 0.1
_CONFIRMING_SHARE = {"both": 0.7, "presence": 1.0, "density": 0.0, "effects": 0.0}
_WORTHWHILE = 0.002  # the least chance of a first yes for which a clip is picked
_TRIES = 12  # the most clips that a round picks for a first yes from one species in one group
_SAME_BLOCK = 0.4  # what is left of a block's promise after a no in it
_LATER_TRY = 0.85
_SECOND_CHECKLIST = 0.6
_MOST_STEPS = 40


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


class _Offers(NamedTuple):
    """Rows to hear, one clip each, and what each would bring."""

    row: Ints
    value: Floats


class _Prospects(NamedTuple):
    """What hearing one species could bring: a first yes, from a row or any window of a block; or less doubt."""

    tries: _Offers
    by_block: Floats
    measures: _Offers
    room: Ints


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
    depth = 3 + -(-4 * budget // (len(wanted) * len(np.unique(aim.group[aim.group >= 0]))))
    prospects, by_block = [], np.zeros(len(counted[0].windows))
    for own in each(
        lambda number: _prospects(posterior, number, waiting[number], aim, min(depth, budget)), wanted
    ):
        by_block += own.by_block
        prospects.append(own._replace(by_block=np.empty(0)))

    # Checklists compete with single clips for the first yeses.
    first = survey.species[0]
    by_block *= rng.uniform(0.7, 1, len(by_block))  # or ties would all go to the earliest recordings
    lists, worth = _checklists(by_block * (len(wanted) > cost), aim.group[first.units.group[first.unit]])
    value = np.concatenate([*(own.tries.value for own in prospects), worth / cost])
    owner = np.repeat(np.arange(len(wanted) + 1), [*(len(own.tries.row) for own in prospects), len(lists)])
    what = np.concatenate([*(own.tries.row for own in prospects), lists])
    price = np.where(owner == len(wanted), cost, 1)
    order = np.argsort(-value * rng.uniform(0.95, 1.05, len(value)))
    listed = owner[order] == len(wanted)
    order = order[~listed | (listed.cumsum() <= most_lists - random)]
    allowed = min(_CONFIRMING_SHARE[aim.goal] * budget, budget - random * cost)
    order = order[(price[order].cumsum() <= allowed) & (value[order] >= _WORTHWHILE)]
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


def _prospects(
    posterior: Posterior, number: int, waiting: tuple[Ints, Ints], aim: Aim, depth: int
) -> _Prospects:
    species, chances, calls = posterior.survey.species[number], [], []
    for piece, batches in posterior.batches(number):
        drawn = [
            (b.chance * b.present[piece.units.group[piece.open.unit]], b.calls * b.present) for b in batches
        ]
        chances.append(np.hstack([chance for chance, _ in drawn]))
        calls.append(np.hstack([count for _, count in drawn]))
    rows, units, draws = species.open, species.units, np.vstack(chances)
    group, groups, chance = (
        aim.group[units.group[rows.unit]] + 1,
        int(aim.group.max()) + 2,
        draws.mean(axis=1),
    )
    asked = np.bincount(species.row_of(*waiting), minlength=len(group))
    room = (rows.windows - asked).clip(min=0) * (group > 0) * ~rows.odds.any(axis=1)
    if not aim.anywhere:
        detected = np.concatenate([piece.detected(piece.open) for piece in species.pieces])
        chance *= np.isin(rows.unit, rows.unit[detected]) | (rows.kind >= HINTED)
    heard = np.bincount(aim.group + 1, species.yeses, groups) > 0
    still_open = np.exp(np.bincount(group, asked * np.log1p(-chance.clip(max=0.9)), groups))
    gain = chance * (~heard * still_open)[group]
    by_unit = np.bincount(rows.unit, gain * room, len(units.group)) / np.bincount(
        rows.unit, room, len(units.group)
    ).clip(min=1)

    in_group = adder(aim.group + 1, groups)
    total, windows = (
        in_group @ np.vstack(calls),
        (in_group @ species.windows.sum(axis=1))[:, None].clip(min=1),
    )
    # The root of a density lets scarce species count too, and its logarithm is what a formula's effects move.
    targets = {"presence": [total > 0], "effects": [total > 0, np.log1p(total) / 3]}
    target = np.array(targets.get(aim.goal, [np.sqrt(total / windows)]), np.float32)
    weight = np.ones(groups) if aim.weight is None else np.append(0, aim.weight)[:groups]
    useful = np.flatnonzero((room > 0) & (chance > 0))
    useful = useful[np.argsort(group[useful], kind="stable")]
    measures = _measures(draws[useful], group[useful], room[useful], total, target, weight, depth)
    tries = _tries(species, gain, room, group)
    return _Prospects(tries, by_unit[species.unit], measures._replace(row=useful[measures.row]), room)


def _measures(
    chance: Singles, group: Ints, room: Ints, calls: Floats, target: Singles, weight: Floats, depth: int
) -> _Offers:
    """In each group, the rows that in turn most narrow its targets, which are (targets, groups, draws).

    An answer is taken for a noisy measure of its row's chance, and the draws are narrowed as a Kalman filter
    would. So a row that says the same as an earlier one is passed over.
    """
    if not len(group):
        return _Offers(np.empty(0, np.int64), np.empty(0))
    heads, draws, at_once = run_heads(group), chance.shape[1], -(-depth // _MOST_STEPS)
    own, noise = np.searchsorted(group[heads], group), (chance * (1 - chance)).mean(axis=1) + 1e-9
    chance, room = chance - chance.mean(axis=1, keepdims=True), room.copy()
    target, calls = (
        a - a.mean(axis=-1, keepdims=True) for a in (target[:, group[heads]], calls[group[heads]])
    )
    # A heard window is also one fewer whose call is left to chance.
    direct = ((target * calls).sum(axis=-1) / ((calls**2).sum(axis=-1) + 1e-9))[:, own] * noise
    offers = []
    for _ in range(-(-depth // at_once)):
        clips = np.minimum(room, at_once)
        variance = np.einsum("rd,rd->r", chance, chance) / draws + noise / clips.clip(min=1)
        shared = np.einsum("trd,rd->tr", target[:, own], chance) / draws + direct
        spread = (target**2).mean(axis=-1).sum(axis=0)[own] + 1e-20
        # What it takes off the standard deviation.
        value = (shared**2).sum(axis=0) / variance
        value = (np.sqrt(spread) - np.sqrt((spread - value).clip(min=0))) / clips.clip(min=1) * (clips > 0)
        best = np.lexsort((-value, own))[heads]
        offers.append((best.repeat(clips[best]), (value * weight[group])[best].repeat(clips[best])))
        room[best] -= clips[best]
        told = chance[best] / (variance + np.sqrt(variance * noise / clips.clip(min=1)))[best, None].astype(
            np.float32
        )
        target -= (np.einsum("tgd,gd->tg", target, chance[best]) / draws)[..., None] * told
        chance -= (np.einsum("rd,rd->r", chance, chance[best][own]) / draws)[:, None] * told[own]
    return _Offers(*map(np.concatenate, zip(*offers, strict=True)))


def _checklists(by_block: Floats, group: Ints) -> tuple[Ints, Floats]:
    """Blocks for checklists, each twice, and the first yeses that each adds to its group's better ones."""
    blocks = np.tile(np.flatnonzero(by_block), 2)
    value = by_block[blocks] * np.repeat([1, _SECOND_CHECKLIST], len(blocks) // 2)
    order = np.lexsort((-value, group[blocks]))
    return blocks[order], value[order] * _LATER_TRY ** _turns(group[blocks[order]])


def _tries(species: Species, gain: Floats, room: Ints, group: Ints) -> _Offers:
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
    return _Offers(rows[turn < _TRIES], value[turn < _TRIES])


def _turns(keys: Ints) -> Ints:
    """How many equal keys come before each of the sorted keys."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)


def _measuring(
    prospects: Sequence[_Prospects], taken: Sequence[Ints], clips: int, rng: np.random.Generator
) -> list[Ints]:
    """Each species' rows, with the best of the offers that are not yet among them, and then any at all."""
    starts = np.cumsum([0, *(len(own.room) for own in prospects)])
    room = np.concatenate([own.room for own in prospects])
    count = np.bincount(
        np.concatenate([rows + start for rows, start in zip(taken, starts, strict=False)]),
        minlength=len(room),
    )
    row = np.concatenate([own.measures.row + start for own, start in zip(prospects, starts, strict=False)])
    value = np.concatenate([own.measures.value for own in prospects]) * rng.uniform(0.9, 1.1, len(row))
    order = np.lexsort((-value, row))
    order = order[_turns(row[order]) >= count[row[order]]]
    best = row[order[np.argsort(-value[order])[:clips]]]
    count += np.bincount(best, minlength=len(room))
    if left := min(clips - len(best), int((room - count).sum())):
        windows = rng.choice((room - count).sum(), left, replace=False)
        count += np.bincount(
            np.searchsorted((room - count).cumsum(), windows, side="right"), minlength=len(room)
        )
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
