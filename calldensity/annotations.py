"""Annotations: tables of where the calls are, and how they meet windows and recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Bools, Ints
from calldensity.choices import Names, as_names
from calldensity.scores import folded
from calldensity.scores.paths import match_files, named_after
from calldensity.tables import Chunk, Headings, raven, read_table, to_numbers
from calldensity.tables.cells import tidy
from calldensity.tables.headings import words_and_unit

_OURS = ("file", "start", "end", "species")
_RAVEN = ("file offset", "file offset (s)", "selection", "view")
_ROUNDING_S = 0.01  # Raven rounds offsets more coarsely than times
_TABLES = (".txt", ".csv", ".tsv", ".xlsx", ".gz")
_TICKS_A_SECOND = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Annotations:
    """Every call in some recordings.

    Attributes
    ----------
    calls
        `file`, `start` and `end` in seconds from that file's beginning, and `species` ("" if not given).
    recordings
        The recordings that were annotated. One with an empty table is known to hold no call.
    """

    calls: pd.DataFrame
    recordings: tuple[str, ...]

    @property
    def species(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.calls["species"]) - {""}))

    def __len__(self) -> int:
        return len(self.calls)

    def __repr__(self) -> str:
        return (
            f"{len(self):,} annotations of {len(self.species)} species in {len(self.recordings):,} recordings"
        )


def read_annotations(
    source: pd.DataFrame | str | PathLike[str], *, columns: Mapping[str, str] | None = None
) -> Annotations:
    """Read the annotations of fully annotated recordings.

    Parameters
    ----------
    source
        A table, a file, or a folder of files. A table that names no recording is taken to be about the one
        that it is named after, as `dawn.Table.1.selections.txt` is about `dawn.wav`.
    columns
        Your names for `file`, `start`, `end` or `species`, where they are not recognised.

    Returns
    -------
    Annotations
        For `annotated`.

    Examples
    --------
    >>> read_annotations(pd.DataFrame({"file": ["a.wav"], "start": [4.2], "end": [5.1], "species": ["owl"]}))
    1 annotations of 1 species in 1 recordings
    """
    if unknown := [name for name in columns or {} if name not in _OURS]:
        raise ValueError(f"{option('columns')} gives your names for {', '.join(_OURS)}, not {unknown[0]!r}.")
    headings = Headings((*_OURS, *_RAVEN), columns or {}, ("end", "species"))
    required = {name: name for name in ("start", "end", *headings.told)}
    if isinstance(source, pd.DataFrame):
        table = _ours(source.reset_index(drop=True), headings, required | {"file": "file"}, "The table")
        calls = _calls(table, "The table").reset_index(drop=True)
        return Annotations(calls, tuple(calls["file"].unique()))

    parts, recordings = [], []
    for path, relative in _tables(Path(source)):
        table = _ours(read_table(path, expect=headings, respell=False), headings, required, str(path))
        if "file" not in table or table.empty:
            recordings.append(named_after(relative))
            table["file"] = recordings[-1]
        parts.append(_calls(table, str(path)))
    calls = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    return Annotations(calls, tuple(dict.fromkeys([*recordings, *calls["file"].unique()])))


def read_file_table(source: pd.DataFrame | str | PathLike[str], title: str) -> pd.DataFrame:
    """A table of recordings, as text: `file`, and any of `start`, `end`, `deployment` and `site`."""
    headings = Headings(("file", "start", "end", "deployment", "site"))
    table = source if isinstance(source, pd.DataFrame) else read_table(source, expect=headings)
    table = _ours(table, headings, {}, title)
    if "file" not in table or table.empty:
        raise ValueError(f"{title} needs a column named file, and a row for each recording.")
    return table.astype(str).mask(table.isna(), "").map(str.strip)


def _tables(source: Path) -> list[tuple[Path, str]]:
    if source.is_file():
        return [(source, source.name)]
    if not source.is_dir():
        raise FileNotFoundError(f"There is no file or folder {source}.")
    paths = [
        path
        for path in sorted(source.rglob("*"))
        if path.suffix.lower() in _TABLES and not path.name.lower().startswith((".", "~$", "readme", "licen"))
    ]
    if not paths:
        raise ValueError(f"{source} holds no annotation tables ({', '.join(_TABLES)}).")
    return [(path, path.relative_to(source).as_posix()) for path in paths]


def _ours(table: pd.DataFrame, headings: Headings, required: Mapping[str, str], title: str) -> pd.DataFrame:
    names = headings.respell(table.columns)
    headings.require(names, title, required)
    ours = table.set_axis(list(names), axis="columns").loc[:, [name in headings.wanted for name in names]]
    for name, heading in zip(names, table.columns, strict=True):
        if name in ("start", "end") and (unit := words_and_unit(str(heading))[1]) not in (None, 1):
            ours[name] = to_numbers(ours[name], source=title) * unit
    return ours.rename(columns={"file offset (s)": "file offset"})


def _calls(table: pd.DataFrame, title: str) -> pd.DataFrame:
    chunk = Chunk.of(table, title)
    if "file offset" in table or {"selection", "view"} <= set(table):
        chunk = raven.selections(chunk)
    start, end, file = chunk.numbers("start"), chunk.numbers("end"), chunk.files()
    for name, seconds in (("start", start), ("end", end)):
        chunk.refuse(
            ~(np.isfinite(seconds) & (seconds >= 0)), f"{name} must be a number of seconds, 0 or more."
        )
    chunk.refuse(end < start, "the end is before the start. Correct or remove it.")
    species = chunk.words("species").map(tidy) if "species" in table else ""
    calls = pd.DataFrame({"file": file, "start": start, "end": end, "species": species})
    if "file offset" not in table:
        return calls
    origin = chunk.table["origin"]
    chunk.refuse(
        (origin - origin.groupby(file).transform("min") > _ROUNDING_S).to_numpy(),
        "the offset is into another recording. Add Raven's Begin Path measurement and save it again.",
    )
    # A call that runs on into the next file belongs to both.
    origins = origin.groupby(file).median().sort_values()
    following = np.searchsorted(origins, origin + _ROUNDING_S)
    over = (origin + end - np.append(origins, np.inf)[following]).round(6).to_numpy()
    spills = over > 0.001
    rest = calls[spills].assign(file=origins.index[following[spills]], start=0.0, end=over[spills])
    return pd.concat([calls, rest]) if spills.any() else calls


def overlaps(windows: pd.DataFrame, calls: pd.DataFrame) -> Bools:
    """Whether any part of a call lies inside each window. Both tables have `file`, `start` and `end`.

    A call that only touches a window's edge is outside it. One of no length is in the window it starts in.

    >>> windows = pd.DataFrame({"file": "a", "start": [0, 5, 10], "end": [5, 10, 15]})
    >>> overlaps(windows, pd.DataFrame({"file": "a", "start": [3, 10], "end": [5, 10]}))
    array([ True, False,  True])
    """
    codes, files = pd.factorize(windows["file"])
    file = pd.Index(files.astype(str)).get_indexer(pd.Index(calls["file"].astype(str)))
    starts = _ticks(file, calls["start"])
    ends = np.maximum(_ticks(file, calls["end"]), starts + 1)
    begun = np.searchsorted(np.sort(starts), _ticks(codes, windows["end"]))
    over = np.searchsorted(np.sort(ends), _ticks(codes, windows["start"]), side="right")
    return begun > over


def _ticks(file: Ints, seconds: "pd.Series[float]") -> Ints:
    """All recordings on one axis, far apart."""
    return file.astype(np.int64) * 2**40 + np.round(seconds.to_numpy(float) * _TICKS_A_SECOND).astype(
        np.int64
    )


def calls_of(annotations: Annotations, labels: Names) -> pd.DataFrame:
    """The annotations of some species, in any letter case, or "all" of them."""
    calls, wanted = annotations.calls, as_names(labels)
    if wanted == ("all",):
        return calls
    if (blank := calls["species"] == "").any():
        raise ValueError(
            f"{blank.sum():,} annotations name no species, the first in {calls['file'][blank].iloc[0]}. Fill "
            f"them in, name their column with {option(columns={'species': ...})}, or count every annotation "
            f"as a call with {option(labels='all')}."
        )
    species = calls["species"].map(folded)
    for name in wanted:
        if not (species == folded(name)).any():
            raise ValueError(
                f"No annotation is of {name!r}. Say which of these stand for it, with {option('labels')}: "
                f"{', '.join(annotations.species[:60])}."
            )
    return calls[species.isin([folded(name) for name in wanted])]


def match_recordings(annotated: Sequence[str], scored: Sequence[str]) -> dict[str, str]:
    """The scored file of each annotated recording that has one, by the rules of `match_files`."""
    places = match_files(annotated, scored).tolist()
    return {name: scored[at] for name, at in zip(annotated, places, strict=True) if at >= 0}
