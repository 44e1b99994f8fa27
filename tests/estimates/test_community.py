"""A whole survey on one budget, from the draw to the estimate."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import calldensity as cd
from calldensity.simulations import Classifier, Listener, study
from calldensity.stats import context
from calldensity.stats.strata import spread_evenly


class Survey:
    """Four species at six sites. Half of the calls are listed, and no species is at the last site."""

    def __init__(self, files=12, length=30, seed=0):
        rng = np.random.default_rng(seed)
        self.recordings = pd.DataFrame(
            [(f"s{s}/{f:02}.wav", f"s{s}", f % 2, 3 * length) for s in range(6) for f in range(files)],
            columns=["file", "site", "visit", "duration"],
        )
        windows = self.recordings.merge(pd.DataFrame({"start": 3.0 * np.arange(length)}), how="cross")
        parts = []
        for number, name in enumerate(["jay", "owl", "tit", "wren"]):
            present = np.arange(6) <= number + 1
            active = (present[:, None] & (rng.random((6, files)) < 0.4)).ravel().repeat(length)
            call = active & (rng.random(len(active)) < 0.3)
            logit = np.where(call, rng.normal(-2.2, 1.5, len(call)), rng.normal(-6, 1.3, len(call)))
            parts.append(windows.assign(species=name, score=special.expit(logit), call=call))
        self.truth = pd.concat(parts, ignore_index=True)
        self.table = self.truth.query("score > 0.1")[["file", "start", "species", "score"]]
        self.scores = self.read(self.table)

    def read(self, table):
        return cd.read_scores(table, recordings=self.recordings, window=3, hop=3, without_results="silent")

    def fill(self, sheet):
        call = sheet.merge(self.truth, on=["species", "file", "start"], how="left")["call"]
        return sheet.assign(label=np.where(call, "yes", "no"))

    def answer(self, review):
        return review.with_labels(self.fill(review.sheet()))

    def density(self, by):
        return self.truth.groupby(["species", *by])["call"].mean().to_numpy()


def cost(sheet):
    return sheet.groupby(["file", "start"]).size().clip(upper=3).sum()


@pytest.fixture(scope="module")
def survey():
    return Survey()


@pytest.fixture(scope="module")
def review(survey):
    first = survey.answer(cd.draw(survey.scores, budget=100, by="site", rng=1))
    return survey.answer(cd.draw_more(first, budget=200, rng=2))


@pytest.fixture(scope="module")
def fit(review):
    return cd.estimate(review, by="site", rng=1)


@pytest.mark.parametrize("budget", [1, 5, 150])
def test_a_budget_is_spent_and_never_exceeded(survey, budget):
    sheet = cd.draw(survey.scores, budget=budget, by="site", rng=1).sheet()
    assert 0.9 * budget <= cost(sheet) <= budget
    assert sheet["clip"].is_unique


def test_a_checklists_rows_adjoin_and_the_random_ones_have_chances(review, survey):
    sheet = cd.draw(survey.scores, budget=150, by="site", rng=1).sheet()
    window = sheet.groupby(["file", "start"], sort=False).ngroup()
    assert window.is_monotonic_increasing
    clips = review.clips().query("random")
    assert (clips.groupby(["file", "start"]).size() == 4).all()
    assert (1 / clips["inclusion"]).sum() == pytest.approx(len(survey.truth), rel=0.1)


def test_presence_and_densities_are_recovered(survey, fit):
    truth, tidy, presence = survey.density(["site"]), fit.tidy(), fit.presence()
    assert set(tidy["method"]) == {"community"}
    assert ((presence["heard"] > 0) == (truth > 0)).all()
    assert presence["probability"][truth == 0].max() < 0.15
    assert ((tidy["conf_low"] <= truth) & (truth <= tidy["conf_high"]))[truth > 0].mean() >= 0.85
    assert np.abs(tidy["estimate"] - truth).mean() < 0.02
    assert cd.richness(fit).tidy()["estimate"].round().tolist() == [4, 4, 3, 2, 1, 0]


def test_an_interval_from_zero_allows_for_a_species_that_was_overlooked(fit):
    unheard = fit.presence()["heard"] == 0
    assert (fit.tidy().loc[unheard, ["estimate", "conf_low"]] == 0).all(axis=None)
    assert (fit.tidy().loc[unheard, "conf_high"] >= fit.presence().loc[unheard, "detectable"]).all()
    assert (fit.presence().loc[unheard, "detectable"] > 0).all()


@pytest.mark.parametrize("by", [[], ["visit"], ["site", "visit"]])
def test_any_groups_can_be_estimated_afterwards(survey, review, by):
    tidy = cd.estimate(review, by=by, level=0.99, rng=1).tidy().query("term == 'density'")
    assert ((tidy["conf_low"] <= survey.density(by)) & (survey.density(by) <= tidy["conf_high"])).mean() > 0.9


def test_a_budget_that_covers_everything_leaves_no_doubt():
    small = Survey(files=3, length=8)
    review = small.answer(cd.draw(small.scores, budget=10_000, by="site", rng=1))
    tidy = cd.estimate(review, by="site", rng=1).tidy()
    for column in ("estimate", "conf_low", "conf_high"):
        np.testing.assert_allclose(tidy[column], small.density(["site"]))
    with pytest.raises(ValueError, match="drawn already"):
        cd.draw_more(review, budget=10, rng=1)


def test_a_saved_review_gives_the_same_estimate_without_its_scores(review, fit, tmp_path):
    review.save(tmp_path / "spring")
    pd.testing.assert_frame_equal(
        cd.estimate(cd.load_review(tmp_path / "spring"), by="site", rng=1).tidy(), fit.tidy()
    )


def test_the_order_of_the_rows_does_not_change_the_draw(survey):
    shuffled = survey.read(survey.table.sample(frac=1, random_state=0))
    one, other = (
        cd.draw(scores, budget=60, by="site", rng=1).sheet() for scores in (survey.scores, shuffled)
    )
    pd.testing.assert_frame_equal(one, other)


def test_a_round_keeps_to_the_species_and_groups_asked_for(review):
    sheet = cd.draw_more(review, budget=30, species="owl", groups=["s0", "s5"], rng=1).sheet()
    assert set(sheet["species"]) == {"owl"}
    assert set(sheet["file"].str[:2]) <= {"s0", "s5"}


def test_a_review_drawn_species_by_species_can_go_on_with_a_budget(survey):
    first = survey.answer(cd.draw(survey.scores, 30, by="site", rng=1))
    second = survey.answer(cd.draw_top(cd.draw_more(first, budget=50, rng=2), 1, rng=3))
    assert first.labels.items() <= second.labels.items()
    assert cd.estimate(second, by="site", rng=1).presence()["clips"].sum() == len(second.labels)


def test_rejecting_a_sites_best_scores_lowers_its_presence(survey):
    review = cd.draw(survey.scores, budget=200, by="site", rng=1)
    sheet = survey.fill(review.sheet())
    there = (sheet["species"] == "wren") & sheet["file"].str.startswith("s0")
    before = review.with_labels(sheet[~sheet["file"].str.startswith("s0")])
    after = before.with_labels(sheet[there].assign(label="no"))
    chances = [
        cd.estimate(r, by="site", species="wren", rng=1).presence().loc[0, "probability"]
        for r in (before, after)
    ]
    assert 0.9 < chances[0] < 1
    assert chances[1] < chances[0] - 0.3


def test_unsure_answers_widen_the_intervals(survey, fit):
    first = cd.draw(survey.scores, budget=300, by="site", rng=1)
    sheet = survey.fill(first.sheet())
    doubted = sheet.assign(label=sheet["label"].where(np.arange(len(sheet)) % 4 > 0, "unsure"))
    sure, unsure = (
        cd.estimate(first.with_labels(s), rng=1).tidy().query("term == 'density'") for s in (sheet, doubted)
    )
    assert (unsure["conf_high"] - unsure["conf_low"]).sum() > 1.3 * (
        sure["conf_high"] - sure["conf_low"]
    ).sum()


def test_marking_only_the_calls_is_refused(survey):
    review = cd.draw(survey.scores, budget=300, by="site", rng=1)
    with pytest.raises(ValueError, match="only calls were marked"):
        cd.estimate(review.with_labels(survey.fill(review.sheet()).query("label == 'yes'")), rng=1)


def test_each_windows_probability_adds_up_to_the_density(fit):
    table = cd.probabilities(fit)
    expected = fit.draws["density"].mean(["group", "chain", "draw"]).to_numpy()
    np.testing.assert_allclose(table.groupby("species")["probability"].mean(), expected, rtol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 10, "budget": 10}, "one of n="),
        ({"budget": 0}, "budget must"),
        ({"budget": 9, "design": "log"}, "n="),
    ],
)
def test_a_budget_that_cannot_be_meant_is_refused(survey, options, message):
    with pytest.raises(ValueError, match=message):
        cd.draw(survey.scores, **options)


def test_every_window_is_counted_in_its_own_context(survey, review):
    kept, length = review.surroundings, 30
    score = survey.truth.pivot(index=["file", "start"], columns="species", values="score").where(
        lambda s: s > 0.1
    )
    found = (score > kept.least).to_numpy().reshape(-1, length, 4)
    values = score.fillna(0).to_numpy().reshape(found.shape)
    for number, name in enumerate(review.species):
        expected = np.zeros((len(found), context.CONTEXTS), int)
        for block, at in np.ndindex(len(found), length):
            gaps = [other - at for other in np.flatnonzero(found[block, :, number]) if other != at]
            close = sum(min(map(abs, gaps), default=99) <= reach for reach in (1, 4, 16)) + (
                {-1, 1} <= set(gaps)
            )
            others = np.delete(values[block, at] * found[block, at], number).max()
            rival = found[block, at, number] * (int(others > 0) + int(others > values[block, at, number]))
            expected[block, 3 * close + rival] += 1
        counted, kinds = np.zeros_like(expected), kept.kinds[name]
        np.add.at(counted, (kinds.block, kinds.kind % context.CONTEXTS), kinds.windows)
        np.testing.assert_array_equal(counted[:, 1:], expected[:, 1:])


def test_rejected_top_scores_count_against_a_site_for_one_species_too(make_study):
    study = make_study(densities=[0.005] * 7 + [0], size=2000, gap=5)
    before = study.review(40, by="site")
    after = study.answer(cd.draw_top(before, 10, rng=1))
    chances = [
        cd.estimate(review, by="site", rng=1).presence()["probability"].iloc[-1] for review in (before, after)
    ]
    assert chances[1] < chances[0]


def test_scores_alone_never_make_a_species_certain(make_study):
    study = make_study(densities=[0, 0, 0.05], gap=6)
    review = cd.draw(study.scores, 90, by="site", rng=1)
    sheet = study.fill(review.sheet())
    fit = cd.estimate(review.with_labels(sheet[~sheet["file"].str.startswith("s2")]), by="site", rng=1)
    presence = fit.presence()
    assert presence["probability"][0] < 0.2
    assert presence["finding"][2] == "not heard, likely"
    assert fit.tidy()["conf_low"][2] == 0


def test_one_species_gets_its_context_only_where_the_audio_is_in_order(survey, study):
    ordered = cd.estimate(survey.answer(cd.draw(survey.scores, 150, species="wren", rng=1)), rng=1)
    density = ordered.tidy().iloc[0]
    assert density["method"] == "community"
    assert density["conf_low"] < survey.density([])[3] < density["conf_high"]
    assert "with each window's neighbours" in ordered.methods()
    assert set(cd.estimate(study.review(40), rng=1).tidy()["method"]) == {"curve"}


def test_clips_are_spread_over_the_recordings_with_the_stated_chances(survey):
    first = [cd.draw(survey.scores, 72, species="jay", rng=seed) for seed in range(12)]
    clips = pd.concat(review.clips() for review in first)
    # Drawn independently, 72 clips would miss about 26 of the 72 recordings.
    assert min(review.clips()["file"].nunique() for review in first) > 55
    assert (1 / clips["inclusion"]).sum() / 12 == pytest.approx(len(survey.truth) / 4, rel=0.03)
    second = cd.draw_more(survey.answer(first[0]), 50, rng=1).clips()
    assert len(second) == second["clip"].nunique() == 122


def test_even_rounding_keeps_each_chance():
    expected, rng = np.array([0.3, 0, 0.9, 1, 2.45, 0.05, 0.7, 0.6]), np.random.default_rng(0)
    counts = np.array([spread_evenly(expected, rng) for _ in range(5000)])
    np.testing.assert_allclose(counts.mean(axis=0), expected, atol=0.02)
    assert (np.abs(counts - expected) < 1).all()
    assert (counts.sum(axis=1) == 6).all()


def test_a_silent_first_site_does_not_hide_the_context(monkeypatch):
    survey = Survey(files=100, length=60)
    monkeypatch.setattr("calldensity.scores.store.BATCH_ROWS", 100 * 60 * 4)
    table = survey.truth[["file", "site", "start", "species", "score"]].assign(end=lambda t: t["start"] + 3)
    table["file"] = table["file"].str.replace("s5/", "a/")
    assert cd.draw(cd.read_scores(table), 10, rng=1).default_method == "community"


def one_species(call, score, files, cut_off=0):
    """Equal recordings at six sites. Returns the scores, and a function that answers a review."""
    length = len(call) // files
    recordings = pd.DataFrame({"file": [f"{f}.wav" for f in range(files)], "duration": 3 * length})
    windows = recordings[["file"]].merge(pd.DataFrame({"start": 3.0 * np.arange(length)}), how="cross")
    options = {"window": 3, "hop": 3, "without_results": "silent"}
    recordings["site"] = np.arange(files) % 6
    scores = cd.read_scores(windows.assign(score=score)[score > cut_off], recordings=recordings, **options)

    def answer(review):
        said = review.sheet().merge(windows.assign(call=call), how="left")["call"]
        return review.with_labels(review.sheet().assign(label=np.where(said, "yes", "no")))

    return scores, answer


def bouts(rng, files, length, share):
    active = (rng.random(files * length // 10) < share).repeat(10)
    return active & (rng.random(files * length) < 0.6)


def test_a_sample_with_no_yes_in_the_dark_leaves_room_for_calls_there():
    rng = np.random.default_rng(0)
    call = np.append(rng.random(200) < 0.6, np.zeros(4600, bool))
    scores, answer = one_species(
        call, np.where(call & (rng.random(4800) < 0.6), rng.uniform(0.1, 1, 4800), 0), 240
    )
    review = answer(cd.draw_more(answer(cd.draw(scores, 100, rng=1)), 100, rng=2))
    parts = pd.DataFrame({"file": [f"{f}.wav" for f in range(240)], "dark": np.arange(240) >= 10})
    dark = cd.estimate(review.with_covariates(parts), by="dark", rng=1).presence().iloc[1]
    # With 25 calls there, a sample of this size would have no yes one time in three.
    assert dark["heard"] == 0
    assert (1 - 25 / 4600) ** dark["clips"] > 1 / 3
    assert dark["random_bound"] * 4600 >= 25


def test_a_near_perfect_classifier_is_not_credited_with_misses():
    rng = np.random.default_rng(0)
    call = bouts(rng, 400, 100, 0.006)
    scores, answer = one_species(call, special.expit(rng.normal(4.5 * call - 5)), 400)
    fits = pd.concat(cd.estimate(answer(cd.draw(scores, 200, rng=s)), rng=s).tidy() for s in range(5))
    assert set(fits["method"]) == {"community"}
    assert (fits.loc[0, "conf_low"] <= call.mean()).sum() >= 4
    assert fits.loc[1, "estimate"].median() > 0.97


def test_faint_detections_in_every_recording_are_not_taken_for_calls():
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        call = bouts(rng, 400, 100, 0.02)
        scores, answer = one_species(call, special.expit(rng.normal(3.5 * call - 5)), 400)
        fit = cd.estimate(answer(cd.draw(scores, 200, rng=seed)), draws=400, rng=seed)
        ratios.append(fit.tidy().loc[0, "conf_low"] / call.mean())
    assert np.mean(ratios) < 1


def test_clips_go_near_the_detections_where_a_large_survey_has_few():
    rng = np.random.default_rng(0)
    call = bouts(rng, 2000, 100, 0.003)
    listed = call & (rng.random(len(call)) < 0.5)
    scores, answer = one_species(call, listed * rng.uniform(0.1, 1, len(call)), 2000)
    review = answer(cd.draw(scores, 200, rng=1))
    clips = review.clips()
    assert (len(clips), len(cd.draw_more(review, 100, rng=2).sheet())) == (200, 100)
    assert clips["inclusion"].notna().equals(clips["random"])
    assert (1 / clips["inclusion"]).sum() == pytest.approx(len(call), rel=0.02)
    lit = listed.reshape(2000, 100).any(axis=1)
    unlisted = clips.loc[clips["score"].isna(), "file"].str.removesuffix(".wav").astype(int)
    assert lit[unlisted].mean() > 0.2 > 5 * lit.mean()


def heard_in(density, **draw):
    world = study(4, 3000, density, bout=12, rng=1)
    return Listener().answer(world, cd.draw(world.scores, rng=0, **draw))


def test_a_lone_species_that_was_heard_nowhere_is_not_called_likely():
    fit = cd.estimate(heard_in(1e-7, budget=200), rng=0)
    presence = fit.presence().iloc[0]
    assert presence["heard"] == 0
    assert presence["probability"] < 0.35
    # The interval must still hold a species that is there, and the tables must tell one story.
    assert fit.tidy()["conf_high"][0] >= presence["detectable"] > 0
    calibration = fit.calibration("target", "")
    calls = np.rint(fit.fits["target"].draws[:, 0] * 12_000)
    assert calibration.cell_calls.sum(axis=1).mean() == pytest.approx(calls.mean(), rel=0.15)
    assert (calibration.probability * calibration.windows).sum() == pytest.approx(calls.mean(), rel=0.15)


@pytest.mark.parametrize(("density", "draws"), [(1e-7, 16_000), (0.01, None)])
def test_figures_repeat_between_seeds(density, draws, steady_fits):
    """An unheard species' bound lies in a long tail, which takes more draws."""
    review = heard_in(density, budget=200)
    fits = [cd.estimate(review, draws=draws, rng=seed) for seed in range(3)]
    highs = [fit.tidy()["conf_high"][0] for fit in fits]
    assert max(highs) < 1.1 * min(highs)


