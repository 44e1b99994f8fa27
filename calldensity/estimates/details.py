"""An estimate's tables by score bin."""

from typing import Any

import numpy as np
import pandas as pd

from calldensity.estimates.fits import keyed
from calldensity.estimates.result import Estimate
from calldensity.stats import beta
from calldensity.stats.intervals import equal_tailed
from calldensity.stats.mixture import divergence, nearest_blend


def bin_table(estimate: Estimate) -> pd.DataFrame:
    review = estimate.review
    keys = estimate.keys if review is None else review.groups(_rows_of_bins(estimate)).keys
    parts = []
    for species, fit in estimate.fits.items():
        bins = fit.bins
        row, bin = np.nonzero(bins.weight > 0)
        low, high = equal_tailed(bins.rate_draws, bins.rate, estimate.level)
        given_call, given_no_call = beta.class_shares(bins.rate, bins.weight)
        columns = {
            "score_low": bins.low,
            "score_high": bins.high,
            "windows": bins.windows if review is None else bins.windows.astype(np.int64),
            "weight": bins.weight,
            "yes": bins.yes.astype(np.int64),
            "no": bins.no.astype(np.int64),
            "unsure": bins.unsure.astype(np.int64),
            "rate": bins.rate,
            "conf_low": low,
            "conf_high": high,
            "p_bin_given_call": given_call,
            "p_bin_given_no_call": given_no_call,
        }
        values = {name: column[row, bin] for name, column in columns.items()}
        # A published table has no bin 0 for unlisted windows.
        parts.append(keyed(species, keys.take(row), {"bin": bin + (review is None), **values}))
    return pd.concat(parts, ignore_index=True)


def shift_table(estimate: Estimate) -> pd.DataFrame:
    review = estimate.review
    if review is None or not estimate.by:
        raise ValueError("Shift compares groups with the whole study: estimate with by=, such as by='site'.")

    def columns(species: str) -> dict[str, Any]:
        census, bins = review.censuses[species], estimate.fits[species].bins
        windows = census.merge(census.by_group(review.groups(estimate.by)), census.study_edges)
        held = np.flatnonzero(windows.any(axis=0))
        totals = windows.sum(axis=1, keepdims=True)
        shares = windows[:, held] / np.where(totals > 0, totals, np.nan)
        study = windows.sum(axis=0)[held] / totals.sum()
        # Each cell takes the call rate of the fitted bin that it lies in, in whichever row that is.
        by_cell = census.by_group(review.groups(_rows_of_bins(estimate)))
        edges = [high[np.isfinite(high)] for high in bins.high]
        rate = np.array([r[census.bin_of_cell(e)] for r, e in zip(bins.rate, edges, strict=True)])
        calls = census.merge((by_cell * rate).sum(axis=0), census.study_edges)[held]
        given_call, given_no_call = beta.class_shares(calls / windows.sum(axis=0)[held], study)
        blend = nearest_blend(given_call, given_no_call, shares)[:, None]
        return {
            "windows": totals[:, 0].astype(np.int64),
            "divergence": divergence(shares, study),
            "unexplained": divergence(shares, blend * given_call + (1 - blend) * given_no_call).clip(min=0),
            **{f"bin_{bin}": share for bin, share in zip(held, shares.T, strict=True)},
        }

    return estimate.per_group(columns)


def _rows_of_bins(estimate: Estimate) -> tuple[str, ...]:
    question = estimate.question
    return (*question.by, *question.average_over) if question.method == "beta" else ()
