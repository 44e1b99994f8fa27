"""Which clip each listener hears next, and their answers."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from os import W_OK, PathLike, access
from pathlib import Path
from typing import Any

from calldensity.review.folder import load_review, locked, open_to_answer
from calldensity.review.labels import ADOPTED, Answer, Label, agreement, latest
from calldensity.review.options import Names, species_in
from calldensity.review.origin import locate_recordings, remember_audio
from calldensity.review.sheets import COLUMNS
from calldensity.views.excerpts import Excerpt, cut_excerpt, require_times

# The clip on the screen, and those that the page fetches ahead.
_IN_HAND = 3
_LONGEST_NAME = 80
_CONTEXT_SHARE, _LEAST_CONTEXT_S, _MOST_CONTEXT_S = 1 / 3, 0.5, 5.0


@dataclass(frozen=True)
class Listener:
    """With `second`, they hear what others have answered; otherwise what nobody has."""

    name: str
    second: bool = False

    def __post_init__(self) -> None:
        name = self.name
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or name.startswith(ADOPTED):
            raise ValueError(f"{name!r} cannot be a listener's name. Use 1 to {_LONGEST_NAME} characters.")


class ChangedElsewhereError(ValueError):
    """The listener has answered this clip in a way that their page did not know of."""


class Session:
    """A saved review, as the page sees it. The folder is the truth: other programs may write there too."""

    def __init__(
        self, folder: Path, *, audio: str | PathLike[str] | None, species: Names, channel: int | None
    ) -> None:
        self.folder, self._channel = folder, channel
        self._lock = threading.RLock()
        self._in_hand: dict[str, list[str]] = {}
        self._skipped: dict[str, None] = {}
        self._recordings: dict[str, Path] = {}
        self._stamp, self.review = self._folder_stamp(), load_review(folder)
        require_times(self.review.window)
        if not access(folder, W_OK):
            raise PermissionError(
                f"Answers cannot be saved in {folder}. Listen to a copy that you can write to."
            )
        self._species = species_in(self.review, species)
        self._clips = self._list_clips()
        if audio is None:
            self._recordings = locate_recordings(self.review)
        else:
            self.point_to(audio)

    def point_to(self, audio: str | PathLike[str]) -> None:
        """Look for the recordings in another folder, now and on later days."""
        with self._lock:
            found, root = locate_recordings(self.review, audio), Path(audio).expanduser().absolute()
            if not any(path.is_relative_to(root) for path in found.values()):
                example = next(iter(self._clips.values()))["file"]
                raise FileNotFoundError(f"{audio} holds none of this review's recordings, such as {example}.")
            self._recordings |= found
            self._skipped.clear()
            remember_audio(self.folder, audio)

    def progress(self) -> dict[str, Any]:
        with self._lock:
            self._refresh()
            shared, agreed = agreement(self.review.answers)
            return {
                "total": len(self._clips),
                "answered": sum(clip in self._clips for clip in self.review.labels),
                "missing": sum(clip["file"] not in self._recordings for clip in self._clips.values()),
                "shared": shared,
                "agreed": agreed,
            }

    def last_listener(self) -> str:
        names = (answer.listener for answer in reversed(self.review.answers))
        return next((name for name in names if name and not name.startswith(ADOPTED)), "")

    def state(self, listener: Listener) -> dict[str, Any]:
        """Progress, the next clips, and this listener's own answers. Never a score or another's answer."""
        with self._lock:
            progress = self.progress()
            own = self._answers_of(listener)
            by_others = [clip for clip in self._clips if clip in self.review.labels and clip not in own]
            waiting = [clip for clip in self._clips if clip not in self.review.labels]
            queue = list(islice(self._in_turn(listener, by_others if listener.second else waiting), _IN_HAND))
            self._in_hand[listener.name] = queue
            return progress | {"queue": queue, "own": list(own.items()), "by_others": len(by_others)}

    def answer(self, listener: Listener, clip: str, label: Label, *, was: Label | None) -> None:
        """Returns once the answer is on disk. `was` is the earlier answer that is meant to change."""
        with self._lock:
            self._refresh()
            earlier = self._answers_of(listener).get(clip)
            if earlier not in (None, was, label):
                raise ChangedElsewhereError(
                    f"You answered {earlier} to this clip in another tab. Answer again to change that."
                )
            with locked(self.folder):
                journal = open_to_answer(self.folder)[1]
                name = journal.history.listeners.spell(listener.name)
                own = journal.history.standing(clip).get(name)
                if own is None or own.label != label:
                    journal.append([Answer(clip, label, name, own.revision + 1 if own else 1)])

    def skip(self, clip: str) -> None:
        """Send a clip that cannot be played to the end of the queue."""
        with self._lock:
            self._skipped.pop(clip, None)
            self._skipped[clip] = None

    def describe(self, clip: str) -> dict[str, Any] | None:
        return self._clips.get(clip)

    def excerpt(self, clip: str) -> Excerpt:
        row = self._clips[clip]
        path = self._recordings.get(row["file"])
        if path is None or not path.is_file():
            raise FileNotFoundError(
                f"The recording {row['file']} was not found. It may have moved, or be on a disk that is not "
                "connected."
            )
        context = min(max(self.review.window * _CONTEXT_SHARE, _LEAST_CONTEXT_S), _MOST_CONTEXT_S)
        return cut_excerpt(path, row["start"], row["end"], context=context, channel=self._channel)

    def _in_turn(self, listener: Listener, clips: list[str]) -> Iterator[str]:
        """In the order drawn, but clips in another listener's hand come late and skipped ones last."""
        taken = {clip for name, hand in self._in_hand.items() if name != listener.name for clip in hand}
        taken -= set(self._in_hand.get(listener.name, ()))
        return chain(
            (clip for clip in clips if clip not in self._skipped and clip not in taken),
            (clip for clip in clips if clip not in self._skipped and clip in taken),
            filter(set(clips).__contains__, self._skipped),
        )

    def _answers_of(self, listener: Listener) -> dict[str, Label]:
        standing = latest(a for a in self.review.answers if a.listener == listener.name)
        return {clip: heard[listener.name].label for clip, heard in standing.items() if clip in self._clips}

    def _list_clips(self) -> dict[str, dict[str, Any]]:
        drawn = self.review.drawn
        rows = drawn.loc[drawn["species"].isin(self._species), COLUMNS[:-1]]
        return {row[0]: dict(zip(COLUMNS, row, strict=False)) for row in rows.to_numpy().tolist()}

    def _folder_stamp(self) -> dict[str, tuple[int, int]]:
        stamp = {}
        for path in self.folder.glob("[!.~]*.*"):
            with suppress(FileNotFoundError):
                stamp[path.name] = path.stat().st_mtime_ns, path.stat().st_size
        return stamp

    def _refresh(self) -> None:
        if (stamp := self._folder_stamp()) != self._stamp:
            drawn, self.review = len(self.review.drawn), load_review(self.folder)
            self._stamp, self._clips = stamp, self._list_clips()
            if len(self.review.drawn) != drawn:
                self._recordings = locate_recordings(self.review) | self._recordings
