"""What is known about some audio: labels from tables and reviews, their recordings and deployments."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.annotations import Annotations, calls_of, read_annotations, read_file_table
from calldensity.audio import find_audio
from calldensity.choices import Names, as_names
from calldensity.review import Review, load_review
from calldensity.review.options import species_in
from calldensity.review.origin import locate_recordings
from calldensity.review.storage import MANIFEST
from calldensity.scores import folded
from calldensity.scores.paths import match_files
from calldensity.tables import name_rows, to_numbers

_TAIL_BYTES = 4096


class LabelledAudio:
    """Gives each recording one path, however many tables and links lead to it."""

    def __init__(self, audio: str | os.PathLike[str] | None) -> None:
        self.audio = audio
        self._paths: dict[Path, str] = {}

    @cached_property
    def _listing(self) -> tuple[list[Path], Path]:
        if self.audio is None:
            raise ValueError(f"Annotations need their recordings. Give the folder as {option('audio')}.")
        root = Path(self.audio).expanduser().absolute()
        return find_audio(root), root

    def of_annotations(self, table: Annotations) -> Annotations:
        """The table, with paths for names."""
        found = self._kept(table.recordings, match_paths(table.recordings, *self._listing), _BY_NAME)
        return Annotations(table.calls.assign(file=table.calls["file"].map(found)), tuple(found.values()))

    def of_review(self, review: Review, files: Sequence[str]) -> dict[str, str]:
        return self._kept(files, locate_recordings(review, self.audio), "")

    def sites(self, reviews: Sequence[Review]) -> dict[str, str]:
        """The deployment or site of each recording that a review's scores cover, with a clip or without."""
        paths = list(map(Path, self._paths.values()))
        sites: dict[str, str] = {}
        for review in reviews:
            if column := next((name for name in ("deployment", "site") if name in review.blocks), None):
                named = review.blocks[["file", column]].dropna().astype(str).drop_duplicates("file")
                found = match_paths(named["file"].tolist(), paths, common_folder(paths), skip_shared=True)
                located = locate_recordings(review, self.audio)
                found |= {file: Path(self._paths.get(path.resolve(), path)) for file, path in located.items()}
                sites |= {str(found[file]): site for file, site in named.to_numpy() if file in found}
        return {path: sites[path] for path in self._paths.values() if path in sites}

    def _kept(self, names: Collection[str], found: dict[str, Path], hint: str) -> dict[str, str]:
        if lost := [name for name in names if name not in found]:
            raise FileNotFoundError(
                f"{len(lost):,} of the {len(names):,} labelled recordings cannot be found, such as "
                f"{lost[0]}. Give the folder that holds them all as {option('audio')}.{hint}"
            )
        return {name: self._paths.setdefault(found[name].resolve(), str(found[name])) for name in names}


_BY_NAME = (
    " A table with no file column (Raven's Begin File) must be named after its recording, as "
    "dawn.Table.1.selections.txt is after dawn.wav."
)


def common_folder(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def match_paths(
    names: Sequence[str], paths: Sequence[Path], root: Path, *, skip_shared: bool = False
) -> dict[str, Path]:
    """The path, under `root`, of each name that has one."""
    known = [str(path.relative_to(root)) for path in paths]
    places = match_files(names, known, root=str(root), skip_shared=skip_shared).tolist()
    return {name: paths[at] for name, at in zip(names, places, strict=True) if at >= 0}


def fingerprint(path: str) -> str:
    """Tells a recording from its namesakes, wherever it has moved."""
    size = Path(path).stat().st_size
    with Path(path).open("rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        return hashlib.sha256(f"{Path(path).name} {size}".encode() + file.read()).hexdigest()[:12]


TableSource: TypeAlias = pd.DataFrame | str | PathLike[str]
LabelSource: TypeAlias = TableSource | Annotations | Review


@dataclass(frozen=True, eq=False)
class KnownSpans:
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
    sources: Sequence[LabelSource],
    audio: str | PathLike[str] | None = None,
    species: str | None = None,
    labels: Names = None,
    negatives: Names = None,
    audited: bool | TableSource = False,
    columns: Mapping[str, str] | None = None,
) -> KnownSpans:
    opened = [_open(source, columns) for source in sources]
    tables = [source for source in opened if isinstance(source, Annotations)]
    reviews = [source for source in opened if isinstance(source, Review)]
    if not opened:
        raise ValueError("Give annotations or a review to learn from.")
    if not tables and (audited is not False or labels or negatives):
        raise ValueError("audited, labels and negatives describe annotation tables, and none was given.")
    recordings, name, parts = LabelledAudio(audio), species, []
    # Tables first, so that a recording keeps the path by which `audio` reaches it.
    tables = [recordings.of_annotations(table) for table in tables]
    for review in reviews:
        chosen = species_in(review, name)
        if len(chosen) > 1:
            raise ValueError(
                f"The review holds {chosen}. A model learns one: name it with {option('species')}."
            )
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
    return KnownSpans(name or "call", spans, recordings.sites(reviews))


def _open(source: LabelSource, columns: Mapping[str, str] | None) -> Annotations | Review:
    if isinstance(source, Annotations | Review):
        return source
    if isinstance(source, pd.DataFrame):
        return read_annotations(source, columns=columns)
    path = Path(source).expanduser()
    return load_review(path) if (path / MANIFEST).is_file() else read_annotations(path, columns=columns)


def _from_review(review: Review, species: str, recordings: LabelledAudio) -> pd.DataFrame:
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
            f"with {option('labels')}, and which are certainly not with {option('negatives')}."
        )
    calls = calls_of(rest, labels or ("all" if species is None or kinds <= {""} else species))
    kind = np.where(negative | (negatives == ("rest",)), "no", "unsure")
    return rows.assign(kind=np.where(rows.index.isin(calls.index), "call", kind))


