"""Density through the season or the day, over the effort behind it. Unrecorded periods stay empty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Patch

from calldensity.arrays import Floats
from calldensity.estimates.display import percent
from calldensity.estimates.result import Estimate
from calldensity.views.plots.canvas import (
    BLUE,
    MAX_PANELS,
    PALE,
    Drawn,
    Target,
    finish,
    legend,
    literal,
    names_of,
    panels,
    title_panels,
)
from calldensity.views.plots.densities import density_label, density_table
from calldensity.views.plots.rows import Rows

# Finest first: with two periods, the finer one runs along the axis.
_STEPS = {"hour": "", "date": "D", "week": "7D", "month": "MS", "year": "YS"}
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
        if period == "hour":
            edges, starts = np.arange(25.0), table["hour"].to_numpy()
        else:
            days = pd.to_datetime(table[period].astype(str), format="ISO8601")
            last = days.max() + pd.tseries.frequencies.to_offset(_STEPS[period])
            edges = dates.date2num(pd.date_range(days.min(), last, freq=_STEPS[period]))
            starts = dates.date2num(days.to_numpy())
        row = table.groupby(list(series), observed=True).ngroup().to_numpy()
        names = names_of(table.iloc[np.unique(row, return_index=True)[1]], series)
        return cls(period, edges, names, table, (row, np.searchsorted(edges, starts)))

    @property
    def middles(self) -> Floats:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def grid(self, column: str) -> Floats:
        """(series, periods), and NaN where nothing was recorded."""
        grid = np.full((len(self.names), len(self.middles)), np.nan)
        grid[self.place] = self.table[column].where(self.table["windows"] > 0).to_numpy(np.float64)
        return grid


def period_of(estimate: Estimate) -> str | None:
    """The period that an estimate is by. Without recording times, such a name is the user's own column."""
    timed = estimate.review is not None and "time" in estimate.review.blocks
    return next((period for period in _STEPS if timed and period in estimate.by), None)


def plot_periods(estimate: Estimate, species: Sequence[str], period: str, target: Target) -> Drawn:
    others = [name for name in estimate.by if name != period]
    series = ["species"] * (len(species) > 1 or not others) + others
    timeline = Timeline.of(density_table(estimate, species), period, series)
    axes, entries = draw_timeline(timeline, estimate.level, density_label(estimate), target)
    return finish_timeline(timeline, axes, entries, density_label(estimate), target)


def draw_timeline(
    timeline: Timeline, level: float, label: str, target: Target
) -> tuple[list[Axes], dict[str, Any]]:
    """A panel for each series or, past the most that fit, one map of them all. Returns the legend too."""
    point, low, high, windows = map(timeline.grid, ("estimate", "conf_low", "conf_high", "windows"))
    entries: dict[str, Any] = {}
    if len(point) > MAX_PANELS:
        axes = [_draw_map(timeline, point, np.nansum(windows, axis=0), label, target)]
    else:
        count, edges = len(point), timeline.edges
        axes = panels(target, count, 3.0 if count == 1 else 2.1 if count <= 8 else 1.75, sharey=True)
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
        if timeline.period == "hour":
            ax.set_xticks(range(0, 25, 3 if len(axes) <= 8 else 6))
        else:
            _date_ticks(ax, timeline, 8 if len(axes) <= 3 else 5 if len(axes) <= 8 else 4)
    legend(axes, target, entries)
    along = "Local hour" if timeline.period == "hour" else timeline.period.capitalize()
    if len(timeline.names) > MAX_PANELS:
        return finish(axes, target, along, axes[0].get_ylabel())
    for ax in axes:
        ax.set_ylim(bottom=0)
        ax.locator_params(axis="y", nbins=5 if len(axes) == 1 else 3)
    return finish(axes, target, along, label)


def _draw_map(timeline: Timeline, point: Floats, windows: Floats, label: str, target: Target) -> Axes:
    rows = Rows.of(timeline.names, np.nansum(point, axis=1) / np.isfinite(point).sum(axis=1).clip(min=1))
    [ax] = panels(target, 1, rows.height)
    rows.label(ax)
    ax.grid(visible=False)
    ax.set_ylim(len(point) - 0.5, -0.5)
    ax.set_ylabel(rows.note)
    ax.axvspan(timeline.edges[0], timeline.edges[-1], zorder=0, **_GAP)
    heights, ranked = np.arange(len(point) + 1) - 0.5, point[np.argsort(rows.y)]
    norm = PowerNorm(0.5, 0, np.nanmax(point, initial=1e-9))
    mesh = ax.pcolormesh(timeline.edges, heights, ranked, cmap="cividis", norm=norm, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=literal(label), shrink=0.5)
    _draw_effort(ax, timeline, windows, windows.max(), 0.05)
    return ax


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
