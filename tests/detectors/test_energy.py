import numpy as np
import pytest
from scipy.signal import butter, sosfilt

from calldensity.detectors import get

WHOLE = np.array([[0, 750_000]])


@pytest.mark.parametrize(
    ("frequency", "gain_db"), [(75, -52.3), (150, -3), (500, 0), (1800, -3), (3000, -58.1)]
)
def test_the_filters_gain(frequency, gain_db):
    tone = np.sin(2 * np.pi * frequency * np.arange(30_000) / 10_000).astype(np.float32)
    assert 10 * np.log10(get("energy").frames(tone)[-1] / 0.5) == pytest.approx(gain_db, abs=0.1)


def test_white_noise(song):
    frames = get("energy").frames(100 * song([]))
    assert len(frames) == 749
    assert frames.mean() == pytest.approx(0.331, rel=0.01)


def test_the_score_is_the_loudest_frame(song):
    samples = song([40])
    filtered = sosfilt(butter(8, (150, 1800), "bandpass", fs=10_000, output="sos"), samples)
    frames = [np.mean(filtered[start : start + 2000] ** 2) for start in range(0, 748_001, 1000)]
    assert get("energy").score(samples, WHOLE) == pytest.approx(max(frames))
    assert get("energy", pooling="mean").score(samples, WHOLE) == pytest.approx(np.mean(frames), rel=1e-4)


def test_a_dc_offset_is_not_heard(song):
    samples = song([]) / 10
    assert get("energy").score(samples + 0.4, WHOLE) == pytest.approx(
        get("energy").score(samples, WHOLE), 1e-3
    )


def test_a_high_band_needs_a_higher_rate():
    with pytest.raises(ValueError, match="raise the rate"):
        get("energy", band=(2000, 8000))
    assert get("energy", band=(2000, 8000), rate=24_000).spec.rate == 24_000
