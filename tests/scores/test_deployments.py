import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calldensity as cd
from calldensity.review.origin import locate_recordings
from calldensity.scores.effort.deployments import read_schedule
from calldensity.views.listening.sounds import Sounds, Window

DAWN = "1 minute in 5, 04:00 to 09:00"


def starts(first="2023-05-01", days=10, hours=((4, 9),), every=300):
    offsets = np.concatenate([np.arange(begin * 3600, end * 3600, every) for begin, end in hours])
    seconds = (np.arange(days)[:, None] * 86400 + offsets).ravel()
    return pd.Timestamp(first) + pd.to_timedelta(seconds, unit="s")


def results(times, pattern="creek/S4_%Y%m%d_%H%M%S.wav", share=0.3, seconds=60, seed=0):
    """Rows above a cut-off, for some of the recordings."""
    rng = np.random.default_rng(seed)
    files = times.strftime(pattern)[rng.random(len(times)) < share]
    start = 3.0 * rng.integers(seconds // 3, size=len(files))
    return pd.DataFrame(
        {"file": files, "start": start, "end": start + 3, "score": rng.uniform(0.1, 1, len(files))}
    )


def sheet(schedule=DAWN, first="2023-05-01", last="2023-05-10", site="creek", **others):
    columns = {"site": site, "first day": first, "last day": last, "schedule": schedule, **others}
    return pd.DataFrame(columns, index=range(max(np.size(value) for value in columns.values())))


def read(rows, deployments, **options):
    return cd.read_scores(rows, recordings=deployments, **{"timezone": "UTC-7"} | options)


def files(scores):
    return scores.blocks["file"].unique().tolist()


@pytest.mark.parametrize(
    ("texts", "periods"),
    [
        (
            [
                DAWN,
                "1 in 5 0400-0900",
                "60 s on, 240 s off; 4am \u2013 9 a.m.",
                "1 min on / 4 off from 04h00 until 09h00 daily",
                "4-9 AM, 1-minute recordings every 5 min.",
                "record 60 sec, sleep 4 min, between 4:00 and 9:00 local time",
                "1 min every 5 mins for 5 h starting at 04:00:00",
            ],
            [(4, 9, 60, 300)],
        ),
        (["10 min per hour", "10 minutes hourly, 24/7", "10 min/h", "10 min on the hour"], [(600, 3600)]),
        (["10 min at 05:00 and 18:00"], [(5, 5 + 1 / 6, 600, 86400), (18, 18 + 1 / 6, 600, 86400)]),
        (
            ["continuous 10-2am, 0,5 h files", "22:00 to 02:00 continuously in 30 min files"],
            [(22, 2, 1800, 1800)],
        ),
        (["1 in 5 4:00-9:00; 2 in 10 20:00-23:00"], [(4, 9, 60, 300), (20, 23, 120, 600)]),
        (["1 in 5, sunrise \u00b1 2 h", "1 in 5, 2 h before to 120 min after sunrise"], [(-2, 2, 60, 300)]),
        (
            [
                "1 in 5, sunset - 30 min to sunrise+1h",
                "1 in 5, half an hour before sunset - 1 h after sunrise",
            ],
            [(-0.5, 1, 60, 300)],
        ),
    ],
)
def test_schedules_as_people_write_them(texts, periods):
    for text in texts:
        found = [
            (*(end.seconds / 3600 for end in (one.begin, one.end) if end), one.on, one.every)
            for one in read_schedule(text).periods
        ]
        assert np.allclose(found, periods), text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1/5",
        "1 min / 5 min",
        "1 on 4 off",
        "5 in 1",
        "1 in 5 every other day",
        "1 in 5 at dawn",
        "1 min, 4:00-9:00",
        "1 in 5, 4-9",
        "1 in 5, 04:00 to 25:00",
        "1 in 5 from 04:00",
    ],
)
def test_a_schedule_is_not_guessed(text):
    with pytest.raises(ValueError, match=r"row 0: in the schedule"):
        read(results(starts()), sheet(text))


