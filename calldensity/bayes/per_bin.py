"""The model of Navine et al. (2024) in PyMC: a Beta prior on each score bin's call rate."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from calldensity.arrays import Floats, Ints
from calldensity.bayes.formula import INTERCEPT
from calldensity.bayes.record import About, Datasets, Record, labelled
from calldensity.bayes.regression import DRAW, PRIOR_DRAWS, answer_likelihood
from calldensity.bayes.runs import checked_run, run_nuts
from calldensity.bayes.settings import Chains, Sampling
from calldensity.estimates.paper import fit_by_paper
from calldensity.review.sample import Sample
from calldensity.stats import beta


@dataclass(frozen=True, eq=False)
class PerBin:
    """Bins that hold windows, and the clips answered yes or no. As in the paper, unsure ones are left out."""

    windows: Floats
    yes: Floats
    no: Floats
    prior: float
    bin: Ints
    answer: Floats
    unsure: int
    coords: dict[str, Any]

    @classmethod
    def of(cls, sample: Sample, prior: float, rng: np.random.Generator) -> "PerBin":
        # The closed form refuses what this must too: a bin with no answer, or a sheet half done in order.
        bins = fit_by_paper(sample, (), "beta", prior, rng).bins
        held = np.flatnonzero(bins.windows[0])
        sure = sample.random & np.isin(sample.label, ["yes", "no"])
        edges = bins.high[0][np.isfinite(bins.high[0])]
        bin = np.searchsorted(held, sample.census.bin_of_cell(edges)[sample.cell[sure]])
        answer = (sample.label[sure] == "yes") * 1.0
        weight = 1 / sample.review.inclusion(sample.species, sample.block[sure], sample.cell[sure])
        yes, no = beta.effective_counts(bin, answer, weight, len(held))
        drawn = sample.review.drawn
        clips = drawn.loc[drawn["species"] == sample.species, "clip"][sure].tolist()
        coords = {"bin": held.tolist(), "clip": clips, "term": [INTERCEPT], "group": ["all"]}
        return cls(bins.windows[0, held], yes, no, prior, bin, answer, int(bins.unsure.sum()), coords)

    def model(self) -> Any:
        with pm.Model(coords={"bin": self.coords["bin"]}) as model:
            raw = pm.Flat("rate_raw", dims="bin")
            log_odds, slope = self._log_odds(pt, raw)
            rate = pm.Deterministic("rate", pt.sigmoid(log_odds), dims="bin")
            pm.Deterministic("study_density", (rate * self.windows / self.windows.sum()).sum())
            log_yes, log_no = -pt.softplus(-log_odds), -pt.softplus(log_odds)
            pm.Potential("beta_prior", self.prior * (log_yes + log_no) + pt.log(slope))
            pm.Potential("answers", self.yes * log_yes + self.no * log_no)
        return model

    def _log_odds(self, xp: Any, raw: Any) -> tuple[Any, Any]:
        """Each bin's log odds, and their slope in `raw`.

        A bin with no yes has a tail tens of log odds long beside a cliff. A skewed sinh evens the two out.
        """
        yes, no = self.yes + self.prior, self.no + self.prior
        scale, skew = np.sqrt(1 / yes + 1 / no), 1 / (1 + 3 * yes) - 1 / (1 + 3 * no)
        log_odds = (xp.sinh(raw) - (xp.cosh(raw) - 1) * skew) * scale + np.log(yes / no)
        return log_odds, (xp.cosh(raw) - xp.sinh(raw) * skew) * scale

    def solve(self, about: About, settings: Sampling, rng: np.random.Generator) -> Record:
        compiled = nutpie.compile_pymc_model(self.model(), var_names=["rate_raw"])

        def sample(settings: Sampling) -> Chains:
            trace = run_nuts(compiled, settings, rng)
            return Chains.of(trace.posterior["rate_raw"].to_numpy(), trace)

        chains, diagnostics = checked_run(sample, settings)
        rates = special.expit(self._log_odds(np, chains.points)[0])
        constant = {
            "windows": (("group",), [int(self.windows.sum())]),
            "reviewed": (("group",), [len(self.answer) + self.unsure]),
            "unsure": (("group",), [self.unsure]),
            "bin_windows": (("bin",), self.windows),
        }
        datasets = {
            "posterior": self._draws(rates),
            "sample_stats": labelled({name: (DRAW, a) for name, a in chains.statistics.items()}, {}),
            "observed_data": labelled({"answer": (("clip",), self.answer)}, self.coords),
            "constant_data": labelled(constant, self.coords),
        }
        checks = partial(self._checks, rates, int(rng.integers(2**32)))
        return Record(about, diagnostics, datasets, pd.DataFrame(index=pd.RangeIndex(1)), checks, self.model)

    def _draws(self, rates: Floats) -> Any:
        density = beta.density(rates, self.windows / self.windows.sum())[..., None]
        variables = {
            "coefficient": ((*DRAW, "term"), special.logit(density.clip(1e-300, 1 - 1e-15))),
            "density": ((*DRAW, "group"), density),
            "rate": ((*DRAW, "bin"), rates),
        }
        return labelled(variables, self.coords)

    def _checks(self, rates: Floats, seed: int) -> Datasets:
        rng = np.random.default_rng(seed)
        prior = rng.beta(self.prior, self.prior, (1, PRIOR_DRAWS, len(self.windows)))
        datasets = {"prior": self._draws(prior)}
        for name, source in (("prior_predictive", prior), ("posterior_predictive", rates)):
            answer = rng.binomial(1, source[..., self.bin]).astype(np.int8)
            datasets[name] = labelled({"answer": ((*DRAW, "clip"), answer)}, self.coords)
        return datasets | {
            "log_likelihood": answer_likelihood(self.answer, rates[..., self.bin], self.coords)
        }
