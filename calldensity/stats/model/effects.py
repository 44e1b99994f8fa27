"""The normal effects that add up to each part's value, and their posterior under normal evidence.

    value[s, g] = columns[g] . (survey + species[s]) + place[s, place of g] + group[s, g]

Evidence is held as a precision and a shift: the log-density ``shift . v - v . precision . v / 2``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from calldensity.arrays import Floats, Ints, Mapper

_LEAST_CURVATURE = 0.5  # evidence may at most double an effect's variance, which keeps it finite
_LONGEST_MOVE = 1.0  # of an effect in one turn, in its own spreads


class Column(NamedTuple):
    """Coefficients that move one part. Each group takes `value` times that of its `level`, for each slot.

    `survey` and `species` name the spreads of what all species share, and of each one's departure.
    """

    name: str
    part: str
    level: Ints  # (groups, slots)
    value: Floats
    survey: str | None
    species: str | None
    mean: float = 0.0


@dataclass(frozen=True, eq=False)
class Design:
    """The columns, and the spread of every kind of effect.

    Attributes
    ----------
    place
        (groups,), if places hold several groups. The spreads "place: <part>" then apply to them.
    spreads
        By name. "group: <part>" is that of each species in each group. One that is missing is 0.
    doubts
        For the spreads that the survey may revise: the standard deviation of their logarithm.
    """

    parts: tuple[str, ...]
    columns: Sequence[Column]
    place: Ints | None
    spreads: dict[str, float]
    doubts: dict[str, float]

    @cached_property
    def sizes(self) -> list[int]:
        return [int(column.level.max()) + 1 for column in self.columns]

    @cached_property
    def slots(self) -> tuple[Ints, Ints, Floats]:
        """Each slot's part, and its (groups, slots) coefficient and multiplier."""
        starts = np.cumsum([0, *self.sizes])
        part = np.concatenate([[self.parts.index(c.part)] * c.level.shape[1] for c in self.columns])
        index = np.hstack([column.level + start for column, start in zip(self.columns, starts, strict=False)])
        return part, index, np.hstack([column.value for column in self.columns])

    @cached_property
    def matrix(self) -> "sparse.csr_array[np.float64]":
        """(groups x parts, coefficients)."""
        part, index, value = self.slots
        row = np.arange(len(index))[:, None] * len(self.parts) + part
        shape = len(index) * len(self.parts), sum(self.sizes)
        return sparse.csr_array((value.ravel(), (row.ravel(), index.ravel())), shape=shape)

    @cached_property
    def names(self) -> dict[str, list[str | None]]:
        """For each tier, the name of the spread of each of its effects."""
        repeated = [
            column for column, size in zip(self.columns, self.sizes, strict=True) for _ in range(size)
        ]
        return {
            "survey": [column.survey for column in repeated],
            "species": [column.species for column in repeated],
            "place": [f"place: {part}" for part in self.parts],
            "group": [f"group: {part}" for part in self.parts],
        }

    @property
    def means(self) -> Floats:
        return np.repeat([column.mean for column in self.columns], self.sizes)

    def usual(self) -> Floats:
        """(groups, parts): the values at the prior's mean."""
        return np.asarray(self.matrix @ self.means).reshape(-1, len(self.parts))

    def tier(self, name: str) -> Floats:
        return np.array([self.spreads.get(spread or "", 0.0) for spread in self.names[name]])

    def with_spreads(self, spreads: dict[str, float]) -> "Design":
        changed = replace(self, spreads=self.spreads | spreads)
        vars(changed).update({name: getattr(self, name) for name in ("sizes", "slots", "matrix", "names")})
        return changed

    def span(self, name: str, part: str) -> slice:
        """A column's coefficients."""
        number = [(column.name, column.part) for column in self.columns].index((name, part))
        return slice(start := sum(self.sizes[:number]), start + self.sizes[number])


class Normal(NamedTuple):
    mean: Floats
    covariance: Floats


class Message(NamedTuple):
    shift: Floats
    precision: Floats


class Found(NamedTuple):
    """Where some effects lie: their means, and those of the values that they are part of.

    `tally` has, for each value, its effects' summed squares and how many of them the evidence determines.
    """

    own: Floats
    total: Floats
    tally: Floats


def _times(matrix: Floats, vector: Floats) -> Floats:
    return np.asarray((matrix @ vector[..., None])[..., 0])


