import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calldensity.scores import read_scores
from calldensity.scores.paths import match_files

CSV = "Start (s),End (s),Scientific name,Common name,Confidence,File\n"
RAVEN = "Selection\tBegin Time (s)\tEnd Time (s)\tCommon Name\tSpecies Code\tConfidence\t"
RAVEN += "Begin Path\tFile Offset (s)\n"


def owl(file, start=3, length=3):
    return f"{start},{start + length},Strix varia,Owl,0.5,{file}\n"


def windows(scores):
    return scores.summary()["windows"].iloc[0]


def test_complete_tables_need_no_recordings(whole_table):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(3000)
    clips = pd.DataFrame({"file": np.arange(3000), "start": 0, "end": 5, "score": 1 / (1 + np.exp(-noise))})
    complete = [
        whole_table().iloc[:-19].sample(frac=1, random_state=0),
        whole_table(window=3.9124, hop=1 / 3),
        whole_table().drop(columns="end"),
        clips,
        pd.DataFrame({"score": noise}),
        pd.DataFrame({"score": rng.random(3000)}),
        pd.DataFrame({"score": np.maximum(noise, 1.5)}),
    ]
    for table in complete:
        scores = read_scores(table)
        scores.require_effort("target")
        assert windows(scores) == len(table)


def test_cut_tables_are_summarised_but_give_no_effort(whole_table):
    table = whole_table(windows=200)
    two = pd.concat([table.assign(species="a"), table[table["file"] != "a/1.wav"].assign(species="b")])
    cut = {
        "gaps": table[table["score"] > 0.02],
        "first window": table[table["start"] > 100],
        "between": table[::2],
        "stop dead at 0.25": table.loc[table["score"] > 0.25, ["score"]],
        "stop dead at 0.5": table[table["score"] > 0.5].assign(file=lambda t: t.index, start=0, end=3),
        "same windows": two,
    }
    for reason, rows in cut.items():
        scores = read_scores(rows)
        assert scores.summary()["listed"].sum() == len(rows)
        assert scores.summary()["windows"].isna().all()
        with pytest.raises(ValueError, match=f"{reason}.*recordings="):
            scores.require_effort(scores.species[0])
    assert windows(read_scores(table[::2], hop=6)) == 300
    assert windows(read_scores(cut["gaps"], complete=True)) == len(cut["gaps"])
    assert pd.isna(windows(read_scores(two, complete=True)))
    assert pd.isna(windows(read_scores(table, complete=False)))


def test_a_bare_column_maps_back_by_position(all_windows, on_disk):
    on_disk()
    score = np.random.default_rng(0).standard_normal(500)
    found = all_windows(read_scores(pd.DataFrame({"score": score}, index=np.arange(500)[::-1])), edges=[0.0])
    assert found["start"].tolist() == list(range(500))
    assert found["score"].tolist() == score.tolist()


def birdnet_starts(duration, hop):
    """BirdNET 2.4 steps on until a window reaches the end, and drops that one if under a second is left."""
    starts = [0.0]
    while starts[-1] + 3 < duration - 1e-9:
        starts.append(round(starts[-1] + hop, 2))
    return starts[:-1] if len(starts) > 1 and duration - starts[-1] < 1 - 1e-9 else starts


@settings(max_examples=60)
@given(
    st.lists(st.integers(1, 400), min_size=1, max_size=4),
    st.sampled_from([3, 2.5, 1.5, 0.7]),
    st.integers(0, 99),
)
def test_birdnet_windows_are_rebuilt_from_durations(all_windows, tenths, hop, seed):
    recordings = pd.DataFrame(
        {"file": [f"{at}.wav" for at in range(len(tenths))], "duration": np.array(tenths) / 10}
    )
    truth = pd.DataFrame(
        [(f, s, round(min(s + 3, d), 2)) for f, d in recordings.to_numpy() for s in birdnet_starts(d, hop)],
        columns=["filepath", "start", "end"],
    ).assign(scientific_name="S", common_name="Owl", overlap=3 - hop)
    truth["confidence"] = np.random.default_rng(seed).random(len(truth))
    listed = truth[truth["confidence"] >= truth["confidence"].quantile(0.6)]
    found = all_windows(read_scores(listed, recordings=recordings), edges=[0.8])
    assert found["file"].tolist() == truth["filepath"].tolist()
    np.testing.assert_allclose(found[["start", "end"]], truth[["start", "end"]], atol=1e-3)
    np.testing.assert_array_equal(found["score"], listed["confidence"].reindex(truth.index))


