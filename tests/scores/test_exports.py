"""Made-up files in the layouts that these tools' source code writes."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import calldensity as cd
from calldensity.scores import reopen

CHIRPITY = """\
File,Detection start,Detection end,Common name,Latin name,Confidence,Label,Comment,Call count,File offset,\
Start (s),Latitude,Longitude,Place,Model
/n/a.wav,2023-10-18 23:59:57.250,2023-10-19 00:00:00.250,Redwing (call),Turdus iliacus,0.81,,,,00:00:06,6,\
52.9,0.9,"Fen, Norfolk",nocmig
/n/a.wav,2023-10-19 00:00:21.250,2023-10-19 00:00:24.250,Tawny Owl,Strix aluco,0.5,,,,00:00:30,30,\
52.9,0.9,"Fen, Norfolk",nocmig
"""

AI_REPORT = """\
organization,location,location_id,recording_date_time,recording_id,recording_length,version,\
species_common_name,scientific_name,species_code,confidence,detection_time,is_species_allowed_in_project
Lab,BOG-1,7,2023-06-01 05:00:00,11,180,Birdnet v2.1,Ovenbird,Seiurus aurocapilla,OVEN,0.91,6,t
Lab,BOG-1,7,2023-06-01 05:00:00,11,180,Hawkears v1.0.8,Ovenbird,Seiurus aurocapilla,OVEN,0.97,6,t
Lab,BOG-1,7,2023-06-01 05:00:00,11,180,Birdnet-Lite,Ovenbird,Seiurus aurocapilla,OVEN,0.4,9,t
Lab,FEN-2,8,2023-06-02 05:30:00,12,600,Hawkears v1.0.8,Sora,Porzana carolina,SORA,0.55,591,t
"""
RECORDING_REPORT = """\
organization,location,location_id,latitude,longitude,recording_date_time,recording_id,task_id,task_duration
Lab,BOG-1,7,55.1,-113.2,2023-06-01 05:00:00,11,1,60
Lab,BOG-1,7,55.1,-113.2,2023-06-01 05:00:00,11,2,180
Lab,FEN-2,8,55.2,-113.3,2023-06-02 05:30:00,12,3,180
"""
SILENT = "Lab,FEN-2,8,55.2,-113.3,2023-06-03 05:30:00,13,4,60\n"


def rows(scores, species):
    return pd.concat(scores.rows(species))[["file", "start", "end", "score"]].to_numpy().tolist()


def test_chirpity(write, durations):
    audio = durations({"n/a.wav": 60, "n/b.wav": 60})
    scores = cd.read_scores(write("c.csv", CHIRPITY), recordings=audio)
    assert scores.classifier == "Chirpity, model nocmig"
    assert scores.summary()["windows"].tolist() == [40, 40]
    assert rows(scores, "Turdus iliacus") == [["n/a.wav", 6, 9, 0.81]]
    for old, new, message in (
        ("0.81", "confirmed", "row 2: .*edited by hand"),
        ("00:00:24.250", "00:00:30.250", "without merging"),
        ('Norfolk",nocmig\n/', 'Norfolk",birdnet\n/', "different settings"),
    ):
        with pytest.raises(ValueError, match=message):
            cd.read_scores(write("c.csv", CHIRPITY.replace(old, new)), recordings=audio)
    with pytest.raises(ValueError, match="effort is unknown"):
        cd.draw(cd.read_scores(write("c.csv", CHIRPITY)), 5)


def test_wildtrax_is_as_long_as_the_recordings_and_not_their_tasks(write):
    folder = write("download/Lab_ai_report.csv", AI_REPORT).parent
    write("download/Lab_main_report.csv", "location,species_code,detection_time\nBOG-1,OVEN,6.2\n")
    report = write("download/Lab_recording_report.csv", RECORDING_REPORT)
    with pytest.raises(ValueError, match=r"Birdnet v2\.1: format='wildtrax-birdnet'"):
        cd.read_scores(folder, recordings=report)
    for name, start, score in (("birdnet", 6, 0.91), ("birdnet-lite", 9, 0.4), ("hawkears", 6, 0.97)):
        scores = cd.read_scores(folder, recordings=report, format=f"wildtrax-{name}", timezone="UTC-6")
        assert rows(scores, "OVEN") == [["BOG-1_20230601_050000", start, start + 3, score]]
        assert set(scores.summary()["windows"]) == {260}
    assert scores.classifier == "WildTrax, version Hawkears v1.0.8"
    assert scores.blocks["site"].tolist() == ["BOG-1", "FEN-2"]
    assert scores.blocks["time"].dt.strftime("%d %H:%M").tolist() == ["01 05:00", "02 05:30"]


def test_wildtrax_headings_may_be_written_as_words(write):
    report = write(
        "r.csv", RECORDING_REPORT.replace("location_id", "Location Id").replace("_date_", " Date ")
    )
    scores = cd.read_scores(write("ai.csv", AI_REPORT), recordings=report, format="wildtrax-hawkears")
    assert scores.blocks["site"].tolist() == ["BOG-1", "FEN-2"]


def test_wildtrax_recordings_with_no_row(write):
    report = pd.read_csv(write("r.csv", RECORDING_REPORT + SILENT), parse_dates=["recording_date_time"])
    with pytest.raises(ValueError, match="FEN-2_20230603_053000, have no recording_length"):
        cd.read_scores(write("ai.csv", AI_REPORT), recordings=report, format="wildtrax-hawkears")
    alike = write("ai.csv", AI_REPORT.replace(",180,", ",600,"))
    assert set(cd.read_scores(alike, recordings=report, format="wildtrax-hawkears").summary()["windows"]) == {
        600
    }
    report.loc[3, "task_duration"] = 900
    with pytest.raises(ValueError, match="have no recording_length"):
        cd.read_scores(alike, recordings=report, format="wildtrax-hawkears")


def test_a_plain_table_keeps_its_own_spelling_of_their_columns(write):
    path = write("s.csv", "file,start,end,score,Location,Place,Latitude\na.wav,0,3,0.5,bog,north,50\n")
    assert set(cd.read_scores(path, site="Location").blocks) >= {"Latitude", "Location", "Place", "site"}


def detections(times, **columns):
    table = pd.DataFrame({"UTC": [f"2023-01-05 {time}" for time in times], **columns})
    return table.assign(Id=table.index, UID=table.index + 1, UTCMilliseconds=0, ChannelBitmap=1)


WHISTLES = detections(
    ["10:00:03.250", "10:00:03.250", "10:00:09.900", "10:05:41.000"],
    startSample=0,
    amplitude=[90, 95, 91, 80],
)
AUDIO = pd.DataFrame({"file": [f"PAM_20230105_10{at:02}00_000.wav" for at in (0, 5, 10, 15)], "duration": 60})


def test_a_pamguard_database(tmp_path):
    scored = [json.dumps({"predictions": [pair], "class_id": [0, 1]}) for pair in ([0.9, 0.1], [0.2, 0.7])]
    runs = detections(
        [
            "10:00:00.000",
            "10:01:00.000",
            "10:05:00.000",
            "10:06:00.000",
            "10:10:00.000",
            "10:11:00.000",
            "10:15:00.000",
            "10:15:10.000",
        ],
        Status=["Start  ", "Stop  "] * 3 + ["Start  ", "Continue"],
        SystemType="Audio file folder",
        duration=0,
    )
    with closing(sqlite3.connect(path := tmp_path / "survey #1.sqlite3")) as database:
        WHISTLES.to_sql("Whistles", database, index=False)
        WHISTLES[:0].to_sql("Clicks", database, index=False)
        detections(["10:00:10.000", "10:00:15.000"], Predicition=scored).to_sql("Net_Predictions", database)
        runs.to_sql("Sound_Acquisition", database, index=False)
    scores = cd.read_scores(path, recordings=AUDIO, window=10)
    assert scores.species == ("Net class 1", "Net class 2", "Whistles")
    assert rows(scores, "Whistles") == [[AUDIO["file"][0], 0, 10, 2], [AUDIO["file"][1], 40, 50, 1]]
    assert rows(scores, "Net class 2") == [[AUDIO["file"][0], 10, 20, 0.7]]
    assert set(scores.summary()["windows"]) == {18}
    assert scores.left_out.to_numpy().tolist() == [[AUDIO["file"][3], "never analysed"]]
    assert reopen(scores.source, lambda old: old).fingerprint("Whistles") == scores.fingerprint("Whistles")


def test_a_pamguard_table_whose_recorder_kept_local_time(tmp_path):
    WHISTLES.to_csv(path := tmp_path / "Whistles.csv", index=False)
    audio = AUDIO.assign(file=AUDIO["file"].str.replace("_10", "_02"))
    scores = cd.read_scores(
        path, recordings=audio, window=10, timezone="UTC-8", columns={"score": "amplitude"}
    )
    assert [row[1:] for row in rows(scores, "Whistles")] == [[0, 10, 95], [40, 50, 80]]
    assert scores.summary()["windows"].item() == 24


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (WHISTLES, {"recordings": AUDIO}, "window=5"),
        (WHISTLES, {"window": 10}, "do not show the effort"),
        (WHISTLES, {"window": 10, "recordings": AUDIO[1:]}, "2 of PAMGuard's 3 detections lie in none"),
        (WHISTLES, {"window": 10, "recordings": AUDIO.assign(duration=600)}, "at the same time"),
        (WHISTLES.assign(UTC="2023-01-05 10:00"), {"window": 10, "recordings": AUDIO}, "without seconds"),
        (WHISTLES.assign(Prediction="null"), {"window": 10, "recordings": AUDIO}, "holds no scores"),
    ],
)
def test_what_pamguard_cannot_give(table, options, message):
    with pytest.raises(ValueError, match=message):
        cd.read_scores(table, **options)


def test_a_file_that_is_no_database(write):
    with pytest.raises(ValueError, match="not a PAMGuard database"):
        cd.read_scores(write("a.sqlite3", "text " * 100), recordings=AUDIO, window=10)
