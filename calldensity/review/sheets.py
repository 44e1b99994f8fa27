"""Reading a filled-in sheet, however it was sorted and saved."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from calldensity.review.foreign import sorted_clips
from calldensity.review.labels import ADOPTED, MEANINGS, Answer, latest, signed
from calldensity.tables import name_rows, read_table, refuse_repeats, to_numbers

COLUMNS = ["clip", "species", "file", "start", "end", "label"]
YES_MEANS = "Yes means that some part of a call lies inside the window."
_READ = ("clip", "label", "start", "listener", "revision")
_SHOWN = 5


@dataclass(frozen=True)
class Sheet:
    """A sheet's answers, each with the row it came from."""

    source: str
    rows: list[tuple[object, Answer]]
    command: str = "label FOLDER SHEET"
    second_opinion: str = "name the listener (listener=, or `calldensity label FOLDER SHEET --listener NAME`)"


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
    return read_table(path, expect=[*COLUMNS, "listener", "revision"], errors="replace")


def parse_sheet(table: pd.DataFrame, source: str, clips: pd.DataFrame, listener: str = "") -> Sheet:
    """The answers of a sheet, once every row has been matched to the review's clips."""
    if "clip" in table.index.names and "clip" not in table:
        table = table.assign(clip=table.index.get_level_values("clip"))
    spelled = [str(name).strip().lower() for name in table.columns]
    refuse_repeats([name for name in spelled if name in _READ], source)
    columns = dict(zip(spelled, table.columns, strict=True))
    if missing := [name for name in ("clip", "label") if name not in columns]:
        raise ValueError(
            f"{source} has no {' or '.join(missing)} column; it has {list(table.columns)}. "
            "Keep the clip and label columns of the sheet, under those names."
        )
    rows = table.index.tolist()
    ids = [text.lower() for text in _text(table[columns["clip"]])]
    words = ["".join(text.lower().split()) for text in _text(table[columns["label"]])]
    names = _text(table[columns["listener"]]) if "listener" in columns else [""] * len(rows)
    revisions = [1] * len(rows)
    if "revision" in columns:
        revisions = np.nan_to_num(to_numbers(table[columns["revision"]], source=source), nan=1).tolist()
    starts = dict(zip(clips["clip"].tolist(), clips["start"].tolist(), strict=True))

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
        (row, Answer(clip, label, name or listener, int(revision)))
        for row, clip, word, name, revision in zip(rows, ids, words, names, revisions, strict=True)
        if (label := MEANINGS[word])
    ]
    return Sheet(source, answers)


def add_sheet(answers: Sequence[Answer], sheet: Sheet, *, replace: bool) -> tuple[Answer, ...]:
    """The answers with a sheet's added. A changed answer is an error or, with `replace`, a correction."""
    standing = latest(answers)
    added, changed = [], []
    # A labels.csv given as a sheet holds earlier revisions too; only the last speaks.
    histories = defaultdict(list)
    for row, answer in sorted(distinct_rows(sheet), key=lambda item: item[1].revision):
        histories[answer.clip, answer.listener].append((row, answer))
    signers = _signers([answer for _, answer in sheet.rows], standing)
    for history in histories.values():
        row, answer = history[-1]
        heard = standing.get(answer.clip, {})
        earlier = heard.get(answer.listener)
        named = [other for name, other in heard.items() if not name.startswith(ADOPTED)]
        if earlier is None and named and not answer.listener:
            # An unsigned answer is a copy or a correction of someone's, never a second opinion.
            if replace and len(named) > 1 and any(other.label != answer.label for other in named):
                raise ValueError(
                    f"{sheet.source}, {name_rows([row])}: several listeners answered {answer.clip}. "
                    "Say whose answer to replace (listener=, or --listener)."
                )
            earlier = next((other for other in named if other.label == answer.label), named[0])
        if earlier is None and answer.listener in signers and "" in heard:
            added.append(signed(heard[""], answer.listener))
        elif earlier is None:
            added += [revision for _, revision in history]
        elif earlier.label != answer.label:
            added.append(earlier._replace(label=answer.label, revision=earlier.revision + 1))
            changed.append((row, f"{answer.clip} was {earlier.label}, now {answer.label}"))
    if changed and not replace:
        raise ValueError(
            f"{sheet.source} contradicts labels that the review already holds, in {_name(changed)}. "
            f"If these are corrections, pass replace=True (`calldensity {sheet.command} --replace`). "
            f"If they are a second opinion, {sheet.second_opinion}."
        )
    return (*answers, *added)


def _signers(rows: Sequence[Answer], standing: Mapping[str, Mapping[str, Answer]]) -> set[str]:
    """Listeners who repeat every unsigned answer that they meet: that is one sheet, signed later."""
    others = {name for heard in standing.values() if "" in heard for name in heard}
    # A sheet that has unsigned rows or revisions itself says who is who.
    unsigned = {row.clip for row in rows if not row.listener}
    for row in rows:
        earlier = standing.get(row.clip, {}).get("")
        if earlier and (earlier.label != row.label or row.revision > 1 or row.clip in unsigned):
            others.add(row.listener)
    return {row.listener for row in rows if row.listener and not row.listener.startswith(ADOPTED)} - others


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


def _text(column: pd.Series) -> list[str]:
    blank = column.isna().tolist()
    return ["" if gap else str(value).strip() for value, gap in zip(column.tolist(), blank, strict=True)]


def _name(faults: Sequence[tuple[object, str]]) -> str:
    details = list(dict.fromkeys(detail for _, detail in faults))
    shown = ", ".join(map(repr, details[:_SHOWN])) + (", ..." if len(details) > _SHOWN else "")
    return f"{name_rows(pd.Index([row for row, _ in faults]))} ({shown})"
