"""A round aimed at first and last dates: the windows most likely to be a season's first or last call."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calldensity.arrays import Array, Bools, Floats
from calldensity.review.clips import clip_id, clip_table
from calldensity.review.review import Review
from calldensity.review.state import Round
from calldensity.scores import Scores
from calldensity.stats.bins import cell_of
from calldensity.stats.season import quiet_month, true_shares

_CANDIDATES_A_DAY = 8
_MOST_WINDOWS = 0.25  # the share that can count as detections, where every window has a score
_BIN_SHARES = np.array([1, 0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.04])  # of the detections, above each edge
_NOTE = "A round took the days most likely to hold a season's first or last call."


def dates_round(
    review: Review,
    scores: Scores,
    n: int,
    species: Sequence[str],
    by: tuple[str, ...],
    wanted: Bools,
    rng: np.random.Generator,
    *,
    shared: bool,
) -> Review:
    """The review with n more clips for each species or, if they are `shared`, in all."""
    found = pd.concat([_candidates(review, scores, name, by) for name in species], ignore_index=True)
    found = found[wanted[found["group"]] & (found["worth"] > 0)].sort_values("worth", ascending=False)
    if found.empty:
        raise ValueError("No window is left that could move a first or last date.")
    found = found.head(n) if shared else found.groupby("species").head(n)
    clips = [
        clip_table(str(name), own["block"].to_numpy(), own, round=len(review.rounds) + 1, random=False)
        for name, own in found.sample(frac=1, random_state=rng).groupby("species")
    ]
    return review.with_round(Round("top", (*by, "date"), {}, note=_NOTE), clips, scores)


def _candidates(review: Review, scores: Scores, species: str, by: tuple[str, ...]) -> pd.DataFrame:
    """Each day's best windows, `worth` the chance of being the best call of a first or last day."""
    days = review.groups(["date"])
    day_of, dates = days.codes, pd.DatetimeIndex(days.keys["date"])
    group_of, edges = review.groups(by).codes, _edges(review, scores, species)
    shape = group_of.max() + 1, len(dates), len(edges) + 2

    def counted(block: Array, cell: Array, windows: Array | int = 1) -> Floats:
        counts = np.zeros(shape)
        np.add.at(counts, (group_of[block], day_of[block], cell), windows)
        return counts

    census, drawn = scores.count(species, edges).tocoo(), review.clips_of(species)
    windows, said = counted(census.row, census.col, census.data), drawn["label"]
    yes, no = (
        counted(heard["block"].to_numpy(), cell_of(heard["score"].to_numpy(), edges))
        for heard in (drawn[said == "yes"], drawn[said == "no"])
    )
    # Cells 0 and 1 are no detections, but a yes in them shows the season all the same.
    unheard, yes[..., 2] = (windows - yes - no)[..., 2:], yes[..., :3].sum(axis=2)
    gaps = np.diff(dates.to_numpy(), prepend=dates.to_numpy()[0]) / np.timedelta64(1, "D")
    share = true_shares(unheard, yes[..., 2:], no[..., 2:], windows.sum(axis=2), gaps)
    silent = np.where(yes[..., 2:].any(axis=2), 0, ((1 - share) ** unheard).prod(axis=2))

    # The chance of no call on any earlier day of the season's year, or on any later one.
    outermost, calls = np.zeros(shape[:2]), (share * unheard + yes[..., 2:]).sum(axis=2)
    for group, own in enumerate(silent):
        month = quiet_month(dates.day_of_year.to_numpy(), calls[group])
        year = dates.year.to_numpy() - (dates.month.to_numpy() < month)
        for season in np.split(np.arange(len(own)), np.flatnonzero(np.diff(year)) + 1):
            for order in (season, season[::-1]):
                outermost[group, order] += np.append(1, own[order].cumprod()[:-1])

    top = scores.top(species, group_of * len(dates) + day_of, _CANDIDATES_A_DAY)
    top = top[top["score"] > edges[0]].reset_index(drop=True)
    group, day = group_of[top["block"]], day_of[top["block"]]
    ids = pd.Series([clip_id(species, *at) for at in zip(top["file"], top["start"], strict=True)], dtype=str)
    true = share[group, day, cell_of(top["score"].to_numpy(), edges) - 2] * (ids.map(review.labels) != "no")
    none_better = (1 - true).groupby([group, day]).cumprod().groupby([group, day]).shift(fill_value=1)
    open_ = ~ids.isin(drawn["clip"]) & ~yes[group, day].any(axis=1)
    top["worth"] = true * none_better * outermost[group, day] * open_
    return pd.DataFrame(top.assign(species=species, group=group))


def _edges(review: Review, scores: Scores, species: str) -> Floats:
    """The lower edges of the detections' score bins."""
    values, counts = scores.tally(species)
    most = min(counts.sum(), _MOST_WINDOWS * review.censuses[species].windows.sum())
    return np.unique(
        np.append(-np.inf, values)[
            np.searchsorted(counts.cumsum(), counts.sum() - most * _BIN_SHARES, side="right")
        ]
    )
