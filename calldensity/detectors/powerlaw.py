"""The generalized power-law statistic and its iterative re-thresholding (Helble et al. 2012).

A spectrogram here has a row for each frequency and a column for each snapshot, and is already raised to
the power gamma.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calldensity.arrays import Bools, Floats, Ints

Spectrogram: TypeAlias = NDArray[np.floating]

# Rows are handled a few at a time, so that every step finds them in the processor's cache.
ROWS_AT_ONCE = 32
# A deviation of so many times its row's median is beyond noise, even in power.
NOISE_CEILING = 20.0


@dataclass(frozen=True)
class Constants:
    """The powers and thresholds. Thresholds mean nothing with other powers."""

    gamma: float
    nu1: float
    nu2: float
    eta_noise: float
    eta_thresh: float


def noise_mean(spectrogram: Spectrogram) -> Floats:
    """The mean of the tightest half of each row's values.

    Examples
    --------
    >>> noise_mean(np.array([[1.0, 4.0, 5.0, 30.0]]))
    array([4.5])
    """
    ordered = np.sort(spectrogram, axis=1)
    count = ordered.shape[1]
    half = max(1, count // 2)
    starts = (ordered[:, half - 1 :] - ordered[:, : count - half + 1]).argmin(axis=1)
    tightest = np.array([row[start : start + half] for row, start in zip(ordered, starts, strict=True)])
    means: Floats = tightest.mean(axis=1, dtype=np.float64)
    return means


def statistic(spectrogram: Spectrogram, nu1: float, nu2: float, *, missing: int = 0) -> Floats:
    """The test statistic T of each snapshot.

    With D the distance from the noise mean, ``sum(a**(2 nu1) * b**(2 nu2))`` is a weighted sum of one
    power of D, so neither a nor b is formed. ``missing`` is the number of snapshots by which the
    spectrogram falls short of the length that the thresholds are for; they are taken to be background.
    """
    total, column_norms = np.zeros((2, spectrogram.shape[1]))
    for first in range(0, len(spectrogram), ROWS_AT_ONCE):
        rows = spectrogram[first : first + ROWS_AT_ONCE]
        distance = rows.astype(np.float64)
        distance -= noise_mean(rows)[:, None]
        squares = distance * distance
        column_norms += squares.sum(axis=0)
        row_norms = squares.sum(axis=1)
        if missing:
            ceiling = NOISE_CEILING**2 * np.median(squares, axis=1, keepdims=True)
            row_norms += missing * np.minimum(squares, ceiling).mean(axis=1)
        total += np.einsum("k,kj->j", _inverse_power(row_norms, nu2), _power(distance, squares, nu1 + nu2))
    weighted: Floats = total * _inverse_power(column_norms, nu1)
    return weighted


def _power(distance: Floats, squares: Floats, exponent: float) -> Floats:
    """``squares ** exponent``, by multiplication for the published powers. It overwrites ``distance``."""
    if exponent == 2.5:
        np.abs(distance, out=distance)
        distance *= squares
    elif exponent == 3:
        np.square(squares, out=distance)
    else:
        return squares**exponent
    distance *= squares
    return distance


def _inverse_power(norms: Floats, exponent: float) -> Floats:
    powers = norms**exponent
    inverse: Floats = np.divide(1, powers, out=np.zeros_like(norms), where=powers > np.finfo(float).tiny)
    return inverse


def runs(mask: Bools) -> Ints:
    """The first index of each run of True, and the index after its last, one row a run."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def mark_calls(
    spectrogram: Spectrogram, constants: Constants, *, passes: int, missing: int, rng: np.random.Generator
) -> Floats:
    """Each call snapshot's statistic in the pass that found it, and zero for the others.

    Loud calls inflate the row norms and hide faint ones at the same frequencies. So each pass swaps the
    calls that it finds for quiet snapshots, and looks again.
    """
    values = statistic(spectrogram, constants.nu1, constants.nu2, missing=missing)
    marked = np.zeros_like(values)
    for number in range(1, passes + 1):
        found = _new_calls(np.where(marked > 0, 0, values), constants)
        marked[found] = values[found]
        if number == passes or not found.any():
            break
        if number == 1:
            quiet = _quiet_pool(spectrogram, values, constants, missing)
            if not quiet.size:
                break
            spectrogram = spectrogram.copy()
        spectrogram[:, found] = quiet[:, rng.integers(quiet.shape[1], size=found.sum())]
        values = statistic(spectrogram, constants.nu1, constants.nu2, missing=missing)
    return marked


def _new_calls(values: Floats, constants: Constants) -> Bools:
    found = np.zeros(len(values), dtype=bool)
    spans = runs(values > constants.eta_noise)
    peaks = np.concatenate([[0], np.cumsum(values > constants.eta_thresh)])
    for first, last in spans[peaks[spans[:, 1]] > peaks[spans[:, 0]]]:
        found[first:last] = True
    return found


def _quiet_pool(spectrogram: Spectrogram, values: Floats, constants: Constants, missing: int) -> Spectrogram:
    quiet = np.compress(values < constants.eta_noise, spectrogram, axis=1)
    if not quiet.size:
        return quiet
    scale = (quiet.shape[1] / (len(values) + missing)) ** constants.nu2
    alone = scale * statistic(quiet, constants.nu1, constants.nu2)
    return np.compress(alone <= constants.eta_thresh, quiet, axis=1)


def join_events(marked: Bools, *, shortest: float, longest: float) -> Ints:
    """Runs of call snapshots, joined across gaps of one, and kept if their length is within the limits.

    Examples
    --------
    >>> join_events(np.array([1, 1, 0, 1, 0, 0, 1], dtype=bool), shortest=2, longest=9)
    array([[0, 4]])
    """
    bridged = marked.copy()
    bridged[1:-1] |= marked[:-2] & marked[2:]
    events = runs(bridged)
    lengths = events[:, 1] - events[:, 0]
    kept: Ints = events[(lengths >= shortest) & (lengths <= longest)]
    return kept
