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
from calldensity.stats.community.fit import THOROUGH, in_survey
from calldensity.stats.community.units import Cells
from calldensity.stats.context import CONTEXTS, level_of
from calldensity.stats.counting import adder
from calldensity.stats.curve import fit_curve
from calldensity.stats.ranking import binned_auc, cell_auc
from calldensity.workers import one_ahead, progress_bar

_MOST_WORK = 120_000_000  # as in `CommunityFit.work`
_MOST_DRAWS, _MOST_KEPT = 40_000, 2_000_000  # for one species and group, and for all
_MOST_REPEATS, _MOST_ROWS_COUNTED = 4, 120_000
_DRAWS_FOR_A_MEAN, _FEWEST_FOR_A_MEAN = 1200, 96
_MOST_PAIRS_KEPT = 5000
_FEWEST_DRAWS = 1000  # of the curve


def fit_by_curve(sample: Evidence, by: tuple[str, ...], draws: int | None, rng: np.random.Generator) -> Fit:
    uneven = uneven_columns(sample, by)
    groups = sample.review.groups(sample.with_design([*by, *uneven]))
    if uneven_within(sample, groups):
        groups, uneven = split_by_file(sample, groups), [*uneven, "file name"]
    evidence = sample.cells(groups)
    if uneven:  # the parts that nobody reached may all differ in the same way
        waiting, answered = (sample.count(groups, (sample.label == "") == k).sum(axis=1) for k in (1, 0))
        evidence = replace(evidence, factors=np.column_stack([evidence.factors, waiting > answered]))
    part_of = sample.review.groups(by).codes[member_of(groups)]
    model = fit_curve(evidence, draws=max(draws or 0, _FEWEST_DRAWS), steady=part_of, rng=rng)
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
        bar.total += model.turns_for(sampled)[0]
        model = model.continued(sampled, rng, bar.update)
        by_cell = lru_cache(maxsize=1)(partial(_calls_by_group_and_level, model, repeats))
        probability = lru_cache(maxsize=1)(model.first(_DRAWS_FOR_A_MEAN).probability)
        for name in wanted:
            number = review.species.index(name)
            fit = _count(model, number, repeats, samples[name], evidence, place_of, by_cell, probability)
            assert fit.calibration is not None
            fits[name] = fit.combined(part_of, add_up(fit.calibration.windows.sum(axis=1), place_of))
            if model.community[number].heard_at_all:
                lifts.append(_lift(model, number))
            bar.update()
    helped = _what_helped(lifts, any(species.hinted for species in model.community))
    return {name: replace(fit, notes=fit.notes + helped) for name, fit in fits.items()}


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
    needed = 0.0
    for number, species in enumerate(model.community):
        cells = species.cells()
        by_part = adder(part_of[cells.group], part_of.max() + 1)
        calls = np.hstack([by_part @ (c.if_present * c.present) for c in model.calls(number, cells)])
        calls *= in_survey(model.community, number, calls.sum(axis=0))
        needed = max(needed, draws_to_repeat(calls.T))
    return int(min(needed / np.sqrt(repeats), most)), repeats


def _count(
    model: CommunityFit,
    number: int,
    repeats: int,
    sample: Evidence,
    evidence: Community,
    part_of: Ints,
    by_cell: Callable[[int], Callable[[int], Ints]],
    probability: Callable[[int], Floats],
) -> Fit:
    assert sample.review.surroundings is not None
    species, shape = model.community[number], (len(part_of), len(evidence.layout.strength))
    cells = species.cells()
    by_part, by_level = adder(part_of[cells.group], part_of.max() + 1), adder(cells.level, shape[1])
    few = len(part_of) * len(model.community) <= _MOST_PAIRS_KEPT
    # The calls by group and level are kept if they are few, since drawing them again is as slow as this.
    parts, kept = [], _CallsByCell(cells, shape[1]) if few else None
    for if_present, present in model.calls(number, cells, repeats, one_ahead):
        calls = if_present * present
        if kept:
            kept.add(calls)
        parts.append(
            (by_part @ calls, by_part @ if_present, by_level @ calls, calls.sum(axis=1, keepdims=True))
        )
    counts, forced, cell_calls, in_all = map(np.hstack, zip(*parts, strict=True))
    stands = in_survey(model.community, number, cell_calls.sum(axis=0))
    share = stands[counts.any(axis=0)].mean() if counts.any() else 1
    counts, cell_calls = counts * stands, cell_calls * stands
    if counts.any():  # where the species is nowhere, the noes have said nothing of its rate
        forced *= counts.any(axis=0)

    def in_cells(values: Floats | Ints) -> Floats:
        summed = np.bincount(cells.group * shape[1] + cells.level, values, shape[0] * shape[1])
        return summed.reshape(shape).astype(np.float64)

    size = cells.total(species.windows)
    windows, size, total = in_cells(size), by_part @ size, cell_calls.sum(axis=0)
    size = np.where(size > 0, size, np.nan)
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
        windows.astype(np.int64),
        in_cells(in_all.sum(axis=1) * share / len(total)) / windows.clip(min=1),
        cell_calls.T.astype(np.int64),
        lambda group: (kept or by_cell(number))(group) * stands[:, None],
        checks,
        lambda block, kind: share * probability(number)[species.row_of(block, kind)],
    )
    outcomes = Outcome.YES, Outcome.NO, Outcome.UNSURE
    answers = [by_level @ cells.total(species.clips(outcome)) for outcome in outcomes]
    fit, notes = _fit(counts.T / size, calibration, answers), (checks.action,) * bool(checks.action)
    return replace(fit, notes=notes, if_present=(forced.T / size).astype(np.float32))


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


def _calls_by_group_and_level(model: CommunityFit, repeats: int, number: int) -> Callable[[int], Ints]:
    cells = model.community[number].cells()
    table = _CallsByCell(cells, len(model.community[number].layout.strength))
    for if_present, present in model.calls(number, cells, repeats, one_ahead):
        table.add(if_present * present)
    return table


class _CallsByCell:
    """One species' calls, added some draws at a time. Called with a group, it gives (draws, levels) calls."""

    def __init__(self, cells: Cells, levels: int) -> None:
        self.levels, self.parts = levels, list[Ints]()
        keys = cells.group * levels + cells.level
        self.keys, index = np.unique(keys, return_inverse=True)
        self.by_key = adder(index, len(self.keys))

    def add(self, calls: Ints) -> None:
        summed = self.by_key @ calls
        self.parts.append(summed.astype(np.min_scalar_type(int(summed.max()))))

    def __call__(self, group: int) -> Ints:
        span = slice(*np.searchsorted(self.keys, [group * self.levels, (group + 1) * self.levels]))
        calls = np.hstack([part[span] for part in self.parts])
        own = np.zeros((calls.shape[1], self.levels), np.int64)
        own[:, self.keys[span] % self.levels] = calls.T
        return own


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
