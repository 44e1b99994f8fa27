"""Give names and covariate values small integer codes as they stream past."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from calldensity.scores.runs import Array, run_heads, run_lengths


def distinct(column: "pd.Series[Any] | Array") -> tuple[Array, list[Any]]:
    """A code for each row and the values in order of first appearance, with None for a missing one."""
    if isinstance(column, pd.Series) and isinstance(column.dtype, pd.CategoricalDtype):
        codes, used = distinct(column.cat.codes.to_numpy())
        values = column.cat.categories.take(used, allow_fill=False) if len(column.cat.categories) else used
        return codes, [None if code < 0 else value for code, value in zip(used, list(values), strict=True)]
    if isinstance(column, np.ndarray):
        heads = run_heads(column)
        codes, numbers = pd.factorize(column[heads])
        return np.repeat(codes.astype(np.int32), run_lengths(heads, len(column))), numbers.tolist()
    codes, found = pd.factorize(column, use_na_sentinel=False)
    return codes, found.astype(object).where(found.notna(), None).tolist()


class Codebook:
    """Codes from 0 in order of first appearance."""

    def __init__(self) -> None:
        self._codes: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._codes)

    def __contains__(self, value: Hashable) -> bool:
        return value in self._codes

    @property
    def values(self) -> list[Any]:
        return list(self._codes)

    def encode(
        self, column: "pd.Series[Any] | Array", clean: Callable[[Any], Hashable] | None = None
    ) -> Array:
        """The code of each row. Values that `clean` makes equal share one."""
        local, values = distinct(column)
        known = self._codes
        codes = [known.setdefault(value, len(known)) for value in (map(clean, values) if clean else values)]
        return np.array(codes, np.int32).take(local)
