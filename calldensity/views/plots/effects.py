"""A regression's effects: as odds ratios, or as the density expected along one covariate."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from calldensity.bayes.formula import Formula
from calldensity.bayes.result import Regression
from calldensity.estimates.display import percent
from calldensity.review.options import check_choice
from calldensity.views.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PALE,
    Drawn,
    GroupRows,
    Target,
    draw_ratios,
    finish,
    fitted,
    legend,
    names_of,
    panels,
    title_panels,
)

_POINTS = 100
_NUMBERS = ["estimate", "conf_low", "conf_high"]


def plot_effects(regression: Regression, covariate: str | None, target: Target) -> Drawn:
    ax = _odds_ratios(regression, target) if covariate is None else _along(regression, covariate, target)
    if not regression.converged:
        ax.text(
            0.5, 0.5, "NOT CONVERGED", transform=ax.transAxes, ha="center", size=22, color=ORANGE, alpha=0.7
        )
    return ax


def _odds_ratios(regression: Regression, target: Target) -> Axes:
    table = regression.tidy(odds_ratios=True)
    rows = GroupRows.of(table["term"].tolist(), table["estimate"].to_numpy())
    [ax] = panels(target, 1, rows.height + 0.3)
    rows.label(ax, table["species"].iloc[0])
    marks = draw_ratios(ax, rows, table[_NUMBERS].to_numpy().T)
    ax.axvline(1, color="black", linewidth=0.8)
    legend([ax], target, {f"Estimate and {percent(table['conf_level'].iloc[0])} interval": marks})
    finish([ax], target, "Odds ratio of a call, for one unit of the term", rows.note)
    return ax


def _along(regression: Regression, covariate: str, target: Target) -> Axes:
    formula, groups = Formula.parse(regression.record.about.formula), regression.groups
    check_choice("covariate", covariate, formula.covariates)
    held = {name: _usual(groups[name]) for name in formula.covariates if name != covariate}
    values = groups[covariate].drop_duplicates().sort_values().to_numpy()
    # A column with few values may be a category in the formula, which has nothing between them.
    smooth = values.dtype.kind in "iuf" and len(values) > 2 and _is_continuous(regression, covariate)
    grid = np.linspace(values[0], values[-1], _POINTS) if smooth else values
    table = regression.predict(pd.DataFrame({covariate: grid, **held}))
    point, low, high = table[_NUMBERS].to_numpy().T
    label = "Call density"
    if formula.random:
        label += f" of a typical {fitted([formula.random[-1][-1]], 18, wrap=False)[0]}"
    interval = f"Estimate and {percent(table['conf_level'].iloc[0])} interval"
    if smooth:
        [ax] = panels(target, 1, 3.2)
        marks = ax.fill_between(grid, low, high, color=PALE, linewidth=0), ax.plot(grid, point, color=BLUE)[0]
        [rug] = ax.plot(
            values, np.full(len(values), 0.02), "|", color=GREY, transform=ax.get_xaxis_transform()
        )
        ax.set_ylim(bottom=0)
        legend([ax], target, {interval: marks, "Values recorded": rug})
        finish([ax], target, fitted([covariate], 70, wrap=True)[0], label)
    else:
        rows = GroupRows.of(names_of(table, [covariate]), point)
        [ax] = panels(target, 1, rows.height + 0.3)
        rows.label(ax)
        legend([ax], target, {interval: rows.intervals(ax, table[_NUMBERS].to_numpy().T)[:2]})
        ax.set_xlim(left=0)
        finish([ax], target, label, rows.note)
    at = f", at {names_of(table.head(1), held)[0]}" if held else ""
    title_panels([ax], [table["species"].iloc[0] + at], width=70 if smooth else 45)
    return ax


def _usual(column: "pd.Series[float]") -> object:
    """The middle value of a number, or the commonest level. Either was really recorded."""
    numeric = column.dtype.kind in "iuf"
    return column.sort_values().iloc[len(column) // 2] if numeric else column.mode().iloc[0]


def _is_continuous(regression: Regression, covariate: str) -> bool:
    return not any(f"{kind}({covariate}" in term for term in regression.effects for kind in "CT")
