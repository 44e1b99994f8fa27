"""Estimates that are kept, and compared with others."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import calldensity as cd
from calldensity.cli.main import main
from calldensity.estimates import fitting


def assert_same(fit, opened, tables):
    assert str(opened) == str(fit)
    for table in (cd.Estimate.tidy, cd.Estimate.bins, cd.Estimate.unsure_range, *tables):
        pd.testing.assert_frame_equal(table(opened), table(fit), check_exact=True)
    assert opened.draws.identical(fit.draws)


def reopened(fit, folder):
    fit.save(folder / "fit.estimate")
    return cd.load_estimate(folder / "fit.estimate")


def test_a_survey_opens_with_the_same_tables_and_report(spring, spring_fit, tmp_path):
    opened = reopened(reopened(spring_fit, tmp_path), tmp_path)
    tables = (
        *(cd.Estimate.presence, cd.Estimate.checks, cd.Estimate.shift),
        lambda fit: cd.thresholds(fit).tidy(),
        lambda fit: cd.richness(fit).tidy(),
        lambda fit: cd.probabilities(fit, scores=spring.scores),
    )
    assert_same(spring_fit, opened, tables)
    first, second = (cd.report(fit, tmp_path / "r.html").read_bytes() for fit in (spring_fit, opened))
    assert first == second


@pytest.mark.parametrize(
    "options", [{}, {"by": "week", "average_over": "site"}, {"method": "bin_rate", "by": "site"}]
)
def test_every_kind_of_estimate_opens_the_same(spring, options, tmp_path):
    review = cd.draw(spring.scores, 120, species="Varied Thrush", design="log", rng=0)
    review = spring.answer(review.with_labels(review.sheet().head(3).assign(label="unsure")))
    fit = cd.estimate(review, rng=0, **options)
    opened = reopened(fit, tmp_path)
    assert_same(fit, opened, [] if "method" in options else [cd.Estimate.presence])
    assert opened.plot(ax=Figure())


def test_saving_a_survey_makes_no_further_fit_and_keeps_a_known_range(spring, tmp_path, monkeypatch):
    review = cd.draw(spring.scores, budget=60, rng=0)
    review = spring.answer(review.with_labels(review.sheet().head(9).assign(label="unsure")))
    fit = cd.estimate(review, draws=200, rng=0)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_fit", lambda *_: pytest.fail("fitted again"))
        opened = reopened(fit, tmp_path)
        assert str(opened) == str(fit)
    assert_same(fit, opened, [])
    with pytest.raises(ValueError, match="Estimate again"):
        reopened(replace(fit, version="0.0.9"), tmp_path).unsure_range()
    monkeypatch.setattr(fitting, "_fit", lambda *_: pytest.fail("fitted again"))
    assert_same(fit, reopened(reopened(fit, tmp_path), tmp_path), [])


def test_a_published_table_opens_the_same(tmp_path):
    fit = cd.estimate_from_counts([1, 9], [20, 3], [0.8, 0.2], unsure=[2, 1])
    assert_same(fit, reopened(fit, tmp_path), [])


def test_format_1_still_opens():
    fit = cd.load_estimate(Path(__file__).parent / "stored/spring.estimate")
    expected = pd.read_csv(Path(__file__).parent / "stored/spring.csv")
    assert np.allclose(fit.tidy()["conf_high"], expected["conf_high"])
    assert np.allclose(fit.presence()["probability"], expected["probability"])
    assert "(calldensity 0.1.0" in fit.methods()
    assert len(cd.thresholds(fit).tidy())


def test_the_scores_are_found_from_a_saved_estimate_that_moved_with_them(study, tmp_path):
    (tmp_path / "a/fits").mkdir(parents=True)
    study.table.to_csv(tmp_path / "a/scores.csv", index=False)
    study.answer(cd.draw(cd.read_scores(tmp_path / "a/scores.csv"), 30, rng=0)).save(tmp_path / "a/owl")
    cd.estimate(cd.load_review(tmp_path / "a/owl")).save(tmp_path / "a/fits/owl.estimate")
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert len(cd.probabilities(cd.load_estimate(tmp_path / "b/fits/owl.estimate"))) == len(study.table)


def test_saving_replaces_no_other_file_and_loading_names_the_fault(study, tmp_path):
    fit, path = cd.estimate(study.review(30), rng=0), tmp_path / "labels.csv"
    path.write_text("clip,label")
    with pytest.raises(FileExistsError, match="not a saved estimate"):
        fit.save(path)
    fit.save(whole := tmp_path / "whole")
    content = whole.read_bytes()
    for damaged in (b"clip,label", content[:-100], content[:200] + bytes(50) + content[250:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="or is damaged"):
            cd.load_estimate(path)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("estimate.json", json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="Upgrade calldensity"):
        cd.load_estimate(path)


def test_separate_estimates_are_compared_as_independent(make_study):
    years = make_study((0.3, 0.1), seed=1), make_study((0.1, 0.1, 0.2), seed=2)
    before, after = (cd.estimate(year.review(300, by="site"), by="site", rng=0) for year in years)
    comparison = cd.compare({"2023": before, "2024": after})
    gaps = comparison.tidy(0.99).query("term == 'difference'")
    assert gaps[["site", "survey", "reference"]].to_numpy().tolist() == [
        [s, "2024", "2023"] for s in ("s0", "s1")
    ]
    truth = years[1].by_site[:2] - years[0].by_site
    assert ((gaps["conf_low"] < truth) & (truth < gaps["conf_high"])).all()
    assert gaps["p_greater"].iloc[0] < 0.01
    assert "not in every estimate: s2" in " ".join(str(comparison).split())
    assert comparison.plot(ax=Figure())
    twice = cd.compare({"a": before, "b": before}).tidy().query("term == 'difference'")
    assert np.allclose(twice["std_error"], before.tidy()["std_error"] * 2**0.5, rtol=0.1)


def test_other_hours_and_dates_are_named_and_other_windows_refused(make_spring, study):
    def fit(**options):
        spring = make_spring(sites=2, occupancy=(1,), **options)
        return cd.estimate(spring.answer(cd.draw(spring.scores, 30, rng=0)), rng=0)

    fits = {"first": fit(), "next year": fit(year=2025), "noon": fit(hour=12), "longer": fit(weeks=8)}
    comparison = cd.compare(fits, reference="first")
    unlike = comparison.tidy().set_index("survey")["unlike"].to_dict()
    assert unlike == {"next year": "", "noon": "hours", "longer": "dates"}
    assert "Some pairs are not comparable" in str(comparison)
    with pytest.raises(ValueError, match="different window lengths"):
        cd.compare({"a": fits["first"], "b": cd.estimate(study.review(30), rng=0)})
    with pytest.raises(ValueError, match="the same by="):
        cd.compare({"a": fits["first"], "b": cd.estimate(fits["noon"].review, by="site", rng=0)})
    with pytest.raises(ValueError, match="same recordings"):
        comparison.classifiers()


def test_the_better_classifier_is_told_from_the_same_labels(make_study, tmp_path):
    study = make_study((0.15,), size=10_000, gap=1)
    better = study.table.assign(score=np.random.default_rng(1).normal(3 * study.truth["label"]))
    old = study.review(250)
    fits = {"old": old, "new": cd.adopt_labels(cd.read_scores(better), old)}
    fits = {name: cd.estimate(review, rng=0) for name, review in fits.items()}
    gains = cd.compare(fits).classifiers().set_index("term")
    before, after = (cd.evaluate(t.assign(label=study.truth["label"])).tidy() for t in (study.table, better))
    for term, gain in gains.iterrows():
        assert 0 < gain["conf_low"] < after[term][0] - before[term][0] < gain["conf_high"]

    for name, fit in fits.items():
        fit.save(tmp_path / f"{name}.estimate")
    words = ["compare", str(tmp_path / "old.estimate"), "--with", str(tmp_path / "new.estimate")]
    in_shell = (
        str(cd.compare(fits)).replace("tidy()", "--out").replace("classifiers()", "--table classifiers")
    )
    assert CliRunner().invoke(main, words).stdout.strip() == in_shell
    assert "Classifiers compared" in str(cd.compare(fits))
    assert "leave out --by" in CliRunner().invoke(main, [*words, "--by", "site"]).output
