"""What the regression sees of a review: windows by species, group and score cell, and the answered clips.

A clip that was picked is no typical window of its cell. The default model says how far it stands out, and
the regression then learns from it what the cell as a whole holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.review.evidence import Community, Evidence, member_of
from calldensity.review.review import Review
from calldensity.scores import Groups
from calldensity.stats.cells import are_wide, positions
from calldensity.stats.community import Species, fit_community
from calldensity.stats.community.fit import BRIEF
from calldensity.stats.community.posterior import Reading, features
from calldensity.stats.context import level_of
from calldensity.stats.curve import fit_curve

READINGS = 10
_MOST_CELLS, _FEWEST_LISTED_CELLS = 8, 3
_LOWEST, _WIDTH = -1.3, 0.55  # on the rank scale: where the cells start, and how wide they are at least
_DEPARTURE = 1.4  # in log odds, about that of each layer of the community model
_STEEPEST, _SCARCE = 2.0, 0.05
_ROUNDING = 0.25  # of the log odds by which clips stand out, so that like ones can be taken together


class Clips(NamedTuple):
    """The answered clips that teach the model.

    Attributes
    ----------
    place
        The clip's index in the flattened (species, groups, cells).
    weight
        Undoes the unequal chances of random clips within a group and cell.
    steepness, offset
        Its log odds of a call are its group and cell's, times the one and plus the other.
    odds
        (clips, readings): the log of how much likelier its answers are with a call than without, which is
        infinite where they are taken at their word.
    """

    name: NDArray[np.str_]
    place: Ints
    label: NDArray[np.str_]
    weight: Floats
    steepness: Floats
    offset: Floats
    odds: Floats


@dataclass(frozen=True, eq=False)
class Counts:
    """
    Attributes
    ----------
    windows
        (species, groups, cells). A species with fewer cells than another has empty ones at the top.
    known_yes, known_no
        The same shape: answers of unknown origin. They are facts about their own windows, and no more.
    unheard_offset
        The same shape: the log odds of a call in the windows that were not heard, less their cell's.
    position
        (species, cells): on the rank scale.
    cells, cut
        (species,): the number of cells, and whether the first holds the unlisted windows or a large tie.
    """

    species: tuple[str, ...]
    clips: Clips
    windows: Ints
    known_yes: Ints
    known_no: Ints
    unheard_offset: Floats
    position: Floats
    cells: Ints
    cut: Bools

    @classmethod
    def of(cls, review: Review, samples: Sequence[Evidence], groups: Groups) -> "Counts":
        tables = [
            _by_context(review, s, groups) if s.picked_by_context else _by_score(s, groups) for s in samples
        ]
        merged = [merged_cells(table.windows.sum(axis=0)) for table in tables]
        cells = np.array([max(cell_of.max() + 1, 2) for cell_of, _ in merged])
        shape = len(samples), len(groups.keys), cells.max()
        parts = [
            _species_counts(sample, table, groups, cell_of, number, shape)
            for number, (sample, table, (cell_of, _)) in enumerate(zip(samples, tables, merged, strict=True))
        ]
        clips, *arrays = zip(*parts, strict=True)
        joined = Clips(*map(np.concatenate, zip(*clips, strict=True)))
        if (joined.odds == joined.odds[:, :1]).all():
            joined = joined._replace(odds=joined.odds[:, :1])
        windows, yes, no, unheard, position = map(np.stack, arrays)
        names, cut = tuple(sample.species for sample in samples), np.array([cut for _, cut in merged])
        return cls(names, joined, windows, yes, no, unheard, position, cells, cut)

    @cached_property
    def used(self) -> Bools:
        """(species, cells)"""
        return np.arange(self.windows.shape[2]) < self.cells[:, None]

    @property
    def answers(self) -> Floats:
        """1 for yes, 0 for no and a half for unsure."""
        return np.where(self.clips.label == "unsure", 0.5, self.clips.label == "yes").astype(np.float64)

    def add_up(self, values: Floats | Bools) -> Floats:
        """A value of each clip, summed by species, group and cell."""
        totals = np.bincount(self.clips.place, values, self.windows.size)
        return totals.reshape(self.windows.shape).astype(np.float64)


def merged_cells(windows: Ints) -> tuple[Ints, bool]:
    """The model's cell for each of the default model's, and whether the first is a floor of unranked windows.

    >>> merged_cells(np.array([9000, 0, 300, 300, 300, 90, 10]))
    (array([0, 0, 1, 1, 1, 2, 3]), True)
    """
    position, held = positions(windows), np.flatnonzero(windows)
    cut = bool(are_wide(windows)[held[0]])
    band = np.full(len(windows), -1)
    if len(ranked := held[int(cut) :]):
        low, high = max(position[ranked[0]], _LOWEST), position[ranked[-1]]
        number = int(np.clip((high - low) / _WIDTH, _FEWEST_LISTED_CELLS, _MOST_CELLS - cut))
        band[ranked] = np.digitize(position[ranked], np.linspace(low, high, number + 1)[1:-1])
    return np.searchsorted(np.unique(band[held]), np.maximum.accumulate(band)), cut


class _Table(NamedTuple):
    """One species in the default model's cells.

    `moments` is (3, groups, cells): the windows, the sum of their chances of a call, and that of the squares.
    Each clip has a `cell`, a `weight`, which is 0 unless it teaches, and a `chance`, which is NaN where the
    weight already makes it typical.
    """

    moments: Floats
    cell: Ints
    weight: Floats
    chance: Floats

    @property
    def windows(self) -> Ints:
        return np.asarray(self.moments[0], dtype=np.int64)


def _by_score(sample: Evidence, groups: Groups) -> _Table:
    census, review = sample.census, sample.review
    windows, group = census.by_group(groups), groups.codes[sample.block]
    cell_of = merged_cells(windows.sum(axis=0))[0]
    merge = np.eye(cell_of.max() + 1)[cell_of]
    drawn = review.inclusion(sample.species, member_of(groups)[:, None], np.arange(census.cells))
    stands_for = np.divide(1, drawn, out=np.zeros_like(drawn), where=drawn > 0)
    # Scaled so that a cell's weights add up, on average, to as many equal clips as they are worth.
    stands_for /= ((windows * stands_for) @ merge / (windows @ merge).clip(min=1))[:, cell_of].clip(min=1)
    weight = np.where(sample.random, stands_for[group, sample.cell], sample.informative * sample.worth())
    picked, chance = sample.ignorable & ~sample.random, np.full(census.cells, 0.5)
    if (picked & (sample.label != "")).any():
        curve = fit_curve(sample.cells(review.groups(())), rng=np.random.default_rng(0))
        chance = curve.probability[0, census.bin_of_cell(census.curve_edges)]
    moments = np.array([windows * chance**power for power in range(3)])
    return _Table(moments, sample.cell, weight, np.where(picked, chance[sample.cell], np.nan))


_CONTEXTS: WeakKeyDictionary[Review, list[tuple[Species, Floats, float]]] = WeakKeyDictionary()


def _chances_by_context(review: Review) -> list[tuple[Species, Floats, float]]:
    """Each species' rows, their chance of a call by features alone, and the calls in an active block."""
    if review not in _CONTEXTS:
        evidence, found = Community.of(review, ()), []
        model = fit_community(evidence.counted, evidence.layout, BRIEF, np.random.default_rng(0))
        for number, species in enumerate(model.community):
            layers = zip(features(species), model.posterior.coefficients(number, model.points), strict=True)
            _, active, call = (
                _on_average(table @ draws.mean(axis=1, dtype=float)) for table, draws in layers
            )
            chance = active[species.unit] * call
            calls = float((species.windows * chance) @ species.detected[species.unit])
            blocks = float((species.copies * active) @ species.detected)
            found.append((species, chance, (calls + 1) / (blocks + 1)))
        _CONTEXTS[review] = found
    return _CONTEXTS[review]


