"""The regression's model: its priors, inputs, arithmetic and parameters, and what follows from their draws.

The arithmetic serves PyTensor variables for the PyMC model, and NumPy draws for the results: `xp` is either
library. `values` holds the parameters, whose leading axes may be draws.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.bayes.counts import Counts
from calldensity.bayes.formula import INTERCEPT, DesignMatrix, Grouping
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


def _coefficient_priors(design: DesignMatrix, priors: Priors) -> tuple[Floats, Floats]:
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


Values: TypeAlias = Mapping[str, Any]


def stretch(xp: ModuleType, data: Inputs, values: Values) -> Any:
    """The standard deviation of each `level_raw`.

    A level that its data fix well is sampled nearly as it is, and one that they leave open as a multiple of
    its term's spread. Either choice alone makes a funnel at the other extreme. The model is the same.
    """
    return xp.sqrt(1 + values["spread"][..., data.term_of, :] ** 2 * data.information)


def level_effects(xp: ModuleType, data: Inputs, values: Values) -> Any:
    """(levels, aspects): the random effects."""
    return values["level_raw"] * values["spread"][..., data.term_of, :] / stretch(xp, data, values)


def joint_shares(xp: ModuleType, data: Inputs, values: Values) -> tuple[Any, Any]:
    """(groups, cells) twice: the share of a group's windows that lie in a cell with a call, and without."""
    aspects = [_times(values["standard_coefficient"], data.design), *[0 * data.size] * 3]
    if "score_effect" in values:
        aspects[1:] = [_times(values["score_effect"][..., at], data.covariates) for at in range(3)]
    if "spread" in values:
        effects = level_effects(xp, data, values)
        random: Any = sum(effects[..., level, :] for level in data.level_of)
        aspects = [random[..., at] + fixed for at, fixed in enumerate(aspects)]
    log_odds, background, tail, loudness = (aspect[..., None] for aspect in aspects)

    slopes = xp.sinh(data.typical_slope + _times(values["slope_raw"], data.slope_root))
    curve = data.height + _times(slopes, data.rises)
    base = values["cell_offset"] * data.free_cell + data.log_share - xp.logaddexp(0, curve)
    others = xp.exp(base[..., None, :] + background * data.position + tail * data.tail)
    calls = xp.exp((base + curve)[..., None, :] + loudness * data.position)
    odds = xp.exp(log_odds)
    return (
        calls / calls.sum(axis=-1, keepdims=True) * (odds / (1 + odds)),
        others / others.sum(axis=-1, keepdims=True) / (1 + odds),
    )


def dispersion(data: Inputs, values: Values) -> Any:
    """(groups,): how many times more a group's counts vary than those of independent windows would."""
    misfit = values["misfit"][..., None] if "misfit" in values else data.typical_misfit
    return 1 + (misfit + data.least_misfit) * data.size


def _times(vector: Any, matrix: Any) -> Any:
    return (vector[..., None, :] * matrix).sum(axis=-1)


# In the order of the vector.
DIMS = {
    "standard_coefficient": ("term",),
    "slope_raw": ("cell_step",),
    "cell_offset": ("cell",),
    "score_effect": ("effect", "score_aspect"),
    "spread": ("random_term", "aspect"),
    "level_raw": ("level", "aspect"),
    "misfit": (),
}
LOGGED = ("spread", "misfit")


def shapes(inputs: Inputs) -> dict[str, tuple[int, ...]]:
    """The parameters that this model has."""
    sizes = {
        "term": inputs.design.shape[1],
        "cell_step": len(inputs.position) - 1,
        "cell": len(inputs.position),
        "effect": inputs.covariates.shape[1],
        "random_term": len(inputs.level_of),
        "level": len(inputs.term_of),
        "aspect": len(ASPECTS),
        "score_aspect": len(ASPECTS) - 1,
    }
    found = {name: tuple(sizes[dim] for dim in dims) for name, dims in DIMS.items()}
    if not inputs.misfit_spread:
        del found["misfit"]
    return {name: shape for name, shape in found.items() if prod(shape)}


