import numpy as np
import pytest

from calldensity.audio.decode import cut_excerpt
from calldensity.detectors import get
from calldensity.detectors.gpl import Preset, mark_calls, noise_mean, statistic

PRESETS = ["allen", "helble"]
MAGNITUDES = np.array([[1, 2, 2, 3, 9, 2.5], [4, 5, 4.5, 20, 6, 4]])
STARTS = 1.5 + 3.6 * np.arange(20)


def score(samples, **options):
    return get("gpl", **options).score(samples, np.array([[0, len(samples)]]))


def marked(events, times):
    return [bool(((events[:, 0] < time) & (time < events[:, 1])).any()) for time in times]


def test_vectors_worked_by_hand():
    np.testing.assert_allclose(noise_mean(MAGNITUDES), [2.166667, 4.166667], rtol=1e-6)
    helble = [7.587517e-4, 7.148244e-6, 2.164805e-7, 0.9644769, 0.8500326, 4.129914e-6]
    np.testing.assert_allclose(statistic(MAGNITUDES, 1, 2), helble, rtol=1e-6)
    allen = [0.0376062, 0.0194127, 0.0065006, 0.9983393, 0.8884539, 0.0063008]
    np.testing.assert_allclose(statistic(MAGNITUDES**2, 2, 0.5), allen, atol=1e-7)


@pytest.mark.parametrize(("nu1", "nu2"), [(1, 2), (2, 0.5), (1.3, 0.9)])
def test_the_fast_statistic_is_the_definition_in_double_precision(song, nu1, nu2):
    samples = song([2, 5], 30, seconds=8)
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(float), 2048)[::512]
    power = np.abs(np.fft.rfft(frames * np.hamming(2048))).T[31:370] ** 2
    distance = np.abs(power - noise_mean(power)[:, None])
    a, b = (distance / np.linalg.norm(distance, axis=axis, keepdims=True) for axis in (0, 1))
    expected = (a ** (2 * nu1) * b ** (2 * nu2)).sum(axis=0)
    np.testing.assert_allclose(statistic(get("gpl").spectrogram(samples), nu1, nu2), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "mean"), [({"preset": "helble"}, 1.29e-5), ({"gamma": 1}, 7.4e-4), ({}, 2.3e-3)]
)
@pytest.mark.parametrize("seconds", [75, 20])
def test_the_level_on_white_noise_does_not_depend_on_length(song, options, mean, seconds):
    detector = get("gpl", **options)
    spectrogram = detector.spectrogram(song([], seconds=seconds))
    nu1, nu2 = detector.constants.nu1, detector.constants.nu2
    values = statistic(spectrogram, nu1, nu2, missing=1461 - spectrogram.shape[1])
    assert values.mean() == pytest.approx(mean, rel=0.1)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("band", [(150, 1800), (150, 900), (150, 350)])
def test_nothing_is_found_in_white_noise(song, preset, band):
    for seed, seconds in enumerate([75] * 6 + [30, 10, 4, 2, 1] * 2):
        scores, events = score(song([], seconds=seconds, seed=seed), preset=preset, band=band)
        assert (scores.tolist(), len(events)) == ([0], 0)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("level", [0, 0.3])
def test_nothing_is_found_in_silence(preset, level):
    scores, events = score(np.full(750_000, level, np.float32), preset=preset)
    assert (scores.tolist(), len(events)) == ([0], 0)


@pytest.mark.parametrize("preset", PRESETS)
def test_clicks_and_a_steady_tone_are_ignored(song, preset):
    samples = song([]) + 0.05 * np.sin(2 * np.pi * 400 * np.arange(750_000) / 10_000).astype(np.float32)
    samples[5000::30_000] = 1
    assert len(score(samples, preset=preset).events) == 0


@pytest.mark.parametrize("preset", PRESETS)
def test_units_are_found_with_their_times_at_any_gain(song, preset):
    samples = song(STARTS, 0)
    scores, events = score(samples, preset=preset)
    np.testing.assert_allclose(events[:, :2], np.column_stack([STARTS, STARTS + 1]), atol=0.15)
    for gain in (2.0**-40, 2.0**30):
        np.testing.assert_allclose(score(samples * gain, preset=preset).scores, scores)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_unit_is_found_in_a_short_recording(song, preset):
    assert marked(score(song([1.5], seconds=4), preset=preset).events, [0.5, 2, 3.5]) == [False, True, False]


@pytest.mark.parametrize("preset", PRESETS)
def test_rethresholding_finds_faint_units_that_loud_ones_hide(song, preset):
    samples = song([10, 30, 50], [30, 0, 30], pitch=300)
    assert marked(score(samples, preset=preset, passes=1).events, [10.5, 30.5, 50.5]) == [True, False, True]
    assert marked(score(samples, preset=preset).events, [10.5, 30.5, 50.5]) == [True, True, True]


def test_with_no_quiet_snapshots_the_first_pass_stands():
    constants = Preset(1, 1, 2, eta_noise=1e-9, eta_thresh=0.5)
    values = mark_calls(MAGNITUDES, constants, passes=5, missing=0, rng=np.random.default_rng(0))
    np.testing.assert_array_equal(values, statistic(MAGNITUDES, 1, 2))


def test_pooling_and_duration_limits(song):
    samples = song([10])
    mean, (highest, events) = score(samples).scores, score(samples, pooling="max")
    assert highest == events[0, 4]
    assert 0 < mean < highest * 1.3 / 75
    assert score(samples, min_duration=2).scores == score(samples, max_duration=0.5).scores == 0
    windows = np.array([[0, 90_000], [90_000, 120_000], [120_000, 750_000]])
    assert (get("gpl").score(samples, windows).scores > 0).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "pamguard"}, "one of 'allen', 'helble'"),
        ({"band": (900, 150)}, "band must"),
        ({"band": (20, 100)}, "preset='helble'"),
        ({"pooling": "median"}, "one of 'mean', 'max'"),
        ({"window": 300}, "75 s"),
        ({"window": 5, "hop": 6}, "hop must"),
        ({"eta_noise": 1}, "eta_thresh"),
        ({"threshold": 1}, "options are preset"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        get("gpl", **options)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_loud_units_of_a_real_harp_segment(real_data, preset):
    # Model-labelled: the middle of each unit, read from the spectrogram.
    units = [0.7, 6, 10, 14, 19.7, 23.7, 29, 33, 38.5, 42.7, 48, 52, 57.2, 61.3, 66.4, 71]
    samples = cut_excerpt(real_data / "humpback" / "Cross_02_060203_071428.d20_7.wav", 0, 75).samples
    events = score(samples, preset=preset).events
    assert all(marked(events, units))
    assert not any(marked(events, [2.7, 11.8, 27.2, 31, 46.2]))
    assert 17 <= len(events) <= 23
