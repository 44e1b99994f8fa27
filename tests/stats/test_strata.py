import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calldensity.stats.cells import cell_of, edges_at, log_shares, uniform_shares
from calldensity.stats.strata import clustered, equal_shares, sample_strata


def bin_sizes(scores, shares):
    edges = edges_at(*np.unique(scores, return_counts=True), shares)
    return np.bincount(cell_of(scores, edges))[1:].tolist()


def test_bins_hold_their_shares():
    assert bin_sizes(np.arange(800.0), log_shares(4)) == [400, 200, 100, 100]
    assert bin_sizes(np.arange(800.0), uniform_shares(4)) == [200] * 4
    assert bin_sizes(np.ones(800), log_shares(4)) == [800]


@given(st.lists(st.integers(0, 6), min_size=1, max_size=60), st.integers(1, 8))
def test_no_bin_is_empty_and_the_top_score_is_in_the_top_bin(values, bins):
    scores = np.array(values, dtype=float)
    edges = edges_at(*np.unique(scores, return_counts=True), log_shares(bins))
    cells = cell_of(scores, edges)
    assert set(cells) == set(range(1, len(edges) + 2))
    assert cells[scores.argmax()] == len(edges) + 1


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8), st.integers(0, 200))
def test_equal_shares_spend_the_total_evenly(room, total):
    room = np.array(room)
    take = equal_shares(room, total)
    assert take.sum() == min(total, room.sum())
    assert (take <= room).all()
    assert (take[take < room] >= take.max() - 1).all()


def test_every_window_of_a_stratum_is_equally_likely():
    sizes, stratum, rng = np.array([3, 4, 0, 1]), np.array([0, 1, 0, 0]), np.random.default_rng(0)
    seen = np.zeros((4, 4))
    for _ in range(4000):
        part, rank = sample_strata(sizes, stratum, np.array([2, 1]), rng)
        seen[part, rank] += 1 / 4000
    expected = [[0.5, 0.5, 0.5, 0], [0.25] * 4, [0] * 4, [0.5, 0, 0, 0]]
    assert seen == pytest.approx(np.array(expected), abs=0.03)


@pytest.mark.parametrize("blank", [2, 5, 20, 100, 190])
def test_clips_skipped_at_random_rarely_look_clustered(blank):
    rng = np.random.default_rng(0)
    assert np.mean([clustered(rng.permutation(200) < blank) for _ in range(1000)]) < 0.01
