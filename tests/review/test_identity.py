"""An answer keeps its audio, its listener and its worth wherever it travels."""

import shutil

import numpy as np
import pandas as pd
import pytest

import calldensity as cd

OTHER = {"yes": "no", "no": "yes"}


def survey(sites=("bog", "fen"), seed=0, folders=False):
    """Recorders on one schedule, whose recordings cross an hour and a sunrise."""
    rng = np.random.default_rng(seed)
    names = [
        (site, f"{site}/" * folders + f"S4_202405{day:02}_044000.wav")
        for site in sites
        for day in range(1, 7)
    ]
    table = pd.DataFrame(names, columns=["site", "file"])
    table = table.merge(pd.DataFrame({"start": np.arange(200) * 15.0}), how="cross")
    call = rng.random(len(table)) < 0.06
    return table.assign(end=table["start"] + 15, score=rng.normal(3 * call).round(4), call=call)


def read(truth, **options):
    return cd.read_scores(truth.drop(columns="call"), **options)


def answered(truth, review, **options):
    sheet = review.sheet()
    call = sheet.merge(truth, on=["file", "start"], how="left")["call"]
    return review.with_labels(sheet.assign(label=np.where(call, "yes", "no")), **options)


def listeners(review):
    return {answer.listener for answer in review.answers if not answer.listener.startswith("adopted")}


@pytest.fixture(scope="module")
def truth():
    return survey(folders=True)


@pytest.fixture(scope="module")
def budgeted(truth):
    return answered(truth, cd.draw(read(truth, timezone="UTC-7"), budget=60, by=["site", "hour"], rng=0))


@pytest.mark.parametrize(
    "reading",
    [
        lambda truth: read(truth, timezone="UTC-7", place=(54.6, -124.4)),
        lambda truth: read(truth, timezone="UTC-6"),
        lambda truth: read(truth, timezone="UTC-7", clock="UTC-8"),
        lambda truth: read(truth.assign(site=truth["site"] + " 2"), timezone="UTC-7"),
        lambda truth: read(truth.drop(columns="site"), timezone="UTC-7"),
        lambda truth: read(truth.assign(file="/new/disk/" + truth["file"]), timezone="UTC-7"),
    ],
    ids=["place", "zone", "clock", "sites renamed", "no sites", "moved"],
)
def test_other_reading_options_cost_no_answer_its_worth(truth, budgeted, reading, tmp_path):
    scores = reading(truth)
    cd.adopt_labels(scores, budgeted).save(tmp_path / "again")
    again = cd.load_review(tmp_path / "again", scores=scores)
    columns = ["start", "round", "random", "inclusion", "label"]
    assert again.clips()[columns].equals(budgeted.clips()[columns])
    assert again.informative.all()
    assert len(cd.draw_more(again, budget=5, rng=0).sheet()) == 5


def test_a_filter_by_the_sun_keeps_the_worth_of_the_answers_that_it_leaves(truth, budgeted):
    scores = read(truth, timezone="UTC-7", place=(54.6, -124.4)).filter(from_sunrise=(-6, -0.5))
    dark = cd.adopt_labels(scores, budgeted)
    assert 0 < len(dark.labels) < len(budgeted.labels)
    assert dark.informative.all()


@pytest.mark.parametrize("earlier", [[4], [4, 5]])
def test_hours_that_a_filter_had_left_out_were_never_within_reach(truth, earlier):
    scores = read(truth.assign(start=truth["start"] * 2, end=truth["start"] * 2 + 30), timezone="UTC-7")
    old = answered(truth.assign(start=truth["start"] * 2), cd.draw(scores.filter(hours=earlier), 40, rng=0))
    grown = cd.adopt_labels(scores, old)
    assert (grown.blocks["instalment"] == 1).equals(grown.blocks["time"].dt.hour.isin(earlier))
    assert grown.clips()["random"].all()


