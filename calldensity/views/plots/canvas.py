"""What every plot shares: panels, colours, names, and a row for each group."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from calldensity.advice import option
from calldensity.arrays import Bools, Floats
from calldensity.estimates.display import figure
from calldensity.estimates.result import Estimate

# Where to draw: the axes, one for each panel; an empty figure to fill; or None for a new figure.
Target: TypeAlias = Axes | Sequence[Axes] | NDArray[np.object_] | Figure | None
Drawn: TypeAlias = Axes | NDArray[np.object_]

# Okabe and Ito's colours. No plot relies on them: line style, marker or hatching always differs too.
BLUE, ORANGE, GREEN, PALE, GREY = "#0072b2", "#d55e00", "#009e73", "#b9d9ec", "#6b6b6b"
COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7", "black", "#e69f00")
MARKERS = "os^Dvx"
LINES = ("-", "--", "-.", ":")
# Even the palest must stand out from the white of a species that was not heard.
SHADES = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 64)))

WIDTH = 7.0  # inches: the text width of a page
MAX_PANELS = 24


class Panels(np.ndarray[Any, np.dtype[np.object_]]):
    """An array of axes with their `figure`, so that any plot is saved in the same way."""

    @property
    def figure(self) -> Any:
        return self.item(0).figure


def panels(
    target: Target,
    count: int,
    height: float,
    *,
    columns: int | None = None,
    sharey: bool = False,
    width: float = WIDTH,
) -> list[Axes]:
    """Axes for some panels, each row of them `height` inches tall."""
    if count > MAX_PANELS:
        raise ValueError(
            f"This plot would have {count} panels, and the most is {MAX_PANELS}. "
            f"Choose some with {option('species')}, or estimate by fewer groups."
        )
    if target is None:
        import matplotlib.pyplot as plt

        target = plt.figure()
    if isinstance(target, Figure):
        columns = columns or (1 if count <= 3 else 2 if count <= 8 else 3)
        rows = math.ceil(count / columns)
        target.set_size_inches(width, 0.7 + rows * height)
        target.set_layout_engine("constrained")
        axes = [target.add_subplot(rows, columns, 1)]
        shared = axes[0] if sharey else None
        axes += [target.add_subplot(rows, columns, k, sharey=shared) for k in range(2, count + 1)]
    else:
        axes = [target] if isinstance(target, Axes) else list(np.ravel(np.array(target, dtype=object)))
        if len(axes) != count:
            raise ValueError(f"This plot has {count} panels, so ax= needs {count} axes; got {len(axes)}.")
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.set_axisbelow(True)
        ax.tick_params(labelsize=9 if count <= 3 else 7.5)
    return axes


def finish(axes: Sequence[Axes], target: Target, xlabel: str, ylabel: str = "") -> Drawn:
    """Name the axes, once for a whole figure of panels. Returns the axes, or an array of several."""
    if len(axes) > 1 and _is_ours(target):
        axes[0].figure.supxlabel(xlabel, fontsize=10)
        axes[0].figure.supylabel(ylabel, fontsize=10)
    else:
        for ax in axes:
            ax.set(xlabel=xlabel, ylabel=ylabel)
    return axes[0] if len(axes) == 1 else np.array(axes, dtype=object).view(Panels)


def legend(axes: Sequence[Axes], target: Target, entries: dict[str, Any]) -> None:
    """Above a figure of ours, where it hides nothing; inside the first panel of someone else's.

    Each entry is an artist, or a tuple of them drawn over each other.
    """
    handles, labels = list(entries.values()), list(entries)
    if _is_ours(target):
        across = 4 if sum(map(len, labels)) < 85 else 2
        axes[0].figure.legend(
            handles, labels, loc="outside upper center", ncols=across, frameon=False, fontsize=9
        )
    else:
        axes[0].legend(handles, labels, fontsize=8)


def title_panels(axes: Sequence[Axes], titles: Sequence[str], *, width: int = 70, **style: Any) -> None:
    longest = width if len(axes) <= 3 else 40 if len(axes) <= 8 else 28
    for ax, title in zip(axes, fitted(titles, longest, wrap=True), strict=True):
        ax.set_title(title, loc="left", fontsize=10 if len(axes) <= 3 else 8, **style)


def names_of(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """A name for each row. A bare number says nothing, so it gets the name of its column."""
    parts = []
    for name in columns:
        column = table[name]
        text = [f"{value:g}" for value in column] if column.dtype.kind == "f" else column.astype(str).tolist()
        parts.append([f"{name} {value}" for value in text] if column.dtype.kind in "iufb" else text)
    return [", ".join(row) for row in zip(*parts, strict=True)]


def fitted(names: Sequence[str], width: int, *, wrap: bool) -> list[str]:
    """Names ready to draw, on one line or, with `wrap`, two."""
    return [literal(name) for name in shortened(names, width, wrap=wrap)]


def shortened(names: Sequence[str], width: int, *, wrap: bool = False) -> list[str]:
    """Names cut in the middle. Any that this would make alike lose the words that they share instead."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_cut(" ".join(name.split()), width, wrap)].append(name)
    short: dict[str, str] = {}
    for cut, group in alike.items():
        choices = [cut], [_cut(name, width, wrap) for name in _differences(group)], _differences(group), group
        short |= dict(zip(group, next(c for c in choices if len(set(c)) == len(group)), strict=True))
    return [short[name] for name in names]


