"""How groups depart from the study's curve, and the Markov chains that sample that.

All chains move at once, so the last axis of every array of theirs is the chain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats import cells
from calldensity.stats.counting import adder
from calldensity.stats.curve.path import Labels, curves_given
from calldensity.stats.curve.prior import Prior

TAILS = 4  # degrees of freedom of every departure: an odd group is allowed to be very odd
_BAND = 1.0


@dataclass(frozen=True)
class Term:
    """One effect for each level of a grouping and band of cells.

    A group's log-odds in a cell change by ``effect[level[group], band[cell]] * shape[cell]``.
    """

    level: Ints
    band: Ints
    shape: Floats
    spread: float

    @cached_property
    def bands(self) -> int:
        return int(self.band.max()) + 1

    @cached_property
    def patterns(self) -> Floats:
        """(cells, bands): what each effect of a level adds to the log-odds."""
        return np.eye(self.bands)[self.band] * self.shape[:, None]


def groupings(factors: Ints) -> list[Ints]:
    """Each distinct way to divide the groups, coarsest first: by every factor, and one by one."""
    found: list[Ints] = []
    for column in (*factors.T, np.arange(len(factors))):
        level = np.unique(column, return_inverse=True)[1]
        if level.any() and not any(_same_division(level, other) for other in found):
            found.append(level)
    return sorted(found, key=np.max)


def _same_division(one: Ints, other: Ints) -> bool:
    return bool(one.max() == other.max() == len(np.unique(one * len(one) + other)) - 1)


def tilt_shape(windows: Ints, information: Floats) -> Floats:
    """The rank scale, centred where the labels say most, so that a tilt leaves the level alone."""
    position = cells.positions(windows)
    return np.asarray(position - np.average(position, weights=information + 1e-9 * (windows + 1))).clip(
        -2.5, 2.5
    )


def departures(levels: list[Ints], windows: Ints, tilt: Floats, prior: Prior) -> list[Term]:
    """A level, a tilt and a set of bands for each grouping. Together they vary as much as one would alone."""
    whole = np.zeros(len(windows), dtype=np.int64)
    flat = np.ones(len(windows))
    wide = cells.are_wide(windows)
    band = np.where(
        wide, -2 - np.arange(len(windows)), np.floor(cells.positions(windows) / _BAND).clip(min=-1)
    )
    band = np.unique(band, return_inverse=True)[1]
    terms = []
    for level in levels:
        part = len(levels) ** -0.5 * (1 + (prior.few_groups / (level.max() + 1)) ** 2)
        terms.append(Term(level, whole, flat, part * prior.level_spread))
        terms.append(Term(level, whole, tilt, part * prior.tilt_spread))
        terms.append(Term(level, band, np.where(wide, 2.0, 1.0), part * prior.band_spread))
    return terms


# How much groups are expected to differ in abundance, in how high their calls score, and in how high and
# how widely their background scores.
_ABUNDANCE_ONLY = np.array([1.5, 0, 0, 0])
_EVERYTHING = np.array([1.5, 0.3, 0.35, 0.05])
# Score distributions are never exactly as modelled, so no group's scores count as more windows than this.
_TRUSTED_WINDOWS = 1500
_STEPS = 12


def score_hints(windows: Ints, chance: Floats) -> tuple[Floats, Floats]:
    """Two (groups, cells) hints, from the windows of each group and cell and the study's chance of a call.

    Many high scores may mean many calls, or a noisier background. The first hint takes calls and background
    to score alike in every group, and the second lets both differ. The labels decide how far to believe each.
    """
    return _hint(windows, chance, _ABUNDANCE_ONLY), _hint(windows, chance, _EVERYTHING)


def _hint(windows: Ints, chance: Floats, spreads: Floats) -> Floats:
    """Fit each group's scores as a mixture of the study's calls and background, by Fisher scoring."""
    total = windows.sum(axis=0) + 1e-3
    chance = chance.clip(1e-6, 1 - 1e-3)
    calls, background = total * chance, total * (1 - chance)
    rank, none = cells.positions(windows.sum(axis=0)), np.zeros(len(total))
    on_calls = np.column_stack([none + 1, rank - np.average(rank, weights=calls), none, none]) * spreads
    on_background = np.column_stack([none, none, rank, np.minimum(rank**2, 9)])
    on_background = (on_background - np.average(on_background, axis=0, weights=background)) * spreads
    counts = windows / (1 + windows.sum(axis=1, keepdims=True) / _TRUSTED_WINDOWS)

    fitted = np.zeros((len(windows), len(spreads)))
    for _ in range(_STEPS):
        called = calls * np.exp(fitted @ on_calls.T)
        mixture = called + background * np.exp(fitted @ on_background.T)
        slope = on_background + (called / mixture)[:, :, None] * (on_calls - on_background)
        mixture /= mixture.sum(axis=1, keepdims=True)
        slope -= mixture[:, None] @ slope
        # The larger of the seen and the expected counts keeps a step from overshooting.
        weight = np.maximum(counts, counts.sum(axis=1, keepdims=True) * mixture)
        curvature = (slope * weight[:, :, None]).mT @ slope + np.eye(len(spreads))
        fitted += np.linalg.solve(curvature, slope.mT @ counts[:, :, None] - fitted[:, :, None])[..., 0].clip(
            -1, 1
        )
    return np.asarray(fitted @ (on_calls - on_background).T).clip(-6, 6)


SCALE_DOUBT = 0.4  # the prior standard deviation of a term's log scale


@dataclass(frozen=True)
class Shared:
    """A (groups, cells) pattern of log-odds with one normal coefficient for the whole study."""

    pattern: Floats
    mean: float
    spread: float
    rival: int  # the term that could explain the same labels


class Effects:
    """The effects of one term that touch a label, and their common scale."""

    def __init__(self, term: Term, labels: Labels, information: Floats, rng: np.random.Generator) -> None:
        chains = labels.yes.shape[1]
        key = term.level[labels.group] * term.bands + term.band[labels.cell]
        self.term = term
        self.keys, self.index = np.unique(key, return_inverse=True)
        self.total = adder(self.index, len(self.keys))
        self.shape = term.shape[labels.cell, None]
        self.information: Floats = np.asarray(self.total @ (information * self.shape**2))
        self.scale: Floats = term.spread * np.exp(SCALE_DOUBT / 2 * rng.standard_normal(chains))
        self.values = rng.standard_normal((len(self.keys), chains)) / np.sqrt(self.precision())

    def precision(self) -> Floats:
        return self.information + self.scale**-2

    def on_rows(self, values: Floats) -> Floats:
        return values[self.index] * self.shape

    def log_prior(self, values: Floats, scale: Floats) -> Floats:
        return -(TAILS + 1) / 2 * np.log(1 + values**2 / (TAILS * scale**2), dtype=np.float32)

    def log_scale_prior(self, scale: Floats) -> Floats:
        return -((np.log(scale / self.term.spread) / SCALE_DOUBT) ** 2) / 2


class Occupancy:
    """Whether the species is present at each level of one grouping that has a label or a proof."""

    def __init__(self, level: Ints, labels: Labels) -> None:
        proven = adder(level, level.max() + 1) @ labels.proven > 0
        self.level = level
        self.keys = np.union1d(level[labels.group], np.flatnonzero(proven.any(axis=1)))
        self.index = np.searchsorted(self.keys, level[labels.group])
        self.total = adder(self.index, len(self.keys))
        self.proven = proven[self.keys]
        self.present = np.ones_like(self.proven)
        self.share = np.full(labels.yes.shape[1], 0.7)


def _softplus(logit: Floats) -> Floats:
    """Minus the log chance of a no. Single precision is several times quicker, and ample."""
    return np.asarray(np.maximum(logit, 0) + np.log(1 + np.exp(-np.abs(logit), dtype=np.float32)))


class Sampler:
    """The curve is drawn exactly given the rest, and the rest by Metropolis steps given the curve."""

    def __init__(
        self,
        labels: Labels,
        windows: Ints,
        shared: list[Shared],
        terms: list[Term],
        levels: list[Ints],
        information: Floats,
        prior: Prior,
        rng: np.random.Generator,
    ) -> None:
        self.labels, self.windows, self.shared, self.prior, self.rng = labels, windows, shared, prior, rng
        self.chains = labels.yes.shape[1]
        self.information = information[:, None]
        self.effects = [Effects(term, labels, self.information, rng) for term in terms]
        self.occupancy = [Occupancy(level, labels) for level in levels]
        self.patterns = np.array([part.pattern[labels.group, labels.cell] for part in shared]).T
        self.weights = np.array([rng.normal(part.mean, part.spread / 2, self.chains) for part in shared])
        self.curve = np.zeros((len(windows), self.chains))
        self.logit = self.patterns @ self.weights + sum(e.on_rows(e.values) for e in self.effects)
        self.yes = labels.yes.astype(np.float64)
        self.counted = np.ones(labels.yes.shape, dtype=np.bool_)
        self.heard = labels.heard[:, None] * np.ones(self.chains)
        self.move_curve()

    def move_curve(self) -> None:
        offset = self.logit - self.curve[self.labels.cell]
        chains = np.arange(self.chains)
        self.curve = curves_given(
            self.labels, self.windows, offset, self.counted, chains, self.prior, self.rng
        )
        self.logit = offset + self.curve[self.labels.cell]
        self.fit = self._fit(self.logit)

    def move_groups(self) -> None:
        for effects in self.effects:
            self._move_effects(effects)
            self._move_scale(effects)
        for which in range(len(self.shared)):
            self._move_weight(which)
        for occupancy in self.occupancy:
            self._move_occupancy(occupancy)

    def level_error(self) -> float:
        """The standard error with which the labels fix the overall log-odds, all else being known."""
        chance = special.expit(self.logit)
        return float((1 + (self.heard * chance * (1 - chance)).sum() / self.chains) ** -0.5)

    def _fit(self, logit: Floats) -> Floats:
        fit = self.yes * logit - self.heard * _softplus(logit)
        return fit + self.labels.doubted.gain(logit) * self.counted if self.labels.doubted else fit

    def _accepted(self, gain: Floats) -> Bools:
        return gain > -self.rng.standard_exponential(gain.shape)

    def _step(self, precision: Floats) -> Floats:
        return self.rng.uniform(-3.8, 3.8, precision.shape) / np.sqrt(precision)

    def _try_on_chains(self, change: Floats, prior_gain: Floats) -> Bools:
        fit = self._fit(self.logit + change)
        accepted = self._accepted((fit - self.fit).sum(axis=0) + prior_gain)
        self.logit += change * accepted
        self.fit += (fit - self.fit) * accepted
        return accepted

    def _move_effects(self, e: Effects) -> None:
        step = self._step(e.precision())
        change = e.on_rows(step)
        gain = self._fit(self.logit + change) - self.fit
        prior_gain = e.log_prior(e.values + step, e.scale) - e.log_prior(e.values, e.scale)
        accepted = self._accepted(e.total @ gain + prior_gain)
        e.values += step * accepted
        self.logit += change * accepted[e.index]
        self.fit += gain * accepted[e.index]

    def _move_scale(self, e: Effects) -> None:
        """Twice: alone, which suits well-known effects, and with the effects, which suits the others."""
        factor = np.exp(self._step(np.full(self.chains, len(e.keys) + SCALE_DOUBT**-2)))
        gain = (e.log_prior(e.values, e.scale * factor) - e.log_prior(e.values, e.scale)).sum(axis=0)
        gain += (
            e.log_scale_prior(e.scale * factor) - e.log_scale_prior(e.scale) - len(e.keys) * np.log(factor)
        )
        e.scale = np.where(self._accepted(gain), e.scale * factor, e.scale)

        factor = np.exp(self._step(np.full(self.chains, e.information.sum() * e.term.spread**2 / 2 + 3)))
        gain = e.log_scale_prior(e.scale * factor) - e.log_scale_prior(e.scale)
        factor[~self._try_on_chains(e.on_rows(e.values * (factor - 1)), gain)] = 1
        e.values *= factor
        e.scale *= factor

    def _move_weight(self, which: int) -> None:
        """The rival term gives way as the weight moves, or neither could move far."""
        part, pattern, weight = self.shared[which], self.patterns[:, which, None], self.weights[which]
        e = self.effects[part.rival]
        give = np.asarray(e.total @ (self.information * pattern * e.shape)) / e.precision()
        net = pattern - e.on_rows(give)
        step = self._step((self.information * net * pattern).sum(axis=0) + part.spread**-2)
        gain = (e.log_prior(e.values - give * step, e.scale) - e.log_prior(e.values, e.scale)).sum(axis=0)
        gain -= step * (weight - part.mean + step / 2) / part.spread**2
        step *= self._try_on_chains(net * step, gain)
        weight += step
        e.values -= give * step

    def _move_occupancy(self, o: Occupancy) -> None:
        elsewhere = np.ones_like(self.counted)
        for other in self.occupancy:
            if other is not o:
                elsewhere &= other.present[other.index]
        heard = self.labels.heard[:, None]
        silence = o.total @ (heard * elsewhere * _softplus(self.logit))
        if self.labels.doubted:
            silence -= o.total @ (elsewhere * self.labels.doubted.gain(self.logit))
        chance = special.expit(special.logit(o.share) - silence)
        o.present = o.proven | (self.rng.random(chance.shape) < chance)
        # The share occupied has a Beta(2, 1) prior, capped so that an unheard group is never certain.
        count = o.present.sum(axis=0)
        share = self.rng.beta(2 + count, 1 + len(o.keys) - count)
        o.share = np.minimum(share, self.prior.most_occupied)
        self.counted = elsewhere & o.present[o.index]
        self.heard = (heard * self.counted).astype(np.float64)
        self.fit = self._fit(self.logit)
