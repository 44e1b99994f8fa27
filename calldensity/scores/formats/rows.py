"""The rows of score files, in chunks: one huge file in pieces, or thousands of small ones together."""

from collections.abc import Generator, Iterator
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from calldensity.arrays import Array
from calldensity.scores.formats.shapes import Shape, partitions
from calldensity.tables import Chunk, Origins, read_table, text
from calldensity.tables.cells import ROW_BITS, named
from calldensity.tables.read import open_parquet
from calldensity.workers import in_lots


def read_files(origins: Origins, shapes: list[Shape], errors: str) -> Generator[Chunk, None, None]:
    for shape, numbers in groupby(range(len(shapes)), shapes.__getitem__):
        if header := shape.header:
            each = (text.pieces(origins.titles[at], header, errors, at << ROW_BITS) for at in numbers)
            for lot in in_lots(chain.from_iterable(each), lambda piece: len(piece.content), text.PIECE_BYTES):
                table = named(text.parse(lot, header, origins), shape.names)
                yield Chunk(text.without_blank_rows(table), origins, True)
            continue
        for at in numbers:
            path = Path(origins.titles[at])
            for table in _binary(path, origins.paths[at], shape):
                table = named(table, shape.names).set_axis(table.index + (at << ROW_BITS))
                yield Chunk(table, origins, path.suffix.lower() == ".xlsx")


def _binary(path: Path, relative: Path, shape: Shape) -> Iterator[pd.DataFrame]:
    if path.suffix.lower() == ".xlsx":
        yield read_table(path, expect=shape.theirs, respell=False)
    elif path.suffix.lower() == ".npy":
        try:
            scores = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError):
            raise ValueError(f"{path} is cut off or is not a NumPy array of numbers.") from None
        yield from_array(np.array(scores), str(path))
    else:
        row = 1
        for table in _row_groups(path, shape.rows_at_once):
            for name, value in partitions(relative).items():
                if name not in table:
                    table[name] = pd.Categorical([value]).take(np.zeros(len(table), np.intp))
            yield table.set_axis(pd.RangeIndex(row, row + len(table)))
            row += len(table)


def _row_groups(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    """Text comes as categories, unless most of it is different."""
    with open_parquet(path) as file:
        coded = [field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())]
        large = coded and file.metadata.num_rows > rows
        first = next(file.iter_batches(rows, [0], coded), None) if large else None
        shares = {name: len(first[name].unique()) / len(first) for name in coded} if first else {}
    # Scattered rows bring the same many names again and again, which is cheaper in long pieces.
    scattered, least = [name for name, share in shares.items() if share > 1 / 64], rows // 8
    if max(shares.values(), default=0) * len(first or ()) > rows / 4:
        coded, rows = [], rows // 4
    elif scattered:
        coded, least = [name for name in coded if name not in scattered], 2 * rows
    plain = dict.fromkeys((pa.string(), pa.large_string()), text.TEXT)
    with open_parquet(path, coded) as file:
        groups = (file.iter_batches(rows, [group]) for group in range(file.num_row_groups))
        for batches in in_lots(chain.from_iterable(groups), len, least):
            table = pa.Table.from_batches(batches).replace_schema_metadata()
            yield table.unify_dictionaries().to_pandas(
                split_blocks=True, use_threads=False, types_mapper=plain.get
            )


def from_array(scores: Array, title: str) -> pd.DataFrame:
    """One recording's scores in order, such as a model's output of shape (1, windows, 1)."""
    if np.squeeze(scores).ndim > 1 or scores.dtype.kind not in "fiu":
        raise ValueError(
            f"{title}: an array of shape {scores.shape} and type {scores.dtype} is not one run of scores. "
            "For several recordings or species, pass a DataArray with dimensions file, start and species."
        )
    return pd.DataFrame({"score": scores.ravel()})
