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
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from calldensity.advice import option
from calldensity.arrays import Array
from calldensity.detectors.plugins import EVENT_COLUMNS, Detector, Spec
from calldensity.detectors.scoring import Job, Outcome, Rows
from calldensity.files import locked, replacing, write_durably
from calldensity.workers import in_lots

MANIFEST = "calldensity-run.json"
CONTENTS = ("scores", "events", "embeddings", "raven", "recordings.parquet")
MOST_PENDING_NUMBERS = 8_000_000
FINGERPRINT_BYTES = 2**16
RECORDINGS = pa.schema(
    {"file": "string", "duration": "f8", "unscored": "f8", "status": "string", "error": "string"}
)
RAVEN_COLUMNS = ("Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)", "Score")
NUMBERS_AT_ONCE = 2**18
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
        found = []
        for batch in ds.dataset(parts).to_batches(filter=files):
            vectors = batch["embedding"].flatten().to_numpy().reshape(-1, batch["embedding"].type.list_size)
            rows = pd.DataFrame(vectors, _keys(batch["file"].to_pandas(), batch["start"].to_numpy()))
            found.append(rows if wanted is None else rows[rows.index.isin(wanted)])
        table = pd.concat(found) if found else pd.DataFrame(index=_keys([], []))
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
    job = Job(detector, audio, channel, workers, scheduler, progress)
    if (spec := job.spec).embeddings:
        raise ValueError("Embeddings are kept in a folder: use detect, in place of run.")
    outcomes = dict(job.start())
    _require_scored(list(outcomes))
    left_out = {outcome.file: outcome.error for outcome in outcomes if outcome.error}
    for error in left_out.values():
        logger.warning("Left out of the effort: %s", error)
    frame: pd.DataFrame = pa.concat_tables(_tables(outcomes, "scores", spec)).to_pandas()
    frame.attrs.update(
        spec.grid(max(outcome.window for outcome in outcomes)),
        audio=str(job.root),
        complete=True,
        rows=len(frame),
        left_out=left_out,
        unscored=sum(outcome.unscored for outcome in outcomes),
    )
    if spec.scientific or spec.cutoff is not None:
        # As text, because pandas copies these attributes in depth at every step.
        settings = {"species": spec.species, "scientific": spec.scientific, "cutoff": spec.cutoff}
        recordings = [{name: getattr(outcome, name) for name in RECORDINGS.names} for outcome in outcomes]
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
    job, folder = Job(detector, audio, channel, workers, scheduler, progress), Path(out).expanduser()
    with locked(folder):
        store = Store(folder, job)
        earlier = len(store.listed)
        with closing(job.start({outcome.file for outcome in store.listed})) as outcomes:
            store.fill(outcomes)
    return Run(folder, newly_scored=sum(not outcome.error for outcome in store.listed) - earlier)


def _require_scored(outcomes: Sequence[Outcome]) -> None:
    if all(outcome.error for outcome in outcomes):
        several = f"None of the {len(outcomes):,} recordings could be scored. The first: "
        raise ValueError(f"{several if len(outcomes) > 1 else ''}{outcomes[0].error}")


