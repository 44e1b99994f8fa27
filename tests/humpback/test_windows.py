"""From labels to training windows. None of this needs TensorFlow."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import calldensity as cd
from calldensity.audio import write_xwav
from calldensity.detectors import FrontEnd
from calldensity.detectors.humpback.labels import KnownSpans, deployments_of, gather, hold_out
from calldensity.detectors.humpback.training import windows_to_judge
from calldensity.detectors.humpback.windows import SHIFTS, Pipeline, lay_windows, shuffle_buffer

FRONT_END = FrontEnd(mels=16)
FILE = "kona_100210_000000.wav"


def lay(audio, *sources, **options):
    labels = gather(sources, audio=audio, **options)
    return lay_windows(labels.spans, deployments_of(labels), FRONT_END)


def judged(audio, *sources, **options):
    labels = gather(sources, audio=audio, **options)
    return windows_to_judge(labels.spans, deployments_of(labels), FRONT_END).table


def review(answers, *, window=3.0, top=0):
    """A review of FILE's first windows, all drawn and answered, and then `top` higher ones picked."""
    starts = window * np.arange(len(answers))
    rows = pd.DataFrame({"file": FILE, "start": starts, "end": starts + window, "score": starts, "site": "K"})
    drawn = cd.draw(
        cd.read_scores(rows.assign(species="Mn")), len(answers) - top, design="uniform", bins=1, rng=0
    )
    drawn = cd.draw_top(drawn, len(answers)) if top else drawn
    sheet = drawn.sheet()
    return drawn.with_labels(sheet.assign(label=[answers[round(start / window)] for start in sheet["start"]]))


def table(*rows, file=FILE):
    return pd.DataFrame(rows, columns=["start", "end", "species"]).assign(file=file)


def reach(windows):
    """Each window at each shift that it may take: its label, and its start and end in seconds."""
    row, shift = np.nonzero(windows.allowed)
    origin = np.array([s.stretch.offset + s.first / 10_000 for s in windows.segments])
    rows = windows.table.iloc[row]
    start = origin[rows["segment"]] + (rows["frame"].to_numpy() + SHIFTS[shift]) * 0.03
    return rows["call"].to_numpy(), start, start + 3.9124


def test_unannotated_audio_is_a_negative_only_where_it_was_audited(sea, tmp_path):
    calls = table((10, 11, "Mn"), (100, 101, "Mn"))
    assert lay(sea.audio, calls).table["call"].tolist() == [True, True]
    assert len(lay(sea.audio, calls, audited=True).table) == 39
    call, start, end = reach(lay(sea.audio, calls, audited=table((20, 40, ""), (40, 60, ""))))
    assert (start[~call].min(), end[~call].max()) == (pytest.approx(20, abs=0.03), pytest.approx(59, abs=1))
    (tmp_path / "audited.csv").write_text("Checked in March\n\nFilename;By\nwake_100212_000000.WAV;A\n")
    others = lay(sea.audio, calls, audited=tmp_path / "audited.csv").table.query("not call")
    assert others["deployment"].tolist() == ["wake"] * 39


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 1490), st.integers(0, 90)), min_size=1, max_size=15), st.booleans())
def test_no_shift_makes_a_label_untrue_and_no_call_is_lost(sea, tenths, audited):
    calls = table(*[(first / 10, (first + length) / 10, "Mn") for first, length in tenths])
    call, start, end = reach(lay(sea.audio, calls, audited=audited))
    meets = (start[:, None] <= calls["end"].to_numpy() - 1e-6) & (calls["start"].to_numpy() < end[:, None])
    meets |= (start[:, None] <= calls["start"].to_numpy() + 1e-9) & (calls["start"].to_numpy() < end[:, None])
    assert (meets.any(axis=1) == call).all()
    assert meets[call].any(axis=0).all()
    assert (start.min() >= 0, end.max() <= 150) == (True, True)


def test_an_epoch_cuts_jittered_windows_from_pcen_over_the_whole_segment(sea):
    windows = lay(sea.audio, table((30, 31, "Mn")), audited=True)
    whole = FRONT_END.features(soundfile.read(sea.audio / FILE, frames=750_000)[0])
    pipeline, rng = Pipeline(windows, FRONT_END, 1), np.random.default_rng(0)
    shifts = set()
    for _, features in pipeline.shuffled(np.full(400, 3), 0.0, rng):
        shifts |= {s for s in range(-20, 21) if np.allclose(features, whole[3 * 128 + s :][:128], rtol=1e-4)}
    assert shifts == set(range(-16, 17))
    [(_, noisy)] = pipeline.shuffled(np.array([3]), 0.03, rng)
    assert 80 < noisy.mean() / whole[:128].mean() < 120