def test_the_bound_where_a_call_is_unlikely_needs_few_draws(review):
    few, many = (cd.estimate(review, by="site", draws=draws, rng=0) for draws in (300, 12_000))
    assert len(few.draws["draw"]) < 12_000 <= len(many.draws["draw"])
    unheard = (few.presence()["heard"] == 0).to_numpy()
    draws = many.draws["density"].to_numpy().reshape(len(unheard), -1)[unheard]
    given_any = np.array([np.quantile(own[own > 0], 0.9) for own in draws])
    assert np.median(few.presence()["detectable"][unheard] / given_any) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("draws", [0, 2.5, 10**6, "many"])
def test_a_wrong_number_of_draws_is_refused(review, draws):
    with pytest.raises(ValueError, match="draws must be a whole number from 1 to 100,000"):
        cd.estimate(review, draws=draws)


@pytest.mark.parametrize(("windows", "share"), [(500, 0.02), (20_000, 0.002)])
def test_silence_is_bounded_by_the_sample(windows, share):
    world = study(10, windows, share, bout=6, classifier=Classifier(auc=0.999), rng=2)
    review = cd.draw(world.cut(keep=share).scores, 200, rng=0)
    fit = cd.estimate(review.with_labels(review.sheet().assign(label="no")), rng=0)
    presence = fit.presence().iloc[0]
    assert fit.question.method == "community"
    # A hundred random noes cannot rule out one call in 200 windows.
    assert presence["random_bound"] > max(1 / 200, presence["upper_bound"])
    assert presence["probability"] < 0.7


