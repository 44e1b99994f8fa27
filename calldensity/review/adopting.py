"""Take in labels made in other tools and other reviews."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import get_args

import numpy as np
import pandas as pd

from calldensity.advice import call, option
from calldensity.choices import Chosen, check_choice
from calldensity.review.carrying import carry
from calldensity.review.clips import clip_table
from calldensity.review.drawing import undrawn
from calldensity.review.identity import same_recordings
from calldensity.review.labels import (
    ADOPTED,
    MEANINGS,
    VALIDATED,
    Answer,
    History,
    Label,
    adopted_listener,
    one_line,
)
from calldensity.review.options import Names, as_names, scores_of, species_in, species_to_draw
from calldensity.review.review import Review, load_review
from calldensity.review.sheets import Sheet, add_sheet, sorted_clips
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
    if not isinstance(review, Review | Scores):
        raise TypeError(f"This takes a Review or Scores, not a {type(review).__name__}.")
    scores = review if isinstance(review, Scores) else scores_of(review, scores)
    everything, species = species == "all", None if species == "all" else species
    if isinstance(source, str | PathLike) and (Path(source).expanduser() / MANIFEST).is_file():
        source = load_review(source)
    if isinstance(source, Review):
        if chosen != "unknown" or by:
            raise ValueError(f"A review knows how its clips were chosen: leave out {option('chosen', 'by')}.")
        return _adopt_review(review, source, scores, species, everything)
    path, rows = _read_source(source, column)
    if isinstance(review, Scores):
        named = [species] if species else _known(scores, rows["species"].unique().tolist()).values()
        review = undrawn(scores, species_to_draw(scores, "all" if everything else list(named)))
    review.groups(as_names(by))
    rows = _with_species(rows, review, scores, species, path)
    if rows.empty:
        raise ValueError(f"{path} has no verdicts{f' on {species!r}' if species else ''}.")
    history, clips, answers = History(review.answers), [], list[tuple[object, Answer]]()
    rows = _on_recordings(rows, scores, path)
    listeners = {"": (VALIDATED if chosen == "by_score" else ADOPTED) + path.name}
    for name in filter(None, rows["listener"].unique()):
        spelled = history.listeners.spell(name)
        listeners[name] = spelled if chosen == "by_score" else adopted_listener(spelled)
    for name, own in rows.groupby("species"):
        windows = _find(scores, str(name), own)
        if (lost := windows["block"].to_numpy() < 0).any():
            first = own[lost].iloc[0]
            raise ValueError(
                f"{path}, {name_rows(own.index[lost])}: there is no single window of {first['file']!r} "
                f"that starts at {first['start']:g} s{_scored(first['score'])}. "
                "Labels must be on the classifier's own windows."
            )
        if (longer := own["end"].to_numpy() > windows["end"].to_numpy() + _LONGER_S).any():
            first = own[longer].iloc[0]
            raise ValueError(
                f"{path}, {name_rows(own.index[longer])}: the label from {first['start']:g} to "
                f"{first['end']:g} s is on more than one window, so the call may lie in another."
            )
        block = windows["block"].to_numpy()
        found = clip_table(str(name), block, windows, round=len(review.rounds) + 1, random=False)
        clips.append(found.drop_duplicates("clip"))
        said = map(Answer, found["clip"], own["label"], own["listener"].map(listeners))
        answers += zip(own.index, (history.arriving(answer, path.name) for answer in said), strict=True)
    # What the source said before, and was corrected here since, is no news.
    news = [(row, a) for row, a in answers if replace or a[:3] not in (old[:3] for old in history.of(a.clip))]
    sheet = Sheet(str(path), news)
    round = Round("by_score" if chosen == "by_score" else "adopted", as_names(by), {})
    review = review.with_round(round, clips, scores)
    return dataclasses.replace(review, answers=add_sheet(review.answers, sheet, replace=replace))


def _adopt_review(
    review: Review | Scores, old: Review, scores: Scores, species: str | None, everything: bool
) -> Review:
    names = _known(scores, old.species)
    if not names and len(old.species) == 1 and (species or len(scores.species) == 1):
        if not (species or "target" in (*old.species, *scores.species)):
            raise ValueError(
                f"The earlier review is of {old.species[0]!r}. If that is {scores.species[0]!r}, say so with "
                f"{option('species')}."
            )
        names = {old.species[0]: scores.resolve_species(species or scores.species[0])}
    wanted = [scores.resolve_species(species)] if species else review.species
    names = {before: name for before, name in names.items() if name in wanted and name in review.species}
    if not names:
        raise ValueError(
            f"The earlier review is of {list(old.species[:8])}, and here there is {list(wanted[:8])}. "
            "Give the species the same names in both."
        )
    if isinstance(review, Scores):
        review = undrawn(scores, species_to_draw(scores, "all" if everything else list(names.values())))
    name = "an earlier review" if old.origin.folder is None else f"the review {old.origin.folder.name!r}"
    return carry(old, review, scores, names, name)


def _known(scores: Scores, names: Sequence[str]) -> dict[str, str]:
    """The scores' own name for each of these species that they hold."""
    known = {}
    for name in names:
        with suppress(ValueError):
            known[name] = scores.resolve_species(name)
    return known


