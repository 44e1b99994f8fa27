"""Evidence for a reviewer: what the model predicts beside what was seen."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.estimates.fits import Calibration
from calldensity.review.evidence import Evidence
from calldensity.stats.cells import positions
from calldensity.stats.context import level_of

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate

# Their ends, on the rank scale.
_BANDS = {"lowest 70%": 0.524, "next 25%": 1.645, "next 4%": 2.326, "top 1%": np.inf}
Seen = tuple[str, str, int, int, Ints]  # the check, its part, the size of that, the count, and draws of it


def fit_check_table(estimate: "Estimate") -> pd.DataFrame:
    rng, rows = np.random.default_rng(estimate.seed), []
    ends = [(1 - estimate.level) / 2, (1 + estimate.level) / 2]
    for species in estimate.fits:
        calibration = estimate.calibration(species, "Checking the fit")
        clips = _random_clips(Evidence.of(estimate.its_review, species), calibration, rng)
        for check, part, size, seen, anew in (*clips, *_classes(calibration)):
            low, high = np.quantile(anew, ends, method="inverted_cdf")
            rows.append((species, check, part, size, seen, anew.mean(), low, high, low <= seen <= high))
    columns = ["species", "check", "part", "of", "observed", "expected", "low", "high", "inside"]
    return pd.DataFrame(rows, columns=columns)


def _classes(calibration: Calibration) -> Iterator[Seen]:
    if (classes := calibration.classes) is not None:
        for number, counts in enumerate(classes.T):
            yield "scores", f"class {number}", classes[0].sum(), counts[0], counts[1:]


def _random_clips(sample: Evidence, calibration: Calibration, rng: np.random.Generator) -> Iterator[Seen]:
    """The yeses among the random clips in each band of scores, and draws of those among as many new clips."""
    random, yes = sample.random & np.isin(sample.label, ["yes", "no"]), sample.label == "yes"
    group = calibration.groups.codes[sample.block]
    level = sample.census.bin_of_cell(calibration.edges)[sample.cell]
    if calibration.by_kind is not None and sample.kind is not None:
        level = level_of(sample.kind)
    windows, calls = calibration.windows.sum(axis=0), calibration.cell_calls[:500]
    swing: Floats = calls / calls.mean(axis=0).clip(min=1e-9)
    band: Ints = np.searchsorted(list(_BANDS.values()), positions(windows))[level] + 1
    for number, name in enumerate(["unlisted", *_BANDS]):
        if (own := random & (band * (level > 0) == number)).any():
            by_clip = calibration.probability[group[own], level[own]] * swing[:, level[own]]
            chance = by_clip.clip(0, 1).mean(axis=1)
            if sample.rates is not None:
                miss, false_yes = sample.rates.mean(axis=1)
                chance = chance * (1 - miss) + (1 - chance) * false_yes
            yield "random clips", name, own.sum(), yes[own].sum(), rng.binomial(own.sum(), chance)
