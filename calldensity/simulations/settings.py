"""How a simulated study is reviewed and analysed: its listener, its choices, and grids of them."""

import itertools
from dataclasses import asdict, dataclass, fields
from typing import Any, get_args

import numpy as np
import pandas as pd

from calldensity.arrays import Seed
from calldensity.choices import (
    DesignName,
    Method,
    Names,
    as_names,
    check_choice,
    check_level,
    check_whole,
    check_within,
)
from calldensity.review import Review
from calldensity.review.drawing import MAX_BINS, PAPER_BINS
from calldensity.simulations.world import World
from calldensity.stats.paper import PRIOR


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Answers clips from a world's truth. With no rates given, perfectly.

    Attributes
    ----------
    unsure
        The chance of answering unsure to any clip.
    unsure_of_faint
        A further chance of that for a faint call: one that scores under the median call.
    miss
        The chance of saying no to a call.
    false_yes
        The chance of saying yes to a window without one.
    fooled
        A further chance of that for a window that holds a look-alike.
    """

    unsure: float = 0.0
    unsure_of_faint: float = 0.0
    miss: float = 0.0
    false_yes: float = 0.0
    fooled: float = 0.0

    def __post_init__(self) -> None:
        check_within(0, 1, **asdict(self))

    def __str__(self) -> str:
        return ", ".join(f"{name} {rate:g}" for name, rate in asdict(self).items() if rate) or "perfect"

    def fill(self, world: World, sheet: pd.DataFrame, *, rng: Seed = None) -> pd.DataFrame:
        """The sheet with every label filled in.

        Parameters
        ----------
        world
            Where the truth is.
        sheet
            From `Review.sheet`.
        rng
            A seed, to make the result repeatable.

        Returns
        -------
        DataFrame
            A copy.
        """
        rows = world.rows(sheet)
        call, luck = world.label[rows], np.random.default_rng(rng).random((4, len(rows)))
        wrong = luck[0] < np.where(call, self.miss, self.false_yes)
        if self.fooled and "look_alike" in world.windows:
            wrong |= world.windows["look_alike"].to_numpy(bool)[rows] & (luck[1] < self.fooled)
        unsure = (luck[2] < self.unsure) | (world.faint[rows] & (luck[3] < self.unsure_of_faint))
        return sheet.assign(label=np.where(unsure, "unsure", np.where(call != wrong, "yes", "no")))

    def answer(self, world: World, review: Review, *, rng: Seed = None) -> Review:
        """The review with every waiting clip answered.

        Parameters
        ----------
        world, rng
            As in `fill`.
        review
            From `draw`.

        Returns
        -------
        Review
            A new one.
        """
        return review.with_labels(self.fill(world, review.sheet(), rng=rng))


PERFECT = Listener()
_OURS = (None, "community", "curve")
_STRATEGIES = ("bin_rate", "mixture", "ensemble")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The choices of one simulated user.

    Attributes
    ----------
    clips, design, bins
        As for `draw`. The design is "auto" for our methods and "log" for the paper's, unless told.
    by, method, prior, level
        As for `estimate`.
    draw_by
        The columns that clips are spread over; `()` for none. Unless told it is `by`, except for the
        paper's strategies 1 to 3, which use clips from the whole study.
    listener
        Who answers the sheet.
    answered, sort_by
        The share of each sheet that is answered, from the top, after sorting it by a column if one is named.
    rounds, more
        The most rounds of listening, and the clips that `draw_more` adds in each (`clips` unless told).
    stop_width, stop_relative
        Stop early once every interval is at most this wide, or at most this multiple of its estimate.
    compare
        Also measure `compare`'s difference and ratio for every pair of groups.
    precision
        Also measure `thresholds`, with this wanted precision.
    """

    clips: int = 200
    design: DesignName | None = None
    bins: int | None = None
    by: Names = None
    draw_by: Names = None
    method: Method | None = None
    prior: float | None = None
    level: float = 0.9
    listener: Listener = PERFECT
    answered: float = 1.0
    sort_by: str | None = None
    rounds: int = 1
    more: int | None = None
    stop_width: float = 0.0
    stop_relative: float = 0.0
    compare: bool = False
    precision: float | None = None

    def __post_init__(self) -> None:
        """Check every choice and fill in those left open, so that a result shows what was run."""
        check_choice("method", self.method or "curve", get_args(Method))
        design = self.design or ("auto" if self.method in _OURS else "log")
        check_choice("design", design, get_args(DesignName))
        draw_by = self.by if self.draw_by is None and self.method not in _STRATEGIES else self.draw_by
        filled = {
            "design": design,
            "bins": PAPER_BINS if self.bins is None and design != "auto" else self.bins,
            "prior": PRIOR if self.prior is None and self.method not in _OURS else self.prior,
            "by": as_names(self.by),
            "draw_by": as_names(draw_by),
            "more": self.clips if self.more is None and self.rounds > 1 else self.more,
        }
        for name, value in filled.items():
            object.__setattr__(self, name, value)

        check_whole(clips=self.clips, rounds=self.rounds, more=self.more)
        check_whole(1, MAX_BINS, bins=self.bins)
        check_level(self.level)
        check_within(0, np.inf, ends=False, prior=self.prior)
        check_within(0, 1, answered=self.answered, precision=self.precision)
        check_within(0, np.inf, stop_width=self.stop_width, stop_relative=self.stop_relative)
        if self.design == "auto" and self.bins is not None:
            raise ValueError("bins belongs to the designs 'log' and 'uniform'.")
        if self.method in _OURS and self.prior is not None:
            raise ValueError("prior belongs to the paper's methods.")
        if self.method not in _OURS and self.precision is not None:
            raise ValueError("precision needs method='curve' or 'community'.")
        if 0 in (self.answered, self.precision):
            raise ValueError("answered and precision must be above 0.")
        if self.rounds == 1 and (self.more or self.stop_width or self.stop_relative):
            raise ValueError("more and a stopping rule need rounds of 2 or more.")
        if self.compare and len(self.groups) != 1:
            raise ValueError("compare needs by to name one column.")

    @property
    def groups(self) -> tuple[str, ...]:
        return as_names(self.by)


