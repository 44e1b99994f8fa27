"""The per-bin model of Navine et al. (2024) as a fit, drawn from its closed form."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from calldensity.arrays import Floats
from calldensity.bayes.formula import INTERCEPT
from calldensity.bayes.record import DRAW, About, FitRecord, answer_likelihood, labelled
from calldensity.bayes.sampling import INDEPENDENT, Diagnostics
from calldensity.estimates.paper import fit_by_paper
from calldensity.review.evidence import Evidence
from calldensity.stats import beta

_PRIOR_DRAWS = 300


def per_bin(
    sample: Evidence, prior: float, about: About, shape: tuple[int, int], rng: np.random.Generator
) -> FitRecord:
    """As in the paper, unsure clips are left out."""
    bins = fit_by_paper(sample, (), "beta", prior, rng).bins
    held, sure = np.flatnonzero(bins.windows[0]), sample.random & np.isin(sample.label, ["yes", "no"])
    edges, windows = bins.high[0][np.isfinite(bins.high[0])], bins.windows[0, held]
    bin = np.searchsorted(held, sample.census.bin_of_cell(edges)[sample.cell[sure]])
    answer = (sample.label[sure] == "yes") * 1.0
    weight = 1 / sample.review.inclusion(sample.species, sample.block[sure], sample.cell[sure])
    yes, no = beta.effective_counts(bin, answer, weight, len(held))
    clips = sample.review.drawn["clip"].to_numpy(str)[sample.review.rows_of(sample.species)][sure]
    coords = {"bin": held, "clip": clips, "term": [INTERCEPT], "group": ["all"]}
    rates = rng.beta(yes + prior, no + prior, (*shape, len(held)))
    before = rng.beta(prior, prior, (1, _PRIOR_DRAWS, len(held)))

    def parameters(rates: Floats) -> dict[str, Any]:
        density = beta.density(rates, windows / windows.sum())[..., None]
        return {
            "coefficient": ((*DRAW, "term"), special.logit(density.clip(1e-300, 1 - 1e-15))),
            "density": ((*DRAW, "group"), density),
            "rate": ((*DRAW, "bin"), rates),
        }

    def make_model() -> Any:
        from calldensity.bayes.pymc_models import per_bin_model

        return per_bin_model(windows, yes, no, prior)

    unsure, by_clip = int(bins.unsure.sum()), (*DRAW, "clip")
    sizes = {"windows": int(windows.sum()), "reviewed": len(answer) + unsure, "unsure": unsure}
    groups = {
        "posterior": parameters(rates),
        "prior": parameters(before),
        "posterior_predictive": {"answer": (by_clip, rng.binomial(1, rates[..., bin]).astype(np.int8))},
        "prior_predictive": {"answer": (by_clip, rng.binomial(1, before[..., bin]).astype(np.int8))},
        "log_likelihood": {"answer": (by_clip, answer_likelihood(answer, rates[..., bin]))},
        "observed_data": {"answer": ("clip", answer)},
        "constant_data": {n: ("group", [size]) for n, size in sizes.items()}
        | {"bin_windows": ("bin", windows)},
    }
    datasets = {name: labelled(variables, coords) for name, variables in groups.items()}
    diagnostics = Diagnostics(1.0, shape[0] * shape[1], 0, *shape, sampler=INDEPENDENT)
    return FitRecord(about, diagnostics, datasets, pd.DataFrame(index=pd.RangeIndex(1)), make_model)
