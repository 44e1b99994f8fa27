import pandas as pd
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.annotations import overlaps
from calldensity.cli.main import main
from calldensity.detectors import get, run


@pytest.fixture(scope="module")
def sites(make_study):
    return make_study(densities=(0.5, 0.1, 0.03), size=8000)


def picked(review):
    return review.clips().query("not random")


def test_about_half_of_each_sites_clips_are_calls(sites):
    rounds = [cd.draw_borderline(sites.review(300, seed, by="site"), 120, rng=seed) for seed in range(6)]
    clips = pd.concat(picked(review) for review in rounds).merge(sites.truth, on=["file", "start"])
    by_site = clips.groupby("site").agg(
        n=("clip", "size"), calls=("label_y", "mean"), score=("score_x", "mean")
    )
    assert by_site["n"].tolist() == [240] * 3
    assert by_site["calls"].between(0.35, 0.65).all()
    assert by_site["score"].is_monotonic_increasing


def test_they_are_new_clips_and_no_sample(sites, tmp_path):
    before = sites.review(100, 1, by="site")
    after = cd.draw_borderline(cd.draw_borderline(before, 60, rng=0), 60, rng=0)
    assert len(after.sheet()) == after.clips()["clip"].nunique() - 100 == 120
    assert list(after.sheet().columns) == list(before.sheet().columns)
    sites.answer(after).save(tmp_path / "review")
    after = cd.load_review(tmp_path / "review")
    pd.testing.assert_frame_equal(cd.evaluate(after).tidy(), cd.evaluate(before).tidy())
    old, new = (cd.estimate(review, by="site", method="beta", rng=0).tidy() for review in (before, after))
    pd.testing.assert_frame_equal(new, old)
    old, new = (cd.estimate(review, by="site", rng=0).tidy(0.99) for review in (before, after))
    assert new["reviewed"].tolist() == old["reviewed"].tolist()
    assert new["std_error"].sum() < old["std_error"].sum()
    assert ((new["conf_low"] <= sites.by_site) & (sites.by_site <= new["conf_high"])).all()
    assert "120 clips picked" not in (text := cd.estimate(after, rng=0).methods())
    assert "60 clips picked among borderline scores" in text


def test_an_empty_site_gives_its_highest_scores_and_cut_scores_no_unlisted_window(make_study):
    study = make_study(densities=(0.3, 0.0))
    review = cd.draw_borderline(study.answer(cd.draw(study.cut(0.5), 150, by="site", rng=0)), 40, rng=0)
    clips = picked(review)
    assert clips["score"].notna().all()
    empty = clips[clips["file"].str.startswith("s1")]
    assert len(empty) == 20
    assert empty["score"].min() > 1.5


def test_it_needs_answers_and_windows_to_spare(make_study):
    study = make_study(densities=(0.3,), size=40)
    with pytest.raises(ValueError, match="has been answered yet"):
        cd.draw_borderline(cd.draw(study.scores, 20, rng=0))
    everything = cd.draw_borderline(study.review(30), 50, rng=0)
    assert len(everything.clips()) == 40
    with pytest.raises(ValueError, match="drawn already"):
        cd.draw_borderline(everything)


def test_a_round_trains_on_its_answers_and_never_validates_on_them(sea, model, tmp_path):
    def listen():
        review = cd.load_review(tmp_path / "review")
        review.with_labels((sheet := review.sheet()).assign(label=overlaps(sheet, sea.calls))).save(
            tmp_path / "review"
        )

    run(get("humpback", weights=model.folder, window=3.84), sea.audio).to_parquet(tmp_path / "scores.parquet")
    scores = cd.read_scores(tmp_path / "scores.parquet", site=r"^([a-z]+)_")
    cd.draw(scores, 80, by="site", rng=0).save(tmp_path / "review")
    listen()
    options = {"audited": False, "validation": "wake", "start_from": model.folder, "learning_rate": 1e-9}
    result = CliRunner().invoke(main, ["borderline", str(tmp_path / "review"), "-n", "40", "--seed", "0"])
    assert result.exit_code == 0, result.output
    listen()
    review = cd.load_review(tmp_path / "review")
    tuned = sea.train(tmp_path / "tuned", tmp_path / "review", **options)
    counts, labels = tuned.deployments(), review.clips()["label"]
    assert counts[["calls", "others", "picked"]].sum().tolist() == [
        (labels == "yes").sum(),
        (labels == "no").sum(),
        40,
    ]

    # Wrong answers on the held-out picked clips would spoil any figure that used them.
    wrong = picked(review).query("file >= 'wake'").assign(label=lambda clips: clips["label"] == "no")
    spoilt = sea.train(tmp_path / "spoilt", review.with_labels(wrong, replace=True), **options)
    assert len(wrong) == 10
    pd.testing.assert_frame_equal(spoilt.tidy(), tuned.tidy(), rtol=1e-4)
