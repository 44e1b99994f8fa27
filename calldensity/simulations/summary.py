"""Coverage, bias, RMSE and width, each with its Monte Carlo error."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_ROUNDING = 1e-9


def summarise(trials: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """One row for each value of the `by` columns of a table of trials, such as `Simulation.trials`.

    Intervals of one trial share its clips, so the errors treat each trial as one observation. Where a row
    pools worlds, their differences add to its error. Intervals whose truth is undefined are left out.
    """
    truth, low, high = trials["truth"], trials["conf_low"], trials["conf_high"]
    given = truth.notna() & low.notna()
    finite = given & np.isfinite(truth) & (trials["term"] != "ratio")
    error = (trials["estimate"] - truth).where(finite)
    empty = given & (trials["term"] == "density") & (truth == 0)
    covered = ((low - _ROUNDING <= truth) & (truth <= high + _ROUNDING)).astype(float)
    values = pd.DataFrame(
        {
            "truth": truth.where(finite),
            "coverage": covered.where(given),
            "bias": error,
            "rmse": error**2,
            "width": (high - low).where(finite),
            "false_presence": (low > 0).astype(float).where(empty),
            "occupied_coverage": covered.where(given & (trials["term"] == "density") & ~empty),
            "reviewed": trials["reviewed"],
            "refused": (trials["refusal"] != "").astype(float),
            "given": given.astype(float),
        }
    )
    row = trials.groupby(list(by), sort=False, dropna=False, observed=True).ngroup().to_numpy()
    by_trial = values.groupby([row, trials["world"].to_numpy(), trials["trial"].to_numpy()])
    sums, counts, means = by_trial.sum(), by_trial.count(), by_trial.mean()
    total = counts.groupby(level=0).sum()
    mean = sums.groupby(level=0).sum() / total

    # The error of a ratio of sums, from how far each trial's sum is from its share.
    residuals = sums - counts * mean.reindex(sums.index.get_level_values(0)).to_numpy()
    units = (counts > 0).groupby(level=0).sum()
    se = ((residuals**2).groupby(level=0).sum() * units / (units - 1).where(units > 1)) ** 0.5 / total
    for share in ("coverage", "occupied_coverage", "false_presence"):
        # No miss among n intervals is no proof that there are none.
        se[share] = se[share].clip(lower=1 / (total[share] + 2))
    mean["rmse"] **= 0.5
    se["rmse"] = se["rmse"] / (2 * mean["rmse"]).where(mean["rmse"] > 0, 1)

    table = trials[list(by)].iloc[np.unique(row, return_index=True)[1]].reset_index(drop=True)
    table["trials"] = (sums["given"] > 0).groupby(level=0).sum()
    table["refused"] = means["refused"].groupby(level=0).sum().astype(np.int64)
    table["reviewed"] = means["reviewed"].groupby(level=0).mean()
    table["truth"] = mean["truth"]
    for name in ("coverage", "bias", "rmse", "width", "occupied_coverage", "false_presence"):
        table[name], table[f"{name}_se"] = mean[name], se[name]
    return table