def test_the_last_window_follows_the_tool(write, durations):
    recordings = durations({"a.wav": 30.5, "b.wav": 31, "c.wav": 2})
    plain = pd.DataFrame({"file": ["a.wav"], "start": 3, "end": 6, "score": 0.5})
    library = plain.set_axis(["input", "start_time", "end_time", "confidence"], axis=1).assign(
        species_name="S_Owl"
    )
    assert windows(read_scores(write("r.csv", CSV + owl("a.wav")), recordings=recordings)) == 10 + 11 + 1
    assert windows(read_scores(library, recordings=recordings)) == 11 + 11 + 1
    assert windows(read_scores(plain, recordings=recordings)) == 10 + 10
    plain.loc[1] = ["b.wav", 30, 31, 0.5]
    assert windows(read_scores(plain, recordings=recordings)) == 10 + 11 + 1


def test_overlap_is_inferred_only_from_enough_rows(whole_table, durations):
    table = whole_table(hop=1.5, windows=39)
    recordings = durations(dict.fromkeys(table["file"], 60))
    scores = read_scores(table[table["score"] > 0.7], recordings=recordings)
    assert (scores.hop, windows(scores)) == (1.5, 3 * 39)
    with pytest.raises(ValueError, match="hop="):
        read_scores(table.iloc[[3]], recordings=recordings)


def test_silent_never_analysed_and_unreadable_are_kept_apart(write, audio):
    for name in ("owl", "silent", "never"):
        folder = audio(f"A/{name}.wav", 30)
    (folder / "A/broken.wav").write_bytes(b"RIFF")
    write("out/A/owl.BirdNET.selection.table.txt", RAVEN + "1\t3\t6\tOwl\towl\t0.5\tE:\\x\\A\\owl.WAV\t3\n")
    nocall = write(
        "out/A/silent.BirdNET.selection.table.txt",
        RAVEN + "1\t0\t3\tnocall\tnocall\t1.0\tE:\\x\\A\\silent.WAV\t0\n",
    )
    scores = read_scores(nocall.parents[1], recordings=folder, site="folder")
    assert scores.summary().to_numpy().tolist() == [["Owl", 20, 1, 0.5, 0.5]]
    assert scores.left_out.to_numpy().tolist() == [
        ["A/broken.wav", "unreadable"],
        ["A/never.wav", "never analysed"],
    ]
    assert all((scores.audio_root / file).is_file() for file in scores.blocks["file"])
    assert "2 analysed, of which 1 silent" in repr(scores)


def test_a_missing_result_file_is_not_guessed_at(write, durations):
    folder = write("out/a.BirdNET.results.csv", CSV + owl("a.wav")).parent
    recordings = durations({"a.wav": 30, "b.wav": 30, "c.wav": 30})
    with pytest.raises(ValueError, match="without_results="):
        read_scores(folder, recordings=recordings)
    assert windows(read_scores(folder, recordings=recordings, without_results="silent")) == 30
    assert windows(read_scores(folder, recordings=recordings, without_results="skipped")) == 10
    write("out/b.BirdNET.results.csv", CSV)
    assert windows(read_scores(folder, recordings=recordings)) == 20
    write("out/birdnet.analyze-params.csv", "\ufeffParameter,Value\nSegment overlap,1.5\n")
    assert windows(read_scores(folder, recordings=recordings)) == 3 * 20


def test_a_combined_table_uses_its_list_of_recordings(write, durations):
    table = write("BirdNET_SelectionTable.txt", RAVEN + "1\t33\t36\tOwl\towl\t0.5\t/x/b.wav\t3\n")
    recordings = durations({"a.wav": 30, "b.wav": 30, "c.wav": 30})
    assert windows(read_scores(table, recordings=recordings)) == 30
    write("BirdNET_SelectionTable.list.txt", "/x/a.wav\n/x/b.wav\n")
    assert windows(read_scores(table, recordings=recordings)) == 20


def test_a_species_with_no_row(write, durations, all_windows, whole_table):
    recordings = durations({"a.wav": 30})
    for text in (CSV, CSV + owl("a.wav")):
        scores = read_scores(write("all.csv", text), recordings=recordings, species=["Dodo"])
        scores.require_effort("dodo")
        assert all_windows(scores, "Dodo")["start"].tolist() == list(range(0, 30, 3))
        assert len(scores.tally("Dodo")[0]) == len(scores.top("Dodo", [0], 3)) == 0
    assert windows(read_scores(whole_table().iloc[:0], recordings=recordings, window=5)) == 6
    with pytest.raises(ValueError, match="Dodo has no row"):
        read_scores(whole_table(), species="Dodo").require_effort("Dodo")


def test_top_k_output_counts_unlisted_windows_and_says_so(whole_table, durations):
    table = pd.concat([whole_table(seed=at).assign(species=f"s{at}") for at in range(8)])
    best = table.sort_values("score").groupby(["file", "start"]).tail(3)
    scores = read_scores(best, recordings=durations(dict.fromkeys(table["file"], 60)))
    assert (scores.top_k, set(scores.summary()["windows"])) == (3, {60})
    assert read_scores(table[table["score"] > 0.8]).top_k is None