def grid(**choices: Any) -> list[Settings]:
    """Settings for every combination of the values given as lists. Give several `by` columns as a tuple.

    `bins`, `prior` and `precision` apply wherever the design or method takes them.

    Parameters
    ----------
    **choices
        The fields of `Settings`.

    Returns
    -------
    list of Settings
        For `simulate`.

    Examples
    --------
    >>> [(s.method, s.prior) for s in grid(method=["curve", "beta"], prior=[0.1, 0.5], clips=400)]
    [('curve', None), ('beta', 0.1), ('beta', 0.5)]
    """
    known = [field.name for field in fields(Settings)]
    if unknown := [name for name in choices if name not in known]:
        raise ValueError(f"There is no setting {unknown[0]!r}. Choose from: {', '.join(known)}.")
    axes = {name: _axis(name, value) for name, value in choices.items()}
    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    idle = [_not_taken(combination) for combination in combinations]
    # A choice that no combination takes stays in, and is refused.
    never = set.intersection(*idle)
    kept = (
        {k: v for k, v in c.items() if k not in unused - never}
        for c, unused in zip(combinations, idle, strict=True)
    )
    return list(dict.fromkeys(Settings(**combination) for combination in kept))


def _axis(name: str, value: Any) -> list[Any]:
    several = isinstance(value, list | range) or (isinstance(value, tuple) and name not in ("by", "draw_by"))
    values = list(value) if several else value.tolist() if getattr(value, "ndim", 0) else [value]
    if not values:
        raise ValueError(f"{name} is an empty list. Give it at least one value.")
    return values


def _not_taken(choices: dict[str, Any]) -> set[str]:
    curve = choices.get("method") in _OURS
    auto = (choices.get("design") or ("auto" if curve else "log")) == "auto"
    return {"prior" if curve else "precision", *["bins"] * auto}
