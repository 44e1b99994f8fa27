"""The choices and defaults that the library and the command line share.

The command line's help reads them, so this module imports nothing heavy.
"""

from typing import Any, Literal, TypeAlias

# Scores
Pooling: TypeAlias = Literal["mean", "max"]

# Reviews and estimates
Design: TypeAlias = Literal["auto", "log", "uniform"]
Method: TypeAlias = Literal["community", "curve", "beta", "bin_rate", "mixture", "ensemble"]
Chosen: TypeAlias = Literal["unknown", "by_score"]

# Simulations
NoiseShape: TypeAlias = Literal["normal", "heavy", "skewed"]
Unannotated: TypeAlias = Literal["refuse", "silent", "skip"]
PAPER_NOISE = 0.37
STAND_IN_AUC = 0.9

# The humpback network
Compression: TypeAlias = Literal["pcen", "log", "root"]
NETWORKS: dict[str, dict[str, Any]] = {"small": {"width": 8, "blocks": (1, 1, 1, 1)}, "paper": {}}

# Audio that cannot be decoded is found too, so that it can be named: another program may have analysed it.
UNREAD_AUDIO = (
    *(".m4a", ".m4b", ".mp4", ".aac", ".wma", ".wv", ".ape", ".tta", ".shn", ".amr", ".3gp", ".webm"),
    *(".mka", ".ac3", ".w4v", ".wac", ".sud"),
)
AUDIO_TYPES = (
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".mp2"),
    *(".aif", ".aiff", ".aifc", ".caf", ".au", *UNREAD_AUDIO),
)
