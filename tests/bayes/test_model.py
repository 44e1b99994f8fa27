"""The PyMC model, its hand-written gradient, and the checks on the chains."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal, special

from calldensity import bayes
from calldensity.bayes.counts import Counts, merged_cells
from calldensity.bayes.fitting import regression_model
from calldensity.bayes.gradient import Posterior, _exp, _log, log_density, unwhitened
from calldensity.bayes.model import clip_log_odds
from calldensity.bayes.sampling import Chains, Diagnostics, Sampler, checked_run, convergence
from calldensity.review.evidence import Evidence
from calldensity.simulations import World, study, synthetic


@pytest.fixture(scope="module")
def few_birds(make_birds):
    birds = make_birds([0, 1], sites=5, files=16, budget=60)
    return birds.unheard.with_labels(
        birds.sheet.assign(label=birds.sheet["label"].mask(lambda a: a.index < 3, "unsure"))
    )


@pytest.mark.parametrize("formula", ["~ treatment + (1 + day | site)", "~ 0 + treatment", "~ 1"])
def test_the_sampled_density_is_the_pymc_models(formula, few_birds, answered):
    review, options = few_birds, {"species": "all"}
    if "|" not in formula:
        review = answered(study(4, 600, rng=1), 80, by=None, unsure=0.1)
    model, theirs = regression_model(review, formula, **options), bayes.pymc_model(review, formula, **options)
    logp, rng = theirs.compile_logp(mode="FAST_COMPILE"), np.random.default_rng(0)
    posterior, size, gaps = Posterior(model, model.counts.clips.odds.shape[1] // 2), len(model.scale), []
    data = posterior.frame(model.centre()[None], rng), posterior.sums, posterior.observed

    def parameters(z):
        moved = [unwhitened(one, *data[:2]) for one in z]
        return posterior.natural(np.array([point * inverse[model.scale] for point, inverse, *_ in moved]))[0]

    steps = 1e-5 * np.eye(size)
    for z in rng.normal(0, 0.7, (3, size)):
        total, gradient = log_density(z, *data)
        slope = [(log_density(z + step, *data)[0] - log_density(z - step, *data)[0]) / 2e-5 for step in steps]
        assert gradient == pytest.approx(slope, rel=1e-4, abs=1e-4)
        [point], jacobian = parameters([z]), (parameters(z + steps) - parameters(z - steps)) / 2e-5
        values = {
            name: point[model.index[name]].reshape(a.shape) for name, a in theirs.initial_point().items()
        }
        gaps.append(total - logp(values) - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-3


def test_the_gradients_own_exp_and_log_are_exact():
    x = np.concatenate([np.linspace(-690, 690, 1001), np.linspace(-2, 2, 1001)])
    assert [_exp(one) for one in x] == pytest.approx(np.exp(x), rel=1e-12, abs=0)
    assert [_log(one) for one in np.exp(x)] == pytest.approx(x, rel=1e-13, abs=1e-13)


def held_by_half_intervals(model, studies, weight=1):
    """Draw parameters from the prior and data from them: central 50% intervals then hold half the truths."""
    rng, counts, held = np.random.default_rng(0), model.counts, []
    species, group, _ = np.unravel_index(counts.clips.place, counts.windows.shape)
    for truth in model.prior_draws(studies, rng):
        given, shares = model.shares(truth[None])
        here = (rng.random(given.presence.shape) < special.expit(shares.calling))[..., model.site]
        mean = (
            np.where(here[..., None], shares.calls + shares.others, shares.alone)[0] * model.size[..., None]
        )
        firmness = model.firmness(np, given)[0]
        yes = (
            rng.random(len(group))
            < (special.expit(clip_log_odds(counts, shares)) * here[:, species, group])[0]
        )
        clips = counts.clips._replace(
            odds=np.where(yes, np.inf, -np.inf)[:, None], weight=np.full(len(yes), 1.0 * weight)
        )
        planted = copy.copy(model)
        planted.counts = replace(
            counts, windows=weight * rng.poisson(rng.gamma(firmness, mean / firmness)), clips=clips
        )
        draws = Sampler(planted, rng).run(bayes.Sampling(draws=300, tune=60, chains=1)).points[0]
        low, high = np.quantile(draws, [0.25, 0.75], axis=0)
        held.append((low < truth) & (truth < high))
    held, index = np.array(held), model.index
    informed = np.concatenate(
        [index[name].ravel() for name in ("intercept", "effect_raw", "bend_raw", "slope_raw")]
    )
    return held.mean(), held[:, informed].mean()


def test_the_sampler_samples_its_model(few_birds, monkeypatch):
    monkeypatch.setattr("calldensity.bayes.model._CELL_WIDTH", 1.0)
    model = regression_model(few_birds, "~ treatment + (1 | site)", species="all")
    every, informed = held_by_half_intervals(model, 40)
    assert every == pytest.approx(0.5, abs=0.04)
    assert informed == pytest.approx(0.5, abs=0.08)
    # The check can fail: here each answer and each window counts a thousand times.
    assert held_by_half_intervals(model, 6, weight=1000)[0] < 0.46


def test_convergence_figures_are_arvizs():
    import arviz

    noise = np.random.default_rng(0).normal(size=(4, 1000, 3))
    draws = signal.lfilter([1], [1, -0.6], noise, axis=1)
    draws[0, :, 1] += 0.3
    draws[0, :, 2] *= 2
    for (r_hat, ess), one in zip(convergence(draws).T, np.moveaxis(draws, 2, 0), strict=True):
        assert r_hat == pytest.approx(float(arviz.rhat(one)), abs=1e-4)
        assert ess == pytest.approx(float(arviz.ess(one)), rel=0.1)


def chains(apart=0.0, diverging=False, seed=0, number=4):
    points = np.random.default_rng(seed).normal(size=(number, 500, 300))
    points[0, :, -1] += apart
    return Chains(points, {"diverging": np.arange(number * 500).reshape(number, -1) < diverging})


def outcome(*first):
    """The share of each of the first runs' draws that is kept, and the settings of every run."""
    asked = []

    def sample(settings):
        asked.append(settings)
        return dict(enumerate(first, 1)).get(len(asked)) or chains(seed=len(asked), number=settings.chains)

    run, diagnostics = checked_run(sample, bayes.Sampling())
    assert diagnostics.retried
    assert not diagnostics.faults
    assert run.points.shape == first[0].points.shape
    return [np.isin(run.points[..., 0], one.points[..., 0]).mean() for one in first], asked


