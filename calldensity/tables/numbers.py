"""Turn a column of text into numbers, and name the rows that are not."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calldensity.arrays import Bools, Floats

_NUMBER = r"(?i)[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)"
_MISSING = ["", "na", "nan", "n/a", "#n/a", "null", "none"]
_THOUSANDS = r"[+-]?[1-9]\d{0,2}[,.]\d{3}"
_NAMED_ROWS = 5


def name_rows(index: Iterable[Any]) -> str:
    """Name some rows in a message.

    >>> name_rows([3]), name_rows([3, 7]), name_rows(range(1, 9))
    ('row 3', 'rows 3 and 7', 'rows 1, 2, 3, 4, 5 and 3 more')
    """
    rows = list(index)
    if len(rows) == 1:
        return f"row {rows[0]}"
    named = [str(row) for row in rows[:_NAMED_ROWS]]
    if len(rows) > _NAMED_ROWS:
        named.append(f"{len(rows) - _NAMED_ROWS:,} more")
    return f"rows {', '.join(named[:-1])} and {named[-1]}" if named else "no rows"


def parse_numbers(column: "pd.Series[Any]") -> tuple[Floats, Bools]:
    """A column's numbers (NaN for blank or NA), and which cells hold something else.

    A comma is a decimal mark, except that `3,600` could be thousands: it is accepted only where
    another cell of the column, such as `0,5`, settles the matter.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), bool)
    text = column.astype("string[pyarrow]")
    try:
        return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False), np.zeros(len(text), bool)
    except pa.ArrowInvalid:
        text = text.fillna("").str.strip().str.replace("\N{MINUS SIGN}", "-")
    doubtful = text.str.fullmatch(_THOUSANDS)
    settled = (text.str.contains(",", regex=False) & ~doubtful).any()
    pointed = text.str.replace(",", ".") if settled else text
    valid = pointed.str.fullmatch(_NUMBER)
    if settled:  # beside decimal commas, the point of 3.600 may well mark thousands
        valid &= ~(doubtful & text.str.contains(".", regex=False))
    numbers = pa.array(pointed.where(valid)).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers, (~valid & ~text.str.lower().isin(_MISSING)).to_numpy(bool)


def to_numbers(column: "pd.Series[Any]", *, source: str) -> Floats:
    """A column's numbers, with NaN for blank or NA cells.

    Parameters
    ----------
    column
        Text or numbers, indexed by row number. Decimal commas are understood.
    source
        What to call the table in a message.

    Examples
    --------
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
