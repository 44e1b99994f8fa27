"""The model's parameters: their axes, and their places in the sampler's vector."""

from math import prod

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.bayes.inputs import ASPECTS, Inputs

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
