"""Finding recordings, and what is known without decoding them: their length and when they were made."""

import io
import os
import re
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from calldensity.choices import AUDIO_TYPES, UNREAD_AUDIO

SAMPLE_BYTES = {"PCM_S8": 1, "PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
JOIN_WITHIN_S = 0.5
MP3_SLACK = 0.02
MP3_TAG_BYTES = 4096
MP3_WIDEST_RATIO = 40  # of two bit rates
# Writers that cannot seek back, such as a pipe, leave these in place of the audio's size.
UNKNOWN_SIZES = (0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF)
LONGEST_OGG_PAGE = 65_307
MOST_CHUNKS = 10_000
LARGEST_NOTE = 2**16
_GUANO_TIME = re.compile(rb"(?m)^ *Timestamp: *(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+ ?(?:Z|[+-][\d:]+))")
_AUDIOMOTH_COMMENT = re.compile(
    rb"Recorded at (\d\d:\d\d:\d\d)\S* (\d\d)/(\d\d)/(\d{4}) \(UTC([+-][\d:]+)?\)"
)
_SOUNDTRAP_TIME = re.compile(rb'SamplingStartTimeUTC="(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)')
LARGEST_HARP_CHUNK = 2**24
_ENDS_EARLY = "it is truncated: its audio ends before the length that it declares"


def find_audio(folder: str | os.PathLike[str]) -> list[Path]:
    """List the recordings in a folder and its subfolders, in sorted order; or the one that is given.

    Hidden files and folders are skipped, such as the ``._name.wav`` files that macOS leaves on a card.
    Links to folders are followed, and a folder that is reached twice is listed once.
    A recording of a type that cannot be read is listed too, unless it has been converted beside itself.
    """
    root = Path(folder).expanduser()
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder or recording at {root}.")
    found: list[Path] = []
    seen: set[Path] = set()
    for parent, folders, names in os.walk(root, onerror=_raise, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = [
            Path(parent, name) for name in names if name.lower().endswith(AUDIO_TYPES) and name[0] != "."
        ]
        converted = {path.stem for path in paths if path.suffix.lower() not in UNREAD_AUDIO}
        found += [
            path for path in paths if path.suffix.lower() not in UNREAD_AUDIO or path.stem not in converted
        ]
    return sorted(found)


def _raise(error: OSError) -> None:
    raise error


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
    underrated: bool = False  # an MP3 that the decoder takes for shorter than it is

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

    Raises ValueError if it is not audio, is empty or truncated, or has a HARP header that does not fit it.
    """
    if (suffix := Path(path).suffix.lower()) in UNREAD_AUDIO:
        raise ValueError(f"Cannot read {path}: {suffix} files are not read. Convert it to WAV or FLAC.")
    try:
        with Path(path).open("rb") as file:
            harp = _inspect_container(file)
        with soundfile.SoundFile(path) as sound:
            frames = _mp3_frames(path, sound.frames) if sound.format == "MP3" else sound.frames
            if not frames:
                raise ValueError("it holds no audio")
            if sound.format == "FLAC" and not _holds(sound, frames - 1):
                raise ValueError(_ENDS_EARLY)
            if harp is None and Path(path).name.lower().endswith((".x.wav", ".x.flac")):
                raise ValueError(
                    "it is named as a HARP file but has lost its record times. Compress the original with "
                    "`flac --keep-foreign-metadata`, or drop the .x from the name if it has no gaps"
                )
            if harp is None:
                whole = Record(0.0, frames / sound.samplerate)
                return Header(sound.samplerate, sound.channels, (whole,), underrated=frames > sound.frames)
            if sound.subtype not in SAMPLE_BYTES:
                raise ValueError(
                    f"it is a HARP file marked as {sound.subtype}, and such files may really hold "
                    "integers; convert it to integer PCM"
                )
            frame_bytes = SAMPLE_BYTES[sound.subtype] * sound.channels
            rate, records = parse_harp(harp, channels=sound.channels, frame_bytes=frame_bytes, frames=frames)
            return Header(rate, sound.channels, tuple(records))
    except soundfile.LibsndfileError as error:
        raise ValueError(f"Cannot read {path}: it is corrupt or not audio ({error.error_string})") from None
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}.") from None


def stated_starts(path: Path) -> dict[str, str]:
    """When the recorder says that it began, with its offset from UTC: by "guano", "comment" or "log"."""
    stated = {}
    with path.open("rb") as file:
        head = file.read(512)
        for name, length in _chunks(file, "little") if head[:4] == b"RIFF" else ():
            if name == b"guan" and (found := _GUANO_TIME.search(file.read(min(length, LARGEST_NOTE)))):
                stated["guano"] = found[1].decode()
    if found := _AUDIOMOTH_COMMENT.search(head):
        clock, day, month, year, offset = (part.decode() for part in found.groups(b"Z"))
        stated["comment"] = f"{year}-{month}-{day} {clock}{offset}"
    if (log := path.with_suffix(".log.xml")).is_file() and (
        found := _SOUNDTRAP_TIME.search(log.read_bytes())
    ):
        stated["log"] = found[1].decode() + "Z"
    return stated


def _holds(sound: soundfile.SoundFile, frame: int) -> bool:
    try:
        return bool(sound.seek(frame) == frame and len(sound.read(1)))
    except soundfile.LibsndfileError:
        return False


class Overstated(io.FileIO):
    """A file that claims to be larger. An MP3 decoder stops at the length that it guesses from that."""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if (offset, whence) == (0, os.SEEK_END):
            offset = MP3_WIDEST_RATIO * os.fstat(self.fileno()).st_size
        return super().seek(offset, whence)


def _mp3_frames(path: str | os.PathLike[str], guessed: int) -> int:
    """An MP3 need not declare its length. It is then as long as it decodes."""
    with Path(path).open("rb") as file, soundfile.SoundFile(file) as sound:
        reached = _holds(sound, guessed - 1)
        if reached and file.tell() >= (1 - MP3_SLACK) * Path(path).stat().st_size - MP3_TAG_BYTES:
            return guessed
    with Overstated(path) as larger, soundfile.SoundFile(larger) as sound:
        if sound.frames != guessed:
            return bisect_left(range(sound.frames), True, key=lambda frame: not _holds(sound, frame))
    if reached:
        raise ValueError("it holds more audio than its header declares; convert it to WAV or FLAC")
    raise ValueError(_ENDS_EARLY)


def _inspect_container(file: BinaryIO) -> bytes | None:
    """Refuse a file that holds less than it declares, and return its HARP chunk if it has one.

    libsndfile opens a truncated WAV, AIFF or OGG as if it were a shorter recording.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(4)
    if magic == b"fLaC":
        return _harp_in_flac(file)
    if magic == b"OggS":
        _require_last_ogg_page(file, size)
    if magic not in (b"RIFF", b"RF64", b"FORM"):
        return None
    harp, long_length = None, None
    for name, length in _chunks(file, "big" if magic == b"FORM" else "little"):
        if name == b"harp":
            harp = file.read(min(length, LARGEST_HARP_CHUNK))
        elif name == b"ds64":
            long_length = int.from_bytes(file.read(16)[8:], "little")
        elif name in (b"data", b"SSND"):
            declared, held = long_length or length, size - file.tell()
            if declared > held and (long_length is not None or length not in UNKNOWN_SIZES):
                raise ValueError(
                    f"it is truncated: it declares {declared:,} bytes of audio and holds {held:,}"
                )
            return harp
    raise ValueError("it is truncated or corrupt: no audio follows its header")


def _chunks(file: BinaryIO, order: Literal["little", "big"]) -> Iterator[tuple[bytes, int]]:
    position = 12
    for _ in range(MOST_CHUNKS):
        file.seek(position)
        head = file.read(8)
        if len(head) < 8:
            return
        length = int.from_bytes(head[4:], order)
        yield head[:4], length
        position += 8 + length + length % 2


def _harp_in_flac(file: BinaryIO) -> bytes | None:
    """``flac --keep-foreign-metadata`` stores each WAV chunk in an application block named "riff"."""
    for _ in range(MOST_CHUNKS):
        head = file.read(4)
        if len(head) < 4:
            break
        length, start = int.from_bytes(head[1:], "big"), file.tell()
        if head[0] & 0x7F == 2 and length >= 12 and file.read(12)[:8] == b"riffharp":
            return file.read(length - 12)
        if head[0] & 0x80:
            break
        file.seek(start + length)
    return None


def _require_last_ogg_page(file: BinaryIO, size: int) -> None:
    file.seek(max(0, size - 2 * LONGEST_OGG_PAGE))
    tail = file.read()
    page = len(tail)
    while (page := tail.rfind(b"OggS\0", 0, page)) >= 0:
        head = tail[page : page + 27]
        if len(head) == 27 and head[5] & 4:  # the end-of-stream flag
            body = page + 27 + head[26]
            if body + sum(tail[page + 27 : body]) <= len(tail):
                return
    raise ValueError("it is truncated: its last page is missing")


# The `harp` chunk of x.wav and x.flac files, which says when each record began.
PREAMBLE = 56
COUNT_AT = 36
RECORD_SIZE = 32
RECORD = struct.Struct("<6BHIIII")


def parse_harp(chunk: bytes, *, channels: int, frame_bytes: int, frames: int) -> tuple[int, list[Record]]:
    """Return the true sample rate and the records, checked against the audio that the file holds."""
    if len(chunk) < PREAMBLE:
        raise ValueError("its HARP header is cut short")
    version, count = chunk[0], int.from_bytes(chunk[COUNT_AT : COUNT_AT + 2], "little")
    # Version 2 adds a float for each channel to the preamble and to every record.
    extra = 4 * channels if version in (2, ord("2")) else 0
    first, stride = PREAMBLE + extra, RECORD_SIZE + extra
    if count == 0 or len(chunk) < first + count * stride:
        raise ValueError(f"its HARP header declares {count} records in {len(chunk)} bytes")

    fields = [RECORD.unpack_from(chunk, first + index * stride) for index in range(count)]
    origin, rate = fields[0][7], fields[0][10]
    records: list[Record] = []
    end = 0
    for number, (*clock, location, length, _, record_rate) in enumerate(fields, start=1):
        if length == 0:
            continue
        if record_rate != rate or rate == 0:
            raise ValueError(f"HARP record {number} has a sample rate of {record_rate} Hz, the first {rate}")
        start = (location - origin) // frame_bytes
        if start < end:
            raise ValueError(f"HARP record {number} overlaps the audio of the one before it")
        end = start + length // frame_bytes
        if end > frames:
            raise ValueError(
                f"it is truncated: HARP record {number} ends at sample {end:,}, and the audio at {frames:,}"
            )
        if end > start:
            records.append(Record(start / rate, (end - start) / rate, _time(clock, number)))
    if not records:
        raise ValueError("its HARP records are all empty")
    return rate, records


def _time(clock: list[int], number: int) -> datetime:
    year, month, day, hour, minute, second, milliseconds = clock
    try:
        whole = datetime(2000 + year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError as error:
        raise ValueError(f"HARP record {number} has an impossible time ({error})") from None
    return whole + timedelta(milliseconds=milliseconds)


def write_xwav(path: str | os.PathLike[str], records: Mapping[datetime, ArrayLike], rate: int) -> None:
    """Write mono records, keyed by their start times, as a 16-bit x.wav. It is meant for generated audio."""
    audio = [np.rint(np.clip(part, -1, 1) * 32767).astype("<i2").tobytes() for part in records.values()]
    chunk = bytearray(struct.pack(f"<B{COUNT_AT - 1}xH", 1, len(audio)).ljust(PREAMBLE, b"\0"))
    location = 52 + PREAMBLE + RECORD_SIZE * len(audio)
    for start, data in zip(records, audio, strict=True):
        year, *clock = start.utctimetuple()[:6]
        fields = RECORD.pack(year - 2000, *clock, start.microsecond // 1000, location, len(data), 0, rate)
        chunk += (fields + b"\1").ljust(RECORD_SIZE, b"\0")  # a gain of 1
        location += len(data)
    with Path(path).open("wb") as file:
        file.write(struct.pack("<4sI4s", b"RIFF", location - 8, b"WAVE"))
        file.write(struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16))
        file.write(struct.pack("<4sI", b"harp", len(chunk)) + chunk)
        file.write(struct.pack("<4sI", b"data", sum(map(len, audio))))
        file.writelines(audio)
