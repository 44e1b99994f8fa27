"""Finding, checking and decoding recordings, with the record times of HARP files."""

from calldensity.audio.decode import Recording
from calldensity.audio.header import Header, Record, find_audio, read_header, stated_starts, write_xwav

__all__ = ["Header", "Record", "Recording", "find_audio", "read_header", "stated_starts", "write_xwav"]
