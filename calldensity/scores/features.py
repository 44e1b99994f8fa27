"""Numbers of the user's own for each window, such as embeddings, read a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from calldensity.arrays import Singles
from calldensity.tables import read_table, to_numbers

MAX_FEATURES = 4096
_KEYS = ("file", "start", "end")
_VALUES_AT_ONCE = 2**23


class FeatureRows(NamedTuple):
    """`windows` has the `file`, `start` and perhaps `end` of each row of `values`."""

    windows: pd.DataFrame
    values: Singles


@dataclass(frozen=True, eq=False)
class Features:
    """A table in memory, or Parquet files, which may be far larger than memory."""

    source: pd.DataFrame | tuple[Path, ...]
    title: str

    @classmethod
    def open(cls, source: pd.DataFrame | Path) -> "Features | None":
        """None for what is no table of features, and so may be another classifier's results."""
        if isinstance(source, pd.DataFrame):
            table = source.reset_index(drop=source.index.names == [None])
            features, names = cls(table, "The table of features"), list(map(_spelled, table.columns))
        elif source.is_dir() or source.suffix.lower() == ".parquet":
            parts = sorted(source.glob("embeddings/[!.]*.parquet")) if source.is_dir() else [source]
            features = cls(tuple(parts), str(source))
            names = list(map(_spelled, pq.read_schema(parts[0]).names)) if parts else []
        else:
            table = read_table(source, expect=_KEYS)
            features, names = cls(table, str(source)), list(table.columns)
        if not {"file", "start"} <= set(names) or {"score", "species"} & set(map(str.lower, names)):
            return None
        if next(features.batches(rows=1), None) is None:
            raise ValueError(f"{features.title} has no rows.")
        return features

    @property
    def width(self) -> int:
        return int(next(self.batches(rows=1)).values.shape[1])

    def batches(self, rows: int | None = None) -> Iterator[FeatureRows]:
        rows = rows or max(_VALUES_AT_ONCE // self.width, 1)
        if isinstance(self.source, pd.DataFrame):
            yield from (self._parse(self.source[at : at + rows]) for at in range(0, len(self.source), rows))
            return
        for path in self.source:
            with pq.ParquetFile(path) as file:
                yield from (self._parse(batch.to_pandas()) for batch in file.iter_batches(rows))

    def _parse(self, table: pd.DataFrame) -> FeatureRows:
        table = table.reset_index() if "file" in table.index.names else table
        table = table.rename(columns=_spelled)
        seconds = {name: to_numbers(table[name], source=self.title) for name in _KEYS[1:] if name in table}
        rest = table.drop(columns=["file", *seconds])
        numeric = rest.select_dtypes(["number", "bool"])
        others = (self._numbers(rest[name]) for name in rest.columns.difference(numeric.columns, sort=False))
        values = np.hstack([numeric.to_numpy(np.float32, na_value=np.nan), *others], dtype=np.float32)
        if not 0 < values.shape[1] <= MAX_FEATURES:
            raise ValueError(
                f"{self.title} has {values.shape[1]:,} features beside file, start and end. "
                f"It needs from 1 to {MAX_FEATURES:,}."
            )
        if not (whole := np.isfinite(values).all(axis=1) & np.isfinite(seconds["start"])).all():
            file, start = table[["file", "start"]].iloc[whole.argmin()]
            raise ValueError(f"{self.title} has a blank or infinite value, for {file} at {start} s.")
        return FeatureRows(pd.DataFrame({"file": table["file"].astype(str).to_numpy(), **seconds}), values)

    def _numbers(self, column: "pd.Series[object]") -> Singles:  # type: ignore[type-var]
        """(rows, features) from a column of text, or of vectors."""
        if not isinstance(column.iloc[0], np.ndarray | list):
            return to_numbers(column, source=self.title)[:, None].astype(np.float32)
        if column.map(np.size).nunique() > 1:
            raise ValueError(f"{self.title}: the vectors in {column.name!r} differ in length.")
        return np.array(column.tolist(), np.float32)


def _spelled(name: object) -> str:
    return key if (key := str(name).strip().lower()) in _KEYS else str(name)
