import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main


@pytest.fixture
def heard():
    """400 clips at four sites. The last site has one yes, and three clips are unsure."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"file": np.repeat(list("abcd"), 500), "start": np.tile(np.arange(500) * 3.0, 4)})
    table = table.assign(end=table["start"] + 3, site=table["file"], score=rng.normal(size=2000))
    review = cd.draw(cd.read_scores(table, complete=True), 400, by="site", rng=0)
    sheet = review.sheet()
    sheet["label"] = np.where((sheet["file"] != "d") & (rng.random(400) < 0.3), "yes", "no")
    sheet.loc[sheet.index[sheet["file"] == "d"][:4], "label"] = ["yes", "unsure", "unsure", "unsure"]
    return review, sheet


def test_the_lone_yes_the_unsure_and_a_share_blind_to_the_answers_are_heard_again(heard):
    review, sheet = heard
    asked = review.with_labels(sheet, listener="Ana").sheet(second="Ben")
    doubtful = set(sheet.query("file == 'd' and label != 'no'")["clip"])
    by_lot = set(review.with_labels(sheet.assign(label="no"), listener="Ana").sheet(second="Ben")["clip"])
    assert 60 <= len(by_lot) <= 100
    assert set(asked["clip"]) == by_lot | doubtful != by_lot
    assert (asked["label"] == "").all()
    assert review.with_labels(sheet, listener="Ana").sheet(second="ana").empty


def test_a_sure_listener_settles_an_unsure_clip_and_a_third_settles_a_dispute(heard):
    review, sheet = heard
    review = review.with_labels(sheet, listener="Ana")
    asked = review.sheet(second="Ben").assign(label="no")
    review = review.with_labels(asked)
    disputed = set(sheet.query("label == 'yes'")["clip"]) & set(asked["clip"])
    assert {clip for clip, label in review.labels.items() if label == "unsure"} == disputed
    assert review.sheet(second="Ben").empty
    third = review.sheet(second="Cy")
    assert disputed <= set(third["clip"])
    review = review.with_labels(third.assign(label="yes"))
    assert {review.labels[clip] for clip in disputed} == {"yes"}
    assert review.sheet(second="Di").empty


def test_a_second_sheet_in_the_folder_is_no_signature_even_if_it_agrees_throughout(heard, tmp_path):
    review, sheet = heard
    review.with_labels(sheet).save(tmp_path / "owl")
    result = CliRunner().invoke(main, ["more", str(tmp_path / "owl"), "--second", "Ben"])
    path = tmp_path / "owl" / "sheet-second-1.csv"
    assert str(path) in result.output
    asked = pd.read_csv(path)
    asked.assign(label=asked["clip"].map(sheet.set_index("clip")["label"])).to_csv(path, index=False)
    cd.load_review(tmp_path / "owl").save(tmp_path / "owl")
    assert f"agree on {len(asked)} of the {len(asked)} clips" in repr(cd.load_review(tmp_path / "owl"))
