"""Numbers of the user's own for each window, such as embeddings, read a batch at a time."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from calldensity.arrays import Singles
from calldensity.scores.formats.rows import Recogniser
from calldensity.scores.options import Options
from calldensity.tables import Chunk, Headings, as_text, read_table, to_numbers

MAX_FEATURES = 4096
_KEYS = ("file", "start", "end")
_HEADINGS = Headings(_KEYS)
_VALUES_AT_ONCE = 2**23


class FeatureRows(NamedTuple):
    """`windows` has the `file`, `start` and perhaps `end` of each row of `values`."""

    windows: pd.DataFrame
    values: Singles


@dataclass(frozen=True, eq=False)
class Features:
    """Rows in memory, or Parquet files, which may be far larger than memory."""

    source: FeatureRows | list[Path]
    width: int
    title: str
    words: list[Hashable]
    """The columns that are no features."""

    @classmethod
    def open(cls, source: pd.DataFrame | Path) -> "Features | None":
        """None for what is no table of features, and so may be another classifier's results."""
        title, parts = "The table of features" if isinstance(source, pd.DataFrame) else str(source), []
        if isinstance(source, pd.DataFrame):
            table = source
        elif source.is_dir() or source.suffix.lower() == ".parquet":
            parts = sorted(source.glob("embeddings/[!.]*.parquet")) if source.is_dir() else [source]
            table = next(_tables(parts, 1), pd.DataFrame())
        # The header alone at first, since another classifier's results can be of any size and are streamed.
        elif source.is_file() and _are_features(Recogniser(Options()).of_file(str(source), source).theirs):
            table = read_table(source, expect=_KEYS)
        else:
            return None
        if not _are_features([*table.index.names, *table.columns]):
            return None
        if not len(table):
            raise ValueError(f"{title} has no rows.")
        names = zip(table.columns, _HEADINGS.respell(table.columns), strict=True)
        words: list[Hashable] = [name for name, ours in names if ours not in _KEYS and _is_words(table[name])]
        rows = _parse(table.drop(columns=words), title)
        return cls(parts or rows, rows.values.shape[1], title, words)

    def batches(self) -> Iterator[FeatureRows]:
        rows = max(_VALUES_AT_ONCE // self.width, 1)
        if isinstance(self.source, list):
            return (_parse(one.drop(columns=self.words), self.title) for one in _tables(self.source, rows))
        windows, values = self.source
        return (
            FeatureRows(windows[at : at + rows], values[at : at + rows]) for at in range(0, len(values), rows)
        )


def _are_features(columns: Iterable[object]) -> bool:
    names = set(Headings((*_KEYS, "score", "species")).respell(columns))
    return {"file", "start"} <= names and not {"score", "species"} & names


def _is_words(column: "pd.Series[Any]") -> bool:
    """Such as a site or a note: no cell is even a badly written number."""
    if pd.api.types.is_numeric_dtype(column) or isinstance(column.iloc[0], np.ndarray | list):
        return False
    return not as_text(column).str.fullmatch(r"\W*\d[\d\WeE]*").any()


def _tables(parts: list[Path], rows: int) -> Iterator[pd.DataFrame]:
    for path in parts:
        with pq.ParquetFile(path) as file:
            yield from (batch.to_pandas() for batch in file.iter_batches(rows))


def _parse(table: pd.DataFrame, title: str) -> FeatureRows:
    table = table.reset_index(drop=table.index.names == [None]).set_axis(table.index)
    table = table.set_axis(list(_HEADINGS.respell(table.columns)), axis="columns")
    seconds = {name: to_numbers(table[name], source=title) for name in _KEYS[1:] if name in table}
    rest = table.drop(columns=["file", *seconds])
    numeric = rest.select_dtypes(["number", "bool"])
    others = (_numbers(rest[name], title) for name in rest.columns.difference(numeric.columns, sort=False))
    values = np.hstack([numeric.to_numpy(np.float32, na_value=np.nan), *others], dtype=np.float32)
    if not 0 < values.shape[1] <= MAX_FEATURES:
        raise ValueError(
            f"{title} has {values.shape[1]:,} features beside file, start and end. "
            f"It needs from 1 to {MAX_FEATURES:,}."
        )
    if not (whole := np.isfinite(values).all(axis=1) & np.isfinite(seconds["start"])).all():
        file, start = table[["file", "start"]].iloc[whole.argmin()]
        raise ValueError(f"{title} has a blank or infinite value, for {file} at {start} s.")
    return FeatureRows(
        pd.DataFrame({"file": Chunk.of(table[["file"]], title).files().to_numpy(), **seconds}), values
    )


def _numbers(column: "pd.Series[Any]", title: str) -> Singles:
    """(rows, features) from a column of text, or of vectors."""
    if not isinstance(column.iloc[0], np.ndarray | list):
        return to_numbers(column, source=title)[:, None].astype(np.float32)
    if column.map(np.size).nunique() > 1:
        raise ValueError(f"{title}: the vectors in {column.name!r} differ in length.")
    return np.array(column.tolist(), np.float32)
