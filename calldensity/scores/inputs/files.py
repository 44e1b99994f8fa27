"""Find the score files of a source, and stream their rows."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from calldensity.scores import formats
from calldensity.scores.formats.base import Format
from calldensity.scores.inputs import arrays, delimited
from calldensity.scores.inputs.chunks import Chunk, Origins
from calldensity.scores.inputs.shapes import Recogniser, Shape
from calldensity.scores.inputs.sidecars import is_sidecar
from calldensity.scores.options import Options
from calldensity.scores.rows.store import PAGE_ROWS
from calldensity.scores.runs import ahead
from calldensity.tables import read_table

TABLES = (".csv", ".tsv", ".txt", ".tab", ".gz", ".parquet", ".xlsx")
SUFFIXES = (*TABLES, ".npy")


@dataclass(frozen=True)
class Found:
    """A score file: its path, its path below the source, and its shape."""

    path: Path
    relative: Path
    shape: Shape


def list_files(source: Path) -> tuple[Path, list[Path]]:
    """The folder that a source's files share, and the files."""
    if source.is_file():
        return source.parent, [source]
    if source.is_dir():
        root, names = source, glob.glob("**", root_dir=source, recursive=True)  # noqa: PTH207
    else:
        parts = source.parts
        fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part)), None)
        if fixed is None:
            raise FileNotFoundError(f"There is no file or folder at {source}.")
        root = Path(*parts[:fixed])
        names = glob.glob(os.sep.join(parts[fixed:]), root_dir=root, recursive=True)  # noqa: PTH118, PTH207
    paths = [root / name for name in sorted(names) if name.lower().endswith(SUFFIXES)]
    paths = [path for path in paths if not path.name.startswith("~$") and not is_sidecar(path)]
    if not paths:
        raise FileNotFoundError(f"{source} holds no score files ({', '.join(SUFFIXES)}).")
    return root, paths


def recognise_files(
    root: Path, paths: list[Path], options: Options, recogniser: Recogniser
) -> tuple[Format, list[Found], list[Path]]:
    """The source's one format, its files, and the files passed over."""
    own = [table for table in (options.recordings, options.site) if isinstance(table, Path)]
    paths = [path for path in paths if path not in own] or paths
    headers: dict[str, Shape] = {}
    found = [
        Found(path, path.relative_to(root), _shape(path, path.relative_to(root), recogniser, headers))
        for path in progress(paths, "Opening")
    ]
    present = {file.shape.format.name: file.shape.format for file in found if file.shape.format}
    tools = {name: format for name, format in present.items() if format.endings} or present
    if options.format is None and len(tools) > 1:
        raise ValueError(
            f"{root} holds score files in more than one format: {', '.join(sorted(tools))}. "
            "Choose one with format=, or with a pattern such as 'results/**/*.csv'."
        )
    format = formats.named(options.format) if options.format else next(iter(tools.values()), None)
    if format is None or not any(file.shape.format is format for file in found):
        format = recogniser.check(found[0].shape, str(found[0].path))
    kept, passed = [], []
    for file in found:
        ours = (file.shape.format or formats.plain.WIDE) is format
        named_so = format.recording_of(file.path.name) is not None
        if ours and file.shape.names:
            recogniser.check(file.shape, str(file.path))
            kept.append(file)
        elif file.shape.format is None and (named_so or _like(file, found, format)):
            raise ValueError(
                f"{file.path} is empty, cut off, or lacks the header of a score file. "
                "Write it again, or move it out of the folder."
            )
        else:
            passed.append(file.path)
    return format, kept, passed


def _like(file: Found, found: list[Found], format: Format) -> bool:
    """Where names do not tell, a file of the same type as the score files is meant to be one."""
    others = (other for other in found if other.shape.format is format)
    return not format.endings and file.path.suffix == next(others, file).path.suffix


def _shape(path: Path, relative: Path, recogniser: Recogniser, headers: dict[str, Shape]) -> Shape:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return recogniser.of_names(["score"])
    if suffix == ".parquet":
        with _parquet(path) as file:
            return recogniser.of_names(dict.fromkeys([*file.schema_arrow.names, *_partitions(relative)]))
    if suffix == ".xlsx":
        return recogniser.of_names(read_table(path, expect=recogniser.expected).columns)
    with closing(delimited.head(path)) as lines:  # type: ignore[type-var]
        first = next(lines, "")
        if first in headers:
            return headers[first]
        shape = recogniser.of_lines([first, *lines])
    if shape is None or not shape.names:
        by_name = (f for f in formats.registry().values() if f.first_line and f.recording_of(path.name))
        format = next(by_name, None)
        return Shape(format, format.headers[0], "\t") if format else Shape(None, ())
    if shape.header_line == 1 and shape.format:
        headers[first] = shape
    return shape


def _partitions(relative: Path) -> dict[str, str]:
    """The columns that a partitioned dataset keeps in its folder names, as in site=A."""
    pairs = (folder.partition("=") for folder in relative.parent.parts)
    return {name: unquote(value) for name, equals, value in pairs if equals}


def _parquet(path: Path, text: list[str] | None = None) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path, read_dictionary=text, pre_buffer=False, buffer_size=2**20)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is cut off or is not a Parquet file ({error})") from None


def progress(paths: list[Path], verb: str) -> Iterator[Path]:
    yield from tqdm(paths, desc=verb, unit=" files", delay=2, leave=False, disable=None)


def rows_at_once(shape: Shape) -> int:
    """Fewer of a wide table, whose every cell becomes a row."""
    return max(PAGE_ROWS // max(len(shape.names) // 8, 1), 1)


def read_files(files: list[Found], origins: Origins) -> Iterator[Chunk]:
    by_shape: dict[Shape, list[Found]] = defaultdict(list)
    for file in files:
        by_shape[file.shape].append(file)
    for shape, alike in by_shape.items():
        lines = ((file, origins.add(str(file.path), file.relative)) for file in alike)
        if shape.separator:
            pieces = (piece for file, line in lines for piece in delimited.pieces(file.path, shape, line))
            yield from (Chunk(table, origins, True) for table in delimited.tables(pieces, shape, origins))
            continue
        for file, line in lines:
            text = file.path.suffix.lower() == ".xlsx"
            for table in _binary(file):
                table = table.set_axis(list(shape.names), axis="columns").set_axis(table.index + line)
                yield Chunk(table.loc[:, [bool(name) for name in shape.names]], origins, text)


def _binary(found: Found) -> Iterator[pd.DataFrame]:
    path, shape = found.path, found.shape
    if path.suffix.lower() == ".xlsx":
        yield read_table(path, expect=shape.names)
    elif path.suffix.lower() == ".npy":
        yield arrays.from_file(path)
    else:
        with _parquet(path) as file:
            text = [f.name for f in file.schema_arrow if f.type in (pa.string(), pa.large_string())]
        with _parquet(path, text) as file:
            row = 1
            for batch in ahead(file.iter_batches(rows_at_once(shape))):
                table = batch.replace_schema_metadata().to_pandas(split_blocks=True)
                for name, value in _partitions(found.relative).items():
                    if name not in table:
                        table[name] = pd.Categorical([value]).take(np.zeros(len(table), np.intp))
                yield table.set_axis(pd.RangeIndex(row, row + len(table)))
                row += len(table)
