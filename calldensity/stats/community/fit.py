"""Fit the community model, and work out each window's chance of a call."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from calldensity.arrays import Floats, Singles
from calldensity.stats import hamiltonian
from calldensity.stats.community.posterior import MIDDLE, Posterior, Reading, expit, features
from calldensity.stats.community.prior import BLOCK, PLACE
from calldensity.stats.community.units import Counted, Outcome, Species, SurveyLayout

_CHAINS = 8
_FEW_PARAMETERS = 1500
_VALUES_AT_ONCE = 1_000_000
_WIDEST = 60_000  # parameters times chains: wider arrays gain nothing
_TURNS_APART = 12  # copies of a chain need some turns to differ


class Length(NamedTuple):
    """How long each chain runs."""

    warm_up: int
    kept: int  # by each of the usual number of chains
    leaps: int

    @property
    def turns(self) -> int:
        return self.warm_up + self.kept


THOROUGH, BRIEF = Length(17, 48, 10), Length(11, 6, 8)


class Chances(NamedTuple):
    """(parts, units or rows; draws): the chance of each state, given the answers and the state above it.

    `overlooked` is that of each place's dark part if no detection there is a call, and `doubted_call` that
    of each set of `DoubtedClips`.
    """

    present: Singles
    overlooked: Singles
    active: Singles
    call: Singles
    doubted_call: Singles


@dataclass(frozen=True)
class CommunityFit:
    """Draws of the parameters. What follows from them is worked out on demand, the same each time."""

    community: Sequence[Species]
    posterior: Posterior
    points: Singles
    last: hamiltonian.Chains
    seed: int

    @property
    def chains(self) -> int:
        return len(self.last.size)

    def chances(self, number: int, repeats: int = 1) -> Generator[Chances, None, None]:
        """One species' chances, some draws at a time. Each draw of the parameters serves `repeats` times."""
        species, rng = self.community[number], np.random.default_rng([self.seed, number])
        tables, draws = features(species), np.tile(np.arange(self.points.shape[1]), repeats)
        for part in np.array_split(
            draws, min(len(draws), 1 + len(draws) * len(species.unit) // _VALUES_AT_ONCE)
        ):
            yield _chances(
                self.posterior,
                number,
                species,
                tables,
                self.points[:, part],
                Reading.of(part, self.chains),
                rng,
            )

    def probability(self, number: int) -> Floats:
        """(rows,): the mean chance that an unheard window holds a call."""
        species = self.community[number]
        part = species.part[species.unit]
        totals = [
            (chances.present[part] * chances.active[species.unit] * chances.call).sum(
                axis=1, dtype=np.float64
            )
            for chances in self.chances(number)
        ]
        return np.asarray(np.sum(totals, axis=0) / self.points.shape[1])

    def first(self, draws: int) -> "CommunityFit":
        return replace(self, points=self.points[:, :draws])

    @property
    def work(self) -> tuple[int, int]:
        """What one more draw costs to sample, and to count, in units that each take about 25 ns."""
        return THOROUGH.leaps * len(self.points), sum(len(own.unit) for own in self.community)

    def turns_for(self, draws: int) -> tuple[int, int]:
        """The turns that bring the draws up to so many, and how many copies of each chain share them.

        In a small model a step costs little more for many chains than for few.
        """
        turns = max(-(-(draws - self.points.shape[1]) // self.chains), 0)
        copies = max(min(_WIDEST // self.last.point.size, turns // _TURNS_APART), 1)
        return -(-turns // copies), copies

    def continued(self, draws: int, rng: np.random.Generator, tick: Callable[[], object]) -> "CommunityFit":
        """With at least so many draws."""
        turns, copies = self.turns_for(draws)
        if not turns:
            return self
        reading = Reading.of(np.arange(self.chains * copies), self.chains)
        point, size = np.tile(self.last.point, copies), np.tile(self.last.size, copies)
        chains = replace(self.last, density=partial(self.posterior, reading=reading), point=point, size=size)
        more, _ = chains.run(0, turns, THOROUGH.leaps, rng, tick)
        return replace(self, points=np.hstack([self.points, more]))


def fit_community(
    counted: Sequence[Counted],
    layout: SurveyLayout,
    length: Length,
    rng: np.random.Generator,
    tick: Callable[[], object] = lambda: None,
) -> CommunityFit:
    """Fit all species at once. `tick` is called after each of the chains' `length.turns`.

    Some features sum up what a place's detections amount to, which only the answers can say. So two quick
    fits come first, and each refines the features of the next.
    """
    community = [Species(species, layout) for species in counted]
    mode = np.empty(0, np.float32)
    for refine in (_refine_suggestions, _refine_activity, None):
        posterior = Posterior(community)
        density = partial(posterior, reading=MIDDLE)
        mode = hamiltonian.find_mode(density, np.resize(mode, posterior.parameters), posterior.size)
        if refine:
            refine(community, posterior, mode[:, None])
    metric = hamiltonian.Metric.at(density, mode, posterior.dense, posterior.colour)
    # In a small model a step costs the same for many chains as for few, so more chains take fewer turns.
    more = max(1, length.kept // 16) if posterior.parameters < _FEW_PARAMETERS else 1
    chains, length = _CHAINS * more, length._replace(kept=-(-length.kept // more))
    start = mode[:, None] + metric.move(rng.standard_normal((len(mode), chains), dtype=np.float32))
    start[posterior.size :] = 0
    # At the mode the departures are too small to show how firmly they hold their scales.
    typical = hamiltonian.Metric.at(density, start[:, 0].copy(), 0, posterior.scale_colour)
    metric.spread[posterior.size :] = typical.spread[posterior.size :]
    density = partial(posterior, reading=Reading.of(np.arange(chains), chains))
    points, last = hamiltonian.Chains.at(density, metric, start).run(*length, rng, tick)
    return CommunityFit(community, posterior, points, last, int(rng.integers(2**63)))


def _refine_suggestions(community: Sequence[Species], posterior: Posterior, mode: Singles) -> None:
    """What each block's detections suggest by themselves, now that some like them have been heard."""
    for number, species in enumerate(community):
        table = features(species, slice(0))[1]
        table[:, list(BLOCK).index("activity")] = 0
        species.suggestion = (table @ posterior.coefficients(number, mode)[1])[:, 0].astype(np.float64)


def _refine_activity(community: Sequence[Species], posterior: Posterior, mode: Singles) -> None:
    """What was nearly missed tells how much was missed, as in Good and Turing's estimate.

    A species that many places show in just one block is overlooked at others. One that many blocks show in
    just one detection calls in blocks that have none.
    """
    once, never = np.zeros((2, len(community)))
    singles, blocks = np.zeros((2, len(community), community[0].places))
    for number, species in enumerate(community):
        chances = _chances(posterior, number, species, features(species), mode, MIDDLE, None)
        active = chances.active[:, 0].astype(np.float64).clip(max=1 - 1e-5) * species.detected
        present, none = chances.present[: species.places, 0], np.exp(species.by_place(np.log1p(-active)))
        species.active, species.found = species.by_place(active), (present * (1 - none)).clip(max=0.999)
        once[number] = present @ (none * species.by_place(active / (1 - active)))
        never[number] = (1 - species.found).sum()
        singles[number] = present * species.by_place(active * (species.summary["detections"] < 1.5))
        blocks[number] = present * species.active
    usual, usually_single = (once.sum() + 0.5) / (never.sum() + 10), (singles.sum() + 3) / (blocks.sum() + 10)
    for number, species in enumerate(community):
        species.overlooked = (once[number] + 1) / (never[number] + 1 / usual)
        own = (singles[number].sum() + 4 * usually_single) / (blocks[number].sum() + 4)
        species.singles = (singles[number] + 8 * own) / (blocks[number] + 8)


def _chances(
    posterior: Posterior,
    number: int,
    species: Species,
    tables: Sequence[Singles],
    points: Singles,
    reading: Reading,
    rng: np.random.Generator | None,
) -> Chances:
    logits, answered = posterior.logits(number, species, tables, points, rng), posterior.answered[number]
    parts, units, rows = answered.index
    states = answered.answers.states([a[at] for a, at in zip(logits, answered.index, strict=True)], reading)
    logits[0][parts], logits[1][units] = states.present, states.active
    present, active, call = map(expit, logits)
    overlooked = expit(logits[0] - tables[0][:, [list(PLACE).index("dark, found")]])
    proven = species.unit[species.certain(Outcome.YES, Outcome.KNOWN_YES) > 0]
    present[species.part[proven]] = overlooked[species.part[proven]] = active[proven] = 1
    doubts = answered.answers.doubts
    doubted_call = expit(logits[2][rows[doubts.row]] + doubts.read(reading))
    return Chances(present, overlooked[species.places :], active, call, doubted_call)
