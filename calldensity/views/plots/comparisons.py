"""Differences and ratios between groups."""

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from calldensity.arrays import Floats
from calldensity.estimates.comparing import Comparison
from calldensity.estimates.display import percent
from calldensity.review.options import Names, check_choice, choose_species
from calldensity.views.plots.canvas import (
    BLUE,
    MOST_ROOMY,
    NAME_WIDTH,
    Drawn,
    GroupRows,
    Target,
    finish,
    legend,
    names_of,
    panels,
    shortened,
)

# A ratio is drawn as far as this, or its inverse. An arrow shows that it goes on.
_WIDEST_RATIO = 1000.0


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
    along = "Difference in call density" if term == "difference" else "Ratio of call densities"
    return finish([ax], target, along, rows.note)


def _ratio_axis(ax: Axes, low: float, high: float) -> None:
    ax.set(xscale="log", xlim=(low, high))
    steps = [1.0] if high / low > 300 else [1.0, 2.0, 5.0] if high / low > 4 else None
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=steps) if steps else ticker.MaxNLocator(6))
    ax.xaxis.set(major_formatter=ticker.FormatStrFormatter("%g"), minor_locator=ticker.NullLocator())


def draw_ratios(ax: Axes, rows: GroupRows, numbers: Floats) -> tuple[Artist, Artist]:
    finite = numbers[np.isfinite(numbers) & (numbers > 0)]
    low = max(finite.min(initial=1) / 1.6, 1 / _WIDEST_RATIO)
    high = min(finite.max(initial=1) * 1.6, _WIDEST_RATIO)
    _ratio_axis(ax, low, high)
    beyond = (numbers[0] < low) | (numbers[0] > high)
    line, point, hollow = rows.intervals(ax, numbers.clip(low, high), beyond)
    # An estimate off the scale has no place to stand: the arrow says where it lies.
    hollow.remove()
    for cut, end, arrow in ((numbers[1] < low, low, "<"), (numbers[2] > high, high, ">")):
        size = 6 if rows.step == 1 else 2.5
        ax.plot(
            np.full(cut.sum(), end), rows.y[cut], arrow, color=BLUE, ms=size, clip_on=False, in_layout=False
        )
    return line, point
