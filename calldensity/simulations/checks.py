"""Checks on the numbers that set up a simulation."""

import numpy as np


def check_shares(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise ValueError(f"{name} must lie between 0 and 1; got {value!r}.")


def check_counts(**values: int) -> None:
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a whole number, at least 1; got {value!r}.")


def check_spreads(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < np.inf:
            raise ValueError(f"{name} must be a number, 0 or more; got {value!r}.")


MAX_WINDOWS = 20_000_000


def check_size(windows: int) -> None:
    if windows > MAX_WINDOWS:
        raise ValueError(f"{windows:,} windows are more than the {MAX_WINDOWS:,} that a world can hold.")
