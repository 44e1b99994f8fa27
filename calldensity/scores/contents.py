"""All that a `Scores` is made of."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from calldensity.scores.effort.layout import Layout
from calldensity.scores.names import Names
from calldensity.scores.rows.gaps import Gaps
from calldensity.scores.rows.page import Page


@dataclass(frozen=True)
class Contents:
    pages: list[Page]
    layout: Layout
    gaps: Gaps
    names: Names
    format: str
    window: float
    hop: float
    no_effort: str | None
    """Why the number of windows is unknown, if it is."""
    left_out: pd.DataFrame
    audio_root: Path | None
    top_k: int | None
    notes: tuple[str, ...]
