"""The folder that a run writes, which stays consistent wherever the run is killed.

A recording is done when a part in ``scores/`` holds it. That part lists its recordings in its own metadata
and appears by one rename, so there is no second record that could disagree with it.
"""

import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from calldensity.detectors.job import Outcome
from calldensity.detectors.protocol import Spec
from calldensity.detectors.results import RECORDINGS, events_table, recording_row, windows_table, write_raven

MANIFEST = "calldensity-run.json"
FORMAT = 1
CONTENTS = ("scores", "events", "raven", "recordings.parquet")
MOST_PENDING_SCORES = 1_000_000
FINGERPRINT_BYTES = 2**16


class Store:
    def __init__(self, folder: Path, spec: Spec, *, channel: int, root: Path, files: dict[str, Path]) -> None:
        self.folder, self.spec, self.channel, self.root, self.files = folder, spec, channel, root, files
        fields = {key: value for key, value in asdict(spec).items() if key not in ("name", "settings")}
        self.settings = json.loads(json.dumps({**spec.settings, **fields, "channel": channel}, default=float))
        parts = sorted(folder.glob("scores/*.parquet"))
        self._require_same_run(resuming=bool(parts))
        self.done = {row["file"]: row for part in parts for row in _listed_in(part)}
        self._require_same_audio()
        self.next_part = 1 + max((int(part.stem) for part in parts), default=0)
        self.left_out: list[dict[str, Any]] = []
        self.pending: list[Outcome] = []
        self.pending_scores = 0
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
        new = {"format": FORMAT, "detector": self.spec.name, **self.settings}
        changed = [key for key in new | old if old.get(key) != new.get(key)]
        if changed and resuming:
            changes = "; ".join(f"{key} was {old.get(key)}, now {new.get(key)}" for key in changed[:3])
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
        (self.folder / "events" / f"{self.next_part:06}.parquet").unlink(missing_ok=True)

    def add(self, outcome: Outcome) -> None:
        if outcome.rows is None:
            self.left_out.append(recording_row(outcome))
            return
        self.pending.append(outcome)
        self.pending_scores += len(outcome.rows.windows) * len(self.spec.species)
        # Saving less often as a run goes on bounds both the work that a kill wastes and the count of parts.
        now = time.monotonic()
        interval = min(300.0, max(1.0, (now - self.began) / 20))
        if now - self.saved > interval or self.pending_scores > MOST_PENDING_SCORES:
            self.save()

    def save(self) -> None:
        outcomes, self.pending, self.pending_scores = self.pending, [], 0
        if not outcomes:
            return
        listed = []
        for outcome in outcomes:
            assert outcome.rows is not None
            if len(outcome.rows.events):
                table = self.folder / "raven" / f"{outcome.file}.selections.txt"
                write_raven(outcome.rows.events, table, channel=self.channel)
            longest = float((outcome.rows.windows[:, 1] - outcome.rows.windows[:, 0]).max())
            fingerprint = _fingerprint(self.files[outcome.file])
            listed.append(recording_row(outcome) | {"window": round(longest, 8), "fingerprint": fingerprint})
        name = f"{self.next_part:06}.parquet"
        self.next_part += 1
        scores = windows_table(outcomes, self.spec.species)
        self._write_table(events_table(outcomes), f"events/{name}")
        self._write_table(
            scores.replace_schema_metadata({"recordings": json.dumps(listed)}), f"scores/{name}"
        )
        self.done |= {row["file"]: row for row in listed}
        self.saved = time.monotonic()

    def finish(self) -> None:
        rows = sorted([*self.done.values(), *self.left_out], key=lambda row: row["file"])
        self._write_table(pa.Table.from_pylist(rows, RECORDINGS), "recordings.parquet")
        self._write_manifest(complete=True)

    def _write_manifest(self, *, complete: bool) -> None:
        window = max((row["window"] for row in self.done.values()), default=self.spec.window)
        manifest = {"format": FORMAT, "detector": self.spec.name, "settings": self.settings}
        manifest |= {**self.spec.grid(window), "audio": str(self.root), "complete": complete}
        with self._replacing(MANIFEST) as file:
            file.write(json.dumps(manifest, indent=2).encode())

    def _write_table(self, table: pa.Table, name: str) -> None:
        with self._replacing(name) as file:
            pq.write_table(table, file)

    @contextmanager
    def _replacing(self, name: str) -> Iterator[BinaryIO]:
        partial, path = self.folder / ".partial", self.folder / name
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(exist_ok=True)
        partial.replace(path)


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
