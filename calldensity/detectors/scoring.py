"""One pass over recordings: cut them into segments, decode and score those, and gather the results.

Every worker imports this module, so it needs no table library.
"""

import math
import os
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from calldensity.advice import option
from calldensity.arrays import Floats, Ints
from calldensity.audio import Header, Record, Recording, find_audio, read_header
from calldensity.audio.decode import Samples
from calldensity.detectors.plugins import EVENT_COLUMNS, SEGMENT_S, Detector, Embedded, Scored, Spec
from calldensity.workers import one_ahead, spread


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


class Portion(NamedTuple):
    """Consecutive segments of one recording."""

    file: str
    path: Path
    channel: int | None
    segments: tuple[Segment, ...]
    ends_file: bool


class ScoredRows(NamedTuple):
    """Results. Start and end are seconds into the file; time is Unix time, NaN where unknown."""

    windows: Floats  # start, end, time
    listed: Ints  # the number of each window's scores that are kept
    species: NDArray[np.int32]  # of each of those
    scores: Floats
    embeddings: Samples  # with no columns, unless they are kept
    events: Floats  # EVENT_COLUMNS, then time
    seconds: float


# A portion gives its rows, or the reason why its recording cannot be used.
PortionResult: TypeAlias = ScoredRows | str


def score_portion(detector: Detector, portion: Portion) -> PortionResult:
    """Bad audio, or a score that is no number, is a result. A lost disk or a faulty detector is raised."""
    try:
        recording = Recording(portion.path, channel=portion.channel)
    except ValueError as error:
        return str(error)
    parts = []
    audio = (recording.read(s.stretch, s.first, s.last, detector.spec.rate) for s in portion.segments)
    # Such a detector runs in few processes, whose other cores or GPU would wait for the decoding.
    if hasattr(detector, "workers_for"):
        audio = one_ahead(audio)
    with recording, closing(audio):
        for segment in portion.segments:
            try:
                samples = next(audio)
            except ValueError as error:
                return str(error)
            if isinstance(rows := _score_segment(detector, recording, segment, samples), str):
                return rows
            parts.append(rows)
    return join_rows(parts)


def join_rows(parts: list[ScoredRows]) -> ScoredRows:
    if len(parts) == 1:
        return parts[0]
    *arrays, seconds = zip(*parts, strict=True)
    return ScoredRows._make([*map(np.concatenate, arrays), sum(seconds)])


def _score_segment(
    detector: Detector, recording: Recording, segment: Segment, samples: Samples
) -> PortionResult:
    spec, offset = detector.spec, segment.stretch.offset
    windows = segment.windows(spec)
    where = f"{recording.path} at {offset + segment.starts[0] / spec.rate:g} s"
    try:
        answer = detector.score(samples, windows - segment.first)
    except Exception as error:
        error.add_note(f"The detector {spec.name} failed on {where}.")
        raise
    events = answer.events if isinstance(answer, Scored) else np.empty(0)
    embeddings = answer.embeddings if isinstance(answer, Embedded) else np.empty((len(windows), 0))
    scores = np.asarray(answer.scores if isinstance(answer, Scored | Embedded) else answer, dtype=float)
    shape = (len(windows), len(spec.species))
    if scores.shape != shape and not (shape[1] == 1 and scores.shape == shape[:1]):
        raise ValueError(
            f"The detector {spec.name} returned scores of shape {scores.shape} for {shape[0]} windows "
            f"and {shape[1]} species. It needs a row a window and a column a species."
        )
    if not (np.isfinite(scores).all() and np.isfinite(embeddings).all()):
        return f"The detector {spec.name} gave a NaN or infinite score for {where}."
    if spec.embeddings and not (embeddings.size and embeddings.shape[:-1] == shape[:1]):
        raise ValueError(f"The detector {spec.name} needs to give each window one row of embeddings.")
    scores = scores.reshape(shape)
    kept = scores >= (-np.inf if spec.cutoff is None else spec.cutoff)

    owned = np.array([segment.starts[0], segment.owns_until]) / spec.rate
    events = np.array(events, dtype=float).reshape(-1, len(EVENT_COLUMNS))
    events[:, :2] = (offset + np.clip(events[:, :2] + segment.first / spec.rate, *owned)).round(9)
    events = events[events[:, 1] > events[:, 0]]
    bounds = (offset + windows / spec.rate).round(9)
    return ScoredRows(
        np.column_stack([bounds, _unix_times(recording, bounds[:, 0])]),
        kept.sum(axis=1),
        kept.nonzero()[1].astype(np.int32),
        scores[kept],
        np.asarray(embeddings, np.float32),
        np.column_stack([events, _unix_times(recording, events[:, 0])]),
        float(owned[1] - owned[0]),
    )


def _unix_times(recording: Recording, offsets: Floats) -> Floats:
    times = map(recording.header.time_at, offsets.tolist())
    return np.array([time.timestamp() if time else np.nan for time in times])


# Sixteen segments at 10 kHz, and three at 48 kHz.
SAMPLES_A_TASK = 12_000_000
# Resampling passes about this share of the frequencies below the Nyquist limit untouched.
CLEAN_BANDWIDTH = 0.9


class RecordingOutcome(NamedTuple):
    """What became of a recording. Only a scored one has a duration, because only it is effort."""

    file: str
    status: Literal["scored", "failed", "too short"]
    error: str | None = None
    duration: float = 0.0
    rows: ScoredRows | None = None


