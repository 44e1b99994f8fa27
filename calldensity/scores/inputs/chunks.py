"""A piece of a source table that remembers the file and row of each of its rows."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats
from calldensity.scores.runs import Array
from calldensity.tables import name_rows, parse_numbers

ROW_BITS = 40


@dataclass
class Origins:
    """The tables of one source. A *line* is one integer that holds a table's number and a row's."""

    titles: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)

    def add(self, title: str, path: Path) -> int:
        """Register a table, by its name in messages and its path below the source; its line 0."""
        self.titles.append(title)
        self.paths.append(path)
        return (len(self.titles) - 1) << ROW_BITS

    def name(self, lines: Array) -> str:
        lines = np.unique(lines)
        tables = lines >> ROW_BITS
        first, *others = np.unique(tables)[:2]
        named = [
            f"{self.titles[table]}, {name_rows(lines[tables == table] - (table << ROW_BITS))}"
            for table in (first, *others)
        ]
        more = len(np.unique(tables)) - len(named)
        return "; ".join(named) + (f" (and {more:,} more files)" if more else "")


@dataclass(frozen=True)
class Chunk:
    """Rows of one or more tables that share a header.

    Attributes
    ----------
    table
        The rows, indexed by line. Columns that some format knows are spelled in lower case.
    text
        Whether every cell is text, as from a CSV file.
    """

    table: pd.DataFrame
    origins: Origins
    text: bool

    def holding(self, table: pd.DataFrame) -> "Chunk":
        return replace(self, table=table)

    def refuse(self, bad: Bools, problem: str, column: str | None = None) -> None:
        """Raise for the rows marked `bad`, if any. `{}` in the problem stands for the column's value."""
        if bad.any():
            if column is not None:
                value = self.table[column].iloc[[int(bad.argmax())]].tolist()[0]
                problem = problem.replace("{}", repr(value))
            raise ValueError(f"{self.origins.name(self.table.index[bad].to_numpy())}: {problem}")

    def numbers(self, name: str) -> Floats:
        """A column as numbers, with NaN for blanks."""
        numbers, bad = parse_numbers(self.table[name])
        self.refuse(bad, f"{name} is {{}}, which is not a plain number. Is it the right column?", name)
        return numbers

    def words(self, name: str) -> "pd.Series[Any]":
        """A column as stripped text, with "" for blanks."""
        column = self.table[name]
        return column.astype(str).mask(column.isna(), "").str.strip()
