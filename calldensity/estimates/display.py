"""One look for every result, as text and as HTML."""

import textwrap
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

_MOST_ROWS = 60


@dataclass(frozen=True, eq=False)
class Printout:
    title: str
    table: pd.DataFrame
    notes: list[str]

    def text(self) -> str:
        table, notes = self._shown(_MOST_ROWS)
        return "\n".join([self.title, "", table.to_string(index=False), "", *map(_wrap, notes)]).rstrip()

    def html(self, most_rows: int = _MOST_ROWS) -> str:
        table, notes = self._shown(most_rows)
        paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
        return (
            f"<div><p><b>{escape(self.title)}</b></p>{table.to_html(index=False, border=0)}{paragraphs}</div>"
        )

    def _shown(self, most_rows: int) -> tuple[pd.DataFrame, list[str]]:
        hidden = len(self.table) - most_rows
        more = [f"{hidden:,} more rows are in tidy()."] if hidden > 0 else []
        return self.table.head(most_rows), [*more, *self.notes]


class Printed:
    """A result that shows its printout."""

    def printout(self) -> Printout:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.printout().text()

    def _repr_html_(self) -> str:
        return self.printout().html()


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


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def spans(low: "pd.Series[float]", high: "pd.Series[float]") -> list[str]:
    return ["NA" if np.isnan(a) else f"{figure(a)} to {figure(b)}" for a, b in zip(low, high, strict=True)]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _wrap(note: str) -> str:
    return textwrap.fill(note, 100, break_on_hyphens=False)
