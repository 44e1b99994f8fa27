"""Answers where they are not read: under another heading or none, on another worksheet, in another file."""

import csv
import io
import os
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from calldensity.advice import quoted
from calldensity.review.clips import CLIP_ID
from calldensity.review.labels import MEANINGS, Answer, History
from calldensity.review.sheets import COLUMNS, FOLDERS, SHEET_NAME, tell, word_of

Answers = Sequence[Answer]
Worksheet = Sequence[Sequence[str]]
UNREADABLE = (".xls", ".ods", ".numbers")
_TEXT = (".csv", ".tsv", ".txt", ".tab", ".bak")
_WORKBOOKS = (".xlsx", ".xlsm")
_MOVE = "Move them to the label column of the sheet's first table."
_SNIFFED_BYTES = 2**20
_ANSWER_HEADING = re.compile(r"^$|label|answer|verdict")
# What this package writes beside a clip. Some of it is 0 or 1, and none of it an answer.
_OUR_HEADINGS = {
    *COLUMNS[:-1],
    *Answer._fields[2:],
    *("hearing", "review_key"),
    *("notes", "score", "block", "round", "random", "inclusion", "audio", "window_start", "window_end"),
    *("selection", "channel", "begin_time_(s)", "end_time_(s)", "file_offset_(s)", "low_freq_(hz)"),
}


def search_sheet(sheet: pd.DataFrame | str | os.PathLike[str], clips: pd.DataFrame, answers: Answers) -> None:
    """Tell of whatever looks like an answer in a sheet that was just taken in, and is none of these."""
    if not isinstance(sheet, pd.DataFrame):
        _search(str(sheet), _worksheets(Path(sheet).expanduser()), set(clips["clip"]), History(answers))
    elif set(map(_heading, sheet.columns)) - {*_OUR_HEADINGS, "label"}:
        _search("The sheet", _cells(sheet.to_csv(index=False).encode()), set(clips["clip"]), History(answers))


def search_folder(folder: Path, ours: Container[str], clips: Container[str], history: History) -> None:
    """The same for every file in a review's folder, at any depth, but for the names `ours` at its top."""
    sorted_away = Counter[Path]()
    for path in _files(folder, ours):
        if label := FOLDERS.get(path.parent.name.lower()):
            if path.stem in clips and label not in (answer.label for answer in history.of(path.stem)):
                sorted_away[path.parent.parent] += 1
            continue
        suffix = path.suffix.lower()
        advice = f"Take them in with `{quoted('calldensity', 'label', folder, path)}`, or move it away."
        try:
            if suffix in (*_TEXT, *_WORKBOOKS) and _may_name_clips(path, clips):
                is_read = path.parent == folder and SHEET_NAME.fullmatch(path.name)
                _search(str(path), _worksheets(path), clips, history, _MOVE if is_read else advice)
            elif suffix in UNREADABLE and not _is_exported(path) and _may_name_clips(path, clips):
                tell(f"{path} may hold answers, and {suffix} files cannot be read. Save it as .xlsx or CSV.")
        except (OSError, ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
            tell(f"{path} may hold answers, and cannot be read ({error}).")
    for place, count in sorted_away.items():
        tell(
            f"{place} has {count:,} sorted clips whose answers were not read. "
            f"Take them in with `{quoted('calldensity', 'label', folder, place)}`."
        )


def _files(folder: Path, ours: Container[str]) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        skipped = ours if Path(root) == folder else ()
        for own in (folders, names):
            own[:] = sorted(name for name in own if not name.startswith((".", "~$")) and name not in skipped)
        yield from (Path(root, name) for name in names)


def _is_exported(path: Path) -> bool:
    """Whether a file that cannot be read was saved again, no earlier, as one that can."""
    exports = (path.with_suffix(suffix) for suffix in (".csv", ".tsv", ".xlsx"))
    return any(export.exists() and export.stat().st_mtime > path.stat().st_mtime - 600 for export in exports)


def _may_name_clips(path: Path, clips: Container[str]) -> bool:
    """A quick look, since the file could as well be a large table of scores."""
    if path.suffix.lower() == ".numbers":
        return True
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            start = b"".join(archive.open(name).read(_SNIFFED_BYTES) for name in archive.namelist()[:100])
    else:
        with path.open("rb") as stream:
            start = stream.read(_SNIFFED_BYTES)
    return any(found[0] in clips for found in CLIP_ID.finditer(_ascii(start).lower()))


def _heading(name: object) -> str:
    return re.sub(r"^unnamed:_\d+$|^\.\.\.\d+$", "", "_".join(str(name).lower().split()))


def _ascii(content: bytes) -> str:
    """Ids and verdicts are ASCII, which leaves them whole in a code page and in UTF-16."""
    return content.replace(b"\0", b"").decode("ascii", "ignore")


def _worksheets(path: Path) -> dict[str, Worksheet]:
    """Every cell of a file, by worksheet."""
    if path.suffix.lower() in _WORKBOOKS:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles that it drops
            book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
        return {str(title): cells.fillna("").to_numpy().tolist() for title, cells in book.items()}
    return _cells(path.read_bytes()) if path.suffix.lower() in _TEXT and path.is_file() else {}


def _cells(content: bytes) -> dict[str, Worksheet]:
    text = _ascii(content)
    beside_ids = "".join(re.findall(rf"(?i){CLIP_ID.pattern}\"? *([\t;,|])", text[:_SNIFFED_BYTES]))
    separator = max("\t;,|", key=(beside_ids or text).count)
    separator = separator if separator in text else " "
    return {"": list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True))}


