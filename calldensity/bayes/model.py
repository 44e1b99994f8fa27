"""The PyMC model of a regression. docs/bayes.md gives it in symbols."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from calldensity.arrays import Floats
from calldensity.bayes import mixture
from calldensity.bayes.counts import Counts
from calldensity.bayes.inputs import Inputs
from calldensity.bayes.parameters import DIMS, shapes
from calldensity.bayes.replicates import draw_counts


def build_model(data: Inputs, counts: Counts, answers: Floats, coords: Mapping[str, Sequence[Any]]) -> Any:
    values: dict[str, Any] = {}
    present = shapes(data)

    def add(name: str, distribution: Any, *arguments: Any, **options: Any) -> None:
        if name in present:
            values[name] = distribution(
                name, *arguments, shape=present[name], dims=DIMS[name] or None, **options
            )

    with pm.Model(coords={name: list(labels) for name, labels in coords.items() if len(labels)}) as model:
        add("standard_coefficient", pm.Normal, data.prior_mean, data.prior_sd)
        add("slope_raw", pm.Normal)
        add("cell_offset", pm.Normal)
        add("score_effect", pm.StudentT, data.tails, sigma=data.score_effect_scale)
        add("spread", pm.LogNormal, np.log(data.typical_spread), data.spread_spread)
        if "spread" in values:
            add("level_raw", pm.Normal, 0, mixture.stretch(pt, data, values))
        add("misfit", pm.LogNormal, np.log(data.typical_misfit), data.misfit_spread)
        coefficient = (values["standard_coefficient"] * data.standardiser).sum(axis=-1)
        pm.Deterministic("coefficient", coefficient, dims="term")

        calls, others = mixture.joint_shares(pt, data, values)
        pm.CustomDist(
            "counts",
            *(calls + others, data.size, mixture.dispersion(data, values), data.saturated),
            logp=_counts_logp,
            random=_draw_counts,
            signature="(k),(),(),()->(k)",
            observed=data.windows,
            dims=("group", "cell"),
        )
        chance = (calls / (calls + others))[counts.group, counts.cell]
        pm.CustomDist(
            "answer",
            chance,
            counts.weight,
            logp=_answer_logp,
            random=_draw_answers,
            observed=answers,
            dims="clip",
        )
    return model


def _counts_logp(counts: Any, shares: Any, _: Any, dispersion: Any, saturated: Any) -> Any:
    """Efron's double multinomial, up to a constant.

    It has the variance of a Dirichlet-multinomial at a fraction of the cost, and unlike one it does not
    pull the shares of rare cells up when the counts vary less than it allows.
    """
    fit = (counts * pt.log(shares)).sum(axis=-1) - saturated
    return fit / dispersion - (counts.shape[-1] - 1) / 2 * pt.log(dispersion)


def _answer_logp(answer: Any, chance: Any, weight: Any) -> Any:
    return weight * (answer * pt.log(chance) + (1 - answer) * pt.log1p(-chance))


def _draw_counts(
    shares: Floats, windows: Floats, dispersion: Floats, _: Floats, rng: Any, size: Any
) -> Floats:
    return draw_counts(shares, windows, dispersion, rng).astype(np.float64)


def _draw_answers(chance: Floats, _: Floats, rng: Any, size: Any) -> Floats:
    return np.asarray(rng.binomial(1, chance, size), dtype=np.float64)
