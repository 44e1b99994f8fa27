"""From the posterior to counts of calls, and from the model to new data. Nothing edits these draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from calldensity.arrays import Array, Floats, Ints, Singles
from calldensity.stats.counting import adder, binomial, matched_binomial
from calldensity.stats.model.density import NODE_SHARES, Density
from calldensity.stats.model.sampling import Approximation
from calldensity.stats.model.survey import Survey
from calldensity.stats.model.terms import Piece

_TRIES_IN_ALL = 400_000


def states(density: Density) -> Singles:
    """(nodes, units, draws): the chance that a block is active, and so busy, if the species is present."""
    piece, chance = density.piece, density.active[density.cells(slice(None))][None]
    chance = chance if piece.terms is None else chance * NODE_SHARES
    if len(piece.taught):
        chance[:, piece.taught] = density.heard_active
    return np.asarray(chance)


def window_chances(density: Density, design: Any) -> Singles:
    """(nodes, open rows, draws): the chance of a call if the block is active."""
    piece, rows = density.piece, density.piece.open
    if piece.terms is None:
        return np.ones((1, len(rows.unit), 1), np.float32)
    said = rows.odds[:, density.constants.version, None].astype(np.float32)
    chance = density.window_odds(design @ density.flat, rows.unit)
    if len(doubted := np.flatnonzero(said)):
        chance[:, doubted] *= np.exp(said[doubted])
    chance /= 1 + chance
    return chance


def _drawn_blocks(chance: Singles, blocks: Ints, rng: np.random.Generator) -> Singles:
    """A multinomial draw of each unit's blocks in each of the `states`."""
    drawn, total = np.zeros(chance.shape, np.float32), chance.sum(axis=0)
    active = binomial(blocks, np.minimum(total, 1), rng)
    some = np.flatnonzero(active)
    left, rest = active.take(some), total.take(some)
    for own, into in zip(chance[:-1], drawn, strict=False):
        share = (own.take(some) / rest.clip(min=1e-30)).clip(0, 1)
        taken, many = (rng.random(len(some), np.float32) < share) * (left > 0) * 1, np.flatnonzero(left > 1)
        taken[many] = rng.binomial(left[many], share[many])
        into.put(some, taken)
        left, rest = left - taken, rest - own.take(some)
    drawn[-1].put(some, left)
    return drawn


class Batch(NamedTuple):
    """Some draws of one piece, if the species is `present`, which has this chance in each group.

    `chance` is that of a call in each open row, given a draw of the blocks' states, and `square` its mean
    square over the row's windows. `calls` are each group's, with those that were heard.
    """

    density: Density
    chance: Singles
    square: Singles
    calls: Ints
    present: Any


def drawn_batch(density: Density, design: Any, rng: np.random.Generator) -> Batch:
    piece, total = density.piece, density.piece.open_sum
    shares = _drawn_blocks(states(density), piece.units.blocks, rng)
    shares /= piece.units.blocks.clip(min=1)[:, None].astype(np.float32)
    shares, chance = shares[:, piece.open.unit], window_chances(density, design)
    shares *= chance
    mean = shares.sum(axis=0)
    shares *= chance
    square = shares.sum(axis=0)
    counts = matched_binomial(total @ mean, total @ square, total.sum(axis=1)[:, None], rng)
    calls = counts[::2] + counts[1::2] + piece.heard_calls[:, None]
    calls = calls.clip(*(bound[:, None] for bound in piece.bounds))
    return Batch(density, mean, square, calls, rng.random(calls.shape, np.float32) < density.present)


def simulate(density: Density, rng: np.random.Generator, draws: Ints | slice = slice(None)) -> Ints:
    """(groups, classes, draws): new counts of blocks, from some of the density's values."""
    only_noise = ((1 - density.present) * (1 - density.mimicked))[:, None, draws]
    chance = np.where(
        rng.random(only_noise.shape) < only_noise, density.noise.chance[..., draws], density.total[..., draws]
    )
    expected = density.piece.counts.sum(axis=1)[:, None, None] * chance
    return np.asarray(rng.poisson(expected * rng.gamma(density.shape, 1 / density.shape, chance.shape)))


class Calls(NamedTuple):
    """One species' draws.

    Attributes
    ----------
    totals, if_present
        (draws, groups): the calls, and the calls if the species is present, in another order.
    by_level
        (draws, levels), or (draws, groups, levels). They are counted apart from the totals, from the same
        draws of the parts and of the blocks' states.
    chance
        (open rows,): the mean chance of a call.
    classes
        (some draws, classes): the counts of blocks that the model would give anew.
    """

    totals: Ints
    if_present: Ints
    by_level: Ints
    chance: Floats
    classes: Ints


