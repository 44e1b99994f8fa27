"""Group and filter blocks by covariates and by periods of local time."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calldensity.advice import Question, QuestionsError, call, option
from calldensity.arrays import Bools, Ints
from calldensity.scores.covariates import spelled
from calldensity.scores.times import clocks, to_seconds

CLOCK_PERIODS = ("date", "week", "month", "year", "hour")
SUN_COLUMNS = ("from_sunrise", "from_sunset", "sun")
PERIODS = (*CLOCK_PERIODS, "night", *SUN_COLUMNS)
KNOWN_FROM = "known_from"
"""With a deployment sheet, a column that says "scores" or, for a recording that they do not name, "sheet"."""
SUN_HOURS = (-6, 18)
"""A sunrise or sunset counts from so many hours before it until the next one does."""
UNSURE_HOURS = "unsure_hours"
"""Among the blocks' `attrs`: "dates" if only those are known; or the assumed clock, "utc" or "local"."""
_MOST_MOVED = 0.05  # of the blocks, into another date, week, month or year


@dataclass(frozen=True)
class Groups:
    """Groups of blocks.

    Attributes
    ----------
    keys
        One row for each group, sorted, with the grouping columns.
    codes
        The group of each block.
    factors
        For each group and grouping column, the place of its value among that column's sorted values.
    """

    keys: pd.DataFrame
    codes: Ints
    factors: Ints

    @property
    def member(self) -> Ints:
        """One block of each group, through which to look up whatever the whole group shares."""
        member = np.zeros(len(self.keys), np.int64)
        member[self.codes] = np.arange(len(self.codes))
        return member

    def within(self, coarser: "Groups") -> Ints:
        """The coarser group that each lies in."""
        return coarser.codes[self.member]


