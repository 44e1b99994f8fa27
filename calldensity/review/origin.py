"""Where a review's scores and audio are, also after the project has moved.

A saved review is sent to colleagues and archived, so it names no folder of the computer that made it.
Each name in a path is stored as a digest, and found again among the names that a folder really holds.
"""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from calldensity.advice import call
from calldensity.audio import find_audio
from calldensity.files import write_durably
from calldensity.scores.groups import only_in_sheet
from calldensity.scores.paths import is_absolute, match_files, match_near

if TYPE_CHECKING:
    from calldensity.review.state import ReviewState

# In a review's folder: where the audio was last said to be.
AUDIO_NOTE = "audio-folder.txt"
_VEILED = re.compile(r"#[0-9a-f]{12}")
_ANCHOR = re.compile(r"([A-Za-z]:|//[^/]+/[^/]+)?/?")
_RUN_FILE = "calldensity-run.json"
_TABLE = re.compile(r".+\.(csv|tsv|txt|gz|xlsx|parquet|npy|npz|nc)", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """Paths as they were when the review was first saved, in `first_folder`; it is now in `folder`.

    `recipe` reads the scores again, and is None if they came from memory. `notes` say what was left out or
    assumed in reading them.
    """

    recipe: dict[str, Any] | None
    audio: str | None
    first_folder: str | None = None
    folder: Path | None = None
    stored_channel: int | None = None
    notes: Sequence[str] = ()
    classifier: str = ""
    scientific: Mapping[str, str] | None = None  # None before format 3

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], folder: Path) -> Self:
        return cls(
            stored["scores"],
            stored["audio"],
            stored["first_folder"],
            folder.resolve(),
            stored.get("channel"),
            stored.get("notes") or (),
            stored.get("classifier", ""),
            stored.get("scientific"),
        )

    def stored(self, folder: Path) -> dict[str, Any]:
        """What a review that is saved in `folder` keeps."""
        return {
            "scores": self._with_paths(veiled),
            "audio": self.audio and veiled(self.audio),
            "first_folder": veiled(self.first_folder or folder.resolve()),
            "channel": self.channel(),
            "notes": self.notes,
            "classifier": self.classifier,
            "scientific": self.scientific,
        }

    def seen_from(self, place: Path) -> Self:
        """For a review that is put in another place, from which the scores and audio are then looked for."""
        recipe = self._with_paths(lambda path: str(self.now(path)))
        audio, place = self.audio and str(self.now(self.audio)), place.resolve()
        return replace(self, recipe=recipe, audio=audio, first_folder=str(place), folder=place)

    def _with_paths(self, change: Callable[[str], str]) -> dict[str, Any] | None:
        paths = self.recipe and {name: change(path) for name, path in self.recipe["paths"].items()}
        return self.recipe and self.recipe | {"paths": paths}

    def channel(self) -> int | None:
        """The channel that was scored, counted from 1. Only our own detectors score one and not the mix."""
        if self.stored_channel is not None or self.recipe is None:
            return self.stored_channel
        source = self.now(self.recipe["paths"]["source"])
        for folder in (source, *source.parents[:2]):
            with suppress(OSError, ValueError, KeyError, TypeError):
                return int(json.loads((folder / _RUN_FILE).read_bytes())["settings"]["channel"])
        return None

    def now(self, path: str | Path) -> Path:
        """A recorded path, followed along with the review's folder if it has moved with it."""
        anchor, names = _split(path)
        if self.first_folder is not None and self.folder is not None:
            first_anchor, first = _split(self.first_folder)
            steps = zip(map(_veil, names), map(_veil, first), strict=False)
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], steps)))
            above = Path(self.folder, *[".."] * (len(first) - shared)).resolve()
            beside = _unveiled(above, names[shared:])
            if anchor.casefold() == first_anchor.casefold() and _is_there(beside):
                return beside
        return _unveiled(Path(anchor), names) if any(map(_VEILED.fullmatch, names)) else Path(path)


def veiled(path: str | Path) -> str:
    """A path with a digest for each name, but for wildcards and the name of a table."""
    anchor, names = _split(path)
    hidden = [name if _is_pattern(name) else _veil(name) for name in names]
    if names and _TABLE.fullmatch(names[-1]):
        hidden[-1] = names[-1]
    return anchor + "/".join(hidden)


def _split(path: str | Path) -> tuple[str, list[str]]:
    """On any system, since the review may have been saved on another."""
    text = str(path).replace("\\", "/")
    anchor = found[0] if (found := _ANCHOR.match(text)) else ""
    return anchor, [name for name in text[len(anchor) :].split("/") if name not in ("", ".")]


