"""Which clip each listener hears next, and their answers. No step takes longer as the answers add up."""

import hashlib
import os
import threading
import unicodedata
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

from calldensity.estimates.display import plural
from calldensity.review.clips import review_key
from calldensity.review.folder import locked
from calldensity.review.journal import LABELS
from calldensity.review.labels import ADOPTED, Answer, Label, agreement, verdicts
from calldensity.review.options import Names, species_in
from calldensity.review.origin import AUDIO_NOTE, remember_audio
from calldensity.review.rehearing import Rehearing
from calldensity.review.review import open_to_answer
from calldensity.review.sheets import overhearing
from calldensity.review.state import ELSEWHERE
from calldensity.stats.design import CHECKLIST
from calldensity.views.listening.sounds import Row, Sounds, Window, rows_in_order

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
    """The screens that a listener answered, in that order, and the windows that only others did.

    `places` has the screen of each clip. `asked` are those of the others' windows that need a second hearing.
    """

    own: list[list[Row]] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=dict)
    by_others: OrderedDict[Window, None] = field(default_factory=OrderedDict)
    asked: OrderedDict[Window, None] = field(default_factory=OrderedDict)


@dataclass
class _Account:
    """The `cost` of clips in answers, as `draw` counts them. Those of the `free` rounds came answered."""

    free: Collection[int]
    cost: int = 0
    rows: Counter[tuple[int, Window]] = field(default_factory=Counter)

    def add(self, row: Row) -> None:
        self.rows[row.round, row.window] += 1
        self.cost += row.round not in self.free and self.rows[row.round, row.window] <= CHECKLIST


class ChangedElsewhereError(ValueError):
    """The listener has answered a `clip` in a way that their page did not know of."""

    def __init__(self, earlier: Answer) -> None:
        super().__init__(
            f"You answered {earlier.label} to this clip in another tab. Answer again to change that."
        )
        self.clip = earlier.clip


class Session:
    """A saved review, as the page sees it. The folder is the truth: other programs may write there too."""

    def __init__(
        self,
        folder: Path,
        *,
        audio: str | PathLike[str] | None = None,
        species: Names = None,
        channel: int | None = None,
        references: str | PathLike[str] | None = None,
    ) -> None:
        self.folder, self._wanted = folder, species
        self._lock = threading.RLock()
        self._in_hand: dict[str, list[Window]] = {}
        self._skipped: dict[Window, None] = {}
        self._done: set[str] = set()
        self._first_on_screen: set[tuple[str, str]] = set()
        self._stamp: dict[str, tuple[int, int]] = {}
        self.rows: dict[str, Row] = {}
        if folder.is_dir() and not os.access(folder, os.W_OK):
            raise PermissionError(
                f"Answers cannot be saved in {folder}. Listen to a copy that you can write to."
            )
        with locked(folder):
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
            notices = self._notices + self.sounds.notices
            return self._progress() | counts | {"queue": queue, "notices": notices}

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
        with self._lock, locked(self.folder):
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
        self.species = dict.fromkeys(species_in(review, self._wanted))
        self.review, self._journal, self._stamp, self._notices = review, journal, before, notices
        # A clip that a later draw lands on moves to that round, but was heard in its own.
        heard = {clip: self.rows[clip] for clip in self._done}
        self.rows = {
            row.clip: row._replace(round=heard[row.clip].round) if row.clip in heard else row
            for row in rows_in_order(review.drawn)
        }
        self._windows: dict[Window, list[Row]] = defaultdict(list)
        for row in self.rows.values():
            if row.species in self.species:
                self._windows[row.window].append(row)
        self._waiting = OrderedDict.fromkeys(self._windows)
        free = {number for number, round in enumerate(review.rounds, 1) if round.design in ELSEWHERE}
        self._asked, self._heard, self._screens = _Account(free), _Account(free), set[tuple[int, Window]]()
        for row in self.rows.values():
            self._asked.add(row)
        self._done, self._elsewhere = set(), len(self.rows) - sum(map(len, self._windows.values()))
        self._rehearing = Rehearing(review.drawn, review.blocks, review.by)
        self._agreed: dict[str, bool] = {}
        self._agreements = 0
        self._seats: dict[str, _Seat] = {}
        self._take_in(journal.history)

    def _take_in(self, answers: Iterable[Answer]) -> None:
        touched: dict[Window, None] = {}
        for answer in answers:
            if (row := self.rows.get(answer.clip)) is None:
                continue
            touched[row.window] = None
            for clip in self._rehearing.take_in(row.clip, self._journal.history.standing(row.clip)):
                touched[self.rows[clip].window] = None
            # An adopted label never answers a clip of the random sample.
            if row.clip not in self._done and not (row.random and answer.listener.startswith(ADOPTED)):
                self._done.add(row.clip)
                self._heard.add(row)
                self._elsewhere -= row.species not in self.species
                if row.species in self.species:
                    self._screens.add((row.round, row.window))
            if row.species not in self.species:
                continue
            if (name := self._journal.history.spelled(answer).listener) in self._seats:
                self._retrace(row, name)
            if len(said := self._journal.history.of(row.clip)) > 1 and (tally := agreement(said))[0]:
                self._agreements += tally[1] - self._agreed.get(row.clip, False)
                self._agreed[row.clip] = bool(tally[1])
        for window in filter(self._windows.__contains__, touched):
            if all(row.clip in self._done for row in self._windows[window]):
                self._waiting.pop(window, None)
            for name, seat in self._seats.items():
                self._place(window, name, seat)

    def _seat(self, name: str) -> _Seat:
        if name not in self._seats:
            seat = self._seats[name] = _Seat()
            for answer in self._journal.history:
                row = self.rows.get(answer.clip)
                if answer.listener == name and row and row.species in self.species:
                    self._retrace(row, name)
            for window in self._windows:
                self._place(window, name, seat)
        return self._seats[name]

    def _retrace(self, row: Row, name: str) -> None:
        """Answers in a row on one window were one screen, unless their remarks differ."""
        seat = self._seats[name]
        if row.clip in seat.places:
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

    def _place(self, window: Window, name: str, seat: _Seat) -> None:
        if all(self._own(row, name) for row in self._windows[window] if row.clip in self._done):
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
        note, other_species = min(self._remarks(rows, name), default=("", ""))
        was = {row.clip: answer.label for row in rows if (answer := self._own(row, name))}
        asked = [row[:2] for row in rows]
        return {"clip": rows[0].clip, "rows": asked, "was": was, "note": note, "other_species": other_species}

    def _progress(self) -> dict[str, Any]:
        return {
            "total": len(self._screens) + len(self._waiting),
            "answered": len(self._screens),
            "spent": self._heard.cost,
            "cost": self._asked.cost,
            "on_file": len(self._journal.history),
            "elsewhere": self._elsewhere,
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
