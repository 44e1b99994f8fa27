"""From a published table of answers to an Estimate."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calldensity.arrays import Floats, Seed
from calldensity.estimates.fits import Bins, Fit, Question, Tally
from calldensity.estimates.paper import draws_for, fit_bins
from calldensity.estimates.result import Estimate
from calldensity.review.labels import Label
from calldensity.stats import beta
from calldensity.stats.intervals import check_level

_SPECIES = "target"


def estimate_from_counts(
    yes: ArrayLike,
    no: ArrayLike,
    weights: ArrayLike,
    *,
    unsure: ArrayLike | None = None,
    prior: float = beta.PRIOR,
    level: float = 0.9,
    rng: Seed = None,
) -> Estimate:
    """The paper's estimate from a table of answers, with bins from the lowest scores to the highest.

    Parameters
    ----------
    yes, no, unsure
        The answers in each bin.
    weights
        Each bin's share of the windows, or its number of windows.

    Examples
    --------
    >>> fit = estimate_from_counts([0, 2, 6, 27], [49, 43, 41, 22], [0.5, 0.25, 0.125, 0.125], rng=1)
    >>> fit.tidy()[["term", "estimate"]]
          term  estimate
    0  density  0.097638
    1  roc_auc  0.912791
    """
    check_level(level)
    given = {
        "yes": yes,
        "no": no,
        "weights": weights,
        "unsure": np.zeros(np.shape(yes)) if unsure is None else unsure,
    }
    table = {name: np.asarray(values, dtype=np.float64) for name, values in given.items()}
    for name, values in table.items():
        if values.ndim != 1 or values.shape != table["yes"].shape:
            raise ValueError(
                f"{name} needs one number for each bin, as many as yes has; got {given[name]!r}."
            )
        if not (np.isfinite(values) & (values >= 0)).all() or (name != "weights" and (values % 1).any()):
            kind = "finite numbers" if name == "weights" else "whole numbers"
            raise ValueError(f"{name} must hold {kind}, none of them negative; got {given[name]!r}.")
    total, counted = table["weights"].sum(), not (table["weights"] % 1).any()
    if total == 0 or not (counted or np.isclose(total, [1, 100], rtol=0.02).any()):
        raise ValueError(
            f"The weights add up to {total:g}. Give every bin's share of the windows, or counts."
        )
    if (silent := (table["weights"] > 0) & (table["yes"] + table["no"] == 0)).any():
        raise ValueError(
            f"There is no yes or no answer in bin {', '.join(map(str, np.flatnonzero(silent) + 1))}, "
            "and a bin cannot be dropped or read as zero. Listen to some of its windows."
        )
    question = Question("beta", (), (), prior)
    fit = partial(_fit, table, prior, int(np.random.default_rng(rng).integers(2**63)))
    yes, no, unsure = (table[name].sum(keepdims=True).astype(np.int64) for name in ("yes", "no", "unsure"))
    tallies = {_SPECIES: Tally(np.array([np.nan]), yes, no, unsure, yes * 0, yes * 0)}
    fits = fit([_SPECIES], "unsure")
    return Estimate(question, level, pd.DataFrame(index=[0]), fits, tallies, None, fit)


def _fit(
    table: dict[str, Floats], prior: float, seed: int, species: Sequence[str], unsure: Label
) -> dict[str, Fit]:
    yes, no = ((table[label] + table["unsure"] * (unsure == label))[None] for label in ("yes", "no"))
    weight = (table["weights"] / table["weights"].sum())[None]
    unknown = np.full(weight.shape, np.nan)
    draws = beta.draw_rates(yes, no, prior, draws=draws_for(1), rng=np.random.default_rng(seed))
    rate = beta.mean_rates(yes, no, prior)
    bins = Bins(unknown, unknown, weight, unknown, yes, no, table["unsure"][None], rate, draws)
    return dict.fromkeys(species, fit_bins(bins))
