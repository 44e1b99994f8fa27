import io

import numpy as np
import pandas as pd
import pytest
import soundfile

from calldensity.audio import decode, write_xwav
from calldensity.audio.decode import Excerpt, cut_excerpt
from calldensity.views.listening.sounds import Tuning, as_png, as_wav, spectrogram


def beep(rate, seconds, hz, level=1e-3):
    """Noise, with a tone from 60% to 70% of the way through."""
    time = np.arange(round(rate * seconds)) / rate
    tone = np.sin(2 * np.pi * hz * time) * (abs(time / seconds - 0.65) < 0.05)
    noise = np.random.default_rng(0).normal(0, 0.1, len(time))
    return Excerpt((level * (tone + noise) + 0.05).astype(np.float32), rate, 0, seconds)


def pitch(wav):
    samples, rate = soundfile.read(io.BytesIO(wav))
    return abs(np.fft.rfft(samples)).argmax() * rate / len(samples), len(samples) / rate, abs(samples).max()


@pytest.mark.parametrize(
    ("rate", "seconds", "hz", "tuning"),
    [
        (48_000, 5, 7000, Tuning()),
        (10_000, 85, 400, Tuning(0, 2000)),
        (250, 60, 20, Tuning(speed=16)),
        (384_000, 1, 45_000, Tuning(10_000, 130_000, 0.1)),
    ],
    ids=["warbler", "humpback", "fin whale", "bat"],
)
def test_a_call_is_drawn_where_it_is_and_played_at_the_speed(rate, seconds, hz, tuning):
    excerpt = beep(rate, seconds, hz)
    darkness, (low, high) = spectrogram(excerpt, tuning), tuning.band(rate)
    rows, columns = np.nonzero(darkness > 0.7)
    assert np.median(rows) / len(darkness) == pytest.approx((hz - low) / (high - low), abs=0.01)
    assert np.quantile(columns, [0.01, 0.99]) / darkness.shape[1] == pytest.approx([0.6, 0.7], abs=0.01)
    assert darkness.mean() < 0.15
    assert pitch(as_wav(excerpt, tuning)) == pytest.approx(
        (hz * tuning.speed, seconds / tuning.speed, 0.5), 0.01
    )


def test_the_filter_takes_out_what_lies_outside_the_range():
    both = Excerpt(beep(8000, 2, 100).samples + beep(8000, 2, 2000, 1e-4).samples, 8000, 0, 2)
    assert pitch(as_wav(both, Tuning(1000, 3000)))[0] == 100
    assert pitch(as_wav(both, Tuning(1000, 3000, filtered=True)))[0] == pytest.approx(2000, abs=1)


@pytest.mark.parametrize("length", [1, 5, 8000])
def test_silence_and_scraps_of_audio_are_shown_blank(length):
    silence = Excerpt(np.zeros(length, np.float32), 8000, 0, length / 8000)
    assert not spectrogram(silence, Tuning(0, 100)).any()
    assert as_png(spectrogram(silence, Tuning())).startswith(b"\x89PNG")
    assert pitch(as_wav(silence, Tuning(speed=32)))[2] == 0


def test_context_stops_at_a_duty_cycles_gap_and_the_window_is_always_whole(tmp_path):
    times = pd.date_range("2024-01-01", periods=3, freq="1h", tz="UTC")
    path = tmp_path / "harp.x.wav"
    write_xwav(path, {time: np.full(10_000, 0.1 * k) for k, time in enumerate(times)}, 1000)
    inside = cut_excerpt(path, 10, 15, context=2, channel=None)
    assert (inside.start, inside.end, inside.duration) == (0, 5, 7)
    assert inside.samples == pytest.approx(0.1, abs=1e-3)
    across = cut_excerpt(path, 18, 23, context=2, channel=None)
    assert (across.start, across.end, across.duration) == (2, 7, 9)
    last = cut_excerpt(path, 28, 33, context=2, channel=None)
    assert (last.start, last.end, last.duration) == (2, 4, 4)


def test_audio_that_is_too_short_or_too_long_is_explained(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    with pytest.raises(ValueError, match="1 s long, so it has no audio from 3 to 6 s"):
        cut_excerpt(tmp_path / "a.wav", 3, 6, context=3, channel=None)
    monkeypatch.setattr(decode, "MAX_SAMPLES", 4000)
    with pytest.raises(ValueError, match="too long"):
        cut_excerpt(tmp_path / "a.wav", 0, 1, context=0, channel=None)
