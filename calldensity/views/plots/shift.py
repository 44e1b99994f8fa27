"""How each group's scores differ from the study's."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch

from calldensity.estimates.result import Estimate
from calldensity.views.plots.canvas import ORANGE, Drawn, Target, legend, names_of, panels
from calldensity.views.plots.rows import Rows


def plot_shift(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    table = estimate.shift()
    table = table[table["species"].isin(species)]
    names = names_of(table, ["species"] * (len(species) > 1) + [*estimate.by])
    rows = Rows.of(names, table["unexplained"].to_numpy())
    axes = shares, distances = panels(target, 2, rows.height + 0.4, columns=2, sharey=True)
    rows.label(shares)
    bins = sorted((name for name in table.columns[len(estimate.by) + 1 :] if name[:4] == "bin_"), key=_number)
    widths = table[bins].fillna(0).to_numpy()
    shades = colormaps["Blues"](np.linspace(0.12, 1, len(bins)))
    left, half = np.cumsum(widths, axis=1) - widths, 0.4 if rows.step == 1 else 0.5
    order = np.argsort(rows.y)
    # One outline a bin, which steps from row to row, is far lighter than a rectangle for each.
    y = (rows.y[order, None] + [-half, half, np.nan]).ravel()
    for bin, shade in enumerate(shades):
        ends = left[order, bin].repeat(3), (left + widths)[order, bin].repeat(3)
        shares.fill_betweenx(y, *ends, color=shade, linewidth=0)
    shares.set(xlim=(0, 1), xlabel="Share of windows in\nthe study's score bins", ylabel=rows.note)

    size = 6 if rows.step == 1 else 2.5
    [total] = distances.plot(table["divergence"], rows.y, "o", color="black", mfc="none", ms=size, mew=0.7)
    [rest] = distances.plot(table["unexplained"], rows.y, "x", color=ORANGE, ms=size)
    distances.set_xlabel("Divergence from\nthe study (nats)")
    distances.tick_params(left=False, labelleft=False)
    distances.locator_params(axis="x", nbins=4)
    distances.axvline(0, color="0.6", linewidth=0.8)
    distances.set_xlim(np.array([-0.05, 1.08]) * np.nanmax(table["divergence"].to_numpy(), initial=0.05))
    distances.spines["left"].set_visible(False)
    distances.grid(axis="x", color="0.9")
    lowest = "Unlisted" if _number(bins[0]) == 0 else "Lowest scores"
    entries = {lowest: Patch(color=shades[0]), "Highest scores": Patch(color=shades[-1])}
    legend(axes, target, {**entries, "In all": total, "Not explained by calling": rest})
    return np.array(axes, dtype=object)


def _number(column: str) -> int:
    return int(column.removeprefix("bin_"))