def calls_per_bout(review: Review, species: Sequence[str]) -> Floats:
    """In a block where a species calls at all. 0 if the scores show no bouts."""
    if review.surroundings is None:
        return np.zeros(len(species))
    return np.array([_chances_by_context(review)[review.species.index(name)][2] for name in species])


def _on_average(log_odds: Floats) -> Floats:
    """The chance over places and blocks, which depart from what their features say."""
    nodes, weights = special.roots_hermitenorm(5)
    return np.asarray(special.expit(log_odds[:, None] + _DEPARTURE * nodes) @ weights / weights.sum())


def _by_context(review: Review, sample: Evidence, groups: Groups) -> _Table:
    species, chance, _ = _chances_by_context(review)[review.species.index(sample.species)]
    counted, shape = sample.counted(), (len(groups.keys), len(species.layout.strength))
    plain = np.flatnonzero(counted.plain)
    block, kind = np.append(plain, counted.block), np.append(0 * plain, counted.kind)
    place = groups.codes[block] * shape[1] + level_of(kind)
    count, own = np.append(counted.plain[plain], counted.count), chance[species.row_of(block, kind)]
    moments = np.array(
        [np.bincount(place, count * own**power, prod(shape)) for power in range(3)], np.float64
    )
    cell, weight = level_of(counted.clip_kind), sample.ignorable.astype(np.float64)
    return _Table(moments.reshape(3, *shape), cell, weight, chance[species.clip_row])


