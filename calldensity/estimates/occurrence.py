"""First and last dates, weekly occurrence and seasons: from call density, and as in Allen et al. 2021."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from scipy import sparse

from calldensity.advice import call, option
from calldensity.arrays import Bools, Floats, Ints, Seed
from calldensity.choices import Names, as_names, check_level, check_type
from calldensity.display import Plotted, Printout, figure, percent
from calldensity.estimates.estimating import estimate
from calldensity.estimates.evaluation import evaluate
from calldensity.estimates.presence import LIKELY
from calldensity.estimates.result import Estimate
from calldensity.estimates.thresholds import thresholds
from calldensity.review.options import choose_species, scores_of, species_in, species_to_draw
from calldensity.review.review import Review
from calldensity.scores import Groups, Scores, group_blocks
from calldensity.stats.cells import cell_of
from calldensity.stats.draws import equal_tailed
from calldensity.stats.season import quiet_month

_SHOWN: dict[str, Callable[[Any], str]] = {
    "start": "{:%Y-%m-%d}".format,
    "end": "{:%Y-%m-%d}".format,
    "length_days": "{:.0f}".format,
    "peak": figure,
}


@dataclass(frozen=True, eq=False, repr=False)
class Occurrence(Plotted):
    """Weekly series and their seasons. `method` is "density" or "threshold" in both tables."""

    by: tuple[str, ...]
    crossing: float
    level: float
    _weekly: pd.DataFrame
    _seasons: pd.DataFrame
    _dates: pd.DataFrame

    def weekly(self) -> pd.DataFrame:
        """The share of each week's windows that hold a call, or that score above `threshold`.

        Returns
        -------
        DataFrame
            A week is named by its Monday. An unrecorded one has 0 `windows`, and its `estimate` is NaN.
        """
        return self._weekly.copy()

    def tidy(self) -> pd.DataFrame:
        """One row for each species, group, season and method.

        Returns
        -------
        DataFrame
            `start` and `end` span the weeks that reach the crossing. `start_cut` or `end_cut` says that the
            week beyond was not recorded. `p_season` is the probability that any week reaches it.
        """
        return self._seasons.copy()

    def dates(self) -> pd.DataFrame:
        """Each season's first and last date, at each site: those verified, and those with any call.

        Returns
        -------
        DataFrame
            `verified` counts the clips answered yes. `first_verified` is the earliest one's date, and
            `first_clip` its id. `first_day` is the first recorded day with a call, heard or not, between
            `first_day_low` and `first_day_high`; it is given where the `probability` of any call is over a
            half. `first_cut` says that too few silent days were recorded before it to show that calling had
            not begun. The same holds for the last. Scores alone give no rows.
        """
        return self._dates.copy()

    def printout(self) -> Printout:
        seasons, none = self._seasons, f"under {percent(self.crossing)}"
        table = seasons[["species", *self.by, "season", "method"]].assign(
            **{name: _cells(seasons, name, show, none * (name == "start")) for name, show in _SHOWN.items()}
        )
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

    def _printouts(self) -> list[Printout]:
        if (dates := self._dates[self._dates["first_day"].notna()]).empty:
            return [self.printout()]
        table = dates[["species", *self.by, "season"]].copy()
        for end in _ENDS:
            table[f"{end} verified"] = dates[f"{end}_verified"].dt.strftime("%d %b").fillna("not heard")
            table[f"{end} day"] = _cells(dates, f"{end}_day", "{:%d %b}".format, "", f"{end}_cut")
        notes = [
            f"The first and last day with a call, heard or not, have {percent(self.level)} intervals. To "
            f"narrow them, use {call('draw_more', 'review', n=100, aim='dates')}."
        ]
        if dates[["first_cut", "last_cut"]].any(axis=None):
            notes.append("* The recorder's own dates cut it off, so calling may have gone on beyond.")
        return [Printout("First and last dates", table, notes), self.printout()]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._printouts()))

    def _repr_html_(self) -> str:
        return "".join(printout._repr_html_() for printout in self._printouts())


def _cells(table: pd.DataFrame, name: str, show: Callable[[Any], str], none: str, cut: str = "") -> list[str]:
    """A column with its intervals, and a star where it was cut off."""
    rows = table.reindex(columns=[name, f"{name}_low", f"{name}_high", cut or f"{name}_cut"])
    return [
        none
        if pd.isna(value)
        else show(value)
        + ("" if pd.isna(low) else f" ({show(low)} to {show(high)})").replace(" to inf)", " or more)")
        + "*" * (cut_off is True)
        for value, low, high, cut_off in rows.astype(object).itertuples(index=False)
    ]


_ENDS = ("first", "last")
_DAYS = [f"{end}_{part}" for end in _ENDS for part in ("verified", "day", "day_low", "day_high")]
DATE_COLUMNS = (
    *("season", "verified", "probability", *_DAYS[:4], "first_cut", "first_clip"),
    *(*_DAYS[4:], "last_cut", "last_clip", "recorded_from", "recorded_to"),
)
SEASON_COLUMNS = (
    *("season", "method", "start", "start_low", "start_high", "end", "end_low", "end_high"),
    *("length_days", "length_days_low", "length_days_high", "peak", "peak_low", "peak_high", "peak_week"),
    *("start_cut", "end_cut", "p_season", "weeks_recorded", "weeks_missing"),
)
# Weeks cannot tell the day. Calling may begin on any day of the first week that reaches the crossing or, if
# it grows gradually, late in the week before. So these days are added to the start, the end and the length.
_WITHIN_WEEKS = {"low": (-3, -6, -12), "high": (6, 3, 6)}


def _season_names(weeks: pd.DatetimeIndex, calling: Floats, year_starts: int | None) -> "pd.Index[str]":
    """The season of each week: "2023", or "2023/24" where the calling lies around New Year."""
    month = year_starts or quiet_month(weeks.day_of_year.to_numpy(), calling)
    years = weeks.year - (weeks.month < month)
    in_winter = year_starts or 5 <= month <= 9 or calling[np.isin(weeks.month, [12, 1, 2])].any()
    if month > 3 and in_winter:
        return pd.Index([f"{year}/{(year + 1) % 100:02}" for year in years])
    return (years + (month > 9)).astype(str)


def _table(rows: list[dict[str, Any]], columns: list[str], dates: list[str]) -> pd.DataFrame:
    """The rows with every column, whose type does not depend on whether any date was found."""
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(dates, "datetime64[s]"))


def _dates(days: pd.DatetimeIndex, called: Bools, heard: pd.DataFrame, level: float) -> dict[str, Any]:
    """One season's row. `called` is (draws, days), and `heard` has its yeses in order of time."""
    present = called.any(axis=1)
    row = {"verified": len(heard), "probability": present.mean(), "first_cut": False, "last_cut": False}
    row |= {"recorded_from": days[0], "recorded_to": days[-1]}
    if present.mean() <= LIKELY and not (len(heard) and present.any()):
        return row
    for end, order in zip(_ENDS, (1, -1), strict=True):
        drawn, dates = called[present, ::order], days[::order]
        shares = [(1 - level) / 2, 0.5, (1 + level) / 2]
        outer, middle, inner = np.quantile(drawn.argmax(axis=1), shares, method="nearest")
        row[f"{end}_day"] = dates[middle]
        row[f"{end}_day_low"], row[f"{end}_day_high"] = sorted(dates[[outer, inner]])
        # The silent days just before must be more than the season's own pauses would explain.
        steps = abs(np.diff(dates.to_numpy()))
        breaks = np.flatnonzero(steps[:inner] > 3 * np.median(steps)) + 1 if inner else [0]
        span = len(days) - drawn.argmax(axis=1) - drawn[:, ::-1].argmax(axis=1)
        pausing = 1 - np.mean(drawn.sum(axis=1) / (span + 1))
        begun = max(breaks, default=0)
        row[f"{end}_cut"] = bool(outer <= begun or pausing ** max(middle - begun, 0) > 1 - level)
        if len(heard):
            row[f"{end}_verified"], row[f"{end}_clip"] = heard[["date", "clip"]].iloc[::order].iloc[0]
    return row


