"""The community model's posterior, with the states of places and blocks summed out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from calldensity.arrays import Bools, Floats, Ints, Singles
from calldensity.stats.community import prior
from calldensity.stats.community.prior import DEPARTURES, LAYERS, Departure
from calldensity.stats.community.units import Outcome, Species
from calldensity.stats.context import HINTED, level_of
from calldensity.stats.counting import adder
from calldensity.stats.listeners import VERSIONS

_FINE = ("unit", "row")
_CERTAIN = np.float32(60)
_BELIEFS = np.array([belief for layer in LAYERS for belief in layer.values()], dtype=np.float32)
_FIRST = np.cumsum([0, *map(len, LAYERS)])
_VARYING = np.flatnonzero(_BELIEFS[:, 2])
_SCALES = len(LAYERS) + len(DEPARTURES)


def expit(logit: Singles) -> Singles:
    """Several times quicker than SciPy's in single precision."""
    return np.asarray(1 / (1 + np.exp(np.minimum(-logit, _CERTAIN))))


def _softplus(logit: Singles) -> tuple[Singles, Singles]:
    """log(1 + exp(logit)), and its slope."""
    odds = np.exp(logit.clip(-25, _CERTAIN))  # products of smaller ones are subnormal, and slow
    total = odds + 1
    return np.maximum(np.log(total), logit), odds / total


def _heavy_tailed(normal: Singles) -> Singles:
    return np.asarray(normal * (1 - 2 * prior.TAILS + prior.TAILS * normal**2))


class States(NamedTuple):
    """Given the coefficients and the answers: the log-odds of each state, if the one above it is on."""

    height: Floats  # the log likelihood
    present: Singles
    active: Singles
    slopes: tuple[Singles, Singles, Singles]


class Reading(NamedTuple):
    """(chains or draws,): the log odds that an unsure answer gives a call, and which error rates hold."""

    unsure: Singles
    version: Ints

    @classmethod
    def of(cls, draws: Ints, chains: int) -> "Reading":
        """Two chains read the answers alike, so that their agreement can be checked."""
        (low, high), turn, turns = np.log(prior.UNSURE_RATIOS), draws % chains // 2 + 0.5, chains // 2
        unsure = low + (high - low) * turn / turns
        return cls(unsure.astype(np.float32), (turn / turns * VERSIONS).astype(np.int64))


