"""Take in labels made in other tools and other reviews."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any, get_args

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.choices import Chosen, Names, as_names, check_choice, check_type
from calldensity.review.carrying import Carrier, same_recordings
from calldensity.review.clips import clip_table
from calldensity.review.drawing import undrawn
from calldensity.review.labels import ADOPTED, MEANINGS, NAMED, VALIDATED, Answer, History, Label, one_line
from calldensity.review.options import scores_of, species_in, species_to_draw
from calldensity.review.review import Review, load_review
from calldensity.review.sheets import Sheet, add_sheet, sorted_clips, word_of
from calldensity.review.state import Round
from calldensity.review.storage import MANIFEST
from calldensity.scores import Scores
from calldensity.scores.paths import named_after
from calldensity.tables import Chunk, Headings, name_rows, raven, read_table, to_numbers

_SEGMENT = re.compile(r"(?P<score>\d\.\d+)_\d+_(?P<file>.+)_(?P<start>\d+\.?\d*)s_\d+\.?\d*s")
# Only Perch's log uses 0 for unsure.
_PERCH: dict[str, Label | None] = {"": None, "1": "yes", "-1": "no", "0": "unsure"}
# What plain tables and Dipper call these. After Dipper exports clips, `file` names the clip.
_PLAIN = {
    "file": ("original_file", "file"),
    "start": ("original_start_time", "start"),
    "end": ("original_end_time", "end"),
    "species": ("species", "common name", "scientific name"),
}
_ABOUT = ("site", "listener")
_VERDICTS = ("annotation", "label", "verdict", "correct", "validation")
_UNSAID: dict[str, Any] = {"end": np.nan, "species": "", "score": np.nan, "site": "", "listener": ""}
_OTHER_SITE = (
    "these scores have no recording {file!r} at the site {site!r}. "
    "Leave out the labels of other sites, or name sites as the scores do."
)
_NO_WINDOW = "the scores have no single window of {file!r} that starts at {start:g} s, as a label needs."
_NO_SEGMENT = (
    "the scores have no single window of {file!r} that starts at {start:g} s and has the score {score:g} "
    "(it may be another site's or run's)."
)
_TOO_LONG = (
    "the label from {start:g} to {end:g} s is on more than one window, so the call may lie in another."
)
_LONGER_S = 0.11  # times are often rounded to a tenth of a second
_SCORE_ROUNDING = 0.00051  # a segment's name gives three decimals


def adopt_labels(
    review: Review | Scores,
    source: str | PathLike[str] | pd.DataFrame | Review,
    *,
    chosen: Chosen = "unknown",
    by: Names = None,
    species: str | None = None,
    column: str | None = None,
    replace: bool = False,
    scores: Scores | None = None,
) -> Review:
    """A review with the labels of another review, BirdNET's review tab, Raven, Dipper, Perch or a table.

    Print the result to see what was used, and what was left out.

    Parameters
    ----------
    review
        A review to add them to, or the scores on which to start one.
    source
        A folder that holds Positive and Negative folders; a Raven table; Perch's validation log; or a table
        with `file`, `start`, verdicts and perhaps `site` and `listener`, such as Dipper's. Or a review or its
        folder, whose random clips keep their chances of being drawn: the scores may be another classifier's,
        be read with other options, or cover more recordings.
    chosen
        How the labelled windows were chosen, for any source but a review. Labels that are "by_score" were
        taken from bands of these scores, or from the top, and every verdict was kept. They inform the
        model. "unknown" ones may exist because of what they say, so they are facts about their own windows:
        a yes proves presence, and an estimate never contradicts them.
    by
        Any columns that they were chosen by too, such as "site". Further rounds go by them.
    species
        Take only this species' labels; or, where the source names none, the species they are for. A new
        review is of the labelled species, or with "all" of every species of the scores.
    column
        The column with the verdicts, unless it is annotation, label, verdict, correct or validation.
    replace
        Take verdicts that differ from those adopted earlier as corrections.
    scores
        The review's scores, if they cannot be found again where it last saw them.

    Returns
    -------
    Review
        A new one. Its printout says which labels were used, and which were left out.
    """
    check_choice("chosen", chosen, get_args(Chosen))
    check_type(review, Review | Scores, "a Review or Scores", "see load_review and read_scores")
    scores = review if isinstance(review, Scores) else scores_of(review, scores)
    everything, species = species == "all", None if species == "all" else species
    if isinstance(source, str | PathLike) and (Path(source).expanduser() / MANIFEST).is_file():
        source = load_review(source)
    if isinstance(source, Review):
        if chosen != "unknown" or by:
            raise ValueError(f"A review knows how its clips were chosen: leave out {option('chosen', 'by')}.")
        names = _same_species(source.species, review.species, scores, species)
        named = list(names.values())
    else:
        path, rows = _read_source(source, column)
        named = [species] if species else list(_known(scores, rows["species"].unique()).values())
    if isinstance(review, Scores):
        review = undrawn(scores, species_to_draw(scores, "all" if everything else named))
    if isinstance(source, Review):
        name = f"the review {source.origin.folder.name!r}" if source.origin.folder else "an earlier review"
        return Carrier(source, name, scores, names).onto(review)
    review.groups(as_names(by))
    rows = _with_species(rows, review, scores, species, path)
    clips = _clips(rows, scores, path).assign(round=len(review.rounds) + 1)
    history, by_score = History(review.answers), chosen == "by_score"
    listeners = {"": (VALIDATED if by_score else ADOPTED) + path.name}
    for name in filter(None, rows["listener"].unique()):
        listeners[name] = ("" if by_score else NAMED) + history.listeners.spell(name)
    said = map(Answer, clips["clip"], rows["label"], rows["listener"].map(listeners))
    answers = zip(rows.index, (history.arriving(answer, path.name) for answer in said), strict=True)
    # What the source said before, and was corrected here since, is no news.
    news = [(row, a) for row, a in answers if replace or a[:3] not in (old[:3] for old in history.of(a.clip))]
    review = review.with_round(
        Round("by_score" if by_score else "adopted", as_names(by), {}),
        [clips.drop_duplicates("clip")],
        scores,
    )
    answered = add_sheet(review.answers, Sheet(str(path), [*news]), replace=replace)
    return dataclasses.replace(review, answers=answered)


def _same_species(
    old: Sequence[str], held: Sequence[str], scores: Scores, species: str | None
) -> dict[str, str]:
    """The name here of each wanted species of an earlier review."""
    names = _known(scores, old)
    if not names and len(old) == 1 and (species or len(scores.species) == 1):
        if not (species or "target" in (*old, *scores.species)):
            raise ValueError(
                f"The earlier review is of {old[0]!r}. If that is {scores.species[0]!r}, say so with "
                f"{option('species')}."
            )
        names = {old[0]: scores.resolve_species(species or scores.species[0])}
    wanted = [scores.resolve_species(species)] if species else held
    if names := {before: name for before, name in names.items() if name in wanted and name in held}:
        return names
    raise ValueError(
        f"The earlier review is of {list(old[:8])}, and here there is {list(wanted[:8])}. "
        "Give the species the same names in both."
    )


def _known(scores: Scores, names: Iterable[str]) -> dict[str, str]:
    """The scores' own name for each of these species that they hold."""
    known = {}
    for name in names:
        with suppress(ValueError):
            known[name] = scores.resolve_species(name)
    return known