def season_row(
    weeks: pd.DatetimeIndex, draws: Floats, days: pd.DatetimeIndex, crossing: float, level: float
) -> dict[str, Any]:
    """A series has a row a draw, or one row and no interval. `days` are those that were recorded."""
    reached, recorded, peaks = draws >= crossing, ~np.isnan(draws[0]), np.nanmax(draws, axis=1)
    found, peak = reached.any(axis=1), np.median(peaks)
    row: dict[str, Any] = {
        "peak": peak,
        "weeks_recorded": recorded.sum(),
        "start_cut": False,
        "end_cut": False,
    }
    if len(draws) > 1:
        low, high = equal_tailed(peaks, np.array(peak), level)
        row |= {"peak_low": float(low), "peak_high": float(high), "p_season": found.mean()}
    # The highest of many uncertain weeks can reach the crossing by chance, even at an empty site.
    # So the dates are those of the weekly estimates: a typical draw's start runs early, and its end late.
    estimated = np.flatnonzero(np.median(draws, axis=0) >= crossing)
    if found.mean() < level or not len(estimated):
        return row

    first, last = estimated[0], estimated[-1]
    # An end is cut if the week beyond it was not recorded, so that the season may have gone on unheard.
    start_cut, end_cut = (~np.pad(recorded, 1)[[first, last + 2]]).tolist()
    ends = weeks + pd.Timedelta(days=6)
    # No season is dated to a day before the recorder was out, or after it came in.
    earliest = days[days >= weeks[first]][0] if start_cut else weeks[first]
    latest = days[days <= ends[last]][-1] if end_cut else ends[last]
    row |= {
        "start": earliest,
        "end": latest,
        "length_days": (latest - earliest).days + 1,
        "peak_week": weeks[int(np.bincount(np.nanargmax(draws[found], axis=1)).argmax())],
        "start_cut": start_cut,
        "end_cut": end_cut,
        "weeks_missing": (~recorded[first : last + 1]).sum(),
    }
    if len(draws) > 1:
        firsts, lasts = reached[found].argmax(axis=1), len(weeks) - 1 - reached[found, ::-1].argmax(axis=1)
        ordered = np.sort([firsts, lasts, 7 * (lasts - firsts + 1)], axis=1)
        for side, share in (("low", (1 - level) / 2), ("high", (1 + level) / 2)):
            bounds = ordered[:, round(share * (found.sum() - 1))]
            outer = np.minimum if side == "low" else np.maximum
            start, end, length = outer(bounds, [first, last, row["length_days"]])
            to_start, to_end, longer = _WITHIN_WEEKS[side]
            row[f"start_{side}"] = max(weeks[start] + pd.Timedelta(days=to_start), min(days[0], earliest))
            row[f"end_{side}"] = min(ends[end] + pd.Timedelta(days=to_end), max(days[-1], latest))
            row[f"length_days_{side}"] = max(length + longer, 1)
        if start_cut or end_cut:
            row["length_days_high"] = np.inf
    return row


