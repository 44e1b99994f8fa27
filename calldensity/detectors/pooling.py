"""From a score for each short frame to a score for each window."""

from typing import Literal, TypeAlias

import numpy as np

from calldensity.arrays import Floats, Ints

Pooling: TypeAlias = Literal["mean", "max"]


def check_pooling(pooling: str) -> None:
    if pooling not in ("mean", "max"):
        raise ValueError(f"pooling must be 'mean' or 'max', not {pooling!r}.")


def pool_frames(values: Floats, windows: Ints, *, frame: int, hop: int, pooling: Pooling) -> Floats:
    """Pool the frames whose centres lie in each window, or take the nearest frame if none does."""
    centres = np.arange(len(values)) * hop + frame / 2
    bounds = np.searchsorted(centres, windows)
    first = np.minimum(bounds[:, 0], len(values) - 1)
    last = np.maximum(bounds[:, 1], first + 1)
    parts = (values[a:b] for a, b in zip(first, last, strict=True))
    return np.array([part.mean() if pooling == "mean" else part.max() for part in parts])