@pytest.mark.parametrize("share", [0.02, 0.3, 1])
@pytest.mark.parametrize(
    ("schedule", "times", "seconds"),
    [
        (DAWN, starts(), 60),
        ("1 min in 10, 04:00-07:00 and 19:00-22:00", starts(hours=((4, 7), (19, 22)), every=600), 60),
        ("1 in 5, 22:00 to 03:00", starts(days=9, hours=((22, 27),)), 60),
        ("1 minute every 15", starts(hours=((0, 24),), every=900), 60),
        ("continuous, 15 min files", starts(hours=((0, 24),), every=900), 900),
        ("1 in 5, 04:00 to 09:00", starts() + pd.Timedelta(seconds=2), 60),
        ("1 in 7", starts(days=1, hours=((0.05, 240),), every=420), 60),
    ],
)
def test_a_sheet_gives_the_recordings_that_were_made(schedule, times, seconds, share):
    rows = results(times, share=share, seconds=seconds)
    scores = read(rows, sheet(schedule))
    assert files(scores) == times.strftime("creek/S4_%Y%m%d_%H%M%S.wav").tolist()
    assert scores.summary()["windows"].item() == len(times) * seconds / 3
    assert set(scores.filter(known_from="scores").blocks["file"]) == set(rows["file"])


def test_a_clock_that_drifts_and_a_restart():
    times = starts(days=1, hours=((0, 120),), every=301).append(starts("2023-05-06", 1, ((0.04, 120),), 301))
    assert abs(len(files(read(results(times), sheet("1 in 5")))) - len(times)) <= 2


def test_continuous_files_of_unstated_length_and_a_last_short_one():
    rows = results(starts(hours=((4, 8.5),), every=3600), share=0.6, seconds=3600)
    rows = rows[~rows["file"].str.endswith("080000.wav") | (rows["end"] <= 1800)]
    assert read(rows, sheet("04:00-08:30")).summary()["windows"].item() == 10 * 4.5 * 1200


def test_a_last_recording_on_the_closing_hour_and_a_last_night():
    hourly = starts(hours=((4, 10),), every=3600)
    assert len(files(read(results(hourly, share=0.5), sheet("1 min hourly, 4-9am")))) == 60
    assert len(files(read(results(starts(hours=((22, 27),))), sheet("1 in 5, 22:00-03:00")))) == 600


def test_part_days_by_the_sheet_or_by_the_scores():
    times = starts(hours=((0, 24),), every=900)[58:-55]  # from 14:30, and until 10:00
    timed = sheet(
        "1 in 15", "1 May 2023", "10-May-23", **{"Time deployed": "2:20 PM", "retrieval_time": "1010"}
    )
    assert len(files(read(results(times, share=0.03), timed))) == len(times)
    scores = read(results(times, share=0.5), sheet("1 in 15"))
    assert 0 <= len(times) - len(files(scores)) <= 6
    assert f"but for {960 - len(files(scores))} recordings of part days" in " ".join(scores.notes)


def test_part_days_that_only_all_sites_together_show_are_asked_about():
    sites, whole = [f"p{at}" for at in range(30)], starts(days=4, hours=((0, 24),), every=900)
    deployments = sheet("1 in 15", last="2023-05-04", site=sites)

    def rows(times):
        return pd.concat(
            results(times, f"{site}/S4_%Y%m%d_%H%M%S.wav", 0.04, seed=at) for at, site in enumerate(sites)
        )

    assert len(files(read(rows(whole), deployments))) == pytest.approx(30 * 384, rel=0.01)
    noon_to_noon = rows(whole[48:-48])
    with pytest.raises(ValueError, match="If they were part days"):
        read(noon_to_noon, deployments)
    assert len(files(read(noon_to_noon, deployments, without_results="silent"))) > 30 * 350
    stopped = read(noon_to_noon, deployments, without_results="stopped")
    assert len(files(stopped)) == 30 * 192
    assert set(stopped.left_out["status"]) == {"from a part day"}


