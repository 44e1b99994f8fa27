"""From a review to an Estimate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np

from calldensity.arrays import Bools, Ints, Seed
from calldensity.choices import Method
from calldensity.estimates.answering import answered_community, answered_part
from calldensity.estimates.fits import Fit, Question, Tally
from calldensity.estimates.models import fit_by_community, fit_by_curve
from calldensity.estimates.paper import fit_by_paper
from calldensity.estimates.result import TIDY_COLUMNS, Estimate
from calldensity.review.labels import Label
from calldensity.review.options import Names, as_names, check_choice, species_in
from calldensity.review.review import Review
from calldensity.review.sample import Sample, member_of
from calldensity.stats.beta import PRIOR
from calldensity.stats.intervals import check_level


def estimate(
    review: Review,
    *,
    by: Names = None,
    method: Method | None = None,
    level: float = 0.9,
    species: Names = None,
    average_over: Names = None,
    prior: float | None = None,
    rng: Seed = None,
) -> Estimate:
    """Estimate call density: the share of analysed windows that hold the call.

    Parameters
    ----------
    review
        A review with answers. Clips not yet heard are left out.
    by
        One or more columns, or the periods "hour", "date", "week", "month" and "year".
    method
        By default "community" for a review on one budget: one model of all species, which knows each
        window's context. Otherwise "curve", which fits each species from its own scores. Both share strength
        between groups, and can say that a species is absent. The others
        are Navine et al.'s: "beta" (each group from its own clips), and "bin_rate", "mixture" and
        "ensemble" (strategies 1 to 3, each group from the whole study's clips).
    level
        The probability that each interval holds.
    species
        Only some of the review's species.
    average_over
        Weight the groups of these columns equally, such as "site", not by their recording effort.
    prior
        The constant c of the paper's Beta(c, c) priors; 0.1 unless told.
    rng
        A seed for the posterior draws. Another kind of processor rounds differently, so there the same seed
        gives figures that agree only within Monte Carlo error.

    Examples
    --------
    >>> import calldensity as cd, pandas as pd
    >>> scores = cd.read_scores(pd.DataFrame({"score": np.random.default_rng(0).normal(size=50)}))
    >>> review = cd.draw(scores, 50, rng=1)
    >>> sheet = review.sheet().assign(label=["yes"] * 10 + ["no"] * 40)
    >>> float(cd.estimate(review.with_labels(sheet), rng=1).tidy().loc[0, "estimate"])
    0.2
    """
    if not isinstance(review, Review):
        raise TypeError(f"estimate takes a Review, not a {type(review).__name__}: see draw and load_review.")
    if method is None:
        method = "curve" if review.surroundings is None else "community"
    check_choice("method", method, get_args(Method))
    if method == "community" and review.surroundings is None:
        raise ValueError("method='community' needs a round on one budget: see budget= in draw and draw_more.")
    check_level(level)
    if prior is not None and method in ("community", "curve"):
        raise ValueError("prior= belongs to the paper's methods: add method='beta', for instance.")
    question = Question(method, as_names(by), as_names(average_over), PRIOR if prior is None else prior)
    if both := set(question.by) & set(question.average_over):
        raise ValueError(f"{both.pop()!r} is in both by and average_over. Keep it in one.")
    if clash := set(question.by) & {*TIDY_COLUMNS, "group", "draw", "density"}:
        raise ValueError(
            f"Cannot estimate by {clash.pop()!r}, which is a column of the result. "
            "Species are always kept apart; a covariate of that name must be renamed."
        )
    names, generator = species_in(review, species), np.random.default_rng(rng)
    if method == "community":
        samples = answered_community(review)
    else:
        samples = {name: answered_part(review, name) for name in names}
    seeds = {name: int(generator.integers(2**63)) for name in names}
    fits = _fit(question, samples, seeds)
    tallies = {name: _tally(samples[name], question) for name in names}
    keys = review.groups(question.by).keys
    return Estimate(question, level, keys, fits, tallies, review, partial(_refit, question, samples, seeds))


def _refit(
    question: Question,
    samples: Mapping[str, Sample],
    seeds: Mapping[str, int],
    species: Sequence[str],
    unsure: Label,
) -> dict[str, Fit]:
    settled = {name: sample.with_unsure_as(unsure) for name, sample in samples.items()}
    if question.method == "community":  # one seed serves all species
        return _fit(question, settled, dict.fromkeys(species, next(iter(seeds.values()))))
    return _fit(question, settled, {name: seeds[name] for name in species})


def _fit(question: Question, samples: Mapping[str, Sample], seeds: Mapping[str, int]) -> dict[str, Fit]:
    """The fits of the species that have a seed."""
    by, rngs = (*question.by, *question.average_over), {n: np.random.default_rng(s) for n, s in seeds.items()}
    if question.method == "community":
        fits = fit_by_community(samples, list(rngs), by, next(iter(rngs.values())))
    elif question.method == "curve":
        fits = {name: fit_by_curve(samples[name], by, rng) for name, rng in rngs.items()}
    else:
        fits = {
            name: fit_by_paper(samples[name], by, question.method, question.prior, rng)
            for name, rng in rngs.items()
        }
    if not question.average_over:
        return fits
    return {name: _average(question, samples[name], fit, rngs[name]) for name, fit in fits.items()}


def _average(question: Question, sample: Sample, fit: Fit, rng: np.random.Generator) -> Fit:
    if question.method == "beta" and not question.by:
        study = fit_by_paper(sample, (), question.method, question.prior, rng)
        fit = replace(fit, auc=study.auc, auc_draws=study.auc_draws[: len(fit.draws)])
    review, over = sample.review, question.average_over
    member = member_of(review.groups((*question.by, *over)))
    part_of, notes = review.groups(question.by).codes[member], fit.notes
    # Levels that belong to one group each, like sites within a treatment, are not meant to match.
    groups_per_level = np.bincount(review.groups(over).codes[member])
    if groups_per_level.max() > 1 and groups_per_level.min() <= part_of.max():
        notes += (
            f"Not every group has every {' and '.join(over)}, and each is averaged over its "
            "own. To compare like with like, filter the scores to what they share before drawing.",
        )
    return replace(fit.combined(part_of, np.ones(len(part_of))), notes=notes)


def _tally(sample: Sample, question: Question) -> Tally:
    groups = sample.review.groups(question.by)
    inside = sample.informative if question.method == "community" else sample.random

    def count(which: Bools) -> Ints:
        return np.bincount(groups.codes[sample.block[which]], minlength=len(groups.keys))

    yes, no, unsure = (count(inside & (sample.label == label)) for label in ("yes", "no", "unsure"))
    picked = count(~inside & (sample.label == "yes")), count(~inside & (sample.label != ""))
    windows = np.bincount(groups.codes, sample.census.windows, len(groups.keys)).astype(np.int64)
    return Tally(windows, yes, no, unsure, *picked, int((sample.label == "").sum()))