Threshold: TypeAlias = float | Mapping[Any, float] | pd.DataFrame
_CUT_OFF_SLACK = 0.01
WEEKLY_COLUMNS = ("week", "method", "estimate", "conf_low", "conf_high", "windows", "threshold")


def occurrence(
    source: Review | Estimate | Scores,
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
    """When a species calls: its first and last dates, its share of each week, and each season's extent.

    Parameters
    ----------
    source
        An answered review gives call density with intervals, beside the thresholded series. An estimate
        by "date" and a place needs no new fit. It has that series only with `threshold`, and scores alone
        have nothing else.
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
        The first and last `dates()`, the weeks in `weekly()`, and the seasons in `tidy()`.
    """
    names, fit = as_names(by), source if isinstance(source, Estimate) else None
    if fit is not None:
        if "date" not in fit.by or not fit.question.modelled or set(names) - set(fit.by):
            by_date = [*(names or ["site"]), "date"]
            raise ValueError(
                f"This needs a review, or the estimate {call('estimate', 'review', by=by_date)}."
            )
        names = tuple(name for name in fit.by if name != "date")
    _check(source, names, threshold, crossing, year_starts)
    check_level(level)
    if isinstance(source, Scores):
        chosen, scores, blocks = species_to_draw(source, species), source, source.blocks
    else:
        review = cast(Review, source if fit is None else fit.review)
        chosen = species_in(review, species) if fit is None else choose_species(list(fit.fits), species)
        scores = scores_of(review, scores) if fit is None or threshold is not None else None
        if fit is None:
            threshold = (
                _from_labels(review, names, chosen, precision, rng) if threshold is None else threshold
            )
            fit = estimate(review, by=[*names, "date"], species=chosen, rng=rng)
        blocks = review.blocks
    groups = group_blocks(blocks, [*names, "date"] if fit is None else fit.by)
    members = list(groups.keys.groupby(list(names), observed=True)) if names else [((), groups.keys)]

    weekly, seasons, dates = [], [], []
    for name in chosen:
        daily, cuts, heard = {}, np.full(len(groups.keys), np.nan), pd.DataFrame(columns=["group", "date"])
        if fit is not None:
            daily["density"] = fit.draws["density"].sel(species=name).to_numpy().reshape(len(cuts), -1)
            windows, heard = fit.tallies[name].windows, _heard(review, name, groups)
        if scores is not None and threshold is not None:
            cuts = _thresholds(threshold, groups.keys[list(names)].assign(species=name))
            windows, above = _count(scores, name, groups, cuts)
            daily["threshold"] = (above / windows.clip(min=1))[:, None]
        for values, keys in members:
            if not len(own := keys.index[windows[keys.index] > 0]):
                continue
            key = {"species": name, **dict(zip(names, values, strict=True))}
            days, yeses = pd.DatetimeIndex(keys["date"][own]), heard[heard["group"].isin(own)]
            weeks = pd.date_range(days[0] - pd.Timedelta(days=days[0].day_of_week), days[-1], freq="7D")
            week = weeks.searchsorted(days, side="right") - 1
            effort = np.bincount(week, windows[own])
            weights = sparse.csr_array((windows[own] / effort[week], (week, np.arange(len(own)))))
            series = {
                kind: np.where(effort > 0, (weights @ x[own]).T.round(12), np.nan)
                for kind, x in daily.items()
            }
            for kind, draws in series.items():
                columns = {"estimate": np.median(draws, axis=0), "windows": effort.astype(np.int64)}
                if kind == "density":
                    columns["conf_low"], columns["conf_high"] = equal_tailed(
                        draws, columns["estimate"], level
                    )
                cut = cuts[own[0]] if kind == "threshold" else np.nan
                weekly.append(
                    pd.DataFrame({**key, "week": weeks, "method": kind, **columns, "threshold": cut})
                )

            # Where no week reaches the crossing, the yeses say when the calling is, or else a short survey.
            typical = np.median(next(iter(series.values())), axis=0)
            verified = np.bincount(week, own.isin(yeses["group"]))
            signs = [np.where(typical >= crossing, typical, 0), verified, effort * (len(weeks) < 26)]
            season_of = _season_names(weeks, next((one for one in signs if one.any()), signs[0]), year_starts)
            for season in season_of[effort > 0].unique():
                named, part = key | {"season": season}, season_of == season
                within = days[part[week]]
                for kind, draws in series.items():
                    if not np.isnan(draws[:, part]).all():
                        row = season_row(weeks[part], draws[:, part], within, crossing, level)
                        seasons.append(named | {"method": kind} | row)
                if fit is not None:
                    called = daily["density"][own[part[week]]].T > 0
                    dates.append(named | _dates(within, called, yeses[yeses["date"].isin(within)], level))
    first = ["species", *names]
    of_seasons = ["peak_week", *(end + side for end in ("start", "end") for side in ("", "_low", "_high"))]
    return Occurrence(
        names,
        crossing,
        level,
        pd.concat(weekly, ignore_index=True).reindex(columns=[*first, *WEEKLY_COLUMNS]),
        _table(seasons, [*first, *SEASON_COLUMNS], of_seasons),
        _table(dates, [*first, *DATE_COLUMNS], [*_DAYS, "recorded_from", "recorded_to"]),
    )


def _heard(review: Review, species: str, groups: Groups) -> pd.DataFrame:
    """A species' yeses in order of time, each with its `group` and `date`."""
    clips = review.clips_of(species).query("label == 'yes'")
    group, hour = groups.codes[clips["block"]], review.blocks["time"].array[clips["block"].to_numpy()]
    return clips.assign(group=group, date=groups.keys["date"].array[group], hour=hour).sort_values(
        ["hour", "start"]
    )


def _check(
    source: object, by: tuple[str, ...], threshold: Threshold | None, crossing: float, year_starts: int | None
) -> None:
    check_type(source, Review | Estimate | Scores, "a Review, an Estimate or Scores", "see load_review")
    if isinstance(source, Scores) and threshold is None:
        raise ValueError(
            f"Scores alone need {option('threshold')}. An answered review gives thresholds and call density."
        )
    if not 0 < crossing < 1:
        raise ValueError(f"crossing is a share, such as 0.01 for 1%; got {crossing!r}.")
    if year_starts is not None and year_starts not in range(1, 13):
        raise ValueError(f"year_starts is a month from 1 to 12; got {year_starts!r}.")
    taken = {"species", "date", "month", "year", *WEEKLY_COLUMNS, *SEASON_COLUMNS, *DATE_COLUMNS}
    if clash := set(by) & taken:
        raise ValueError(f"Cannot use by={clash.pop()!r}: the result is already by species, week and season.")


def _from_labels(
    review: Review, by: tuple[str, ...], species: list[str], precision: float, rng: Seed
) -> pd.DataFrame:
    """Every group's threshold, which is NaN where it has no answers."""
    if review.why_few_random():
        return thresholds(estimate(review, by=by, species=species, rng=rng), precision=precision).choose()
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
