"""From a review and a formula to a Regression."""

import warnings
from dataclasses import asdict, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np
import xarray as xr

from calldensity.advice import call, option
from calldensity.arrays import Seed
from calldensity.bayes import wording
from calldensity.bayes.formula import Formula, with_columns
from calldensity.bayes.model import Calling, Model
from calldensity.bayes.per_bin import per_bin
from calldensity.bayes.record import COMMUNITY, Datasets, FitRecord, flat
from calldensity.bayes.reporting import Report
from calldensity.bayes.result import Regression
from calldensity.bayes.sampling import (
    INDEPENDENT,
    STRATA,
    ConvergenceWarning,
    Diagnostics,
    Sampling,
    convergence,
    pymc,
    runs,
)
from calldensity.choices import Names, as_names, check_choice, check_level, check_type
from calldensity.estimates.fits import Tally
from calldensity.estimates.fitting import checked, usual_draws
from calldensity.review.answering import answered_community, answered_part
from calldensity.review.options import species_in
from calldensity.review.review import Review
from calldensity.stats.draws import MOST_R_HAT
from calldensity.stats.model.priors import Priors
from calldensity.stats.model.sampling import Approximation
from calldensity.workers import progress_bar, repeatable

if TYPE_CHECKING:
    from calldensity.bayes.pymc_models import Extra

FitMethod: TypeAlias = Literal["regression", "beta"]
_SAMPLING = Sampling()
_FEWEST_DRAWS, _MOST_NUMBERS = 800, 100_000_000
_USUAL_TURNS, _NUTS = 12, "NUTS (PyMC)"
_RETRIES, _FURTHER_STEPS, _PARTICLES = 3, (0.5, 0.5, 0.5, 0.3, 0.3, 0.2), 256


