import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main


def rescored(study, gap, seed=5):
    return study.table.assign(score=np.random.default_rng(seed).normal(gap * study.truth["label"]))


def holds(fit, truth):
    rows = fit.tidy(0.99).query("term == 'density'")
    return ((rows["conf_low"] <= truth) & (truth <= rows["conf_high"])).all()


def by_clip(review, column):
    return review.clips().set_index("clip")[column].sort_index()


def test_a_new_classifier_keeps_every_answer_with_its_chance(study, tmp_path):
    old = study.answer(cd.draw_more(study.review(100, by="site"), 50, rng=1))
    scores = cd.read_scores(rescored(study, 3.5))
    new = cd.adopt_labels(scores, old)
    assert new.labels == old.labels
    assert new.sheet().empty
    assert by_clip(new, "inclusion").equals(by_clip(old, "inclusion"))
    fit = cd.estimate(new, by="site", rng=0)
    assert holds(fit, study.by_site)
    assert "150 were on random clips, which kept their chances" in fit.methods()

    study.answer(cd.draw_more(new, 60, rng=2)).save(tmp_path / "new")
    more = cd.load_review(tmp_path / "new")
    assert more.by == ("site",)
    assert more.clips()["inclusion"].notna().all()
    assert holds(cd.estimate(more, method="beta", rng=0), study.density)
    judged = cd.evaluate(more).tidy(0.98).iloc[0]
    assert judged["prevalence_low"] < study.density < judged["prevalence_high"] < 2 * study.density


def test_clips_drawn_by_good_scores_do_not_inflate_the_density_under_useless_ones(make_study):
    study = make_study((0.05,), size=20_000, gap=4)
    old = study.review(400)
    assert np.mean([label == "yes" for label in old.labels.values()]) > 3 * study.density
    fit = cd.estimate(cd.adopt_labels(cd.read_scores(rescored(study, 0)), old), rng=0)
    assert holds(fit, study.density)
    assert fit.tidy()["conf_high"][0] < 2 * study.density


def test_picked_clips_stay_facts_and_unanswered_ones_stay_behind(study):
    old = cd.draw(study.scores, 80, rng=0)
    old = cd.draw_top(old.with_labels(study.fill(old.sheet()).head(40)), 30, rng=0)
    top = old.clips().query("not random")
    old = old.with_labels(study.fill(top))
    new = cd.adopt_labels(cd.read_scores(rescored(study, 1)), old)
    assert new.labels == old.labels
    assert new.informative.sum() == 40
    halved = by_clip(old, "inclusion") / 2
    assert by_clip(new, "inclusion").dropna().to_dict().items() <= halved.to_dict().items()
    assert f"{len(top)} were on clips picked for that review" in " ".join(str(new).split())


def test_a_sheet_on_which_only_calls_were_marked_is_not_carried(study):
    old = cd.draw(study.scores, 200, rng=0)
    old = old.with_labels(study.fill(old.sheet()).query("label == 'yes'"))
    with pytest.raises(ValueError, match="only calls were marked"):
        cd.adopt_labels(cd.read_scores(rescored(study, 3)), old)


def test_a_review_can_join_another_twice_and_counts_once(study):
    old, own = study.review(80, rng=1), study.review(40, rng=2)
    once = cd.adopt_labels(own, old)
    assert once.labels == own.labels | old.labels
    twice = cd.adopt_labels(once, old)
    assert by_clip(twice, "inclusion").equals(by_clip(once, "inclusion"))
    assert cd.estimate(twice, rng=0).tidy()["reviewed"][0] == len(once.labels)


def test_a_copy_that_took_in_an_earlier_review_still_joins_one_that_drew_more(study, tmp_path):
    earlier = cd.read_scores(study.table[study.table["file"].str[3:7].astype(int) < 40])
    first, other = study.review(40, rng=1), study.answer(cd.draw(earlier, 60, rng=2))
    more = study.answer(cd.draw_more(first, 30, rng=3))
    adopted = cd.adopt_labels(first, other)
    (species,) = first.species
    assert len(adopted.censuses[species].edges) > len(more.censuses[species].edges)
    more.save(tmp_path / "review")
    adopted.save(tmp_path / "review")
    joined, in_turn = cd.load_review(tmp_path / "review"), cd.adopt_labels(more, other)
    assert joined.labels == more.labels | other.labels
    pd.testing.assert_series_equal(by_clip(joined, "inclusion"), by_clip(in_turn, "inclusion"))


