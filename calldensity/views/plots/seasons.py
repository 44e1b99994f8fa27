"""Density through the season or the day, over the effort behind it. Unrecorded periods stay empty."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Patch

from calldensity.arrays import Floats, Ints
from calldensity.estimates.display import percent
from calldensity.estimates.occurrence import Occurrence
from calldensity.estimates.result import Estimate
from calldensity.scores.effort.sun import Almanac
from calldensity.scores.times import from_seconds
from calldensity.views.places import coordinates_of, how_to_add_coordinates
from calldensity.views.plots.canvas import (
    BLUE,
    MAX_PANELS,
    ORANGE,
    PALE,
    Drawn,
    GroupRows,
    Target,
    density_label,
    finish,
    legend,
    names_of,
    panels,
    title_panels,
)

# Finest first: with two periods, the finer one runs along the axis.
_HOURS = {"hour": "Local hour", "from_sunrise": "Hours from sunrise", "from_sunset": "Hours from sunset"}
PERIODS = dict.fromkeys(_HOURS, "") | {"night": "D", "date": "D", "week": "7D", "month": "MS", "year": "YS"}
_GAP: dict[str, Any] = {"facecolor": "white", "edgecolor": "0.8", "hatch": "////", "linewidth": 0}
_EFFORT = "0.62"


@dataclass(frozen=True, eq=False)
class Timeline:
    """A table's rows, placed in a grid of series by periods in which none is skipped."""

    period: str
    edges: Floats
    names: list[str]
    table: pd.DataFrame
    place: tuple[Any, Any]

    @classmethod
    def of(cls, table: pd.DataFrame, period: str, series: Sequence[str]) -> Self:
        if period in _HOURS:
            # A study of the dawn would fill only a corner of the sun's whole day.
            starts = table[period].to_numpy()
            edges = np.arange(25.0) if period == "hour" else np.arange(starts.min(), starts.max() + 2.0)
        else:
            days = pd.to_datetime(table[period].astype(str), format="ISO8601")
            last = days.max() + pd.tseries.frequencies.to_offset(PERIODS[period])
            edges = dates.date2num(pd.date_range(days.min(), last, freq=PERIODS[period]))
            starts = dates.date2num(days.to_numpy())
        row = table.groupby(list(series), observed=True).ngroup().to_numpy()
        names = names_of(table.iloc[np.unique(row, return_index=True)[1]], series)
        return cls(period, edges, names, table, (row, np.searchsorted(edges, starts)))

    @property
    def middles(self) -> Floats:
        return (self.edges[:-1] + self.edges[1:]) / 2

    @property
    def alike(self) -> bool:
        """Whether the series share a scale. On one, the commonest species would flatten all the others."""
        return self.table["species"].nunique() < len(self.names)

    def grid(self, column: str) -> Floats:
        """(series, periods), and NaN where nothing was recorded."""
        grid = np.full((len(self.names), len(self.middles)), np.nan)
        grid[self.place] = self.table[column].where(self.table["windows"] > 0).to_numpy(np.float64)
        return grid


def draw_timeline(
    timeline: Timeline, level: float, label: str, target: Target
) -> tuple[list[Axes], dict[str, Any]]:
    """A panel for each series or, past the most that fit, one map of them all. Returns the legend too."""
    point, low, high, windows = map(timeline.grid, ("estimate", "conf_low", "conf_high", "windows"))
    entries: dict[str, Any] = {}
    if len(point) > MAX_PANELS:
        # Every species was sought in the same windows.
        effort = np.nansum(windows, axis=0) / timeline.table["species"].nunique()
        axes = [_draw_map(timeline, point, effort, label, target)]
    else:
        count, edges = len(point), timeline.edges
        axes = panels(
            target, count, 3.0 if count == 1 else 2.1 if count <= 8 else 1.75, sharey=timeline.alike
        )
        for row, ax in enumerate(axes):
            steps, gap = np.repeat(edges, 2)[1:-1], np.isnan(windows[row]).repeat(2).tolist()
            ax.fill_between(steps, 0, 1, gap, transform=ax.get_xaxis_transform(), **_GAP)
            band = ax.fill_between(steps, low[row].repeat(2), high[row].repeat(2), color=PALE, linewidth=0)
            size = 3.5 if len(edges) * min(count, 3) < 100 else 1.5
            [line] = ax.plot(timeline.middles, point[row], "o-", color=BLUE, markersize=size, linewidth=1)
            _draw_effort(ax, timeline, windows[row], np.nanmax(windows), 0.16)
        title_panels(axes, timeline.names, y=1.2)
        if np.isfinite(low).any():
            entries[f"Density and {percent(level)} interval"] = band, line
    entries["Windows analysed"] = Patch(color=_EFFORT)
    if np.isnan(windows).any():
        entries["Not recorded"] = Patch(**_GAP)
    return axes, entries


