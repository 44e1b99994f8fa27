"""The two default models, applied to a review."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.estimates.fits import HELPED, Bins, Calibration, Fit, add_up, bin_bounds
from calldensity.review.answering import split_by_file, uneven_columns, uneven_within
from calldensity.review.evidence import Community, Evidence, member_of
from calldensity.stats.checks import check_against_density, draws_to_repeat, effective_draws
from calldensity.stats.community import CommunityFit, Outcome, fit_community
from calldensity.stats.community.calls import Counts, count_calls, total_calls
from calldensity.stats.community.fit import THOROUGH
from calldensity.stats.context import CONTEXTS, level_of
from calldensity.stats.curve.fit import DRAWS, fit_curve
from calldensity.stats.ranking import binned_auc, cell_auc
from calldensity.workers import one_ahead, progress_bar

_MOST_WORK = 120_000_000  # as in `CommunityFit.work`
_MOST_DRAWS, _MOST_KEPT = 40_000, 2_000_000  # for one species and group, and for all
_MOST_REPEATS, _MOST_ROWS_COUNTED = 4, 120_000
_DRAWS_FOR_A_MEAN, _FEWEST_FOR_A_MEAN = 1200, 96
_MOST_PAIRS_KEPT = 5000
_FITS_IN_FULL = 3  # more species share the time of so many


def fit_by_curve(
    sample: Evidence, by: tuple[str, ...], draws: int | None, fits: int, rng: np.random.Generator
) -> Fit:
    """`fits` is the number of species that are being estimated."""
    uneven = uneven_columns(sample, by)
    groups = sample.review.groups(sample.with_design([*by, *uneven]))
    if uneven_within(sample, groups):
        groups, uneven = split_by_file(sample, groups), [*uneven, "file name"]
    evidence = sample.cells(groups)
    if uneven:  # the parts that nobody reached may all differ in the same way
        waiting, answered = (sample.count(groups, (sample.label == "") == k).sum(axis=1) for k in (1, 0))
        evidence = replace(evidence, factors=np.column_stack([evidence.factors, waiting > answered]))
    part_of = sample.review.groups(by).codes[member_of(groups)]
    time = 0 if draws and draws <= DRAWS else min(_FITS_IN_FULL / fits, 1)
    model = fit_curve(evidence, draws=max(draws or 0, DRAWS), steady=part_of, time=time, rng=rng)
    thresholds = _thresholds(sample, sample.census.curve_edges)
    calibration = Calibration(
        groups,
        part_of,
        thresholds,
        evidence.windows,
        model.probability,
        model.cell_calls,
        model.group_cell_calls,
        model.checks,
    )
    windows = add_up(evidence.windows.sum(axis=1), part_of)
    densities = add_up(model.calls, part_of) / np.where(windows > 0, windows, np.nan)
    fit = _fit(densities, calibration, [a.sum(axis=0) for a in (evidence.yes, evidence.no, evidence.unsure)])
    notes = [model.checks.action] if model.checks.action else []
    if uneven:
        notes.append(
            f"The answered clips bunch by {' and '.join(uneven)}, as on a sheet that was sorted and not "
            "finished. The model lets the parts that nobody reached differ from the rest."
        )
    if not (sample.label == "yes").any():
        # Silence elsewhere says nothing of scores higher than any that was heard.
        heard = evidence.no + evidence.unsure + evidence.chosen_no
        higher = evidence.windows[:, np.flatnonzero(heard.any(axis=0)).max(initial=0) + 1 :]
        unknown = (add_up(higher.sum(axis=1), part_of) > 0) & (add_up(heard.sum(axis=1), part_of) == 0)
        fit.density[unknown] = np.nan
        if unknown.any():
            notes.append(
                "A group has no estimate where no clip was heard and its scores are higher than any that "
                "was. Hear some of its clips."
            )
    return replace(fit, notes=tuple(notes))


def fit_by_community(
    samples: Mapping[str, Evidence],
    wanted: Sequence[str],
    by: tuple[str, ...],
    draws: int | None,
    rng: np.random.Generator,
) -> dict[str, Fit]:
    """The fits of the wanted species. All of the review's species are in `samples`, and teach the model."""
    review = samples[wanted[0]].review
    evidence = Community.of(review, by, list(samples.values()))
    # Presence is a matter for each place, so groups are added up from their shares of the places.
    places = review.groups(tuple(dict.fromkeys([*by, *evidence.places])))
    place_of = places.codes[member_of(evidence.groups)]
    part_of, fits, lifts = review.groups(by).codes[member_of(places)], {}, []
    with progress_bar("Estimating", THOROUGH.turns + len(wanted)) as bar:
        model = fit_community(evidence.counted, evidence.layout, THOROUGH, rng, bar.update)
        sampled, repeats = _enough_draws(model, part_of[place_of], draws)
        bar.total = bar.n + model.turns_for(sampled)[0] + len(wanted)
        model = model.continued(sampled, rng, bar.update)
        count = partial(count_calls, model, place_of, repeats, one_ahead)
        again = lru_cache(maxsize=1)(count)
        probability = lru_cache(maxsize=1)(model.first(_DRAWS_FOR_A_MEAN).probability)
        # The calls by group and level are kept if they are few, since drawing them again is slow.
        few = len(place_of) * len(model.community) <= _MOST_PAIRS_KEPT
        for name in wanted:
            number = review.species.index(name)
            counts = count(number, by_cell=few)
            by_cell = counts.by_cell or partial(_counted_again, again, number)
            fit = _fit_of(model, number, counts, samples[name], evidence, place_of, by_cell, probability)
            assert fit.calibration is not None
            fits[name] = fit.combined(part_of, add_up(fit.calibration.windows.sum(axis=1), place_of))
            if model.community[number].heard_at_all:
                lifts.append(_lift(model, number))
            bar.update()
    helped = _what_helped(lifts, any(species.hinted for species in model.community))
    return {name: replace(fit, notes=fit.notes + helped) for name, fit in fits.items()}


