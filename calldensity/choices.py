"""The choices and defaults that the library and the command line share, and the checks on arguments.

The command line's help reads them, so this module imports nothing heavy.
"""

from collections.abc import Iterable, Sequence
from math import inf
from numbers import Integral
from types import UnionType
from typing import Any, Literal, TypeAlias, cast

# Scores
Pooling: TypeAlias = Literal["mean", "max"]

# Reviews and estimates
DesignName: TypeAlias = Literal["auto", "log", "uniform"]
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


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if value not in (choices := list(choices)):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_type(value: object, kind: type | UnionType, wanted: str, hint: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"This takes {wanted}, not a {type(value).__name__}: {hint}.")


def check_whole(least: int = 1, most: float = inf, **values: object) -> None:
    """Of the values that are given."""
    for name, value in values.items():
        whole = isinstance(value, Integral) and not isinstance(value, bool)
        if value is not None and not (whole and least <= cast(int, value) <= most):
            span = f", at least {least}" if most == inf else f" from {least} to {most:,}"
            raise ValueError(f"{name} must be a whole number{span}; got {value!r}.")


def check_within(low: float, high: float, *, ends: bool = True, **values: float | None) -> None:
    """Of the values that are given. Without `ends`, the limits themselves are refused."""
    for name, value in values.items():
        if value is not None and not (low < value < high or (ends and value in (low, high) and value < inf)):
            beyond = f"be a number, {low:g} or more" if ends else "be a positive number"
            rule = beyond if high == inf else f"lie between {low:g} and {high:g}"
            raise ValueError(f"{name} must {rule}; got {value!r}.")


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9 for a 90% interval; got {level!r}.")


Names: TypeAlias = str | Sequence[str] | None


def as_names(names: Names) -> tuple[str, ...]:
    if names is not None and not isinstance(names, Iterable):
        raise TypeError(f"Give a name or a list of names, as text; got {names!r}.")
    return tuple(dict.fromkeys([names] if isinstance(names, str) else [] if names is None else names))
