"""Weekly occurrence and seasons: from call density, and from thresholds as in Allen et al. 2021."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints, Seed
from calldensity.choices import Method
from calldensity.estimates.display import Printed, Printout, figure, percent
from calldensity.estimates.estimating import estimate
from calldensity.estimates.evaluation import evaluate
from calldensity.estimates.thresholds import thresholds
from calldensity.review.options import Names, as_names, scores_of, species_in, species_to_draw
from calldensity.review.review import Review
from calldensity.scores import Groups, Scores, group_blocks
from calldensity.stats.bins import cell_of
from calldensity.stats.intervals import check_level, equal_tailed
from calldensity.stats.season import crossings, quiet_month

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
            table[name] = table[name].str.replace(" to inf)", " or more)")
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


SEASON_COLUMNS = (
    *("season", "method", "start", "start_low", "start_high", "end", "end_low", "end_high"),
    *("length_days", "length_days_low", "length_days_high", "peak", "peak_low", "peak_high", "peak_week"),
    *("start_cut", "end_cut", "p_season", "weeks_recorded", "weeks_missing"),
)
# A year that starts later than this has its calling around New Year, and is named for both years.
_LAST_MONTH_OF_ONE_YEAR = 3
# Weeks cannot tell the day. Calling may begin on any day of the first week that reaches the crossing or, if
# it grows gradually, late in the week before. So these days are added to the start, the end and the length.
_WITHIN_WEEKS = {"low": (-3, -6, -12), "high": (6, 3, 6)}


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
            to_start, to_end, longer = _WITHIN_WEEKS[side]
            row[f"start_{side}"] = weeks[start] + pd.Timedelta(days=to_start)
            row[f"end_{side}"] = ends[end] + pd.Timedelta(days=to_end)
            row[f"length_days_{side}"] = max(length + longer, 1)
        if row["start_cut"] or row["end_cut"]:
            row["length_days_high"] = np.inf
    return row


Threshold: TypeAlias = float | Mapping[Any, float] | pd.DataFrame
_CUT_OFF_SLACK = 0.01
WEEKLY_COLUMNS = ("week", "method", "estimate", "conf_low", "conf_high", "windows", "threshold")


def occurrence(
    source: Review | Scores,
    *,
    by: Names = None,
    threshold: Threshold | None = None,
    precision: float = 0.9,
    crossing: float = 0.01,
    year_starts: int | None = None,
    species: Names = None,
    level: float = 0.9,
    scores: Scores | None = None,
    rng: Seed = None,
) -> Occurrence:
    """The share of recorded time with calls in each week, and each season's start, end, length and peak.

    Parameters
    ----------
    source
        An answered review gives call density with intervals, beside the thresholded series. Scores alone
        give only the thresholded series, and need `threshold`.
    by
        Usually "site".
    threshold
        Windows that score above it are detections: one number, a dictionary by group, or a table such as
        ``evaluate(...).thresholds()``. By default each group's comes from the review.
    precision
        The precision that thresholds from the review aim at.
    crossing
        The weekly share at which a season starts and ends.
    year_starts
        The month, 1 to 12, at which one season's year gives way to the next. By default it is half a year
        from the middle of each group's calling, so that neither hemisphere's season is split.
    species
        Only some of the species.
    level, rng
        As in `estimate`.
    scores
        The review's scores, if they cannot be found again where it last saw them.

    Returns
    -------
    Occurrence
        The weeks in `weekly()`, and the seasons in `tidy()`.
    """
    names = as_names(by)
    _check(source, names, threshold, crossing, year_starts)
    check_level(level)
    if isinstance(source, Review):
        chosen, scores = species_in(source, species), scores_of(source, scores)
        if threshold is None and source.why_few_random():
            fitted = estimate(source, by=names, species=chosen, rng=rng)
            threshold = thresholds(fitted, precision=precision).choose()
        threshold = _from_labels(source, names, precision) if threshold is None else threshold
        # A season's ends lie in weeks with few calls, which the curve judges better where it can be used.
        method: Method = "community" if source.on_budget else "curve"
        fits = estimate(source, by=[*names, "week"], method=method, species=chosen, level=level, rng=rng).fits
    else:
        chosen, scores, fits = species_to_draw(source, species), source, {}
    assert threshold is not None
    groups = group_blocks(source.blocks, [*names, "week"])
    members = groups.keys.groupby(list(names), observed=True) if names else [((), groups.keys)]

    weekly, seasons = [], []
    for name in chosen:
        cuts = _thresholds(threshold, groups.keys[list(names)].assign(species=name))
        windows, above = _count(scores, name, groups, cuts)
        for values, keys in members:
            key = {"species": name, **dict(zip(names, values, strict=True))}
            weeks = pd.date_range(keys["week"].min(), keys["week"].max(), freq="7D")
            # The group of each calendar week, or -1 if nothing was recorded.
            place = keys[windows[keys.index] > 0].reset_index().set_index("week")["index"]
            group = place.reindex(weeks, fill_value=-1).to_numpy()
            common = {**key, "week": weeks, "windows": np.where(group < 0, 0, windows[group])}
            series = {}
            if fit := fits.get(name):
                low, high = (end[group] for end in fit.interval(level))
                numbers = np.where(group < 0, np.nan, [fit.density[group], low, high])
                columns = dict(zip(("estimate", "conf_low", "conf_high"), numbers, strict=True))
                weekly.append(pd.DataFrame({**common, "method": "density", **columns}))
                series["density"] = np.where(group < 0, np.nan, fit.draws[:, group])
            share = np.where(group < 0, np.nan, above[group] / windows[group].clip(min=1))
            columns = {"estimate": share, "threshold": cuts[keys.index[0]]}
            weekly.append(pd.DataFrame({**common, "method": "threshold", **columns}))
            series["threshold"] = share[None]
            rows = season_rows(weeks, series, crossing=crossing, year_starts=year_starts, level=level)
            seasons += [key | row for row in rows]
    by_week = pd.concat(weekly, ignore_index=True).reindex(columns=["species", *names, *WEEKLY_COLUMNS])
    return Occurrence(names, crossing, level, by_week, season_table(seasons, ["species", *names]))


def _check(
    source: object, by: tuple[str, ...], threshold: Threshold | None, crossing: float, year_starts: int | None
) -> None:
    if not isinstance(source, Review | Scores):
        raise TypeError(
            f"occurrence takes a Review or Scores, not a {type(source).__name__}: see read_scores."
        )
    if isinstance(source, Scores) and threshold is None:
        raise ValueError(
            "Scores alone need threshold=. An answered review gives thresholds and call density."
        )
    if not 0 < crossing < 1:
        raise ValueError(f"crossing is a share, such as 0.01 for 1%; got {crossing!r}.")
    if year_starts is not None and year_starts not in range(1, 13):
        raise ValueError(f"year_starts is a month from 1 to 12; got {year_starts!r}.")
    if clash := set(by) & {"species", "date", "month", "year", *WEEKLY_COLUMNS, *SEASON_COLUMNS}:
        raise ValueError(f"Cannot use by={clash.pop()!r}: the result is already by species, week and season.")


def _from_labels(review: Review, by: tuple[str, ...], precision: float) -> pd.DataFrame:
    """Every group's threshold, which is NaN where it has no answers."""
    every = review.groups(by).keys.merge(pd.DataFrame({"species": review.species}), how="cross")
    return every.merge(evaluate(review, by=by).thresholds(precision), how="left")