def unpack(points: Floats, inputs: Inputs) -> dict[str, Floats]:
    """Named parameters from vectors, which lie along the last axis."""
    values, start = {}, 0
    for name, shape in shapes(inputs).items():
        part = points[..., start : start + prod(shape)].reshape((*points.shape[:-1], *shape))
        values[name] = np.exp(part) if name in LOGGED else part
        start += prod(shape)
    return values


def centre(inputs: Inputs) -> Floats:
    """A vector in the middle of the prior, around which chains start."""
    middle = {
        "standard_coefficient": inputs.prior_mean,
        "spread": np.log(inputs.typical_spread),
        "misfit": np.log(inputs.typical_misfit),
    }
    parts = [np.broadcast_to(middle.get(name, 0.0), shape).ravel() for name, shape in shapes(inputs).items()]
    return np.concatenate(parts)


def independent_blocks(inputs: Inputs) -> Ints:
    """(levels, aspects): the places in the vector of the random term that has the most levels."""
    places = np.arange(len(centre(inputs)))
    levels = len(inputs.term_of) * len(ASPECTS)
    end = len(places) - bool(inputs.misfit_spread)
    largest = inputs.term_of == np.bincount(inputs.term_of, minlength=1).argmax()
    return np.asarray(places[end - levels : end].reshape(-1, len(ASPECTS))[largest])


_CELLS_AT_ONCE = 200_000
_WIDEST_DEPARTURE = 0.5  # in log odds


def group_calls(
    data: Inputs, counts: Counts, values: Mapping[str, Floats], unsure: Floats, rng: np.random.Generator
) -> Ints:
    """(draws, groups): windows with a call. Heard ones count as answered, and the rest are drawn.

    `unsure` is each draw's share of the unsure clips that are calls.
    """
    yes, no, doubted = (counts.tally(counts.label == label) for label in ("yes", "no", "unsure"))
    least, most = yes + counts.picked_yes, counts.windows - no - counts.picked_no
    unheard, parts = counts.windows - yes - no - doubted, []
    for span, part, calls, others in _in_parts(data, values):
        chance = calls / (calls + others)
        if len(calls[0]) > 1:
            # Where the counts stray from the mixture, the calls within a cell do too.
            trusted = data.size / (dispersion(data, part) - 1).clip(min=1e-9)
            firm = 1 / (_WIDEST_DEPARTURE**2 * (chance * (1 - chance)).clip(min=1e-9))
            weight = np.maximum(trusted[..., None] * (calls + others), firm)
            chance = rng.beta(weight * chance + yes + 1e-9, weight * (1 - chance) + no + 1e-9)
        found = yes + rng.binomial(unheard, chance)
        if doubted.any():
            found += rng.binomial(doubted, unsure[span, None, None])
        parts.append(found.clip(least, most).sum(axis=-1))
    return np.concatenate(parts)


def replicate(
    data: Inputs, counts: Counts, values: Mapping[str, Floats], rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Each clip's chance of a yes (draws, clips), and new counts (draws, groups, cells)."""
    chances, tables = [], []
    for _, part, calls, others in _in_parts(data, values):
        chances.append((calls / (calls + others))[:, counts.group, counts.cell])
        tables.append(draw_counts(calls + others, data.size, dispersion(data, part), rng))
    return np.concatenate(chances), np.concatenate(tables)


def draw_counts(shares: Floats, windows: Floats, dispersion: Floats, rng: np.random.Generator) -> Ints:
    """Dirichlet-multinomial counts with the likelihood's mean and variance."""
    concentration = ((windows - dispersion) / (dispersion - 1).clip(min=1e-9)).clip(min=1)
    varied = rng.gamma(shares * concentration[..., None]) + 1e-12 * shares
    return rng.multinomial(windows.astype(np.int64), varied / varied.sum(axis=-1, keepdims=True))


def _in_parts(
    data: Inputs, values: Mapping[str, Floats]
) -> Iterator[tuple[slice, dict[str, Floats], Floats, Floats]]:
    step = max(_CELLS_AT_ONCE // data.windows.size, 1)
    for start in range(0, len(values["cell_offset"]), step):
        span = slice(start, start + step)
        part = {name: draws[span] for name, draws in values.items()}
        yield span, part, *joint_shares(np, data, part)
