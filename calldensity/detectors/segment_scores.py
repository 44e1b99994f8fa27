"""Scores for long segments, pooled from those of short windows."""

from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

# HARP records closer than this are one stretch of audio.
_GAP_S = 0.5
_ROUNDING_S = 1e-3


def pool_segments(
    windows: "pd.DataFrame", length: float = 75.0, *, pooling: Literal["mean", "max"] = "mean"
) -> "pd.DataFrame":
    """Pool window scores into segment scores, as Allen et al. 2021 did.

    A window belongs to the segment that holds its centre. Segments start afresh with each file, and after
    each duty-cycle gap that the ``time`` column shows.

    Parameters
    ----------
    windows
        Every window's ``file``, ``start``, ``end`` and ``score``, as from `calldensity.detectors.run`.
        Other columns keep their first value in each segment.
    length
        A segment's seconds.

    Examples
    --------
    >>> import pandas as pd
    >>> windows = pd.DataFrame({"file": "a", "start": [0, 5, 10], "end": [5, 10, 15], "score": [1, 3, 7]})
    >>> pool_segments(windows, 10).to_numpy().tolist()
    [['a', 0.0, 10.0, 2.0], ['a', 10.0, 15.0, 7.0]]
    """
    import pandas as pd  # not at the top: worker processes import this package, and never need it

    if pooling not in ("mean", "max"):
        raise ValueError(f"pooling must be 'mean' or 'max', not {pooling!r}.")
    needed = ["file", "start", "end", "score"]
    if not set(needed) <= set(windows) or windows.empty or windows[needed].isna().any(axis=None):
        raise ValueError(f"Pooling needs windows that all have {', '.join(needed)}.")
    if not length + _ROUNDING_S >= (longest := (windows["end"] - windows["start"]).max()):
        raise ValueError(f"length must be at least that of a window, {longest:g} s, not {length!r}.")

    keys = [name for name in ("file", "species") if name in windows]
    rows = windows.drop(columns="label", errors="ignore").sort_values([*keys, "start"], ignore_index=True)
    fresh = (rows[keys] != rows[keys].shift()).any(axis="columns")
    if "time" in rows:
        rows["time"] = pd.to_datetime(rows["time"])
        fresh |= (rows["time"].diff().dt.total_seconds() - rows["start"].diff()).abs() >= _GAP_S
    if (hole := ~fresh & (rows["start"] > rows["end"].shift() + _ROUNDING_S)).any():
        file, start = rows.loc[hole, ["file", "start"]].iloc[0]
        raise ValueError(
            f"Windows are missing from {file} before {start:g} s. Pooling needs every window's score, so "
            "run the classifier with no cut-off."
        )

    stretch = fresh.cumsum()
    origin, stop = (
        rows["start"].groupby(stretch).transform("min"),
        rows["end"].groupby(stretch).transform("max"),
    )
    start = origin + length * (((rows["start"] + rows["end"]) / 2 - origin) // length)
    if "time" in rows:
        rows["time"] += pd.to_timedelta((start - rows["start"]).round(6), unit="s")
    rows["start"], rows["end"] = start, np.minimum(start + length, stop)
    first = fresh | (start != start.shift())
    rows["score"] = rows["score"].groupby(first.cumsum()).transform(pooling)
    segments = rows[first].reset_index(drop=True)
    window = min(float(length), round(float((segments["end"] - segments["start"]).max()), 8))
    # These attributes tell `read_scores` that no window is missing.
    whole = windows.attrs.get("rows") == len(windows)
    segments.attrs = windows.attrs | {"rows": len(segments), "window": window, "hop": window} if whole else {}
    return segments
