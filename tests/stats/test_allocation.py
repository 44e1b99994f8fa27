import numpy as np
import pytest

from calldensity.stats.strata import first_round, next_round, round_randomly

WINDOWS = np.array([[0, 5000, 3000, 1500, 400, 80, 20], [0, 1250, 750, 375, 100, 20, 5]])


@pytest.mark.parametrize("n", [1, 200, 12_000, 12_500, 10**6])
@pytest.mark.parametrize(
    "windows",
    [WINDOWS, np.array([[12_500, 0]]), np.array([[0, 12_500]]), np.array([[10**9, 3, 0, 1], [0, 0, 0, 0]])],
)
def test_a_first_round_spends_the_budget_and_can_reach_every_window(windows, n):
    expected = first_round(windows, n)
    assert expected.sum() == pytest.approx(min(n, windows.sum()))
    assert (expected <= windows).all()
    assert ((expected > 0) == (windows > 0)).all()


def test_higher_scores_are_likelier_to_be_drawn():
    assert (np.diff(first_round(WINDOWS, 200)[0, 1:] / WINDOWS[0, 1:]) > 0).all()


def test_a_group_four_times_the_size_gets_twice_the_clips():
    large, small = first_round(WINDOWS, 90).sum(axis=1)
    assert (large, small) == pytest.approx((60, 30))


def test_most_clips_go_to_unlisted_windows_when_nearly_all_are():
    assert first_round(np.array([[999_000, 900, 100]]), 200)[0, 0] > 150


@pytest.mark.parametrize("total", [3, 40])
def test_rounding_keeps_the_total_and_each_expectation(total):
    rng = np.random.default_rng(0)
    expected = rng.random((7, 4)) * (rng.random((7, 4)) > 0.2)
    expected *= total / expected.sum()
    rounded = np.array([round_randomly(expected, rng) for _ in range(4000)])
    assert (rounded.sum(axis=(1, 2)) == total).all()
    assert (abs(rounded - expected) < 1).all()
    assert (abs(rounded.sum(axis=2) - expected.sum(axis=1)) < 1).all()
    np.testing.assert_allclose(rounded.mean(axis=0), expected, atol=0.03)


def test_like_groups_do_not_all_land_in_the_same_cells():
    rounded = round_randomly(np.full((40, 10), 0.1), np.random.default_rng(0))
    assert rounded.sum(axis=0).tolist() == [4] * 10


def test_clips_spread_over_sites_and_weeks_when_groups_outnumber_them():
    rounded = round_randomly(np.full((50 * 40, 2), 0.05), np.random.default_rng(0))
    by_site_and_week = rounded.sum(axis=1).reshape(50, 40)
    assert set(by_site_and_week.sum(axis=1)) == {4}
    assert by_site_and_week.any(axis=0).sum() >= 35


def test_a_further_round_goes_where_the_answers_are_mixed():
    windows = np.array([[0, 5000, 5000, 5000]])
    heard, chance = np.array([[0, 60, 60, 60]]), np.array([[0, 0.003, 0.5, 0.997]])
    expected = next_round(windows, heard, 0 * heard, chance, 100, None)[0]
    assert expected.sum() == pytest.approx(100)
    assert expected[2] > 70
    assert (expected[1:] > 0).all()


@pytest.mark.parametrize("n", [50, 10**6])
def test_a_further_round_keeps_to_the_unheard_windows_of_wanted_groups(n):
    yes = np.array([[0, 0, 0, 1, 2, 4, 5]] * 2)
    no = np.array([[0, 20, 20, 9, 5, 1, 0]] * 2)
    room = (WINDOWS - yes - no)[1]
    expected = next_round(WINDOWS, yes + no, 0 * yes, yes / (yes + no + 1), n, np.array([False, True]))
    assert not expected[0].any()
    assert (expected[1] <= room).all()
    assert expected.sum() == pytest.approx(min(n, room.sum()))


def test_a_large_study_has_more_clips_at_the_very_top():
    shares = np.array([[0, 0.97, 0.028, 0.0015, 0.0005]])
    small, large = (first_round((shares * size).astype(int), 200)[0, 3:].sum() for size in (4e4, 2e6))
    assert large - small == pytest.approx(26, abs=4)