def locate(audio: str | os.PathLike[str]) -> tuple[Path, dict[str, Path]]:
    """The audio folder, and its recordings by their path within it."""
    source = Path(audio).expanduser().absolute()
    paths = find_audio(source)
    if not paths:
        raise ValueError(f"There are no WAV, FLAC, OGG or MP3 files in {source}.")
    root = source if source.is_dir() else source.parent
    return root, {path.relative_to(root).as_posix(): path for path in paths}


class Job:
    """Reads every header first, so that settings that do not suit the audio fail before any work."""

    def __init__(
        self, detector: Detector, files: dict[str, Path], *, channel: int | None, progress: bool
    ) -> None:
        self.detector, self.files, self.channel, self.progress = detector, files, channel, progress
        self.durations: dict[str, float] = {}
        self.left_out: list[RecordingOutcome] = []
        self.segments = 0
        spec = detector.spec
        self.a_task = min(16, max(1, SAMPLES_A_TASK // spec.samples(max(SEGMENT_S, spec.window))))
        rates, channels = {}, {}
        for file, path in tqdm(files.items(), "Checking", unit=" files", delay=1, disable=not progress):
            try:
                header = read_header(path)
            except (ValueError, OSError) as error:
                self.left_out.append(RecordingOutcome(_printable(file), "failed", _printable(str(error))))
                continue
            rates[file], channels[file] = header.rate, header.channels
            if spec.cutoff is not None and len(header.stretches) > 1:
                raise ValueError(
                    f"{file} has gaps between its records, so all its windows must be listed. Name the "
                    "species to keep, and give no cutoff."
                )
            if count := sum(1 for _ in plan_segments(header, spec)):
                self.durations[file] = header.duration
                self.segments += count
            else:
                self.left_out.append(RecordingOutcome(file, "too short", _too_short(path, header, spec)))
        _require_band(spec, rates)
        if lacking := [
            file for file, count in channels.items() if channel not in (None, *range(1, count + 1))
        ]:
            raise ValueError(
                f"There is no channel {channel} in {_some(lacking, channels)}, which has "
                f"{channels[lacking[0]]}. Channels count from 1."
            )

    def outcomes(self, *, workers: int | None, scheduler: str | None) -> Generator[RecordingOutcome]:
        """Yield each recording once all of it is scored. A fault anywhere in it leaves all of it out."""
        yield from self.left_out
        if not self.segments:
            return
        score = partial(score_portion, self.detector)
        answers = spread(
            ((score, portions) for portions in self._tasks()),
            math.ceil(self.segments / self.a_task),
            workers=workers,
            cluster=scheduler,
            most_workers=getattr(self.detector, "workers_for", None),
            owner=lambda portion: portion.file,
        )
        bar = tqdm(desc="Scoring", total=self.segments, unit=" segments", disable=not self.progress)
        parts: list[ScoredRows] = []
        errors: list[str] = []
        with bar, closing(answers):
            for portion, result in answers:
                bar.update(len(portion.segments))
                if result is None:
                    errors.append(f"Every worker that scored {portion.path} died.")
                elif isinstance(result, str):
                    errors.append(result)
                else:
                    parts.append(result)
                if portion.ends_file:
                    if errors:
                        yield RecordingOutcome(portion.file, "failed", errors[0])
                    else:
                        yield RecordingOutcome(
                            portion.file, "scored", None, self.durations[portion.file], join_rows(parts)
                        )
                    parts, errors = [], []

    def _tasks(self) -> Iterator[list[Portion]]:
        """Equal amounts of work: long recordings are split, and short ones share a task."""
        task: list[Portion] = []
        room = self.a_task
        for file in self.durations:
            # An archive's headers would not all fit in memory, so each is read again in its turn.
            segments = tuple(plan_segments(read_header(self.files[file]), self.detector.spec))
            while segments:
                taken, segments = segments[:room], segments[room:]
                task.append(Portion(file, self.files[file], self.channel, taken, ends_file=not segments))
                room -= len(taken)
                if not room:
                    yield task
                    task, room = [], self.a_task
        if task:
            yield task


def _require_band(spec: Spec, rates: dict[str, int]) -> None:
    if spec.band is None:
        return
    low, high = spec.band
    narrow = sorted((file for file, rate in rates.items() if rate / 2 < high), key=rates.__getitem__)
    if not narrow:
        return
    limit = rates[narrow[0]] / 2
    top = math.floor(CLEAN_BANDWIDTH * limit)
    bottom = low if low <= top / 2 else math.ceil(top / 6)
    raise ValueError(
        f"The {spec.name} detector listens at {low:g}-{high:g} Hz, but the audio stops at {limit:g} Hz in "
        f"{_some(narrow, rates)}. Use {option(band=(int(bottom), top))}."
    )


def _printable(text: str) -> str:
    """A file name that is not UTF-8 cannot be opened by the decoder, nor stored as it is."""
    return text.encode(errors="backslashreplace").decode()


def _some(files: list[str], among: Collection[str]) -> str:
    return files[0] if len(among) == 1 else f"{len(files):,} of {len(among):,} recordings, such as {files[0]}"


def _too_short(path: Path, header: Header, spec: Spec) -> str:
    longest = max(stretch.duration for stretch in header.stretches)
    return (
        f"{path} has {longest:g} s of unbroken audio; {spec.name} needs {spec.shortest or spec.window:g} s."
    )
