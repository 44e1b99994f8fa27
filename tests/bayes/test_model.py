"""The same model in PyMC, and the checks on the draws."""

import numpy as np
import pytest

from calldensity import bayes
from calldensity.bayes.sampling import INDEPENDENT, Diagnostics, convergence
from calldensity.simulations import Effect, study


def test_independent_draws_are_compared_between_their_halves():
    draws = np.random.default_rng(0).normal(size=(4, 500, 2))
    draws[2:, :, 1] += 0.6
    (alike, apart), sizes = convergence(draws, INDEPENDENT)
    assert alike < 1.01 < 1.05 < apart
    assert sizes.tolist() == [2000, 2000]


def test_what_counts_as_converged():
    assert not Diagnostics(1.02, 800, 0, 1, 800, sampler=INDEPENDENT).faults
    assert "answer more clips" in Diagnostics(1.2, 800, 0, 4, 200, sampler=INDEPENDENT).verdict()
    for figures in ((1.02, 800, 0, 4), (1, 300, 0, 4), (1, 800, 1, 4), (1, 800, 0, 1), (np.nan, 800, 0, 4)):
        assert Diagnostics(*figures, 1000, sampler="NUTS (PyMC)").faults


def extra(groups):
    import pymc as pm

    return {"activity": pm.Normal("slope") * (groups["treatment"] == "treated").to_numpy()}


def test_pymc_has_the_gradient_of_its_density_and_can_be_extended(make_birds):
    review = make_birds([0, 1], sites=5, files=16, budget=60).review
    model = bayes.pymc_model(review, "~ treatment + (1 | day)", species="all", extra=extra)
    logp, dlogp = model.compile_logp(mode="FAST_COMPILE"), model.compile_dlogp(mode="FAST_COMPILE")
    rng = np.random.default_rng(0)
    point = {name: rng.normal(0, 0.3, a.shape) for name, a in model.initial_point().items()}
    ends = np.cumsum([a.size for a in point.values()])
    assert {"slope", "survey_raw", "species_raw", "place_raw", "group_raw", "scale_raw"} == set(point)
    for name, gradient in zip(point, np.split(dlogp(point), ends), strict=False):
        step = 0.02 * gradient.reshape(point[name].shape) / np.linalg.norm(gradient)
        rise = logp(point | {name: point[name] + step}) - logp(point | {name: point[name] - step})
        assert rise == pytest.approx(0.04 * np.linalg.norm(gradient), rel=0.05, abs=0.002), name


def test_nuts_agrees_with_the_default_draws(answered, rough):
    review = answered(study(4, 150, 0.2, treatment=Effect(odds_ratio=4), rng=1), 80)
    with pytest.warns(bayes.ConvergenceWarning):  # short chains
        exact = bayes.fit(
            review,
            "~ treatment",
            sampling=bayes.Sampling(nuts=True, draws=60, tune=60, chains=2, cores=1),
            rng=1,
        )
    assert exact.idata.sample_stats["energy"].shape == (2, 60)
    default = rough(review, "~ treatment")
    for table in (bayes.Regression.tidy, bayes.Regression.densities):
        ours, theirs = table(default), table(exact)
        assert (abs(ours["estimate"] - theirs["estimate"]) < 0.6 * theirs["std_error"]).all()
        assert ours["std_error"].to_numpy() == pytest.approx(theirs["std_error"].to_numpy(), rel=0.45)
