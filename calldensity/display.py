"""One look for every result, as text and as HTML."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calldensity.advice import call
from calldensity.choices import Names

if TYPE_CHECKING:
    from calldensity.views.plots.canvas import Drawn, Target


MOST_ROWS = 60


@dataclass(frozen=True, eq=False, repr=False)
class Printout:
    """A title, a table of text, and notes. With `whole`, no row is held back."""

    title: str
    table: pd.DataFrame
    notes: list[str]
    whole: bool = False

    def __repr__(self) -> str:
        table, notes = self._shown()
        return "\n".join([self.title, "", table.to_string(index=False), "", *map(_wrap, notes)]).rstrip()

    def _repr_html_(self) -> str:
        table, notes = self._shown()
        paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
        return (
            f"<div><p><b>{escape(self.title)}</b></p>{table.to_html(index=False, border=0)}{paragraphs}</div>"
        )

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        hidden = len(self.table) - MOST_ROWS
        if self.whole or hidden <= 0:
            return self.table, self.notes
        return self.table.head(MOST_ROWS), [f"{hidden:,} more rows are in {call('tidy')}.", *self.notes]


class Printed:
    """A result that shows its printout."""

    def printout(self) -> Printout:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.printout())

    def _repr_html_(self) -> str:
        return self.printout()._repr_html_()


class Plotted(Printed):
    """A result that has one plot."""

    def plot(self, *, species: Names = None, ax: "Target" = None) -> "Drawn":
        """Draw the result.

        Parameters
        ----------
        species
            Only some of the species, where the result keeps them apart.
        ax
            Your own axes, one for each panel, or an empty figure to fill.

        Returns
        -------
        Axes
            Or an array of them.
        """
        from calldensity.views.plots.tradeoffs import PLOTS

        return PLOTS[type(self)](self, species, ax)


def figure(value: float) -> str:
    """Three significant digits, and never a rounded 0 or 1 that could be read as exact.

    >>> figure(0.097638), figure(0.00001234), figure(0.99991), figure(0.0)
    ('0.0976', '0.0000123', '0.9999', '0')
    """
    if np.isnan(value):
        return "NA"
    digits = 3
    while abs(value) < 1 and float(f"{abs(value):.{digits}g}") == 1:
        digits += 1
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def chance(probability: float) -> str:
    """Two decimals, but 1.00 only for a certainty, and never 0.00.

    >>> chance(1.0), chance(0.998), chance(0.126), chance(0.0)
    ('1.00', '>0.99', '0.13', '<0.01')
    """
    if np.isnan(probability):
        return "NA"
    if probability not in (0.05, 0.5) and f"{probability:.2f}" in ("0.05", "0.50"):  # where the words change
        return f"{probability:.3f}"
    return "<0.01" if probability < 0.01 else ">0.99" if 0.99 < probability < 1 else f"{probability:.2f}"


def amount(value: float) -> str:
    """Hours and the like: three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if value >= 100 else figure(value)


def some_of(names: Iterable[object], most: int = 8) -> str:
    """The first few of the distinct names, and how many more there are."""
    shown = list(dict.fromkeys(map(str, names)))
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def group_names(keys: pd.DataFrame, between: str = ", ") -> list[str]:
    return [between.join(row) for row in keys.astype(str).to_numpy().tolist()]


def by_words(by: Sequence[str]) -> str:
    """The end of a title."""
    return f", by {' and '.join(by)}" if by else ""


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def spans(low: "pd.Series[float]", high: "pd.Series[float]") -> list[str]:
    return ["NA" if np.isnan(a) else f"{figure(a)} to {figure(b)}" for a, b in zip(low, high, strict=True)]


def bracketed(table: pd.DataFrame, name: str, ends: str = "", *, missing: str = "NA") -> list[str]:
    """A column's figures, each with its interval. That is in the columns `ends`_low and _high, or its own."""
    both = zip(table[name], spans(table[f"{ends or name}_low"], table[f"{ends or name}_high"]), strict=True)
    return [missing if np.isnan(point) else f"{figure(point)} ({span})" for point, span in both]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _wrap(note: str) -> str:
    return textwrap.fill(note, 100, break_on_hyphens=False)
