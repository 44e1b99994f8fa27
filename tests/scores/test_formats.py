# ruff: noqa: E501
import csv
import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from calldensity.scores import Format, read_scores, register_format
from calldensity.scores.formats.rows import registry

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
RAVEN_ROW = "{n}\tSpectrogram 1\t1\t{a}\t{b}\t0\t15000\t"
TABLE = "r.BirdNET.selection.table.txt"

# Each layout holds the same three rows of r.wav: file name, header, row and format.
LAYOUTS = {
    "raven 2021": (TABLE, RAVEN + "Species Code\tCommon Name\tConfidence", RAVEN_ROW + "{code}\t{common}\t{p}", "birdnet-raven"),
    "raven 2023": (TABLE, RAVEN + "Begin File\tSpecies Code\tCommon Name\tConfidence", RAVEN_ROW + "r.wav\t{code}\t{common}\t{p}", "birdnet-raven"),
    "raven 1.0": (TABLE, RAVEN + "Begin Path\tFile Duration (s)\tSpecies Code\tCommon Name\tConfidence", RAVEN_ROW + "D:\\r.wav\t30\t{code}\t{common}\t{p}", "birdnet-raven"),
    "raven combined": ("BirdNET_SelectionTable.txt", RAVEN + "Common Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)", RAVEN_ROW.replace("{a}\t{b}", "10{a:02.0f}.0\t10{b:02.0f}.0") + "{common}\t{code}\t{p}\t/x/r.wav\t{a}", "birdnet-raven"),
    "raven 3": (TABLE, "Selection\tBegin Time (s)\tEnd Time (s)\tCommon Name\tScientific Name\tSpecies Code\tConfidence\tView\tFile Offset (s)\tBegin Path", "{n}\t{a}\t{b}\t{common}\t{latin}\t{code}\t{p}\tSpectrogram 1\t{a}\t/x/r.wav", "birdnet-raven"),
    "csv": ("r.BirdNET.results.csv", "Start (s),End (s),Scientific name,Common name,Confidence,File", "{a},{b},{latin},{common},{p},C:/x\\r.wav", "birdnet-csv"),
    "csv 2022": ("r.BirdNET.results.csv", "Start (s),End (s),Scientific name,;Common name,Confidence", "{a},{b},{latin},{common},{p}", "birdnet-csv"),
    "csv extras": ("all.csv", "Start (s),End (s),Scientific name,Common name,Confidence,File,lat,week,overlap", "{a},{b},{latin},{common},{p},r.wav,-1,12,0.0", "birdnet-csv"),
    "r": ("all.csv", "filepath,start,end,scientific_name,common_name,confidence,lat,lon,week,overlap,sensitivity,min_conf,species_list,model", "x/r.wav,{a},{b},{latin},{common},{p},-1,-1,4,0.0,1.0,0.1,None,M.tflite", "birdnet-r"),
    "birdnetR": ("r.csv", "start,end,scientific_name,common_name,confidence", "{a},{b},{latin},{common},{p}\n2{n},2{n},NA,NA,NA", "birdnet-r"),
    "kaleidoscope": ("k.csv", "INDIR,FOLDER,IN FILE,OFFSET,DURATION,scientific_name,common_name,confidence,lat,lon,week,overlap,sensitivity", "/x,y,r.wav,{a},3.0,{latin},{common},{p},-1,-1,-1,0.0,1.0", "birdnet-kaleidoscope"),
    "kaleidoscope 3": ("k.csv", "OFFSET,confidence,INDIR,FOLDER,IN FILE,DURATION,TOP1MATCH", "{a},{p},,,r.wav,3.0,{common}", "birdnet-kaleidoscope"),
    "audacity": ("r.BirdNET.results.txt", None, "{a}\t{b}\t{latin}, {common}\t{p}", "birdnet-audacity"),
    "audacity 3": ("r.BirdNET.results.txt", None, "{a}\t{b}\t{latin}_{common}\t{p}", "birdnet-audacity"),
    "library": ("p.csv", "input,start_time,end_time,species_name,confidence", '"/x/r.wav","00:00:{a:05.2f}","00:00:{b:05.2f}","{latin}_{common}",{p}', "birdnet-library"),
    "library seconds": ("p.csv", "file_path,start_time,end_time,species_name,confidence", "r.wav,{a},{b},{latin}_{common},{p}", "birdnet-library"),
    "chirp": ("p.csv", "filename, timestamp_s, label, logit", "r.wav,{a},{common},{p}", "perch-chirp"),
    "hoplite 0": ("p.csv", "idx,dataset_name,source_id,offset,label,logits", "{n},set,r.wav,{a},{common},{p}", "perch-hoplite"),
    "hoplite 1": ("p.csv", "idx,project,filename,window_start,window_end,label,logits", "{n},set,r.wav,{a},{b},{common},{p:e}", "perch-hoplite"),
    "hawkears labels": ("r_scores.txt", None, "{a}\t{b}\t{common};{p}", "hawkears-audacity"),
    "hawkears 1": ("HawkEars_labels.csv", "filename,start_time,end_time,class_name,class_code,score", "r.wav,{a},{b},{common},{code},{p}", "hawkears-csv"),
    "hawkears 2": ("scores.csv", "recording,name,start_time,end_time,score", "r,{common},{a},{b},{p}", "hawkears-csv"),
    "hawkears raven": ("r.HawkEars.selection.table.txt", RAVEN + "Common Name\teBird Code\tSpecies\tConfidence\tBegin File", RAVEN_ROW + "{common}\t{code}\t{code}\t{p}\tr.wav", "hawkears-raven"),
    "long": ("t.csv", "file,start,end,species,score,label", "r.wav,{a},{b},{common},{p},yes", "long"),
}  # fmt: skip
OWL = {"latin": "Strix varia", "common": "Barred Owl", "code": "brdowl"}
WREN = {"latin": "Thryomanes bewickii", "common": "Bewick's Wrén", "code": "bewwre"}


