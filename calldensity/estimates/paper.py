"""The methods of Navine et al. (2024), applied to a review."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calldensity.advice import option
from calldensity.arrays import Bools, Floats, Ints
from calldensity.estimates.fits import Bins, Fit, bin_bounds
from calldensity.review.answering import uneven_columns, uneven_within
from calldensity.review.evidence import Evidence
from calldensity.stats import paper
from calldensity.stats.paper import STRATEGIES

_MOST_DRAWS, _FEWEST_DRAWS, _DRAWS_IN_ALL = 20_000, 1000, 2_000_000


def draws_for(groups: int) -> int:
    return int(np.clip(_DRAWS_IN_ALL // groups, _FEWEST_DRAWS, _MOST_DRAWS))


def fit_by_paper(
    sample: Evidence,
    by: tuple[str, ...],
    method: str,
    prior: float,
    rng: np.random.Generator,
    fewest: int = 0,
) -> Fit:
    if uneven := uneven_columns(sample, by) or ["file name"] * uneven_within(
        sample, sample.review.groups(())
    ):
        raise ValueError(
            f"The answered clips of {sample.species!r} bunch by {' and '.join(uneven)}, as on a sheet that "
            f"was sorted and not finished, so {option(method=method)} cannot take them for a random sample. "
            f"Finish the sheet, or use {option(method='curve')}."
        )
    sample.check_reached(f"{option(method=method)}")
    groups = sample.review.groups(by)
    draws = max(draws_for(len(groups.keys)), fewest)
    bins, weighted = _count_bins(sample, by if method == "beta" else (), prior, draws, rng)
    notes = ("Clips had unequal chances within a bin, so each is weighted by the inverse of its chance.",)
    if method == "beta":
        return fit_bins(bins, notes if weighted else ())

    census, held = sample.census, bins.weight[0] > 0
    if held.sum() < 2 and method != "bin_rate":
        raise ValueError(
            f"All windows of {sample.species!r} fall in one bin, so {option(method=method)} "
            f"cannot tell groups apart by their scores. Use {option(method='curve')}."
        )
    windows = census.merge(census.by_group(groups), census.study_edges)[:, held]
    totals = windows.sum(axis=1, keepdims=True)
    shares, weights = windows / np.where(totals > 0, totals, 1), bins.weight[0, held]
    unrecorded = np.where(totals[:, 0] > 0, 0, np.nan)
    density = STRATEGIES[method](bins.rate[0, held], weights, shares) + unrecorded
    by_draw = STRATEGIES[method](bins.rate_draws[:, 0, held], weights, shares) + unrecorded
    study = fit_bins(bins)
    return Fit(density, by_draw, study.auc, study.auc_draws, bins, notes=notes if weighted else ())


def fit_bins(bins: Bins, notes: tuple[str, ...] = ()) -> Fit:
    """Each row of bins gives a density. One row, the whole study's, gives a ROC-AUC too."""
    density, draws = paper.density(bins.rate, bins.weight), paper.density(bins.rate_draws, bins.weight)
    if len(density) > 1:
        return Fit(density, draws, np.nan, np.full(len(draws), np.nan), bins, notes=notes)
    auc = float(paper.roc_auc(bins.rate[0], bins.weight[0]))
    return Fit(density, draws, auc, paper.roc_auc(bins.rate_draws[:, 0], bins.weight[0]), bins, notes=notes)


def _count_bins(
    sample: Evidence, by: tuple[str, ...], prior: float, draws: int, rng: np.random.Generator
) -> tuple[Bins, bool]:
    """Each group's bins with their posteriors, and whether any clip needed weighting."""
    groups, census = sample.review.groups(by), sample.census
    edges = _edges_of_groups(sample, by)
    bin_of = np.array([census.bin_of_cell(group_edges) for group_edges in edges])
    shape = len(edges), max(map(len, edges)) + 2
    stratum = np.arange(shape[0])[:, None] * shape[1] + bin_of
    size = shape[0] * shape[1]
    totals = np.bincount(stratum.ravel(), census.by_group(groups).ravel(), size)
    windows = totals.reshape(shape).astype(np.float64)
    of_clip, weights = stratum[groups.codes[sample.block], sample.cell], sample.weights()

    def count(label: str) -> Floats:
        answered = of_clip[(weights > 0) & (sample.label == label)]
        return np.bincount(answered, minlength=size).reshape(shape).astype(np.float64)

    yes, no, held = count("yes"), count("no"), windows > 0
    if (silent := held & (yes + no == 0)).any():
        raise ValueError(_no_answers(sample, groups.keys, silent, of_clip))
    sure = (weights > 0) & np.isin(sample.label, ["yes", "no"])
    is_yes = (sample.label[sure] == "yes") * 1.0
    yeses, noes = (
        a.reshape(shape) for a in paper.effective_counts(of_clip[sure], is_yes, weights[sure], size)
    )
    rate_draws = np.zeros((draws, *shape))
    rate_draws[:, held] = paper.draw_rates(yeses[held], noes[held], prior, draws=draws, rng=rng)
    low, high = np.array([bin_bounds(group_edges, shape[1]) for group_edges in edges]).swapaxes(0, 1)
    with np.errstate(invalid="ignore"):
        shares = windows / windows.sum(axis=1, keepdims=True)
    rate = paper.mean_rates(yeses, noes, prior)
    bins = Bins(low, high, shares, windows, yes, no, count("unsure"), rate, rate_draws)
    return bins, not np.allclose(yeses + noes, yes + no)


def _edges_of_groups(sample: Evidence, by: tuple[str, ...]) -> Sequence[Floats]:
    """A group keeps its own bins if clips were drawn by it; any other takes the study's."""
    review, census = sample.review, sample.census
    drawn_by, groups = review.rounds[0].by, review.groups(by)
    if census.own_edges and set(by) == set(drawn_by):
        return [census.own_edges[group] for group in groups.within(review.groups(drawn_by))]
    return [census.study_edges] * len(groups.keys)


def _no_answers(sample: Evidence, keys: pd.DataFrame, silent: Bools, of_clip: Ints) -> str:
    names = [
        (f"bin {bin}" if bin else "the unlisted windows")
        + "".join(f", {column} {value}" for column, value in keys.iloc[group].items())
        for group, bin in np.argwhere(silent)[:5]
    ]
    drawn = sample.review.drawn
    clips = drawn.loc[drawn["species"] == sample.species, "clip"][sample.random & silent.ravel()[of_clip]]
    remedy = (
        f"Answer some of their clips, such as {', '.join(clips[:5])}" if len(clips) else "Draw more clips"
    )
    return (
        f"{sample.species!r} has no yes or no answer in {silent.sum()} of its bins ({'; '.join(names)}), "
        f"and a bin cannot be dropped or read as zero. {remedy}, or use the default method."
        + sample.review.why_few_random()
    )
