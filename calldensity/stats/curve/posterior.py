"""Posterior draws of the chance of a call in every group and cell."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.stats.curve import terms
from calldensity.stats.curve.hints import score_hints
from calldensity.stats.curve.labels import Labels, curves_given, settle_unsure
from calldensity.stats.curve.prior import Prior
from calldensity.stats.curve.sampler import Sampler, Shared
from calldensity.stats.evidence import Evidence

CHAINS = 48
_WARM_UP = 16
_SWEEPS_PER_CURVE = 4
_PILOT_DRAWS = 200


@dataclass(frozen=True)
class _Draws:
    """(keys, draws) values for the sorted keys that the labels touch, and the prior's parameter for the rest."""

    keys: Ints
    values: Floats
    parameter: Floats

    def fill(self, first_key: int, fresh: Floats) -> Floats:
        start, stop = np.searchsorted(self.keys, [first_key, first_key + len(fresh)])
        fresh[self.keys[start:stop] - first_key] = self.values[start:stop]
        return fresh


@dataclass(frozen=True)
class Posterior:
    """The draws, kept small: effects that no label touches are redrawn on demand, the same each time."""

    curve: Floats  # (cells, draws)
    labels: Labels
    version: Ints  # (draws,): which reading of the unsure answers
    seed: int
    shared: list[tuple[Floats, Floats]] = field(default_factory=list)
    effects: list[tuple[terms.Term, _Draws]] = field(default_factory=list)
    occupancy: list[tuple[Ints, _Draws]] = field(default_factory=list)

    def chance(self, group: int) -> Floats:
        """(cells, draws): the chance that an unheard window of the group holds a call."""
        logit, draws = self.curve.copy(), len(self.version)
        for pattern, weight in self.shared:
            logit += pattern[group, :, None] * weight
        for number, (term, known) in enumerate(self.effects):
            level = int(term.level[group])
            fresh = _student(self.stream(1, number, level).random((term.bands, draws))) * known.parameter
            logit += known.fill(level * term.bands, fresh)[term.band] * term.shape[:, None]
        chance = 1 / (1 + np.exp(-logit.clip(-100, 100)))
        for number, (levels, known) in enumerate(self.occupancy):
            level = int(levels[group])
            present = self.stream(2, number, level).random((1, draws)) < known.parameter
            chance *= known.fill(level, present.astype(np.float64))
        return chance

    def stream(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])


def _student(uniform: Floats) -> Floats:
    """The quantile function of Student's t with four degrees of freedom, which has a closed form."""
    root = np.sqrt(4 * uniform * (1 - uniform)).clip(min=1e-9)
    return np.copysign(2 * np.sqrt(np.maximum(np.cos(np.arccos(root) / 3) / root - 1, 0)), uniform - 0.5)


def draw_posterior(
    evidence: Evidence, draws: int, prior: Prior, effort: int, rng: np.random.Generator
) -> Posterior:
    """Exact draws for one group. For several, Markov chains whose length grows with `effort`."""
    if len(evidence.windows) == 1:
        return _pooled(evidence, draws, CHAINS // 2 if evidence.unsure.any() else 1, prior, rng)
    sampler = _start(evidence, prior, rng)
    kept: list[list[Floats]] = []
    for sweep in range(-_WARM_UP * effort, -(-draws // CHAINS) * effort):
        sampler.move_groups()
        if sweep % _SWEEPS_PER_CURVE == 0:
            sampler.move_curve()
        if sweep >= 0 and sweep % effort == 0:
            state = [sampler.curve, sampler.weights]
            state += [array for e in sampler.effects for array in (e.values, e.scale)]
            state += [array.astype(np.float64) for o in sampler.occupancy for array in (o.present, o.share)]
            kept.append([array.copy() for array in state])
    stacked = (np.concatenate(arrays, axis=-1)[..., :draws] for arrays in zip(*kept, strict=True))
    curve, weights = next(stacked), next(stacked)
    return Posterior(
        curve,
        sampler.labels,
        np.arange(draws) % CHAINS,
        int(rng.integers(2**63)),
        [(part.pattern, weight) for part, weight in zip(sampler.shared, weights, strict=True)],
        [(e.term, _Draws(e.keys, next(stacked), next(stacked))) for e in sampler.effects],
        [(o.level, _Draws(o.keys, next(stacked), next(stacked))) for o in sampler.occupancy],
    )


def _pooled(
    evidence: Evidence, draws: int, versions: int, prior: Prior, rng: np.random.Generator
) -> Posterior:
    """One curve for all groups."""
    labels = settle_unsure(evidence, versions, rng)
    version = np.arange(draws) % versions
    offset, counted = np.zeros(labels.yes.shape), np.ones(labels.yes.shape, dtype=np.bool_)
    curve = curves_given(labels, evidence.windows.sum(axis=0), offset, counted, version, prior, rng)
    return Posterior(curve, labels, version, int(rng.integers(2**63)))


def _start(evidence: Evidence, prior: Prior, rng: np.random.Generator) -> Sampler:
    windows = evidence.windows.sum(axis=0)
    pilot = special.expit(_pooled(evidence, _PILOT_DRAWS, 1, prior, rng).curve).mean(axis=1)
    # Chains come in pairs that read the unsure answers alike, so that their agreement can be checked.
    labels = settle_unsure(evidence, CHAINS // 2, rng)
    labels = replace(labels, yes=labels.yes.repeat(2, axis=1), proven=labels.proven.repeat(2, axis=1))
    information = 0.7 * labels.heard * (pilot * (1 - pilot))[labels.cell]
    tilt = terms.tilt_shape(windows, np.bincount(labels.cell, information, len(windows)))
    levels = terms.groupings(evidence.factors)
    everywhere = np.ones(evidence.windows.shape)
    shared = [
        Shared(everywhere, 0, prior.level_spread, 0),
        Shared(everywhere * tilt, 0, prior.tilt_spread, 1),
    ]
    shared += [Shared(hint, 0.35, 0.35, 0) for hint in score_hints(evidence.windows, pilot)]
    departures = terms.departures(levels, windows, tilt, prior)
    return Sampler(labels, windows, shared, departures, levels, information, prior, rng)
