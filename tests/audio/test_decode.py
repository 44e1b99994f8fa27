from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr

from calldensity.audio import find_audio, read_header
from calldensity.audio.decode import cut_excerpt


def write(path, samples, rate, **options):
    # In blocks, because libsndfile's Vorbis encoder overflows its stack on one long write.
    channels = 1 if samples.ndim == 1 else samples.shape[1]
    with soundfile.SoundFile(path, "w", rate, channels, **options) as file:
        for block in np.array_split(samples, 20):
            file.write(block)
    return path


def noise(frames):
    return 0.1 * np.random.default_rng(0).standard_normal(frames)


def tone(frequency, rate, seconds=4):
    return 0.5 * np.sin(2 * np.pi * frequency * np.arange(seconds * rate) / rate)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
@pytest.mark.parametrize("rate", [8000, 44100])
def test_parts_fit_together_as_the_whole_file_resampled(tmp_path, suffix, rate):
    path = write(tmp_path / f"a.{suffix}", noise(6 * rate), rate)
    whole = soxr.resample(soundfile.read(path, dtype="float32")[0], rate, 10_000)
    cuts = [0, 1.2345, 3.0001, 6]
    parts = [cut_excerpt(path, a, b, rate=10_000).samples for a, b in pairwise(cuts)]
    assert read_header(path).duration == 6
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-5)


@pytest.mark.parametrize("rate", [4000, 44101, 200_000])
def test_resampling_keeps_a_tone_in_level_and_phase(tmp_path, rate):
    samples = cut_excerpt(write(tmp_path / "a.wav", tone(700, rate), rate), 1, 3, rate=10_000).samples
    np.testing.assert_allclose(samples, tone(700, 10_000, 2), atol=1e-3)


def test_sound_above_the_new_limit_does_not_alias(tmp_path):
    samples = cut_excerpt(write(tmp_path / "a.wav", tone(9500, 48000), 48000), 1, 3, rate=10_000).samples
    assert np.abs(samples).max() < 1e-4


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_channels_count_from_one(tmp_path, subtype):
    path = write(tmp_path / "a.wav", np.tile([0.25, 0.5], (100, 1)), 100, subtype=subtype)
    assert [cut_excerpt(path, 0, 1, channel=c).samples[0] for c in (1, 2, None)] == [0.25, 0.5, 0.375]
    for channel in (0, 3):
        with pytest.raises(ValueError, match=f"no channel {channel}"):
            cut_excerpt(path, 0, 1, channel=channel)


def test_a_clip_stops_at_the_ends_of_the_file(tmp_path):
    path = write(tmp_path / "a.wav", noise(300), 100)
    assert len(cut_excerpt(path, -1, 1).samples) == len(cut_excerpt(path, 2, 9).samples) == 100
    with pytest.raises(ValueError, match="3 s long"):
        cut_excerpt(path, 4, 5)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "flac", "ogg", "mp3", "aiff"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", noise(200_000), 44100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match="truncated"):
        read_header(path)


@pytest.mark.parametrize("content", [b"", b"not audio at all", b"RIFF\0\0\0\0WAVE"])
def test_other_content_is_refused_by_name(tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.wav"):
        read_header(tmp_path / "a.wav")


def test_a_wav_written_through_a_pipe_has_no_size_and_is_read(tmp_path):
    path = write(tmp_path / "a.wav", noise(300), 100)
    content = path.read_bytes()
    path.write_bytes(content[:40] + b"\xff" * 4 + content[44:])
    assert read_header(path).duration == 3


def without_length_header(path):
    content = path.read_bytes()
    path.write_bytes(content[content.index(content[:2], 50) :])
    return path


def test_an_mp3_with_no_length_header_gets_its_true_length(tmp_path):
    options = {"bitrate_mode": "CONSTANT", "compression_level": 0.9}
    path = without_length_header(write(tmp_path / "a.mp3", noise(441_000), 44100, **options))
    decoded = len(soundfile.read(path)[0])
    assert soundfile.info(path).frames > decoded
    assert read_header(path).duration == decoded / 44100


@pytest.mark.parametrize("quiet", [slice(44_100), slice(44_100, None)], ids=["quiet first", "loud first"])
def test_an_mp3_of_variable_bit_rate_needs_no_length_header(tmp_path, quiet):
    sound = noise(441_000)
    sound[quiet] *= 1e-3
    whole = soundfile.read(write(tmp_path / "a.mp3", sound, 44100), dtype="float32")[0]
    path = without_length_header(tmp_path / "a.mp3")
    assert read_header(path).duration == pytest.approx(10, abs=0.06)
    # The header said to skip the encoder's delay.
    np.testing.assert_allclose(
        cut_excerpt(path, 9, 9.5).samples, whole[9 * 44100 - 1105 :][:22050], atol=1e-5
    )


def test_two_mp3s_joined_under_one_header_are_refused(tmp_path):
    path = write(tmp_path / "a.mp3", noise(441_000), 44100)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(ValueError, match="more audio than its header"):
        read_header(path)


def test_a_type_that_is_not_read_is_named_unless_it_was_converted(tmp_path):
    for name in ("a.m4a", "a.flac", "b.WV"):
        (tmp_path / name).touch()
    assert [path.name for path in find_audio(tmp_path)] == ["a.flac", "b.WV"]
    with pytest.raises(ValueError, match=r"\.wv files are not read"):
        read_header(tmp_path / "b.WV")


def test_samples_that_are_not_numbers_are_refused(tmp_path):
    path = write(tmp_path / "a.wav", np.full(100, np.nan), 100, subtype="FLOAT")
    with pytest.raises(ValueError, match="not numbers"):
        cut_excerpt(path, 0, 1)


def test_find_audio_skips_hidden_files_and_lists_a_linked_folder_once(tmp_path):
    for name in ["b/2.WAV", "b/._2.WAV", "a.x.flac", "notes.txt", ".trash/3.wav"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert find_audio(tmp_path) == [tmp_path / "a.x.flac", tmp_path / "b" / "2.WAV"]
    with pytest.raises(FileNotFoundError, match="absent"):
        find_audio(tmp_path / "absent")
