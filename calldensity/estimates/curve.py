"""The default method, applied to a review."""

import numpy as np

from calldensity.estimates.answering import split_by_file, uneven_columns, uneven_within
from calldensity.estimates.fits import Bins, Calibration, Fit, add_up, bin_bounds
from calldensity.review.sample import Sample, member_of
from calldensity.stats.curve import fit_curve


def fit_by_curve(sample: Sample, by: tuple[str, ...], rng: np.random.Generator) -> Fit:
    uneven = uneven_columns(sample, by)
    groups = sample.review.groups(sample.with_design([*by, *uneven]))
    if uneven_within(sample, groups):
        groups, uneven = split_by_file(sample, groups), [*uneven, "file name"]
    evidence = sample.evidence(groups)
    model = fit_curve(evidence, rng=rng)

    part_of = sample.review.groups(by).codes[member_of(groups)]
    windows = add_up(evidence.windows.sum(axis=1), part_of)
    draws = add_up(model.calls, part_of) / np.where(windows > 0, windows, np.nan)
    # Without a heard call and a heard non-call, the ROC-AUC would be the prior's.
    auc_draws = model.auc if evidence.yes.any() and evidence.no.any() else np.full(len(draws), np.nan)
    auc = np.nan if np.isnan(auc_draws).all() else float(np.nanmedian(auc_draws))

    edges, by_cell = sample.census.curve_edges, evidence.windows.sum(axis=0, keepdims=True)
    low, high = bin_bounds(edges, len(edges) + 2)
    rates = (model.cell_calls / by_cell.clip(min=1))[:, None]
    yes, no, unsure = (
        a.sum(axis=0, keepdims=True) * 1.0 for a in (evidence.yes, evidence.no, evidence.unsure)
    )
    bins = Bins(
        low[None],
        high[None],
        by_cell / by_cell.sum(),
        by_cell * 1.0,
        yes,
        no,
        unsure,
        rates.mean(axis=0),
        rates,
    )
    notes = [model.checks.action] if model.checks.action else []
    if uneven:
        notes.append(
            f"The answered clips bunch by {' and '.join(uneven)}, as on a sheet that was sorted and not "
            "finished. The model lets the parts that nobody reached differ from the rest."
        )
    calibration = Calibration(model, groups, part_of, evidence.windows, edges)
    return Fit(np.median(draws, axis=0), draws, auc, auc_draws, bins, calibration, tuple(notes))
