"""Saving and loading a review. Whatever a person wrote in its folder is read or named, and never replaced."""

import csv
import json
import os
import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from os import PathLike
from pathlib import Path

import pandas as pd

from calldensity.files import taking_turns, write_durably
from calldensity.review.journal import JOURNAL, LABELS, Journal, as_table, from_table
from calldensity.review.labels import ADOPTED, Answer, History
from calldensity.review.options import scores_of
from calldensity.review.origin import AUDIO_NOTE, veiled
from calldensity.review.review import Review
from calldensity.review.sheets import (
    COLUMNS,
    FOLDERS,
    UNREADABLE,
    Sheet,
    add_sheet,
    as_csv,
    open_sheet,
    parse_sheet,
    tell,
    unread_answers,
)
from calldensity.review.storage import (
    FORMAT,
    MANIFEST,
    TABLE_NAME,
    TABLES,
    Manifest,
    read_draw,
    read_manifest,
    read_stored_table,
    write_draw,
)
from calldensity.scores import Scores

_SHEET = re.compile(r"sheet.*\.(csv|tsv|xlsx)", re.IGNORECASE)
_SHEET_COPY = re.compile(r"[^.~].*\bsheet\b.*\.(csv|tsv|xlsx)", re.IGNORECASE)
_OUR_SHEET = re.compile(r"sheet(-\d+)?\.csv")
_LAST_READ = f"{TABLES}/sheets.json"
_SYSTEM_FILES = ("desktop.ini", "Thumbs.db")


def load_review(folder: str | PathLike[str], *, scores: Scores | None = None) -> Review:
    """Open a saved review, with its recorded answers and those of the sheets in its folder.

    Any other file there that holds answers is named in a warning.

    Parameters
    ----------
    folder
        Where `Review.save` wrote it.
    scores
        Needed only to draw more, and only if the scores cannot be found where they were. Scores other
        than those that the review was drawn from are refused.

    Returns
    -------
    Review
        With every answer so far.
    """
    path = Path(folder).expanduser()
    with locked(path):
        review = _open(path)[0]
    return review if scores is None else replace(review, scores=scores_of(review, scores))


def open_to_answer(folder: Path) -> tuple[Review, Journal]:
    """A saved review, and a journal that holds all its answers and takes more. Hold the lock."""
    review, journal, manifest = _open(folder)
    journal.history.merge(review.answers)
    if manifest["format"] < FORMAT or journal.lacks_answers():
        _write(review, journal, manifest)
    return review, journal


def read_saved(folder: Path) -> Review:
    """A saved review with its recorded answers alone."""
    with locked(folder):
        return _read(folder)[0]


def save_review(review: Review, folder: Path) -> None:
    """All of it is saved, or an error is raised and the folder opens as it did before."""
    if not (folder / MANIFEST).exists() and folder.exists() and not _is_vacant(folder):
        raise FileExistsError(f"{folder} already exists and is not a review. Choose a new or empty folder.")
    new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with taking_turns(folder):
            if (folder / MANIFEST).exists():
                saved, journal, manifest = _read(folder)
                _write(with_sheets(_combine(review, saved, folder), folder), journal, manifest)
            else:
                _write(review, Journal(folder, review.drawn), None)
    finally:
        if new and not (folder / MANIFEST).exists():
            shutil.rmtree(folder, ignore_errors=True)


def holds_answers(path: Path) -> bool:
    """Whether a file is a sheet, or has a name that a review's folder keeps for its own use."""
    name = path.name.lower()
    if (path.parent / MANIFEST).exists() and (name in (LABELS, MANIFEST) or _SHEET.fullmatch(name)):
        return True
    if path.parent.name in (JOURNAL, TABLES) and (path.parent.parent / MANIFEST).exists() and path.exists():
        return True
    try:
        return path.is_file() and {"clip", "label"} <= set(open_sheet(path))
    except ValueError:
        return False


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a saved review: it has no {MANIFEST}.")
    with taking_turns(folder):
        yield


def _open(folder: Path) -> tuple[Review, Journal, Manifest]:
    review, journal, manifest = _read(folder)
    review = with_sheets(review, folder)
    _name_unread(review, journal)
    return review, journal, manifest


def _read(folder: Path) -> tuple[Review, Journal, Manifest]:
    manifest = read_manifest(folder)
    review = read_draw(folder, manifest)
    saved, committed = [], manifest.get("answers", {"table": "", "count": 0})
    with suppress(ValueError):  # the journal has them too
        saved = from_table(read_stored_table(folder, committed["table"]))
    journal = Journal(folder, review.drawn)
    journal.open(saved, first_format=manifest["format"] == 1)
    if (missing := committed["count"] - len(journal.history)) > 0:
        tell(
            f"{missing:,} of the {committed['count']:,} answers saved in {folder} are missing, and their "
            f"clips may be asked again. Restore {LABELS}, or the {JOURNAL} folder, from a copy."
        )
    return replace(review, answers=tuple(journal.history)), journal, manifest


