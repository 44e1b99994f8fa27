"""Trade-offs: precision against recall, and what a budget of listening would buy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.rcsetup import cycler

from calldensity.choices import Names, check_choice
from calldensity.display import percent
from calldensity.estimates.community import Richness
from calldensity.estimates.evaluation import Evaluation
from calldensity.estimates.occurrence import Occurrence
from calldensity.estimates.planning import TERMS, Plan, SurveyPlan
from calldensity.estimates.power import PowerPlan
from calldensity.estimates.thresholds import Thresholds
from calldensity.views.plots import canvas
from calldensity.views.plots.canvas import BLUE, GREY, MAX_PANELS, ORANGE, PALE, Drawn, Plot, Target, facets
from calldensity.views.plots.estimates import plot_richness, score_ticks
from calldensity.views.plots.seasons import plot_seasons

# The styles of the curves that share a panel.
_CURVES = cycler(
    color=[BLUE, ORANGE, "#009e73", "#cc79a7", "black", "#e69f00"],
    marker=list("os^Dvx"),
    linestyle=["-", "--", "-.", ":", "-", "--"],
    markersize=[4] * 6,
)


def plot_thresholds(thresholds: Thresholds, against: str | None, species: Names, target: Target) -> Drawn:
    names, curves = facets(canvas.chosen(thresholds.tidy(), species), thresholds.estimate.by)
    against = against or ("score" if len(curves) <= MAX_PANELS else "recall")
    check_choice("against", against, ["score", "recall"])
    draw = partial(_by_score, thresholds) if against == "score" else _by_recall
    plot = draw(names, curves, target)
    for ax in plot.axes:
        ax.axhline(thresholds.precision, color=GREY, linewidth=0.7, linestyle=":")
    return plot.finish()


def plot_evaluation(evaluation: Evaluation, species: Names, target: Target) -> Drawn:
    table, by = canvas.chosen(evaluation.curve(), species), [n for n in evaluation.keys if n != "species"]
    names, curves = facets(table, by) if evaluation.keys else (["Labelled windows"], [table])
    # The area under the steps is the average precision. No threshold gives a point on a slope between two.
    # Multiplying by 0 keeps a group without calls at NaN, so that it gets no point.
    from_zero = [pd.concat([curve[:1].assign(recall=curve["recall"][:1] * 0), curve]) for curve in curves]
    return _by_recall(names, from_zero, target, drawstyle="steps-pre").finish()


def _by_score(thresholds: Thresholds, names: list[str], curves: list[pd.DataFrame], target: Target) -> Plot:
    plot = Plot(target, names, "Threshold (each step is one score bin)", "Precision or recall", sharey=True)
    for ax, curve in zip(plot.axes, curves, strict=True):
        x, wanted = np.arange(len(curve), dtype=np.float64), thresholds.precision
        for name, colour, style in (("precision", BLUE, "-"), ("recall", ORANGE, "--")):
            label = canvas.with_interval(name.capitalize(), thresholds.estimate.level)
            low, high = curve[f"{name}_low"], curve[f"{name}_high"]
            ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0, label=label)
            ax.plot(x, curve[name], style, color=colour, marker="." if len(x) == 1 else "", label=label)
        for first in x[curve["precision"] >= wanted][:1]:
            ax.axvline(first, color="black", linewidth=0.9, label=f"Precision reaches {wanted:g}")
        score_ticks(ax, x, curve["threshold"].to_numpy(), plot.most_ticks)
        ax.set_ylim(-0.02, 1.02)
    return plot


def _by_recall(names: list[str], curves: list[pd.DataFrame], target: Target, **style: Any) -> Plot:
    """A few curves share a panel, more get one each, and very many share one again, unnamed."""
    empty = [bool(curve["recall"].isna().all()) for curve in curves]
    names = [name + " (no calls)" * none for name, none in zip(names, empty, strict=True)]
    apart, labels = len(_CURVES) < len(curves) <= MAX_PANELS, canvas.shortened(names, 40, wrap=True)
    plot = Plot(target, names if apart else [""], "Recall", "Precision", height=1.9 if apart else 4.2)
    if len(curves) > MAX_PANELS:
        labels = [f"Each of {empty.count(False):,} groups with calls"] * len(curves)
        style |= {"color": BLUE, "alpha": 0.35, "linewidth": 0.7, "linestyle": "-", "marker": ""}
    for ax in plot.axes:
        ax.set(xlim=(0, 1.02), ylim=(0, 1.04), prop_cycle=_CURVES)
    for at, (label, curve) in enumerate(zip(labels, curves, strict=True)):
        ax, style["markevery"] = plot.axes[at * apart], len(curve) // 20 + 1
        [line] = ax.plot(curve["recall"], curve["precision"], **style)
        if not apart:
            plot.key[label] = line
    return plot


def plot_budget(plan: Plan, species: Names, target: Target) -> Drawn:
    names, parts = facets(table := canvas.chosen(plan.tidy(), species), ())
    whose = f"\nfor a typical {canvas.shortened([' and '.join(plan.by)], 24)[0]}" if plan.by else ""
    label = f"Width of the {percent(plan.level)} interval{whose}"
    plot = Plot(target, names, "Clips heard", label, sharey=True)
    for ax, part in zip(plot.axes, parts, strict=True):
        ax.set(xscale="log", prop_cycle=_CURVES)
        for density, curve in part.groupby("density"):
            clips, width, error = curve["clips"], curve["width"], curve["width_error"]
            [line] = ax.plot(clips, width, label=f"Density {density:g}")
            ax.vlines(clips, width - error, width + error, color=line.get_color(), linewidth=0.8)
        canvas.log_ticks(ax.xaxis, np.inf)
        ax.xaxis.set_major_locator(ticker.FixedLocator(table["clips"].unique().tolist(), nbins=8))
        if (narrowest := table["width"].min()) > 0:
            ax.set_yscale("log")
            canvas.log_ticks(ax.yaxis, table["width"].max() / narrowest)
        ax.grid(color="0.92")
    return plot.finish()


def plot_survey_plan(plan: SurveyPlan, species: Names, target: Target) -> Drawn:
    table, titles = canvas.chosen(plan.tidy(), species), [name.capitalize() for name in TERMS.values()]
    plot = Plot(target, titles, "Further answers", zero="y", height=2.4, columns=len(TERMS))
    label = f"Median and {percent(plan.level)} range of the simulated surveys"
    for ax, term in zip(plot.axes, TERMS, strict=True):
        rows = table[table["term"] == term]
        ax.fill_between(rows["answers"], rows["low"], rows["high"], color=PALE, linewidth=0, label=label)
        ax.plot(rows["answers"], rows["estimate"], "o-", color=BLUE, ms=4, label=label)
        ax.grid(color="0.92")
    return plot.finish()


def plot_power(plan: PowerPlan, species: Names, target: Target) -> Drawn:
    along, line, *others = plan.varied
    names, parts = facets(canvas.chosen(plan.tidy(), species), others)
    plot = Plot(target, names, along.capitalize(), "Chance of detecting the change")
    for ax, part in zip(plot.axes, parts, strict=True):
        for (value, curve), style in zip(part.groupby(line), _CURVES(), strict=False):
            style |= {"linestyle": "-", "label": f"{line.capitalize()} {value}"}
            ax.plot(curve[along], curve["estimate"], **style)
            [dotted] = ax.plot(curve[along], curve["all_heard"], ":", color=style["color"], marker="_")
        ax.set(ylim=(0, 1.03), xticks=part[along].unique())
        ax.grid(color="0.92")
    plot.key["If every window were heard"] = dotted
    return plot.finish()


PLOTS: dict[type, Callable[[Any, Names, Target], Drawn]] = {
    Evaluation: plot_evaluation,
    Occurrence: plot_seasons,
    Plan: plot_budget,
    PowerPlan: plot_power,
    Richness: plot_richness,
    SurveyPlan: plot_survey_plan,
}