def layout_text(key):
    _, header, row, format = LAYOUTS[key]
    window = 5.0 if format.startswith("perch") else 3.0
    rows = [(1, 0.91, OWL), (1, 0.25, WREN), (3, 0.5, OWL)]
    lines = [
        row.format(n=n, a=k * window, b=(k + 1) * window, p=p, **names)
        for n, (k, p, names) in enumerate(rows, 1)
    ]
    return "\n".join([header] * bool(header) + lines) + "\n", window


def resavings(text, has_header):
    separator = "\t" if "\t" in text else ","
    rows = list(csv.reader(io.StringIO(text), delimiter=separator))

    def saved(rows, **options):
        csv.writer(out := io.StringIO(), **{"delimiter": separator, **options}).writerows(rows)
        return out.getvalue()

    commas = [[re.sub(r"^([\d:]+)\.([\de+-]+)$", r"\1,\2", cell) for cell in row] for row in rows]
    yield "\ufeff" + saved(rows).rstrip()
    yield saved([rows[0], [], *rows[:0:-1], [""] * len(rows[0])])
    yield saved(commas, delimiter=";")
    yield saved([["Owl survey"], [], *rows], quoting=csv.QUOTE_ALL)
    if has_header:
        yield saved(
            [["Owl survey"], [], [name.upper() for name in rows[0]], *rows[1:]], quoting=csv.QUOTE_ALL
        )
        yield saved([[*row, "", ""] for row in rows], delimiter="\t")


@pytest.mark.parametrize("key", LAYOUTS)
def test_each_layout_and_its_resavings(key, write, durations, all_windows):
    name, header, _, format = LAYOUTS[key]
    text, window = layout_text(key)
    recordings = durations({"r.wav": 30})
    scores = read_scores(write(name, text), recordings=recordings)
    assert format in repr(scores)
    assert (scores.window, scores.hop, scores.species) == (window, window, ("Barred Owl", "Bewick's Wrén"))
    assert not {"week", "lat", "label", "overlap"} & set(scores.blocks)
    windows = all_windows(scores, "barred owl")
    assert len(windows) == 30 / window
    listed = windows.dropna()[["file", "start", "end", "score"]].to_numpy().tolist()
    assert listed == [["r.wav", window, 2 * window, 0.91], ["r.wav", 3 * window, 4 * window, 0.5]]
    for variant in resavings(text, header):
        again = read_scores(write(name, variant), recordings=recordings)
        assert again.fingerprint("Barred Owl") == scores.fingerprint("Barred Owl"), variant
    with pytest.raises(ValueError, match="recordings="):
        read_scores(write(name, text)).require_effort("Barred Owl")


