from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from calldensity.stats.allocation import first_round, next_round, round_randomly
from calldensity.stats.bins import cell_of
from calldensity.stats.cells import CellCounts, positions
from calldensity.stats.curve import cell_edges, fit, fit_curve, prior
from calldensity.stats.ranking import cell_auc


def world(densities, size=5000, separation=2.5, missed=0.0, background=0.0):
    """The windows and the true calls of each group and cell."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(len(densities)), size)
    label = np.tile(np.arange(size), len(densities)) < size * np.array(densities)[group]
    noticed = label & (rng.random(len(group)) >= missed)
    shift = np.broadcast_to(background, len(densities))[group]
    score = rng.standard_normal(len(group)) + np.where(noticed, separation, shift)
    cell = cell_of(score, cell_edges(*np.unique(score, return_counts=True), 0))
    windows, calls = np.zeros((2, len(densities), cell.max() + 1), dtype=int)
    np.add.at(windows, (group, cell), 1)
    np.add.at(calls, (group, cell), label)
    return windows, calls


def review(windows, calls, clips=200, seed=0):
    rng = np.random.default_rng(seed)
    expected = first_round(windows, clips)
    heard = round_randomly(expected, rng)
    yes, none = rng.hypergeometric(calls, windows - calls, heard), np.zeros_like(windows)
    factors = np.arange(len(windows))[:, None]
    return CellCounts(windows, yes, heard - yes, none, none, none, expected / windows.clip(min=1), factors)


def fitted(evidence, draws=400):
    return fit_curve(evidence, draws=draws, rng=np.random.default_rng(1))


def interval(draws):
    return np.quantile(draws, [0.05, 0.95], axis=0)


def covers(draws, truth):
    low, high = interval(draws)
    return (low <= truth) & (truth <= high)


@pytest.mark.parametrize("densities", [[0.1], [0.0, 0.1, 0.9]])
def test_a_full_review_is_exact(densities):
    windows, calls = world(densities, size=300)
    result = fitted(review(windows, calls, clips=1000))
    assert (result.calls == calls.sum(axis=1)).all()
    assert np.ptp(result.auc) == 0


def test_a_study_of_unlisted_windows_gives_the_binomial_interval():
    evidence = review(np.array([[10**7, 0]]), np.array([[2 * 10**6, 0]]), clips=400)
    expected = stats.beta.ppf([0.05, 0.95], evidence.yes.sum() + 0.5, evidence.no.sum() + 0.5)
    np.testing.assert_allclose(interval(fitted(evidence, 4000).calls[:, 0]) / 1e7, expected, atol=0.004)


def test_the_draws_add_up_and_repeat():
    evidence = review(*world([0.02, 0.1, 0.3]))
    result = fitted(evidence)
    by_group = np.array([result.group_cell_calls(group) for group in range(3)])
    assert (by_group.sum(axis=0) == result.cell_calls).all()
    assert (result.calls == by_group.sum(axis=2).T).all()
    assert (evidence.yes[:, None] <= by_group).all()
    assert (by_group <= (evidence.windows - evidence.no)[:, None]).all()
    assert (fitted(evidence).calls == result.calls).all()
    unheard = evidence.windows - evidence.yes - evidence.no
    expected = (evidence.yes + unheard * result.probability).sum(axis=1)
    np.testing.assert_allclose(result.calls.mean(axis=0), expected, rtol=0.02)


@pytest.mark.parametrize(
    ("density", "separation", "missed"),
    [(0.003, 3.5, 0), (0.02, 4, 0.5), (0.1, 0, 0), (0.1, -1.5, 0), (0.1, 6, 0), (0.9, 2, 0)],
)
def test_intervals_hold_for_good_and_bad_classifiers(density, separation, missed):
    windows, calls = world([density], 20_000, separation, missed)
    fits = [fitted(review(windows, calls, seed=seed)) for seed in range(60)]
    assert np.mean([covers(result.calls, calls.sum()) for result in fits]) >= 0.78
    assert all(result.checks.agrees and not result.checks.action for result in fits)


@pytest.mark.parametrize("separation", [-1.5, 1, 6])
def test_the_auc_is_recovered(separation):
    result = fitted(review(*world([0.3], 20_000, separation), clips=2000))
    assert np.median(result.auc) == pytest.approx(stats.norm.cdf(separation / np.sqrt(2)), abs=0.025)


def test_the_auc_holds_where_no_call_scores_low():
    windows, _ = world([0.0], 50_000)
    calls = np.rint(0.08 * windows * (positions(windows[0]) > 1.4)).astype(int)
    fits = [fitted(review(windows, calls, seed=seed)) for seed in range(60)]
    truth = cell_auc(calls, windows[0])[0]
    assert np.mean([covers(result.auc, truth) for result in fits if result.calls.all()]) >= 0.75


def test_a_rare_species_with_a_good_classifier_has_a_high_auc():
    windows, calls = world([0.0005], 200_000, separation=2.2)
    fits = [fitted(review(windows, calls, seed=seed)) for seed in range(30)]
    estimates = [np.median(result.auc) for result in fits if result.calls.all()]
    assert np.mean(estimates) == pytest.approx(cell_auc(calls, windows[0])[0], abs=0.1)


@pytest.mark.parametrize("densities", [[0.0, 0.0, 0.0], [0.0, 0.02, 0.05]])
def test_steady_draws_add_up_and_keep_the_groups_in_step(densities):
    evidence = review(*world(densities))
    plain = fitted(evidence, 2000)
    steady = fit_curve(evidence, steady=np.array([0, 1, 1]), rng=np.random.default_rng(0))
    by_group = np.array([steady.group_cell_calls(group) for group in range(3)])
    assert (by_group.sum(axis=0) == steady.cell_calls).all()
    assert (steady.calls == by_group.sum(axis=2).T).all()
    assert (steady.calls > 0).mean(axis=0) == pytest.approx((plain.calls > 0).mean(axis=0), abs=0.08)
    together = [stats.spearmanr(f.calls[:, 0], f.calls[:, 1:].sum(axis=1)).statistic for f in (plain, steady)]
    assert together[0] == pytest.approx(together[1], abs=0.15)


def test_bounds_under_silence_repeat_between_seeds():
    evidence = review(*world([0.0, 0.0]))
    fits = [fit_curve(evidence, steady=np.arange(2), rng=np.random.default_rng(seed)) for seed in range(3)]
    high = np.array([interval(result.calls)[1] for result in fits])
    assert (high.max(axis=0) < 1.15 * high.min(axis=0)).all()


@pytest.mark.parametrize("clips", [50, 200, 2000])
@pytest.mark.parametrize("groups", [1, 5])
def test_silence_gives_zero_and_a_bound_that_follows_the_listening(groups, clips):
    result = fitted(review(*world([0] * groups, 100_000 // groups), clips), 1000)
    total = result.calls.sum(axis=1)
    assert np.median(total) == 0
    assert 1 < interval(total)[1] / 100_000 * clips < 4
    assert (np.isnan(result.auc) == (total == 0)).all()


@pytest.mark.parametrize("densities", [[0.0], [0.0, 0.0]])
def test_a_chosen_yes_proves_presence_without_calibrating(densities):
    evidence = review(*world(densities))
    chosen = np.zeros_like(evidence.yes)
    chosen[0, 10] = 30
    result = fitted(replace(evidence, chosen_yes=chosen))
    assert result.calls[:, 0].min() >= 30
    assert result.probability[0, 10] < 0.02


def test_faint_calls_marked_unsure_stay_in_the_interval():
    windows, calls = world([0.1], 20_000)
    evidence = review(windows, calls, clips=2000)
    unsure = np.random.default_rng(0).binomial(evidence.yes, 0.5)
    assert covers(fitted(replace(evidence, yes=evidence.yes - unsure, unsure=unsure)).calls, calls.sum())
    assert not covers(fitted(replace(evidence, yes=evidence.yes - unsure)).calls, calls.sum())


def test_clips_that_were_merely_hard_to_judge_widen_more_than_they_shift():
    evidence = review(*world([0.05], 20_000), clips=1000)
    unsure = np.random.default_rng(0).binomial(evidence.no, 0.1)
    clear, noisy = fitted(evidence), fitted(replace(evidence, no=evidence.no - unsure, unsure=unsure))
    assert np.median(noisy.calls) < 1.3 * np.median(clear.calls)
    assert np.ptp(interval(noisy.calls)) > 1.5 * np.ptp(interval(clear.calls))


def test_sites_are_told_apart_and_empty_ones_include_zero():
    densities = np.tile([0, 0.02, 0.1, 0.3], 4)
    windows, calls = world(densities, background=np.repeat([-0.4, 0, 0.2, 0.6], 4))
    fits = [fitted(review(windows, calls, seed=seed)) for seed in range(5)]
    held = np.array([covers(result.calls, calls.sum(axis=1)) for result in fits])
    assert held[:, densities == 0].all()
    assert held[:, densities > 0].mean() >= 0.8
    assert all((interval(result.calls)[0, densities == 0.3] > 500).all() for result in fits)


def test_unanswered_sites_get_wider_intervals_and_no_certain_presence():
    windows, calls = world([0.1] * 8)
    evidence = review(windows, calls, clips=800)
    answered = (np.arange(8) < 4)[:, None]
    result = fitted(replace(evidence, yes=evidence.yes * answered, no=evidence.no * answered), 1000)
    low, high = interval(result.calls)
    assert (high - low)[4:].min() > (high - low)[:4].max()
    assert not low[4:].any()
    assert covers(result.calls.sum(axis=1), calls.sum())


def test_unheard_site_weeks_learn_from_their_site_and_their_week():
    site, week = np.divmod(np.arange(36), 6)
    densities = np.where(site < 3, 0.1, 0.3) * np.where(week < 3, 1, 2.5)
    evidence = review(*world(densities, size=500, separation=0), clips=3000)
    answered = (site % 3 != 0) | (week % 3 != 0)
    yes, no = evidence.yes * answered[:, None], evidence.no * answered[:, None]
    result = fitted(replace(evidence, yes=yes, no=no, factors=np.column_stack([site, week])))
    np.testing.assert_allclose(
        np.median(result.calls, axis=0)[~answered] / 500, densities[~answered], rtol=0.4
    )


def test_intervals_hold_when_rounds_stop_once_narrow():
    windows, calls = world([0.05], 20_000, missed=0.2)
    rng, held = np.random.default_rng(0), []
    for seed in range(50):
        evidence = review(windows, calls, clips=100, seed=seed)
        while np.ptp(interval(draws := fitted(evidence).calls)) > 0.03 * 20_000:
            more = round_randomly(next_round(evidence, 150, None, rng), rng)
            yes = rng.hypergeometric(calls - evidence.yes, windows - calls - evidence.no, more)
            evidence = replace(evidence, yes=evidence.yes + yes, no=evidence.no + more - yes)
        held.append(covers(draws, calls.sum()))
    assert np.mean(held) >= 0.76


def test_a_fit_that_contradicts_the_labels_is_replaced(monkeypatch):
    flat = (0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0)
    rigid = replace(prior.DEFAULT, first_slope=flat, later_slope=flat, drifts=0, no_floor=0, cell_spread=1e-9)
    monkeypatch.setattr(prior, "DEFAULT", rigid)
    windows, calls = world([0.1], 20_000)
    result = fitted(review(windows, calls, clips=600))
    assert "disagreed" in result.checks.action
    assert result.checks.agrees
    assert np.median(result.calls) == pytest.approx(calls.sum(), rel=0.2)


def test_chains_that_disagree_are_run_for_longer(monkeypatch):
    measured = iter([20.0, 300.0])
    monkeypatch.setattr(fit, "effective_draws", lambda *_: next(measured))
    checks = fitted(review(*world([0.1, 0.2]))).checks
    assert checks.effective_draws == 300
    assert "as long" in checks.action


@pytest.mark.parametrize("clips", [0, 20])
@pytest.mark.parametrize("windows", [[[0, 0]] * 2, [[0, 1]], [[90, 0]] * 3, [[0, 0, 0], [0, 40, 4]]])
def test_degenerate_studies_give_counts_within_their_windows(windows, clips):
    windows = np.array(windows)
    result = fitted(review(windows, windows // 2, clips), draws=7)
    assert result.calls.shape == (7, len(windows))
    assert ((result.calls >= 0) & (result.calls <= windows.sum(axis=1))).all()
    assert np.isfinite(result.probability).all()


def test_impossible_input_is_refused():
    evidence = review(*world([0.1]))
    with pytest.raises(ValueError, match="more answers than windows"):
        fitted(replace(evidence, no=evidence.windows + 1))
    with pytest.raises(ValueError, match="at least 1"):
        fitted(evidence, draws=0)
    with pytest.raises(ValueError, match="25,001 groups"):
        fitted(replace(evidence, windows=np.ones((25_001, 2), dtype=int)))
