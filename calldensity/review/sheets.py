"""Sheets: reading one however it was sorted and saved, and noticing answers where they are not read."""

import csv
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import zip_longest
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.review.clips import CLIP_ID, review_key
from calldensity.review.labels import ADOPTED, MEANINGS, Answer, History, Label, one_line, signed
from calldensity.tables import name_rows, raven, read_table, refuse_repeats, to_numbers, write_table

COLUMNS = ["clip", "species", "file", "start", "end", "label"]
YES_MEANS = "Yes means that some part of a call lies inside the window."
FOLDERS: dict[str, Label] = {"positive": "yes", "negative": "no", "unsure": "unsure"}
_READ = (*Answer._fields, "start")
_SHOWN = 5
_OVERHEARD: ContextVar[list[str] | None] = ContextVar("overheard", default=None)


@dataclass(frozen=True)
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


def take_sheet(
    answers: Sequence[Answer],
    clips: pd.DataFrame,
    sheet: pd.DataFrame | str | PathLike[str],
    *,
    listener: str,
    replace: bool,
) -> tuple[Answer, ...]:
    """The answers with those of a table, file or sorted folder."""
    table = sheet if isinstance(sheet, pd.DataFrame) else open_sheet(sheet)
    source = "The sheet" if isinstance(sheet, pd.DataFrame) else str(sheet)
    taken = add_sheet(answers, parse_sheet(table, source, clips, one_line(listener)), replace=replace)
    if isinstance(sheet, pd.DataFrame):
        grids = {"": _frame_grid(sheet)} if len(_strange_columns(sheet)) else {}
    else:
        grids = _grids(Path(sheet).expanduser())
    if grids and (places := _unread_places(grids, set(clips["clip"].tolist()), History(taken))):
        tell(_unread_message(source, places, "Move them to the label column of the first table."))
    return taken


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
    if not isinstance(path, str | PathLike):
        raise TypeError(
            f"A sheet is a path or a DataFrame with clip and label columns, not a {type(path).__name__}."
        )
    path = Path(path).expanduser()
    if path.is_dir():
        clips = sorted_clips(path)
        rows = [(file.stem, label) for file, label in clips]
        return pd.DataFrame(rows, [str(file.relative_to(path)) for file, _ in clips], ["clip", "label"])
    # Ids and labels are ASCII, so a file that Excel saved in a local code page still reads.
    expect = [*COLUMNS, *Answer._fields[2:], "hearing", "review_key"]
    # Raven's times are into the exported clips, so they must not pass for `start`.
    return read_table(path, expect=[*expect, *raven.NAMES], errors="replace")


def parse_sheet(table: pd.DataFrame, source: str, clips: pd.DataFrame, listener: str = "") -> Sheet:
    """The answers of a sheet, once every row has been matched to the review's clips."""
    if "clip" in table.index.names and "clip" not in table:
        table = table.assign(clip=table.index.get_level_values("clip"))
    spelled = [_heading(name) for name in table.columns]
    refuse_repeats([name for name in spelled if name in _READ], source)
    columns = dict(zip(spelled, table.columns, strict=True))
    if missing := [name for name in ("clip", "label") if name not in columns]:
        raise ValueError(
            f"{source} has no {' or '.join(missing)} column; it has {list(table.columns)}. "
            "Keep the clip and label columns of the sheet, under those names."
        )
    rows, numbered = table.index.tolist(), "revision" in columns

    def texts(*names: str) -> list[str]:
        return next((_text(table[columns[name]]) for name in names if name in columns), [""] * len(rows))

    ids, words = [text.lower() for text in texts("clip")], [_word(text) for text in texts("label")]
    # R writes an empty cell as NA.
    names, notes, others = (
        ["" if text == "NA" and not numbered else one_line(text) for text in column]
        for column in (texts("listener"), texts("note", "notes"), texts("other_species"))
    )
    revisions = [1] * len(rows)
    if numbered:
        revisions = np.nan_to_num(to_numbers(table[columns["revision"]], source=source), nan=1).tolist()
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
    if "start" in columns:
        _check_alignment(source, zip(rows, ids, _text(table[columns["start"]]), strict=True), starts)
    answers = [
        (row, Answer(clip, label, name or listener, int(revision), note, other))
        for row, clip, word, name, revision, note, other in zip(
            rows, ids, words, names, revisions, notes, others, strict=True
        )
        if (label := MEANINGS[word])
    ]
    return Sheet(source, answers, numbered=numbered, second="second" in map(_word, texts("hearing")))


def add_sheet(answers: Sequence[Answer], sheet: Sheet, *, replace: bool) -> tuple[Answer, ...]:
    """The answers with a sheet's added. A changed answer is an error or, with `replace`, a correction."""
    if not sheet.rows:
        return tuple(answers)
    history = History(answers)
    sheet = _spelled(sheet, history)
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


def _spelled(sheet: Sheet, history: History) -> Sheet:
    return replace(
        sheet,
        rows=[(row, history.spelled(answer)) for row, answer in sheet.rows],
        signers=set(map(history.listeners.spell, sheet.signers)),
    )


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


def _heading(name: object) -> str:
    return re.sub(r"^unnamed:_\d+$|^\.\.\.\d+$", "", "_".join(str(name).lower().split()))