def _species_counts(
    sample: Evidence, table: _Table, groups: Groups, cell_of: Ints, number: int, shape: tuple[int, int, int]
) -> tuple[Clips, Ints, Ints, Ints, Floats, Floats]:
    merge = np.eye(shape[2], dtype=np.int64)[cell_of]
    windows, (_, calls, squares) = table.windows @ merge, table.moments @ merge
    place = groups.codes[sample.block] * shape[2] + cell_of[table.cell]
    taught = (table.weight > 0) & (sample.label != "")

    def add_up(values: Floats | Bools) -> Floats:
        return np.bincount(place, values, windows.size).reshape(windows.shape).astype(np.float64)

    def log_odds(chance: Floats) -> Floats:
        return np.asarray(special.logit(chance.clip(1e-9, 0.995)))

    # Where windows differ much, each one's log odds must move further than their mean's, to move it at all.
    mean, picked = calls / windows.clip(min=1), taught & ~np.isnan(table.chance)
    steep = (calls * (1 - mean) / (calls - squares).clip(min=1e-9)).clip(1, _STEEPEST).round(1)
    steep = np.where((mean > _SCARCE) & (add_up(picked) > 0), steep, 1)
    usual, rest = steep * log_odds(mean), windows - add_up(picked)
    offset = np.where(picked, log_odds(table.chance) - usual.take(place), 0)
    unheard = log_odds((calls - add_up(np.where(picked, table.chance, 0))) / rest.clip(min=1))
    unheard = (unheard - log_odds(mean)) * (rest > 0)
    names = sample.review.drawn["clip"].take(sample.review.rows_of(sample.species)).to_numpy(str)
    line = np.where(picked, steep.take(place), 1), np.round(offset / _ROUNDING) * _ROUNDING
    columns = names, place + number * windows.size, sample.label, table.weight, *line, _odds(sample)
    yes, no = (add_up(~taught & (sample.label == label)).astype(np.int64) for label in ("yes", "no"))
    total = table.windows.sum(axis=0)
    position = (total * positions(total)) @ merge / (total @ merge).clip(min=1)
    position = np.where(total @ merge > 0, position, max(position.max(), 3))
    return Clips(*(column[taught] for column in columns)), windows, yes, no, unheard, position


def _odds(sample: Evidence) -> Floats:
    """`Clips.odds`, by the community model's readings of unsure answers and of the listeners' error rates."""
    reading, weighed = Reading.of(2 * np.arange(READINGS), 2 * READINGS), sample.weighed
    label = sample.label[:, None]
    odds = np.select([label == "yes", label == "no"], [np.inf, -np.inf], reading.unsure.astype(np.float64))
    odds[weighed.clip] = weighed.odds[weighed.pattern][:, reading.version]
    return odds
