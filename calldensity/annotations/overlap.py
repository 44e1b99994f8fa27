"""Turn annotations into window labels."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
import pandas as pd

from calldensity.annotations.reading import Annotations
from calldensity.arrays import Bools, Ints
from calldensity.review.options import Names, as_names

_AUDIO_ENDING = re.compile(r"(\.x)?\.(wav|flac|mp3|ogg|opus|m4a|aiff?|w4v|w64)$")
_TICKS_A_SECOND = 10_000


def overlaps(windows: pd.DataFrame, calls: pd.DataFrame) -> Bools:
    """Whether any part of a call lies inside each window. Both tables have `file`, `start` and `end`.

    A call that only touches a window's edge is outside it. One of no length is in the window it starts in.

    >>> windows = pd.DataFrame({"file": "a", "start": [0, 5, 10], "end": [5, 10, 15]})
    >>> overlaps(windows, pd.DataFrame({"file": "a", "start": [3, 10], "end": [5, 10]}))
    array([ True, False,  True])
    """
    codes, files = pd.factorize(windows["file"])
    file = pd.Index(files.astype(str)).get_indexer(pd.Index(calls["file"].astype(str)))
    starts = _ticks(file, calls["start"])
    ends = np.maximum(_ticks(file, calls["end"]), starts + 1)
    begun = np.searchsorted(np.sort(starts), _ticks(codes, windows["end"]))
    over = np.searchsorted(np.sort(ends), _ticks(codes, windows["start"]), side="right")
    return begun > over


def _ticks(file: Ints, seconds: "pd.Series[float]") -> Ints:
    """All recordings on one axis, far apart."""
    return file.astype(np.int64) * 2**40 + np.round(seconds.to_numpy(float) * _TICKS_A_SECOND).astype(
        np.int64
    )


def folded(name: str) -> str:
    """One spelling for names that differ only in case, in how accents are stored, or by a full stop."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def calls_of(annotations: Annotations, labels: Names) -> pd.DataFrame:
    """The annotations of some species, in any letter case, or "all" of them."""
    calls, wanted = annotations.calls, as_names(labels)
    if wanted == ("all",):
        return calls
    if (blank := calls["species"] == "").any():
        raise ValueError(
            f"{blank.sum():,} annotations name no species, the first in {calls['file'][blank].iloc[0]}. Fill "
            "them in, name their column with columns={'species': 'its name'}, or count every annotation as a "
            "call with labels='all'."
        )
    species = calls["species"].map(folded)
    for name in wanted:
        if not (species == folded(name)).any():
            raise ValueError(
                f"No annotation is of {name!r}. Say which of these stand for it, with labels=: "
                f"{', '.join(annotations.species[:60])}."
            )
    return calls[species.isin([folded(name) for name in wanted])]


def match_recordings(annotated: Sequence[str], scored: Sequence[str]) -> dict[str, str]:
    """The scored file of each annotated recording that has one: by name, and by folder where names repeat."""
    theirs, ours = ({name: _parts(name) for name in names} for names in (annotated, scored))
    by_name = defaultdict(list)
    for file, parts in ours.items():
        by_name[parts[0]].append(file)
    shared = _folders(theirs.values()) & _folders(ours.values())
    depths = {
        (parts, file): len(
            list(takewhile(lambda pair: pair[0] == pair[1], zip(parts, ours[file], strict=False)))
        )
        for parts in set(theirs.values())
        for file in by_name[parts[0]]
        # Where both sides know both folders, they are places, and a namesake in the other is no match.
        if len({*parts[1:2], *ours[file][1:2]} & shared) < 2
    }
    best: Counter[object] = Counter()
    for pair, depth in depths.items():
        for side in pair:
            best[side] = max(best[side], depth)
    pairs = sorted(pair for pair, depth in depths.items() if depth == best[pair[0]] == best[pair[1]])
    uses = Counter(side for pair in pairs for side in pair)
    if torn := [file for parts, file in pairs if uses[parts] > 1 or uses[file] > 1]:
        raise ValueError(
            f"Several recordings share the name of {torn[0]}, and the folders do not say which annotations "
            "belong to which. Put the tables in folders named like those of the audio."
        )
    matched = dict(pairs)
    return {name: matched[parts] for name, parts in theirs.items() if parts in matched}


def _parts(path: str) -> tuple[str, ...]:
    """The name without its audio ending, then the folders from the innermost."""
    return tuple(reversed(re.split(r"[/\\]+", _AUDIO_ENDING.sub("", folded(path)))))


def _folders(paths: Iterable[tuple[str, ...]]) -> set[str]:
    return {folder for parts in paths for folder in parts[1:2]}