def _scored(score: float) -> str:
    return "" if np.isnan(score) else f" and has the score {score:g} (it may be another site's or run's)"


def _with_species(
    rows: pd.DataFrame, review: Review, scores: Scores, species: str | None, path: Path
) -> pd.DataFrame:
    wanted = species_in(review, species and scores.resolve_species(species))
    known = _known(scores, rows["species"].unique().tolist())
    named = rows["species"].map(lambda name: known.get(name, name))
    # A name that the scores do not know, such as a folder's, may be overruled only by the user's word.
    unnamed = (named == "").all() or (
        species and named.nunique() == 1 and named.iloc[0] not in scores.species
    )
    if unnamed and len(wanted) == 1:
        return rows.assign(species=wanted[0])
    if species is None and not named.isin(wanted).all():
        raise ValueError(
            f"{path} has labels for {sorted(set(named) - set(wanted))}, and the review is of {wanted}. "
            f"Say which species to take with {option('species')}."
        )
    return rows.assign(species=named)[named.isin(wanted)]


def _on_recordings(rows: pd.DataFrame, scores: Scores, path: Path) -> pd.DataFrame:
    """The rows, with the scores' own name for each recording of which they give the site."""
    if (rows["site"] == "").all():
        return rows
    file = same_recordings(rows, scores.blocks)
    if (lost := file.isna()).any():
        first = rows[lost].iloc[0]
        raise ValueError(
            f"{path}, {name_rows(rows.index[lost])}: these scores have no recording {first['file']!r} at the "
            f"site {first['site']!r}. Leave out the labels of other sites, or name sites as the scores do."
        )
    return rows.assign(file=file)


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


# The readers, which give rows of file, start, species, score and label.


def _read_source(source: str | PathLike[str] | pd.DataFrame, column: str | None) -> tuple[Path, pd.DataFrame]:
    """A source's name, and its answered rows. `species` is "" where it is not recorded."""
    names = [*raven.NAMES, "timestamp_offset", "is_pos", *_VERDICTS, *_ABOUT, *filter(None, [column])]
    expect = Headings([*names, *(name for own in _PLAIN.values() for name in own)], needed=("start", "site"))
    if isinstance(source, pd.DataFrame):
        table = source.astype(str).mask(source.isna(), "").reset_index(drop=True)
        table = table.set_axis(list(expect.respell(table.columns)), axis="columns")
        path = Path("a table")
    elif (path := Path(source).expanduser().resolve()).is_dir():
        return path, _birdnet_folders(path).assign(site="", listener="")
    else:
        table = read_table(path, expect=expect)
    rows = _table(path, table, column)
    for name in _ABOUT:
        rows[name] = table[name].map(one_line).replace("NA", "") if name in table else ""
    return path, rows


