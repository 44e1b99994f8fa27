import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calldensity as cd
from calldensity.annotations import match_recordings, overlaps
from calldensity.simulations import annotated, hawaii, powdermill, read_annotations, read_world, simulate

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)"


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(line.replace("|", "\t") for line in lines) + "\n")
    return path


def table_of(*files, windows=4, **columns):
    start = np.tile(np.arange(windows) * 5.0, len(files))
    score = np.linspace(0.05, 0.95, len(start))
    return pd.DataFrame(
        {"file": np.repeat(files, windows), "start": start, "end": start + 5, "score": score, **columns}
    )


def calls(*rows):
    return read_annotations(pd.DataFrame(rows, columns=["file", "start", "end", "species"]))


def called(world):
    return world.windows.query("label")[["file", "start"]].to_numpy().tolist()


@given(st.lists(st.tuples(st.sampled_from("abz"), st.integers(0, 40), st.integers(1, 25)), max_size=8))
def test_overlap_agrees_with_comparing_every_pair(rows):
    windows = pd.DataFrame(
        [(f, s, s + 6) for f in "ba" for s in range(0, 36, 3)], columns=["file", "start", "end"]
    )
    table = pd.DataFrame([(f, s, s + length) for f, s, length in rows], columns=list(windows))
    expected = [
        any(f == w.file and s < w.end and s + n > w.start for f, s, n in rows) for w in windows.itertuples()
    ]
    assert overlaps(windows, table).tolist() == expected


def test_raven_views_count_once_and_an_empty_table_is_a_silent_recording(tmp_path):
    rows = ["1|Waveform 1|1|4.5|5.5|", "1|Spectrogram 1|1|4.5|5.5|Owl", "2|Spectrogram 1|1|16|17|jay"]
    write(tmp_path / "a.Table.1.selections.txt", f"{RAVEN}|Annotation", *rows)
    write(tmp_path / "b.Table.1.selections.txt", RAVEN)
    write(tmp_path / "README.txt", "Spring survey")
    annotations = read_annotations(tmp_path)
    assert (len(annotations), annotations.species) == (2, ("Owl", "jay"))
    world = annotated(cd.read_scores(table_of("audio/a.WAV", "audio/b.WAV", species="owl")), annotations)
    assert len(world.windows) == 8
    assert called(world) == [["audio/a.WAV", 0], ["audio/a.WAV", 5]]


def test_multi_file_table_is_placed_by_offset_and_a_call_may_cross_files(tmp_path):
    path = write(
        tmp_path / "night.txt",
        f"{RAVEN}|Begin Path|File Offset (s)|Species",
        r"1|Spectrogram 1|1|19.5|20.4|D:\x\a.wav|19.500|owl",
        r"2|Spectrogram 1|1|31.0004|32|D:\x\b.wav|11.000|owl",
    )
    world = annotated(cd.read_scores(table_of("a.wav", "b.wav")), read_annotations(path))
    assert called(world) == [["a.wav", 15], ["b.wav", 0], ["b.wav", 10]]


def test_a_csv_reads_the_same_however_it_was_saved(tmp_path):
    clean = write(tmp_path / "clean.csv", "file,start,end,species", "a.wav,1.5,2.25,owl")
    saved = write(
        tmp_path / "saved.csv", "Owls", "FILENAME;Start Time (s);End Time (s);Tag", "", "a.wav;1,5;2,25; owl"
    )
    pd.testing.assert_frame_equal(
        read_annotations(saved, columns={"species": "tag"}).calls, read_annotations(clean).calls
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["file,start,end", "a,3,2"], "row 2: the end is before the start"),
        (["file,start,end", "a,1,2", "a,,2"], "row 3: start must be a number"),
        (["file,start,end", "a,0:01,2"], "start is '0:01'"),
        (["file,start,end", ",1,2"], "the file is blank"),
        ([f"{RAVEN}|File Offset (s)", "1|S|1|1|2|1", "2|S|1|21|22|1"], "row 3: the offset is into another"),
        (["file,start,until", "a,1,2"], "no end column"),
        ([f"{RAVEN}|Begin File", "1|Spectrogram 1|1|1|2|a", "2|Spectrogram 1|1|21|22|b"], "File Offset"),
    ],
)
def test_bad_annotations_are_named(tmp_path, lines, message):
    with pytest.raises(ValueError, match=message):
        read_annotations(write(tmp_path / "calls.txt", *lines))


def test_recordings_without_annotations_are_never_guessed_at():
    scores, annotations = cd.read_scores(table_of("a.wav", "b.wav")), calls(("a", 1, 2, "owl"))
    with pytest.raises(ValueError, match=r"no annotations, such as 'b\.wav'"):
        annotated(scores, annotations)
    assert annotated(scores, annotations, unannotated="silent").density == 1 / 8
    assert annotated(scores, annotations, unannotated="skip").density == 1 / 4


