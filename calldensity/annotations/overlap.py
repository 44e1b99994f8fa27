"""Turn annotations into window labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calldensity.annotations.reading import Annotations
from calldensity.arrays import Bools, Ints
from calldensity.review.options import Names, as_names
from calldensity.scores import folded
from calldensity.scores.paths import match_files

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
    """The scored file of each annotated recording that has one, by the rules of `match_files`."""
    places = match_files(annotated, scored).tolist()
    return {name: scored[at] for name, at in zip(annotated, places, strict=True) if at >= 0}
