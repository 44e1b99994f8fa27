"""Headings and names as people and other tools write them, tables of events, and the terminal's questions."""

import sqlite3
import tomllib
from contextlib import closing

import pandas as pd
import pytest
from click.testing import CliRunner, _NamedTextIOWrapper

import calldensity as cd
from calldensity.advice import QuestionsError
from calldensity.cli.main import main

AUDIO = pd.DataFrame({"file": ["a.wav", "b.wav"], "duration": 60})
ROWS = "a.wav,12,15,Owl,0.8\nb.wav,45,48,Owl,0.4\n"
FOUND = [["a.wav", 12, 0.8], ["b.wav", 45, 0.4]]
RAVEN = "Selection\tBegin Time (s)\tEnd Time (s)\t{}\tBegin Path\tFile Offset (s)\n"
RAVEN += "1\t12\t15\t{}\ta.wav\t12\n2\t105\t108\t{}\tb.wav\t45\n"


def rows(scores, species=None):
    return (
        pd.concat(scores.rows(species or scores.species[0]))[["file", "start", "score"]].to_numpy().tolist()
    )


def windows(scores):
    return scores.summary()["windows"].iloc[0]


@pytest.mark.parametrize(
    "header",
    [
        "File Name,Start Time (s),End Time (s),Common Name,Conf",
        "audio_path,onset,stop,CommonName,Detection score",
        "Recording,start_s,end_s,common_name,confidence",
        "File.path,Begin..sec.,End..sec.,species,Probability",
    ],
)
def test_the_scores_headings(write, header):
    assert rows(cd.read_scores(write("s.csv", f"{header}\n{ROWS}"), recordings=AUDIO), "Owl") == FOUND


@pytest.mark.parametrize(
    ("header", "length"),
    [("Filename,Duration (s)", 60), ("path,length_min", 1), ("Recording,file duration [ms]", 60000)],
)
def test_the_recordings_headings_and_units(write, header, length):
    audio = write("r.csv", f"{header}\na.wav,{length}\nb.wav,{length}\n")
    assert (
        windows(cd.read_scores(write("s.csv", f"file,start,end,species,score\n{ROWS}"), recordings=audio))
        == 40
    )


def test_strange_headings_in_both_tables_read_at_the_second_try(write):
    text = "wav_id,start_ms,end_ms,class,p\na.wav,12000,15000,Owl,0.8\nb.wav,45000,48000,Jay,0.4\n"
    table, audio = write("s.csv", text), write("r.csv", "wav_id,seconds\na.wav,60\nb.wav,60\n")
    with pytest.raises(QuestionsError) as refusal:
        cd.read_scores(table, recordings=audio)
    scores = cd.read_scores(table, **refusal.value.paste.options)
    assert (rows(scores, "Jay"), windows(scores)) == (FOUND[1:], 40)


def test_what_is_wrong_with_a_sheet_does_not_hide_the_scores_faults(write):
    table = write("s.csv", "file,start,end,p\nbog/S_20230501_040000.wav,3,6,0.5\n")
    sheet = pd.DataFrame({"Name": ["bog"], "Out": "01/05/2023", "Date retrieved": "02/05/2023"})
    with pytest.raises(QuestionsError, match=r"(?s)no site.*no first day.*no schedule.*no score"):
        cd.read_scores(table, recordings=sheet)
    columns = {"score": "p", "recording site": "Name", "first day": "Out"}
    options = {"recordings": sheet, "columns": columns, "schedule": "1 min at 04:00"}
    assert windows(cd.read_scores(table, day_first=True, **options)) == 40


@pytest.mark.parametrize(
    "column",
    [
        {"Period": ["early"]},
        {"Hours": [96]},
        {"Program": ["Owls"]},
        {"Cycle": ["A"]},
        {"Period": ["2023-2024"]},
        {"Path": ["E:/bog"]},
    ],
)
def test_a_sheet_s_other_columns_stay_out_of_its_schedule(column):
    table = pd.DataFrame({"file": ["0042_20230501_040000.wav"], "start": 3, "end": 6, "score": 0.5})
    sheet = {
        "Station": "bog",
        "Serial": 42,
        "Date and time set out": "2023-05-01",
        "Recovery date": "2023-05-02",
    }
    scores = cd.read_scores(table, recordings=pd.DataFrame(sheet | column | {"Schedule": "1 min at 04:00"}))
    assert (windows(scores), next(iter(column)) in scores.blocks) == (40, True)


