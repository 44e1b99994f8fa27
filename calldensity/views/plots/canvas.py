"""What every plot shares: panels with their legend, colours, names, and a row for each group."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from calldensity.advice import option
from calldensity.arrays import Bools
from calldensity.choices import Names
from calldensity.display import percent
from calldensity.estimates.result import Estimate
from calldensity.review.options import choose_species

# Where to draw: the axes, one for each panel; an empty figure to fill; or None for a new figure.
Target: TypeAlias = Axes | Sequence[Axes] | NDArray[np.object_] | Figure | None
Drawn: TypeAlias = Axes | NDArray[np.object_]

# Okabe and Ito's colours. No plot relies on them: line style, marker or hatching always differs too.
BLUE, ORANGE, PALE, GREY = "#0072b2", "#d55e00", "#b9d9ec", "#6b6b6b"
WIDTH = 7.0  # inches: the text width of a page
MAX_PANELS = 24
NUMBERS = ["estimate", "conf_low", "conf_high"]


class Panels(np.ndarray[Any, np.dtype[np.object_]]):
    """An array of axes with their `figure`, so that any plot is saved in the same way."""

    @property
    def figure(self) -> Any:
        return self.item(0).figure


class Plot:
    """A panel for each title, each row of them `height` inches tall. `ax` is the first.

    The marks that are given a label make the legend, and those that share one are drawn over each other
    there. `key` takes entries that no mark stands for. The axis named in `zero` starts at zero.
    """

    def __init__(
        self,
        target: Target,
        titles: Sequence[str],
        xlabel: str = "",
        ylabel: str = "",
        *,
        zero: Literal["x", "y"] | None = None,
        height: float | None = None,
        width: float = WIDTH,
        columns: int | None = None,
        sharey: bool = False,
    ) -> None:
        if (count := len(titles)) > MAX_PANELS:
            raise ValueError(
                f"This plot would have {count} panels, and the most is {MAX_PANELS}. "
                f"Choose some with {option('species')}, or estimate by fewer groups."
            )
        self.xlabel, self.ylabel, self._zero, self.key = xlabel, ylabel, zero, dict[str, Any]()
        self.columns = columns = columns or (1 if count <= 3 else 2 if count <= 8 else 3)
        self.most_ticks = 2 + 6 // columns
        if target is None:
            import matplotlib.pyplot as plt

            target = plt.figure()
        self._ours = isinstance(target, Figure)
        if isinstance(target, Figure):
            rows = math.ceil(count / columns)
            height = height or (3.2 if count == 1 else 2.1 if count <= 8 else 1.75)
            target.set(size_inches=(width, 0.7 + rows * height), layout_engine="constrained")
            first = target.add_subplot(rows, columns, 1)
            shared = first if sharey else None
            target = [
                first,
                *(target.add_subplot(rows, columns, k + 1, sharey=shared) for k in range(1, count)),
            ]
        self.axes: list[Axes] = list(np.ravel(np.array(target, dtype=object)))
        if len(self.axes) != count:
            raise ValueError(
                f"This plot has {count} panels, so ax= needs {count} axes; got {len(self.axes)}."
            )
        self.ax = self.axes[0]
        for ax, title in zip(self.axes, shortened(titles, self._title_width(), wrap=True), strict=True):
            ax.spines[["top", "right"]].set_visible(False)
            ax.set_axisbelow(True)
            ax.tick_params(labelsize=9 if columns == 1 else 7.5)
            if title:
                ax.set_title(title, loc="left", fontsize=11 - columns)

    def _title_width(self) -> int:
        return min(70, 84 // self.columns)

    def finish(self) -> Drawn:
        """A figure of ours has one legend above it, where it hides nothing, and names its axes once."""
        marks: dict[str, dict[type, Any]] = defaultdict(dict)
        for ax in self.axes:
            for mark, label in zip(*ax.get_legend_handles_labels(), strict=True):
                if label not in self.key:
                    marks[label].setdefault(type(mark), mark)
            if self._zero:
                ax.set(**{f"{self._zero}lim": (0, None)})
        entries: dict[str, Any] = {label: tuple(kinds.values()) for label, kinds in marks.items()} | self.key
        figure, several, labels = self.ax.figure, len(self.axes) > 1, list(entries)
        if entries and self._ours:
            style = {"ncols": _legend_columns(labels), "frameon": False, "fontsize": 9}
            figure.legend(entries.values(), labels, loc="outside upper center", **style)
        elif entries:
            self.ax.legend(entries.values(), labels, fontsize=8)
        if several and self._ours:
            figure.supxlabel(self.xlabel, fontsize=10)
            figure.supylabel(self.ylabel, fontsize=10)
        else:
            for ax in self.axes:
                ax.set(xlabel=self.xlabel or ax.get_xlabel(), ylabel=self.ylabel)
        return np.array(self.axes, dtype=object).view(Panels) if several else self.ax


def _legend_columns(labels: list[str]) -> int:
    """As many as fit a page, which is 100 letters wide. Each column's mark takes the room of nine."""
    lengths = [max(map(len, label.split("\n"))) for label in labels]
    widths = {n: sum(9 + max(part) for part in np.array_split(lengths, n)) for n in range(1, len(labels) + 1)}
    return max((n for n in widths if widths[n] <= 100), default=1)