def test_quiet_first_and_last_days_are_no_question_where_other_days_vary_as_much():
    sites, shares = [f"p{at}" for at in range(10)], [0.01, 0.12, 0.02, 0.1, 0.01, 0.12, 0.09, 0.01]
    rows = pd.concat(
        results(starts(f"2023-05-0{day}", 1), f"{site}/S4_%Y%m%d_%H%M%S.wav", share, seed=10 * at + day)
        for at, site in enumerate(sites)
        for day, share in enumerate(shares, 1)
    )
    assert len(files(read(rows, sheet(last="2023-05-08", site=sites)))) > 10 * 7 * 60


def test_a_trial_recording_is_left_out():
    trial = results(pd.DatetimeIndex(["2023-04-30 15:12:41"]), share=1)
    scores = read(pd.concat([trial, results(starts())]), sheet())
    assert len(files(scores)) == 600
    assert scores.left_out.to_numpy().tolist() == [["creek/S4_20230430_151241.wav", "off the schedule"]]


def test_several_deployments_and_a_recorder_that_moved():
    early, late = starts(days=6), starts("2023-05-07", 4, ((4, 6),), 600)
    rows = results(early.append(late), "SMA01_%Y%m%d_%H%M%S.wav")
    both = sheet(
        [DAWN, "1 in 10, 4-6am"], ["2023-05-01", "2023-05-06"], ["2023-05-06", "2023-05-10"], "sma01"
    )
    assert len(files(read(rows, both))) == len(early) + len(late)
    moved = both.assign(site=["bog", "hill"], ARU="SMA01", habitat=["wet", "dry"])
    with pytest.raises(ValueError, match="its recorder left bog that day"):
        read(rows, moved)
    blocks = read(rows, moved.assign(**{"start time": ["", "13:00"]})).blocks
    assert blocks.groupby(["site", "habitat"], observed=True).size().to_dict() == {
        ("bog", "wet"): 360,
        ("hill", "dry"): 48,
    }


def test_sites_that_share_their_file_names():
    rows = pd.concat(
        results(starts(), "%Y%m%d_%H%M%S.WAV", 0.01, seed=seed).assign(plot=seed) for seed in (7, 8)
    )
    scores = read(rows, sheet(site=["07", "08"]), site="plot", clock="UTC-7")
    assert scores.blocks["site"].value_counts().to_dict() == {"07": 600, "08": 600}


def test_a_schedule_keeps_its_offset_when_the_clocks_change():
    rows = results(starts("2023-03-08", hours=((12, 17),)), "creek/%Y%m%d/%Y%m%d_%H%M%S.WAV")  # in UTC
    scores = read(rows, sheet(DAWN, "8.3.2023", "17.3.2023"), timezone="America/Vancouver")
    assert (
        files(scores)
        == starts("2023-03-08", hours=((12, 17),)).strftime("creek/%Y%m%d/%Y%m%d_%H%M%S.WAV").tolist()
    )
    assert scores.blocks["time"].iloc[[0, -1]].dt.strftime("%H:%M").tolist() == ["04:00", "09:55"]


@pytest.mark.parametrize(
    "pattern",
    [
        "creek/5420.%y%m%d%H%M%S.wav",
        "E:\\100%%\\Creek\\Data\\SwiftOne_%Y%m%d_%H%M%S_+0000.flac",
        "creek/%Y-%m-%d/OWL_1_%Y-%m-%d_T%H-%M-%S.WAV",
        "hexadecimal",
    ],
)
def test_made_up_names_follow_each_recorders(pattern):
    times = starts(days=3)
    early = [f"creek/{round(time.timestamp()):X}.WAV" for time in times]
    names = early if pattern == "hexadecimal" else times.strftime(pattern).tolist()
    rows = results(times, share=1).assign(file=names).sample(60, random_state=0)
    assert files(read(rows, sheet(last="2023-05-03"), timezone="UTC")) == names