def test_other_names_of_a_species(write):
    scores = read_scores(write(TABLE, layout_text("raven 3")[0]))
    for name in ("STRIX VARIA", "brdowl", "Strix varia_Barred Owl"):
        assert scores.resolve_species(name) == "Barred Owl"
    with pytest.raises(ValueError, match=r"Did you mean 'Barred Owl'.*species=\['Bared Owl'\]"):
        scores.resolve_species("Bared Owl")


def test_a_table_saved_by_raven_has_a_row_for_each_view(write):
    header, *rows = layout_text("raven 2021")[0].splitlines()
    both = [one for row in rows for one in (row.replace("Spectrogram", "Waveform"), row)]
    assert read_scores(write(TABLE, "\n".join([header, *both]))).summary()["listed"].tolist() == [2, 1]


def test_combined_tables_that_cannot_be_traced_are_refused(write):
    with pytest.raises(ValueError, match="without naming them"):
        read_scores(write("BirdNET_AudacityLabels.txt", layout_text("audacity")[0]))
    with pytest.raises(ValueError, match="no File Offset"):
        read_scores(write("all.txt", layout_text("raven 2023")[0].replace("r.wav", "q.wav", 1)))


def test_a_station_log_is_explained(write):
    text = "Date;Time;Sci_Name;Com_Name;Confidence;Lat;Lon;Cutoff;Week;Sens;Overlap\n"
    with pytest.raises(ValueError, match="BirdNET-Pi"):
        read_scores(write("BirdDB.txt", text + "2023-05-01;06:00:00;Strix varia;Owl;0.8;1;1;0.7;18;1.25;0\n"))


def test_hawkears_rarities_belong_to_their_recording(write, durations):
    write("out/rarities/r_scores.txt", "0\t3\tKIRA;0.7\n")
    write("out/quiet_scores.txt", "")
    folder = write("out/r_scores.txt", "3\t6\tMAWR;0.9\n").parent
    scores = read_scores(folder, recordings=durations({"r.wav": 30, "quiet.wav": 30, "never.wav": 30}))
    assert scores.summary()[["species", "windows"]].to_numpy().tolist() == [["KIRA", 20], ["MAWR", 20]]


def test_opensoundscape_nan_is_unreadable_audio(whole_table, durations, tmp_path, all_windows):
    table = whole_table(window=2.0, hop=0.5).rename(
        columns={"start": "start_time", "end": "end_time", "score": "owl"}
    )
    table = table.assign(negative=-table["owl"], observer="me")
    table.loc[[3, *range(40, 60)], ["owl", "negative"]] = np.nan
    table.to_csv(tmp_path / "p.csv")
    recordings = durations({"a/1.wav": 11.5, "a/2.wav": 11.5, "b/1.wav": 11.5, "b/2.wav": 60})
    for source in (tmp_path / "p.csv", table.set_index(["file", "start_time", "end_time"])):
        scores = read_scores(source, recordings=recordings)
        assert (scores.species, scores.window, scores.hop) == (("negative", "owl"), 2, 0.5)
        assert all_windows(scores, "owl")["score"].tolist() == table["owl"].dropna().tolist()
        assert scores.left_out.to_numpy().tolist() == [
            ["b/1.wav", "unreadable"],
            ["b/2.wav", "never analysed"],
        ]
    with pytest.raises(ValueError, match="gaps"):
        read_scores(table[table["owl"] > 0.5]).require_effort("owl")
    table.loc[7, "owl"] = np.nan
    with pytest.raises(ValueError, match="row 7: owl has no score"):
        read_scores(table)


def test_every_container_gives_the_same_scores(whole_table, tmp_path):
    table = whole_table().assign(species="owl")
    table.to_parquet(tmp_path / "t.parquet")
    table.to_excel(tmp_path / "t.xlsx", startrow=2)
    (tmp_path / "t.tsv.gz").write_bytes(gzip.compress(table.to_csv(sep="\t", index=False).encode()))
    array = table.set_index(["file", "start", "species"])["score"].to_xarray()
    wide = table.drop(columns="species").rename(columns={"score": "owl"}).assign(wren=0.5)
    renamed = table.rename(columns={"score": "P", "file": "where"}).assign(score=1)
    same = [
        *(read_scores(tmp_path / name) for name in ("t.parquet", "t.xlsx", "t.tsv.gz", "*.parquet")),
        read_scores(array, window=3),
        read_scores(wide),
        read_scores(wide, columns={"score": ["owl"]}),
        read_scores(renamed, columns={"score": "p", "file": "where"}),
    ]
    with pytest.raises(ValueError, match="your name for one of ours, and 'P' is not"):
        read_scores(renamed, columns={"P": "score", "where": "file"})
    assert {scores.fingerprint("owl") for scores in same} == {read_scores(table).fingerprint("owl")}


