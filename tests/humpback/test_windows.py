"""From labels to training windows. None of this needs TensorFlow."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from calldensity.audio import write_xwav
from calldensity.detectors import FrontEnd
from calldensity.detectors.humpback.batches import Pipeline, shuffle_buffer
from calldensity.detectors.humpback.deployments import deployments_of, hold_out
from calldensity.detectors.humpback.labels import gather
from calldensity.detectors.humpback.windows import SHIFTS, lay_windows

FRONT_END = FrontEnd(mels=16)
FILE = "kona_100210_000000.wav"


def lay(audio, table, **options):
    defaults = {"species": None, "labels": None, "negatives": None, "audited": False}
    spans = gather([table], audio=audio, **defaults | options).spans
    return lay_windows(spans, deployments_of(spans, None), FRONT_END)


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
    (tmp_path / "audited.csv").write_text("Checked in March\n\nFile\nwake_100212_000000.WAV\n")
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
    [(_, features)] = Pipeline(windows, FRONT_END, 1).in_order(np.array([0]))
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
    assert windows.left_out == {"non-calls too close to an annotated call": 1}
    with pytest.raises(ValueError, match="negatives must name"):
        lay(sea.audio, rows, labels="Mn", negatives="boat")


def test_raven_tables_give_the_windows_of_the_same_calls_in_a_csv(sea, tmp_path):
    header = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\n"
    views = "".join(f"1\t{view} 1\t1\t10\t11\n" for view in ("Waveform", "Spectrogram"))
    (tmp_path / "kona_100210_000000.Table.1.selections.txt").write_text(header + views)
    expected = lay(sea.audio, table((10, 11, "")), audited=True).table
    pd.testing.assert_frame_equal(lay(sea.audio, tmp_path, audited=True).table, expected)
    (tmp_path / "wake_100212_000000.Table.1.selections.txt").write_text(header)
    assert len(lay(sea.audio, tmp_path, audited=True).table) == 2 * len(expected)


def test_tables_may_spell_a_recording_differently(sea):
    tables = [table((10, 11, "Mn"), file=rf"D:\rec\{FILE}"), table((90, 91, "Mn"), file=FILE[:-4])]
    spans = gather(tables, audio=sea.audio, species=None, labels=None, negatives=None, audited=True).spans
    assert spans["kind"].tolist() == ["audited", "call", "call"]
    sites = pd.DataFrame({"file": [FILE.upper(), "other.wav"], "deployment": ["K1", "K2"]})
    assert deployments_of(spans, sites) == {str(sea.audio / FILE): "K1"}
    with pytest.raises(ValueError, match="no deployment for 1 recordings"):
        deployments_of(spans, sites[1:])


def test_labels_that_cannot_be_right_are_refused(sea, tmp_path):
    with pytest.raises(OSError, match=r"1 of the 1 labelled recordings .* such as gone\.wav"):
        lay(sea.audio, table((1, 2, "Mn"), file="gone.wav"))
    with pytest.raises(ValueError, match="150 s long, but has a label at 900 s"):
        lay(sea.audio, table((900, 901, "Mn")))
    soundfile.write(tmp_path / FILE, np.zeros(40_000), 2000)
    with pytest.raises(ValueError, match=r"stops at 1000 Hz.*--band 0 900"):
        lay(tmp_path, table((1, 2, "Mn")))


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["mn/Kauai_A_01_091003_014800.x.wav", "mn/Cross_02_060203_071428.wav"], ["Kauai_A_01", "Cross_02"]),
        (["5420.190531120000.wav", "6007.190531120000.wav"], ["5420", "6007"]),
        (["north/may/20230515_120000.WAV", "south/20230515_120000.WAV"], ["north", "south"]),
        (["a.wav", "b.wav"], ["audio", "audio"]),
    ],
)
def test_deployments_come_from_names_or_folders(paths, expected):
    spans = pd.DataFrame({"path": [f"/audio/{path}" for path in paths], "site": ""})
    assert list(deployments_of(spans, None).values()) == expected


@pytest.mark.parametrize("seed", range(20))
def test_the_held_out_deployments_can_be_measured_and_leave_most_for_training(seed):
    sizes = {"a": (90, 10), "b": (5, 30), "c": (0, 30), "d": (9, 0), "seen": (9, 9), "picked": (9, 9)}
    rows = [(name, call) for name, (yes, no) in sizes.items() for call in [True] * yes + [False] * no]
    windows = pd.DataFrame(rows, columns=["deployment", "call"])
    windows["weight"] = 1.0 * (windows["deployment"] != "picked")
    held = hold_out(windows, None, ["seen"], np.random.default_rng(seed))
    assert set(held) <= {"b", "c", "d"}
    assert windows[windows["deployment"].isin(held)]["call"].nunique() == 2
