"""Finding the recordings that labels name. Labels on a missing one are an error, never dropped."""

import hashlib
import os
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from calldensity.annotations import Annotations
from calldensity.audio import find_audio
from calldensity.review import Review
from calldensity.review.origin import locate_recordings
from calldensity.scores.paths import match_files

_TAIL_BYTES = 4096


class Recordings:
    """Gives each recording one path, however many tables and links lead to it."""

    def __init__(self, audio: str | os.PathLike[str] | None) -> None:
        self.audio = audio
        self._paths: dict[Path, str] = {}

    @cached_property
    def _listing(self) -> tuple[list[Path], Path]:
        if self.audio is None:
            raise ValueError("Annotations need their recordings. Give the folder as audio=, or --audio.")
        root = Path(self.audio).expanduser().absolute()
        return find_audio(root), root

    def of_annotations(self, table: Annotations) -> Annotations:
        """The table, with paths for names."""
        found = self._kept(table.recordings, match_paths(table.recordings, *self._listing), _BY_NAME)
        return Annotations(table.calls.assign(file=table.calls["file"].map(found)), tuple(found.values()))

    def of_review(self, review: Review, files: Sequence[str]) -> dict[str, str]:
        return self._kept(files, locate_recordings(review, self.audio), "")

    def sites(self, reviews: Sequence[Review]) -> dict[str, str]:
        """The deployment or site of each recording that a review's scores cover, with a clip or without."""
        paths = list(map(Path, self._paths.values()))
        sites: dict[str, str] = {}
        for review in reviews:
            if column := next((name for name in ("deployment", "site") if name in review.blocks), None):
                named = review.blocks[["file", column]].dropna().astype(str).drop_duplicates("file")
                found = match_paths(named["file"].tolist(), paths, common_folder(paths), skip_shared=True)
                located = locate_recordings(review, self.audio)
                found |= {file: Path(self._paths.get(path.resolve(), path)) for file, path in located.items()}
                sites |= {str(found[file]): site for file, site in named.to_numpy() if file in found}
        return {path: sites[path] for path in self._paths.values() if path in sites}

    def _kept(self, names: Collection[str], found: dict[str, Path], hint: str) -> dict[str, str]:
        if lost := [name for name in names if name not in found]:
            raise FileNotFoundError(
                f"{len(lost):,} of the {len(names):,} labelled recordings cannot be found, such as "
                f"{lost[0]}. Give the folder that holds them all as audio=, or --audio.{hint}"
            )
        return {name: self._paths.setdefault(found[name].resolve(), str(found[name])) for name in names}


_BY_NAME = (
    " A table with no file column (Raven's Begin File) must be named after its recording, as "
    "dawn.Table.1.selections.txt is after dawn.wav."
)


def common_folder(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def match_paths(
    names: Sequence[str], paths: Sequence[Path], root: Path, *, skip_shared: bool = False
) -> dict[str, Path]:
    """The path, under `root`, of each name that has one."""
    known = [str(path.relative_to(root)) for path in paths]
    places = match_files(names, known, root=str(root), skip_shared=skip_shared).tolist()
    return {name: paths[at] for name, at in zip(names, places, strict=True) if at >= 0}


def fingerprint(path: str) -> str:
    """Tells a recording from its namesakes, wherever it has moved."""
    size = Path(path).stat().st_size
    with Path(path).open("rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        return hashlib.sha256(f"{Path(path).name} {size}".encode() + file.read()).hexdigest()[:12]
