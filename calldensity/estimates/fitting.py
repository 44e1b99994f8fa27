"""From a review and a question to each species' fit, by the model or the paper, and the checks of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calldensity.arrays import Floats, Ints
from calldensity.estimates.fits import HELPED, Bins, Calibration, Fit, Request, add_up, bin_bounds
from calldensity.estimates.paper import fit_by_paper
from calldensity.review.answering import answered_community, answered_part
from calldensity.review.evidence import Evidence
from calldensity.review.labels import Label
from calldensity.review.modelling import Modelled
from calldensity.review.review import Review
from calldensity.stats.cells import positions
from calldensity.stats.context import CONTEXTS, level_of
from calldensity.stats.draws import Checks, check_against_density, split_r_hat
from calldensity.stats.model.predicting import Calls, Posterior
from calldensity.stats.model.survey import Survey
from calldensity.stats.model.terms import Species
from calldensity.stats.ranking import binned_auc, cell_auc
from calldensity.workers import progress_bar, repeatable

if TYPE_CHECKING:
    from calldensity.estimates.result import Estimate


def fitted(
    review: Review, question: Request, names: Sequence[str], seed: int
) -> tuple[dict[str, Fit], Mapping[str, Evidence], Callable[[Sequence[str], Label], dict[str, Floats]]]:
    """The fits, the clips that they rest on, and what gives the densities with unsure clips settled."""
    context, generator = question.method == "community", np.random.default_rng(seed)
    alone = [] if context and review.on_budget else names  # these need answers of their own
    samples = {name: answered_part(review, name) for name in alone}
    samples = answered_community(review) if context else samples
    seeds = {name: int(generator.integers(2**63)) for name in names}
    return _fit(question, samples, seeds), samples, partial(_refit, question, samples, seeds)


def _refit(
    question: Request,
    samples: Mapping[str, Evidence],
    seeds: Mapping[str, int],
    species: Sequence[str],
    unsure: Label,
) -> dict[str, Floats]:
    settled = {name: sample.with_unsure_as(unsure) for name, sample in samples.items()}
    if question.modelled:  # one seed serves all species
        seeds = dict.fromkeys(species, next(iter(seeds.values())))
    fits = _fit(question, settled, {name: seeds[name] for name in species})
    return {name: fit.density for name, fit in fits.items()}


def _fit(question: Request, samples: Mapping[str, Evidence], seeds: Mapping[str, int]) -> dict[str, Fit]:
    """The fits of the species that have a seed."""
    by, rngs = (*question.by, *question.average_over), {n: np.random.default_rng(s) for n, s in seeds.items()}
    if question.modelled:
        fits = fit_by_model(question, samples, list(rngs), next(iter(rngs.values())))
    else:
        fits = {
            name: fit_by_paper(samples[name], by, question.method, question.prior, rng, question.draws or 0)
            for name, rng in rngs.items()
        }
    if not question.average_over:
        return fits
    return {name: _average(question, samples[name], fit, rngs[name]) for name, fit in fits.items()}


def _average(question: Request, sample: Evidence, fit: Fit, rng: np.random.Generator) -> Fit:
    if question.method == "beta" and not question.by:
        study = fit_by_paper(sample, (), question.method, question.prior, rng, question.draws or 0)
        fit = replace(fit, auc=study.auc, auc_draws=study.auc_draws[: len(fit.draws)])
    review, over = sample.review, question.average_over
    member = review.groups((*question.by, *over)).member
    part_of, notes = review.groups(question.by).codes[member], fit.notes
    # Levels that belong to one group each, like sites within a treatment, are not meant to match.
    groups_per_level = np.bincount(review.groups(over).codes[member])
    if groups_per_level.max() > 1 and groups_per_level.min() <= part_of.max():
        notes += (
            f"Not every group has every {' and '.join(over)}, and each is averaged over its "
            "own. To compare like with like, filter the scores to what they share before drawing.",
        )
    return replace(fit.combined(part_of, np.ones(len(part_of))), notes=notes)


_DRAWS_IN_ALL, _FEWEST_DRAWS, _MOST_DRAWS = 1_200_000, 400, 4000
_DRAWS_BY_CELL = 800
_USUAL_TURNS = 12


def usual_draws(survey: Survey) -> int:
    return int(np.clip(round(_DRAWS_IN_ALL / survey.cost, -2), _FEWEST_DRAWS, _MOST_DRAWS))


@dataclass
class _CallsByCell:
    """The calls in each group and level are many, so a species' are drawn when they are asked for."""

    posterior: Posterior
    last: tuple[int, Ints] | None = None

    def of(self, number: int, group: int) -> Ints:
        if self.last is None or self.last[0] != number:
            with repeatable():
                self.last = number, self.posterior.calls(number, by_group=True).by_level
        return self.last[1][:, group]