def _with_species(
    rows: pd.DataFrame, review: Review, scores: Scores, species: str | None, path: Path
) -> pd.DataFrame:
    """The rows of the wanted species, species by species."""
    wanted = species_in(review, species and scores.resolve_species(species))
    named = rows["species"].replace(_known(scores, rows["species"].unique()))
    # A name that the scores do not know, such as a folder's, may be overruled only by the user's word.
    unknown = species and named.nunique() == 1 and named.iloc[0] not in scores.species
    if ((named == "").all() or unknown) and len(wanted) == 1:
        named = pd.Series(wanted[0], rows.index)
    if species is None and not named.isin(wanted).all():
        raise ValueError(
            f"{path} has labels for {sorted(set(named) - set(wanted))}, and the review is of {wanted}. "
            f"Say which species to take with {option('species')}."
        )
    if not named.isin(wanted).any():
        raise ValueError(f"{path} has no verdicts{f' on {species!r}' if species else ''}.")
    return rows.assign(species=named)[named.isin(wanted)].sort_values("species", kind="stable")


def _refuse(path: Path, rows: pd.DataFrame, fault: str) -> None:
    """If there are such rows. The fault's fields are filled in from the first."""
    if len(rows):
        raise ValueError(f"{path}, {name_rows(rows.index)}: {fault.format_map(rows.iloc[0])}")


def _clips(rows: pd.DataFrame, scores: Scores, path: Path) -> pd.DataFrame:
    """The clip that each row is on."""
    if (rows["site"] != "").any():
        _refuse(path, rows[(file := same_recordings(rows, scores.blocks)).isna()], _OTHER_SITE)
        rows = rows.assign(file=file)
    parts = []
    for name, own in rows.groupby("species"):
        windows = _find(scores, str(name), own)
        block = windows["block"].to_numpy()
        _refuse(path, own[block < 0], _NO_WINDOW if own["score"].isna().all() else _NO_SEGMENT)
        _refuse(path, own[own["end"].to_numpy() > windows["end"].to_numpy() + _LONGER_S], _TOO_LONG)
        parts.append(clip_table(str(name), block, windows, round=0, random=False))
    return pd.concat(parts)


def _find(scores: Scores, species: str, rows: pd.DataFrame) -> pd.DataFrame:
    if rows["score"].isna().all():
        return scores.find(species, rows["file"].tolist(), rows["start"].to_numpy())
    # A segment's name has lost its folder, and recorders share file names, so the score decides.
    files = pd.DataFrame({"path": scores.blocks["file"].astype(str).unique()})
    files["file"] = [PureWindowsPath(path).stem for path in files["path"]]
    candidates = rows.assign(row=np.arange(len(rows))).merge(files, on="file")
    found = scores.find(species, candidates["path"].tolist(), candidates["start"].to_numpy())
    matching = np.abs(found["score"].to_numpy() - candidates["score"].to_numpy()) <= _SCORE_ROUNDING
    found = found[matching].set_axis(candidates["row"][matching])
    single: pd.DataFrame = found[~found.index.duplicated(keep=False)].reindex(range(len(rows)))
    return single.assign(block=single["block"].fillna(-1).astype(np.int64))


