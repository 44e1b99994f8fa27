import numpy as np
import pandas as pd
import pytest

import calldensity as cd

EXPECTED = [("north/a.wav", 3.0, "yes"), ("north/b.wav", 6.0, "no"), ("south/a.wav", 3.0, "unsure")]


@pytest.fixture(scope="module")
def review():
    files = np.repeat(["north/a.wav", "north/b.wav", "south/a.wav"], 400)
    start = np.tile(np.arange(400) * 3.0, 3)
    table = pd.DataFrame({"file": files, "start": start, "end": start + 3, "score": np.arange(1200) / 1250})
    scores = cd.read_scores(pd.concat([table.assign(species="Owl"), table.assign(species="Wren")]))
    return cd.draw(scores, 4, species="Owl", rng=0)


def adopted(review):
    clips = review.clips().query("not random").sort_values(["file", "start"])
    return list(zip(clips["file"], clips["start"], clips["label"], strict=True))


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_birdnet_folders_tell_sites_apart_by_score(review, tmp_path):
    touch(tmp_path, "Owl/Positive/0.001_1_a_3.0s_6.0s.wav", "Owl/Negative/0.322_2_b_6.00s_9.00s.wav")
    touch(tmp_path, "Owl/Unsure/0.641_3_a_3.0s_6.0s.wav", "Owl/0.002_4_a_6.0s_9.0s.wav")
    assert adopted(cd.adopt_labels(review, tmp_path)) == EXPECTED
    touch(tmp_path, "Wren/Positive/0.002_1_a_6.0s_9.0s.wav")
    with pytest.raises(ValueError, match=r"Wren.*species="):
        cd.adopt_labels(review, tmp_path)
    assert adopted(cd.adopt_labels(review, tmp_path, species="owl")) == EXPECTED


TABLES = {
    "review.txt": (
        "Selection\tView\tBegin Time (s)\tFile Offset (s)\tBegin Path\tAnnotation\n"
        "1\tWaveform 1\t3\t3\tD:\\north\\a.wav\tY\n1\tSpectrogram 1\t3\t3\tD:\\north\\a.wav\tY\n"
        "2\tSpectrogram 1\t1206\t6\tD:\\north\\b.wav\t0\n3\tSpectrogram 1\t2403\t3\tD:\\south\\a.wav\t?\n"
        "4\tSpectrogram 1\t2406\t6\tD:\\south\\a.wav\t\n"
    ),
    "Owl_selected_clips.csv": (
        "file,start_time,end_time,annotation,original_file,original_start_time\n"
        "1.wav,0,3,yes,north/a.wav,3\n2.wav,0,3,no,north/b.wav,6\n3.wav,0,3,uncertain,south/a.wav,3\n"
        "4.wav,0,3,,south/a.wav,6\n"
    ),
    "validation_Owl.csv": (
        "filename,timestamp_offset,score,is_pos,bin,bin_weight\n"
        "north/a.wav,3.0,0.1,1,0,0.5\nnorth/b.wav,6.0,0.1,-1,0,0.5\nsouth/a.wav,3.0,0.1,0,0,0.5\n"
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_each_tools_words_keep_their_meaning(review, tmp_path, name):
    (tmp_path / name).write_text(TABLES[name])
    cd.adopt_labels(review, tmp_path / name).save(tmp_path / "owl")
    assert adopted(cd.load_review(tmp_path / "owl")) == EXPECTED


def test_a_label_on_no_window_is_refused(review, tmp_path):
    (tmp_path / "review.csv").write_text(
        "file,start_time,annotation\nnorth/a.wav,3,yes\nnorth/a.wav,4.5,yes\n"
    )
    with pytest.raises(ValueError, match=r"row 3.*4\.5 s"):
        cd.adopt_labels(review, tmp_path / "review.csv")


def test_a_heap_of_confirmed_calls_never_passes_as_a_sample(study, tmp_path):
    calls = study.truth[study.truth["label"]][::2]
    calls.assign(start_time=calls["start"], annotation="yes").to_csv(tmp_path / "calls.csv", index=False)
    review = cd.draw(study.scores, 200, rng=0)
    with_calls = cd.adopt_labels(review, tmp_path / "calls.csv")
    pd.testing.assert_frame_equal(with_calls.sheet(), review.sheet())
    with pytest.raises(ValueError, match="answered yet"):
        cd.estimate(with_calls)
    plain, bounded = (cd.estimate(study.answer(r), rng=0).tidy().iloc[0] for r in (review, with_calls))
    assert bounded["reviewed"] == 200
    assert bounded["estimate"] == pytest.approx(plain["estimate"], abs=plain["std_error"])


def test_exported_clips_come_back_from_sorted_folders(review, tmp_path):
    first, second, third, _ = review.sheet()["clip"]
    touch(tmp_path, f"Owl/Positive/{first}.wav", f"Owl/Negative/{second}.wav", f"Owl/{third}.wav")
    assert review.with_labels(tmp_path).labels == {first: "yes", second: "no"}


def test_a_corrected_table_can_be_adopted_again(review, tmp_path):
    table = tmp_path / "review.csv"
    table.write_text("file,start_time,annotation\nnorth/a.wav,3,no\n")
    first = cd.adopt_labels(review, table)
    table.write_text("file,start_time,annotation\nnorth/a.wav,3,yes\n")
    with pytest.raises(ValueError, match="replace=True"):
        cd.adopt_labels(first, table)
    assert adopted(cd.adopt_labels(first, table, replace=True)) == EXPECTED[:1]


def test_another_tool_is_not_counted_as_a_listener(review, tmp_path):
    sheet = review.sheet().assign(label="no")
    sheet.assign(start_time=sheet["start"], annotation="yes").to_csv(tmp_path / "review.csv")
    assert "agree" not in repr(cd.adopt_labels(review.with_labels(sheet), tmp_path / "review.csv"))


def test_a_segment_with_another_score_is_of_another_recording(review, tmp_path):
    touch(tmp_path, "Owl/Positive/0.900_1_b_6.0s_9.0s.wav")
    with pytest.raises(ValueError, match=r"score 0\.9 \(it may be another site"):
        cd.adopt_labels(review, tmp_path)


@pytest.mark.parametrize(
    "header",
    ["file,start,end,label", "Filename,Start (s),End (s),Correct", "path;start_time;end_time;verdict"],
)
def test_a_plain_table_is_adopted_from_a_file_or_from_memory(review, tmp_path, header):
    separator = ";" if ";" in header else ","
    rows = [separator.join(map(str, [file, start, start + 3, word])) for file, start, word in EXPECTED]
    (tmp_path / "heard.csv").write_text("\n".join([header, *rows]))
    assert adopted(cd.adopt_labels(review, tmp_path / "heard.csv")) == EXPECTED
    assert adopted(cd.adopt_labels(review, pd.read_csv(tmp_path / "heard.csv", sep=separator))) == EXPECTED


def test_a_plain_tables_columns_are_used_or_asked_about(review):
    table = pd.DataFrame({"file": "north/a.wav", "start": [3, 6], "label": ["Owl", "Wren"], "correct": 1})
    assert adopted(cd.adopt_labels(review, table, species="Owl")) == EXPECTED[:1]
    with pytest.raises(ValueError, match="both 'label' and 'correct'"):
        cd.adopt_labels(review, table.assign(label="no"))
    with pytest.raises(ValueError, match="more than one window"):
        cd.adopt_labels(review, table.assign(end=60), species="Owl")
