"""Density through the season or the day, over the effort behind it. Unrecorded periods stay empty."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import PowerNorm
from matplotlib.patches import Patch

from calldensity.arrays import Array, Floats, Ints
from calldensity.choices import Names
from calldensity.estimates.occurrence import Occurrence
from calldensity.estimates.result import Estimate
from calldensity.scores.effort.sun import Almanac
from calldensity.scores.times import from_seconds
from calldensity.views.places import coordinates_of, how_to_add_coordinates
from calldensity.views.plots import canvas
from calldensity.views.plots.canvas import BLUE, MAX_PANELS, ORANGE, PALE, Drawn, Plot, RowPlot, Target

# Finest first: with two periods, the finer one runs along the axis.
_HOURS = {"hour": "Local hour", "from_sunrise": "Hours from sunrise", "from_sunset": "Hours from sunset"}
PERIODS = dict.fromkeys(_HOURS, "") | {"night": "D", "date": "D", "week": "7D", "month": "MS", "year": "YS"}
_GAP: dict[str, Any] = {"facecolor": "white", "edgecolor": "0.8", "hatch": "////", "linewidth": 0}
_EFFORT = "0.62"


class Timeline:
    """A table's rows, each at its `place` in a grid of series by periods in which none is skipped."""

    def __init__(self, table: pd.DataFrame, period: str, by: Sequence[str]) -> None:
        if period in _HOURS:
            # A study of the dawn would fill only a corner of the sun's whole day.
            starts = table[period].to_numpy()
            edges = np.arange(25.0) if period == "hour" else np.arange(starts.min(), starts.max() + 2.0)
        else:
            days = pd.to_datetime(table[period].astype(str), format="ISO8601")
            last = days.max() + pd.tseries.frequencies.to_offset(PERIODS[period])
            edges = dates.date2num(pd.date_range(days.min(), last, freq=PERIODS[period]))
            starts = dates.date2num(days.to_numpy())
        self.table, self.period, self.edges, self.middles = table, period, edges, (edges[:-1] + edges[1:]) / 2
        series = canvas.apart(table, by)
        row = table.groupby(series, observed=True).ngroup().to_numpy()
        self.place = row, np.searchsorted(edges, starts)
        self.keys = table.iloc[np.unique(row, return_index=True)[1]][series]
        self.names = canvas.names_of(self.keys, series)
        # Whether the series share a scale. On one, the commonest species would flatten all the others.
        self.alike = not 1 < len(self.names) == table["species"].nunique()

    def grid(self, column: str) -> Floats:
        """(series, periods), and NaN where nothing was recorded."""
        grid = np.full((len(self.names), len(self.middles)), np.nan)
        grid[self.place] = self.table[column].where(self.table["windows"] > 0).to_numpy(np.float64)
        return grid

    def plot(self, level: float, label: str, target: Target) -> Plot:
        """A panel for each series or, past the most that fit, one map of them all."""
        point, low, high, windows = map(self.grid, (*canvas.NUMBERS, "windows"))
        plot: Plot
        if len(point) > MAX_PANELS:
            mean = np.nansum(point, axis=1) / np.isfinite(point).sum(axis=1).clip(min=1)
            plot = RowPlot(target, self.names, mean)
            heights = np.arange(len(point) + 1) - 0.5
            mesh = self.shade(plot.ax, heights, point[np.argsort(plot.y)], point)
            plot.ax.set(ylim=heights[[-1, 0]])
            plot.ax.grid(visible=False)
            plot.ax.figure.colorbar(mesh, ax=plot.ax, label=label, shrink=0.5)
            # Every species was sought in the same windows.
            effort = np.nansum(windows, axis=0) / self.table["species"].nunique()
            self._draw_effort(plot.ax, effort, effort.max(), 0.05)
        else:
            plot = Plot(target, self.names, ylabel=label, zero="y", sharey=self.alike)
            name = canvas.with_interval("Density", level) if np.isfinite(low).any() else None
            size = 3.5 if len(self.edges) * min(len(point), 3) < 100 else 1.5
            for row, ax in enumerate(plot.axes):
                steps, gap = np.repeat(self.edges, 2)[1:-1], np.isnan(windows[row]).repeat(2).tolist()
                ax.fill_between(steps, 0, 1, gap, transform=ax.get_xaxis_transform(), **_GAP)
                ax.fill_between(steps, low[row].repeat(2), high[row].repeat(2), color=PALE, lw=0, label=name)
                ax.plot(self.middles, point[row], "o-", color=BLUE, markersize=size, linewidth=1, label=name)
                ax.locator_params(axis="y", nbins=5 if len(point) == 1 else 3)
                self._draw_effort(ax, windows[row], np.nanmax(windows), 0.16)
        plot.key["Windows analysed"] = Patch(color=_EFFORT)
        self.label(plot, plot.most_ticks, gaps=bool(np.isnan(windows).any()))
        return plot

    def shade(self, ax: Axes, heights: Array, density: Floats, scale: Floats) -> QuadMesh:
        """Silence is dark, so that it cannot be taken for a gap in the recording."""
        ax.axvspan(self.edges[0], self.edges[-1], zorder=0, **_GAP)
        norm = PowerNorm(0.5, 0, np.nanmax(scale, initial=1e-9))
        return ax.pcolormesh(self.edges, heights, density, cmap="cividis", norm=norm, rasterized=True)

    def label(self, plot: Plot, most: int, *, gaps: bool) -> None:
        """At most so many ticks, on whole hours, days, months or years, and never finer than the period."""
        plot.xlabel, length = _HOURS.get(self.period, self.period.capitalize()), np.ptp(self.edges)
        if gaps:
            plot.key["Not recorded"] = Patch(**_GAP)
        for ax in plot.axes:
            ax.set_xlim(self.edges[0], self.edges[-1])
            ticks: ticker.Locator
            if self.period in _HOURS:
                ticks, form = ticker.MaxNLocator(most, steps=[1, 2, 3, 6], integer=True), ""
            elif self.period == "year" or length > 365 * most / 2:
                ticks, form = dates.YearLocator(int(length / 365 / most) + 1), "%Y"
            elif self.period == "month" or length > 31 * most / 2:
                every = next(step for step in (1, 2, 3, 4, 6, 12) if length / 30.5 / step <= most)
                ticks, form = dates.MonthLocator(range(1, 13, every)), "%b\n%Y"
            else:
                ticks, form = ticker.FixedLocator(self.edges.tolist(), nbins=most), "%d %b\n%Y"
            spelling = dates.DateFormatter(form, tz="UTC") if form else ticker.ScalarFormatter()
            ax.xaxis.set(major_locator=ticks, major_formatter=spelling)

    def _draw_effort(self, ax: Axes, windows: Floats, most: float, height: float) -> None:
        strip = ax.inset_axes((0, 1 + height / 5, 1, height), sharex=ax, label="effort", ylim=(0, most))
        strip.stairs(np.nan_to_num(windows), self.edges, fill=True, color=_EFFORT)
        strip.set_yticks([most], [ticker.EngFormatter(sep="")(float(f"{most:.3g}"))])
        strip.tick_params(labelsize=7, bottom=False, labelbottom=False)
        strip.spines[["top", "right", "bottom"]].set_visible(False)


