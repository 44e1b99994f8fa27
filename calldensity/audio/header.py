"""How long a recording is, and when each part of it was made."""

import os
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import BinaryIO

import soundfile

from calldensity.audio.containers import inspect_container
from calldensity.audio.harp import parse_harp

SAMPLE_BYTES = {"PCM_S8": 1, "PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
JOIN_WITHIN_S = 0.5
MP3_SLACK = 0.02
MP3_TAG_BYTES = 4096


@dataclass(frozen=True)
class Record:
    """Audio recorded without a break: seconds into the file, length, and UTC start time if stored."""

    offset: float
    duration: float
    time: datetime | None = None


@dataclass(frozen=True)
class Header:
    """A recording's format and its records. A HARP file has many records, any other file one."""

    rate: int
    channels: int
    records: tuple[Record, ...]

    @property
    def duration(self) -> float:
        """Seconds recorded. The off periods of a duty cycle do not count."""
        return sum(round(record.duration * self.rate) for record in self.records) / self.rate

    @property
    def stretches(self) -> tuple[Record, ...]:
        """The records, joined wherever the recorder ran on from one into the next."""
        joined = [self.records[0]]
        for record in self.records[1:]:
            last = joined[-1]
            packed = abs(record.offset - last.offset - last.duration) < 0.5 / self.rate
            # Measured from the stretch's start, so that small jumps cannot add up to a wrong time.
            elapsed = (record.time - last.time).total_seconds() if record.time and last.time else 0.0
            if packed and abs(elapsed - last.duration) < min(JOIN_WITHIN_S, record.duration / 10):
                joined[-1] = Record(last.offset, last.duration + record.duration, last.time)
            else:
                joined.append(record)
        return tuple(joined)

    def time_at(self, offset: float) -> datetime | None:
        """The UTC time at so many seconds into the file's audio, if the file stores times."""
        index = bisect_right(self.records, offset + 0.5 / self.rate, key=lambda record: record.offset)
        record = self.records[max(0, index - 1)]
        return record.time and record.time + timedelta(seconds=offset - record.offset)


def read_header(path: str | os.PathLike[str]) -> Header:
    """Read a recording's length, format and HARP record times, without decoding its audio.

    Raises
    ------
    ValueError
        If the file is not audio, is empty, is truncated, or has a HARP header that does not fit it.
    OSError
        If the file cannot be opened.
    """
    try:
        with Path(path).open("rb") as file:
            harp = inspect_container(file)
        with soundfile.SoundFile(path) as sound:
            frames = _count_frames(sound)
            if sound.format == "MP3":
                with Path(path).open("rb") as file:
                    _require_whole_mp3(file, frames)
            if harp is None and Path(path).name.lower().endswith((".x.wav", ".x.flac")):
                raise ValueError(
                    "it is named as a HARP file but has lost its record times. Compress the original with "
                    "`flac --keep-foreign-metadata`, or drop the .x from the name if it has no gaps"
                )
            if harp is None:
                return Header(sound.samplerate, sound.channels, (Record(0.0, frames / sound.samplerate),))
            if sound.subtype not in SAMPLE_BYTES:
                raise ValueError(
                    f"it is a HARP file marked as {sound.subtype}, and such files may really hold "
                    "integers; convert it to integer PCM"
                )
            frame_bytes = SAMPLE_BYTES[sound.subtype] * sound.channels
            rate, records = parse_harp(harp, channels=sound.channels, frame_bytes=frame_bytes, frames=frames)
            return Header(rate, sound.channels, tuple(Record(a / rate, n / rate, t) for a, n, t in records))
    except soundfile.LibsndfileError as error:
        raise ValueError(f"Cannot read {path}: it is corrupt or not audio ({error.error_string})") from None
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}.") from None


def _count_frames(sound: soundfile.SoundFile) -> int:
    frames: int = sound.frames
    if frames == 0:
        raise ValueError("it holds no audio")
    if sound.format not in ("FLAC", "MP3") or _holds(sound, frames - 1):
        return frames
    # An MP3 need not declare its length, and the decoder's guess from its size can be a little high.
    least = int(frames * (1 - MP3_SLACK))
    if sound.format == "MP3" and _holds(sound, least):
        return bisect_left(range(frames), True, least, key=lambda frame: not _holds(sound, frame))
    raise ValueError("it is truncated: its audio ends before the length that it declares")


def _holds(sound: soundfile.SoundFile, frame: int) -> bool:
    try:
        return bool(sound.seek(frame) == frame and len(sound.read(1)))
    except soundfile.LibsndfileError:
        return False


def _require_whole_mp3(file: BinaryIO, frames: int) -> None:
    """At a variable bit rate the guess can be far too low, and the decoder stops where it guessed."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    with soundfile.SoundFile(file) as sound:
        _holds(sound, frames - 1)
        if size - file.tell() > MP3_SLACK * size + MP3_TAG_BYTES:
            raise ValueError("it holds more audio than its header declares; convert it to WAV or FLAC")
