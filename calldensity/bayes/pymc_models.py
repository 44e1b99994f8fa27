"""The PyMC models: the regression's, which docs/bayes.md gives in symbols, and the paper's per-bin one."""

from collections.abc import Mapping, Sequence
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
from calldensity.bayes.counts import Counts
from calldensity.bayes.formula import INTERCEPT
from calldensity.bayes.model import DIMS, Inputs, dispersion, draw_counts, joint_shares, shapes, stretch
from calldensity.bayes.result import (
    DRAW,
    PRIOR_DRAWS,
    About,
    Datasets,
    FitRecord,
    answer_likelihood,
    labelled,
)
from calldensity.bayes.sampling import Chains, Sampling, checked_run, run_nuts
from calldensity.estimates.paper import fit_by_paper
from calldensity.review.evidence import Evidence
from calldensity.stats import beta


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
            add("level_raw", pm.Normal, 0, stretch(pt, data, values))
        add("misfit", pm.LogNormal, np.log(data.typical_misfit), data.misfit_spread)
        coefficient = (values["standard_coefficient"] * data.standardiser).sum(axis=-1)
        pm.Deterministic("coefficient", coefficient, dims="term")

        calls, others = joint_shares(pt, data, values)
        pm.CustomDist(
            "counts",
            *(calls + others, data.size, dispersion(data, values), data.saturated),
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
    def of(cls, sample: Evidence, prior: float, rng: np.random.Generator) -> "PerBin":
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

    def solve(self, about: About, settings: Sampling, rng: np.random.Generator) -> FitRecord:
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
        return FitRecord(
            about, diagnostics, datasets, pd.DataFrame(index=pd.RangeIndex(1)), checks, self.model
        )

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
