"""What is asked of a review, and the choice of method that answers it."""

from dataclasses import dataclass, replace

import numpy as np

from calldensity.arrays import Bools, Ints
from calldensity.choices import Method
from calldensity.estimates.curve import fit_by_curve
from calldensity.estimates.fits import Fit, Tally, add_up
from calldensity.estimates.paper import fit_by_paper
from calldensity.review.sample import Sample, member_of


@dataclass(frozen=True)
class Question:
    method: Method
    by: tuple[str, ...]
    average_over: tuple[str, ...]
    prior: float

    def __post_init__(self) -> None:
        if not 0 < self.prior < np.inf:
            raise ValueError(f"prior must be a positive number, such as the paper's 0.1; got {self.prior!r}.")

    def fit(self, sample: Sample, seed: int) -> Fit:
        rng = np.random.default_rng(seed)
        fit = self._fit(sample, (*self.by, *self.average_over), rng)
        if not self.average_over:
            return fit
        if self.method == "beta" and not self.by:
            study = self._fit(sample, (), rng)
            fit = replace(fit, auc=study.auc, auc_draws=study.auc_draws[: len(fit.draws)])
        return self._average(sample, fit)

    def _fit(self, sample: Sample, by: tuple[str, ...], rng: np.random.Generator) -> Fit:
        if self.method == "curve":
            return fit_by_curve(sample, by, rng)
        return fit_by_paper(sample, by, self.method, self.prior, rng)

    def _average(self, sample: Sample, fit: Fit) -> Fit:
        review = sample.review
        member = member_of(review.groups((*self.by, *self.average_over)))
        part_of, level = review.groups(self.by).codes[member], review.groups(self.average_over).codes[member]
        parts = add_up(np.isfinite(fit.density) * 1.0, part_of)
        parts[parts == 0] = np.nan
        draws = add_up(np.nan_to_num(fit.draws), part_of) / parts
        density = add_up(np.nan_to_num(fit.density), part_of) / parts
        calibration, notes = fit.calibration, fit.notes
        if calibration is not None:
            density = np.median(draws, axis=0)
            calibration = replace(calibration, part_of=part_of[calibration.part_of])
        # Levels that belong to one group each, like sites within a treatment, are not meant to match.
        groups_per_level = np.bincount(level)
        if groups_per_level.max() > 1 and groups_per_level.min() < len(parts):
            notes += (
                f"Not every group has every {' and '.join(self.average_over)}, and each is averaged over its "
                "own. To compare like with like, filter the scores to what they share before drawing.",
            )
        return replace(fit, density=density, draws=draws, calibration=calibration, notes=notes)


def tally(sample: Sample, by: tuple[str, ...]) -> Tally:
    groups = sample.review.groups(by)

    def count(which: Bools) -> Ints:
        return np.bincount(groups.codes[sample.block[which]], minlength=len(groups.keys))

    yes, no, unsure = (count(sample.random & (sample.label == label)) for label in ("yes", "no", "unsure"))
    picked_yes = count(~sample.random & (sample.label == "yes"))
    windows = np.bincount(groups.codes, sample.census.counts.sum(axis=1), len(groups.keys)).astype(np.int64)
    return Tally(windows, yes, no, unsure, picked_yes, int((sample.label == "").sum()))
