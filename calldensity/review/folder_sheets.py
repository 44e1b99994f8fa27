"""The sheets in a review's folder, which people write in and which are read on every load."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from calldensity.files import write_durably
from calldensity.review.labels import ADOPTED
from calldensity.review.review import Review
from calldensity.review.sheets import COLUMNS, Sheet, add_sheet, open_sheet, parse_sheet
from calldensity.tables import write_table

SHEET = re.compile(r"sheet.*\.(csv|tsv|xlsx)", re.IGNORECASE)
_UNREADABLE = re.compile(r"sheet.*\.(xls|xlsm|ods|numbers)", re.IGNORECASE)
_OUR_SHEET = re.compile(r"sheet(-\d+)?\.csv")
_LAST_READ = "tables/sheets.json"


def with_sheets(review: Review, folder: Path, *, unanswered_only: bool = False) -> Review:
    """The review with what its folder's sheets say, or only what they say of clips with no answer."""
    answers, last_read, sheets = review.answers, _last_read(folder), _parsed(review, folder)
    _refuse_unreadable(folder, sheets)
    for path, sheet in sheets.items():
        # An answer that was taken in and later corrected still stands in its old sheet, and is passed
        # over. One that was typed since, even back to an earlier word, is not.
        own = (a for a in answers if not a.listener.startswith(ADOPTED))
        seen = {(a.clip, a.label, listener) for a in own for listener in (a.listener, "")}
        before = {(clip, listener): label for clip, label, listener in last_read.get(path.name, ())}
        fresh = [
            (row, a)
            for row, a in sheet.rows
            if (a[:3] not in seen or before.get((a.clip, a.listener), a.label) != a.label)
            and not (unanswered_only and a.clip in review.labels)
        ]
        answers = add_sheet(answers, Sheet(sheet.source, fresh), replace=False)
    return replace(review, answers=answers)


def note_sheets(review: Review, folder: Path) -> None:
    """Keep what the sheets say now, so that a later edit can be told from an old answer."""
    said = {path.name: [a[:3] for _, a in sheet.rows] for path, sheet in _parsed(review, folder).items()}
    if any(said.values()):
        write_durably(folder / _LAST_READ, json.dumps(said).encode())


def refresh_sheet(review: Review, folder: Path) -> None:
    """Put every waiting clip on a sheet. Sheets that anyone has written in are left as they are."""
    waiting, untouched = review.sheet(), []
    for path in _sheets(folder):
        table = open_sheet(path)
        if _OUR_SHEET.fullmatch(path.name) and list(table) == COLUMNS and (table["label"] == "").all():
            untouched.append(path)
        else:
            waiting = waiting[~waiting["clip"].isin(table["clip"].str.lower())]
    names = (folder / ("sheet.csv" if k == 1 else f"sheet-{k}.csv") for k in range(1, 10_000))
    target = next(path for path in names if path in untouched or not path.exists())
    if len(waiting) or target.name == "sheet.csv":
        write_csv(waiting, target)
        untouched = [path for path in untouched if path != target]
    for path in untouched:
        path.unlink()


def sheets_waiting(review: Review, folder: Path) -> list[Path]:
    """The folder's sheets that list a clip not yet answered."""
    waiting = review.sheet()["clip"]
    return [path for path in _sheets(folder) if open_sheet(path)["clip"].str.lower().isin(waiting).any()]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    text = io.StringIO()
    write_table(table, text)
    write_durably(path, text.getvalue().encode("utf-8-sig"))


def _sheets(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if SHEET.fullmatch(path.name))


def _parsed(review: Review, folder: Path) -> dict[Path, Sheet]:
    return {path: parse_sheet(open_sheet(path), str(path), review.drawn) for path in _sheets(folder)}


def _last_read(folder: Path) -> dict[str, list[list[str]]]:
    path = folder / _LAST_READ
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _refuse_unreadable(folder: Path, sheets: dict[Path, Sheet]) -> None:
    """A spreadsheet program's own format may hold the only copy of the answers."""
    exported = {path.stem for path, sheet in sheets.items() if sheet.rows}
    for path in folder.iterdir():
        if _UNREADABLE.fullmatch(path.name) and path.stem not in exported:
            raise ValueError(
                f"{path} may hold answers, and {path.suffix} files cannot be read. Save it there as "
                f"{path.stem}.xlsx or {path.stem}.csv too, or move it out of the review's folder."
            )
