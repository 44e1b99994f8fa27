import threading
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from calldensity.audio import Header, Record, write_xwav
from calldensity.detectors import Spec, detect, from_function, get, run
from calldensity.detectors.scoring import plan_segments

START = datetime(2015, 12, 31, 23, 50, tzinfo=UTC)


def first_and_last(samples):
    return samples[[0, -1]] * 2**15


def edges(**options):
    return from_function(first_and_last, rate=100, species=["first", "last"], **options)


@given(st.integers(1, 4000), st.integers(1, 900), st.integers(1, 900), st.integers(1, 900))
def test_segments_hold_each_window_once_and_cover_the_audio(length, a, b, shortest):
    hop, window = sorted([a, b])
    shortest = min(shortest, window)
    spec = Spec("test", 10, window / 10, hop / 10, ("x",), shortest=shortest / 10)
    segments = list(plan_segments(Header(10, 1, (Record(0, length / 10),)), spec))
    expected = [[start, start + window] for start in range(0, length - window + 1, hop)]
    if (expected[-1][1] if expected else 0) < length and length - len(expected) * hop >= shortest:
        expected.append([len(expected) * hop, length])
    assert [row for segment in segments for row in segment.windows(spec).tolist()] == expected
    assert sum(s.owns_until - s.starts[0] for s in segments) == (expected[-1][1] if expected else 0)
    for segment in segments:
        assert segment.last - segment.first == min(length, max(750, window))
        assert segment.first <= segment.starts[0] < segment.owns_until <= segment.last


def test_a_function_gets_the_audio_that_its_row_names(archive):
    frame = run(edges(window=4, hop=2), archive([1400, 9]))
    rows = frame.pivot(index=["file", "start", "end"], columns="species", values="score").reset_index()
    base = 1000 * (rows["file"] == "01.wav")
    assert len(rows) == 699 + 3
    assert rows["first"].tolist() == (base + rows["start"]).tolist()
    assert rows["last"].tolist() == (base + rows["end"] - 1).tolist()
    assert frame["time"].isna().all()
    assert [frame.attrs[key] for key in ("window", "hop", "rows", "unscored")] == [4, 2, len(frame), 1]


def test_no_window_crosses_a_duty_cycle_gap(tmp_path):
    levels = {START + timedelta(seconds=s): np.full(1000, v) for s, v in [(0, 0.1), (10, 0.1), (900, 0.7)]}
    write_xwav(tmp_path / "a.x.wav", levels, 100)
    frame = run(from_function(np.ptp, rate=100, window=8, shortest=1), tmp_path)
    assert frame[["start", "end"]].to_numpy().tolist() == [[0, 8], [8, 16], [16, 20], [20, 28], [28, 30]]
    assert (frame["time"] - START).dt.total_seconds().tolist() == [0, 8, 16, 900, 908]
    assert not frame["score"].any()


def test_a_remainder_is_scored_on_its_own_sound_and_each_event_listed_once(tmp_path, song):
    for name, starts in {"early": [50], "late": [90]}.items():
        soundfile.write(tmp_path / f"{name}.wav", song(starts, seconds=100), 10_000)
    result = detect("gpl", tmp_path, tmp_path / "out")
    assert result.scores()["end"].tolist() == [75, 100, 75, 100]
    assert (result.scores()["score"] > 0).tolist() == [True, False, False, True]
    assert result.events()["start"].tolist() == pytest.approx([50, 90], abs=0.15)
    raven = pd.read_csv(tmp_path / "out/raven/late.wav.selections.txt", sep="\t")
    assert raven.iloc[:, :7].to_dict("records") == [
        {
            "Selection": 1,
            "View": "Spectrogram 1",
            "Channel": 1,
            "Begin Time (s)": pytest.approx(90, abs=0.15),
            "End Time (s)": pytest.approx(91, abs=0.15),
            "Low Freq (Hz)": 150,
            "High Freq (Hz)": 1800,
        }
    ]


def test_another_rate_and_channel_give_the_same_score(tmp_path, song):
    samples = song([3], seconds=10)
    soundfile.write(tmp_path / "a.wav", samples, 10_000)
    fast = soxr.resample(samples, 10_000, 44_100)
    soundfile.write(tmp_path / "b.flac", np.column_stack([0 * fast, fast]), 44_100)
    plain, second = run("energy", tmp_path / "a.wav"), run("energy", tmp_path / "b.flac", channel=2)
    assert second["score"].item() == pytest.approx(plain["score"].item(), rel=1e-3)
    assert plain.attrs["window"] == 10
    with pytest.raises(ValueError, match=r"no channel 2 in 1 of 2 recordings, such as a\.wav"):
        run("energy", tmp_path, channel=2)