_MOST_NAMED = 85
MOST_ROOMY = 25
NAME_WIDTH = 36
# A ratio is drawn as far as this, or its inverse. An arrow shows that it goes on.
_WIDEST_RATIO = 1000.0


class RowPlot(Plot):
    """A row for each name, at its place `y` from the top. Of too many, ranked, every `step`-th is named."""

    def __init__(
        self,
        target: Target,
        names: Sequence[str],
        rank_by: ArrayLike,
        xlabel: str = "",
        titles: Sequence[str] = ("",),
        **layout: Any,
    ) -> None:
        count = len(names)
        self.step, roomy = math.ceil(count / _MOST_NAMED), count <= MOST_ROOMY
        order = np.arange(count) if self.step == 1 else np.argsort(-np.asarray(rank_by), kind="stable")
        self.y, self.size = np.argsort(order), 6 if roomy else 4 if self.step == 1 else 2.5
        self.named = self.y % self.step == 0
        note = f"{count:,} in rank order, one in {self.step} named" * (self.step > 1)
        layout.setdefault("height", 0.95 + 0.3 * any(titles) + min(count * 0.34, 8.4))
        super().__init__(target, titles, xlabel, note, **layout)
        shown = np.array(shortened(names, NAME_WIDTH, wrap=roomy))[self.named]
        for ax in self.axes:
            ax.set_yticks(self.y[self.named], shown, fontsize=9 if roomy else 6.5)
            ax.set_ylim(count - 1 + 0.7 * self.step, -0.7 * self.step)
            ax.grid(axis="x", color="0.9")

    def _title_width(self) -> int:
        return 45 // self.columns

    def intervals(
        self, ax: Axes, table: pd.DataFrame, label: str, shown: Bools | slice = slice(None)
    ) -> None:
        """Draw each row's interval, and the estimates of those that are `shown`."""
        point, low, high = table[NUMBERS].to_numpy().T
        faint = np.where(self.named, BLUE, "#8fbcd9").tolist()
        ax.hlines(self.y, low, high, colors=faint, linewidth=0.3 * self.size, label=label)
        self.points(ax, point, shown, "o", label=label)
        self.remark(ax, np.isnan(point), "no estimate")

    def ratios(self, ax: Axes, table: pd.DataFrame, label: str) -> None:
        point, lows, highs = numbers = table[NUMBERS].to_numpy().T
        finite = numbers[np.isfinite(numbers) & (numbers > 0)]
        low = max(finite.min(initial=1) / 1.6, 1 / _WIDEST_RATIO)
        high = min(finite.max(initial=1) * 1.6, _WIDEST_RATIO)
        ax.set(xscale="log", xlim=(low, high))
        log_ticks(ax.xaxis, high / low)
        # An estimate off the scale has no place to stand: the arrow says where it lies.
        self.intervals(ax, table[NUMBERS].clip(low, high), label, ~((point < low) | (point > high)))
        self.points(ax, np.full(len(point), low), lows < low, "<")
        self.points(ax, np.full(len(point), high), highs > high, ">")
        ax.axvline(1, color="black", linewidth=0.8)

    def points(self, ax: Axes, x: ArrayLike, which: Bools | slice, marker: str, **style: Any) -> None:
        # Points drawn over the axis line must not count as margins.
        style = {"color": BLUE, "ms": self.size, "zorder": 3, "clip_on": False, "in_layout": False} | style
        ax.plot(np.asarray(x)[which], self.y[which], marker, **style)

    def remark(self, ax: Axes, which: Bools, text: str) -> None:
        for y in self.y[which & self.named]:
            words = ax.text(0.03, y, text, transform=ax.get_yaxis_transform(), va="center", color=GREY)
            words.set(size=7, bbox={"color": "white", "pad": 1})


