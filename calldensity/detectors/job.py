"""One pass over a set of recordings: check them, cut them into tasks, and gather each one's results."""

import math
import os
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from tqdm import tqdm

from calldensity.audio import Header, find_audio, read_header
from calldensity.detectors.pools import Task, execute
from calldensity.detectors.protocol import Detector, Spec
from calldensity.detectors.segments import plan_segments
from calldensity.detectors.work import Piece, Rows, join_rows

SEGMENTS_A_TASK = 16
# Resampling passes about this share of the frequencies below the Nyquist limit untouched.
CLEAN_BANDWIDTH = 0.9


class Outcome(NamedTuple):
    """What became of a recording. Only a scored one has a duration, because only it is effort."""

    file: str
    status: Literal["scored", "failed", "too short"]
    error: str | None = None
    duration: float = 0.0
    rows: Rows | None = None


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

    def __init__(self, detector: Detector, files: dict[str, Path], *, channel: int, progress: bool) -> None:
        self.detector, self.files, self.channel, self.progress = detector, files, channel, progress
        self.durations: dict[str, float] = {}
        self.left_out: list[Outcome] = []
        self.segments = 0
        spec = detector.spec
        rates, channels = {}, {}
        for file, path in tqdm(files.items(), "Checking", unit=" files", delay=1, disable=not progress):
            try:
                header = read_header(path)
            except (ValueError, OSError) as error:
                self.left_out.append(Outcome(_printable(file), "failed", _printable(str(error))))
                continue
            rates[file], channels[file] = header.rate, header.channels
            if count := sum(1 for _ in plan_segments(header, spec)):
                self.durations[file] = header.duration
                self.segments += count
            else:
                self.left_out.append(Outcome(file, "too short", _too_short(path, header, spec)))
        _require_band(spec, rates)
        if lacking := [file for file, count in channels.items() if not 1 <= channel <= count]:
            raise ValueError(
                f"There is no channel {channel} in {_some(lacking, channels)}, which has "
                f"{channels[lacking[0]]}. Channels count from 1."
            )

    def outcomes(self, *, workers: int | None, scheduler: str | None) -> Generator[Outcome]:
        """Yield each recording once all of it is scored. A fault anywhere in it leaves all of it out."""
        yield from self.left_out
        if not self.segments:
            return
        share = min(1.0, SEGMENTS_A_TASK / self.segments)
        answers = execute(self.detector, self._tasks(), share=share, workers=workers, scheduler=scheduler)
        bar = tqdm(desc="Scoring", total=self.segments, unit=" segments", disable=not self.progress)
        parts: list[Rows] = []
        errors: list[str] = []
        with bar, closing(answers):
            for piece, result in answers:
                bar.update(len(piece.segments))
                if isinstance(result, str):
                    errors.append(result)
                else:
                    parts.append(result)
                if piece.ends_file:
                    if errors:
                        yield Outcome(piece.file, "failed", errors[0])
                    else:
                        yield Outcome(
                            piece.file, "scored", None, self.durations[piece.file], join_rows(parts)
                        )
                    parts, errors = [], []

    def _tasks(self) -> Iterator[Task]:
        """Equal amounts of work: long recordings are split, and short ones share a task."""
        task: Task = []
        room = SEGMENTS_A_TASK
        for file in self.durations:
            # An archive's headers would not all fit in memory, so each is read again in its turn.
            segments = tuple(plan_segments(read_header(self.files[file]), self.detector.spec))
            while segments:
                taken, segments = segments[:room], segments[room:]
                task.append(Piece(file, self.files[file], self.channel, taken, ends_file=not segments))
                room -= len(taken)
                if not room:
                    yield task
                    task, room = [], SEGMENTS_A_TASK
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
        f"{_some(narrow, rates)}. Use band=({bottom:g}, {top}), "
        f"or --band {bottom:g} {top} on the command line."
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