def fit(
    review: Review,
    formula: str = "~ 1",
    *,
    species: Names = None,
    absence: bool | None = None,
    method: FitMethod = "regression",
    level: float = 0.9,
    priors: Priors | None = None,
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
        A random slope is written (1 + hour | site).
        The site, and any column that clips were drawn by, gets a random intercept if it is left out.
    species
        One name, several, or "all". Several are fitted together, and their effects pooled around the
        community's.
    absence
        Whether a species may be absent from a site. The effects are then on its calling where it is present,
        and `tidy(presence=True)` has those on its presence. By default it may with several species, or on one
        budget.
    method
        "beta" is the per-bin model of Navine et al. (2024), for the formula "~ 1" only.
    level
        The probability that each interval holds.
    priors, sampling
        Other priors, and other settings of the draws.
    rng
        A seed.

    Returns
    -------
    Regression
        The effects, with intervals and their checks.

    Warns
    -----
    ConvergenceWarning
        If the fit has not converged. The result's printout and tables say so too.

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
    check_type(sampling, Sampling, "a bayes.Sampling for sampling", "give the settings to that")
    generator = np.random.default_rng(rng)
    if method == "regression":
        model = regression_model(review, formula, species, absence, priors)
        return _checked(_solve(model, level, sampling, int(generator.integers(2**63))))
    name, *others = _species(review, species, priors)
    if others:
        raise ValueError(f"{option(method='beta')} fits one species. Name one with {option('species')}.")
    if Formula.parse(formula).columns:
        raise ValueError(
            f"{option(method='beta')} is the study-level model, '~ 1'. Leave it out for {formula!r}."
        )
    prior = (priors or Priors()).bin_rate
    return _checked(per_bin(answered_part(review, name), prior, level, sampling, generator))


@repeatable()
def _solve(model: Model, level: float, settings: Sampling, seed: int) -> FitRecord:
    modelled, rng, pairs = model.modelled, np.random.default_rng(seed), model.modelled.survey.pairs
    review, formula = model.samples[0].review, model.grouping.formula
    settings = replace(
        settings, draws=settings.draws or max(usual_draws(modelled.survey), _FEWEST_DRAWS) // 4
    )
    shape = settings.chains, settings.draws or 0
    if (numbers := shape[0] * shape[1] * (pairs + len(review.drawn))) > _MOST_NUMBERS:
        raise ValueError(
            f"{shape[0]} chains of {shape[1]:,} draws are {numbers:,} numbers, and the limit is "
            f"{_MOST_NUMBERS:,}. Take fewer draws, fewer species or coarser groups."
        )
    with progress_bar("Fitting", _USUAL_TURNS + 2 * STRATA) as bar:

        def tick() -> None:
            bar.total = max(bar.total or 0, bar.n + 2)
            bar.update()

        states = modelled.fit(1, rng, tick, design=model.design).states
        for attempt in range(1 + _RETRIES * (settings.retry and not settings.nuts)):
            states = [_further(pair[1], model, rng) for pair in states] if attempt else states
            report = Report(model, model.calling(states, rng))
            if settings.nuts:
                datasets, diagnostics = _by_nuts(report, settings, rng)
                break
            half = -(-shape[0] * shape[1] // (2 * STRATA)) * STRATA
            order = np.append(rng.permutation(half), half + rng.permutation(half))[: shape[0] * shape[1]]
            datasets = report.datasets(runs(states, len(order), rng, modelled.each, tick), shape, order, rng)
            r_hat = _convergence(datasets["posterior"], INDEPENDENT)[0]
            diagnostics = Diagnostics(r_hat, len(order), 0, *shape, attempt > 0, sampler=INDEPENDENT)
            if r_hat <= MOST_R_HAT + 10 / len(order):
                break
    calls = np.nan_to_num(flat(datasets["posterior"]["density"])).reshape(-1, *report.windows.shape)
    checks = [
        {"species": sample.species, **asdict(checked((calls[:, at] * report.windows[at]).round(), sample))}
        for at, sample in enumerate(model.samples)
    ]
    tallies = {own.species: Tally.of(own, modelled.groups, review.default_method) for own in model.samples}
    described = wording.describe_regression(model, settings.nuts)
    about = wording.about(review, tallies, formula.text, "regression", level, described)
    actions = [f"{row['species']}: {row['action']}" for row in checks if not row["agrees"]]
    notes = [*actions, *about.notes, *wording.design_cautions(model)]
    about = replace(about, notes=notes, first_year=formula.first_year, checks=checks)

    def refit(priors: Priors) -> FitRecord:
        return _solve(Model.of(model.samples, formula, priors, model.absence), level, settings, seed)

    rivals = {name: partial(refit, priors) for name, priors in modelled.priors.rivals().items()}
    datasets |= report.prior(rng) | report.data(tallies)
    make_model = partial(_in_pymc, model, report.calling)
    return FitRecord(about, diagnostics, datasets, model.grouping.keys, make_model, rivals)


def _further(
    state: Approximation, model: Model, rng: np.random.Generator
) -> tuple[Approximation, Approximation]:
    states = [state]
    for step in _FURTHER_STEPS:
        states = [*states[-2:], states[-1].turned(step, _PARTICLES, rng, model.modelled.each)]
    return states[0], states[-1]


def _convergence(posterior: xr.Dataset, sampler: str) -> tuple[float, float]:
    """The largest R-hat and the smallest effective sample size of what tables report."""
    arrays = [flat(a) for name, a in posterior.data_vars.items() if str(name).endswith("coefficient")]
    arrays += [flat(posterior["spread"].sel(aspect="density"))] if "spread" in posterior else []
    draws = np.hstack(arrays).reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1)
    r_hat, ess = convergence(draws, sampler)
    return float(r_hat.max()), float(ess.min())


def _by_nuts(report: Report, settings: Sampling, rng: np.random.Generator) -> tuple[Datasets, Diagnostics]:
    built = _in_pymc(report.model, report.calling)
    from calldensity.bayes.pymc_models import runs_of, sampled

    trace = sampled(built, settings, rng)
    statistics = xr.Dataset({n: trace.sample_stats[n] for n in ("diverging", "energy", "lp", "n_steps")})
    shape = statistics.sizes["chain"], statistics.sizes["draw"]
    drawn = runs_of(trace, report.model, report.calling.constants, rng)
    datasets = report.datasets(drawn, shape, np.arange(shape[0] * shape[1]), rng)
    figures = *_convergence(datasets["posterior"], _NUTS), int(statistics["diverging"].sum())
    return datasets | {"sample_stats": statistics}, Diagnostics(*figures, *shape, sampler=_NUTS)


def _in_pymc(model: Model, calling: Calling, extra: "Extra | None" = None) -> Any:
    pymc()
    from calldensity.bayes.pymc_models import build_model

    return build_model(model, calling, extra)


def pymc_model(
    review: Review,
    formula: str = "~ 1",
    *,
    species: Names = None,
    absence: bool | None = None,
    priors: Priors | None = None,
    extra: "Extra | None" = None,
) -> Any:
    """The model of `fit` in PyMC, to extend or sample yourself.

    Unsure answers and listeners' error rates have the middle one of their readings.

    Parameters
    ----------
    review, formula, species, absence, priors
        As in `fit`.
    extra
        A function that is called inside the model with the table of its groups. It returns what to add to
        some parts, by name, such as `{"activity": a_spatial_field}`: (groups,), or (species, groups).

    Returns
    -------
    pymc.Model
        Not yet sampled. Its `coefficient` is that of `fit`, and `value` has every part in every group.
    """
    model, rng = regression_model(review, formula, species, absence, priors), np.random.default_rng(0)
    return _in_pymc(model, model.calling(model.modelled.fit(1, rng, design=model.design).states, rng), extra)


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
    return _checked(FitRecord.load(Path(path)))


def _checked(record: FitRecord) -> Regression:
    if record.diagnostics.faults:
        warnings.warn(record.diagnostics.verdict(), ConvergenceWarning, stacklevel=3)
    return Regression(record)


def _species(review: Review, species: Names, priors: Priors | None) -> list[str]:
    check_type(priors, Priors | None, "a Priors for priors", "see Priors.change")
    names = species_in(review, species)
    if len(names) > 1 and not as_names(species):
        raise ValueError(
            f"Fit all species together with {option(species='all')}, or name one with {option('species')}: "
            f"{', '.join(names)}."
        )
    if len(names) > 1 and COMMUNITY in names:
        raise ValueError(
            f"{COMMUNITY!r} names the rows of all species together. Leave that species out, or fit it alone."
        )
    return names


def regression_model(
    review: Review,
    formula: str,
    species: Names = None,
    absence: bool | None = None,
    priors: Priors | None = None,
) -> Model:
    check_type(absence, bool | None, "True or False for absence", "leave it out for the default")
    names, parsed = _species(review, species, priors), Formula.parse(formula)
    review = with_columns(review, parsed)
    every = answered_community(review) if review.on_budget else {n: answered_part(review, n) for n in names}
    samples, by_default = [every[name] for name in names], len(names) > 1 or review.on_budget
    model = Model.of(samples, parsed, priors or Priors(), by_default if absence is None else absence)
    if absence and not model.absence:
        raise ValueError(
            f"{option(absence=True)} needs several sites in a `site` column. See {call('with_covariates')}."
        )
    for label in ("yes", "no"):
        if not any(label in sample.label[sample.informative] for sample in samples):
            whose = "these species" if model.several else repr(names[0])
            raise ValueError(
                f"No drawn clip of {whose} was answered {label}, so nothing ties scores to calls. Answer "
                f"more clips, with {call('draw_more', 'review')}, or report the bounds that estimate gives."
            )
    return model
