import gzip

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calldensity.scores import read_scores

HEAD = "file,start,end,species,score\na.wav,0,3,owl,0.5\na.wav,3,6,owl,0.5\na.wav,6,9,owl,0.5\n"
CSV = "Start (s),End (s),Scientific name,Common name,Confidence,File\n"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.wav,9,12", "row 6: 3 cells.*cut off"),
        ("a,b.wav,9,12,owl,0.5", "row 6: 6 cells.*quotation"),
        ('"a.wav,9,12,owl,0.5', "row 6"),
        ("a.wav,9,12,owl,high", "row 6: score is 'high'"),
        ("a.wav,9,12,owl,inf", "row 6: the score is 'inf'"),
        ("a.wav,9,12,owl,", "row 6: the score is missing"),
        ("a.wav,9,8,owl,0.5", "row 6: end is '8', which is not after"),
        ("a.wav,-3,0,owl,0.5", "row 6: start is '-3'"),
        ("a.wav,1e15,2e15,owl,0.5", "row 6: start is '1e15'"),
        ("a.wav,9,1e15,owl,0.5", "row 6: end is '1e15'; the limit"),
        (",9,12,owl,0.5", "row 6: the file is blank"),
        ("a.wav,9,12,,0.5", "row 6: the species is blank"),
        ("a.wav,3,6,owl,0.7", "rows 3 and 6: the window at 3 s is listed twice"),
        ("a.wav,9,18,owl,0.5", "row 6: a row of 9 s, where windows are 3 s"),
        ("b.wav,0,2,owl,0.5\nb.wav,2,4,owl,0.5", "row 6: a row of 2 s"),
    ],
)
def test_a_bad_row_is_named(write, row, message):
    with pytest.raises(ValueError, match=f"t.csv, {message}"):
        read_scores(write("t.csv", f"{HEAD}\n{row}\n"))


def test_rows_are_named_among_many_files_and_across_pieces(write, on_disk):
    on_disk()
    for at in range(5):
        rows = [
            f"{3 * k},{3 * k + 3},S,Owl,{'x' if (at, k) == (3, 400) else 0.5},{at}.wav\n" for k in range(500)
        ]
        path = write(f"out/{at}.BirdNET.results.csv", CSV + "".join(rows))
    with pytest.raises(ValueError, match=r"3\.BirdNET\.results\.csv, row 402: score is 'x'"):
        read_scores(path.parent)


def test_a_repeat_far_from_its_twin_is_found_out_of_core(whole_table, on_disk):
    on_disk()
    table = whole_table([f"{at}.wav" for at in range(30)])
    with pytest.raises(ValueError, match="rows 5 and 600"):
        read_scores(pd.concat([table, table.iloc[[5]]]))


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        ("file,duration\na.wav,1e15\n", "row 2: the duration is '1e15'"),
        ("file,duration\na.wav,60\nb.wav,\n", "row 3: the duration is ''"),
        ("file,duration\na.wav,60\na.wav,60\n", "rows 2 and 3: a file is listed more than once"),
        ("file,duration\na.wav,60\nTotal,60\n", "row 3: a total"),
        ('file,duration\na.wav,"60,5"\nb.wav,3.600\n', "row 3: duration is '3.600'"),
        ("file,duration\nb.wav,60\n", "not among the recordings, such as 'a.wav'"),
        ("file,duration\na.wav,1\n", "rows 3 and 4: .* lasts 1 s"),
        ("file,duration,time\na.wav,60,01/02/2023 06:00\n", "day_first=True"),
        ("file,size\na.wav,60\nb.wav,60\n", "no duration column"),
    ],
)
def test_bad_recordings(write, recordings, message):
    with pytest.raises(ValueError, match=message):
        read_scores(write("t.csv", HEAD), recordings=write("r.csv", recordings))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window=0"),
        ({"window": 5}, "where windows are 5 s"),
        ({"hop": float("nan")}, "hop=nan"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"columns": {"score": "p"}}, "no column 'p'"),
        ({"columns": {"quality": "p"}}, "not one of ours"),
        ({"format": "wav"}, "Choose from"),
        ({"site": "folder"}, "finds no site in 'a.wav'"),
        ({"site": "(("}, "not a valid pattern"),
        ({"site": "plot"}, "no column or table"),
    ],
)
def test_bad_options(write, options, message):
    with pytest.raises(ValueError, match=message):
        read_scores(write("t.csv", HEAD), **options)


