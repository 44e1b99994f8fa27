"""What a trial yields: intervals, each beside its truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


class Intervals(NamedTuple):
    """One term of one trial: a number, or one for each group, pair or threshold."""

    term: str
    group: ArrayLike
    truth: ArrayLike
    estimate: ArrayLike
    conf_low: ArrayLike
    conf_high: ArrayLike


class Outcome(NamedTuple):
    """`refusal` is the message with which the method declined to give an estimate, if it did."""

    trial: int
    reviewed: int
    intervals: Sequence[Intervals]
    refusal: str = ""


def refused(trial: int, reviewed: int, message: str) -> Outcome:
    return Outcome(trial, reviewed, [Intervals("density", "", np.nan, np.nan, np.nan, np.nan)], message)


def as_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """One row an interval."""
    parts = [(outcome, part) for outcome in outcomes for part in outcome.intervals]
    sizes = [np.size(part.truth) for _, part in parts]
    columns = {
        "trial": np.repeat([outcome.trial for outcome, _ in parts], sizes),
        "term": np.repeat([part.term for _, part in parts], sizes),
        **{name: np.hstack([getattr(part, name) for _, part in parts]) for name in Intervals._fields[1:]},
        "reviewed": np.repeat([outcome.reviewed for outcome, _ in parts], sizes),
        "refusal": np.repeat([outcome.refusal for outcome, _ in parts], sizes),
    }
    return pd.DataFrame(columns)


def group_names(keys: pd.DataFrame) -> list[str]:
    return [", ".join(row) for row in keys.astype(str).to_numpy().tolist()]
