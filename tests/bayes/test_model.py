"""The PyMC model, its hand-written gradient, and the checks on the chains."""

import numpy as np
import pytest
from scipy import signal

from calldensity import bayes
from calldensity.bayes import model as parameters
from calldensity.bayes.counts import Counts, merged_cells
from calldensity.bayes.fitting import regression_problem
from calldensity.bayes.gradient import from_curvature, log_density, whitened_log_density
from calldensity.bayes.sampling import Chains, Diagnostics, checked_run, convergence
from calldensity.review.evidence import Evidence
from calldensity.simulations import World, synthetic

NESTED = "~ treatment * metres + (1 | region/site)"


@pytest.mark.parametrize("formula", [NESTED, "~ 1"])
def test_the_sampled_density_is_the_pymc_models(formula, review, answered):
    if formula == "~ 1":
        review = answered(World(synthetic(5000, 0.1, rng=1)), by=None, unsure=0.1)
    problem, model = regression_problem(review, formula), bayes.pymc_model(review, formula)
    theirs = model.compile_fn([model.logp(), model.dlogp()], mode="FAST_COMPILE")
    posterior, centre, gaps = problem.posterior(0.5), parameters.centre(problem.inputs), []
    for point in np.random.default_rng(0).normal(centre, 0.5, (3, len(centre))):
        values = parameters.unpack(point, problem.inputs)
        logged = {f"{name}_log__": np.log(values.pop(name)) for name in parameters.LOGGED if name in values}
        expected, slope = theirs(values | logged)
        total, gradient = log_density(point, problem.inputs, posterior.yes, posterior.no)
        assert gradient == pytest.approx(slope, rel=1e-7, abs=1e-7)
        gaps.append(total - expected)
    assert np.ptp(gaps) < 1e-6


def test_whitening_changes_the_coordinates_alone(review):
    posterior = regression_problem(review, NESTED).posterior(0.5)
    data, centre = (posterior.inputs, posterior.yes, posterior.no), parameters.centre(posterior.inputs)
    blocks = parameters.independent_blocks(posterior.inputs)
    frame = from_curvature(lambda point: log_density(point, *data)[1], centre[None], blocks)
    z = np.random.default_rng(0).normal(0, 0.1, len(centre))
    total, gradient = log_density(frame.points(z[None])[0], *data)
    jacobian = frame.points(np.eye(len(z))) - frame.centre
    assert whitened_log_density(z, frame, *data)[0] == pytest.approx(total)
    assert whitened_log_density(z, frame, *data)[1] == pytest.approx(jacobian @ gradient, abs=1e-8)


def test_whitening_makes_a_normal_standard():
    precision = np.diag([9.0, 2, 3, 4, 5, 6])
    precision[0, 1:] = precision[1:, 0] = precision[2, 3] = precision[3, 2] = 1
    frame = from_curvature(lambda x: -precision @ x, np.zeros((1, 6)), np.array([[2, 3], [4, 5]]))
    root = frame.points(np.eye(6))
    assert root @ precision @ root.T == pytest.approx(np.eye(6), abs=1e-6)


def test_convergence_figures_are_arvizs():
    import arviz

    noise = np.random.default_rng(0).normal(size=(4, 1000, 3))
    draws = signal.lfilter([1], [1, -0.6], noise, axis=1)
    draws[0, :, 1] += 0.3
    draws[0, :, 2] *= 2
    for (r_hat, ess), one in zip(convergence(draws).T, np.moveaxis(draws, 2, 0), strict=True):
        assert r_hat == pytest.approx(float(arviz.rhat(one)), abs=1e-4)
        assert ess == pytest.approx(float(arviz.ess(one)), rel=0.1)


def chains(apart=0.0, diverging=False):
    points = np.random.default_rng(0).normal(size=(4, 500, 300))
    points[0, :, -1] += apart
    return Chains(points, {"diverging": np.arange(2000).reshape(4, -1) < diverging})


@pytest.mark.parametrize(("run", "fault"), [({"apart": 0.5}, "R-hat"), ({"diverging": True}, "diverged")])
def test_each_fault_is_found_and_earns_a_more_careful_run(run, fault):
    assert fault in " ".join(Diagnostics.of(chains(**run)).faults)
    asked = []

    def sample(settings):
        asked.append(settings)
        return chains() if len(asked) > 1 else chains(**run)

    _, diagnostics = checked_run(sample, bayes.Sampling())
    assert diagnostics.retried
    assert not diagnostics.faults
    assert asked[1].draws > asked[0].draws
    assert (asked[1].target_accept > asked[0].target_accept) == (fault == "diverged")


def test_stuck_chains_have_not_converged():
    assert Diagnostics.of(Chains(np.zeros((4, 500, 1)), {"diverging": np.zeros((4, 500), bool)})).faults


def test_unlisted_windows_keep_a_cell_of_their_own():
    assert merged_cells(np.array([1, 10, 10, 79])).tolist() == [0, 1, 1, 2]
    assert merged_cells(np.array([0, 10, 10, 80])).tolist() == [0, 0, 0, 1]


def test_weights_undo_the_lean_to_high_scores_within_a_cell(answered):
    world = World(synthetic(100_000, 0.1, rng=1))
    review = answered(world, 8000, by=None)
    counts = Counts.of(Evidence.of(review, review.species[0]), review.groups(()))
    lowest, score = counts.cell == 0, review.drawn["score"].to_numpy()
    truth = np.sort(world.score)[: counts.windows[0, 0]].mean()
    weighted = np.average(score[lowest], weights=counts.weight[lowest])
    assert abs(weighted - truth) < abs(score[lowest].mean() - truth) / 2
