"""Read annotations: Raven selection tables, or any table of file, start, end and species."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats
from calldensity.tables import name_rows, read_table, to_numbers

# For each of our columns, the names it goes by, the most trusted first.
_NAMES = {
    "file": ("file", "filename", "file name", "file_name", "begin path", "begin file", "recording"),
    "start": (
        *("start", "begin time (s)", "start time (s)", "start (s)", "start_time", "start_s"),
        *("begin", "begin_s", "onset"),
    ),
    "end": ("end", "end time (s)", "end (s)", "end_time", "end_s", "offset"),
    "species": (
        *("species", "common name", "common_name", "species code", "species ebird code", "scientific name"),
        *("annotation", "label", "class"),
    ),
    "file offset": ("file offset (s)", "file offset"),
    "selection": ("selection",),
    "view": ("view",),
}
_OURS = ("file", "start", "end", "species")
_ROUNDING_S = 0.01  # Raven rounds offsets more coarsely than times
_TABLES = (".txt", ".csv", ".tsv", ".xlsx", ".gz")
_TABLE_ENDING = re.compile(
    r"(\.table\.\d+)?(\.selections?(\.table)?)?\.(txt|csv|tsv|xlsx)(\.gz)?$", re.IGNORECASE
)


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

    Examples
    --------
    >>> read_annotations(pd.DataFrame({"file": ["a.wav"], "start": [4.2], "end": [5.1], "species": ["owl"]}))
    1 annotations of 1 species in 1 recordings
    """
    if unknown := [name for name in columns or {} if name not in _OURS]:
        raise ValueError(f"columns= gives your names for {', '.join(_OURS)}; {unknown[0]!r} is none of them.")
    names = {**_NAMES, **{ours: (theirs.strip().casefold(),) for ours, theirs in (columns or {}).items()}}
    required = {"start", "end", *(columns or {})}
    if isinstance(source, pd.DataFrame):
        calls = _calls(
            _ours(source.reset_index(drop=True), names, required | {"file"}, "The table"), "The table"
        )
        return Annotations(calls.reset_index(drop=True), tuple(calls["file"].unique()))

    parts, recordings = [], []
    for path, relative in _tables(Path(source)):
        table = _ours(read_table(path, expect=[*names["start"], *names["end"]]), names, required, str(path))
        if "file" not in table or table.empty:
            recordings.append(_TABLE_ENDING.sub("", relative))
            table["file"] = recordings[-1]
        parts.append(_calls(table, str(path)))
    calls = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
    return Annotations(calls, tuple(dict.fromkeys([*recordings, *calls["file"].unique()])))


def read_file_table(
    source: pd.DataFrame | str | PathLike[str], title: str, **more: tuple[str, ...]
) -> pd.DataFrame:
    """A table of recordings, as text: `file`, and whichever it has of `start`, `end` and `more`.

    `more` gives other columns, each with the names that it goes by.
    """
    names = {side: _NAMES[side] for side in ("file", "start", "end")} | more
    if not isinstance(source, pd.DataFrame):
        source = read_table(source, expect=[name for options in names.values() for name in options])
    table = _ours(source, names, set(), title)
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


def _ours(
    table: pd.DataFrame, names: Mapping[str, tuple[str, ...]], required: set[str], title: str
) -> pd.DataFrame:
    theirs = {str(name).strip().casefold(): name for name in table.columns}
    found = {ours: next((theirs[n] for n in options if n in theirs), None) for ours, options in names.items()}
    if missing := [name for name in _OURS if name in required and found[name] is None]:
        raise ValueError(
            f"{title} has no column for {missing[0]}; it has {list(table.columns)}. "
            f"Name it with columns={{{missing[0]!r}: 'its name'}}."
        )
    return pd.DataFrame({ours: table[name] for ours, name in found.items() if name is not None})


def _calls(table: pd.DataFrame, title: str) -> pd.DataFrame:
    def refuse(bad: Bools, fault: str) -> None:
        if bad.any():
            raise ValueError(f"{title}, {name_rows(table.index[bad])}: {fault}")

    def words(name: str) -> "pd.Series[str]":
        return table[name].astype(str).mask(table[name].isna(), "").str.strip()

    def seconds(name: str) -> Floats:
        numbers = to_numbers(table[name], source=title)
        refuse(~(np.isfinite(numbers) & (numbers >= 0)), f"{name} must be a number of seconds, 0 or more.")
        return numbers

    if "selection" in table and "view" in table:
        # Raven writes a selection once for each open view, and leaves some cells of the waveform's blank.
        table = table.iloc[words("view").str.lower().str.startswith("wave").argsort(kind="stable")]
        table = table[~table.duplicated(["selection", "start", "end"])].sort_index()
    calls = pd.DataFrame({"file": words("file"), "start": seconds("start"), "end": seconds("end")})
    calls["species"] = words("species") if "species" in table else ""
    refuse((calls["file"] == "").to_numpy(), "the file is blank. Name the recording in every row.")
    refuse((calls["end"] < calls["start"]).to_numpy(), "the end is before the start. Correct or remove it.")
    if "file offset" in table:
        offset = seconds("file offset")
        origin = calls["start"] - offset
        refuse(
            (origin - origin.groupby(calls["file"]).transform("min") > _ROUNDING_S).to_numpy(),
            "the offset is into another recording. Add Raven's Begin Path measurement and save it again.",
        )
        return _within_files(calls, offset)
    if "selection" in table and "view" in table and calls["file"].nunique() > 1:
        raise ValueError(
            f"{title} covers several recordings, so its times run on from one to the next. "
            "Add Raven's File Offset (s) measurement and save it again."
        )
    return calls


def _within_files(calls: pd.DataFrame, offset: Floats) -> pd.DataFrame:
    """Count from each file's beginning. A call that runs on into the next file belongs to both."""
    origin = calls["start"] - offset
    placed = calls.assign(start=offset, end=(calls["end"] - origin).round(6))
    origins = origin.groupby(calls["file"]).median().sort_values()
    following = np.searchsorted(origins, origin + _ROUNDING_S)
    begins = np.append(origins, np.inf)[following]
    spills = (calls["end"] > begins + 0.001).to_numpy()
    rest = calls[spills].assign(
        file=origins.index[following[spills]], start=0.0, end=(calls["end"] - begins)[spills]
    )
    return pd.concat([placed, rest]) if spills.any() else placed
