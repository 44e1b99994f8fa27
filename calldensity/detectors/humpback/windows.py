"""Training windows: laid over the labels with the shifts that keep them true, shuffled and batched."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from calldensity.arrays import Array, Bools, Floats, Ints
from calldensity.audio import Header, Record, Recording, read_header
from calldensity.audio.decode import Samples
from calldensity.detectors.humpback.architecture import FRAMES, RATE, FrontEnd
from calldensity.detectors.plugins import SEGMENT_S
from calldensity.detectors.scoring import CLEAN_BANDWIDTH

JITTER = 16
SHIFTS = np.arange(-JITTER, JITTER + 1)
# A window that holds less of a call than this, and under half of it, is neither a call nor a non-call.
ENOUGH_OF_A_CALL = RATE // 4
ON_THE_GRID = -1
# `span` is the label that a window was laid for, or ON_THE_GRID.
_LAID = np.dtype(
    [("segment", "i8"), ("frame", "i8"), ("call", "?"), ("span", "i8"), ("allowed", "?", len(SHIFTS))]
)
_NONE = np.empty(0, _LAID)


class LabelledStretch:
    """`bounds` are the labels' first and end samples, and `kind` is as in `KnownSpans`."""

    def __init__(
        self, bounds: Ints, kind: Any, length: int, front_end: FrontEnd, left_out: Counter[str]
    ) -> None:
        self.bounds, self.kind, self.left_out = bounds, kind, left_out
        self.hop, self.context = front_end.hop, front_end.context
        self.last_frame = (length - self.context) // self.hop
        self.calls = _Ranges(bounds[kind == "call"])
        # An annotation says where in a clip its call is, and so stands in for the clip's yes.
        self.explained = (kind == "yes") & self.calls.meet(bounds[:, 0], bounds[:, 1])
        self.doubted = _Ranges(bounds[np.isin(kind, ["yes", "unsure"]) & ~self.explained])
        self.cores = _Ranges(_cores(bounds[kind == "call"]))

    def lay(self, spans: Ints) -> Array:
        """`spans` are the labels' numbers."""
        labelled = np.isin(self.kind, ["call", "yes", "no"]) & ~self.explained
        audits = _merged(self.bounds[self.kind == "audited"])
        short = sum(end - start < self.context for start, end in audits)
        self.left_out["in audio shorter than a context"] += short + (self.last_frame < 0) * int(
            labelled.sum()
        )
        if self.last_frame < 0:
            return _NONE
        parts = [self._grid(start, end) for start, end in audits]
        on_grid = np.sort(np.concatenate([[], *(part["frame"][part["call"]] for part in parts)])) * self.hop
        for (start, end), kind, span in zip(
            self.bounds[labelled], self.kind[labelled], spans[labelled], strict=True
        ):
            middle = (start + end) / 2
            held = np.searchsorted(on_grid, [middle - self.context, middle])
            if kind != "call" or held[0] == held[1]:
                parts.append(self._around(start, end, kind, span))
                self.left_out["non-calls too close to a possible call"] += not len(parts[-1])
        return np.concatenate([_NONE, *parts])

    def _grid(self, start: int, end: int) -> Array:
        """The paper's non-overlapping windows, labelled by the calls that they hold."""
        frame = np.arange(-(-start // self.hop), (end - self.context) // self.hop + 1, FRAMES)
        first, last = self._shifted(frame)
        holds = self.cores.meet(first, last)
        clear = (
            ~self.calls.meet(first, last) & ~self.doubted.meet(first, last) & (first >= start) & (last <= end)
        )
        call = holds[:, JITTER] | (~clear[:, JITTER] & (holds.sum(axis=1) > clear.sum(axis=1)))
        return self._keep(frame, call, ON_THE_GRID, np.where(call[:, None], holds, clear))

    def _around(self, start: int, end: int, kind: str, span: int) -> Array:
        """One window centred on a label, or as many as fit into a long one."""
        step = FRAMES * self.hop
        count = max(0, end - start - self.context) // step + 1
        centred = (start + end - self.context - (count - 1) * step) / 2 + step * np.arange(count)
        frame = np.rint(centred / self.hop).astype(np.int64).clip(0, self.last_frame)
        first, last = self._shifted(frame)
        # A call may lie anywhere in a clip, and anything outside it, so a window keeps all that it can of it.
        allowed = (
            np.minimum(last, end) - np.maximum(first, start) >= min(end - start, self.context) - self.hop
        )
        if kind == "call":
            # At the very end of the audio, no window on the grid of frames reaches the last few samples.
            reachable = np.minimum(
                _cores(np.array([[start, end]])), self.last_frame * self.hop + self.context - 1
            )
            allowed = _Ranges(reachable + np.array([0, 1])).meet(first, last)
        elif kind == "no":
            before = self.doubted.meet(first + self.hop, np.full_like(first, start))
            after = self.doubted.meet(np.full_like(last, end), last - self.hop)
            allowed &= ~(self.calls.meet(first, last) | before | after)
        return self._keep(frame, np.full(count, kind != "no"), span, allowed)

    def _shifted(self, frame: Ints) -> tuple[Ints, Ints]:
        first = (frame[:, None] + SHIFTS) * self.hop
        return first, first + self.context

    def _keep(self, frame: Ints, call: Bools, span: int, allowed: Bools) -> Array:
        shifted = frame[:, None] + SHIFTS
        laid = np.zeros(len(frame), _LAID)
        laid["frame"], laid["call"], laid["span"] = frame, call, span
        laid["allowed"] = allowed & (shifted >= 0) & (shifted <= self.last_frame)
        return laid.compress(laid["allowed"].any(axis=1))


class _Ranges:
    def __init__(self, bounds: Ints) -> None:
        self.starts, self.ends = np.sort(bounds, axis=0).T

    def meet(self, first: Ints, last: Ints) -> Bools:
        """Whether any span overlaps each range."""
        overlapping = np.searchsorted(self.starts, last) - np.searchsorted(self.ends, first, side="right")
        return (overlapping > 0) & (first < last)


def _cores(calls: Ints) -> Ints:
    """The part of each call that a window must touch to hold enough of it."""
    enough = np.minimum(ENOUGH_OF_A_CALL, (calls[:, 1] - calls[:, 0] + 1) // 2)
    return calls + np.outer(enough - 1, [1, -1])


def _merged(spans: Ints) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, end in sorted(spans.tolist()):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged


# After so many frames, PCEN's running mean has forgotten where it began.
LEAD_IN = 320
MAX_WINDOWS = 20_000_000
# A Raven selection may run on into the next recording.
OVERRUN_S = 10


class Passage(NamedTuple):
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

    segments: list[Passage]
    table: pd.DataFrame
    allowed: Bools
    left_out: Counter[str]
    multichannel: str | None

    def where(self, rows: Any) -> "Windows":
        rows = np.asarray(rows)
        return replace(self, table=self.table[rows].reset_index(drop=True), allowed=self.allowed[rows])


def lay_windows(spans: pd.DataFrame, deployments: dict[str, str], front_end: FrontEnd) -> Windows:
    """`spans` is as in `KnownSpans`."""
    seconds = spans[["start", "end"]].to_numpy(float)
    kind, multichannel = spans["kind"].to_numpy(str), None
    segments: list[Passage] = []
    parts, names, left_out = [_NONE], [], Counter[str]()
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
            laid = LabelledStretch(bounds, kind[rows][here], length, front_end, left_out).lay(rows[here])
            for members, first, last in _pieces(laid["frame"].copy(), front_end):
                laid["segment"][members] = len(segments)
                laid["frame"][members] -= first
                segments.append(Passage(str(path), stretch, first * front_end.hop, min(last, length)))
            parts.append(laid)
            names += [deployments[str(path)]] * len(laid)
        if len(names) > MAX_WINDOWS:
            raise ValueError(f"The labels give over {MAX_WINDOWS:,} windows. Train on a part of them.")
    laid = np.concatenate(parts)
    table = pd.DataFrame(laid[["segment", "frame", "call", "span"]]).assign(deployment=names)
    return Windows(segments, table, laid["allowed"], +left_out, multichannel)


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


SHUFFLE_BUFFER = 2048
CACHE_BYTES = 2**29

Item = TypeVar("Item")


class Pipeline:
    """Reads audio as it is needed, so memory does not grow with the training set."""

    def __init__(self, windows: Windows, front_end: FrontEnd, channel: int) -> None:
        self.windows, self.front_end, self.channel = windows, front_end, channel
        self._segment, self._frame = windows.table["segment"].to_numpy(), windows.table["frame"].to_numpy()
        self._cache: dict[int, Samples] = {}
        self._cached_bytes = 0

    def shuffled(self, rows: Ints, noise: float, rng: np.random.Generator) -> Iterator[tuple[int, Samples]]:
        """An epoch: each of the rows with its features, at a fresh shift. A row may be listed repeatedly."""

        def windows() -> Iterator[tuple[int, Samples]]:
            groups = self._by_segment(rows)
            for index in rng.permutation(len(groups)):
                features = self._features(self._segment[groups[index][0]], noise, rng)
                for row in groups[index].tolist():
                    yield row, self._cut(features, row, rng.choice(SHIFTS[self.windows.allowed[row]]))

        return shuffle_buffer(windows(), SHUFFLE_BUFFER, rng)

    def in_order(self) -> Iterator[tuple[int, Samples]]:
        """Every row with its features, shifted as little as its label permits."""
        for group in self._by_segment(np.arange(len(self._segment))):
            features = self._features(self._segment[group[0]])
            for row in group.tolist():
                yield row, self._cut(features, row, min(SHIFTS[self.windows.allowed[row]], key=abs))

    def _by_segment(self, rows: Ints) -> list[Ints]:
        return [rows[members] for members in pd.Series(rows).groupby(self._segment[rows]).indices.values()]

    def _cut(self, features: Samples, row: int, shift: int) -> Samples:
        # A copy, or each window in the buffer would keep its whole segment alive.
        return features[self._frame[row] + shift :][:FRAMES].copy()

    def _features(self, index: int, noise: float = 0.0, rng: np.random.Generator | None = None) -> Samples:
        if not noise and index in self._cache:
            return self._cache[index]
        path, stretch, first, last = self.windows.segments[index]
        with Recording(path, channel=self.channel) as recording:
            samples = recording.read(stretch, first, last, RATE)
        if noise and rng:
            return self.front_end.features(samples + noise * rng.standard_normal(len(samples), np.float32))
        features = self.front_end.features(samples)
        if self._cached_bytes + features.nbytes <= CACHE_BYTES:
            self._cache[index] = features
            self._cached_bytes += features.nbytes
        return features


def shuffle_buffer(items: Iterable[Item], size: int, rng: np.random.Generator) -> Iterator[Item]:
    """Hold `size` items, and pass on a random one whenever another arrives."""
    stream = iter(items)
    buffer = list(islice(stream, size))
    for item in stream:
        index = rng.integers(size)
        yield buffer[index]
        buffer[index] = item
    yield from (buffer[index] for index in rng.permutation(len(buffer)))


def batched(windows: Iterator[tuple[int, Samples]], size: int) -> Iterator[tuple[Ints, Samples]]:
    while batch := list(islice(windows, size)):
        rows, features = zip(*batch, strict=True)
        yield np.array(rows), np.stack(features)
