"""Which clip each listener hears next, their answers, and the reference calls to compare it with.

No step takes longer as the answers add up.
"""

import hashlib
import os
import re
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from calldensity.audio import find_audio
from calldensity.audio.decode import Excerpt, cut_excerpt
from calldensity.files import make_subfolder, write_durably
from calldensity.review.clips import listening_order, require_times
from calldensity.review.folder import locked, open_to_answer
from calldensity.review.journal import LABELS
from calldensity.review.labels import ADOPTED, Answer, Label, agreement, verdicts
from calldensity.review.options import Names, species_in
from calldensity.review.origin import AUDIO_NOTE, locate_recordings, remember_audio
from calldensity.review.rehearing import Rehearing
from calldensity.review.sheets import overhearing
from calldensity.scores import folded
from calldensity.scores.groups import only_in_sheet

# The clip on the screen, and those that the page fetches ahead.
_IN_HAND = 3
_IMPLIED = " Only the deployment sheet says that it exists. If it was never made, correct the sheet."
_LONGEST_NAME = 80
_CONTEXT_SHARE, _LEAST_CONTEXT_S, _MOST_CONTEXT_S = 1 / 3, 0.5, 5.0
_WIDER = 8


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


@dataclass(frozen=True)
class Visitor:
    """With `second`, they hear what others have answered; otherwise what nobody has.

    Either way, the second hearings that the review asks for come first.
    """

    name: str
    second: bool = False

    def __post_init__(self) -> None:
        name = self.name
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or name.startswith(ADOPTED):
            raise ValueError(f"{name!r} cannot be a listener's name. Use 1 to {_LONGEST_NAME} characters.")


@dataclass
class _Seat:
    """A listener's windows: those that they answered, in that order, and those that only others did.

    `asked` are those of the others' that need a second hearing.
    """

    own: list[Window] = field(default_factory=list)
    places: dict[Window, int] = field(default_factory=dict)
    by_others: OrderedDict[Window, None] = field(default_factory=OrderedDict)
    asked: OrderedDict[Window, None] = field(default_factory=OrderedDict)

    def add(self, window: Window) -> None:
        if self.places.setdefault(window, len(self.own)) == len(self.own):
            self.own.append(window)


class ChangedElsewhereError(ValueError):
    """The listener has answered this clip in a way that their page did not know of."""


