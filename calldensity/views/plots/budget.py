"""What a budget of listening would buy."""

from itertools import cycle

from matplotlib import ticker

from calldensity.estimates.display import percent
from calldensity.estimates.planning import TERMS, Plan, SurveyPlan
from calldensity.review.options import Names, choose_species
from calldensity.views.plots.canvas import (
    BLUE,
    COLOURS,
    LINES,
    MARKERS,
    PALE,
    Drawn,
    Target,
    finish,
    fitted,
    legend,
    panels,
    title_panels,
)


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
    legend(axes, target, {"Median and range of the simulated surveys": (band, line)})
    return finish(axes, target, "Further answers")
