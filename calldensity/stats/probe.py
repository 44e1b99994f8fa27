"""A linear probe: the direction among many features in which one species' calls lie."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calldensity.arrays import Floats, Ints, Singles

_SHRINKAGE = 0.05
_DETECTION = 0.5  # what a typical detection is taken to be worth before any is heard
_PENALTIES = np.array([0.5, 2, 8, 32, 1e6])  # for each feature


@dataclass(frozen=True)
class Whitener:
    """Turns features into ones that are uncorrelated over the windows, with mean 0 and spread 1 or less."""

    mean: Floats
    matrix: Floats

    @classmethod
    def of(cls, sample: Singles) -> "Whitener":
        mean, spread = sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64)
        scale = np.divide(1, spread, out=np.zeros(len(mean)), where=spread > 1e-6 * np.abs(mean))
        standard = (sample - mean) * scale
        variances, axes = np.linalg.eigh(standard.T @ standard / len(sample))
        return cls(mean, scale[:, None] * axes / np.sqrt(variances + _SHRINKAGE + len(mean) / len(sample)))

    def __call__(self, values: Floats | Singles) -> Floats:
        return np.asarray((values - self.mean) @ self.matrix)

    def of_mean(self, sums: Floats) -> Floats:
        """From the sums of some windows' features, followed by their number. Zero for no window."""
        count = sums[..., -1:]
        return np.asarray(self(sums[..., :-1] / count.clip(min=1)) * (count > 0))


@dataclass(frozen=True)
class Probes:
    """A probe that points at the detections, and one that ridge regression corrects after each round.

    No window may vouch for itself. So a heard one has the values of `held_out`, (clips, probes), which the
    other clips give it, and a detection loses its `own_part`.
    """

    whiten: Whitener
    directions: Floats  # (features, probes), for features that are not whitened
    held_out: Floats
    weight: float  # of each detection

    @classmethod
    def learn(cls, whiten: Whitener, detected: Floats, heard: Floats, round: Ints) -> "Probes":
        """`detected` and the rows of `heard` are as in `of_mean`. A clip's `round` is negative for a no."""
        centre, clips = whiten.of_mean(detected), whiten.of_mean(heard)
        reach = _DETECTION / (centre @ centre + 4)
        directions, values = [reach * centre], [clips @ centre * reach]
        for last in np.unique(np.abs(round)):
            taught = np.abs(round) <= last
            surprise = (round[taught] > 0) - values[0][taught]
            left, sizes, right = np.linalg.svd(clips[taught], full_matrices=False)
            along = left.T @ surprise
            kept = sizes[:, None] ** 2 / (sizes[:, None] ** 2 + _PENALTIES * (len(centre) + 10))
            errors = (surprise[:, None] - left @ (kept * along[:, None])) / (1 - left**2 @ kept)
            best = np.argmin(np.square(errors).sum(axis=0))
            directions.append(directions[0] + right.T @ (kept[:, best] * along / sizes.clip(min=1e-12)))
            values.append(clips @ directions[-1])
            values[-1][taught] = values[0][taught] + surprise - errors[:, best]
        raw = whiten.matrix @ np.array(directions).T
        return cls(whiten, raw, np.array(values).T, float(reach / max(detected[-1], 1)))

    def own_part(self, detections: Singles) -> Floats:
        return np.asarray(self.weight * np.square(self.whiten(detections)).sum(axis=1, keepdims=True))


def project(values: Singles, species: Sequence[Probes]) -> list[Floats]:
    """Each species' (windows, probes) values."""
    directions = np.hstack([probes.directions for probes in species])
    ends = np.cumsum([probes.directions.shape[1] for probes in species])
    return np.hsplit((values - species[0].whiten.mean) @ directions, ends[:-1])
