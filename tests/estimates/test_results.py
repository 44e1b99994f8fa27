import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import calldensity as cd

METHODS = ["curve", "beta", "bin_rate", "mixture", "ensemble"]
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high", "conf_level"]
SIZES = ["windows", "window_s", "reviewed", "unsure"]


@pytest.fixture(scope="module")
def two_species(study):
    table = pd.concat([study.table.assign(species=name) for name in ("owl", "wren")])
    table["half"] = table["file"].str[-5].astype(int) % 2
    review = cd.draw(cd.read_scores(table), 300, design="log", rng=0)
    sheet = study.fill(review.sheet())
    sheet.loc[:9, "label"] = "unsure"
    return review.with_labels(sheet)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("by", "groups"), [([], 1), (["site"], 3), (["site", "half"], 6)])
def test_every_method_gives_the_same_tables(two_species, method, by, groups):
    fit = cd.estimate(two_species, by=by, method=method, rng=0)
    tidy = fit.tidy()
    assert list(tidy) == ["species", *by, "term", "method", *NUMBERS, *SIZES]
    assert tidy["term"].tolist() == (["density"] * groups if by else ["density", "roc_auc"]) * 2
    assert (
        tidy["conf_low"].between(0, tidy["estimate"]) & tidy["conf_high"].between(tidy["estimate"], 1)
    ).all()
    totals = tidy[tidy["term"] == "density"].groupby("species")[["windows", "reviewed", "unsure"]].sum()
    assert totals.to_numpy().tolist() == [[7200, 300, 10], [7200, 300, 0]]
    assert (fit.tidy(0.5)["conf_high"] <= tidy["conf_high"]).all()
    assert fit.draws["density"].dims == ("species", *["group"] * bool(by), "chain", "draw")
    assert fit.bins().groupby("species")["windows"].sum().tolist() == [7200, 7200]
    assert all(
        word in repr(fit) and word in fit._repr_html_() for word in ("owl", "all yes", "these recordings")
    )
    moved = fit.unsure_range().groupby("species")[["if_no", "if_yes"]].mean()
    assert moved.loc["wren", "if_no"] == moved.loc["wren", "if_yes"]
    assert method == "mixture" or moved.loc["owl", "if_no"] < moved.loc["owl", "if_yes"]
    if by:
        assert (fit.shift()["unexplained"] <= fit.shift()["divergence"] + 1e-9).all()
        assert fit.draws.sel(site="s0")["density"].mean() > fit.draws.sel(site="s2")["density"].mean()


def test_a_seed_repeats_and_a_result_can_be_pickled(study):
    review = study.review()
    fit = cd.estimate(review, by="site", rng=5)
    pd.testing.assert_frame_equal(fit.tidy(), cd.estimate(review, by="site", rng=5).tidy())
    pd.testing.assert_frame_equal(fit.tidy(), pickle.loads(pickle.dumps(fit)).tidy())


def test_a_full_review_is_exact(make_study):
    small = make_study(size=80)
    tidy = cd.estimate(small.review(1000), by="site", rng=0).tidy()
    for column in ("estimate", "conf_low", "conf_high"):
        assert tidy[column].to_numpy() == pytest.approx(small.by_site)


def test_an_absent_species_can_be_zero_and_has_no_auc(make_study):
    fit = cd.estimate(make_study(densities=(0, 0)).review(), rng=0)
    assert fit.tidy()["conf_low"][0] == 0
    assert np.isnan(fit.tidy()["estimate"][1])
    assert fit.presence()["probability"][0] < 0.6
    assert 0 <= fit.presence()["upper_bound"][0] < 0.02
    assert "No call was heard" in repr(fit)


def test_a_top_score_proves_presence_without_setting_a_rate(make_study):
    study = make_study(densities=(0.1, 0.0008), size=6000, gap=5)
    review = study.review(30)
    before = cd.estimate(review, by="site", rng=0)
    after = cd.estimate(study.answer(cd.draw_top(review, 3, by="site", rng=0)), by="site", rng=0)
    assert before.presence()["probability"][1] < after.presence()["probability"][1] == 1
    assert after.tidy()["reviewed"].sum() == 30
    assert after.tidy()["estimate"][1] < 0.03  # as a sample, its clips would give over 0.15


def test_an_unanswered_round_changes_nothing(study):
    review = study.review()
    more = cd.draw_more(review, 100, by="site", rng=0)
    pd.testing.assert_frame_equal(cd.estimate(review, rng=0).tidy(), cd.estimate(more, rng=0).tidy())


@pytest.mark.parametrize("has_site", [True, False])
def test_a_sheet_sorted_by_file_and_half_answered_still_covers(make_study, has_site):
    study = make_study(densities=(0.4, 0.4, 0.3, 0.02, 0.05, 0.0), size=1000, gap=1.0)
    scores = study.scores if has_site else cd.read_scores(study.table.drop(columns="site"))
    covered = []
    for seed in range(12):
        review = cd.draw(scores, 200, rng=seed)
        fit = cd.estimate(review.with_labels(study.fill(review.sheet()).sort_values("file")[:120]), rng=seed)
        covered.append(fit.tidy()["conf_low"][0] <= study.density <= fit.tidy()["conf_high"][0])
    assert sum(covered) >= 10
    assert "bunch by" in repr(fit)


