"""What is known about some audio, gathered from annotation tables and reviews."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from calldensity.annotations import Annotations, calls_of, read_annotations, read_file_table
from calldensity.detectors.humpback.recordings import Recordings
from calldensity.review import Review, load_review
from calldensity.review.options import Names, as_names, species_in
from calldensity.review.storage import MANIFEST
from calldensity.scores import folded
from calldensity.tables import name_rows, to_numbers

Table: TypeAlias = pd.DataFrame | str | PathLike[str]
Source: TypeAlias = Table | Annotations | Review


@dataclass(frozen=True, eq=False)
class Labels:
    """Spans of recordings, and the site that a review gives each recording.

    `spans` has `path`, `start` and `end` in seconds, `weight` and `kind`:

    - call: an annotated call.
    - yes, no, unsure: a heard clip, or an annotation of something else. A yes holds a call somewhere.
    - audited: every call in here is annotated.

    The weight is the number of windows that a clip stands for: 0 if it was picked, NaN for an annotation.
    """

    species: str
    spans: pd.DataFrame
    sites: dict[str, str]


def gather(
    sources: Sequence[Source],
    *,
    audio: str | PathLike[str] | None = None,
    species: str | None = None,
    labels: Names = None,
    negatives: Names = None,
    audited: bool | Table = False,
    columns: Mapping[str, str] | None = None,
) -> Labels:
    opened = [_open(source, columns) for source in sources]
    tables = [source for source in opened if isinstance(source, Annotations)]
    reviews = [source for source in opened if isinstance(source, Review)]
    if not opened:
        raise ValueError("Give annotations or a review to learn from.")
    if not tables and (audited is not False or labels or negatives):
        raise ValueError("audited, labels and negatives describe annotation tables, and none was given.")
    recordings, name, parts = Recordings(audio), species, []
    # Tables first, so that a recording keeps the path by which `audio` reaches it.
    tables = [recordings.of_annotations(table) for table in tables]
    for review in reviews:
        chosen = species_in(review, name)
        if len(chosen) > 1:
            raise ValueError(f"The review holds {chosen}. A model learns one: name it with species=.")
        name = name or chosen[0]
        parts.append(_from_review(review, chosen[0], recordings))
    if tables:
        rows = pd.concat([table.calls for table in tables], ignore_index=True)
        annotations = Annotations(rows, tuple(file for table in tables for file in table.recordings))
        marked = _from_annotations(annotations, as_names(labels), name, as_names(negatives))
        audits = _audits(annotations, audited, recordings).assign(kind="audited")
        parts.append(pd.concat([marked, audits]).rename(columns={"file": "path"}).assign(weight=np.nan))
        name = name or min(marked.loc[marked["kind"] == "call", "species"], default=None)
    spans = _reconciled(pd.concat(parts, ignore_index=True)[["path", "start", "end", "kind", "weight"]])
    return Labels(name or "call", spans, recordings.sites(reviews))


def _open(source: Source, columns: Mapping[str, str] | None) -> Annotations | Review:
    if isinstance(source, Annotations | Review):
        return source
    if isinstance(source, pd.DataFrame):
        return read_annotations(source, columns=columns)
    path = Path(source).expanduser()
    return load_review(path) if (path / MANIFEST).is_file() else read_annotations(path, columns=columns)


def _from_review(review: Review, species: str, recordings: Recordings) -> pd.DataFrame:
    clips = review.clips()
    clips = clips[(clips["species"] == species) & (clips["label"] != "")]
    if clips.empty or np.isnan(review.window):
        raise ValueError(f"The review has no answered clip of {species!r} with a start and an end.")
    paths = clips["file"].map(recordings.of_review(review, clips["file"].unique().tolist()))
    return clips.assign(path=paths, kind=clips["label"], weight=(1 / clips["inclusion"]).fillna(0))


def _from_annotations(
    annotations: Annotations, labels: tuple[str, ...], species: str | None, negatives: tuple[str, ...]
) -> pd.DataFrame:
    """A label that is named neither way may be a doubtful call, so it is unsure."""
    rows, named = annotations.calls, () if negatives == ("rest",) else negatives
    spelled = rows["species"].map(folded)
    for name in named:
        if not (spelled == folded(name)).any() or folded(name) in map(folded, labels):
            raise ValueError(
                f"negatives must be 'rest', or labels that are not calls, from {list(annotations.species)}; "
                f"got {name!r}."
            )
    negative = spelled.isin([folded(name) for name in named])
    rest, kinds = replace(annotations, calls=rows[~negative]), set(spelled[~negative])
    if not labels and species is None and len(kinds) > 1:
        raise ValueError(
            f"The annotations have several labels: {', '.join(rest.species[:60])}. Say which are the call "
            "with labels=, and which are certainly not with negatives=."
        )
    calls = calls_of(rest, labels or ("all" if species is None or kinds <= {""} else species))
    kind = np.where(negative | (negatives == ("rest",)), "no", "unsure")
    return rows.assign(kind=np.where(rows.index.isin(calls.index), "call", kind))


def _audits(annotations: Annotations, audited: bool | Table, recordings: Recordings) -> pd.DataFrame:
    if isinstance(audited, bool | np.bool_):
        files = pd.DataFrame({"file": annotations.recordings if audited else ()}, dtype=str)
        return files.assign(start=0.0, end=np.inf)
    table = read_file_table(audited, "audited")
    start, end = (
        to_numbers(table[side], source="audited") if side in table else np.full(len(table), np.nan)
        for side in ("start", "end")
    )
    whole = np.isnan(start) & np.isnan(end)
    if (bad := ~whole & ~((start >= 0) & (end > start))).any():
        raise ValueError(
            f"audited, {name_rows(table.index[bad])}: give a start and a later end, in seconds, or neither "
            "for a whole recording."
        )
    table = table.assign(start=np.where(whole, 0.0, start), end=np.where(whole, np.inf, end))
    return recordings.of_annotations(Annotations(table, tuple(table["file"].unique()))).calls


def _reconciled(spans: pd.DataFrame) -> pd.DataFrame:
    """One row for a clip that is in several reviews, unsure if they disagree, in an order of our own."""
    spans = spans.round({"start": 4, "end": 4})
    clips = spans[spans["weight"].notna()]
    torn = clips.groupby(["path", "start", "end"])["kind"].transform("nunique") > 1
    spans.loc[clips.index[torn], "kind"] = "unsure"
    spans = spans.assign(clip=spans["weight"].notna())
    keys = ["path", "start", "end", "kind", "clip"]
    spans = spans.sort_values([*keys, "weight"]).drop_duplicates(keys, keep="last", ignore_index=True)
    return spans.drop(columns="clip")
