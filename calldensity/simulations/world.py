"""A world: every window's score, with the truth that a review tries to find."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Bools, Floats, Ints
from calldensity.choices import check_within
from calldensity.scores import Groups, Scores, group_blocks, read_scores
from calldensity.stats.ranking import binned_auc

MAX_WINDOWS = 20_000_000


def check_size(windows: int) -> None:
    if windows > MAX_WINDOWS:
        raise ValueError(f"{windows:,} windows are more than the {MAX_WINDOWS:,} that a world can hold.")


WINDOW = 5.0
WINDOWS_A_FILE = 60
GENERATED = "generated calls and scores"
_HIDDEN = ["label", "look_alike"]
_PLACE = ["file", "start", "end"]


@dataclass(frozen=True, eq=False, repr=False)
class World:
    """Windows of one species whose labels are all known.

    Attributes
    ----------
    windows
        `score` and `label` (true or false), and usually `file`, `start`, `end` and covariates. Estimators
        never see `label`, nor a `look_alike` column. A score of NaN marks an unlisted window.
    name
        Names the world's rows in a result, and seeds its trials.
    source
        What is real in it and what is generated. Every result repeats it.

    Examples
    --------
    >>> World(pd.DataFrame({"score": [0.9, 0.2, 0.4, 0.1], "label": [1, 1, 0, 0]}), "four", "typed in")
    World 'four': 4 windows, density 0.5, ROC-AUC 0.750 (typed in)
    """

    windows: pd.DataFrame
    name: str = "world"
    source: str = "the user's labels and scores"

    def __post_init__(self) -> None:
        windows = self.windows
        if missing := [name for name in ("score", "label") if name not in windows]:
            raise ValueError(f"A world needs a {missing[0]} column; these windows have {list(windows)}.")
        if windows.empty or not windows["label"].isin([0, 1, True, False]).all():
            raise ValueError("A world needs some windows, each with a label of true or false (1 or 0).")
        if "species" in windows:
            if windows["species"].nunique() > 1:
                raise ValueError("A world holds one species. Make one from each species' rows.")
            windows = windows.drop(columns="species")
        if "time" in windows:
            windows = windows.assign(time=pd.to_datetime(windows["time"], format="ISO8601"))
        if placed := [name for name in _PLACE if name in windows]:
            if len(placed) < len(_PLACE):
                raise ValueError(f"Give a world's windows all of file, start and end, or none; got {placed}.")
            if (again := windows.duplicated(["file", "start"])).any():
                file, start = windows.loc[again, ["file", "start"]].iloc[0]
                raise ValueError(f"The window at {start} s of {file} is listed twice. Keep one of its rows.")
        else:
            windows = in_files(windows)
        object.__setattr__(self, "windows", windows.astype({"label": bool}).reset_index(drop=True))

    def __repr__(self) -> str:
        return (
            f"World {self.name!r}: {len(self.windows):,} windows, density {self.density:.3g}, "
            f"ROC-AUC {self.auc:.3f} ({self.source})"
        )

    def __reduce__(self) -> tuple[type["World"], tuple[pd.DataFrame, str, str]]:
        """Workers get the table alone, and read its scores for themselves."""
        return World, (self.windows, self.name, self.source)

    @cached_property
    def label(self) -> Bools:
        return self.windows["label"].to_numpy()

    @cached_property
    def score(self) -> Floats:
        return self.windows["score"].to_numpy(np.float64)

    @property
    def density(self) -> float:
        return float(self.label.mean())

    @cached_property
    def auc(self) -> float:
        """The exact ROC-AUC. Ties count half, and unlisted windows tie at the bottom."""
        rank = np.unique(np.where(np.isnan(self.score), -np.inf, self.score), return_inverse=True)[1]
        calls, others = (np.bincount(rank, kind).astype(np.float64) for kind in (self.label, ~self.label))
        return float(binned_auc(calls, others))

    @cached_property
    def faint(self) -> Bools:
        """The calls that score under the median call, and those that are unlisted."""
        score = np.where(np.isnan(self.score), -np.inf, self.score)
        median = np.quantile(score[self.label], 0.5, method="higher") if self.label.any() else 0
        faint: Bools = self.label & ((score < median) | np.isnan(self.score))
        return faint

    @cached_property
    def scores(self) -> Scores:
        """What a user would have: the scores and covariates, without the labels."""
        table = self.windows.drop(columns=_HIDDEN, errors="ignore")
        zone = getattr(table["time"].dtype, "tz", None) if "time" in table else None
        timezone, listed = None if zone is None else str(zone), ~np.isnan(self.score)
        # A world is one run, however unlike its sites are, so nothing is open to question.
        stated: dict[str, Any] = {
            "timezone": timezone,
            "cutoff": float(self.score[listed].min(initial=0)) - 1,
        }
        if listed.all():
            return read_scores(table, complete=True, **stated)
        table = table.sort_values("start", kind="stable")
        by_file = table.groupby("file", observed=True)
        recordings = by_file.head(1).drop(columns=["start", "end", "score"])
        window, hop = float((table["end"] - table["start"]).max()), by_file["start"].diff().median()
        scores = read_scores(
            table.loc[table["score"].notna(), [*_PLACE, "score"]],
            recordings=recordings.assign(duration=by_file["end"].transform("max")),
            window=window,
            hop=window if np.isnan(hop) else hop,
            without_results="silent",
            **stated,
        )
        if scores.summary()["windows"].item() != len(table):
            raise ValueError(
                f"World {self.name!r} has unlisted windows, so its windows must cover each recording evenly "
                "from 0 s. Keep whole recordings, or give every window a score."
            )
        return scores

    def cut(self, threshold: float | None = None, *, keep: float | None = None) -> "World":
        """This world with only the scores from a threshold up listed, or only the top `keep` share.

        Parameters
        ----------
        threshold
            The lowest score to list.
        keep
            Or the share of the windows to list.

        Returns
        -------
        World
            A new one.
        """
        if keep is not None and threshold is None:
            check_within(0, 1, keep=keep)
            threshold = float(np.nanquantile(self.score, 1 - keep))
        elif keep is not None or threshold is None:
            raise ValueError(
                f"Give cut either a threshold or {option('keep')}, the share of windows to list."
            )
        if not (self.score >= threshold).any():
            raise ValueError(f"No score reaches {threshold:g}; the highest is {np.nanmax(self.score):g}.")
        return replace(
            self, windows=self.windows.assign(score=np.where(self.score >= threshold, self.score, np.nan))
        )

    def named(self, name: str) -> "World":
        return replace(self, name=name)

    def rows(self, clips: pd.DataFrame) -> Ints:
        """Where in `windows` some clips are, by their `file` and `start`."""
        rows = self._places.get_indexer(_place(clips))
        if (rows < 0).any():
            stray = clips[rows < 0].iloc[0]
            raise ValueError(f"World {self.name!r} has no window at {stray['start']:g} s of {stray['file']}.")
        return rows.astype(np.int64)

    @cached_property
    def _places(self) -> pd.MultiIndex:
        return _place(self.windows)

    def truth(self, by: str | Sequence[str] = ()) -> pd.DataFrame:
        """Each group's `windows` and true `density`, in the order of an estimate's rows.

        Parameters
        ----------
        by
            The columns to group by.

        Returns
        -------
        DataFrame
            A row a group.
        """
        groups = self.groups(by)
        windows = np.bincount(groups.codes)
        return groups.keys.assign(windows=windows, density=np.bincount(groups.codes, self.label) / windows)

    def groups(self, by: str | Sequence[str]) -> Groups:
        """The windows, grouped by covariates or periods."""
        return group_blocks(
            self.windows.drop(columns=["start", "end", "score", *_HIDDEN], errors="ignore"), by
        )


def _place(windows: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([windows["file"].astype(str), windows["start"].astype(float).round(3)])


def in_files(windows: pd.DataFrame) -> pd.DataFrame:
    """Lay windows end to end in five-minute recordings, none of which mixes values of a covariate."""
    covariates = [name for name in windows if name not in ("score", *_HIDDEN)]
    if covariates:
        grouped = windows.groupby(covariates, observed=True, dropna=False)
        group, position = grouped.ngroup().to_numpy(), grouped.cumcount().to_numpy()
    else:
        group, position = np.zeros(len(windows), np.int64), np.arange(len(windows))
    files = -(-np.bincount(group) // WINDOWS_A_FILE)
    file = (np.cumsum(files) - files)[group] + position // WINDOWS_A_FILE
    names = [f"recording-{number:06}.wav" for number in range(files.sum())]
    start = position % WINDOWS_A_FILE * WINDOW
    return windows.assign(
        file=pd.Categorical.from_codes(file, pd.Index(names)), start=start, end=start + WINDOW
    )
