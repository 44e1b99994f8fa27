"""Match file names across systems, slashes and moved folders, without ever confusing two recordings."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from calldensity.arrays import Ints
from calldensity.choices import AUDIO_TYPES
from calldensity.scores.options import SharedNameError
from calldensity.scores.times import name_walls, path_part
from calldensity.tables.cells import tidy

_EXTENSION = re.compile(rf"(\.x|(\.x)?({'|'.join(map(re.escape, AUDIO_TYPES))}))$")
_STAMP = r"(?:\d{6,8}[_T$ -]?\d{6}|\d{4}-\d\d-\d\d_?T\d\d-\d\d-\d\d)"
# What tools put behind a recording's name in that of its results.
_RESULT = re.compile(
    r"(?i)((\.(birdnet|hawkears))?(\.table\.\d+)?(\.selections?(\.table)?)?|\.birdnet\.results(\.r|\.kaleidoscope)?|_hawkears)"
    r"(\.(txt|csv|tsv|xlsx|parquet|npy)(\.gz)?)?$"
)
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")

Parts = tuple[str, ...]


class _Path(NamedTuple):
    parts: Parts
    """The folders and the bare name, in letters that every system spells alike."""
    given: int
    """How many of the parts were written, and not taken from a root."""
    extension: str
    absolute: bool


class _Pair(NamedTuple):
    name: int
    file: int
    depth: int
    """How many trailing parts the two share."""


def is_absolute(name: str) -> bool:
    """On any system, since scores are often made on another."""
    return bool(_ABSOLUTE.match(name))


def short_name(name: str) -> str:
    """A file or folder as a shared note may name it: without the folders of the user's computer."""
    return "/".join(name.replace("\\", "/").split("/")[-1 if is_absolute(name) else -2 :])


def named_after(result: str) -> str:
    """The recording that a file of results or annotations is named after.

    >>> named_after("bog/dawn.Table.1.selections.txt")
    'bog/dawn'
    """
    return _RESULT.sub("", result, count=1)


def site_key(name: str) -> str:
    """One spelling of a site or serial number, whose zeros a spreadsheet drops."""
    return re.sub(r"^0+(?=\d+$)", "", tidy(name).casefold())


def folders_of(files: Any) -> "pd.Series[str]":
    codes, folders = path_part(files, "folder")
    return folders.take(codes).reset_index(drop=True)


def recorders_of(files: "pd.Series[str]") -> "pd.Series[str]":
    """What stays the same in the paths of one recorder: its folder, and all before the time in a name.

    >>> recorders_of(pd.Series(["a/2023-05-18/S4_20230518_040000.wav", "b/7.wav"])).tolist()
    ['a/S4', 'b']
    """
    (folder, folders), (name, names) = path_part(files, "folder"), path_part(files, "name")
    above = (folders + "/").str.replace(r"(^|/)\d{4}[-_]?\d\d[-_]?\d\d/", r"\1", regex=True)
    before = names.str.replace(rf"{_STAMP}.*", "", regex=True)
    prefix = before.where(before != names, "").take(name).set_axis(files.index)
    return (above.take(folder).set_axis(files.index) + prefix).str.strip("/_.- ")


def match_files(
    names: Sequence[str], known: Sequence[str], *, root: str = "", skip_shared: bool = False
) -> Ints:
    """The place in `known` of each name's recording, or -1.

    Slashes, letter case and the audio extension may differ, a result file stands for its recording, and
    either path may be the end of the other. Two absolute paths also match if the whole collection has moved,
    with its folders. A name that fits several recordings equally well is an error, and so is a recording
    that fits several names, or -1 with `skip_shared`. `known` is relative to the folder `root`, whose own
    name may tell two sites apart.

    >>> match_files([r"E:\\audio\\a\\x.WAV", r"E:\\audio/b\\x.WAV"], ["/data/b/x.wav", "/data/a/x.wav"])
    array([1, 0])
    """
    place = dict(zip(known, range(len(known)), strict=True))
    exact = np.array([place.get(name, -1) for name in names], np.int64)
    if (exact >= 0).all():
        return exact
    above = _path(f"{root}/name").parts[:-1]
    ours, theirs = [_path(name) for name in names], [_path(name, above) for name in known]
    pairs, shared = [], []
    for at, (depth, files) in _longest_endings(exact, ours, theirs).items():
        first, *others = _closest_files(ours[at], depth, files, theirs) if files[1:] else files
        if not others:
            pairs.append(_Pair(at, first, depth))
        elif depth == ours[at].given:
            shared.append(
                f"{names[at]!r} could be any of {len(others) + 1:,} recordings, such as "
                f"{known[first]!r} and {known[others[0]]!r}."
            )
    claims = defaultdict(list)
    for pair in _without_namesakes(pairs, ours, theirs):
        claims[pair.file].append(pair)
    found = np.full(len(names), -1)
    for file, rivals in claims.items():
        if len(rivals) == 1:
            found[rivals[0].name] = file
            continue
        closest = _closest_names(theirs[file], rivals, ours)
        one, *more = {ours[at].parts: names[at] for at in closest}.values()
        if more:
            shared.append(f"{one!r} and {more[0]!r} both match the recording {known[file]!r}.")
        else:
            found[closest] = file
    if shared and not skip_shared:
        raise SharedNameError(f"{shared[0]} Where recordings share the name, give each with its folder.")
    return found


