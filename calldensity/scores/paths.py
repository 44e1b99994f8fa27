"""Match file names across systems, slashes and moved folders, without ever confusing two recordings."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from calldensity.arrays import Ints
from calldensity.scores.options import SharedNameError

_EXTENSION = re.compile(r"\.(wav|flac|ogg|oga|opus|mp3|aiff?|rf64|m4a|aac|wma|w4v|wac)$")

Parts = tuple[str, ...]


def _parts(name: str, *, extension: bool = False) -> Parts:
    folded = unicodedata.normalize("NFC", name.strip()).casefold().replace("\\", "/")
    parts = (folded if extension else _EXTENSION.sub("", folded)).split("/")
    return tuple(part for part in parts if part not in ("", "."))


def match_files(names: Sequence[str], known: Sequence[str]) -> Ints:
    """The place in `known` of each name's recording, or -1.

    Slashes, letter case and the audio extension may differ, and either path may be the end of the other.
    Paths that differ in their first folders match only if all the names agree on that one move.

    >>> match_files([r"E:\\audio\\a\\x.WAV", r"E:\\audio/b\\x.WAV"], ["/data/b/x.wav", "/data/a/x.wav"])
    array([1, 0])
    """
    found = np.array(pd.Index(known).get_indexer(pd.Index(names)), np.int64)
    missing = np.flatnonzero(found < 0).tolist()
    if not missing:
        return found
    theirs = [_parts(name) for name in known]
    ours = {at: _parts(names[at]) for at in missing}
    moves: dict[int, tuple[Parts, Parts]] = {}
    for at, (depth, candidates) in _longest_endings(ours, theirs).items():
        if len(candidates) > 1:
            candidates = _break_tie(names[at], depth, candidates, known, theirs)
        if len(candidates) > 1 and depth == len(ours[at]):
            raise SharedNameError(
                f"{names[at]!r} could be any of {len(candidates):,} recordings, such as "
                f"{known[candidates[0]]!r} and {known[candidates[1]]!r}. Give it with its folder."
            )
        if len(candidates) == 1:
            found[at] = candidates[0]
            moves[at] = (ours[at][:-depth], theirs[candidates[0]][:-depth])
    tally = Counter(moves.values())
    tally[(), ()] += len(names) - len(missing)
    usual = max(tally, key=lambda move: (tally[move], move))
    for at, move in moves.items():
        if all(move) and move != usual:
            found[at] = -1
    return found


def _longest_endings(ours: dict[int, Parts], theirs: list[Parts]) -> dict[int, tuple[int, list[int]]]:
    """For each of ours, the most trailing parts that it shares with any of theirs, and with which."""
    best = {}
    alive, depth = list(range(len(theirs))), 1
    while ours:
        endings = defaultdict(list)
        for at in alive:
            endings[theirs[at][-depth:]].append(at)
        ours = {at: parts for at, parts in ours.items() if len(parts) >= depth and parts[-depth:] in endings}
        best.update({at: (depth, endings[parts[-depth:]]) for at, parts in ours.items()})
        wanted = {parts[-depth:] for parts in ours.values()}
        alive = [at for ending in wanted for at in endings[ending] if len(theirs[at]) > depth]
        depth += 1
    return best


def _break_tie(
    name: str, depth: int, tied: list[int], known: Sequence[str], theirs: list[Parts]
) -> list[int]:
    """Prefer the same extension, then a path that the name's own folders account for in full."""
    last = _parts(name, extension=True)[-1]
    tied = [at for at in tied if _parts(known[at], extension=True)[-1] == last] or tied
    whole = [at for at in tied if len(theirs[at]) == depth]
    return whole if whole and len(_parts(name)) > depth else tied
