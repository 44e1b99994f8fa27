"""What a group's own scores suggest about its calls, before its labels are counted.

A group with many high scores may have many calls, or a noisier background. Each reading gives a hint: a
change to the log-odds of a call in every cell. The labels decide how far each hint is believed.
"""

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.stats import cells

# How much groups are expected to differ in abundance, in how high their calls score, and in how high and
# how widely their background scores.
_ABUNDANCE_ONLY = np.array([1.5, 0, 0, 0])
_EVERYTHING = np.array([1.5, 0.3, 0.35, 0.05])
# Score distributions are never exactly as modelled, so no group's scores count as more windows than this.
_TRUSTED_WINDOWS = 1500
_STEPS = 12


def score_hints(windows: Ints, chance: Floats) -> tuple[Floats, Floats]:
    """Two (groups, cells) hints, from the windows of each group and cell and the study's chance of a call.

    The first takes calls and background to score alike in every group. The second lets both differ.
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
