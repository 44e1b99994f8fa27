"""A regression's effects: as odds ratios, or as the density expected along one covariate."""

import numpy as np
import pandas as pd
from matplotlib import ticker

from calldensity.bayes.record import COMMUNITY
from calldensity.bayes.result import Regression
from calldensity.choices import Names, check_choice
from calldensity.review.options import choose_species
from calldensity.views.plots import canvas
from calldensity.views.plots.canvas import BLUE, GREY, NUMBERS, ORANGE, PALE, Drawn, Plot, RowPlot, Target

_POINTS = 100


def plot_effects(regression: Regression, covariate: str | None, species: Names, target: Target) -> Drawn:
    names = choose_species(regression.species, species)
    if covariate is None:
        plot = _odds_ratios(regression, names, target)
    elif covariate == regression.record.formula.year:
        plot = _index(regression, names, target)
    else:
        plot = _along(regression, covariate, names, target)
    for ax in [] if regression.converged else plot.axes:
        ax.text(0.5, 0.5, "NOT CONVERGED", transform=ax.transAxes, ha="center", size=22, c=ORANGE, alpha=0.7)
    return plot.finish()


def _odds_ratios(regression: Regression, names: list[str], target: Target) -> Plot:
    """A row for each term. For several species, a panel for each term, with the community on top."""
    table, several = regression.tidy(odds_ratios=True), len(names) > 1
    across, down = ("term", "species") if several else ("species", "term")
    table = pd.concat(table[table["species"].isin(own)] for own in ([COMMUNITY] * several, names))
    titles, parts = zip(*table.groupby(across, sort=False), strict=True)
    rank = parts[0]["estimate"].mask(parts[0][down] == COMMUNITY, np.inf)
    along = "Odds ratio of a call, for one unit of the term"
    height = min(1.25 + 0.34 * len(rank), 2.8 + 0.15 * len(rank), 9.6)
    plot = RowPlot(target, parts[0][down].tolist(), rank, along, titles, height=height, columns=1)
    for ax, part in zip(plot.axes, parts, strict=True):
        plot.ratios(ax, part, _label("Estimate", table))
        if several:
            ax.axhspan(-0.5 * plot.step, 0.5, color=PALE, alpha=0.5, linewidth=0, zorder=0)
    return plot


def _index(regression: Regression, names: list[str], target: Target) -> Plot:
    """A panel for each species, after the community's if all are drawn."""
    table, trends = regression.index(), regression.trend().set_index("species")
    names = trends.index.tolist() if len(names) == len(regression.species) else names
    titles = ["{}: {:+.0f}% a year ({:+.0f} to {:+.0f})".format(n, *trends.loc[n, NUMBERS]) for n in names]
    plot = Plot(target, titles, "Year", "Index of call density", zero="y")
    for ax, name in zip(plot.axes, names, strict=True):
        own, label = table[table["species"] == name], _label("Index", table)
        ax.vlines(own["year"], own["conf_low"], own["conf_high"], BLUE, label=label)
        ax.plot(own["year"], own["estimate"], "o", color=BLUE, markersize=4, label=label)
        ax.plot(own["year"], own["trend"], color=GREY, zorder=1, label="Trend")
        ax.xaxis.set(major_locator=ticker.MaxNLocator("auto", integer=True), major_formatter="{x:.0f}")
    return plot


def _along(regression: Regression, covariate: str, names: list[str], target: Target) -> Plot:
    formula, groups = regression.record.formula, regression.groups
    check_choice("covariate", covariate, formula.covariates)
    held = {name: _usual(groups[name]) for name in formula.covariates if name != covariate}
    values = groups[covariate].drop_duplicates().sort_values().to_numpy()
    # A column of numbers may be a category in the formula, which has nothing between them.
    category = any(f"{kind}({covariate}" in term for term in regression.effects for kind in "CT")
    smooth = values.dtype.kind in "iuf" and len(values) > 2 and not category
    grid = np.linspace(values[0], values[-1], _POINTS) if smooth else values
    table = regression.predict(pd.DataFrame({covariate: grid, **held}))
    density, label = "Call density", _label("Estimate", table)
    if formula.random:
        density += f" of a typical {canvas.shortened([formula.random[-1][-1]], 18)[0]}"
    parts = [table[table["species"] == name] for name in names]
    titles = [f"{name}, at {canvas.names_of(table.head(1), held)[0]}" if held else name for name in names]
    if not smooth:
        levels = canvas.names_of(parts[0], [covariate])
        rows = RowPlot(target, levels, parts[0]["estimate"], density, titles, zero="x")
        for ax, part in zip(rows.axes, parts, strict=True):
            rows.intervals(ax, part, label)
        return rows
    plot = Plot(target, titles, canvas.shortened([covariate], 70, wrap=True)[0], density, zero="y")
    for ax, part in zip(plot.axes, parts, strict=True):
        ax.fill_between(grid, part["conf_low"], part["conf_high"], color=PALE, linewidth=0, label=label)
        ax.plot(grid, part["estimate"], color=BLUE, label=label)
        floor = np.full(len(values), 0.02)
        ax.plot(values, floor, "|", color=GREY, transform=ax.get_xaxis_transform(), label="Values recorded")
    return plot


def _label(what: str, table: pd.DataFrame) -> str:
    return canvas.with_interval(what, table["conf_level"].iloc[0])


def _usual(column: "pd.Series[float]") -> object:
    """The middle value of a number, or the commonest level. Either was really recorded."""
    numeric = column.dtype.kind in "iuf"
    return column.sort_values().iloc[len(column) // 2] if numeric else column.mode().iloc[0]
