"""Trade-offs: precision against recall, and what a budget of listening would buy."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker

from calldensity.choices import check_choice
from calldensity.estimates.display import percent
from calldensity.estimates.evaluation import Evaluation
from calldensity.estimates.planning import TERMS, Plan, SurveyPlan
from calldensity.estimates.power import PowerPlan
from calldensity.estimates.thresholds import Thresholds
from calldensity.review.options import Names, choose_species
from calldensity.views.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    LINES,
    MARKERS,
    MAX_PANELS,
    ORANGE,
    PALE,
    Drawn,
    Target,
    finish,
    fitted,
    legend,
    names_of,
    panels,
    title_panels,
)
from calldensity.views.plots.estimates import score_ticks


def plot_thresholds(thresholds: Thresholds, against: str | None, species: Names, target: Target) -> Drawn:
    estimate, table = thresholds.estimate, thresholds.tidy()
    chosen = choose_species(list(estimate.fits), species)
    keys = ["species"] * (len(chosen) > 1 or not estimate.by) + [*estimate.by]
    curves = [curve for _, curve in table[table["species"].isin(chosen)].groupby(keys, observed=True)]
    names = [names_of(curve.head(1), keys)[0] for curve in curves]
    against = against or ("score" if len(curves) <= MAX_PANELS else "recall")
    check_choice("against", against, ["score", "recall"])
    if against == "score":
        return _by_score(thresholds, curves, names, target)
    drawn = _by_recall(curves, names, target)
    for ax in np.array(drawn, dtype=object).flat:
        ax.axhline(thresholds.precision, color=GREY, linewidth=0.7, linestyle=":")
    return drawn


def plot_evaluation(evaluation: Evaluation, target: Target) -> Drawn:
    table, keys = evaluation.curve(), list(evaluation.keys)
    if keys[1:] and keys[0] == "species" and table["species"].nunique() == 1:
        del keys[0]
    curves = [curve for _, curve in table.groupby(keys, observed=True)] if keys else [table]
    names = [names_of(curve.head(1), keys)[0] if keys else "Labelled windows" for curve in curves]
    # The area under the steps is the average precision. No threshold gives a point on a slope between two.
    return _by_recall(curves, names, target, "steps-pre")


def _by_score(thresholds: Thresholds, curves: list[pd.DataFrame], names: list[str], target: Target) -> Drawn:
    axes = panels(target, len(curves), 3.2 if len(curves) == 1 else 1.9, sharey=True)
    title_panels(axes, names)
    level = percent(thresholds.estimate.level)
    entries: dict[str, Any] = {}
    for ax, curve in zip(axes, curves, strict=True):
        x, cuts = np.arange(len(curve), dtype=np.float64), curve["threshold"].to_numpy()
        for name, colour, style in (("precision", BLUE, "-"), ("recall", ORANGE, "--")):
            band = ax.fill_between(
                x, curve[f"{name}_low"], curve[f"{name}_high"], color=colour, alpha=0.2, lw=0
            )
            [line] = ax.plot(x, curve[name], style, color=colour, marker="." if len(x) == 1 else "")
            entries[f"{name.capitalize()}, {level} interval"] = band, line
        ax.axhline(thresholds.precision, color=GREY, linewidth=0.7, linestyle=":")
        if (reached := (curve["precision"] >= thresholds.precision).to_numpy()).any():
            mark = ax.axvline(x[reached][0], color="black", linewidth=0.9)
            entries[f"Precision reaches {thresholds.precision:g}"] = mark
        score_ticks(ax, x[np.isfinite(cuts)], cuts[np.isfinite(cuts)], 8 if len(axes) <= 3 else 4)
        ax.set_ylim(-0.02, 1.02)
    legend(axes, target, entries)
    return finish(axes, target, "Threshold (each step is one score bin)", "Precision or recall")


def _by_recall(
    curves: list[pd.DataFrame], names: list[str], target: Target, drawstyle: str = "default"
) -> Drawn:
    """A few curves share a panel, more get one each, and very many share one again, unnamed."""
    apart = len(COLOURS) < len(curves) <= MAX_PANELS
    axes = panels(target, len(curves), 1.9, sharey=True) if apart else panels(target, 1, 4.2)
    entries, empty = {}, [bool(curve["recall"].isna().all()) for curve in curves]
    style: dict[str, Any]
    for k, (name, curve) in enumerate(zip(fitted(names, 40, wrap=True), curves, strict=True)):
        ax = axes[k if apart else 0]
        if apart:
            style = {"color": BLUE, "marker": "."}
            if empty[k]:
                ax.text(0.5, 0.5, "no calls", ha="center", color=GREY, fontsize=8)
        elif len(curves) <= len(COLOURS):
            name += " (no calls)" * empty[k]
            style = {"color": COLOURS[k], "linestyle": LINES[k % len(LINES)], "marker": MARKERS[k]}
        else:
            name = f"Each of {empty.count(False):,} groups with calls"
            style = {"color": BLUE, "alpha": 0.35, "linewidth": 0.7}
        style |= {"markersize": 4, "markevery": len(curve) // 20 + 1, "drawstyle": drawstyle}
        [entries[name]] = ax.plot(curve["recall"], curve["precision"], **style)
        ax.set(xlim=(0, 1.02), ylim=(0, 1.04))
    if apart:
        title_panels(axes, names)
    else:
        legend(axes, target, entries)
    return finish(axes, target, "Recall", "Precision")


def plot_budget(plan: Plan, species: Names, target: Target) -> Drawn:
    table = plan.tidy()
    chosen = choose_species(table["species"].unique().tolist(), species)
    axes = panels(target, len(chosen), 3.2 if len(chosen) == 1 else 1.9, sharey=True)
    title_panels(axes, chosen)
    entries = {}
    for ax, name in zip(axes, chosen, strict=True):
        curves = table[table["species"] == name].groupby("density")
        for (density, curve), colour, marker, line in zip(
            curves, cycle(COLOURS), cycle(MARKERS), cycle(LINES)
        ):
            clips, width, error = curve["clips"], curve["width"], curve["width_error"]
            ax.vlines(clips, width - error, width + error, color=colour, linewidth=0.8)
            [entries[f"Density {density:g}"]] = ax.plot(
                clips, width, color=colour, marker=marker, ms=4, ls=line
            )
        ax.set(xscale="log", yscale="log" if (table["width"] > 0).all() else "linear")
        ax.xaxis.set_major_locator(ticker.FixedLocator(table["clips"].unique().tolist(), nbins=8))
        if ax.get_yscale() == "log":
            ax.yaxis.set_major_locator(ticker.LogLocator(subs=[1, 2, 5]))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set(major_formatter=ticker.FormatStrFormatter("%g"), minor_locator=ticker.NullLocator())
        ax.grid(color="0.92")
    legend(axes, target, entries)
    whose = f"\nfor a typical {fitted([' and '.join(plan.by)], 24, wrap=False)[0]}" if plan.by else ""
    return finish(axes, target, "Clips heard", f"Width of the {percent(plan.level)} interval{whose}")


def plot_survey_plan(plan: SurveyPlan, target: Target) -> Drawn:
    table = plan.tidy()
    axes = panels(target, len(TERMS), 2.4, columns=len(TERMS))
    title_panels(axes, [name.capitalize() for name in TERMS.values()])
    for ax, term in zip(axes, TERMS, strict=True):
        rows = table[table["term"] == term]
        band = ax.fill_between(rows["answers"], rows["low"], rows["high"], color=PALE, linewidth=0)
        [line] = ax.plot(rows["answers"], rows["estimate"], "o-", color=BLUE, ms=4)
        ax.set_ylim(bottom=0)
        ax.grid(color="0.92")
    legend(axes, target, {f"Median and {percent(plan.level)} range of the simulated surveys": (band, line)})
    return finish(axes, target, "Further answers")


def plot_power(plan: PowerPlan, species: Names, target: Target) -> Drawn:
    table = plan.tidy()
    table = table[table["species"].isin(choose_species(table["species"].unique().tolist(), species))]
    along, line, *others = plan.varied
    apart = ["species", *others]
    parts = list(table.groupby(apart))
    axes, entries = panels(target, len(parts), 3.2 if len(parts) == 1 else 1.9, sharey=True), {}
    title_panels(
        axes, [", ".join([str(key[0]), *map("{} {}".format, apart[1:], key[1:])]) for key, _ in parts]
    )
    for ax, (_, part) in zip(axes, parts, strict=True):
        for (value, curve), colour, marker in zip(part.groupby(line), cycle(COLOURS), cycle(MARKERS)):
            name = f"{line.capitalize()} {value}"
            [entries[name]] = ax.plot(curve[along], curve["estimate"], color=colour, marker=marker, ms=4)
            [dotted] = ax.plot(curve[along], curve["all_heard"], ":", color=colour, marker="_")
        ax.set(ylim=(0, 1.03), xticks=part[along].unique())
        ax.grid(color="0.92")
    legend(axes, target, entries | {"If every window were heard": dotted})
    return finish(axes, target, along.capitalize(), "Chance of detecting the change")