@pytest.mark.parametrize("name", ["gpl", "energy"])
@pytest.mark.parametrize(("rate", "band"), [(2000, (150, 900)), (1000, (150, 450))])
def test_narrow_audio_is_refused_with_a_band_that_works(tmp_path, name, rate, band):
    soundfile.write(tmp_path / "a.wav", np.zeros(5 * rate), rate)
    with pytest.raises(ValueError, match=rf"band=\({band[0]}, {band[1]}\)"):
        detect(name, tmp_path, tmp_path / "out")
    assert len(detect(get(name, band=band), tmp_path, tmp_path / "out").scores()) == 1


def test_bad_recordings_are_reported_and_stop_nothing_else(archive, caplog):
    folder = archive([20, 20, 1])
    (folder / "01.wav").write_bytes((folder / "01.wav").read_bytes()[:-100])
    (folder / "text.wav").write_text("no audio")
    # Damage that shows only on decoding, after several tasks' worth of good audio.
    soundfile.write(folder / "late.flac", np.random.default_rng(0).uniform(-1, 1, 500_000), 100)
    content = bytearray((folder / "late.flac").read_bytes())
    content[600_000:600_100] = bytes(100)
    (folder / "late.flac").write_bytes(content)

    frame = run(edges(window=10), folder)
    assert set(frame["file"]) == {"00.wav"}
    assert set(frame.attrs["left_out"]) == {"01.wav", "02.wav", "late.flac", "text.wav"}
    assert "late.flac: it is corrupt" in caplog.text

    result = detect(edges(window=10), folder, folder.parent / "out")
    assert result.recordings()["status"].tolist() == ["scored", "failed", "too short", "failed", "failed"]
    assert result.recordings()["duration"].sum() == 20
    assert "01.wav: it is truncated" in repr(result)
    pd.testing.assert_frame_equal(result.scores(), frame)
    with pytest.raises(ValueError, match="not audio"):
        run(edges(window=10), folder / "text.wav")


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda _: np.nan, "NaN or infinite"), (lambda _: [1, 2], "1 species"), (float, r"failed on .*00\.wav")],
)
def test_a_faulty_detector_stops_the_run(archive, function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(from_function(function, rate=100, window=5), archive([10]))


def test_a_score_that_is_no_number_costs_only_its_recording(tmp_path, caplog):
    for name, level in (("a", 0.0), ("b", 0.5)):
        soundfile.write(tmp_path / f"{name}.wav", np.full(1000, level), 100)
    frame = run(from_function(lambda samples: samples.max() or np.nan, rate=100, window=5), tmp_path)
    assert set(frame["file"]) == {"b.wav"}
    assert "NaN or infinite score" in frame.attrs["left_out"]["a.wav"]


def test_a_bare_function_or_an_empty_folder_gets_advice(tmp_path):
    with pytest.raises(ValueError, match="from_function"):
        run(np.ptp, tmp_path)
    with pytest.raises(ValueError, match="no WAV, FLAC"):
        run("gpl", tmp_path)


class ReadsAhead:
    spec = Spec("ahead", 100, 25, 25, ("x",))

    def workers_for(self, seconds):
        return 1

    def score(self, samples, windows):
        if (samples < 0).any():
            raise ValueError("a fault of the detector's")
        return samples[windows[:, 0]]


def test_decoding_ahead_keeps_the_order_and_tells_bad_audio_from_a_bad_detector(tmp_path, caplog):
    seconds = np.arange(30_000) // 100 / 512
    soundfile.write(tmp_path / "good.wav", seconds, 100, "FLOAT")
    soundfile.write(tmp_path / "bad.wav", np.where(seconds == 160 / 512, np.nan, seconds), 100, "FLOAT")
    frame = run(ReadsAhead(), tmp_path)
    assert "bad.wav: it is corrupt" in caplog.text
    assert set(frame["file"]) == {"good.wav"}
    assert (frame["score"] * 512).tolist() == frame["start"].tolist() == list(range(0, 300, 25))

    soundfile.write(tmp_path / "bad.wav", -seconds, 100, "FLOAT")
    before = set(threading.enumerate())
    with pytest.raises(ValueError, match="a fault of the detector's"):
        run(ReadsAhead(), tmp_path)
    assert not [t for t in set(threading.enumerate()) - before if "ThreadPoolExecutor" in t.name]
