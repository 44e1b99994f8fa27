"""OpenSoundscape's predictions: every window, a column for each class, NaN where audio was unreadable."""

from functools import partial

from calldensity.scores.formats.base import Format
from calldensity.scores.formats.plain import convert_wide

OPENSOUNDSCAPE = Format(
    "opensoundscape",
    (("file", "start_time", "end_time"),),
    partial(convert_wide, least=1, blank_is_unreadable=True),
    listing="all",
)
