"""Laying windows over the labels of some unbroken audio, each with the shifts that keep its label true."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from calldensity.arrays import Bools, Ints
from calldensity.detectors.humpback.front_end import FRAMES, RATE, FrontEnd

JITTER = 16
SHIFTS = np.arange(-JITTER, JITTER + 1)
# A window that holds less of a call than this, and under half of it, is neither a call nor a non-call.
ENOUGH_OF_A_CALL = RATE // 4
ON_THE_GRID = -1


class Laid(NamedTuple):
    """`span` is the label that a window was laid for, or ON_THE_GRID. `allowed` is (windows, SHIFTS)."""

    frame: Ints
    call: Bools
    span: Ints
    allowed: Bools


def joined(parts: list[Laid]) -> Laid:
    none = np.empty(0, np.int64)
    empty = Laid(none, np.empty(0, bool), none, np.empty((0, len(SHIFTS)), bool))
    return Laid(*map(np.concatenate, zip(empty, *parts, strict=True)))


class Stretch:
    """`bounds` are the labels' first and end samples, and `kind` is as in `Labels`."""

    def __init__(
        self, bounds: Ints, kind: Any, length: int, front_end: FrontEnd, left_out: Counter[str]
    ) -> None:
        self.bounds, self.kind, self.left_out = bounds, kind, left_out
        self.hop, self.context = front_end.hop, front_end.context
        self.last_frame = (length - self.context) // self.hop
        self.calls = _Spans(bounds[kind == "call"])
        # An annotation says where in a clip its call is, and so stands in for the clip's yes.
        self.explained = (kind == "yes") & self.calls.meet(bounds[:, 0], bounds[:, 1])
        self.doubted = _Spans(bounds[np.isin(kind, ["yes", "unsure"]) & ~self.explained])
        self.cores = _Spans(_cores(bounds[kind == "call"]))

    def lay(self, spans: Ints) -> Laid:
        """`spans` are the labels' numbers."""
        labelled = np.isin(self.kind, ["call", "yes", "no"]) & ~self.explained
        audits = _merged(self.bounds[self.kind == "audited"])
        short = sum(end - start < self.context for start, end in audits)
        self.left_out["in audio shorter than a context"] += short + (self.last_frame < 0) * int(
            labelled.sum()
        )
        if self.last_frame < 0:
            return joined([])
        parts = [self._grid(start, end) for start, end in audits]
        on_grid = np.sort(np.concatenate([[], *(part.frame[part.call] for part in parts)])) * self.hop
        for (start, end), kind, span in zip(
            self.bounds[labelled], self.kind[labelled], spans[labelled], strict=True
        ):
            middle = (start + end) / 2
            held = np.searchsorted(on_grid, [middle - self.context, middle])
            if kind != "call" or held[0] == held[1]:
                parts.append(self._around(start, end, kind, span))
                self.left_out["non-calls too close to a possible call"] += not len(parts[-1].frame)
        return joined(parts)

    def _grid(self, start: int, end: int) -> Laid:
        """The paper's non-overlapping windows, labelled by the calls that they hold."""
        frame = np.arange(-(-start // self.hop), (end - self.context) // self.hop + 1, FRAMES)
        first, last = self._shifted(frame)
        holds = self.cores.meet(first, last)
        clear = (
            ~self.calls.meet(first, last) & ~self.doubted.meet(first, last) & (first >= start) & (last <= end)
        )
        call = holds[:, JITTER] | (~clear[:, JITTER] & (holds.sum(axis=1) > clear.sum(axis=1)))
        return self._keep(frame, call, ON_THE_GRID, np.where(call[:, None], holds, clear))

    def _around(self, start: int, end: int, kind: str, span: int) -> Laid:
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
            allowed = _Spans(reachable + np.array([0, 1])).meet(first, last)
        elif kind == "no":
            before = self.doubted.meet(first + self.hop, np.full_like(first, start))
            after = self.doubted.meet(np.full_like(last, end), last - self.hop)
            allowed &= ~(self.calls.meet(first, last) | before | after)
        return self._keep(frame, np.full(count, kind != "no"), span, allowed)

    def _shifted(self, frame: Ints) -> tuple[Ints, Ints]:
        first = (frame[:, None] + SHIFTS) * self.hop
        return first, first + self.context

    def _keep(self, frame: Ints, call: Bools, span: int, allowed: Bools) -> Laid:
        shifted = frame[:, None] + SHIFTS
        allowed = allowed & (shifted >= 0) & (shifted <= self.last_frame)
        kept = allowed.any(axis=1)
        return Laid(frame[kept], call[kept], np.full(kept.sum(), span), allowed[kept])


class _Spans:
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
