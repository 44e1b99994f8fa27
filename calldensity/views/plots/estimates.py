"""An estimate's plots: densities by group or period, calibration, scores, shift and comparisons."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy import ndimage

from calldensity.advice import option
from calldensity.arrays import Floats
from calldensity.choices import check_choice
from calldensity.estimates.community import Richness
from calldensity.estimates.comparing import Comparison
from calldensity.estimates.display import chance, percent
from calldensity.estimates.result import Estimate, Kind
from calldensity.review.options import Names, choose_species
from calldensity.scores.groups import is_period
from calldensity.views.plots.canvas import (
    BLUE,
    GREY,
    MAX_PANELS,
    MOST_ROOMY,
    NAME_WIDTH,
    ORANGE,
    PALE,
    Drawn,
    GroupRows,
    Target,
    density_label,
    draw_ratios,
    finish,
    legend,
    names_of,
    panels,
    shortened,
    title_panels,
)
from calldensity.views.plots.seasons import PERIODS, Timeline, draw_timeline, finish_timeline, plot_hours
from calldensity.views.plots.sites import plot_map, plot_presence


def plot_richness(richness: Richness, target: Target) -> Drawn:
    table, estimate = richness.tidy(), richness.estimate
    rows = GroupRows.of(names_of(table, richness.by) or ["All recordings"], table["estimate"].to_numpy())
    [ax] = panels(target, 1, rows.height)
    rows.label(ax)
    heard = ax.barh(rows.y, table["heard"], 0.7, color="0.85")
    line, point, _ = rows.intervals(ax, table[["estimate", "conf_low", "conf_high"]].to_numpy().T)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set_xlim(left=0)
    entries = {"Heard": heard[0], f"Heard or not, with its {percent(estimate.level)} interval": (line, point)}
    legend([ax], target, entries)
    return finish([ax], target, f"Species, of the {len(estimate.fits):,} reviewed", rows.note)


_STEPS = 120
_LEAST_ABSENCE_SHOWN = 0.05


def densities(estimate: Estimate, species: Sequence[str], level: float | None = None) -> pd.DataFrame:
    """The density rows of `tidy()`, and in `_heard` the number of calls that were heard."""
    tidy = estimate.tidy(level)
    heard = np.concatenate([tally.yes + tally.picked_yes for tally in estimate.tallies.values()])
    table = tidy[tidy["term"] == "density"].assign(_heard=heard)
    return table[table["species"].isin(species)].reset_index(drop=True)


def plot_intervals(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    table, rows, ax = _density_rows(estimate, species, target)
    silent = (table["_heard"] == 0).to_numpy()
    line, filled, hollow = rows.intervals(
        ax, table[["estimate", "conf_low", "conf_high"]].to_numpy().T, silent
    )
    ax.set_xlim(left=0)
    entries = {f"Estimate and {percent(estimate.level)} interval": (line, filled)}
    legend([ax], target, {**entries, **({"No call heard": hollow} if silent.any() else {})})
    return finish([ax], target, density_label(estimate), rows.note)


def plot_posterior(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    table, rows, ax = _density_rows(estimate, species, target, least_height=2.4)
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
            place, text = ax.get_yaxis_transform(), f"P(absent) {chance(min(absent, 0.999))}"
            ax.text(1, rows.y[row], text, transform=place, ha="right", va="center", fontsize=7)
    rows.remark(ax, np.isnan(point), "no estimate")
    ax.set_xlim(left=0)
    band = ax.fill_between([], [], facecolor=PALE, edgecolor=BLUE)
    mark = ax.plot([], [], "|", color="black", markersize=10)[0]
    legend([ax], target, {f"Posterior, with its {percent(estimate.level)} interval": band, "Estimate": mark})
    return finish([ax], target, density_label(estimate), rows.note.replace("named", "shown"))


def _density_rows(
    estimate: Estimate, species: Sequence[str], target: Target, least_height: float = 0.0
) -> tuple[pd.DataFrame, GroupRows, Axes]:
    table = densities(estimate, species)
    one_species = len(species) == 1 and bool(estimate.by)
    rows = GroupRows.of(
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


def periods_of(estimate: Estimate) -> list[str]:
    """The periods that an estimate is by, finest first. Without times, such a name is the user's own."""
    blocks = pd.DataFrame() if estimate.review is None else estimate.review.blocks
    return [period for period in PERIODS if period in estimate.by and is_period(blocks, period)]


