from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import calldensity as cd


@pytest.fixture(scope="module")
def fit(study):
    return cd.estimate(study.review(300, by="site"), by="site", level=0.95, rng=0)


@pytest.fixture(scope="module")
def census(make_study):
    small = make_study(densities=(0.4, 0.1, 0.0), size=200)
    return small, cd.estimate(small.review(600), by="site", rng=0)


def test_comparisons_come_from_paired_draws_and_lie_near_the_truth(study, fit):
    tidy = cd.compare(fit, reference="s1").tidy()
    assert tidy[["site", "term"]].to_numpy().tolist() == [
        [s, t] for s in ("s0", "s2") for t in ("difference", "ratio")
    ]
    first, second, third = study.by_site
    truth = pd.Series([first - second, first / second, third - second, third / second])
    # One review's intervals may rightly miss, so coverage is left to the simulations.
    assert ((truth - tidy["estimate"]).abs() < 3 * tidy["std_error"])[::2].all()
    top, bottom = fit.draws["density"].to_numpy()[0, :2, 0]
    difference, ratio = tidy[["estimate", "conf_low", "conf_high"]].to_numpy()[:2]
    np.testing.assert_allclose(difference, np.quantile(top - bottom, [0.5, 0.025, 0.975]))
    # Ratios may be infinite, so their ends are the draws just outside, and are not interpolated.
    np.testing.assert_allclose(ratio, np.sort(top / bottom)[[500, 24, 975]])
    assert tidy["p_greater"][0] > 0.95
    assert len(cd.compare(fit).tidy()) == 6
    assert "bayes" not in repr(cd.compare(fit))


def test_a_ratio_to_an_empty_site_is_infinite(census):
    small, fit = census
    tidy = cd.compare(fit, reference="s2").tidy()
    assert tidy["estimate"].tolist() == [small.by_site[0], np.inf, small.by_site[1], np.inf]
    assert "no call on one side" in repr(cd.compare(fit, reference="s2"))


def test_groups_of_several_sites_point_to_the_regression(study):
    habitat = pd.DataFrame({"site": ["s0", "s1", "s2"], "habitat": ["wet", "dry", "dry"]})
    fit = cd.estimate(study.review().with_covariates(habitat), by="habitat", rng=0)
    assert "bayes.fit" in repr(cd.compare(fit))


def test_comparisons_stay_within_the_other_columns(study):
    scores = cd.read_scores(study.table.assign(half=study.table["file"].str[-5].astype(int) % 2))
    fit = cd.estimate(study.answer(cd.draw(scores, 100, rng=0)), by=["site", "half"], rng=0)
    rows = cd.compare(fit, "half", reference=0).tidy().query("term == 'difference'")
    assert rows[["site", "half", "reference"]].to_numpy().tolist() == [[f"s{k}", 1, 0] for k in range(3)]
    with pytest.raises(ValueError, match="Name the column"):
        cd.compare(fit)
    with pytest.raises(ValueError, match="not a level"):
        cd.compare(fit, "site", reference="s7")


def test_precision_and_recall_of_a_full_review_are_the_true_ones(census):
    small, fit = census
    result = cd.thresholds(fit, precision=0.8)
    for row in result.tidy().query("site != 's2'").itertuples():
        site = small.truth[small.truth["site"] == row.site]
        kept = site.loc[site["score"] > row.threshold, "label"]
        assert (row.detections, row.precision_low, row.recall_high) == pytest.approx(
            (len(kept), kept.mean(), kept.sum() / site["label"].sum())
        )
    chosen = result.choose()
    assert (chosen["precision"][:2] >= 0.8).all()
    assert np.isnan(chosen["threshold"][2])
    assert "none" in repr(result)


def test_the_assured_threshold_is_stricter(fit):
    result = cd.thresholds(fit, precision=0.7)
    assert result.choose(assured=True)["threshold"][0] > result.choose()["threshold"][0]


def test_the_assured_threshold_is_not_the_first_that_scrapes_through(fit):
    curve = pd.DataFrame(
        {
            "species": next(iter(fit.fits)),
            "site": np.repeat(["s0", "s1", "s2"], 3),
            "threshold": [1, 2, 3] * 3,
            "p_reached": [0.98, 0.995, 1, 0.98, 0.985, 0.9, 0.5, 0.97, 0.9],
        }
    )
    curve["precision_low"] = np.where(curve["p_reached"] > 0.975, 0.85, 0.7)
    chosen = replace(cd.thresholds(fit, precision=0.8), _curve=curve).choose(assured=True)
    np.testing.assert_array_equal(chosen["threshold"], [2, 2, np.nan])


def test_every_window_gets_a_probability_that_adds_up_to_the_density(study):
    review = study.answer(cd.draw(study.cut(0.5), 300, by="site", rng=0))
    fit = cd.estimate(review, by="site", rng=0)
    windows = cd.probabilities(fit).drop(columns="score").merge(study.truth)
    assert len(windows) == len(study.truth)
    mean = fit.draws["density"].mean(["chain", "draw"]).to_numpy()[0]
    assert windows.groupby("site")["probability"].mean().to_numpy() == pytest.approx(mean, abs=0.003)
    heard = windows.merge(review.clips()[["file", "start"]])
    assert (heard["probability"] == heard["label"]).all()
    assert ((windows["probability"] - windows["label"]) ** 2).mean() < 0.5 * study.density * (
        1 - study.density
    )


def test_the_papers_methods_say_what_they_cannot_give(study):
    fit = cd.estimate(study.review(design="log"), method="beta", rng=0)
    for ask in (cd.thresholds, cd.probabilities, cd.Estimate.presence):
        with pytest.raises(ValueError, match="method='curve'"):
            ask(fit)