def _thresholds(threshold: Threshold, keys: pd.DataFrame) -> Floats:
    """The threshold for each row of keys."""
    by = list(keys.columns.drop("species"))
    if isinstance(threshold, Mapping):
        rows = [(*(key if isinstance(key, tuple) else [key]), cut) for key, cut in threshold.items()]
        threshold = pd.DataFrame(rows, columns=[*(by or ["species"]), "threshold"])
    if not isinstance(threshold, pd.DataFrame):
        return np.full(len(keys), float(threshold))
    on = [name for name in keys if name in threshold]
    if "threshold" not in threshold or (threshold.duplicated(on).any() if on else len(threshold) != 1):
        raise ValueError(
            f"threshold needs a 'threshold' column, and one row for each {' and '.join(keys.columns)}."
        )
    # As text, because a site read from a file may be "7" in one table and 7 in another.
    cuts = dict(zip(map(tuple, threshold[on].to_numpy(str)), threshold["threshold"], strict=True))
    wanted = list(map(tuple, keys[on].to_numpy(str)))
    if absent := [key for key in wanted if key not in cuts]:
        raise ValueError(
            f"There is no threshold for {', '.join(absent[0])}. Give one, or NaN to leave it out."
        )
    return np.array([cuts[key] for key in wanted], dtype=float)


def _count(scores: Scores, species: str, groups: Groups, cuts: Floats) -> tuple[Ints, Floats]:
    """Each group's windows, and how many of them score above its threshold."""
    edges = np.unique(cuts[np.isfinite(cuts)])
    counts = scores.count(species, edges).tocoo()
    if len(edges) and (counts.col == 0).any():
        summary = scores.summary()
        lowest, highest = summary["lowest"].min(), summary["highest"].max()
        # The lowest listed score lies a little above the cut-off itself.
        if edges[0] < lowest - _CUT_OFF_SLACK * (highest - lowest):
            raise ValueError(
                f"The threshold {edges[0]:g} is below the lowest listed score, {lowest:.3g}, so unlisted "
                "windows may have passed it. Raise it, or run the classifier with a lower cut-off."
            )
    group = groups.codes[counts.row]
    last_cell_below = np.where(cuts == -np.inf, 0, cell_of(cuts, edges))
    above = np.bincount(group, counts.data * (counts.col > last_cell_below[group]), len(cuts))
    windows = np.bincount(group, counts.data, len(cuts)).astype(np.int64)
    return windows, np.where(np.isnan(cuts), np.nan, above)
