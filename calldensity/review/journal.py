"""The answers in a review's folder, which are only ever added to.

Each program that records answers writes a file of its own in `journal/`, so that copies of a folder
merge by being put together. `labels.csv` gets the same answers for people to read, and each save commits
a table of them all. The three are read as one set, so that any of them makes up for a loss in another.
"""

import csv
import io
import json
import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import compress, count
from pathlib import Path
from typing import get_args

import pandas as pd

from calldensity.advice import call, quoted
from calldensity.display import plural, some_of
from calldensity.files import append_durably, make_subfolder, write_durably
from calldensity.review.labels import Answer, History, Label, latest
from calldensity.review.sheets import COLUMNS, distinct_rows, open_sheet, parse_sheet, tell
from calldensity.tables import guard_cell

JOURNAL = "journal"
LABELS = "labels.csv"
_LABELS_COLUMNS = [*COLUMNS, *Answer._fields[2:]]
_LABELS_HEADER = ",".join(_LABELS_COLUMNS).encode("utf-8-sig") + b"\n"
_LABEL_WORDS = get_args(Label)


class Journal:
    """One program's view of a folder's answers. Hold the folder's lock to use it."""

    def __init__(self, folder: Path, clips: pd.DataFrame) -> None:
        self.folder, self.history = folder, History()
        self._journalled: set[Answer] = set()
        self._read_to: dict[str, int] = {}
        self._name = ""
        self.expect(clips)

    def expect(self, clips: pd.DataFrame) -> None:
        """Say which clips the review has drawn."""
        self._clips = clips[COLUMNS[:-1]]
        rows = zip(*(clips[name].tolist() for name in COLUMNS[:-1]), strict=True)
        self._windows = {row[0]: row for row in rows}

    def open(self, saved: Sequence[Answer], *, first_format: bool) -> None:
        """Read every copy of the answers. `saved` are those that the last save committed."""
        self._take(saved, self.folder)
        self.catch_up()
        path = self.folder / LABELS
        if first_format:
            if not path.is_file():
                raise FileNotFoundError(f"{path} is missing, and with it the review's answers. Restore it.")
            self._take_first_format(self._read_labels(path))
        for copy in sorted(self.folder.glob("*labels*.csv"), key=lambda copy: (copy != path, copy)):
            if not copy.name.startswith((".", "~")):
                try:
                    self._take_labels(copy)
                except ValueError as error:  # a copy is looked at again, with the other files
                    if copy == path and not _LABELS_HEADER.startswith(path.read_bytes()):
                        tell(f"{error} The journal stands, and the next save keeps this file aside.")

    def catch_up(self) -> list[Answer]:
        """Take in, and return, what other programs have added since the last look."""
        new = []
        for name, size in self._sizes():
            if size != (done := self._read_to.get(name, 0)):
                path = self.folder / JOURNAL / name
                with path.open("rb") as stream:
                    stream.seek(done := 0 if size < done else done)
                    lines = stream.read().splitlines(keepends=True)
                # A last line without its end was never acknowledged, or is still being copied.
                lines = [line for line in lines if line.endswith(b"\n")]
                self._read_to[name] = done + sum(map(len, lines))
                answers = [answer for line in lines if (answer := _from_line(line))]
                answers = list(compress(answers, self._are_drawn([a.clip for a in answers], path)))
                self._take(answers, path)
                self._journalled.update(map(self.history.spelled, answers))
                new += answers
        return new

    def append(self, answers: Sequence[Answer]) -> None:
        """Add answers. They are on the disk when this returns."""
        self._write(answers)
        self.history.merge(answers)
        if self.labels_as_written():  # or else the next save brings it up to date, as when Excel holds it
            with suppress(OSError), (self.folder / LABELS).open("ab") as stream:
                stream.write(self._rows(answers))

    def labels_as_written(self) -> bool:
        """Whether `labels.csv` has our columns and no other, and no row that is cut short."""
        with suppress(OSError), (self.folder / LABELS).open("rb") as stream:
            header, _ = stream.readline(), stream.seek(-1, os.SEEK_END)
            return header == _LABELS_HEADER and stream.read() == b"\n"
        return False

    def lacks_answers(self) -> bool:
        return any(answer not in self._journalled for answer in self.history)

    def complete(self) -> None:
        """Give the journal and `labels.csv` whatever of the history they lack."""
        self._write([answer for answer in self.history if answer not in self._journalled])
        path, content = self.folder / LABELS, _LABELS_HEADER + self._rows(self.history)
        held = path.read_bytes() if path.exists() else b""
        *lines, cut = held.split(b"\n")
        if cut not in content or set(lines) - set(content.split(b"\n")):  # someone has written in it
            names = (self.folder / f"labels-kept-{number}.csv" for number in count(1))
            write_durably(next(one for one in names if not one.exists() or one.read_bytes() == held), held)
        if held != content:
            write_durably(path, content)

    def _sizes(self) -> list[tuple[str, int]]:
        try:
            with os.scandir(self.folder / JOURNAL) as entries:
                return sorted((e.name, e.stat().st_size) for e in entries if e.is_file() and e.name[0] != ".")
        except FileNotFoundError:
            return []

    def _take(self, answers: Sequence[Answer], path: Path) -> None:
        if torn := self.history.reconcile(answers):
            tell_torn(str(path), torn)

    def _take_first_format(self, answers: Sequence[Answer]) -> None:
        """Format 1 took two spellings for two listeners. Where those differed, the clip stays unsure."""
        self._take(answers, self.folder / LABELS)
        for clip, heard in latest(answers).items():
            now = self.history.standing(clip).values()
            if len({a.label for a in heard.values()}) > 1 and {a.label for a in now} in ({"yes"}, {"no"}):
                last = max(now, key=lambda answer: answer.revision)
                note = "answered differently under two spellings of the name"
                self.history.merge([last._replace(label="unsure", revision=last.revision + 1, note=note)])

    def _take_labels(self, path: Path) -> None:
        clashes = self.history.merge(self._read_labels(path))
        if edited := [kept.clip for kept, _ in clashes if self.history.stands(kept)]:
            tell(
                f"{path} differs from the journal on {name_clips(edited)}, and the journal stands. "
                "If those are corrections, run "
                f"`{quoted('calldensity', 'label', self.folder, path, '--replace')}`."
            )

    def _read_labels(self, path: Path) -> list[Answer]:
        table = open_sheet(path)
        if not {"clip", "revision"} <= set(table):
            raise ValueError(f"{path} lacks the clip or revision column of a review's {LABELS}.")
        if not path.read_bytes().endswith(b"\n"):  # a row cut short could pass for another listener's
            table = table[(table["revision"] != "") | (table.index != table.index.max())]
        table = table[self._are_drawn(table["clip"].str.lower().tolist(), path)] if len(table) else table
        return [answer for _, answer in distinct_rows(parse_sheet(table, str(path), self._clips))]

    def _are_drawn(self, clips: list[str], path: Path) -> list[bool]:
        if strangers := [clip for clip in clips if clip not in self._windows]:
            tell(
                f"{path} has answers to {name_clips(strangers)}, which this review has not drawn, so they "
                "are left out. Another copy of it drew more. If that is still being copied here, wait. If "
                f"not, take it in with {call('adopt_labels', 'review', 'other_copy')}."
            )
        return [clip in self._windows for clip in clips]

    def _write(self, answers: Sequence[Answer]) -> None:
        if not answers:
            return
        make_subfolder(self.folder / JOURNAL)
        path = self.folder / JOURNAL / self._name
        # After a failed write, or if an older version was put back, a new file is begun.
        if not path.is_file() or path.stat().st_size != self._read_to.get(self._name):
            self._name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}.jsonl"
        content = "".join(json.dumps(answer._asdict()) + "\n" for answer in answers).encode()
        append_durably(self.folder / JOURNAL / self._name, content)
        self._read_to[self._name] = self._read_to.get(self._name, 0) + len(content)
        self._journalled.update(answers)

    def _rows(self, answers: Iterable[Answer]) -> bytes:
        """Without a DataFrame, which would take most of the time that the page has for an answer."""
        text = io.StringIO()
        rows = ((*self._windows[answer.clip], *answer[1:]) for answer in answers)
        csv.writer(text, lineterminator="\n").writerows(map(guard_cell, map(str, row)) for row in rows)
        return text.getvalue().encode()


def tell_torn(source: str, clips: Sequence[str]) -> None:
    tell(
        f"{source} has other answers by the same listener to {name_clips(clips)}. "
        "They count as unsure until they are corrected."
    )


def name_clips(clips: Sequence[str]) -> str:
    return f"{plural(len(set(clips)), 'clip')} ({some_of(clips, 5)})"


def _from_line(line: bytes) -> Answer | None:
    """None for a line that a crash or a bad copy has garbled. `labels.csv` has its answer too."""
    with suppress(ValueError, TypeError):
        answer = Answer(**json.loads(line))
        if answer.label in _LABEL_WORDS and list(map(type, answer)) == [str, str, str, int, str, str]:
            return answer
    return None
