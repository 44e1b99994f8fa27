"""Which clip each listener hears next, and their answers. No step takes longer as the answers add up."""

import hashlib
import os
import threading
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Bools
from calldensity.choices import Names
from calldensity.display import plural
from calldensity.review.clips import listening_order, review_key
from calldensity.review.folder import review_locked
from calldensity.review.journal import LABELS
from calldensity.review.labels import ADOPTED, Answer, Hearings, Label, verdicts
from calldensity.review.options import species_in
from calldensity.review.origin import AUDIO_NOTE, remember_audio
from calldensity.review.review import open_to_answer
from calldensity.review.sheets import overhearing
from calldensity.review.state import ELSEWHERE
from calldensity.stats.design import CHECKLIST
from calldensity.views.listening.sounds import Row, Sounds, Window, as_rows

# The clip on the screen, and those that the page fetches ahead.
_IN_HAND = 3
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Visitor:
    """With `second`, they hear what others have answered; otherwise what nobody has.

    Either way, the second hearings that the review asks for come first.
    """

    name: str
    second: bool = False

    def __post_init__(self) -> None:
        name = self.name
        # Persian and Indic names hold joiners, which are not printed.
        seen = "".join(letter for letter in name if unicodedata.category(letter) != "Cf").strip()
        if not seen or len(name) > _LONGEST_NAME or not seen.isprintable() or name.startswith(ADOPTED):
            raise ValueError(f"{name!r} cannot be a listener's name. Use 1 to {_LONGEST_NAME} characters.")


@dataclass
class _Seat:
    """The screens that a listener answered, in that order. `places` has the screen of each clip."""

    own: list[list[Row]] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=dict)


class ChangedElsewhereError(ValueError):
    """The listener has answered a `clip` in a way that their page did not know of."""

    def __init__(self, earlier: Answer) -> None:
        super().__init__(
            f"You answered {earlier.label} to this clip in another tab. Answer again to change that."
        )
        self.clip = earlier.clip


