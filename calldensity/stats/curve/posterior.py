"""Posterior draws of the chance of a call in every group and cell."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from calldensity.arrays import Bools, Floats, Ints
from calldensity.stats.curve import terms
from calldensity.stats.curve.hints import score_hints
from calldensity.stats.curve.labels import Labels, Totals, curves_given, settle_unsure, sure_labels
from calldensity.stats.curve.prior import Prior
from calldensity.stats.curve.sampler import Sampler
from calldensity.stats.curve.state import Shared
from calldensity.stats.evidence import Evidence

_VERSIONS = 20
CHAINS = 2 * _VERSIONS  # two chains read the unsure answers alike, so that their agreement can be checked
_WARM_UP = 14
_SWEEPS_PER_CURVE = 5
_STUDENT = special.stdtrit(terms.TAILS, (np.arange(4096) + 0.5) / 4096)  # quicker to look up than to draw
_PILOT_DRAWS = 200


@dataclass(frozen=True)
class _Draws:
    """(keys, draws) values for the sorted keys that labels touch, and the prior's parameter for others."""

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
    possible: Bools  # (draws,): whether the species is in the study at all
    seed: int
    shared: list[tuple[Floats, Floats]] = field(default_factory=list)
    effects: list[tuple[terms.Term, _Draws]] = field(default_factory=list)
    occupancy: list[tuple[Ints, _Draws]] = field(default_factory=list)

    def chance(self, group: int) -> Floats:
        """(cells, draws): the chance that an unheard window of the group holds a call."""
        draws = len(self.version)
        # Each departure is a pattern over the cells times a row of draws, so one product adds them all.
        patterns = [pattern[group, :, None] for pattern, _ in self.shared]
        rows = [weight[None] for _, weight in self.shared]
        for number, (term, known) in enumerate(self.effects):
            level = int(term.level[group])
            quantile = self.stream(1, number, level).integers(len(_STUDENT), size=(term.bands, draws))
            patterns.append(term.patterns)
            rows.append(known.fill(level * term.bands, _STUDENT.take(quantile) * known.parameter))
        logit = self.curve + np.hstack(patterns) @ np.vstack(rows) if rows else self.curve
        present = self.possible.astype(np.float64)
        for number, (levels, known) in enumerate(self.occupancy):
            level = int(levels[group])
            fresh = self.stream(2, number, level).random((1, draws)) < known.parameter
            present *= known.fill(level, fresh.astype(np.float64))[0]
        return np.asarray(present / (1 + np.exp(np.minimum(-logit, 80, dtype=np.float32))))

    def stream(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])


def draw_posterior(
    evidence: Evidence, draws: int, prior: Prior, effort: int, rng: np.random.Generator
) -> Posterior:
    """Exact draws for one group. For several, Markov chains whose length grows with `effort`."""
    if not (evidence.yes.any() or evidence.chosen_yes.any()):
        prior = replace(prior, lean=prior.silent_lean)
    windows, labels = evidence.windows.sum(axis=0), sure_labels(evidence)
    if evidence.unsure.any():
        sure = special.expit(_one_curve(labels, windows, _VERSIONS, prior, rng).curve)
        labels = settle_unsure(evidence, sure, rng)
    if len(evidence.windows) == 1:
        return _one_curve(labels, windows, draws, prior, rng)
    sampler = _start(evidence, labels, prior, rng)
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
    version = np.arange(draws) % CHAINS
    curve += prior.misfit * sampler.level_error() * rng.standard_normal(draws)
    return Posterior(
        curve,
        sampler.labels,
        version,
        _possible(sampler.labels, version, prior, rng),
        int(rng.integers(2**63)),
        [(part.pattern, weight) for part, weight in zip(sampler.shared, weights, strict=True)],
        [(e.term, _Draws(e.keys, next(stacked), next(stacked))) for e in sampler.effects],
        [(o.level, _Draws(o.keys, next(stacked), next(stacked))) for o in sampler.occupancy],
    )


def _one_curve(
    labels: Labels, windows: Ints, draws: int, prior: Prior, rng: np.random.Generator
) -> Posterior:
    version = np.arange(draws) % labels.yes.shape[1]
    offset, counted = np.zeros(labels.yes.shape), np.ones(labels.yes.shape, dtype=np.bool_)
    curve = curves_given(labels, windows, offset, counted, version, prior, rng)
    return Posterior(curve, labels, version, _possible(labels, version, prior, rng), int(rng.integers(2**63)))


def _possible(labels: Labels, version: Ints, prior: Prior, rng: np.random.Generator) -> Bools:
    """Without a yes, a fixed share of the draws has no call at all.

    No amount of silence tells an absent species from one too rare to have been met. If this share grew with
    the listening, the upper bound would fall faster than the listening justifies.
    """
    proven: Bools = labels.proven.sum(axis=0)[version] > 0
    return proven | (rng.permutation(len(version)) >= prior.absent * len(version))


def _start(evidence: Evidence, labels: Labels, prior: Prior, rng: np.random.Generator) -> Sampler:
    windows = evidence.windows.sum(axis=0)
    pilot = special.expit(_one_curve(labels, windows, _PILOT_DRAWS, prior, rng).curve).mean(axis=1)
    copies = CHAINS // labels.yes.shape[1]
    labels = replace(
        labels, yes=labels.yes.repeat(copies, axis=1), proven=labels.proven.repeat(copies, axis=1)
    )
    information = 0.7 * labels.heard * (pilot * (1 - pilot))[labels.cell]
    tilt = terms.tilt_shape(windows, Totals(labels.cell, len(windows))(information))
    levels = terms.groupings(evidence.factors)
    everywhere = np.ones(evidence.windows.shape)
    shared = [
        Shared(everywhere, 0, prior.level_spread, 0),
        Shared(everywhere * tilt, 0, prior.tilt_spread, 1),
    ]
    hints = score_hints(evidence.windows, pilot)
    shared += [Shared(h, w, prior.hint_spread, 0) for h, w in zip(hints, prior.hint_weights, strict=True)]
    departures = terms.departures(levels, windows, tilt, prior)
    # Under complete silence, absence is a matter for the whole study; see `_possible`.
    occupied = levels if labels.proven.any() else []
    return Sampler(labels, windows, shared, departures, occupied, information, prior, rng)