def test_a_lone_clip_gets_the_pcen_of_its_segment(sea):
    windows = lay(sea.audio, table((60, 63.9124, "Mn")))
    [(_, features)] = Pipeline(windows, FRONT_END, 1).in_order()
    whole = FRONT_END.features(soundfile.read(sea.audio / FILE, frames=750_000)[0])
    np.testing.assert_allclose(features, whole[2000:2128], rtol=1e-3)


def test_the_shuffle_buffer_mixes_within_its_size_and_loses_nothing():
    order = np.array(list(shuffle_buffer(range(5000), 100, np.random.default_rng(0))))
    assert sorted(order) == list(range(5000))
    assert (order - np.arange(5000)).max() == 99
    assert np.abs(np.diff(order)).mean() > 50


def test_no_window_crosses_a_duty_cycle_gap(tmp_path):
    first = datetime(2010, 2, 28, tzinfo=UTC)
    write_xwav(
        tmp_path / "a.x.wav", {first + timedelta(minutes=n): np.zeros(100_000) for n in (0, 5)}, 10_000
    )
    call, start, end = reach(lay(tmp_path, table((9.2, 9.9, "Mn"), file="a.x.wav"), audited=True))
    assert call.any()
    assert ((end <= 10) | (start >= 10)).all()


def test_only_named_labels_are_negatives(sea):
    rows = table((10, 11, "Mn"), (30, 31, "fish"), (50, 51, "ship"), (11, 12, "ship"))
    with pytest.raises(ValueError, match="several labels: Mn, fish, ship"):
        lay(sea.audio, rows)
    assert lay(sea.audio, rows, species="mn").table["call"].tolist() == [True]
    windows = lay(sea.audio, rows, labels="Mn", negatives="Ship")
    assert windows.table["call"].tolist() == [True, False]
    assert sorted(windows.left_out.values()) == [1, 1]
    assert lay(sea.audio, rows, labels="Mn", negatives="rest").table["call"].tolist() == [True, False, False]
    call, start, end = reach(lay(sea.audio, rows, labels="Mn", audited=True))
    assert not ((start < 31) & (end > 30))[~call].any()
    with pytest.raises(ValueError, match="negatives must be"):
        lay(sea.audio, rows, labels="Mn", negatives="boat")


def test_raven_tables_give_the_windows_of_the_same_calls_in_a_csv(sea, tmp_path):
    header = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\n"
    views = "".join(f"1\t{view} 1\t1\t10\t11\n" for view in ("Waveform", "Spectrogram"))
    (tmp_path / "kona_100210_000000.Table.1.selections.txt").write_text(header + views)
    expected = lay(sea.audio, table((10, 11, "")), audited=True).table
    pd.testing.assert_frame_equal(lay(sea.audio, tmp_path, audited=True).table, expected)
    (tmp_path / "wake_100212_000000.Table.1.selections.txt").write_text(header)
    assert len(lay(sea.audio, tmp_path, audited=True).table) == 2 * len(expected)


def test_a_clips_windows_keep_all_of_it_and_a_no_stays_out_of_a_yes(sea):
    call, start, end = reach(lay(sea.audio, review(["no", "no", "yes", "no", "no"])))
    assert (start[call].max(), end[call].min()) == (pytest.approx(6, abs=0.03), pytest.approx(9, abs=0.03))
    assert (np.minimum(end, 9) - np.maximum(start, 6))[~call].max() < 0.031
    _, start, end = reach(lay(sea.audio, review(["no"], window=75)))
    assert (len(start) > 19 * 30, end.max() <= 75.03) == (True, True)


def test_an_annotation_stands_in_for_the_yes_around_it(sea):
    calls = table((30, 31, "Mn"))
    both = lay(sea.audio, calls, review(["yes"], window=75), audited=True)
    assert both.table["call"].tolist() == lay(sea.audio, calls, audited=True).table["call"].tolist()


def test_reviews_that_disagree_teach_nothing(sea):
    windows = lay(sea.audio, *(review(["yes", first], window=10) for first in ("yes", "no")))
    assert (windows.table["call"].tolist(), list(windows.left_out.values())) == ([True, True], [1])


