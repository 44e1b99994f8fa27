"""Outcomes as tables: windows, events, recordings, and Raven selection tables."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from calldensity.arrays import Floats
from calldensity.detectors.job import Outcome
from calldensity.detectors.protocol import EVENT_COLUMNS

RECORDINGS = pa.schema(
    {
        "file": pa.string(),
        "duration": pa.float64(),
        "unscored": pa.float64(),
        "status": pa.string(),
        "error": pa.string(),
    }
)
RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Score"),
)


def windows_table(outcomes: Sequence[Outcome], species: tuple[str, ...]) -> pa.Table:
    """A row for each window and species."""
    files, rows = _stack({outcome.file: outcome.rows.windows for outcome in outcomes if outcome.rows})
    window = np.repeat(np.arange(len(rows)), len(species))
    return pa.table(
        {
            "file": files.take(window),
            "start": rows[window, 0],
            "end": rows[window, 1],
            "species": pa.array(species).take(np.tile(np.arange(len(species)), len(rows))),
            "score": rows[:, 3:].ravel(),
            "time": _timestamps(rows[window, 2]),
        }
    )


def events_table(outcomes: Sequence[Outcome]) -> pa.Table:
    files, rows = _stack({outcome.file: outcome.rows.events for outcome in outcomes if outcome.rows})
    columns = dict(zip(EVENT_COLUMNS, rows.T, strict=False))
    return pa.table({"file": files, **columns, "time": _timestamps(rows[:, -1])})


def recording_row(outcome: Outcome) -> dict[str, Any]:
    scored = outcome.rows.seconds if outcome.rows else 0.0
    return {
        "file": outcome.file,
        "duration": outcome.duration,
        "unscored": max(0.0, round(outcome.duration - scored, 3)),
        "status": outcome.status,
        "error": outcome.error,
    }


def write_raven(events: Floats, path: Path, *, channel: int) -> None:
    """Write one recording's events. Raven plays a HARP file without its gaps, and so do these times."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(RAVEN_COLUMNS)
        for number, (start, end, low, high, score, _) in enumerate(events.tolist(), start=1):
            writer.writerow(
                [number, "Spectrogram 1", channel, f"{start:.4f}", f"{end:.4f}", low, high, score]
            )


def _stack(by_file: dict[str, Floats]) -> tuple[pa.Array, Floats]:
    owners = np.repeat(np.arange(len(by_file)), [len(rows) for rows in by_file.values()])
    return pa.array(list(by_file)).take(owners), np.concatenate(list(by_file.values()))


def _timestamps(unix: Floats) -> pa.Array:
    microseconds = np.nan_to_num(unix * 1e6).round().astype(np.int64)
    return pa.array(microseconds, pa.timestamp("us", tz="UTC"), mask=np.isnan(unix))
