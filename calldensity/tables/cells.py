"""Turn cells into numbers and words, and name the file and row of those that are neither."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from calldensity.arrays import Bools, Floats, Ints
from calldensity.tables.headings import Headings

_NUMBER = r"(?i)[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
_MISSING = ["", "na", "nan", "n/a", "#n/a", "null", "none"]
THOUSANDS = r"[+-]?[1-9]\d{0,2}[,.]\d{3}"
_NAMED_ROWS = 5
_GLANCE = 100  # rows that show how a table writes its numbers
ROW_BITS = 40


def name_rows(index: Iterable[Any]) -> str:
    """Name some rows in a message.

    >>> name_rows([3]), name_rows([3, 7]), name_rows(range(1, 9))
    ('row 3', 'rows 3 and 7', 'rows 1, 2, 3, 4, 5 and 3 more')
    """
    *rows, last = list(index) or ["none"]
    if len(rows) >= _NAMED_ROWS:
        rows, last = rows[:_NAMED_ROWS], f"{len(rows) + 1 - _NAMED_ROWS:,} more"
    return f"rows {', '.join(map(str, rows))} and {last}" if rows else f"row {last}"


def tidy(text: str) -> str:
    """Spaces and accents are typed in several ways, which must not split a name in two."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", " ").split()))


def refuse_repeats(names: Sequence[str], source: object) -> None:
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated:
        raise ValueError(f"{source} has more than one column named {repeated[0]!r}. Rename or remove one.")