def test_more_days_on_the_sheet_join_a_running_review():
    rows = results(starts() + pd.to_timedelta(np.random.default_rng(0).integers(4, size=600), unit="s"))
    habitats = pd.DataFrame({"site": ["creek"], "habitat": "wet"})
    first = read(rows[rows["file"] < "creek/S4_20230506"], sheet(last="2023-05-05"), site=habitats)
    clips = (review := cd.draw(first, 40, rng=1)).clips()
    grown = cd.adopt_labels(read(rows, sheet(), site=habitats), review.with_labels(clips.assign(label="no")))
    assert grown.clips()["inclusion"].tolist() == clips["inclusion"].tolist()
    assert "300 recordings were added" in grown.rounds[-1].note


def test_a_schedule_by_the_sun():
    # The Naval Observatory's sunrises at Atlanta, 1 to 7 May 2007, from a recorder that rounds to 5 minutes.
    rises = np.array([549, 548, 547, 546, 545, 544, 543]) - 500
    began = pd.date_range("2007-05-01 04:30", periods=7) + pd.to_timedelta(
        (rises / 5).round() * 5, unit="min"
    )
    times = began.repeat(18) + pd.to_timedelta(np.tile(np.arange(18) * 10, 7), unit="min")
    dawns = sheet("1 in 10, 30 min before sunrise to 2.5 h after sunrise", "2007-05-01", "2007-05-07")
    scores = read(results(times), dawns.assign(Lat="33.767 N", Long="84.417 W"), timezone="UTC-5")
    assert files(scores) == times.strftime("creek/S4_%Y%m%d_%H%M%S.wav").tolist()
    assert set(scores.blocks["from_sunrise"] // 1) == {-1, 0, 1, 2}
    with pytest.raises(ValueError, match="sunrise needs timezone=, and a latitude"):
        read(results(times), dawns)


@pytest.mark.parametrize(
    "text",
    [
        "Spring survey\n\nSite ID;Deployed;Retrieved;Duty cycle;Hours;Notes\n"
        'Creek;01/05/2023;13/05/2023;1 in 5;04:00-09:00;"wet; cold"\n;;;;;\n',
        "site,first day,last day,schedule,lat\ncreek,45047,45059,1 in 5 4-9am,5.465E+01\n",
        "location,StartDate,EndDate,daily_start,daily_end,record (s),sleep (s)\n"
        "creek,20230501,20230513,4:00,9:00,60,240\n",
        "station,date_deployed,date_retrieved,recording times,duration_min,interval_min\n"
        'creek,"May 1st, 2023",5/13/23,4-9am,1,5\n',
    ],
)
def test_sheets_as_people_type_them(write, text):
    assert len(files(read(results(starts(days=13)), write("sheet.csv", text)))) == 13 * 60


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (sheet(last="2023-05-08"), r"row 0 \(site creek\).* start outside its days"),
        (sheet("1 in 5, 04:00 to 07:00"), "start outside its schedule"),
        (sheet("1 in 5, 05:00 to 10:00"), "would fit if they were 1 h later"),
        (sheet("1 in 10, 04:00 to 09:00"), "every 10 min, but .* out of step"),
        (sheet("1 in 6, 04:00 to 09:00"), "out of step"),
        (sheet("continuous 1 min files, 04:00 to 09:00"), "keep to every 5 min"),
        (sheet("30 s in 5 min, 04:00 to 09:00"), "has a score at 57 s"),
        (sheet("2 in 5, 04:00 to 09:00"), "first 50% of its recording, or 60 s"),
        (sheet("1 in 5, 04:00 to 11:00"), "at creek on any day from 09:00 to 10:55"),
        (sheet(DAWN + " and 20:00 to 22:00"), "at creek on any day from 20:00 to 21:55"),
        (sheet(last="2023-05-20"), r"no result at creek from 2023-05-1.* dead battery"),
        (sheet(first="2023-04-20"), "no result at creek from 2023-04-20"),
        (sheet(site=["creek", "bog"]), "no result at bog from 2023-05-01"),
        (sheet(site=["hill", "bog"]), "show none of its sites"),
        (sheet(site=["creek", "creek"]), "overlaps row 0"),
        (sheet("1 in 5", last="2123-05-10"), "the limit is 5,000,000"),
        (sheet(first="01/05/2023", last="10/05/2023"), "Day and month"),
        (sheet(last=""), "the last day is ''"),
        (sheet(last="2023-04-01"), "before the first"),
        (sheet().drop(columns="last day"), "no last day column"),
    ],
)
def test_a_sheet_that_the_scores_contradict(wrong, message):
    with pytest.raises(ValueError, match=message):
        read(results(starts()), wrong)