def sun_times(estimate: Estimate, latitude: float, longitude: float, days: Ints, first: int) -> pd.DataFrame:
    """Each `event`'s `day`, counted from 1970, and local `hour`, for days that begin at the `first` hour."""
    if np.isnan(latitude):
        warnings.warn(f"Sunrise and sunset need coordinates. {how_to_add_coordinates()}", stacklevel=2)
        return pd.DataFrame(columns=["event", "day", "hour"])
    almanac, parts = Almanac.of(latitude, longitude, days), []
    for event, seconds in (("Sunrise", almanac.rise), ("Sunset", almanac.set)):
        local = from_seconds(seconds, estimate.its_review.blocks["time"].dt.tz).dt.tz_localize(None)
        day, part = np.divmod(dates.date2num(local.to_numpy()) - first / 24, 1)
        part[abs(np.diff(part, prepend=part[0])) > 0.5] = np.nan  # no line from top to bottom
        parts.append(pd.DataFrame({"event": event, "day": day, "hour": first + 24 * part}))
    return pd.concat(parts)


def plot_hours(estimate: Estimate, timeline: Timeline, target: Target) -> Plot:
    """Dates across and hours up, in a panel for each series. A night runs from noon to noon."""
    table, (series, day), first = timeline.table, timeline.place, 12 * (timeline.period == "night")
    density = np.full((len(timeline.names), 24, len(timeline.middles)), np.nan)
    density[series, (table["hour"] - first) % 24, day] = table["estimate"].where(table["windows"] > 0)
    plot = Plot(target, timeline.names, ylabel="Local hour", sharey=True)
    label = canvas.density_label(estimate)
    places = coordinates_of(estimate.its_review, estimate.by)
    places = places.iloc[table.index % len(places)].groupby(series).median()
    # The almanac counts days by the sun, so a day to spare covers a zone across the date line.
    days = np.arange(timeline.edges[0] - 1, timeline.edges[-1] + 2).astype(np.int64)
    hours, width = first + np.arange(25), 1.2 if plot.columns == 1 else 0.6
    for ax, own, (latitude, longitude) in zip(plot.axes, density, places.to_numpy(), strict=True):
        mesh = timeline.shade(ax, hours, own, density if timeline.alike else own)
        if not timeline.alike:
            bar = ax.figure.colorbar(mesh, ax=ax, ticks=ticker.MaxNLocator(2), format="%g", pad=0.02)
            bar.ax.tick_params(labelsize=7)
            plot.key[label] = Patch(color=mesh.cmap(0.9))
        for name, sun in sun_times(estimate, latitude, longitude, days, first).groupby("event"):
            x, y, style = sun["day"] + 0.5, sun["hour"], "-" if name == "Sunrise" else "--"
            ax.plot(x, y, color="white", linewidth=1.7 * width)
            ax.plot(x, y, style, color=ORANGE, linewidth=width, label=name)
        ax.set(ylim=hours[[0, -1]], yticks=hours[:: 3 if len(density) == 1 else 6])
        ax.yaxis.set_major_formatter(lambda hour, _: f"{hour % 24:02.0f}")
    if timeline.alike:
        plot.ax.figure.colorbar(mesh, ax=plot.axes, label=label, shrink=0.7, pad=0.02)
    timeline.label(plot, plot.most_ticks - 2, gaps=True)
    return plot


