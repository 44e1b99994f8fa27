"""Sheets: reading one however it was sorted and saved, and adding its answers to a review's."""

import dataclasses
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.choices import check_type
from calldensity.display import some_of
from calldensity.review.clips import review_key
from calldensity.review.labels import ADOPTED, MEANINGS, Answer, History, Label, one_line, signed
from calldensity.tables import (
    Headings,
    as_text,
    name_rows,
    raven,
    read_table,
    refuse_repeats,
    to_numbers,
    write_table,
)

COLUMNS = ["clip", "species", "file", "start", "end", "label"]
YES_MEANS = "Yes means that some part of a call lies inside the window."
FOLDERS: dict[str, Label] = {"positive": "yes", "negative": "no", "unsure": "unsure"}
SHEET_NAME = re.compile(r"sheet.*\.(csv|tsv|xlsx)", re.IGNORECASE)
_READ = (*Answer._fields, "start")
# Raven's times are into the exported clips, so they must not pass for `start`.
_HEADINGS = (*COLUMNS, *Answer._fields[2:], "hearing", "review_key", *raven.NAMES)
_OVERHEARD: ContextVar[list[str] | None] = ContextVar("overheard", default=None)


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A sheet's answers, each with the row it came from.

    `numbered` says that it gave their revisions, as `labels.csv` does. `signers` are known to have
    put their names to answers that were unsigned. Nobody does so on a sheet of `second` hearings.
    """

    source: str
    rows: list[tuple[object, Answer]]
    numbered: bool = False
    signers: Collection[str] = ()
    second: bool = False

    @property
    def answers(self) -> list[Answer]:
        return [answer for _, answer in self.rows]


def tell(message: str) -> None:
    """Say that something a person wrote was not taken in."""
    if (overheard := _OVERHEARD.get()) is not None:
        overheard.append(message)
    warnings.warn(message, stacklevel=2)


@contextmanager
def overhearing() -> Iterator[list[str]]:
    """Collect what is told, for a user who is not looking at the terminal."""
    messages: list[str] = []
    token = _OVERHEARD.set(messages)
    try:
        yield messages
    finally:
        _OVERHEARD.reset(token)


def as_csv(table: pd.DataFrame) -> bytes:
    text = io.StringIO()
    write_table(table, text)
    return text.getvalue().encode("utf-8-sig")


def sorted_clips(folder: Path) -> list[tuple[Path, Label]]:
    """The files that were sorted into Positive, Negative and Unsure folders, at any depth."""
    files = (path for path in sorted(folder.rglob("*.*")) if path.is_file() and not path.name.startswith("."))
    found = [
        (path, FOLDERS[path.parent.name.lower()])
        for path in files
        if path.parent.name.lower() in FOLDERS and path.suffix.lower() not in (".db", ".ini")
    ]
    if not found:
        raise ValueError(f"{folder} has no clips in folders named Positive, Negative or Unsure.")
    return found


def open_sheet(path: str | PathLike[str]) -> pd.DataFrame:
    """A sheet's rows, or those of a folder of exported clips sorted into Positive and Negative."""
    check_type(path, str | PathLike, "a path or a DataFrame", "a sheet has clip and label columns")
    path = Path(path).expanduser()
    if path.is_dir():
        clips = sorted_clips(path)
        rows = [(file.stem, label) for file, label in clips]
        return pd.DataFrame(rows, [str(file.relative_to(path)) for file, _ in clips], ["clip", "label"])
    # Ids and labels are ASCII, so a file that Excel saved in a local code page still reads.
    return read_table(path, expect=_HEADINGS, errors="replace")