def _read_source(source: str | PathLike[str] | pd.DataFrame, column: str | None) -> tuple[Path, pd.DataFrame]:
    """A source's name, and its answered rows. What it does not record is as in `_UNSAID`."""
    names = [*raven.NAMES, "timestamp_offset", "is_pos", *_VERDICTS, *_ABOUT, *filter(None, [column])]
    expect = Headings([*names, *(name for own in _PLAIN.values() for name in own)], needed=("start", "site"))
    if isinstance(source, pd.DataFrame):
        path, table = Path("a table"), source.astype(str).mask(source.isna(), "").reset_index(drop=True)
        table = table.set_axis(list(expect.respell(table.columns)), axis="columns")
    elif (path := Path(source).expanduser().resolve()).is_dir():
        return path, _birdnet_folders(path)
    else:
        table = read_table(path, expect=expect)
    perch = {"file", "timestamp_offset", "is_pos"} <= set(table)
    about = {name: table[name].map(one_line).replace("NA", "") for name in _ABOUT if name in table}
    rows = pd.DataFrame(_UNSAID | about | (_perch(path, table) if perch else _table(path, table, column)))
    meanings, allowed = (_PERCH, "1, -1 or 0") if perch else (MEANINGS, "yes, no or unsure")
    fault = f"the verdict {{label!r}} is not understood. Write {allowed}, or leave it blank."
    _refuse(path, rows[~rows["label"].isin(meanings)], fault)
    times = {name: to_numbers(rows[name], source=str(path)) for name in ("start", "end")}
    return path, rows.assign(**times, label=rows["label"].map(meanings)).dropna(subset="label")


def _perch(path: Path, table: pd.DataFrame) -> dict[str, Any]:
    species = path.stem.removeprefix("validation_") if path.stem.startswith("validation_") else ""
    words = table["is_pos"].str.replace(r"[.,]0$", "", regex=True)
    return {"file": table["file"], "start": table["timestamp_offset"], "species": species, "label": words}


def _table(path: Path, table: pd.DataFrame, column: str | None) -> dict[str, Any]:
    """The columns of a Raven table, or a plain one."""
    if raven.BEGIN in table:
        chunk = Chunk.of(table, str(path))
        # A verdict may have been written in any view's row, so all are kept.
        rows = raven.selections(
            chunk.holding(chunk.pick(raven.COLUMNS).drop(columns="view", errors="ignore"))
        )
        found = {name: rows.table[name] for name in ("file", "start", "species") if name in rows.table}
        return {"file": named_after(path.name), **found, "label": _verdicts(path, table, column)}
    found = {ours: table[name] for ours, names in _PLAIN.items() for name in names[::-1] if name in table}
    if not {"file", "start"} <= set(found):
        raise ValueError(
            f"{path} is not a table of file and start, a Raven table (Begin Time (s)) or a Perch "
            f"validation log (filename, timestamp_offset, is_pos). Its columns are {list(table)}."
        )
    if ("original_start_time" in table) != ("original_end_time" in table):
        found.pop("end", None)  # one is in the exported clip, and the other in its recording
    words = _verdicts(path, table, column)
    if words.name != "label" and "label" in table and not table["label"].map(word_of).isin(MEANINGS).all():
        found.setdefault("species", table["label"])
    species = path.stem.removesuffix("_selected_clips") if path.stem.endswith("_selected_clips") else ""
    return {"species": species, **found, "label": words}


def _verdicts(path: Path, table: pd.DataFrame, column: str | None) -> "pd.Series[str]":
    found = [name for name in ([column] if column else _VERDICTS) if name in table]
    # Classifiers call the species "label", and Raven leaves an empty Annotation column.
    usable = [name for name in found if any(table[name]) and table[name].map(word_of).isin(MEANINGS).all()]
    remedy = f"Name the one with the verdicts, of {list(table)}: {option('column')}"
    if not found:
        raise ValueError(f"{path} has no {column or 'annotation'!r} column. {remedy}")
    if usable[1:] and usable[0] != "annotation":
        raise ValueError(f"{path} has verdicts in both {usable[0]!r} and {usable[1]!r}. {remedy}")
    return table[(usable or found)[0]].map(word_of)


def _birdnet_folders(folder: Path) -> pd.DataFrame:
    rows = {}
    for path, label in sorted_clips(folder):
        if not (name := _SEGMENT.fullmatch(path.stem)):
            raise ValueError(
                f"{path} is not named as BirdNET names its segments, so its window is unknown. "
                f"Clips exported from a review go back through {call('with_labels', 'folder')}."
            )
        window = {"file": name["file"], "start": float(name["start"]), "score": float(name["score"])}
        rows[str(path.relative_to(folder))] = _UNSAID | window | {"species": path.parts[-3], "label": label}
    return pd.DataFrame(rows.values(), list(rows))
