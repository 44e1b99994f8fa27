"""What the model believes before it sees the review."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from calldensity.stats.beta import PRIOR

Normal: TypeAlias = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Priors:
    """The priors of a regression, in log odds. A pair is a normal distribution's mean and standard deviation.

    A standard step is from one value of a two-valued covariate to the other, or two standard deviations
    of a continuous one.

    Attributes
    ----------
    intercept
        Logit(density) at the covariates' means.
    effect
        The standard deviation of every coefficient, per standard step.
    effects
        A pair for each term that should have its own, named as in `tidy()` and in its own units.
    spread
        The median of the log-normal prior on each random intercept's standard deviation.
    score_effect, score_spread
        Multiply the priors on how far covariates, and how far groups, move the scores of calls and
        non-calls. Larger values lean less on the scores and more on the labels.
    trusted_windows
        No group's scores count for more than this many independent windows.
    bin_rate
        The constant c of the Beta(c, c) priors of method="beta", which uses no other.

    Examples
    --------
    >>> Priors(effects={"elevation": (0, 0.002)}, spread=0.5).effect
    2.5
    """

    intercept: Normal = (-2.0, 2.5)
    effect: float = 2.5
    effects: Mapping[str, Normal] = field(default_factory=dict)
    spread: float = 0.6
    score_effect: float = 1.0
    score_spread: float = 1.0
    trusted_windows: float = 1000.0
    bin_rate: float = PRIOR

    def __post_init__(self) -> None:
        for name in ("effect", "spread", "score_effect", "score_spread", "trusted_windows", "bin_rate"):
            if not _is_number(getattr(self, name)) or getattr(self, name) <= 0:
                raise ValueError(
                    f"The prior's {name} must be a positive number; got {getattr(self, name)!r}."
                )
        for name, pair in [("the intercept", self.intercept), *self.effects.items()]:
            if np.shape(pair) != (2,) or not all(map(_is_number, pair)) or pair[1] <= 0:
                raise ValueError(
                    f"The prior of {name} must be a mean and a positive standard deviation, such as (0, 1); "
                    f"got {pair!r}."
                )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and bool(np.isfinite(value))
