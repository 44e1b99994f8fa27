"""A regression's effects: as odds ratios, or as the density expected along one covariate."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib import ticker

from calldensity.bayes.record import COMMUNITY
from calldensity.bayes.result import Regression
from calldensity.choices import check_choice
from calldensity.estimates.display import percent
from calldensity.review.options import Names, choose_species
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


def plot_effects(regression: Regression, covariate: str | None, species: Names, target: Target) -> Drawn:
    names = choose_species(regression.species, species)
    if covariate is None:
        drawn = _odds_ratios(regression, names, target)
    elif covariate == regression.record.formula.year:
        drawn = _index(regression, names, target)
    else:
        drawn = _along(regression, covariate, names, target)
    if not regression.converged:
        for ax in np.ravel(np.array(drawn, dtype=object)):
            style = {"ha": "center", "size": 22, "color": ORANGE, "alpha": 0.7}
            ax.text(0.5, 0.5, "NOT CONVERGED", transform=ax.transAxes, **style)
    return drawn


def _odds_ratios(regression: Regression, names: list[str], target: Target) -> Drawn:
    """A row for each term. For several species, a panel for each term, with the community on top."""
    table = regression.tidy(odds_ratios=True)
    across, down = ("term", "species") if len(names) > 1 else ("species", "term")
    table = table[table["species"].isin(names) | (table["species"] == COMMUNITY) & (len(names) > 1)]
    parts = dict(iter(table.groupby(across, sort=False)))
    first = next(iter(parts.values()))
    rows = GroupRows.of(first[down].tolist(), first["estimate"].to_numpy())
    if len(names) > 1:
        rows = replace(rows, y=np.argsort(np.lexsort((rows.y, first[down] != COMMUNITY))).astype(np.float64))
    axes = panels(target, len(parts), min(rows.height, 2.5 + 0.15 * len(first)) + 0.3, columns=1)
    for ax, (title, part) in zip(axes, parts.items(), strict=True):
        rows.label(ax, str(title))
        marks = draw_ratios(ax, rows, part[_NUMBERS].to_numpy().T)
        ax.axvline(1, color="black", linewidth=0.8)
        if len(names) > 1:
            ax.axhspan(-0.5 * rows.step, 0.5, color=PALE, alpha=0.5, linewidth=0, zorder=0)
    legend(axes, target, {f"Estimate and {percent(table['conf_level'].iloc[0])} interval": marks})
    return finish(axes, target, "Odds ratio of a call, for one unit of the term", rows.note)


def _index(regression: Regression, names: list[str], target: Target) -> Drawn:
    """A panel for each species, after the community's if all are drawn."""
    table, trends = regression.index(), regression.trend().set_index("species")
    names = trends.index.tolist() if len(names) == len(regression.species) else names
    axes = panels(target, len(names), 3.2 if len(names) == 1 else 1.8)
    for ax, name in zip(axes, names, strict=True):
        years, line, point, low, high = (
            table.loc[table["species"] == name, ["year", "trend", *_NUMBERS]].to_numpy().T
        )
        marks = ax.errorbar(years, point, [point - low, high - point], fmt="o", color=BLUE, markersize=4)
        [trend] = ax.plot(years, line, color=GREY, zorder=1)
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True))
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.set_ylim(bottom=0)
    legend(
        axes, target, {f"Index and {percent(table['conf_level'].iloc[0])} interval": marks, "Trend": trend}
    )
    changes = (trends.loc[name, _NUMBERS] for name in names)
    title_panels(
        axes,
        [
            "{}: {:+.0f}% a year ({:+.0f} to {:+.0f})".format(n, *c)
            for n, c in zip(names, changes, strict=True)
        ],
    )
    return finish(axes, target, "Year", "Index of call density")


def _along(regression: Regression, covariate: str, names: list[str], target: Target) -> Drawn:
    formula, groups = regression.record.formula, regression.groups
    check_choice("covariate", covariate, formula.covariates)
    held = {name: _usual(groups[name]) for name in formula.covariates if name != covariate}
    values = groups[covariate].drop_duplicates().sort_values().to_numpy()
    # A column with few values may be a category in the formula, which has nothing between them.
    smooth = values.dtype.kind in "iuf" and len(values) > 2 and _is_continuous(regression, covariate)
    grid = np.linspace(values[0], values[-1], _POINTS) if smooth else values
    table = regression.predict(pd.DataFrame({covariate: grid, **held}))
    label = "Call density"
    if formula.random:
        label += f" of a typical {fitted([formula.random[-1][-1]], 18, wrap=False)[0]}"
    interval = f"Estimate and {percent(table['conf_level'].iloc[0])} interval"
    parts = [table[table["species"] == name] for name in names]
    rows = GroupRows.of(names_of(parts[0], [covariate]), parts[0]["estimate"].to_numpy())
    axes = panels(target, len(names), (3.2 if len(names) == 1 else 1.8) if smooth else rows.height + 0.3)
    for ax, part in zip(axes, parts, strict=True):
        point, low, high = numbers = part[_NUMBERS].to_numpy().T
        if smooth:
            band = ax.fill_between(grid, low, high, color=PALE, linewidth=0)
            [line] = ax.plot(grid, point, color=BLUE)
            [rug] = ax.plot(
                values, np.full(len(values), 0.02), "|", color=GREY, transform=ax.get_xaxis_transform()
            )
            ax.set_ylim(bottom=0)
            entries: dict[str, object] = {interval: (band, line), "Values recorded": rug}
        else:
            rows.label(ax)
            entries = {interval: rows.intervals(ax, numbers)[:2]}
            ax.set_xlim(left=0)
    legend(axes, target, entries)
    at = f", at {names_of(table.head(1), held)[0]}" if held else ""
    title_panels(axes, [name + at for name in names], width=70 if smooth else 45)
    return finish(
        axes, target, *((fitted([covariate], 70, wrap=True)[0], label) if smooth else (label, rows.note))
    )


def _usual(column: "pd.Series[float]") -> object:
    """The middle value of a number, or the commonest level. Either was really recorded."""
    numeric = column.dtype.kind in "iuf"
    return column.sort_values().iloc[len(column) // 2] if numeric else column.mode().iloc[0]


def _is_continuous(regression: Regression, covariate: str) -> bool:
    return not any(f"{kind}({covariate}" in term for term in regression.effects for kind in "CT")
