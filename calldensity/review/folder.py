"""A review's folder. Whatever a person wrote there is read or named, and never replaced."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from calldensity import files
from calldensity.advice import call
from calldensity.review import storage
from calldensity.review.joining import join_copies
from calldensity.review.journal import JOURNAL, LABELS, Journal
from calldensity.review.labels import ADOPTED, Answer, History
from calldensity.review.origin import AUDIO_NOTE, veiled
from calldensity.review.sheets import (
    COLUMNS,
    SHEET_NAME,
    Sheet,
    add_sheet,
    as_csv,
    open_sheet,
    parse_sheet,
    tell,
)
from calldensity.review.state import ReviewState, State
from calldensity.review.storage import MANIFEST, TABLES, Manifest
from calldensity.review.unread import UNREADABLE, search_folder
from calldensity.scores import Scores

_SHEET_COPY = re.compile(r"[^.~].*\bsheet\b.*\.(csv|tsv|xlsx)", re.IGNORECASE)
_OUR_SHEET = re.compile(r"sheet(-\d+)?\.csv")
_LAST_READ = f"{TABLES}/sheets.json"
_SYSTEM_FILES = ("desktop.ini", "Thumbs.db")
# A review, the journal that takes further answers, and the manifests that a save would replace.
Opened = tuple[State, Journal, dict[Path, Manifest]]


def review_locked(folder: Path) -> AbstractContextManager[None]:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a saved review: it has no {MANIFEST}.")
    return files.locked(folder, wait=True)


def save_review(review: ReviewState, folder: Path) -> None:
    """All of it is saved, or an error is raised and the folder opens as it did before."""
    if not (folder / MANIFEST).exists() and folder.exists() and not _is_vacant(folder):
        raise FileExistsError(f"{folder} already exists and is not a review. Choose a new or empty folder.")
    new = not folder.exists()
    try:
        with files.locked(folder, wait=True):
            if (folder / MANIFEST).exists():
                saved, journal, manifests = read_folder(folder, ReviewState, review.scores)
                write_folder(with_sheets(_combine(review, saved, folder), folder), journal, manifests)
            else:
                write_folder(review, Journal(folder, review.drawn), {})
    finally:
        if new and not (folder / MANIFEST).exists():
            shutil.rmtree(folder, ignore_errors=True)


def open_folder(folder: Path, kind: type[State], scores: Scores | None = None) -> Opened[State]:
    """The review with its sheets' answers too. Any other answer in the folder is named."""
    review, journal, manifests = read_folder(folder, kind, scores)
    review = with_sheets(review, folder)
    read = (JOURNAL, TABLES, LABELS) if journal.labels_as_written() else (JOURNAL, TABLES)
    search_folder(folder, read, set(review.drawn["clip"].tolist()), History(review.answers))
    return review, journal, manifests


def read_folder(folder: Path, kind: type[State], scores: Scores | None = None) -> Opened[State]:
    """The recorded answers and the rounds of every copy that was put here."""
    manifests = storage.read_manifests(folder)
    latest = next(iter(manifests.values()))
    review, draws = _committed(folder, latest, kind), [latest["tables"]]
    saved = list(review.answers)
    for path, manifest in list(manifests.items()):
        if manifest.get("tables") not in draws:
            try:
                other = _committed(folder, manifest, kind)
                review = join_copies(review, other, scores)
                saved += other.answers
                draws.append(manifest["tables"])
            except ValueError as error:
                del manifests[path]
                # Formats 1 and 2 removed the tables of a draw that had been superseded.
                if manifest["format"] > 2 or manifest.get("saves") == latest.get("saves"):
                    tell(f"{path} is from another copy, whose rounds are left out for now. {error}")
    journal, committed = Journal(folder, review.drawn), latest.get("answers", {"count": 0})["count"]
    journal.open(saved, first_format=latest["format"] == 1)
    if (missing := committed - len(journal.history)) > 0:
        tell(
            f"{missing:,} of the {committed:,} answers saved in {folder} are missing, and their "
            f"clips may be asked again. Restore {LABELS}, or the {JOURNAL} folder, from a copy."
        )
    return replace(review, answers=tuple(journal.history)), journal, manifests


def _committed(folder: Path, manifest: Manifest, kind: type[State]) -> State:
    review = storage.read_draw(folder, folder / TABLES, manifest, kind)
    with suppress(ValueError, KeyError):  # the journal has the answers too
        return replace(review, answers=storage.read_answers(folder / TABLES, manifest))
    return review


def write_folder(review: ReviewState, journal: Journal, earlier: dict[Path, Manifest]) -> None:
    folder = journal.folder
    journal.expect(review.drawn)
    journal.history.merge(review.answers)
    storage.write_draw(replace(review, answers=tuple(journal.history)), folder, earlier)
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