def _veil(name: str) -> str:
    if name == ".." or _VEILED.fullmatch(name):
        return name
    spelled = unicodedata.normalize("NFC", name).encode(errors="surrogateescape")
    return "#" + hashlib.blake2b(spelled, digest_size=6).hexdigest()


def _unveiled(path: Path, names: Sequence[str]) -> Path:
    """A name that no folder holds stays a digest, in a path that then does not exist."""
    for name in names:
        if _VEILED.fullmatch(name):
            # A shared computer may not let its users list the folder of their homes.
            held = [*Path.cwd().parts, *Path(os.path.expanduser("~")).parts]  # noqa: PTH111 (never raises)
            with suppress(OSError):
                held += [entry.name for entry in path.iterdir()]
            spellings = (spelling for one in held for spelling in (one, one.lower()))
            name = next((spelling for spelling in spellings if _veil(spelling) == name), name)
        path /= name
    return path


def _is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def _is_there(path: Path) -> bool:
    return os.path.exists(Path(*takewhile(lambda name: not _is_pattern(name), path.parts)))  # noqa: PTH110


# Finding the recordings after they have moved, without ever taking one for another.


def locate_recordings(review: "ReviewState", audio: str | PathLike[str] | None = None) -> dict[str, Path]:
    """The recording of each clip's `file`, leaving out those that cannot be found.

    `audio` is searched first, then the folder last given, then wherever the scores said the audio was.
    """
    origin, wanted = review.origin, set(review.drawn["file"].tolist())
    roots = []
    if audio is not None:
        roots.append(Path(audio).expanduser().absolute())
        if not roots[0].is_dir():
            raise FileNotFoundError(f"There is no audio folder at {audio}.")
    if origin.folder is not None and (note := origin.folder / AUDIO_NOTE).is_file():
        roots.append(origin.now(note.read_text("utf-8").strip("\r\n")))
    found: dict[str, Path] = {}
    for root in filter(Path.is_dir, roots):
        found |= _search(root, wanted - found.keys(), review)
    found |= _existing({file: origin.now(file) for file in wanted - found.keys() if is_absolute(file)})
    if origin.audio is not None and (root := origin.now(origin.audio)).is_dir():
        found |= _search(root, wanted - found.keys(), review)
    elif origin.recipe is not None:
        scores = origin.now(origin.recipe["paths"]["source"])
        found |= _directly_in(scores if scores.is_dir() else scores.parent, wanted - found.keys())
    return found


def recordings_folder(review: "ReviewState") -> Path:
    """The folder that the recordings have moved to, as the listening page was told."""
    found = locate_recordings(review)
    roots = {Path(*path.parts[: -len(_split(file)[1])]) for file, path in found.items()}
    if len(roots) != 1 or len(found) < review.drawn["file"].nunique():
        raise ValueError(
            "This review's recordings have moved, and drawing needs them all in one folder, to count their "
            f"windows. Connect their disk, or give that folder once: {call('listen', 'FOLDER', audio=...)}."
        )
    return roots.pop()


def remember_audio(folder: Path, audio: str | PathLike[str]) -> None:
    write_durably(folder / AUDIO_NOTE, f"{veiled(Path(audio).expanduser().absolute())}\n".encode())


def _search(root: Path, wanted: Collection[str], review: "ReviewState") -> dict[str, Path]:
    found = _directly_in(root, wanted)
    if len(found) == len(wanted):
        return found
    # Recordings with no clip take part too, so that none of them is played in place of its namesake.
    names, files = review.blocks["file"].unique().tolist(), find_audio(root)
    known = [str(file.relative_to(root)) for file in files]
    places = match_files(names, known, root=str(root), skip_shared=True)
    if (implied := only_in_sheet(review.blocks)).any():
        near = match_near(names, known, places, str(root))
        places = np.where(pd.Index(names).isin(review.blocks["file"][implied]), near, places)
    return {
        name: files[at] for name, at in zip(names, places, strict=True) if at >= 0 and name in wanted
    } | found


def _directly_in(root: Path, wanted: Collection[str]) -> dict[str, Path]:
    return _existing({file: root / file.replace("\\", "/") for file in wanted if not is_absolute(file)})


def _existing(paths: dict[str, Path]) -> dict[str, Path]:
    return {file: place for file, place in paths.items() if os.path.isfile(place)}  # noqa: PTH113
