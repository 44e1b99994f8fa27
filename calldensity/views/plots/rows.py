"""Plots with a row for each group: few are all named, and many are ranked to fit one page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from calldensity.arrays import Bools, Floats
from calldensity.views.plots.canvas import BLUE, GREY, fitted, title_panels

_MOST_NAMED = 60
MOST_ROOMY = 25
NAME_WIDTH = 36


@dataclass(frozen=True, eq=False)
class Rows:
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
        return 0.95 + min(len(self.names) * 0.34, 8.0)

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
        ax.set_yticks(self.y[shown], [names[row] for row in shown], fontsize=9 if roomy else 7)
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
