"""One pass over recordings: cut them into segments, decode and score those, and gather the results.

Every worker imports this module, so it needs no table library.
"""

import math
import os
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from tqdm import tqdm

from calldensity.advice import option
from calldensity.arrays import Array, Floats, Ints
from calldensity.audio import Header, Record, Recording, find_audio, read_header
from calldensity.audio.decode import Samples
from calldensity.choices import check_whole
from calldensity.detectors import plugins
from calldensity.detectors.plugins import EVENT_COLUMNS, SEGMENT_S, Detector, Embedded, Scored, Spec
from calldensity.workers import one_ahead, spread

# Sixteen segments at 10 kHz, and three at 48 kHz.
SAMPLES_A_TASK = 12_000_000
# Resampling passes about this share of the frequencies below the Nyquist limit untouched.
CLEAN_BANDWIDTH = 0.9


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
    segments: list[Segment]


Rows: TypeAlias = dict[str, dict[str, Array]]
"""A segment's share of a run's tables, column by column. A species is its number."""


class _UnusableError(Exception):
    """A fault that costs only its recording."""


def score_portion(detector: Detector, channel: int | None, portion: Portion) -> list[Rows] | str:
    """The rows, or why the recording cannot be used. A lost disk or a faulty detector is raised."""

    def decoded() -> Generator[tuple[Header, Segment, Samples]]:
        try:
            with Recording(portion.path, channel=channel) as sound:
                for one in portion.segments:
                    yield sound.header, one, sound.read(one.stretch, one.first, one.last, detector.spec.rate)
        except ValueError as error:
            raise _UnusableError(error) from None

    try:
        # Such a detector runs in few processes, whose other cores or GPU would wait for the decoding.
        with closing(one_ahead(decoded()) if hasattr(detector, "workers_for") else decoded()) as audio:
            return [_score_segment(detector, portion.path, *part) for part in audio]
    except _UnusableError as error:
        return str(error)


def _score_segment(
    detector: Detector, path: Path, header: Header, segment: Segment, samples: Samples
) -> Rows:
    spec, offset = detector.spec, segment.stretch.offset
    windows = segment.windows(spec)
    where = f"{path} at {offset + segment.starts[0] / spec.rate:g} s"
    try:
        answer = detector.score(samples, windows - segment.first)
    except Exception as error:
        error.add_note(f"The detector {spec.name} failed on {where}.")
        raise
    events = answer.events if isinstance(answer, Scored) else np.empty(0)
    embeddings = np.asarray(answer.embeddings if isinstance(answer, Embedded) else [], np.float32)
    scores = np.asarray(answer.scores if isinstance(answer, Scored | Embedded) else answer, dtype=float)
    shape = (len(windows), len(spec.species))
    if scores.shape != shape and not (shape[1] == 1 and scores.shape == shape[:1]):
        raise ValueError(
            f"The detector {spec.name} returned scores of shape {scores.shape} for {shape[0]} windows "
            f"and {shape[1]} species. It needs a row a window and a column a species."
        )
    if not (np.isfinite(scores).all() and np.isfinite(embeddings).all()):
        raise _UnusableError(f"The detector {spec.name} gave a NaN or infinite score for {where}.")
    if spec.embeddings and not (embeddings.size and embeddings.shape[:-1] == shape[:1]):
        raise ValueError(f"The detector {spec.name} needs to give each window one row of embeddings.")

    def times(starts: Floats) -> Array:
        return np.array([utc and utc.replace(tzinfo=None) for utc in map(header.time_at, starts)], "M8[us]")

    owned = np.array([segment.starts[0], segment.owns_until]) / spec.rate
    events = np.array(events, dtype=float).reshape(-1, len(EVENT_COLUMNS))
    events[:, :2] = (offset + np.clip(events[:, :2] + segment.first / spec.rate, *owned)).round(9)
    events, scores = events[events[:, 1] > events[:, 0]], scores.reshape(shape)
    start, end = (offset + windows.T / spec.rate).round(9)
    at, species = np.nonzero(scores >= (-np.inf if spec.cutoff is None else spec.cutoff))
    listed = {"start": start[at], "end": end[at], "species": species, "score": scores[at, species]}
    return {
        "scores": listed | {"time": times(start)[at]},
        "events": dict(zip(EVENT_COLUMNS, events.T, strict=True), time=times(events[:, 0])),
        "embeddings": {"start": start, "end": end, "embedding": embeddings} if spec.embeddings else {},
    }


class Outcome(NamedTuple):
    """What became of a recording. Only a scored one has a duration, because only it is effort.

    `unscored` is its seconds that no window covers, and `window` those of its longest one.
    """

    file: str
    status: Literal["scored", "failed", "too short"]
    error: str | None = None
    duration: float = 0.0
    unscored: float = 0.0
    window: float = 0.0