def test_merged_rows_and_mixed_settings_say_how_to_rerun(write):
    with pytest.raises(ValueError, match="--merge_consecutive 1"):
        read_scores(write("m.csv", CSV + "0,6,S,Owl,0.5,a\n9,15,S,Owl,0.5,a\n18,21,S,Owl,0.5,a\n"))
    with pytest.raises(ValueError, match="a row of 9 s, where windows are 3 s"):
        read_scores(write("m.csv", CSV + "0,9,S,Owl,0.5,a\n"))
    with pytest.raises(ValueError, match="--seg"):
        read_scores(write("a_scores.txt", "1.25\t4.5\tMAWR;0.9\n7\t8.75\tMAWR;0.8\n"))
    with pytest.raises(ValueError, match=r"sensitivity is 1.0 in .*row 2, but 1.25 in .*row 3"):
        read_scores(write("s.csv", CSV.strip() + ",sensitivity\n0,3,S,Owl,0.5,a,1\n0,3,S,Owl,0.5,b,1.25\n"))
    for run, overlap in (("a", 0), ("b", 1.5)):
        write(
            f"out/{run}/BirdNET_analysis_params.csv",
            f"Sample rate,Segment overlap,Audio speed\n48000,{overlap},1\n",
        )
        path = write(f"out/{run}/x.BirdNET.results.csv", CSV + f"0,3,S,Owl,0.5,{run}/x.wav\n")
    with pytest.raises(ValueError, match="different settings: overlap"):
        read_scores(path.parents[1])


def test_damaged_and_wrong_files(write, tmp_path, whole_table):
    whole_table().to_parquet(tmp_path / "t.parquet")
    cases = {
        "cut.parquet": ((tmp_path / "t.parquet").read_bytes()[:-50], "cut off"),
        "cut.csv.gz": (gzip.compress(HEAD.encode() * 50)[:-20], "cut off"),
        "latin.csv": ((HEAD + "é").encode("cp1252"), "not UTF-8"),
        "empty.csv": (b"", "empty"),
        "other.csv": (b"file,start,end,p\na,0,3,0.5\n", "no score column.*columns are: p"),
        "text.npy": (b"hello", "text.npy"),
    }
    for name, (content, message) in cases.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=message):
            read_scores(tmp_path / name)
    write("out/a.BirdNET.results.csv", CSV + "0,3,S,Owl,0.5,a\n")
    with pytest.raises(ValueError, match=r"b\.BirdNET\.results\.csv is empty, cut off"):
        read_scores(write("out/b.BirdNET.results.csv", CSV[:14]).parent)
    with pytest.raises(FileNotFoundError):
        read_scores(tmp_path / "nowhere")


def test_a_covariate_for_each_row_hits_the_limit(whole_table, monkeypatch):
    monkeypatch.setattr("calldensity.scores.formats.ingest.MAX_BLOCKS", 50)
    table = whole_table().assign(noise=range(60), habitat="bog")
    with pytest.raises(ValueError, match="covariates="):
        read_scores(table)
    assert list(read_scores(table, covariates=["habitat"]).blocks) == ["file", "habitat"]


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_BLOCKS", "2 recordings"), ("MAX_RECORDING_ROWS", "2 scores")]
)
def test_too_many_recordings_or_rows(whole_table, monkeypatch, limit, message):
    monkeypatch.setattr(f"calldensity.scores.formats.ingest.{limit}", 2)
    with pytest.raises(ValueError, match=f"more than {message}"):
        read_scores(whole_table())