def _differences(names: list[str]) -> list[str]:
    shared = set.intersection(*(set(name.split()) for name in names))
    marked = (
        [first, *("…" if word in shared else word for word in rest)]
        for first, *rest in (name.split() or [""] for name in names)
    )
    return [" ".join(word for word, _ in groupby(words)) for words in marked]


def _cut(name: str, width: int, wrap: bool) -> str:
    if len(name) <= width:
        return name
    if not wrap:
        return f"{name[: width // 2]}…{name[1 - width // 2 :]}"
    first = textwrap.wrap(name, width)[0]
    rest = name[len(first) :].strip()
    return f"{first}\n{rest if len(rest) <= width else '…' + rest[1 - width :]}"


def density_label(estimate: Estimate) -> str:
    window = np.nan if estimate.review is None else estimate.review.window
    return f"Call density (share of {'' if np.isnan(window) else f'{window:g} s '}windows)"


def density_norm(density: Floats) -> LogNorm:
    low, high = np.quantile(density[density > 0], [0, 1]) if (density > 0).any() else (0.001, 0.1)
    return LogNorm(low / 1.5, min(1, max(high, 10 * low)))


def density_bar(shown: ScalarMappable, axes: Sequence[Axes], estimate: Estimate, shrink: float) -> None:
    low, high = shown.get_clim()
    ticks = ticker.LogLocator(subs=[1, 2, 5] if high / low < 300 else [1, 3], numticks=99)
    bar = axes[0].figure.colorbar(shown, ax=axes, shrink=shrink, ticks=ticks, pad=0.02)
    bar.set_label(density_label(estimate).replace(" (", "\n("), fontsize=9)
    bar.ax.yaxis.set(major_formatter=lambda value, _: figure(value), minor_locator=ticker.NullLocator())
    bar.ax.tick_params(labelsize=8)


def literal(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as a formula."""
    return text.replace("$", r"\$")


def _is_ours(target: Target) -> bool:
    return target is None or isinstance(target, Figure)


_MOST_NAMED = 85
MOST_ROOMY = 25
NAME_WIDTH = 36


@dataclass(frozen=True, eq=False)
class GroupRows:
    """Each row's name and its place `y`, counted from the top. Every `step`-th place shows its name."""

    names: Sequence[str]
    y: Floats
    step: int

    @classmethod
    def of(cls, names: Sequence[str], rank_by: Floats) -> Self:
        step = math.ceil(len(names) / _MOST_NAMED)
        order = np.arange(len(names)) if step == 1 else np.argsort(-rank_by, kind="stable")
        return cls(names, np.argsort(order).astype(np.float64), step)

    @property
    def height(self) -> float:
        """In inches."""
        return 0.95 + min(len(self.names) * 0.34, 8.4)

    @property
    def named(self) -> Bools:
        return np.asarray(self.y % self.step == 0)

    @property
    def note(self) -> str:
        return "" if self.step == 1 else f"{len(self.names):,} in rank order, one in {self.step} named"

    def label(self, ax: Axes, title: str = "") -> None:
        if title:
            title_panels([ax], [title], width=45)
        roomy, shown = len(self.names) <= MOST_ROOMY, np.flatnonzero(self.named)
        names = fitted(self.names, NAME_WIDTH, wrap=roomy)
        ax.set_yticks(self.y[shown], [names[row] for row in shown], fontsize=9 if roomy else 6.5)
        ax.set_ylim(len(self.names) - 1 + 0.7 * self.step, -0.7 * self.step)
        ax.grid(axis="x", color="0.9")

    def intervals(
        self, ax: Axes, numbers: Floats, hollow: Bools | None = None
    ) -> tuple[Artist, Artist, Artist]:
        """Draw rows of estimates, low ends and high ends. Returns a line and both kinds of point."""
        point, low, high = numbers
        hollow = np.zeros(len(point), bool) if hollow is None else hollow
        size, width = (6, 1.8) if len(point) <= MOST_ROOMY else (4, 1.2) if self.step == 1 else (2.5, 0.8)
        faint = np.where(self.named, BLUE, "#8fbcd9").tolist()
        ax.hlines(self.y, low, high, colors=faint, linewidth=width)
        filled, empty = (
            ax.plot(point[which], self.y[which], "o", color=BLUE, mfc=face, ms=size, clip_on=False, zorder=3)[
                0
            ]
            for which, face in ((~hollow, BLUE), (hollow, "white"))
        )
        # Points drawn over the axis line must not count as margins.
        filled.set_in_layout(False)
        empty.set_in_layout(False)
        self.remark(ax, np.isnan(point), "no estimate")
        return ax.plot([], [], color=BLUE, linewidth=width)[0], filled, empty

    def remark(self, ax: Axes, which: Bools, text: str) -> None:
        for y in self.y[which & self.named]:
            ax.text(0.01, y, text, transform=ax.get_yaxis_transform(), va="center", color=GREY, fontsize=7)


# A ratio is drawn as far as this, or its inverse. An arrow shows that it goes on.
_WIDEST_RATIO = 1000.0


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
