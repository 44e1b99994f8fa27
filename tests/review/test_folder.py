import errno
import json
import shutil

import pandas as pd
import pytest

import calldensity as cd
from calldensity.review.review import read_saved


@pytest.fixture
def review(study):
    return cd.draw(study.scores, 60, by="site", rng=0)


@pytest.fixture
def folder(review, tmp_path):
    review.save(tmp_path / "owl")
    return tmp_path / "owl"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize(("design", "method"), [("auto", "curve"), ("log", "beta"), ("log", "ensemble")])
def test_a_moved_review_gives_the_same_estimates_without_its_scores(study, tmp_path, design, method):
    review = cd.draw(study.cut(0.0), 150, by="site", design=design, rng=0)
    review = study.answer(cd.draw_top(cd.draw_more(study.answer(review), 30, rng=1), 2, rng=1))
    review.save(tmp_path / "here")
    loaded = cd.load_review(shutil.move(tmp_path / "here", tmp_path / "there"))
    pd.testing.assert_frame_equal(loaded.clips(), review.clips())
    before, after = (cd.estimate(r, by="site", method=method, rng=0).tidy() for r in (review, loaded))
    pd.testing.assert_frame_equal(before, after)


def test_a_covariate_added_later_can_be_estimated_by_and_is_kept(study, review, folder):
    habitat = pd.DataFrame({"site": ["s0", "s1", "s2"], "habitat": ["wet", "dry", "dry"]})
    study.answer(cd.load_review(folder)).with_covariates(habitat).save(folder)
    review.save(folder)
    tidy = cd.estimate(cd.load_review(folder), by="habitat", rng=0).tidy()
    assert dict(zip(tidy["habitat"], tidy["windows"], strict=True)) == {"dry": 4800, "wet": 2400}


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx", "Sheet (2).csv"])
def test_a_sheet_filled_in_the_folder_is_read_and_never_rewritten(study, review, folder, name):
    sheet = study.fill(review.sheet()).assign(notes="wind")
    sheet.loc[40:, "label"] = ""
    (sheet.to_excel if name.endswith("xlsx") else sheet.to_csv)(folder / name, index=False)
    typed = (folder / name).read_bytes()
    assert len(cd.load_review(folder).labels) == 40
    cd.draw_more(review.with_labels(sheet[:5]), 10, rng=0).save(folder)
    assert (folder / name).read_bytes() == typed
    assert len(pd.read_csv(folder / ("sheet-2.csv" if name == "sheet.csv" else "sheet.csv"))) == 10
    (folder / name).unlink()
    assert len(cd.load_review(folder).labels) == 40


def test_saving_an_older_state_loses_neither_labels_nor_rounds(study, review, folder):
    sheet = study.fill(review.sheet())
    cd.draw_more(review.with_labels(sheet[:30]), 15, rng=0).save(folder)
    review.with_labels(sheet[30:]).save(folder)
    loaded = cd.load_review(folder)
    assert (len(loaded.labels), len(loaded.sheet())) == (60, 15)


def test_a_contradiction_or_another_review_changes_nothing_on_disk(study, review, folder, tmp_path):
    study.answer(review).save(folder)
    before = contents(folder)
    with pytest.raises(ValueError, match="nothing was saved"):
        review.with_labels(review.sheet().assign(label="unsure")).save(folder)
    with pytest.raises(FileExistsError, match="different review"):
        cd.draw(study.scores, 60, by="site", rng=1).save(folder)
    with pytest.raises(FileExistsError, match="not a review"):
        review.save(tmp_path)
    assert contents(folder) == before


def test_a_correction_outlives_the_sheet_that_it_corrects(review, folder):
    review.sheet().assign(label="no").to_csv(folder / "sheet.csv", index=False)
    first = review.sheet()[:1].assign(label="yes")
    cd.load_review(folder).with_labels(first, replace=True).save(folder)
    assert cd.load_review(folder).labels[first["clip"][0]] == "yes"
    assert (pd.read_csv(folder / "labels.csv")["clip"] == first["clip"][0]).sum() == 2
    assert review.with_labels(folder / "labels.csv").labels == cd.load_review(folder).labels