def test_species_must_be_named_as_the_annotations_do():
    scores = cd.read_scores(table_of("a.wav", species="Barred Owl"))
    annotations = calls(("a", 1, 2, "BADO song"), ("a", 6, 7, "BADO call"), ("a", 11, 12, "BLJA"))
    with pytest.raises(ValueError, match="BADO call, BADO song, BLJA"):
        annotated(scores, annotations)
    assert annotated(scores, annotations, labels=["bado song", "bado call"]).density == 0.5
    with pytest.raises(ValueError, match="name no species"):
        annotated(scores, calls(("a", 1, 2, "Barred Owl"), ("a", 6, 7, "")))
    assert annotated(scores, calls(("a", 6, 7, "")), labels="all").density == 0.25


def test_spellings_of_one_name_count_together():
    scores = cd.read_scores(table_of("for\u00eat.wav", species="\u00c9meu"))
    rows = [("fore\u0302t", 1, 2, "E\u0301meu"), ("fore\u0302t", 6, 7, "\u00c9MEU.")]
    assert annotated(scores, calls(*rows)).density == 0.5


def test_times_past_the_recording_are_refused():
    with pytest.raises(ValueError, match="at 301 s in a"):
        annotated(cd.read_scores(table_of("a.wav")), calls(("a", 301, 302, "owl")))


def test_repeated_names_are_told_apart_by_folder():
    scored = ["audio/north/1.wav", "audio/south/1.wav", "audio/north/2.wav"]
    assert match_recordings(["south/1", "north/1", "south/2"], scored) == {
        "south/1": scored[1],
        "north/1": scored[0],
    }
    with pytest.raises(ValueError, match="share the name"):
        match_recordings(["1"], scored)
    assert match_recordings(["west/2"], scored) == {}


@pytest.mark.parametrize("cut", [0, 0.6])
def test_cut_scores_and_local_hours_reach_the_truth(cut):
    files = ["x_20230501_055950.wav", "x_20230502_055950.wav"]
    recordings = pd.DataFrame({"file": files, "duration": 20})
    scores = cd.read_scores(
        table_of(*files).query("score > @cut"), recordings=recordings, timezone="America/Vancouver"
    )
    world = annotated(
        scores, calls((files[0], 1, 2, "owl"), (files[1], 9, 16, "owl"), (files[0], 6, 7, "owl"))
    )
    assert world.truth("hour").to_numpy().tolist() == [[5, 4, 0.75], [6, 4, 0.5]]
    everything_heard = simulate(world, clips=8, by="hour", trials=1, rng=0).trials
    assert everything_heard["estimate"].tolist() == [0.75, 0.5]


def test_a_labelled_table_is_a_world(tmp_path):
    path = write(
        tmp_path / "w.csv", "Species;Score;Label", "owl;0,9;Yes", "owl;0,2;0", "owl;;TRUE", "jay;0,5;"
    )
    world = read_world(path, "OWL")
    assert (world.name, world.label.tolist(), world.auc) == ("owl", [True, False, True], 0.5)
    with pytest.raises(ValueError, match="jay, owl"):
        read_world(path)
    with pytest.raises(ValueError, match="row 5: the label is ''"):
        read_world(path, "jay")


def test_a_data_set_says_when_its_scores_are_synthetic(tmp_path):
    name = "Recording_1_Segment_01"
    write(tmp_path / f"{name}.Table.1.selections.txt", f"{RAVEN}|Species", "1|Spectrogram 1|1|2|29|EATO")
    dataset = powdermill(tmp_path)
    stand_in = dataset.world("EATO", rng=0)
    result = simulate(stand_in, method="beta", clips=20, trials=2, rng=0)
    assert all("SYNTHETIC" in text for text in (repr(stand_in), repr(result), *result.tidy()["source"]))
    real = dataset.world(
        "EATO", cd.read_scores(table_of(f"{name}.wav", windows=60, species="Towhee")), scored_as="Towhee"
    )
    assert "SYNTHETIC" not in real.source
    assert real.density == stand_in.density == 0.1


def test_powdermill(real_data):
    dataset = powdermill(real_data / "powdermill")
    assert (len(dataset.annotations), len(dataset.species), len(dataset.windows)) == (16_052, 48, 4620)


def test_hawaii(real_data):
    dataset = hawaii(real_data / "hawaii")
    assert (len(dataset.annotations), len(dataset.species)) == (59_583, 27)
    assert (dataset.world("omao", rng=0).truth("site")["density"] > 0).tolist() == [False, True, False, False]
