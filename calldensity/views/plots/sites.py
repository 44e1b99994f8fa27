"""Which species are where: a heat map of species by site, and a map of the sites."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from calldensity.arrays import Floats
from calldensity.estimates.presence import LIKELY, SETTLED, probability_of
from calldensity.estimates.result import Estimate
from calldensity.views.places import placed
from calldensity.views.plots import canvas
from calldensity.views.plots.canvas import GREY, ORANGE, Plot, Target, names_of, shortened

# Even the palest must stand out from the white of a species that was not heard.
_SHADES = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 64)))
_HEARD, _UNLIKELY = "Heard", f"Unlikely (P \N{LESS-THAN OR EQUAL TO} {SETTLED:g})"
_MARKS: dict[str, dict[str, Any]] = {
    f"Not heard, likely (P > {LIKELY:g})": {"marker": "o", "color": ORANGE},
    "Not heard, unsettled": {"marker": "o", "color": ORANGE, "mfc": "white"},
    "Not recorded": {"marker": "x", "color": GREY},
}
FINDINGS = (_HEARD, *_MARKS, _UNLIKELY)
_MOST_ACROSS, _MOST_NAMED, _MOST_BANDS = 45, 250, 12
_CELL = 0.105  # inches: the least that has room for a name
_MOST_MAPS, _MOST_NAMED_ON_A_MAP = 12, 30


def findings(estimate: Estimate, species: Sequence[str], order: str | None = None) -> pd.DataFrame:
    """What the heat map shows, in its order: `species`, `group`, `name`, `band`, `finding` and `density`."""
    keys = estimate.keys
    if order is None and len(estimate.by) > 1:
        order = str(keys.nunique().idxmin())
    groups = pd.DataFrame({"group": keys.index, "band": ""})
    if order is not None:
        finer = estimate.its_review.groups([order, *estimate.by])
        if len(finer.keys) > len(keys):
            raise ValueError(f"Cannot order by {order!r}, which varies within a group. Estimate by it too.")
        keys, groups["group"] = finer.keys, finer.within(estimate.its_review.groups(estimate.by))
        if keys[order].nunique() <= _MOST_BANDS and len(keys.columns) > 1:
            groups["band"], keys = names_of(keys, [order]), keys.drop(columns=order)
    groups["name"] = names_of(keys, keys.columns)

    probability = np.array([probability_of(estimate, name)[groups["group"]] for name in species])
    rank = np.argsort(-np.nansum(probability, axis=1), kind="stable")
    species, probability = [species[row] for row in rank], probability[rank].ravel()
    # A yes that is probably false has no density, and is drawn as a probability.
    density = np.array([estimate.fits[name].density * (estimate.tallies[name].heard > 0) for name in species])
    density = density[:, groups["group"]].ravel()
    kinds = [density > 0, probability > LIKELY, probability > SETTLED, np.isnan(probability)]
    table = pd.DataFrame({"species": species}).merge(groups, how="cross")
    return table.assign(
        finding=np.select(kinds, [_HEARD, *_MARKS], _UNLIKELY), density=np.where(density > 0, density, np.nan)
    )


def _draw_marks(plot: Plot, ax: Axes, x: Floats, y: Floats, finding: Any, size: float) -> None:
    """Mark what was not heard. The legend's marks keep a size that can be read."""
    for name, style in _MARKS.items():
        if (which := np.asarray(finding == name)).any():
            ax.plot(x[which], y[which], ls="", ms=size, mew=min(1.4, size / 5), label=name, **style)
            plot.key[name] = Line2D([], [], ls="", ms=7, **style)


