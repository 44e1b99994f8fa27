import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from calldensity.stats import paper
from calldensity.stats.draws import equal_tailed, ratio_quantiles
from calldensity.stats.ranking import binned_auc

WEIGHTS = np.array([0.5, 0.25, 0.125, 0.125])
YES, NO = np.array([0, 2, 6, 27]), np.array([49, 43, 41, 22])
RATES = paper.mean_rates(YES, NO)


def test_worked_example_closed_forms():
    assert paper.density(RATES, WEIGHTS) == pytest.approx(0.0976376, abs=5e-8)
    assert paper.roc_auc(RATES, WEIGHTS) == pytest.approx(0.912791, abs=5e-7)
    calls, others = paper.class_shares(RATES, WEIGHTS)
    assert calls == pytest.approx([0.010408, 0.118961, 0.165455, 0.705175], abs=5e-7)
    assert 0.0976376 * calls + (1 - 0.0976376) * others == pytest.approx(WEIGHTS)


def test_worked_example_interval():
    draws = paper.density(paper.draw_rates(YES, NO, draws=20_000, rng=np.random.default_rng(0)), WEIGHTS)
    assert equal_tailed(draws, paper.density(RATES, WEIGHTS), 0.9) == pytest.approx(
        (0.0767, 0.1210), abs=1e-3
    )


def test_worked_example_sites():
    shares = np.array([[0.40, 0.22, 0.14, 0.24], [0.60, 0.25, 0.11, 0.04]])
    found = np.array([strategy(RATES, WEIGHTS, shares) for strategy in paper.STRATEGIES.values()])
    assert found[:, 0] == pytest.approx([0.161323, 0.280016, 0.212539], abs=5e-7)
    assert found[0, 1] == pytest.approx(0.049083, abs=5e-7)
    assert found[1:, 1].tolist() == [0, 0]


@given(st.integers(0, 10_000))
def test_mixture_agrees_with_a_general_optimiser(seed):
    calls, others, shares = np.random.default_rng(seed).dirichlet(np.ones(5), 3)
    best = optimize.minimize_scalar(
        lambda q: stats.entropy(shares, q * calls + (1 - q) * others), bounds=(0, 1), options={"xatol": 1e-9}
    )
    assert paper.nearest_blend(calls, others, shares[None])[0] == pytest.approx(best.x, abs=1e-5)


def test_mixture_survives_draws_of_exactly_zero_and_one():
    rates = np.array([[0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0]])
    found = paper.mixture(rates, WEIGHTS, np.array([[0.4, 0.2, 0.2, 0.2], [0, 0, 0, 1.0]]))
    assert found[0] == pytest.approx([0.4, 1.0])
    assert np.isfinite(found).all()


def test_binned_auc_is_the_mann_whitney_statistic_under_ties():
    rng = np.random.default_rng(0)
    calls, others = rng.integers(1, 5, 60), rng.integers(0, 4, 90)
    expected = stats.mannwhitneyu(calls, others).statistic / (60 * 90)
    assert binned_auc(np.bincount(calls, minlength=5), np.bincount(others, minlength=5)) == pytest.approx(
        expected
    )


def test_equal_weights_give_the_plain_counts():
    yes, no = paper.effective_counts(np.array([0, 0, 0, 2]), np.array([1.0, 1, 0, 0]), np.full(4, 7.3), 3)
    assert (yes.tolist(), no.tolist()) == ([2, 0, 0], [1, 0, 1])


def test_a_ratio_of_two_possibly_absent_groups_is_unbounded():
    top = np.array([0.0] * 20 + [2.0] * 80)[:, None]
    middle, low, high = ratio_quantiles(top, top / 2, 0.9)
    assert (middle[0], low[0], high[0]) == (2, 0, np.inf)
