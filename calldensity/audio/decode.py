"""Decoding any part of a recording, at any sample rate, with memory for that part alone."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from calldensity.audio.header import Overstated, Record, read_header

Samples: TypeAlias = NDArray[np.float32]

BLOCK_FRAMES = 2**20
# After a seek, an MP3 decoder needs several frames of history before its output is right.
MP3_LEAD_IN = 2**14
# The resampling filter reaches about 100 samples, at the lower of the two rates, each way.
FILTER_REACH = 256


class Recording:
    """One channel of an open recording, to be used in a ``with`` block.

    Channels are counted from 1, as in Raven, and None averages them.
    """

    def __init__(self, path: str | os.PathLike[str], *, channel: int | None = 1) -> None:
        self.path = path
        self.header = read_header(path)
        if channel is not None and not 1 <= channel <= self.header.channels:
            raise ValueError(
                f"{path} has no channel {channel}: it has {self.header.channels}, counted from 1."
            )
        self.channel = channel
        self._file = Overstated(path) if self.header.underrated else None
        self._sound = soundfile.SoundFile(self._file or path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sound.close()
        if self._file:
            self._file.close()

    def read(self, stretch: Record, first: int, last: int, rate: int) -> Samples:
        """Return samples ``first`` up to ``last`` of a stretch, counted at ``rate``.

        They are the samples that resampling the whole stretch would give, so parts fit together with
        no seam, and no audio from across a duty-cycle gap leaks in.
        """
        native = self.header.rate
        origin, length = round(stretch.offset * native), round(stretch.duration * native)
        if rate == native:
            return self._decode(origin + first, origin + min(last, length))
        reach = math.ceil(FILTER_REACH * rate / min(rate, native))
        # Start on a sample that both rates share, or the output would be shifted by a fraction.
        period = rate // math.gcd(rate, native)
        begin = max(0, first - reach) // period * period
        end = min(length, math.ceil((last + reach) * native / rate))
        decoded = self._decode(origin + begin * native // rate, origin + end)
        samples: Samples = soxr.resample(decoded, native, rate)
        return samples[first - begin : last - begin]

    def _decode(self, first: int, last: int) -> Samples:
        samples = np.empty(last - first, np.float32)
        for start in range(first, last, BLOCK_FRAMES):
            part = samples[start - first : start - first + BLOCK_FRAMES]
            block = self._block(start, len(part))
            part[:] = block.mean(axis=1) if self.channel is None else block[:, self.channel - 1]
        if self._sound.subtype == "PCM_16":
            samples *= 2.0**-15
        elif not np.isfinite(samples).all():
            raise ValueError(f"Cannot read {self.path}: it is corrupt, with samples that are not numbers.")
        return samples

    def _block(self, start: int, frames: int) -> NDArray[np.float32 | np.int16]:
        lead_in = min(start, MP3_LEAD_IN) if self._sound.format == "MP3" else 0
        # NumPy scales integers several times faster than libsndfile does.
        dtype = "int16" if self._sound.subtype == "PCM_16" else "float32"
        try:
            self._sound.seek(start - lead_in)
            block: Samples = self._sound.read(lead_in + frames, dtype, always_2d=True)[lead_in:]
            if len(block) == frames:
                return block
        except soundfile.LibsndfileError:
            pass
        raise ValueError(
            f"Cannot read {self.path}: it is corrupt or truncated between "
            f"{start / self.header.rate:.0f} s and {(start + frames) / self.header.rate:.0f} s."
        )


# 23 minutes at 48 kHz, or 3 minutes at 384 kHz.
MAX_SAMPLES = 2**26


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Mono audio with a full scale of 1. The window runs from `start` to `end` seconds into it."""

    samples: Samples
    rate: int
    start: float
    end: float

    @property
    def duration(self) -> float:
        return len(self.samples) / self.rate


def cut_excerpt(
    path: Path, start: float, end: float, *, context: float = 0, channel: int | None = 1, rate: int = 0
) -> Excerpt:
    """The whole window, with context that stops at the file's ends and at the gaps of a duty cycle."""
    with Recording(path, channel=channel) as recording:
        header, rate = recording.header, rate or recording.header.rate
        slack, stretches = 1 / header.rate, header.stretches
        touched = [s for s in stretches if s.offset + slack < end and start + slack < s.offset + s.duration]
        if not touched:
            raise ValueError(
                f"{path} is {header.duration:g} s long, so it has no audio from {start:g} to {end:g} s. "
                "It may not be the recording that was scored."
            )
        span = Record(touched[0].offset, touched[-1].offset + touched[-1].duration - touched[0].offset)
        start, end = start - span.offset, end - span.offset
        first, last = round(max(start - context, 0) * rate), round(min(end + context, span.duration) * rate)
        if last - first > MAX_SAMPLES:
            raise ValueError(
                f"A clip of {(last - first) / rate:,.0f} s at {rate:,} Hz is too long: "
                f"the most at that rate is {MAX_SAMPLES / rate:,.0f} s."
            )
        samples = recording.read(span, first, last, rate)
    return Excerpt(samples, rate, max(0.0, start - first / rate), min(end, last / rate) - first / rate)
