"""Running a detector, into memory or a folder that stays consistent wherever a run is killed.

A recording is done when a part in ``scores/`` holds it. That part lists its recordings in its own metadata
and appears by one rename, so there is no second record that could disagree with it.
"""

import csv
import json
import logging
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from calldensity.advice import option
from calldensity.arrays import Floats
from calldensity.choices import check_whole
from calldensity.detectors.plugins import EVENT_COLUMNS, Detector, Spec, get
from calldensity.detectors.scoring import Job, RecordingOutcome, ScoredRows, join_rows, locate
from calldensity.files import locked, replacing, write_durably

MANIFEST = "calldensity-run.json"
CONTENTS = ("scores", "events", "embeddings", "raven", "recordings.parquet")
MOST_PENDING_NUMBERS = 4_000_000
FINGERPRINT_BYTES = 2**16
RECORDINGS = pa.schema(
    {
        "file": pa.string(),
        "duration": pa.float64(),
        "unscored": pa.float64(),
        "status": pa.string(),
        "error": pa.string(),
    }
)
RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Score"),
)
ROWS_AT_ONCE = 2**16
EMBEDDINGS_AT_ONCE = 256
MOST_SHOWN = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Run:
    """The folder that `detect` wrote. Give ``folder`` to `read_scores`, or to `Run` to open it again."""

    folder: Path
    newly_scored: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder).expanduser())

    def recordings(self) -> pd.DataFrame:
        """What became of each recording.

        Returns
        -------
        DataFrame
            ``file``, ``duration`` and ``unscored`` (seconds), ``status`` and ``error``.
        """
        return pd.read_parquet(self.folder / "recordings.parquet")

    def scores(self) -> pd.DataFrame:
        """The scores that were kept, in memory.

        Returns
        -------
        DataFrame
            As from `run`.
        """
        return self._read("scores")

    def events(self) -> pd.DataFrame:
        """The sounds that the detector marked.

        Returns
        -------
        DataFrame
            ``file``, ``start``, ``end``, ``low`` and ``high`` (Hz), ``score`` and ``time``.
        """
        return self._read("events")

    def embeddings(self, windows: pd.DataFrame | None = None) -> pd.DataFrame:
        """The embeddings that were kept, in memory.

        Parameters
        ----------
        windows
            A table of ``file`` and ``start``, such as `Review.clips` gives. By default every window.

        Returns
        -------
        DataFrame
            A row a window, indexed by ``file`` and ``start``, in the order asked for.
        """
        import pyarrow.dataset as ds

        # A part counts once its scores are written.
        parts = [self.folder / "embeddings" / part.name for part in _parts(self.folder)]
        if not parts or not parts[0].exists():
            raise FileNotFoundError(
                f"{self.folder} holds no embeddings. Run again with {option(embeddings=True)}."
            )
        wanted = None if windows is None else _keys(windows["file"], windows["start"])
        files = (
            None if wanted is None else ds.field("file").isin(pa.array(wanted.unique("file"), pa.string()))
        )
        keys, vectors = [_keys([], [])], []
        dataset = ds.dataset(parts)
        width = dataset.schema.field("embedding").type.list_size
        for batch in dataset.to_batches(filter=files):
            found = _keys(batch["file"].to_pandas(), batch["start"].to_numpy())
            kept = slice(None) if wanted is None else found.isin(wanted)
            keys.append(found[kept])
            vectors.append(batch["embedding"].flatten().to_numpy().reshape(-1, width)[kept])
        values = np.concatenate([np.empty((0, width), np.float32), *vectors])
        table = pd.DataFrame(values, keys[0].append(keys[1:]))
        if wanted is None:
            return table.sort_index()
        if len(lost := wanted[~wanted.isin(table.index)]):
            raise ValueError(f"{self.folder} has no window at {lost[0][1]:g} s of {lost[0][0]}.")
        return table.loc[wanted]

    def _read(self, name: str) -> pd.DataFrame:
        rows = pd.read_parquet(self.folder / name)
        return rows.sort_values(["file", "start"], kind="stable", ignore_index=True)

    def __repr__(self) -> str:
        recordings = self.recordings()
        scored = recordings[recordings["status"] == "scored"]
        errors = recordings["error"].dropna().tolist()
        hours = (scored["duration"] - scored["unscored"]).sum() / 3600
        lines = [
            f"Scored {len(scored):,} of {len(recordings):,} recordings ({hours:,.2f} h) in {self.folder}"
        ]
        if earlier := len(scored) - self.newly_scored:
            lines.append(f"Already done before this run: {earlier:,}.")
        if unscored := scored["unscored"].sum():
            lines.append(f"{unscored:,.1f} s, in remainders too short to score, is left out of the effort.")
        settings = json.loads((self.folder / MANIFEST).read_bytes())["settings"]
        if (cutoff := settings.get("cutoff")) is not None:
            lines.append(f"Kept the scores from {cutoff:g} up, of {len(settings['species']):,} species.")
        elif len(settings["species"]) > 1:
            lines.append(f"Kept every score of {len(settings['species']):,} species.")
        if errors:
            lines.append(f"{len(errors):,} left out of the effort (all are listed in recordings.parquet):")
            lines += [f"  {error}" for error in errors[:MOST_SHOWN]]
        return "\n".join(lines)