def _table(path: Path, table: pd.DataFrame, column: str | None) -> pd.DataFrame:
    if {"file", "timestamp_offset", "is_pos"} <= set(table):
        species = path.stem.removeprefix("validation_") if path.stem.startswith("validation_") else ""
        words = table["is_pos"].str.replace(r"[.,]0$", "", regex=True)
        return _rows(path, table["file"], table["timestamp_offset"], species, words, _PERCH)
    file, start, end, named = (
        next((table[one] for one in names if one in table), None) for names in _PLAIN.values()
    )
    if raven.BEGIN in table:
        return _raven(path, table, _verdicts(path, table, column))
    if file is None or start is None:
        raise ValueError(
            f"{path} is not a table of file and start, a Raven table (Begin Time (s)) or a Perch "
            f"validation log (filename, timestamp_offset, is_pos). Its columns are {list(table)}."
        )
    species = path.stem.removesuffix("_selected_clips") if path.stem.endswith("_selected_clips") else ""
    words = _verdicts(path, table, column)
    if named is None and words.name != "label" and "label" in table:
        named = None if _words(table["label"]).isin(MEANINGS).all() else table["label"]
    rows = _rows(path, file, start, species if named is None else named, words, MEANINGS)
    if end is not None and str(end.name).startswith("original") == str(start.name).startswith("original"):
        rows["end"] = pd.Series(to_numbers(end, source=str(path)), end.index).loc[rows.index]
    return rows


def _words(column: "pd.Series[str]") -> "pd.Series[str]":
    return column.str.lower().str.replace(" ", "")


def _verdicts(path: Path, table: pd.DataFrame, column: str | None) -> "pd.Series[str]":
    found = [name for name in ([column] if column else _VERDICTS) if name in table]
    # Classifiers call the species "label", and Raven leaves an empty Annotation column.
    usable = [
        name for name in found if (table[name] != "").any() and _words(table[name]).isin(MEANINGS).all()
    ]
    if not found or (len(usable) > 1 and usable[0] != "annotation"):
        has = (
            f"verdicts in both {usable[0]!r} and {usable[1]!r}"
            if found
            else f"no {column or 'annotation'!r} column"
        )
        raise ValueError(
            f"{path} has {has}. Name the one with the verdicts, of {list(table)}: {option('column')}"
        )
    return _words(table[(usable or found)[0]])


def _birdnet_folders(folder: Path) -> pd.DataFrame:
    rows = {}
    for path, label in sorted_clips(folder):
        if not (name := _SEGMENT.fullmatch(path.stem)):
            raise ValueError(
                f"{path} is not named as BirdNET names its segments, so its window is unknown. "
                f"Clips exported from a review go back through {call('with_labels', 'folder')}."
            )
        where = str(path.relative_to(folder))
        rows[where] = name["file"], float(name["start"]), path.parent.parent.name, float(name["score"]), label
    table = pd.DataFrame(rows.values(), list(rows), ["file", "start", "species", "score", "label"])
    return table.assign(end=np.nan)


def _raven(path: Path, table: pd.DataFrame, words: "pd.Series[str]") -> pd.DataFrame:
    chunk = Chunk.of(table, str(path))
    # A verdict may have been written in any view's row, so all are kept.
    rows = raven.selections(
        chunk.holding(chunk.pick(raven.COLUMNS).drop(columns="view", errors="ignore"))
    ).table
    file = rows["file"] if "file" in rows else pd.Series(named_after(path.name), rows.index)
    return _rows(path, file, rows["start"], rows.get("species", ""), words, MEANINGS)


def _rows(
    path: Path,
    file: "pd.Series[str]",
    start: "pd.Series[str]",
    species: "str | pd.Series[str]",
    words: "pd.Series[str]",
    meanings: Mapping[str, Label | None],
) -> pd.DataFrame:
    if (odd := ~words.isin(meanings)).any():
        allowed = "1, -1 or 0" if meanings is _PERCH else "yes, no or unsure"
        raise ValueError(
            f"{path}, {name_rows(words.index[odd])}: the verdict {words[odd].iloc[0]!r} is not understood. "
            f"Write {allowed}, or leave it blank."
        )
    seconds = to_numbers(start, source=str(path))
    label = words.map(meanings)
    rows = pd.DataFrame({"file": file, "start": seconds, "species": species, "score": np.nan, "label": label})
    return rows.assign(end=np.nan)[label.notna()]
