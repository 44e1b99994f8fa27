"""Which species are where: a heat map of species by site, and a map of the sites."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from calldensity.arrays import Floats
from calldensity.estimates.presence import LIKELY, SETTLED, probability_of
from calldensity.estimates.result import Estimate
from calldensity.review.evidence import member_of
from calldensity.views.places import placed
from calldensity.views.plots.canvas import (
    GREY,
    ORANGE,
    SHADES,
    WIDTH,
    Drawn,
    Target,
    density_bar,
    density_norm,
    finish,
    fitted,
    legend,
    names_of,
    panels,
    title_panels,
)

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
        assert estimate.review is not None
        finer = estimate.review.groups([order, *estimate.by])
        if len(finer.keys) > len(keys):
            raise ValueError(f"Cannot order by {order!r}, which varies within a group. Estimate by it too.")
        keys, groups["group"] = finer.keys, estimate.review.groups(estimate.by).codes[member_of(finer)]
        if keys[order].nunique() <= _MOST_BANDS and len(keys.columns) > 1:
            groups["band"], keys = names_of(keys, [order]), keys.drop(columns=order)
    groups["name"] = names_of(keys, keys.columns) or ["All recordings"]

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


def _draw_marks(ax: Axes, x: Floats, y: Floats, finding: Any, size: float) -> dict[str, Any]:
    """Mark what was not heard. Returns the legend."""
    entries: dict[str, Any] = {}
    for name, style in _MARKS.items():
        if (which := np.asarray(finding == name)).any():
            ax.plot(x[which], y[which], ls="", ms=size, mew=min(1.4, size / 5), label=name, **style)
            entries[name] = Line2D([], [], ls="", ms=7, **style)
    return entries


def plot_presence(estimate: Estimate, species: Sequence[str], target: Target, order: str | None) -> Drawn:
    table, count = findings(estimate, species, order), len(estimate.keys)
    groups = table.head(count)
    # Many sites run down the page, where there is room to name them all.
    turned = count > max(_MOST_ACROSS, len(species))
    place = np.divmod(np.arange(len(table)), count)
    y, x = place[::-1] if turned else place
    rows, columns = y.max() + 1, x.max() + 1
    height = max(1.2, min(rows * 0.35, max(6.0, _CELL * min(rows, _MOST_NAMED))))
    width = max(WIDTH, _CELL * min(columns, _MOST_NAMED) + 2.7)
    [ax] = panels(target, 1, height + 1.2, width=width)
    ax.spines[:].set(visible=True, color="0.7")

    density = np.empty((rows, columns))
    density[y, x] = table["density"]
    image = ax.imshow(density, SHADES, density_norm(density), aspect="auto", interpolation="none")
    density_bar(image, [ax], estimate, min(1, 3.5 / height))
    if max(rows, columns) <= _MOST_NAMED:
        ax.hlines(np.arange(rows - 1) + 0.5, -0.5, columns - 0.5, color="0.88", linewidth=0.5)
        ax.vlines(np.arange(columns - 1) + 0.5, -0.5, rows - 0.5, color="0.88", linewidth=0.5)
    size = min(0.68 * 72 * min((width - 2.7) / columns, height / rows), 10)
    entries = {_HEARD: Patch(color=SHADES(0.5))} | _draw_marks(ax, x, y, table["finding"], size)
    legend([ax], target, entries | {_UNLIKELY: Patch(facecolor="white", edgecolor="0.7")})

    names = [
        fitted(groups["name"].tolist(), 28, wrap=False),
        fitted(table["species"][::count].tolist(), 28, wrap=False),
    ]
    across, down = names[::-1] if turned else names
    if columns * max(map(len, across)) > 50:
        ax.tick_params(axis="x", labelrotation=90)
    if (groups["band"] != "").any():
        _draw_bands(ax, groups["band"].tolist(), turned, width)
    if height > 10 and (turned or (groups["band"] == "").all()):
        ax.tick_params(labeltop=True)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    return finish([ax], target, _name(ax.xaxis, across), _name(ax.yaxis, down))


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
    side.set_ticks((edges[:-1] + edges[1:]) / 2, fitted(names, 12, wrap=True))
    crowded = not turned and np.diff(edges).min() / len(bands) * 13 * (width - 2.7) < min(
        12, max(map(len, names))
    )
    side.tick_params(length=0, labelsize=8, labelrotation=90 * crowded)


def plot_map(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    """A map for each species or, for many, one of the number that were heard."""
    assert estimate.review is not None
    table, count = findings(estimate, species), len(estimate.keys)
    sites = placed(estimate.review, estimate.by).take(table["group"][:count].tolist())
    if len(estimate.by) > 1 and sites.duplicated().any():
        raise ValueError("A map needs one estimate for each place: estimate by site alone.")
    y, x = sites.to_numpy().T
    x = x % 360 if np.ptp(x) > 180 else x  # across the date line
    apart = len(species) <= _MOST_MAPS
    maps = len(species) if apart else 1
    columns = min(maps, 2 if maps <= 4 else 3)
    axes = panels(target, maps, 5.0 / columns + 0.3, columns=columns)
    size = float(np.clip(70 / math.sqrt(count * columns), 4, 11))
    dots: dict[str, Any] = {"s": size**2, "edgecolors": "black", "linewidths": 0.5, "zorder": 3}
    if apart:
        title_panels(axes, table["species"][::count].tolist(), width=70 // columns)
        entries = {_HEARD: Line2D([], [], ls="", marker="s", ms=7, mfc=SHADES(0.5), mec="black", mew=0.5)}
        norm = density_norm(table["density"].to_numpy())
        for ax, (_, own) in zip(axes, table.groupby("species", sort=False), strict=True):
            shown = ax.scatter(x, y, c=own["density"], marker="s", cmap=SHADES, norm=norm, **dots)
            entries |= _draw_marks(ax, x, y, own["finding"], 0.8 * size)
            unlikely = (own["finding"] == _UNLIKELY).to_numpy()
            [entries[_UNLIKELY]] = ax.plot(x[unlikely], y[unlikely], "+", color=GREY, ms=0.7 * size, mew=0.7)
        density_bar(shown, axes, estimate, 0.6)
        legend(axes, target, entries)
    else:
        heard = table["density"].notna().to_numpy().reshape(-1, count).sum(axis=0)
        shown = axes[0].scatter(x, y, c=heard, cmap=SHADES, **dots)
        label, whole = f"Species heard, of {len(species)}", ticker.MaxNLocator(integer=True)
        axes[0].figure.colorbar(shown, ax=axes, shrink=0.6, label=label, ticks=whole)
    names = fitted(table["name"][:count].tolist(), 20, wrap=False)
    for ax in axes:
        _draw_ground(ax, x, y)
        for name, *at in zip(names, x, y, strict=True) if count * columns <= _MOST_NAMED_ON_A_MAP else ():
            ax.annotate(name, tuple(at), (0, 0.7 * size), textcoords="offset points", ha="center", size=7)
    return finish(axes, target, "Longitude", "Latitude")


def _draw_ground(ax: Axes, x: Floats, y: Floats) -> None:
    """A square in which a kilometre east is as long as one north, with a scale bar."""
    squeeze = max(math.cos(math.radians(y.mean())), 0.05)
    half = 0.6 * max(np.ptp(y), np.ptp(x) * squeeze, 0.002)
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
