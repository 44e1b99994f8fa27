"""The same model in PyMC, and the checks on the draws."""

import numpy as np
import pytest
from scipy import signal

from calldensity.bayes.sampling import INDEPENDENT, Diagnostics, convergence


def test_convergence_figures_are_arvizs():
    import arviz

    noise = np.random.default_rng(0).normal(size=(4, 1000, 3))
    draws = signal.lfilter([1], [1, -0.6], noise, axis=1)
    draws[0, :, 1] += 0.3
    draws[0, :, 2] *= 2
    for (r_hat, ess), one in zip(convergence(draws).T, np.moveaxis(draws, 2, 0), strict=True):
        assert r_hat == pytest.approx(float(arviz.rhat(one)), abs=1e-4)
        assert ess == pytest.approx(float(arviz.ess(one)), rel=0.1)


def test_what_counts_as_converged():
    assert not Diagnostics(1.02, 800, 0, 1, 800, sampler=INDEPENDENT).faults
    assert "answer more clips" in Diagnostics(1.2, 800, 0, 4, 200, sampler=INDEPENDENT).verdict()
    for figures in ((1.02, 800, 0, 4), (1, 300, 0, 4), (1, 800, 1, 4), (1, 800, 0, 1), (np.nan, 800, 0, 4)):
        assert Diagnostics(*figures, 1000, sampler="NUTS (PyMC)").faults