def _density_scale(
    plot: Plot, estimate: Estimate, density: "pd.Series[float]", shrink: float
) -> dict[str, Any]:
    """Draw the colour bar, and return the colouring that it stands for."""
    low, high = (density.min(), density.max()) if density.notna().any() else (0.001, 0.1)
    low, high = low / 1.5, min(1, max(high, 10 * low))
    colouring: dict[str, Any] = {"norm": LogNorm(low, high), "cmap": _SHADES}
    bar = plot.ax.figure.colorbar(ScalarMappable(**colouring), ax=plot.axes, shrink=shrink, pad=0.02)
    bar.set_label(canvas.density_label(estimate).replace(" (", "\n("), fontsize=9)
    bar.ax.tick_params(labelsize=8)
    canvas.log_ticks(bar.ax.yaxis, high / low)
    plot.key[_HEARD] = Patch(color=_SHADES(0.5))
    return colouring


def plot_presence(estimate: Estimate, species: Sequence[str], target: Target, order: str | None) -> Plot:
    table, count = findings(estimate, species, order), len(estimate.keys)
    groups = table.head(count)
    # Many sites run down the page, where there is room to name them all.
    turned = count > max(_MOST_ACROSS, len(species))
    place = np.divmod(np.arange(len(table)), count)
    y, x = place[::-1] if turned else place
    rows, columns = y.max() + 1, x.max() + 1
    height = max(1.2, min(rows * 0.35, max(6.0, _CELL * min(rows, _MOST_NAMED))))
    width = max(canvas.WIDTH, _CELL * min(columns, _MOST_NAMED) + 2.7)
    plot = Plot(target, [""], height=height + 1.2, width=width)
    ax = plot.ax
    ax.spines[:].set(visible=True, color="0.7")

    density = np.empty((rows, columns))
    density[y, x] = table["density"]
    colouring = _density_scale(plot, estimate, table["density"], min(1, 3.5 / height))
    ax.imshow(density, aspect="auto", interpolation="none", **colouring)
    if max(rows, columns) <= _MOST_NAMED:
        ax.hlines(np.arange(rows - 1) + 0.5, -0.5, columns - 0.5, color="0.88", linewidth=0.5)
        ax.vlines(np.arange(columns - 1) + 0.5, -0.5, rows - 0.5, color="0.88", linewidth=0.5)
    size = min(0.68 * 72 * min((width - 2.7) / columns, height / rows), 10)
    _draw_marks(plot, ax, x, y, table["finding"], size)
    plot.key[_UNLIKELY] = Patch(facecolor="white", edgecolor="0.7")

    names = [shortened(own.tolist(), 28) for own in (groups["name"], table["species"][::count])]
    across, down = names[::-1] if turned else names
    if columns * max(map(len, across)) > 50:
        ax.tick_params(axis="x", labelrotation=90)
    if (groups["band"] != "").any():
        _draw_bands(ax, groups["band"].tolist(), turned, width)
    if height > 10 and (turned or (groups["band"] == "").all()):
        ax.tick_params(labeltop=True)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    plot.xlabel, plot.ylabel = _name(ax.xaxis, across), _name(ax.yaxis, down)
    return plot


def _name(axis: Axis, names: Sequence[str]) -> str:
    """Name as many cells as there is room for. Returns a label that says so, if that is not all."""
    step = math.ceil(len(names) / _MOST_NAMED)
    axis.set_ticks(range(0, len(names), step), names[::step], fontsize=8 if len(names) <= 32 else 6.5)
    axis.set_tick_params(length=0)
    return "" if step == 1 else f"{len(names):,} in all, one in {step} named"


def _draw_bands(ax: Axes, bands: list[str], turned: bool, width: float) -> None:
    names = list(dict.fromkeys(bands))
    edges = np.array([*map(bands.index, names), len(bands)]) - 0.5
    for edge in edges[1:-1]:
        (ax.axhline if turned else ax.axvline)(edge, color="black", linewidth=1)
    side = ax.secondary_yaxis("right") if turned else ax.secondary_xaxis("top")
    side.set_ticks((edges[:-1] + edges[1:]) / 2, shortened(names, 12, wrap=True))
    letters = np.diff(edges).min() / len(bands) * 13 * (width - 2.7)  # that fit over the narrowest band
    crowded = not turned and letters < min(12, max(map(len, names)))
    side.tick_params(length=0, labelsize=8, labelrotation=90 * crowded)


