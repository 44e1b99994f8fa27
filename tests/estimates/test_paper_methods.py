import numpy as np
import pandas as pd
import pytest

import calldensity as cd
from calldensity.stats.paper import STRATEGIES

TABLE = [0, 2, 6, 27], [49, 43, 41, 22], [0.5, 0.25, 0.125, 0.125]


def test_the_worked_example():
    fit = cd.estimate_from_counts(*TABLE, rng=0)
    density, auc = fit.tidy().itertuples()
    assert density.estimate == pytest.approx(0.0976376, abs=5e-8)
    assert (density.conf_low, density.conf_high) == pytest.approx((0.0767, 0.1210), abs=1e-3)
    assert auc.estimate == pytest.approx(0.912791, abs=5e-7)
    assert auc.conf_low < auc.estimate < auc.conf_high
    assert fit.bins()["p_bin_given_call"].tolist() == pytest.approx(
        [0.010408, 0.118961, 0.165455, 0.705175], abs=5e-7
    )
    assert "0.0976" in repr(fit)


def test_unsure_answers_in_a_table_show_how_far_they_could_move_it():
    moved = cd.estimate_from_counts([10], [30], [1], unsure=[10], prior=1, rng=0).unsure_range().iloc[0]
    assert (moved["estimate"], moved["if_no"], moved["if_yes"]) == pytest.approx((11 / 42, 11 / 52, 21 / 52))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (([1, 0], [1, 0], [0.5, 0.5]), "bin 2"),
        (([1, 2], [1], [0.5, 0.5]), "each bin"),
        (([1, -2], [1, 4], [0.5, 0.5]), "negative"),
        (([0.1, 0.5], [1, 4], [0.5, 0.5]), "whole"),
        (([1, 2], [1, 4], [0.25, 0.25]), "add up to 0.5"),
    ],
)
def test_bad_tables_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        cd.estimate_from_counts(*table)


def by_hand(review, windows):
    edges = windows["score"].quantile([0.5, 0.75, 0.875], interpolation="lower")
    clips = review.clips().merge(windows[["file", "start"]])
    answers = pd.crosstab(np.searchsorted(edges, clips["score"]), clips["label"])
    return ((answers["yes"] + 0.1) / (answers["yes"] + answers["no"] + 0.2)).to_numpy(), edges


def test_a_review_gives_the_papers_numbers_exactly(study):
    review = study.review(design="log")
    rates, edges = by_hand(review, study.table)
    assert cd.estimate(review, method="beta", rng=0).tidy()["estimate"][0] == pytest.approx(rates @ TABLE[2])
    shares = pd.crosstab(study.table["site"], np.searchsorted(edges, study.table["score"]), normalize="index")
    for method, strategy in STRATEGIES.items():
        fit = cd.estimate(review, by="site", method=method, rng=0)
        expected = strategy(rates, np.array(TABLE[2]), shares.to_numpy())
        assert fit.tidy()["estimate"].to_numpy() == pytest.approx(expected)
        assert "blind to shifts" in " ".join(repr(fit).split())
    assert fit.shift().filter(like="bin_").to_numpy() == pytest.approx(shares.to_numpy())


def test_strategy_zero_uses_each_sites_own_bins(study):
    review = study.review(240, design="log", by="site")
    expected = [by_hand(review, windows)[0] @ TABLE[2] for _, windows in study.table.groupby("site")]
    fit = cd.estimate(review, by="site", method="beta", rng=0)
    assert fit.tidy()["estimate"].tolist() == pytest.approx(expected)
    assert fit.bins().groupby("site")["windows"].agg(list).tolist() == [[1200, 600, 300, 300]] * 3


@pytest.mark.parametrize("design", ["auto", "log"])
def test_clips_of_unequal_chance_are_weighted(make_study, design):
    study = make_study(densities=(0.6, *[0.02] * 7), size=1000, gap=1.0)
    scores = cd.read_scores(study.table.assign(area=np.where(study.table["site"] == "s0", "small", "large")))
    reviews = (study.answer(cd.draw(scores, 200, by="area", design=design, rng=seed)) for seed in range(30))
    found = [cd.estimate(review, method="beta", rng=0).tidy()["estimate"][0] for review in reviews]
    assert np.mean(found) == pytest.approx(study.density, abs=0.012)


def test_a_bin_with_no_answers_names_its_clips(study):
    review = cd.draw(study.scores, 80, design="log", rng=0)
    clips = review.clips()
    lowest = clips["score"] <= study.table["score"].median()
    sheet = study.fill(review.sheet())
    sheet.loc[lowest, "label"] = "unsure"
    with pytest.raises(ValueError, match=f"bin 1.*{clips['clip'][lowest].iloc[0]}"):
        cd.estimate(review.with_labels(sheet), method="beta")


def test_a_sorted_half_answered_sheet_is_refused_and_a_shuffled_one_is_not(study):
    review = cd.draw(study.scores, 200, design="log", rng=0)
    sheet = study.fill(review.sheet())
    assert cd.estimate(review.with_labels(sheet[:100]), method="beta", rng=0).tidy()["reviewed"][0] == 100
    with pytest.raises(ValueError, match="bunch by site"):
        cd.estimate(review.with_labels(sheet.sort_values("file")[:100]), method="beta")


def test_picked_clips_do_not_move_the_papers_estimate(study):
    review = study.review(design="log")
    with_top = study.answer(cd.draw_top(review, 20, by="site", rng=0))
    pd.testing.assert_frame_equal(*(cd.estimate(r, method="beta", rng=0).tidy() for r in (review, with_top)))
