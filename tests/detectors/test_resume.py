import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import soundfile

from calldensity import read_scores
from calldensity.detectors import detect, from_function, get, run, runner
from calldensity.files import locked

MEAN = from_function(np.mean, rate=100, window=75)
HANGS_AT_THE_SEVENTH_FILE = """
import sys, time, numpy as np
from calldensity.detectors import detect, from_function
mean = from_function(np.mean, rate=100, window=75)
class Slow:
    spec = mean.spec
    def score(self, samples, windows):
        time.sleep(0.05 if samples[0] * 2**15 < 6000 else 600)
        return mean.score(samples, windows)
detect(Slow(), sys.argv[1], sys.argv[2], workers=2)
"""


def manifest(folder):
    return json.loads((folder / "calldensity-run.json").read_text())


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_killed_run_leaves_no_workers_and_resumes_exactly(archive, tmp_path):
    audio, out = archive([900] * 10), tmp_path / "out"
    with subprocess.Popen([sys.executable, "-c", HANGS_AT_THE_SEVENTH_FILE, audio, out]) as process:
        try:
            eventually(lambda: any(out.glob("scores/[!.]*.parquet")) or process.poll() is not None)
            workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    assert len(workers) >= 2
    eventually(lambda: not any(map(running, workers)))
    assert manifest(out)["complete"] is False

    result = detect(MEAN, audio, out)
    assert 4 <= result.newly_scored < 10
    assert manifest(out)["complete"] is True
    pd.testing.assert_frame_equal(result.scores(), run(MEAN, audio))


@pytest.mark.parametrize("failing", ["events/", "scores/", "recordings"])
def test_a_run_that_stops_between_two_writes_resumes_exactly(archive, tmp_path, monkeypatch, failing):
    audio, out = archive([150] * 3), tmp_path / "out"
    write = runner.Store._write_tables

    def disk_fills(self, table, name, **notes):
        if name.startswith(failing) and self.listed:
            raise OSError("No space left")
        write(self, table, name, **notes)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "MOST_PENDING_NUMBERS", 0)
        patch.setattr(runner.Store, "_write_tables", disk_fills)
        with pytest.raises(OSError, match="No space"):
            detect(MEAN, audio, out)
    assert manifest(out)["complete"] is False
    pd.testing.assert_frame_equal(detect(MEAN, audio, out).scores(), run(MEAN, audio))
    assert [p.name for p in sorted(out.glob("events/*"))] == [p.name for p in sorted(out.glob("scores/*"))]


def test_moved_audio_new_files_and_mended_files_are_taken_up(archive, tmp_path):
    audio, out = archive([150] * 2), tmp_path / "out"
    (audio / "01.wav").write_bytes(b"still copying")
    assert detect(MEAN, audio, out).newly_scored == 1
    moved = shutil.move(archive([150] * 3), tmp_path / "moved")
    assert detect(MEAN, moved, out).newly_scored == 2
    result = detect(MEAN, moved, out)
    assert result.newly_scored == 0
    assert manifest(out)["audio"] == str(moved)
    assert result.recordings()["duration"].tolist() == [150] * 3
    pd.testing.assert_frame_equal(result.scores(), run(MEAN, moved))


def scaled(factor):
    return lambda samples: factor * samples.mean()


def test_other_settings_are_refused_and_nothing_changes(archive, tmp_path):
    audio, out = archive([150]), tmp_path / "out"
    detect(from_function(scaled(1), rate=100, window=75), audio, out)
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    for function, window, message in [
        (scaled(1), 5, "window was 75, now 5"),
        (scaled(2), 75, "code was"),
        (lambda samples: samples.max(), 75, "code was"),
        (np.mean, 75, "detector was"),
    ]:
        with pytest.raises(ValueError, match=message):
            detect(from_function(function, rate=100, window=window), audio, out)
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before
    assert detect(from_function(scaled(1), rate=100, window=75.0), audio, out).newly_scored == 0


@pytest.mark.parametrize("change", ["renamed", "replaced"])
def test_changed_audio_is_refused(archive, tmp_path, change):
    audio = archive([150, 150])
    detect(MEAN, audio, tmp_path / "out")
    if change == "renamed":
        (audio / "00.wav").rename(audio / "first.wav")
    else:
        shutil.copy(audio / "01.wav", audio / "00.wav")
    with pytest.raises(ValueError, match=r"00\.wav, which has changed or is not in"):
        detect(MEAN, audio, tmp_path / "out")


def test_a_folder_in_other_use_is_refused(archive, tmp_path):
    audio, out = archive([150]), tmp_path / "out"
    with locked(out), pytest.raises(OSError, match="Another run"):
        detect(MEAN, audio, out)
    (out / "scores").mkdir()
    with pytest.raises(FileExistsError, match="another folder"):
        detect(MEAN, audio, out)


def test_a_run_in_format_1_opens_whole_and_goes_on(tmp_path):
    out = shutil.copytree(Path(__file__).parent / "stored", tmp_path / "out")
    assert read_scores(out).summary()[["species", "windows"]].to_numpy().tolist() == [["humpback", 3]]
    for name in ("a.wav", "b.wav"):
        soundfile.write(tmp_path / name, (np.arange(3000) % 200 * 50).astype(np.int16), 1000)
    result = detect(get("energy", band=(50, 400), rate=1000, window=1.0), tmp_path, out)
    assert result.newly_scored == 1
    assert result.scores()["score"].tolist() == pytest.approx([0.000447] * 6, abs=1e-6)
    assert read_scores(out).summary()["windows"].item() == 6
