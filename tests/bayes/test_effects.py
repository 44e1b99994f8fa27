"""Does the regression find what was planted, and only that?"""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import calldensity as cd
from calldensity import bayes
from calldensity.bayes import fitting
from calldensity.simulations import Classifier, Effect, Listener, World, study, synthetic


def row(fit, term, **options):
    return fit.tidy(**options).set_index("term").loc[term]


def holds(row, truth):
    return row["conf_low"] < truth < row["conf_high"]


def test_finds_the_planted_effect_and_no_other(fitted):
    assert fitted.converged
    treatment = row(fitted, "treatment[treated]", level=0.99)
    assert holds(treatment, np.log(4))
    assert treatment["conf_low"] > 0
    assert holds(row(fitted, "metres", level=0.99), 0)


def test_the_spread_among_sites_is_that_of_their_densities(fitted):
    log_odds = special.logit(fitted.idata.posterior["density"].to_numpy().reshape(-1, 10, 2))
    within_treatments = np.sqrt(log_odds.var(axis=1, ddof=1).mean())
    assert row(fitted, "sd(site)")["estimate"] == pytest.approx(within_treatments, rel=0.2)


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


def test_the_per_bin_model_in_pymc_has_the_posterior_that_was_drawn(review):
    pytest.importorskip("pymc")
    fit = bayes.fit(review, "~ 1", method="beta", rng=1)
    drawn = fit.idata.posterior["rate"].mean(["chain", "draw"]).to_numpy()
    # On the logit scale, a beta distribution's mode is its mean.
    slope = fit.model.compile_dlogp(mode="FAST_COMPILE")
    assert (slope({"rate_logodds__": special.logit(drawn) - 0.3}) > 0).all()
    assert (slope({"rate_logodds__": special.logit(drawn) + 0.3}) < 0).all()


def test_a_full_review_gives_the_exact_densities(answered, rough):
    world = study(4, 60, 0.3, rng=1)
    table = rough(answered(world, 240), "~ (1 | site)").densities()
    for column in ("estimate", "conf_low", "conf_high"):
        assert table[column].to_numpy() == pytest.approx(world.truth("site")["density"].to_numpy())


def test_unsure_answers_widen_the_interval(answered, rough):
    world = World(synthetic(20_000, 0.15, rng=1))
    sure, unsure = (
        row(rough(answered(world, 800, by=None, unsure_of_faint=rate), draws=150), "density")
        for rate in (0, 0.8)
    )
    assert unsure["unsure"] > 10
    assert unsure["std_error"] > 1.4 * sure["std_error"]
    assert holds(unsure, sure["estimate"])


def test_picked_clips_teach_without_passing_for_typical_ones(world, answered, rough):
    few = answered(world, 40)
    picked = Listener().answer(world, cd.draw_top(few, 20, by="site", rng=1))
    fit = rough(picked, "~ 1 + (1 | site)")
    assert f"then {len(picked.drawn) - 40} clips picked as the top scores" in fit.methods()
    assert fit.idata.observed_data["answer"].mean() > 0.8
    assert holds(fit.densities([], level=0.98).iloc[0], world.density)


def test_listeners_measured_errors_are_allowed_for(rough):
    world = World(synthetic(20_000, 0.2, auc=0.95, rng=1))
    review, listener = cd.draw(world.scores, 700, rng=1), Listener(miss=0.35)
    sheet = review.sheet()
    alone = review.with_labels(listener.fill(world, sheet, rng=1), listener="first")
    both = alone.with_labels(listener.fill(world, sheet.head(300), rng=2), listener="second")
    assert row(rough(alone), "density")["conf_high"] < 0.17
    fit = rough(both)
    assert holds(row(fit, "density", level=0.98), 0.2)
    assert "weighed by its listener's rates" in fit.methods()


def test_random_slopes_are_found_and_predict_their_own_sites(answered, rough):
    rng, slopes = np.random.default_rng(0), np.linspace(-0.02, 0.04, 10)
    site, rain = np.repeat(np.arange(10), 1600), np.tile(np.repeat([0, 20, 40, 60], 400), 10)
    label = rng.random(len(site)) < special.expit(-1.5 + slopes[site] * (rain - 30))
    columns = {"site": np.char.mod("s%d", site), "rain": rain, "label": label, "score": rng.normal(3 * label)}
    fit = rough(answered(World(pd.DataFrame(columns)), 400), "~ rain + (1 + rain | site)")
    assert holds(row(fit, "rain", level=0.99), 0.01)
    assert row(fit, "sd(rain | site)")["estimate"] == pytest.approx(slopes.std(), rel=0.4)
    ends = fit.predict({"site": ["s0", "s0", "s9", "s9"], "rain": [0, 60, 0, 60]})["estimate"].to_numpy()
    assert np.diff(special.logit(ends))[::2] == pytest.approx(60 * slopes[[0, -1]], abs=0.6)
    spread = fit.predict({"rain": [30, 90]}, unnamed="new", rng=1)[["conf_low", "conf_high"]].to_numpy()
    assert np.ptp(special.logit(spread[1])) > 2 * np.ptp(special.logit(spread[0]))


def test_one_species_is_absent_from_a_site_only_if_asked(answered, rough):
    world = study(12, 1200, 0.2, site_sd=0.2, empty=0.5, rng=1)
    review, empty = answered(world, 400), world.truth("site")["density"] == 0
    fit = rough(review, "~ 1", absence=True)
    assert ((fit.densities("site")["estimate"] == 0) == empty).all()
    assert holds(row(fit, "Intercept", level=0.99), special.logit(0.2))
    assert holds(row(fit, "Intercept", presence=True), 0)
    everywhere = rough(review, "~ 1")
    assert row(fit, "sd(site)")["estimate"] < row(everywhere, "sd(site)")["estimate"] / 2
    with pytest.raises(ValueError, match="absence=True"):
        everywhere.tidy(presence=True)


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
    fit = rough(review, "~ metres", priors=bayes.Priors(effects={"metres": (0.001, 0.000001)}))
    usual = row(rough(review, "~ metres"), "metres")
    assert usual["estimate"] < 0.0005
    assert row(fit, "metres")["estimate"] == pytest.approx(0.001, rel=0.35)
    assert row(fit, "metres")["std_error"] < usual["std_error"] / 2
    assert "Normal(0.001, 1e-06) for metres" in fit.methods()


def test_runs_that_disagree_go_on_and_keep_their_answer(review, fitted, rough, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_R_HAT", 0)
    monkeypatch.setattr(fitting, "_RETRIES", 1)
    again = rough(review, "~ treatment + metres + (1 | site)", draws=400)
    ours, usual = (row(fit, "treatment[treated]") for fit in (again, fitted))
    assert again.diagnostics.retried
    assert ours["estimate"] == pytest.approx(usual["estimate"], abs=0.5 * usual["std_error"])
    assert ours["std_error"] == pytest.approx(usual["std_error"], rel=0.25)
