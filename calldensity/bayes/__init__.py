"""Does calling differ by treatment, elevation or year? Regression on call density, with `fit`."""

from importlib.util import find_spec

if missing := [name for name in ("arviz", "formulae", "h5netcdf") if not find_spec(name)]:
    raise ImportError(f'calldensity.bayes needs {", ".join(missing)}. Run: pip install "calldensity[bayes]".')

from calldensity.bayes.fitting import fit, load, pymc_model
from calldensity.bayes.result import Regression
from calldensity.bayes.sampling import ConvergenceWarning, Diagnostics, Sampling
from calldensity.stats.model.priors import Priors

__all__ = [
    "ConvergenceWarning",
    "Diagnostics",
    "Priors",
    "Regression",
    "Sampling",
    "fit",
    "load",
    "pymc_model",
]
