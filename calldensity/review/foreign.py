"""Read the labels that other tools leave, as rows of file, start, species, score and label."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.review.labels import MEANINGS, Label
from calldensity.review.sheets import sorted_clips
from calldensity.tables import name_rows, read_table, to_numbers

_SEGMENT = re.compile(r"(?P<score>\d\.\d+)_\d+_(?P<file>.+)_(?P<start>\d+\.?\d*)s_\d+\.?\d*s")
# Only Perch's log uses 0 for unsure.
_PERCH: dict[str, Label | None] = {"": None, "1": "yes", "-1": "no", "0": "unsure"}
_RAVEN = ("Begin Time (s)", "File Offset (s)", "File Offset", "Begin Path", "Begin File")
_RAVEN_SPECIES = ("Common Name", "Scientific Name", "Species Code", "Species")
_DIPPER = ("file", "start_time", "original_file", "original_start_time")


def read_foreign(path: Path, column: str | None) -> pd.DataFrame:
    """The answered rows, indexed by row number or clip name. `species` is "" where it is not recorded."""
    if path.is_dir():
        return _birdnet_folders(path)
    column = column or "annotation"
    expect = [*_RAVEN, *_RAVEN_SPECIES, *_DIPPER, "filename", "timestamp_offset", "is_pos", column]
    table = read_table(path, expect=expect)
    if {"filename", "timestamp_offset", "is_pos"} <= set(table):
        species = path.stem.removeprefix("validation_") if path.stem.startswith("validation_") else ""
        words = table["is_pos"].str.replace(r"[.,]0$", "", regex=True)
        return _rows(path, table["filename"], table["timestamp_offset"], species, words, _PERCH)
    if "Begin Time (s)" not in table and not {"file", "start_time"} <= set(table):
        raise ValueError(
            f"{path} is not a Raven table (Begin Time (s)), a Dipper review (file, start_time) or a Perch "
            f"validation log (filename, timestamp_offset, is_pos). Its columns are {list(table)}."
        )
    if column not in table:
        raise ValueError(
            f"{path} has no {column!r} column. Name the one with the verdicts, of {list(table)}."
        )
    words = table[column].str.lower().str.replace(" ", "")
    if "Begin Time (s)" in table:
        return _raven(path, table, words)
    # After Dipper exports clips, `file` names the clip and these two name its source.
    prefix = "original_" if {"original_file", "original_start_time"} <= set(table) else ""
    species = path.stem.removesuffix("_selected_clips") if path.stem.endswith("_selected_clips") else ""
    return _rows(path, table[f"{prefix}file"], table[f"{prefix}start_time"], species, words, MEANINGS)


def _birdnet_folders(folder: Path) -> pd.DataFrame:
    rows = {}
    for path, label in sorted_clips(folder.resolve()):
        if not (name := _SEGMENT.fullmatch(path.stem)):
            raise ValueError(
                f"{path} is not named as BirdNET names its segments, so its window is unknown. "
                "Clips exported from a review go back through with_labels, or `calldensity label`."
            )
        where = str(path.relative_to(folder.resolve()))
        rows[where] = name["file"], float(name["start"]), path.parent.parent.name, float(name["score"]), label
    return pd.DataFrame(rows.values(), list(rows), ["file", "start", "species", "score", "label"])


def _raven(path: Path, table: pd.DataFrame, words: "pd.Series[str]") -> pd.DataFrame:
    def first(*names: str) -> "pd.Series[str] | None":
        return next((table[name] for name in names if name in table), None)

    file, start = first("Begin Path", "Begin File"), first("File Offset (s)", "File Offset")
    if file is None:
        file = pd.Series(re.split(r"\.(?:BirdNET|HawkEars|Table)\b", path.stem)[0], table.index)
    if start is None and file.nunique() > 1:
        raise ValueError(f"{path} spans several recordings, so it needs Raven's File Offset (s) column.")
    species = first(*_RAVEN_SPECIES)
    start = table["Begin Time (s)"] if start is None else start
    return _rows(path, file, start, "" if species is None else species, words, MEANINGS)


def _rows(
    path: Path,
    file: "pd.Series[str]",
    start: "pd.Series[str]",
    species: "str | pd.Series[str]",
    words: "pd.Series[str]",
    meanings: Mapping[str, Label | None],
) -> pd.DataFrame:
    if (odd := ~words.isin(meanings)).any():
        allowed = "1, -1 or 0" if meanings is _PERCH else "yes, no or unsure"
        raise ValueError(
            f"{path}, {name_rows(words.index[odd])}: the verdict {words[odd].iloc[0]!r} is not understood. "
            f"Write {allowed}, or leave it blank."
        )
    seconds = to_numbers(start, source=str(path))
    label = words.map(meanings)
    rows = pd.DataFrame({"file": file, "start": seconds, "species": species, "score": np.nan, "label": label})
    return rows[label.notna()]