MIDDLE = Reading(np.zeros(1, np.float32), np.array([VERSIONS // 2]))  # an unsure answer says nothing


class DoubtedClips(NamedTuple):
    """Sets of clips that may or may not hold a call: `unsure` ones, and those whose listeners may have erred.

    `odds` is (sets, versions), as in `listeners.Errors`.
    """

    row: Ints
    clips: Ints
    unsure: Bools
    odds: Singles

    @classmethod
    def of(cls, species: Species) -> "DoubtedClips":
        unsure, (weighed, clips, odds) = (
            species.certain(Outcome.UNSURE),
            species.weighed.gathered(species.clip_row),
        )
        row = np.flatnonzero(unsure)
        odds = np.pad(odds, ((len(row), 0), (0, 0)))
        first = np.arange(len(odds)) < len(row)
        return cls(np.append(row, weighed), np.append(unsure[row], clips), first, odds.astype(np.float32))

    def read(self, reading: Reading) -> Singles:
        """(sets, chains): the log of how much likelier a clip's answers are with a call than without."""
        return np.where(self.unsure[:, None], reading.unsure, self.odds.take(reading.version, axis=1))


class Answers:
    """The answered rows of one or more species, and the units and parts that they lie in."""

    def __init__(self, counts: Ints, doubts: DoubtedClips, unit: Ints, part: Ints) -> None:
        """`counts` is (certain yeses or all answers; rows), `unit` is (rows,) and `part` is (units,)."""
        self.counts, self.doubts, self.unit, self.part = counts, doubts, unit, part
        self.yes, self.heard = counts[:, :, None].astype(np.float32)
        self.by_row = sparse.csr_array(adder(doubts.row, len(unit)) * doubts.clips.astype(np.float32))
        self.by_unit, self.by_part = adder(unit, len(part)), adder(part, part.max(initial=-1) + 1)
        self.proven_units = np.unique(unit[counts[0] > 0])
        self.proven_parts = np.unique(part[self.proven_units])

    def states(self, logits: Sequence[Singles], reading: Reading) -> States:
        """`logits` are those of the parts, units and rows."""
        at_part, at_unit, at_row = logits
        cost, chance = _softplus(at_row)
        fit, slope = self.yes * at_row - self.heard * cost, self.yes - self.heard * chance
        if len(self.doubts.row):
            gain, chance = _softplus(at_row[self.doubts.row] + self.doubts.read(reading))
            fit += self.by_row @ gain
            slope += self.by_row @ chance
        fit, active, singing, unit_slope = _sum_out(self.by_unit @ fit, at_unit, self.proven_units)
        fit, present, here, part_slope = _sum_out(self.by_part @ fit, at_part, self.proven_parts)
        there = here.take(self.part, axis=0)
        slopes = part_slope, there * unit_slope, (there * singing).take(self.unit, axis=0) * slope
        return States(fit.sum(axis=0, dtype=np.float64), present, active, slopes)


def _sum_out(fit: Singles, logit: Singles, proven: Ints) -> tuple[Singles, Singles, Singles, Singles]:
    """Sum over a state that is on with these log-odds, and then has the log likelihood `fit`.

    Off, it explains any answer but a certain yes. Returns the log likelihood, the state's log-odds and
    chance given the answers, and the slope of the log likelihood.
    """
    on = fit + logit
    (either, given), (cost, chance) = _softplus(on), _softplus(logit)
    either[proven], given[proven] = on[proven], 1
    on[proven] = _CERTAIN
    return either - cost, on, given, given - chance


@dataclass(frozen=True)
class Answered:
    """Which of a species' parts, units and rows have an answer."""

    index: tuple[Ints, Ints, Ints]
    answers: Answers

    @classmethod
    def of(cls, species: Species) -> "Answered":
        counts = np.array(
            [species.certain(Outcome.YES), species.clips(Outcome.YES, Outcome.NO, Outcome.UNSURE)]
        )
        rows, doubts = np.flatnonzero(counts[1]), DoubtedClips.of(species)
        doubts = doubts._replace(row=np.searchsorted(rows, doubts.row))
        units, unit = np.unique(species.unit[rows], return_inverse=True)
        parts, part = np.unique(species.part[units], return_inverse=True)
        return cls((parts, units, rows), Answers(counts[:, rows], doubts, unit, part))


def features(species: Species, rows: Ints | slice = slice(None)) -> list[Singles]:
    """The (parts, units and rows; coefficients) tables of the three layers."""
    tables = species.part_features(), species.unit_features(), species.row_features(rows)
    return [
        np.array([table[name] for name in layer], dtype=np.float32).T
        for table, layer in zip(tables, LAYERS, strict=True)
    ]


def levels(species: Species, departure: Departure) -> Ints | None:
    """The level of each part, unit or row of the departure's layer. None without periods or hints."""
    layout = species.layout
    if departure.layer == 0:
        return np.tile(np.arange(species.places), 2)
    if departure.by == "level":
        return level_of(species.kind)
    if departure.by == "hint":
        return species.kind // HINTED if species.hinted else None
    if departure.by == "row":
        return np.arange(len(species.unit))
    if departure.by in ("period", "group") and not layout.period.any():
        return None
    unit = np.arange(len(species.group))
    of_unit = {
        "place": species.place,
        "period": layout.period[species.group],
        "group": species.group,
        "unit": unit,
    }
    return of_unit[departure.by][species.unit if departure.layer == 2 else unit]


def reach(table: Singles, departure: Departure) -> Singles:
    """1 for the rows of a layer's features that a departure applies to."""
    if departure.on is None:
        return np.ones(len(table), np.float32)
    return table[:, list(LAYERS[departure.layer]).index(departure.on)]


class _Entries(NamedTuple):
    rows: int
    value: Singles
    row: Ints
    column: Ints


def _stack(parts: Sequence[_Entries], columns: int) -> "sparse.csr_array[np.float32]":
    first = np.cumsum([0, *(part.rows for part in parts)])
    row = np.concatenate([part.row + start for part, start in zip(parts, first, strict=False)])
    value, column = (np.concatenate([getattr(part, name) for part in parts]) for name in ("value", "column"))
    return sparse.csr_array((value, (row.astype(np.int32), column.astype(np.int32))), (first[-1], columns))


class Posterior:
    """The density of standard normal parameters, from which the coefficients and departures follow.

    In order they are: the shared coefficients, each place's effect on all species, each species' own
    coefficients and departures, and after the first `size` the logarithms of the scales.
    """

    def __init__(self, community: Sequence[Species]) -> None:
        self.answered = [Answered.of(species) for species in community]
        self.answers = _join([answered.answers for answered in self.answered])
        self.size, self.dense = 0, len(_BELIEFS)
        self._blocks: list[tuple[Floats, Ints, Ints]] = []
        self._add(_BELIEFS[:, 1], _SCALES, 0)
        self._add(np.full(community[0].places, DEPARTURES[0].spread), len(LAYERS), len(_VARYING))
        self.own: list[int] = []  # where each species' coefficients start
        self.known: list[list[tuple[Ints, int]]] = []  # each departure's answered levels, and their start
        layers = zip(*map(self._add_species, community, self.answered), strict=True)
        tables = [_stack(parts, self.size) for parts in layers]
        self.splits = np.cumsum([table.shape[0] for table in tables[:-1]])
        self.design = sparse.vstack(tables, format="csr")
        self.transposed = self.design.T.tocsr()
        spread, self.scale, colour = map(np.concatenate, zip(*self._blocks, strict=True))
        self.spread = spread.astype(np.float32)[:, None]
        fine = [len(LAYERS) + number for number, d in enumerate(DEPARTURES) if d.by in _FINE]
        self.heavy = ~np.isin(self.scale, [*fine, _SCALES])
        self.tailed = np.flatnonzero(self.heavy)
        self.by_scale = adder(self.scale, _SCALES + 1)[:_SCALES]
        # Parameters of one colour belong to different species or levels, so they never interact.
        self.colour = np.append(colour[self.dense :], np.full(_SCALES, -1 - self.dense))
        self.scale_colour = np.append(np.full(self.size, -1), np.arange(_SCALES))

    def _add(self, spread: Floats | Singles, scale: Ints | int, colour: Ints | int) -> int:
        """Make room for parameters, and say where they start."""
        self._blocks.append(tuple(np.broadcast_arrays(spread, scale, colour)))  # type: ignore[arg-type]
        self.size += len(spread)
        return self.size - len(spread)

    def _add_species(self, species: Species, answered: Answered) -> list[_Entries]:
        """Add a species' parameters. Returns, for each layer, how its answered rows depend on them all."""
        tables = features(species, answered.index[2])
        tables[:2] = [table[index] for table, index in zip(tables[:2], answered.index, strict=False)]
        layer_of = np.searchsorted(_FIRST, _VARYING, side="right") - 1
        self.own.append(self._add(_BELIEFS[_VARYING, 2], layer_of, np.arange(len(_VARYING))))
        entries = []
        for table, first in zip(tables, _FIRST, strict=False):
            row, column = np.nonzero(table)
            value, varies = table[row, column], np.isin(column + first, _VARYING)
            own = self.own[-1] + np.searchsorted(_VARYING, column[varies] + first)
            entries.append([(value, row, column + first), (value[varies], row[varies], own)])
        self.known.append([])
        for number, departure in enumerate(DEPARTURES):
            layer, level = departure.layer, levels(species, departure)
            row = np.flatnonzero(reach(tables[layer], departure) * (level is not None))
            touched = row if level is None else level[answered.index[layer][row]]
            keys, start = np.arange(species.places), self.dense
            if number:
                keys = np.unique(touched)
                spread = np.full(len(keys), departure.spread)
                start = self._add(spread, len(LAYERS) + number, len(_VARYING) + number)
            self.known[-1].append((keys, start))
            entries[layer].append(
                (np.ones(len(row), np.float32), row, start + np.searchsorted(keys, touched))
            )
        return [
            _Entries(len(table), *map(np.concatenate, zip(*layer, strict=True)))
            for table, layer in zip(tables, entries, strict=True)
        ]

    def scales(self, point: Singles) -> Singles:
        return np.asarray(
            np.exp(np.vstack([prior.SCALE_DOUBT * point[self.size :], np.zeros_like(point[:1])]))
        )

    def values(self, point: Singles) -> tuple[Singles, Singles]:
        """The coefficients and departures, and how fast each moves with its parameter."""
        spread = self.spread * self.scales(point).take(self.scale, axis=0)
        values, raw = spread * point[: self.size], point[self.tailed]
        values[self.tailed] = spread[self.tailed] * _heavy_tailed(raw)
        spread[self.tailed] *= 1 - 2 * prior.TAILS + 3 * prior.TAILS * raw**2
        values[: self.dense] += _BELIEFS[:, :1]
        return values, spread

    def __call__(self, point: Singles, reading: Reading) -> tuple[Floats, Singles]:
        values, spread = self.values(point)
        states = self.answers.states(np.split(self.design @ values, self.splits), reading)
        slope = self.transposed @ np.vstack(states.slopes)
        gradient = np.vstack([slope * spread, prior.SCALE_DOUBT * (self.by_scale @ (slope * values))]) - point
        return states.height - np.square(point).sum(axis=0, dtype=np.float64) / 2, gradient

    @property
    def parameters(self) -> int:
        return self.size + _SCALES

    def _part(self, point: Singles, start: int, count: int) -> Singles:
        span = slice(start, start + count)
        raw = _heavy_tailed(point[span]) if count and self.heavy[start] else point[span]
        return np.asarray(self.spread[span] * self.scales(point)[self.scale[span]] * raw)

    def coefficients(self, number: int, point: Singles) -> list[Singles]:
        """One species' coefficients in each layer."""
        coefficients = self._part(point, 0, self.dense) + _BELIEFS[:, :1]
        coefficients[_VARYING] += self._part(point, self.own[number], len(_VARYING))
        return np.split(coefficients, _FIRST[1:-1])

    def logits(
        self,
        number: int,
        species: Species,
        tables: Sequence[Singles],
        point: Singles,
        rng: np.random.Generator | None,
    ) -> list[Singles]:
        """One species' log-odds in every part, unit and row. Without `rng`, unseen departures are zero."""
        scales = self.scales(point)
        logits = [table @ part for table, part in zip(tables, self.coefficients(number, point), strict=True)]
        effects: list[list[Singles]] = [[] for _ in LAYERS]
        entries: list[list[Ints]] = [[] for _ in LAYERS]
        for which, (departure, (keys, start)) in enumerate(zip(DEPARTURES, self.known[number], strict=True)):
            if (level := levels(species, departure)) is None:
                continue
            layer, spread = departure.layer, departure.spread * scales[len(LAYERS) + which]
            row = np.flatnonzero(reach(tables[layer], departure))
            used, first, column = np.unique(level[row], return_index=True, return_inverse=True)
            if rng is None:
                own = np.zeros((len(used), point.shape[1]), np.float32)
            elif departure.by in _FINE:
                # A unit of many blocks has the mean of their rates: steadier, and nearer to a half.
                copies = species.copies[species.unit[row], None].clip(min=1).astype(np.float32)
                own = (
                    rng.standard_normal((len(used), len(spread)), np.float32)
                    * spread
                    / np.sqrt(copies[first])
                )
                many = np.flatnonzero(copies > 1)
                logits[2][row[many]] -= (
                    np.tanh(logits[2][row[many]] / 4) * (0.5 - 0.5 / copies[many]) * spread**2
                )
            else:
                own = spread * _heavy_tailed(rng.standard_normal((len(used), len(spread)), np.float32))
            own[np.searchsorted(used, keys)] = self._part(point, start, len(keys))
            entries[layer].append(np.array([row, column + sum(map(len, effects[layer]))]))
            effects[layer].append(own)
        for logit, parts, cells in zip(logits, effects, entries, strict=True):
            stacked, (row, column) = np.vstack(parts), np.hstack(cells)
            ones = np.ones(len(row), np.float32)
            logit += sparse.csr_array((ones, (row, column)), (len(logit), len(stacked))) @ stacked
        if species.layout.sampled and rng is not None:
            missed = tables[2][:, [list(LAYERS[2]).index("missed")]]
            spread = prior.MISFIT / np.sqrt(2 + species.clips(Outcome.YES) @ missed)
            logits[2] += missed * (spread * rng.standard_normal(point.shape[1])).astype(np.float32)
        return logits


def _join(species: Sequence[Answers]) -> Answers:
    units = np.cumsum([0, *(len(own.part) for own in species)])
    parts = np.cumsum([0, *(own.by_part.shape[0] for own in species)])
    rows = np.cumsum([0, *(len(own.unit) for own in species)])
    doubts = (a.doubts._replace(row=a.doubts.row + first) for a, first in zip(species, rows, strict=False))
    return Answers(
        np.hstack([own.counts for own in species]),
        DoubtedClips(*map(np.concatenate, zip(*doubts, strict=True))),
        np.concatenate([own.unit + first for own, first in zip(species, units, strict=False)]),
        np.concatenate([own.part + first for own, first in zip(species, parts, strict=False)]),
    )
