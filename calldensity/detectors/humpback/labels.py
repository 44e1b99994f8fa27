"""What is known about some audio, gathered from annotation tables and reviews."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from calldensity.annotations import Annotations, calls_of, folded, read_annotations
from calldensity.audio import find_audio
from calldensity.review import Review, load_review
from calldensity.review.locating import locate_recordings
from calldensity.review.options import Names, as_names, species_in
from calldensity.review.storage import MANIFEST
from calldensity.scores.paths import match_files
from calldensity.tables import read_table

Table: TypeAlias = pd.DataFrame | str | PathLike[str]
Source: TypeAlias = Table | Annotations | Review


@dataclass(frozen=True, eq=False)
class Labels:
    """Spans of recordings.

    `spans` has `path`, `start` and `end` in seconds, `weight`, `site` and `kind`:

    - call: an annotated call.
    - yes, no, unsure: a heard clip, or an annotation of something else. A yes holds a call somewhere.
    - audited: every call in here is annotated.

    The weight is the number of windows that a clip stands for in an evaluation: 0 if it was picked.
    """

    species: str
    spans: pd.DataFrame


def gather(
    sources: Sequence[Source],
    *,
    audio: str | PathLike[str] | None,
    species: str | None,
    labels: Names,
    negatives: Names,
    audited: bool | Table,
) -> Labels:
    opened = [_open(source) for source in sources]
    tables = [source for source in opened if isinstance(source, Annotations)]
    if not opened:
        raise ValueError("Give annotations or a review to learn from.")
    if not tables and (audited is not False or labels or negatives):
        raise ValueError("audited, labels and negatives describe annotation tables, and none was given.")
    names, parts = [species], []
    for review in (source for source in opened if isinstance(source, Review)):
        chosen = species_in(review, species or names[-1])
        if len(chosen) > 1:
            raise ValueError(f"The review holds {chosen}. A model learns one: name it with species=.")
        names += chosen
        parts.append(_from_review(review, chosen[0], audio))
    if tables:
        if audio is None:
            raise ValueError("Annotations need their recordings. Give the folder as audio=, or --audio.")
        root = Path(audio).expanduser().absolute()
        locate = partial(_located, root=root, recordings=find_audio(root))
        tables = [locate(table) for table in tables]
        calls = pd.concat([table.calls for table in tables], ignore_index=True)
        annotations = Annotations(calls, tuple(name for table in tables for name in table.recordings))
        spans = _from_annotations(annotations, as_names(labels), names[-1], as_names(negatives))
        if isinstance(audited, bool):
            audits = _whole(annotations.recordings if audited else ()).calls
        else:
            audits = locate(_read_audits(audited)).calls
        spans = pd.concat([spans, audits.assign(kind="audited")], ignore_index=True)
        parts.append(spans.assign(path=spans["file"], weight=1.0, site=""))
        names += spans.loc[spans["kind"] == "call", "species"].head(1).tolist()
    spans = pd.concat(parts, ignore_index=True)[["path", "start", "end", "kind", "weight", "site"]]
    spans = spans.sort_values(list(spans.columns), ascending=[True] * 4 + [False] * 2)
    # The same clip can be in several reviews, and the order of rows must not change the model.
    spans = spans.drop_duplicates(["path", "start", "end", "kind"], ignore_index=True)
    return Labels(next(filter(None, names), "call"), spans)


def match_paths(names: Sequence[str], paths: Sequence[Path], root: Path) -> dict[str, Path]:
    """The path, under `root`, of each name that has one."""
    places = match_files(names, [str(path.relative_to(root)) for path in paths], root=str(root))
    return {name: paths[at] for name, at in zip(names, places.tolist(), strict=True) if at >= 0}


def _located(table: Annotations, root: Path, recordings: list[Path]) -> Annotations:
    """With paths for names. Labels on a missing recording are an error, never dropped."""
    found = {name: _identity(path) for name, path in match_paths(table.recordings, recordings, root).items()}
    _require_found(table.recordings, set(found), f"in {root}")
    return Annotations(table.calls.assign(file=table.calls["file"].map(found)), tuple(found.values()))


def _identity(path: Path) -> str:
    """One spelling for a recording, which keeps its name even if it is a link."""
    return str(path.parent.resolve() / path.name)


def _require_found(names: Sequence[str], found: set[str], where: str) -> None:
    if lost := [name for name in names if name not in found]:
        raise FileNotFoundError(
            f"{len(lost):,} of the {len(names):,} labelled recordings cannot be found {where}, such as "
            f"{lost[0]}. Give the folder that holds them all as audio=, or --audio."
        )


def _open(source: Source) -> Annotations | Review:
    if isinstance(source, Annotations | Review):
        return source
    if isinstance(source, pd.DataFrame):
        return read_annotations(source)
    path = Path(source).expanduser()
    return load_review(path) if (path / MANIFEST).is_file() else read_annotations(path)


def _from_review(review: Review, species: str, audio: str | PathLike[str] | None) -> pd.DataFrame:
    clips = review.clips()
    clips = clips[(clips["species"] == species) & (clips["label"] != "")]
    if clips.empty or np.isnan(review.window):
        raise ValueError(f"The review has no answered clip of {species!r} with a start and an end.")
    found = locate_recordings(review, audio)
    _require_found(clips["file"].unique().tolist(), set(found), "for this review")
    column = next((name for name in ("deployment", "site") if name in review.blocks), None)
    return clips.assign(
        path=[_identity(found[file]) for file in clips["file"]],
        kind=clips["label"],
        weight=(1 / clips["inclusion"]).fillna(0),
        site=review.blocks[column].astype(str).to_numpy()[clips["block"]] if column else "",
    )


def _from_annotations(
    annotations: Annotations, labels: tuple[str, ...], species: str | None, negatives: tuple[str, ...]
) -> pd.DataFrame:
    rows = annotations.calls
    spelled = rows["species"].map(folded)
    for name in negatives:
        if not (spelled == folded(name)).any() or folded(name) in map(folded, labels):
            raise ValueError(
                f"negatives must name labels that are not calls, from {list(annotations.species)}; "
                f"got {name!r}."
            )
    negative = spelled.isin([folded(name) for name in negatives])
    rest = replace(annotations, calls=rows[~negative])
    kinds = set(spelled[~negative])
    if not labels and species is None and len(kinds) > 1:
        raise ValueError(
            f"The annotations have several labels: {', '.join(rest.species[:60])}. Say which are the call "
            "with labels=, and which are certainly not with negatives=."
        )
    wanted = labels or ("all" if species is None or kinds <= {""} else species)
    return pd.concat([calls_of(rest, wanted).assign(kind="call"), rows[negative].assign(kind="no")])


def _read_audits(audited: Table) -> Annotations:
    names = ["file", "start", "end"]
    table = audited if isinstance(audited, pd.DataFrame) else read_table(audited, expect=names)
    if list(table.columns) == ["file"]:
        return _whole(table["file"].astype(str).unique().tolist())
    return read_annotations(audited)


def _whole(files: Sequence[str]) -> Annotations:
    spans = pd.DataFrame({"file": list(files)}, dtype=str).assign(start=0.0, end=np.inf)
    return Annotations(spans, tuple(files))
