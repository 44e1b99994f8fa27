"""The model's arithmetic: on PyTensor variables for the PyMC model, and on NumPy draws for the results.

`xp` is either library. `values` holds the parameters, whose leading axes may be draws.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypeAlias

from calldensity.bayes.inputs import Inputs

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