@dataclass(frozen=True, eq=False)
class Posterior:
    """Independent draws. The first half and the second come from different turns of the approximation.

    The same seed gives the same draws, so they are made again when needed and not kept.
    """

    states: Sequence[tuple[Approximation, Approximation]]
    asked: int
    seed: int
    most_tries: int = 12
    replicates: int = 100  # of the counts of blocks

    @property
    def survey(self) -> Survey:
        return self.states[0][0].survey

    @cached_property
    def _shared(self) -> list[tuple[Approximation, Floats]]:
        rng, order = np.random.default_rng(self.seed), [pair[half] for half in (0, 1) for pair in self.states]
        order, means = order[:1] if order[0] is order[-1] else order, order[0].prior.means[:, None]
        each = -(-self.asked // len(order))
        return [(state, state.joint.shared.drawn(means.repeat(each, axis=1), rng)) for state in order]

    @property
    def draws(self) -> int:
        return sum(shared.shape[1] for _, shared in self._shared)

    @property
    def tries(self) -> int:
        """The draws of each group's own effect that the exact density chooses among."""
        return int(np.clip(_TRIES_IN_ALL // (self.survey.pairs * self.draws), 1, self.most_tries))

    def shared(self) -> Floats:
        """(coefficients, draws): those of the whole survey."""
        return np.hstack([shared for _, shared in self._shared])

    def effects(self, number: int) -> Iterator[tuple[Approximation, Floats, Singles | None]]:
        """One species' coefficients, and its (places, parts, draws) effects of place, in runs of draws."""
        rng = np.random.default_rng([self.seed, number, 0])
        for state, shared in self._shared:
            branch = state.joint.branches[number]
            own = branch.own.drawn(shared, rng)
            yield state, own, branch.places.drawn(own, rng) if branch.places else None

    def batches(self, number: int) -> Iterator[tuple[Piece, Iterator[Batch]]]:
        """Each piece of a species, with its draws in order."""
        rng, effects = np.random.default_rng([self.seed, number, 1]), list(self.effects(number))

        def of(piece: Piece) -> Iterator[Batch]:
            design = None if piece.terms is None else piece.design(piece.open)
            for state, own, places in effects:
                for density in state.densities(number, piece, own, places, self.tries, rng):
                    yield drawn_batch(density, design, rng)

        return ((piece, of(piece)) for piece in self.survey.species[number].pieces)

    def calls(self, number: int, *, by_group: bool = False) -> Calls:
        rng, species = np.random.default_rng([self.seed, number, 2]), self.survey.species[number]
        levels = species.windows.shape[1]
        pieces = [self._sums(*own, levels, rng, by_group) for own in self.batches(number)]
        totals, if_present, chance, classes, *by_level = zip(*pieces, strict=True)
        mean, square, windows, heard = (
            np.vstack(own) if by_group else np.sum(own, axis=0) for own in by_level
        )
        counted = (matched_binomial(mean, square, windows, rng) + heard).T
        counted = counted.reshape(self.draws, -1, levels) if by_group else counted
        replicates = np.sum(classes, axis=0).T
        return Calls(
            np.vstack(totals).T, np.vstack(if_present).T, counted, np.concatenate(chance), replicates
        )

    def _sums(
        self, piece: Piece, batches: Iterator[Batch], levels: int, rng: np.random.Generator, by_group: bool
    ) -> tuple[Array, ...]:
        """A piece's share of `Calls`. For its levels: what `matched_binomial` takes, and the yeses."""
        group, size = piece.units.group[piece.open.unit], levels * (len(piece.counts) if by_group else 1)
        open, known = (
            piece.units.group[rows.unit] * levels * by_group + piece.level(rows.kind)
            for rows in (piece.open, piece.calls)
        )
        in_level, chance, parts, classes = (
            adder(open, size, piece.open.windows),
            np.zeros(len(group)),
            [],
            None,
        )
        for batch in batches:
            here = batch.present[group]
            mean, square = batch.chance * here, batch.square * here
            chance += mean.sum(axis=1, dtype=np.float64) / self.draws
            parts.append(
                (batch.calls, batch.present, batch.density.present, in_level @ mean, in_level @ square)
            )
            if classes is None:
                classes = simulate(batch.density, rng, np.arange(self.replicates) % here.shape[1]).sum(axis=0)
        calls, present, weight, mean, square = map(np.hstack, zip(*parts, strict=True))
        heard = np.bincount(known, piece.calls.windows, size).astype(np.int64)[:, None]
        by_level: tuple[Array, ...] = mean, square, in_level.sum(axis=1)[:, None], heard
        if_present = _resampled(calls, weight)
        # Where a call is so unlikely that no draw has one, any that there is would be alone.
        if_present[~if_present.any(axis=1) & (piece.bounds[1] > 0)] = 1
        return calls * present, if_present, chance, np.asarray(classes), *by_level


def _resampled(calls: Ints, weight: Singles) -> Ints:
    """Each group's draws, taken evenly in proportion to their weights."""
    (groups, draws), running = calls.shape, (weight.astype(np.float64) + 1e-30).cumsum(axis=1)
    running = running / running[:, -1:] + np.arange(groups)[:, None]
    taken = np.searchsorted(running.ravel(), (np.arange(groups * draws) + 0.5) / draws)
    return np.asarray(calls.take(taken).reshape(calls.shape))
