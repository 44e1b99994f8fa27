"""A regression's printout."""

import numpy as np
import pandas as pd

from calldensity.bayes.result import Regression
from calldensity.estimates.display import Printout, figure, percent, spans


def regression_printout(fit: Regression) -> Printout:
    about, tidy = fit.record.about, fit.tidy()
    interval = f"{percent(about.level)} interval"
    table = pd.DataFrame({"term": tidy["term"], "estimate": tidy["estimate"].map(figure)})
    table[interval] = spans(tidy["conf_low"], tidy["conf_high"])
    notes = [fit.methods(), *about.notes]
    if fit.effects:
        ratios, rows = fit.tidy(odds_ratios=True), tidy["term"].isin(fit.effects)
        table["odds ratio"] = table["its interval"] = ""
        table.loc[rows, "odds ratio"] = [_ratio(value) for value in ratios["estimate"]]
        ends = zip(ratios["conf_low"], ratios["conf_high"], strict=True)
        table.loc[rows, "its interval"] = [f"{_ratio(low)} to {_ratio(high)}" for low, high in ends]
        notes.append(
            "Estimates are in log odds of a call, per unit of each column. See densities() and predict()."
        )
    title = f"Call density of {about.species} {about.formula}"
    return Printout(title if fit.converged else f"NOT CONVERGED, do not report: {title}", table, notes)


def _ratio(value: float) -> str:
    """With digits enough to show how far it is from 1, as an effect per metre is not far."""
    return (
        f"{value:.3g}"
        if not 0.5 < value < 2
        else f"{value:.{max(2, 1 - int(np.floor(np.log10(abs(value - 1) or 1))))}f}"
    )
