"""What a group's own scores suggest about its calls, before its labels are counted.

A group with many high scores may have many calls, or a noisier background. Each reading gives a hint: a
change to the log-odds of a call in every cell. The labels decide how far each hint is believed.
"""

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.stats.curve import cells

_ABUNDANCE = np.linspace(-5, 4, 19)
_SHIFTS = np.linspace(-1.5, 1.5, 21)
# Score distributions are never exactly as modelled, so no group's scores count as more windows than this.
_TRUSTED_WINDOWS = 500


def score_hints(windows: Ints, chance: Floats) -> Floats:
    """(2, groups, cells) hints, from the windows of each group and cell and the study's chance of a call.

    The first takes calls and background to score alike in every group. The second lets the group's background
    score higher or lower than the study's.
    """
    total = windows.sum(axis=0) + 1e-3
    chance = chance.clip(1e-6, 1 - 1e-3)
    calls, background = total * chance, total * (1 - chance)
    position = cells.positions(windows.sum(axis=0))
    counts = windows / (1 + windows.sum(axis=1, keepdims=True) / _TRUSTED_WINDOWS)
    hints = []
    for shifts in (np.zeros(1), _SHIFTS):
        abundance, shift = (axis.reshape(-1, 1) for axis in np.meshgrid(_ABUNDANCE, shifts))
        tilt = np.exp(shift * position)
        tilt /= (tilt @ background)[:, None] / background.sum()
        mixture = calls * np.exp(abundance) + background * tilt
        fit = counts @ np.log(mixture / mixture.sum(axis=1, keepdims=True)).T
        belief = special.softmax(fit - ((abundance / 1.5) ** 2 + (shift / 0.5) ** 2).T / 2, axis=1)
        hints.append(belief @ (abundance - np.log(tilt)))
    return np.array(hints)
