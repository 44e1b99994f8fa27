"""Each group's call density: as an interval, and as a whole posterior."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import ndimage

from calldensity.arrays import Floats
from calldensity.estimates.display import percent
from calldensity.estimates.result import Estimate
from calldensity.views.plots.canvas import (
    BLUE,
    PALE,
    Drawn,
    Target,
    finish,
    legend,
    names_of,
    panels,
)
from calldensity.views.plots.rows import Rows

_STEPS = 120
_LEAST_ABSENCE_SHOWN = 0.05


def density_table(estimate: Estimate, species: Sequence[str]) -> pd.DataFrame:
    """The density rows of `tidy()`, and in `_heard` the number of calls that were heard."""
    tidy = estimate.tidy()
    heard = np.concatenate([tally.yes + tally.picked_yes for tally in estimate.tallies.values()])
    table = tidy[tidy["term"] == "density"].assign(_heard=heard)
    return table[table["species"].isin(species)].reset_index(drop=True)


def density_label(estimate: Estimate) -> str:
    window = np.nan if estimate.review is None else estimate.review.window
    return f"Call density (share of {'' if np.isnan(window) else f'{window:g} s '}windows)"


def plot_intervals(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    table, rows, ax = _start(estimate, species, target)
    silent = (table["_heard"] == 0).to_numpy()
    line, filled, hollow = rows.intervals(
        ax, table[["estimate", "conf_low", "conf_high"]].to_numpy().T, silent
    )
    ax.set_xlim(left=0)
    entries = {f"Estimate and {percent(estimate.level)} interval": (line, filled)}
    legend([ax], target, {**entries, **({"No call heard": hollow} if silent.any() else {})})
    return finish([ax], target, density_label(estimate), rows.note)


def plot_posterior(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    table, rows, ax = _start(estimate, species, target, least_height=2.4)
    draws = np.concatenate([estimate.fits[name].draws.T for name in species])
    point, low, high = table[["estimate", "conf_low", "conf_high"]].to_numpy().T
    for row in np.flatnonzero(np.isfinite(point) & rows.named):
        base, tall = rows.y[row] + 0.35 * rows.step, 0.85 * rows.step
        x, height = _outline(draws[row])
        ax.fill_between(x, base, base - tall * height, facecolor="white", edgecolor=BLUE, linewidth=0.8)
        inside = (x >= low[row]) & (x <= high[row])
        ax.fill_between(x, base, base - tall * height, inside.tolist(), facecolor=PALE, edgecolor="none")
        ax.plot(x, base - tall * height, color=BLUE, linewidth=0.8)
        ax.vlines(point[row], base, base - tall, color="black", linewidth=1.2)
        if (absent := (draws[row] == 0).mean()) >= _LEAST_ABSENCE_SHOWN:
            place, text = ax.get_yaxis_transform(), f"P(absent) {absent:.2f}"
            ax.text(1, rows.y[row], text, transform=place, ha="right", va="center", fontsize=7)
    rows.remark(ax, np.isnan(point), "no estimate")
    ax.set_xlim(left=0)
    band = ax.fill_between([], [], facecolor=PALE, edgecolor=BLUE)
    mark = ax.plot([], [], "|", color="black", markersize=10)[0]
    legend([ax], target, {f"Posterior, with its {percent(estimate.level)} interval": band, "Estimate": mark})
    return finish([ax], target, density_label(estimate), rows.note.replace("named", "shown"))


def _start(
    estimate: Estimate, species: Sequence[str], target: Target, least_height: float = 0.0
) -> tuple[pd.DataFrame, Rows, Axes]:
    table = density_table(estimate, species)
    one_species = len(species) == 1 and bool(estimate.by)
    rows = Rows.of(
        names_of(table, ["species"] * (not one_species) + [*estimate.by]), table["estimate"].to_numpy()
    )
    [ax] = panels(target, 1, max(rows.height, least_height))
    rows.label(ax, species[0] if one_species else "")
    return table, rows, ax


def _outline(draws: Floats) -> tuple[Floats, Floats]:
    """A smoothed histogram of the draws above zero, with a peak of 1."""
    above = draws[draws > 0]
    low, high = np.quantile(above, [0.002, 0.998]) if len(above) else (0.0, 0.0)
    if low == high:
        return np.array([low, high]), np.zeros(2)
    spread = 0.8 * np.ptp(np.quantile(above, [0.25, 0.75])) * len(above) ** -0.2
    counts, edges = np.histogram(above, _STEPS, (max(0, low - 2 * spread), min(1, high + 2 * spread)))
    smooth = ndimage.gaussian_filter1d(counts * 1.0, max(0.5, spread / (edges[1] - edges[0])))
    return (edges[:-1] + edges[1:]) / 2, smooth / smooth.max()
