"""What only the user can settle is asked, all at once, and what chance explains is not."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calldensity as cd
from calldensity.advice import QuestionsError
from calldensity.scores import group_blocks, reopen


def made(sites=4, days=20, hours=(4, 5, 6, 7), name="S4_%Y%m%d_%H%M%S.wav"):
    grid = pd.MultiIndex.from_product([range(sites), range(days), hours], names=["plot", "day", "at"])
    table = grid.to_frame(index=False)
    time = pd.Timestamp("2024-05-01") + pd.to_timedelta(table["day"] * 24 + table["at"], "h")
    return table.assign(file="p" + table["plot"].astype(str) + "/" + time.dt.strftime(name), duration=60)


def found(audio, share=0.1, species=1, seed=0):
    """The windows above a probability of 0.1."""
    rng = np.random.default_rng(seed)
    at, window, kind = np.nonzero(rng.random((len(audio), 20, species)) < np.reshape(share, (-1, 1, 1)))
    score = expit(-2.197 + rng.exponential(1.5, len(at))).round(4)
    rows = audio.iloc[at].reset_index(drop=True)
    return rows.assign(start=3 * window, end=3 * window + 3, species=kind.astype(str), score=score)


def read(rows, audio, **options):
    rows = rows[["file", "start", "end", "species", "score"]]
    return cd.read_scores(rows, recordings=audio[["file", "duration"]], **options)


def questions(rows, audio, **options):
    with pytest.raises(QuestionsError) as refusal:
        read(rows, audio, **options)
    return refusal.value


@pytest.mark.parametrize(
    ("missed", "species", "words"),
    [
        ("day >= 10", 1, "no result from 2024-05-1"),
        ("day >= 12 and plot == 2", 1, "at p2/S4 from 2024-05-1"),
        ("8 <= day < 12 and plot == 1", 4, "at p1/S4 from 2024-05-0"),
        ("day < 5 and plot == 0", 4, "at p0/S4 from 2024-05-01"),
        ("plot == 3", 1, "at p3/S4 from 2024-05-01"),
        ("6 <= at < 19", 1, "on any day from 06:00 to 18:00"),
        ("(at < 4 or at > 8) and plot == 0", 4, "at p0/S4 on any day from 09:00 to 03:00"),
    ],
)
def test_audio_that_nobody_analysed_is_asked_about_and_can_be_left_out(missed, species, words):
    audio = made(hours=range(24))
    analysed = audio.query(f"not ({missed})")
    rows = found(analysed, 0.2, species)
    assert words in str(questions(rows, audio))
    stopped = read(rows, audio, without_results="stopped")
    assert stopped.blocks["file"].nunique() == pytest.approx(len(analysed), abs=4)
    assert set(stopped.left_out["status"]) == {"probably never analysed"}
    assert read(rows, audio, without_results="silent").blocks["file"].nunique() == len(audio)


def test_a_quiet_recorder_that_ran_longest_is_not_asked_about():
    audio = made(3, 60).query("plot == 0 or day < 20")
    read(found(audio, np.where(audio["plot"] > 0, 0.2, 0.0008)), audio)
    untimed = audio.assign(file=[f"p{plot}/{at}.wav" for at, plot in enumerate(audio["plot"])])
    read(found(untimed, np.where(audio["plot"] > 0, 0.2, 0.0008)), untimed)


def test_a_few_results_at_dusk_and_dawn_cannot_show_that_the_nights_stop_dead():
    audio = made(1, 20, range(24))
    nights = audio.query("at < 6 or at > 20")
    sparse = nights.query("(day + at) % 10 == 0 or (at not in (5, 21) and day == (at + 5) % 20)")
    assert read(found(sparse, 0.2, 5), audio).blocks["file"].nunique() == len(audio)
    assert "from 06:00 to 20:00" in str(questions(found(nights, 0.2, 5), audio))


def test_a_run_that_stopped_among_recordings_without_times():
    audio = made(1, 60, [4], "%j.wav")
    assert "from p0/162.wav to p0/181.wav" in str(questions(found(audio[:40], 0.3), audio))


@pytest.mark.parametrize(
    "share",
    [
        "0.002 + 0 * day",
        "0.1 * exp(-((day - 20) / 6) ** 2)",
        "0.1 / (1 + exp((20 - day) / 2))",
        "0.03 * (plot > 0)",
        "0.03 * (at < 5)",
        "0.2 * (day % 7 != 4)",
    ],
    ids=["rare", "a season", "a migrant", "absent from a site", "an owl", "rain"],
)
def test_an_animal_s_own_silences_are_not_asked_about(share):
    audio = made(days=40, hours=range(0, 24, 2))
    assert read(found(audio, audio.eval(share).to_numpy()), audio).blocks["file"].nunique() == len(audio)


@pytest.mark.parametrize("other", ["plot % 2 == 0", "day >= 10"])
def test_two_cut_offs_are_brought_to_one(other):
    rows = found(audio := made())
    mixed = rows.query(f"score >= 0.35 or not ({other})")
    [question] = questions(mixed, audio).questions
    answer = next(iter(question.answers.values())).options
    assert answer == {"cutoff": 0.35}
    alike = read(rows.query("score >= 0.35"), audio)
    assert read(mixed, audio, **answer).fingerprint("0") == alike.fingerprint("0")
    assert read(mixed, audio, cutoff=0.1).summary()["listed"].item() == len(mixed)


def test_recorded_cut_offs_are_brought_to_one_and_no_recording_is_lost(write):
    header = "Start (s),End (s),Scientific name,Common name,Confidence,min_conf\n"
    write("out/BirdNET_analysis_params.csv", "Segment length,Segment overlap\n3,0\n")
    write("out/a.BirdNET.results.csv", header + "3,6,Strix varia,Owl,0.2,0.1\n")
    out = write("out/b.BirdNET.results.csv", header + "3,6,Strix varia,Owl,0.7,0.5\n").parent
    audio = pd.DataFrame({"file": ["a.wav", "b.wav", "c.wav"], "duration": 30})
    with pytest.raises(ValueError, match=r"cutoff=0\.5"):
        cd.read_scores(out, recordings=audio)
    summary = cd.read_scores(out, recordings=audio, cutoff=0.5).summary()
    assert summary[["windows", "listed"]].to_numpy().tolist() == [[20, 1]]


@pytest.mark.parametrize("other", ["log(score / (1.0001 - score))", "100 * score"])
def test_two_scales_are_not_pooled(other):
    rows = found(audio := made())
    mixed = rows.assign(score=rows["score"].where(rows["plot"] < 3, rows.eval(other)))
    assert "two scales" in str(questions(mixed, audio))


def test_logits_from_0_beside_probabilities_from_a_half_are_no_two_cut_offs():
    rows = found(audio := made(), 0.4).query("score > 0.5")
    logit = np.log(rows["score"] / (1.0001 - rows["score"]))
    assert "two scales" in str(
        questions(rows.assign(score=logit.where(rows["plot"] < 2, rows["score"])), audio)
    )


def test_a_loud_singer_and_a_loud_site_have_no_cut_off_of_their_own():
    rows = found(audio := made())
    singer = found(audio[:6], 1).assign(score=np.tile(np.linspace(0.6, 1, 20), 6))
    rows = pd.concat([singer, rows[~rows["file"].isin(singer["file"])]], ignore_index=True)
    loud = np.random.default_rng(0).beta(8, 2, len(rows))
    read(rows.assign(score=rows["score"].mask(rows["plot"] == 2, loud)), audio)


@pytest.mark.parametrize("full", [1, 100])
def test_a_bare_column_of_high_scores_is_not_complete(full):
    scores = full * np.random.default_rng(0).beta(3, 0.6, 60)
    with pytest.raises(ValueError, match="stop dead"):
        cd.read_scores(scores[scores > full / 2]).require_effort("target")


def test_only_the_beginning_of_each_recording_was_analysed():
    rows = found(audio := made())
    assert "first 20% of its recording" in str(questions(rows, audio.assign(duration=300)))


def test_an_unstated_clock_is_asked_for_once_the_time_of_day_matters(tmp_path):
    rows = found(audio := made(name="%Y%m%d_%H%M%S.WAV"))
    scores = read(rows, audio, timezone="UTC-7", site="folder")
    cd.draw(scores.filter(site=["p0", "p1"]), 8, by=["site", "month"], rng=0).save(tmp_path / "owl")
    review = cd.load_review(tmp_path / "owl")
    for use in (
        lambda: scores.filter(hours=[4]),
        lambda: cd.draw(scores, 8, by="night"),
        lambda: review.groups(["hour"]),
        lambda: read(rows, audio, timezone="UTC-7", place=(54, -124)),
    ):
        with pytest.raises(QuestionsError, match=r"clock='UTC'\n.*clock='UTC-07:00'"):
            use()
    stated = read(rows, audio, timezone="UTC-7", clock="UTC-7", site="folder")
    assert len(stated.filter(hours=[4]).blocks) == 80
    answered = review.with_labels(review.sheet().assign(label="no"))
    assert cd.adopt_labels(stated, answered).groups(["hour"]).keys["hour"].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize(
    ("name", "hour", "asks"),
    [
        ("%Y%m%d_%H%M%S.WAV", 4, True),
        ("%Y%m%d_%H%M%S.WAV", 12, False),
        ("54.%y%m%d%H%M%S.wav", 4, True),
        ("54.%y%m%d%H%M%S.wav", 20, False),
    ],
)
def test_an_unstated_clock_is_asked_for_where_it_decides_the_date(name, hour, asks):
    files = pd.date_range(f"2023-05-10 {hour}:00", periods=6).strftime(name)
    rows = pd.DataFrame({"file": files, "start": 0.0, "end": 3.0, "score": np.linspace(-2, 2, 6)})
    scores = cd.read_scores(rows, timezone="UTC-7")
    assert len(group_blocks(scores.blocks, "month").keys) == 1
    if asks:
        with pytest.raises(QuestionsError, match="clock='UTC'"):
            group_blocks(scores.blocks, "date")
    else:
        assert group_blocks(scores.blocks, "date").keys["date"].dt.day.tolist() == list(range(10, 16))


def test_one_refusal_has_all_that_is_open_and_its_call_works():
    rows = found((audio := made(name="%Y%m%d_%H%M%S.WAV")).query("day < 12"), 0.2)
    rows = rows.query("score >= 0.5 or plot > 1")
    refusal = questions(rows, audio, timezone="UTC-7", place=(54, -124))
    answers = {name: value for name, value in refusal.paste.options.items() if name != "recordings"}
    assert (len(refusal.questions), answers["cutoff"], answers["clock"]) == (3, 0.5, "UTC")
    assert read(rows, audio, **answers).blocks["file"].nunique() <= 4 * 12 * 4


def test_scores_that_a_review_was_drawn_from_are_read_again_unasked(tmp_path):
    rows = found((audio := made()).query("day < 10"), 0.2)[["file", "start", "end", "score"]]
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    scores = cd.read_scores(path, recordings=audio[["file", "duration"]], without_results="silent")
    del scores.source["options"]["without_results"]
    assert reopen(scores.source, lambda old: old).fingerprint("target") == scores.fingerprint("target")


@pytest.mark.parametrize("column", ["site", "time"])
@pytest.mark.parametrize("name", ["S4_%Y%m%d_%H%M%S.wav", "%j.wav"])
def test_what_only_the_rows_tell_does_not_set_the_silent_recordings_apart(column, name):
    audio = made(1, 40, [4], name)
    rows = found(audio[2::5], 0.9)
    told = pd.Timestamp("2024-05-01 04:00") + pd.to_timedelta(rows["day"] * 86400 + rows["start"], "s")
    rows = rows[["file", "start", "end", "score"]].assign(**{column: told if column == "time" else "sea"})
    scores = cd.read_scores(rows, recordings=audio[["file", "duration"]])
    assert scores.notes == ("32 of 40 recordings had no result, and were taken to be analysed and silent.",)


def test_notes_speak_of_the_recordings_that_a_filter_keeps():
    audio = made(3, 5)
    rows = found(audio.query("plot == 0 or (plot == 1 and day != 2)"), 0.9)
    scores = read(rows, audio, site="folder", without_results="silent")
    assert "24 of 60 recordings" in " ".join(scores.notes)
    assert scores.filter(site="p0").notes == ("The windows were filtered by site p0.",)
    some = " ".join(scores.filter(site="p1").pool(6, "max").notes)
    assert "4 of 20 recordings" in some
    assert "p2" not in some