def test_audiomoth_names_in_local_time():
    with pytest.raises(ValueError, match=r"7 h later.\n.*local time: clock='UTC-07:00'"):
        read(results(starts(), "creek/%Y%m%d_%H%M%S.WAV"), sheet())


def test_a_recorder_that_stopped_and_went_on():
    times = starts(days=30).delete(slice(600, 1200))
    rows, month = results(times), sheet(last="2023-05-30")
    assert 0 <= 1200 - len(files(read(rows, month, without_results="stopped"))) < 15
    assert len(files(read(rows, month, without_results="silent"))) == 1800


def test_results_for_every_recording_show_what_was_analysed(write):
    header = "Start (s),End (s),Scientific name,Common name,Confidence\n"
    write("results/BirdNET_analysis_params.csv", "Segment length,Segment overlap\n3,0\n")
    for at, name in enumerate(starts(days=2).strftime("results/creek/S4_%Y%m%d_%H%M%S.BirdNET.results.csv")):
        folder = write(name, header + "57,60,Strix varia,Barred Owl,0.5\n" * (at % 3 == 0)).parents[1]
    assert read(folder, sheet()).summary()["windows"].item() == 120 * 20


@pytest.fixture
def late_survey(tmp_path):
    times = starts(days=4, every=900)
    times += pd.to_timedelta(np.random.default_rng(0).integers(5, size=len(times)), unit="s")
    results(times).to_csv(tmp_path / "scores.csv", index=False)
    scores = read(tmp_path / "scores.csv", sheet("1 in 15, 4-9am", last="2023-05-04"))
    return times, cd.draw(scores, 60, design="log", rng=1)


def test_the_audio_of_a_made_up_name_is_found_and_no_other(late_survey, write):
    times, review = late_survey
    names = times.strftime("creek/S4_%Y%m%d_%H%M%S.wav")
    true = dict(zip(review.blocks["file"], names, strict=True))
    guessed = [file for file in review.drawn["file"].unique() if true[file] != file]
    for name in names.drop(true[guessed[0]]):
        root = write(f"disk/{name}", "").parents[1]
    found = locate_recordings(review, root)
    assert len(guessed) > 3
    assert found == {file: root / true[file] for file in review.drawn["file"] if file != guessed[0]}
    sounds = Sounds(review, None, None)
    sounds.look(root)
    with pytest.raises(FileNotFoundError, match="Only the deployment sheet says that it exists"):
        sounds.excerpt(Window(guessed[0], 0, 3), 0)


