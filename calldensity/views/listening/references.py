"""Reference calls: the user's own examples of a species, and clips that a listener confirmed and starred."""

import re
import threading
from collections import defaultdict
from os import PathLike
from pathlib import Path

from calldensity.audio import find_audio
from calldensity.files import make_subfolder, write_durably
from calldensity.scores import folded
from calldensity.views.excerpts import Excerpt, cut_excerpt
from calldensity.views.listening.session import Session

REFERENCES = "references"
_STARRED = "starred.txt"
_LEAST_LONGEST_S = 15.0


class References:
    def __init__(self, session: Session, folder: str | PathLike[str] | None) -> None:
        self._session, self._lock = session, threading.Lock()
        self._stars = session.folder / REFERENCES / _STARRED
        root = self._stars.parent if folder is None else Path(folder).expanduser().absolute()
        if folder is not None and not root.is_dir():
            raise FileNotFoundError(f"There is no folder of reference calls at {folder}.")
        self._files: dict[str, list[Path]] = defaultdict(list)
        names = {species: _words(species) for species in session.review.species}
        for path in find_audio(root) if root.is_dir() else ():
            named = _words(str(path.relative_to(root).with_suffix("")))
            # The longest name wins: a Great Horned Owl's file is not the Horned Owl's.
            if fitting := [species for species, words in names.items() if words in named]:
                self._files[max(fitting, key=len)].append(path)
        if folder is not None and not self._files:
            raise FileNotFoundError(
                f"No audio file in {folder} is named for a species of this review, or lies in a folder "
                f"that is, as in '{session.species[0]} 1.wav'."
            )

    def starred(self) -> list[str]:
        try:
            return self._stars.read_text("ascii", "replace").split()
        except FileNotFoundError:
            return []

    def star(self, clip: str, wanted: bool) -> None:
        with self._lock:
            if (clip in (clips := self.starred())) != wanted:
                clips = [*clips, clip] if wanted else [other for other in clips if other != clip]
                make_subfolder(self._stars.parent)
                write_durably(self._stars, "".join(f"{starred}\n" for starred in clips).encode())

    def example(self, clip: str, number: int) -> tuple[Excerpt, str]:
        """An example of a clip's species, counting round and round, and its caption.

        It is never the clip itself, which would tell a second listener the first one's answer.
        """
        session = self._session
        asked = session.rows[clip]
        starred = (session.rows[other] for other in self.starred() if other in session.rows and other != clip)
        examples: list[Path | str] = [
            *self._files[asked.species],
            *(row.clip for row in starred if row.species == asked.species and session.is_call(row.clip)),
        ]
        if not examples:
            raise LookupError(
                f"There is no example of {asked.species} yet. Star a clear call before you answer yes, or "
                f"put audio files named for the species in the review's {REFERENCES} folder and start again."
            )
        example = examples[number % len(examples)]
        count = f"{asked.species}, {number % len(examples) + 1} of {len(examples)}"
        if isinstance(example, str):
            return session.excerpt(example), f"{count}: a starred clip"
        longest = max(_LEAST_LONGEST_S, session.review.window)
        return cut_excerpt(example, 0, longest, context=0, channel=None), f"{count}: {example.name}"


def _words(name: str) -> str:
    return " " + " ".join(re.findall(r"[^\W\d_]+|\d+", folded(name).replace("'", ""))) + " "