def plot_seasons(occurrence: Occurrence, species: Names, target: Target) -> Drawn:
    weekly, seasons = canvas.chosen(occurrence.weekly(), species).groupby("method"), occurrence.tidy()
    timelines = {method: Timeline(rows, "week", occurrence.by) for method, rows in weekly}
    method = "density" if "density" in timelines else "threshold"
    label = "Share of windows " + ("with a call" if method == "density" else "above the threshold")
    timeline = timelines[method]
    plot = timeline.plot(occurrence.level, label, target)
    seasons = seasons[(seasons["method"] == method) & seasons["start"].notna()]
    above = timelines.get("threshold", timeline).grid("estimate")
    for panel, ax in enumerate([] if isinstance(plot, RowPlot) else plot.axes):
        if len(timelines) > 1 and np.isfinite(above[panel]).any():
            ax.plot(timeline.middles, above[panel], "--", color=ORANGE, label="Above the threshold")
        on_top: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "color": "black", "clip_on": False}
        for season in seasons.merge(timeline.keys.iloc[[panel]]).to_dict("records"):
            ends = dates.date2num([season["start"], season["end"]]) + np.array([0, 1])
            ax.plot(ends, [0.98, 0.98], linewidth=2.5, label="Season", **on_top)
            for end, cut, arrow in zip(ends, (season["start_cut"], season["end_cut"]), "<>", strict=True):
                if cut:
                    ax.plot(end, 0.98, arrow, label="It may be longer", **on_top)
        ax.margins(y=0.12)
    return plot.finish()
