"""From a review and a formula to a Regression, with the words that describe it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from calldensity.arrays import Array, Floats, Seed
from calldensity.bayes.counts import Counts, calls_per_bout
from calldensity.bayes.formula import Formula, Grouping, check_size, with_day_of_year
from calldensity.bayes.model import Model, Priors, group_calls, replicate
from calldensity.bayes.result import (
    COMMUNITY,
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
from calldensity.bayes.sampling import ConvergenceWarning, Sampler, Sampling, checked_run
from calldensity.estimates.display import plural
from calldensity.review.answering import answered_community, answered_part
from calldensity.review.evidence import Evidence
from calldensity.review.options import Names, as_names, check_choice, species_in
from calldensity.review.review import Review
from calldensity.stats.intervals import check_level


def _solve(model: Model, about: About, settings: Sampling, rng: np.random.Generator) -> FitRecord:
    counts, clips = model.counts, model.counts.clips
    chains, diagnostics = checked_run(Sampler(model, rng).run, settings, model.main_parameters())
    shape = chains.points.shape[:2]
    points, present = (a.reshape(-1, *a.shape[2:]) for a in (chains.points, chains.given["present"]))
    reading = chains.given["reading"].ravel()
    density = group_calls(model, points, reading, rng) / np.where(model.size > 0, model.size, np.nan)
    drawn, here = model.reported(points), (rng.random(present.shape) < present)[..., model.site]
    drawn["density"] = ("species", "group"), density * here
    if "level_raw" in drawn:
        drawn["level_raw"] = model.dims["level_raw"], _rounded(model, drawn["level_raw"][1])
    if model.sites is not None:
        drawn["present"] = ("species", "site"), present.astype(np.float32)
        drawn["density_if_present"] = ("species", "group"), density.astype(np.float32)
    if clips.odds.shape[1] > 1:
        drawn["reading"] = (), reading
    _, group, cell = np.unravel_index(clips.place, counts.windows.shape)
    sizes = {"windows": counts.windows, "reviewed": counts.add_up(clips.label != "")}
    sizes["unsure"] = counts.add_up(clips.label == "unsure")
    of_clips = {"group": group, "cell": cell} | {
        name: getattr(clips, name) for name in ("weight", "steepness", "offset")
    }
    keys = model.grouping.groups.keys
    constant = {
        **{name: (("species", "group"), a.sum(axis=2).astype(np.int64)) for name, a in sizes.items()},
        **{f"clip_{name}": (("clip",), values) for name, values in of_clips.items()},
        "position": (("species", "cell"), counts.position),
        **group_columns(keys),
    }
    observed = {"answer": (("clip",), counts.answers), "counts": (_TABLE, counts.windows)}
    datasets = {
        "posterior": _dataset(model, drawn, shape),
        "sample_stats": labelled({name: (DRAW, a) for name, a in chains.statistics.items()}, {}),
        "observed_data": _dataset(model, observed),
        "constant_data": _dataset(model, constant),
    }
    checks = partial(_checks, model, points, present, shape, int(rng.integers(2**32)))
    return FitRecord(about, diagnostics, datasets, keys, checks, partial(_in_pymc, model))


def _dataset(model: Model, variables: Mapping[str, tuple[Any, Array]], draws: tuple[int, ...] = ()) -> Any:
    """`draws` splits the first axis into chains. One species needs no dimension."""
    if draws:
        variables = {
            n: ((*DRAW, *dims), a.reshape(*draws, *a.shape[1:])) for n, (dims, a) in variables.items()
        }
    dataset = labelled(variables, model.coords)
    return dataset if model.pooled else dataset.isel(species=0, drop=True, missing_dims="ignore")


def _checks(model: Model, points: Floats, present: Floats, shape: tuple[int, ...], seed: int) -> Datasets:
    rng = np.random.default_rng(seed)
    prior = model.prior_draws(PRIOR_DRAWS, rng)
    datasets = {"prior": _dataset(model, model.reported(prior), (1, PRIOR_DRAWS))}
    sources = {"prior": (prior, None, (1, PRIOR_DRAWS)), "posterior": (points, present, shape)}
    for name, (source, there, draws) in sources.items():
        chance, answer, table = replicate(model, source, there, rng)
        variables = {"answer": (("clip",), answer), "counts": (_TABLE, table)}
        datasets[f"{name}_predictive"] = _dataset(model, variables, draws)
    likelihood = answer_likelihood(model.counts.answers, chance.reshape(*shape, -1), model.coords)
    return datasets | {"log_likelihood": _rounded(model, likelihood)}


def _rounded(model: Model, draws: Any) -> Any:
    """For a community's two largest arrays, which no table reads. Three digits pack into half the room."""
    return (draws.astype(np.float16) if model.pooled else draws).astype(np.float32)


def _in_pymc(model: Model) -> Any:
    from calldensity.bayes.pymc_models import build_model

    return build_model(model)


