"""An estimate's plots: densities by group or period, calibration, scores, shift and comparisons."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import ndimage

from calldensity.advice import option
from calldensity.arrays import Floats
from calldensity.choices import Names, check_choice
from calldensity.display import chance, figure, percent
from calldensity.estimates.community import Richness
from calldensity.estimates.comparing import Comparison
from calldensity.estimates.result import Estimate, Kind
from calldensity.review.options import choose_species
from calldensity.scores.groups import is_period
from calldensity.views.plots import canvas
from calldensity.views.plots.canvas import BLUE, GREY, ORANGE, PALE, Drawn, Plot, RowPlot, Target, names_of
from calldensity.views.plots.seasons import PERIODS, Timeline, plot_hours
from calldensity.views.plots.sites import plot_map, plot_presence

_STEPS = 120
_LEAST_ABSENCE_SHOWN = 0.05
_ROOT_TICKS = [first * 10.0**power for power in range(-9, 1) for first in (1, 3)]


def plot_richness(richness: Richness, species: Names, target: Target) -> Drawn:
    table, estimate = canvas.chosen(richness.tidy(), species), richness.estimate
    along = f"Species, of the {len(estimate.fits):,} reviewed"
    plot = RowPlot(target, names_of(table, richness.by), table["estimate"], along, zero="x")
    plot.ax.barh(plot.y, table["heard"], 0.7, color="0.85", label="Heard")
    plot.intervals(plot.ax, table, f"Heard or not, with its {percent(estimate.level)} interval")
    plot.ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return plot.finish()


def densities(estimate: Estimate, species: Sequence[str], level: float | None = None) -> pd.DataFrame:
    """The density rows of `tidy()`, and in `_heard` the number of calls that were heard."""
    tidy = estimate.tidy(level)
    heard = np.concatenate([tally.yes + tally.picked_yes for tally in estimate.tallies.values()])
    table = tidy[tidy["term"] == "density"].assign(_heard=heard)
    return table[table["species"].isin(species)].reset_index(drop=True)


def _density_rows(estimate: Estimate, table: pd.DataFrame, target: Target, **layout: Any) -> RowPlot:
    keys = canvas.apart(table, estimate.by)
    title, along = "" if "species" in keys else table["species"][0], canvas.density_label(estimate)
    return RowPlot(target, names_of(table, keys), table["estimate"], along, [title], zero="x", **layout)


def plot_intervals(estimate: Estimate, species: Sequence[str], target: Target) -> Plot:
    table = densities(estimate, species)
    plot, heard = _density_rows(estimate, table, target), (table["_heard"] > 0).to_numpy()
    plot.intervals(plot.ax, table, canvas.with_interval("Estimate", estimate.level), heard)
    if not heard.all():
        plot.points(plot.ax, table["estimate"], ~heard, "o", mfc="white", label="No call heard")
    # One common species would otherwise press all the rest against the axis.
    if len(species) > 1 and (top := table["conf_high"].max()) > 10 * table["conf_high"].median() > 0:
        root = (lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x))
        plot.ax.set_xscale("function", functions=root)
        ticks = [0, *(tick for tick in _ROOT_TICKS if top / 40 <= tick <= top)]
        plot.ax.set_xticks(ticks, map(figure, ticks))
        plot.xlabel += ", on a square-root scale"
    return plot


def plot_posterior(estimate: Estimate, species: Sequence[str], target: Target) -> Plot:
    table = densities(estimate, species)
    plot = _density_rows(estimate, table, target, **({"height": 2.4} if len(table) < 5 else {}))
    ax, plot.ylabel = plot.ax, plot.ylabel.replace("named", "shown")
    draws = np.concatenate([estimate.fits[name].draws.T for name in species])
    point, low, high = table[canvas.NUMBERS].to_numpy().T
    label = f"Posterior, with its {percent(estimate.level)} interval"
    for row in np.flatnonzero(np.isfinite(point) & plot.named):
        base, tall = plot.y[row] + 0.35 * plot.step, 0.85 * plot.step
        x, height = _outline(draws[row])
        inside = (x >= low[row]) & (x <= high[row])
        ax.fill_between(x, base, base - tall * height, inside.tolist(), color=PALE, linewidth=0, label=label)
        ax.fill_between(x, base, base - tall * height, facecolor="none", edgecolor=BLUE, linewidth=0.8)
        ax.vlines(point[row], base, base - tall, color="black", linewidth=1.2)
        if (absent := (draws[row] == 0).mean()) >= _LEAST_ABSENCE_SHOWN:
            place, text = ax.get_yaxis_transform(), f"P(absent) {chance(min(absent, 0.999))}"
            ax.text(1, plot.y[row], text, transform=place, ha="right", va="center", fontsize=7)
    plot.remark(ax, np.isnan(point), "no estimate")
    plot.key["Estimate"] = Line2D([], [], linestyle="", marker="|", color="black", markersize=10)
    return plot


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


def periods_of(estimate: Estimate) -> list[str]:
    """The periods that an estimate is by, finest first. Without times, such a name is the user's own."""
    blocks = pd.DataFrame() if estimate.review is None else estimate.review.blocks
    return [period for period in PERIODS if period in estimate.by and is_period(blocks, period)]


