"""What a worker does: decode a piece of a recording and score it."""

import pickle
import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from calldensity.arrays import Floats
from calldensity.audio import Recording
from calldensity.audio.decode import Samples
from calldensity.detectors.protocol import EVENT_COLUMNS, Detector, Scored
from calldensity.detectors.segments import Segment


class Piece(NamedTuple):
    """Consecutive segments of one recording."""

    file: str
    path: Path
    channel: int
    segments: tuple[Segment, ...]
    ends_file: bool


class Rows(NamedTuple):
    """Results. Start and end are seconds into the file; time is Unix time, NaN where unknown."""

    windows: Floats  # start, end, time, then a score for each species
    events: Floats  # EVENT_COLUMNS, then time
    seconds: float


# A piece gives its rows, or the reason why its recording cannot be used.
Result: TypeAlias = Rows | str

_held = threading.local()


def score_pickled(pickled: bytes, pieces: list[Piece]) -> list[Result]:
    """Score with this thread's own copy of the detector, since a model need not be thread-safe."""
    if getattr(_held, "pickled", None) != pickled:
        _held.detector = pickle.loads(pickled)
        _held.pickled = pickled
    return [score_piece(_held.detector, piece) for piece in pieces]


def score_piece(detector: Detector, piece: Piece) -> Result:
    """Bad audio is a result. A lost disk or a faulty detector is raised, as it would spoil every file."""
    try:
        recording = Recording(piece.path, channel=piece.channel)
    except ValueError as error:
        return str(error)
    parts = []
    audio = (recording.read(s.stretch, s.first, s.last, detector.spec.rate) for s in piece.segments)
    # Such a detector runs in few processes, whose other cores or GPU would wait for the decoding.
    if hasattr(detector, "workers_for"):
        audio = _one_ahead(audio)
    with recording, closing(audio):
        for segment in piece.segments:
            try:
                samples = next(audio)
            except ValueError as error:
                return str(error)
            parts.append(_score_segment(detector, recording, segment, samples))
    return join_rows(parts)


def _one_ahead(audio: Generator[Samples, None, None]) -> Generator[Samples, None, None]:
    """Decode the next segment on another thread while this one is scored."""
    with ThreadPoolExecutor(1) as decoder:
        coming = decoder.submit(next, audio, None)
        while (samples := coming.result()) is not None:
            coming = decoder.submit(next, audio, None)
            yield samples


def join_rows(parts: list[Rows]) -> Rows:
    windows, events, seconds = zip(*parts, strict=True)
    return Rows(np.concatenate(windows), np.concatenate(events), sum(seconds))


def _score_segment(detector: Detector, recording: Recording, segment: Segment, samples: Samples) -> Rows:
    spec, offset = detector.spec, segment.stretch.offset
    windows = segment.windows(spec)
    where = f"{recording.path} at {offset + segment.starts[0] / spec.rate:g} s"
    try:
        answer = detector.score(samples, windows - segment.first)
    except Exception as error:
        error.add_note(f"The detector {spec.name} failed on {where}.")
        raise
    scores, events = answer if isinstance(answer, Scored) else (answer, np.empty(0))
    scores = np.asarray(scores, dtype=float)
    shape = (len(windows), len(spec.species))
    if scores.shape != shape and not (shape[1] == 1 and scores.shape == shape[:1]):
        raise ValueError(
            f"The detector {spec.name} returned scores of shape {scores.shape} for {shape[0]} windows "
            f"and {shape[1]} species. It needs a row a window and a column a species."
        )
    if not np.isfinite(scores).all():
        raise ValueError(f"The detector {spec.name} gave a NaN or infinite score for {where}.")

    owned = np.array([segment.starts[0], segment.owns_until]) / spec.rate
    events = np.array(events, dtype=float).reshape(-1, len(EVENT_COLUMNS))
    events[:, :2] = (offset + np.clip(events[:, :2] + segment.first / spec.rate, *owned)).round(9)
    events = events[events[:, 1] > events[:, 0]]
    bounds = (offset + windows / spec.rate).round(9)
    return Rows(
        np.column_stack([bounds, _unix_times(recording, bounds[:, 0]), scores]),
        np.column_stack([events, _unix_times(recording, events[:, 0])]),
        float(owned[1] - owned[0]),
    )


def _unix_times(recording: Recording, offsets: Floats) -> Floats:
    times = map(recording.header.time_at, offsets.tolist())
    return np.array([time.timestamp() if time else np.nan for time in times])