def _write(review: Review, journal: Journal, earlier: Manifest | None) -> None:
    folder = journal.folder
    journal.expect(review.drawn)
    journal.history.merge(review.answers)
    write_draw(review, folder, as_table(list(journal.history)), earlier)
    # The save has happened. What follows only copies from it, and the next save would do it again.
    for step in (
        journal.complete,
        lambda: _note_sheets(review, folder),
        lambda: _refresh_sheet(review, folder),
        lambda: _veil_audio_note(folder),
    ):
        try:
            step()
        except OSError as error:
            tell(f"The review is saved in {folder}, but one of its files is not up to date: {error}")


def _is_vacant(folder: Path) -> bool:
    """Empty, but for the system's own files and what a first save left when it was cut off."""
    if folder.is_file():
        return False
    tables = list((folder / TABLES).iterdir()) if (folder / TABLES).is_dir() else []
    names = [path.name for path in folder.iterdir() if not (path.name == TABLES and path.is_dir())]
    names += [path.name for path in tables if not TABLE_NAME.fullmatch(path.name)]
    return all(name.startswith(".") or name in _SYSTEM_FILES for name in names)


def _veil_audio_note(folder: Path) -> None:
    if (note := folder / AUDIO_NOTE).is_file():
        write_durably(note, (veiled(note.read_text("utf-8").strip("\r\n")) + "\n").encode())


def _combine(review: Review, saved: Review, folder: Path) -> Review:
    """One review from two states of it: the later draw, and the answers and covariates of both."""
    earlier, later = sorted([saved, review], key=lambda state: len(state.rounds))
    rounds = len(earlier.rounds)

    def history(state: Review) -> object:
        sample = state.drawn[state.drawn["random"] & (state.drawn["round"] <= rounds)]
        return (
            {name: census.fingerprint for name, census in state.censuses.items()},
            [(round.design, round.by) for round in state.rounds[:rounds]],
            set(zip(sample["clip"], sample["block"], strict=True)),
            len(state.blocks),
        )

    if history(earlier) != history(later) or not earlier.drawn["clip"].isin(later.drawn["clip"]).all():
        raise FileExistsError(
            f"{folder} holds a different review, drawn from other scores or with another seed or settings. "
            "Save this one to a new folder, or open that one with load_review."
        )
    extra = [column for column in earlier.blocks if column not in later.blocks]
    blocks = pd.concat([later.blocks, earlier.blocks[extra]], axis="columns")
    return replace(later, blocks=blocks, answers=_unite(review.answers, saved.answers, folder))


def _unite(answers: Sequence[Answer], saved: Sequence[Answer], folder: Path) -> tuple[Answer, ...]:
    history = History(saved)
    if clashes := history.merge(answers):
        shown = "; ".join(f"{old.clip} is {old.label} there, {new.label} here" for old, new in clashes[:5])
        raise ValueError(
            f"{len(clashes)} labels contradict those in {folder / LABELS} ({shown}), so nothing was saved. "
            "To correct them, use load_review(folder).with_labels(sheet, replace=True) and save that."
        )
    return tuple(history)


# The folder's sheets, which people write in and which are read on every load.


def with_sheets(review: Review, folder: Path, *, unanswered_only: bool = False) -> Review:
    """The review with what its folder's sheets say, or only what they say of clips with no answer."""
    answers, last_read, sheets = review.answers, _last_read(folder), _parsed(review, folder)
    _refuse_unreadable(folder, sheets)
    for path, sheet in sheets.items():
        fresh = _typed_since(sheet, last_read.get(path.name, ()), answers)
        if unanswered_only:
            fresh = replace(fresh, rows=[(row, a) for row, a in fresh.rows if a.clip not in review.labels])
        try:
            answers = add_sheet(answers, fresh, replace=False)
        except ValueError as error:
            if _SHEET.fullmatch(path.name):
                raise
            tell(f"{error} Until then, none of it is read.")
    return replace(review, answers=answers)


def sheets_waiting(review: Review, folder: Path) -> list[Path]:
    """The folder's sheets that list a clip not yet answered."""
    waiting = review.sheet()["clip"]
    return [path for path in _sheets(folder) if open_sheet(path)["clip"].str.lower().isin(waiting).any()]


def _typed_since(sheet: Sheet, last_read: Sequence[Sequence[str]], answers: Sequence[Answer]) -> Sheet:
    """An answer that was taken in and later corrected still stands in its old sheet, and is passed over.

    One that was typed since, even back to an earlier word, is not.
    """
    if not sheet.rows:
        return sheet
    history = History(answer for answer in answers if not answer.listener.startswith(ADOPTED))
    before = {(clip, history.listeners.spell(listener)): label for clip, label, listener in last_read}

    def is_old(row: Answer) -> bool:
        same = [a for a in history.of(row.clip) if a.label == row.label and row.listener in (a.listener, "")]
        noted = any(row.note in a.note and row.other_species in a.other_species for a in same)
        return noted and before.get((row.clip, row.listener), row.label) == row.label

    rows = [(number, history.spelled(row)) for number, row in sheet.rows]
    signers = {row.listener for _, row in rows if (row.clip, "") in before}
    return replace(sheet, rows=[(number, row) for number, row in rows if not is_old(row)], signers=signers)


