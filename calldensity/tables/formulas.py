"""Keep text that looks like a formula from running in a spreadsheet, reversibly."""

import pandas as pd

_FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?"


def guard(text: "pd.Series[str]") -> "pd.Series[str]":
    """Put an apostrophe before each would-be formula."""
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)


def unguard(text: "pd.Series[str]") -> "pd.Series[str]":
    """Undo `guard`."""
    guarded = text.str.match("'" + _FORMULA)
    return text.mask(guarded, text.str.slice(1)) if guarded.any() else text