class Offset:
    """A normal effect that is added to some values, with the evidence on the sum. Leading axes are a batch.

    Given the values under it, the effect is ``offset - gain @ values + root @ noise``.
    """

    def __init__(
        self, spread: Floats, evidence: Message, last: Found | None, besides: Floats | float = 0
    ) -> None:
        """`besides` is what other effects, where they last lay, take off the evidence's slope."""
        self.on = np.flatnonzero(spread)
        self.spread, self.coupling = spread[self.on], evidence.precision[..., self.on, :]
        curvature, axes = np.linalg.eigh(self.coupling[..., self.on] * np.outer(self.spread, self.spread))
        shift, curvature = _times(axes.mT, evidence.shift[..., self.on] * self.spread), 1 + curvature
        self.hollow = bool((curvature < _LEAST_CURVATURE / 2).any())
        if last is not None:
            # Where the evidence is flat or hollow, the effect is tied to where it last lay. The tie pulls
            # no more once the effect has come to rest.
            own = _times(axes.mT, last.own / self.spread)
            slope = shift - own - _times(axes.mT, (_times(self.coupling, last.total) + besides) * self.spread)
            tie = (np.maximum(_LEAST_CURVATURE, np.abs(slope) / _LONGEST_MOVE) - curvature).clip(min=0)
            shift, curvature = shift + tie * own, curvature + tie
        self.root = self.spread[:, None] * axes / np.sqrt(curvature)[..., None, :]
        self.covariance = self.root @ self.root.mT
        self.gain, self.offset = (
            self.covariance @ self.coupling,
            _times(self.root, shift / np.sqrt(curvature)),
        )

    def passed(self, evidence: Message) -> Message:
        """What that evidence says of the values under the effect."""
        shift = evidence.shift - _times(self.coupling.mT, self.offset)
        return Message(shift, evidence.precision - self.coupling.mT @ self.gain)

    def added(self, under: Normal) -> tuple[Normal, Found]:
        """The posterior of the sum, from that of the values under the effect."""
        own, cross = self.offset - _times(self.gain, under.mean), -self.gain @ under.covariance
        spread = self.covariance - cross @ self.gain.mT
        mean, covariance = under.mean.copy(), under.covariance.copy()
        mean[..., self.on] += own
        covariance[..., self.on, :] += cross
        cross[..., self.on] += spread
        covariance[..., self.on] += cross.mT
        return Normal(mean, covariance), Found(own, mean, self.tally(own, spread, mean.shape[-1]))

    def tally(self, mean: Floats, covariance: Floats, size: int) -> Floats:
        known, tally = 1 - np.diagonal(covariance, 0, -2, -1) / self.spread**2, np.zeros((2, size))
        tally[:, self.on] = [values.sum(axis=tuple(range(mean.ndim - 1))) for values in (mean**2, known)]
        return tally

    def drawn(self, under: Floats, rng: np.random.Generator) -> Floats:
        """Add a draw of the effect to each of the (..., values, draws)."""
        own = self.offset[..., None] - self.gain @ under
        under = under.copy()
        under[..., self.on, :] += own + self.root @ rng.standard_normal(own.shape)
        return under


class Places:
    """One species' effects of place. They meet the coefficients through the groups, so they stand apart."""

    def __init__(self, design: Design, groups: Message, last: dict[str, Found]) -> None:
        assert design.place is not None
        self.design, self.place, parts = design, design.place, len(design.parts)
        rows = self.place[:, None] * parts + np.arange(parts)
        self.total = sparse.csr_array((np.ones(rows.size), (rows.ravel(), np.arange(rows.size))))
        summed = (np.asarray(self.total @ values.reshape(rows.size, -1)) for values in groups)
        shift, precision = (
            values.reshape(-1, *old.shape[1:]) for values, old in zip(summed, groups, strict=True)
        )
        coupling = (self.total @ _block_diagonal(groups.precision) @ design.matrix).toarray()
        self.coupling = coupling.reshape(len(shift), parts, -1)[:, np.flatnonzero(design.tier("place"))]
        besides = self.coupling @ last["species"].total if last else 0
        self.effect = Offset(design.tier("place"), Message(shift, precision), last.get("place"), besides)
        self.gain = self.effect.covariance @ self.coupling

    def passed(self, evidence: Message) -> Message:
        coupling, gain = (values.reshape(-1, values.shape[-1]) for values in (self.coupling, self.gain))
        shift = evidence.shift - self.effect.offset.ravel() @ coupling
        return Message(shift, evidence.precision - coupling.T @ gain)

    def added(self, coefficients: Normal, groups: Normal) -> tuple[Normal, Found]:
        effect, (part, index, value), parts = self.effect, self.design.slots, len(self.design.parts)
        own, cross = effect.offset - self.gain @ coefficients.mean, -self.gain @ coefficients.covariance
        spread = effect.covariance - cross @ self.gain.mT
        cross = (cross[self.place[:, None], :, index] * value[..., None]).mT @ np.eye(parts)[part]
        groups.mean[:, effect.on] += own[self.place]
        groups.covariance[:, effect.on] += cross
        cross[..., effect.on] += spread[self.place]
        groups.covariance[..., effect.on] += cross.mT
        return groups, Found(own, own @ np.eye(parts)[effect.on], effect.tally(own, spread, parts))

    def drawn(self, coefficients: Floats, rng: np.random.Generator) -> Floats:
        """(places, parts, draws)."""
        own = self.effect.offset[..., None] - self.gain @ coefficients
        values = np.zeros((len(own), len(self.design.parts), own.shape[2]), np.float32)
        values[:, self.effect.on] = own + self.effect.root @ rng.standard_normal(own.shape)
        return values


