"""An excerpt as a picture and as sound that any browser plays."""

import io
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
import soxr
from PIL import Image
from scipy import fft, ndimage, signal

from calldensity.arrays import Floats
from calldensity.audio.decode import Excerpt, Samples
from calldensity.choices import check_within

_WIDTH, _HEIGHT = 1400, 450
_SHADES = 31  # more cannot be seen in noise, and make the file larger
# Nearly all birds and mammals but bats call below this.
_USUAL_HIGH_HZ = 12_000.0
# Browsers must play rates from 8 to 96 kHz.
_LOWEST_RATE, _HIGHEST_RATE = 8000, 48_000
_LONGEST_PLAYBACK_S = 1800
_WHITE_DB, _LEAST_BLACK_DB = 6.0, 32.0


@dataclass(frozen=True)
class Tuning:
    """How to show and play a clip. With `filtered`, only the band from `low` to `high` Hz is played."""

    low: float = 0.0
    high: float | None = None
    speed: float = 1.0
    filtered: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.low <= (np.inf if self.high is None else self.high - 1) or self.low == np.inf:
            raise ValueError(
                f"The frequency range must rise from 0 Hz or more; got {self.low} to {self.high}."
            )
        check_within(0.05, 32, speed=self.speed)

    def band(self, rate: int) -> tuple[float, float]:
        """The range that a recording at this rate can show."""
        usual = _USUAL_HIGH_HZ if self.low < _USUAL_HIGH_HZ / 2 else np.inf
        high = min(self.high or usual, rate / 2)
        if high < self.low + 1:
            raise ValueError(f"This recording stops at {rate / 2:g} Hz. Choose a lower frequency range.")
        return self.low, high


def rendered(excerpt: Excerpt, tuning: Tuning) -> dict[str, Any]:
    """All that the page needs to show and play it."""
    return {
        "window": [excerpt.start, excerpt.end],
        "duration": excerpt.duration,
        "band": tuning.band(excerpt.rate),
        "png": b64encode(as_png(spectrogram(excerpt, tuning))).decode(),
        "wav": b64encode(as_wav(excerpt, tuning)).decode(),
    }


def spectrogram(excerpt: Excerpt, tuning: Tuning) -> Floats:
    """Darkness from 0 to 1, by frequency (rising) and time, spanning the band and the excerpt exactly."""
    low, high = tuning.band(excerpt.rate)
    rate = min(excerpt.rate, int(2.5 * high) + 1)
    samples = _resample(excerpt.samples - excerpt.samples.mean(), excerpt.rate, rate)
    # A frame of this length blurs a sound over as many pixels in time as in frequency.
    seconds = 1.6 * np.sqrt(excerpt.duration / _WIDTH * _HEIGHT / (high - low))
    size = int(np.clip(seconds * rate, 16, 2**14))
    # Each column keeps the loudest of its frames, so that no click falls between two.
    frames = int(np.ceil(len(samples) / _WIDTH / (size / 2))) or 1
    centres = ((np.arange(_WIDTH * frames) + 0.5) * len(samples) / (_WIDTH * frames)).astype(np.int64)
    padded = np.pad(samples, (size // 2, size), mode="reflect" if len(samples) > 1 else "constant")
    windows = np.lib.stride_tricks.sliding_window_view(padded, size)
    taper, points = signal.windows.hann(size).astype(np.float32), fft.next_fast_len(2 * size, real=True)
    rows = np.rint((low + (np.arange(_HEIGHT) + 0.5) * (high - low) / _HEIGHT) * points / rate).astype(int)
    rows, columns = rows.clip(max=points // 2), []
    for part in np.array_split(centres.reshape(_WIDTH, frames), 20):
        size_by_bin = abs(fft.rfft(windows[part] * taper, points)).max(axis=1)
        columns.append(np.maximum.reduceat(size_by_bin[:, : rows[-1] + 1], rows, axis=1))
    level = 20 * np.log10(np.concatenate(columns).T.astype(np.float64) + 1e-12)
    # Measured from a smoothed noise floor, so that wind or surf does not black out the low frequencies.
    floor = ndimage.median_filter(np.quantile(level, 0.25, axis=1), _HEIGHT // 5, mode="nearest")
    level -= np.maximum(floor, max(np.quantile(floor, 0.75) - 25, level.max() - 90))[:, None]
    black = max(_LEAST_BLACK_DB, float(np.quantile(level, 0.999)))
    darkness: Floats = np.interp(level, [_WHITE_DB, black], [0, 1])
    return darkness


def as_png(darkness: Floats) -> bytes:
    stream = io.BytesIO()
    greys = 255 - np.rint(darkness[::-1] * _SHADES) * (255 / _SHADES)
    Image.fromarray(greys.round().astype(np.uint8)).save(stream, "png", compress_level=1)
    return stream.getvalue()


def as_wav(excerpt: Excerpt, tuning: Tuning) -> bytes:
    """At the wanted speed, and at one peak level whatever the recorder's gain was."""
    if excerpt.duration / tuning.speed > _LONGEST_PLAYBACK_S:
        raise ValueError(
            f"This clip would play for over {_LONGEST_PLAYBACK_S // 60} minutes. Raise the speed."
        )
    samples, nyquist = excerpt.samples - excerpt.samples.mean(), excerpt.rate / 2
    if tuning.filtered:
        low, high = tuning.band(excerpt.rate)
        if low > 0:
            samples = signal.sosfilt(signal.butter(6, low / nyquist, "highpass", output="sos"), samples)
        if high < nyquist:
            samples = signal.sosfilt(signal.butter(6, high / nyquist, "lowpass", output="sos"), samples)
    rate = int(np.clip(excerpt.rate * tuning.speed, _LOWEST_RATE, _HIGHEST_RATE))
    samples = _resample(samples.astype(np.float32), excerpt.rate * tuning.speed, rate)
    stream = io.BytesIO()
    soundfile.write(stream, 0.5 * samples / (abs(samples).max() or 1), rate, "PCM_16", format="WAV")
    return stream.getvalue()


def _resample(samples: Samples, rate: float, wanted: float) -> Samples:
    resampled: Samples = samples if rate == wanted else soxr.resample(samples, rate, wanted)
    return resampled if len(resampled) else np.zeros(1, np.float32)
