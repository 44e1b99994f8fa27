"""Group blocks by covariates and by periods of local time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Ints

PERIODS = ("date", "week", "month", "year", "hour")


@dataclass(frozen=True)
class Groups:
    """Groups of blocks.

    Attributes
    ----------
    keys
        One row for each group, sorted, with the grouping columns.
    codes
        The group of each block.
    factors
        For each group and grouping column, the place of its value among that column's sorted values.
    """

    keys: pd.DataFrame
    codes: Ints
    factors: Ints


def group_blocks(blocks: pd.DataFrame, by: str | Sequence[str] | None) -> Groups:
    """Group blocks by covariates, ``file``, or the local date, week, month, year or hour.

    A week is named by its Monday, a month as "2023-05", and hours run from 0 to 23.

    Examples
    --------
    >>> group_blocks(pd.DataFrame({"file": ["a", "b", "c"], "site": ["y", "x", "y"]}), "site").codes
    array([1, 0, 1])
    """
    names = list(dict.fromkeys([by] if isinstance(by, str) else by or ()))
    codes, factors = np.zeros(len(blocks), np.int64), np.zeros((1, 0), np.int64)
    levels = {}
    for name in names:
        level, levels[name] = _levels(column_of(blocks, name))
        codes, pairs = _compress(codes * len(levels[name]) + level)
        factors = np.column_stack([factors[pairs // len(levels[name])], pairs % len(levels[name])])
    keys = {name: levels[name].take(factors[:, at]) for at, name in enumerate(names)}
    return Groups(pd.DataFrame(keys, index=pd.RangeIndex(len(factors))), codes, factors)


def column_of(blocks: pd.DataFrame, name: str) -> "pd.Series[Any]":
    """A covariate or period of every block."""
    if name in PERIODS and "time" in blocks:
        if name in blocks:
            raise ValueError(
                f"{name!r} could mean your own column or the local {name} of each recording. Rename yours."
            )
        _refuse_missing(blocks, "time")
        return _period(blocks["time"].dt.tz_localize(None), name)
    if name in blocks:
        _refuse_missing(blocks, name)
        return blocks[name]
    if name in PERIODS:
        raise ValueError(
            f"Cannot use {name!r}: the recordings' times are not known. Read the scores with timezone=, so "
            "that times are taken from the file names, or give the recordings a time column."
        )
    known = [*map(str, blocks), *(PERIODS if "time" in blocks else ())]
    hint = " Read the scores with site='folder', a pattern or a table." if name == "site" else ""
    raise ValueError(f"There is no column {name!r}. Choose from: {', '.join(known)}.{hint}")


def _refuse_missing(blocks: pd.DataFrame, name: str) -> None:
    if (missing := blocks[name].isna()).any():
        files = blocks["file"][missing].unique()
        raise ValueError(
            f"{name} is missing for {len(files):,} of the recordings, such as {files[0]!r}. Give it for "
            "every recording, the silent ones too, in the recordings table."
        )


def _period(wall: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    if name in ("hour", "year"):
        return pd.Series(wall.dt.hour if name == "hour" else wall.dt.year, dtype=np.int64)
    if name == "month":
        months, codes = np.unique(wall.to_numpy().astype("datetime64[M]"), return_inverse=True)
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(months.astype(str))), wall.index)
    date = wall.dt.normalize()
    return pd.Series(date if name == "date" else date - pd.to_timedelta(date.dt.day_of_week, unit="D"))


def _levels(column: "pd.Series[Any]") -> tuple[Ints, "pd.Index[Any]"]:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = pd.factorize(column, sort=True)
        return codes.astype(np.int64), values
    if not (column.cat.ordered or column.cat.categories.is_monotonic_increasing):
        column = column.cat.reorder_categories(column.cat.categories.sort_values())
    codes, used = _compress(np.asarray(column.cat.codes, np.int64))
    return codes, column.cat.categories.take(used)


def _compress(numbers: Ints) -> tuple[Ints, Ints]:
    """Each number's place among the distinct numbers, and those."""
    if numbers.max(initial=0) > 4 * len(numbers):
        used, codes = np.unique(numbers, return_inverse=True)
        return codes, used
    present = np.bincount(numbers) > 0
    return (np.cumsum(present) - 1)[numbers], np.flatnonzero(present)
