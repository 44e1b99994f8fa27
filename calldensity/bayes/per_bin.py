"""The per-bin model of Navine et al. (2024) as a fit, drawn from its closed form."""

from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from calldensity.arrays import Floats
from calldensity.bayes import wording
from calldensity.bayes.formula import INTERCEPT
from calldensity.bayes.record import DRAW, SIZES, FitRecord, answer_likelihood, labelled
from calldensity.bayes.sampling import INDEPENDENT, Diagnostics, Sampling, pymc
from calldensity.estimates.fits import Tally
from calldensity.estimates.paper import fit_by_paper
from calldensity.review.evidence import Evidence
from calldensity.stats import paper

_PRIOR_DRAWS = 300


def per_bin(
    sample: Evidence, prior: float, level: float, settings: Sampling, rng: np.random.Generator
) -> FitRecord:
    """As in the paper, unsure clips are left out."""
    shape, tally = (
        (settings.chains, settings.draws or 1000),
        Tally.of(sample, sample.review.groups(()), "beta"),
    )
    bins = fit_by_paper(sample, (), "beta", prior, rng).bins
    held, sure = np.flatnonzero(bins.windows[0]), sample.random & np.isin(sample.label, ["yes", "no"])
    edges, windows = bins.high[0][np.isfinite(bins.high[0])], bins.windows[0, held]
    bin = np.searchsorted(held, sample.census.bin_of_cell(edges)[sample.cell[sure]])
    answer = (sample.label[sure] == "yes") * 1.0
    weight = 1 / sample.review.inclusion(sample.species, sample.block[sure], sample.cell[sure])
    yes, no = paper.effective_counts(bin, answer, weight, len(held))
    clips = sample.review.drawn["clip"].to_numpy(str)[sample.review.rows_of(sample.species)][sure]
    coords = {"bin": held, "clip": clips, "term": [INTERCEPT], "group": ["all"]}
    rates = rng.beta(yes + prior, no + prior, (*shape, len(held)))
    before = rng.beta(prior, prior, (1, _PRIOR_DRAWS, len(held)))

    def parameters(rates: Floats) -> dict[str, Any]:
        density = paper.density(rates, windows / windows.sum())[..., None]
        return {
            "coefficient": ((*DRAW, "term"), special.logit(density.clip(1e-300, 1 - 1e-15))),
            "density": ((*DRAW, "group"), density),
            "rate": ((*DRAW, "bin"), rates),
        }

    def make_model() -> Any:
        pm = pymc()
        with pm.Model(coords={"bin": range(len(windows))}) as built:
            rate = pm.Beta("rate", prior, prior, dims="bin")
            pm.Deterministic("study_density", (rate * windows / windows.sum()).sum())
            pm.Potential("answers", yes * pm.math.log(rate) + no * pm.math.log(1 - rate))
        return built

    by_clip = (*DRAW, "clip")
    groups = {
        "posterior": parameters(rates),
        "prior": parameters(before),
        "posterior_predictive": {"answer": (by_clip, rng.binomial(1, rates[..., bin]).astype(np.int8))},
        "prior_predictive": {"answer": (by_clip, rng.binomial(1, before[..., bin]).astype(np.int8))},
        "log_likelihood": {"answer": (by_clip, answer_likelihood(answer, rates[..., bin]))},
        "observed_data": {"answer": ("clip", answer)},
        "constant_data": {name: ("group", getattr(tally, name)) for name in SIZES}
        | {"bin_windows": ("bin", windows)},
    }
    datasets = {name: labelled(variables, coords) for name, variables in groups.items()}
    diagnostics = Diagnostics(1.0, shape[0] * shape[1], 0, *shape, sampler=INDEPENDENT)
    described = (
        f"Each score bin's call rate had a Beta({prior:g}, {prior:g}) prior, as in Navine et al. (2024), and "
        f"only the clips drawn at random counted (calldensity {version('calldensity')})."
    )
    about = wording.about(sample.review, {sample.species: tally}, "~ 1", "beta", level, described)
    return FitRecord(about, diagnostics, datasets, pd.DataFrame(index=pd.RangeIndex(1)), make_model)
