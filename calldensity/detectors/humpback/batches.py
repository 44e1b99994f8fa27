"""The input pipeline: segments through the front end, jittered windows, the shuffle buffer, batches."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np
import pandas as pd

from calldensity.arrays import Ints
from calldensity.audio import Recording
from calldensity.audio.decode import Samples
from calldensity.detectors.humpback.front_end import FRAMES, RATE, FrontEnd
from calldensity.detectors.humpback.laying import SHIFTS
from calldensity.detectors.humpback.windows import Windows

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