def _by_kind(species: Species, chance: Floats, block: Ints, kind: Ints) -> Floats:
    return np.asarray(np.append(chance, 0)[species.row_of(block, kind)])


@repeatable()
def fit_by_model(
    question: Request, samples: Mapping[str, Evidence], wanted: Sequence[str], rng: np.random.Generator
) -> dict[str, Fit]:
    """The fits of the wanted species. All that are in `samples` teach the model."""
    review, by = samples[wanted[0]].review, (*question.by, *question.average_over)
    context, taught = question.method == "community", list(samples.values())
    model = Modelled.of(review, by, context=context, priors=question.priors, samples=taught)
    part_of, numbers = model.groups.within(review.groups(by)), [list(samples).index(name) for name in wanted]
    with progress_bar("Estimating", _USUAL_TURNS + len(wanted)) as bar:

        def tick() -> None:
            bar.total = max(_USUAL_TURNS, bar.n + 1) + len(wanted)
            bar.update()

        posterior = model.fit(question.draws or usual_draws(model.survey), rng, tick)
        by_cell = _CallsByCell(replace(posterior, asked=min(posterior.asked, _DRAWS_BY_CELL)))

        def fit(number: int) -> tuple[Fit, Floats]:
            calls = posterior.calls(number, each=model.survey.within(model.each))
            species = model.survey.species[number]
            calibration = _calibration(
                model, number, calls, taught[number], part_of, partial(by_cell.of, number)
            )
            lift = _lift(species, calls.chance) if context and species.yeses.any() else np.full(3, np.nan)
            return _summed_up(calls, calibration, taught[number]), lift

        done = []
        for own in model.each(fit, numbers):
            done.append(own)
            bar.update()
    notes = _what_helped([lift for _, lift in done], "hint" in model.survey.parts)
    if model.uneven:
        notes += (
            f"The answered clips bunch by {' and '.join(model.uneven)}, as on a sheet that was sorted and "
            "not finished. The model lets the parts that nobody reached differ from the rest.",
        )
    return {name: replace(own, notes=own.notes + notes) for name, (own, _) in zip(wanted, done, strict=True)}


def _calibration(
    model: Modelled,
    number: int,
    calls: Calls,
    sample: Evidence,
    part_of: Ints,
    by_cell: Callable[[int], Ints],
) -> Calibration:
    species, chance, surroundings = model.survey.species[number], calls.chance, sample.review.surroundings
    edges = surroundings.edges if surroundings and model.counted else sample.census.curve_edges
    thresholds = np.maximum(np.append(-np.inf, edges), np.nextafter(sample.census.lowest, -np.inf))
    counts = sum(piece.counts.sum(axis=0) for piece in species.pieces)
    return Calibration(
        model.groups,
        part_of,
        thresholds,
        species.windows,
        species.by_cell(chance) / species.windows.clip(min=1),
        calls.by_level,
        by_cell,
        checked(add_up(calls.totals, part_of), sample),
        partial(_by_kind, species, chance) if model.counted else None,
        np.vstack([counts, calls.classes]).astype(np.int64) if model.survey.counts_tell else None,
    )


def checked(calls: Floats | Ints, sample: Evidence) -> Checks:
    """The checks of one species' (draws, groups) calls."""
    random = sample.random & np.isin(sample.label, ["yes", "no"])
    chance = sample.review.inclusion(sample.species, sample.block[random], sample.cell[random])
    total = calls.sum(axis=1)
    said_yes = total / sample.census.windows.sum()
    if sample.rates is not None:
        miss, false_yes = np.resize(sample.rates.T, (len(total), 2)).T
        said_yes = said_yes * (1 - miss) + (1 - said_yes) * false_yes
    printed = np.column_stack([calls, total])
    return check_against_density(sample.label[random] == "yes", 1 / chance, said_yes, split_r_hat(printed))


