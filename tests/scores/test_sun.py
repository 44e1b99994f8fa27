import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import calldensity as cd
from calldensity.cli.main import main
from calldensity.scores import group_blocks
from calldensity.scores.effort.sun import Almanac

ATLANTA, TROMSO = (33 + 46 / 60, -84 - 25 / 60), (69.65, 18.96)


def day_number(date):
    return np.array([(pd.Timestamp(date) - pd.Timestamp(0)).days])


@pytest.mark.parametrize(
    ("date", "rise", "set_"),
    [
        ("2007-01-01", "07:43", "17:40"),
        ("2007-03-21", "06:40", "18:50"),
        ("2007-06-21", "05:27", "19:51"),
        ("2007-11-03", "06:58", "17:44"),
    ],
)
def test_the_naval_observatorys_table_for_atlanta(date, rise, set_):
    almanac = Almanac.of(*ATLANTA, day_number(date))
    for found, printed in ((almanac.rise, rise), (almanac.set, set_)):
        assert abs(found[0] - pd.Timestamp(f"{date} {printed}-05:00").timestamp()) <= 35


@pytest.mark.parametrize(("place", "seconds"), [(ATLANTA, 15), ((-41.3, 174.8), 15), (TROMSO, 120)])
def test_the_sun_keeps_its_times_without_pyephem(place, seconds, monkeypatch):
    pytest.importorskip("ephem")
    days = day_number("2024-01-01") + np.arange(0, 366, 5)
    exact = Almanac.of(*place, days)
    monkeypatch.setitem(sys.modules, "ephem", None)
    for name, times in vars(Almanac.of(*place, days)).items():
        np.testing.assert_allclose(
            times, vars(exact)[name], rtol=0, atol=0 if name == "up_at_noon" else seconds
        )


def hours_of_audio(start, hours, folder="a", seed=0):
    """Every 30 s window of hour-long recordings, with its true time."""
    began = pd.date_range(start, periods=hours, freq="h")
    files = folder + "/" + began.strftime("%Y%m%d_%H%M%S") + ".WAV"
    table = pd.DataFrame({"file": files.repeat(120), "start": np.tile(np.arange(0, 3600, 30.0), hours)})
    table["end"], table["score"] = table["start"] + 30, np.random.default_rng(seed).random(len(table))
    time = began.repeat(120).tz_localize("UTC") + pd.to_timedelta(table["start"].to_numpy(), unit="s")
    return table, pd.DataFrame({"file": files, "duration": 3600}), time


