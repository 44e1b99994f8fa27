"""The windows of all labelled recordings, and the segments of audio that they are cut from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.audio import Header, Record, read_header
from calldensity.detectors.humpback.front_end import FRAMES, RATE, FrontEnd
from calldensity.detectors.humpback.laying import JITTER, Stretch, joined
from calldensity.detectors.job import CLEAN_BANDWIDTH
from calldensity.detectors.protocol import SEGMENT_S

# After so many frames, PCEN's running mean has forgotten where it began.
LEAD_IN = 320
MAX_WINDOWS = 20_000_000
# A Raven selection may run on into the next recording.
OVERRUN_S = 10


class Segment(NamedTuple):
    """Audio that goes through the front end in one piece: samples of a stretch, at 10 kHz."""

    path: str
    stretch: Record
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Windows:
    """`table` has each window's `segment`, `frame` within it, `call`, `span` and `deployment`.

    `allowed` is (windows, SHIFTS). `left_out` counts the labels that gave no window, by reason.
    `multichannel` is a recording with several channels, if there is one.
    """

    segments: list[Segment]
    table: pd.DataFrame
    allowed: Bools
    left_out: Counter[str]
    multichannel: str | None

    def where(self, rows: Any) -> "Windows":
        rows = np.asarray(rows)
        return replace(self, table=self.table[rows].reset_index(drop=True), allowed=self.allowed[rows])


def lay_windows(spans: pd.DataFrame, deployments: dict[str, str], front_end: FrontEnd) -> Windows:
    """`spans` is as in `Labels`."""
    seconds = spans[["start", "end"]].to_numpy(float)
    kind, multichannel = spans["kind"].to_numpy(str), None
    segments: list[Segment] = []
    parts, places, names, left_out = [], [np.empty((0, 2), np.int64)], [], Counter[str]()
    left_out["unsure, or named neither as the call nor in negatives"] = int((kind == "unsure").sum())
    for path, rows in spans.groupby("path").indices.items():
        header = _checked_header(str(path), front_end)
        _require_within(str(path), header, seconds[rows], kind[rows])
        multichannel = str(path) if header.channels > 1 else multichannel
        for stretch in header.stretches:
            length = round(stretch.duration * header.rate) * RATE // header.rate
            start, end = ((seconds[rows] - stretch.offset) * RATE).round().T
            end = np.maximum(end, start + 1)
            here = (start < length) & (end > 0)
            bounds = np.column_stack([start, end])[here].clip(0, length).astype(np.int64)
            laid = Stretch(bounds, kind[rows][here], length, front_end, left_out).lay(rows[here])
            place = np.empty((len(laid.frame), 2), np.int64)
            for members, first, last in _pieces(laid.frame, front_end):
                place[members, 0], place[members, 1] = len(segments), laid.frame[members] - first
                segments.append(Segment(str(path), stretch, first * front_end.hop, min(last, length)))
            parts.append(laid)
            places.append(place)
            names += [deployments[str(path)]] * len(place)
        if len(names) > MAX_WINDOWS:
            raise ValueError(f"The labels give over {MAX_WINDOWS:,} windows. Train on a part of them.")
    laid = joined(parts)
    table = pd.DataFrame(np.concatenate(places), columns=["segment", "frame"])
    table = table.assign(call=laid.call, span=laid.span, deployment=names)
    return Windows(segments, table, laid.allowed, +left_out, multichannel)


def _checked_header(path: str, front_end: FrontEnd) -> Header:
    header = read_header(path)
    if header.rate / 2 < front_end.band[1]:
        top = int(CLEAN_BANDWIDTH * header.rate / 2)
        raise ValueError(
            f"The front end reaches {front_end.band[1]:g} Hz, but {path} stops at {header.rate / 2:g} Hz, "
            f"and a network can learn to tell recordings apart by that. Use FrontEnd(band=(0, {top})), "
            f"or --band 0 {top} on the command line."
        )
    return header


def _require_within(path: str, header: Header, seconds: Floats, kind: Any) -> None:
    overruns = (seconds[:, 1] > header.duration + OVERRUN_S) & (kind != "audited")
    for start, end in seconds[(seconds[:, 0] >= header.duration) | overruns]:
        raise ValueError(
            f"{path} is {header.duration:g} s long, but has a label from {start:g} to {end:g} s. "
            "Times must be seconds from the start of their own recording."
        )


def _pieces(frames: Ints, front_end: FrontEnd) -> Iterator[tuple[Ints, int, int]]:
    """The windows of each 75 s segment, with the first frame and the last sample that they need."""
    length = int(SEGMENT_S / front_end.stride) // FRAMES * FRAMES
    for number in np.unique(frames // length).tolist():
        members = np.flatnonzero(frames // length == number)
        first = max(0, number * length - JITTER, int(frames[members].min()) - LEAD_IN)
        yield members, first, (int(frames[members].max()) + JITTER) * front_end.hop + front_end.context
