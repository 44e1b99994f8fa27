"""The generalized power-law (GPL) detector of Helble et al. 2012, as Allen et al. 2021 ran it on song.

A spectrogram here has a row for each frequency and a column for each snapshot, and is already raised to
the power gamma.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import rfft
from scipy.ndimage import binary_propagation

from calldensity.advice import option
from calldensity.arrays import Bools, Floats, Ints
from calldensity.audio.decode import Samples
from calldensity.choices import Pooling, check_choice, check_whole, check_within
from calldensity.detectors.plugins import EVENT_COLUMNS, SEGMENT_S, Scored, Spec, pool_frames

Spectrogram: TypeAlias = NDArray[np.floating]

# Rows are handled a few at a time, so that every step finds them in the processor's cache.
ROWS_AT_ONCE = 32
# A deviation of so many times its row's median is beyond noise, even in power.
NOISE_CEILING = 20.0


@dataclass(frozen=True)
class Preset:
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


def mark_calls(
    spectrogram: Spectrogram, constants: Preset, *, passes: int, missing: int, rng: np.random.Generator
) -> Floats:
    """Each call snapshot's statistic in the pass that found it, and zero for the others.

    Loud calls inflate the row norms and hide faint ones at the same frequencies. So each pass swaps the
    calls that it finds for quiet snapshots, and looks again.
    """
    values = statistic(spectrogram, constants.nu1, constants.nu2, missing=missing)
    marked = np.zeros_like(values)
    for number in range(1, passes + 1):
        fresh = np.where(marked > 0, 0, values)
        found = binary_propagation(fresh > constants.eta_thresh, mask=fresh > constants.eta_noise)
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


def _quiet_pool(spectrogram: Spectrogram, values: Floats, constants: Preset, missing: int) -> Spectrogram:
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
    events = np.flatnonzero(np.diff(bridged, prepend=False, append=False)).reshape(-1, 2)
    lengths = events[:, 1] - events[:, 0]
    kept: Ints = events[(lengths >= shortest) & (lengths <= longest)]
    return kept


RATE = 10_000
FRAME = 2048
HOP = 512
SNAPSHOTS = 1461
FRAMES_AT_ONCE = 64
# On noise the statistic grows as bins ** (1 - nu1). With fewer bins than this, white noise would pass
# Allen's thresholds, so they rise in step, up to the point where calls could no longer reach them.
SAFE_BINS = 150
LARGEST_RISE = 4
TAPER = np.hamming(FRAME).astype(np.float32)
PRESETS = {
    "allen": Preset(gamma=2.0, nu1=2.0, nu2=0.5, eta_noise=0.00501, eta_thresh=0.0794),
    "helble": Preset(gamma=1.0, nu1=1.0, nu2=2.0, eta_noise=2.07e-5, eta_thresh=2.62e-4),
}


class GPL:
    """Finds tonal sounds that come and go. It needs no training, and ignores the recorder's gain.

    A window's score pools the statistic of its snapshots, with zero for those outside any event.

    Parameters
    ----------
    preset
        The powers and thresholds of Allen et al. 2021 or of Helble et al. 2012.
    band
        The frequencies to search, in Hz.
    pooling
        How the snapshots of a window are combined.
    passes
        The most rounds of re-thresholding. 1 is a fixed threshold.
    min_duration, max_duration
        Events outside these lengths, in seconds, are dropped.
    gamma, nu1, nu2, eta_noise, eta_thresh
        Replace the preset's values. Other powers need other thresholds.
    seed
        Fixes the quiet snapshots that stand in for calls, so a segment always gets the same score.
    window, hop
        Seconds, at most 75. The statistic always comes from 75 s of audio where there is that much.
    species
        The name that the scores carry.
    """

    def __init__(
        self,
        *,
        preset: Literal["allen", "helble"] = "allen",
        band: tuple[float, float] = (150, 1800),
        pooling: Pooling = "mean",
        passes: int = 10,
        min_duration: float = 0.35,
        max_duration: float = SEGMENT_S,
        gamma: float | None = None,
        nu1: float | None = None,
        nu2: float | None = None,
        eta_noise: float | None = None,
        eta_thresh: float | None = None,
        seed: int = 0,
        window: float = SEGMENT_S,
        hop: float | None = None,
        species: str = "humpback",
    ) -> None:
        check_choice("pooling", pooling, get_args(Pooling))
        check_whole(1, 100, passes=passes)
        check_within(0, max_duration, min_duration=min_duration)
        if window > SEGMENT_S:
            raise ValueError(f"GPL's thresholds are for 75 s, so window cannot be {window}. Pool afterwards.")
        if np.shape(band) != (2,) or not 0 <= band[0] < band[1] <= RATE / 2:
            raise ValueError(f"band must be (low, high) within 0 to {RATE // 2} Hz, not {band!r}.")
        self.bins = slice(round(band[0] * FRAME / RATE), round(band[1] * FRAME / RATE) + 1)
        given = {"gamma": gamma, "nu1": nu1, "nu2": nu2, "eta_noise": eta_noise, "eta_thresh": eta_thresh}
        changes = {name: float(value) for name, value in given.items() if value is not None}
        self.constants = _constants(preset, changes, bins=self.bins.stop - self.bins.start)
        self.band = (float(band[0]), float(band[1]))
        self.pooling, self.passes, self.seed = pooling, int(passes), seed
        self.shortest, self.longest = min_duration * RATE / HOP, max_duration * RATE / HOP
        self.spec = Spec(
            name="gpl",
            rate=RATE,
            window=window,
            hop=window if hop is None else hop,
            species=(species,),
            band=self.band,
            shortest=1.0,
            settings=asdict(self.constants)
            | {"pooling": pooling, "passes": self.passes, "seed": seed}
            | {"min_duration": min_duration, "max_duration": max_duration},
        )

    def spectrogram(self, samples: Samples) -> Spectrogram:
        """Magnitudes to the power gamma, in arbitrary units: a row a frequency, a column a snapshot."""
        peak = max(samples.max(), -samples.min())
        taper = TAPER / np.float32(peak) if peak > 1e-30 else TAPER
        frames = sliding_window_view(samples, FRAME)[::HOP]
        result = np.empty((self.bins.stop - self.bins.start, len(frames)), np.float32)
        for first in range(0, len(frames), FRAMES_AT_ONCE):
            part = slice(first, first + FRAMES_AT_ONCE)
            result[:, part] = np.abs(rfft(frames[part] * taper)[:, self.bins]).T
        result **= self.constants.gamma
        return result

    def score(self, samples: Samples, windows: Ints) -> Scored:
        spectrogram = self.spectrogram(samples)
        missing = max(0, SNAPSHOTS - spectrogram.shape[1])
        rng = np.random.default_rng(self.seed)
        marked = mark_calls(spectrogram, self.constants, passes=self.passes, missing=missing, rng=rng)
        kept = np.zeros_like(marked)
        events = []
        for first, last in join_events(marked > 0, shortest=self.shortest, longest=self.longest):
            kept[first:last] = marked[first:last]
            start, end = (np.array([first, last]) * HOP + (FRAME - HOP) / 2) / RATE
            events.append((start, end, *self.band, marked[first:last].max()))
        scores = pool_frames(kept, windows, frame=FRAME, hop=HOP, pooling=self.pooling)
        return Scored(scores, np.array(events).reshape(-1, len(EVENT_COLUMNS)))


def _constants(preset: str, changes: dict[str, float], *, bins: int) -> Preset:
    check_choice("preset", preset, PRESETS)
    for name, value in changes.items():
        limit = {"gamma": 2, "nu1": 4, "nu2": 4}.get(name, math.inf)
        if not 0 < value <= limit:
            raise ValueError(f"{name} must be above 0 and at most {limit}, not {value}.")
    constants = PRESETS[preset]
    rise = max(1.0, SAFE_BINS / bins) ** (constants.nu1 - 1)
    if rise > LARGEST_RISE and "eta_thresh" not in changes:
        width = SAFE_BINS / LARGEST_RISE * RATE / FRAME
        raise ValueError(
            f"The {preset} preset needs a band {width:.0f} Hz wide. Use {option(preset='helble')}."
        )
    raised = {"eta_noise": constants.eta_noise * rise, "eta_thresh": constants.eta_thresh * rise}
    constants = replace(constants, **raised | changes)
    if constants.eta_noise > constants.eta_thresh:
        raise ValueError(f"eta_noise ({constants.eta_noise}) must not exceed eta_thresh.")
    return constants
