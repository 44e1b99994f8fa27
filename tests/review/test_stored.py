"""Generated surveys whose reviews were saved in formats 1 and 2. They must open in every later version."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import calldensity as cd


def test_format_1_opens_whole_and_finds_its_scores(tmp_path):
    survey = shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "survey")
    review = cd.load_review(survey / "owl")
    assert [round.design for round in review.rounds] == ["log", "auto", "top"]
    assert review.summary().iloc[0].tolist() == ["Barred Owl", 120, 30, 11, 12, 1, 6]
    assert len(review.answers) == 25
    assert review.clips()["inclusion"].sum() == pytest.approx(6.873514)
    tidy = cd.estimate(review, by="site", method="beta", rng=0).tidy()
    assert tidy["estimate"].tolist() == pytest.approx([0.3365575, 0.4047619])
    assert cd.estimate(review, by="hour", rng=0).tidy()["windows"].tolist() == [42, 78]
    # With other ids or another fingerprint, this would repeat windows or be refused.
    cd.draw_more(review, 200, by=[], rng=0).save(survey / "owl")
    assert len(cd.load_review(survey / "owl").clips()) == 120


def test_format_1_migrates_with_every_answer_and_keeps_its_labels_file(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "survey") / "owl"
    review, labels = cd.load_review(folder), (folder / "labels.csv").read_bytes()
    review.save(folder)
    assert (folder / "labels-kept-1.csv").read_bytes() == labels
    assert "/survey" not in (folder / "review.json").read_text()
    for name in ("labels.csv", "labels-kept-1.csv"):
        (folder / name).unlink()
    migrated = cd.load_review(shutil.move(folder.parent, tmp_path / "moved") / "owl")
    assert migrated.answers == review.answers
    assert migrated.clips().equals(review.clips())
    assert len(cd.draw_more(migrated, 5, by=[], rng=0).clips()) > 30


def test_format_1_keeps_its_verdicts_where_one_name_was_written_two_ways(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "survey") / "owl"
    first, second = cd.load_review(folder).sheet()["clip"][:2]
    said = [
        (first, "yes", "Zoë", 1),
        (first, "no", "zoë", 1),
        (second, "no", "zoë", 1),
        (second, "yes", "Zoë", 2),
    ]
    with (folder / "labels.csv").open("a", encoding="utf-8") as stream:
        stream.writelines(f"{clip},,,,,{label},{name},{revision}\n" for clip, label, name, revision in said)
    with pytest.warns(UserWarning, match="same listener"):
        cd.load_review(folder).save(folder)
    labels = cd.load_review(folder).labels
    assert (labels[first], labels[second]) == ("unsure", "unsure")


def test_format_2_opens_whole_and_goes_on(tmp_path):
    survey = shutil.copytree(Path(__file__).with_name("stored-2"), tmp_path / "survey")
    review, then = cd.load_review(survey / "grown"), pd.read_csv(survey / "grown.csv").fillna({"label": ""})
    pd.testing.assert_frame_equal(review.clips(), then, check_dtype=False)
    assert len(review.answers) == 42
    assert sum(answer.note == "faint" for answer in review.answers) == 4
    assert cd.estimate(review, by="site", rng=0).tidy()["windows"].tolist() == [90] * 4
    cd.draw_more(review, budget=6, rng=0).save(survey / "grown")
    later = cd.load_review(survey / "grown")
    assert later.answers == review.answers
    assert len(later.clips()) > len(then)


def test_rounds_that_two_copies_drew_in_format_2_are_joined(tmp_path):
    survey = shutil.copytree(Path(__file__).with_name("stored-2"), tmp_path / "survey")
    then = pd.read_csv(survey / "synced.csv")
    for _ in range(2):
        review = cd.load_review(survey / "synced")
        assert review.labels == dict(zip(then["clip"], then["label"], strict=True))
        assert [round.design for round in review.rounds] == ["carried", "auto", "auto"]
        review.save(survey / "synced")
