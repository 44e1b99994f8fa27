"""Laying windows over a recording, and grouping them into the segments that a detector sees."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calldensity.arrays import Ints
from calldensity.audio import Header, Record
from calldensity.detectors.protocol import SEGMENT_S, Spec


class Segment(NamedTuple):
    """Audio for one call of the detector. Positions are samples into the stretch, at the detector's rate."""

    stretch: Record
    first: int
    last: int
    starts: range
    # No other segment answers for the audio from its first window up to here.
    owns_until: int

    def windows(self, spec: Spec) -> Ints:
        starts = np.array(self.starts)
        return np.column_stack([starts, np.minimum(starts + spec.samples(spec.window), self.last)])


def plan_segments(header: Header, spec: Spec) -> Iterator[Segment]:
    """Every segment of a recording, in order.

    The grid of windows starts afresh after each duty-cycle gap. What is left after the last whole window
    is one short window, if the detector can score so little. The last segment reaches back to be of full
    length, so that short window is judged against as much background as any other.
    """
    window, hop = spec.samples(spec.window), spec.samples(spec.hop)
    span = max(window, spec.samples(SEGMENT_S))
    shortest = max(1, spec.samples(spec.shortest or spec.window))
    for stretch in header.stretches:
        length = round(stretch.duration * header.rate) * spec.rate // header.rate
        count = max(0, (length - window) // hop + 1)
        covered = (count - 1) * hop + window if count else 0
        if covered < length and length - count * hop >= shortest:
            count, covered = count + 1, length
        starts = range(0, count * hop, hop)
        while starts:
            last = min(starts[0] + span, length)
            fit = len(starts) if last == length else (span - window) // hop + 1
            taken, starts = starts[:fit], starts[fit:]
            yield Segment(stretch, max(0, last - span), last, taken, starts[0] if starts else covered)
