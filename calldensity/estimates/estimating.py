"""From a review to an Estimate."""

from functools import partial
from typing import get_args

import numpy as np

from calldensity.arrays import Seed
from calldensity.choices import Method
from calldensity.estimates.answering import answered_part
from calldensity.estimates.fits import Fit
from calldensity.estimates.methods import Question, tally
from calldensity.estimates.result import TIDY_COLUMNS, Estimate
from calldensity.review.labels import Label
from calldensity.review.options import Names, as_names, check_choice, species_in
from calldensity.review.review import Review
from calldensity.review.sample import Sample
from calldensity.stats.beta import PRIOR
from calldensity.stats.intervals import check_level


def estimate(
    review: Review,
    *,
    by: Names = None,
    method: Method = "curve",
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
        "curve" shares strength between scores and groups, and can say that a species is absent. The others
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
    check_choice("method", method, get_args(Method))
    check_level(level)
    if prior is not None and method == "curve":
        raise ValueError("prior= belongs to the paper's methods: add method='beta', for instance.")
    question = Question(method, as_names(by), as_names(average_over), PRIOR if prior is None else prior)
    if both := set(question.by) & set(question.average_over):
        raise ValueError(f"{both.pop()!r} is in both by and average_over. Keep it in one.")
    if clash := set(question.by) & {*TIDY_COLUMNS, "group", "draw", "density"}:
        raise ValueError(
            f"Cannot estimate by {clash.pop()!r}, which is a column of the result. "
            "Species are always kept apart; a covariate of that name must be renamed."
        )
    samples = {name: answered_part(review, name) for name in species_in(review, species)}
    generator = np.random.default_rng(rng)
    seeds = {name: int(generator.integers(2**63)) for name in samples}
    keys = review.groups(question.by).keys
    fits = {name: question.fit(sample, seeds[name]) for name, sample in samples.items()}
    tallies = {name: tally(sample, question.by) for name, sample in samples.items()}
    return Estimate(question, level, keys, fits, tallies, review, partial(_refit, question, samples, seeds))


def _refit(
    question: Question, samples: dict[str, Sample], seeds: dict[str, int], species: str, unsure: Label
) -> Fit:
    return question.fit(samples[species].with_unsure_as(unsure), seeds[species])
