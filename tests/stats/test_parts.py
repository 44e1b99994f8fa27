import numpy as np
import pytest
from scipy import special, stats

from calldensity.stats import cells
from calldensity.stats.cells import cell_edges, cell_of
from calldensity.stats.counting import binomial, matched_binomial
from calldensity.stats.draws import silent_bound, split_r_hat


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
    mean, square = (np.full((1, 40_000), np.dot(windows, np.power(chance, k)), np.float32) for k in (1, 2))
    counts = matched_binomial(mean, square, np.float32([[sum(windows)]]), np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(counts[0], minlength=len(exact)) / 40_000, exact, atol=0.02)


def test_r_hat_tells_halves_that_differ():
    draws = np.random.default_rng(0).gamma(4, size=(2000, 3))
    assert split_r_hat(draws) < 1.005
    draws[1000:, 1] *= 1.5
    assert split_r_hat(draws) > 1.1


def test_the_random_clips_bound_lets_calls_hide_where_fewest_were_drawn():
    windows, chance = np.array([90_000, 10_000]), np.array([1 / 9000, 1 / 100])
    bound = silent_bound(np.zeros(2, int), windows, chance, np.array([110]), 0.9)
    assert bound == pytest.approx(np.log(10) * 9000 / 100_000, rel=0.01)
    assert silent_bound(np.zeros(2, int), windows, chance, np.array([0]), 0.9) == 1


def test_millions_of_scores_fall_between_the_edges_that_a_plain_search_finds():
    rng = np.random.default_rng(0)
    edges = np.unique(np.concatenate([rng.normal(0, 3, 300), rng.random(300) ** 8, [0.0, 0.5, 1.0]]))
    near = [np.nextafter(edges, side) for side in (-np.inf, np.inf)]
    extreme = [-np.inf, -1e300, -1e-300, -0.0, 1e-300, 1e300, np.inf]
    scores = np.concatenate([rng.normal(0, 4, 50_000), edges, edges.astype(np.float32), *near, extreme])
    found = cells.edge_counter(edges, 10_000_000)(scores)
    np.testing.assert_array_equal(found, np.searchsorted(edges, scores))
