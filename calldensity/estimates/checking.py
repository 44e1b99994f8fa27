"""Evidence for a reviewer: how far the priors pull, and what the model predicts beside what was seen."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.estimates.fits import Calibration, Request
from calldensity.review.evidence import Evidence
from calldensity.stats.cells import positions
from calldensity.stats.context import level_of
from calldensity.stats.model.priors import Priors

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate

_BANDS = {
    "lowest 70%": 0.524,
    "next 25%": 1.645,
    "next 4%": 2.326,
    "top 1%": np.inf,
}  # ends, on the rank scale


def rival_questions(estimate: "Estimate") -> dict[str, Request]:
    question = estimate.question
    estimate.calibration(next(iter(estimate.fits)), "Varying the priors")
    if question.priors is None:
        raise ValueError(
            f"This estimate was made by calldensity {estimate.version}. Estimate again from its review."
        )
    rivals = question.priors.rivals() | ({} if question.priors == Priors() else {"learned": Priors()})
    return {name: replace(question, priors=priors) for name, priors in rivals.items()}


def fit_check_table(estimate: "Estimate") -> pd.DataFrame:
    rng, rows, ends = (
        np.random.default_rng(estimate.seed),
        [],
        [(1 - estimate.level) / 2, (1 + estimate.level) / 2],
    )
    for species in estimate.fits:
        calibration = estimate.calibration(species, "Checking the fit")
        assert estimate.review is not None
        seen = _random_clips(Evidence.of(estimate.review, species), calibration, rng)
        if (classes := calibration.classes) is not None:
            for number, counts in enumerate(classes.T):
                seen.append(("scores", f"class {number}", classes[0].sum(), counts[0], counts[1:]))
        for check, part, size, observed, anew in seen:
            low, high = np.quantile(anew, ends, method="inverted_cdf")
            rows.append(
                (species, check, part, size, observed, anew.mean(), low, high, low <= observed <= high)
            )
    columns = ["species", "check", "part", "of", "observed", "expected", "low", "high", "inside"]
    return pd.DataFrame(rows, columns=columns)


def _random_clips(
    sample: Evidence, calibration: Calibration, rng: np.random.Generator
) -> list[tuple[Any, ...]]:
    """The yeses among the random clips in each band of scores, and draws of those among as many new clips."""
    random = sample.random & np.isin(sample.label, ["yes", "no"])
    group, level = (
        calibration.groups.codes[sample.block],
        sample.census.bin_of_cell(calibration.edges)[sample.cell],
    )
    if calibration.by_kind is not None and sample.kind is not None:
        level = level_of(sample.kind)
    windows, calls = calibration.windows.sum(axis=0), calibration.cell_calls[:500]
    swing: Floats = calls / calls.mean(axis=0).clip(min=1e-9)
    band: Ints = np.searchsorted(list(_BANDS.values()), positions(windows))[level] + 1
    seen = []
    for number, name in enumerate(["unlisted", *_BANDS]):
        if (own := random & (band * (level > 0) == number)).any():
            chance = (
                (calibration.probability[group[own], level[own]] * swing[:, level[own]])
                .clip(0, 1)
                .mean(axis=1)
            )
            if sample.rates is not None:
                miss, false_yes = sample.rates.mean(axis=1)
                chance = chance * (1 - miss) + (1 - chance) * false_yes
            seen.append(
                (
                    "random clips",
                    name,
                    own.sum(),
                    (sample.label[own] == "yes").sum(),
                    rng.binomial(own.sum(), chance),
                )
            )
    return seen
