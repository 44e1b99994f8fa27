"""Open any source of scores as a stream of plain chunks."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calldensity.scores.formats.base import Format
from calldensity.scores.formats.plain import melt, standardise
from calldensity.scores.inputs.chunks import ROW_BITS, Chunk, Origins
from calldensity.scores.inputs.files import list_files, read_files, recognise_files, rows_at_once
from calldensity.scores.inputs.shapes import Recogniser
from calldensity.scores.inputs.sidecars import Sidecars, read_sidecars
from calldensity.scores.options import Options
from calldensity.scores.rows.codes import distinct

RUN_FILE = "calldensity-run.json"
UNNAMED = "scores"


@dataclass
class Source:
    """Plain chunks on demand, and what is known of them beforehand."""

    format: Format
    chunks: Callable[[], Iterator[Chunk]]
    columns: set[str]
    run: bool = False
    """Whether one of our detectors wrote it: every window is listed, short remainders too."""
    window: float | None = None
    hop: float | None = None
    empty_results: list[str] | None = None
    """Once the chunks are read, if each recording has its own result file: those with no row in it."""
    sidecars: Sidecars = field(default_factory=Sidecars)
    audio_root: Path | None = None
    unreadable: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def open_frame(frame: pd.DataFrame, options: Options) -> Source:
    recogniser = Recogniser(options)
    known = [name for name in frame.index.names if str(name).casefold() in recogniser.expected]
    table = frame.reset_index([name for name in known if name not in frame.columns]) if known else frame
    shape = recogniser.of_names(table.columns)
    format = recogniser.check(shape, "The table")
    table = table.set_axis(list(shape.names), axis="columns").loc[:, [bool(name) for name in shape.names]]
    table = table.reset_index(drop=True)

    def chunks() -> Iterator[Chunk]:
        origins = Origins()
        origins.add("The table (rows count from 0)", Path(UNNAMED))
        step = rows_at_once(shape)
        for first in range(0, len(table), step):
            yield _plain(Chunk(table.iloc[first : first + step], origins, False), format, recogniser)

    source = Source(format, chunks, set(shape.names))
    # Attributes outlive a filter on rows, so the claim holds only while every row is there.
    if frame.attrs.get("complete") is True and frame.attrs.get("rows") == len(frame):
        _mark_run(source, frame.attrs)
        source.unreadable = list(frame.attrs.get("left_out", ()))
    return source


def open_path(path: Path, options: Options) -> Source:
    if (path / RUN_FILE).is_file():
        return _open_run(path, options)
    recogniser = Recogniser(options)
    root, paths = list_files(path)
    format, files, passed = recognise_files(root, paths, options, recogniser)
    spread = len({file.relative.parent for file in files}) > 1

    single = all(format.recording_of(file.relative.as_posix()) for file in files)

    def chunks() -> Iterator[Chunk]:
        origins, with_rows = Origins(), set[int]()
        for chunk in read_files(files, origins):
            if len(chunk.table):
                if single:
                    with_rows.update(distinct(chunk.table.index.to_numpy() >> ROW_BITS)[1])
                yield _with_files(_plain(chunk, format, recogniser), format, spread)
        if single:
            empty = (path for number, path in enumerate(origins.paths) if number not in with_rows)
            source.empty_results = [format.recording_of(path.as_posix()) or "" for path in empty]

    source = Source(format, chunks, {name for file in files for name in file.shape.names})
    if format.name.startswith("birdnet"):
        source.sidecars = read_sidecars(root, [file.path for file in files])
    if passed:
        source.notes.append(f"Passed over {len(passed):,} other files, such as {passed[0].name}.")
    return source


def _open_run(folder: Path, options: Options) -> Source:
    """A folder written by a detector run, which lists every window that it analysed."""
    try:
        run = json.loads((folder / RUN_FILE).read_text("utf-8"))
        version, finished = run["format"], run["complete"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / RUN_FILE} is damaged ({error}). Run the detector again.") from None
    if version != 1:
        raise ValueError(f"{folder} was written by a newer calldensity (format {version}). Upgrade it.")
    if not finished:
        raise ValueError(
            f"The detector run in {folder} is not finished. Run the same command again to finish it."
        )
    source = open_path(folder / "scores", options)
    _mark_run(source, run)
    recordings = pd.read_parquet(folder / "recordings.parquet")
    source.unreadable = recordings["file"][recordings["status"] == "failed"].tolist()
    return source


def _mark_run(source: Source, run: Mapping[Any, Any]) -> None:
    source.run, source.window, source.hop = True, run.get("window"), run.get("hop")
    source.audio_root = Path(run["audio"]) if run.get("audio") else None


def _plain(chunk: Chunk, format: Format, recogniser: Recogniser) -> Chunk:
    if not recogniser.species_columns:
        return chunk.holding(format.convert(chunk))
    chunk = chunk.holding(standardise(chunk.table))
    return chunk.holding(melt(chunk, recogniser.species_columns, blank_is_unreadable=format.listing == "all"))


def _with_files(chunk: Chunk, format: Format, spread: bool) -> Chunk:
    """Name recordings after their result file, and tell bare names apart by the result's folder."""
    table = chunk.table
    if "file" in table and not spread:
        return chunk
    codes, numbers = distinct(table.index.to_numpy() >> ROW_BITS)
    paths = [chunk.origins.paths[number] for number in numbers]
    if "file" in table:
        folders = pd.Series([path.parent.as_posix() + "/" for path in paths], dtype=str).take(codes)
        folders, file = folders.set_axis(table.index), chunk.words("file")
        # A folder such as species=owl is a partition of one table, not a place.
        bare = (file != "") & ~file.str.contains(r"[/\\]") & ~folders.str.contains(r"^\./$|=")
        return chunk.holding(table.assign(file=np.where(bare, folders + file, file))) if bare.any() else chunk
    names = [format.recording_of(path.as_posix()) for path in paths]
    if None in names and format.endings and paths[names.index(None)].name.lower().startswith("birdnet_"):
        raise ValueError(
            f"{paths[names.index(None)]} combines several recordings without naming them. "
            "Read the result files of the single recordings, or write CSV output."
        )
    named = [name or _without_suffix(path) for name, path in zip(names, paths, strict=True)]
    return chunk.holding(table.assign(file=pd.Categorical(named).take(codes)))


def _without_suffix(path: Path) -> str:
    return Path(path.as_posix().removesuffix(".gz")).with_suffix("").as_posix()