@pytest.mark.parametrize("cut", [0, 0.9])
@pytest.mark.parametrize("out_of_core", [False, True])
def test_each_window_is_in_the_half_hour_in_which_it_starts(all_windows, on_disk, cut, out_of_core):
    if out_of_core:
        on_disk()
    table, recordings, time = hours_of_audio("2007-06-21 04:10", 23)
    options = {"recordings": recordings, "timezone": "America/New_York", "clock": "UTC"}
    scores = cd.read_scores(table[table["score"] >= cut], place=ATLANTA, **options)
    windows = all_windows(scores)
    assert windows[["file", "start"]].to_numpy().tolist() == table[["file", "start"]].to_numpy().tolist()
    assert np.array_equal(windows["score"], table["score"].where(table["score"] >= cut), equal_nan=True)
    blocks, almanac = scores.blocks.iloc[windows["block"]], Almanac.of(*ATLANTA, day_number("2007-06-21"))
    seconds = (time - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()
    since = seconds - almanac.rise[0]
    today = (since >= -6 * 3600) & (since < 17 * 3600)
    assert blocks["from_sunrise"][today].tolist() == (since[today] // 1800 / 2).tolist()
    assert ((blocks["sun"] == "up") == ((since >= 0) & (seconds < almanac.set[0]))).all()
    assert (
        pd.DatetimeIndex(blocks["time"])[~blocks.index.duplicated()] == time[~blocks.index.duplicated()]
    ).all()
    plain = cd.read_scores(table[table["score"] >= cut], **options)
    assert scores.fingerprint("target") == plain.fingerprint("target")
    assert scores.filter(from_sunrise=(-0.5, 4)).summary()["windows"].item() == 4.5 * 120
    assert scores.filter(from_sunset=range(-1, 1)).summary()["windows"].item() == 2 * 120


def test_a_duty_cycle_within_a_file_keeps_its_clock():
    time = pd.Timestamp("2007-06-21 10:00Z") + pd.to_timedelta(np.arange(12) * 300, unit="s")
    table = pd.DataFrame({"file": "a.x.wav", "start": np.arange(12) * 75.0, "time": time, "score": 0.5})
    scores = cd.read_scores(table, window=75, place=ATLANTA)
    assert scores.filter(sun="up").summary()["windows"].item() == 6  # sunrise is at 10:27


def test_polar_days_and_nights_have_a_sun_but_no_sunrise():
    parts = [hours_of_audio(start, 24)[0] for start in ("2023-03-21", "2023-06-21", "2023-12-21")]
    scores = cd.read_scores(pd.concat(parts), timezone="UTC", place=TROMSO)
    groups = group_blocks(scores.blocks, ["month", "sun"]).keys.astype(str).to_numpy().tolist()
    assert groups == [["2023-03", "down"], ["2023-03", "up"], ["2023-06", "up"], ["2023-12", "down"]]
    with pytest.raises(ValueError, match=r"48 recordings.*polar day or night, with no sunrise"):
        cd.draw(scores, 20, by="from_sunrise")
    assert scores.filter(from_sunrise=(-6, 18)).summary()["windows"].item() == 24 * 120


def test_a_night_is_not_split_at_midnight():
    scores = cd.read_scores(hours_of_audio("2023-04-01 20:00", 34)[0], timezone="UTC")
    groups = group_blocks(scores.blocks, "night")
    assert groups.keys["night"].dt.day.tolist() == [1, 2]
    assert np.bincount(groups.codes).tolist() == [16, 18]
    assert len(scores.filter(nights="2023-04-02").blocks) == 18


def test_a_column_of_ones_own_is_ones_night():
    scores = cd.read_scores(hours_of_audio("2023-04-01", 2)[0].assign(night="first"), timezone="UTC")
    assert group_blocks(scores.blocks, "night").keys["night"].tolist() == ["first"]


@pytest.mark.parametrize(
    "text",
    [
        "site,latitude,longitude\na,33.7667,-84.4167\nb,33.7667,-69.4167\n",
        "Places\nSite ID;Lat (dd);Long;notes\na;33,7667;-84,4167;x\nb;33,7667;-69,4167;\n",
        "Station,Latitude,Longitude\na,33°46'N,84°25'W\nb,N33 46.0,W69 25 00\n",
    ],
)
def test_each_site_has_its_own_sun(write, text):
    table = pd.concat([hours_of_audio("2007-06-21 09:00", 2, folder)[0] for folder in "ab"])
    scores = cd.read_scores(
        table, site="folder", timezone="UTC-5", clock="UTC", place=write("places.csv", text)
    )
    first = scores.filter(sun="up").blocks.groupby("site", observed=True)["time"].min()
    assert first.dt.strftime("%H:%M").tolist() == ["05:27", "04:27"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"place": (33.8, 84.4), "timezone": "America/New_York"}, "west and south are negative"),
        ({"place": (-124.4, 54.6), "timezone": "UTC"}, "latitude and then the longitude"),
        ({"place": ATLANTA}, "needs the recordings' times"),
        (
            {"place": pd.DataFrame({"site": ["a"], "lat": 6056000, "lon": 1}), "timezone": "UTC"},
            "from -90 to",
        ),
        ({"place": pd.DataFrame({"site": ["b"], "lat": 1, "lon": 1}), "timezone": "UTC"}, "no row for"),
        ({"timezone": "UTC"}, "place is not known"),
        ({"place": ATLANTA, "timezone": "UTC"}, "whole or half hours"),
    ],
)
def test_what_is_refused(options, message):
    hours = (0, 0.25) if "half" in message else (0, 1)
    with pytest.raises(ValueError, match=message):
        cd.read_scores(hours_of_audio("2007-06-21", 1)[0], site="folder", **options).filter(from_sunset=hours)


def test_a_saved_review_needs_no_scores_for_the_sun_and_keeps_its_tables(tmp_path):
    parts = [hours_of_audio("2007-06-21 00:00", 30, folder, seed) for seed, folder in enumerate("ab")]
    table, recordings = (pd.concat([part[at] for part in parts]) for at in (0, 1))
    table[table["score"] > 0.5].to_csv(tmp_path / "scores.csv", index=False)
    scores = cd.read_scores(
        tmp_path / "scores.csv",
        recordings=recordings.assign(note=[1, "x"] * 30).set_index("file"),
        site="folder",
        timezone="UTC-5",
        clock="UTC",
        place=pd.DataFrame({"site": ["a", "b"], "lat": ATLANTA[0], "lon": ATLANTA[1]}),
    ).filter(from_sunset=(-1, 11))
    clips = (review := cd.draw(scores, 80, by="from_sunset", rng=1)).clips()
    review.with_labels(clips.assign(label=clips["score"] > 0.9)).save(tmp_path / "owl")
    assert len(cd.draw_more(cd.load_review(tmp_path / "owl"), 5, rng=1).drawn) == 85
    (tmp_path / "scores.csv").unlink()
    fit = cd.estimate(cd.load_review(tmp_path / "owl"), by="from_sunset", rng=1)
    assert fit.tidy().query("term == 'density'")["from_sunset"].tolist() == list(range(-1, 11))
    history = cd.detection_history(cd.estimate(cd.load_review(tmp_path / "owl"), by=["site", "night"], rng=1))
    assert history["night"].dt.day.tolist() == [20, 21, 20, 21]
    assert history["windows"].sum() == scores.summary()["windows"].item()


def test_the_survey_file_keeps_the_place_and_the_hours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hours_of_audio("2007-06-21 06:00", 12)[0].to_csv("scores.csv", index=False)
    options = "--timezone UTC-5 --clock UTC --place 33.8 -84.4 "
    options += "--from-sunrise -0.5 1 --nights 2007-06-20 2007-06-21"
    for words in (f"scores scores.csv {options} --save survey.toml", "scores survey.toml"):
        assert "180 windows" in CliRunner().invoke(main, words.split()).output