def parse_sheet(table: pd.DataFrame, source: str, clips: pd.DataFrame, listener: str = "") -> Sheet:
    """The answers of a sheet, once every row has been matched to the review's clips."""
    if "clip" in table.index.names and "clip" not in table:
        table = table.assign(clip=table.index.get_level_values("clip"))
    table = table.set_axis(list(Headings([*_HEADINGS, "notes"]).respell(table.columns)), axis="columns")
    refuse_repeats([name for name in table.columns if name in _READ], source)
    if missing := [name for name in ("clip", "label") if name not in table]:
        raise ValueError(
            f"{source} has no {' or '.join(missing)} column; it has {list(table.columns)}. "
            "Keep the clip and label columns of the sheet, under those names."
        )
    rows, numbered = table.index.tolist(), "revision" in table

    def texts(*names: str) -> list[str]:
        name = next((name for name in names if name in table), None)
        return [text.strip() for text in as_text(table[name]).tolist()] if name else [""] * len(rows)

    ids, words = [text.lower() for text in texts("clip")], [word_of(text) for text in texts("label")]
    # R writes an empty cell as NA.
    names, notes, others = (
        ["" if text == "NA" and not numbered else one_line(text) for text in column]
        for column in (texts("listener"), texts("note", "notes"), texts("other_species"))
    )
    revisions = [1] * len(rows)
    if numbered:
        revisions = np.nan_to_num(to_numbers(table["revision"], source=source), nan=1).tolist()
    starts = dict(zip(clips["clip"].tolist(), clips["start"].tolist(), strict=True))

    if (keys := set(texts("review_key")) - {""}) and keys != {review_key(clips)}:
        raise ValueError(
            f"{source} was answered for another review, so none of it is taken. Give it to that one."
        )
    if odd := [(row, word) for row, word in zip(rows, words, strict=True) if word not in MEANINGS]:
        raise ValueError(
            f"{source} has labels that are not understood in {_name(odd)}. "
            "Write yes, no or unsure, or leave the cell blank until the clip is heard."
        )
    strangers = [
        (row, clip)
        for row, clip, word in zip(rows, ids, words, strict=True)
        if clip not in starts and (clip or MEANINGS[word])
    ]
    if strangers:
        raise ValueError(
            f"{source} has unknown clips, which this review did not draw, in {_name(strangers)}. "
            "Use the review that the sheet came from, or restore the clip column from a fresh sheet."
        )
    _check_alignment(source, zip(rows, ids, texts("start"), strict=True), starts)
    answers = [
        (row, Answer(clip, label, name or one_line(listener), int(revision), note, other))
        for row, clip, word, name, revision, note, other in zip(
            rows, ids, words, names, revisions, notes, others, strict=True
        )
        if (label := MEANINGS[word])
    ]
    return Sheet(source, answers, numbered=numbered, second="second" in map(word_of, texts("hearing")))


def add_sheet(answers: Sequence[Answer], sheet: Sheet, *, replace: bool) -> tuple[Answer, ...]:
    """The answers with a sheet's added. A changed answer is an error or, with `replace`, a correction."""
    if not sheet.rows:
        return tuple(answers)
    history = History(answers)
    sheet = dataclasses.replace(sheet, rows=[(row, history.spelled(answer)) for row, answer in sheet.rows])
    # A labels.csv given as a sheet holds earlier revisions too; only the last speaks.
    revisions = defaultdict(list)
    for row, answer in sorted(distinct_rows(sheet), key=lambda item: item[1].revision):
        revisions[answer.clip, answer.listener].append((row, answer))
    signers = _signers(sheet, history, correcting=replace)
    added = []
    changed: list[tuple[tuple[object, str], Answer]] = []
    undone: list[tuple[tuple[object, str], Answer]] = []
    for said in revisions.values():
        row, answer = said[-1]
        earlier = _earlier(history, sheet, row, answer, replace=replace)
        if earlier is None and answer.listener in signers and "" in (heard := history.standing(answer.clip)):
            added.append(earlier := signed(heard[""], answer.listener))
        if earlier is None:
            added += [revision for _, revision in said]
            continue
        if sheet.numbered and answer[:4] in (old[:4] for old in history.of(answer.clip)):
            continue
        if sheet.numbered and earlier in (own for _, own in said):  # the listener went on from that answer
            added += [own for _, own in said if own.revision > earlier.revision]
            continue
        revised = _revised(earlier, answer)
        if earlier.label != answer.label:
            change = (row, f"{answer.clip} was {earlier.label}, now {answer.label}")
            (undone if _said_before(history, revised) else changed).append((change, revised))
        elif revised[4:] != earlier[4:]:
            added.append(revised)
    if (changed or undone) and not replace:
        raise ValueError(
            f"{sheet.source} contradicts labels that the review already holds, in "
            f"{_name([change for change, _ in changed + undone])}. "
            f"If these are corrections, take it in with {option(replace=True)}. "
            "If they are a second opinion, name the listener in a listener column."
        )
    # An old copy of a sheet also repeats answers that stand. A list of corrections does not.
    if undone and len(changed) + len(undone) < len(revisions):
        tell(
            f"{sheet.source} repeats answers that were corrected since, in "
            f"{_name([change for change, _ in undone])}. The corrections stand. "
            "To undo them, give a sheet with only those rows."
        )
        undone = []
    return (*answers, *added, *(revised for _, revised in changed + undone))