def test_slow_chains_are_run_on():
    assert "R-hat" in " ".join(Diagnostics.of(chains(apart=0.5)).faults)
    [kept], asked = outcome(chains(apart=0.5))
    assert kept == pytest.approx(1 / len(asked), abs=0.01)
    assert set(asked) == {asked[0]}


def test_a_chain_that_diverged_is_run_afresh_with_smaller_steps():
    assert "diverged" in " ".join(Diagnostics.of(chains(diverging=True)).faults)
    [kept], (first, second) = outcome(chains(diverging=True))
    assert (kept, second.chains) == (0.75, 1)
    assert second.target_accept > first.target_accept
    (before, kept), asked = outcome(chains(apart=0.5), chains(diverging=True, seed=9))
    assert before == pytest.approx(1 / (len(asked) - 1), abs=0.01)
    assert kept == pytest.approx(0.75 * before, abs=0.01)


def test_chains_that_always_diverge_have_not_converged():
    _, diagnostics = checked_run(lambda asked: chains(diverging=True, number=asked.chains), bayes.Sampling())
    assert "diverged" in " ".join(diagnostics.faults)


def test_a_communitys_other_parameters_have_a_limit_too():
    main = np.arange(300) < 10
    assert not Diagnostics.of(chains(apart=0.4), main).faults
    assert "over 1.05" in " ".join(Diagnostics.of(chains(apart=1.5), main).faults)


def test_stuck_chains_have_not_converged():
    assert Diagnostics.of(Chains(np.zeros((4, 500, 1)), {"diverging": np.zeros((4, 500), bool)})).faults


def test_unlisted_windows_keep_a_cell_of_their_own():
    cell, cut = merged_cells(np.array([1, 10, 10, 20, 20, 20, 19]))
    assert cut
    assert cell[1] == 1
    cell, cut = merged_cells(np.array([0, 10, 10, 20, 20, 20, 20]))
    assert not cut
    assert cell[1] == 0


def test_weights_undo_the_lean_to_high_scores_within_a_cell(answered):
    world = World(synthetic(100_000, 0.1, rng=1))
    review = answered(world, 8000, by=None)
    counts = Counts.of(review, [Evidence.of(review, review.species[0])], review.groups(()))
    lowest, score = counts.clips.place == 0, review.drawn["score"].to_numpy()
    truth = np.sort(world.score)[: counts.windows[0, 0, 0]].mean()
    weighted = np.average(score[lowest], weights=counts.clips.weight[lowest])
    assert abs(weighted - truth) < abs(score[lowest].mean() - truth) / 2