class Session:
    """A saved review, as the page sees it. The folder is the truth: other programs may write there too."""

    _round: "pd.Series[int]"
    _hearings: Hearings

    def __init__(
        self,
        folder: Path,
        *,
        audio: str | PathLike[str] | None = None,
        species: Names = None,
        channel: int | None = None,
        references: str | PathLike[str] | None = None,
    ) -> None:
        self.folder, self._species = folder, species
        self._lock = threading.RLock()
        self._in_hand: dict[str, list[Window]] = {}
        self._skipped: dict[Window, None] = {}
        self._first_on_screen: set[tuple[str, str]] = set()
        self._stamp: dict[str, tuple[int, int]] = {}
        self.rows: dict[str, Row] = {}
        if folder.is_dir() and not os.access(folder, os.W_OK):
            raise PermissionError(
                f"Answers cannot be saved in {folder}. Listen to a copy that you can write to."
            )
        with review_locked(folder):
            self._open()
        self.sounds = Sounds(self.review, channel, references)
        if audio is None:
            self.sounds.look()
        else:
            self.point_to(audio)

    @property
    def key(self) -> str:
        """Tells this review from any other, under which a browser keeps its settings."""
        name = f"{self.folder}\0{review_key(self.review.drawn)}"
        return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]

    def point_to(self, audio: str | PathLike[str]) -> str:
        """Look for the recordings in another folder, now and on later days. Says what was found."""
        with self._lock:
            self.sounds.look(audio)
            root, found = Path(audio).expanduser().absolute(), self.sounds.found
            files = dict.fromkeys(window.file for window in self._windows)
            if not (there := sum(file in found and found[file].is_relative_to(root) for file in files)):
                example = next(iter(files))
                raise FileNotFoundError(f"{audio} holds none of this review's recordings, such as {example}.")
            self._skipped.clear()
            self._in_hand.clear()
            remember_audio(self.folder, audio)
            lost = [file for file in files if file not in found]
            rest = f" Still not found: {len(lost):,}, such as {lost[0]}." if lost else ""
            return f"That folder holds {there:,} of the {plural(len(files), 'recording')} with clips.{rest}"

    def missing(self) -> int:
        with self._lock:
            return sum(window.file not in self.sounds.found for window in self._windows)

    def progress(self) -> dict[str, Any]:
        """Clips count screens. `spent` and `cost` are in a budget's answers, over all species."""
        with self._up_to_date():
            return self._progress()

    def last_listener(self) -> str:
        with self._lock:
            names = [answer.listener for answer in self._journal.history]
        return next((name for name in reversed(names) if name and not name.startswith(ADOPTED)), "")

    def state(self, listener: Visitor) -> dict[str, Any]:
        """Progress and the next clips. Never a score, a place, a time or another's answer."""
        with self._up_to_date():
            name, hearings = self._spell(listener), self._hearings
            unheard = ~hearings.heard_by[name]
            # An unsigned answer may be this listener's own.
            asked = hearings.asks(name) & ~hearings.heard_by[""]
            offered = asked | unheard & (hearings.answered == listener.second)
            hand = self._deal(name, self._with_any(offered), self._with_any(asked))
            screens = (np.flatnonzero(offered & self._wanted & (self._window == at)) for at in hand)
            return self._progress() | {
                "own": len(self._seat(name).own),
                "by_others": int(self._with_any(unheard & hearings.answered).sum()),
                "asked": int(self._with_any(asked).sum()),
                "queue": [self._task([self._in_order[row] for row in rows], name) for rows in screens],
                "notices": self._notices + self.sounds.notices,
            }

    def answered(self, listener: Visitor, place: int | str) -> dict[str, Any]:
        """A screen as the listener answered it, by its place among those or by one of its clips."""
        with self._up_to_date():
            name = self._spell(listener)
            seat = self._seat(name)
            at = place if isinstance(place, int) else seat.places.get(place, -1)
            if at not in range(len(seat.own)):
                raise ValueError("You have given no such answer.")
            task, starred = self._task(seat.own[at], name), self.sounds.starred()
            yes = (clip for clip, label in task["was"].items() if label == "yes")
            return task | {"place": at, "starred": any(clip in starred for clip in yes)}

    def answer(
        self,
        listener: Visitor,
        labels: Mapping[str, Label],
        *,
        was: Mapping[str, Label] | None = None,
        note: str = "",
        other_species: str = "",
        remarked: Collection[str] = (),
    ) -> None:
        """Save a screen. `was` has the labels that it showed. The remarks are on the clips `remarked`."""
        with self._up_to_date():
            name, answers = self._spell(listener), []
            for clip, label in labels.items():
                earlier = self._own(self.rows[clip], name)
                if earlier and earlier.label not in (label, (was or {}).get(clip)):
                    raise ChangedElsewhereError(earlier)
                remarks = (note, other_species) if clip in remarked else ("", "")
                # A page that never showed the earlier remarks cannot mean to erase them.
                if earlier and clip not in (was or {}):
                    remarks = (remarks[0] or earlier.note, remarks[1] or earlier.other_species)
                if earlier is None or (earlier.label, *earlier[4:]) != (label, *remarks):
                    answers.append(
                        Answer(clip, label, name, earlier.revision + 1 if earlier else 1, *remarks)
                    )
            self._journal.append(answers)
            if answers and not was:
                self._first_on_screen.add((answers[0].clip, name))
            self._take_in(answers)

    def skip(self, clip: str) -> None:
        """Send a clip that cannot be played to the end of the queue."""
        with self._lock:
            self._skipped.pop(self.rows[clip].window, None)
            self._skipped[self.rows[clip].window] = None

    def examples(self, clip: str) -> list[Path | Window]:
        """Of a clip's species. Never its own window, which would give the first listener's answer away."""
        with self._lock:
            asked, history = self.rows[clip], self._journal.history
            starred = (self.rows[other] for other in self.sounds.starred() if other in self.rows)
            others = (row for row in starred if row.species == asked.species and row.clip != clip)
            calls = [row.window for row in others if verdicts(history.of(row.clip)).get(row.clip) == "yes"]
            return [*self.sounds.examples[asked.species], *calls]

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._lock, review_locked(self.folder):
            if (stamp := self._folder_stamp()) != self._stamp:
                try:
                    self._open()
                    grown = len(self.review.drawn) != len(self.sounds.review.drawn)
                    self.sounds.review = self.review
                    if grown:
                        self.sounds.look()
                except (ValueError, OSError) as error:
                    # A fault in someone's sheet must not keep the listener from answering.
                    self._stamp, self._notices = stamp, [str(error)]
            self._take_in(self._journal.catch_up())
            yield

    def _open(self) -> None:
        before = self._folder_stamp()
        with overhearing() as notices:
            review, journal = open_to_answer(self.folder)
        self.species = dict.fromkeys(species_in(review, self._species))
        self.review, self._journal, self._stamp, self._notices = review, journal, before, notices
        clips = review.drawn.take(listening_order(review.drawn))
        self._in_order, self._wanted = as_rows(clips), clips["species"].isin(self.species).to_numpy()
        self._windows = list(dict.fromkeys(row.window for row in compress(self._in_order, self._wanted)))
        self._numbers = {window: number for number, window in enumerate(self._windows)}
        self._window = np.array([self._numbers.get(row.window, 0) for row in self._in_order])
        # A clip that a later draw lands on moves to that round, but was heard in its own.
        heard = self._round[self._hearings.answered] if self.rows else pd.Series(dtype=np.int64)
        self._round = clips["clip"].map(heard).fillna(clips["round"]).astype(np.int64).set_axis(clips["clip"])
        self.rows = {row.clip: row for row in self._in_order}
        # A window costs answers in each round that asks about it, unless that round came answered.
        self._asking = clips.groupby([self._round.to_numpy(), "file", "start"]).ngroup().to_numpy()
        self._charged = np.array([one.design not in ELSEWHERE for one in review.rounds])[self._round - 1]
        self._hearings, self._seats = Hearings(clips, review.blocks, review.by), dict[str, _Seat]()
        self._take_in(list(journal.history))

    def _take_in(self, answers: list[Answer]) -> None:
        history = self._journal.history
        self._hearings.take_in(history, (answer.clip for answer in answers))
        for answer in map(history.spelled, answers):
            if answer.listener in self._seats:
                self._retrace(answer)

    def _with_any(self, rows: Bools) -> Bools:
        """The windows that have any of these rows, among those of the species that are listened for."""
        return np.bincount(self._window, rows & self._wanted, len(self._windows)) > 0

    def _deal(self, name: str, offered: Bools, asked: Bools) -> list[int]:
        """A listener's next windows: second hearings, then the rest, in the listening order.

        What their page has fetched ahead stays in front. Another's hand comes late, and skipped ones last.
        """
        taken, held, skipped = (
            [self._numbers[window] for window in windows if window in self._numbers]
            for windows in (chain(*self._in_hand.values()), self._in_hand.get(name, ()), self._skipped)
        )
        turn, waiting = np.where(asked, 0, 1), np.flatnonzero(offered)
        turn[taken] += 2
        turn[held] = np.arange(-len(held), 0)
        turn[skipped] = 4 + np.arange(len(skipped))
        hand: list[int] = waiting[np.argsort(turn[waiting], kind="stable")[:_IN_HAND]].tolist()
        self._in_hand[name] = [self._windows[number] for number in hand]
        return hand

    def _seat(self, name: str) -> _Seat:
        if name not in self._seats:
            self._seats[name] = _Seat()
            for answer in (answer for answer in self._journal.history if answer.listener == name):
                self._retrace(answer)
        return self._seats[name]

    def _retrace(self, answer: Answer) -> None:
        """Answers in a row on one window were one screen, unless their remarks differ."""
        row, name, seat = self.rows.get(answer.clip), answer.listener, self._seats[answer.listener]
        if row is None or row.species not in self.species or row.clip in seat.places:
            return
        last = seat.own[-1] if seat.own and (row.clip, name) not in self._first_on_screen else []
        if last and last[0].window == row.window and len(self._remarks([*last, row], name)) <= 1:
            last.append(row)
        else:
            seat.own.append([row])
        seat.places[row.clip] = len(seat.own) - 1

    def _remarks(self, rows: list[Row], name: str) -> set[tuple[str, str]]:
        own = filter(None, (self._own(row, name) for row in rows))
        return {(answer.note, answer.other_species) for answer in own} - {("", "")}

    def _spell(self, listener: Visitor) -> str:
        return self._journal.history.listeners.spell(listener.name)

    def _own(self, row: Row, name: str) -> Answer | None:
        own = (answer for answer in self._journal.history.of(row.clip) if answer.listener == name)
        return max(own, key=lambda answer: answer.revision, default=None)

    def _task(self, rows: list[Row], name: str) -> dict[str, Any]:
        note, other_species = min(self._remarks(rows, name), default=("", ""))
        was = {row.clip: answer.label for row in rows if (answer := self._own(row, name))}
        asked = [row[:2] for row in rows]
        return {"clip": rows[0].clip, "rows": asked, "was": was, "note": note, "other_species": other_species}

    def _progress(self) -> dict[str, Any]:
        done, wanted, tally = self._hearings.answered, self._wanted, self._hearings.tally
        screens = np.count_nonzero(np.bincount(self._asking, done & wanted))
        shared = wanted & (tally.sum(axis=0) > 1)
        counts = {
            "total": screens + self._with_any(~done).sum(),
            "answered": screens,
            "spent": np.bincount(self._asking, self._charged & done).clip(max=CHECKLIST).sum(),
            "cost": np.bincount(self._asking, self._charged).clip(max=CHECKLIST).sum(),
            "on_file": len(self._journal.history),
            "elsewhere": (~done & ~wanted).sum(),
            "shared": shared.sum(),
            "agreed": (shared & (tally.max(axis=0) == tally.sum(axis=0))).sum(),
        }
        return {name: int(count) for name, count in counts.items()}

    def _folder_stamp(self) -> dict[str, tuple[int, int]]:
        """Changes with a new draw or sheet. Answers from other pages come through the journal."""
        with os.scandir(self.folder) as entries:
            files = [e for e in entries if e.name[0] not in ".~" and e.name not in (LABELS, AUDIO_NOTE)]
            return {e.name: (e.stat().st_mtime_ns, e.stat().st_size) for e in files if e.is_file()}
