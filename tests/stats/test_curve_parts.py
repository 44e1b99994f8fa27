import numpy as np
import pytest
from scipy import special, stats

from calldensity.stats import cells
from calldensity.stats.bins import cell_of
from calldensity.stats.checks import effective_draws
from calldensity.stats.counting import adder, binomial, summed_binomials
from calldensity.stats.curve import cell_edges
from calldensity.stats.curve.groups import groupings, score_hints


def cells_of(scores):
    return cell_of(scores, cell_edges(*np.unique(scores, return_counts=True), 0))


def test_logits_and_probabilities_give_the_same_cells():
    logits = np.random.default_rng(0).standard_normal(20_000)
    assert (cells_of(logits) == cells_of(special.expit(logits))).all()


def test_cells_are_evenly_spaced_on_the_rank_scale():
    windows = np.bincount(cells_of(np.arange(1e6)))
    np.testing.assert_allclose(np.diff(cells.positions(windows)[2:-1]), cells.STEP, atol=0.02)
    assert 4 <= windows[-1] < 15


def test_cut_scores_keep_the_edges_of_the_complete_ones():
    scores, once = np.arange(100_000.0), np.ones(100_000, dtype=int)
    complete = cell_edges(scores, once, 0)
    assert cell_edges(scores[99_000:], once[99_000:], 99_000).tolist() == complete[complete > 99_000].tolist()


@pytest.mark.parametrize(("values", "counts"), [([], []), ([0.5], [1000])])
def test_no_rows_or_one_tie_need_no_edge(values, counts):
    assert not len(cell_edges(np.array(values), np.array(counts, dtype=int), 500))


def test_the_quick_binomial_is_binomial():
    windows, chance = np.array([0, 3, 3, 3, 40, 10**9]), np.array([0.5, 0, 1, 0.4, 0.02, 1e-9])
    counts = binomial(windows, np.tile(chance[:, None], 40_000), np.random.default_rng(0))
    for k in range(4):
        np.testing.assert_allclose((counts == k).mean(axis=1), stats.binom.pmf(k, windows, chance), atol=0.01)


@pytest.mark.parametrize(
    ("windows", "chance"),
    [([7], [0.3]), ([1, 1], [0.9, 0.01]), ([2, 500, 40], [0.5, 0.001, 0.02]), ([3, 9], [1, 0]), ([4], [0])],
)
def test_one_binomial_stands_for_a_sum_of_several(windows, chance):
    exact = [1.0]
    for trials, own in zip(windows, chance, strict=True):
        exact = np.convolve(exact, stats.binom.pmf(np.arange(trials + 1), trials, own))
    together = (adder(np.zeros(len(windows), int), 1) * np.float32(windows)).tocsr()
    counts = summed_binomials(
        together, np.tile(np.float32(chance)[:, None], 40_000), np.random.default_rng(0)
    )
    np.testing.assert_allclose(np.bincount(counts[0], minlength=len(exact)) / 40_000, exact, atol=0.02)


def test_the_second_hint_tells_more_calls_from_a_noisier_background():
    edges = np.r_[-np.inf, -np.inf, np.arange(-2, 5, 0.25), np.inf]
    calls = np.outer([0.05] * 8 + [0.25, 0.05], np.diff(stats.norm.cdf(edges, 3)))
    others = np.array([np.diff(stats.norm.cdf(edges, shift)) for shift in [0] * 9 + [0.7]])
    windows = np.rint(1e5 * (calls + others * (1 - calls.sum(axis=1, keepdims=True)))).astype(int)
    alike, free = score_hints(windows, 1e5 * calls.sum(axis=0) / windows.sum(axis=0).clip(min=1))
    busy, noisy, at = 8, 9, np.searchsorted(edges, 2)
    assert min(alike[busy, at], free[busy, at]) > 0.7
    assert alike[noisy, at] > alike[0, at]
    assert free[noisy, at] < free[0, at] - 0.5


def test_groupings_drop_constant_and_repeated_factors():
    site, week = np.divmod(np.arange(12), 4)
    found = groupings(np.column_stack([week, site, 2 - site, 0 * site]))
    assert [level.max() + 1 for level in found] == [3, 4, 12]


def test_stuck_chains_have_few_effective_draws():
    rng = np.random.default_rng(0)
    assert effective_draws(rng.random(1000), 40) > 500
    assert effective_draws(np.tile(rng.random(40), 25), 40) < 80
