"""Does calling differ by treatment, elevation or year? Regression on call density, with `fit`."""

import warnings
from importlib.util import find_spec

if missing := [
    name for name in ("pymc", "nutpie", "numba", "arviz", "formulae", "h5netcdf") if not find_spec(name)
]:
    raise ImportError(
        f'calldensity.bayes needs {", ".join(missing)}. Run: pip install "calldensity[bayes]". On an Intel '
        "Mac, that leaves out Numba, nutpie and PyMC, as pip has no Numba for it that is new enough."
    )

with warnings.catch_warnings():
    # ArviZ 0.23 announces its next version on import. This package works with both.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    from calldensity.bayes.fitting import fit, load, pymc_model
    from calldensity.bayes.model import Priors
    from calldensity.bayes.result import Regression
    from calldensity.bayes.sampling import ConvergenceWarning, Diagnostics, Sampling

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