def test_a_blank_among_bare_scores_cannot_move_the_later_windows(write):
    for row, text in ((5, "score\n0.1\n0.2\n\n0.9\n"), (3, 'score\n""\n0.2\n0.9\n')):
        with pytest.raises(ValueError, match=f"row {row}: the row above is empty"):
            read_scores(write("a.csv", text), window=3)
    for text in ("Owls\n\nscore\n0.1\n0.2\n0.9\n\n", "score\r\r\n0.1\r\r\n0.2\r\r\n0.9\r\r\n"):
        assert next(read_scores(write("a.csv", text), window=3).rows("target"))["start"].tolist() == [0, 3, 6]


def test_arrays_take_a_window_and_a_hop(tmp_path, all_windows):
    values = np.array([0.3, 0.1, 0.9], np.float32).reshape(1, 3, 1)
    np.save(tmp_path / "Scores-20230101.npy", values)
    for source in (values, tmp_path, xr.DataArray(values.ravel())):
        windows = all_windows(read_scores(source, window=3.92, hop=1))
        assert windows[["start", "end"]].to_numpy().tolist() == [[0, 3.92], [1, 4.92], [2, 5.92]]
        assert windows["score"].tolist() == values.ravel().tolist()
    with pytest.raises(ValueError, match="not one run"):
        read_scores(np.zeros((2, 3)))


def test_a_folder_of_two_formats_asks_which(write):
    write("out/notes.txt", "rainy")
    write(f"out/{TABLE}", layout_text("raven 2021")[0])
    folder = write("out/r.BirdNET.results.csv", layout_text("csv")[0]).parent
    with pytest.raises(ValueError, match="birdnet-csv, birdnet-raven"):
        read_scores(folder)
    assert read_scores(folder, format="birdnet-csv").summary()["listed"].sum() == 3
    with pytest.raises(ValueError, match="not in the format perch-chirp"):
        read_scores(folder, format="perch-chirp")


def test_a_plug_in_takes_the_same_route(write, request):
    request.addfinalizer(registry.cache_clear)

    def convert(chunk):
        return chunk.table[["file"]].assign(start=chunk.numbers("ms") / 1000, score=chunk.table["snr"])

    register_format(Format("clicks", (("file", "ms", "snr"),), convert, listing="cut", window=0.5))
    scores = read_scores(write("c.csv", "File,MS,SNR\na.wav,1500,12\n"))
    assert next(scores.rows("target")).to_numpy().tolist() == [[0, "a.wav", 1.5, 2.0, 12.0]]
    with pytest.raises(ValueError, match="clicks files leave out"):
        scores.require_effort("target")


@pytest.mark.parametrize("pattern", ["*combined.csv", "*.results.csv", "*.results.txt", "*.table.txt"])
def test_real_samples_keep_every_row(real_data, pattern):
    (path,) = (real_data / "formats").glob(pattern)
    bare = pattern == "*.results.txt"
    raw = pd.read_csv(path, sep="\t" if path.suffix == ".txt" else ",", header=None if bare else 0)
    expected = raw[3] if bare else raw.rename(columns=str.lower)["confidence"]
    scores = read_scores(path)
    rows = pd.concat(chunk for species in scores.species for chunk in scores.rows(species))
    assert sorted(rows["score"]) == pytest.approx(sorted(expected))
    assert (scores.window, scores.hop, rows["file"].nunique()) == (3, 3, 1)


def test_a_partitioned_dataset_keeps_its_folder_columns(whole_table, tmp_path):
    one = whole_table(["1.wav", "2.wav"]).assign(site=["Dry bog"] * 20 + ["Hill"] * 20)
    table = pd.concat([one.assign(species="owl"), one.assign(species="wren", score=0.5)])
    table.to_parquet(tmp_path, partition_cols=["species", "site"])
    scores, plain = read_scores(tmp_path), read_scores(table)
    pd.testing.assert_frame_equal(scores.blocks, plain.blocks)
    assert scores.fingerprint("wren") == plain.fingerprint("wren")