def _note_sheets(review: Review, folder: Path) -> None:
    """Keep what the sheets say now, so that a later edit can be told from an old answer."""
    said = {path.name: [a[:3] for a in sheet.answers] for path, sheet in _parsed(review, folder).items()}
    if any(said.values()):
        write_durably(folder / _LAST_READ, json.dumps(said).encode())


def _last_read(folder: Path) -> dict[str, list[list[str]]]:
    try:
        return dict(json.loads((folder / _LAST_READ).read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _refresh_sheet(review: Review, folder: Path) -> None:
    """Put every waiting clip on a sheet. One that differs by a byte from what was written is left alone."""
    waiting, untouched = review.sheet()[COLUMNS], []
    blank = review.drawn[COLUMNS[:-1]].assign(label="").set_index("clip", drop=False)
    listed = {path: open_sheet(path)["clip"].str.lower() for path in _sheets(folder)}
    for path, clips in listed.items():
        ours = _OUR_SHEET.fullmatch(path.name) and clips.isin(blank.index).all()
        if ours and path.read_bytes() == as_csv(blank.loc[clips.tolist()]):
            untouched.append(path)
        else:
            waiting = waiting[~waiting["clip"].isin(clips)]
    names = (folder / ("sheet.csv" if k == 1 else f"sheet-{k}.csv") for k in count(1))
    for target in (path for path in names if path in untouched or not path.exists()):
        if waiting.empty and target.name != "sheet.csv":
            break
        try:
            write_durably(target, as_csv(waiting))
        except PermissionError:
            if target not in untouched:
                raise
            # It is open in Excel, where someone may be typing, so the new clips go on the next sheet.
            waiting = waiting[~waiting["clip"].isin(listed[target])]
            untouched.remove(target)
        else:
            untouched = [path for path in untouched if path != target]
            break
    for path in untouched:
        with suppress(PermissionError):
            path.unlink()


def _sheets(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _SHEET.fullmatch(path.name))


def _parsed(review: Review, folder: Path) -> dict[Path, Sheet]:
    sheets = {path: parse_sheet(open_sheet(path), str(path), review.drawn) for path in _sheets(folder)}
    for path in sorted(folder.iterdir()):
        if path not in sheets and _SHEET_COPY.fullmatch(path.name):
            with suppress(ValueError):  # it is looked at again with the other files
                sheets[path] = parse_sheet(open_sheet(path), str(path), review.drawn)
    return sheets


def _refuse_unreadable(folder: Path, sheets: dict[Path, Sheet]) -> None:
    """A spreadsheet program's own format may hold the only copy of the answers."""
    exported = {path.stem for path, sheet in sheets.items() if sheet.rows}
    for path in folder.iterdir():
        unreadable = path.name.lower().startswith("sheet") and path.suffix.lower() in (*UNREADABLE, ".xlsm")
        if unreadable and path.stem not in exported:
            raise ValueError(
                f"{path} may hold answers, and {path.suffix} files cannot be read. Save it there as "
                f"{path.stem}.xlsx or {path.stem}.csv too, or move it out of the review's folder."
            )


def _name_unread(review: Review, journal: Journal) -> None:
    """Tell of every answer in the folder, at any depth, that the review does not hold."""
    folder, history, clips = journal.folder, History(review.answers), set(review.drawn["clip"].tolist())
    sorted_away = defaultdict(list)
    for path in _files(folder):
        if label := FOLDERS.get(path.parent.name.lower()):
            if path.stem in clips and label not in (answer.label for answer in history.of(path.stem)):
                sorted_away[path.parent.parent].append(path)
        elif not journal.is_all_read(path) and not _is_exported(path):
            advice = f"Take them in with `calldensity label {folder} {path}`, or move the file away."
            if path.parent == folder and _SHEET.fullmatch(path.name):
                advice = "Move them to the label column of the sheet's first table."
            try:
                message = unread_answers(path, clips, history, advice)
            except (OSError, ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
                message = f"{path} may hold answers, and cannot be read ({error})."
            if message:
                tell(message)
    for place, paths in sorted_away.items():
        tell(
            f"{place} has {len(paths):,} sorted clips whose answers were not read. "
            f"Take them in with `calldensity label {folder} {place}`."
        )


def _files(folder: Path) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        ours = (JOURNAL, TABLES) if Path(root) == folder else ()
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in ours)
        yield from (Path(root, name) for name in sorted(names) if not name.startswith((".", "~$")))


def _is_exported(path: Path) -> bool:
    """Whether a file that cannot be read was saved again, no earlier, as one that can."""
    if path.suffix.lower() not in UNREADABLE:
        return False
    exports = (path.with_suffix(suffix) for suffix in (".csv", ".tsv", ".xlsx"))
    return any(export.exists() and export.stat().st_mtime > path.stat().st_mtime - 600 for export in exports)
