"""Which species are where: the heat map, and richness."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from calldensity.estimates.display import percent
from calldensity.estimates.presence import SETTLED, Richness, probability_of
from calldensity.estimates.result import Estimate
from calldensity.views.plots.canvas import (
    GREY,
    ORANGE,
    Drawn,
    GroupRows,
    Target,
    density_label,
    finish,
    fitted,
    legend,
    names_of,
    panels,
)

# Even the palest must stand out from the white of a species that was not heard.
_SHADES = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 64)))
_MOST_SPECIES_NAMED, _MOST_GROUPS_NAMED = 120, 45
_MAP_WIDTH = 4.3  # inches, beside the names and the colour bar


def plot_presence(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    probability = np.array([probability_of(estimate, name) for name in species])
    order = np.argsort(-np.nansum(probability, axis=1), kind="stable")
    species, probability = [species[row] for row in order], probability[order]
    # A yes that is probably false is drawn as a probability.
    heard = np.array([estimate.tallies[name].heard * estimate.fits[name].density > 0 for name in species])
    density = np.where(heard, [estimate.fits[name].density for name in species], np.nan)
    rows, columns = heard.shape
    height = min(rows, _MOST_SPECIES_NAMED) * (0.4 if rows <= 8 else 0.2 if rows <= 40 else 0.12)
    [ax] = panels(target, 1, max(height, 1.6) + 1.0)
    ax.spines[:].set(visible=True, color="0.7")

    low, high = (np.nanmin(density), np.nanmax(density)) if heard.any() else (0.001, 0.1)
    norm = LogNorm(low / 1.5, min(1, max(high, 10 * low)))
    image = ax.imshow(density, cmap=_SHADES, norm=norm, aspect="auto", interpolation="none")
    bar = ax.figure.colorbar(image, ax=ax, shrink=min(1, 3.5 / height), format="%g")
    bar.set_label(density_label(estimate).replace(" (", "\n("), fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    if max(rows, columns) <= _MOST_SPECIES_NAMED:
        ax.hlines(np.arange(rows - 1) + 0.5, -0.5, columns - 0.5, color="0.88", linewidth=0.5)
        ax.vlines(np.arange(columns - 1) + 0.5, -0.5, rows - 0.5, color="0.88", linewidth=0.5)

    # The area of a circle is its probability, and a certainty would nearly fill the cell.
    widest = min(0.85 * 72 * min(_MAP_WIDTH / columns, height / rows), 16)
    y, x = np.nonzero(~heard & (probability > SETTLED))
    ax.scatter(x, y, widest**2 * probability[y, x], color=ORANGE, linewidths=0)
    entries: dict[str, object] = {"Heard": Patch(color=_SHADES(0.5))}
    for text, share in (("Not heard: P(present) 0.9", 0.9), ("0.2", 0.2)):
        entries[text] = Line2D([], [], ls="", marker="o", color=ORANGE, mew=0, ms=widest * share**0.5)
    entries[f"{SETTLED:g} or less"] = Patch(facecolor="white", edgecolor="0.7")
    if np.isnan(probability).any():
        y, x = np.nonzero(np.isnan(probability))
        [entries["Not recorded"]] = ax.plot(x, y, "x", color=GREY, ms=widest / 2)
    legend([ax], target, entries)

    groups = names_of(estimate.keys, estimate.by) or ["All recordings"]
    along = _name(ax.xaxis, fitted(groups, 24, wrap=False), _MOST_GROUPS_NAMED)
    if columns * max(map(len, groups)) > 45:
        ax.tick_params(axis="x", labelrotation=90)
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    return finish([ax], target, along, _name(ax.yaxis, fitted(species, 28, wrap=False), _MOST_SPECIES_NAMED))


def _name(axis: Axis, names: Sequence[str], most: int) -> str:
    """Name as many cells as there is room for. Returns a label that says so, if that is not all."""
    step = math.ceil(len(names) / most)
    axis.set_ticks(range(0, len(names), step), names[::step], fontsize=8 if len(names) <= most / 3 else 6.5)
    axis.set_tick_params(length=0)
    return "" if step == 1 else f"{len(names):,} in all, one in {step} named"


def plot_richness(richness: Richness, target: Target) -> Drawn:
    table, estimate = richness.tidy(), richness.estimate
    rows = GroupRows.of(names_of(table, estimate.by) or ["All recordings"], table["estimate"].to_numpy())
    [ax] = panels(target, 1, rows.height)
    rows.label(ax)
    heard = ax.barh(rows.y, table["heard"], 0.7, color="0.85")
    line, point, _ = rows.intervals(ax, table[["estimate", "conf_low", "conf_high"]].to_numpy().T)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set_xlim(left=0)
    entries = {"Heard": heard[0], f"Heard or not, with its {percent(estimate.level)} interval": (line, point)}
    legend([ax], target, entries)
    return finish([ax], target, f"Species, of the {len(estimate.fits):,} reviewed", rows.note)