@pytest.mark.parametrize("method", ["curve", "beta", "bin_rate"])
def test_averaging_over_sites_weights_them_equally(study, method):
    table = study.table[(study.table["site"] != "s0") | (study.table["file"] < "s0/0020")]
    review = study.answer(cd.draw(cd.read_scores(table), 300, by="site", design="log", rng=0))
    sites = cd.estimate(review, by="site", method=method, rng=0)
    averaged = cd.estimate(review, average_over="site", method=method, rng=0)
    expected = sites.draws["density"].mean("group").to_numpy()
    assert averaged.draws["density"].to_numpy() == pytest.approx(expected)
    assert averaged.tidy()["estimate"][0] > cd.estimate(review, method=method, rng=0).tidy()["estimate"][0]
    assert "each site weighted equally" in averaged.methods()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "'curve'"),
        ({"level": 90}, "0.9"),
        ({"prior": 1}, "paper"),
        ({"prior": 0, "method": "beta"}, "positive"),
        ({"by": "species"}, "kept apart"),
        ({"species": "gull"}, "owl"),
        ({"by": "site", "average_over": "site"}, "both"),
    ],
)
def test_bad_options_name_what_would_work(two_species, options, message):
    with pytest.raises(ValueError, match=message):
        cd.estimate(two_species, **options)


def test_an_unanswered_review_is_refused(study):
    with pytest.raises(ValueError, match="answered yet"):
        cd.estimate(cd.draw(study.scores, 10, rng=0))


def test_importing_loads_nothing_heavy():
    code = "import sys; from calldensity import draw, estimate, read_scores; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "calldensity.estimates" in loaded
    assert not {"matplotlib", "pymc", "tensorflow", "distributed"} & set(loaded)


def test_a_sheet_on_which_only_the_calls_were_marked_is_refused(study):
    review = cd.draw(study.scores, 100, rng=0)
    sheet = study.fill(review.sheet())
    with pytest.raises(ValueError, match="only calls were marked"):
        cd.estimate(review.with_labels(sheet[sheet["label"] == "yes"]))
    begun = review.with_labels(sheet[:30].assign(label="yes"))
    assert cd.estimate(begun, rng=0).tidy().loc[0, "estimate"] > 0.8


def test_unsure_answers_alone_give_no_estimate(study):
    review = cd.draw(study.scores, 20, rng=0)
    with pytest.raises(ValueError, match=r"Every answer .* is unsure"):
        cd.estimate(review.with_labels(review.sheet().assign(label="?")))


def test_a_site_with_no_listed_window_keeps_its_row_among_the_thresholds(study):
    listed = study.table.query("score > 1 and site != 's2'").drop(columns="site")
    scores = cd.read_scores(
        listed, recordings=study.recordings, window=1.5, hop=1.5, without_results="silent"
    )
    fit = cd.estimate(study.answer(cd.draw(scores, 90, by="site", rng=0)), by="site", rng=0)
    chosen = cd.thresholds(fit, precision=0.5).choose().set_index("site")["threshold"]
    assert chosen.isna().to_dict() == {"s0": False, "s1": False, "s2": True}


def test_a_covariate_is_never_overwritten_by_a_column_of_a_result(study):
    sites = pd.DataFrame({"site": ["s0", "s1", "s2"], "reference": list("abb"), "heard": list("abb")})
    review = study.review(60).with_covariates(sites)
    with pytest.raises(ValueError, match="Rename the covariate"):
        cd.compare(cd.estimate(review, by="reference", rng=0))
    with pytest.raises(ValueError, match="Rename the covariate"):
        cd.estimate(review, by="heard", rng=0).presence()


def test_a_published_table_says_why_it_has_no_presence():
    with pytest.raises(ValueError, match="Presence needs method='curve'"):
        cd.estimate_from_counts([1, 9], [20, 3], [0.8, 0.2]).presence()


def test_the_wrong_kind_of_object_is_named(study):
    for call in (lambda: cd.plan(study.table), lambda: cd.draw_more(study.scores, 5)):
        with pytest.raises(TypeError, match=r"(This|It) takes"):
            call()


@pytest.mark.parametrize("by", [None, "site", ["site", "half"]])
def test_arviz_summarises_the_draws(two_species, by):
    arviz = pytest.importorskip("arviz")
    fit = cd.estimate(two_species, by=by, method="beta", rng=0)
    summary = arviz.summary(fit.draws, var_names="density", round_to=8)
    expected = np.concatenate([own.draws.mean(axis=0) for own in fit.fits.values()])
    assert summary["mean"].to_numpy(float) == pytest.approx(expected, abs=1e-6)
    assert summary.index[0].startswith("density[owl, s0" if by else "density[owl")


def test_the_bound_under_silence_repeats_between_seeds(make_study, steady_fits):
    review = make_study(densities=(0,), size=20_000).review()
    bounds = [cd.estimate(review, rng=seed).presence()["detectable"].item() for seed in range(6)]
    assert max(bounds) < 1.5 * min(bounds)


@pytest.mark.parametrize("method", ["curve", "beta"])
def test_more_draws_can_be_asked_for(study, method):
    fit = cd.estimate(study.review(), method=method, draws=25_000, rng=0)
    assert len(fit.draws["draw"]) == 25_000


def test_many_groups_are_told_to_ask_for_more_draws(make_study, monkeypatch):
    review = make_study(densities=[0.2] * 70, size=20).review(by="site")
    assert "draws=4000" in " ".join(str(cd.estimate(review, by="site", rng=0)).split())
    assert "draws=4000" not in str(cd.estimate(review, rng=0))
    # The advice never exceeds what so many groups are allowed.
    monkeypatch.setattr("calldensity.estimates.fits._DRAWS_IN_ALL", 70 * 3000)
    assert "draws=3000." in str(cd.estimate(review, by="site", rng=0))