def test_a_sheet_that_is_signed_later_is_one_listeners(study, review, folder):
    sheet = study.fill(review.sheet())
    sheet.to_csv(folder / "sheet.csv", index=False)
    unsigned = cd.load_review(folder)
    unsigned.save(folder)
    sheet.assign(listener="first").to_csv(folder / "sheet.csv", index=False)
    for _ in range(2):
        unsigned.save(folder)
        assert "Listeners agree" not in repr(cd.load_review(folder))
    flipped = sheet[:1].assign(label="no" if sheet["label"][0] == "yes" else "yes")
    cd.load_review(folder).with_labels(flipped, listener="first", replace=True).save(folder)
    loaded = cd.load_review(folder)
    assert loaded.labels[sheet["clip"][0]] == flipped["label"][0]
    assert set(unsigned.answers) < set(loaded.answers)
    assert review.with_labels(folder / "labels.csv").labels == loaded.labels


def test_a_second_opinion_on_an_unsigned_sheet_is_no_signature(study, review):
    sheet = study.fill(review.sheet())
    second = sheet.assign(label=["unsure", *sheet["label"][1:]])
    both = review.with_labels(sheet).with_labels(second[:30], listener="second")
    assert "agree on 59 of the 60" in repr(both.with_labels(second[30:], listener="second"))


def test_scores_are_found_after_the_project_moves_and_a_change_is_noticed(study, tmp_path):
    (tmp_path / "project").mkdir()
    study.table.to_csv(tmp_path / "project/scores.csv", index=False)
    study.answer(cd.draw(cd.read_scores(tmp_path / "project/scores.csv"), 40, rng=0)).save(
        tmp_path / "project/owl"
    )
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    cd.draw_more(cd.load_review(moved / "owl"), 10, rng=0).save(moved / "owl")
    assert len(cd.draw_more(cd.load_review(moved / "owl"), 5, rng=0).sheet()) == 15
    changed = study.table.copy()
    changed.loc[0, "score"] += 1e-3
    changed.to_csv(moved / "scores.csv", index=False)
    with pytest.raises(ValueError, match="have changed"):
        cd.draw_more(cd.load_review(moved / "owl"), 10)
    with pytest.raises(ValueError, match="have changed"):
        cd.load_review(moved / "owl", scores=cd.read_scores(changed))


def test_scores_from_memory_must_be_passed_again(study, review, folder):
    study.answer(review).save(folder)
    with pytest.raises(ValueError, match="scores="):
        cd.draw_more(cd.load_review(folder), 10)
    again = cd.read_scores(study.table[::-1])
    assert len(cd.draw_more(cd.load_review(folder, scores=again), 10, rng=0).sheet()) == 10


def test_damage_and_newer_formats_are_named(folder):
    next(folder.glob("tables/counts-*")).write_bytes(b"cut off")
    with pytest.raises(ValueError, match=r"counts-.*damaged"):
        cd.load_review(folder)
    (folder / "review.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(ValueError, match="Upgrade"):
        cd.load_review(folder)


def test_names_stay_text_in_sheets_and_pages(study, tmp_path):
    name = "=HYPERLINK('<b>Ōma'o')"
    review = cd.draw(cd.read_scores(study.table.assign(species=name)), 20, rng=0)
    review.save(tmp_path / "owl")
    assert (pd.read_csv(tmp_path / "owl/sheet.csv")["species"] == "'" + name).all()
    review = study.answer(cd.load_review(tmp_path / "owl"))
    assert review.species == (name,)
    assert "<b>Ō" not in review._repr_html_() + cd.estimate(review, rng=0)._repr_html_()


def test_an_answer_typed_back_to_its_first_word_is_not_passed_over(review, folder):
    for word in ("yes", "no"):
        review.sheet().assign(label=word).to_csv(folder / "sheet.csv", index=False)
        read_saved(folder).with_labels(folder / "sheet.csv", replace=True).save(folder)
    assert set(cd.load_review(folder).labels.values()) == {"no"}
    review.sheet().assign(label="yes").to_csv(folder / "sheet.csv", index=False)
    with pytest.raises(ValueError, match="was no, now yes"):
        cd.load_review(folder)


def test_a_sheet_in_a_spreadsheets_own_format_is_not_passed_over(review, folder):
    (folder / "sheet.ods").touch()
    with pytest.raises(ValueError, match=r"sheet\.ods may hold answers"):
        cd.load_review(folder)
    review.sheet().assign(label="no").to_csv(folder / "sheet.csv", index=False)
    assert len(cd.load_review(folder).labels) == 60


def test_a_tilde_is_the_home_folder(review, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    review.save("~/owl")
    assert (tmp_path / "home/owl/sheet.csv").is_file()
    assert len(cd.load_review("~/owl").with_labels("~/owl/sheet.csv").sheet()) == 60


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_network_share_without_locks_holds_a_review(study, review, tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    study.answer(review).save(tmp_path / "owl")
    assert cd.load_review(tmp_path / "owl").sheet().empty
