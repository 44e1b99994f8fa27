"""Write a table that a spreadsheet opens safely: text that looks like a formula stays text."""

import re
from os import PathLike
from pathlib import Path
from typing import TextIO

import pandas as pd
from pandas.api.types import is_numeric_dtype

from calldensity.files import replacing
from calldensity.tables.cells import as_text

MAX_WORKSHEET_ROWS = 2**20 - 1
_FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?"


def guard(text: "pd.Series[str]") -> "pd.Series[str]":
    """Put an apostrophe before each would-be formula."""
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)


def guard_cell(text: str) -> str:
    """`guard`, for one cell."""
    return f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_NUMBER, text) else text


def unguard(text: "pd.Series[str]") -> "pd.Series[str]":
    """Undo `guard`."""
    guarded = text.str.match("'" + _FORMULA)
    return text.mask(guarded, text.str.slice(1)) if guarded.any() else text


def write_table(frame: pd.DataFrame, target: str | PathLike[str] | TextIO, *, header: bool = True) -> None:
    """Write a table without its index, so that text such as ``=cmd`` stays text in a spreadsheet.

    A stream gets CSV. A path is replaced in one step, as .xlsx, .parquet, .tsv, or else CSV. Text files start
    with a byte-order mark, which Excel needs to show accents.
    """
    if not isinstance(target, str | PathLike):
        _guarded(frame).to_csv(target, header=header, index=False, lineterminator="\n")
        return
    path = Path(target)
    with replacing(path) as partial:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(frame, partial)
        elif path.suffix.lower() == ".parquet":
            frame.to_parquet(partial, index=False)
        else:
            separator = "\t" if path.suffix.lower() == ".tsv" else ","
            _guarded(frame).to_csv(partial, index=False, sep=separator, encoding="utf-8-sig")


def _guarded(frame: pd.DataFrame) -> pd.DataFrame:
    columns = {
        name: column if is_numeric_dtype(column) else guard(as_text(column)) for name, column in frame.items()
    }
    names = guard(pd.Series([str(name) for name in frame.columns], dtype=str))
    return pd.DataFrame(columns).set_axis(list(names), axis="columns")


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    import openpyxl
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(frame) > MAX_WORKSHEET_ROWS:
        raise ValueError(f"{len(frame):,} rows do not fit in a worksheet. Write a CSV file.")
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    sheet.freeze_panes = "A2"
    for position, (name, column) in enumerate(frame.items(), 1):
        if not is_numeric_dtype(column):
            # A typed cell needs no guard, unless reading would take its own apostrophe for one.
            column = as_text(column)
            column = column.mask(column.str.startswith("'"), guard(column))
        for row, value in enumerate([str(name), *column.tolist()], 1):
            if pd.isna(value) or value == "":
                continue
            try:
                cell = sheet.cell(row, position, value)
            except IllegalCharacterError:
                raise ValueError(f"{value!r} cannot be stored in a worksheet. Write a CSV file.") from None
            if isinstance(value, str):
                cell.data_type, cell.number_format = "s", "@"
    book.save(path)
