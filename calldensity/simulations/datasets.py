"""Worlds of real calls: from labelled tables, annotated recordings and published data sets."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.annotations import Annotations, calls_of, match_recordings, overlaps, read_annotations
from calldensity.arrays import Seed
from calldensity.choices import STAND_IN_AUC, Names, Unannotated, as_names, check_choice
from calldensity.review.census import windows_of
from calldensity.review.labels import MEANINGS
from calldensity.scores import Scores, folded
from calldensity.simulations.generated import Classifier
from calldensity.simulations.world import WINDOW, World, check_size
from calldensity.stats.strata import unrank
from calldensity.tables import name_rows, read_table, to_numbers

_NUMBERS = ("score", "start", "end")


def read_world(path: str | PathLike[str], species: str | None = None) -> World:
    """Read a table with a row for every window: `score`, `label` (yes or no) and any covariates.

    A blank score marks an unlisted window. With several species in a `species` column, name one.

    Parameters
    ----------
    path
        The table.
    species
        Which one, if it has several.

    Returns
    -------
    World
        For `simulate`.
    """
    table = read_table(path, expect=[*_NUMBERS, "label", "file", "species", "site"])
    if missing := [name for name in ("score", "label") if name not in table]:
        raise ValueError(f"{path} has no {missing[0]} column; it has {list(table.columns)}.")
    if "species" in table:
        names = sorted(set(table["species"]))
        chosen = [name for name in names if species is None or folded(name) == folded(species)]
        if len({folded(name) for name in chosen}) != 1:
            raise ValueError(f"Name one of the species in {path}: {', '.join(names[:60])}.")
        species, table = chosen[0], table[table["species"].isin(chosen)].drop(columns="species")
    labels = table["label"].str.lower().map(MEANINGS)
    if (open_rows := ~labels.isin(["yes", "no"])).any():
        first = table["label"][open_rows].iloc[0]
        raise ValueError(
            f"{path}, {name_rows(table.index[open_rows])}: the label is {first!r}. "
            "The truth must be known, so write yes or no for every window."
        )
    numbers = {name: to_numbers(table[name], source=str(path)) for name in _NUMBERS if name in table}
    return World(table.assign(**numbers, label=labels == "yes"), species or "windows")


STAND_IN = Classifier(auc=STAND_IN_AUC, background_sd=0.3, loudness_sd=0.4)
_POWDERMILL_S = 300.0


def annotated(
    scores: Scores,
    annotations: Annotations,
    species: str | None = None,
    *,
    labels: Names = None,
    unannotated: Unannotated = "refuse",
) -> World:
    """Your scores, with each window labelled by whether an annotation overlaps it.

    Parameters
    ----------
    scores, annotations
        From `read_scores` and `read_annotations`. Recordings are matched by name, whatever the ending.
    species
        The scores' species. It can be left out if there is one.
    labels
        What the annotations call it, if something else: one name, several, or "all".
    unannotated
        Scored recordings that the annotations never mention were heard and are "silent", or nobody went
        through them and they are to be left out ("skip"). By default they are an error.

    Returns
    -------
    World
        The scores with each window's truth, for `simulate`.
    """
    check_choice("unannotated", unannotated, get_args(Unannotated))
    if species is None and len(scores.species) > 1:
        raise ValueError(f"These scores hold several species. Name one, such as {scores.species[0]!r}.")
    name = scores.resolve_species(species or scores.species[0])
    scores.require_effort(name)
    spellings = {folded(name), folded(species or name)}
    alike = [label for label in annotations.species if folded(label) in spellings]
    only = annotations.species if name == "target" and len(annotations.species) == 1 else None
    calls = calls_of(annotations, as_names(labels) or alike or only or name)

    files = [str(file) for file in scores.blocks["file"].unique()]
    scored = match_recordings(annotations.recordings, files)
    if not scored:
        raise ValueError(
            f"No annotated recording is among the scored ones: the first are {annotations.recordings[0]!r} "
            f"and {files[0]!r}. Name each table after its audio file, or give it a file column."
        )
    if (others := sorted(set(files) - set(scored.values()))) and unannotated != "silent":
        if unannotated == "refuse":
            raise ValueError(
                f"{len(others):,} scored recordings have no annotations, such as {others[0]!r}. If they were "
                f"heard and hold no call, pass {option(unannotated='silent')}; if nobody heard them, 'skip'."
            )
        scores = scores.filter(file=list(scored.values()))
    windows = every_window(scores, name)
    calls = calls.assign(file=calls["file"].map(scored)).dropna(subset="file")
    _refuse_late(calls, windows, scores.window)
    return World(windows.assign(label=overlaps(windows, calls)), name, "annotated calls and real scores")


def every_window(scores: Scores, species: str) -> pd.DataFrame:
    """Every analysed window with its covariates, the unlisted ones too."""
    if np.isnan(scores.window):
        raise ValueError("These scores have no start and end, so annotations cannot be matched to windows.")
    check_size(int(scores.count(species, []).sum()))
    rows = pd.concat(windows_of(scores, species)).sort_values(["block", "start"], ignore_index=True)
    windows = (
        scores.blocks.take(rows["block"].to_numpy())
        .reset_index(drop=True)
        .join(rows[["start", "end", "score"]])
    )
    if "time" in windows:
        windows["time"] += pd.to_timedelta(
            rows["start"] - rows.groupby("block")["start"].transform("min"), "s"
        )
    return windows


def _refuse_late(calls: pd.DataFrame, windows: pd.DataFrame, window: float) -> None:
    """Calls after a recording's end betray times that run on across files, or are not in seconds."""
    ends = windows["end"].groupby(windows["file"].astype(str)).max()
    late = calls[calls["start"] > calls["file"].map(ends).astype(float) + window]
    if len(late):
        file, start = late["file"].iloc[0], late["start"].iloc[0]
        raise ValueError(
            f"{len(late):,} annotations start after the last scored window of their recording, as at "
            f"{start:g} s in {file}, whose scores end at {ends[file]:g} s. Give seconds from each file's own "
            "beginning, and score whole recordings."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A published set of fully annotated recordings.

    Attributes
    ----------
    windows
        Its five-second windows: `file`, `start`, `end` and `site`.
    """

    title: str
    annotations: Annotations
    windows: pd.DataFrame

    @property
    def species(self) -> tuple[str, ...]:
        return self.annotations.species

    def __repr__(self) -> str:
        return f"{self.title}: {self.annotations}, {len(self.windows):,} five-second windows"

    def world(
        self,
        species: str,
        scores: Scores | None = None,
        *,
        scored_as: str | None = None,
        classifier: Classifier = STAND_IN,
        rng: Seed = None,
    ) -> World:
        """One species' real calls, under your scores or else under synthetic ones.

        Parameters
        ----------
        species
            As the annotations name it.
        scores, scored_as
            Real scores of these recordings, and their name for the species if it is another.
        classifier, rng
            What makes the synthetic scores.

        Returns
        -------
        World
            For `simulate`.
        """
        if scores is not None:
            name = scored_as or (None if scores.species == ("target",) else species)
            windows = annotated(scores, self.annotations, name, labels=species).windows
            return World(windows, species, f"real calls of {self.title} and real scores")
        windows = self.windows.assign(label=overlaps(self.windows, calls_of(self.annotations, species)))
        return World(
            classifier.score(windows, rng=rng), species, f"SYNTHETIC scores over real calls of {self.title}"
        )


def powdermill(folder: str | PathLike[str]) -> Dataset:
    """The Powdermill dawn choruses (Chronister et al. 2021), from the folder of their Raven tables.

    Each table covers 300 s. The four recordings that they were cut from stand for sites.

    Parameters
    ----------
    folder
        The folder of the tables.

    Returns
    -------
    Dataset
        Its `world` gives one species.
    """
    annotations = read_annotations(folder)
    seconds = pd.Series(_POWDERMILL_S, annotations.recordings)
    windows = _laid_out(seconds, r"(Recording_\d+)_Segment", "Recording_1_Segment_01")
    return Dataset("Powdermill (Chronister et al. 2021)", annotations, windows)


def hawaii(source: str | PathLike[str]) -> Dataset:
    """The Hawaiian soundscapes (Navine et al. 2022), from their table of annotations or its folder.

    The table gives no durations, so a file is assumed to end with the minute of its last annotation.

    Parameters
    ----------
    source
        The table or its folder.

    Returns
    -------
    Dataset
        Its `world` gives one species.
    """
    annotations = read_annotations(next(Path(source).glob("annotations.csv*"), source))
    seconds = -(-annotations.calls.groupby("file")["end"].max() // 60) * 60
    windows = _laid_out(seconds, r"_(S\d+)_", "UHH_001_S01_20161121_150000.flac")
    return Dataset("Hawaii (Navine et al. 2022; durations assumed)", annotations, windows)


def _laid_out(seconds: "pd.Series[float]", pattern: str, example: str) -> pd.DataFrame:
    """From each file's length. The pattern finds the site in its name."""
    files, sizes = pd.Series(seconds.index), np.asarray(seconds // WINDOW, np.int64)
    site = files.str.extract(pattern, expand=False)
    if site.isna().any():
        raise ValueError(
            f"{files[site.isna()].iloc[0]!r} is not of this data set, whose names are like {example}."
        )
    file, position = unrank(sizes, np.arange(sizes.sum()))
    table = pd.DataFrame({"file": files, "site": site}).take(file).reset_index(drop=True)
    return table.assign(start=position * WINDOW, end=(position + 1) * WINDOW)