class Session:
    """A saved review, as the page sees it. The folder is the truth: other programs may write there too."""

    def __init__(
        self,
        folder: Path,
        *,
        audio: str | PathLike[str] | None = None,
        species: Names = None,
        channel: int | None = None,
    ) -> None:
        self.folder, self._wanted = folder, species
        self._lock = threading.RLock()
        self._in_hand: dict[str, list[Window]] = {}
        self._skipped: dict[Window, None] = {}
        self._recordings: dict[str, Path] = {}
        self._stamp: dict[str, tuple[int, int]] = {}
        self.rows: dict[str, Row] = {}
        if folder.is_dir() and not os.access(folder, os.W_OK):
            raise PermissionError(
                f"Answers cannot be saved in {folder}. Listen to a copy that you can write to."
            )
        with locked(folder):
            self._open()
        require_times(self.review.window)
        self._channel = self.review.origin.channel() if channel is None else channel
        if audio is not None:
            self.point_to(audio)

    @property
    def key(self) -> str:
        """Tells this review from any other, under which a browser keeps its settings."""
        first = self.review.drawn.loc[self.review.drawn["round"] == 1, "clip"].min()
        return hashlib.sha256(f"{self.folder}\0{first}".encode(errors="replace")).hexdigest()[:16]

    def point_to(self, audio: str | PathLike[str]) -> None:
        """Look for the recordings in another folder, now and on later days."""
        with self._lock:
            found, root = locate_recordings(self.review, audio), Path(audio).expanduser().absolute()
            if not any(path.is_relative_to(root) for path in found.values()):
                example = next(iter(self._windows)).file
                raise FileNotFoundError(f"{audio} holds none of this review's recordings, such as {example}.")
            self._found(self._recordings | found)
            self._skipped.clear()
            self._in_hand.clear()
            remember_audio(self.folder, audio)

    def progress(self) -> dict[str, Any]:
        """Counted in windows, since each is heard once however many species it is asked about."""
        with self._up_to_date():
            return self._progress()

    def answers(self) -> int:
        with self._up_to_date():
            return len(self._journal.history)

    def last_listener(self) -> str:
        with self._lock:
            names = [answer.listener for answer in self._journal.history]
        return next((name for name in reversed(names) if name and not name.startswith(ADOPTED)), "")

    def state(self, listener: Visitor) -> dict[str, Any]:
        """Progress and the next clips. Never a score, a place, a time or another's answer."""
        with self._up_to_date():
            name = self._spell(listener)
            seat = self._seat(name)
            windows = seat.by_others if listener.second else self._waiting
            # What the page has fetched ahead stays in front, though second hearings are asked for meanwhile.
            held = [w for w in self._in_hand.get(name, ()) if w in seat.asked or w in windows]
            turns = chain(
                [w for w in held if w not in self._skipped], self._in_turn(name, seat.asked, windows)
            )
            hand = self._in_hand[name] = list(dict.fromkeys(islice(turns, 3 * _IN_HAND)))[:_IN_HAND]
            queue = [self._task(self._open_rows(window, name, listener.second), name) for window in hand]
            counts = {"own": len(seat.own), "by_others": len(seat.by_others), "asked": len(seat.asked)}
            return self._progress() | counts | {"queue": queue, "notices": self._notices}

    def answered(self, listener: Visitor, place: int | str) -> dict[str, Any]:
        """A window that the listener has answered, by its place among those or by one of its clips."""
        with self._up_to_date():
            name = self._spell(listener)
            seat = self._seat(name)
            at = place if isinstance(place, int) else seat.places.get(self.rows[place].window, -1)
            if at not in range(len(seat.own)):
                raise ValueError("You have given no such answer.")
            rows = [row for row in self._windows[seat.own[at]] if self._own(row, name)]
            return self._task(rows, name) | {"place": at}

    def answer(
        self,
        listener: Visitor,
        labels: Mapping[str, Label],
        *,
        was: Mapping[str, Label] | None = None,
        note: str = "",
        other_species: str = "",
    ) -> None:
        """Returns once all are on disk. `was` holds the earlier answers that are meant to change."""
        with self._up_to_date():
            name, answers = self._spell(listener), []
            # One remark on a checklist belongs with what was heard, and not with every no.
            remarked = [clip for clip, label in labels.items() if label != "no"] or list(labels)[:1]
            for clip, label in labels.items():
                earlier = self._own(self.rows[clip], name)
                if earlier and earlier.label not in (label, (was or {}).get(clip)):
                    raise ChangedElsewhereError(
                        f"You answered {earlier.label} to this clip in another tab. "
                        "Answer again to change that."
                    )
                remarks = (note, other_species) if clip in remarked else ("", "")
                # A page that never showed the earlier remarks cannot mean to erase them.
                if earlier and clip not in (was or {}):
                    remarks = (remarks[0] or earlier.note, remarks[1] or earlier.other_species)
                if earlier is None or (earlier.label, *earlier[4:]) != (label, *remarks):
                    answers.append(
                        Answer(clip, label, name, earlier.revision + 1 if earlier else 1, *remarks)
                    )
            self._journal.append(answers)
            self._take_in(answers)

    def skip(self, clip: str) -> None:
        """Send a clip that cannot be played to the end of the queue."""
        with self._lock:
            self._skipped.pop(self.rows[clip].window, None)
            self._skipped[self.rows[clip].window] = None

    def is_call(self, clip: str) -> bool:
        with self._lock:
            return verdicts(self._journal.history.of(clip)).get(clip) == "yes"

    def excerpt(self, clip: str, *, wide: bool = False) -> Excerpt:
        window = self.rows[clip].window
        path = self._recordings.get(window.file)
        if path is None or not path.is_file():
            raise FileNotFoundError(
                f"The recording {window.file} was not found. It may have moved, or be on a disk that is not "
                "connected."
                + _IMPLIED
                * bool((self.review.blocks["file"][only_in_sheet(self.review.blocks)] == window.file).any())
            )
        context = min(max(self.review.window * _CONTEXT_SHARE, _LEAST_CONTEXT_S), _MOST_CONTEXT_S)
        context *= _WIDER if wide else 1
        return cut_excerpt(path, window.start, window.end, context=context, channel=self._channel)

    def source(self, clip: str) -> str:
        """Where and when a clip was recorded."""
        drawn, window = self.review.drawn, self.rows[clip].window
        block = self.review.blocks.iloc[drawn.loc[drawn["clip"] == clip, "block"].item()].dropna()
        known = [f"{block['site']}"] if "site" in block else []
        known += [f"{block['time']:%Y-%m-%d, hour %H}"] if "time" in block else []
        return ", ".join([*known, window.file, f"{window.start:.10g} to {window.end:.10g} s"])

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._lock, locked(self.folder):
            if (stamp := self._folder_stamp()) != self._stamp:
                try:
                    self._open()
                except (ValueError, OSError) as error:
                    # A fault in someone's sheet must not keep the listener from answering.
                    self._stamp, self._notices = stamp, [str(error)]
            self._take_in(self._journal.catch_up())
            yield

    def _open(self) -> None:
        before = self._folder_stamp()
        with overhearing() as notices:
            review, journal = open_to_answer(self.folder)
        self.species = species_in(review, self._wanted)
        self.review, self._journal, self._stamp, self._notices = review, journal, before, notices
        drawn = review.drawn.take(listening_order(review.drawn))
        drawn = drawn[drawn["species"].isin(self.species)]
        windows = map(Window, *(drawn[name].tolist() for name in Window._fields))
        rows = list(map(Row, drawn["clip"].tolist(), drawn["species"].tolist(), windows, drawn["random"]))
        grown, self.rows = len(rows) != len(self.rows), {row.clip: row for row in rows}
        self._windows: dict[Window, list[Row]] = defaultdict(list)
        for row in rows:
            self._windows[row.window].append(row)
        self._waiting = OrderedDict.fromkeys(self._windows)
        self._done: set[str] = set()
        self._rehearing = Rehearing(review.drawn, review.blocks, review.by)
        self._agreed: dict[str, bool] = {}
        self._agreements = 0
        self._seats: dict[str, _Seat] = {}
        self._take_in(journal.history)
        if grown:
            self._found(locate_recordings(review) | self._recordings)

    def _found(self, recordings: dict[str, Path]) -> None:
        self._recordings = recordings
        self._missing = sum(window.file not in recordings for window in self._windows)

    def _take_in(self, answers: Iterable[Answer]) -> None:
        touched: dict[Window, None] = {}
        for answer in answers:
            if (row := self.rows.get(answer.clip)) is None:
                continue
            touched[row.window] = None
            for clip in self._rehearing.take_in(row.clip, self._journal.history.standing(row.clip)):
                touched[self.rows[clip].window] = None
            # An adopted label never answers a clip of the random sample.
            if not (row.random and answer.listener.startswith(ADOPTED)):
                self._done.add(row.clip)
            if len(said := self._journal.history.of(row.clip)) > 1 and (tally := agreement(said))[0]:
                self._agreements += tally[1] - self._agreed.get(row.clip, False)
                self._agreed[row.clip] = bool(tally[1])
        for window in touched:
            if all(row.clip in self._done for row in self._windows[window]):
                self._waiting.pop(window, None)
            for name, seat in self._seats.items():
                self._place(window, name, seat)

    def _seat(self, name: str) -> _Seat:
        if name not in self._seats:
            seat = self._seats[name] = _Seat()
            for answer in self._journal.history:
                if answer.listener == name and answer.clip in self.rows:
                    seat.add(self.rows[answer.clip].window)
            for window in self._windows:
                self._place(window, name, seat)
        return self._seats[name]

    def _place(self, window: Window, name: str, seat: _Seat) -> None:
        done = [self._own(row, name) for row in self._windows[window] if row.clip in self._done]
        if any(done):
            seat.add(window)
        if all(done):
            seat.by_others.pop(window, None)
        else:
            seat.by_others[window] = None
        if any(self._asks(row, name) for row in self._windows[window]):
            seat.asked[window] = None
        else:
            seat.asked.pop(window, None)

    def _spell(self, listener: Visitor) -> str:
        return self._journal.history.listeners.spell(listener.name)

    def _own(self, row: Row, name: str) -> Answer | None:
        own = (answer for answer in self._journal.history.of(row.clip) if answer.listener == name)
        return max(own, key=lambda answer: answer.revision, default=None)

    def _open_rows(self, window: Window, name: str, second: bool) -> list[Row]:
        rows = [row for row in self._windows[window] if not self._own(row, name)]
        return [r for r in rows if (r.clip in self._done) == second or self._asks(r, name)]

    def _asks(self, row: Row, name: str) -> bool:
        # An unsigned answer may be this listener's own.
        return self._rehearing.asks(row.clip, name) and self._rehearing.asks(row.clip, "")

    def _task(self, rows: list[Row], name: str) -> dict[str, Any]:
        """Species come in alphabetical order: any order by score would hint at the answer."""
        own = {row.clip: answer for row in rows if (answer := self._own(row, name))}
        return {
            "clip": rows[0].clip,
            "rows": [row[:2] for row in sorted(rows, key=lambda row: row.species.casefold())],
            "was": {clip: answer.label for clip, answer in own.items()},
            "note": next((answer.note for answer in own.values() if answer.note), ""),
            "other_species": next((a.other_species for a in own.values() if a.other_species), ""),
        }

    def _progress(self) -> dict[str, Any]:
        return {
            "total": len(self._windows),
            "answered": len(self._windows) - len(self._waiting),
            "missing": self._missing,
            "shared": len(self._agreed),
            "agreed": self._agreements,
        }

    def _in_turn(self, name: str, *queues: Mapping[Window, None]) -> Iterator[Window]:
        """In the listening order, but those in another listener's hand come late and skipped ones last."""
        taken = {window for other, hand in self._in_hand.items() if other != name for window in hand}
        taken -= set(self._in_hand.get(name, ()))
        return chain(
            (window for window in chain(*queues) if window not in self._skipped and window not in taken),
            (window for window in chain(*queues) if window not in self._skipped and window in taken),
            (window for window in self._skipped if any(window in queue for queue in queues)),
        )

    def _folder_stamp(self) -> dict[str, tuple[int, int]]:
        """Changes with a new draw or sheet. Answers from other pages come through the journal."""
        with os.scandir(self.folder) as entries:
            files = [e for e in entries if e.name[0] not in ".~" and e.name not in (LABELS, AUDIO_NOTE)]
            return {e.name: (e.stat().st_mtime_ns, e.stat().st_size) for e in files if e.is_file()}


REFERENCES = "references"
_STARRED = "starred.txt"
_LEAST_LONGEST_S = 15.0


class References:
    """The user's own examples of a species, and clips that a listener confirmed and starred."""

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