_TABLE = ("species", "group", "cell")
FitMethod: TypeAlias = Literal["regression", "beta"]
_PRIORS, _SAMPLING = Priors(), Sampling()
_PER_BIN_ACCEPT = 0.95


def fit(
    review: Review,
    formula: str = "~ 1",
    *,
    species: Names = None,
    absence: bool | None = None,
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
    parsed, review, samples = _prepare(review, formula, species, priors)
    generator = np.random.default_rng(rng)
    text = " ".join([describe_review(samples, method), *(review.origin.notes or ())])
    name, notes = samples[0].species if len(samples) == 1 else COMMUNITY, review_cautions(samples, method)
    about = About(name, parsed.text, method, level, float(review.window), text, notes)
    if method == "beta":
        from calldensity.bayes.pymc_models import PerBin

        if len(samples) > 1:
            raise ValueError("method='beta' fits one species. Name one with species=.")
        if parsed.columns:
            raise ValueError(
                f"method='beta' is the study-level model, '~ 1'. Leave method out for {formula!r}."
            )
        about = replace(about, model=f"{text} {describe_per_bin(priors.bin_rate)}")
        careful = replace(sampling, target_accept=max(sampling.target_accept, _PER_BIN_ACCEPT))
        record = PerBin.of(answered_part(review, name), priors.bin_rate, generator).solve(
            about, careful, generator
        )
    else:
        model = _model(parsed, review, samples, priors, absence)
        notes = [*notes, *design_cautions(model.grouping, bool(parsed.covariates))]
        about = replace(about, model=f"{text} {describe_regression(model, samples)}", notes=notes)
        record = _solve(model, about, sampling, generator)
    return _checked(Regression(record))


def pymc_model(
    review: Review,
    formula: str = "~ 1",
    *,
    species: Names = None,
    absence: bool | None = None,
    priors: Priors = _PRIORS,
) -> Any:
    """The PyMC model that `fit` samples, to extend or sample yourself.

    Unsure answers and listeners' error rates have the middle one of their readings.

    Parameters
    ----------
    review, formula, species, absence, priors
        As in `fit`.

    Returns
    -------
    pymc.Model
        Not yet sampled.
    """
    return _in_pymc(regression_model(review, formula, species=species, absence=absence, priors=priors))


def regression_model(
    review: Review,
    formula: str,
    *,
    species: Names = None,
    absence: bool | None = None,
    priors: Priors = _PRIORS,
) -> Model:
    return _model(*_prepare(review, formula, species, priors), priors, absence)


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


def _prepare(
    review: Review, formula: str, species: Names, priors: Priors
) -> tuple[Formula, Review, list[Evidence]]:
    if not isinstance(review, Review):
        raise TypeError(
            f"A regression takes a Review, not a {type(review).__name__}: see draw and load_review."
        )
    if not isinstance(priors, Priors):
        raise TypeError(f"priors takes a bayes.Priors, such as Priors(effect=1); got {priors!r}.")
    parsed, names = Formula.parse(formula), species_in(review, species)
    if len(names) > 1 and not as_names(species):
        raise ValueError(
            f"Fit all species together with species='all', or name one with species=: {', '.join(names)}."
        )
    if len(names) > 1 and COMMUNITY in names:
        raise ValueError(
            f"{COMMUNITY!r} names the rows of all species together. Leave that species out, or fit it alone."
        )
    review = with_day_of_year(review, parsed)
    every = answered_community(review) if review.on_budget else {n: answered_part(review, n) for n in names}
    return parsed, review, [every[name] for name in names]


def _model(
    formula: Formula, review: Review, samples: Sequence[Evidence], priors: Priors, absence: bool | None
) -> Model:
    if not isinstance(absence, bool | None):
        raise TypeError(f"absence is True, False or None; got {absence!r}.")
    several = len(samples) > 1
    may_be_absent = several or review.on_budget if absence is None else absence
    grouping = Grouping.of(samples, formula, by_site=may_be_absent or several)
    if absence and grouping.sites() is None:
        raise ValueError(
            "absence=True needs a `site` column with several sites. Add it with with_covariates."
        )
    check_size(len(samples), grouping)
    counts, whose = (
        Counts.of(review, samples, grouping.groups),
        "these species" if several else repr(samples[0].species),
    )
    for label in ("yes", "no"):
        if label not in counts.clips.label:
            raise ValueError(
                f"No drawn clip of {whose} was answered {label}, so nothing ties scores to calls. "
                "Answer more clips (draw_more), or report the bounds that estimate gives."
            )
    if np.count_nonzero(counts.windows.sum(axis=1), axis=1).max() < 2:
        raise ValueError(f"All windows of {whose} score alike, so there is no mixture to fit. Use compare.")
    bout = calls_per_bout(review, counts.species) if may_be_absent and grouping.sites() else None
    return Model(counts, grouping, priors, bout=bout)


_FEW_CALLS, _FEW_LEVELS, _FEW_SPECIES, _MOST_NAMED = 10, 5, 5, 8


def _taught(sample: Evidence, method: FitMethod) -> Array:
    """Which clips the fit learns from, if they have been heard."""
    if method == "beta":
        return sample.random
    return sample.ignorable if sample.review.on_budget else sample.random | sample.informative


def describe_review(samples: Sequence[Evidence], method: FitMethod) -> str:
    review, several = samples[0].review, len(samples) > 1
    length = f"{review.window:g} s " if np.isfinite(review.window) else ""
    labels = np.concatenate([sample.label[_taught(sample, method)] for sample in samples])
    yes, no, unsure = ((labels == label).sum() for label in ("yes", "no", "unsure"))
    random = sum(int((sample.label[sample.random] != "").sum()) for sample in samples)
    picked = f" and {more:,} chosen by their scores" if (more := yes + no + unsure - random) > 0 else ""
    return (
        f"Call density is the share of analysed {length}windows that hold some part of a call. "
        f"Of {samples[0].census.windows.sum():,} windows{f' for each of {len(samples)} species' * several}, "
        f"{random:,} drawn at random{picked} were heard: {yes:,} yes, {no:,} no and {unsure:,} unsure."
    )


def describe_regression(model: Model, samples: Sequence[Evidence]) -> str:
    (_, groups, cells), priors, terms = model.counts.windows.shape, model.priors, model.grouping.terms
    sentences = [
        f"Logit(density) followed the formula in {plural(groups, 'group')} of recordings. Each group's "
        f"counts in {'up to ' * model.pooled}{cells} score cells were an overdispersed mixture of calls and "
        "non-calls, whose scores could each shift with the group and the covariates, and each answer "
        f"followed the chance of a call in its group and cell (calldensity {version('calldensity')})."
    ]
    if model.counts.clips.offset.any():
        sentences.append(
            "A chosen clip had higher or lower odds than its cell, as the default model gave them."
        )
    if terms:
        kind = "terms" if any(np.ndim(term.value) for term in terms) else "intercepts"
        sentences.append(f"The random {kind} were {', '.join(term.name for term in terms)}.")
    if model.pooled:
        sentences.append("Each species' coefficients were normal around the community's.")
    if model.sites is not None:
        sentences.append(
            "A species could be absent from a site, by a logistic regression on the site's covariates, so "
            "the effects on density are those where it is present."
        )
    own = "".join(f", Normal({mean:g}, {sd:g}) for {name}" for name, (mean, sd) in priors.effects.items())
    among = f" ({priors.species_spread:g} for those of effects among species)" * model.pooled
    sentences.append(
        f"Priors were Normal({priors.intercept[0]:g}, {priors.intercept[1]:g}) for logit(density) at the "
        f"covariates' means{own}, Normal(0, {priors.effect:g}) for {'other ' * bool(own)}standardised "
        f"effects, and log-normal with median {priors.spread:g} for standard deviations{among}."
    )
    doubts = {
        "the unsure answers": (model.counts.clips.label == "unsure").any(),
        "the listeners' measured error rates": any(sample.rates is not None for sample in samples),
    }
    if (readings := model.counts.clips.odds.shape[1]) > 1:
        doubted = " and ".join(name for name, present in doubts.items() if present)
        sentences.append(f"Draws were pooled from {readings} readings of {doubted}.")
    return " ".join(sentences)


def describe_per_bin(prior: float) -> str:
    return (
        f"Each score bin's call rate had a Beta({prior:g}, {prior:g}) prior, as in Navine et al. (2024), and "
        f"unsure clips were left out (calldensity {version('calldensity')})."
    )


def review_cautions(samples: Sequence[Evidence], method: FitMethod) -> list[str]:
    notes = []
    if waiting := sum(int((sample.label == "").sum()) for sample in samples):
        notes.append(f"{plural(waiting, 'clip')} not yet heard: left out, not counted as no.")
    if unused := sum(int((sample.label[~_taught(sample, method)] != "").sum()) for sample in samples):
        origin = "not drawn at random" if method == "beta" else "from elsewhere"
        notes.append(f"{plural(unused, 'clip')} {origin}: no sample, so no part of the coefficients.")
    heard = {
        sample.species: int((sample.label[_taught(sample, method)] == "yes").sum()) for sample in samples
    }
    if (yes := sum(heard.values())) < _FEW_CALLS:
        notes.append(
            f"The fit rests on {plural(yes, 'clip')} answered yes, and so mostly on its priors. Draw more."
        )
    elif silent := [name for name, count in heard.items() if not count]:
        names = ", ".join(silent[:_MOST_NAMED]) + (" and others" if silent[_MOST_NAMED:] else "")
        notes.append(f"No clip was answered yes for {names}. Their effects are borrowed from the community.")
    if 1 < len(samples) < _FEW_SPECIES:
        notes.append(f"With {len(samples)} species, how much they differ comes mostly from its prior.")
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