def plot_periods(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    if not (periods := periods_of(estimate)):
        raise ValueError("A plot through time needs an estimate by a period, such as hour, night or week.")
    by_hour = periods[:2] in (["hour", "date"], ["hour", "night"], ["hour", "week"])
    places = estimate.keys.drop(columns=periods[:2]).drop_duplicates() if estimate.by[2:] else [0]
    by_hour &= len(species) * len(places) <= MAX_PANELS
    others = [name for name in estimate.by if name not in periods[: 1 + by_hour]]
    series = ["species"] * (len(species) > 1 or not others) + others
    timeline = Timeline.of(densities(estimate, species), periods[by_hour], series)
    if by_hour:
        return plot_hours(estimate, timeline, target)
    axes, entries = draw_timeline(timeline, estimate.level, density_label(estimate), target)
    return finish_timeline(timeline, axes, entries, density_label(estimate), target)


# Where each answer's ticks stand, outside the range of a probability.
_RUGS = {"yes": 1.09, "no": -0.09, "unsure": -0.2}
_MOST_TICKS = 40


def plot_calibration(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    axes, tables = _score_panels(estimate, species, target)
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
    axes, tables = _score_panels(estimate, species, target)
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


def _score_panels(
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


def plot_shift(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    table = estimate.shift()
    table = table[table["species"].isin(species)]
    names = names_of(table, ["species"] * (len(species) > 1) + [*estimate.by])
    rows = GroupRows.of(names, table["unexplained"].to_numpy())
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


_COUNTS = (0, 1, 3, *(10**power for power in range(1, 10)))


def plot_fit(estimate: Estimate, species: Sequence[str], target: Target) -> Drawn:
    table = estimate.fit_check()
    checks = table[table["species"].isin(species)].groupby("check")
    axes, entries = panels(target, len(checks), 3.2, columns=len(checks)), dict[str, Any]()
    for ax, (check, rows) in zip(axes, checks, strict=True):
        bars = ax.vlines(rows["expected"], rows["low"], rows["high"], color=PALE, linewidth=2.5)
        entries[f"The model's {percent(estimate.level)} range"] = bars
        for name, inside, style in (("Inside", True, ".k"), ("Outside", False, "xC3")):
            seen = rows[rows["inside"] == inside]
            entries[name] = ax.plot(seen["expected"], seen["observed"], style, ms=4)[0]
        ends = -0.3, 1.5 * rows[["high", "observed"]].to_numpy().max() + 1
        ax.set(xscale="symlog", yscale="symlog", xlim=ends, ylim=ends)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set(major_formatter="{x:,.0f}", ticks=[n for n in _COUNTS if n < ends[1]])
        what = "Recordings or windows by score" if check == "scores" else "Yeses among the random clips"
        ax.set_title(f"{what}\n{rows['inside'].sum():,} of {len(rows):,} inside", loc="left", fontsize=9)
    legend(axes, target, entries)
    return finish(axes, target, "Expected by the model", "Observed")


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
        return plot_presence(estimate, chosen, target, order)
    if order:
        raise ValueError(f"{option('order')} is for the heat map of species, {option(kind='presence')}.")
    return _PLOTS[kind](estimate, chosen, target)


def plot_comparison(comparison: Comparison, term: str, species: Names, target: Target) -> Drawn:
    check_choice("term", term, ["difference", "ratio"])
    estimate, column = comparison.estimate, comparison.column
    chosen, table = choose_species(list(estimate.fits), species), comparison.tidy()
    table = table[(table["term"] == term) & table["species"].isin(chosen)]
    within = ["species"] * (len(chosen) > 1) + [name for name in estimate.by if name != column]
    names = names_of(table, [*within, column])
    references = names_of(table[["reference"]].set_axis([column], axis="columns"), [column])
    if len(set(references)) > 1:
        sign = "\N{MINUS SIGN}" if term == "difference" else "/"
        # Each side is cut by itself, so that the sign between them is never lost.
        room = NAME_WIDTH - 3 if len(names) <= MOST_ROOMY else (NAME_WIDTH - 3) // 2
        sides = shortened([*names, *references], room)
        names = [f"{name} {sign} {other}" for name, other in zip(sides, sides[len(names) :], strict=False)]
    numbers = table[["estimate", "conf_low", "conf_high"]].to_numpy().T
    rows = GroupRows.of(names, numbers[0])
    [ax] = panels(target, 1, rows.height)
    rows.label(ax, f"Compared with {references[0]}" if len(set(references)) == 1 else "")
    if term == "ratio":
        line, point = draw_ratios(ax, rows, numbers)
    else:
        line, point, _ = rows.intervals(ax, numbers)
    ax.axvline(float(term == "ratio"), color="black", linewidth=0.8)
    legend([ax], target, {f"Estimate and {percent(estimate.level)} interval": (line, point)})
    along = f"{'Difference in' if term == 'difference' else 'Ratio of'} {comparison.quantity}"
    return finish([ax], target, along, rows.note)