def named(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """With these names for its columns, and without those that get none."""
    table = table.set_axis(list(names), axis="columns")
    return table if all(names) else table.loc[:, [bool(name) for name in names]]


def as_text(column: "pd.Series[Any]") -> "pd.Series[str]":
    """With "" for blanks."""
    text = column.astype(str)
    return text.mask(column.isna(), "") if column.hasnans else text


def parse_numbers(column: "pd.Series[Any]") -> tuple[Floats, Bools]:
    """A column's numbers (NaN for blank or NA), and which cells hold something else.

    A comma is a decimal mark, except that `3,600` could be thousands: it is accepted only where
    another cell of the column, such as `0,5`, settles the matter.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool)
    text = column if isinstance(column.dtype, pd.StringDtype) else column.astype("string[pyarrow]")
    try:
        return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False), np.zeros(len(text), bool)
    except pa.ArrowInvalid:
        text = text.fillna("").str.strip().str.replace("\N{MINUS SIGN}", "-")
    doubtful = text.str.fullmatch(THOUSANDS)
    settled = (text.str.contains(",", regex=False) & ~doubtful).any()
    pointed = text.str.replace(",", ".") if settled else text
    valid = pointed.str.fullmatch(_NUMBER)
    if settled:  # beside decimal commas, the point of 3.600 may well mark thousands
        valid &= ~(doubtful & text.str.contains(".", regex=False))
    numbers = pa.array(pointed.where(valid)).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers, (~valid & ~text.str.lower().isin(_MISSING)).to_numpy(bool)


def to_numbers(column: "pd.Series[Any]", *, source: str) -> Floats:
    """As `parse_numbers`, but refusing the other cells, by their index in the table called `source`.

    >>> to_numbers(pd.Series(["0,5", "2", ""], name="score"), source="scores.csv")
    array([0.5, 2. , nan])
    """
    numbers, bad = parse_numbers(column)
    if bad.any():
        raise ValueError(
            f"{source}, {name_rows(column.index[bad])}: {column.name} is {column[bad].iloc[0]!r}. "
            "Write a plain number, without units or thousands separators."
        )
    return np.array(numbers)


class Origins(NamedTuple):
    """The tables of one source, by their names in messages and their paths below it.

    A *line* is one integer that holds a table's number and a row's.
    """

    titles: list[str]
    paths: list[Path]

    def name(self, lines: ArrayLike) -> str:
        tables, rows = np.divmod(np.unique(lines), 1 << ROW_BITS)
        some = [
            f"{self.titles[table]}, {name_rows(rows[tables == table])}" for table in np.unique(tables)[:2]
        ]
        more = len(np.unique(tables)) - len(some)
        return "; ".join(some) + (f" (and {more:,} more files)" if more else "")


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

    @classmethod
    def of(cls, table: pd.DataFrame, title: str) -> Self:
        """One table that is indexed by row number, with its columns in lower case."""
        table = table.rename(columns=lambda name: str(name).strip().casefold())
        return cls(table.loc[:, ~table.columns.duplicated()], Origins([title], [Path(title)]), True)

    @property
    def tables(self) -> Ints:
        """The number of each row's table."""
        return self.table.index.to_numpy(np.int64) >> ROW_BITS

    @property
    def title(self) -> str:
        return self.origins.titles[0]

    def under(self, headings: Headings) -> "Chunk":
        """With our names for the columns that have one."""
        refuse_repeats(names := headings.respell(self.table.columns), self.title)
        return self.holding(named(self.table, names))

    def holding(self, table: pd.DataFrame) -> "Chunk":
        return Chunk(table, self.origins, self.text)

    def where(self, kept: Bools) -> "Chunk":
        return self if kept.all() else self.holding(self.table[kept])

    def refuse(self, bad: Bools, problem: str, column: str | None = None) -> None:
        """Raise for the rows marked `bad`, if any. `{}` in the problem stands for the column's value."""
        if bad.any():
            if column is not None:
                value = self.table[column].iloc[[int(bad.argmax())]].tolist()[0]
                problem = problem.replace("{}", repr(value))
            raise ValueError(f"{self.origins.name(self.table.index[bad])}: {problem}")

    def files(self) -> "pd.Series[str]":
        """The column of recordings, in which no cell may be blank or a spreadsheet's total."""
        files = self.words("file")
        self.refuse((files == "").to_numpy(), "the file is blank. Name the recording in every row.")
        totals = files.str.fullmatch(r"(?i)(grand )?(totals?|sum):?").to_numpy(bool)
        self.refuse(totals, "a total is no recording. Remove the row.")
        return files

    def numbers(self, name: str) -> Floats:
        """A column as numbers, with NaN for blanks."""
        numbers, bad = parse_numbers(self.table[name])
        self.refuse(bad, f"{name} is {{}}, which is not a plain number. Is it the right column?", name)
        if self.text and len(rows := np.flatnonzero((np.floor(numbers) < numbers) & (np.abs(numbers) > 1))):
            self._refuse_thousands(name, rows[:_GLANCE])
        return numbers

    def _refuse_thousands(self, name: str, rows: Ints) -> None:
        """Where other columns have decimal commas, the point of 1.200 is none."""
        if all(re.fullmatch(r"[+-]?\d+\.\d{3}", str(cell).strip()) for cell in self.table[name].array[rows]):
            cells = map(str, self.table.head(_GLANCE).to_numpy().ravel())
            if any(
                re.fullmatch(r"[+-]?\d+,\d+", cell) and not re.fullmatch(THOUSANDS, cell) for cell in cells
            ):
                problem = f"{name} is {{}}, beside decimal commas. Write it without a thousands mark."
                self.refuse(np.isin(np.arange(len(self.table)), rows), problem, name)

    def words(self, name: str) -> "pd.Series[Any]":
        """A column as stripped text, with "" for blanks."""
        return as_text(self.table[name]).str.strip()

    def pick(self, names: Mapping[str, str | Sequence[str]]) -> pd.DataFrame:
        """Our columns, each from the first of its names that the table has."""
        found = (
            (ours, [one for one in ([theirs] if isinstance(theirs, str) else theirs) if one in self.table])
            for ours, theirs in names.items()
        )
        columns = {ours: self.table[present[0]] for ours, present in found if present}
        return pd.DataFrame(columns, self.table.index, copy=False)
