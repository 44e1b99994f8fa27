"""Give names and covariate values small integer codes as they stream past."""

from collections.abc import Callable, Hashable
from itertools import compress, repeat
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Ints
from calldensity.scores.runs import Array, run_heads, run_lengths


def distinct(column: "pd.Series[Any] | Array") -> tuple[Array, list[Any]]:
    """A code for each row and the values in order of first appearance, with None for a missing one."""
    codes, lengths, values = _distinct_runs(column)
    return codes if lengths is None else np.repeat(codes, lengths), values


def _distinct_runs(column: "pd.Series[Any] | Array") -> tuple[Array, Ints | None, list[Any]]:
    """As `distinct`, but for integers and categories with a code and a length for each run."""
    if isinstance(column, np.ndarray):
        heads = run_heads(column)
        codes, numbers = pd.factorize(column[heads])
        return codes, run_lengths(heads, len(column)), numbers.tolist()
    if isinstance(column.array, pd.Categorical):
        codes, lengths, used = _distinct_runs(column.array.codes)
        places = np.array(used, np.int64)
        names = np.full(len(places), None)
        names[places >= 0] = column.array.categories.take(places[places >= 0]).to_numpy(object)
        return codes, lengths, names.tolist()
    codes, found = pd.factorize(column, use_na_sentinel=False)
    return codes, None, found.astype(object).where(found.notna(), None).tolist()


class Codebook:
    """Codes from 0 in order of first appearance."""

    def __init__(self) -> None:
        self._codes: dict[Hashable, int] = {}
        # Scattered rows bring the same values in every chunk; these skip the cleaning.
        self._recurring: dict[Hashable, int] = {}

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
        local, lengths, values = _distinct_runs(column)
        known = self._codes
        codes = np.fromiter(map(self._recurring.get, values, repeat(-1)), np.int32, len(values))
        new, before = np.flatnonzero(codes < 0), len(known)
        values = [values[at] for at in new.tolist()]
        codes[new] = [known.setdefault(key, len(known)) for key in (map(clean, values) if clean else values)]
        self._recurring.update(compress(zip(values, codes[new].tolist(), strict=True), codes[new] < before))
        coded = codes.take(local)
        return coded if lengths is None else np.repeat(coded, lengths)
