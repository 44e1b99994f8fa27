"""Choose blocks by hour, date and covariate."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from calldensity.arrays import Bools
from calldensity.scores.covariates import spelled
from calldensity.scores.groups import column_of, group_blocks


def as_recipe(hours: Any, dates: Any, matched: str | None, covariates: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a filter as JSON."""

    def listed(values: Any) -> list[Any]:
        return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]

    recipe: dict[str, Any] = {name: spelled(pd.Series(listed(v))).tolist() for name, v in covariates.items()}
    if hours is not None:
        if wrong := [hour for hour in listed(hours) if hour not in range(24)]:
            raise ValueError(f"hours= takes whole hours from 0 to 23, such as range(4, 9), not {wrong[0]!r}.")
        recipe["hours"] = [int(hour) for hour in listed(hours)]
    if dates is not None:
        days = [str(day)[:10] for day in listed(dates)]
        parsed = pd.to_datetime(pd.Series(days, dtype=str), format="%Y-%m-%d", errors="coerce")
        if parsed.isna().any() or len(days) not in (1, 2):
            raise ValueError(
                f"dates={dates!r}: give a first and a last day, as ('2023-05-01', '2023-06-15')."
            )
        recipe["dates"] = [days[0], days[-1]]
    return recipe if matched is None else {**recipe, "matched": matched}


def choose(blocks: pd.DataFrame, recipe: Mapping[str, Any]) -> Bools:
    kept = np.ones(len(blocks), bool)
    for name, values in recipe.items():
        if name == "hours":
            kept &= column_of(_clock(blocks), "hour").isin(values).to_numpy()
        elif name == "dates":
            date = column_of(_clock(blocks), "date")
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
    slot = group_blocks(_clock(blocks), ["date", "hour"]).codes
    present = np.unique(slot * len(groups.keys) + groups.codes) // len(groups.keys)
    shared: Bools = (np.bincount(present) == len(groups.keys))[slot]
    return shared


def _clock(blocks: pd.DataFrame) -> pd.DataFrame:
    """Without covariates, which might share a period's name."""
    return blocks.filter(["file", "time"])
