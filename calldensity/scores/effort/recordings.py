"""Recording effort, from the headers of the audio or from a table."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.arrays import Floats
from calldensity.scores.covariates import load_table, spelled
from calldensity.scores.inputs.files import TABLES, progress
from calldensity.scores.options import MAX_BLOCKS, MAX_SECONDS, Table
from calldensity.scores.runs import side_by_side
from calldensity.scores.times import parse_times, to_seconds, zone
from calldensity.tables import name_rows, to_numbers

_AUDIOMOTH_COMMENT = re.compile(rb"Recorded at [\d: /]+\((UTC(?:[+-]\d\d?(?::\d\d)?)?)\)")
_STAMP = re.compile(r"\d{8}_\d{6}")

Stretches = list[tuple[float, float]]


@dataclass
class Recordings:
    """One entry for each recording. A duration of 0 marks one that is empty or unreadable."""

    files: list[str]
    duration: Floats | None
    covariates: pd.DataFrame
    stretches: dict[int, Stretches] = field(default_factory=dict)
    """Where known: the offset and Unix time of each unbroken stretch of a recording."""
    root: Path | None = None


def read_recordings(source: Table, clock: datetime.tzinfo) -> Recordings:
    if isinstance(source, pd.DataFrame) or (
        source.suffix.lower() in (*TABLES, ".xls") and not source.is_dir()
    ):
        return _from_table(source, clock)
    return _from_audio(source)


def _from_table(source: Table, clock: datetime.tzinfo) -> Recordings:
    table, title = load_table(source, ("file", "duration", "site", "time"), text=("file", "duration", "time"))
    title = "The recordings table" if isinstance(source, pd.DataFrame) else title
    if "file" not in table or table.empty:
        raise ValueError(f"{title} needs a row for each recording, with the columns file and duration.")
    if len(table) > MAX_BLOCKS:
        raise ValueError(f"{title} lists {len(table):,} recordings; the limit is {MAX_BLOCKS:,}.")

    def refuse(bad: "pd.Series[bool]", problem: str) -> None:
        if bad.any():
            raise ValueError(f"{title}, {name_rows(table.index[bad])}: {problem}")

    files = spelled(table["file"])
    refuse(files == "", "the file is blank.")
    refuse(files.str.fullmatch(r"(?i)(grand )?(totals?|sum):?"), "a total is no recording. Remove the row.")
    if "site" in table and files.duplicated().any():
        files = spelled(table["site"]) + "/" + files
    refuse(
        files.str.replace("\\", "/").duplicated(keep=False),
        "a file is listed more than once. Give each recording one row, with its folder or a site column.",
    )
    duration = None
    if "duration" in table:
        seconds = table["duration"]
        if pd.api.types.is_timedelta64_dtype(seconds):
            seconds = seconds.dt.total_seconds()
        duration = to_numbers(seconds, source=title)
        bad = pd.Series(~((duration >= 0) & (duration <= MAX_SECONDS)), table.index)
        refuse(
            bad,
            f"the duration is {str(seconds[bad].iloc[0]) if bad.any() else ''!r}. Give seconds, from 0 "
            f"(unreadable) to {MAX_SECONDS:,}.",
        )
    stretches = {}
    if "time" in table:
        times = parse_times(table["time"], clock)
        refuse(
            times.isna() & (spelled(table["time"]) != ""),
            "write the time at which the recording began as 2023-05-18 06:30:00, or rename the column.",
        )
        stretches = {at: [(0.0, time)] for at, time in enumerate(to_seconds(times).tolist()) if time == time}
    covariates = table.drop(columns=["file", "duration", "time"], errors="ignore").reset_index(drop=True)
    return Recordings(files.tolist(), duration, covariates, stretches)


def _from_audio(folder: Path) -> Recordings:
    from calldensity.audio import find_audio

    paths = find_audio(folder)
    if not paths:
        raise ValueError(f"{folder} holds no audio. Pass the audio folder, or a table of file and duration.")
    root = folder if folder.is_dir() else folder.parent
    durations, stretches = zip(*side_by_side(_inspect, progress(paths, "Reading audio headers")), strict=True)
    return Recordings(
        [path.relative_to(root).as_posix() for path in paths],
        np.array(durations),
        pd.DataFrame(index=range(len(paths))),
        {at: known for at, known in enumerate(stretches) if known},
        root,
    )


def _inspect(path: Path) -> tuple[float, Stretches]:
    from calldensity.audio import read_header

    try:
        header = read_header(path)
    except ValueError:
        return 0.0, []
    if stretches := [(part.offset, part.time.timestamp()) for part in header.stretches if part.time]:
        return header.duration, stretches
    return header.duration, _audiomoth_start(path)


def _audiomoth_start(path: Path) -> Stretches:
    """An AudioMoth's comment says in which zone its name is written."""
    with path.open("rb") as file:
        comment, stamp = _AUDIOMOTH_COMMENT.search(file.read(512)), _STAMP.search(path.name)
    if comment and stamp:
        with suppress(ValueError):
            wall = datetime.datetime.strptime(stamp[0], "%Y%m%d_%H%M%S")
            return [(0.0, wall.replace(tzinfo=zone(comment[1].decode())).timestamp())]
    return []
