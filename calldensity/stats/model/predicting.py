"""From the posterior to counts of calls, and from the model to new data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse

from calldensity.arrays import Array, Floats, Ints, Mapper, Singles
from calldensity.stats.context import KINDS, LEADING, RIVALS
from calldensity.stats.counting import adder, binomial, matched_binomial
from calldensity.stats.model.density import NODE_SHARES, Density
from calldensity.stats.model.sampling import Approximation
from calldensity.stats.model.survey import Survey
from calldensity.stats.model.terms import Piece

_TRIES_IN_ALL = 400_000
_REPLICATES = 100  # of the counts of blocks
_NONE = np.empty(0, np.float32)


def states(density: Density) -> Singles:
    """(nodes, units, draws): the chance that a block is active, and so busy, if the species is present."""
    piece, chance = density.piece, density.before_answers(slice(None))[0][None]
    chance = chance if piece.terms is None else chance * NODE_SHARES
    if len(piece.taught):
        chance[:, piece.taught] = density.heard_active
    return np.asarray(chance)


class OpenRows:
    """A piece's open rows. A detection's chance is the same in any active block, so those are found once.

    Attributes
    ----------
    rows, row
        The rows whose chances differ, with the windows that each stands for, and each open row's among them.
    per_block
        What takes the (units, draws) blocks in some state to the windows of these rows in that state.
    """

    def __init__(self, piece: Piece) -> None:
        open, self.piece = piece.open, piece
        alike = piece.units.group[open.unit] * KINDS + open.kind - (open.kind % RIVALS == LEADING)
        apart = ~piece.detected(open) | open.odds.any(axis=1)
        _, first, self.row = np.unique(np.where(apart, -1 - np.arange(len(apart)), alike), True, True)
        self.rows = open.where(first)._replace(windows=np.bincount(self.row, open.windows, len(first)))
        self.group = piece.units.group[self.rows.unit]
        self.design = None if piece.terms is None else piece.design(self.rows)
        each = (open.windows / piece.units.blocks[open.unit]).astype(np.float32)
        self.per_block = sparse.csr_array((each, (self.row, open.unit)), (len(first), len(piece.units.group)))
        # Detections are counted apart, as their chances are far higher.
        self.total = adder(self.group * 2 + piece.detected(self.rows), 2 * len(piece.counts))

    def chances(self, density: Density) -> Singles:
        """(nodes, rows, draws): the chance of a call if the block is active."""
        if self.design is None:
            return np.ones((1, len(self.group), 1), np.float32)
        said = self.rows.odds[:, density.constants.version, None].astype(np.float32)
        chance = density.window_odds(self.design @ density.flat, self.rows.unit)
        if len(doubted := np.flatnonzero(said)):
            chance[:, doubted] *= np.exp(said[doubted])
        chance /= 1 + chance
        return chance

    def drawn(self, density: Density, rng: Generator) -> "Batch":
        piece, total, state, chances = self.piece, self.total, states(density), self.chances(density)
        mean, square = np.zeros((2, len(self.group), state.shape[2]), np.float32)
        blocks = _drawn_blocks(state, piece.units.blocks, rng)
        for in_state, chance in zip(blocks, chances, strict=True):
            expected = self.per_block @ in_state
            expected *= chance
            mean += expected
            expected *= chance
            square += expected
        counts = matched_binomial(total @ mean, total @ square, (total @ self.rows.windows)[:, None], rng)
        calls = counts[::2] + counts[1::2] + piece.heard_calls[:, None]
        # Labels of unknown origin teach nothing, and only bound the count. Without them, no draw is moved.
        calls = calls.clip(*(bound[:, None] for bound in piece.bounds))
        present = rng.random(calls.shape, np.float32) < density.present
        return Batch(density, calls, present, state, blocks, chances, mean, square)

    def summed(self, batch: "Batch", *, as_drawn: bool) -> Floats:
        """(open rows,): the chances of a call in all draws, with the states as drawn or else summed out."""
        units, unit = self.piece.units, self.piece.open.unit
        if as_drawn:
            states: Array = batch.blocks / units.blocks.clip(min=1)[:, None].astype(np.float32)
            states *= batch.present[units.group]
        else:
            states = batch.states * batch.density.present[units.group]
        nodes = zip(states, batch.chances, strict=True)
        return np.asarray(sum(np.einsum("rd,rd->r", s[unit], c[self.row]) for s, c in nodes), np.float64)


def _drawn_blocks(chance: Singles, blocks: Ints, rng: Generator) -> Singles:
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
    """Some draws of one piece: each group's `calls` if the species is `present`, with those that were heard.

    `blocks` are drawn from the `states`. Given them, `mean` and `square` sum the windows' `chances` in each
    of `OpenRows.rows`, and their squares.
    """

    density: Density
    calls: Ints
    present: Any
    states: Singles = _NONE
    blocks: Singles = _NONE
    chances: Singles = _NONE
    mean: Singles = _NONE
    square: Singles = _NONE


def simulate_counts(density: Density, rng: Generator, draws: Ints | slice = slice(None)) -> Ints:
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

    The same seed gives the same draws, so they are made again when needed and not kept. A `sketch` only
    guides a round: its chances need not add up to its few draws, so they are spared those draws' luck.
    """

    states: Sequence[tuple[Approximation, Approximation]]
    asked: int
    seed: int
    most_tries: int = 12
    sketch: bool = False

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

    def batches(self, number: int) -> Iterator[tuple[OpenRows, Iterator[Batch]]]:
        """Each piece of a species, with its draws in order."""
        effects = list(self.effects(number))

        def of(unheard: OpenRows) -> Iterator[Batch]:
            rng = self._stream(number, 1, unheard.piece)
            for state, own, places in effects:
                for density in state.densities(number, unheard.piece, own, places, self.tries, rng):
                    yield unheard.drawn(density, rng)

        return ((own, of(own)) for own in map(OpenRows, self.survey.species[number].pieces))

    def _stream(self, number: int, purpose: int, piece: Piece) -> Generator:
        """Each piece has its own, so that it can be drawn on any thread."""
        return Generator(np.random.PCG64([self.seed, number, purpose]).jumped(piece.first))

    def calls(self, number: int, *, by_group: bool = False, each: Mapper = map) -> Calls:
        levels = self.survey.species[number].windows.shape[1]
        jobs = [(*own, self._stream(number, 2, own[0].piece)) for own in self.batches(number)]
        pieces = each(lambda job: self._sums(*job, by_group=by_group, levels=levels), jobs)
        totals, if_present, chance, classes, *by_level = zip(*pieces, strict=True)
        mean, square, windows, heard = (
            np.vstack(own) if by_group else np.sum(own, axis=0) for own in by_level
        )
        rng = jobs[0][2]  # the first piece is done with its stream
        counted = (matched_binomial(mean, square, windows, rng) + heard).T
        counted = counted.reshape(self.draws, -1, levels) if by_group else counted
        replicates = np.sum(classes, axis=0).T
        return Calls(
            np.vstack(totals).T, np.vstack(if_present).T, counted, np.concatenate(chance), replicates
        )

    def _sums(
        self,
        unheard: OpenRows,
        batches: Iterator[Batch],
        rng: Generator,
        *,
        by_group: bool,
        levels: int,
    ) -> tuple[Array, ...]:
        """A piece's share of `Calls`. For its levels: what `matched_binomial` takes, and the yeses."""
        piece, parts, classes = unheard.piece, [], None
        size, chance = levels * (len(piece.counts) if by_group else 1), np.zeros(len(unheard.row))
        open, known = (
            piece.units.group[rows.unit] * levels * by_group + piece.level(rows.kind)
            for rows in (unheard.rows, piece.calls)
        )
        in_level = adder(open, size)
        for batch in batches:
            here = batch.present.astype(np.float32)[unheard.group]
            chance += unheard.summed(batch, as_drawn=not self.sketch) / self.draws
            in_levels = (in_level @ (own * here) for own in (batch.mean, batch.square))
            parts.append((batch.calls, batch.present, batch.density.present, *in_levels))
            if classes is None:
                some = np.arange(0 if self.sketch else _REPLICATES) % here.shape[1]
                classes = simulate_counts(batch.density, rng, some).sum(axis=0)
        calls, present, weight, mean, square = map(np.hstack, zip(*parts, strict=True))
        heard = np.bincount(known, piece.calls.windows, size).astype(np.int64)[:, None]
        by_level: tuple[Array, ...] = mean, square, (in_level @ unheard.rows.windows)[:, None], heard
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
