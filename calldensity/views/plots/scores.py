"""Plots along the score: calibration with the labels, and the scores of calls and non-calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from calldensity.arrays import Floats
from calldensity.estimates.display import percent
from calldensity.estimates.result import Estimate
from calldensity.views.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PALE,
    Drawn,
    Target,
    finish,
    legend,
    names_of,
    panels,
    title_panels,
)

# Where each answer's ticks stand, outside the range of a probability.
_RUGS = {"yes": 1.09, "no": -0.09, "unsure": -0.2}
_MOST_TICKS = 40


def plot_calibration(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    axes, tables = _start(estimate, species, target)
    rugs = {
        label: y for label, y in _RUGS.items() if label != "unsure" or any(t[label].any() for t in tables)
    }
    for ax, bins in zip(axes, tables, strict=True):
        left = _lefts(bins)
        band = ax.bar(
            left, bins["conf_high"] - bins["conf_low"], 1, bins["conf_low"], align="edge", color=PALE
        )
        rate = ax.hlines(bins["rate"], left, left + 1, color=BLUE, linewidth=2)
        sure = (bins["yes"] + bins["no"]).to_numpy()
        share, area = bins["yes"] / np.where(sure > 0, sure, np.nan), (60 if len(axes) <= 3 else 18) * sure
        dots = ax.scatter(left + 0.5, share, area / max(sure.max(), 1), "none", edgecolors="black", zorder=3)
        for label, y in rugs.items():
            counts = bins[label].clip(upper=_MOST_TICKS)
            x = np.concatenate([at + (np.arange(n) + 0.5) / n for at, n in zip(left, counts, strict=True)])
            ax.vlines(x, y - 0.03, y + 0.03, color=GREY, linewidth=0.5)
        ax.set_yticks([0, 0.5, 1, *rugs.values()], ["0", "0.5", "1", *rugs])
        ax.set_ylim(min(rugs.values()) - 0.06, 1.15)
    entries = {
        f"Fitted, with {percent(estimate.level)} interval": (band[0], rate),
        "Share answered yes": dots,
    }
    legend(axes, target, entries)
    return finish(axes, target, _along(estimate), "Share of windows with a call")


def plot_distributions(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    axes, tables = _start(estimate, species, target)
    for ax, bins in zip(axes, tables, strict=True):
        left = _lefts(bins)
        hatched: dict[str, Any] = {"color": "none", "edgecolor": ORANGE, "hatch": "////", "linewidth": 0.6}
        # With no call heard, the scores of calls would be the prior's guess.
        shown = bins["p_bin_given_call"] if bins["yes"].any() else np.zeros(len(bins))
        calls = ax.bar(left, shown, 1, align="edge", color=PALE, edgecolor=BLUE, linewidth=0.6)
        others = ax.bar(left, bins["p_bin_given_no_call"], 1, align="edge", **hatched)
        if not bins["yes"].any():
            ax.text(0.98, 0.95, "no call heard", transform=ax.transAxes, ha="right", va="top", fontsize=8)
    legend(axes, target, {"Windows with a call": calls[0], "Windows without": others[0]})
    return finish(axes, target, _along(estimate), "Share that falls in each bin")


def score_ticks(ax: Axes, places: Floats, scores: Floats, most: int) -> None:
    """Name some of the bins' edges, with as many digits as keep them apart."""
    chosen = np.unique(np.linspace(0, len(places) - 1, min(most, len(places))).round().astype(np.int64))
    spellings = ([f"{score:.{digits}g}" for score in scores[chosen]] for digits in range(2, 18))
    names = next(names for names in spellings if len(set(names)) == len(names))
    ax.set_xticks(places[chosen], [name.replace("-", "\N{MINUS SIGN}") for name in names])


def _start(
    estimate: Estimate, species: Sequence[str], target: Target
) -> tuple[list[Axes], list[pd.DataFrame]]:
    bins = estimate.bins()
    bins, groups = bins[bins["species"].isin(species)], list(bins.columns[1 : list(bins).index("bin")])
    keys = ["species"] * (len(species) > 1 or not groups) + groups
    tables = [table for _, table in bins.groupby(keys, observed=True)]
    axes = panels(target, len(tables), 3.2 if len(tables) == 1 else 2.1)
    if estimate.review is not None:
        title_panels(axes, [names_of(table.head(1), keys)[0] for table in tables])
    for ax, table in zip(axes, tables, strict=True):
        left, edge = _lefts(table), np.isfinite(table["score_low"].to_numpy())
        if estimate.review is None:
            ax.set_xticks(left + 0.5, table["bin"].astype(str))
        else:
            score_ticks(ax, left[edge], table["score_low"].to_numpy()[edge], 8 if len(axes) <= 3 else 4)
        if table["bin"].iloc[0] == 0:
            ax.axvline(left[0] + 1.25, color=GREY, linewidth=0.6, linestyle=":")
            upright: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "center", "size": 7}
            text = ax.text(left[0] + 0.5, 0.5, "unlisted", transform=ax.get_xaxis_transform(), **upright)
            text.set_bbox({"color": "white", "pad": 1})
        ax.set_xlim(left[0] - 0.2, left[-1] + 1.2)
    return axes, tables


def _lefts(bins: pd.DataFrame) -> Floats:
    """Bins stand side by side at one width, and the unlisted windows a little apart."""
    return np.asarray(np.arange(len(bins)) - 0.5 * (bins["bin"].to_numpy() == 0))


def _along(estimate: Estimate) -> str:
    return "Score bin" if estimate.review is None else "Score (each bin is drawn at the same width)"