def finish_timeline(
    timeline: Timeline, axes: list[Axes], entries: dict[str, Any], label: str, target: Target
) -> Drawn:
    for ax in axes:
        ax.set_xlim(timeline.edges[0], timeline.edges[-1])
        if timeline.period in _HOURS:
            step = (1 if len(timeline.edges) <= 10 else 3) * (1 if len(axes) <= 8 else 2)
            ax.set_xticks(timeline.edges[timeline.edges % step == 0])
        else:
            _date_ticks(ax, timeline, 8 if len(axes) <= 3 else 5 if len(axes) <= 8 else 4)
    legend(axes, target, entries)
    along = _HOURS.get(timeline.period, timeline.period.capitalize())
    if len(timeline.names) > MAX_PANELS:
        return finish(axes, target, along, axes[0].get_ylabel())
    for ax in axes:
        ax.set_ylim(bottom=0)
        ax.locator_params(axis="y", nbins=5 if len(axes) == 1 else 3)
    return finish(axes, target, along, label)


def _draw_map(timeline: Timeline, point: Floats, windows: Floats, label: str, target: Target) -> Axes:
    rows = GroupRows.of(timeline.names, np.nansum(point, axis=1) / np.isfinite(point).sum(axis=1).clip(min=1))
    [ax] = panels(target, 1, rows.height)
    rows.label(ax)
    ax.grid(visible=False)
    ax.set_ylim(len(point) - 0.5, -0.5)
    ax.set_ylabel(rows.note)
    ax.axvspan(timeline.edges[0], timeline.edges[-1], zorder=0, **_GAP)
    heights, ranked = np.arange(len(point) + 1) - 0.5, point[np.argsort(rows.y)]
    mesh = ax.pcolormesh(timeline.edges, heights, ranked, **_shading(point))
    ax.figure.colorbar(mesh, ax=ax, label=label, shrink=0.5)
    _draw_effort(ax, timeline, windows, windows.max(), 0.05)
    return ax


def _shading(density: Floats) -> dict[str, Any]:
    """Silence is dark, so that it cannot be taken for a gap in the recording."""
    return {
        "cmap": "cividis",
        "norm": PowerNorm(0.5, 0, np.nanmax(density, initial=1e-9)),
        "rasterized": True,
    }


def sun_times(estimate: Estimate, latitude: float, longitude: float, days: Ints, first: int) -> pd.DataFrame:
    """Each `event`'s `day`, counted from 1970, and local `hour`, for days that begin at the `first` hour."""
    assert estimate.review is not None
    if np.isnan(latitude):
        warnings.warn(f"Sunrise and sunset need coordinates. {how_to_add_coordinates()}", stacklevel=2)
        return pd.DataFrame(columns=["event", "day", "hour"])
    almanac, parts = Almanac.of(latitude, longitude, days), []
    for event, seconds in (("Sunrise", almanac.rise), ("Sunset", almanac.set)):
        local = from_seconds(seconds, estimate.review.blocks["time"].dt.tz).dt.tz_localize(None)
        day, part = np.divmod(dates.date2num(local.to_numpy()) - first / 24, 1)
        part[abs(np.diff(part, prepend=part[0])) > 0.5] = np.nan  # no line from top to bottom
        parts.append(pd.DataFrame({"event": event, "day": day, "hour": first + 24 * part}))
    return pd.concat(parts)


def plot_hours(estimate: Estimate, timeline: Timeline, target: Target) -> Drawn:
    """Dates across and hours up, in a panel for each series. A night runs from noon to noon."""
    assert estimate.review is not None
    table, count, first = timeline.table, len(timeline.names), 12 * (timeline.period == "night")
    density = np.full((count, 24, len(timeline.middles)), np.nan)
    series, day = timeline.place
    density[series, (table["hour"] - first) % 24, day] = table["estimate"].where(table["windows"] > 0)
    axes = panels(target, count, 3.6 if count == 1 else 2.2 if count <= 8 else 1.6, sharey=True)
    title_panels(axes, timeline.names)
    places = coordinates_of(estimate.review, estimate.by)
    places = places.iloc[table.index % len(places)].groupby(series).median()
    entries: dict[str, Any] = {"Not recorded": Patch(**_GAP)}
    alike, width = count == 1 or timeline.alike, 1.2 if count <= 3 else 0.6
    # The almanac counts days by the sun, so a day to spare covers a zone across the date line.
    days = np.arange(timeline.edges[0] - 1, timeline.edges[-1] + 2).astype(np.int64)
    for ax, own, (latitude, longitude) in zip(axes, density, places.to_numpy(), strict=True):
        ax.axvspan(timeline.edges[0], timeline.edges[-1], zorder=0, **_GAP)
        mesh = ax.pcolormesh(
            timeline.edges, first + np.arange(25), own, **_shading(density if alike else own)
        )
        if not alike:
            bar = ax.figure.colorbar(mesh, ax=ax, ticks=ticker.MaxNLocator(2), format="%g", pad=0.02)
            bar.ax.tick_params(labelsize=7)
        for name, sun in sun_times(estimate, latitude, longitude, days, first).groupby("event"):
            x, y, style = sun["day"] + 0.5, sun["hour"], "-" if name == "Sunrise" else "--"
            ax.plot(x, y, color="white", linewidth=1.7 * width)
            [entries[str(name)]] = ax.plot(x, y, style, color=ORANGE, linewidth=width, label=name)
        hours = range(first, first + 25, 3 if count == 1 else 6)
        ax.set_yticks(hours, [f"{hour % 24:02}" for hour in hours])
        ax.set(xlim=timeline.edges[[0, -1]], ylim=(first, first + 24))
        _date_ticks(ax, timeline, 6 if count <= 3 else 3 if count <= 8 else 2)
    if alike:
        axes[0].figure.colorbar(mesh, ax=axes, label=density_label(estimate), shrink=0.7, pad=0.02)
    else:
        entries[density_label(estimate)] = Patch(color=mesh.cmap(0.9))
    legend(axes, target, entries)
    return finish(axes, target, timeline.period.capitalize(), "Local hour")


