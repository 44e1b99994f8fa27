"""The result of `occurrence`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calldensity.estimates.display import Printed, Printout, figure, percent

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target

_SHOWN: dict[str, Callable[[Any], str]] = {
    "start": "{:%Y-%m-%d}".format,
    "end": "{:%Y-%m-%d}".format,
    "length_days": "{:.0f}".format,
    "peak": figure,
}


@dataclass(frozen=True, eq=False, repr=False)
class Occurrence(Printed):
    """Weekly series and their seasons. `method` is "density" or "threshold" in both tables."""

    by: tuple[str, ...]
    crossing: float
    level: float
    _weekly: pd.DataFrame
    _seasons: pd.DataFrame

    def weekly(self) -> pd.DataFrame:
        """The share of each week's windows that hold a call, or that score above `threshold`.

        A week is named by its Monday. One with no recording has 0 `windows`, and its `estimate` is NaN.
        """
        return self._weekly.copy()

    def tidy(self) -> pd.DataFrame:
        """One row for each species, group, season and method.

        `start` is the Monday of the first week that reaches the crossing, and `end` the Sunday of the last.
        `start_cut` or `end_cut` says that the week beyond was not recorded, so the season may be longer.
        `p_season` is the probability that any week reaches the crossing; under `level`, no dates are given.
        """
        return self._seasons.copy()

    def plot(self, *, ax: "Target" = None) -> "Drawn":
        """Draw the weekly series with effort and seasons. `ax` and the result are as in `Estimate.plot`."""
        from calldensity.views.plots.seasons import plot_seasons

        return plot_seasons(self, ax)

    def printout(self) -> Printout:
        seasons = self._seasons
        table = seasons[["species", *self.by, "season", "method"]].copy()
        for name, show in _SHOWN.items():
            rows = seasons[[name, f"{name}_low", f"{name}_high"]].itertuples(index=False)
            table[name] = [
                "none"
                if pd.isna(value)
                else show(value) + ("" if pd.isna(low) else f" ({show(low)} to {show(high)})")
                for value, low, high in rows
            ]
            if f"{name}_cut" in seasons:
                table[name] += np.where(seasons[f"{name}_cut"], "*", "")
        notes = [
            f"A season runs from the first to the last week in which {percent(self.crossing)} of the "
            "recorded windows hold a call (density) or score above the threshold, false detections included."
        ]
        if seasons["peak_low"].notna().any():
            notes.append(f"Brackets are {percent(self.level)} intervals.")
        if seasons[["start_cut", "end_cut"]].any(axis=None):
            notes.append("* The week beyond was not recorded, so the season may be longer.")
        thresholded = self._weekly[self._weekly["method"] == "threshold"]
        if thresholded["threshold"].isna().any():
            notes.append("Where no threshold reaches the precision, there is no thresholded series.")
        return Printout("Seasons", table, notes)