def _search(
    source: str, book: dict[str, Worksheet], clips: Container[str], history: History, advice: str = _MOVE
) -> None:
    places = [
        place + f", on the worksheet {title!r}" * bool(title)
        for title, grid in book.items()
        for place in _unread_columns(grid, clips, history)
    ]
    if places:
        tell(f"{source} seems to hold answers that were not read: {'; '.join(places)}. {advice}")


def _unread_columns(grid: Worksheet, clips: Container[str], history: History) -> Iterator[str]:
    """The columns beside the clips' ids that hold answers which the history lacks, and how many."""
    in_cells = ((row, at, cell) for row, cells in enumerate(grid) for at, cell in enumerate(cells))
    first, ids = next(((row, at) for row, at, cell in in_cells if word_of(cell) in clips), (0, 0))
    rows = [(word_of("".join(cells[ids : ids + 1])), cells) for cells in grid]
    header = next((cells for word, cells in rows[:first][::-1] if word and not CLIP_ID.fullmatch(word)), [])
    rows = [(clip, cells) for clip, cells in rows if clip in clips]
    for at, (title, *column) in enumerate(zip_longest(header, *(cells for _, cells in rows), fillvalue="")):
        if at == ids or (heading := _heading(title)) in _OUR_HEADINGS:
            continue
        # R and pandas number the rows in a first column without a heading.
        numbering = at < ids and not heading and "".join(column).isdecimal()
        words = zip((clip for clip, _ in rows), map(word_of, column), strict=True)
        filled = [(clip, word) for clip, word in words if MEANINGS.get(word, True)]
        meant, unread = _ANSWER_HEADING.search(heading), 0
        alike = meant or sum(word in MEANINGS for _, word in filled) >= 0.8 * len(filled)
        for clip, word in filled if alike and not numbering else ():
            said = {answer.label for answer in history.of(clip)}
            said |= {"unsure"} if len(said) > 1 else set()
            unread += not said or bool(meant and word in MEANINGS and MEANINGS[word] not in said)
        if unread:
            place = f"the column {title.strip()!r}" if heading else f"column {at + 1}, which has no heading"
            yield f"{unread:,} in {place}"
