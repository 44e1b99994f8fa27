"""Saving and loading a review, without ever losing an answer that is on disk."""

import io
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from os import W_OK, PathLike, access
from pathlib import Path

import pandas as pd
from filelock import FileLock

from calldensity.review.labels import ADOPTED, Answer, Label, latest, unite
from calldensity.review.options import scores_of
from calldensity.review.review import Review
from calldensity.review.sheets import COLUMNS, Sheet, add_sheet, distinct_rows, open_sheet, parse_sheet
from calldensity.review.storage import MANIFEST, read_draw, write_draw, write_durably
from calldensity.scores import Scores
from calldensity.tables import write_table

LABELS = "labels.csv"
_SHEET = re.compile(r"sheet.*\.(csv|tsv|xlsx)", re.IGNORECASE)
_OUR_SHEET = re.compile(r"sheet(-\d+)?\.csv")


def load_review(folder: str | PathLike[str], *, scores: Scores | None = None) -> Review:
    """Open a saved review, with the answers in its `labels.csv` and in any `sheet*` file beside it.

    Parameters
    ----------
    scores
        Needed only to draw more, and only if the scores cannot be found where they were. Scores other
        than those that the review was drawn from are refused.
    """
    with _locked(Path(folder)):
        review = _with_sheets(read_saved(Path(folder)), Path(folder))
    return review if scores is None else replace(review, scores=scores_of(review, scores))


def read_saved(folder: Path) -> Review:
    """A saved review with the answers of `labels.csv` alone."""
    _require_review(folder)
    review = read_draw(folder)
    return replace(review, answers=_read_answers(folder, review))


def save_review(review: Review, folder: Path) -> None:
    if (folder / MANIFEST).exists():
        with _locked(folder):
            _write(_with_sheets(_combine(review, read_saved(folder), folder), folder), folder, folder)
        return
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} already exists and is not a review. Choose a new or empty folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = folder.resolve().with_name(f".{uuid.uuid4().hex}.partial")
    partial.mkdir()
    try:
        _write(review, partial, folder)
        if folder.exists():
            # The empty folder may be someone's working directory, so it is filled, not replaced.
            for path in sorted(partial.iterdir(), key=lambda path: path.name == MANIFEST):
                path.rename(folder / path.name)
        else:
            partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def record_answer(review: Review, folder: Path, clip: str, label: Label, listener: str) -> Review:
    """Put one answer on disk at once. Returns the review with every answer that is now there."""
    with _locked(folder):
        stored = _read_answers(folder, read_draw(folder))
        review = replace(review, answers=_unite(review.answers, stored, folder))
        earlier = latest(review.answers).get(clip, {}).get(listener)
        if earlier is None or earlier.label != label:
            answer = Answer(clip, label, listener, earlier.revision + 1 if earlier else 1)
            review = replace(review, answers=(*review.answers, answer))
        _write_answers(review, folder)
    return review


def sheets_waiting(review: Review, folder: Path) -> list[Path]:
    """The folder's sheets that list a clip not yet answered."""
    waiting = review.sheet()["clip"]
    return [path for path in _sheets(folder) if open_sheet(path)["clip"].str.lower().isin(waiting).any()]


def holds_answers(path: Path) -> bool:
    """Whether a file is a sheet, or has a name that a review's folder keeps for its own use."""
    if (path.parent / MANIFEST).exists() and (path.name in (LABELS, MANIFEST) or _SHEET.fullmatch(path.name)):
        return True
    try:
        return path.is_file() and {"clip", "label"} <= set(open_sheet(path))
    except ValueError:
        return False


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    _require_review(folder)
    with FileLock(folder / ".lock") if access(folder, W_OK) else nullcontext():
        yield


def _require_review(folder: Path) -> None:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a saved review: it has no {MANIFEST}.")


def _write(review: Review, folder: Path, home: Path) -> None:
    write_draw(review, folder, str(home.resolve()))
    _write_answers(review, folder)
    _refresh_sheet(review, folder)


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
    united, clashes = unite(saved, answers)
    if clashes:
        shown = "; ".join(f"{old.clip} is {old.label} there, {new.label} here" for old, new in clashes[:5])
        raise ValueError(
            f"{len(clashes)} labels contradict those in {folder / LABELS} ({shown}), so nothing was saved. "
            "To correct them, use load_review(folder).with_labels(sheet, replace=True) and save that."
        )
    return united


def _read_answers(folder: Path, review: Review) -> tuple[Answer, ...]:
    path = folder / LABELS
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, and with it the review's answers. Restore it.")
    return tuple(
        answer for _, answer in distinct_rows(parse_sheet(open_sheet(path), str(path), review.drawn))
    )


def _write_answers(review: Review, folder: Path) -> None:
    answers = pd.DataFrame(review.answers, columns=list(Answer._fields), dtype=object)
    windows = review.drawn.set_index("clip")[COLUMNS[1:-1]]
    _write_csv(answers.join(windows, on="clip")[[*COLUMNS, "listener", "revision"]], folder / LABELS)


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    text = io.StringIO()
    write_table(table, text)
    write_durably(path, text.getvalue().encode("utf-8-sig"))


def _sheets(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _SHEET.fullmatch(path.name))


def _with_sheets(review: Review, folder: Path) -> Review:
    answers = review.answers
    for path in _sheets(folder):
        sheet = parse_sheet(open_sheet(path), str(path), review.drawn)
        # An answer that was taken in and later corrected still stands in its old sheet.
        own = (a for a in answers if not a.listener.startswith(ADOPTED))
        seen = {(a.clip, a.label, listener) for a in own for listener in (a.listener, "")}
        fresh = [(row, a) for row, a in sheet.rows if (a.clip, a.label, a.listener) not in seen]
        answers = add_sheet(answers, Sheet(sheet.source, fresh), replace=False)
    return replace(review, answers=answers)


def _refresh_sheet(review: Review, folder: Path) -> None:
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
        _write_csv(waiting, target)
        untouched = [path for path in untouched if path != target]
    for path in untouched:
        path.unlink()