class Job:
    """A detector, the `files` under a `root` by their path within it, and where the work is to be done."""

    def __init__(
        self,
        detector: Detector | str,
        audio: str | os.PathLike[str],
        channel: int | None,
        workers: int | None,
        scheduler: str | None,
        progress: bool,
    ) -> None:
        if workers is not None and scheduler is not None:
            raise ValueError("Give workers or a scheduler, not both: a cluster has its own workers.")
        check_whole(workers=workers)
        self.detector = plugins.get(detector) if isinstance(detector, str) else plugins.as_detector(detector)
        self.workers, self.scheduler, self.progress = workers, scheduler, progress
        self.spec = self.detector.spec
        self.channel = self.spec.channel if channel is None else channel
        source = Path(audio).expanduser().absolute()
        self.root = source if source.is_dir() else source.parent
        self.files = {path.relative_to(self.root).as_posix(): path for path in find_audio(source)}
        if not self.files:
            raise ValueError(f"There are no WAV, FLAC, OGG or MP3 files in {source}.")

    def start(self, done: Collection[str] = ()) -> Generator[tuple[Outcome, list[Rows]]]:
        """Each other recording's results. Settings that do not suit the audio fail here, before any work."""
        spec, plans, segments, rates, lacking = self.spec, list[Outcome](), 0, {}, {}
        files = {file: path for file, path in self.files.items() if file not in done}
        for file, path in tqdm(files.items(), "Checking", unit=" files", delay=1, disable=not self.progress):
            try:
                header = read_header(path)
            except (ValueError, OSError) as error:
                plans.append(Outcome(_printable(file), "failed", _printable(str(error))))
                continue
            if spec.cutoff is not None and len(header.stretches) > 1:
                raise ValueError(
                    f"{file} has gaps between its records, so all its windows must be listed. Name the "
                    "species to keep, and give no cutoff."
                )
            if self.channel not in (None, *range(1, header.channels + 1)):
                lacking[file] = header.channels
            rates[file], planned = header.rate, list(plan_segments(header, spec))
            plans.append(_expected(file, path, header, planned, spec))
            segments += len(planned)
        _require_band(spec, rates)
        if short := list(lacking):
            raise ValueError(
                f"There is no channel {self.channel} in {_some(short, rates)}, which has "
                f"{lacking[short[0]]}. Channels count from 1."
            )
        return self._outcomes(plans, segments)

    def _outcomes(self, plans: list[Outcome], segments: int) -> Generator[tuple[Outcome, list[Rows]]]:
        """A fault anywhere in a recording leaves all of it out."""
        yield from ((plan, []) for plan in plans if plan.error)
        if not segments:
            return
        usable = {plan.file: plan for plan in plans if not plan.error}
        a_task = min(16, max(1, SAMPLES_A_TASK // self.spec.samples(max(SEGMENT_S, self.spec.window))))
        score = partial(score_portion, self.detector, self.channel)
        answers = spread(
            ((score, portions) for portions in self._tasks(usable, a_task)),
            math.ceil(segments / a_task),
            workers=self.workers,
            cluster=self.scheduler,
            most_workers=getattr(self.detector, "workers_for", None),
            owner=lambda portion: portion.file,
        )
        with (
            tqdm(desc="Scoring", total=segments, unit=" segments", disable=not self.progress) as bar,
            closing(answers),
        ):
            for file, own in groupby(answers, lambda answer: answer[0].file):
                rows, error = [], None
                for portion, result in own:
                    bar.update(len(portion.segments))
                    if isinstance(result, list):
                        rows += result
                    else:
                        error = error or result or f"Every worker that scored {portion.path} died."
                yield (Outcome(file, "failed", error), []) if error else (usable[file], rows)

    def _tasks(self, files: Collection[str], size: int) -> Iterator[list[Portion]]:
        """Equal amounts of work: long recordings are split, and short ones share a task."""
        # An archive's headers would not all fit in memory, so each is read again in its turn.
        segments = ((f, one) for f in files for one in plan_segments(read_header(self.files[f]), self.spec))
        while task := list(islice(segments, size)):
            yield [
                Portion(f, self.files[f], [one for _, one in own]) for f, own in groupby(task, itemgetter(0))
            ]


def _expected(file: str, path: Path, header: Header, segments: list[Segment], spec: Spec) -> Outcome:
    if not segments:
        longest, least = max(stretch.duration for stretch in header.stretches), spec.shortest or spec.window
        return Outcome(
            file, "too short", f"{path} has {longest:g} s of unbroken audio; {spec.name} needs {least:g} s."
        )
    unscored = header.duration - sum(one.owns_until - one.starts[0] for one in segments) / spec.rate
    window = min(spec.samples(spec.window), max(one.last - one.starts[0] for one in segments)) / spec.rate
    return Outcome(file, "scored", None, header.duration, max(0.0, round(unscored, 3)), round(window, 8))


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
