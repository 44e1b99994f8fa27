import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import calldensity as cd
from calldensity.simulations import Classifier, Effect, Listener, World, before_after, study, synthetic

PLAIN = Classifier()


def log_odds(rows):
    return special.logit(rows["label"].mean())


def mean_score(world, where):
    return world.windows.query(where)["score"].mean()


@pytest.mark.parametrize(("noise", "auc"), [(0.25, 0.983), (0.37, 0.886), (0.75, 0.593)])
def test_noise_ratio_gives_the_published_auc(noise, auc):
    windows = synthetic(100_000, 0.3, noise=noise, rng=0)
    assert windows["label"].sum() == 30_000
    assert windows.loc[~windows["label"], "score"].mean() == pytest.approx(noise / 2, abs=0.01)
    assert World(windows).auc == pytest.approx(auc, abs=0.005)


@pytest.mark.parametrize("auc", [0.5, 0.75, 0.99, 1.0])
def test_generator_can_be_set_by_auc(auc):
    assert World(synthetic(100_000, 0.3, auc=auc, rng=0)).auc == pytest.approx(auc, abs=0.005)


def test_true_auc_is_mann_whitney_with_ties_and_unlisted_windows():
    world = World(synthetic(2000, 0.2, rng=0).round(1)).cut(0.3)
    score = np.nan_to_num(world.score, nan=-9)
    wins = stats.mannwhitneyu(score[world.label], score[~world.label]).statistic
    assert world.auc == pytest.approx(wins / (400 * 1600))


def test_estimators_never_see_the_truth():
    world = study(3, 120, classifier=Classifier(look_alike=0.5), rng=0)
    assert set(world.scores.blocks) == {"file", "site", "treatment", "elevation"}


def test_cut_scores_keep_their_effort_and_covariates():
    whole = study(4, 130, effort_sd=0.5, rng=0)
    world = whole.cut(keep=0.1)
    summary = world.scores.summary().iloc[0]
    assert (summary["windows"], summary["listed"]) == (
        len(whole.windows),
        pytest.approx(len(whole.windows) / 10, abs=1),
    )
    review = Listener().answer(world, cd.draw(world.scores, len(whole.windows), by="site", rng=0))
    rows = cd.estimate(review, by="site", rng=0).tidy()
    np.testing.assert_allclose(rows["estimate"], whole.truth("site")["density"])


def test_a_cut_world_with_gaps_is_refused():
    windows = World(synthetic(600, 0.2, rng=0)).windows.query("start != 20")
    with pytest.raises(ValueError, match="cover each recording evenly"):
        _ = World(windows).cut(0.5).scores


def test_world_survives_pickling_after_use():
    world = study(2, 100, rng=0)
    assert world.scores.fingerprint("target") == pickle.loads(pickle.dumps(world)).scores.fingerprint(
        "target"
    )


def test_treatment_acts_on_the_odds_alone():
    world = study(2, 60_000, site_sd=0, treatment=Effect(odds_ratio=2), classifier=PLAIN, rng=0)
    control, treated = (log_odds(rows) for _, rows in world.windows.groupby("treatment", observed=True))
    assert (control, treated - control) == pytest.approx((special.logit(0.1), np.log(2)), abs=0.05)
    assert mean_score(world, "treatment == 'treated' and not label") == pytest.approx(0, abs=0.02)


def test_covariates_can_move_scores_and_not_calling():
    effects = {"treatment": Effect(background=0.5), "elevation": Effect(loudness=-0.4)}
    world = study(10, 10_000, site_sd=0, classifier=PLAIN, rng=0, **effects)
    assert world.truth("site")["density"].to_numpy() == pytest.approx(0.1, abs=0.012)
    assert mean_score(world, "treatment == 'treated' and not label") == pytest.approx(0.5, abs=0.02)
    calls = world.windows.query("label")
    assert stats.linregress(calls["elevation"], calls["score"]).slope == pytest.approx(-0.4, abs=0.04)


def test_bouts_bunch_the_calls_and_keep_the_density():
    label = study(1, 200_000, 0.2, site_sd=0, bout=10, rng=0).label
    assert label.mean() == pytest.approx(0.2, abs=0.015)
    assert np.corrcoef(label[1:], label[:-1])[0, 1] == pytest.approx(0.9 * 59 / 60, abs=0.01)


