import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calldensity as cd

DESIGNS = ["auto", "log", "uniform"]


@pytest.mark.parametrize("design", DESIGNS)
def test_the_sheet_is_blind_shuffled_and_of_real_windows(study, design):
    sheet = cd.draw(study.scores, 200, design=design, rng=1).sheet()
    assert list(sheet) == ["clip", "species", "file", "start", "end", "label"]
    assert len(sheet) == sheet["clip"].nunique() == 200
    assert all(re.fullmatch(r"[a-z]{4}-[a-z]{4}-[a-z]{4}", clip) for clip in sheet["clip"])
    score = sheet.merge(study.table, on=["file", "start", "end"])["score"]
    assert len(score) == 200
    assert abs(stats.spearmanr(score, sheet.index).statistic) < 0.25


@pytest.mark.parametrize("design", DESIGNS)
def test_row_order_does_not_change_the_draw(study, design):
    shuffled = cd.read_scores(study.table.sample(frac=1, random_state=1))
    first, second = (
        cd.draw(s, 60, by="site", design=design, rng=3).sheet() for s in (study.scores, shuffled)
    )
    pd.testing.assert_frame_equal(first, second)
    assert not first.equals(cd.draw(shuffled, 60, by="site", design=design, rng=4).sheet())


def test_the_log_design_takes_equal_shares_from_each_sites_own_bins(study):
    clips = cd.draw(study.scores, 120, by="site", design="log", rng=0).clips()
    ranked = study.table.assign(rank=study.table.groupby("site")["score"].rank(pct=True))
    clips = clips.merge(ranked[["file", "start", "site", "rank"]])
    bins = np.searchsorted([0.5, 0.75, 0.875], clips["rank"])
    assert (pd.crosstab(clips["site"], bins) == 10).all(axis=None)
    assert clips["inclusion"].to_numpy() == pytest.approx(10 / np.array([1200, 600, 300, 300])[bins])


@pytest.mark.parametrize("design", ["auto", "log"])
def test_stated_inclusion_probabilities_give_unbiased_totals(study, design):
    scores, totals = study.cut(1.0), []
    for seed in range(60):
        review = cd.draw(scores, 90, by="site", design=design, rng=seed)
        clips = study.answer(review).clips()
        totals.append(
            [(1 / clips["inclusion"]).sum(), ((clips["label"] == "yes") / clips["inclusion"]).sum()]
        )
    error = np.abs(np.mean(totals, axis=0) - [len(study.table), study.truth["label"].sum()])
    assert (error <= 3 * stats.sem(totals) + 1e-6).all()


def test_unlisted_windows_are_a_stratum_of_their_own(study):
    clips = cd.draw(study.cut(1.0), 200, design="log", rng=0).clips()
    unlisted = clips[clips["score"].isna()].drop(columns="score").merge(study.table)
    assert len(unlisted) == 40
    assert (unlisted["score"] <= 1).all()


def test_cut_scores_without_effort_are_refused(study):
    with pytest.raises(ValueError, match="recordings"):
        cd.draw(cd.read_scores(study.table[study.table["score"] > 1]))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("tied", [0.95, 1.0])
def test_ties_keep_their_true_weight(study, design, tied):
    table = study.table.assign(score=study.table["score"].clip(lower=study.table["score"].quantile(tied)))
    review = study.answer(cd.draw(cd.read_scores(table), 400, design=design, rng=0))
    fit = cd.estimate(review, method="beta", level=0.99, rng=0)
    assert len(review.labels) == 400
    assert fit.bins()["weight"].iloc[0] == pytest.approx(tied)
    assert fit.tidy().loc[0, "conf_low"] < study.density < fit.tidy().loc[0, "conf_high"]


def test_species_are_drawn_together_and_asked_for_above_ten(study):
    table = pd.concat([study.table[:200].assign(species=f"bird {k}") for k in range(11)])
    scores = cd.read_scores(table)
    with pytest.raises(ValueError, match="species="):
        cd.draw(scores, 10)
    assert (cd.draw(scores, 10, species="all", rng=0).sheet()["species"].value_counts() == 10).sum() == 11
    assert cd.draw(scores, 10, species=["bird 2", "BIRD 1"], rng=0).species == ("bird 1", "bird 2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "at least 1"),
        ({"n": 2.5}, "whole number"),
        ({"n": 10**9}, "one draw can hold"),
        ({"design": "paper"}, "'log'"),
        ({"bins": 5}, "design='log'"),
        ({"bins": 0, "design": "log"}, "from 1"),
        ({"n": 6, "design": "log", "by": "site"}, "at least 12"),
        ({"by": "plot"}, "site"),
    ],
)
def test_bad_options_name_what_would_work(study, options, message):
    with pytest.raises(ValueError, match=message):
        cd.draw(study.scores, **options)


@pytest.mark.parametrize("design", DESIGNS)
def test_further_rounds_keep_labels_and_never_repeat_a_window(make_study, design):
    small = make_study(size=100)
    review = small.review(120, design=design, by="site")
    more = cd.draw_more(cd.draw_more(review, 100, rng=0), 70, rng=0)
    assert more.labels == review.labels
    assert len(more.sheet()) == 170
    assert not more.clips().duplicated(["file", "start"]).any()
    everything = cd.draw_more(more, 500, rng=0)
    assert everything.clips()["inclusion"].tolist() == pytest.approx([1] * 300)
    with pytest.raises(ValueError, match="drawn already"):
        cd.draw_more(everything, 1)


def test_a_further_round_can_aim_at_chosen_groups(study):
    review = study.review()
    sheet = cd.draw_more(review, 50, by="site", groups=["s1"], rng=0).sheet()
    assert sheet["file"].str.startswith("s1/").sum() == len(sheet) == 50
    with pytest.raises(ValueError, match="no group 's9'"):
        cd.draw_more(review, 50, by="site", groups=["s9"])


def test_top_scores_are_picked_by_site_and_carry_no_inclusion_probability(study):
    clips = cd.draw_top(cd.draw(study.scores, 3, rng=0), 4, by="site", rng=0).clips()
    assert set(study.table.groupby("site")["score"].nlargest(4)) <= set(clips["score"])
    assert clips.loc[clips["round"] == 2, "inclusion"].isna().all()


def test_drawing_more_passes_over_what_is_used_up(study):
    table = study.table[study.table["file"].str.endswith("0000.wav")]
    table = table.assign(site=table["site"].str[1].astype(int))
    scores = cd.read_scores(pd.concat([table.assign(species=name) for name in ("owl", "wren")]))
    review = cd.draw_more(cd.draw(scores, 15, by="site", rng=0), 60, species="owl", rng=0)
    assert cd.draw_more(review, 5, rng=0).summary()["clips"].tolist() == [60, 20]
    with pytest.raises(ValueError, match="in these groups has been drawn"):
        cd.draw_more(cd.draw_more(review, 30, groups=1, rng=0), 5, groups=[1], rng=0)