def test_columns_are_taken_from_a_raven_table(write):
    own = write(
        "a.txt", RAVEN.format("Common Name\tConfidence\tMine\tp", "Jay\t0.1\tOwl\t0.8", "Jay\t0.2\tOwl\t0.4")
    )
    columns = {"species": "Mine", "score": "p", "start": "Begin Time (s)"}
    assert rows(cd.read_scores(own, recordings=AUDIO, columns=columns), "Owl") == FOUND
    other = write("b.txt", RAVEN.format("Tags\tLevel", "Owl\t0.8", "Owl\t0.4"))
    assert (
        rows(cd.read_scores(other, recordings=AUDIO, columns={"species": "Tags", "score": "Level"}), "Owl")
        == FOUND
    )


@pytest.mark.parametrize(
    "ending", [".BirdNET.selection.table.txt", ".wav.csv", ".Table.1.selections.txt", "_HawkEars.txt"]
)
def test_a_result_file_stands_for_its_recording(write, ending):
    table = write("s.csv", "file,start,end,species,score\n" + ROWS.replace(".wav", ending))
    assert rows(cd.read_scores(table, recordings=AUDIO)) == FOUND


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("IN FILE*,OFFSET,DURATION,AUTO ID*,Fc,MARGIN\na.wav,0,4.5,NYCNOC,21.5,0.3\n", "Kaleidoscope"),
        ("id,det_prob,start_time,end_time,class,class_prob\n0,0.6,0.1,0.11,Myotis,0.5\n", "BatDetect2"),
        ("UID,UTC,Duration,f1,f2\n1,2023-01-05 10:00:04.250,2.5,90,800\n", "a person drew"),
        ("file,start,end,low_freq,high_freq\na.wav,0,3,90.5,800.5\n", "no score column"),
    ],
)
def test_tables_of_events_are_refused_by_name(write, text, name):
    with pytest.raises(ValueError, match=name):
        cd.read_scores(write("t.csv", text))


def test_pamguard_s_times(tmp_path):
    def table(*times, **columns):
        return pd.DataFrame(
            {"UID": range(len(times)), "UTC": [f"2023-01-05 {one}" for one in times], **columns}
        )

    runs = table("10:00:00", "23:00:00", "10:01:01", Status=["Start", "NextFile  ", "Stop"], SystemType="x")
    with closing(sqlite3.connect(path := tmp_path / "s.sqlite3")) as database:
        table("10:00:10.200", ClickNo=4).to_sql("Clicks", database)
        table("10:00:30.000", Duration=2, f1=5, f2=9).to_sql("Marks", database)
        runs.to_sql("Sound_Acquisition", database)
    audio = pd.DataFrame({"file": [f"P_20230105_{hour}0000_600.wav" for hour in (10, 12)], "duration": 60})
    scores = cd.read_scores(path, recordings=audio, window=5)
    assert (scores.species, windows(scores), rows(scores)) == (("Clicks",), 12, [[audio["file"][0], 5, 1]])
    options = {"recordings": audio, "window": 5, "timezone": "UTC+2"}
    with pytest.raises(QuestionsError, match="clock='UTC'"):
        cd.read_scores(table("10:00:10.200", ClickNo=4), **options)
    assert (
        rows(cd.read_scores(table("10:00:10.200", ClickNo=4), clock="UTC+2", **options))[0][0]
        == audio["file"][1]
    )


def test_a_date_beside_a_time_of_day(write):
    table = write("s.csv", "file,start,end,score,Date,Time\na.wav,0,3,0.8,18/05/2023,06:30:00\n")
    assert str(cd.read_scores(table, timezone="UTC").blocks["time"][0]) == "2023-05-18 06:30:00+00:00"


def test_a_windows_code_page_beside_utf_8(write, tmp_path):
    table = write("s.csv", "file,start,end,species,score\nré.wav,3,6,Mésange,0.5\n")
    (audio := tmp_path / "r.csv").write_bytes("file;duration;site\nré.wav;60;Forêt\n".encode("cp1252"))
    with pytest.raises(QuestionsError, match="encoding='cp1252'"):
        cd.read_scores(table, recordings=audio)
    scores = cd.read_scores(table, recordings=audio, encoding="cp1252")
    assert (scores.species, scores.blocks["site"][0]) == (("Mésange",), "Forêt")


def test_a_terminal_asks_and_keeps_the_answers(write, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_NamedTextIOWrapper, "isatty", lambda _: True, raising=False)
    write("my scores.csv", "file,start,end,class,level\n" + ROWS.replace("Owl", "Jay", 1))
    AUDIO.to_csv("audio.csv", index=False)
    result = CliRunner().invoke(main, ["scores", "my scores.csv"], input="1\nlevel\n1\n1\naudio.csv\n")
    assert "calldensity draw survey.toml" in result.output, result.output
    survey = tomllib.loads((tmp_path / "survey.toml").read_text("utf-8"))
    assert (survey["column"], survey["recordings"]) == (["score=level", "species=class"], "audio.csv")
    again = CliRunner().invoke(main, ["scores", "survey.toml"])
    assert (again.exit_code, "40 windows" in again.output) == (0, True)
