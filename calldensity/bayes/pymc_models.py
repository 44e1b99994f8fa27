"""The PyMC models: the regression's, which docs/bayes.md gives in symbols, and the paper's per-bin one."""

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
from calldensity.bayes.gradient import proven
from calldensity.bayes.model import TAILS, Model, Sparse, clip_log_odds, draw_counts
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


def build_model(model: Model) -> Any:
    """Doubtful answers have their middle reading. With one species, no variable has that dimension."""
    counts, clips = model.counts, model.counts.clips
    first = slice(None) if model.pooled else 0

    def own(dims: tuple[str, ...], array: Any) -> tuple[tuple[str, ...], Any]:
        return (dims[1:], array[0]) if dims[:1] == ("species",) and not model.pooled else (dims, array)

    with pm.Model(coords={name: labels for name, labels in model.coords.items() if labels}) as built:
        point = pt.zeros(len(model.scale))
        for name in [name for name in model.index if name.endswith("_raw")]:
            dims, index = own(model.dims[name], model.index[name])
            heavy, shape = model.prior[index, 2] > 0, {"shape": index.shape, "dims": dims or None}
            # PyMC has no array of normals and t's, but a t with so many degrees of freedom is normal.
            raw = (
                pm.StudentT(name, np.where(heavy, TAILS, 1e7), **shape)
                if heavy.any()
                else pm.Normal(name, **shape)
            )
            point = pt.set_subtensor(point[index.ravel()], raw.ravel())
        scale = pt.exp(_times(model.scale_sums, point, model.log_scale))[model.scale]
        values = model.prior[:, 0] + model.prior[:, 1] * scale * point
        given = model.sections(_times(model.sums, values, model.constant))
        usual, width = given.usual, pt.exp(given.log_width * (model.ties >= 0))
        dims, _ = own(("species",), usual)
        intercept = pm.Normal("intercept", usual[first, 0], width[first, 0], dims=dims or None)
        offset = pm.Normal(
            "cell_offset", (usual * (model.ties >= 0))[first, 1:], width[first, 1:], dims=(*dims, "cell")
        )
        intercept, offset = intercept.reshape((-1,)), offset.reshape(counts.used.shape)
        effects = sum(values[part[..., 0]] for part in model.effects)
        pm.Deterministic("coefficient", model.coefficients(effects, intercept)[first], dims=(*dims, "term"))

        shares, firmness = model.shares_of(pt, given, intercept, offset), model.firmness(pt, given)

        def counts_logp(observed: Any, share: Any, firmness: Any) -> Any:
            mean = share * model.size.clip(min=1)[first, :, None]
            return (
                pm.logp(pm.NegativeBinomial.dist(mu=mean, alpha=firmness), observed) * model.counted[first]
            ).sum(-1)

        def new_counts(share: Floats, firmness: Floats, rng: Any, size: Any) -> Floats:
            table = draw_counts(model, share.reshape(counts.windows.shape), np.ravel(firmness)[0], rng)
            return table[first].astype(np.float64)

        odds = clips.odds[:, clips.odds.shape[1] // 2]
        doubted, odds = np.isfinite(odds), np.nan_to_num(odds, posinf=0, neginf=0)

        def answer_logp(answer: Any, log_odds: Any) -> Any:
            heard = pt.switch(doubted, pt.softplus(log_odds + odds), answer * log_odds)
            return clips.weight * (heard - pt.softplus(log_odds))

        def new_answers(log_odds: Floats, rng: Any, size: Any) -> Floats:
            return np.asarray(rng.binomial(1, special.expit(log_odds), size), dtype=np.float64)

        mixed, log_odds, windows = (
            (shares.calls + shares.others)[first],
            clip_log_odds(counts, shares, pt),
            counts.windows[first],
        )
        options = {"signature": "(k),()->(k)", "observed": 1.0 * windows, "dims": (*dims, "group", "cell")}
        pm.CustomDist("counts", mixed, firmness, logp=counts_logp, random=new_counts, **options)
        pm.CustomDist(
            "answer", log_odds, logp=answer_logp, random=new_answers, observed=counts.answers, dims="clip"
        )
        if model.sites is not None:
            # Both likelihoods take the species to be present. This sums over its being absent from a site.
            gain = counts_logp(windows, mixed, firmness) - counts_logp(windows, shares.alone[first], firmness)
            pair = clips.place // counts.windows.shape[2]
            gain = pt.inc_subtensor(gain.ravel()[pair], answer_logp(counts.answers, log_odds))
            gain = gain.reshape(model.size.shape) @ np.eye(model.site.max() + 1)[model.site]
            absent = pt.switch(proven(model), 0, pt.softplus(-gain - shares.calling))
            pm.Potential("absence", (absent - pt.softplus(-shares.calling)).sum())
    return built


def _times(matrix: Sparse, vector: Any, constant: Floats) -> Any:
    entries = matrix.tocoo()
    return pt.inc_subtensor(pt.as_tensor(constant)[entries.row], entries.data * vector[entries.col])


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
