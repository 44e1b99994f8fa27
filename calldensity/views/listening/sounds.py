"""What a listener hears: a review's clips, cut from wherever the recordings are, and example calls."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from calldensity.audio import find_audio
from calldensity.audio.decode import Excerpt, cut_excerpt
from calldensity.display import some_of
from calldensity.files import make_subfolder, write_durably
from calldensity.review.clips import require_times
from calldensity.review.origin import locate_recordings
from calldensity.review.review import Review
from calldensity.scores import folded
from calldensity.scores.groups import only_in_sheet

REFERENCES = "references"
_STARRED = "starred.txt"
_LEAST_LONGEST_S = 15.0
_IMPLIED = " Only the deployment sheet says that it exists. If it was never made, correct the sheet."
_CONTEXT_SHARE, _LEAST_CONTEXT_S, _MOST_CONTEXT_S = 1 / 3, 0.5, 5.0
# Searching a large disk is slow, so the next search waits this many times as long as the last one took.
_REST = 10


class Window(NamedTuple):
    file: str
    start: float
    end: float
    block: int = -1  # needed only to tell where and when


class Row(NamedTuple):
    """One question: is this species in this window?"""

    clip: str
    species: str
    window: Window


def as_rows(clips: pd.DataFrame) -> list[Row]:
    windows = map(Window, *(clips[name].tolist() for name in Window._fields))
    return list(map(Row, clips["clip"].tolist(), clips["species"].tolist(), windows))


class Sounds:
    """The recordings of a review's clips, as far as they are `found`, and `examples` by species."""

    def __init__(self, review: Review, channel: int | None, references: str | PathLike[str] | None) -> None:
        require_times(review.window)
        self.review, self._lock, self._rested = review, threading.RLock(), 0.0
        self._channel = review.origin.channel() if channel is None else channel
        self.context = min(max(review.window * _CONTEXT_SHARE, _LEAST_CONTEXT_S), _MOST_CONTEXT_S)
        self.found: dict[str, Path] = {}
        self._own = review.origin.folder and review.origin.folder / REFERENCES
        self.examples, self.notices = _examples(review.species, self._own, references)

    def look(self, audio: str | PathLike[str] | None = None) -> None:
        """What was found earlier is kept, so that disks can be shown one after another."""
        with self._lock:
            began = time.monotonic()
            self.found = self.found | locate_recordings(self.review, audio)
            self._rested = time.monotonic() + _REST * (time.monotonic() - began)

    def excerpt(self, window: Window | Path, context: float) -> Excerpt:
        """A window with this many seconds around it, or the start of an example."""
        if isinstance(window, Path):
            return cut_excerpt(window, 0, max(_LEAST_LONGEST_S, self.review.window), context=0, channel=None)
        if not self._is_there(window.file):
            with self._lock:
                if time.monotonic() > self._rested:  # a disk may have been connected since
                    self.look()
        if not self._is_there(window.file):
            blocks = self.review.blocks
            raise FileNotFoundError(
                f"The recording {window.file} was not found. It may have moved, or be on a disk that is not "
                "connected." + _IMPLIED * bool((blocks["file"][only_in_sheet(blocks)] == window.file).any())
            )
        path = self.found[window.file]
        return cut_excerpt(path, window.start, window.end, context=context, channel=self._channel)

    def source(self, window: Window) -> str:
        """Where and when a clip was recorded."""
        block = self.review.blocks.iloc[window.block].dropna()
        known = [f"{block['site']}"] if "site" in block else []
        known += [f"{block['time']:%Y-%m-%d, hour %H}"] if "time" in block else []
        return ", ".join([*known, window.file, f"{window.start:.10g} to {window.end:.10g} s"])

    def _is_there(self, file: str) -> bool:
        return file in self.found and self.found[file].is_file()

    def starred(self) -> list[str]:
        stars = self._own and self._own / _STARRED
        return stars.read_text("ascii", "replace").split() if stars and stars.is_file() else []

    def star(self, clip: str, wanted: bool) -> None:
        with self._lock:
            if self._own and (clip in (clips := self.starred())) != wanted:
                clips = [*clips, clip] if wanted else [other for other in clips if other != clip]
                make_subfolder(self._own)
                write_durably(self._own / _STARRED, "".join(f"{starred}\n" for starred in clips).encode())


def _examples(
    species: Sequence[str], usual: Path | None, given: str | PathLike[str] | None
) -> tuple[dict[str, list[Path]], list[str]]:
    """Each species' files, and a notice of those that are no species'."""
    root = usual if given is None else Path(given).expanduser().absolute()
    files: dict[str, list[Path]] = defaultdict(list)
    # A name starts and ends where words do, but may have its own words run together.
    names = {name: re.compile(rf"\b{' ?'.join(_words(name).replace(' ', ''))}\b") for name in species}
    for path in find_audio(root) if root and root.is_dir() else ():
        named = _words(str(path.relative_to(root or "").with_suffix("")))
        fitting = [name for name, words in names.items() if (found := words.search(named)) and found[0]]
        # The longest name wins: a Great Horned Owl's file is not the Horned Owl's.
        files[max(fitting, key=len, default="")].append(path)
    strays = [path.name for path in files.pop("", [])]
    rule = f"named for a species of this review, as in '{species[0]} 1.wav', or in a folder that is."
    if given is not None and not files:
        raise FileNotFoundError(f"No audio file in {given} is {rule}")
    return files, [f"Not used as examples: {some_of(strays)}. An example is {rule}"] * bool(strays)


def _words(name: str) -> str:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", folded(parted).replace("'", "")))