def _audits(annotations: Annotations, audited: bool | TableSource, recordings: LabelledAudio) -> pd.DataFrame:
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


HELD_OUT_SHARE = 0.2
# HARP, Song Meter and Swift put a name before the date and time, and SoundTrap its serial number.
_RECORDER = re.compile(r"(.+?)[_.-](?:\d{2})?\d{6}[_T-]?\d{6}(?:\D|$)")


def deployments_of(labels: KnownSpans, table: TableSource | None = None) -> dict[str, str]:
    """Each path's deployment: from a table, a review's sites, the recorder in its name, or its top folder."""
    paths = list(map(Path, labels.spans["path"].unique()))
    names = _guessed(paths, labels.sites) if table is None else _from_table(paths, table)
    spelling = {folded(name): name for name in sorted(names.values(), reverse=True)}
    return {path: spelling[folded(name)] for path, name in names.items()}


def _guessed(paths: list[Path], sites: dict[str, str]) -> dict[str, str]:
    root, guesses = common_folder(paths), {}
    sites_of: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        recorder, folders = _RECORDER.match(path.name), path.relative_to(root).parts[:-1]
        guess = guesses[str(path)] = recorder[1] if recorder else (folders or (root.name,))[0]
        sites_of[guess] |= {sites[str(path)]} if str(path) in sites else set()
    # A recording that no review covers joins the site of those that it was made with.
    for file, guess in guesses.items():
        if file not in sites and len(sites_of[guess]) > 1:
            raise ValueError(
                f"{file} could be from any of {sorted(sites_of[guess])[:10]}. Give a table of file and "
                f"deployment as {option('deployments')}."
            )
    return {file: min(sites_of[guess], default=guess) for file, guess in guesses.items()} | sites


def _from_table(paths: list[Path], table: TableSource) -> dict[str, str]:
    rows = read_file_table(table, "deployments")
    rows = rows if "deployment" in rows else rows.rename(columns={"site": "deployment"})
    if "deployment" not in rows:
        raise ValueError("deployments needs a column named deployment, or site.")
    rows = rows.loc[rows["deployment"] != "", ["file", "deployment"]]
    rows = rows[~rows.assign(deployment=rows["deployment"].map(folded)).duplicated()]
    if (twice := rows["file"].duplicated()).any():
        raise ValueError(f"deployments puts {rows['file'][twice].iloc[0]} in more than one deployment.")
    matched = match_paths(rows["file"].tolist(), paths, common_folder(paths))
    found = {matched[file]: name for file, name in rows.to_numpy() if file in matched}
    if lost := [path for path in paths if path not in found]:
        raise ValueError(f"deployments has no deployment for {len(lost):,} recordings, such as {lost[0]}.")
    return {str(path): name for path, name in found.items()}


def hold_out(
    windows: pd.DataFrame,
    judged: pd.DataFrame,
    validation: Names,
    seen: Collection[str],
    rng: np.random.Generator,
) -> list[str]:
    """The deployments to validate on. `seen` are those that the starting model has already learnt from.

    By default they hold about a fifth of the `windows`, never most of the calls or of the non-calls, and
    both classes among those that can be `judged`.
    """
    names = sorted(set(windows["deployment"]))
    if validation is not None:
        spelling = {folded(name): name for name in names}
        for name in as_names(validation):
            if folded(name) not in spelling:
                raise ValueError(f"There is no deployment {name!r} to validate on. There are {names[:60]}.")
            if spelling[folded(name)] in seen:
                raise ValueError(f"The starting model was trained on {name!r}, which cannot validate it.")
        return sorted({spelling[folded(name)] for name in as_names(validation)})

    def count(rows: pd.DataFrame) -> pd.DataFrame:
        table = pd.crosstab(rows["deployment"], rows["call"])
        return table.reindex(index=names, columns=[False, True], fill_value=0)

    size, usable = count(windows), count(judged)
    held: list[str] = []
    for name in rng.permutation(names).tolist():
        lacking = usable.loc[held].sum() == 0
        wanted = lacking if lacking.any() else size.loc[held].sum() < HELD_OUT_SHARE * size.sum()
        fits = (size.loc[[*held, name]].sum() <= size.sum() / 2).all()
        if name not in seen and fits and usable.loc[name][wanted].any():
            held.append(name)
    return sorted(held) if usable.loc[held].sum().all() else []