def _block_diagonal(blocks: Floats) -> "sparse.bsr_array[np.float64]":
    return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))


class Branch:
    """One species: its effects, and the evidence that it passes up to the survey."""

    def __init__(self, design: Design, evidence: Message, last: dict[str, Found]) -> None:
        self.design, self.groups = design, Offset(design.tier("group"), evidence, last.get("group"))
        groups, (part, index, value), size = self.groups.passed(evidence), design.slots, sum(design.sizes)
        weights = groups.precision[:, part[:, None], part] * value[:, :, None] * value[:, None]
        precision = np.bincount((index[:, :, None] * size + index[:, None]).ravel(), weights.ravel(), size**2)
        summed = Message(
            np.asarray(groups.shift.ravel() @ design.matrix),
            np.asarray(precision, np.float64).reshape(size, size),
        )
        self.places = None if design.place is None else Places(design, groups, last)
        summed = self.places.passed(summed) if self.places else summed
        self.own = Offset(design.tier("species"), summed, last.get("species"))
        self.hollow = self.own.hollow or bool(self.places and self.places.effect.hollow)
        self.upward: Message | None = self.own.passed(summed)

    def marginals(self, survey: Normal) -> tuple[Normal, dict[str, Found]]:
        """The posterior of each group's values, and each tier's tally."""
        (part, index, value), tallies = self.design.slots, {}
        own, tallies["species"] = self.own.added(survey)
        spread = value[:, None] * np.eye(len(self.design.parts))[:, part]
        covariance = spread @ own.covariance[index[:, :, None], index[:, None]] @ spread.mT
        groups = Normal(_times(spread, own.mean[index]), covariance)
        if self.places:
            groups, tallies["place"] = self.places.added(own, groups)
        groups, tallies["group"] = self.groups.added(groups)
        return groups, tallies


class Joint:
    """The normal posterior of all effects, given each species' evidence on each group's values."""

    def __init__(
        self, design: Design, evidence: Sequence[Message], last: Sequence[dict[str, Found]], each: Mapper
    ) -> None:
        self.design, self.branches = design, []
        size = sum(design.sizes)
        shift, precision = np.zeros(size), np.zeros((size, size))
        for branch in each(lambda own: Branch(design, *own), list(zip(evidence, last, strict=True))):
            shift, precision = shift + branch.upward.shift, precision + branch.upward.precision
            branch.upward = None  # with many sites, these would fill the memory
            self.branches.append(branch)
        self.shared = Offset(design.tier("survey"), Message(shift, precision), last[0].get("survey"))
        self.survey, self.found = self.shared.added(Normal(design.means, np.zeros((size, size))))

    def tallies(self) -> list[dict[str, Found]]:
        """Where each species' effects lie, by tier."""
        return [own.marginals(self.survey)[1] | {"survey": self.found} for own in self.branches]

    def tallied(self, tallies: Sequence[dict[str, Found]]) -> dict[str, Floats]:
        """For each spread in doubt: its effects' summed squares, and how many the evidence determines."""
        sums = {name: np.zeros(2) for name in self.design.doubts}
        totals = {tier: np.sum([own[tier].tally for own in tallies], axis=0) for tier in tallies[0]}
        for tier, total in (totals | {"survey": self.found.tally}).items():
            for name, pair in zip(self.design.names[tier], total.T, strict=True):
                if name in sums:
                    sums[name] += pair
        return sums
