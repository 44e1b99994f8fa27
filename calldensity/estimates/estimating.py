"""From a review, or a published table of answers, to an Estimate."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from calldensity.advice import call, option
from calldensity.arrays import Floats, Seed
from calldensity.choices import Method, Names, as_names, check_choice, check_level, check_whole
from calldensity.estimates.fits import Bins, Fit, Request, Tally
from calldensity.estimates.fitting import fitted
from calldensity.estimates.paper import draws_for, fit_bins
from calldensity.estimates.result import TIDY_COLUMNS, Estimate
from calldensity.review.labels import Label
from calldensity.review.options import species_in
from calldensity.review.review import Review
from calldensity.stats import paper
from calldensity.stats.model.priors import Priors
from calldensity.stats.paper import PRIOR

_SPECIES = "target"  # of a published table


def estimate(
    review: Review,
    *,
    by: Names = None,
    method: Method | None = None,
    level: float = 0.9,
    species: Names = None,
    average_over: Names = None,
    priors: Priors | None = None,
    prior: float | None = None,
    draws: int | None = None,
    rng: Seed = None,
) -> Estimate:
    """Estimate call density: the share of analysed windows that hold the call.

    Parameters
    ----------
    review
        A review with answers. Clips not yet heard are left out.
    by
        One or more columns, or the periods "hour", "night", "date", "week", "month" and "year". Scores that
        were read with a place also have "from_sunrise", "from_sunset" and "sun".
    method
        By default one model of all species: "community", which knows each window's context; or, where the
        scores show none or clips were drawn by the paper's designs, "curve", which is the same model without
        it. It shares strength between groups, and can say that a species is absent. The others are
        Navine et al.'s: "beta" (each group from its own clips), and "bin_rate", "mixture" and "ensemble"
        (strategies 1 to 3, each group from the whole study's clips).
    level
        The probability that each interval holds.
    species
        Only some of the review's species.
    average_over
        Weight the groups of these columns equally, such as "site", not by their recording effort.
    priors
        Those of the default model; the learned ones unless told. See `Priors` and `Estimate.sensitivity`.
    prior
        The constant c of the paper's Beta(c, c) priors; 0.1 unless told.
    draws
        The least number of posterior draws. By default 4,000, and fewer for a large survey, down to 400.
    rng
        A seed for the posterior draws; without one, the estimate's `seed` is the one that was chosen. Another
        kind of processor rounds differently, so there it gives figures that agree within Monte Carlo error.

    Returns
    -------
    Estimate
        Print it for a summary, or take `tidy()`, `presence()` or `plot()`.

    Examples
    --------
    >>> import calldensity as cd, pandas as pd
    >>> scores = cd.read_scores(pd.DataFrame({"score": np.random.default_rng(0).normal(size=50)}))
    >>> review = cd.draw(scores, 50, rng=1)
    >>> sheet = review.sheet().assign(label=["yes"] * 10 + ["no"] * 40)
    >>> float(cd.estimate(review.with_labels(sheet), rng=1).tidy().loc[0, "estimate"])
    0.2
    """
    names = species_in(review, species)
    if method is None:
        method = review.default_method
    check_choice("method", method, get_args(Method))
    if method == "community" and review.surroundings is None:
        raise ValueError(
            f"{option(method='community')} needs each window's context, which this review did not keep. "
            f"A round on one budget adds it: {call('draw_more', 'review', budget=...)}."
        )
    check_level(level)
    modelled = method in ("community", "curve")
    if prior is not None and modelled:
        raise ValueError(
            f"{option('prior')} belongs to the paper's methods: add {option(method='beta')}, for instance. "
            f"The default model takes {option('priors')}."
        )
    if priors is not None and not (modelled and isinstance(priors, Priors)):
        raise ValueError(f"{option('priors')} takes a Priors, and belongs to the default model.")
    priors = priors or Priors() if modelled else None
    question = Request(
        method, as_names(by), as_names(average_over), PRIOR if prior is None else prior, draws, priors
    )
    if both := set(question.by) & set(question.average_over):
        raise ValueError(f"{both.pop()!r} is in both by and average_over. Keep it in one.")
    if clash := set(question.by) & {*TIDY_COLUMNS, "group", "draw", "density"}:
        raise ValueError(
            f"Cannot estimate by {clash.pop()!r}, which is a column of the result. "
            "Species are always kept apart; a covariate of that name must be renamed."
        )
    keys = review.groups(question.by).keys
    check_whole(1, question.most_draws(review), draws=draws)
    seed = _seed(rng)
    fits, samples, refit = fitted(review, question, names, seed)
    tallies = {name: Tally.of(samples[name], review.groups(question.by), method) for name in fits}
    return Estimate(question, level, keys, fits, tallies, review, refit, seed)


def _seed(rng: Seed) -> int:
    """A number that repeats the estimate, small enough to be typed into R."""
    return int(rng if isinstance(rng, int | np.integer) else np.random.default_rng(rng).integers(2**31))


def estimate_from_counts(
    yes: ArrayLike,
    no: ArrayLike,
    weights: ArrayLike,
    *,
    unsure: ArrayLike | None = None,
    prior: float = PRIOR,
    level: float = 0.9,
    rng: Seed = None,
) -> Estimate:
    """The paper's estimate from a table of answers, with bins from the lowest scores to the highest.

    Parameters
    ----------
    yes, no, unsure
        The answers in each bin.
    weights
        Each bin's share of the windows, or its number of windows.
    prior, level, rng
        As in `estimate`.

    Returns
    -------
    Estimate
        The density and the ROC-AUC, with intervals.

    Examples
    --------
    >>> fit = estimate_from_counts([0, 2, 6, 27], [49, 43, 41, 22], [0.5, 0.25, 0.125, 0.125], rng=1)
    >>> fit.tidy()[["term", "estimate"]]
          term  estimate
    0  density  0.097638
    1  roc_auc  0.912791
    """
    check_level(level)
    given = {
        "yes": yes,
        "no": no,
        "weights": weights,
        "unsure": np.zeros(np.shape(yes)) if unsure is None else unsure,
    }
    table = {name: np.asarray(values, dtype=np.float64) for name, values in given.items()}
    for name, values in table.items():
        if values.ndim != 1 or values.shape != table["yes"].shape:
            raise ValueError(
                f"{name} needs one number for each bin, as many as yes has; got {given[name]!r}."
            )
        if not (np.isfinite(values) & (values >= 0)).all() or (name != "weights" and (values % 1).any()):
            kind = "finite numbers" if name == "weights" else "whole numbers"
            raise ValueError(f"{name} must hold {kind}, none of them negative; got {given[name]!r}.")
    total, counted = table["weights"].sum(), not (table["weights"] % 1).any()
    if total == 0 or not (counted or np.isclose(total, [1, 100], rtol=0.02).any()):
        raise ValueError(
            f"The weights add up to {total:g}. Give every bin's share of the windows, or counts."
        )
    if (silent := (table["weights"] > 0) & (table["yes"] + table["no"] == 0)).any():
        raise ValueError(
            f"There is no yes or no answer in bin {', '.join(map(str, np.flatnonzero(silent) + 1))}, "
            "and a bin cannot be dropped or read as zero. Listen to some of its windows."
        )
    question = Request("beta", (), (), prior)
    seed = _seed(rng)
    fit = partial(_fit_table, table, prior, int(np.random.default_rng(seed).integers(2**63)))
    yes, no, unsure = (table[name].sum(keepdims=True).astype(np.int64) for name in ("yes", "no", "unsure"))
    tallies = {_SPECIES: Tally(np.array([np.nan]), yes, no, unsure, yes * 0, yes * 0)}
    keys, if_unsure = pd.DataFrame(index=[0]), partial(_refit_table, fit)
    return Estimate(question, level, keys, {_SPECIES: fit("unsure")}, tallies, None, if_unsure, seed)


def _refit_table(fit: Callable[[Label], Fit], species: Sequence[str], unsure: Label) -> dict[str, Floats]:
    return dict.fromkeys(species, fit(unsure).density)


def _fit_table(table: dict[str, Floats], prior: float, seed: int, unsure: Label) -> Fit:
    yes, no = ((table[label] + table["unsure"] * (unsure == label))[None] for label in ("yes", "no"))
    weight = (table["weights"] / table["weights"].sum())[None]
    unknown = np.full(weight.shape, np.nan)
    draws = paper.draw_rates(yes, no, prior, draws=draws_for(1), rng=np.random.default_rng(seed))
    rate = paper.mean_rates(yes, no, prior)
    bins = Bins(unknown, unknown, weight, unknown, yes, no, table["unsure"][None], rate, draws)
    return fit_bins(bins)