# docs/model.md names this limit.
TOO_MANY_MISSES = pytest.mark.xfail(strict=False, reason="the priors expect more missed calls")


@pytest.mark.parametrize("bout", [1, pytest.param(6, marks=TOO_MANY_MISSES)])
def test_a_rare_owl_in_a_large_study_keeps_its_roc_auc(bout):
    world = study(10, 20_000, 5e-4, site_sd=0, bout=bout, classifier=Classifier(auc=0.999), rng=3)
    world = world.cut(np.quantile(world.score[world.label], 0.12))  # which leaves a ROC-AUC of 0.94
    reviews = [Listener().answer(world, cd.draw(world.scores, 200, rng=seed)) for seed in range(6)]
    aucs = [cd.estimate(review, draws=300, rng=0).tidy()["estimate"][1] for review in reviews]
    assert np.mean(aucs) == pytest.approx(0.94, abs=0.1)


def test_a_species_heard_nowhere_has_the_bound_of_its_own_draws_at_each_site(steady_fits):
    fit = cd.estimate(heard_in(1e-7, budget=200, by="site"), by="site", rng=0)
    draws = fit.draws["density"].to_numpy().reshape(4, -1)
    given_any = [np.quantile(own[own > 0], 0.9) for own in draws]
    np.testing.assert_allclose(fit.presence()["detectable"], given_any, rtol=0.5)