def test_a_deployment_is_judged_on_one_basis_which_picked_clips_never_change(sea):
    calls, part = table((10, 11, "Mn"), (60, 61, "Mn"), (90, 91, "Mn")), table((0, 40, ""))
    alone = judged(sea.audio, calls, audited=part)
    assert (alone["call"].sum(), len(alone), set(alone["basis"])) == (1, 10, {"audited audio"})
    heard = review(["unsure"] * 10, top=6)
    assert judged(sea.audio, calls, heard, audited=part)["frame"].tolist() == alone["frame"].tolist()
    clips = judged(sea.audio, calls, review(["no"] * 6, window=20, top=3))
    assert (clips["unit"].nunique(), len(clips), set(clips["weight"])) == (3, 15, {2})


def test_annotated_recordings_take_the_sites_of_a_reviews_scores(sea, tmp_path):
    files = [f"{name}.wav" for name in ("a1", "a2", "b1", "c1")]
    for file in files:
        (tmp_path / file).write_bytes((sea.audio / FILE).read_bytes())
    rows = pd.DataFrame({"file": files[:3], "start": 0, "end": 5, "score": [1, 2, 3], "site": list("AAB")})
    drawn = cd.draw(cd.read_scores(rows), 3, rng=0)
    heard = drawn.with_labels(drawn.sheet().query("file != 'a2.wav'").assign(label="no"))
    found = deployments_of(gather([heard, table((9, 10, ""), file="a2")], audio=tmp_path))
    assert list(found.values()) == list("AAB")
    with pytest.raises(ValueError, match=r"c1\.wav could be from any of \['A', 'B'\]"):
        deployments_of(gather([heard, table((9, 10, ""), file="c1")], audio=tmp_path))


def test_tables_may_spell_a_recording_differently(sea):
    tables = [table((10, 11, "Mn"), file=rf"D:\rec\{FILE}"), table((90, 91, "Mn"), file=FILE[:-4])]
    labels = gather(tables, audio=sea.audio, audited=True)
    assert labels.spans["kind"].tolist() == ["audited", "call", "call"]
    sites = pd.DataFrame({"file": [FILE.upper(), "other.wav"], "deployment": ["K1", "K2"]})
    assert deployments_of(labels, sites) == {str(sea.audio / FILE): "K1"}
    with pytest.raises(ValueError, match="no deployment for 1 recordings"):
        deployments_of(labels, sites[1:])


def test_labels_that_cannot_be_right_are_refused(sea, tmp_path):
    with pytest.raises(OSError, match=r"1 of the 1 labelled recordings .*such as gone\.wav"):
        lay(sea.audio, table((1, 2, "Mn"), file="gone.wav"))
    with pytest.raises(ValueError, match="150 s long, but has a label from 10 to 1100 s"):
        lay(sea.audio, table((10, 1100, "Mn")))
    with pytest.raises(ValueError, match="a start and a later end"):
        lay(sea.audio, table((1, 2, "Mn")), audited=table((0, None, "")))
    soundfile.write(tmp_path / FILE, np.zeros(40_000), 2000)
    with pytest.raises(ValueError, match=r"stops at 1000 Hz.*--band 0 900"):
        lay(tmp_path, table((1, 2, "Mn")))


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["mn/Kauai_A_01_091003_014800.x.wav", "mn/Cross_02_060203_071428.wav"], ["Kauai_A_01", "Cross_02"]),
        (["5420.190531120000.wav", "6007.190531120000.wav"], ["5420", "6007"]),
        (["north/may/20230515_120000.WAV", "south/20230515_120000.WAV"], ["north", "south"]),
        (
            ["disk1/K_01_091003_014800.wav", "disk2/k_01_091004_014800.wav", "fish/a.wav"],
            ["K_01", "K_01", "fish"],
        ),
        (["a.wav", "b.wav"], ["audio", "audio"]),
    ],
)
def test_deployments_come_from_names_or_folders(paths, expected):
    spans = pd.DataFrame({"path": [f"/audio/{path}" for path in paths]})
    assert list(deployments_of(KnownSpans("Mn", spans, {})).values()) == expected


@pytest.mark.parametrize("seed", range(20))
def test_the_held_out_deployments_can_be_measured_and_leave_most_for_training(seed):
    sizes = {"a": (90, 10), "b": (5, 30), "c": (0, 30), "d": (9, 0), "seen": (9, 9), "picked": (9, 9)}
    rows = [(name, call) for name, (yes, no) in sizes.items() for call in [True] * yes + [False] * no]
    windows = pd.DataFrame(rows, columns=["deployment", "call"])
    held = hold_out(
        windows, windows.query("deployment != 'picked'"), None, ["seen"], np.random.default_rng(seed)
    )
    assert set(held) <= {"b", "c", "d"}
    assert windows[windows["deployment"].isin(held)]["call"].nunique() == 2
