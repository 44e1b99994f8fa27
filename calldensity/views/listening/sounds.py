"""What a listener hears: a review's clips, cut from wherever the recordings are, and example calls."""

import re
import threading
import time
from collections import defaultdict
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from calldensity.audio import find_audio
from calldensity.audio.decode import Excerpt, cut_excerpt
from calldensity.estimates.display import some_of
from calldensity.files import make_subfolder, write_durably
from calldensity.review.clips import listening_order, require_times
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


class Row(NamedTuple):
    """One question: is this species in this window?"""

    clip: str
    species: str
    window: Window
    random: bool
    round: int
    block: int


def rows_in_order(drawn: pd.DataFrame) -> list[Row]:
    drawn = drawn.take(listening_order(drawn))
    windows = list(map(Window, *(drawn[name].tolist() for name in Window._fields)))
    return list(map(Row, *(windows if name == "window" else drawn[name].tolist() for name in Row._fields)))


def alphabetical(rows: list[Row]) -> list[tuple[str, str]]:
    """A screen's clips and species. Any order by score would hint at the answer."""
    return [row[:2] for row in sorted(rows, key=lambda row: row.species.casefold())]


class Recordings:
    """The audio files of a review's clips, as far as they are `found`."""

    def __init__(self, review: Review, audio: str | PathLike[str] | None, channel: int | None) -> None:
        require_times(review.window)
        self.review, self._lock = review, threading.RLock()
        self._channel = review.origin.channel() if channel is None else channel
        self.context = min(max(review.window * _CONTEXT_SHARE, _LEAST_CONTEXT_S), _MOST_CONTEXT_S)
        self.found: dict[str, Path] = {}
        self.look(audio)

    def look(self, audio: str | PathLike[str] | None = None) -> None:
        """What was found earlier is kept, so that disks can be shown one after another."""
        with self._lock:
            began = time.monotonic()
            self.found = self.found | locate_recordings(self.review, audio)
            self._rested = time.monotonic() + _REST * (time.monotonic() - began)

    def excerpt(self, window: Window, context: float) -> Excerpt:
        with self._lock:
            if not self._is_there(window.file) and time.monotonic() > self._rested:
                self.look()  # a disk may have been connected since
        if not self._is_there(window.file):
            blocks = self.review.blocks
            raise FileNotFoundError(
                f"The recording {window.file} was not found. It may have moved, or be on a disk that is not "
                "connected." + _IMPLIED * bool((blocks["file"][only_in_sheet(blocks)] == window.file).any())
            )
        path = self.found[window.file]
        return cut_excerpt(path, window.start, window.end, context=context, channel=self._channel)

    def source(self, row: Row) -> str:
        """Where and when a clip was recorded."""
        block, (file, start, end) = self.review.blocks.iloc[row.block].dropna(), row.window
        known = [f"{block['site']}"] if "site" in block else []
        known += [f"{block['time']:%Y-%m-%d, hour %H}"] if "time" in block else []
        return ", ".join([*known, file, f"{start:.10g} to {end:.10g} s"])

    def _is_there(self, file: str) -> bool:
        return file in self.found and self.found[file].is_file()


class References:
    """The user's own `files` of each species, and the clips that a listener starred."""

    def __init__(self, review: Review, folder: str | PathLike[str] | None) -> None:
        self._lock, self._longest = threading.Lock(), max(_LEAST_LONGEST_S, review.window)
        self._own = review.origin.folder and review.origin.folder / REFERENCES
        root = self._own if folder is None else Path(folder).expanduser().absolute()
        self.files: dict[str, list[Path]] = defaultdict(list)
        # A name starts and ends where words do, but may have its own words run together.
        names = {name: " ?".join(_words(name).replace(" ", "")) for name in review.species}
        strays = []
        for path in find_audio(root) if root and root.is_dir() else ():
            named = _words(str(path.relative_to(root or "").with_suffix("")))
            # The longest name wins: a Great Horned Owl's file is not the Horned Owl's.
            if fitting := [
                name for name, words in names.items() if words and re.search(rf"\b{words}\b", named)
            ]:
                self.files[max(fitting, key=len)].append(path)
            else:
                strays.append(path.name)
        rule = (
            f"named for a species of this review, as in '{review.species[0]} 1.wav', or in a folder that is."
        )
        if folder is not None and not self.files:
            raise FileNotFoundError(f"No audio file in {folder} is {rule}")
        self.notices = [f"Not used as examples: {some_of(strays)}. An example is {rule}"] * bool(strays)

    def starred(self) -> list[str]:
        stars = self._own and self._own / _STARRED
        return stars.read_text("ascii", "replace").split() if stars and stars.is_file() else []

    def star(self, clip: str, wanted: bool) -> None:
        with self._lock:
            if self._own and (clip in (clips := self.starred())) != wanted:
                clips = [*clips, clip] if wanted else [other for other in clips if other != clip]
                make_subfolder(self._own)
                write_durably(self._own / _STARRED, "".join(f"{starred}\n" for starred in clips).encode())

    def excerpt(self, path: Path) -> Excerpt:
        return cut_excerpt(path, 0, self._longest, context=0, channel=None)


def _words(name: str) -> str:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", folded(parted).replace("'", "")))
