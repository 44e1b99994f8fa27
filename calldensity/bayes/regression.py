"""Fit the mixture regression, and label what comes of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from calldensity.arrays import Floats
from calldensity.bayes import mixture, parameters, replicates
from calldensity.bayes.counts import Counts
from calldensity.bayes.diagnostics import Diagnostics
from calldensity.bayes.formula import INTERCEPT
from calldensity.bayes.groups import Grouping, level_names
from calldensity.bayes.inputs import ASPECTS, Inputs, answers
from calldensity.bayes.record import About, Datasets, Record, group_columns, labelled
from calldensity.bayes.runs import UNSURE_READINGS, checked_run, pooled
from calldensity.bayes.sampling import Posterior
from calldensity.bayes.settings import Sampling

DRAW = ("chain", "draw")
PRIOR_DRAWS = 300


@dataclass(frozen=True, eq=False)
class Problem:
    """One species' counts under one formula and set of priors."""

    grouping: Grouping
    counts: Counts
    inputs: Inputs

    @cached_property
    def coords(self) -> dict[str, Any]:
        keys, terms, cells = self.grouping.groups.keys, self.grouping.terms, len(self.counts.position)
        names = level_names(keys) if len(keys.columns) else ["all"] * len(keys)
        if len(set(names)) < len(names):
            names = [f"{name}#{number}" for number, name in enumerate(names)]
        return {
            "term": list(self.grouping.design.terms),
            "effect": [term for term in self.grouping.design.terms if term != INTERCEPT],
            "random_term": [term.name for term in terms],
            "level": [f"{term.name}[{level}]" for term in terms for level in term.levels],
            "aspect": list(ASPECTS),
            "score_aspect": list(ASPECTS[1:]),
            "group": names,
            "cell": list(range(cells)),
            "cell_step": list(range(1, cells)),
            "clip": self.counts.clip.tolist(),
        }

    def model(self) -> Any:
        from calldensity.bayes.model import build_model

        return build_model(self.inputs, self.counts, answers(self.counts, 0.5), self.coords)

    def posterior(self, unsure: float) -> Posterior:
        answer = answers(self.counts, unsure)
        yes, no = (self.counts.add_up(self.counts.weight * share) for share in (answer, 1 - answer))
        return Posterior(self.inputs, yes, no)

    def solve(self, about: About, settings: Sampling, rng: np.random.Generator) -> Record:
        counts = self.counts
        readings = np.array(UNSURE_READINGS if (counts.label == "unsure").any() else [0.5])
        runs = [checked_run(partial(self.posterior(unsure).sample, rng=rng), settings) for unsure in readings]
        diagnostics = Diagnostics.worst([checks for _, checks in runs])
        chains, source = pooled([run for run, _ in runs], rng)
        del runs

        values = parameters.unpack(chains.points, self.inputs)
        calls = replicates.group_calls(self.inputs, counts, _flat(values), readings[source].ravel(), rng)
        size = np.where(self.inputs.size > 0, self.inputs.size, np.nan)
        variables = self._variables(values) | {
            "density": ((*DRAW, "group"), calls.reshape(*source.shape, -1) / size)
        }
        if len(readings) > 1:
            variables["unsure_share"] = DRAW, readings[source]
        heard = {
            name: ("group", counts.tally(which).sum(axis=1))
            for name, which in (("reviewed", counts.label != ""), ("unsure", counts.label == "unsure"))
        }
        constant = {
            "windows": ("group", counts.windows.sum(axis=1)),
            "position": ("cell", counts.position),
            "clip_group": ("clip", counts.group),
            "clip_cell": ("clip", counts.cell),
            "clip_weight": ("clip", counts.weight),
        }
        observed = {
            "answer": (("clip",), answers(counts, 0.5)),
            "counts": (("group", "cell"), counts.windows),
        }
        keys = self.grouping.groups.keys
        datasets = {
            "posterior": labelled(variables, self.coords),
            "sample_stats": labelled({name: (DRAW, a) for name, a in chains.statistics.items()}, {}),
            "observed_data": labelled(observed, self.coords),
            "constant_data": labelled(constant | heard | group_columns(keys), self.coords),
        }
        checks = partial(self._checks, values, int(rng.integers(2**32)))
        return Record(about, diagnostics, datasets, keys, checks, self.model)

    def _variables(self, values: Mapping[str, Floats]) -> dict[str, Any]:
        variables = {
            "coefficient": ((*DRAW, "term"), values["standard_coefficient"] @ self.inputs.standardiser.T)
        }
        if "spread" in values:
            effects = np.stack(
                [mixture.level_effects(np, self.inputs, part)[..., 0].copy() for part in _by_chain(values)]
            )
            variables["random_effect"] = (*DRAW, "level"), effects
        return variables | {name: ((*DRAW, *parameters.DIMS[name]), draws) for name, draws in values.items()}

    def _checks(self, values: Mapping[str, Floats], seed: int) -> Datasets:
        import pymc as pm

        free = self.model().free_RVs
        drawn = pm.draw(free, PRIOR_DRAWS, random_seed=seed, mode="FAST_COMPILE")
        prior = {variable.name: draws[None] for variable, draws in zip(free, drawn, strict=True)}
        rng, datasets = np.random.default_rng(seed), {"prior": labelled(self._variables(prior), self.coords)}
        for name, source in (("prior_predictive", prior), ("posterior_predictive", values)):
            shape = source["cell_offset"].shape[:2]
            chance, table = replicates.replicate(self.inputs, self.counts, _flat(source), rng)
            chance = chance.reshape(*shape, -1)
            variables = {
                "answer": ((*DRAW, "clip"), rng.binomial(1, chance).astype(np.int8)),
                "counts": ((*DRAW, "group", "cell"), table.reshape(*shape, *table.shape[1:])),
            }
            datasets[name] = labelled(variables, self.coords)
        return datasets | {
            "log_likelihood": answer_likelihood(answers(self.counts, 0.5), chance, self.coords)
        }


def answer_likelihood(answer: Floats, chance: Floats, coords: Mapping[str, Any]) -> Any:
    """Of the answers alone, which every formula shares, so that two fits can be compared."""
    log_likelihood = special.xlogy(answer, chance) + special.xlog1py(1 - answer, -chance)
    return labelled({"answer": ((*DRAW, "clip"), log_likelihood)}, coords)


def _flat(values: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: draws.reshape(-1, *draws.shape[2:]) for name, draws in values.items()}


def _by_chain(values: Mapping[str, Floats]) -> list[dict[str, Floats]]:
    return [{name: draws[chain] for name, draws in values.items()} for chain in range(len(values["spread"]))]
