"""Does the regression find what was planted, and only that?"""

import numpy as np
import pandas as pd
import pytest

import calldensity as cd
from calldensity import bayes
from calldensity.simulations import Classifier, Effect, Listener, World, study, synthetic


def row(fit, term, **options):
    return fit.tidy(**options).set_index("term").loc[term]


def holds(row, truth):
    return row["conf_low"] < truth < row["conf_high"]


def test_finds_the_planted_effect_and_no_other(fitted):
    assert fitted.converged
    treatment = row(fitted, "treatment[treated]", level=0.99)
    assert holds(treatment, np.log(4))
    assert treatment["conf_low"] > 0.5
    assert holds(row(fitted, "metres", level=0.99), 0)
    assert holds(row(fitted, "sd(site)", level=0.99), 0.4)


def test_densities_follow_the_truth(fitted, world):
    table, truth = fitted.densities("site"), world.truth("site")
    assert table["site"].tolist() == truth["site"].tolist()
    assert truth["density"].between(table["conf_low"], table["conf_high"]).mean() >= 0.8
    assert np.corrcoef(table["estimate"], truth["density"])[0, 1] > 0.95


@pytest.mark.parametrize(
    "effect", [Effect(background=1.2), Effect(loudness=-1.2)], ids=["background", "fainter"]
)
def test_a_change_in_scores_is_no_effect(effect, answered, rough):
    world = study(30, 1500, 0.15, site_sd=0.2, treatment=effect, rng=2)
    over = (world.score > 2.2).reshape(15, 2, -1).mean(axis=(0, 2))
    assert abs(np.log(over[1] / over[0])) > 0.6
    found = row(rough(answered(world, 600), "~ treatment + (1 | site)"), "treatment[treated]", level=0.98)
    assert holds(found, 0)
    assert abs(found["estimate"]) < 0.45


def test_cut_scores_count_the_calls_under_the_cut(world, answered, rough):
    cut = world.cut(keep=0.05)
    fit = rough(answered(cut, 400), "~ treatment + (1 | site)")
    assert holds(row(fit, "treatment[treated]", level=0.99), np.log(4))
    assert holds(fit.densities([], level=0.99).iloc[0], world.density)
    assert world.density > 0.15


def test_study_level_model_agrees_with_the_default_estimate(answered):
    review = answered(World(synthetic(20_000, 0.1, rng=1)), by=None)
    ours, theirs = row(bayes.fit(review, "~ 1", rng=1), "density"), cd.estimate(review, rng=1).tidy().iloc[0]
    assert ours["estimate"] == pytest.approx(theirs["estimate"], abs=0.6 * theirs["std_error"])
    assert ours["std_error"] == pytest.approx(theirs["std_error"], rel=0.3)


def test_per_bin_model_agrees_with_the_closed_form():
    world = World(synthetic(20_000, 0.05, auc=0.98, rng=1))
    review = Listener().answer(world, cd.draw(world.scores, 200, design="log", rng=1))
    closed = cd.estimate(review, method="beta", rng=1)
    assert closed.bins()["yes"].min() == 0  # the bin whose posterior is hardest to sample
    fit = bayes.fit(review, "~ 1", method="beta", rng=1)
    ours, theirs = row(fit, "density"), closed.tidy().iloc[0]
    error = theirs["std_error"] / np.sqrt(ours["ess"])
    assert float(fit.idata.posterior["density"].mean()) == pytest.approx(theirs["estimate"], abs=4 * error)
    for end in ("conf_low", "conf_high"):
        assert ours[end] == pytest.approx(theirs[end], abs=10 * error)
    assert fit.idata.log_likelihood["answer"].sizes["clip"] == 200


def test_a_full_review_gives_the_exact_densities(answered, rough):
    world = study(4, 60, 0.3, rng=1)
    table = rough(answered(world, 240), "~ (1 | site)").densities()
    for column in ("estimate", "conf_low", "conf_high"):
        assert table[column].to_numpy() == pytest.approx(world.truth("site")["density"].to_numpy())


def test_unsure_answers_widen_the_interval(answered, rough):
    world = World(synthetic(20_000, 0.15, rng=1))
    sure, unsure = (
        row(rough(answered(world, 800, by=None, unsure_of_faint=rate), draws=600), "density")
        for rate in (0, 0.8)
    )
    assert unsure["unsure"] > 10
    assert unsure["std_error"] > 1.4 * sure["std_error"]
    assert holds(unsure, sure["estimate"])


def test_picked_clips_do_not_move_the_coefficients(world, review, rough):
    picked = Listener().answer(world, cd.draw_top(review, 5, by="site"))
    plain, more = (rough(each, "~ treatment", draws=40) for each in (review, picked))
    pd.testing.assert_frame_equal(plain.tidy(), more.tidy())
    assert "not drawn at random" in " ".join(more.printout().notes)


def test_a_sheet_half_done_in_order_leaves_the_rest_uncertain(rough):
    world = study(10, 1200, classifier=Classifier(auc=0.8), rng=3)
    review = cd.draw(world.scores, 400, rng=1)
    sheet = Listener().fill(world, review.sheet()).sort_values("file").head(200)
    fit = rough(review.with_labels(sheet))
    assert "bunch by site" in " ".join(fit.printout().notes)
    table = fit.densities("site")
    doubt = (table["std_error"] / table["estimate"]).groupby(table["reviewed"] > 0).mean()
    assert doubt[False] > doubt[True]


def test_a_prior_is_in_the_units_of_its_column(review, rough):
    priors = bayes.Priors(effects={"metres": (0.001, 0.000001)})
    fit = rough(review, "~ metres", priors=priors)
    assert row(fit, "metres")["estimate"] == pytest.approx(0.001, rel=0.002)
    assert row(fit, "metres")["std_error"] == pytest.approx(0.000001, rel=0.35)
    assert "Normal(0.001, 1e-06) for metres" in fit.methods()
