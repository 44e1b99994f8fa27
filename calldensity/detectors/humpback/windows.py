"""Laying training windows over labelled audio, each with the shifts that keep its label true."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calldensity.arrays import Bools, Floats, Ints
from calldensity.audio import Header, Record, read_header
from calldensity.detectors.humpback.front_end import FRAMES, RATE, FrontEnd
from calldensity.detectors.job import CLEAN_BANDWIDTH
from calldensity.detectors.protocol import SEGMENT_S

JITTER = 16
SHIFTS = np.arange(-JITTER, JITTER + 1)
# A window that holds less of a call than this, and under half of it, is neither a call nor a non-call.
ENOUGH_OF_A_CALL_S = 0.25
# After so many frames, PCEN's running mean has forgotten where it began.
LEAD_IN = 320
MAX_WINDOWS = 20_000_000


class Segment(NamedTuple):
    """Audio that goes through the front end in one piece: samples of a stretch, at 10 kHz."""

    path: str
    stretch: Record
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Windows:
    """`table` has each window's `segment`, `frame` within it, `call`, `weight` and `deployment`.

    `allowed` is (windows, SHIFTS). `left_out` counts the labels that gave no window, by reason.
    """

    segments: list[Segment]
    table: pd.DataFrame
    allowed: Bools
    left_out: Counter[str]


class _Laid(NamedTuple):
    frame: Ints
    call: Bools
    weight: Floats
    allowed: Bools


def lay_windows(spans: pd.DataFrame, deployments: dict[str, str], front_end: FrontEnd) -> Windows:
    """`spans` is as in `Labels`."""
    seconds = spans[["start", "end"]].to_numpy(float)
    kind, weight = spans["kind"].to_numpy(str), spans["weight"].to_numpy(float)
    segments: list[Segment] = []
    parts, places, names, left_out = [], [], [], Counter[str]()
    for path, rows in spans.groupby("path").indices.items():
        header = _checked_header(str(path), seconds[rows, 0].max(), front_end)
        for stretch in header.stretches:
            length = round(stretch.duration * header.rate) * RATE // header.rate
            start, end = ((seconds[rows] - stretch.offset) * RATE).round().T
            end = np.maximum(end, start + 1)
            here = (start < length) & (end > 0)
            bounds = np.column_stack([start, end])[here].clip(0, length).astype(np.int64)
            laid = _Stretch(bounds, kind[rows][here], weight[rows][here], length, front_end, left_out).lay()
            place = np.empty((len(laid.frame), 2), np.int64)
            for members, first, last in _pieces(laid.frame, front_end):
                place[members, 0], place[members, 1] = len(segments), laid.frame[members] - first
                segments.append(Segment(str(path), stretch, first * front_end.hop, min(last, length)))
            parts.append(laid)
            places.append(place)
            names += [deployments[str(path)]] * len(place)
        if len(names) > MAX_WINDOWS:
            raise ValueError(f"The labels give over {MAX_WINDOWS:,} windows. Train on a part of them.")
    laid = _joined(parts)
    table = pd.DataFrame(np.concatenate(places), columns=["segment", "frame"])
    table = table.assign(call=laid.call, weight=laid.weight, deployment=names)
    return Windows(segments, table, laid.allowed, +left_out)


def _checked_header(path: str, latest_label: float, front_end: FrontEnd) -> Header:
    header = read_header(path)
    if header.rate / 2 < front_end.band[1]:
        top = int(CLEAN_BANDWIDTH * header.rate / 2)
        raise ValueError(
            f"The front end reaches {front_end.band[1]:g} Hz, but {path} stops at {header.rate / 2:g} Hz, "
            f"and a network can learn to tell recordings apart by that. Use FrontEnd(band=(0, {top})), "
            f"or --band 0 {top} on the command line."
        )
    if latest_label >= header.duration:
        raise ValueError(
            f"{path} is {header.duration:g} s long, but has a label at {latest_label:g} s. "
            "Times must be seconds from the start of their own recording."
        )
    return header


def _pieces(frames: Ints, front_end: FrontEnd) -> Iterator[tuple[Ints, int, int]]:
    """The windows of each 75 s segment, with the first frame and the last sample that they need."""
    length = int(SEGMENT_S / front_end.stride) // FRAMES * FRAMES
    for number in np.unique(frames // length).tolist():
        members = np.flatnonzero(frames // length == number)
        first = max(0, number * length - JITTER, int(frames[members].min()) - LEAD_IN)
        yield members, first, (int(frames[members].max()) + JITTER) * front_end.hop + front_end.context


def _joined(parts: list[_Laid]) -> _Laid:
    empty = _Laid(np.empty(0, np.int64), np.empty(0, bool), np.empty(0), np.empty((0, len(SHIFTS)), bool))
    return _Laid(*map(np.concatenate, zip(empty, *parts, strict=True)))


class _Stretch:
    """The labels of some unbroken audio. `bounds` are their first and end samples."""

    def __init__(
        self,
        bounds: Ints,
        kind: Any,
        weight: Floats,
        length: int,
        front_end: FrontEnd,
        left_out: Counter[str],
    ) -> None:
        self.bounds, self.kind, self.weight, self.calls = bounds, kind, weight, bounds[kind == "call"]
        self.hop, self.context, self.left_out = front_end.hop, front_end.context, left_out
        self.last_frame = (length - self.context) // self.hop

    def lay(self) -> _Laid:
        labelled = np.isin(self.kind, ["call", "yes", "no"])
        self.left_out["unsure"] += int((self.kind == "unsure").sum())
        if self.last_frame < 0:
            self.left_out["in audio shorter than a context"] += int(labelled.sum())
            return _joined([])
        parts = [self._grid(start, end) for start, end in _merged(self.bounds[self.kind == "audited"])]
        on_grid = np.sort(np.concatenate([[], *(part.frame[part.call] for part in parts)])) * self.hop
        for (start, end), kind, weight in zip(
            self.bounds[labelled], self.kind[labelled], self.weight[labelled], strict=True
        ):
            middle = (start + end) / 2
            held = np.searchsorted(on_grid, [middle - self.context, middle])
            if kind != "call" or held[0] == held[1]:
                parts.append(self._around(start, end, kind != "no", weight))
        return _joined(parts)

    def _grid(self, start: int, end: int) -> _Laid:
        """The paper's non-overlapping windows, labelled by the calls that they hold."""
        frame = np.arange(-(-start // self.hop), (end - self.context) // self.hop + 1, FRAMES)
        first = (frame[:, None] + SHIFTS) * self.hop
        length = self.calls[:, 1] - self.calls[:, 0]
        enough = np.minimum(round(ENOUGH_OF_A_CALL_S * RATE), (length + 1) // 2)
        holds = self._meets(first, self.calls + np.outer(enough - 1, [1, -1]))
        doubted = self.bounds[np.isin(self.kind, ["call", "yes", "unsure"])]
        clear = ~self._meets(first, doubted) & (first >= start) & (first + self.context <= end)
        call = holds[:, JITTER] | (~clear[:, JITTER] & (holds.sum(axis=1) > clear.sum(axis=1)))
        return self._keep(frame, call, 1.0, np.where(call[:, None], holds, clear))

    def _around(self, start: int, end: int, call: bool, weight: float) -> _Laid:
        """One window centred on a span, or as many as fit into a long one."""
        step = FRAMES * self.hop
        count = max(0, end - start - self.context) // step + 1
        first = (start + end - self.context - (count - 1) * step) / 2 + step * np.arange(count)
        frame = np.rint(first / self.hop).astype(np.int64).clip(0, self.last_frame)
        shifted = (frame[:, None] + SHIFTS) * self.hop
        allowed = (
            self._meets(shifted, np.array([[start, end]])) if call else ~self._meets(shifted, self.calls)
        )
        laid = self._keep(frame, np.full(count, call), weight, allowed)
        self.left_out["non-calls too close to an annotated call"] += not call and not len(laid.frame)
        return laid

    def _meets(self, first: Ints, spans: Ints) -> Bools:
        """Whether the window at each first sample overlaps any of the spans."""
        begun = np.searchsorted(np.sort(spans[:, 0]), first + self.context)
        return begun > np.searchsorted(np.sort(spans[:, 1]), first, side="right")

    def _keep(self, frame: Ints, call: Bools, weight: float, allowed: Bools) -> _Laid:
        shifted = frame[:, None] + SHIFTS
        allowed = allowed & (shifted >= 0) & (shifted <= self.last_frame)
        kept = allowed.any(axis=1)
        return _Laid(frame[kept], call[kept], np.full(kept.sum(), weight), allowed[kept])


def _merged(spans: Ints) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, end in sorted(spans.tolist()):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged
