import numpy as np
import pandas as pd
import pytest

import calldensity as cd


@pytest.fixture(scope="module")
def review(study):
    return cd.draw(study.scores, 40, rng=0)


@pytest.fixture
def sheet(study, review):
    return study.fill(review.sheet())


def labels_of(sheet):
    return dict(zip(sheet["clip"], sheet["label"], strict=True))


@pytest.mark.parametrize(
    "words",
    [("Y", "n"), (True, False), (1, 0), (1.0, 0.0), (" YES", "No "), ("TRUE", "false"), ("WAHR", "FALSCH")],
)
@pytest.mark.parametrize("saved_as", ["frame", "csv", "excel csv", "code page", "xlsx"])
def test_a_sorted_partly_filled_sheet_comes_back_right(review, sheet, tmp_path, words, saved_as):
    expected = labels_of(sheet[:30])
    typed = sheet.assign(label=sheet["label"].map(dict(zip(["yes", "no"], words, strict=True)))[:30])
    typed = typed.sort_values("file").rename(columns=str.title).assign(Notes="très faible")
    path = tmp_path / ("sheet.xlsx" if saved_as == "xlsx" else "sheet.csv")
    if saved_as == "xlsx":
        typed.to_excel(path, index=False, startrow=2)
    elif saved_as == "csv":
        typed.to_csv(path, na_rep="NA")
    else:
        encoding = "cp1252" if saved_as == "code page" else "utf-8-sig"
        typed.to_csv(path, index=False, sep=";", decimal=",", encoding=encoding, lineterminator="\r\n")
    answered = review.with_labels(typed if saved_as == "frame" else path)
    assert answered.labels == expected
    assert answered.sheet()["clip"].tolist() == sheet["clip"][30:].tolist()
    assert review.labels == {}


def test_a_blank_does_not_erase_an_answer(review, sheet):
    assert review.with_labels(sheet).with_labels(review.sheet()).labels == labels_of(sheet)


def test_unknown_words_name_their_rows(review, sheet, tmp_path):
    sheet.loc[[3, 8], "label"] = "owl"
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    with pytest.raises(ValueError, match=r"rows 5 and 10 \('owl'\).*yes, no or unsure"):
        review.with_labels(tmp_path / "sheet.csv")


@pytest.mark.parametrize("clip", ["bbbb-bbbb-bbbb", None])
def test_unknown_clips_name_their_rows(review, sheet, clip):
    sheet.loc[7, "clip"] = clip
    with pytest.raises(ValueError, match=r"unknown clips.*row 7"):
        review.with_labels(sheet)


def test_a_sheet_that_contradicts_itself_names_both_rows(review, sheet):
    assert review.with_labels(pd.concat([sheet, sheet])).labels == labels_of(sheet)
    with pytest.raises(ValueError, match=r"contradictory.*rows 0 and 40"):
        review.with_labels(pd.concat([sheet, sheet[:1].assign(label="unsure")], ignore_index=True))


def test_sorting_only_some_columns_is_caught(review, sheet):
    sheet["clip"] = np.sort(sheet["clip"])
    with pytest.raises(ValueError, match="only some columns are sorted"):
        review.with_labels(sheet)


def test_a_changed_answer_needs_replace_and_keeps_its_history(review, sheet):
    answered, changed = review.with_labels(sheet), sheet[:1].assign(label="unsure")
    with pytest.raises(ValueError, match=r"row 0.*replace=True"):
        answered.with_labels(changed)
    corrected = answered.with_labels(changed, replace=True)
    assert corrected.labels[sheet["clip"][0]] == "unsure"
    assert set(answered.answers) < set(corrected.answers)


def test_listeners_who_disagree_make_a_clip_unsure(review, sheet):
    second = sheet[:10].copy()
    second.loc[0, "label"] = {"yes": "no", "no": "yes"}[second.loc[0, "label"]]
    both = review.with_labels(sheet, listener="first").with_labels(second, listener="second")
    assert both.labels == labels_of(sheet) | {sheet["clip"][0]: "unsure"}
    assert "agree on 9 of the 10" in repr(both)


def test_an_unsigned_answer_is_never_a_second_opinion(review, sheet):
    signed, changed = review.with_labels(sheet, listener="first"), sheet[:1].assign(label="unsure")
    assert signed.with_labels(sheet).answers == signed.answers
    with pytest.raises(ValueError, match="contradicts"):
        signed.with_labels(changed)
    assert signed.with_labels(changed, replace=True).answers[-1][1:4] == ("unsure", "first", 2)
    with pytest.raises(ValueError, match="whose answer"):
        signed.with_labels(changed, listener="second").with_labels(changed, replace=True)


def test_a_frame_may_be_indexed_by_clip_but_has_one_label_column(review, sheet):
    assert review.with_labels(sheet.set_index("clip")).labels == labels_of(sheet)
    with pytest.raises(ValueError, match="more than one column named 'label'"):
        review.with_labels(sheet.assign(Label=""))
    with pytest.raises(TypeError, match="clip and label columns"):
        review.with_labels(sheet["label"])


def test_a_frame_has_the_same_names_for_its_headings_as_a_file(review, sheet, tmp_path):
    sheet = sheet.assign(Reviewer="Ana", **{"Other.Species": "jay"})
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    for given in (sheet, tmp_path / "sheet.csv"):
        assert {(a.listener, a.other_species) for a in review.with_labels(given).answers} == {("Ana", "jay")}


def test_answers_on_a_second_worksheet_are_not_dropped(review, sheet, tmp_path):
    with pd.ExcelWriter(tmp_path / "sheet.xlsx") as book:
        sheet[:20].to_excel(book, sheet_name="Monday")
        sheet[20:].assign(notes="wind").to_excel(book, sheet_name="Tuesday")
    with pytest.raises(ValueError, match="'Monday' and 'Tuesday'"):
        review.with_labels(tmp_path / "sheet.xlsx")


def test_a_title_or_a_legend_that_names_a_column_is_not_the_header(review, sheet, tmp_path):
    (tmp_path / "sheet.csv").write_text("Species,Owl\nListener,A\n" + sheet.to_csv(index=False))
    with pd.ExcelWriter(tmp_path / "sheet.xlsx") as book:
        pd.DataFrame({"label": ["yes", "no"]}).to_excel(book, sheet_name="Legend")
        pd.DataFrame({"Species": []}).to_excel(book, sheet_name="Answers")
        sheet.to_excel(book, sheet_name="Answers", startrow=2)
    for name in ("sheet.csv", "sheet.xlsx"):
        assert review.with_labels(tmp_path / name).labels == labels_of(sheet)


def test_a_species_answers_to_the_same_spellings_when_drawn_and_when_estimated(study):
    scores, typed = cd.read_scores(study.table.assign(species="Ross's Goose")), "ross\u2019s goose"
    review = study.answer(cd.draw(scores, 30, species=typed, rng=0))
    assert cd.estimate(review, species=typed, method="bin_rate", rng=0).tidy()["species"][0] == "Ross's Goose"