class Store:
    """A run's folder, once it proves to be this job's. `listed` is what has become of each recording."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder, self.job, spec, parts = folder, job, job.spec, _parts(folder)
        fields = {key: value for key, value in asdict(spec).items() if key not in ("name", "settings")}
        fields["embeddings"] = spec.embeddings or None  # as in a run that never knew of them
        settings = json.loads(json.dumps({**spec.settings, **fields, "channel": job.channel}, default=float))
        # A reader of format 1 would take the listed windows for all that were analysed.
        self.about = {"format": 1 if spec.cutoff is None else 2, "detector": spec.name, "settings": settings}
        if not (folder / MANIFEST).exists():
            if taken := [name for name in CONTENTS if (folder / name).exists()]:
                raise FileExistsError(f"{folder} is no run, but holds {taken[0]}. Choose another folder.")
        elif parts:
            self._require_same_run(json.loads((folder / MANIFEST).read_bytes()))
        self.listed = [self._unchanged(**row) for part in parts for row in _listed_in(part)]
        self.next_part = 1 + max((int(part.stem) for part in parts), default=0)

    def _require_same_run(self, manifest: dict[str, Any]) -> None:
        old, new = (
            {key: each[key] for key in ("format", "detector")} | each["settings"]
            for each in (manifest, self.about)
        )
        if changed := [key for key in new | old if old.get(key) != new.get(key)]:
            changes = (f"{key} was {_brief(old.get(key))}, now {_brief(new.get(key))}" for key in changed[:3])
            raise ValueError(
                f"{self.folder} was scored with other settings ({'; '.join(changes)}). "
                "Use the same ones to resume, or choose another folder."
            )

    def _unchanged(self, fingerprint: list[int], **row: Any) -> Outcome:
        """The audio may have moved or grown. A renamed or replaced file would be counted twice or wrongly."""
        if row["file"] not in self.job.files or _fingerprint(self.job.files[row["file"]]) != fingerprint:
            raise ValueError(
                f"{self.folder} holds scores for {row['file']}, which has changed or is not in "
                f"{self.job.root}. Put it back to resume, or choose another folder."
            )
        return Outcome(**row)

    def fill(self, outcomes: Iterable[tuple[Outcome, list[Rows]]]) -> None:
        self._write_manifest(complete=False)
        # What a run that was killed has left.
        for name, pattern in product(CONTENTS, (f"{self.next_part:06}.parquet", ".*.partial.*")):
            for path in self.folder.glob(f"{name}/{pattern}"):
                path.unlink()
        pending, numbers = {}, 0
        began = saved = time.monotonic()
        try:
            for outcome, rows in outcomes:
                pending[outcome] = rows
                numbers += sum(_numbers(table) for part in rows for table in part.values())
                # Saving less often as a run goes on bounds both the work that a kill wastes and the parts.
                now = time.monotonic()
                if now - saved > min(300.0, max(1.0, (now - began) / 20)) or numbers > MOST_PENDING_NUMBERS:
                    full, pending, numbers = pending, {}, 0
                    self._save(full)
                    saved = time.monotonic()
        finally:
            self._save(pending)
        _require_scored(self.listed)
        recordings = [outcome._asdict() for outcome in sorted(self.listed, key=lambda outcome: outcome.file)]
        self._write_tables([pa.Table.from_pylist(recordings, RECORDINGS)], "recordings.parquet")
        self._write_manifest(complete=True)

    def _save(self, outcomes: dict[Outcome, list[Rows]]) -> None:
        spec, files = self.job.spec, self.job.files
        if scored := {outcome: rows for outcome, rows in outcomes.items() if not outcome.error}:
            for one, rows in scored.items():
                path = self.folder / f"raven/{one.file}.selections.txt"
                _write_raven([part["events"] for part in rows], path, self.job.channel or 1)
            name = f"{self.next_part:06}.parquet"
            self.next_part += 1
            for kind in ("events", "embeddings")[: 1 + spec.embeddings]:
                self._write_tables(_tables(scored, kind, spec), f"{kind}/{name}")
            listed = [one._asdict() | {"fingerprint": _fingerprint(files[one.file])} for one in scored]
            self._write_tables(_tables(scored, "scores", spec), f"scores/{name}", recordings=listed)
        self.listed += outcomes

    def _write_manifest(self, *, complete: bool) -> None:
        spec = self.job.spec
        grid = spec.grid(max((outcome.window for outcome in self.listed), default=spec.window))
        manifest = self.about | {**grid, "audio": str(self.job.root), "complete": complete}
        write_durably(self.folder / MANIFEST, json.dumps(manifest, indent=2).encode())

    def _write_tables(self, tables: Iterable[pa.Table], name: str, **notes: object) -> None:
        (self.folder / name).parent.mkdir(exist_ok=True)
        first = next(rest := iter(tables))
        schema = first.schema.with_metadata({key: json.dumps(note) for key, note in notes.items()})
        with replacing(self.folder / name) as partial, pq.ParquetWriter(partial, schema) as writer:
            for table in chain([first], rest):
                writer.write_table(table)


def _parts(folder: Path) -> list[Path]:
    return sorted(folder.glob("scores/[!.]*.parquet"))


def _keys(file: Any, start: Any) -> pd.MultiIndex:
    columns = [pd.Index(file).astype(str), np.asarray(start, np.float64).round(4)]
    return pd.MultiIndex.from_arrays(columns, names=["file", "start"])


def _brief(value: object) -> object:
    return f"{len(value):,} names, from {value[0]!r}" if isinstance(value, list) and len(value) > 5 else value


def _listed_in(part: Path) -> list[dict[str, Any]]:
    try:
        return list(json.loads(pq.read_metadata(part).metadata[b"recordings"]))
    except (pa.ArrowInvalid, KeyError, TypeError):
        raise ValueError(f"{part} is damaged or not part of this run. Remove it and run again.") from None


def _fingerprint(path: Path) -> list[int]:
    """The size and a checksum of the middle. Unlike a modification time, they survive a copy."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return [size, zlib.crc32(file.read(FINGERPRINT_BYTES))]


def _numbers(table: dict[str, Array]) -> int:
    return sum(column.size for column in table.values())


def _tables(outcomes: dict[Outcome, list[Rows]], kind: str, spec: Spec) -> Iterator[pa.Table]:
    """So few rows at a time that one window can be read back quickly."""
    stored = {
        "species": pa.array(spec.species).take,
        "time": lambda utc: pa.array(utc, pa.timestamp("us", tz="UTC")),
        "embedding": lambda rows: pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1]),
    }
    parts = ((outcome.file, part[kind]) for outcome, rows in outcomes.items() for part in rows)
    for lot in in_lots(parts, lambda part: _numbers(part[1]), NUMBERS_AT_ONCE):
        files, own = zip(*lot, strict=True)
        file = pa.array(files).take(np.arange(len(files)).repeat([len(one["start"]) for one in own]))
        joined = {name: np.concatenate([one[name] for one in own]) for name in own[0]}
        yield pa.table({"file": file} | {name: stored.get(name, pa.array)(joined[name]) for name in joined})


def _write_raven(parts: list[dict[str, Array]], path: Path, channel: int) -> None:
    """Write one recording's events. Raven plays a HARP file without its gaps, and so do these times."""
    if events := np.hstack([[part[name] for name in EVENT_COLUMNS] for part in parts]).T.tolist():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            writer = csv.writer(file, delimiter="\t")
            writer.writerow(["Selection", "View", "Channel", *RAVEN_COLUMNS])
            for number, (start, end, *rest) in enumerate(events, start=1):
                writer.writerow([number, "Spectrogram 1", channel, f"{start:.4f}", f"{end:.4f}", *rest])
