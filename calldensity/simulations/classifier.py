"""Synthetic scores: the paper's generator, and a classifier with the faults of real ones."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
from scipy import special

from calldensity.arrays import Bools, Floats, Ints, Seed
from calldensity.choices import PAPER_NOISE, Shape
from calldensity.review.options import check_choice
from calldensity.simulations.checks import check_counts, check_shares, check_size, check_spreads

_WIND_LIFT = 3.0


def separation(auc: float) -> float:
    """The gap between two unit normals that gives a ROC-AUC."""
    if not 0 < auc < 1:
        raise ValueError(f"auc must lie between 0 and 1, such as 0.9; got {auc!r}.")
    return float(np.sqrt(2) * special.ndtri(auc))


def synthetic(
    n: int, density: float, *, noise: float = PAPER_NOISE, auc: float | None = None, rng: Seed = None
) -> pd.DataFrame:
    """The synthetic windows of Navine et al. (2024): score = (1 - noise) * label + noise * N(0.5, 1).

    Parameters
    ----------
    n
        The number of windows.
    density
        The share of them that hold a call, to the nearest window.
    noise
        The noise ratio: 0 is a perfect classifier and 1 a useless one. The default gives a ROC-AUC of 0.886.
    auc
        The ROC-AUC, from 0.5 to 1, in place of the noise ratio.

    Examples
    --------
    >>> windows = synthetic(1000, 0.1, auc=0.95, rng=1)
    >>> list(windows), int(windows["label"].sum())
    (['score', 'label'], 100)
    """
    check_counts(n=n)
    check_size(n)
    check_shares(density=density, noise=noise)
    if auc is not None:
        if noise != PAPER_NOISE:
            raise ValueError("Give noise or auc, not both: each sets the other.")
        if not 0.5 <= auc <= 1:
            raise ValueError(f"auc must lie between 0.5 and 1; got {auc!r}.")
        noise = 0.0 if auc == 1 else 1 / (1 + separation(auc))
    generator = np.random.default_rng(rng)
    label = generator.permutation(n) < round(n * density)
    return pd.DataFrame({"score": (1 - noise) * label + noise * generator.normal(0.5, 1, n), "label": label})


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """How windows are scored. Scores are in standard deviations of the background, which centres on 0.

    Attributes
    ----------
    auc
        The ROC-AUC that it would have with normal noise and none of the faults below.
    shape
        The noise: "normal", "heavy" (Student's t, 3 degrees of freedom) or "skewed" (Gumbel).
    call_spread
        The spread of the calls' scores, as a multiple of the background's.
    missed
        The share of calls that score like background.
    background_sd, loudness_sd
        How much the non-calls' and the calls' mean scores differ between sites.
    quieter
        How much lower calls score at troubled sites.
    look_alike
        The share of non-calls at troubled sites that hold another species, which scores like a call.
    wind
        The share of recordings at troubled sites in which every score is 3 higher.
    troubled
        The share of sites that are troubled, rounded up.
    """

    auc: float = 0.95
    shape: Shape = "normal"
    call_spread: float = 1.0
    missed: float = 0.0
    background_sd: float = 0.0
    loudness_sd: float = 0.0
    quieter: float = 0.0
    look_alike: float = 0.0
    wind: float = 0.0
    troubled: float = 0.25

    def __post_init__(self) -> None:
        separation(self.auc)
        check_choice("shape", self.shape, get_args(Shape))
        check_shares(missed=self.missed, look_alike=self.look_alike, wind=self.wind, troubled=self.troubled)
        check_spreads(call_spread=self.call_spread, quieter=self.quieter)
        check_spreads(background_sd=self.background_sd, loudness_sd=self.loudness_sd)

    def score(
        self,
        windows: pd.DataFrame,
        *,
        background: Floats | float = 0.0,
        loudness: Floats | float = 0.0,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """Windows with `file`, `label` and perhaps `site`, given a `score` and a `look_alike` column.

        `background` is added to the scores of non-calls, and `loudness` to those of calls.
        """
        generator, size = np.random.default_rng(rng), len(windows)
        label: Bools = windows["label"].to_numpy(bool)
        site = _codes(windows["site"]) if "site" in windows else np.zeros(size, np.int64)
        file, sites = _codes(windows["file"]), int(site.max()) + 1
        troubled = (generator.permutation(sites) < self.troubled * sites)[site]
        quiet = background + generator.normal(0, self.background_sd, sites)[site]
        loud = separation(self.auc) + loudness + generator.normal(0, self.loudness_sd, sites)[site]

        luck = generator.random(size)
        look_alike = ~label & troubled & (luck < self.look_alike)
        stands_out = look_alike | (label & (luck >= self.missed))
        windy = troubled & (generator.random(file.max() + 1) < self.wind)[file]
        noise = self._noise(size, generator)
        score = np.where(stands_out, loud - self.quieter * troubled + self.call_spread * noise, quiet + noise)
        return windows.assign(score=score + _WIND_LIFT * windy, look_alike=look_alike)

    def _noise(self, size: int, rng: np.random.Generator) -> Floats:
        """Noise of mean 0 and variance 1."""
        if self.shape == "heavy":
            return rng.standard_t(3, size) / 3**0.5
        if self.shape == "skewed":
            return (rng.gumbel(size=size) - np.euler_gamma) * (6**0.5 / np.pi)
        return rng.standard_normal(size)


def _codes(column: "pd.Series[str]") -> Ints:
    return pd.factorize(column, sort=True)[0].astype(np.int64)
