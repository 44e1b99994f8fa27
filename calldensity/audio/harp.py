"""The ``harp`` chunk of x.wav and x.flac files, which says when each record began."""

import os
import struct
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

PREAMBLE = 56
COUNT_AT = 36
RECORD_SIZE = 32
RECORD = struct.Struct("<6BHIIII")


class HarpRecord(NamedTuple):
    first_frame: int
    frames: int
    time: datetime


def parse_harp(chunk: bytes, *, channels: int, frame_bytes: int, frames: int) -> tuple[int, list[HarpRecord]]:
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
    records: list[HarpRecord] = []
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
            records.append(HarpRecord(start, end - start, _time(clock, number)))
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
