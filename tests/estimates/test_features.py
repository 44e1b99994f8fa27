"""A second classifier, or embeddings, as features of each window."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main
from calldensity.scores import features as reading
from calldensity.stats import context
from calldensity.stats.probe import Probes, Whitener, project

RECORDINGS = pd.DataFrame(
    [(f"s{s}/{f:02}.wav", f"s{s}", 300) for s in range(4) for f in range(20)],
    columns=["file", "site", "duration"],
)
WINDOWS = RECORDINGS[["file"]].merge(pd.DataFrame({"start": 3.0 * np.arange(100)}), how="cross")


@pytest.fixture(scope="module")
def truth():
    """The classifier misses three calls in four, and nothing around them tells."""
    rng = np.random.default_rng(0)
    call = rng.random(len(WINDOWS)) < 0.015
    listed = rng.random(len(call)) < np.where(call, 0.25, 0.002)
    return WINDOWS.assign(species="owl", call=call, score=np.where(listed, rng.uniform(0.1, 1, len(call)), 0))


@pytest.fixture(scope="module")
def embeddings(truth):
    values = np.random.default_rng(1).normal(size=(len(truth), 12)) + 1.2 * truth[["call"]].to_numpy()
    return WINDOWS.join(pd.DataFrame(values.round(3)).add_prefix("e"))


@pytest.fixture(scope="module")
def second(truth):
    score = 4 * truth["call"] + np.random.default_rng(2).normal(size=len(truth))
    return WINDOWS.assign(end=WINDOWS["start"] + 3, species="Owl", score=score)


def listed(truth):
    return truth.query("score > 0").drop(columns="call")


def read(source, features):
    options = {"recordings": RECORDINGS, "window": 3, "hop": 3, "without_results": "silent"}
    return cd.read_scores(source, features=features, **options)


def answer(review, truth):
    sheet = review.sheet()
    call = sheet.merge(truth, on=["file", "start"], how="left")["call"]
    return review.with_labels(sheet.assign(label=np.where(call, "yes", "no")))


def hints(scores):
    return cd.draw(scores, 10, rng=0).detections(scores).hints["owl"]


@pytest.mark.parametrize("source", ["second", "embeddings"])
def test_features_narrow_the_interval_and_find_the_missed_calls(truth, source, request):
    fits = []
    for features in (None, request.getfixturevalue(source)):
        review = answer(cd.draw(read(listed(truth), features), 100, rng=1), truth)
        review = answer(cd.draw_more(review, 100, rng=2), truth)
        assert len(review.clips()) == 200
        fits.append(cd.estimate(review, level=0.99, rng=3))
    alone, helped = (fit.tidy().iloc[0] for fit in fits)
    assert helped["conf_low"] <= truth["call"].mean() <= helped["conf_high"]
    assert helped["conf_high"] / helped["conf_low"] < 0.7 * alone["conf_high"] / alone["conf_low"]
    assert "with the further features" in fits[1].methods()

    chance = cd.probabilities(fits[1]).merge(truth.drop(columns="score"))
    missed = chance[chance["score"].isna() & chance["probability"].between(0, 1, "neither")]
    judged = cd.evaluate(pd.DataFrame({"score": missed["probability"], "label": missed["call"]})).tidy()
    assert judged["roc_auc"].item() > 0.85


def test_every_window_is_counted_once_and_each_grade_has_its_share(truth, embeddings):
    review = cd.draw(read(listed(truth), embeddings), 50, rng=1)
    _, kind, windows = review.surroundings.kinds["owl"]
    assert windows.min() > 0
    assert windows[context.level_of(kind) > 0].sum() == len(listed(truth))
    unlisted = context.level_of(kind) == 0
    by_hint = np.bincount(kind[unlisted] // context.HINTED, windows[unlisted])
    assert by_hint[:1:-1].cumsum()[::-1].tolist() == [320, 96, 24, 4]


def test_a_clips_answer_does_not_move_its_own_value():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(500, 6)).astype(np.float32)
    sums, whiten = np.pad(values.astype(float), ((0, 0), (0, 1)), constant_values=1), Whitener.of(values)
    rounds = np.where(values[:60, 0] > 0, 1, -1)
    probes = Probes.learn(whiten, sums[-9:].sum(axis=0), sums[:60], rounds)
    without = Probes.learn(whiten, sums[-9:].sum(axis=0), sums[1:60], rounds[1:])
    assert probes.held_out[0] == pytest.approx(project(values[:1], [without])[0][0])
    assert probes.held_out[0, 1] != pytest.approx(project(values[:1], [probes])[0][0, 1])


def test_answers_teach_a_species_that_was_never_detected(truth, embeddings):
    noise = truth.assign(score=np.where(np.arange(len(truth)) % 400 == 0, 0.5, 0))
    scores = read(listed(noise), embeddings)
    known = truth.query("call").head(15).assign(label="yes")[["file", "start", "species", "label"]]
    before = cd.draw(scores, 100, rng=1)
    after = cd.draw_more(cd.adopt_labels(answer(before, truth), known), 100, rng=2)
    picked = [
        review.clips()
        .query(f"round == {len(review.rounds)} and not random")
        .merge(truth, on=["file", "start"])
        for review in (before, after)
    ]
    assert picked[0]["call"].mean() < 0.1 < 0.25 < picked[1]["call"].mean()


def test_files_of_any_kind_and_order_give_the_same_hints(truth, embeddings, tmp_path, monkeypatch):
    expected = hints(read(listed(truth), embeddings))
    shuffled = embeddings.sample(frac=1, random_state=0)
    shuffled.rename(columns=str.title).to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    vectors = list(shuffled.filter(regex=r"e\d").to_numpy())
    shuffled[["file", "start"]].assign(embedding=vectors).to_parquet(tmp_path / "b.parquet")
    monkeypatch.setattr(reading, "_VALUES_AT_ONCE", 20_000)
    for source in (tmp_path / "a.csv", tmp_path / "b.parquet", shuffled.set_index(["file", "start"])):
        np.testing.assert_array_equal(hints(read(listed(truth), source)), expected)


def test_a_second_classifiers_longer_windows_cover_ours(truth):
    theirs = pd.DataFrame({"file": "s1/03.wav", "start": [5.0], "end": 10.0, "species": "owl", "score": 0.9})
    scores = read(listed(truth), theirs)
    found = scores.at("owl", *cd.scores.window_at(hints(scores).position))
    assert found[["file", "start"]].to_numpy().tolist() == [["s1/03.wav", 6.0]]


def test_a_saved_review_needs_features_for_a_round_but_not_for_an_estimate(truth, embeddings, tmp_path):
    listed(truth).to_csv(tmp_path / "scores.csv", index=False)
    RECORDINGS.to_csv(tmp_path / "recordings.csv", index=False)
    embeddings.to_parquet(tmp_path / "features.parquet")
    folder = tmp_path / "review"
    options = f"--recordings {tmp_path}/recordings.csv --features {tmp_path}/features.parquet --out {folder}"
    result = CliRunner().invoke(
        main, f"draw {tmp_path}/scores.csv --window 3 --without-results silent {options}"
    )
    assert result.exit_code == 0, result.output
    review = answer(cd.draw_more(answer(cd.load_review(folder), truth), budget=40, rng=1), truth)
    review.save(folder)
    fit = cd.estimate(cd.load_review(folder), by="site", rng=1)
    pd.testing.assert_frame_equal(fit.tidy(), cd.estimate(review, by="site", rng=1).tidy())
    total = (fit.tidy()["estimate"] * 2000).sum()
    assert cd.probabilities(fit)["probability"].sum() == pytest.approx(total, rel=0.2)

    embeddings.assign(e0=embeddings["e1"]).to_parquet(tmp_path / "features.parquet")
    with pytest.raises(ValueError, match="or the features, have changed"):
        cd.probabilities(fit)
    (tmp_path / "features.parquet").unlink()
    assert cd.estimate(cd.load_review(folder), by="site", rng=1).tidy().equals(fit.tidy())
    for go_on in (
        lambda scores: cd.draw_more(cd.load_review(folder), 10, scores=scores),
        lambda scores: cd.adopt_labels(scores, folder),
    ):
        with pytest.raises(ValueError, match="Read them with features="):
            go_on(read(listed(truth), None))


def test_features_can_join_a_review_that_began_without(truth, second):
    review = answer(cd.draw(read(listed(truth), None), 100, rng=1), truth)
    more = cd.draw_more(review, 100, scores=read(listed(truth), second), rng=2)
    assert (review.default_method, more.default_method) == ("curve", "community")
    assert more.labels == review.labels


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.head(4000), "features for 4,000 of the 8,000 analysed windows"),
        (lambda table: table.assign(e3=table["e3"].mask(table.index == 501)), "blank .* s0/05.wav at 3.0 s"),
        (lambda table: table.assign(rain=["wet"] + ["2"] * (len(table) - 1)), "rain is 'wet'"),
        (lambda table: table[["file", "start"]], "has 0 features"),
        (lambda table: table.head(0), "has no rows"),
        (lambda table: table.drop(columns="start"), "features=, which takes a table of file, start"),
        (lambda table: table.iloc[:, :2].assign(species="jay", score=1.0), "no score for owl"),
    ],
)
def test_features_that_cannot_be_meant_are_refused(truth, embeddings, change, message):
    with pytest.raises(ValueError, match=message):
        cd.draw(read(listed(truth), change(embeddings)), 10)


@pytest.mark.parametrize("source", ["second.csv", "sec*.csv", "second.txt"])
def test_a_second_classifier_is_read_as_any_scores_are(truth, second, tmp_path, monkeypatch, source):
    """Past the size of a hand-kept table, by a pattern, and under headings that are not ours."""
    monkeypatch.setattr("calldensity.tables.read.MAX_ROWS", 1000)
    second.to_csv(tmp_path / "second.csv", index=False)
    raven = {
        "file": "Begin Path",
        "start": "File Offset (s)",
        "species": "Common Name",
        "score": "Confidence",
    }
    times = {"Selection": 1, "Begin Time (s)": second["start"], "End Time (s)": second["end"]}
    table = second.drop(columns="end").rename(columns=raven).assign(**times, Confidence=0.5)
    table.assign(**{"Species Code": "owl"}).to_csv(tmp_path / "second.txt", sep="\t", index=False)
    scores = cd.read_scores(listed(truth), recordings=RECORDINGS, window=3, features=tmp_path / source)
    assert scores.features.summary()["listed"].tolist() == [len(second)]


def test_the_printout_counts_the_species_that_both_classifiers_have(truth, second):
    for species, shared in ((["Owl", "Wren"], 1), (["Crow", "Wren"], 0)):
        other = pd.concat(second.assign(species=name) for name in species)
        scores = cd.read_scores(listed(truth), recordings=RECORDINGS, window=3, features=other)
        assert f"for {shared} of these species" in repr(scores)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_columns_of_words_are_no_features(truth, embeddings, tmp_path, kind):
    source = table = embeddings.head(50).assign(site="plot 14_18", note="")
    if kind != "frame":
        getattr(table, f"to_{kind}")(source := tmp_path / f"features.{kind}", index=False)
    [batch] = reading.Features.open(source).batches()
    np.testing.assert_allclose(batch.values, table.filter(regex=r"e\d"), rtol=1e-6)
    scores = cd.read_scores(listed(truth), recordings=RECORDINGS, window=3, features=source)
    assert "hold no numbers: site, note" in repr(scores)
    with pytest.raises(ValueError, match="e0 is '1 200'"):
        reading.Features.open(table.assign(e0="1 200"))