def plot_map(estimate: Estimate, species: Sequence[str], target: Target) -> Plot:
    """A map for each species or, for many, one of the number that were heard."""
    table, count = findings(estimate, species), len(estimate.keys)
    sites = placed(estimate.its_review, estimate.by).take(table["group"][:count].tolist())
    if len(estimate.by) > 1 and sites.duplicated().any():
        raise ValueError("A map needs one estimate for each place: estimate by site alone.")
    y, x = sites.to_numpy().T
    x = x % 360 if np.ptp(x) > 180 else x  # across the date line
    apart = len(species) <= _MOST_MAPS
    titles = table["species"][::count].tolist() if apart else [""]
    columns = min(len(titles), 2 if len(titles) <= 4 else 3)
    plot = Plot(target, titles, "Longitude", "Latitude", height=5.0 / columns + 0.3, columns=columns)
    size = float(np.clip(70 / math.sqrt(count * columns), 4, 11))
    dots: dict[str, Any] = {"s": size**2, "edgecolors": "black", "linewidths": 0.5, "zorder": 3}
    if apart:
        colouring = _density_scale(plot, estimate, table["density"], 0.6)
        for ax, (_, own) in zip(plot.axes, table.groupby("species", sort=False), strict=True):
            ax.scatter(x, y, c=own["density"], marker="s", **colouring, **dots)
            _draw_marks(plot, ax, x, y, own["finding"], 0.8 * size)
            unlikely = (own["finding"] == _UNLIKELY).to_numpy()
            ax.plot(x[unlikely], y[unlikely], "+", color=GREY, ms=0.7 * size, mew=0.7, label=_UNLIKELY)
    else:
        heard = table["density"].notna().to_numpy().reshape(-1, count).sum(axis=0)
        shown = plot.ax.scatter(x, y, c=heard, cmap=_SHADES, **dots)
        label, whole = f"Species heard, of {len(species)}", ticker.MaxNLocator(integer=True)
        plot.ax.figure.colorbar(shown, ax=plot.ax, shrink=0.6, label=label, ticks=whole)
    names = shortened(table["name"][:count].tolist(), 20)
    for ax in plot.axes:
        _draw_ground(ax, x, y)
        for name, *at in zip(names, x, y, strict=True) if count * columns <= _MOST_NAMED_ON_A_MAP else ():
            ax.annotate(name, tuple(at), (0, 0.7 * size), textcoords="offset points", ha="center", size=7)
    return plot


def _draw_ground(ax: Axes, x: Floats, y: Floats) -> None:
    """A square in which a kilometre east is as long as one north, with a scale bar."""
    squeeze = max(math.cos(math.radians(y.mean())), 0.05)
    half = 0.7 * max(np.ptp(y), np.ptp(x) * squeeze, 0.002)
    east, north = (x.min() + x.max()) / 2, (y.min() + y.max()) / 2
    ax.set(xlim=(east - half / squeeze, east + half / squeeze), ylim=(north - half, north + half))
    ax.set_aspect(1 / squeeze)
    ax.locator_params(nbins=3)
    ax.xaxis.set_major_formatter(lambda degrees, _: f"{(degrees + 180) % 360 - 180:.7g}")
    ax.yaxis.set_major_formatter("{x:.7g}")
    ax.grid(color="0.93")
    km = float(f"{half * 111.2 / 3:.1g}")
    end = 0.03 + km / 111.2 / (2 * half)
    ax.plot([0.03, end], [0.03, 0.03], color="black", transform=ax.transAxes)
    ax.text(end + 0.02, 0.03, f"{km:g} km", transform=ax.transAxes, va="center", size=7)