def test_one_budgets_checklists_carry_over_and_its_picks_prove_presence(spring, spring_fit):
    old = spring_fit.review
    new = cd.adopt_labels(spring.read(spring.table.assign(score=spring.table["score"] ** 0.5)), old)
    assert new.labels == old.labels
    assert new.informative.sum() == old.drawn["random"].sum()
    fit = cd.estimate(new, by="site", rng=0)
    assert fit.question.method == "community"
    assert fit.presence()["heard"].equals(spring_fit.presence()["heard"])
    assert len(cd.draw_more(new, budget=20, rng=0).sheet())


@pytest.mark.parametrize(("before", "after", "label"), [(3, 5, "yes"), (5, 3, "no")])
def test_other_windows_take_only_what_the_answers_prove(before, after, label):
    def scores(length):
        start = np.arange(0.0, 30, length)
        return cd.read_scores(
            pd.DataFrame({"file": "a", "start": start, "end": start + length, "score": start})
        )

    old = cd.draw(scores(before), 100, rng=0)
    sheet = old.sheet()
    old = old.with_labels(sheet.assign(label=np.where(sheet["start"] < 15, "yes", "no")))
    new = cd.adopt_labels(scores(after), old)
    expected = [0, 5, 10] if label == "yes" else [15, 21, 27]
    assert sorted(new.clips()["start"]) == expected
    assert set(new.labels.values()) == {label}
    assert f"The other {len(old.labels) - 3} were left out" in str(new)
    with pytest.raises(ValueError, match="draw_more"):
        cd.estimate(new)


def test_other_audio_and_other_species_are_refused(study):
    old = cd.draw(cd.read_scores(study.table.assign(species="Owl")), 20, rng=0)
    with pytest.raises(ValueError, match="none of the recordings"):
        cd.adopt_labels(
            cd.read_scores(study.table.assign(species="Owl", file=study.table["file"] + "x")), old
        )
    wren = cd.read_scores(study.table.assign(species="Wren"))
    with pytest.raises(ValueError, match="If that is 'Wren', say so"):
        cd.adopt_labels(wren, old)
    assert cd.adopt_labels(wren, old, species="Wren").species == ("Wren",)
    with pytest.raises(ValueError, match="leave out chosen="):
        cd.adopt_labels(wren, old, chosen="by_score")


@pytest.mark.parametrize("design", ["auto", "log"])
def test_new_recordings_join_without_the_loss_of_an_answer_or_a_weight(study, design, tmp_path):
    def until(file):
        return cd.read_scores(study.table[study.table["file"].str[3:7].astype(int) < file])

    habitats = pd.DataFrame({"site": ["s0", "s1", "s2"], "habitat": ["wet", "dry", "dry"]})
    old = cd.draw(until(40), 120, by="site", design=design, rng=0).with_covariates(habitats)
    old = old.with_labels(study.fill(old.sheet()).head(110), listener="Ann")
    with pytest.raises(ValueError, match=r"adopt_labels\(new_scores, review\)"):
        cd.draw_more(old, 10, scores=study.scores)
    cd.adopt_labels(until(80), old).save(tmp_path / "grown")
    grown = cd.adopt_labels(study.scores, tmp_path / "grown")
    assert set(grown.answers) == set(old.answers)
    assert by_clip(grown, "inclusion").equals(by_clip(old, "inclusion"))
    assert grown.clips()["random"].all()
    assert len(grown.sheet()) == 10
    assert grown.by == ("site",)
    with pytest.raises(ValueError, match="4,800 windows were added"):
        cd.estimate(grown, method="beta")

    more = study.answer(cd.draw_more(grown, 200, rng=1))
    assert (more.clips()["file"].str[3:7].astype(int) >= 40).sum() > 120
    assert (1 / more.clips()["inclusion"]).sum() == pytest.approx(len(study.table), rel=0.15)
    assert holds(cd.estimate(more, by="site", rng=0), study.by_site)
    assert holds(cd.estimate(more, method="beta", rng=0), study.density)
    assert len(cd.estimate(more, by="habitat", rng=0).tidy()) == 2


