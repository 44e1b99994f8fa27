"""What the decoder does not tell: where a file's HARP chunk is, and whether the file was cut short.

libsndfile opens a truncated WAV, AIFF or OGG as if it were a shorter recording.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO, Literal

# Writers that cannot seek back, such as a pipe, leave these in place of the audio's size.
UNKNOWN_SIZES = (0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF)
LONGEST_OGG_PAGE = 65_307
MOST_CHUNKS = 10_000
LARGEST_HARP_CHUNK = 2**24


def inspect_container(file: BinaryIO) -> bytes | None:
    """Refuse a file that holds less than it declares, and return its HARP chunk if it has one."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(4)
    if magic in (b"RIFF", b"RF64"):
        return _inspect_wav(file, size)
    if magic == b"fLaC":
        return _harp_in_flac(file)
    if magic == b"FORM":
        for name, length in _chunks(file, "big"):
            if name == b"SSND":
                _require(length, size - file.tell())
                break
    if magic == b"OggS":
        _require_last_ogg_page(file, size)
    return None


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


def _inspect_wav(file: BinaryIO, size: int) -> bytes | None:
    harp, long_length = None, None
    for name, length in _chunks(file, "little"):
        if name == b"harp":
            harp = file.read(min(length, LARGEST_HARP_CHUNK))
        elif name == b"ds64":
            long_length = int.from_bytes(file.read(16)[8:], "little")
        elif name == b"data":
            if long_length is not None or length not in UNKNOWN_SIZES:
                _require(long_length or length, size - file.tell())
            return harp
    raise ValueError("it is truncated or corrupt: no audio follows its header")


def _require(declared: int, present: int) -> None:
    if declared > present:
        raise ValueError(f"it is truncated: it declares {declared:,} bytes of audio and holds {present:,}")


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