def _counted_again(count: Callable[[int], Counts], number: int, group: int) -> Ints:
    by_cell = count(number).by_cell
    assert by_cell is not None
    return by_cell(group)


def _enough_draws(model: CommunityFit, part_of: Ints, asked: int | None) -> tuple[int, int]:
    """How many draws of the parameters to make, and how many times to count the calls in each.

    Unless a number is asked for, they are as many as steady the groups' figures, within a few seconds' work.
    """
    (sampling, counting), made = model.work, model.points.shape[1]
    # What no answer touches is drawn afresh at each count, so where counts are cheap, several pay.
    repeats = np.sqrt(sampling / counting)
    repeats = round(max(min(repeats, _MOST_REPEATS, _MOST_ROWS_COUNTED / counting), 1))
    if asked is not None:
        return -(-asked // repeats), repeats
    pairs = len(model.community) * (part_of.max() + 1)
    most = min(
        _MOST_WORK / (sampling + repeats * counting), _MOST_DRAWS / repeats, _MOST_KEPT / pairs / repeats
    )
    if most < 1.5 * made:
        return made, repeats
    needed = max(draws_to_repeat(total_calls(model, part_of, 1, n).T) for n in range(len(model.community)))
    return int(min(needed / np.sqrt(repeats), most)), repeats


def _fit_of(
    model: CommunityFit,
    number: int,
    counts: Counts,
    sample: Evidence,
    evidence: Community,
    part_of: Ints,
    by_cell: Callable[[int], Ints],
    probability: Callable[[int], Floats],
) -> Fit:
    assert sample.review.surroundings is not None
    species, shape = model.community[number], (len(part_of), len(evidence.layout.strength))

    def in_cells(rows: Ints) -> Ints:
        cell = species.group[species.unit] * shape[1] + level_of(species.kind)
        return np.bincount(cell, rows, shape[0] * shape[1]).reshape(shape).astype(np.int64)

    windows, total, share = in_cells(species.windows), counts.by_level.sum(axis=1), counts.share
    size = add_up(windows.sum(axis=1), part_of)
    size[size == 0] = np.nan
    random = sample.random & np.isin(sample.label, ["yes", "no"])
    chance = sample.review.inclusion(sample.species, sample.block[random], sample.cell[random])
    effective = effective_draws(total[: model.points.shape[1]], model.chains)
    said_yes = total / windows.sum()
    if sample.rates is not None:
        miss, false_yes = np.resize(sample.rates.T, (len(total), 2)).T
        said_yes = said_yes * (1 - miss) + (1 - said_yes) * false_yes
    checks = check_against_density(sample.label[random] == "yes", 1 / chance, said_yes, effective)
    calibration = Calibration(
        evidence.groups,
        part_of,
        _thresholds(sample, sample.review.surroundings.edges),
        windows,
        counts.mean / windows.clip(min=1),
        counts.by_level,
        by_cell,
        checks,
        lambda block, kind: share * probability(number)[species.row_of(block, kind)],
    )
    answers = [in_cells(species.clips(o)).sum(axis=0) for o in (Outcome.YES, Outcome.NO, Outcome.UNSURE)]
    fit, notes = _fit(counts.totals / size, calibration, answers), (checks.action,) * bool(checks.action)
    return replace(fit, notes=notes, if_present=(counts.if_any / size).astype(np.float32))


def _lift(model: CommunityFit, number: int) -> Floats:
    """The ROC-AUC that the model expects on unheard windows, as more is known of them.

    That is their level; their hint too; and all of their context.
    """
    species = model.community[number]
    windows = species.unheard
    calls = windows * model.first(
        max(_DRAWS_FOR_A_MEAN // len(model.community), _FEWEST_FOR_A_MEAN)
    ).probability(number)
    aucs = []
    for known in (level_of(species.kind), species.kind // CONTEXTS, np.arange(len(calls))):
        yes, size = (np.bincount(known, values).astype(np.float64) for values in (calls, windows))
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


def _thresholds(sample: Evidence, edges: Floats) -> Floats:
    return np.asarray(np.maximum(np.append(-np.inf, edges), np.nextafter(sample.census.lowest, -np.inf)))


def _fit(draws: Floats, calibration: Calibration, answers: Sequence[Ints | Floats]) -> Fit:
    """`answers` are the yeses, the noes and the unsure ones in each cell."""
    yes, no, unsure = (counts[None].astype(np.float64) for counts in answers)
    windows = calibration.windows.sum(axis=0)
    # Without a heard call and a heard non-call, the ROC-AUC would be the prior's.
    known = yes.any() and no.any()
    auc_draws = cell_auc(calibration.cell_calls, windows) if known else np.full(len(draws), np.nan)
    auc = np.nan if np.isnan(auc_draws).all() else float(np.nanmedian(auc_draws))
    low, high = bin_bounds(calibration.edges, len(windows))
    rates, share = (calibration.cell_calls / windows.clip(min=1))[:, None], windows[None] / windows.sum()
    bins = Bins(low[None], high[None], share, windows[None] * 1.0, yes, no, unsure, rates.mean(axis=0), rates)
    return Fit(np.median(draws, axis=0), draws, auc, auc_draws, bins, calibration)
