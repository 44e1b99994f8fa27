"""The default estimator: a curve from score to the chance of a call, shared between groups."""

from calldensity.stats.cells import cell_edges
from calldensity.stats.checks import Checks
from calldensity.stats.curve.fit import CurveFit, fit_curve

__all__ = ["Checks", "CurveFit", "cell_edges", "fit_curve"]
