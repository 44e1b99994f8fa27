"""The two default models, applied to a review."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from calldensity.arrays import Floats, Ints
from calldensity.estimates.fits import HELPED, Bins, Calibration, Fit, add_up, bin_bounds
from calldensity.review.answering import split_by_file, uneven_columns, uneven_within
from calldensity.review.evidence import Community, Evidence, member_of
from calldensity.stats.checks import check_against_density, effective_draws
from calldensity.stats.community import CommunityFit, Outcome, Species, fit_community
from calldensity.stats.community.fit import THOROUGH
from calldensity.stats.context import CONTEXTS, level_of
from calldensity.stats.counting import adder
from calldensity.stats.curve import fit_curve
from calldensity.stats.ranking import binned_auc, cell_auc
from calldensity.workers import one_ahead, progress_bar

_MOST_ROWS_DRAWN = 120_000  # by each of the usual number of draws
_MOST_PAIRS_RUN_ON = 200
_MOST_PAIRS_KEPT = 5000


def fit_by_curve(sample: Evidence, by: tuple[str, ...], rng: np.random.Generator) -> Fit:
    uneven = uneven_columns(sample, by)
    groups = sample.review.groups(sample.with_design([*by, *uneven]))
    if uneven_within(sample, groups):
        groups, uneven = split_by_file(sample, groups), [*uneven, "file name"]
    evidence = sample.cells(groups)
    if uneven:  # the parts that nobody reached may all differ in the same way
        waiting, answered = (sample.count(groups, (sample.label == "") == k).sum(axis=1) for k in (1, 0))
        evidence = replace(evidence, factors=np.column_stack([evidence.factors, waiting > answered]))
    part_of = sample.review.groups(by).codes[member_of(groups)]
    model = fit_curve(evidence, steady=part_of, rng=rng)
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
    draws = add_up(model.calls, part_of) / np.where(windows > 0, windows, np.nan)
    fit = _fit(draws, calibration, [a.sum(axis=0) for a in (evidence.yes, evidence.no, evidence.unsure)])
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
    samples: Mapping[str, Evidence], wanted: Sequence[str], by: tuple[str, ...], rng: np.random.Generator
) -> dict[str, Fit]:
    """The fits of the wanted species. All of the review's species are in `samples`, and teach the model."""
    review = samples[wanted[0]].review
    evidence = Community.of(review, by, list(samples.values()))
    # Presence is a matter for each place, so groups are added up from their shares of the places.
    places = review.groups(tuple(dict.fromkeys([*by, *evidence.places])))
    place_of = places.codes[member_of(evidence.groups)]
    part_of, fits, lifts = review.groups(by).codes[member_of(places)], {}, []
    longer = _longer(evidence)
    length = THOROUGH._replace(kept=THOROUGH.kept * longer)
    with progress_bar("Estimating", length.turns + len(wanted)) as bar:
        model = fit_community(evidence.counted, evidence.layout, length, rng, bar.update)
        rows = sum(len(species.unit) for species in model.community)
        repeats = int(np.clip(_MOST_ROWS_DRAWN / rows / longer, 1, 2 * longer))
        by_cell = lru_cache(maxsize=1)(partial(_calls_by_group_and_level, model, repeats))
        probability = lru_cache(maxsize=1)(model.probability)
        for name in wanted:
            number = review.species.index(name)
            fit, lift = _count(
                model, number, repeats, samples[name], evidence, place_of, by_cell, probability
            )
            assert fit.calibration is not None
            fits[name] = fit.combined(part_of, add_up(fit.calibration.windows.sum(axis=1), place_of))
            lifts.append(lift)
            bar.update()
    helped = _what_helped(lifts, any(species.hinted for species in model.community))
    return {name: replace(fit, notes=fit.notes + helped) for name, fit in fits.items()}


def _longer(evidence: Community) -> int:
    """With few yeses the tails are long, and their quantiles vary with the seed unless chains run on."""
    yeses = sum(int((species.outcome == Outcome.YES).sum()) for species in evidence.counted)
    small = len(evidence.groups.keys) * len(evidence.counted) <= _MOST_PAIRS_RUN_ON
    return max(int(5 / np.sqrt(1 + yeses / 2)), 1) if small else 1


def _count(
    model: CommunityFit,
    number: int,
    repeats: int,
    sample: Evidence,
    evidence: Community,
    part_of: Ints,
    by_cell: Callable[[int], Callable[[int], Ints]],
    probability: Callable[[int], Floats],
) -> tuple[Fit, Floats]:
    """One species' fit, and its `_lift` if a call was heard."""
    assert sample.review.surroundings is not None
    species, shape = model.community[number], (len(part_of), len(evidence.layout.strength))
    group, level = species.group[species.unit], level_of(species.kind)
    by_part, by_level = adder(part_of[group], part_of.max() + 1), adder(level, shape[1])
    few = len(part_of) * len(model.community) <= _MOST_PAIRS_KEPT
    # The calls by group and level are kept if they are few, since drawing them again is as slow as this.
    parts, kept = [], _CallsByCell(model, number) if few else None
    for if_present, present in model.calls(number, repeats, one_ahead):
        calls = if_present * present
        if kept:
            kept.add(calls)
        parts.append(
            (by_part @ calls, by_part @ if_present, by_level @ calls, calls.sum(axis=1, keepdims=True))
        )
    counts, forced, cell_calls, by_row = map(np.hstack, zip(*parts, strict=True))

    def in_cells(values: Floats | Ints) -> Floats:
        return (
            np.bincount(group * shape[1] + level, values, shape[0] * shape[1])
            .reshape(shape)
            .astype(np.float64)
        )

    windows, size, total = in_cells(species.windows), by_part @ species.windows, cell_calls.sum(axis=0)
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
        in_cells(by_row.sum(axis=1) / len(total)) / windows.clip(min=1),
        cell_calls.T.astype(np.int64),
        kept or (lambda group: by_cell(number)(group)),
        checks,
        lambda block, kind: probability(number)[species.row_of(block, kind)],
    )
    answers = [
        in_cells(species.clips(outcome)).sum(axis=0) for outcome in (Outcome.YES, Outcome.NO, Outcome.UNSURE)
    ]
    fit = _fit(counts.T / size, calibration, answers)
    notes = [checks.action] if checks.action else []
    lift = _lift(species, by_row.sum(axis=1) / len(total)) if answers[0].any() else np.full(3, np.nan)
    return replace(fit, notes=tuple(notes), if_present=(forced.T / size).astype(np.float32)), lift


def _lift(species: Species, calls: Floats) -> Floats:
    """The ROC-AUC on unheard windows, whose expected calls in each row are given, as more is known of them.

    That is their level; their hint too; and all of their context.
    """
    calls = (calls - species.clips(Outcome.YES, Outcome.KNOWN_YES)).clip(min=0)
    windows = species.windows - species.clips(Outcome.YES, Outcome.KNOWN_YES, Outcome.NO, Outcome.KNOWN_NO)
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
    table = _CallsByCell(model, number)
    for if_present, present in model.calls(number, repeats, one_ahead):
        table.add(if_present * present)
    return table


class _CallsByCell:
    """One species' calls, added some draws at a time. Called with a group, it gives (draws, levels) calls."""

    def __init__(self, model: CommunityFit, number: int) -> None:
        species = model.community[number]
        self.levels, self.parts = len(species.layout.strength), list[Ints]()
        keys = species.group[species.unit] * self.levels + level_of(species.kind)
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