@pytest.mark.parametrize("rescored", [False, True])
def test_answers_stay_at_their_site_where_recordings_share_names(rescored):
    both = survey()
    bog, fen = (both[both["site"] == site] for site in ("bog", "fen"))
    old = answered(bog, cd.draw(read(bog), 40, rng=0))
    with pytest.raises(ValueError, match="at the site bog"):
        cd.adopt_labels(read(fen), old)
    grown = cd.adopt_labels(read(both.assign(score=both["score"] + rescored)), old)
    assert grown.blocks["site"].take(grown.clips()["block"]).tolist() == ["bog"] * 40
    with pytest.raises(ValueError, match="No clip"):
        cd.adopt_labels(read(fen), grown)
    assert cd.adopt_labels(read(bog), grown).labels == old.labels


def test_a_tables_labels_go_to_the_site_that_it_names():
    both = survey()
    table = pd.DataFrame(
        {"Site": ["Fen", "bog"], "file": both["file"][0], "start": 0, "label": ["yes", "no"]}
    )
    clips = cd.adopt_labels(read(both), table).clips()
    assert dict(zip(clips["file"].str[:3], clips["label"], strict=True)) == {"fen": "yes", "bog": "no"}
    with pytest.raises(ValueError, match="at the site 'Fen'"):
        cd.adopt_labels(read(both[both["site"] == "bog"]), table)


@pytest.mark.parametrize("rescored", [False, True])
def test_adopting_again_keeps_corrections_and_invents_no_listener(truth, rescored, tmp_path):
    old = cd.draw(read(truth), 40, rng=0)
    whole, scores = answered(truth, old), read(truth.assign(score=truth["score"] + rescored))
    half = whole.clips()[:25]
    new = cd.adopt_labels(scores, old.with_labels(half))
    corrections = half[:3].assign(label=half["label"].map(OTHER))
    whole.save(tmp_path / "renamed")
    again = cd.adopt_labels(new.with_labels(corrections, replace=True), tmp_path / "renamed")
    assert again.labels == whole.labels | dict(corrections[["clip", "label"]].to_numpy())
    assert listeners(again) == {""}


def test_only_a_name_makes_a_second_listener(truth, tmp_path):
    top = truth.nlargest(30, "score").rename(columns={"call": "label"})
    for name in ("checked.csv", "copy.csv"):
        top.to_csv(tmp_path / name)
    once = cd.adopt_labels(read(truth), tmp_path / "checked.csv", chosen="by_score")
    fixed = once.with_labels(once.clips()[:1].assign(label="unsure"), replace=True)
    assert cd.adopt_labels(fixed, tmp_path / "copy.csv", chosen="by_score").answers == fixed.answers
    own = answered(truth, cd.draw(read(truth), 40, rng=0), listener="Ann")
    assert listeners(cd.adopt_labels(own, own.clips(), chosen="by_score")) == {"Ann"}
    assert listeners(cd.adopt_labels(own, answered(truth, cd.draw(read(truth), 40, rng=0)))) == {"Ann"}
    pair = pd.concat([top.assign(listener="Ann"), top.assign(listener="Ben")])
    assert "agree on 30 of the 30" in str(cd.adopt_labels(read(truth), pair, chosen="by_score"))
    assert len(cd.adopt_labels(read(truth), pair).labels) == 30


def test_another_review_of_the_same_scores_brings_its_picks_at_their_full_worth(truth, budgeted):
    own = answered(truth, cd.draw(read(truth, timezone="UTC-7"), 40, by="site", design="log", rng=1))
    joined = cd.adopt_labels(own, budgeted)
    assert joined.labels == own.labels | budgeted.labels
    assert joined.informative.all()
    row = cd.estimate(joined, rng=0).tidy(0.99).iloc[0]
    assert row["conf_low"] < truth["call"].mean() < row["conf_high"]


