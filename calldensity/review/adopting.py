"""Take in labels made in other tools, whose sampling is unknown."""

import dataclasses
from os import PathLike
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from calldensity.review.clips import clip_table, stack_clips
from calldensity.review.foreign import read_foreign
from calldensity.review.labels import ADOPTED, Answer
from calldensity.review.options import scores_of, species_in
from calldensity.review.review import Review, Round
from calldensity.review.sheets import Sheet, add_sheet
from calldensity.scores import Scores
from calldensity.tables import name_rows

_SCORE_ROUNDING = 0.00051  # a segment's name gives three decimals


def adopt_labels(
    review: Review,
    source: str | PathLike[str],
    *,
    species: str | None = None,
    column: str | None = None,
    replace: bool = False,
    scores: Scores | None = None,
) -> Review:
    """The review with labels from BirdNET's review tab, Raven, Dipper or Perch.

    Nobody knows with what chance those windows were chosen, so they never count as a random sample, and
    never answer a clip of one. A yes proves presence, and an estimate never contradicts them.

    Parameters
    ----------
    source
        A folder that holds Positive and Negative folders, a Raven table, a Dipper CSV, or Perch's
        validation log.
    species
        Take only this species' labels; or, where the source names none, the species they are for.
    column
        The Raven or Dipper column with the verdicts; "annotation" unless told.
    replace
        Take verdicts that have changed since this source was last adopted as corrections.
    scores
        The scores, if they cannot be found again where the review last saw them.
    """
    path, scores = Path(source).expanduser(), scores_of(review, scores)
    rows = _with_species(read_foreign(path, column), review, scores, species, path)
    if rows.empty:
        raise ValueError(f"{path} has no verdicts{f' on {species!r}' if species else ''}.")
    clips, answers = [review.drawn], []
    for name, own in rows.groupby("species"):
        windows = _find(scores, str(name), own)
        if (lost := windows["block"].to_numpy() < 0).any():
            first = own[lost].iloc[0]
            raise ValueError(
                f"{path}, {name_rows(own.index[lost])}: there is no single window of {first['file']!r} "
                f"that starts at {first['start']:g} s. Labels must be on the classifier's own windows."
            )
        block = windows["block"].to_numpy()
        clips.append(clip_table(str(name), block, windows, round=len(review.rounds) + 1, random=False))
        labelled = zip(own.index, clips[-1]["clip"], own["label"], strict=True)
        answers += [
            (row, Answer(clip, label, f"{ADOPTED}{path.resolve().name}")) for row, clip, label in labelled
        ]
    sheet = Sheet(str(path), answers, "adopt FOLDER SOURCE", "give it another name")
    return dataclasses.replace(
        review,
        rounds=(*review.rounds, Round("adopted", (), {})),
        drawn=stack_clips(clips),
        answers=add_sheet(review.answers, sheet, replace=replace),
        scores=scores,
    )


def _with_species(
    rows: pd.DataFrame, review: Review, scores: Scores, species: str | None, path: Path
) -> pd.DataFrame:
    wanted = species_in(review, species and scores.resolve_species(species))

    def canonical(name: str) -> str:
        try:
            return scores.resolve_species(name)
        except ValueError:
            return name

    named = rows["species"].map({name: canonical(name) for name in rows["species"].unique()})
    # A name that the scores do not know, such as a folder's, may be overruled only by the user's word.
    unnamed = (named == "").all() or (
        species and named.nunique() == 1 and named.iloc[0] not in scores.species
    )
    if unnamed and len(wanted) == 1:
        return rows.assign(species=wanted[0])
    if species is None and not named.isin(wanted).all():
        raise ValueError(
            f"{path} has labels for {sorted(set(named) - set(wanted))}, and the review is of {wanted}. "
            "Say which species to take with species=."
        )
    return rows.assign(species=named)[named.isin(wanted)]


def _find(scores: Scores, species: str, rows: pd.DataFrame) -> pd.DataFrame:
    if rows["score"].isna().all():
        return scores.find(species, rows["file"].tolist(), rows["start"].to_numpy())
    # A segment's name has lost its folder, and recorders share file names, so the score decides.
    files = pd.DataFrame({"path": scores.blocks["file"].astype(str).unique()})
    files["file"] = [PureWindowsPath(path).stem for path in files["path"]]
    candidates = rows.assign(row=np.arange(len(rows))).merge(files, on="file")
    found = scores.find(species, candidates["path"].tolist(), candidates["start"].to_numpy())
    matching = np.abs(found["score"].to_numpy() - candidates["score"].to_numpy()) <= _SCORE_ROUNDING
    keep = matching | ~candidates["row"].duplicated(keep=False).to_numpy()
    found = found[keep].set_axis(candidates["row"][keep])
    single: pd.DataFrame = found[~found.index.duplicated(keep=False)].reindex(range(len(rows)))
    return single.assign(block=single["block"].fillna(-1).astype(np.int64))
