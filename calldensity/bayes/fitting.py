"""From a review and a formula to a Regression."""

import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from calldensity.arrays import Seed
from calldensity.bayes import wording
from calldensity.bayes.counts import Counts
from calldensity.bayes.diagnostics import ConvergenceWarning
from calldensity.bayes.formula import Formula
from calldensity.bayes.groups import Grouping, with_day_of_year
from calldensity.bayes.inputs import model_inputs
from calldensity.bayes.priors import Priors
from calldensity.bayes.record import About, Record
from calldensity.bayes.regression import Problem
from calldensity.bayes.result import Regression
from calldensity.bayes.settings import Sampling
from calldensity.estimates.answering import answered_part
from calldensity.review.options import check_choice, species_in
from calldensity.review.review import Review
from calldensity.review.sample import Sample
from calldensity.stats.intervals import check_level

Method: TypeAlias = Literal["regression", "beta"]
_PRIORS, _SAMPLING = Priors(), Sampling()
_PER_BIN_ACCEPT = 0.95


def fit(
    review: Review,
    formula: str = "~ 1",
    *,
    species: str | None = None,
    method: Method = "regression",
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
    check_choice("method", method, get_args(Method))
    check_level(level)
    if not isinstance(sampling, Sampling):
        raise TypeError(f"sampling takes a bayes.Sampling, such as Sampling(draws=2000); got {sampling!r}.")
    parsed, sample = _prepare(review, formula, species, priors)
    generator = np.random.default_rng(rng)
    text, notes = wording.describe_review(sample), wording.review_cautions(sample)
    about = About(sample.species, parsed.text, method, level, float(review.window), text, notes)
    if method == "beta":
        from calldensity.bayes.per_bin import PerBin

        if parsed.columns:
            raise ValueError(
                f"method='beta' is the study-level model, '~ 1'. Leave method out for {formula!r}."
            )
        about = replace(about, model=f"{text} {wording.describe_per_bin(priors.bin_rate)}")
        careful = replace(sampling, target_accept=max(sampling.target_accept, _PER_BIN_ACCEPT))
        record = PerBin.of(sample, priors.bin_rate, generator).solve(about, careful, generator)
    else:
        problem = _problem(sample, parsed, priors)
        text += " " + wording.describe_regression(problem.grouping, problem.counts, priors)
        notes = [*notes, *wording.design_cautions(problem.grouping, bool(parsed.covariates))]
        record = problem.solve(replace(about, model=text, notes=notes), sampling, generator)
    return _checked(Regression(record))


def pymc_model(
    review: Review, formula: str = "~ 1", *, species: str | None = None, priors: Priors = _PRIORS
) -> Any:
    """The PyMC model that `fit` samples, to extend or sample yourself. An unsure answer is half a yes."""
    return regression_problem(review, formula, species=species, priors=priors).model()


def regression_problem(
    review: Review, formula: str, *, species: str | None = None, priors: Priors = _PRIORS
) -> Problem:
    parsed, sample = _prepare(review, formula, species, priors)
    return _problem(sample, parsed, priors)


def load(path: str | PathLike[str]) -> Regression:
    """Read a fit that `Regression.save` wrote. It needs no review, and has everything but the PyMC model."""
    return _checked(Regression(Record.load(Path(path))))


def _checked(result: Regression) -> Regression:
    if not result.converged:
        warnings.warn(result.diagnostics.verdict(), ConvergenceWarning, stacklevel=3)
    return result


def _prepare(review: Review, formula: str, species: str | None, priors: Priors) -> tuple[Formula, Sample]:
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


def _problem(sample: Sample, formula: Formula, priors: Priors) -> Problem:
    grouping = Grouping.of(sample, formula)
    counts = Counts.of(sample, grouping.groups)
    for label in ("yes", "no"):
        if label not in counts.label:
            raise ValueError(
                f"No randomly drawn clip of {sample.species!r} was answered {label}, so nothing ties its "
                "scores to calls. Answer more clips (draw_more), or report the bounds that estimate gives."
            )
    if len(counts.position) < 2:
        raise ValueError(
            f"All windows of {sample.species!r} score alike, so there is no mixture to fit. Use compare."
        )
    return Problem(grouping, counts, model_inputs(counts, grouping, priors))
