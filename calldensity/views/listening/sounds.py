"""What a listener sees and hears: clips and example calls, wherever they are, as picture and sound."""

import io
import re
import threading
import time
from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import soundfile
import soxr
from PIL import Image
from scipy import fft, ndimage, signal

from calldensity.arrays import Floats
from calldensity.audio import find_audio
from calldensity.audio.decode import Excerpt, Samples, cut_excerpt
from calldensity.choices import check_within
from calldensity.display import some_of
from calldensity.files import make_subfolder, write_durably
from calldensity.review.clips import require_times
from calldensity.review.origin import locate_recordings
from calldensity.review.review import Review
from calldensity.scores import folded
from calldensity.scores.groups import only_in_sheet

REFERENCES = "references"
_STARRED = "starred.txt"
_LEAST_LONGEST_S = 15.0
_IMPLIED = " Only the deployment sheet says that it exists. If it was never made, correct the sheet."
_CONTEXT_SHARE, _LEAST_CONTEXT_S, _MOST_CONTEXT_S = 1 / 3, 0.5, 5.0
# Searching a large disk is slow, so the next search waits this many times as long as the last one took.
_REST = 10


class Window(NamedTuple):
    file: str
    start: float
    end: float
    block: int = -1  # needed only to tell where and when


class Row(NamedTuple):
    """One question: is this species in this window?"""

    clip: str
    species: str
    window: Window


def as_rows(clips: pd.DataFrame) -> list[Row]:
    windows = map(Window, *(clips[name].tolist() for name in Window._fields))
    return list(map(Row, clips["clip"].tolist(), clips["species"].tolist(), windows))


class Sounds:
    """The recordings of a review's clips, as far as they are `found`, and `examples` by species."""

    def __init__(self, review: Review, channel: int | None, references: str | PathLike[str] | None) -> None:
        require_times(review.window)
        self.review, self._lock, self._rested = review, threading.RLock(), 0.0
        self._channel = review.origin.channel() if channel is None else channel
        self.context = min(max(review.window * _CONTEXT_SHARE, _LEAST_CONTEXT_S), _MOST_CONTEXT_S)
        self.found: dict[str, Path] = {}
        self._own = review.origin.folder and review.origin.folder / REFERENCES
        self.examples, self.notices = _examples(review.species, self._own, references)

    def look(self, audio: str | PathLike[str] | None = None) -> None:
        """What was found earlier is kept, so that disks can be shown one after another."""
        with self._lock:
            began = time.monotonic()
            self.found = self.found | locate_recordings(self.review, audio)
            self._rested = time.monotonic() + _REST * (time.monotonic() - began)

    def excerpt(self, window: Window | Path, context: float) -> Excerpt:
        """A window with this many seconds around it, or the start of an example."""
        if isinstance(window, Path):
            return cut_excerpt(window, 0, max(_LEAST_LONGEST_S, self.review.window), context=0, channel=None)
        if not self._is_there(window.file):
            with self._lock:
                if time.monotonic() > self._rested:  # a disk may have been connected since
                    self.look()
        if not self._is_there(window.file):
            blocks = self.review.blocks
            raise FileNotFoundError(
                f"The recording {window.file} was not found. It may have moved, or be on a disk that is not "
                "connected." + _IMPLIED * bool((blocks["file"][only_in_sheet(blocks)] == window.file).any())
            )
        path = self.found[window.file]
        return cut_excerpt(path, window.start, window.end, context=context, channel=self._channel)

    def source(self, window: Window) -> str:
        """Where and when a clip was recorded."""
        block = self.review.blocks.iloc[window.block].dropna()
        known = [f"{block['site']}"] if "site" in block else []
        known += [f"{block['time']:%Y-%m-%d, hour %H}"] if "time" in block else []
        return ", ".join([*known, window.file, f"{window.start:.10g} to {window.end:.10g} s"])

    def _is_there(self, file: str) -> bool:
        return file in self.found and self.found[file].is_file()

    def starred(self) -> list[str]:
        stars = self._own and self._own / _STARRED
        return stars.read_text("ascii", "replace").split() if stars and stars.is_file() else []

    def star(self, clip: str, wanted: bool) -> None:
        with self._lock:
            if self._own and (clip in (clips := self.starred())) != wanted:
                clips = [*clips, clip] if wanted else [other for other in clips if other != clip]
                make_subfolder(self._own)
                write_durably(self._own / _STARRED, "".join(f"{starred}\n" for starred in clips).encode())


def _examples(
    species: Sequence[str], usual: Path | None, given: str | PathLike[str] | None
) -> tuple[dict[str, list[Path]], list[str]]:
    """Each species' files, and a notice of those that are no species'."""
    root = usual if given is None else Path(given).expanduser().absolute()
    files: dict[str, list[Path]] = defaultdict(list)
    # A name starts and ends where words do, but may have its own words run together.
    names = {name: re.compile(rf"\b{' ?'.join(_words(name).replace(' ', ''))}\b") for name in species}
    for path in find_audio(root) if root and root.is_dir() else ():
        named = _words(str(path.relative_to(root or "").with_suffix("")))
        fitting = [name for name, words in names.items() if (found := words.search(named)) and found[0]]
        # The longest name wins: a Great Horned Owl's file is not the Horned Owl's.
        files[max(fitting, key=len, default="")].append(path)
    strays = [path.name for path in files.pop("", [])]
    rule = f"named for a species of this review, as in '{species[0]} 1.wav', or in a folder that is."
    if given is not None and not files:
        raise FileNotFoundError(f"No audio file in {given} is {rule}")
    return files, [f"Not used as examples: {some_of(strays)}. An example is {rule}"] * bool(strays)


def _words(name: str) -> str:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", folded(parted).replace("'", "")))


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
