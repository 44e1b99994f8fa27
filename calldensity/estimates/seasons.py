"""One group's weekly series, as a table of seasons."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Floats
from calldensity.stats.intervals import equal_tailed
from calldensity.stats.season import crossings, quiet_month

SEASON_COLUMNS = (
    *("season", "method", "start", "start_low", "start_high", "end", "end_low", "end_high"),
    *("length_days", "length_days_low", "length_days_high", "peak", "peak_low", "peak_high", "peak_week"),
    *("start_cut", "end_cut", "p_season", "weeks_recorded", "weeks_missing"),
)
# A year that starts later than this has its calling around New Year, and is named for both years.
_LAST_MONTH_OF_ONE_YEAR = 3


def season_rows(
    weeks: pd.DatetimeIndex,
    series: Mapping[str, Floats],
    *,
    crossing: float,
    year_starts: int | None,
    level: float,
) -> Iterator[dict[str, Any]]:
    """A row for each recorded year and method. A series has a row a draw, or one row and no interval."""
    if year_starts is None:
        typical = np.median(next(iter(series.values())), axis=0)
        year_starts = quiet_month(weeks.day_of_year.to_numpy(), typical, crossing)
    years = weeks.year.to_numpy() - (weeks.month.to_numpy() < year_starts)
    for year in np.unique(years):
        name = f"{year}" if year_starts <= _LAST_MONTH_OF_ONE_YEAR else f"{year}/{(year + 1) % 100:02}"
        for method, draws in series.items():
            if not np.isnan(part := draws[:, years == year]).all():
                yield {
                    "season": name,
                    "method": method,
                    **_season(weeks[years == year], part, crossing, level),
                }


def season_table(rows: list[dict[str, Any]], keys: list[str]) -> pd.DataFrame:
    """The rows with every column, whose type does not depend on whether any season was found."""
    table = pd.DataFrame(rows, columns=[*keys, *SEASON_COLUMNS])
    dates = ["peak_week", *(end + side for end in ("start", "end") for side in ("", "_low", "_high"))]
    return table.astype(dict.fromkeys(dates, "datetime64[s]"))


def _season(weeks: pd.DatetimeIndex, draws: Floats, crossing: float, level: float) -> dict[str, Any]:
    season, recorded = crossings(draws, crossing), ~np.isnan(draws[0])
    found, peak = season.found, np.median(season.peak)
    row: dict[str, Any] = {
        "peak": peak,
        "weeks_recorded": recorded.sum(),
        "start_cut": False,
        "end_cut": False,
    }
    if len(draws) > 1:
        low, high = equal_tailed(season.peak, np.array(peak), level)
        row |= {"peak_low": float(low), "peak_high": float(high), "p_season": found.mean()}
    # The highest of many uncertain weeks can reach the crossing by chance, even at an empty site.
    # So the dates are those of the weekly estimates: a typical draw's start runs early, and its end late.
    estimated = crossings(np.median(draws, axis=0, keepdims=True), crossing)
    if found.mean() < level or not estimated.found[0]:
        return row

    first, last = int(estimated.first[0]), int(estimated.last[0])
    ends = weeks + pd.Timedelta(days=6)
    row |= {
        "start": weeks[first],
        "end": ends[last],
        "length_days": 7 * (last - first + 1),
        "peak_week": weeks[int(np.bincount(season.peak_week[found]).argmax())],
        "start_cut": bool(estimated.start_cut[0]),
        "end_cut": bool(estimated.end_cut[0]),
        "weeks_missing": (~recorded[first : last + 1]).sum(),
    }
    if len(draws) > 1:
        days = 7 * (season.last - season.first + 1)
        for side, share in (("low", (1 - level) / 2), ("high", (1 + level) / 2)):
            ordered = np.sort([season.first[found], season.last[found], days[found]], axis=1)
            bounds = ordered[:, round(share * (found.sum() - 1))]
            outer = np.minimum if side == "low" else np.maximum
            start, end, length = outer(bounds, [first, last, row["length_days"]])
            row |= {f"start_{side}": weeks[start], f"end_{side}": ends[end]}
            row[f"length_days_{side}"] = length
    return row