def _draw_effort(ax: Axes, timeline: Timeline, windows: Floats, most: float, height: float) -> None:
    strip = ax.inset_axes((0, 1 + height / 5, 1, height), sharex=ax, label="effort")
    strip.stairs(np.nan_to_num(windows), timeline.edges, fill=True, color=_EFFORT)
    strip.set(ylim=(0, most), yticks=[most])
    strip.yaxis.set_major_formatter(ticker.FuncFormatter(lambda count, _: _thousands(count)))
    strip.tick_params(labelsize=7, bottom=False, labelbottom=False)
    strip.spines[["top", "right", "bottom"]].set_visible(False)


def _thousands(count: float) -> str:
    return ticker.EngFormatter(sep="")(float(f"{count:.3g}"))


def _date_ticks(ax: Axes, timeline: Timeline, most: int) -> None:
    """Ticks on whole days, months or years, and never finer than the period."""
    days = timeline.edges[-1] - timeline.edges[0]
    ticks: ticker.Locator
    if timeline.period == "year" or days > 365 * most / 2:
        ticks, form = dates.YearLocator(int(days / 365 / most) + 1), "%Y"
    elif timeline.period == "month" or days > 31 * most / 2:
        every = next(step for step in (1, 2, 3, 4, 6, 12) if days / 30.5 / step <= most)
        ticks, form = dates.MonthLocator(range(1, 13, every)), "%b\n%Y"
    else:
        ticks, form = ticker.FixedLocator(timeline.edges.tolist(), nbins=most), "%d %b\n%Y"
    ax.xaxis.set(major_locator=ticks, major_formatter=dates.DateFormatter(form, tz="UTC"))


def plot_seasons(occurrence: Occurrence, target: Target) -> Drawn:
    weekly, seasons = occurrence.weekly(), occurrence.tidy()
    series = ["species"] * (weekly["species"].nunique() > 1 or not occurrence.by) + [*occurrence.by]
    timelines = {method: Timeline.of(rows, "week", series) for method, rows in weekly.groupby("method")}
    method = "density" if "density" in timelines else "threshold"
    label = "Share of windows " + ("with a call" if method == "density" else "above the threshold")
    timeline = timelines[method]
    axes, entries = draw_timeline(timeline, occurrence.level, label, target)
    if len(timeline.names) <= MAX_PANELS:
        keys = timeline.table[series].assign(_panel=timeline.place[0]).drop_duplicates()
        found = seasons[(seasons["method"] == method) & seasons["start"].notna()].merge(keys)
        above = timelines.get("threshold", timeline).grid("estimate")
        for panel, ax in enumerate(axes):
            if len(timelines) > 1 and np.isfinite(above[panel]).any():
                [entries["Above the threshold"]] = ax.plot(timeline.middles, above[panel], "--", color=ORANGE)
            for season in found[found["_panel"] == panel].to_dict("records"):
                ends, top = dates.date2num([season["start"], season["end"]]) + np.array([0, 1]), [0.98, 0.98]
                place = ax.get_xaxis_transform()
                [entries["Season"]] = ax.plot(ends, top, transform=place, color="black", linewidth=2.5)
                for end, name, arrow in zip(ends, ("start_cut", "end_cut"), "<>", strict=True):
                    if season[name]:
                        mark = ax.plot(end, top[0], arrow, transform=place, color="black", clip_on=False)
                        [entries["It may be longer"]] = mark
            ax.margins(y=0.12)
    return finish_timeline(timeline, axes, entries, label, target)