def plot_periods(estimate: Estimate, species: Sequence[str], target: Target) -> Plot:
    if not (periods := periods_of(estimate)):
        raise ValueError("A plot through time needs an estimate by a period, such as hour, night or week.")
    table, others = densities(estimate, species), [name for name in estimate.by if name != periods[0]]
    if periods[:2] in (["hour", "date"], ["hour", "night"], ["hour", "week"]):
        days = Timeline(table, periods[1], [name for name in others if name != periods[1]])
        if len(days.names) <= canvas.MAX_PANELS:
            return plot_hours(estimate, days, target)
    return Timeline(table, periods[0], others).plot(estimate.level, canvas.density_label(estimate), target)


# Where each answer's ticks stand, outside the range of a probability.
_RUGS = {"yes": 1.09, "no": -0.09, "unsure": -0.2}
_MOST_TICKS = 40


def plot_calibration(estimate: Estimate, species: Sequence[str], target: Target) -> Plot:
    plot, tables = _score_panels(estimate, species, target, "Share of windows with a call")
    rugs = {word: y for word, y in _RUGS.items() if word != "unsure" or any(t[word].any() for t in tables)}
    for ax, bins in zip(plot.axes, tables, strict=True):
        left, low, sure = bins["_left"], bins["conf_low"], bins["yes"] + bins["no"]
        band = ax.bar(left, bins["conf_high"] - low, 1, low, align="edge", color=PALE)
        rate = ax.hlines(bins["rate"], left, left + 1, color=BLUE, linewidth=2)
        plot.key[canvas.with_interval("Fit", estimate.level)] = band[0], rate
        # The many clips of the unlisted windows would shrink every other circle to a dot.
        area = 60 / plot.columns**1.5 * (sure / max(1, sure[bins["bin"] > 0].max())).clip(upper=1)
        ax.scatter(left + 0.5, bins["yes"] / sure, area, "none", ec="k", zorder=3, label="Share answered yes")
        for word, y in rugs.items():
            counts = bins[word].clip(upper=_MOST_TICKS)
            x = np.concatenate([at + (np.arange(n) + 0.5) / n for at, n in zip(left, counts, strict=True)])
            ax.vlines(x, y - 0.03, y + 0.03, color=GREY, linewidth=0.5)
        ax.set_yticks([0, 0.5, 1, *rugs.values()], ["0", "0.5", "1", *rugs])
        ax.set_ylim(min(rugs.values()) - 0.06, 1.15)
    return plot


def plot_distributions(estimate: Estimate, species: Sequence[str], target: Target) -> Plot:
    plot, tables = _score_panels(estimate, species, target, "Share that falls in each bin")
    for ax, bins in zip(plot.axes, tables, strict=True):
        # With no call heard, the scores of calls would be the prior's guess.
        calls = bins["p_bin_given_call"] if bins["yes"].any() else 0
        middle, others = bins["_left"] + 0.5, bins["p_bin_given_no_call"]
        ax.bar(middle, calls, 1, color=PALE, edgecolor=BLUE, linewidth=0.6, label="Windows with a call")
        ax.bar(middle, others, 1, fill=False, ec=ORANGE, hatch="////", linewidth=0.6, label="Windows without")
        if not bins["yes"].any():
            ax.text(0.98, 0.95, "no call heard", transform=ax.transAxes, ha="right", va="top", fontsize=8)
    return plot


