"""The choice among an estimate's plots."""

from typing import get_args

from calldensity.estimates.result import Estimate, Kind
from calldensity.review.options import Names, check_choice, choose_species
from calldensity.views.plots.canvas import Drawn, Target
from calldensity.views.plots.densities import plot_intervals, plot_posterior
from calldensity.views.plots.periods import period_of, plot_periods
from calldensity.views.plots.scores import plot_calibration, plot_distributions
from calldensity.views.plots.shift import plot_shift

_PLOTS = {
    "intervals": plot_intervals,
    "posterior": plot_posterior,
    "calibration": plot_calibration,
    "scores": plot_distributions,
    "shift": plot_shift,
}


def default_kind(estimate: Estimate, species: int) -> Kind:
    return "time" if period_of(estimate) else "intervals" if estimate.by or species > 1 else "posterior"


def plot_estimate(estimate: Estimate, kind: Kind | None, species: Names, target: Target) -> Drawn:
    chosen = choose_species(list(estimate.fits), species)
    kind = default_kind(estimate, len(chosen)) if kind is None else kind
    check_choice("kind", kind, get_args(Kind))
    if kind != "time":
        return _PLOTS[kind](estimate, chosen, target)
    if (period := period_of(estimate)) is None:
        raise ValueError("A plot through time needs an estimate by hour, date, week, month or year.")
    return plot_periods(estimate, chosen, period, target)