@pytest.mark.parametrize("grown_first", [False, True])
def test_a_review_that_grew_under_other_sites_still_fetches_later_rounds(study, grown_first):
    early = study.table[study.table["file"].str[3:7].astype(int) < 40]
    old = study.answer(cd.draw(cd.read_scores(early), 60, by="site", rng=0))
    heir = cd.adopt_labels(study.scores, old) if grown_first else old
    for table in (study.table if grown_first else early, study.table):
        other_sites = table.assign(site=table["file"].str[3:7].astype(int) // 10)
        heir = cd.adopt_labels(cd.read_scores(other_sites), heir)
    later = study.answer(cd.draw_more(old, 20, rng=1))
    heir = cd.adopt_labels(heir, later)
    assert heir.labels == later.labels
    pd.testing.assert_series_equal(by_clip(heir, "inclusion"), by_clip(later, "inclusion"))


def test_a_survey_on_one_budget_grows_by_weeks_and_species(make_spring):
    spring = make_spring()
    early = spring.recordings[~spring.recordings["file"].str.contains("2024052")]
    table = spring.table[spring.table["file"].isin(early["file"])].query("species != 'Hermit Thrush'")
    old = spring.answer(cd.draw(spring.read(table, early), budget=60, by="site", rng=0))
    grown = cd.adopt_labels(spring.scores, old, species="all")
    assert grown.labels == old.labels
    assert grown.informative.all()
    fit = cd.estimate(spring.answer(cd.draw_more(grown, budget=80, rng=0)), by="site", rng=0)
    assert ((fit.presence()["heard"] > 0) == (spring.density("site") > 0)).mean() > 0.9
    assert "12 recordings were added after round 1" in fit.methods()


def by_band(study, cut):
    listed = study.truth[study.truth["score"] > cut]
    bands = listed.groupby(pd.cut(listed["score"], 9), observed=True)
    return bands.head(25)[["file", "start", "label"]]


def width(fit):
    return np.ptp(fit.tidy().loc[0, ["conf_low", "conf_high"]].to_numpy())


def test_validations_by_score_inform_the_model_only_if_said_to_be_so(make_study):
    study = make_study((0.15,), size=20_000, gap=3)
    verdicts, alone = by_band(study, 0), study.answer(cd.draw(study.cut(0), 40, rng=0))
    unknown = cd.adopt_labels(alone, verdicts)
    fits = [cd.estimate(r, rng=0) for r in (unknown, cd.adopt_labels(unknown, verdicts, chosen="by_score"))]
    assert width(fits[1]) < 0.8 * width(fits[0])
    assert holds(fits[1], study.density)
    assert "after being chosen by score" in fits[1].methods()


def test_validations_say_nothing_of_the_windows_under_the_cut_off(make_study):
    study = make_study((0.15,), size=20_000, gap=2)
    review = cd.adopt_labels(study.cut(2), by_band(study, 2), chosen="by_score")
    fit = cd.estimate(review, rng=0)
    assert fit.tidy()["conf_high"][0] > study.density
    assert "Nobody has heard a window under the cut-off" in " ".join(str(fit).split())
    assert cd.draw_more(review, 40, rng=0).clips().query("random")["score"].isna().sum() > 25
    with pytest.raises(ValueError, match="no random draw"):
        cd.estimate(review, method="beta")
    with pytest.raises(ValueError, match="chosen='by_score'"):
        cd.estimate(cd.adopt_labels(study.cut(2), by_band(study, 2)))


def test_the_command_starts_a_review_from_another(study, tmp_path):
    study.review(50).save(tmp_path / "old")
    rescored(study, 3).to_csv(tmp_path / "new.csv", index=False)
    words = ["reuse", tmp_path / "new.csv", "--answers", tmp_path / "old", "--out", tmp_path / "new"]
    assert "the review 'old', 50 were on random" in CliRunner().invoke(main, list(map(str, words))).output
    assert CliRunner().invoke(main, ["more", str(tmp_path / "new"), "-n", "20"]).exit_code == 0
    assert len(cd.load_review(tmp_path / "new").labels) == 50


def test_validations_get_the_windows_context_once_there_is_a_random_sample(make_spring):
    spring = make_spring(sites=6, weeks=30, occupancy=(0, 0, 0, 1), active=0.15)
    rows = spring.truth.query("species == 'Varied Thrush' and score >= 0.1").rename(columns={"call": "label"})
    review = cd.adopt_labels(spring.scores, rows.nlargest(60, "score"), chosen="by_score")
    assert cd.estimate(review, rng=0).question.method == "curve"
    fit = cd.estimate(spring.answer(cd.draw_more(review, 40, rng=0)), rng=0)
    assert fit.question.method == "community"
    assert holds(fit, spring.density()[-1])


def test_intervals_hold_after_more_clips_under_a_new_classifier(make_study):
    held = []
    for seed in range(8):
        study = make_study(seed=seed)
        old = study.answer(cd.draw_more(study.review(100, by="site"), 50, rng=1))
        new = cd.adopt_labels(cd.read_scores(rescored(study, 3.5, 100 + seed)), old)
        rows = cd.estimate(study.answer(cd.draw_more(new, 60, rng=2)), by="site", draws=400, rng=0).tidy()
        held.append((rows["conf_low"] <= study.by_site) & (study.by_site <= rows["conf_high"]))
    assert np.mean(held) >= 0.75  # of 24 intervals at 90%