@pytest.mark.parametrize("seeds", [(1, 2), (1, 1)])
def test_the_chances_of_rounds_drawn_in_two_copies_add_up_to_their_clips(truth, seeds, tmp_path):
    first = cd.draw(read(truth), 40, design="log", rng=0)
    for clips, seed in zip((400, 480), seeds, strict=True):
        cd.draw_more(first, clips, rng=seed).save(tmp_path / "owl")
    joined = cd.load_review(tmp_path / "owl")
    counts = joined.censuses["target"].counts
    block, cell, windows = counts.row, counts.col, counts.data
    assert len(joined.rounds) == 3
    assert windows @ joined.inclusion("target", block, cell) == pytest.approx(len(joined.clips()), rel=0.03)


def test_copies_that_drew_on_one_budget_are_joined_without_their_scores(truth, budgeted, tmp_path):
    given = {}
    for seed in (0, 1):
        more = answered(truth, cd.draw_more(budgeted, budget=10, rng=seed))
        more.save(tmp_path / str(seed))
        given |= more.labels
    shutil.copytree(tmp_path / "1", tmp_path / "0", dirs_exist_ok=True)
    joined = cd.load_review(tmp_path / "0")
    assert joined.labels == given
    assert joined.times[joined.clips()["clip"]].notna().all()
    recounted = joined.surrounded(budgeted.scores)
    assert cd.estimate(joined, rng=0).tidy().equals(cd.estimate(recounted, rng=0).tidy())


def featured(truth, folder, gap, kind):
    """Scores with features from a file, which is written anew."""
    table, values = truth[["file", "start", "end"]], np.random.default_rng(gap).normal(gap * truth["call"])
    table.assign(**{kind: values}).sample(frac=1, random_state=len(list(folder.iterdir()))).to_parquet(
        folder / "features.parquet"
    )
    truth.drop(columns="call").to_csv(folder / "scores.csv", index=False)
    return cd.read_scores(folder / "scores.csv", features=folder / "features.parquet")


@pytest.mark.parametrize("kind", ["embedding", "score"])
def test_replaced_features_are_refused_and_their_picks_can_be_kept_as_facts(truth, tmp_path, kind):
    review = answered(truth, cd.draw(featured(truth, tmp_path, 3, kind), 60, rng=0))
    review.save(tmp_path / "owl")
    same = featured(truth, tmp_path, 3, kind)
    assert cd.draw_more(cd.load_review(tmp_path / "owl"), 5, rng=0).informative.all()
    assert cd.adopt_labels(same, review).informative.all()
    scores = featured(truth, tmp_path, 1, kind)
    for state in [cd.load_review(tmp_path / "owl"), *[review] * (kind == "embedding")]:
        with pytest.raises(ValueError, match="features have changed"):
            cd.draw_more(state, 5, rng=0)
    kept = cd.adopt_labels(scores, review)
    assert kept.labels == review.labels
    assert kept.informative.sum() == review.clips()["random"].sum() < 60
    assert len(cd.draw_more(kept, 5, rng=0).sheet()) == 5


def test_copies_that_drew_with_features_are_joined(truth, tmp_path):
    answered(truth, cd.draw(featured(truth, tmp_path, 3, "embedding"), budget=20, rng=0)).save(tmp_path / "0")
    shutil.copytree(tmp_path / "0", tmp_path / "1")
    given = {}
    for seed in (0, 1):
        more = answered(truth, cd.draw_more(cd.load_review(tmp_path / str(seed)), budget=10, rng=seed))
        more.save(tmp_path / str(seed))
        given |= more.labels
    shutil.copytree(tmp_path / "1", tmp_path / "0", dirs_exist_ok=True)
    joined = cd.load_review(tmp_path / "0")
    assert joined.labels == given
    assert cd.estimate(joined, rng=0).tidy()["estimate"][0] < 0.15


def test_a_review_shows_only_what_its_user_needs(budgeted):
    shown = {name for name in dir(budgeted) if not name.startswith("_")}
    assert shown == {
        "sheet",
        "with_labels",
        "with_covariates",
        "save",
        "clips",
        "summary",
        "species",
        "blocks",
    }
