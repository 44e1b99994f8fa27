"""Where a review's scores and audio are, also after the project has moved.

A saved review is sent to colleagues and archived, so it names no folder of the computer that made it.
Each name in a path is stored as a digest, and found again among the names that a folder really holds.
"""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

# In a review's folder: where the audio was last said to be.
AUDIO_NOTE = "audio-folder.txt"
_VEILED = re.compile(r"#[0-9a-f]{12}")
_ANCHOR = re.compile(r"([A-Za-z]:|//[^/]+/[^/]+)?/?")
_RUN_FILE = "calldensity-run.json"
_TABLE = re.compile(r".+\.(csv|tsv|txt|gz|xlsx|parquet|npy|npz|nc)", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """Paths as they were when the review was first saved, in `first_folder`; it is now in `folder`.

    `recipe` reads the scores again, and is None if they came from memory.
    """

    recipe: dict[str, Any] | None
    audio: str | None
    first_folder: str | None = None
    folder: Path | None = None
    stored_channel: int | None = None

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], folder: Path) -> Self:
        return cls(
            stored["scores"], stored["audio"], stored["first_folder"], folder.resolve(), stored.get("channel")
        )

    def stored(self, folder: Path) -> dict[str, Any]:
        """What a review that is saved in `folder` keeps."""
        recipe = self.recipe
        if recipe is not None:
            recipe = recipe | {"paths": {name: veiled(path) for name, path in recipe["paths"].items()}}
        return {
            "scores": recipe,
            "audio": self.audio and veiled(self.audio),
            "first_folder": veiled(self.first_folder or folder.resolve()),
            "channel": self.channel(),
        }

    def channel(self) -> int | None:
        """The channel that was scored, counted from 1. Only our own detectors score one and not the mix."""
        if self.stored_channel is not None or self.recipe is None:
            return self.stored_channel
        source = self.now(self.recipe["paths"]["source"])
        for folder in (source, *source.parents[:2]):
            with suppress(OSError, ValueError, KeyError):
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


@lru_cache(2**12)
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