def match_near(names: Sequence[str], known: Sequence[str], found: Ints, root: str = "") -> Ints:
    """`found`, with more names matched to a recording that differs only by starting a little early or late.

    That is for names which a deployment sheet implies. A little is under half the step between recordings.

    >>> names = ["a/20230518_040000.WAV", "a/20230518_040500.WAV"]
    >>> match_near(names, ["b/20230518_040001.WAV", "a/20230518_040502.WAV"], np.array([-1, -1]))
    array([-1,  1])
    """

    def stamped(files: Sequence[str]) -> pd.DataFrame:
        paths = pd.Series(files, dtype=str)
        series = paths.str.replace(rf"{_STAMP}(?=[^/\\]*$)", "#", regex=True)
        table = pd.DataFrame({"series": series, "time": name_walls(paths), "at": paths.index})
        return table.dropna().sort_values("time")

    ours, theirs = stamped(names), stamped(known)
    (mine, my_series), (theirs["series"], their_series) = (
        ours["series"].factorize(),
        theirs["series"].factorize(),
    )
    ours["series"] = match_files(list(my_series), list(their_series), root=root, skip_shared=True)[mine]
    step = ours["time"].groupby(mine).diff().groupby(mine).transform("median")
    ours = ours.assign(most=(step.fillna(60) / 2).clip(upper=900))[found[ours["at"]] < 0]
    free = theirs[~theirs["at"].isin(found)].rename(columns={"at": "file"})
    pairs = pd.merge_asof(ours, free.assign(true=free["time"]), on="time", by="series", direction="nearest")
    pairs = pairs[(pairs["true"] - pairs["time"]).abs() < pairs["most"]]
    pairs, found = pairs.drop_duplicates("file", keep=False), found.copy()
    found[pairs["at"]] = pairs["file"]
    return found


def _path(name: str, above: Parts = ()) -> _Path:
    folded = unicodedata.normalize("NFC", name.strip()).casefold().replace("\\", "/")
    *folders, last = [part for part in folded.split("/") if part not in ("", ".")] or [""]
    stem = _EXTENSION.sub("", last)
    if "." in stem or stem.endswith("_hawkears"):
        stem = _EXTENSION.sub("", last := named_after(last))
    return _Path((*above, *folders, stem), len(folders) + 1, last[len(stem) :], is_absolute(folded))


def _longest_endings(exact: Ints, ours: list[_Path], theirs: list[_Path]) -> dict[int, tuple[int, list[int]]]:
    """For each of ours, the most trailing parts that it shares with any of theirs, and with which."""
    best = {at: (ours[at].given, [file]) for at, file in enumerate(exact.tolist()) if file >= 0}
    left = {at: ours[at].parts for at in np.flatnonzero(exact < 0).tolist()}
    alive, depth = list(range(len(theirs))), 1
    while left:
        endings = defaultdict(list)
        for file in alive:
            endings[theirs[file].parts[-depth:]].append(file)
        left = {at: parts for at, parts in left.items() if len(parts) >= depth and parts[-depth:] in endings}
        best |= {at: (depth, endings[parts[-depth:]]) for at, parts in left.items()}
        wanted = {parts[-depth:] for parts in left.values()}
        alive = [file for ending in wanted for file in endings[ending] if len(theirs[file].parts) > depth]
        depth += 1
    return best


def _closest_files(name: _Path, depth: int, tied: list[int], theirs: list[_Path]) -> list[int]:
    """Prefer the same extension, then a path that the name's own folders account for in full."""
    tied = [at for at in tied if theirs[at].extension == name.extension] or tied
    whole = [at for at in tied if theirs[at].given <= depth]
    return whole if whole and name.given > depth else tied


def _closest_names(file: _Path, rivals: list[_Pair], ours: list[_Path]) -> list[int]:
    """Prefer the longest shared ending, then the same extension, then a name with nothing left over."""
    ranks = {
        at: (depth, ours[at].extension == file.extension, ours[at].given == depth) for at, _, depth in rivals
    }
    best = max(ranks.values())
    return [at for at, rank in ranks.items() if rank == best]


def _without_namesakes(pairs: list[_Pair], ours: list[_Path], theirs: list[_Path]) -> Iterator[_Pair]:
    """Recorders on one schedule write the same names at every site, so folders that differ matter."""
    folders = {path.parts[-2] for path in ours if path.given > 1}
    tops = _top(ours), _top(theirs)
    moves = defaultdict(list)
    for pair in pairs:
        name, file = ours[pair.name], theirs[pair.file]
        old, new = name.parts[: -pair.depth], file.parts[: -pair.depth]
        if pair.depth >= min(name.given, file.given):
            # The root may itself be the folder of another site.
            if not (pair.depth == 1 and old and new and new[-1] in folders):
                yield pair
        elif name.absolute and file.absolute:
            moves[old, new].append(pair)
    for move, moved in moves.items():
        if any(pair.depth > 1 for pair in moved) and _is_move(*move, *tops):
            yield from moved


def _top(paths: list[_Path]) -> Parts:
    """The folder that holds them all."""
    levels = zip(*{path.parts[:-1] for path in paths}, strict=False)
    return tuple(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _is_move(old: Parts, new: Parts, our_top: Parts, their_top: Parts) -> bool:
    """All of ours lie under `old` and all of theirs under `new`, which are not two folders side by side."""
    side_by_side = len(old) > 1 and old[:-1] == new[:-1]
    return our_top[: len(old)] == old and their_top[: len(new)] == new and not side_by_side
