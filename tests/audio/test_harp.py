import struct
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from calldensity.audio import Record, read_header, write_xwav
from calldensity.audio.decode import cut_excerpt
from calldensity.audio.header import parse_harp

START = datetime(2015, 12, 31, 23, 59, 50, 250_000, tzinfo=UTC)


def after(seconds):
    return START + timedelta(seconds=seconds)


def duty_cycled(folder):
    """Three records of 2 s at rising levels. The first two touch, and the third follows a gap."""
    path = folder / "a.x.wav"
    write_xwav(path, {after(s): np.full(200, level) for s, level in [(0, 0.1), (2, 0.2), (600, 0.3)]}, 100)
    return path


def as_flac(wav):
    """What `flac --keep-foreign-metadata` makes of it."""
    path = wav.with_suffix(".flac")
    soundfile.write(path, *soundfile.read(wav, dtype="int16"))
    source, flac = wav.read_bytes(), path.read_bytes()
    data = source.index(b"data")
    pieces = [source[:12], source[12:36], source[36:data], source[data : data + 8]]
    blocks = b"".join(b"\2" + (len(piece) + 4).to_bytes(3, "big") + b"riff" + piece for piece in pieces)
    path.write_bytes(flac[:42] + blocks + flac[42:])
    return path


@pytest.mark.parametrize("convert", [lambda path: path, as_flac])
def test_records_carry_their_own_times(tmp_path, convert):
    header = read_header(convert(duty_cycled(tmp_path)))
    assert header.records == (Record(0, 2, START), Record(2, 2, after(2)), Record(4, 2, after(600)))
    assert header.stretches == (Record(0, 4, START), Record(4, 2, after(600)))
    assert header.duration == 6
    assert [header.time_at(offset) for offset in (3.5, 4, 5)] == [after(3.5), after(600), after(601)]


@pytest.mark.parametrize("version", [1, 2])
def test_a_published_record(version):
    record = bytes.fromhex("0a021c02150f0000 8c860000 60e31600 b80b0000 10270000 01") + bytes(7)
    floats = bytes(4 if version == 2 else 0)
    chunk = bytes([version]) + bytes(35) + b"\1\0" + bytes(18) + floats + record + floats
    parsed = parse_harp(chunk, channels=1, frame_bytes=2, frames=750_000)
    assert parsed == (10_000, [Record(0, 75, datetime(2010, 2, 28, 2, 21, 15, tzinfo=UTC))])


def test_the_records_rate_overrules_a_nominal_one(tmp_path):
    path = duty_cycled(tmp_path)
    content = bytearray(path.read_bytes())
    struct.pack_into("<II", content, 24, 50, 100)
    path.write_bytes(content)
    assert (read_header(path).rate, read_header(path).duration) == (100, 6)


def test_nothing_from_across_a_gap_gets_into_a_clip(tmp_path):
    path = duty_cycled(tmp_path)
    samples = cut_excerpt(path, 4.5, 5.5, context=1).samples
    np.testing.assert_allclose(samples, np.full(200, 0.3), atol=1e-4)
    write_xwav(path, {START: np.full(200, 0.9), after(60): np.zeros(200)}, 100)
    assert not cut_excerpt(path, 2, 4, rate=250).samples.any()


def test_small_jumps_do_not_add_up_within_a_stretch(tmp_path):
    write_xwav(tmp_path / "a.x.wav", {after(10.3 * i): np.zeros(100) for i in range(4)}, 10)
    assert [stretch.duration for stretch in read_header(tmp_path / "a.x.wav").stretches] == [20, 20]


def test_a_harp_file_that_lost_its_times_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.x.flac", np.zeros(100), 100)
    with pytest.raises(ValueError, match="keep-foreign-metadata"):
        read_header(tmp_path / "a.x.flac")


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [(80, 9, "declares 9 records"), (101, 13, "impossible time"), (152, 7, "sample rate"), (177, 9, "trunc")],
)
def test_a_wrong_field_is_named(tmp_path, position, value, message):
    path = duty_cycled(tmp_path)
    content = bytearray(path.read_bytes())
    content[position] = value
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_header(path)


@given(st.lists(st.tuples(st.integers(1, 10**9), st.integers(1, 50)), min_size=1, max_size=20))
def test_any_schedule_is_read_back(tmp_path_factory, schedule):
    path = tmp_path_factory.getbasetemp() / "schedule.x.wav"
    records = {after(milliseconds / 1000): np.zeros(frames) for milliseconds, frames in schedule}
    write_xwav(path, records, 1000)
    read = {record.time: round(record.duration * 1000) for record in read_header(path).records}
    assert read == {time: len(samples) for time, samples in records.items()}


@pytest.mark.parametrize("convert", [lambda path: path, as_flac])
@settings(max_examples=600)
@given(
    edits=st.lists(st.tuples(st.integers(0, 280), st.binary(min_size=1, max_size=4)), max_size=3),
    length=st.none() | st.integers(0, 1500),
)
def test_a_damaged_header_is_refused_or_fits_the_audio(tmp_path_factory, convert, edits, length):
    path = convert(duty_cycled(tmp_path_factory.getbasetemp()))
    content = bytearray(path.read_bytes())
    for position, replacement in edits:
        content[position : position + len(replacement)] = replacement
    path.write_bytes(content[:length])
    try:
        header = read_header(path)
    except ValueError:
        assert edits or length is not None
        return
    edges = [round(x * header.rate) for r in header.records for x in (r.offset, r.offset + r.duration)]
    assert all(a <= b for a, b in pairwise([0, *edges, soundfile.info(path).frames]))
    assert all(record.duration > 0 and record.time for record in header.records)


def test_real_headers(real_data):
    header = read_header(real_data / "xwav" / "fixture_two_chunk_xwav.x.flac")
    assert [record.time.isoformat() for record in header.stretches] == [
        "2021-07-15T00:27:00+00:00",
        "2021-07-15T00:28:00+00:00",
    ]
    for name in ("xwav_headers_only.x.wav", "xwav_headers_only.x.flac"):
        with pytest.raises(ValueError, match="truncated: HARP record 1 ends at sample 750,000"):
            read_header(real_data / "xwav" / name)
