"""Opening a saved review. Any answer in its folder is read, or named."""

import csv
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from calldensity.advice import quoted
from calldensity.files import taking_turns
from calldensity.review.journal import JOURNAL, LABELS, Journal
from calldensity.review.labels import History
from calldensity.review.options import scores_of
from calldensity.review.review import Review
from calldensity.review.saving import SHEET_NAME, read_folder, sheets_in, with_sheets, write_folder
from calldensity.review.sheets import FOLDERS, UNREADABLE, open_sheet, tell, unread_answers
from calldensity.review.storage import FORMAT, MANIFEST, TABLES, Manifest
from calldensity.scores import Scores


def load_review(folder: str | PathLike[str], *, scores: Scores | None = None) -> Review:
    """Open a saved review, with its recorded answers and those of the sheets in its folder.

    Rounds that were drawn in copies of the folder are joined. Any other file there that holds answers is
    named in a warning.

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
        review = _open(path, scores)[0]
    return review if scores is None else replace(review, scores=scores_of(review, scores))


def open_to_answer(folder: Path) -> tuple[Review, Journal]:
    """A saved review, and a journal that holds all its answers and takes more. Hold the lock."""
    review, journal, manifests = _open(folder)
    journal.history.merge(review.answers)
    if next(iter(manifests.values()))["format"] < FORMAT or journal.lacks_answers():
        write_folder(review, journal, manifests)
    return review, journal


def read_saved(folder: Path) -> Review:
    """A saved review with its recorded answers alone."""
    with locked(folder):
        return read_folder(folder, Review)[0]


def sheets_waiting(review: Review, folder: Path) -> list[Path]:
    """The folder's sheets that list a clip not yet answered."""
    waiting = review.sheet()["clip"]
    return [path for path in sheets_in(folder) if open_sheet(path)["clip"].str.lower().isin(waiting).any()]


def holds_answers(path: Path) -> bool:
    """Whether a file is a sheet, or has a name that a review's folder keeps for its own use."""
    name = path.name.lower()
    if (path.parent / MANIFEST).exists() and (name in (LABELS, MANIFEST) or SHEET_NAME.fullmatch(name)):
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


def _open(folder: Path, scores: Scores | None = None) -> tuple[Review, Journal, dict[Path, Manifest]]:
    review, journal, manifests = read_folder(folder, Review, scores)
    review = with_sheets(review, folder)
    _name_unread(review, journal)
    return review, journal, manifests


def _name_unread(review: Review, journal: Journal) -> None:
    """Tell of every answer in the folder, at any depth, that the review does not hold."""
    folder, history, clips = journal.folder, History(review.answers), set(review.drawn["clip"].tolist())
    sorted_away = defaultdict(list)
    for path in _files(folder):
        if label := FOLDERS.get(path.parent.name.lower()):
            if path.stem in clips and label not in (answer.label for answer in history.of(path.stem)):
                sorted_away[path.parent.parent].append(path)
        elif not journal.is_all_read(path) and not _is_exported(path):
            advice = f"Take them in with `{quoted('calldensity', 'label', folder, path)}`, or move it away."
            if path.parent == folder and SHEET_NAME.fullmatch(path.name):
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
            f"Take them in with `{quoted('calldensity', 'label', folder, place)}`."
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