def _word(text: str) -> str:
    return "".join(text.lower().split())


def _text(column: pd.Series) -> list[str]:
    blank = column.isna().tolist()
    return ["" if gap else str(value).strip() for value, gap in zip(column.tolist(), blank, strict=True)]


def _name(faults: Sequence[tuple[object, str]]) -> str:
    details = list(dict.fromkeys(detail for _, detail in faults))
    shown = ", ".join(map(repr, details[:_SHOWN])) + (", ..." if len(details) > _SHOWN else "")
    return f"{name_rows(pd.Index([row for row, _ in faults]))} ({shown})"


# Answers where they are not read: under another heading or none, on another worksheet, in another file.

Worksheet = Sequence[Sequence[str]]
_TEXT = (".csv", ".tsv", ".txt", ".tab", ".bak")
_WORKBOOKS = (".xlsx", ".xlsm")
UNREADABLE = (".xls", ".ods", ".numbers")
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


def unread_answers(path: Path, clips: Container[str], history: History, advice: str) -> str | None:
    """What to tell of a file that holds answers which the history lacks, or that may and cannot be read."""
    suffix = path.suffix.lower()
    if suffix not in (*_TEXT, *_WORKBOOKS, *UNREADABLE) or not _may_name_clips(path, clips):
        return None
    if suffix in UNREADABLE:
        return f"{path} may hold answers, and {suffix} files cannot be read. Save it as .xlsx or CSV."
    places = _unread_places(_grids(path), clips, history)
    return _unread_message(str(path), places, advice) if places else None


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


def _ascii(content: bytes) -> str:
    """Ids and verdicts are ASCII, which leaves them whole in a code page and in UTF-16."""
    return content.replace(b"\0", b"").decode("ascii", "ignore")


def _grids(path: Path) -> dict[str, Worksheet]:
    """Every cell of a file, by worksheet."""
    if path.suffix.lower() in _WORKBOOKS:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles that it drops
            book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
        return {str(title): cells.fillna("").to_numpy().tolist() for title, cells in book.items()}
    if path.suffix.lower() not in _TEXT or not path.is_file():
        return {}
    text = _ascii(path.read_bytes())
    beside_ids = "".join(re.findall(rf"(?i){CLIP_ID.pattern}\"? *([\t;,|])", text[:_SNIFFED_BYTES]))
    separator = max("\t;,|", key=(beside_ids or text).count)
    separator = separator if separator in text else " "
    return {"": list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True))}


def _strange_columns(table: pd.DataFrame) -> list[int]:
    known = {*_OUR_HEADINGS, "label"}
    return [at for at, name in enumerate(table.columns) if _heading(name) not in known]


def _frame_grid(table: pd.DataFrame) -> Worksheet:
    columns = [[str(name), *_text(column)] for name, column in table.items()]
    return list(zip(*columns, strict=True))


def _unread_places(grids: dict[str, Worksheet], clips: Container[str], history: History) -> dict[str, int]:
    """How many answers that the history lacks lie in each column."""
    places = {}
    for title, grid in grids.items():
        for position, heading, cells in _columns_beside_clips(grid, clips):
            meant = bool(_ANSWER_HEADING.search(_heading(heading)))
            if not meant and sum(word in MEANINGS for _, word in cells) < 0.8 * len(cells):
                continue
            unread = 0
            for clip, word in cells:
                said = {answer.label for answer in history.of(clip)}
                said |= {"unsure"} if len(said) > 1 else set()
                unread += not said or (meant and word in MEANINGS and MEANINGS[word] not in said)
            if unread:
                column = (
                    f"the column {heading!r}"
                    if _heading(heading)
                    else f"column {position}, which has no heading"
                )
                places[column + (f", on the worksheet {title!r}" if title else "")] = unread
    return places


def _columns_beside_clips(
    grid: Worksheet, clips: Container[str]
) -> Iterator[tuple[int, str, list[tuple[str, str]]]]:
    """Each column's number and heading, and its filled cells with the clips of their rows."""
    for first, row in enumerate(grid):  # noqa: B007
        if found := [at for at, cell in enumerate(row) if _word(cell) in clips]:
            break
    else:
        return
    ids = found[0]
    above = (row for row in reversed(grid[:first]) if len(row) > ids and row[ids].strip())
    header = next((row for row in above if not CLIP_ID.fullmatch(_word(row[ids]))), [])
    rows = [row for row in grid[first:] if len(row) > ids and _word(row[ids]) in clips]
    names = [_word(row[ids]) for row in rows]
    for at, (heading, *column) in enumerate(zip_longest(header, *rows, fillvalue="")):
        # R and pandas number the rows in a first column without a heading.
        numbering = at < ids and not _heading(heading) and all(cell.isdecimal() for cell in column)
        if at != ids and not numbering and _heading(heading) not in _OUR_HEADINGS:
            words = zip(names, map(_word, column), strict=True)
            yield at + 1, heading.strip(), [(clip, word) for clip, word in words if MEANINGS.get(word, True)]


def _unread_message(source: str, places: dict[str, int], advice: str) -> str:
    where = "; ".join(f"{count:,} in {place}" for place, count in places.items())
    return f"{source} seems to hold answers that were not read: {where}. {advice}"