def protect_answers(path: Path) -> None:
    """A slip of the hand must not put results on a sheet, or under a name that a review's folder keeps."""
    name, folder = path.name.lower(), path.parent
    kept = (folder / MANIFEST).exists() and bool(name in (LABELS, MANIFEST) or SHEET_NAME.fullmatch(name))
    kept |= folder.name in (JOURNAL, TABLES) and (folder.parent / MANIFEST).exists() and path.exists()
    with suppress(ValueError):
        kept = kept or (path.is_file() and {"clip", "label"} <= set(open_sheet(path)))
    if kept:
        raise ValueError(f"{path} is a place for answers, and must not be overwritten. Choose another name.")


def _is_vacant(folder: Path) -> bool:
    """Empty, but for the system's own files and what a first save left when it was cut off."""
    names = (path.name for path in (*folder.glob("*"), *folder.glob(f"{TABLES}/*")))
    return folder.is_dir() and all(
        name[0] == "." or name in (TABLES, *_SYSTEM_FILES) or storage.TABLE_NAME.fullmatch(name)
        for name in names
    )


def _veil_audio_note(folder: Path) -> None:
    if (note := folder / AUDIO_NOTE).is_file():
        files.write_durably(note, (veiled(note.read_text("utf-8").strip("\r\n")) + "\n").encode())


def _combine(review: ReviewState, saved: ReviewState, folder: Path) -> ReviewState:
    """One review from two states of it, with the rounds, answers and covariates of both."""
    try:
        joined = join_copies(review, saved, review.scores)
    except ValueError as error:
        raise FileExistsError(
            f"{folder} was left as it is. {error} Save this review to a new folder."
        ) from error
    history = History(saved.answers)
    if clashes := history.merge(review.answers):
        shown = "; ".join(f"{old.clip} is {old.label} there, {new.label} here" for old, new in clashes[:5])
        raise ValueError(
            f"{len(clashes)} labels contradict those in {folder / LABELS} ({shown}), so nothing was saved. "
            f"To correct them, load it, use {call('with_labels', 'sheet', replace=True)} and save that."
        )
    return replace(joined, answers=tuple(history))


# The folder's sheets, which people write in and which are read on every load.


def with_sheets(review: State, folder: Path, *, unanswered_only: bool = False) -> State:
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
            if SHEET_NAME.fullmatch(path.name):
                raise
            tell(f"{error} Until then, none of it is read.")
    return replace(review, answers=answers)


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


def _note_sheets(review: ReviewState, folder: Path) -> None:
    """Keep what the sheets say now, so that a later edit can be told from an old answer."""
    said = {path.name: [a[:3] for a in sheet.answers] for path, sheet in _parsed(review, folder).items()}
    if any(said.values()):
        files.write_durably(folder / _LAST_READ, json.dumps(said).encode())


def _last_read(folder: Path) -> dict[str, list[list[str]]]:
    try:
        return dict(json.loads((folder / _LAST_READ).read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _refresh_sheet(review: ReviewState, folder: Path) -> None:
    """Put every waiting clip on a sheet. One that differs by a byte from what was written is left alone."""
    waiting, untouched = review.blank_sheet(), {}
    blank = review.drawn[COLUMNS[:-1]].assign(label="").set_index("clip", drop=False)
    for path, clips in listed_clips(folder).items():
        ours = _OUR_SHEET.fullmatch(path.name) and set(clips) <= set(blank.index)
        if ours and path.read_bytes() == as_csv(blank.loc[clips]):
            untouched[path] = clips
        else:
            waiting = waiting[~waiting["clip"].isin(clips)]
    names = (folder / ("sheet.csv" if k == 1 else f"sheet-{k}.csv") for k in count(1))
    for target in (path for path in names if path in untouched or not path.exists()):
        if waiting.empty and target.name != "sheet.csv":
            break
        listed = untouched.pop(target, None)
        try:
            files.write_durably(target, as_csv(waiting))
            break
        except PermissionError:
            if listed is None:
                raise
            # It is open in Excel, where someone may be typing, so the new clips go on the next sheet.
            waiting = waiting[~waiting["clip"].isin(listed)]
    for path in untouched:
        with suppress(PermissionError):
            path.unlink()


def listed_clips(folder: Path) -> dict[Path, list[str]]:
    """Each sheet in the folder, and the clips on it."""
    sheets = sorted(path for path in folder.iterdir() if SHEET_NAME.fullmatch(path.name))
    return {path: open_sheet(path)["clip"].str.lower().tolist() for path in sheets}


def _parsed(review: ReviewState, folder: Path) -> dict[Path, Sheet]:
    sheets = {}
    for path in sorted(folder.iterdir(), key=lambda path: (not SHEET_NAME.fullmatch(path.name), path)):
        if (own := SHEET_NAME.fullmatch(path.name)) or _SHEET_COPY.fullmatch(path.name):
            with suppress(*[] if own else [ValueError]):  # a copy is looked at again with the other files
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
