"""From a review and a formula to a Regression, with the words that describe it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from calldensity.arrays import Floats, Seed
from calldensity.bayes.counts import Counts
from calldensity.bayes.formula import INTERCEPT, Formula, Grouping, level_names, with_day_of_year
from calldensity.bayes.model import (
    ASPECTS,
    DIMS,
    Inputs,
    Priors,
    answers,
    group_calls,
    level_effects,
    model_inputs,
    replicate,
    unpack,
)
from calldensity.bayes.result import (
    DRAW,
    PRIOR_DRAWS,
    About,
    Datasets,
    FitRecord,
    Regression,
    answer_likelihood,
    group_columns,
    labelled,
)
from calldensity.bayes.sampling import (
    UNSURE_READINGS,
    ConvergenceWarning,
    Diagnostics,
    RegressionSampler,
    Sampling,
    checked_run,
    pooled,
)
from calldensity.estimates.display import plural
from calldensity.review.answering import answered_part
from calldensity.review.evidence import Evidence
from calldensity.review.options import check_choice, species_in
from calldensity.review.review import Review
from calldensity.stats.intervals import check_level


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
        from calldensity.bayes.pymc_models import build_model

        return build_model(self.inputs, self.counts, answers(self.counts, 0.5), self.coords)

    def posterior(self, unsure: float) -> RegressionSampler:
        answer = answers(self.counts, unsure)
        yes, no = (self.counts.add_up(self.counts.weight * share) for share in (answer, 1 - answer))
        return RegressionSampler(self.inputs, yes, no)

    def solve(self, about: About, settings: Sampling, rng: np.random.Generator) -> FitRecord:
        counts = self.counts
        readings = np.array(UNSURE_READINGS if (counts.label == "unsure").any() else [0.5])
        runs = [checked_run(partial(self.posterior(unsure).sample, rng=rng), settings) for unsure in readings]
        diagnostics = Diagnostics.worst([checks for _, checks in runs])
        chains, source = pooled([run for run, _ in runs], rng)
        del runs

        values = unpack(chains.points, self.inputs)
        calls = group_calls(self.inputs, counts, _flat(values), readings[source].ravel(), rng)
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
        return FitRecord(about, diagnostics, datasets, keys, checks, self.model)

    def _variables(self, values: Mapping[str, Floats]) -> dict[str, Any]:
        variables = {
            "coefficient": ((*DRAW, "term"), values["standard_coefficient"] @ self.inputs.standardiser.T)
        }
        if "spread" in values:
            effects = np.stack(
                [level_effects(np, self.inputs, part)[..., 0].copy() for part in _by_chain(values)]
            )
            variables["random_effect"] = (*DRAW, "level"), effects
        return variables | {name: ((*DRAW, *DIMS[name]), draws) for name, draws in values.items()}

    def _checks(self, values: Mapping[str, Floats], seed: int) -> Datasets:
        import pymc as pm

        free = self.model().free_RVs
        drawn = pm.draw(free, PRIOR_DRAWS, random_seed=seed, mode="FAST_COMPILE")
        prior = {variable.name: draws[None] for variable, draws in zip(free, drawn, strict=True)}
        rng, datasets = np.random.default_rng(seed), {"prior": labelled(self._variables(prior), self.coords)}
        for name, source in (("prior_predictive", prior), ("posterior_predictive", values)):
            shape = source["cell_offset"].shape[:2]
            chance, table = replicate(self.inputs, self.counts, _flat(source), rng)
            chance = chance.reshape(*shape, -1)
            variables = {
                "answer": ((*DRAW, "clip"), rng.binomial(1, chance).astype(np.int8)),
                "counts": ((*DRAW, "group", "cell"), table.reshape(*shape, *table.shape[1:])),
            }
            datasets[name] = labelled(variables, self.coords)
        return datasets | {
            "log_likelihood": answer_likelihood(answers(self.counts, 0.5), chance, self.coords)
        }


def _flat(values: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: draws.reshape(-1, *draws.shape[2:]) for name, draws in values.items()}


def _by_chain(values: Mapping[str, Floats]) -> list[dict[str, Floats]]:
    return [{name: draws[chain] for name, draws in values.items()} for chain in range(len(values["spread"]))]


FitMethod: TypeAlias = Literal["regression", "beta"]
_PRIORS, _SAMPLING = Priors(), Sampling()
_PER_BIN_ACCEPT = 0.95


def fit(
    review: Review,
    formula: str = "~ 1",
    *,
    species: str | None = None,
    method: FitMethod = "regression",
    level: float = 0.9,
    priors: Priors = _PRIORS,
    sampling: Sampling = _SAMPLING,
    rng: Seed = None,
) -> Regression:
    """Regress logit(call density) on covariates, carrying the classifier's errors through to the effects.

    Parameters
    ----------
    review
        A review with answers. Clips not yet heard are left out.
    formula
        As in R, with no response: "~ treatment * elevation + cc(hour, period=24, df=4) + (1 | region/site)".
        The site, and any column that clips were drawn by, gets a random intercept if it is left out.
    species
        Which one, if the review has several.
    method
        "beta" is the per-bin model of Navine et al. (2024), for the formula "~ 1" only.
    level
        The probability that each interval holds.
    priors, sampling
        Other priors, and other settings of the sampler.
    rng
        A seed.

    Returns
    -------
    Regression
        The effects, with intervals and the chains' diagnostics.

    Warns
    -----
    ConvergenceWarning
        If the chains have not converged. The result's printout and tables say so too.

    Examples
    --------
    >>> import calldensity as cd
    >>> from calldensity.simulations import Effect, Listener, study
    >>> world = study(20, 600, site_sd=0.3, treatment=Effect(odds_ratio=4), rng=1)
    >>> review = Listener().answer(world, cd.draw(world.scores, 300, by="site", rng=1))
    >>> effect = fit(review, "~ treatment + (1 | site)", rng=1).tidy(odds_ratios=True).iloc[0]
    >>> effect["term"], bool(effect["conf_low"] > 1)
    ('treatment[treated]', True)
    """
    check_choice("method", method, get_args(FitMethod))
    check_level(level)
    if not isinstance(sampling, Sampling):
        raise TypeError(f"sampling takes a bayes.Sampling, such as Sampling(draws=2000); got {sampling!r}.")
    parsed, sample = _prepare(review, formula, species, priors)
    generator = np.random.default_rng(rng)
    text, notes = " ".join([describe_review(sample), *(review.origin.notes or ())]), review_cautions(sample)
    about = About(sample.species, parsed.text, method, level, float(review.window), text, notes)
    if method == "beta":
        from calldensity.bayes.pymc_models import PerBin

        if parsed.columns:
            raise ValueError(
                f"method='beta' is the study-level model, '~ 1'. Leave method out for {formula!r}."
            )
        about = replace(about, model=f"{text} {describe_per_bin(priors.bin_rate)}")
        careful = replace(sampling, target_accept=max(sampling.target_accept, _PER_BIN_ACCEPT))
        record = PerBin.of(sample, priors.bin_rate, generator).solve(about, careful, generator)
    else:
        problem = _problem(sample, parsed, priors)
        text += " " + describe_regression(problem.grouping, problem.counts, priors)
        notes = [*notes, *design_cautions(problem.grouping, bool(parsed.covariates))]
        record = problem.solve(replace(about, model=text, notes=notes), sampling, generator)
    return _checked(Regression(record))


def pymc_model(
    review: Review, formula: str = "~ 1", *, species: str | None = None, priors: Priors = _PRIORS
) -> Any:
    """The PyMC model that `fit` samples, to extend or sample yourself. An unsure answer is half a yes.

    Parameters
    ----------
    review, formula, species, priors
        As in `fit`.

    Returns
    -------
    pymc.Model
        Not yet sampled.
    """
    return regression_problem(review, formula, species=species, priors=priors).model()


def regression_problem(
    review: Review, formula: str, *, species: str | None = None, priors: Priors = _PRIORS
) -> Problem:
    parsed, sample = _prepare(review, formula, species, priors)
    return _problem(sample, parsed, priors)


def load(path: str | PathLike[str]) -> Regression:
    """Read a fit that `Regression.save` wrote. It needs no review, and has everything but the PyMC model.

    Parameters
    ----------
    path
        The netCDF file.

    Returns
    -------
    Regression
        As it was saved.
    """
    return _checked(Regression(FitRecord.load(Path(path))))


def _checked(result: Regression) -> Regression:
    if not result.converged:
        warnings.warn(result.diagnostics.verdict(), ConvergenceWarning, stacklevel=3)
    return result


def _prepare(review: Review, formula: str, species: str | None, priors: Priors) -> tuple[Formula, Evidence]:
    if not isinstance(review, Review):
        raise TypeError(
            f"A regression takes a Review, not a {type(review).__name__}: see draw and load_review."
        )
    if not isinstance(priors, Priors):
        raise TypeError(f"priors takes a bayes.Priors, such as Priors(effect=1); got {priors!r}.")
    parsed, names = Formula.parse(formula), species_in(review, species)
    if len(names) > 1:
        raise ValueError(f"Each species has its own regression. Name one with species=: {', '.join(names)}.")
    return parsed, answered_part(with_day_of_year(review, parsed), names[0])


def _problem(sample: Evidence, formula: Formula, priors: Priors) -> Problem:
    grouping = Grouping.of(sample, formula)
    counts = Counts.of(sample, grouping.groups)
    for label in ("yes", "no"):
        if label not in counts.label:
            raise ValueError(
                f"No randomly drawn clip of {sample.species!r} was answered {label}, so nothing ties its "
                "scores to calls. Answer more clips (draw_more), or report the bounds that estimate gives."
                + sample.review.why_few_random()
            )
    if len(counts.position) < 2:
        raise ValueError(
            f"All windows of {sample.species!r} score alike, so there is no mixture to fit. Use compare."
        )
    return Problem(grouping, counts, model_inputs(counts, grouping, priors))


_FEW_CALLS, _FEW_LEVELS = 10, 5


def describe_review(sample: Evidence) -> str:
    length = f"{sample.review.window:g} s " if np.isfinite(sample.review.window) else ""
    yes, no, unsure = ((sample.label[sample.random] == label).sum() for label in ("yes", "no", "unsure"))
    return (
        f"Call density is the share of analysed {length}windows that hold some part of a call. "
        f"Of {sample.census.windows.sum():,} windows, {yes + no + unsure:,} drawn at random "
        f"were heard: {yes:,} yes, {no:,} no and {unsure:,} unsure."
    )


def describe_regression(grouping: Grouping, counts: Counts, priors: Priors) -> str:
    groups, cells = counts.windows.shape
    sentences = [
        f"Logit(density) followed the formula in {plural(groups, 'group')} of recordings. Each group's "
        f"counts in {cells} score cells were an overdispersed mixture of calls and non-calls, whose scores "
        "could each shift with the group and the covariates, and each answer followed the chance of a call "
        f"in its group and cell (calldensity {version('calldensity')})."
    ]
    if grouping.terms:
        sentences.append(f"The random intercepts were {', '.join(term.name for term in grouping.terms)}.")
    own = "".join(f", Normal({mean:g}, {sd:g}) for {name}" for name, (mean, sd) in priors.effects.items())
    sentences.append(
        f"Priors were Normal({priors.intercept[0]:g}, {priors.intercept[1]:g}) for logit(density) at the "
        f"covariates' means{own}, Normal(0, {priors.effect:g}) for {'other ' * bool(own)}standardised "
        f"effects, and log-normal with median {priors.spread:g} for standard deviations."
    )
    if (counts.label == "unsure").any():
        sentences.append(
            "Draws were pooled from fits that read the unsure clips as no, as yes and as half of each."
        )
    return " ".join(sentences)


def describe_per_bin(prior: float) -> str:
    return (
        f"Each score bin's call rate had a Beta({prior:g}, {prior:g}) prior, as in Navine et al. (2024), and "
        f"unsure clips were left out (calldensity {version('calldensity')})."
    )


def review_cautions(sample: Evidence) -> list[str]:
    notes = []
    if waiting := int((sample.label == "").sum()):
        notes.append(f"{plural(waiting, 'clip')} not yet heard: left out, not counted as no.")
    if picked := int((~sample.random & (sample.label != "")).sum()):
        notes.append(
            f"{plural(picked, 'clip')} not drawn at random: no sample, so no part of the coefficients."
        )
    if (yes := int((sample.label[sample.random] == "yes").sum())) < _FEW_CALLS:
        notes.append(
            f"The fit rests on {plural(yes, 'clip')} answered yes, and so mostly on its priors. Draw more."
        )
    return notes


def design_cautions(grouping: Grouping, has_covariates: bool) -> list[str]:
    notes = []
    if grouping.added:
        added = " + ".join(f"(1 | {name})" for name in grouping.added)
        notes.append(
            f"{added} was added to the formula: windows that share such a column are not independent."
        )
    if grouping.uneven:
        notes.append(
            f"The answered clips bunch by {' and '.join(grouping.uneven)}, as on a sheet that was sorted "
            "and not finished. The model lets the parts that nobody reached differ from the rest."
        )
    if has_covariates and not grouping.terms:
        notes.append(
            "Nothing is replicated, so the effects describe these recordings, not other places or times. To "
            "generalise, name what was repeated, as in (1 | site) or (1 | date)."
        )
    for term in grouping.terms:
        if len(term.levels) < _FEW_LEVELS:
            notes.append(f"With {len(term.levels)} levels, sd({term.name}) comes mostly from its prior.")
    return notes