def score_ticks(ax: Axes, places: Floats, scores: Floats, most: int) -> None:
    """Name some of the bins' edges, with as many digits as keep them apart."""
    edges = np.flatnonzero(np.isfinite(scores))
    chosen = edges[:: len(edges) // (most + 1) + 1]
    spellings = ([f"{score:.{digits}g}" for score in scores[chosen]] for digits in range(2, 18))
    names = next(names for names in spellings if len(set(names)) == len(names))
    ax.set_xticks(places[chosen], [name.replace("-", "\N{MINUS SIGN}") for name in names])


def _score_panels(
    estimate: Estimate, species: Sequence[str], target: Target, ylabel: str
) -> tuple[Plot, list[pd.DataFrame]]:
    """Bins stand side by side at one width from their `_left`, and the unlisted windows a little apart."""
    bins, scored = estimate.bins(), estimate.review is not None
    groups = list(bins.columns[1 : list(bins).index("bin")])
    titles, tables = canvas.facets(bins[bins["species"].isin(species)], groups)
    tables = [table.assign(_left=np.arange(len(table)) - 0.5 * (table["bin"] == 0)) for table in tables]
    along = "Score (each bin is drawn at the same width)" if scored else "Score bin"
    plot = Plot(target, [title * scored for title in titles], along, ylabel)
    for ax, table in zip(plot.axes, tables, strict=True):
        left = table["_left"].to_numpy()
        if scored:
            score_ticks(ax, left, table["score_low"].to_numpy(), plot.most_ticks)
        else:
            ax.set_xticks(left + 0.5, table["bin"].astype(str))
        if table["bin"].iloc[0] == 0:
            ax.axvline(0.75, color=GREY, linewidth=0.6, linestyle=":")
            text = ax.text(0, 0.5, "unlisted", transform=ax.get_xaxis_transform(), ha="center", va="center")
            text.set(rotation=90, size=7, bbox={"color": "white", "pad": 1})
        ax.set_xlim(left[0] - 0.2, left[-1] + 1.2)
    return plot, tables


def plot_shift(estimate: Estimate, species: Sequence[str], target: Target) -> Plot:
    table = estimate.shift()
    table = table[table["species"].isin(species)]
    names = names_of(table, canvas.apart(table, estimate.by))
    plot = RowPlot(target, names, table["unexplained"], titles=["", ""], columns=2, sharey=True)
    shares, distances = plot.axes
    bins = table.iloc[:, len(estimate.by) + 1 :].filter(regex=r"^bin_\d+$")
    bins = bins.rename(columns=lambda name: int(name[4:])).sort_index(axis="columns")
    widths = bins.fillna(0).to_numpy()[np.argsort(plot.y)].repeat(3, axis=0)
    # One outline a bin, which steps from row to row, is far lighter than a rectangle for each.
    y = np.add.outer(range(len(table)), np.array([-1, 1, np.nan]) * (0.4 if plot.step == 1 else 0.5)).ravel()
    labels = {0: "Unlisted" if 0 in bins else "Lowest scores", bins.shape[1] - 1: "Highest scores"}
    for at, shade in enumerate(colormaps["Blues"](np.linspace(0.12, 1, bins.shape[1]))):
        left = widths[:, :at].sum(axis=1)
        shares.fill_betweenx(y, left, left + widths[:, at], color=shade, linewidth=0, label=labels.get(at))
    # Under a cut-off nearly all windows are unlisted, and the rest would be a sliver.
    listed = widths[:, 1:].sum(axis=1).max() if 0 in bins else 1
    shares.locator_params(axis="x", nbins=4)
    shares.set(
        xlim=(max(0, 1 - 1.25 * (listed or 1)), 1), xlabel="Share of windows in\nthe study's score bins"
    )

    every, widest = slice(None), np.nanmax(table["divergence"].to_numpy(), initial=0.05)
    plot.points(distances, table["divergence"], every, "o", color="k", mfc="none", mew=0.7, label="In all")
    plot.points(distances, table["unexplained"], every, "x", color=ORANGE, label="Not explained by calling")
    distances.set(xlim=(-0.05 * widest, 1.08 * widest), xlabel="Divergence from\nthe study (nats)")
    distances.tick_params(left=False, labelleft=False)
    distances.locator_params(axis="x", nbins=4)
    distances.spines["left"].set(position="zero", color="0.6")
    return plot


_COUNTS = (0, 1, 3, *(10**power for power in range(1, 10)))


def plot_fit(estimate: Estimate, species: Sequence[str], target: Target) -> Plot:
    table = estimate.fit_check()
    checks = table[table["species"].isin(species)].groupby("check")
    titles = [""] * len(checks)
    plot = Plot(target, titles, "Expected by the model", "Observed", height=3.2, columns=len(titles))
    for ax, (check, rows) in zip(plot.axes, checks, strict=True):
        label = f"The model's {percent(estimate.level)} range"
        ax.vlines(rows["expected"], rows["low"], rows["high"], color=PALE, linewidth=2.5, label=label)
        for name, style, own in ("Inside", ".k", rows["inside"]), ("Outside", "xC3", ~rows["inside"]):
            ax.plot(rows["expected"][own], rows["observed"][own], style, ms=4, label=name)
        ends = -0.3, 1.5 * rows[["high", "observed"]].to_numpy().max() + 1
        ax.set(xscale="symlog", yscale="symlog", xlim=ends, ylim=ends)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set(major_formatter="{x:,.0f}", ticks=[n for n in _COUNTS if n < ends[1]])
        what = "Recordings or windows by score" if check == "scores" else "Yeses among the random clips"
        ax.set_title(f"{what}\n{rows['inside'].sum():,} of {len(rows):,} inside", loc="left", fontsize=9)
    return plot


_PLOTS = {
    "fit": plot_fit,
    "map": plot_map,
    "time": plot_periods,
    "intervals": plot_intervals,
    "posterior": plot_posterior,
    "calibration": plot_calibration,
    "scores": plot_distributions,
    "shift": plot_shift,
}


def default_kind(estimate: Estimate, species: int) -> Kind:
    if periods_of(estimate):
        return "time"
    if species > 1 and estimate.by and estimate.question.modelled:
        return "presence"
    return "intervals" if estimate.by or species > 1 else "posterior"


def plot_estimate(
    estimate: Estimate, kind: Kind | None, species: Names, target: Target, order: str | None = None
) -> Drawn:
    chosen = choose_species(list(estimate.fits), species)
    kind = kind or ("presence" if order else default_kind(estimate, len(chosen)))
    check_choice("kind", kind, get_args(Kind))
    if kind == "presence":
        return plot_presence(estimate, chosen, target, order).finish()
    if order:
        raise ValueError(f"{option('order')} is for the heat map of species, {option(kind='presence')}.")
    return _PLOTS[kind](estimate, chosen, target).finish()


def plot_comparison(comparison: Comparison, term: str, species: Names, target: Target) -> Drawn:
    check_choice("term", term, ["difference", "ratio"])
    estimate, column = comparison.estimate, comparison.column
    table = canvas.chosen(comparison.tidy(), species).query("term == @term")
    names = names_of(table, canvas.apart(table, [*(name for name in estimate.by if name != column), column]))
    references = names_of(table[["reference"]].set_axis([column], axis="columns"), [column])
    title = f"Compared with {references[0]}"
    if len(set(references)) > 1:
        title, sign = "", "\N{MINUS SIGN}" if term == "difference" else "/"
        # Each side is cut by itself, so that the sign between them is never lost.
        room = (canvas.NAME_WIDTH - 3) // (1 if len(names) <= canvas.MOST_ROOMY else 2)
        sides = canvas.shortened([*names, *references], room)
        names = [f"{name} {sign} {other}" for name, other in zip(sides, sides[len(names) :], strict=False)]
    along = f"{'Difference in' if term == 'difference' else 'Ratio of'} {comparison.quantity}"
    plot = RowPlot(target, names, table["estimate"], along, [title])
    label = canvas.with_interval("Estimate", estimate.level)
    if term == "ratio":
        plot.ratios(plot.ax, table, label)
    else:
        plot.intervals(plot.ax, table, label)
        plot.ax.axvline(0, color="black", linewidth=0.8)
    return plot.finish()
