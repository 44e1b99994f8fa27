"""The table of clips, and their ids."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Ints
from calldensity.choices import check_whole

MAX_CLIPS = 500_000
# A listener needs a few clips to tune in to a species.
_CLIPS_A_TURN, _LEAST_TURNS = 10, 4
# No digits or vowels: a spreadsheet can read no number, date or word into an id.
_LETTERS = "bcdfghjklmnpqrstvwxz"
CLIP_ID = re.compile("-".join([f"[{_LETTERS}]{{4}}"] * 3))
_PAIRS = [first + second for first in _LETTERS for second in _LETTERS]
_PLACES = [400**place for place in range(6)]


def clip_id(species: str, file: str, start: float) -> str:
    """An id that depends on the window alone, so it says nothing of the score or the order of drawing."""
    number = int.from_bytes(hashlib.blake2b(f"{species}\0{file}\0{start:.4f}".encode()).digest()[:8])
    a, b, c, d, e, f = (_PAIRS[number // place % 400] for place in _PLACES)
    return f"{a}{b}-{c}{d}-{e}{f}"


def review_key(clips: pd.DataFrame) -> str:
    """Tells a review from any other by its first random clips, which no later round changes."""
    first = clips[clips["random"] & (clips["round"] == 1)].sort_values("clip")
    return clip_id("".join(first["clip"]), "".join(map("{:.6g}".format, first["score"])), 0)[:9]


def clip_table(species: str, block: Ints, windows: pd.DataFrame, *, round: int, random: bool) -> pd.DataFrame:
    """Clips from windows with `file`, `start`, `end` and `score`. Rounds count from 1."""
    files, starts = windows["file"].tolist(), windows["start"].to_numpy(np.float64)
    return pd.DataFrame(
        {
            "clip": [clip_id(species, file, start) for file, start in zip(files, starts, strict=True)],
            "species": species,
            "file": files,
            "start": starts,
            "end": windows["end"].to_numpy(np.float64),
            "score": windows["score"].to_numpy(np.float64),
            "block": block,
            "round": round,
            "random": random,
        }
    )


def no_clips() -> pd.DataFrame:
    windows = pd.DataFrame(columns=["file", "start", "end", "score"])
    return clip_table("", np.empty(0, np.int64), windows, round=0, random=False)


def stack_clips(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join rounds, species by species. A picked clip that a later draw lands on joins the random sample."""
    if len(parts) == 1:
        return parts[0].reset_index(drop=True)
    clips = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    drawn = clips.loc[clips["random"], "clip"]
    clips = clips[(clips["random"] | ~clips["clip"].isin(drawn)) & ~clips.duplicated(["clip", "random"])]
    return clips.sort_values("species", kind="stable", ignore_index=True)


def listening_order(clips: pd.DataFrame) -> Ints:
    """The places of the clips, in the order in which the listening page asks about them.

    Within a round the species take turns, each with the same share of its clips, so that all are equally
    far along wherever the listener stops. A species' own clips keep their random order. A window that
    is asked about several species comes up once, with all its rows, and such windows take a turn too.
    """
    if clips.empty:
        return np.empty(0, np.int64)
    window = clips.groupby(["file", "start"], sort=False).ngroup().to_numpy()
    round = clips["round"].to_numpy()
    _, first, asking, rows = np.unique(
        window * (round.max() + 1) + round, return_index=True, return_inverse=True, return_counts=True
    )
    several, round = rows > 1, round[first]
    kind = np.where(several, -1, pd.factorize(clips["species"])[0][first])
    # An id is a hash, so it shuffles windows that no one species' order could.
    shuffled = np.where(several, pd.factorize(clips["clip"].to_numpy()[first], sort=True)[0], first)
    own = pd.Series(shuffled).groupby([round, kind])
    rank, size = own.rank().to_numpy() - 1, own.transform("size").to_numpy()
    usual = pd.Series(1 / size).groupby(round).transform("mean").to_numpy() ** -1
    turns = np.maximum(np.ceil(usual / _CLIPS_A_TURN), _LEAST_TURNS)
    place = np.argsort(np.lexsort((rank, kind, rank * turns // size, round)))[asking]
    return np.lexsort((place, pd.Series(place).groupby(window).transform("min").to_numpy()))


def check_budget(n: int, species: int, name: str = "n") -> None:
    check_whole(1, np.inf, **{name: n})
    if n * species > MAX_CLIPS:
        raise ValueError(
            f"{n * species:,} clips are more than the {MAX_CLIPS:,} that one draw can hold. "
            f"Lower {name}, or name fewer species."
        )


def require_times(window: float) -> None:
    if np.isnan(window):
        raise ValueError(
            "These clips cannot be cut from audio, because their scores did not say how long a window is. "
            f"Read the scores with file, start and end columns, or with {option('window')}, and draw again."
        )