def test_no_density_while_the_recordings_without_results_go_unheard(late_survey, tmp_path):
    times, review = late_survey
    clips = review.clips().assign(label=lambda clips: clips["score"] > 0.6)
    implied = (review.blocks["known_from"] == "sheet").to_numpy()[clips["block"]]
    for label in ("", "unsure"):
        with pytest.raises(ValueError, match="known only from the deployment sheet, 0 have a yes or no"):
            cd.estimate(
                review.with_labels(clips.assign(label=clips["label"].astype(str).mask(implied, label)))
            )
    review.with_labels(clips).save(tmp_path / "owl")
    assert "known only from it" in cd.estimate(saved := cd.load_review(tmp_path / "owl"), rng=1).methods()
    assert len(cd.draw_more(saved, 8, rng=1).drawn) == 68
    audio = pd.DataFrame({"file": times.strftime("creek/S4_%Y%m%d_%H%M%S.wav"), "duration": 60})
    assert len(cd.adopt_labels(read(tmp_path / "scores.csv", audio), saved).labels) == 60


def test_one_species_can_be_heard_before_another():
    common, rare = (results(starts(), share=share, seed=seed) for seed, share in enumerate((0.4, 0.01)))
    common = pd.concat(common.assign(start=start, end=start + 3) for start in range(0, 60, 3))
    rows = pd.concat([common.assign(species="wren"), rare.assign(species="owl")])
    clips = (review := cd.draw(read(rows, sheet()), 200, rng=1)).clips()
    wren = review.with_labels(clips[clips["species"] == "wren"].assign(label=clips["score"] > 0.5))
    assert cd.estimate(wren, species="wren", method="curve", rng=1).tidy()["estimate"].iloc[0] > 0.1


@pytest.mark.skipif("CALLDENSITY_DATA" not in os.environ, reason="needs the real data")
def test_a_real_survey():
    [table] = Path(os.environ["CALLDENSITY_DATA"], "birdnet-forest").glob("*.csv.gz")
    sites = sheet("1 in 5", "2023-05-17", "2023-06-16", ["14_18", "14_19", "14_22", "14_25", "14_35"])
    with pytest.raises(ValueError, match="14_35 from 2023-06-12 21:10"):
        read(table, sites, clock="UTC-7")
    blocks = read(table, sites, clock="UTC-7", without_results="stopped").blocks
    spans = blocks[blocks["known_from"] == "scores"].groupby("site", observed=True)["time"].agg(np.ptp)
    assert len(blocks) == pytest.approx(spans.sum() / pd.Timedelta(minutes=5), rel=0.005)


def heights(tmp_path, values):
    sites = ["bog", "creek", "hill"]
    sheet(site=sites, height=values).to_csv(tmp_path / "sheet.csv", index=False)
    rows = pd.concat(results(starts(), f"{site}/S4_%Y%m%d_%H%M%S.wav", share=0.8) for site in sites)
    return read(rows, tmp_path / "sheet.csv").blocks.groupby("site")["height"].first().tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1 020", "850", "1 200"], [1020, 850, 1200]),
        (["1'020", "850", "1'200.5"], [1020, 850, 1200.5]),
        (["1,020", "850", "1,200.5"], [1020, 850, 1200.5]),
        (["1.020", "850", "1.200,5"], [1020, 850, 1200.5]),
        (["1,020", "850.5", "7"], [1020, 850.5, 7]),
        (["1.020", "850,5", "7"], [1020, 850.5, 7]),
        (["1,020", "0,5", "7"], [1.02, 0.5, 7]),
        (["7.125", "7", "6.875"], [7.125, 7, 6.875]),
        (["54.650", "54.712", "54.001"], [54.65, 54.712, 54.001]),
        (["1,020", "high", "low"], ["1,020", "high", "low"]),
    ],
)
def test_a_covariate_keeps_its_values_under_thousands_marks(tmp_path, values, expected):
    assert heights(tmp_path, values) == expected


@pytest.mark.parametrize("values", [["1,020", "850", "90"], ["1.020", "850", "90"], ["1,020", "1,200", ""]])
def test_a_mark_that_may_be_thousands_or_a_decimal_is_refused(tmp_path, values):
    with pytest.raises(ValueError, match=r"'height' has '1.020', which could be 1020 or a decimal"):
        heights(tmp_path, values)