def run(
    detector: Detector | str,
    audio: str | os.PathLike[str],
    *,
    channel: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Score recordings, in memory. For an archive, or for events, use `detect`.

    Parameters
    ----------
    detector
        From `get` or `from_function`, or a name.
    audio
        A recording, or a folder, which is searched with its subfolders.
    channel
        Counted from 1. By default the first, or for BirdNET the mean of all.
    workers
        The number of local processes. By default all cores are used, unless the job takes only seconds.
    scheduler
        The address of a Dask scheduler, whose workers see the audio at the same path.
    progress
        Show a progress bar.

    Returns
    -------
    pandas.DataFrame
        For `read_scores`: a row for each kept score, with ``file``, ``start``, ``end``, ``species``,
        ``score``, and the UTC ``time`` where the recording stores it. A recording that cannot be scored has
        no rows; it is logged as a warning and named in ``attrs["left_out"]``.
    """

    detector = _prepare(detector, workers, scheduler)
    channel = detector.spec.channel if channel is None else channel
    root, files = locate(audio)
    if detector.spec.embeddings:
        raise ValueError("Embeddings are kept in a folder: use detect, in place of run.")
    job = Job(detector, files, channel=channel, progress=progress)
    outcomes = list(job.outcomes(workers=workers, scheduler=scheduler))
    left_out = {outcome.file: outcome.error for outcome in outcomes if outcome.error}
    if len(left_out) == len(outcomes):
        raise _nothing_scored(list(left_out.values()))
    for error in left_out.values():
        logger.warning("Left out of the effort: %s", error)
    spec = detector.spec
    frame: pd.DataFrame = pa.concat_tables(score_tables(outcomes, spec.species)).to_pandas()
    grid = spec.grid(max(_longest(outcome.rows) for outcome in outcomes if outcome.rows))
    frame.attrs = {
        "window": grid["window"],
        "hop": grid["hop"],
        "audio": str(root),
        "complete": True,
        "rows": len(frame),
        "left_out": left_out,
        "unscored": sum(recording_row(outcome)["unscored"] for outcome in outcomes),
    }
    if spec.scientific or spec.cutoff is not None:
        # As text, because pandas copies these attributes in depth at every step.
        settings = {"species": spec.species, "scientific": spec.scientific, "cutoff": spec.cutoff}
        recordings = [recording_row(outcome) for outcome in outcomes]
        frame.attrs["run"] = json.dumps({"settings": settings, "recordings": recordings}, default=float)
    return frame


def detect(
    detector: Detector | str,
    audio: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    channel: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Run:
    """Score recordings into a folder that `read_scores` opens, in memory that does not grow with the audio.

    Calling it again goes on where it stopped: it scores new recordings, and tries again those that failed.
    It refuses other settings, and audio that has changed since it was scored.

    Parameters
    ----------
    out
        The folder for the scores, events and settings.
    detector, audio, channel, workers, scheduler, progress
        As in `run`.

    Returns
    -------
    Run
        The results in `out`, which `read_scores` also reads.
    """

    detector = _prepare(detector, workers, scheduler)
    channel = detector.spec.channel if channel is None else channel
    root, files = locate(audio)
    folder = Path(out).expanduser()
    with locked(folder):
        store = Store(folder, detector.spec, channel=channel, root=root, files=files)
        earlier = len(store.done)
        remaining = {file: path for file, path in files.items() if file not in store.done}
        job = Job(detector, remaining, channel=channel, progress=progress)
        store.begin()
        try:
            with closing(job.outcomes(workers=workers, scheduler=scheduler)) as outcomes:
                for outcome in outcomes:
                    store.add(outcome)
        finally:
            store.save()
        if not store.done:
            raise _nothing_scored([row["error"] for row in store.left_out])
        store.finish()
    return Run(folder, newly_scored=len(store.done) - earlier)


def _prepare(detector: Detector | str, workers: int | None, scheduler: str | None) -> Detector:
    if workers is not None and scheduler is not None:
        raise ValueError("Give workers or a scheduler, not both: a cluster has its own workers.")
    check_whole(workers=workers)
    if isinstance(detector, str):
        return get(detector)
    if not isinstance(detector, Detector):
        raise ValueError(
            f"{detector!r} is no detector. Wrap a function as from_function(function, rate=..., window=...)."
        )
    return detector


def _nothing_scored(errors: Sequence[str]) -> ValueError:
    if len(errors) == 1:
        return ValueError(errors[0])
    return ValueError(f"None of the {len(errors):,} recordings could be scored. The first: {errors[0]}")


class Store:
    def __init__(
        self, folder: Path, spec: Spec, *, channel: int | None, root: Path, files: dict[str, Path]
    ) -> None:
        self.folder, self.spec, self.channel, self.root, self.files = folder, spec, channel, root, files
        fields = {key: value for key, value in asdict(spec).items() if key not in ("name", "settings")}
        fields["embeddings"] = spec.embeddings or None  # as in a run that never knew of them
        # A reader of format 1 would take the listed windows for all that were analysed.
        self.format = 1 if spec.cutoff is None else 2
        self.settings = json.loads(json.dumps({**spec.settings, **fields, "channel": channel}, default=float))
        parts = _parts(folder)
        self._require_same_run(resuming=bool(parts))
        self.done = {row["file"]: row for part in parts for row in _listed_in(part)}
        self._require_same_audio()
        self.next_part = 1 + max((int(part.stem) for part in parts), default=0)
        self.left_out: list[dict[str, Any]] = []
        self.pending: list[RecordingOutcome] = []
        self.pending_numbers = 0
        self.began = self.saved = time.monotonic()

    def _require_same_run(self, *, resuming: bool) -> None:
        if not (self.folder / MANIFEST).exists():
            if taken := [name for name in CONTENTS if (self.folder / name).exists()]:
                raise FileExistsError(
                    f"{self.folder} is no run, but holds {taken[0]}. Choose another folder."
                )
            return
        manifest = json.loads((self.folder / MANIFEST).read_bytes())
        old = {"format": manifest["format"], "detector": manifest["detector"], **manifest["settings"]}
        new = {"format": self.format, "detector": self.spec.name, **self.settings}
        changed = [key for key in new | old if old.get(key) != new.get(key)]
        if changed and resuming:
            changes = "; ".join(
                f"{key} was {_brief(old.get(key))}, now {_brief(new.get(key))}" for key in changed[:3]
            )
            raise ValueError(
                f"{self.folder} was scored with other settings ({changes}). "
                "Use the same ones to resume, or choose another folder."
            )

    def _require_same_audio(self) -> None:
        """The audio may have moved or grown. A renamed or replaced file would be counted twice or wrongly."""
        for file, row in self.done.items():
            if file not in self.files or _fingerprint(self.files[file]) != row["fingerprint"]:
                raise ValueError(
                    f"{self.folder} holds scores for {file}, which has changed or is not in {self.root}. "
                    "Put it back to resume, or choose another folder."
                )

    def begin(self) -> None:
        self._write_manifest(complete=False)
        for name in ("events", "embeddings"):
            (self.folder / name / f"{self.next_part:06}.parquet").unlink(missing_ok=True)
        for name in CONTENTS:
            for partial in self.folder.glob(f"{name}/.*.partial.*"):  # left by a run that was killed
                partial.unlink()

    def add(self, outcome: RecordingOutcome) -> None:
        if outcome.rows is None:
            self.left_out.append(recording_row(outcome))
            return
        self.pending.append(outcome)
        self.pending_numbers += sum(np.size(part) for part in outcome.rows)
        # Saving less often as a run goes on bounds both the work that a kill wastes and the count of parts.
        now = time.monotonic()
        interval = min(300.0, max(1.0, (now - self.began) / 20))
        if now - self.saved > interval or self.pending_numbers > MOST_PENDING_NUMBERS:
            self.save()

    def save(self) -> None:
        outcomes, self.pending, self.pending_numbers = self.pending, [], 0
        if not outcomes:
            return
        listed = []
        for outcome in outcomes:
            assert outcome.rows is not None
            if len(outcome.rows.events):
                table = self.folder / "raven" / f"{outcome.file}.selections.txt"
                write_raven(outcome.rows.events, table, channel=self.channel or 1)
            fingerprint = _fingerprint(self.files[outcome.file])
            listed.append(
                recording_row(outcome) | {"window": _longest(outcome.rows), "fingerprint": fingerprint}
            )
        name = f"{self.next_part:06}.parquet"
        self.next_part += 1
        self._write_tables([events_table(outcomes)], f"events/{name}")
        if self.spec.embeddings:
            self._write_tables(embedding_tables(outcomes), f"embeddings/{name}")
        scores = score_tables(outcomes, self.spec.species)
        self._write_tables(scores, f"scores/{name}", {"recordings": json.dumps(listed)})
        self.done |= {row["file"]: row for row in listed}
        self.saved = time.monotonic()

    def finish(self) -> None:
        rows = sorted([*self.done.values(), *self.left_out], key=lambda row: row["file"])
        self._write_tables([pa.Table.from_pylist(rows, RECORDINGS)], "recordings.parquet")
        self._write_manifest(complete=True)

    def _write_manifest(self, *, complete: bool) -> None:
        window = max((row["window"] for row in self.done.values()), default=self.spec.window)
        manifest = {"format": self.format, "detector": self.spec.name, "settings": self.settings}
        manifest |= {**self.spec.grid(window), "audio": str(self.root), "complete": complete}
        write_durably(self.folder / MANIFEST, json.dumps(manifest, indent=2).encode())

    def _write_tables(
        self, tables: Iterable[pa.Table], name: str, notes: dict[str, str] | None = None
    ) -> None:
        (self.folder / name).parent.mkdir(exist_ok=True)
        first = next(rest := iter(tables))
        with (
            replacing(self.folder / name) as partial,
            pq.ParquetWriter(partial, first.schema.with_metadata(notes or {})) as writer,
        ):
            for table in chain([first], rest):
                writer.write_table(table)


def _parts(folder: Path) -> list[Path]:
    return sorted(folder.glob("scores/[!.]*.parquet"))


def _keys(file: Any, start: Any) -> pd.MultiIndex:
    columns = [pd.Index(file).astype(str), np.asarray(start, np.float64).round(4)]
    return pd.MultiIndex.from_arrays(columns, names=["file", "start"])


def _longest(rows: ScoredRows) -> float:
    return round(float((rows.windows[:, 1] - rows.windows[:, 0]).max()), 8)


def _brief(value: object) -> str:
    return (
        f"{len(value):,} names, from {value[0]!r}"
        if isinstance(value, list) and len(value) > 5
        else str(value)
    )


def _listed_in(part: Path) -> list[dict[str, Any]]:
    try:
        listed: list[dict[str, Any]] = json.loads(pq.read_metadata(part).metadata[b"recordings"])
    except (pa.ArrowInvalid, KeyError, TypeError):
        raise ValueError(f"{part} is damaged or not part of this run. Remove it and run again.") from None
    return listed


def _fingerprint(path: Path) -> list[int]:
    """The size and a checksum of the middle. Unlike a modification time, they survive a copy."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return [size, zlib.crc32(file.read(FINGERPRINT_BYTES))]


def score_tables(outcomes: Sequence[RecordingOutcome], species: tuple[str, ...]) -> Iterator[pa.Table]:
    """A row for each kept score, some at a time."""
    names = pa.array(species)
    for files, rows in _in_groups(outcomes):
        ends = np.cumsum(rows.listed)
        for first in range(0, max(1, len(rows.scores)), ROWS_AT_ONCE):
            span = slice(first, first + ROWS_AT_ONCE)
            window = np.searchsorted(ends, first + np.arange(len(rows.scores[span])), side="right")
            start, end, unix = rows.windows[window].T
            place = {"file": files.take(window), "start": start, "end": end}
            scores = {"species": names.take(rows.species[span]), "score": rows.scores[span]}
            yield pa.table({**place, **scores, "time": _timestamps(unix)})


def embedding_tables(outcomes: Sequence[RecordingOutcome]) -> Iterator[pa.Table]:
    """A row for each window, in tables so small that one window can be read back quickly."""
    for files, rows in _in_groups(outcomes):
        vectors = pa.FixedSizeListArray.from_arrays(rows.embeddings.ravel(), rows.embeddings.shape[1])
        start, end, _ = rows.windows.T
        table = pa.table({"file": files, "start": start, "end": end, "embedding": vectors})
        yield from (table.slice(at, EMBEDDINGS_AT_ONCE) for at in range(0, len(table), EMBEDDINGS_AT_ONCE))


def _in_groups(outcomes: Sequence[RecordingOutcome]) -> Iterator[tuple[pa.Array, ScoredRows]]:
    """The rows of a few recordings at a time, with each window's file."""
    scored = [(outcome.file, outcome.rows) for outcome in outcomes if outcome.rows]
    ends = np.cumsum([rows.scores.size + rows.embeddings.size for _, rows in scored]) // ROWS_AT_ONCE
    for _, group in groupby(zip(ends, scored, strict=True), key=lambda pair: pair[0]):
        parts = dict(part for _, part in group)
        files, _ = _stack({file: rows.windows for file, rows in parts.items()})
        yield files, join_rows(list(parts.values()))


def events_table(outcomes: Sequence[RecordingOutcome]) -> pa.Table:
    files, rows = _stack({outcome.file: outcome.rows.events for outcome in outcomes if outcome.rows})
    columns = dict(zip(EVENT_COLUMNS, rows.T, strict=False))
    return pa.table({"file": files, **columns, "time": _timestamps(rows[:, -1])})


def recording_row(outcome: RecordingOutcome) -> dict[str, Any]:
    scored = outcome.rows.seconds if outcome.rows else 0.0
    return {
        "file": outcome.file,
        "duration": outcome.duration,
        "unscored": max(0.0, round(outcome.duration - scored, 3)),
        "status": outcome.status,
        "error": outcome.error,
    }


def write_raven(events: Floats, path: Path, *, channel: int) -> None:
    """Write one recording's events. Raven plays a HARP file without its gaps, and so do these times."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(RAVEN_COLUMNS)
        for number, (start, end, low, high, score, _) in enumerate(events.tolist(), start=1):
            writer.writerow(
                [number, "Spectrogram 1", channel, f"{start:.4f}", f"{end:.4f}", low, high, score]
            )


def _stack(by_file: dict[str, Floats]) -> tuple[pa.Array, Floats]:
    owners = np.repeat(np.arange(len(by_file)), [len(rows) for rows in by_file.values()])
    return pa.array(list(by_file)).take(owners), np.concatenate(list(by_file.values()))


def _timestamps(unix: Floats) -> pa.Array:
    microseconds = np.nan_to_num(unix * 1e6).round().astype(np.int64)
    return pa.array(microseconds, pa.timestamp("us", tz="UTC"), mask=np.isnan(unix))