def test_odd_names_stay_text(whole_table):
    name = '=x\'); DROP TABLE "é" <b>{}'
    scores = read_scores(whole_table([name]).assign(species=name))
    assert scores.top(name, [0], 1)["file"].tolist() == [name]
    assert name in repr(scores)
    assert "<b>{}" not in scores._repr_html_()


@settings(max_examples=80)
@given(st.integers(0, len(HEAD)), st.integers(0, 12), st.text(',;"\n\t-.e0x\\', max_size=3))
def test_any_damage_gives_scores_or_a_message(tmp_path_factory, at, lost, noise):
    path = tmp_path_factory.mktemp("damage") / "t.csv"
    path.write_text(HEAD[:at] + noise + HEAD[at + lost :])
    try:
        outcome = repr(read_scores(path))
    except ValueError as error:
        outcome = str(error) if type(error).__module__.startswith(("builtins", "calldensity")) else ""
    assert outcome.startswith(("Scores of", str(path), "The scores", "There are no rows")), outcome


def test_starts_are_never_invented(whole_table, durations):
    table = whole_table()
    with pytest.raises(ValueError, match="'start': 'offset'"):
        read_scores(table[["start", "score"]].rename(columns={"start": "Offset"}))
    with pytest.raises(ValueError, match="several rows for a file, has no start"):
        read_scores(table[["file", "score"]])
    with pytest.raises(ValueError, match="no start column to place them"):
        read_scores(
            table[["file", "score"]][5:], window=3, recordings=durations(dict.fromkeys(table["file"], 60))
        )


def test_a_label_file_with_a_bad_first_row_is_not_taken_for_a_table(write):
    with pytest.raises(ValueError, match="row 1: score is 'none yet'"):
        read_scores(write("a.BirdNET.results.txt", "0\t3.0\tS, Owl\tnone yet\n3.0\t6.0\tS, Owl\t0.5\n"))
    with pytest.raises(ValueError, match="row 1: start is 'x'"):
        read_scores(write("a.BirdNET.results.txt", "x\t3.0\tS, Owl\t0.5\n3.0\t6.0\tS, Owl\t0.5\n"))


def test_a_silent_result_must_match_a_recording_too(write, durations):
    write("out/A/a.BirdNET.results.csv", CSV + "0,3,S,Owl,0.5,A/a.wav\n")
    folder = write("out/A/lost.BirdNET.results.csv", CSV).parents[1]
    with pytest.raises(ValueError, match="such as 'A/lost'"):
        read_scores(folder, recordings=durations({"A/a.wav": 30, "A/b.wav": 30}))


def test_one_species_in_two_spellings(write):
    assert read_scores(
        write("t.csv", HEAD.replace("owl", "Barn\xa0owl", 1).replace(",owl", ",Barn owl"))
    ).species == ("Barn owl",)
    with pytest.raises(ValueError, match="both 'Owl' and 'owl'"):
        read_scores(write("t.csv", HEAD.replace("owl", "Owl", 1)))


def test_a_column_of_embeddings_is_no_covariate(whole_table):
    with pytest.raises(ValueError, match="'embedding' holds lists"):
        read_scores(whole_table().assign(embedding=[[0.1, 0.2]] * 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file;start;end;score\na;3;6;0,5\na;1.203;1.206;0,25\n", "row 3: start is '1.203', beside decimal"),
        ("file,start_time,end_time,owl,wren\na,0,3,0.5,(1.5)\na,3,6,0.5,0.25-\n", r"wren is '\(1.5\)'"),
    ],
)
def test_a_spreadsheet_s_number_formats_are_not_misread(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_scores(write("t.csv", text))


def test_three_decimals_and_a_padded_name_are_what_they_seem(write):
    scores = read_scores(write("t.csv", "file;start;end;species;score\na;1.203;4.203;owl\0;0.5\n"))
    assert next(scores.rows("owl"))["start"].tolist() == [1.203]