def test_before_and_after_has_its_odds_ratio_and_hour_effects():
    world = before_after(20, 6, 1200, after=Effect(odds_ratio=0.5), day_sd=0, hour_sd=1, bout=2, rng=0)
    cells = special.logit(
        world.windows.groupby(["hour_of_day", "period"], observed=True)["label"].mean().unstack()
    )
    assert (cells["after"] - cells["before"]).mean() == pytest.approx(np.log(0.5), abs=0.12)
    assert cells["before"].std() > 0.3


def test_visits_make_site_weeks():
    assert len(study(3, 10, visits=4, rng=0).truth(["site", "visit"])) == 12


def test_wind_fills_the_top_bin_from_troubled_sites():
    windows = study(8, 3000, 0.01, classifier=Classifier(wind=1), rng=0).windows
    top = windows[windows["score"] > windows["score"].quantile(0.875)]
    assert top["site"].value_counts(normalize=True).head(2).sum() > 0.95
    assert top["label"].mean() < 0.1


def test_look_alikes_score_like_calls():
    world = study(4, 10_000, classifier=Classifier(look_alike=0.2), rng=0)
    alike = world.windows.query("look_alike")
    assert (alike["site"].nunique(), alike["label"].any()) == (1, False)
    assert alike["score"].mean() == pytest.approx(mean_score(world, "label"), abs=0.1)


def test_quieter_and_missed_calls_score_lower():
    def calls(**faults):
        return mean_score(study(1, 20_000, 0.5, site_sd=0, classifier=Classifier(**faults), rng=0), "label")

    assert calls(quieter=1) == pytest.approx(calls() - 1)
    assert calls(missed=0.3) == pytest.approx(0.7 * calls(), abs=0.05)


@pytest.mark.parametrize(
    ("shape", "moment", "least"), [("heavy", stats.kurtosis, 3), ("skewed", stats.skew, 1)]
)
def test_noise_shapes(shape, moment, least):
    score = study(1, 50_000, 0, classifier=Classifier(shape=shape), rng=0).score
    assert (score.mean(), score.std()) == pytest.approx((0, 1), abs=0.1)
    assert moment(score) > least


def test_listener_errs_at_the_given_rates():
    world = study(1, 40_000, 0.3, site_sd=0, classifier=Classifier(look_alike=0.5), rng=0)
    windows, alike = world.windows, world.windows["look_alike"].to_numpy()

    def answers(**rates):
        return Listener(**rates).fill(world, windows[["file", "start"]], rng=0)["label"].to_numpy()

    assert ((answers() == "yes") == world.label).all()
    wrong = answers(miss=0.2, false_yes=0.05, fooled=0.5) == "yes"
    shares = [wrong[which].mean() for which in (world.label, ~world.label & ~alike, alike)]
    assert shares == pytest.approx([0.8, 0.05, 0.525], abs=0.015)
    unsure = answers(unsure=0.1, unsure_of_faint=0.5) == "unsure"
    faint = world.label & (world.score < np.median(world.score[world.label]))
    assert [unsure[faint].mean(), unsure[~faint].mean()] == pytest.approx([0.55, 0.1], abs=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: synthetic(0, 0.1), "n must be a whole number"),
        (lambda: synthetic(10, 10), "density must lie between 0 and 1; got 10"),
        (lambda: synthetic(10, 0.1, noise=0.5, auc=0.9), "not both"),
        (lambda: synthetic(10**9, 0.1), "that a world can hold"),
        (lambda: study(bout=0.5), "bout must be"),
        (lambda: Classifier(shape="flat"), "shape must be one of"),
        (lambda: Listener(miss=5), "miss must lie"),
        (lambda: World(pd.DataFrame({"score": [1.0]})), "needs a label column"),
        (lambda: World(pd.DataFrame({"score": [1.0], "label": ["no"]})), "true or false"),
        (lambda: World(pd.concat([study(1, 5, rng=0).windows] * 2)), "listed twice"),
        (lambda: World(synthetic(2, 0.5, rng=0).assign(species=["owl", "jay"])), "one species"),
        (lambda: World(synthetic(10, 0.1, rng=0)).cut(50), "No score reaches 50"),
        (lambda: World(synthetic(10, 0.1, rng=0)).truth("label"), "no column 'label'"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