def _earlier(history: History, sheet: Sheet, row: object, answer: Answer, *, replace: bool) -> Answer | None:
    """The answer that this one repeats or corrects. An unsigned one is never a second opinion."""
    heard = history.standing(answer.clip)
    named = [other for name, other in heard.items() if not name.startswith(ADOPTED)]
    if answer.listener or "" in heard or not named:
        return heard.get(answer.listener)
    if replace and len(named) > 1 and any(other.label != answer.label for other in named):
        raise ValueError(
            f"{sheet.source}, {name_rows([row])}: several listeners answered {answer.clip}. "
            f"Say whose answer to replace, with {option('listener')}."
        )
    return next((other for other in named if other.label == answer.label), named[0])


def _revised(earlier: Answer, answer: Answer) -> Answer:
    """A blank cell erases nothing."""
    return earlier._replace(
        label=answer.label,
        revision=earlier.revision + 1,
        note=answer.note or earlier.note,
        other_species=answer.other_species or earlier.other_species,
    )


def _said_before(history: History, answer: Answer) -> bool:
    """Whether the listener once gave this label, perhaps before signing, and then changed it."""
    standing = history.standing(answer.clip)
    names = {answer.listener} | ({""} - standing.keys())
    return any(old.listener in names and old.label == answer.label for old in history.of(answer.clip))


def _signers(sheet: Sheet, history: History, *, correcting: bool) -> set[str]:
    """Listeners whose sheet is the unsigned one, signed later: they repeat its answers, or correct them."""
    named = {a.listener for a in sheet.answers if a.listener and not a.listener.startswith(ADOPTED)}
    unsigned = {answer.clip for answer in history if not answer.listener} if named else set()
    standing = {clip: heard for clip in unsigned if "" in (heard := history.standing(clip))}
    others = {name for heard in standing.values() for name in heard}
    # A sheet that has unsigned rows or revisions itself says who is who.
    unsigned_here = {answer.clip for answer in sheet.answers if not answer.listener}
    for answer in sheet.answers:
        if answer.clip in standing:
            differs = standing[answer.clip][""].label != answer.label
            expected = correcting or answer.listener in sheet.signers
            if (differs and not expected) or answer.revision > 1 or answer.clip in unsigned_here:
                others.add(answer.listener)
    return set() if sheet.second else named - others


def distinct_rows(sheet: Sheet) -> list[tuple[object, Answer]]:
    """The rows without repeats, which must agree."""
    repeats = defaultdict(list)
    for row, answer in sheet.rows:
        repeats[answer.clip, answer.listener, answer.revision].append((row, answer))
    torn = [
        (row, f"{answer.clip} is {answer.label}")
        for rows in repeats.values()
        if len({answer.label for _, answer in rows}) > 1
        for row, answer in rows
    ]
    if torn:
        raise ValueError(
            f"{sheet.source} gives contradictory labels to the same clip in {_name(torn)}. "
            "Keep one row for each clip, or add a listener column if different people answered."
        )
    return [rows[0] for rows in repeats.values()]


def _check_alignment(source: str, rows: Iterable[tuple[object, str, str]], starts: dict[str, float]) -> None:
    """Sorting only some columns leaves ids beside other clips' times, and so beside their labels."""
    drawn = set(starts.values())
    shifted = []
    for row, clip, text in rows:
        if clip and text.replace(",", ".", 1).replace(".", "", 1).isdecimal():
            start = float(text.replace(",", "."))
            if start in drawn and abs(start - starts[clip]) > 0.5:
                shifted.append((row, f"{clip} starts at {starts[clip]:g} s, not {start:g}"))
    if shifted:
        raise ValueError(
            f"{source} has clip ids beside the wrong times in {_name(shifted)}. This happens when only some "
            "columns are sorted. Undo the sort, or match the ids again by file and start."
        )


def word_of(text: str) -> str:
    """A verdict as `MEANINGS` spells it."""
    return "".join(text.lower().split())


def _name(faults: Sequence[tuple[object, str]]) -> str:
    return f"{name_rows([row for row, _ in faults])} ({some_of([repr(detail) for _, detail in faults], 5)})"
