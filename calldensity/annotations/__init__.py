"""Tables of where the calls are, and how they meet windows and recordings."""

from calldensity.annotations.overlap import calls_of, match_recordings, overlaps
from calldensity.annotations.reading import Annotations, read_annotations, read_file_table
from calldensity.scores import folded

__all__ = [
    "Annotations",
    "calls_of",
    "folded",
    "match_recordings",
    "overlaps",
    "read_annotations",
    "read_file_table",
]