def log_ticks(axis: Axis, span: float) -> None:
    """Plain numbers on a logarithmic axis, whose top is `span` times its bottom."""
    steps = ticker.LogLocator(subs=[1] if span > 2000 else [1, 3] if span > 300 else [1, 2, 5], numticks=99)
    axis.set(major_locator=steps if span > 4 else ticker.MaxNLocator(6), minor_locator=ticker.NullLocator())
    axis.set_major_formatter(lambda x, _: np.format_float_positional(x, 6, fractional=False, trim="-"))


def chosen(table: pd.DataFrame, species: Names) -> pd.DataFrame:
    """The rows of some species, or all. A table that counts them together has none to choose."""
    names = choose_species(list(dict.fromkeys(table.get("species", ()))), species)
    return table[table["species"].isin(names)] if names else table


def facets(table: pd.DataFrame, by: Sequence[str]) -> tuple[list[str], list[pd.DataFrame]]:
    """The names and the rows of each species and group."""
    keys = apart(table, by)
    parts = [part for _, part in table.groupby(keys, observed=True)]
    return [names_of(part.head(1), keys)[0] for part in parts], parts


def apart(table: pd.DataFrame, by: Sequence[str]) -> list[str]:
    """The columns that tell a table's series apart. A lone species is named only where nothing else is."""
    return ["species"] * ("species" in table and (table["species"].nunique() > 1 or not by)) + [*by]


def names_of(table: pd.DataFrame, columns: Iterable[str]) -> list[str]:
    """A name for each row. A bare number says nothing, so it gets the name of its column."""
    parts = []
    for name in columns:
        column = table[name]
        text = [f"{value:g}" for value in column] if column.dtype.kind == "f" else column.astype(str).tolist()
        parts.append([f"{name} {value}" for value in text] if column.dtype.kind in "iufb" else text)
    return [", ".join(row) for row in zip(*parts, strict=True)] or ["All recordings"] * len(table)


def shortened(names: Sequence[str], width: int, *, wrap: bool = False) -> list[str]:
    """Names cut in the middle, to one line or two. Any that become alike lose their shared words instead."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_cut(" ".join(name.split()), width, wrap)].append(name)
    short: dict[str, str] = {}
    for cut, group in alike.items():
        choices = [cut], [_cut(name, width, wrap) for name in _differences(group)], _differences(group), group
        short |= dict(zip(group, next(c for c in choices if len(set(c)) == len(group)), strict=True))
    # Matplotlib would read what lies between two dollar signs as a formula.
    return [re.sub(r"\\?\$", r"\\$", short[name]) for name in names]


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


def with_interval(what: str, level: float) -> str:
    return f"{what} and {percent(level)} interval"


def density_label(estimate: Estimate) -> str:
    window = np.nan if estimate.review is None else estimate.review.window
    return f"Call density (share of {'' if np.isnan(window) else f'{window:g} s '}windows)"
