"""A clip's audio: its window, and a little context on each side."""

import math
from dataclasses import dataclass
from pathlib import Path

from calldensity.audio import Record, Recording
from calldensity.audio.decode import Samples

# 23 minutes at 48 kHz, or 3 minutes at 384 kHz.
MAX_SAMPLES = 2**26


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Mono audio at the recording's own rate. The window runs from `start` to `end` seconds into it."""

    samples: Samples
    rate: int
    start: float
    end: float

    @property
    def duration(self) -> float:
        return len(self.samples) / self.rate


def cut_excerpt(path: Path, start: float, end: float, *, context: float, channel: int | None) -> Excerpt:
    """The whole window, with context that stops at the file's ends and at the gaps of a duty cycle."""
    with Recording(path, channel=channel) as recording:
        rate, stretches = recording.header.rate, recording.header.stretches
        slack, length = 1 / rate, stretches[-1].offset + stretches[-1].duration
        touched = [s for s in stretches if s.offset + slack < end and start + slack < s.offset + s.duration]
        if not touched:
            raise ValueError(
                f"{path} is {length:g} s long, so it has no audio from {start:g} to {end:g} s. "
                "It may not be the recording that was scored."
            )
        first = round(max(start - context, touched[0].offset) * rate)
        last = round(min(end + context, touched[-1].offset + touched[-1].duration) * rate)
        if last - first > MAX_SAMPLES:
            raise ValueError(
                f"A clip of {(last - first) / rate:,.0f} s at {rate:,} Hz is too long: "
                f"the most at that rate is {MAX_SAMPLES / rate:,.0f} s."
            )
        samples = recording.read(Record(0.0, length), first, last, rate)
    return Excerpt(samples, rate, max(0.0, start - first / rate), min(end, last / rate) - first / rate)


def require_times(window: float) -> None:
    if math.isnan(window):
        raise ValueError(
            "These clips cannot be cut from audio, because their scores did not say how long a window is. "
            "Read the scores with file, start and end columns, or with window=, and draw again."
        )