@pytest.mark.parametrize(
    ("names", "known", "expected"),
    [
        (["C:/x\\A\\1.WAV", "C:/x\\B\\1.WAV"], ["B/1.wav", "A/1.wav"], [1, 0]),
        (["A/1", "2"], ["/d/B/1.flac", "/d/A/1.flac", "/d/A/2.flac"], [1, 2]),
        (
            ["/old/A/1.wav", "/old/B/2.wav", "/old/C/3.wav"],
            ["/new/A/1.wav", "/new/B/2.wav", "/new/B/3.wav"],
            [0, 1, -1],
        ),
        (["/x/C/1.wav"], ["A/1.wav", "B/1.wav"], [-1]),
        (["/x/1.flac", "/x/A/1.wav"], ["1.wav", "1.flac", "A/1.wav"], [1, 2]),
        (["e\u0301.wav"], ["\u00e9.wav"], [0]),
        (["h.x", "i"], ["i.x.flac", "h.x.wav"], [1, 0]),
        (["/old/A/1.wav", "/old/2.wav"], ["/new/2.wav", "/new/A/1.wav"], [1, 0]),
        # Namesakes from a site that is absent.
        (["A/1.wav"], ["B/1.wav"], [-1]),
        (["E:/A/1.wav"], ["/d/B/1.wav"], [-1]),
        (["/d/A/Data/1.wav"], ["/d/B/Data/1.wav"], [-1]),
        (["E:/A/Data/1.wav"], ["B/Data/1.wav"], [-1]),
        (["E:/A/Data/1.wav"], ["/d/B/Data/1.wav", "/d/C/Data/2.wav"], [-1]),
        (["A/1.wav", "A/2.wav", "B/3.wav"], ["B/1.wav", "B/2.wav", "B/3.wav"], [-1, -1, 2]),
        (["E:/A/x/1.wav", "E:/A/x/2.wav", "E:/B/x/3.wav"], [f"/d/B/x/{k}.wav" for k in "123"], [-1, -1, 2]),
    ],
)
def test_paths_match(names, known, expected):
    assert match_files(names, known).tolist() == expected


def test_the_folder_that_was_given_may_be_one_site():
    assert match_files(["A/1.wav", "B/1.wav"], ["1.wav"], root="/d/B").tolist() == [-1, 0]
    assert match_files(["A/1.wav", "B/2.wav"], ["1.wav", "2.wav"], root="/d/B").tolist() == [-1, 1]
    assert match_files(["A/1.wav", "B/2.wav"], ["1.wav", "2.wav"], root="/d/all").tolist() == [0, 1]


def test_a_site_missing_from_the_recordings_takes_no_other_sites_effort(write, durations):
    results = write("all.csv", CSV + owl("A/1.wav") + owl("A/2.wav") + owl("B/3.wav"))
    with pytest.raises(ValueError, match=r"2 of the files .* not among the recordings"):
        read_scores(results, recordings=durations({f"B/{k}.wav": 60 for k in "123"}))


def test_one_name_at_two_sites_never_collides(write, durations, whole_table, all_windows):
    recordings = durations({"A/1.wav": 60, "B/1.wav": 60})
    with pytest.raises(ValueError, match="could be any of 2"):
        read_scores(write("all.csv", CSV + owl("1.wav")), recordings=recordings)
    with pytest.raises(ValueError, match="both match"):
        read_scores(
            write("all.csv", CSV + owl("A/1.wav") + owl("B/1.wav", 6)), recordings=durations({"1.wav": 60})
        )
    write("out/A/all.csv", CSV + owl("1.wav", 3))
    folder = write("out/B/all.csv", CSV + owl("1.wav", 9)).parents[1]
    listed = all_windows(read_scores(folder, recordings=recordings)).dropna()
    assert listed[["file", "start"]].to_numpy().tolist() == [["A/1.wav", 3], ["B/1.wav", 9]]
    table = pd.concat([whole_table(["1.wav"], seed=at).assign(site=site) for at, site in enumerate("AB")])
    bare = pd.DataFrame({"file": "1.wav", "site": ["A", "B"], "duration": 60})
    for scores in (read_scores(table), read_scores(table[table["score"] > 0.5], recordings=bare)):
        assert scores.blocks.to_numpy().tolist() == [["A/1.wav", "A"], ["B/1.wav", "B"]]


def test_mixed_slashes_are_one_file(write):
    scores = read_scores(write("all.csv", CSV + owl("x\\A/1.wav") + owl("x\\A\\1.wav", 6)))
    assert scores.blocks["file"].tolist() == ["x\\A/1.wav"]