def _summed_up(calls: Calls, calibration: Calibration, sample: Evidence) -> Fit:
    windows, part_of = calibration.windows.sum(axis=0), calibration.part_of
    level = sample.census.bin_of_cell(calibration.edges)[sample.cell]
    if calibration.by_kind is not None and sample.kind is not None:
        level = level_of(sample.kind)
    yes, no, unsure = (
        np.bincount(level, sample.informative & (sample.label == label), len(windows))[None].astype(
            np.float64
        )
        for label in ("yes", "no", "unsure")
    )
    # Without a heard call and a heard non-call, the ROC-AUC would be the prior's.
    auc_draws = (
        cell_auc(calls.by_level, windows) if yes.any() and no.any() else np.full(len(calls.totals), np.nan)
    )
    auc = np.nan if np.isnan(auc_draws).all() else float(np.nanmedian(auc_draws))
    low, high = bin_bounds(calibration.edges, len(windows))
    rates, share = (calls.by_level / windows.clip(min=1))[:, None], windows[None] / windows.sum()
    bins = Bins(low[None], high[None], share, windows[None] * 1.0, yes, no, unsure, rates.mean(axis=0), rates)
    size = calibration.windows.sum(axis=1)
    draws, if_present = (own / np.where(size > 0, size, np.nan) for own in (calls.totals, calls.if_present))
    notes = (calibration.checks.action,) * bool(calibration.checks.action)
    fine = replace(calibration, part_of=np.arange(len(size)))
    fit = Fit(np.empty(0), draws, auc, auc_draws, bins, fine, notes, if_present.astype(np.float32))
    return fit.combined(part_of, size)


def _lift(species: Species, chance: Floats) -> Floats:
    """The ROC-AUC that the model expects on unheard windows, as more is known of them.

    That is their level; their hint too; and all of their context.
    """
    rows, aucs = species.open, []
    for known in (level_of(rows.kind), rows.kind // CONTEXTS, np.arange(len(chance))):
        yes, size = (np.bincount(known, rows.windows * own).astype(np.float64) for own in (chance, 1))
        order = np.argsort(yes / size.clip(min=1))
        aucs.append(binned_auc(yes[order], (size - yes)[order]))
    return np.array(aucs)


def _what_helped(lifts: Sequence[Floats], featured: bool) -> tuple[str, ...]:
    if not (lifts := [lift for lift in lifts if np.isfinite(lift).all()]):
        return ()
    alone, hinted, around = np.mean(lifts, axis=0)
    features = f"{hinted:.2f} with the further features, " * featured
    return (
        f"{HELPED}, the {'mean ' * (len(lifts) > 1)}ROC-AUC on unheard windows is {alone:.2f} for the score "
        f"alone, {features}and {around:.2f} with each window's neighbours, recording and site.",
    )


# Their ends, on the rank scale.
_BANDS = {"lowest 70%": 0.524, "next 25%": 1.645, "next 4%": 2.326, "top 1%": np.inf}
Seen = tuple[str, str, int, int, Ints]  # the check, its part, the size of that, the count, and draws of it


def fit_check_table(estimate: "Estimate") -> pd.DataFrame:
    rng, rows = np.random.default_rng(estimate.seed), []
    ends = [(1 - estimate.level) / 2, (1 + estimate.level) / 2]
    for species in estimate.fits:
        calibration = estimate.calibration(species, "Checking the fit")
        clips = _random_clips(Evidence.of(estimate.its_review, species), calibration, rng)
        for check, part, size, seen, anew in (*clips, *_classes(calibration)):
            low, high = np.quantile(anew, ends, method="inverted_cdf")
            rows.append((species, check, part, size, seen, anew.mean(), low, high, low <= seen <= high))
    columns = ["species", "check", "part", "of", "observed", "expected", "low", "high", "inside"]
    return pd.DataFrame(rows, columns=columns)


def _classes(calibration: Calibration) -> Iterator[Seen]:
    if (classes := calibration.classes) is not None:
        for number, counts in enumerate(classes.T):
            yield "scores", f"class {number}", classes[0].sum(), counts[0], counts[1:]


def _random_clips(sample: Evidence, calibration: Calibration, rng: np.random.Generator) -> Iterator[Seen]:
    """The yeses among the random clips in each band of scores, and draws of those among as many new clips."""
    random, yes = sample.random & np.isin(sample.label, ["yes", "no"]), sample.label == "yes"
    group = calibration.groups.codes[sample.block]
    level = sample.census.bin_of_cell(calibration.edges)[sample.cell]
    if calibration.by_kind is not None and sample.kind is not None:
        level = level_of(sample.kind)
    windows, calls = calibration.windows.sum(axis=0), calibration.cell_calls[:500]
    swing: Floats = calls / calls.mean(axis=0).clip(min=1e-9)
    band: Ints = np.searchsorted(list(_BANDS.values()), positions(windows))[level] + 1
    for number, name in enumerate(["unlisted", *_BANDS]):
        if (own := random & (band * (level > 0) == number)).any():
            by_clip = calibration.probability[group[own], level[own]] * swing[:, level[own]]
            chance = by_clip.clip(0, 1).mean(axis=1)
            if sample.rates is not None:
                miss, false_yes = sample.rates.mean(axis=1)
                chance = chance * (1 - miss) + (1 - chance) * false_yes
            yield "random clips", name, own.sum(), yes[own].sum(), rng.binomial(own.sum(), chance)
