"""Every number that the model takes from the review, the formula and the priors."""

from typing import NamedTuple

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.bayes.counts import Counts
from calldensity.bayes.formula import INTERCEPT, Design
from calldensity.bayes.groups import Grouping
from calldensity.bayes.priors import Priors

# What can differ between groups: logit(density), and three tilts of the scores along the rank scale.
ASPECTS = ("density", "background", "background_tail", "loudness")
_SCORE_EFFECTS = np.array([0.7, 0.3, 0.7])
_SCORE_SPREADS = np.array([0.2, 0.15, 0.3])
_SHARED_SLOPE, _LOCAL_SLOPE, _SLOPE_RANGE = 0.7, 0.6, 1.5
# With fewer groups the fit of the counts cannot be judged, because the parameters can match any.
_GROUPS_TO_LEARN_MISFIT = 6


class Inputs(NamedTuple):
    """A tuple, because Numba takes one. Comments give each array's axes."""

    windows: Floats  # group, cell
    size: Floats  # group
    saturated: Floats  # group: the multinomial log likelihood at the group's own shares
    design: Floats  # group, term
    standardiser: Floats  # term, term
    covariates: Floats  # group, effect
    level_of: Ints  # random term, group
    term_of: Ints  # level
    information: Floats  # level, aspect: roughly how well the scores fix it, which only steers the sampler
    position: Floats  # cell
    tail: Floats  # cell
    log_share: Floats  # cell
    free_cell: Floats  # cell: 0 for the largest, against which the others are measured
    slope_root: Floats  # cell step, cell step
    rises: Floats  # cell, cell step
    height: float
    prior_mean: Floats  # term
    prior_sd: Floats  # term
    score_effect_scale: Floats  # score aspect
    typical_spread: Floats  # aspect
    spread_spread: float  # of its logarithm
    typical_slope: float
    tails: float
    least_misfit: float
    typical_misfit: float
    misfit_spread: float  # of its logarithm; 0 fixes it


def model_inputs(counts: Counts, grouping: Grouping, priors: Priors) -> Inputs:
    windows, design, terms = counts.windows, grouping.design, grouping.terms
    total, size = windows.sum(axis=0), windows.sum(axis=1)
    standard = design.matrix @ design.standardiser()
    mean, spread = _coefficient_priors(design, priors)
    rough = _rough_rates(counts)
    slope_root, rises, height = _curve(counts, rough)

    sizes = np.array([len(term.levels) for term in terms], dtype=np.int64)
    level_of = np.array([term.level for term in terms], dtype=np.int64).reshape(len(terms), len(size))
    level_of += (sizes.cumsum() - sizes)[:, None]
    worth = np.tile(size / (1 + size / priors.trusted_windows), len(terms))
    density = rough @ total / total.sum()
    per_window = [0.15 * density * (1 - density), 0.3, 0.02, 0.04 * density]
    varying = [term != INTERCEPT for term in design.terms]
    return Inputs(
        windows=windows.astype(np.float64),
        size=size * 1.0,
        saturated=special.xlogy(windows, windows / size.clip(min=1)[:, None]).sum(axis=1),
        design=standard,
        standardiser=design.standardiser(),
        covariates=np.ascontiguousarray((standard - standard.mean(axis=0))[:, varying]),
        level_of=level_of,
        term_of=np.repeat(np.arange(len(terms)), sizes),
        information=np.outer(np.bincount(level_of.ravel(), worth), per_window),
        position=counts.position,
        tail=counts.position.clip(min=0) ** 2 / 2,
        log_share=np.log(total / total.sum()),
        free_cell=1.0 * (np.arange(len(total)) != total.argmax()),
        slope_root=slope_root,
        rises=rises,
        height=height,
        prior_mean=mean,
        prior_sd=spread,
        score_effect_scale=priors.score_effect * _SCORE_EFFECTS,
        typical_spread=np.array([priors.spread, *(priors.score_spread * _SCORE_SPREADS)]),
        spread_spread=0.8,
        typical_slope=1.1,
        tails=4.0,
        least_misfit=1 / priors.trusted_windows,
        typical_misfit=0.001,
        misfit_spread=1.2 if np.count_nonzero(size) >= _GROUPS_TO_LEARN_MISFIT else 0.0,
    )


def answers(counts: Counts, unsure: float) -> Floats:
    """1 for yes and 0 for no, with the unsure answers read as the given share of a yes."""
    return np.where(counts.label == "unsure", unsure, counts.label == "yes").astype(np.float64)


def _coefficient_priors(design: Design, priors: Priors) -> tuple[Floats, Floats]:
    """The mean and standard deviation of each standard coefficient."""
    if unknown := [name for name in priors.effects if name not in design.terms or name == INTERCEPT]:
        named = ", ".join(term for term in design.terms if term != INTERCEPT) or "none"
        raise ValueError(f"The priors name the effect {unknown[0]!r}. The formula's effects are: {named}.")
    pairs = []
    for term, unit in zip(design.terms, design.standardiser().diagonal(), strict=True):
        default = priors.intercept if term == INTERCEPT else (0, priors.effect)
        pairs.append(np.divide(priors.effects[term], unit) if term in priors.effects else default)
    mean, spread = np.array(pairs, dtype=np.float64).T
    return mean.copy(), spread.copy()


def _rough_rates(counts: Counts) -> Floats:
    cells = len(counts.position)
    yes, heard = (
        np.bincount(counts.cell, answers(counts, 0.5), cells),
        np.bincount(counts.cell, minlength=cells),
    )
    return np.asarray((yes + 0.3) / (heard + 0.6))


def _curve(counts: Counts, rough: Floats) -> tuple[Floats, Floats, float]:
    """The prior of the slopes between cells, and the sums that turn slopes into a curve.

    Only the curve's shape means anything. Its height is put near the answers' log odds, where a change of
    shape leaves the pooled scores nearly as they were, which lets the sampler take long steps.
    """
    middle = (counts.position[1:] + counts.position[:-1]) / 2
    local = np.exp(-np.abs(middle[:, None] - middle) / _SLOPE_RANGE)
    rises = np.tri(len(rough), len(middle), -1) * np.diff(counts.position)
    pivot = np.bincount(counts.cell, minlength=len(rough)) * rough * (1 - rough)
    pivot /= pivot.sum()
    root = np.linalg.cholesky(_SHARED_SLOPE**2 + _LOCAL_SLOPE**2 * local)
    return np.asarray(root, dtype=np.float64), rises - pivot @ rises, float(pivot @ special.logit(rough))
