"""Saving and loading a review, without ever losing an answer that is on disk."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from os import W_OK, PathLike, access
from pathlib import Path

import pandas as pd
from filelock import FileLock

from calldensity.review.folder_sheets import SHEET, note_sheets, refresh_sheet, with_sheets, write_csv
from calldensity.review.labels import Answer, Label, latest, unite
from calldensity.review.options import scores_of
from calldensity.review.review import Review
from calldensity.review.sheets import COLUMNS, distinct_rows, open_sheet, parse_sheet
from calldensity.review.storage import MANIFEST, read_clips, read_draw, write_draw
from calldensity.scores import Scores

LABELS = "labels.csv"


def load_review(folder: str | PathLike[str], *, scores: Scores | None = None) -> Review:
    """Open a saved review, with the answers in its `labels.csv` and in any `sheet*` file beside it.

    Parameters
    ----------
    scores
        Needed only to draw more, and only if the scores cannot be found where they were. Scores other
        than those that the review was drawn from are refused.
    """
    path = Path(folder).expanduser()
    with _locked(path):
        review = with_sheets(read_saved(path), path)
    return review if scores is None else replace(review, scores=scores_of(review, scores))


def read_saved(folder: Path) -> Review:
    """A saved review with the answers of `labels.csv` alone."""
    _require_review(folder)
    review = read_draw(folder)
    return replace(review, answers=_read_answers(folder, review.drawn))


def save_review(review: Review, folder: Path) -> None:
    if (folder / MANIFEST).exists():
        with _locked(folder):
            _write(with_sheets(_combine(review, read_saved(folder), folder), folder), folder, folder)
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
        clips = read_clips(folder)
        stored = _read_answers(folder, clips)
        review = replace(review, answers=_unite(review.answers, stored, folder))
        earlier = latest(review.answers).get(clip, {}).get(listener)
        if earlier is None or earlier.label != label:
            answer = Answer(clip, label, listener, earlier.revision + 1 if earlier else 1)
            review = replace(review, answers=(*review.answers, answer))
        _write_answers(review.answers, clips, folder)
    return review


def holds_answers(path: Path) -> bool:
    """Whether a file is a sheet, or has a name that a review's folder keeps for its own use."""
    name = path.name.lower()
    if (path.parent / MANIFEST).exists() and (name in (LABELS, MANIFEST) or SHEET.fullmatch(name)):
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
    _write_answers(review.answers, review.drawn, folder)
    refresh_sheet(review, folder)
    note_sheets(review, folder)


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


def _read_answers(folder: Path, clips: pd.DataFrame) -> tuple[Answer, ...]:
    path = folder / LABELS
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, and with it the review's answers. Restore it.")
    return tuple(answer for _, answer in distinct_rows(parse_sheet(open_sheet(path), str(path), clips)))


def _write_answers(answers: Sequence[Answer], clips: pd.DataFrame, folder: Path) -> None:
    table = pd.DataFrame(answers, columns=list(Answer._fields), dtype=object)
    windows = clips.set_index("clip")[COLUMNS[1:-1]]
    write_csv(table.join(windows, on="clip")[[*COLUMNS, "listener", "revision"]], folder / LABELS)