def group_blocks(blocks: pd.DataFrame, by: str | Sequence[str] | None) -> Groups:
    """Group blocks by covariates, ``file``, the local date, night, week, month, year or hour, or the sun.

    A week is named by its Monday, a month as "2023-05", and a night, from noon to noon, by its evening. Hours
    run from 0 to 23, and ``from_sunrise`` and ``from_sunset`` are whole hours from -6 to 17.

    >>> group_blocks(pd.DataFrame({"file": ["a", "b", "c"], "site": ["y", "x", "y"]}), "site").codes
    array([1, 0, 1])
    """
    names = list(dict.fromkeys([by] if isinstance(by, str) else by or ()))
    codes, factors = np.zeros(len(blocks), np.int64), np.zeros((1, 0), np.int64)
    levels = {}
    for name in names:
        level, levels[name] = _levels(column_of(blocks, name))
        codes, pairs = pd.factorize(codes * len(levels[name]) + level, sort=True)
        factors = np.column_stack([factors[pairs // len(levels[name])], pairs % len(levels[name])])
    keys = {name: levels[name].take(factors[:, at]) for at, name in enumerate(names)}
    return Groups(pd.DataFrame(keys, index=pd.RangeIndex(len(factors))), codes, factors)


def only_in_sheet(blocks: pd.DataFrame) -> Bools:
    """The blocks of recordings that a deployment sheet implies, and whose names were therefore made up."""
    return (
        (blocks[KNOWN_FROM] == "sheet").to_numpy(bool)
        if KNOWN_FROM in blocks
        else np.zeros(len(blocks), bool)
    )


def is_period(blocks: pd.DataFrame, name: str) -> bool:
    """Whether a name stands for a time that we work out. A column of the user's own may be their `night`."""
    if "time" not in blocks or name not in PERIODS:
        return False
    if name in SUN_COLUMNS:
        return all(column in blocks for column in SUN_COLUMNS)
    return name != "night" or name not in blocks


def unsure_hours(blocks: pd.DataFrame, otherwise: str = "") -> Question | None:
    """What must be settled before the time of day is used."""
    if UNSURE_HOURS not in blocks.attrs:
        return None
    if blocks.attrs[UNSURE_HOURS] == "dates":
        return Question("The time column holds only dates, so the hours are not known. Add the time of day.")
    answers = {"the clocks were set to UTC": option(clock="UTC")} | clocks(
        to_seconds(blocks["time"]), blocks["time"].dt.tz
    )
    problem = "The time of day matters here, but AudioMoth and SoundTrap names do not show their clock."
    return Question(problem, answers, otherwise) if len(answers) > 1 else None


def column_of(blocks: pd.DataFrame, name: str) -> "pd.Series[Any]":
    """A covariate or period of every block."""
    if is_period(blocks, name) and _clock_matters(blocks, name):
        again = f"Read the scores with that. {call('adopt_labels')} carries a review's answers over."
        if question := unsure_hours(blocks, again):
            raise QuestionsError([question])
    if is_period(blocks, name) and name in SUN_COLUMNS and (unknown := blocks["sun"].isna()).any():
        raise ValueError(
            f"Cannot use {name!r}: {blocks['file'][unknown].nunique():,} recordings, such as "
            f"{blocks['file'][unknown].iloc[0]!r}, lack a latitude, a longitude or a time."
        )
    if is_period(blocks, name) and name in SUN_COLUMNS[:2]:
        if (polar := blocks[name].isna()).any():
            raise ValueError(
                f"{blocks['file'][polar].nunique():,} recordings, such as {blocks['file'][polar].iloc[0]!r}, "
                f"are from a polar day or night, with no {name[5:]}. Group by 'sun' or 'hour', or leave them "
                f"out with the filter {option(**{name: SUN_HOURS})}."
            )
        return (blocks[name] // 1).astype(np.int64)
    if is_period(blocks, name) and name != "sun":
        if name in blocks:
            raise ValueError(
                f"{name!r} could mean your own column or the local {name} of each recording. Rename yours."
            )
        _refuse_missing(blocks, "time")
        return _period(blocks["time"].dt.tz_localize(None), name)
    if name in blocks:
        _refuse_missing(blocks, name)
        return blocks[name]
    if name in SUN_COLUMNS:
        raise ValueError(
            f"Cannot use {name!r}: the recorders' place is not known. Read the scores with "
            f"{option('place')}: a latitude and longitude, or a table of them by site."
        )
    if name in PERIODS:
        raise ValueError(
            f"Cannot use {name!r}: the recordings' times are not known. Read the scores with "
            f"{option('timezone')}, to take them from the file names, or give the recordings a time column."
        )
    known = [*map(str, blocks), *((*CLOCK_PERIODS, "night") if "time" in blocks else ())]
    hint = f" Read the scores with {option(site='folder')}, a pattern or a table." * (name == "site")
    raise ValueError(f"There is no column {name!r}. Choose from: {', '.join(known)}.{hint}")


def _clock_matters(blocks: pd.DataFrame, period: str) -> bool:
    if period in ("hour", "night", *SUN_COLUMNS):
        return True
    if (assumed := blocks.attrs.get(UNSURE_HOURS, "dates")) == "dates":
        return False
    wall, utc = blocks["time"].dt.tz_localize(None).dropna(), blocks["time"].dt.tz_convert(None).dropna()
    other = utc if assumed == "utc" else wall + (wall - utc)
    moved = _period(wall, period).to_numpy() != _period(other, period).to_numpy()
    return bool(moved.mean() > _MOST_MOVED)


def _refuse_missing(blocks: pd.DataFrame, name: str) -> None:
    if (missing := blocks[name].isna()).any():
        files = blocks["file"][missing].unique()
        raise ValueError(
            f"{name} is missing for {len(files):,} of the recordings, such as {files[0]!r}. Give it for "
            "every recording, the silent ones too, in the recordings table."
        )


def _period(wall: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    if name in ("hour", "year"):
        return pd.Series(wall.dt.hour if name == "hour" else wall.dt.year, dtype=np.int64)
    if name == "month":
        months, codes = np.unique(wall.to_numpy().astype("datetime64[M]"), return_inverse=True)
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(months.astype(str))), wall.index)
    date = (wall - pd.Timedelta(hours=12) if name == "night" else wall).dt.normalize()
    return pd.Series(date if name != "week" else date - pd.to_timedelta(date.dt.day_of_week, unit="D"))


def _levels(column: "pd.Series[Any]") -> tuple[Ints, "pd.Index[Any]"]:
    """The codes of its values, which are sorted unless the user has ordered them."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return pd.factorize(column, sort=True)
    if not (column.cat.ordered or column.cat.categories.is_monotonic_increasing):
        column = column.cat.reorder_categories(column.cat.categories.sort_values())
    codes, used = pd.factorize(column.cat.codes.to_numpy(), sort=True)
    return codes, column.cat.categories.take(used)


def as_recipe(
    hours: Any, ranges: Mapping[str, Any], matched: str | None, covariates: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of a filter as JSON."""

    def listed(values: Any) -> list[Any]:
        return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]

    recipe: dict[str, Any] = {name: spelled(pd.Series(listed(v))).tolist() for name, v in covariates.items()}
    if hours is not None:
        if wrong := [hour for hour in listed(hours) if hour not in range(24)]:
            raise ValueError(
                f"Give whole hours from 0 to 23, as in {option(hours=range(4, 9))}, not {wrong[0]!r}."
            )
        recipe["hours"] = [int(hour) for hour in listed(hours)]
    for name, ends in ranges.items():
        if ends is not None:
            ends = [ends.start, ends.stop] if isinstance(ends, range) else listed(ends)
            recipe[name] = _sun_hours(name, ends) if name in SUN_COLUMNS else _days(name, ends)
    return recipe if matched is None else {**recipe, "matched": matched}


def _days(name: str, ends: list[Any]) -> list[str]:
    days = [str(day)[:10] for day in ends]
    parsed = pd.to_datetime(pd.Series(days, dtype=str), format="%Y-%m-%d", errors="coerce")
    if parsed.isna().any() or len(days) not in (1, 2):
        raise ValueError(
            f"Give a first and a last day, as in {option(**{name: ('2023-05-01', '2023-06-15')})}."
        )
    return [days[0], days[-1]]


def _sun_hours(name: str, ends: list[Any]) -> list[float]:
    halves = np.arange(SUN_HOURS[0], SUN_HOURS[1] + 0.5, 0.5).tolist()
    if len(ends) != 2 or any(end not in halves for end in ends) or ends[0] >= ends[1]:
        raise ValueError(
            f"Give when to begin and when to end, in whole or half hours from "
            f"{SUN_HOURS[0]} to {SUN_HOURS[1]}, as in {option(**{name: (-0.5, 4)})}."
        )
    return [float(end) for end in ends]


def describe_filter(recipe: Mapping[str, Any]) -> str:
    def values(name: str) -> str:
        chosen = recipe[name]
        if name in SUN_COLUMNS[:2]:
            return f"{chosen[0]:g} to {chosen[1]:g} hours"
        mark = " to " if name in ("dates", "nights") else ", "
        return chosen if name == "matched" else mark.join(map(str, chosen))

    return "; ".join(f"{name} {textwrap.shorten(values(name), 90)}" for name in recipe) or "nothing"


def choose(blocks: pd.DataFrame, recipe: Mapping[str, Any]) -> Bools:
    kept = np.ones(len(blocks), bool)
    for name, values in recipe.items():
        if name == "hours":
            kept &= column_of(_clock(blocks), "hour").isin(values).to_numpy()
        elif name in SUN_COLUMNS[:2]:
            column_of(blocks, "sun" if is_period(blocks, name) else name)  # which must be known
            kept &= blocks[name].between(values[0], values[1], inclusive="left").to_numpy()
        elif name in ("dates", "nights"):
            date = column_of(_clock(blocks), name[:-1])
            kept &= pd.to_datetime(date).between(*pd.to_datetime(values)).to_numpy()
        elif name != "matched":
            column = spelled(blocks[name] if name in blocks else column_of(blocks, name))
            if absent := sorted(set(values) - set(column.unique())):
                known = sorted(column.unique())
                raise ValueError(f"No recording has {name} {absent[0]!r}. Some that occur: {known[:10]}.")
            kept &= column.isin(values).to_numpy()
    if "matched" in recipe and kept.any():
        kept[kept] = _shared_by_all(blocks[kept], recipe["matched"])
    if not kept.any():
        raise ValueError(f"No window is left after the filter {dict(recipe)}. Widen it.")
    return kept


def _shared_by_all(blocks: pd.DataFrame, by: str) -> Bools:
    """Blocks in the hours of the dates in which every group was recorded."""
    groups = group_blocks(blocks, by)
    column_of(_clock(blocks), "year")  # which needs every block's time
    slot = pd.factorize(blocks["time"].dt.tz_localize(None).dt.floor("h"))[0]
    present = np.unique(slot * len(groups.keys) + groups.codes) // len(groups.keys)
    shared: Bools = (np.bincount(present) == len(groups.keys))[slot]
    return shared


def _clock(blocks: pd.DataFrame) -> pd.DataFrame:
    """Without covariates, which might share a period's name."""
    return blocks.filter(["file", "time"])
